"""Nodes under load: the GPUs alone at first, and in the soak with all their rails."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from acceptance import old_names
from acceptance.core.evidence import Series
from acceptance.core.metrics import LOAD_BW, WRITE_BW
from acceptance.judge.expect import Expectations
from acceptance.judge.findings import Ruling
from acceptance.judge.result import SoakPower, SoakTimeline
from acceptance.measure.cluster import Cluster
from acceptance.measure.load import Hold, Load, compute_load_limits, holds, too_hot
from acceptance.readings import readiness, vitals
from acceptance.readings.compute import place_on_gpus
from acceptance.readings.gaps import NoEvidence
from acceptance.readings.nodes import GpuSlot, Node, Port
from acceptance.readings.vitals import LoadedFlow
from acceptance.site import design
from acceptance.site.hosts import fold
from acceptance.site.inputs import Inputs
from acceptance.site.plan import Plan
from acceptance.stages.collectives import nccl_programs
from acceptance.stages.compute import FindPyTorch
from acceptance.stages.context import RunContext
from acceptance.stages.stage import Stage

_MOST_POINTS = 120
_MOST_SLICES_MADE_UP = 2


@dataclass
class BurnIn:
    judgement: RunContext
    stage: str
    seconds: float
    nodes: dict[str, vitals.LoadedNode] = field(default_factory=lambda: defaultdict(vitals.LoadedNode))
    flows: dict[tuple[str, int | None, str], LoadedFlow] = field(
        default_factory=lambda: defaultdict(LoadedFlow)
    )
    rail_seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    timeline: dict[int | None, list[float]] = field(default_factory=lambda: defaultdict(list))
    """For each rail, the median of its ports over time."""
    slowest: dict[int | None, list[float]] = field(default_factory=lambda: defaultdict(list))
    """And its slowest port at each of those times."""
    stopped: set[str] = field(default_factory=set)
    """The nodes whose load was stopped for heat."""
    earlier: dict[tuple[str, int | None, str], list[LoadedFlow]] = field(default_factory=dict)
    """A port's traffic up to when a node that joined the soak late became its partner."""

    def of_gpu(self, gpu: GpuSlot) -> vitals.LoadedGpu:
        """Return what was seen, however short. `require_whole` says whether that is enough for a pass."""
        gpu.node.require_all_gpus()
        if gpu.index >= len(seen := self.nodes[gpu.node.name].gpus):
            self.require_whole(gpu.node)
            raise NoEvidence("tool-error", f"no vitals of GPU {gpu.index} were sampled")
        return seen[gpu.index]

    def require_whole(self, node: Node) -> None:
        seen = self.nodes[node.name]
        if (done_s := seen.loaded_s if node.gpus else self.rail_seconds[node.name]) >= self.seconds:
            return
        if node.name in self.stopped:
            reason = f"the load was stopped after {done_s:g} s, since a GPU in its rack was too hot"
            raise NoEvidence("blocked", reason, blames_subject=seen.is_aborted)
        self.require_loadable(node)
        if seen.problem:
            raise NoEvidence(seen.problem.kind, seen.problem.reason, evidence=seen.evidence[-2:])
        raise NoEvidence("not-measured", f"it was under load for {done_s:g} s of {self.seconds:g}")

    def load_on(self, node: Node) -> str:
        """Return in words what loaded the node's GPUs."""
        if not self.nodes[node.name].had_other_load:
            return "the compute test"
        return (
            "the site's load.command" if self.judgement.inputs.design.inventory.load.command else "all_reduce"
        )

    def power_share(self, gpu: GpuSlot) -> float | None:
        """Return how much of its power limit the GPU usually drew."""
        with suppress(NoEvidence):
            if gpu.index < len(seen := self.nodes[gpu.node.name].gpus):
                watts, limit_mw = seen[gpu.index].usual_w, gpu.device.power_limit_mw
                return 1000 * watts / limit_mw if watts and limit_mw else None
        return None

    def note_power(self, expect: Expectations, gpu: GpuSlot) -> None:
        """A load that draws little has proved little of power and cooling, and the reader must know."""
        inputs, load = self.judgement.inputs, self.load_on(gpu.node)
        if (share := self.power_share(gpu)) is not None:
            expect.rule(Ruling("pass", f"under {load} it drew {share:.0%} of its power limit"))
        is_weak = self.nodes[gpu.node.name].had_other_load and not inputs.design.inventory.load.command
        is_demanded = compute_load_limits(inputs, gpu.node.name)
        if is_weak and (self.stage == "soak" or is_demanded):
            why = "no PyTorch could use the GPUs" if is_demanded else "the envelope has no `compute`"
            expect.not_checked(f"full power, since {why} and so the load was all_reduce")

    def powers(self) -> list[SoakPower]:
        by_load: dict[str, dict[GpuSlot, float]] = defaultdict(dict)
        for gpu in (gpu for node in self.judgement.nodes for gpu in node.gpus):
            if (share := self.power_share(gpu)) is not None:
                by_load[self.load_on(gpu.node)][gpu] = round(share, 3)
        return [
            SoakPower(
                load=load,
                nodes=fold({gpu.node.name for gpu in shares}),
                least=min(shares.values()),
                median=statistics.median_low(shares.values()),
                most=max(shares.values()),
            )
            for load, shares in by_load.items()
        ]

    def require_whole_traffic(self, port: Port) -> None:
        self.require_whole(port.node)
        for direction, flow in self.of_port(port):
            if flow.loaded_s < self.seconds and not flow.has_broken:
                reason = f"it was {direction} another port for {flow.loaded_s:g} s of {self.seconds:g}"
                raise NoEvidence("blocked", reason, blames_subject=False)

    def owed_s(self, nodes: Sequence[Node]) -> dict[Node, float]:
        """A port that has time to make up needs its partners, so that time is required of all."""
        names = {node.name for node in nodes} - self.stopped
        carried = [f.loaded_s for key, f in self.flows.items() if key[0] in names and not f.has_broken]
        done = {n: self.nodes[n.name].loaded_s if n.gpus else self.rail_seconds[n.name] for n in nodes}
        least = min(carried, default=math.inf)
        return {node: self.seconds - min(done_s, least) for node, done_s in done.items()}

    def has_newcomer(self, nodes: Sequence[Node]) -> bool:
        """Tell whether a port that has partners among these nodes has yet to carry anything."""
        ports = [port for node in nodes if node.name not in self.stopped for port in node.ports]
        lanes = (lane for lane in readiness.lanes(ports, WRITE_BW) if len(lane) > 1)
        return any((p.node.name, p.rail.id, "sending to") not in self.flows for lane in lanes for p in lane)

    def require_loadable(self, node: Node) -> None:
        node.require_present()
        if node.gpus:
            inputs = self.judgement.inputs
            is_ours = compute_load_limits(inputs, node.name) and place_on_gpus(node)
            has_load = is_ours or inputs.design.inventory.load.command
            readiness.require_fit_for_collective(node, None if has_load else "all_reduce")
        self.judgement.require_safe_to_load(node)
        if self.stage == "soak" and (check := self.judgement.unfit().get(node.name)):
            raise NoEvidence("blocked", f"left out of the soak, since it did not pass {check}")

    def of_port(self, port: Port) -> Iterator[tuple[str, LoadedFlow]]:
        for direction in ("sending to", "receiving from"):
            if flow := self.flows.get(key := (port.node.name, port.rail.id, direction)):
                yield from ((direction, one) for one in (*self.earlier.get(key, ()), flow))
                continue
            self.require_loadable(port.node)
            readiness.require_flow_ready(port, WRITE_BW)
            if self.flows or self.nodes[port.node.name].loaded_s or self.judgement.cluster:
                raise NoEvidence("blocked", "no other node was under load on this rail", blames_subject=False)
            raise NoEvidence("not-measured", "its rail was not under load")

    def has_rates(self, port: Port) -> bool:
        return any(flow.slices and not flow.problem for _, flow in self.of_port(port))

    def read(self) -> None:
        record = self.judgement.record
        self.nodes.clear()
        for load, sampled in vitals.slices_in(record, self.stage):
            self.nodes[load.node].add(load, sampled)
        self.catch_up()

    def catch_up(self) -> None:
        """Take in the rest after a load, which keeps `nodes` up to date by itself."""
        self.stopped = too_hot(self.judgement.nodes, self.nodes)
        if self.stage == "soak":
            self._read_rails()

    def _read_rails(self) -> None:
        for folded in (self.flows, self.earlier, self.rail_seconds, self.timeline, self.slowest):
            folded.clear()
        current: dict[int | None, list[Series]] = defaultdict(list)
        number, joined = 0, dict[str, int]()
        for series in self.judgement.record.each_series(LOAD_BW.name):
            if series.round != number:
                self._end_slice(current)
                number = series.round
            sender, receiver = series.nodes
            for node, partner, way in (
                (sender, receiver, "sending to"),
                (receiver, sender, "receiving from"),
            ):
                is_late = joined.setdefault(partner, number) > joined.setdefault(node, number)
                if is_late and self.flows[node, series.rail, way].partner != partner:
                    self._start_anew((node, series.rail, way))
                self.flows[node, series.rail, way].add(series, partner)
            current[series.rail] += [] if series.problem else [series]
        self._end_slice(current)

    def _start_anew(self, key: tuple[str, int | None, str]) -> None:
        """A slower partner is no sign that the port fades, so each stretch is judged by itself."""
        if (flow := self.flows[key]).slices and not flow.has_broken:
            self.earlier.setdefault(key, []).append(replace(flow, problem=None, loaded_s=self.seconds))
            self.flows[key] = LoadedFlow(loaded_s=flow.loaded_s)

    def _end_slice(self, by_rail: dict[int | None, list[Series]]) -> None:
        lengths = {one.nodes[0]: one.context["seconds"] for flows in by_rail.values() for one in flows}
        for node, seconds in lengths.items():
            self.rail_seconds[node] += seconds
        for rail, flows in by_rail.items():
            columns = list(zip(*(one.samples for one in flows), strict=False))
            keep = max(1, round(_MOST_POINTS * min(lengths.values(), default=0) / self.seconds))
            for column in columns[:: math.ceil(len(columns) / keep) or 1]:
                self.timeline[rail].append(round(float(statistics.median(column)), 3))
                self.slowest[rail].append(round(float(min(column)), 3))
        by_rail.clear()


@dataclass(frozen=True)
class UnderLoad(Stage[BurnIn]):
    name: str
    """It is `load` for the GPUs alone, and `soak` for the GPUs with all their rails."""

    def programs(self, build: design.Build, plan: Plan, across_nodes: bool) -> dict[str, str]:
        if not (plan.soak if self._is_soak else plan.gpu_load):
            return {}
        needed = nccl_programs("all_reduce", across_nodes=False) if build.gpu_count else {}
        if self._is_soak and build.rails:
            needed[readiness.perftest_program(WRITE_BW)] = "install perftest"
        return needed

    def steps(self, inputs: Inputs, nodes: Sequence[design.Node]) -> Iterator[Hold]:
        loaded = [node for node in nodes if node.build.gpu_count or (self._is_soak and inputs.nodes[1:])]
        return holds(inputs, self.name, loaded, lambda name: self._seconds(inputs), self._is_soak)

    def measure(self, run: RunContext, cluster: Cluster) -> BurnIn:
        found = self.read(run)
        if not found.seconds:
            return found
        if any(compute_load_limits(run.inputs, node.name) for node in run.nodes):
            FindPyTorch().reading(run)
        nodes = [
            n for n in run.nodes if (n.gpus or self._is_soak) and readiness.holds(found.require_loadable, n)
        ]
        load = Load(cluster, self.name, found.nodes, with_rails=self._is_soak)
        owed_s = found.owed_s(nodes)
        if self._is_soak and found.has_newcomer(nodes):  # which cannot soak its rails alone
            owed_s = dict.fromkeys(nodes, found.seconds)
        load.hold(nodes, owed_s.__getitem__)
        found.catch_up()
        # One tool that failed once must not cost a day's soak its verdict.
        left, most_s = found.owed_s(nodes), _MOST_SLICES_MADE_UP * run.inputs.plan.slice
        if short := [node for node in nodes if 0 < left[node] <= most_s and left[node] < found.seconds]:
            load.hold(short, left.__getitem__)
            found.catch_up()
        return found

    def read(self, run: RunContext) -> BurnIn:
        found = BurnIn(run, self.name, self._seconds(run.inputs))
        found.read()
        return found

    def take(self, run: RunContext) -> BurnIn:
        found = super().take(run)
        run.overheated |= found.stopped
        if self._is_soak:
            run.details.over_time["soak"] = SoakTimeline(
                seconds=found.seconds,
                gbps_by_rail={str(rail): gbps for rail, gbps in found.timeline.items()},
                slowest_by_rail={str(rail): gbps for rail, gbps in found.slowest.items()},
                power=found.powers(),
            )
        return found

    @property
    def _is_soak(self) -> bool:
        return self.name == "soak"

    def _seconds(self, inputs: Inputs) -> float:
        return inputs.soak_s if self._is_soak else inputs.plan.gpu_load or 0


__getattr__ = old_names(__name__)
