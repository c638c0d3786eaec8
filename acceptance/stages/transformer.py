"""The workload of a site that names none: a small transformer of ours, trained on all nodes of a platform."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from acceptance.core.errors import ParseError
from acceptance.core.estimates import TRAINING_START
from acceptance.core.evidence import Evidence
from acceptance.core.subject import Subject
from acceptance.judge.findings import Ruling, inconclusive
from acceptance.measure import compute as jobs
from acceptance.measure import ranks, sampled
from acceptance.measure.cluster import Cluster
from acceptance.measure.load import waves
from acceptance.measure.steps import Line, through_readers
from acceptance.readings import compute, nccl_settings, readiness, vitals
from acceptance.readings import ranks as launched
from acceptance.readings.gaps import Invalid, NoEvidence, interruption
from acceptance.readings.nodes import Node
from acceptance.readings.pytorch import Place
from acceptance.site import design
from acceptance.site.hosts import fold
from acceptance.site.inputs import Inputs
from acceptance.stages import step_times
from acceptance.stages.compute import FindPyTorch
from acceptance.stages.context import RunContext
from acceptance.stages.stage import Stage, as_designed
from acceptance.stages.step_times import VITALS, Rulings, Step
from acceptance.tools.compute import Trained
from acceptance.tools.pytorch import NAME, Start, reports

KIND, WHAT = "transformer", "the built-in transformer"

_WARMUP_STEPS = 10
_USUAL_STEP_S, _SLOWEST_STEP_S = 0.3, 5.0


def trainers(inputs: Inputs) -> list[design.Node]:
    """Return the nodes that are to train it. Without `compute`, limits on steps are for a site's job."""
    demanded = (node for node in inputs.nodes if jobs.limits_on(inputs, node.name))
    return [] if inputs.design.inventory.workload else [n for n in demanded if inputs.limits(n.name).workload]


def _platforms(inputs: Inputs) -> list[list[design.Node]]:
    grouped = defaultdict(list)
    for node in trainers(inputs):
        grouped[node.build.name].append(node)
    return list(grouped.values())


@dataclass(frozen=True)
class _Training:
    nodes: Sequence[design.Node]
    steps: int

    @property
    def title(self) -> str:
        return f"The built-in transformer on {fold(node.name for node in self.nodes)}"

    @property
    def expected_s(self) -> float:
        return TRAINING_START.plus(self.steps * _USUAL_STEP_S)

    def job(self, inputs: Inputs) -> ranks.Job:
        """PyTorch makes a folder for its compiler's cache, which goes with the job's own TMPDIR."""
        job = ranks.Job(KIND, "transformer", {"steps": self.steps}, self.steps * _SLOWEST_STEP_S, Place())
        return replace(job, settings=lambda node: _settings(inputs), options={"own_tmpdir": True})

    def lines(self, inputs: Inputs) -> Iterator[Line]:
        yield from through_readers("sample", self.nodes)
        yield from ranks.lines(inputs, self.nodes, self.job(inputs), _settings(inputs))


def _settings(inputs: Inputs) -> dict[str, str]:
    """NCCL chooses its algorithm and HCAs, as it does for the site's own jobs."""
    stated = nccl_settings.stated(inputs.design.inventory.rdma)
    return {"NCCL_DEBUG": "WARN"} | {name: str(value) for name, value in stated.items()}


class Transformer(Stage[Rulings]):
    def is_planned(self, inputs: Inputs) -> bool:
        return inputs.plan.workload and bool(trainers(inputs))

    def steps(self, inputs: Inputs, nodes: Sequence[design.Node]) -> Iterator[_Training]:
        names, cap = {node.name for node in nodes}, inputs.design.inventory.load.nodes_per_rack
        for group in _platforms(inputs):
            if len(waves(own := [node for node in group if node.name in names], cap)) == 1:
                yield _Training(own, _WARMUP_STEPS + inputs.plan.compute.steps)

    def measure(self, run: RunContext, cluster: Cluster) -> None:
        FindPyTorch().reading(run)
        for group in _groups(run):
            fit, last = group.fit, step_times.last_run(group.nodes, KIND)
            if step_times.is_whole(last, fit):
                continue
            for step in self.steps(run.inputs, as_designed(run, fit)):
                cluster.progress.begin(step.title, step.expected_s)
                job = jobs.placed(step.job(run.inputs), fit[0])
                launch = sampled.launcher(cluster, fit, job, VITALS, 1, step_times.counter_files)
                labels = {"round": 1 + cluster.record.last_id(), "steps": step.steps}
                labels["ranks_per_node"] = job.ranks_per_node or len(fit[0].gpus)
                cluster.keep([[replace(one, step=KIND, labels=labels) for one in launch()]])

    def read(self, run: RunContext) -> Rulings:
        return [pair for group in _groups(run) for pair in group.rulings()]


def _groups(run: RunContext) -> list["_Group"]:
    by_name = {node.name: node for node in run.nodes}
    return [_Group(run, [by_name[node.name] for node in own]) for own in _platforms(run.inputs)]


class _Group:
    """The nodes of one platform. Those take part whose PyTorch is where most of them have it."""

    def __init__(self, run: RunContext, nodes: Sequence[Node]) -> None:
        self._run, self.nodes = run, nodes
        self._gaps: dict[Node, NoEvidence] = {}
        places: dict[Node, Place] = {}
        for node in step_times.fit_among(run, nodes):
            try:
                readiness.require_fit_for_collective(node, None)
                run.require_safe_to_load(node)
                places[node] = compute.place_on(node)
            except NoEvidence as gap:
                self._gaps[node] = gap
        counts = Counter(places.values())
        usual = max(counts, key=lambda place: (place.device == "cuda", counts[place]), default=None)
        self.fit = [node for node, place in places.items() if place == usual]
        for node in (node for node, place in places.items() if place != usual):
            self._gaps[node] = NoEvidence("missing-tool", f"{node.name} lacks the {NAME} of the other nodes")

    def rulings(self) -> Iterator[tuple[Subject, Ruling]]:
        last = step_times.last_run(self.nodes, KIND)
        for node in (node for node in self.nodes if node not in last or node in self._gaps):
            if gap := self._gaps.get(node):
                yield node.subject, inconclusive(gap.kind, node.subject, str(gap), gap.evidence)
            elif last:
                yield node.subject, inconclusive("blocked", node.subject, "left out of the workload")
        if unrun := step_times.not_run(self._run, self.fit, last):
            yield Subject(), unrun
            return
        yield from (too_hot := list(step_times.overheated(self._run, last)))
        try:
            yield from self._on_steps(last)
        except Invalid as error:
            kind, blamed = ("blocked", None) if too_hot else (error.problem.kind, error.problem.node)
            cited = tuple(evidence.id for evidence in last.values())
            yield Subject(), inconclusive(kind, Subject(blamed), error.problem.reason, cited)

    def _on_steps(self, last: dict[Node, Evidence]) -> Iterator[tuple[Subject, Ruling]]:
        started, trained = _valid_reports(last)
        by_rank = {
            (start.node, str(one.rank)): [
                Step(start.node, str(one.rank), *times) for times in zip(one.steps_s, one.ended, strict=True)
            ][_WARMUP_STEPS:]
            for start, one in zip(started, trained, strict=True)
        }
        own_s = {
            rank: statistics.median(one.own_s[_WARMUP_STEPS:])
            for rank, one in zip(by_rank, trained, strict=True)
        }
        versions = " and ".join(sorted({start.pytorch for start in started}))
        context = {"command": WHAT, "platform": self.nodes[0].build.name, "pytorch": versions}
        for subject, ruling in step_times.rulings(self._run, last, by_rank, context, own_s):
            yield subject, replace(ruling, message=f"{WHAT}: {ruling.message}")


def _valid_reports(last: dict[Node, Evidence]) -> tuple[list[Start], list[Trained]]:
    """Raise `Invalid` unless all ranks trained to the end, on GPUs and as one job."""
    in_order = sorted(last.values(), key=lambda evidence: evidence.id)  # which is that in which they ended
    for node, evidence in sorted(last.items(), key=lambda pair: pair[1].id):
        watched = next((one for one in node.history(VITALS) if one.labels == evidence.labels), None)
        if problem := interruption(evidence, WHAT) or vitals.unwatched(evidence, watched):
            raise Invalid(problem.reason, problem.kind, node.name)
        if not evidence.succeeded:
            raise Invalid(f"{WHAT} failed on {node.name}: {evidence.last_words}", node=node.name)
    asked, whole = in_order[0].labels, ranks.as_one(next(iter(last)).name, in_order)
    nodes = [node.name for node in last for _ in range(asked["ranks_per_node"])]
    started = launched.finished(whole, nodes)
    try:
        trained = reports(whole.stdout, Trained)
        lengths = [(one.rank, len(one.steps_s), len(one.own_s), len(one.ended)) for one in trained]
        if lengths != [(rank, *[asked["steps"]] * 3) for rank in range(len(nodes))]:
            raise Invalid(f"{WHAT} did not time {asked['steps']} steps on each rank")
        first = trained[0]
        launched.require_gpus(started, f"its loss went from {first.first_loss:.2f} to {first.last_loss:.2f}")
        launched.require_nccl(whole, len(nodes))
    except ParseError as error:
        raise Invalid(f"cannot read the output of {WHAT}: {error}") from None
    return started, trained
