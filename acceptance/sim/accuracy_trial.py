"""One trial of the accuracy benchmark: the model's samples through the real pairing, judging and causes."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

import numpy as np

from acceptance.core.evidence import Samples, Series
from acceptance.core.metrics import WRITE_BW
from acceptance.judge.baseline import Baseline
from acceptance.judge.causes import causes_of
from acceptance.judge.findings import Blame, Finding, Verdict, verdict_of
from acceptance.judge.grading import Grade, Grader
from acceptance.judge.ports import PortRulings, flow_grader
from acceptance.measure.flows import expected_s, length_of
from acceptance.measure.pairing import Leaves
from acceptance.measure.rounds import Runner, Turn, run_rounds
from acceptance.readings.nodes import Node, Port
from acceptance.sim import site
from acceptance.sim.faults import read_fault
from acceptance.sim.machines.machine import Machine
from acceptance.sim.model import Model, Spec
from acceptance.site.document import Document
from acceptance.site.files import shipped
from acceptance.site.inputs import Inputs
from acceptance.site.plan import FlowPlan
from acceptance.store.record import Record

ENVELOPE = "h100-infiniband"
COMMON_MARGIN = 0.05

_CORRELATION = 0.8
_RAILS = Machine().gpus
_DIP_CHANCE, _DIP_PERCENT = 0.18, 45
_CONTEXT = {"memory": "gpu"}

Place = tuple[str, int | None]
"""A node and a rail."""


class ModelTraffic:
    """The model's bandwidth, drawn with NumPy a round at a time.

    Line rate does not clip it, since that would halve the noise. A jittery port's amount is its dips' depth.
    """

    def __init__(self, spec: Spec, plan: FlowPlan, leaves: Leaves) -> None:
        self.spec, self.plan, self.leaves = spec, plan, leaves
        self.random = np.random.default_rng(spec.seed)
        self._rows = {node: row for row, node in enumerate(leaves)}
        shape = (len(leaves), _RAILS)
        usual_gbps = Model(spec._replace(faults=(), spread=0)).port_gbps("node01", 0)
        self.gbps = usual_gbps * self.random.normal(1, spec.spread, shape)
        self.dips = np.zeros(shape)
        self.seconds, self._model = 0.0, Model(spec)
        for fault in map(read_fault, spec.faults):
            ports = (self._rows[fault.node] if fault.node else slice(None), fault.rail)
            if fault.kind == "jittery-port":
                self.dips[ports] = float(fault.amount or _DIP_PERCENT) / 100
            elif fault.kind != "shared-path":
                self.gbps[ports] *= fault.share_left

    def groups(self) -> list[list[int]]:
        return [list(range(_RAILS))]

    def lanes(self, rail: int) -> list[Leaves]:
        return [self.leaves]

    def run(self, turns: Sequence[Turn], confirming: bool) -> list[Series]:
        alike = defaultdict(list)
        for turn in turns:
            for rail in turn.rails:
                alike[rail, length_of(WRITE_BW, self.plan, turn)].append(turn)
        self.seconds += expected_s(WRITE_BW, max((count for _, (count, _) in alike), default=0))
        measured = []
        for (rail, (count, unfinished)), own in alike.items():
            flows = [(turn.pair.sender, turn.pair.receiver) for turn in own]
            for turn, nodes, row in zip(own, flows, self.draw(rail, flows, count), strict=True):
                beside = turn.beside(rail)
                row *= min(self._model.together_share(node, rail, beside) for node in nodes)
                about = (WRITE_BW.name, nodes, rail, turn.round, confirming, turn.pair.long, _CONTEXT)
                measured.append(Series(*about, Machine.rail_gbps, row, None, (), {}, beside, unfinished))
        return measured

    def draw(self, rail: int, flows: Sequence[tuple[str, str]], count: int) -> Samples:
        """One row for each sender and receiver."""
        ends = np.array([(self._rows[sender], self._rows[receiver]) for sender, receiver in flows])
        samples: Samples = self.gbps[ends, rail].min(axis=1)[:, None] * (1 + self._noise(len(flows), count))
        if (depths := self.dips[ends, rail].max(axis=1)).any():
            samples *= 1 - depths[:, None] * (self.random.random(samples.shape) < _DIP_CHANCE)
        return np.maximum(samples, 0)

    def _noise(self, rows: int, count: int) -> Samples:
        if self.spec.noise_kind == "student-t":
            return self.random.standard_t(3, (rows, count)) * self.spec.noise / math.sqrt(3)
        shocks = self.random.normal(0, self.spec.noise, (rows, count))
        return shocks @ _echoes(count) if self.spec.noise_kind == "ar1" else shocks


@cache
def _echoes(count: int) -> Samples:
    """What each shock adds to each later sample of a stationary AR(1) series."""
    steps = np.arange(count)
    echoes: Samples = np.triu(_CORRELATION ** np.abs(steps - steps[:, None]))
    echoes[1:] *= math.sqrt(1 - _CORRELATION**2)
    return echoes


@dataclass(frozen=True)
class Outcome:
    planted: frozenset[Blame]
    verdict: Verdict
    named: frozenset[Blame]
    failed: frozenset[Place]
    samples_per_port: float
    seconds_per_rail: float
    """Of traffic. The pairs of a round run at once, so it lasts as long as its longest series."""
    detectable_drop: float | None
    common_failed: frozenset[Place]
    """Both ends of each first-round pair whose mean is 5% under the fleet's."""
    common_named: frozenset[Place]
    """The common rule names only pairs. It is credited with each port that is in two of them."""


class Testbed:
    """A simulated site under a shipped envelope and plan, for any number of trials."""

    __test__ = False  # whatever its name tells pytest

    def __init__(self, nodes: int, plan: str = "commission", floors: bool = True) -> None:
        with TemporaryDirectory() as folder:
            inventory = Path(folder, "inventory.yaml")
            inventory.write_text(site.inventory_of(Model(Spec(nodes))))
            self.inputs = Inputs.gather(inventory, ENVELOPE, plan)
        if not floors:
            limits = Document(shipped("envelopes", ENVELOPE)).data["rdma"]["write_bw"]
            relative = {
                "name": "no floors",
                "rdma": {"write_bw": {k: limits[k] for k in ("peers", "baseline")}},
            }
            self.inputs = self.inputs.with_files({"envelope.yaml": json.dumps(relative).encode()})
        self.plan = cast(FlowPlan, self.inputs.plan.write_bw)
        self.leaves = {node.name: node.leaf_group for node in self.inputs.nodes}
        record = cast(Record, _NoRecord())
        self.ports: list[Port] = [port for node in self.inputs.nodes for port in Node(node, record).ports]

    def measure(self, traffic: Runner, baseline: Baseline | None = None) -> tuple[list[Series], Grader]:
        graders: dict[tuple[Series, ...], Grader] = {}

        # It rests on the first rounds alone, so the one that picks the last suspects also serves to judge.
        def grader_of(series: Sequence[Series]) -> Grader:
            first = tuple(one for one in series if not one.confirming)
            if first not in graders:
                graders[first] = flow_grader(WRITE_BW, series, self.inputs, baseline or Baseline({}))
            return graders[first]

        series = run_rounds(traffic, [], grader_of, self.plan.confirm_rounds, lambda *_: None)
        return series, grader_of(series)

    def findings(self, series: Sequence[Series], grader: Grader, every_port: bool = True) -> list[Finding]:
        """Or only on the ports of poor flows: no other can fail, and wording a pass is half of the cost."""
        poor = {(node, s.rail) for s in series if grader(s).grade is not Grade.GOOD for node in s.nodes}
        ports = [port for port in self.ports if every_port or (port.node.name, port.rail.id) in poor]
        rulings = PortRulings(grader, series, self.ports)
        return [Finding("rdma.bandwidth", port.subject, rulings.on(port)) for port in ports or self.ports[:1]]

    def trial(self, spec: Spec) -> Outcome:
        series, grader = self.measure(traffic := ModelTraffic(spec, self.plan, self.leaves))
        findings = self.findings(series, grader, every_port=bool(spec.faults))
        flagged = _common_rule([one for one in series if not one.confirming])
        faults = map(read_fault, spec.faults)
        return Outcome(
            planted=frozenset(Blame(f.kind, (f.node,) if f.node else (), f.rail) for f in faults),
            verdict=verdict_of(findings),
            named=frozenset(cause.blame for cause in causes_of(findings)),
            failed=frozenset(
                (f.subject.node or "", f.subject.rail) for f in findings if f.ruling.status == "fail"
            ),
            samples_per_port=sum(len(one.samples) for one in series) / len(self.ports),
            seconds_per_rail=traffic.seconds,
            detectable_drop=grader.detectable_drop(self.plan.confirm_samples),
            common_failed=frozenset(flagged),
            common_named=frozenset(place for place, pairs in flagged.items() if pairs > 1),
        )


class _NoRecord:
    """Samples are passed in, so no node has any evidence."""

    def of_node(self, node: str, kind: str) -> list[None]:
        return []


def _common_rule(first: Sequence[Series]) -> Counter[Place]:
    means = np.array([one.samples for one in first]).mean(axis=1)
    slow = np.flatnonzero(means < (1 - COMMON_MARGIN) * means.mean())
    return Counter((node, first[n].rail) for n in slow for node in first[n].nodes)
