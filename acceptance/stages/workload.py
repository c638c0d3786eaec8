"""The site's own training job, with the GPUs and ports sampled on the same timeline."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from acceptance import old_names
from acceptance.core.estimates import Guess
from acceptance.core.evidence import Evidence
from acceptance.core.subject import Subject
from acceptance.judge.findings import Ruling, inconclusive
from acceptance.measure.cluster import Cluster
from acceptance.measure.load import sampling, waves
from acceptance.measure.steps import Line, through_readers
from acceptance.readings.gaps import failure
from acceptance.readings.nodes import Node
from acceptance.remote.fleet import in_parallel
from acceptance.site import design
from acceptance.site.hosts import fold
from acceptance.site.inputs import Inputs
from acceptance.site.runtime import Workload
from acceptance.stages import step_times
from acceptance.stages.context import RunContext
from acceptance.stages.stage import Stage, as_designed
from acceptance.stages.step_times import VITALS, Rulings, Step

KIND = "workload"

_FEWEST_STEPS = 3


@dataclass(frozen=True)
class _Job:
    """The step that runs the site's job. Until a run has timed it, its deadline is all that is known."""

    settings: Workload
    nodes: Sequence[design.Node]

    @property
    def title(self) -> str:
        return f"The workload on {fold(node.name for node in self.nodes)}"

    @property
    def expected_s(self) -> float:
        return Guess("workload", self.settings.deadline).plus()

    @property
    def argv(self) -> list[str]:
        return ["sh", "-c", self.settings.command]

    def lines(self, inputs: Inputs) -> Iterator[Line]:
        yield from through_readers("sample", self.nodes)
        yield Line(self.argv)


class SiteWorkload(Stage[Rulings]):
    """Its reading is the ruling on the step times, and one on each node that straggles or was left out."""

    def is_planned(self, inputs: Inputs) -> bool:
        return inputs.plan.workload

    def steps(self, inputs: Inputs, nodes: Sequence[design.Node]) -> Iterator[_Job]:
        inventory = inputs.design.inventory
        if inventory.workload and len(waves(nodes, inventory.load.nodes_per_rack)) == 1:
            yield _Job(inventory.workload, nodes)

    def measure(self, run: RunContext, cluster: Cluster) -> Rulings:
        fit = step_times.fit_among(run, run.nodes)
        if not step_times.is_whole(step_times.last_run(run.nodes, KIND), fit):
            for step in self.steps(run.inputs, as_designed(run, fit)):
                _run(cluster, step, fit)
        return self._rulings(run, fit)

    def read(self, run: RunContext) -> Rulings:
        return self._rulings(run, step_times.fit_among(run, run.nodes))

    def _rulings(self, run: RunContext, fit: Sequence[Node]) -> Rulings:
        settings, last = run.inputs.design.inventory.workload, step_times.last_run(run.nodes, KIND)
        assert settings
        if unrun := step_times.not_run(run, fit, last):
            return [(Subject(), unrun)]
        left_out = [node.subject for node in run.nodes if node not in last]
        found = [(node, inconclusive("blocked", node, "left out of the workload")) for node in left_out]
        return [*_rule(run, settings, last), *step_times.overheated(run, last), *found]


def _run(cluster: Cluster, step: _Job, nodes: Sequence[Node]) -> None:
    settings = step.settings
    cluster.progress.begin(step.title, step.expected_s)
    master = cluster.addresses.of(nodes[0].name, seen_from=nodes[-1].name) or nodes[0].name
    shared = {"NNODES": str(len(nodes)), "MASTER_ADDR": master, "MASTER_PORT": "29500"}
    labels = {"round": 1 + cluster.record.last_id()}

    def prepare(rank: int, node: Node) -> Callable[[], list[Evidence]]:
        remote, reader = cluster.fleet[node.name], node.gpu_vendor.reader
        request = sampling(
            cluster, math.ceil(settings.deadline), 1, list(step_times.counter_files(node)), await_load=False
        )
        options = {
            "environment": shared | {"NODE_RANK": str(rank)},
            "row_pattern": settings.row_pattern,
        }

        def run() -> list[Evidence]:
            # The first sample comes before the job, however soon that ends.
            waiting = {"environment": request, "print_within_s": remote.patience_s}
            sampler = (
                remote.begin_reading_gpus(reader, VITALS, "sample", settings.deadline, **waiting)
                if node.gpus
                else None
            )
            done = [remote.run(KIND, step.argv, settings.deadline, load=True, terminal=True, **options)]
            done += (
                [sampler if isinstance(sampler, Evidence) else remote.finish(sampler, 0)] if sampler else []
            )
            return [replace(evidence, step=f"{KIND} {node.name}", labels=labels) for evidence in done]

        return run

    cluster.keep(in_parallel(lambda run: run(), [prepare(rank, node) for rank, node in enumerate(nodes)]))


def _rule(
    judgement: RunContext, settings: Workload, run: dict[Node, Evidence]
) -> Iterator[tuple[Subject, Ruling]]:
    cluster = Subject()
    cited = tuple(evidence.id for evidence in run.values())
    by_rank: dict[tuple[str, str], list[Step]] = defaultdict(list)
    for node, evidence in run.items():
        if problem := failure(evidence, "the workload"):
            yield cluster, inconclusive(problem.kind, node.subject, problem.reason, (evidence.id,))
            return
        for step in _steps(evidence, settings):
            by_rank[step.node, step.rank].append(step)
    by_rank = {rank: steps[settings.warmup_steps :] for rank, steps in by_rank.items()}
    if len(counts := set(map(len, by_rank.values()))) != 1 or min(counts) < _FEWEST_STEPS:
        reason = (
            f"after the warm-up, the pattern found {sorted(counts) or 0} steps for a rank;"
            " each needs the same, and 3"
        )
        yield cluster, inconclusive("tool-error", cluster, reason, cited)
        return
    yield from step_times.rulings(judgement, run, by_rank, {"command": settings.command})


def _steps(evidence: Evidence, settings: Workload) -> Iterator[Step]:
    matches = filter(None, (re.search(settings.step_pattern, line) for line in evidence.stdout.split("\n")))
    for number, match in enumerate(matches):
        groups = match.groupdict()
        try:
            seconds = float(groups["seconds"]) if "seconds" in groups else float(groups["ms"]) / 1000
        except (TypeError, ValueError):
            continue  # the ranks' counts then differ, or there are too few
        if 0 < seconds < math.inf:
            stamp = evidence.stamps_s[min(number, len(evidence.stamps_s) - 1)] if evidence.stamps_s else 0.0
            yield Step(evidence.node, groups.get("rank") or evidence.node, seconds, evidence.started + stamp)


__getattr__ = old_names(__name__)
