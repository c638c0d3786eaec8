"""The fabric: its cabling against the design, its switches' counters, and traffic through its spines."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

import numpy as np

from acceptance import old_names
from acceptance.core.evidence import Evidence, Series
from acceptance.core.metrics import SPINE_BW, WRITE_BW
from acceptance.core.subject import Subject
from acceptance.fabric import cabling
from acceptance.fabric.arithmetic import LeafFigures, uplinks_of
from acceptance.fabric.graph import Graph, HostPort
from acceptance.fabric.intent import Intent
from acceptance.judge import planes
from acceptance.judge.findings import Blame, Observation, Route, Ruling, inconclusive
from acceptance.judge.result.hardware import FabricLeaf, FabricLoss, FabricRail, FabricSummary
from acceptance.measure.cluster import Cluster
from acceptance.measure.fabric import Switches, counters_step, topology_step
from acceptance.measure.flows import PerftestTraffic
from acceptance.measure.pairing import Pair
from acceptance.measure.planned_flows import PlannedTraffic, expected_s
from acceptance.measure.steps import Line, Readout
from acceptance.readings import flows, readiness, switches
from acceptance.readings.gaps import NoEvidence
from acceptance.readings.nodes import Node
from acceptance.remote.fleet import in_parallel
from acceptance.site import design
from acceptance.site.inputs import Inputs
from acceptance.site.plan import FlowPlan
from acceptance.stages.context import RunContext
from acceptance.stages.stage import Stage
from acceptance.store.record import Step

_IDLE_SHARE = 0.01
# ECMP hashes each queue pair onto one uplink. With one for each flow, sound leaves lose half to collisions.
_LEAST_QUEUE_PAIRS = 4


@dataclass(frozen=True)
class Fabric:
    graph: Graph
    cabling: cabling.Cabling
    evidence: tuple[int, ...]
    unseen_kind: str
    """The kind of cause of what was not seen: a node that is absent anyway, or the source."""


def sees_fabric(inputs: Inputs) -> bool:
    has_rails = any(node.build.rails for node in inputs.nodes)
    return inputs.plan.fabric and inputs.design.fabric_source != "none" and has_rails


class Topology(Stage[Fabric | NoEvidence]):
    """The cabling, and the first reading of the switches' error counters. A failure is not tried again."""

    def is_planned(self, inputs: Inputs) -> bool:
        return sees_fabric(inputs)

    def steps(self, inputs: Inputs, nodes: Sequence[design.Node]) -> list[Readout]:
        return [topology_step(inputs), counters_step(inputs, switches.ERRORS)]

    def measure(self, run: RunContext, cluster: Cluster) -> Fabric | NoEvidence:
        try:
            Switches(cluster).read_topology()
            found = _read(run)
            if not run.record.of_node(switches.FABRIC, switches.ERRORS):
                Switches(cluster).read_counters(switches.ERRORS, found.graph)
        except NoEvidence as gap:
            return self._unseen(run, gap)
        return found

    def read(self, run: RunContext) -> Fabric | NoEvidence:
        try:
            return _read(run)
        except NoEvidence as gap:
            return self._unseen(run, gap)

    def _unseen(self, run: RunContext, gap: NoEvidence) -> NoEvidence:
        return NoEvidence(
            gap.kind, str(gap), False, _to_cite(switches.last_reading(run.record, switches.TOPOLOGY))
        )


def fabric_of(judgement: RunContext) -> Fabric:
    """Return the fabric, or raise why it was not seen."""
    if isinstance(found := Topology().reading(judgement), Fabric):
        return found
    raise found.with_traceback(None)


def intent_of(run: RunContext) -> Intent:
    """Return what the inventory and the envelope say that the fabric should be."""
    inputs, settings = run.inputs, run.inputs.design.inventory.fabric
    ratios = {node.name: inputs.limits(node.name).fabric.oversubscription for node in run.nodes}
    return Intent(
        design=settings.design,
        plan=inputs.design.cables,
        uplinks=settings.uplinks,
        uplink_gbps=settings.uplink_rate,
        oversubscription=min(ratios.values()),
        oversubscription_by_node=ratios,
        unused_rows=inputs.design.unused_cable_rows,
    )


def _read(run: RunContext) -> Fabric:
    inputs, record = run.inputs, run.record
    source = inputs.design.fabric_source
    reading = switches.last_reading(record, switches.TOPOLOGY)
    is_whole = all(readiness.holds(Node.require_present, node) for node in run.nodes)
    if not reading and not is_whole:
        raise NoEvidence("blocked", "the fabric was not read")
    graph = switches.graph_of(reading, source, [switches.host_port(port) for port in run.ports])
    checked = cabling.check(graph, intent_of(run))
    _note(run, graph, checked)
    return Fabric(
        graph, checked, tuple(e.id for e in reading[:4]), "fabric-unseen" if is_whole else "blocked"
    )


def _note(run: RunContext, graph: Graph, checked: cabling.Cabling) -> None:
    for place, trace in checked.traces.items():
        row = run.details.rails[place]
        row.update({"leaf": trace.leaf, "leaf_port": trace.leaf_port, "leaf_group": trace.leaf_group})
        if cable := trace.cable:
            row.update({"cable": cable.label, "panel": cable.panel, "planned_optic": cable.optic})
        if planned := trace.planned:
            row.update({"planned_leaf": planned.switch, "planned_leaf_port": planned.port})
    arithmetic = checked.arithmetic
    worst_optics = sorted(
        (loss for loss in arithmetic.losses if loss.part == "optic"),
        key=lambda loss: (-loss.gpus_lost, -loss.gpus_slowed),
    )
    slowing = max(worst_optics, key=lambda loss: loss.gpus_slowed, default=None)
    losses = [loss for loss in arithmetic.losses if loss.part != "optic"] + list(
        dict.fromkeys(filter(None, [*worst_optics[:1], slowing]))
    )
    run.details.sections["fabric"] = FabricSummary(
        source=graph.source,
        design=checked.design,
        rails=[FabricRail(**asdict(rail)) for rail in arithmetic.rails],
        leaves=[
            FabricLeaf(**asdict(leaf), oversubscription=leaf.oversubscription) for leaf in arithmetic.leaves
        ],
        losses=[FabricLoss(**asdict(loss)) for loss in losses],
        trunks=[
            [leaf, spine]
            for leaf in graph.tier("leaf")
            for spine in sorted({trunk.far.switch for trunk in graph.trunks_of[leaf]})
            if graph.switches[spine].tier == "spine"
        ],
    )


class SwitchErrors(Stage[tuple[switches.SwitchCounters, tuple[int, ...]]]):
    """What the switches counted over the whole run. Ethernet adds the uplinks' queues under load."""

    def is_planned(self, inputs: Inputs) -> bool:
        return sees_fabric(inputs)

    def steps(self, inputs: Inputs, nodes: Sequence[design.Node]) -> list[Readout]:
        return [counters_step(inputs, switches.ERRORS)]

    def measure(self, run: RunContext, cluster: Cluster) -> None:
        Switches(cluster).read_counters(switches.ERRORS, fabric_of(run).graph)

    def read(self, run: RunContext) -> tuple[switches.SwitchCounters, tuple[int, ...]]:
        graph, record = fabric_of(run).graph, run.record
        counters, evidence = _between(run, graph, switches.readings_of(record, switches.ERRORS))
        if graph.link_layer == "ethernet" and (loaded := switches.readings_of(record, switches.TRAFFIC)):
            try:
                queues, cited = _between(run, graph, loaded)
            except NoEvidence as gap:  # which must not hide a link that has failed
                queues, cited = switches.SwitchCounters(gaps=[str(gap)]), ()
            counters.include(queues)
            evidence += cited
        return counters, evidence


def switch_errors(judgement: RunContext) -> tuple[switches.SwitchCounters, tuple[int, ...]]:
    return SwitchErrors().take(judgement)


def _between(
    run: RunContext, graph: Graph, readings: Sequence[list[Evidence]]
) -> tuple[switches.SwitchCounters, tuple[int, ...]]:
    before, after = (readings[0], readings[-1]) if readings[1:] else ([], [])
    topology = switches.last_reading(run.record, switches.TOPOLOGY)
    try:
        return switches.counters_between(graph, before, after, topology), tuple(
            e.id for e in [*after[:2], *before[:2]]
        )
    except NoEvidence as gap:
        raise NoEvidence(gap.kind, str(gap), False, _to_cite([*after, *before])) from None


def _to_cite(reading: Sequence[Evidence]) -> list[int]:
    """Return a few commands of a reading that failed, those that failed first."""
    return [evidence.id for evidence in sorted(reading, key=lambda evidence: evidence.succeeded)[:4]]


def crossing_pairs(graph: Graph, hosts: Sequence[HostPort]) -> list[tuple[HostPort, HostPort]]:
    """Each port sends to one on the next leaf that it has a path to, and on another node.

    So every leaf sends and receives all that its hosts can, and all of it goes through the spines.
    """
    islands: dict[tuple[str, int | None], dict[str, list[HostPort]]] = defaultdict(lambda: defaultdict(list))
    for host in (host for host in hosts if host in graph.attachments):
        leaf = graph.attachments[host].socket.switch
        islands[graph.islands[leaf], host.plane][leaf].append(host)
    return [pair for island in islands.values() if len(island) > 1 for pair in _across(list(island.values()))]


def _across(leaves: list[list[HostPort]]) -> list[tuple[HostPort, HostPort]]:
    pairs = {
        a: b
        for senders, receivers in zip(leaves, leaves[1:] + leaves[:1], strict=True)
        for a, b in zip(senders, receivers[1:] + receivers[:1], strict=False)
        if a.node != b.node
    }
    # Beside a smaller leaf some ports are left over, and without them their uplinks would have it easy.
    leaf_of = {host: number for number, hosts in enumerate(leaves) for host in hosts}
    taken = set(pairs.values())
    free = [host for host in leaf_of if host not in taken]
    for a in [host for host in leaf_of if host not in pairs]:
        if other := next((b for b in free if leaf_of[b] != leaf_of[a] and b.node != a.node), None):
            pairs[a] = other
            free.remove(other)
    return list(pairs.items())


@dataclass(frozen=True)
class _AllUplinks:
    """The step in which every port of a plane sends through the spines at once, plane by plane."""

    plan: FlowPlan
    nodes: Sequence[design.Node]
    title: str = "Loading all uplinks"

    @property
    def expected_s(self) -> float:
        turns = {rail.plane for node in self.nodes for rail in node.build.rails}
        return len(turns) * expected_s(WRITE_BW, self.plan.samples)

    def lines(self, inputs: Inputs) -> Iterator[Line]:
        only = "where the leaves have uplinks"
        yield from (replace(line, only=only) for line in counters_step(inputs, switches.TRAFFIC).commands)
        yield from PlannedTraffic(
            inputs, self.nodes, WRITE_BW, self.plan, _LEAST_QUEUE_PAIRS
        ).lines_of_any_pair(only)


class Spines(Stage[list[tuple[Subject, Ruling]]]):
    def is_planned(self, inputs: Inputs) -> bool:
        return sees_fabric(inputs) and len(inputs.nodes) > 1

    def steps(self, inputs: Inputs, nodes: Sequence[design.Node]) -> list[_AllUplinks]:
        return [_AllUplinks(inputs.plan.spines, nodes)] if inputs.plan.spines else []

    def measure(self, run: RunContext, cluster: Cluster) -> None:
        graph = fabric_of(run).graph
        if crossing_pairs(graph, graph.hosts) and (pairs := _fit_pairs(run, graph)):
            for step in self.steps(run.inputs, run.inputs.nodes):
                _load_spines(cluster, graph, pairs, step)

    def read(self, run: RunContext) -> list[tuple[Subject, Ruling]]:
        return planes.of_leaves(list(_on_spines(run)), fabric_of(run).graph)


def _fit_pairs(run: RunContext, graph: Graph) -> list[tuple[HostPort, HostPort]]:
    ready = {(p.node.name, p.rail.id) for lane in readiness.lanes(run.ports, WRITE_BW) for p in lane}
    unfit = run.unfit()
    return crossing_pairs(
        graph, [h for h in graph.hosts if (h.node, h.rail) in ready and h.node not in unfit]
    )


def _on_spines(run: RunContext) -> Iterator[tuple[Subject, Ruling]]:
    fabric, record = fabric_of(run), run.record
    if not crossing_pairs(fabric.graph, fabric.graph.hosts):
        graph = fabric.graph
        if not graph.attachments or not all(graph.switches[leaf].read for leaf in uplinks_of(graph)):
            raise NoEvidence(fabric.unseen_kind, "nothing shows whether the leaves have uplinks to load")
        yield (
            Subject(),
            Ruling(
                "pass",
                "no two leaves of these nodes are joined, so no traffic of theirs has a spine to cross",
                inapplicable=(("fabric.uplink_share", "no traffic has a spine to cross"),),
            ),
        )
        return
    series = record.series(SPINE_BW.name)
    if not (series := [one for one in series if one.round == series[-1].round]):
        kind = "not-measured" if _fit_pairs(run, fabric.graph) else "blocked"
        raise NoEvidence(kind, "no traffic was sent through the spines")
    sent, cited = None, tuple[int, ...]()
    with suppress(NoEvidence):
        sent, cited = _between(run, fabric.graph, switches.readings_of(record, switches.TRAFFIC)[-2:])
    leaf_of = {(host.node, host.rail): seen.socket.switch for host, seen in fabric.graph.attachments.items()}
    by_leaf = defaultdict(list)
    for one in series:
        by_leaf[leaf_of.get((one.nodes[0], one.rail or 0))].append(one)
    uplinks = uplinks_of(fabric.graph)
    for leaf in (leaf for leaf in fabric.cabling.arithmetic.leaves if uplinks[leaf.leaf]):
        carried = {t.near.port: sent.added[t.near]["sent"] for t in uplinks[leaf.leaf]} if sent else None
        ruling = _on_leaf(run, leaf, by_leaf[leaf.leaf], carried)
        yield Subject(part=leaf.leaf), replace(ruling, evidence=(*ruling.evidence[:4], *cited))
    yield Subject(), Ruling("pass", f"{len(series)} flows crossed the spines")


def _load_spines(
    cluster: Cluster, graph: Graph, pairs: Sequence[tuple[HostPort, HostPort]], step: _AllUplinks
) -> None:
    traffic = PerftestTraffic(cluster, WRITE_BW, step.plan, _LEAST_QUEUE_PAIRS)
    number = 1 + cluster.record.last_id()
    asked = {"round": number, "confirming": False, "stage": "spines"}
    # Planes share no switch, but a card's ports share its PCIe link, and that could pass for slow uplinks.
    turns: dict[int | None, list[Callable[[], list[Evidence]]]] = defaultdict(list)
    for sender, receiver in pairs:
        rails = {"rail": sender.rail, "receiver_rail": receiver.rail}
        turns[sender.plane] += traffic.prepared([Pair(sender.node, receiver.node)], asked | rails)
    cluster.progress.begin(f"{step.title} with {len(pairs)} flows", step.expected_s)
    Switches(cluster).read_counters(switches.TRAFFIC, graph)
    steps = [done for work in turns.values() for done in in_parallel(lambda run: run(), work)]
    cluster.keep(steps, read_crossing)
    Switches(cluster).read_counters(switches.TRAFFIC, graph)


def read_crossing(step: Step) -> list[Series]:
    return [replace(series, metric=SPINE_BW.name) for series in flows.read_flow(step)]


def _on_leaf(
    run: RunContext, leaf: LeafFigures, series: Sequence[Series], carried: dict[str, int] | None
) -> Ruling:
    """One flow's luck with routing says little, so a leaf is judged by the sum of them."""
    evidence, cluster = tuple(id for one in series for id in one.evidence[:1]), Subject()
    blame = Blame(
        "slow-uplinks", switches=(leaf.leaf,), order=f"read the counters and routes of {leaf.leaf}'s uplinks"
    )
    if problem := next((one.problem for one in series if one.problem), None):
        if problem.kind == "no-data-path":
            return Ruling("fail", problem.reason, blame, evidence=evidence)
        return inconclusive(problem.kind, cluster, problem.reason, evidence)
    if not series:
        return inconclusive("blocked", cluster, f"no port of {leaf.leaf} was fit to send")
    total = sum(float(np.median(one.samples)) for one in series)
    possible = min(sum(one.ceiling or 0 for one in series), leaf.uplink_gbps or np.inf)
    shares = (run.inputs.limits(one.nodes[0]).fabric.uplink_share for one in series)
    least = max((share for share in shares if share is not None), default=None)
    message = (
        f"{len(series)} flows carried {total:.0f} Gb/s, {total / possible:.0%} of what they could"
        if possible
        else ""
    )
    if least is None or not possible:
        return inconclusive("no-limit", cluster, f"{message}, but no limit applies", evidence)
    if total < least * possible:
        routes = tuple(_route(run, one) for one in series)
        seen = Observation(
            "its share", 100 * total / possible, "%", "higher", limit=100 * least, routes=routes
        )
        ruling = Ruling("fail", f"{message}; expected {least:.0%} or more", blame, observations=(seen,))
    else:
        ruling = _on_the_spread(message, carried)
    return replace(ruling, evidence=evidence, applied=("fabric.uplink_share",))


def _route(run: RunContext, flow: Series) -> Route:
    asked = run.record.evidence_numbered(flow.evidence[0]).labels
    return (flow.nodes[0], flow.rail), (flow.nodes[1], asked.get("receiver_rail", flow.rail))


def _on_the_spread(message: str, carried: dict[str, int] | None) -> Ruling:
    """Rule on a leaf that carried enough, by the bytes that each of its uplinks counted."""
    if carried is None:
        return inconclusive("fabric-unseen", Subject(), f"{message}, but no counter shows over which uplinks")
    least = _IDLE_SHARE * statistics.fmean(carried.values())
    idle = [port for port, sent in carried.items() if sent <= least]
    if len(idle) == len(carried):
        return inconclusive("fabric-unseen", Subject(), f"{message}, yet no uplink's counter moved")
    message += f", over {len(carried) - len(idle)} of {len(carried)} uplinks"
    if idle:
        message += f" (idle: {', '.join(idle)})"
    return Ruling("pass", message, marginal=bool(idle))


__getattr__ = old_names(__name__)
