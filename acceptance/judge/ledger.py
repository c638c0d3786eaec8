"""The findings of one judgement, compared with those that are required."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum

from acceptance.core.subject import Subject
from acceptance.judge.findings import Finding, Ruling, accounting_for, inconclusive, observing, worst
from acceptance.judge.required import Required

_LONGEST = 2000


class LeftOut(Enum):
    """Why a required check did not run. Bundles store the values, so they are a format."""

    DESELECTED = "the check was deselected"
    NOT_RUN = "the check did not run"


_NOT_RUN = ("not-measured", LeftOut.NOT_RUN.value)


class Ledger:
    def __init__(self, debts: Required) -> None:
        self.required = dict(debts)
        """By check, the subjects that must have a finding."""
        self.ran: set[str] = set()
        """The checks that pytest started, whatever came of them."""
        self.not_required: dict[str, str] = {}
        """The site's checks that this run does not require, each with the reason."""
        self.sentences: dict[str, str] = {}
        """What each check claims, from its docstring."""
        self.foresee: Callable[[Sequence[Finding]], None] = lambda findings: None
        """A stage calls this with findings that it has settled ahead of their check. It enters nothing."""
        self._rulings: dict[str, dict[Subject, Ruling]] = {}
        self.shortfall_count = 0
        self._with_shortfalls: set[str] = set()
        self._excuses: dict[str, tuple[str, str]] = {}

    @property
    def debts(self) -> Required:
        """This is the name that `required` had in release 0.1.0."""
        return self.required

    @debts.setter
    def debts(self, required: Required) -> None:
        self.required = dict(required)

    def enter(self, check: str, subject: Subject, ruling: Ruling) -> None:
        """A second ruling on the same subject can make its finding worse, and never better."""
        rulings = self._rulings.setdefault(check, {})
        if earlier := rulings.get(subject):
            evidence = tuple(dict.fromkeys(earlier.evidence + ruling.evidence))
            worse, both = worst([earlier, ruling]), f"{earlier.message}; {ruling.message}"
            message = (
                both
                if earlier.status == ruling.status and earlier.message != ruling.message
                else worse.message
            )
            merged = replace(
                worse, message=message[:_LONGEST], evidence=evidence, sampled=earlier.sampled + ruling.sampled
            )
            ruling = accounting_for(observing(merged, [earlier, ruling]), [earlier, ruling])
        rulings[subject] = ruling
        if ruling.status != "pass":
            self.shortfall_count += 1
            self._with_shortfalls.add(check)

    def excuse(self, check: str, kind: str, reason: str) -> None:
        """Say why a check lacks required findings. They stay inconclusive."""
        self._excuses.setdefault(check, (kind, reason))

    def left_out(self) -> dict[str, str]:
        """Return the required checks that did not run at all, each with the reason."""
        silent = (
            c for c, subjects in self.required.items() if subjects and c not in {*self.ran, *self._rulings}
        )
        return {check: self._excuses.get(check, _NOT_RUN)[1] for check in silent}

    def entered(self, check: str | None = None) -> list[Finding]:
        checks = list(self._rulings) if check is None else [check]
        return [
            Finding(c, subject, ruling)
            for c in checks
            for subject, ruling in self._rulings.get(c, {}).items()
        ]

    def checks(self) -> list[str]:
        return list({**self.required, **self._rulings})

    def shortfalls(self) -> list[Finding]:
        """Return the entered findings that did not pass."""
        return [
            Finding(check, subject, ruling)
            for check, rulings in self._rulings.items()
            if check in self._with_shortfalls
            for subject, ruling in rulings.items()
            if ruling.status != "pass"
        ]

    def has_passed(self, check: str) -> bool:
        """Return whether each finding that is required of the check is there, and none falls short."""
        is_whole = all(map(self._rulings.get(check, {}).__contains__, self.required.get(check, ())))
        return is_whole and check not in self._with_shortfalls

    def findings(self, check: str | None = None) -> list[Finding]:
        """Return the entered findings, and an inconclusive one for each required one that is missing."""
        found: list[Finding] = []
        for name in self.checks() if check is None else [check]:
            rulings = dict.fromkeys(self.required.get(name, ())) | self._rulings.get(name, {})
            kind, reason = self._excuses.get(name, _NOT_RUN)
            found += (
                Finding(name, subject, ruling or inconclusive(kind, subject, reason))
                for subject, ruling in rulings.items()
            )
        return found
