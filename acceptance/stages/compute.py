"""What the compute test's stages share: finding PyTorch, and a job on each node under the thermal abort."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from acceptance.core.evidence import Evidence
from acceptance.judge.expect import Expectations
from acceptance.judge.findings import Observation
from acceptance.measure import compute as jobs
from acceptance.measure import ranks, sampled
from acceptance.measure.cluster import Cluster
from acceptance.measure.load import too_hot, waves
from acceptance.measure.steps import Line, Readout, through_readers
from acceptance.readings import compute, readiness, vitals
from acceptance.readings.gaps import Invalid, NoEvidence
from acceptance.readings.nodes import GpuSlot, Node
from acceptance.remote.fleet import in_parallel
from acceptance.site import design
from acceptance.site.compute import ComputeLimits
from acceptance.site.hosts import fold
from acceptance.site.inputs import Inputs
from acceptance.stages.context import RunContext
from acceptance.stages.stage import Stage, as_designed

T = TypeVar("T")

_INTERVAL_S = 5


def is_demanded(inputs: Inputs) -> bool:
    return any(jobs.limits_on(inputs, node.name) for node in inputs.nodes)


class FindPyTorch(Stage[None]):
    """`readings.compute.place_on` reads the answers."""

    def is_planned(self, inputs: Inputs) -> bool:
        return is_demanded(inputs)

    def steps(self, inputs: Inputs, nodes: Sequence[design.Node]) -> list[Readout]:
        return [jobs.search(inputs, [node for node in nodes if jobs.limits_on(inputs, node.name)])]

    def measure(self, run: RunContext, cluster: Cluster) -> None:
        wanted = (node for node in cluster.present() if jobs.limits_on(run.inputs, node.name))
        jobs.find(cluster, [node for node in wanted if readiness.holds(_require_whole_gpus, node)])

    def read(self, run: RunContext) -> None:
        return None


def _require_whole_gpus(node: Node) -> None:
    readiness.require_fit_for_collective(node, None)
    compute.described(node)


@dataclass(frozen=True)
class OnGpus:
    """The step in which some nodes each run a job of their own."""

    what: str
    nodes: Sequence[design.Node]
    jobs: Mapping[str, ranks.Job]

    @property
    def title(self) -> str:
        return f"{self.what} on {fold(node.name for node in self.nodes)}"

    @property
    def expected_s(self) -> float:
        return max(jobs.expected_s(self.jobs[node.name]) for node in self.nodes)

    def lines(self, inputs: Inputs) -> Iterator[Line]:
        yield from through_readers("sample", self.nodes)
        for node in self.nodes:
            yield from jobs.lines(inputs, node, self.jobs[node.name])


def in_waves(inputs: Inputs, what: str, by_node: Mapping[str, ranks.Job]) -> Iterator[OnGpus]:
    nodes = [inputs.design.nodes[name] for name in by_node]
    return (OnGpus(what, wave, by_node) for wave in waves(nodes, inputs.design.inventory.load.nodes_per_rack))


class Launches:
    """The launches of one kind in the record, each with the vitals that were sampled meanwhile."""

    def __init__(self, run: RunContext, kind: str) -> None:
        self._run, self._kind = run, kind
        self._by_name = {node.name: node for node in run.nodes}
        self._seen: dict[str, vitals.LoadedNode] = defaultdict(vitals.LoadedNode)
        self._unwatched: dict[int, Invalid] = {}
        self._take_vitals(0)

    def start(self, cluster: Cluster, what: str, by_node: Mapping[str, ranks.Job], confirming: bool) -> None:
        """Run these jobs on the nodes that can take them, within each rack's cap."""
        fit = {name: job for name, job in by_node.items() if self._is_fit(name)}
        for step in in_waves(self._run.inputs, what, fit):
            if nodes := [self._by_name[node.name] for node in step.nodes if self._is_fit(node.name)]:
                step, last_id = replace(step, nodes=as_designed(self._run, nodes)), cluster.record.last_id()
                cluster.progress.begin(step.title, step.expected_s)
                work = [
                    self._prepared(cluster, node, fit[node.name], last_id + 1, confirming) for node in nodes
                ]
                cluster.keep(in_parallel(lambda run: run(), work), compute.read_speed)
                self._take_vitals(last_id)
                for node in (node for node in nodes if self._seen[node.name].is_aborted):
                    cluster.progress.say(f"{node.name}: a GPU is too hot, so its test has been stopped")

    def history(self, node: Node) -> list[Evidence]:
        return node.history(self._kind)

    def was_watched(self, id: int) -> bool:
        return id not in self._unwatched

    def read(self, evidence: Evidence, reading: Callable[[compute.Launch], T]) -> T:
        """Return what `reading` makes of a launch that was watched throughout, or raise `NoEvidence`."""
        try:
            if self._seen[evidence.node].is_aborted and not evidence.succeeded:
                raise Invalid("the test was stopped, since a GPU of its node was too hot", "blocked")
            if problem := self._unwatched.get(evidence.id):
                raise problem
            return reading(compute.Launch(evidence))
        except Invalid as error:
            raise NoEvidence(error.problem.kind, error.problem.reason, evidence=[evidence.id]) from None

    def require_fit(self, node: Node) -> None:
        """Raise the reason why the node cannot run the test, if there is one."""
        _require_whole_gpus(node)
        self._run.require_safe_to_load(node)
        compute.place_on(node)

    def vitals_of(self, gpu: GpuSlot) -> vitals.LoadedGpu:
        seen = self._seen[gpu.node.name].gpus
        return seen[gpu.index] if gpu.index < len(seen) else vitals.LoadedGpu()

    def expect_no_abort(self, expect: Expectations, gpu: GpuSlot) -> None:
        if (seen := self.vitals_of(gpu)).aborted_at_s is not None:
            heat = Observation("its highest temperature", seen.hottest_c or 0, "C", "lower")
            expect.cite_ids(seen.evidence)
            expect.fails(f"it reached {seen.hottest_c} C, and the test was stopped", "hot-gpu", heat)

    def _is_fit(self, name: str) -> bool:
        return readiness.holds(self.require_fit, self._by_name[name])

    def _prepared(
        self, cluster: Cluster, node: Node, job: ranks.Job, number: int, confirming: bool
    ) -> Callable[[], list[Evidence]]:
        job = jobs.placed(job, node)
        launch = sampled.launcher(cluster, [node], job, compute.VITALS, _INTERVAL_S)
        labels = {**job.request, **compute.described(node), "device": job.place.device}
        # With `ramp`, the vitals count for their faults and not as time under load.
        labels |= {"round": number, "confirming": confirming, "ramp": True}
        return lambda: [
            replace(one, step=f"{self._kind} {number} {node.name}", labels=labels) for one in launch()
        ]

    def _take_vitals(self, after_id: int) -> None:
        for node in self._run.nodes:
            by_step = {one.step: one for one in node.history(compute.VITALS)}
            for launch in (one for one in self.history(node) if one.id > after_id):
                if watched := by_step.get(launch.step):
                    self._seen[node.name].add(launch, watched)
                if launch.ending not in ("lost", "refused") and (
                    problem := vitals.unwatched(launch, watched)
                ):
                    self._unwatched[launch.id] = Invalid(problem.reason, problem.kind)
        self._run.overheated |= too_hot(self._run.nodes, self._seen)


def with_limits(inputs: Inputs, nodes: Iterable[Node | design.Node]) -> Iterator[tuple[str, ComputeLimits]]:
    return ((node.name, limits) for node in nodes if (limits := jobs.limits_on(inputs, node.name)))
