"""What a live run says between its checks: the steps that are left, and each fault once it is established."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from acceptance.core.estimates import Estimate, basis_of
from acceptance.core.events import FaultWithdrawn
from acceptance.core.progress import Progress
from acceptance.core.subject import Subject
from acceptance.judge.causes import cards_of, causes_of
from acceptance.judge.checks import Check
from acceptance.judge.established import (
    AWAITED,
    calls_for_action,
    fault_of,
    fault_of_row,
    is_established,
    is_suspect,
    logged_at_the_survey,
    worth_naming,
)
from acceptance.judge.findings import Finding
from acceptance.judge.result import Result
from acceptance.stages import catalog
from acceptance.stages.context import RunContext

_Key = tuple[str, Subject]


class Follower:
    """This only reads the judgement, so the result is the same with it and without."""

    def __init__(self, run: RunContext, progress: Progress) -> None:
        self._run, self._progress, inputs = run, progress, run.inputs
        self._checks_ahead: dict[str, list[float]] = {}
        """The checks that have yet to end, each with what its steps should take."""
        self._cards = cards_of(inputs.nodes)
        self._transceivers = {
            (node.name, rail.id): rail.transceiver
            for node in inputs.nodes
            for rail in node.build.rails
            if rail.transceiver
        }
        self._early: list[Finding] = []
        self._considered: tuple[int, ...] = ()
        self._named: dict[str, _Key] = {}
        """The first finding of each cause that was named. It shows where the cause went, if it goes."""
        self._suspected: set[str] = set()

    def start(self, checks: Mapping[str, Check | None]) -> None:
        """Take the checks that will run, in their order, each with its declaration if it has one."""
        self._checks_ahead = {id: [] for id in checks}
        with self._harmless():
            self._early = [finding for node in self._run.nodes for finding in logged_at_the_survey(node)]
        with suppress(Exception):  # a site's stage may be broken, which its check will report
            steps = catalog.steps_by_check(filter(None, checks.values()), self._run.inputs)
            for id, check in checks.items():
                planned = (step.expected_s for step in steps[check]) if check else ()
                self._checks_ahead[id] = [Estimate(s, basis_of(s)) for s in planned]
            self._say_steps_ahead()

    def check_ended(self, check: str) -> None:
        if self._checks_ahead.pop(check, None):
            self._say_steps_ahead()
        self._early = [finding for finding in self._early if finding.check in self._checks_ahead]
        self.foresee(())

    def foresee(self, findings: Sequence[Finding]) -> None:
        """Take findings that a stage has settled ahead of its check. The check's own will replace them."""
        self._early += findings
        awaited = sum(check in self._checks_ahead for check in AWAITED.values())
        state = (self._run.ledger.shortfall_count, len(self._early), awaited)
        if state != self._considered:
            self._considered = state
            with self._harmless():
                self._name_faults()

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - an early word is not worth hours of measuring
            self._progress.say(f"Some faults may be named only in the report: {error!r}")

    def _say_steps_ahead(self) -> None:
        self._progress.look_ahead(s for steps in self._checks_ahead.values() for s in steps)

    def _name_faults(self) -> None:
        findings = worth_naming([*self._run.ledger.shortfalls(), *self._early])
        causes = causes_of(findings, self._transceivers, self._cards)
        for cause in causes:
            first = cause.findings[0]
            # Only the result knows whether a waiver holds. If it does not, the fault is named then.
            if cause.id in self._named or self._run.tolerance.allows(first):
                continue
            if is_established(cause, self._checks_ahead):
                self._named[cause.id] = _key_of(first)
                self._progress.name_fault(fault_of(cause, self._run.inputs.design))
            elif is_suspect(cause) and cause.id not in self._suspected:
                self._suspected.add(cause.id)
                self._progress.say(f"{first.check} fails, and no part is blamed yet: {first.ruling.message}")
        if gone := self._named.keys() - {cause.id for cause in causes}:
            owners = {_key_of(finding): cause.id for cause in causes for finding in cause.findings}
            for id in sorted(gone):
                self._progress.withdraw_fault(_withdrawal(id, owners.get(self._named.pop(id))))


def name_remaining_faults(result: Result, progress: Progress) -> None:
    """Make the faults that stand equal to the result's causes, where the command has measured."""
    if (named := progress.named_faults) is None:
        return
    rows = {row.name: row for row in result.causes}
    for row in rows.values():
        if calls_for_action(row.status, row.kind):
            progress.name_fault(fault_of_row(row))
    for id in named:
        if id not in rows:
            progress.withdraw_fault(FaultWithdrawn(id, "The report does not list it as a cause."))
        elif not calls_for_action(rows[id].status, rows[id].kind):
            progress.withdraw_fault(FaultWithdrawn(id, f"The report lists it as {rows[id].status}."))


def _key_of(finding: Finding) -> _Key:
    return finding.check, finding.subject


def _withdrawal(id: str, successor: str | None) -> FaultWithdrawn:
    reason = f"It is explained by {successor}." if successor else "Later evidence does not confirm it."
    return FaultWithdrawn(id, reason, successor)
