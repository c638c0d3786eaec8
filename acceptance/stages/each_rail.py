"""NCCL's bandwidth on each rail. The rails are screened at once, and a doubt is settled on its rail alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from acceptance.core.subject import Subject
from acceptance.judge import rails_together, shared_paths
from acceptance.judge.collectives import CollectiveRulings
from acceptance.judge.findings import Blame
from acceptance.judge.narrowing import Group, Narrowing
from acceptance.judge.required import collective_groups
from acceptance.measure.cluster import Cluster
from acceptance.measure.collectives import Launches, Trial
from acceptance.measure.rail_jobs import BesideLoad, Screening, rails_at_once
from acceptance.readings.nodes import Node
from acceptance.site import design
from acceptance.site.inputs import Inputs
from acceptance.site.plan import Plan
from acceptance.site.remedies import REMEDIES
from acceptance.stages.collectives import AcrossNodes, Ladder, Rulings, named, node_sets
from acceptance.stages.context import RunContext
from acceptance.stages.stage import Stage, as_designed

_SYMPTOM = "slow-collective"


class EachRail(Stage[Callable[[int], Rulings]]):
    """One GPU of every node runs all_reduce, in one job for each rail."""

    def programs(self, build: design.Build, plan: Plan, across_nodes: bool) -> dict[str, str]:
        return _on(build.rails[0].id).programs(build, plan, across_nodes) if build.rails else {}

    def steps(self, inputs: Inputs, nodes: Sequence[design.Node]) -> Iterator[Launches | Screening]:
        for stages in _at_once(inputs):
            steps = [step for stage in stages for step in stage.steps(inputs, nodes)]
            yield from [Screening(steps)] if steps[1:] else steps

    def measure(self, run: RunContext, cluster: Cluster) -> None:
        """Each rail is settled when it is read, since a node that fails on one is left out of the next."""

    def read(self, run: RunContext) -> Callable[[int], Rulings]:
        at_once = _at_once(run.inputs, run.cluster.present()) if run.cluster else []

        def on_rail(rail: int) -> Rulings:
            stage = _on(rail)
            if run.cluster and not stage.taken(run):
                stages = next((stages for stages in at_once if stage in stages), [])
                _screen(run, run.cluster, [other for other in stages if not other.taken(run)])
            return stage.reading(run)

        return on_rail


@dataclass(frozen=True)
class _OnRail(AcrossNodes):
    def ladder(self, run: RunContext) -> "_RailLadder":
        return _RailLadder(run, self.trial, run.inputs.plan.nccl_rails, self._groups(run.inputs))


def _on(rail: int) -> _OnRail:
    return _OnRail(Trial("all_reduce", "rail", rail))


def _at_once(inputs: Inputs, surveyed: Sequence[Node] = ()) -> list[list[_OnRail]]:
    names = {name for group in collective_groups(inputs) for name in group}
    if not (nodes := [node for node in inputs.nodes if node.name in names]):
        return []
    groups = rails_at_once(inputs, nodes, [node for node in surveyed if node.name in names])
    return [[stage for stage in map(_on, rails) if stage.is_planned(inputs)] for rails in groups]


def _screen(run: RunContext, cluster: Cluster, stages: Sequence[_OnRail]) -> None:
    """Make the first attempts that the record lacks. One that would be the only job is left to its rail."""
    if not (stages[1:] and (plan := run.inputs.plan.nccl_rails)):
        return
    ladders = [stage.ladder(run) for stage in stages]
    for nodes in node_sets(run, ladders):
        due, number = [], 1
        for stage, ladder in zip(stages, ladders, strict=True):
            rulings = ladder.rulings()
            number = max(number, rulings.next_round)
            for step in stage.steps(run.inputs, as_designed(run, nodes)):
                if groups := [group for group in step.groups if _is_untried(rulings, group)]:
                    due.append(replace(step, groups=groups))
        if due[1:]:
            Screening(due).run(cluster, plan, number)


def _is_untried(rulings: CollectiveRulings, group: Sequence[design.Node]) -> bool:
    names = [node.name for node in group]
    return not (rulings.attempts(names) or rails_together.is_covered(rulings, names))


class _RailLadder(Ladder):
    def run(self, step: Launches) -> None:
        rulings = self.rulings()
        due = [g for g in step.groups if not rails_together.is_covered(rulings, [node.name for node in g])]
        super().run(replace(step, groups=due))

    def narrow(self, poor: list[Group]) -> Narrowing:
        """A screen alone shows nothing against a group, and its nodes may since have been left out."""
        rulings = self.rulings() if poor else None
        return super().narrow([g for g in poor if rulings and not rulings.attempts(g)[-1][0].series.beside])

    def on_group(self, rulings: CollectiveRulings, subject: Subject, group: list[Node]) -> Rulings:
        found = super().on_group(rulings, subject, group)
        runs = list(filter({node.name for node in group}.issuperset, rulings.groups))
        for nodes in runs:
            if rails_together.is_good_only_alone(rulings, nodes):
                settled = self._beside_load(rulings, subject, nodes)
                # As alone, a pass counts only for the last group, and anything else for each.
                if nodes == runs[-1] or settled[0][1].status != "pass":
                    found = [*settled, *(one for one in found if one[0].node or one[1].status != "pass")]
        return found

    def _beside_load(self, alone: CollectiveRulings, subject: Subject, nodes: Group) -> Rulings:
        """Repeat the attempt while the rails of its screen are loaded, and trace a poor one to a node."""
        run, group = self.judgement, [self.by_name[name] for name in nodes]
        beside = rails_together.neighbours(run.record, alone, nodes)
        loaded = _Loaded(run, replace(self.trial, beside=beside), self.plan, [as_designed(run, group)])
        attempts = loaded.rulings().attempts(nodes)
        if beside and (not attempts or attempts[-1][0].series.problem) and loaded.fit_groups() == [group]:
            loaded.measure([group], stages=[True])
        ruling = named(nodes, rails_together.ruling(alone, loaded.rulings(), nodes, beside))
        if not (ruling.blame and ruling.blame.kind == shared_paths.KIND):
            return [(subject, ruling)]
        narrowing, narrowed, culprits = loaded.narrow([nodes]), loaded.narrowed.rulings(), []
        for name in narrowing.culprits:
            one = loaded.with_a_good_node(name, narrowing, narrowed)
            if one.status == "fail" and one.blame and one.blame.kind == _SYMPTOM:
                message = f"{one.message}, {rails_together.while_loaded(beside)}"
                one = replace(one, message=message, blame=self._blame(nodes, name))
                culprits.append((Subject(name, subject.rail), one))
        symptom = Blame(_SYMPTOM, among=nodes, cleared=tuple(narrowing.cleared))
        return [(subject, replace(ruling, blame=symptom if culprits else self._blame(nodes))), *culprits]

    def _blame(self, among: Group, name: str | None = None) -> Blame:
        """Where an earlier finding has named the shared path, this one is its symptom."""
        nodes, rail = (name,) if name else (), self.trial.rail
        earlier = (f.ruling.blame for f in self.judgement.ledger.shortfalls() if f.ruling.status == "fail")
        if any(blame and blame.kind == shared_paths.KIND and blame.nodes in ((), nodes) for blame in earlier):
            return Blame(_SYMPTOM, nodes, among=among)
        if not name or rail is None:
            return Blame(shared_paths.KIND, among=among)
        part = shared_paths.shared_part(self.by_name[name].ports, [rail])
        order = f"start with {part}. {REMEDIES[shared_paths.KIND].action.removesuffix('.')}"
        return Blame(shared_paths.KIND, nodes, rail, order=order)


class _Loaded(Ladder):
    collectives = BesideLoad
