"""A trial of all_reduce: the real stage's repeats, narrowing and rulings, with the model in place of NCCL."""

from collections.abc import Sequence
from itertools import islice
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from acceptance.core import metrics
from acceptance.core.evidence import Series
from acceptance.judge.baseline import Baseline
from acceptance.judge.findings import Finding
from acceptance.measure.collectives import Trial
from acceptance.readings.nodes import Node
from acceptance.sim.accuracy_trial import Outcome, Testbed
from acceptance.sim.model import Model, Spec
from acceptance.site.plan import CollectivePlan
from acceptance.stages.collectives import Ladder, pairs_of
from acceptance.stages.context import RunContext
from acceptance.tools.nccl_tests_command import ring_allowance, ring_ceiling_gbyte_s

_COLLECTIVE = "all_reduce"


def collective_trial(testbed: Testbed, spec: Spec, reach: str) -> Outcome:
    """The reach is `node`, `pair` or `cluster`. Only the largest size runs, since no other has limits."""
    inputs, nodes = testbed.inputs, testbed.nodes
    plans = {"node": inputs.plan.nccl_node, "pair": inputs.plan.nccl_ladder}
    plan = cast(CollectivePlan, plans.get(reach, inputs.plan.nccl_cluster)).largest
    run = cast(RunContext, _Run(testbed, Model(spec)))
    ladder = _Ladder(run, Trial(_COLLECTIVE, reach), plan, [list(inputs.nodes)])
    if reach == "node":
        ladder.measure([[node] for node in nodes])
        rulings = ladder.rulings()
        found = [(node.subject, rulings.on([node.name])) for node in nodes]
    else:
        ladder.measure(pairs_of(nodes) if reach == "pair" else [nodes])
        found = ladder.in_pairs() if reach == "pair" else ladder.together()
    return testbed.outcome(spec, [Finding(f"nccl.{reach}", subject, ruling) for subject, ruling in found])


class _Run:
    """This is all that a `Ladder` asks of a run, its cluster and its record, where no other check has run."""

    def __init__(self, testbed: Testbed, model: Model) -> None:
        self.inputs, self.nodes, self.model = testbed.inputs, testbed.nodes, model
        self.cluster = self.record = self
        self.run = SimpleNamespace(id="trial", origin="measured")
        self.baseline = Baseline({})
        self.measured: list[Series] = []

    def series(self, metric: str) -> list[Series]:
        return self.measured

    def present(self) -> list[Node]:
        return self.nodes

    def unfit(self) -> dict[str, str]:
        return {}

    def has_fabric_fault(self) -> bool:
        return False


class _ModelCollectives:
    def __init__(self, run: _Run, trial: Trial, plan: CollectivePlan) -> None:
        self._run, self._trial, self._plan = run, trial, plan

    def run(self, groups: Sequence[Sequence[Node]], number: int, confirming: bool) -> None:
        model, (size,) = self._run.model, self._plan.sizes
        count = self._plan.samples_from("iterations", confirming)
        for names in ([node.name for node in group] for group in groups):
            drawn = model.busbw_gbyte_s(_COLLECTIVE, names, list(model.rails), size, number)
            context = {"reach": self._trial.reach, "nodes": len(names), "size_bytes": size}
            if names[1:] and self._trial.reach != "pair":  # only nodes and pairs are each other's peers
                context["placement"] = ",".join(names)
            about = (metrics.busbw(_COLLECTIVE).name, tuple(names), None, number, confirming, confirming)
            samples = np.array(list(islice(drawn, count)))
            self._run.measured.append(
                Series(*about, context, self._ceiling(len(names), size), samples, None, ())
            )

    def _ceiling(self, nodes: int, size: int) -> float | None:
        if nodes == 1:
            return None
        model = self._run.model
        node_gbps = model.rail_gbps * len(model.rails)
        ceiling = ring_ceiling_gbyte_s(_COLLECTIVE, node_gbps, nodes * model.gpus, model.gpus)
        return ceiling * ring_allowance(_COLLECTIVE, size, ceiling, nodes, model.gpus)


class _Ladder(Ladder):
    collectives = cast(Any, _ModelCollectives)

    def _require_fit(self, node: Node) -> None:
        """The model's nodes have every tool."""
