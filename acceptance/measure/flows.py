"""Run perftest between pairs of ports."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, cast

import numpy as np

from acceptance.core.estimates import BANDWIDTH_START, LATENCY_START, RAILS_START
from acceptance.core.evidence import Evidence, Series
from acceptance.core.metrics import Metric
from acceptance.core.wording import counted, listed
from acceptance.hardware.profiles import gpu_vendor
from acceptance.judge.sequential import part_length
from acceptance.measure import rdma_settings
from acceptance.measure.cluster import Cluster
from acceptance.measure.exchange import Flow, exchange
from acceptance.measure.pairing import Leaves, Pair
from acceptance.measure.rail_groups import groups_of_flows, rail_groups
from acceptance.measure.rounds import Turn
from acceptance.measure.steps import IfNeeded, Line
from acceptance.readings import brought, data_direct, flows, nccl_settings, readiness
from acceptance.readings.gaps import NoEvidence
from acceptance.readings.nodes import Port
from acceptance.remote.fleet import each_in_parallel
from acceptance.site import design
from acceptance.site.inputs import Inputs
from acceptance.site.inventory import Rdma
from acceptance.site.plan import FlowPlan
from acceptance.site.platform import Rail
from acceptance.tools import perftest_command
from acceptance.tools.perftest_command import End, Test

# perftest calibrates its clock for each row, which takes many times longer where the CPUs are all busy.
_LATEST_ROWS = 10
_LONGEST_ROW_S = 60.0
_FEWEST_FOR_A_CONTROL = 4
# A device with no PCI address, such as Soft-RoCE, answers when its CPU has time. Under perftest's default of
# 67 ms, several queue pairs then end with status 9. This is NCCL's default, 4.3 s.
_SOFTWARE_ACK_TIMEOUT = 20


def test_of(settings: Rdma, plan: FlowPlan, rail: int) -> Test:
    setup_port = settings.setup_port + 1 + rail
    return Test(
        plan.size,
        setup_port,
        settings.queue_pairs,
        settings.service_level,
        settings.traffic_class,
        settings.ack_timeout,
    )


def expected_s(metric: Metric, samples: int, rails: int = 1) -> float:
    if metric.is_bandwidth:
        start = RAILS_START if rails > 1 else BANDWIDTH_START
        return start.plus((samples + flows.WARMUP_ROWS) * perftest_command.ROW_PERIOD_S)
    return LATENCY_START.plus(samples * 1e-5)


def _test(settings: Rdma, plan: FlowPlan, rail: int, least_queue_pairs: int) -> Test:
    test = test_of(settings, plan, rail)
    return replace(test, queue_pairs=max(test.queue_pairs, least_queue_pairs))


def _argv(
    metric: Metric, test: Test, end: End, samples: int, taskset: str | None, cpus: str | None
) -> list[str]:
    # Memory is placed where it is first touched, so pinning the CPUs pins the buffers too.
    pin = [taskset, "-c", cpus] if taskset and cpus else []
    return pin + (test.bandwidth(end) if metric.is_bandwidth else test.latency(end, samples))


def control_samples(metric: Metric, plan: FlowPlan) -> int:
    """A plan with too few samples to spare a fifth has no controls."""
    samples = plan.samples // 5
    return samples if metric.is_bandwidth and samples >= _FEWEST_FOR_A_CONTROL else 0


def length_of(metric: Metric, plan: FlowPlan, turn: Turn) -> tuple[int, bool]:
    """Return the samples to take, and whether another part may follow. All of latency's take a second."""
    if turn.is_control:
        return control_samples(metric, plan), False
    if not turn.pair.long:
        return plan.samples, False
    if not metric.is_bandwidth:
        return plan.confirm_samples, False
    return part_length(plan.samples, plan.confirm_samples, turn.part)


def _groups(metric: Metric, groups: list[list[int]]) -> list[list[int]]:
    """Traffic on a neighbour would add to a port's latency."""
    return groups if metric.is_bandwidth else sorted([rail] for group in groups for rail in group)


@dataclass(frozen=True)
class Round:
    """The step in which some pairs of nodes run perftest at once."""

    metric: Metric
    plan: FlowPlan
    turns: Sequence[Turn]
    confirming: bool

    @property
    def title(self) -> str:
        rails = sorted({rail for turn in self.turns for rail in turn.rails})
        is_range = len(rails) > 2 and rails[-1] - rails[0] == len(rails) - 1
        where = (
            f"rail{'s' if rails[1:] else ''} {f'{rails[0]} to {rails[-1]}' if is_range else listed(rails)}"
        )
        what = "confirming suspects" if self.confirming else f"round {self.turns[0].round}"
        if all(turn.is_control for turn in self.turns):
            what = "each alone, for comparison"
        return f"{self.metric.title}, {where}: {what}, {counted(len(self.turns), 'pair')}"

    @property
    def expected_s(self) -> float:
        rails = max((len(turn.rails) for turn in self.turns), default=1)
        samples = max((length_of(self.metric, self.plan, turn)[0] for turn in self.turns), default=0)
        return 0.0 if self.confirming else expected_s(self.metric, samples, rails)

    def lines(self, inputs: Inputs) -> Iterator[Line]:
        traffic = PlannedTraffic(inputs, inputs.nodes, self.metric, self.plan)
        for turn in self.turns:
            for rail in turn.rails:
                yield from traffic.lines(rail, [turn.pair])


class PlannedTraffic:
    """Takes the place of `PerftestTraffic` in a dry run. It notes each round, and every flow succeeds."""

    def __init__(
        self,
        inputs: Inputs,
        nodes: Sequence[design.Node],
        metric: Metric,
        plan: FlowPlan,
        least_queue_pairs: int = 1,
    ) -> None:
        self.rounds: list[Round] = []
        self.control_samples = control_samples(metric, plan)
        self._inputs = inputs
        self._nodes = nodes
        self._metric = metric
        self._plan = plan
        self._least_queue_pairs = least_queue_pairs
        self._ports = {(node.name, rail.id): (node, rail) for node in nodes for rail in node.build.rails}

    def rails(self) -> list[int]:
        return sorted({rail for _, rail in self._ports})

    def lanes(self, rail: int) -> list[Leaves]:
        lanes: dict[object, dict[str, str | None]] = defaultdict(dict)
        for node, own in self._ports.values():
            if own.id == rail:
                lanes[own.plane or 0, own.rate, node.build.link_layer][node.name] = node.leaf_group
        return list(lanes.values())

    def groups(self) -> list[list[int]]:
        return _groups(self._metric, rail_groups(self._inputs.design.inventory, self._nodes))

    def run(self, turns: Sequence[Turn], confirming: bool) -> list[Series]:
        self.rounds.append(Round(self._metric, self._plan, turns, confirming))
        empty = Series(self._metric.name, (), None, 0, confirming, False, {}, None, np.empty(0), None, ())
        return [
            replace(empty, nodes=turn.nodes, rail=rail, round=turn.round, beside=turn.beside(rail))
            for turn in turns
            for rail in turn.rails
        ]

    def lines(self, rail: int, pairs: Sequence[Pair]) -> Iterator[Line]:
        for pair in pairs:
            ends = [self._ports[name, rail] for name in (pair.receiver, pair.sender)]
            from_gpu = all(own.gpu is not None for _, own in ends)
            server, client = (self._command(*end, from_gpu) for end in ends)
            yield Line(server, pair.receiver)
            yield Line([*client, f"ADDRESS_OF_{pair.receiver}"], pair.sender)

    def lines_of_any_pair(self, only: str) -> Iterator[Line]:
        """Yield both ends' commands for each kind of port, where the run itself chooses the pairs."""
        for node, rail in {
            (node.build.name, rail.id): (node, rail) for node, rail in self._ports.values()
        }.values():
            argv = self._command(node, rail, rail.gpu is not None)
            argv[argv.index("-p") + 1] = "TCP_PORT"
            yield Line([*argv, IfNeeded("ADDRESS")], only=only)

    @cached_property
    def _queue_pairs(self) -> int:
        return rdma_settings.queue_pairs(self._inputs)[0]

    def _command(self, node: design.Node, rail: Rail, from_gpu: bool) -> list[str]:
        inventory, is_roce = self._inputs.design.inventory, node.build.link_layer == "roce"
        site = inventory.tools.environment
        settings = rdma_settings.with_site_values(inventory.rdma, [site], is_roce)
        settings = settings.model_copy(update={"queue_pairs": self._queue_pairs})
        end = End(
            program=readiness.perftest_program(self._metric),
            hca=rail.hca or "HCA",
            port=rail.port,
            gid_index=cast(int, "GID") if is_roce else None,
            gpu_pci="GPU_PCI" if from_gpu and settings.memory != "host" else None,
            partition_index=nccl_settings.number(site, nccl_settings.PARTITION) or None,
        )
        if end.gpu_pci:
            end = replace(end, device_number=cast(int, "GPU_NUMBER"))
            plain = perftest_command.Build(None, cuda=False, dmabuf=False)
            end = gpu_vendor(node.build.gpus).in_gpu_memory(end, "GPU_PCI", plain, {})
        test = _test(settings, self._plan, rail.id, self._least_queue_pairs)
        least, most = (
            _argv(self._metric, test, one, self._plan.samples, "taskset", "CPUS")
            for one in (end, replace(end, dmabuf=True, data_direct=node.build.host.data_direct))
        )
        return [word if word in least else IfNeeded(word) for word in most]


class PerftestTraffic:
    def __init__(self, cluster: Cluster, metric: Metric, plan: FlowPlan, least_queue_pairs: int = 1) -> None:
        """Each bandwidth flow gets `least_queue_pairs` or more, whatever the inventory says."""
        self.control_samples = control_samples(metric, plan)
        self._cluster = cluster
        self._least_queue_pairs = least_queue_pairs
        self._metric = metric
        self._plan = plan
        self._settings = cluster.rdma.for_flows
        self._ports = {(node.name, port.rail.id): port for node in cluster.nodes for port in node.ports}

    def rails(self) -> list[int]:
        return sorted({rail for _, rail in self._ports})

    def groups(self) -> list[list[int]]:
        if not self._metric.is_bandwidth:
            return _groups(self._metric, [self.rails()])
        lanes = readiness.lanes(list(self._ports.values()), self._metric)
        sending = [[(port, self._gpu_pci(port)) for port in lane] for lane in lanes]
        return groups_of_flows(self._cluster.inputs, sending)

    def lanes(self, rail: int) -> list[Leaves]:
        ports = [port for port in self._ports.values() if port.rail.id == rail]
        return [
            {p.node.name: p.node.leaf_group for p in lane} for lane in readiness.lanes(ports, self._metric)
        ]

    def run(self, turns: Sequence[Turn], confirming: bool) -> list[Series]:
        return self._run(turns, confirming, partial(length_of, self._metric, self._plan))

    def play(self, rail: int, pairs: Sequence[Pair], number: int, confirming: bool) -> list[Series]:
        """For callers of release 0.1.0: run one round on one rail, with each long test whole."""
        turns = [Turn(pair, (rail,), number) for pair in pairs]
        return self._run(turns, confirming, lambda turn: (self._whole_length(turn.pair), False))

    def prepared(self, pairs: Sequence[Pair], asked: dict[str, Any]) -> list[Callable[[], list[Evidence]]]:
        """Reads the store now, so that what it returns can run in any thread."""
        _ = self._cluster.addresses

        def run(flow: Flow) -> list[Evidence]:
            return exchange(self._cluster, [flow])[0]

        return [partial(run, self._prepare(pair, asked, self._whole_length(pair))) for pair in pairs]

    def endless(
        self, pair: Pair, asked: dict[str, Any], kind: str, most_s: float, until: threading.Event
    ) -> Callable[[], list[Evidence]]:
        """A flow that runs until told, and that its own node ends after `most_s` in any case."""
        flow, addresses = self._prepare(pair, asked, self._whole_length(pair)), self._cluster.addresses
        sender, receiver = (self._cluster.fleet[name] for name in (pair.sender, pair.receiver))

        def run() -> list[Evidence]:
            if not (address := addresses.of(receiver.name, seen_from=sender.name)):
                reason = f"{sender.name} cannot reach {receiver.name} on {addresses.tried(receiver.name)}"
                return [Evidence(sender.name, kind, (), time.time(), exit_status=None, stderr=reason)]
            server = receiver.listen(kind, flow.server, flow.setup_port, most_s)
            if isinstance(server, Evidence):
                return [server]
            options: dict[str, Any] = {"load": True, "terminal": True, "deadline_s": most_s}
            client = sender.hold(kind, [*flow.client, address], most_s, until, **options)
            return [receiver.finish(server, 0), client]

        return run

    def _run(
        self, turns: Sequence[Turn], confirming: bool, length_of: Callable[[Turn], tuple[int, bool]]
    ) -> list[Series]:
        if not (turns := [turn for turn in map(self._on_ready_rails, turns) if turn.rails]):
            return []
        step, work, _ = Round(self._metric, self._plan, turns, confirming), [], self._cluster.addresses
        for turn in turns:
            samples, unfinished = length_of(turn)
            asked = {"round": turn.round, "confirming": confirming}
            asked |= {"confirming": True, "control": True} if turn.is_control else {}
            asked |= {"part": turn.part, "unfinished": unfinished} if turn.pair.long else {}
            places = ({"rail": rail, "beside": turn.beside(rail)} for rail in turn.rails)
            work.append([self._prepare(turn.pair, place | asked, samples) for place in places])
        self._cluster.progress.begin(step.title, step.expected_s)
        with closing(each_in_parallel(partial(exchange, self._cluster), work)) as exchanges:
            return self._cluster.keep(chain.from_iterable(exchanges), flows.read_flow)

    def _on_ready_rails(self, turn: Turn) -> Turn:
        nodes = turn.nodes
        ports = [
            self._ports[node, rail] for node in nodes for rail in turn.rails if (node, rail) in self._ports
        ]
        ready = Counter(port.rail.id for port in self._ready(ports))
        return replace(turn, rails=tuple(rail for rail in turn.rails if ready[rail] == len(nodes)))

    def _ready(self, ports: Iterable[Port]) -> list[Port]:
        return [port for lane in readiness.lanes(list(ports), self._metric) for port in lane]

    def _whole_length(self, pair: Pair) -> int:
        return self._plan.confirm_samples if pair.long else self._plan.samples

    def _prepare(self, pair: Pair, asked: dict[str, Any], samples: int) -> Flow:
        sender = self._ports[pair.sender, asked["rail"]]
        receiver = self._ports[pair.receiver, asked.get("receiver_rail", asked["rail"])]
        test = _test(
            self._settings,
            self._plan,
            receiver.rail.id + asked.get("port_offset", 0),
            self._least_queue_pairs,
        )
        if test.ack_timeout is None and not (sender.hca.pci and receiver.hca.pci):
            test = replace(test, ack_timeout=_SOFTWARE_ACK_TIMEOUT)
        gpus = [self._gpu_pci(port) for port in (sender, receiver)]
        client, server = (
            self._command(port, test, samples, gpu if all(gpus) else None)
            for port, gpu in zip((sender, receiver), gpus, strict=True)
        )
        direct = [port for port in (sender, receiver) if all(gpus) and data_direct.is_taken(port)]
        context = {
            "platform": " + ".join(sorted({port.node.build.name for port in (sender, receiver)})),
            "line_rate_gbps": sender.rail.rate,
            "size_bytes": self._plan.size,
            "queue_pairs": test.queue_pairs if self._metric.is_bandwidth else 1,
            "memory": "gpu" if all(gpus) else "host",
            "perftest": " + ".join(sorted({str(port.node.perftest.version) for port in (sender, receiver)})),
            **brought.context((sender.node, receiver.node), readiness.perftest_program(self._metric)),
            **self._cluster.rdma.flow_context,
            **({"path": flows.DATA_DIRECT} if direct else {}),
        }
        labels = asked | {
            "metric": self._metric.name,
            "sender": pair.sender,
            "receiver": pair.receiver,
            "sender_hca": sender.hca.name,
            "receiver_hca": receiver.hca.name,
            "gpus": gpus if all(gpus) else None,
            "long": pair.long,
            "samples": samples,
            "line_rate_gbps": max(port.line_rate_gbps or 0 for port in (sender, receiver)) or None,
            "link_rate_gbps": min(port.link.rate_gbps or 0 for port in (sender, receiver)) or None,
            "context": context,
        }
        if direct:
            labels["data_direct"] = {
                port.node.name: {"gpu": port.rail.gpu, "gpus": data_direct.gpus_by_function(port.node)}
                for port in direct
            }
        work_s, options = self._limits(samples, asked)
        lacks_grh = not (sender.gid or receiver.gid)
        flow = Flow(pair, server, client, test.setup_port, work_s, options, labels, lacks_grh)
        needs_grh = {(port.node.name, port.hca.name) for port in (sender, receiver)} & self._cluster.needs_grh
        return flow.with_grh() if flow.lacks_grh and needs_grh else flow

    def _gpu_pci(self, port: Port) -> str | None:
        """Where bandwidth can come from GPU memory. `ib_write_lat` polls its buffer, so it never can."""
        if not self._metric.is_bandwidth or self._settings.memory == "host" or port.gpu is None:
            return None
        try:
            node = port.node
            is_possible = node.gpu_vendor.can_send_from_gpu(node.perftest, node.sysfs.files)
            return port.gpu.device.pci if is_possible or self._settings.memory == "gpu" else None
        except NoEvidence:
            return None

    def _command(self, port: Port, test: Test, samples: int, gpu_pci: str | None) -> list[str]:
        node = port.node
        end = End(
            program=node.program(readiness.perftest_program(self._metric)),
            hca=port.hca.name,
            port=port.rail.port,
            gid_index=self._cluster.rdma.gid_index(port),
            partition_index=self._cluster.rdma.partition_index(node),
        )
        if gpu_pci and port.gpu:
            end = replace(end, device_number=port.gpu.device.device_number)
            end = node.gpu_vendor.in_gpu_memory(end, gpu_pci, node.perftest, node.sysfs.files)
            if data_direct.is_taken(port):
                end = replace(end, dmabuf=True, data_direct=True)
        taskset = node.program("taskset") if node.has_program("taskset") else None
        return _argv(self._metric, test, end, samples, taskset, port.hca.cpus)

    def _limits(self, samples: int, asked: dict[str, Any]) -> tuple[float, dict[str, Any]]:
        """Return the most that a flow's work may take, and what tells the probe when to stop its client."""
        nominal_s, patience_s = expected_s(self._metric, samples), self._cluster.inputs.plan.patience
        options: dict[str, Any] = {"load": True, "terminal": True}
        if not self._metric.is_bandwidth:
            return 2 * nominal_s + samples * 0.005, options  # a slow link may take 5 ms a round trip
        options["row_pattern"] = perftest_command.ROW_PATTERN
        options["stop_after_rows"] = samples + flows.WARMUP_ROWS
        options["row_within_s"] = min(2 * nominal_s, _LONGEST_ROW_S) + patience_s
        if fewest := asked.get("fewest_samples"):
            options["or_after"] = fewest + flows.WARMUP_ROWS, flows.late_from_s(samples)
        if asked.get("beside"):
            # The driver opens CUDA for one process after another, so flows would start seconds apart. Each
            # waits at its heading for the others, which spoils only the row that is dropped as warm-up.
            options["waits_at"] = perftest_command.HEADING, patience_s / 2
        return _LATEST_ROWS * nominal_s, options
