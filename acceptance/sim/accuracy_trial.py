"""One trial of the accuracy benchmark: the model's samples through the real pairing, judging and causes."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, cast

import numpy as np

from acceptance.core.evidence import Series
from acceptance.core.metrics import WRITE_BW, Metric
from acceptance.judge import planes
from acceptance.judge.baseline import FOLDER, Baseline, document_of
from acceptance.judge.causes import cards_of, causes_of
from acceptance.judge.distributions import distributions_of
from acceptance.judge.findings import Finding, Verdict, verdict_of
from acceptance.judge.grading import Grade, Grader
from acceptance.judge.ports import PortRulings, flow_grader
from acceptance.measure.planned_flows import PlannedTraffic
from acceptance.measure.rounds import Runner, run_rounds
from acceptance.readings.nodes import Node, Port
from acceptance.sim import site
from acceptance.sim.accuracy_flows import ModelLatency, rails_of_plane
from acceptance.sim.accuracy_flows import ModelTraffic as ModelTraffic
from acceptance.sim.faults import read_fault
from acceptance.sim.machines import machine_of
from acceptance.sim.model import Model, Spec
from acceptance.site.inputs import Inputs
from acceptance.site.plan import FlowPlan
from acceptance.store.record import Record

COMMON_MARGIN = 0.05

_CAUSES = {
    "slow-sender": "slow-port",
    "rare-dips": "jittery-port",
    "dip-bursts": "jittery-port",
    "latency-spikes": "high-latency",
}
_FROM_RUN_TO_RUN = 0.003

Place = tuple[str | None, int | None]
"""A node and a rail."""


class Part(NamedTuple):
    """What a cause says. Where it has no nodes or no rails, it is about all of them."""

    kind: str
    nodes: tuple[str, ...]
    rails: tuple[int, ...]

    def is_among(self, places: frozenset[Place]) -> bool:
        return any(
            (not self.nodes or node in self.nodes) and (not self.rails or rail in self.rails)
            for node, rail in places
        )


@dataclass(frozen=True)
class Outcome:
    planted: frozenset[Part]
    verdict: Verdict
    named: frozenset[Part]
    failed: frozenset[Place]
    seconds: float | None = None
    """Of the whole stage. The pairs of a round run at once, so it lasts as long as its longest series."""
    detectable_drop: float | None = None
    common_failed: frozenset[Place] | None = None
    """Both ends of each first-round pair whose mean bandwidth is 5% under the fleet's."""


class Testbed:
    """A simulated site under its platform's shipped envelope and a shipped plan, for any number of trials."""

    __test__ = False  # whatever its name tells pytest

    def __init__(
        self,
        nodes: int,
        plan: str = "commission",
        floors: bool = True,
        platform: str = "dgx-h100",
        metric: Metric = WRITE_BW,
    ) -> None:
        self.healthy = Spec(nodes, platform=platform, link_layer=machine_of(platform).link_layer)
        with TemporaryDirectory() as folder:
            inventory = Path(folder, "inventory.yaml")
            inventory.write_text(site.inventory_of(Model(self.healthy)))
            self.inputs = inputs = Inputs.gather(inventory, None, plan)
        if not floors and (limits := inputs.limits("node01").rdma.write_bw):
            relative = {key: f"{100 * getattr(limits, key):g}%" for key in ("peers", "baseline")}
            envelope = {"name": "no floors", "rdma": {"write_bw": relative}}
            self.inputs = inputs = inputs.with_files({"envelope.yaml": json.dumps(envelope).encode()})
        self.metric = metric
        self.plan = cast(FlowPlan, inputs.plan.write_bw if metric.is_bandwidth else inputs.plan.write_lat)
        self.leaves = {node.name: node.leaf_group for node in inputs.nodes}
        self.groups = PlannedTraffic(inputs, inputs.nodes, metric, self.plan).groups()
        self.nodes = [Node(node, cast(Record, _NoRecord())) for node in inputs.nodes]
        self.ports: list[Port] = [port for node in self.nodes for port in node.ports]
        self._cards = cards_of(inputs.nodes)
        self._modules = {
            (p.node.name, p.rail.id): p.rail.transceiver for p in self.ports if p.rail.transceiver
        }

    def traffic(self, spec: Spec) -> ModelTraffic:
        kind = ModelTraffic if self.metric.is_bandwidth else ModelLatency
        return kind(spec, self.plan, self.leaves, self.groups)

    def measure(self, traffic: Runner, baseline: Baseline | None = None) -> tuple[list[Series], Grader]:
        graders: list[Grader] = []

        # It rests on the first rounds and controls alone, so the one that picks the suspects can judge.
        def grader_of(series: Sequence[Series]) -> Grader:
            graders.append(flow_grader(self.metric, series, self.inputs, baseline or Baseline({})))
            return graders[-1]

        return run_rounds(traffic, [], grader_of, self.plan.confirm_rounds), graders[-1]

    def findings(self, series: Sequence[Series], grader: Grader, every_port: bool = True) -> list[Finding]:
        """Or only on the ports of poor flows and their partners. Wording a pass is half of a trial's cost."""
        ports = self.ports
        if not every_port:
            near = _near_poor_flows(series, grader)
            ports = [port for port in ports if port.node.name in near[port.rail.id]] or ports[:1]
        ruling_on = planes.of_ports(PortRulings(grader, series, self.ports).on, self.ports)
        check = "rdma.bandwidth" if self.metric.is_bandwidth else "rdma.latency"
        return [Finding(check, port.subject, ruling_on(port)) for port in ports]

    def trial(self, spec: Spec, after_baseline: bool = False) -> Outcome:
        """The baseline is a run of the same ports on another day, rail by rail and with no fault."""
        traffic, baseline = self.traffic(spec), None
        if after_baseline:
            baseline = self._baseline(spec._replace(faults=()))
            traffic.random = np.random.default_rng([spec.seed, 1])
            traffic.gbps *= traffic.random.normal(1, _FROM_RUN_TO_RUN, traffic.gbps.shape)
        series, grader = self.measure(traffic, baseline)
        outcome = self.outcome(spec, self.findings(series, grader, every_port=False))
        if not self.metric.is_bandwidth:
            return replace(outcome, seconds=traffic.seconds)
        return replace(
            outcome,
            seconds=traffic.seconds,
            detectable_drop=grader.detectable_drop(self.plan.confirm_samples),
            common_failed=_common_rule([one for one in series if not one.confirming]),
        )

    def outcome(self, spec: Spec, findings: Sequence[Finding]) -> Outcome:
        blames = (cause.blame for cause in causes_of(findings, self._modules, self._cards))
        return Outcome(
            planted=frozenset(_planted(spec)),
            verdict=verdict_of(findings),
            named=frozenset(Part(b.kind, b.nodes, b.rails or _given(b.rail)) for b in blames),
            failed=frozenset((f.subject.node, f.subject.rail) for f in findings if f.ruling.status == "fail"),
        )

    def _baseline(self, spec: Spec) -> Baseline:
        traffic = self.traffic(spec)
        traffic.rail_groups = [[rail] for group in self.groups for rail in group]
        result: Any = dict.fromkeys(["cluster", "run_id", "verdict", "simulated"])
        result["distributions"] = distributions_of(self.findings(*self.measure(traffic)))
        return Baseline({f"{FOLDER}1.json": document_of(result, None)})


class _NoRecord:
    """Samples are passed in, so no node has any evidence."""

    def of_node(self, node: str, kind: str) -> list[None]:
        return []


def _near_poor_flows(series: Sequence[Series], grader: Grader) -> dict[int | None, set[str]]:
    poor: dict[int | None, set[str]] = defaultdict(set)
    near: dict[int | None, set[str]] = defaultdict(set)
    for one in series:
        if grader(one).grade is not Grade.GOOD:
            poor[one.rail].update(one.nodes)
    for one in series:
        if not poor[one.rail].isdisjoint(one.nodes):
            near[one.rail].update(one.nodes)
    return near


def _planted(spec: Spec) -> Iterator[Part]:
    """Yield the causes that a perfect judge would give."""
    model = Model(spec)
    for fault in map(read_fault, spec.faults):
        if fault.kind == "slow-fleet":
            yield from (Part("slow-rail", (), (rail,)) for rail in model.rails)
        elif fault.kind == "slow-plane":
            yield Part(fault.kind, (), tuple(rails_of_plane(model, fault)))
        elif fault.kind != "loaded-limit":
            nodes = (fault.node,) if fault.node else ()
            yield Part(_CAUSES.get(fault.kind, fault.kind), nodes, _given(fault.rail, fault.other_rail))


def _given(*rails: int | None) -> tuple[int, ...]:
    return tuple(sorted(rail for rail in rails if rail is not None))


def _common_rule(first: Sequence[Series]) -> frozenset[Place]:
    means = np.array([one.samples for one in first]).mean(axis=1)
    slow = np.flatnonzero(means < (1 - COMMON_MARGIN) * means.mean())
    return frozenset((node, first[n].rail) for n in slow for node in first[n].nodes)
