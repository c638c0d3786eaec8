"""NCCL's bandwidth, up the ladder: node, pair, rack, each rail, and the whole cluster."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from acceptance import old_names
from acceptance.core.subject import Subject
from acceptance.judge.collectives import CollectiveRulings
from acceptance.judge.findings import Blame, Ruling, inconclusive
from acceptance.judge.grading import Grade
from acceptance.judge.imported import groups as imported
from acceptance.judge.narrowing import Group, Narrowing, narrow
from acceptance.judge.required import collective_groups
from acceptance.measure.cluster import Cluster
from acceptance.measure.collectives import Collectives, Launches, Trial
from acceptance.measure.load import N, waves
from acceptance.readings import readiness
from acceptance.readings.gaps import NoEvidence
from acceptance.readings.nodes import Node
from acceptance.readings.pytorch import Use
from acceptance.remote.launchers import BASIC_PROGRAMS, launcher_of
from acceptance.site import design
from acceptance.site.hosts import fold
from acceptance.site.inputs import Inputs
from acceptance.site.plan import CollectivePlan, Plan
from acceptance.stages.context import RunContext
from acceptance.stages.stage import Stage, as_designed
from acceptance.tools.nccl_tests_command import program_of

Rulings = list[tuple[Subject, Ruling]]

_MOST_NARROWING_ROUNDS = 16


def nccl_programs(collective: str, across_nodes: bool) -> dict[str, str]:
    launcher = BASIC_PROGRAMS if across_nodes else {}
    return {program_of(collective): "build nccl-tests with MPI=1", **launcher}


def _has(part: CollectivePlan | None, collective: str) -> bool:
    return part is not None and collective in part.collectives


@dataclass(frozen=True)
class Alone(Stage[Callable[[Node], Ruling]]):
    """Each node's own GPUs run a collective: on the host, or with the reach `runtime` inside that."""

    collective: str
    reach: str = "node"

    def programs(self, build: design.Build, plan: Plan, across_nodes: bool) -> dict[str, str]:
        is_needed = self.reach == "node" and build.gpu_count > 1 and _has(plan.nccl_node, self.collective)
        return nccl_programs(self.collective, across_nodes=False) if is_needed else {}

    def is_planned(self, inputs: Inputs) -> bool:
        return self.reach == "node" or bool(inputs.design.inventory.runtime)

    def steps(self, inputs: Inputs, nodes: Sequence[design.Node]) -> Iterator[Launches]:
        trial, several = Trial(self.collective, self.reach), [n for n in nodes if n.build.gpu_count > 1]
        if plan := self._part(inputs.plan):
            for wave in waves(several, inputs.design.inventory.load.nodes_per_rack):
                yield Launches(trial, trial.sweep(plan, "iterations", False), [[node] for node in wave])

    def measure(self, run: RunContext, cluster: Cluster) -> None:
        ready = [node for node in run.nodes if readiness.holds(partial(self._require_ready, run), node)]
        for step in self.steps(run.inputs, as_designed(run, ready)):
            self._rung(run).run(step)

    def read(self, run: RunContext) -> Callable[[Node], Ruling]:
        rulings = self._rung(run).rulings()

        def rule(node: Node) -> Ruling:
            if not rulings.attempts([node.name]):
                if run.record.run.origin == "measured":
                    self._require_ready(run, node)
                raise NoEvidence("not-measured", f"{self.collective} was not run on {node.name}")
            if run.record.run.origin == "imported":
                return imported.on_group(rulings, (node.name,))
            return rulings.on([node.name])

        return rule

    def _part(self, plan: Plan) -> CollectivePlan | None:
        return plan.nccl_node.largest if plan.nccl_node and self.reach == "runtime" else plan.nccl_node

    def _rung(self, run: RunContext) -> "_Rung":
        return _Rung(run, Trial(self.collective, self.reach), self._part(run.inputs.plan))

    def _require_ready(self, run: RunContext, node: Node) -> None:
        readiness.require_fit_for_collective(node, None)
        readiness.require_program(node, Use(self.collective, False, of_runtime=self.reach == "runtime"))
        run.require_safe_to_load(node)


@dataclass(frozen=True)
class AcrossNodes(Stage[Rulings]):
    """Groups of nodes run a collective over the rails. The reach is `pair`, `rack`, `rail` or `cluster`.

    In a live run, reading a poor result runs smaller groups, until it is traced to a node.
    """

    trial: Trial

    def programs(self, build: design.Build, plan: Plan, across_nodes: bool) -> dict[str, str]:
        part, collective = self._part(plan), self.trial.collective
        is_needed = _has(part, collective) if self.trial.reach == "cluster" else part
        return nccl_programs(collective, across_nodes=True) if across_nodes and is_needed else {}

    def is_planned(self, inputs: Inputs) -> bool:
        groups = self._groups(inputs)
        if self.trial.reach == "rack":  # a single rack is the whole cluster
            alike = (inputs.design.nodes[name] for names in collective_groups(inputs) for name in names)
            return len({(node.build.name, node.rack) for node in alike if node.rack}) > 1
        rails = [rail for group in groups for rail in self.trial.rails(group[0].build)]
        return self.trial.rail is None or any(rail.gpu is not None for rail in rails)

    def steps(self, inputs: Inputs, nodes: Sequence[design.Node]) -> Iterator[Launches]:
        names = {node.name for node in nodes}
        groups = [[node for node in group if node.name in names] for group in self._groups(inputs)]
        groups = [group for group in groups if len(group) > 1]
        if self.trial.reach == "pair":
            groups = [pair for group in groups for pair in pairs_of(group)]
        if groups and (plan := self._part(inputs.plan)):
            yield Launches(self.trial, self.trial.sweep(plan, "iterations", False), groups)

    def measure(self, run: RunContext, cluster: Cluster) -> None:
        ladder = self.ladder(run)
        for nodes in node_sets(run, [ladder]):
            for step in self.steps(run.inputs, as_designed(run, nodes)):
                ladder.run(step)

    def read(self, run: RunContext) -> Rulings:
        ladder = self.ladder(run)
        found = ladder.in_pairs() if self.trial.reach == "pair" else ladder.together()
        if self.trial.rail is None:
            return found
        # The earlier stages say who was left out, so each rail need not say it again.
        return [(subject, ruling) for subject, ruling in found if not subject.node or ruling.status == "fail"]

    def _part(self, plan: Plan) -> CollectivePlan | None:
        return {"rail": plan.nccl_rails, "cluster": plan.nccl_cluster}.get(self.trial.reach, plan.nccl_ladder)

    def _groups(self, inputs: Inputs) -> list[list[design.Node]]:
        groups = [[inputs.design.nodes[name] for name in names] for names in collective_groups(inputs)]
        if self.trial.reach != "rack":
            return [group for group in groups if self.trial.rail is None or self.trial.rails(group[0].build)]
        racks: dict[tuple[str, str], list[design.Node]] = defaultdict(list)
        for node in chain(*groups):
            if node.rack:
                racks[node.build.name, node.rack].append(node)
        return [rack for rack in racks.values() if len(rack) > 1]

    def ladder(self, run: RunContext) -> "Ladder":
        return Ladder(run, self.trial, self._part(run.inputs.plan), self._groups(run.inputs))


def node_sets(run: RunContext, ladders: Sequence["Ladder"]) -> list[list[Node]]:
    """A waived part sets the pace of its group, so the others first show what they do without it."""
    fit = list(dict.fromkeys(node for ladder in ladders for group in ladder.fit_groups() for node in group))
    others = [node for node in fit if node.name not in run.tolerance.nodes]
    return [others, fit] if ladders[0].trial.reach != "pair" and others != fit else [fit]


def pairs_of(nodes: Sequence[N]) -> list[list[N]]:
    """Pair each node with its neighbour. The odd one out joins the last pair."""
    starts = range(0, len(nodes) - 1, 2)
    return [list(nodes[start:] if start == starts[-1] else nodes[start : start + 2]) for start in starts]


class _Rung:
    collectives = Collectives

    def __init__(self, run: RunContext, trial: Trial, plan: CollectivePlan | None) -> None:
        self.judgement = run
        self.trial = trial
        self.plan = plan

    def rulings(self) -> CollectiveRulings:
        run, trial = self.judgement, self.trial
        return CollectiveRulings(
            trial.collective,
            trial.reach,
            trial.rail,
            run.record,
            run.inputs,
            run.baseline,
            bool(trial.beside),
        )

    def run(self, step: Launches) -> None:
        by_name = {node.name: node for node in self.judgement.nodes}
        self.measure([[by_name[node.name] for node in group] for group in step.groups])

    def measure(self, groups: Sequence[Sequence[Node]], stages: Sequence[bool] = (False, True)) -> None:
        if not (self.judgement.cluster and self.plan):
            return
        for confirming in stages:
            rulings = self.rulings()
            present = {node.name for node in self.judgement.cluster.present()}
            due = [group for group in groups if len(stages) == 1 or _is_due(rulings, group, confirming)]
            if due := [group for group in due if all(node.name in present for node in group)]:
                self.collectives(self.judgement.cluster, self.trial, self.plan).run(
                    due, rulings.next_round, confirming
                )


class Ladder(_Rung):
    def __init__(
        self,
        run: RunContext,
        trial: Trial,
        plan: CollectivePlan | None,
        groups: list[list[design.Node]],
    ) -> None:
        super().__init__(run, trial, plan)
        self.by_name = {node.name: node for node in run.nodes}
        self.groups = [[self.by_name[node.name] for node in group] for group in groups]
        self.unfit = run.unfit()
        # Narrowing looks for gross faults, so the first attempt's samples are enough to settle each step.
        brief = plan and plan.largest.model_copy(update={"confirm_samples": plan.samples})
        self.narrowed = _Rung(run, replace(trial, reach="narrowing"), brief)
        self.narrowed.collectives = self.collectives

    def fit_groups(self) -> list[list[Node]]:
        fit = ([node for node in group if readiness.holds(self._require_fit, node)] for group in self.groups)
        return [group for group in fit if len(group) > 1]

    def in_pairs(self) -> Rulings:
        """Return a ruling on each node. Where a pair is poor, each of the two is tried with a good node."""
        rulings, found = self.rulings(), {}
        narrowing = self.narrow([group for group in rulings.groups if not _is_good(rulings, group)])
        narrowed = self.narrowed.rulings()
        for group in rulings.groups:
            # Two nodes that are each good with another, and poor together, have a poor path between them.
            is_explained = any(name in narrowing.culprits for name in group)
            for name in group:
                if name in narrowing.culprits or (is_explained and name in narrowing.cleared):
                    ruling = self.with_a_good_node(name, narrowing, narrowed)
                    found[name] = replace(ruling, evidence=(*ruling.evidence, *rulings.on(group).evidence))
                elif name not in found or found[name].status != "fail":
                    found[name] = named(group, rulings.on(group))
        return [(node.subject, found.get(node.name) or self.left_out(node)) for node in chain(*self.groups)]

    def together(self) -> Rulings:
        """Return the ruling on each group, then on each node that slows one down or was left out."""
        rulings, subject = self.rulings(), Subject(rail=self.trial.rail)
        return [found for group in self.groups for found in self.on_group(rulings, subject, group)]

    def narrow(self, poor: list[Group]) -> Narrowing:
        for _ in range(_MOST_NARROWING_ROUNDS):
            results = {g: _is_good(r, g) for r in self._all_rulings() for g in r.groups} if poor else {}
            found = narrow(poor, results)
            # Where the fabric itself is at fault every part would be poor, and say nothing new.
            if not (found.wanted and self.judgement.cluster) or self.judgement.has_fabric_fault():
                break
            self.narrowed.measure(
                [[self.by_name[name] for name in group] for group in found.wanted], stages=[True]
            )
        return found

    def with_a_good_node(self, name: str, narrowing: Narrowing, narrowed: CollectiveRulings) -> Ruling:
        group = narrowing.culprits.get(name) or narrowing.cleared[name]
        tried = next(rulings for rulings in (narrowed, *self._all_rulings()) if rulings.attempts(group))
        ruling = replace(named(group, tried.on(group)), sampled=())
        return replace(ruling, blame=ruling.blame and Blame(ruling.blame.kind, (name,)))

    def left_out(self, node: Node) -> Ruling:
        try:
            self._require_fit(node)
        except NoEvidence as gap:
            return inconclusive(gap.kind, node.subject, f"left out: {gap}")
        if self.judgement.record.run.origin == "measured" and not any(
            node in group for group in self.fit_groups()
        ):
            return inconclusive("blocked", Subject(), "no other node like it was fit to take part")
        return inconclusive("not-measured", node.subject, "it did not take part")

    def _require_fit(self, node: Node) -> None:
        launcher = launcher_of(self.judgement.inputs.design.inventory)
        readiness.require_fit_for_collective(node, self.trial.collective, launcher.require_on)
        self.judgement.require_safe_to_load(node)
        if node.name in self.unfit:
            raise NoEvidence("blocked", f"it did not pass {self.unfit[node.name]}")

    def _all_rulings(self) -> list[CollectiveRulings]:
        return [self.rulings(), self.narrowed.rulings()]

    def on_group(self, rulings: CollectiveRulings, subject: Subject, group: list[Node]) -> Rulings:
        names = {node.name for node in group}
        if not (runs := [nodes for nodes in rulings.groups if names.issuperset(nodes)]):
            left_out = [(node.subject, self.left_out(node)) for node in group]
            if all(ruling.blame and ruling.blame.kind != "not-measured" for _, ruling in left_out):
                reason = "fewer than two nodes were fit to take part"
                return [(subject, inconclusive("blocked", Subject(), reason)), *left_out]
            return [(subject, inconclusive("not-measured", subject, f"it was not run on {fold(names)}"))]
        if self.judgement.record.run.origin == "imported":
            return imported.on_groups(rulings, runs, [node.name for node in group])
        # A failure with fewer nodes is not wiped out by a later run with more.
        ruled = [(nodes, named(nodes, rulings.on(nodes))) for nodes in runs]
        kept = [pair for pair in ruled if pair[0] == runs[-1] or pair[1].status == "fail"]
        narrowing = self.narrow([] if _is_good(rulings, runs[-1]) else [runs[-1]])
        narrowed = self.narrowed.rulings()
        return [
            *((subject, _traced(ruling, narrowing)) for _, ruling in kept),
            *(
                (Subject(n, subject.rail), self.with_a_good_node(n, narrowing, narrowed))
                for n in narrowing.culprits
            ),
            *((node.subject, self.left_out(node)) for node in group if node.name not in runs[-1]),
        ]


def named(group: Group, ruling: Ruling) -> Ruling:
    blame = ruling.blame and replace(ruling.blame, among=group)
    return replace(ruling, message=f"{fold(group)}: {ruling.message}", blame=blame)


def _traced(ruling: Ruling, narrowing: Narrowing) -> Ruling:
    if not (blame := ruling.blame):
        return ruling
    # A hang that was traced to a node is that node's, and no second thing to look at.
    if ruling.status == "inconclusive" and not blame.nodes:
        blame = replace(blame, nodes=tuple(narrowing.culprits)[:1])
    return replace(ruling, blame=replace(blame, cleared=tuple(narrowing.cleared)))


def _is_good(rulings: CollectiveRulings, group: Group) -> bool:
    return all(graded.grade is Grade.GOOD for graded in rulings.attempts(group)[-1])


def _is_due(rulings: CollectiveRulings, nodes: Sequence[Node], confirming: bool) -> bool:
    """A first attempt is due until one gives samples, and a long one when those leave a doubt."""
    attempts = rulings.attempts([node.name for node in nodes])
    if not attempts or attempts[-1][0].grade is Grade.VOID:
        return not confirming
    last = attempts[-1]
    return confirming and not last[0].series.confirming and any(one.grade is not Grade.GOOD for one in last)


__getattr__ = old_names(__name__)
