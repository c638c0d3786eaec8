"""The model's RDMA samples, drawn with NumPy a round at a time, for the benchmarks.

Beside the simulator's faults of ports, rails, planes and shared paths, a `Spec` may have these:

    slow-sender:node03/rail2:3      only what the port sends is that much slower
    rare-dips:node03/rail2:45       a jittery port with dips of that depth in 10% of its samples, not 18%
    dip-bursts:node03/rail2:45      a jittery port whose dips last five samples on average
    latency-spikes:node03/rail2:10  2% of its round trips take that many microseconds more
    slow-fleet::3                   every port is that much slower
    loaded-limit::1                 no port gets nearer than that to the usual rate while its node is loaded
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from acceptance.core.evidence import Samples, Series
from acceptance.core.metrics import WRITE_BW, WRITE_LAT
from acceptance.measure.pairing import Leaves
from acceptance.measure.planned_flows import control_samples, expected_s, length_of
from acceptance.measure.rounds import Turn
from acceptance.sim.faults import Fault, read_fault
from acceptance.sim.model import Model, Spec
from acceptance.site.plan import FlowPlan

_CORRELATION = 0.8
_DIP_CHANCES = {"jittery-port": 0.18, "dip-bursts": 0.18, "rare-dips": 0.10}
_DIP_PERCENT, _BURST_SAMPLES = 45, 5
_SPIKE_CHANCE, _SLOW_WAKE_US = 0.02, 6
_CONTEXT = {"memory": "gpu"}


class ModelTraffic:
    """Bandwidth. Line rate does not clip it, since that would halve the noise."""

    metric = WRITE_BW

    def __init__(
        self, spec: Spec, plan: FlowPlan, leaves: Leaves, groups: list[list[int]] | None = None
    ) -> None:
        """`groups` are the rails that are loaded at once, which are all unless it is given."""
        self.spec, self.plan, self.leaves = spec, plan, leaves
        self.random = np.random.default_rng(spec.seed)
        self.seconds = 0.0
        """Of all rounds so far, each with its start-up and warm-up."""
        self._model = model = Model(spec)
        self.rail_groups = groups or [list(model.rails)]
        self._rows = {node: row for row, node in enumerate(leaves)}
        self._shape = shape = (len(leaves), len(model.rails))
        self._usual_gbps = Model(spec._replace(faults=(), spread=0)).port_gbps("node01", 0)
        self.gbps = self._usual_gbps * self.random.normal(1, spec.spread, shape)
        self.dips, self._dip_chances = np.zeros(shape), np.full(shape, _DIP_CHANCES["jittery-port"])
        self._sending, self._has_bursts = np.ones(shape), np.zeros(shape, dtype=bool)
        self._loaded_gbps, self._sharing = math.inf, set[str | None]()
        self._added_us, self._spikes_us = np.zeros(shape), np.zeros(shape)
        for fault in map(read_fault, spec.faults):
            self._plant(fault)

    def _plant(self, fault: Fault) -> None:
        ports = (
            self._rows[fault.node] if fault.node else slice(None),
            slice(None) if fault.rail is None else fault.rail,
        )
        match fault.kind:
            case "slow-port" | "slow-rail" | "slow-fleet":
                self.gbps[ports] *= fault.share_left
            case "slow-plane":
                self.gbps[:, rails_of_plane(self._model, fault)] *= fault.share_left
            case "slow-sender":
                self._sending[ports] = fault.share_left
            case "jittery-port" | "dip-bursts" | "rare-dips":
                self.dips[ports] = float(fault.amount or _DIP_PERCENT) / 100
                self._dip_chances[ports] = _DIP_CHANCES[fault.kind]
                self._has_bursts[ports] = fault.kind == "dip-bursts"
            case "shared-path":
                self._sharing.add(fault.node)
            case "loaded-limit":
                self._loaded_gbps = self._usual_gbps * fault.share_left
            case "high-latency":
                self._added_us[ports] = float(fault.amount or _SLOW_WAKE_US)
            case "latency-spikes":
                self._spikes_us[ports] = float(fault.amount or 0)
            case _:
                raise ValueError(f"the benchmark's samples cannot show {fault.kind}")

    @property
    def control_samples(self) -> int:
        return control_samples(self.metric, self.plan)

    def groups(self) -> list[list[int]]:
        return self.rail_groups

    def lanes(self, rail: int) -> list[Leaves]:
        return [self.leaves]

    def run(self, turns: Sequence[Turn], confirming: bool) -> list[Series]:
        alike = defaultdict(list)
        for turn in turns:
            alike[turn.rails, length_of(self.metric, self.plan, turn)].append(turn)
        self.seconds += max((expected_s(self.metric, n, len(rails)) for rails, (n, _) in alike), default=0)
        name, ceiling = self.metric.name, self._model.rail_gbps if self.metric.is_bandwidth else None
        measured = []
        for (rails, (count, unfinished)), own in alike.items():
            flows = [turn.nodes for turn in own]
            for rail in rails:
                beside = own[0].beside(rail)
                for turn, nodes, row in zip(own, flows, self.draw(rail, flows, count, beside), strict=True):
                    about = (name, nodes, rail, turn.round, confirming or turn.is_control, turn.pair.long)
                    how = (beside, unfinished, turn.is_control)
                    measured.append(Series(*about, _CONTEXT, ceiling, row, None, (), {}, *how))
        return measured

    def draw(
        self, rail: int, flows: Sequence[tuple[str, str]], count: int, beside: Sequence[int] = ()
    ) -> Samples:
        """Return one row for each sender and receiver."""
        ends = self._ends(flows)
        gbps = self.gbps[ends, rail]
        gbps[:, 0] *= self._sending[ends[:, 0], rail]
        gbps = gbps.min(axis=1)
        if beside:
            gbps = np.minimum(gbps, self._loaded_gbps)
        if beside and self._sharing:
            gbps *= [min(self._model.together_share(node, rail, beside) for node in flow) for flow in flows]
        samples: Samples = gbps[:, None] * (1 + self._noise(len(flows), count))
        for row in np.flatnonzero((depths := self.dips[ends, rail]).any(axis=1)):
            port = ends[row, depths[row].argmax()], rail
            samples[row] *= 1 - self.dips[port] * self._is_dip(port, count)
        return np.maximum(samples, 0)

    def _ends(self, flows: Sequence[tuple[str, str]]) -> NDArray[np.int_]:
        return np.array([(self._rows[sender], self._rows[receiver]) for sender, receiver in flows])

    def _is_dip(self, port: tuple[int, int], count: int) -> NDArray[np.bool_]:
        chance = self._dip_chances[port]
        is_dip: NDArray[np.bool_] = self.random.random(count) < chance
        if self._has_bursts[port]:  # each sample repeats the one before, unless it is drawn anew
            is_new = self.random.random(count) < 1 / (_BURST_SAMPLES * (1 - chance))
            is_dip = is_dip[np.maximum.accumulate(np.arange(count) * is_new)]
        return is_dip

    def _noise(self, rows: int, count: int) -> Samples:
        if self.spec.noise_kind == "student-t":
            return self.random.standard_t(3, (rows, count)) * self.spec.noise / math.sqrt(3)
        noise = self.random.normal(0, self.spec.noise, (rows, count))
        if self.spec.noise_kind == "ar1":
            noise[:, 1:] *= math.sqrt(1 - _CORRELATION**2)
            for lag in (1, 2, 4, 8, 16, 32):  # each pass doubles how far a shock echoes
                noise[:, lag:] += _CORRELATION**lag * noise[:, :-lag]
        return noise


class ModelLatency(ModelTraffic):
    """The model's latency, which has an exponential tail and rare spikes, times the spec's noise."""

    metric = WRITE_LAT

    def __init__(
        self, spec: Spec, plan: FlowPlan, leaves: Leaves, groups: list[list[int]] | None = None
    ) -> None:
        super().__init__(spec, plan, leaves, groups)
        self._added_us += self.random.uniform(0, 0.04, self._shape)  # the cables

    def draw(
        self, rail: int, flows: Sequence[tuple[str, str]], count: int, beside: Sequence[int] = ()
    ) -> Samples:
        ends, shape, random = self._ends(flows), (len(flows), count), self.random
        floor_us = (1.6 if self.spec.link_layer == "infiniband" else 2.6) + self._added_us[ends, rail].sum(1)
        floor_us += [0 if self.leaves[one] == self.leaves[other] else 0.7 for one, other in flows]
        samples: Samples = floor_us[:, None] + random.exponential(0.04, shape)
        is_rare = random.random(shape) < 0.001
        samples[is_rare] += random.uniform(1, 4, is_rare.sum())
        if (spikes_us := self._spikes_us[ends, rail].max(axis=1)).any():
            samples += spikes_us[:, None] * (random.random(shape) < _SPIKE_CHANCE)
        return samples * (1 + self._noise(*shape))


def rails_of_plane(model: Model, fault: Fault) -> list[int]:
    return [rail for rail in model.rails if fault.part == f"plane{model.plane_of(rail)}"]
