"""Collectives over NVLink on each whole domain, and over NVLink and the rails together across domains."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from acceptance.core.subject import Subject
from acceptance.judge.every import domain_groups, domains_in_scope
from acceptance.judge.findings import OFF_THE_RAILS, Blame, Ruling
from acceptance.judge.narrowing import Group, Narrowing
from acceptance.measure.collectives import Launches
from acceptance.measure.nvlink import NvlinkCollectives, NvlinkLaunches
from acceptance.readings import readiness
from acceptance.readings.gaps import NoEvidence
from acceptance.readings.nodes import Node
from acceptance.readings.pytorch import Use
from acceptance.remote.launchers import launcher_of
from acceptance.site import design
from acceptance.site.domains import Domain
from acceptance.site.inputs import Inputs
from acceptance.site.plan import CollectivePlan, Plan
from acceptance.site.remedies import REMEDIES
from acceptance.stages import caveats
from acceptance.stages.collectives import AcrossNodes, Ladder, Rulings, nccl_programs
from acceptance.stages.context import RunContext


class FitForNvlink:
    """Which trays may take part, by the findings so far.

    A fault of the rails keeps none out, so a rack's NVLink can be tested before its cabling is right.
    """

    def __init__(self, run: RunContext, collective: str) -> None:
        self._run, self._collective = run, collective
        self._failed: dict[str, str] = {}
        for finding in run.ledger.shortfalls():
            if (blame := finding.ruling.blame) and not run.tolerance.allows(finding):
                has_failed, remedy = finding.ruling.status == "fail", REMEDIES.get(blame.kind)
                broke = finding.check.startswith("nccl.") and (has_failed or blame.kind == "tool-error")
                if broke or (has_failed and remedy and "slow-domain" in remedy.explains):
                    self._failed = dict.fromkeys(blame.nodes, finding.check) | self._failed

    def require(self, node: Node) -> None:
        launcher = launcher_of(self._run.inputs.design.inventory)
        readiness.require_fit_for_collective(node, None)
        readiness.require_program(node, Use(self._collective, across_nodes=True), launcher.require_on)
        self._run.require_safe_to_load(node)
        if check := self._failed.get(node.name):
            raise NoEvidence("blocked", f"it did not pass {check}")


class _OverNvlink(Ladder):
    collectives = NvlinkCollectives

    def narrow(self, poor: list[Group]) -> Narrowing:
        """Each GPU and port is also tested by itself, so a part of the group would say nothing new."""
        return Narrowing()


class _InDomains(_OverNvlink):
    @cached_property
    def _fit(self) -> FitForNvlink:
        return FitForNvlink(self.judgement, self.trial.collective)

    def _require_fit(self, node: Node) -> None:
        self._fit.require(node)


class _AcrossDomains(_OverNvlink):
    def fit_groups(self) -> list[list[Node]]:
        nodes = self.judgement.inputs.design.nodes
        return [group for group in super().fit_groups() if len({nodes[n.name].domain for n in group}) > 1]


@dataclass(frozen=True)
class OverNvlink(AcrossNodes):
    """The reach is `domain`, in all domains at once, or `across_domains`."""

    def programs(self, build: design.Build, plan: Plan, across_nodes: bool) -> dict[str, str]:
        part, collective = self._part(plan), self.trial.collective
        is_needed = build.is_tray and part and collective in part.collectives
        return nccl_programs(collective, across_nodes=False) if is_needed else {}

    def is_planned(self, inputs: Inputs) -> bool:
        return bool(self._groups(inputs))

    def steps(self, inputs: Inputs, nodes: Sequence[design.Node]) -> Iterator[Launches]:
        for step in super().steps(inputs, nodes):
            is_across = self.trial.reach == "across_domains"
            if groups := [one for one in step.groups if not is_across or len({n.domain for n in one}) > 1]:
                yield NvlinkLaunches(step.trial, step.sweep, groups)

    def read(self, run: RunContext) -> Rulings:
        ladder, found = self.ladder(run), []
        rulings = ladder.rulings()
        for group in ladder.groups:
            domain = run.inputs.design.domains[str(run.inputs.design.nodes[group[0].name].domain)]
            subject = domain.subject if self.trial.reach == "domain" else Subject()
            for about, ruling in ladder.on_group(rulings, subject, group):
                ruling = caveats.qualified(run, ruling)
                found.append((about, _of_domain(domain, ruling) if about.part else ruling))
        return found

    def _part(self, plan: Plan) -> CollectivePlan | None:
        return plan.nccl_cluster

    def _groups(self, inputs: Inputs) -> list[list[design.Node]]:
        if self.trial.reach == "across_domains":
            return domain_groups(inputs)
        return [trays for trays in domains_in_scope(inputs).values() if len(trays) > 1]

    def ladder(self, run: RunContext) -> Ladder:
        kind = _InDomains if self.trial.reach == "domain" else _AcrossDomains
        return kind(run, self.trial, self._part(run.inputs.plan), self._groups(run.inputs))


def _of_domain(domain: Domain, ruling: Ruling) -> Ruling:
    """No port carries this traffic, so no fault of one may explain it. Nor does it concern another domain."""
    if ruling.blame and ruling.blame.kind == "blocked":
        return replace(ruling, blame=Blame.in_domain("blocked", domain))
    if not ruling.blame or ruling.blame.kind != "slow-collective":
        return ruling
    seen = (
        replace(one, routes=tuple(tuple((node, OFF_THE_RAILS) for node, _ in route) for route in one.routes))
        for one in ruling.observations
    )
    return replace(ruling, blame=Blame.in_domain("slow-domain", domain), observations=tuple(seen))
