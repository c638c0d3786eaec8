"""Which end of a slow pair is at fault.

A flow has two ends: one port sending and another receiving. An end is blamed when it is poor with two
partners that have each done well elsewhere, one of them under the same scrutiny, and one of those flows was
run afresh to confirm it. Flows with a blamed end say nothing about their other end.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cache, cached_property
from statistics import median
from typing import Literal, NamedTuple

from acceptance.core.evidence import Series
from acceptance.judge.grading import GROSS, Grade, Graded

# On a rail that is slightly slow throughout, up to this share of the ends pass a short test by luck.
_LUCKY_SHARE = 0.1


class End(NamedTuple):
    node: str
    direction: Literal["send", "receive"]

    @property
    def verb(self) -> str:
        return "sending to" if self.direction == "send" else "receiving from"

    def facing(self, node: str) -> "End":
        """Return the end that this one would meet on that node."""
        return End(node, "receive" if self.direction == "send" else "send")


def ends_of(flow: Graded) -> tuple[End, End]:
    return _ends(*flow.series.nodes)


def ends_at(node: str) -> tuple[End, End]:
    return _ends(node, node)


@cache
def _ends(sender: str, receiver: str) -> tuple[End, End]:
    return End(sender, "send"), End(receiver, "receive")


def far_end(flow: Graded, end: End) -> End:
    return ends_of(flow)[end.direction == "send"]


def is_first_round(series: Series) -> bool:
    """Return whether every subject gets such a measurement, and not only a suspect."""
    return series.is_imported or not series.confirming


def is_settled(flow: Graded) -> bool:
    """Return whether the flow was poor in a confirming round, and so no accident of the first."""
    return flow.series.confirming and flow.grade in (Grade.BAD, Grade.VOID)


def is_about_hardware(flow: Graded) -> bool:
    """Return whether the flow says anything of the ports, which a broken tool or a lost node does not."""
    return not flow.series.problem or flow.series.problem.kind == "no-data-path"


class Attribution:
    """This assigns blame for the flows on one rail, given in the order in which they ran."""

    def __init__(self, flows: Iterable[Graded]) -> None:
        self.flows = list(flows)
        self._by_end: dict[End, list[Graded]] = defaultdict(list)
        self.poor = [flow for flow in self.flows if flow.grade is not Grade.GOOD]
        self.proven: set[End] = set()
        for flow in self.flows:
            sending, receiving = ends = ends_of(flow)
            self._by_end[sending].append(flow)
            self._by_end[receiving].append(flow)
            if flow.grade is Grade.GOOD:
                self.proven.update(ends)
        if self._only_luck_passed():
            self.proven.clear()
        self.blamed: dict[End, list[Graded]] = {}
        self.suspects = dict.fromkeys(end for flow in self.poor for end in ends_of(flow))
        # The end with the most against it goes first, which clears the partners that it dragged down.
        for end in sorted(self.suspects, key=lambda end: -len(self._charges(end))):
            charges = self._charges(end)
            if (
                len({far_end(flow, end) for flow in charges}) > 1
                and any(map(is_settled, charges))
                and any(self._is_witness(far_end(flow, end), flow) for flow in charges)
            ):
                self.blamed[end] = charges

    @cached_property
    def nodes(self) -> set[str]:
        return {end.node for end in self._by_end}

    @cached_property
    def is_poor_everywhere(self) -> bool:
        """Return whether no end did well.

        That takes three nodes, since with two one bad port looks the same.
        """
        return not self.proven and len(self.nodes) > 2

    def has_done_well(self, node: str) -> bool:
        return not self.proven.isdisjoint(ends_at(node))

    def is_sound(self, end: End) -> bool:
        """Return whether the end did well, and has answered for every poor flow that it had."""
        is_cleared = all(self.clears(end, flow) and not self.repeats(flow) for flow in self.unexplained(end))
        return end in self.proven and end not in self.blamed and is_cleared

    def stands_out(self, node: str) -> bool:
        """Return whether the port is poor both ways, among partners that have otherwise done well.

        One fault is then likelier than two, which is all there is to go by where nothing can be tried again.
        """
        flows = self._flows_at(node)
        partners = {other for flow in flows for other in flow.series.nodes} - {node}
        is_poor = all(map(self.all_flows, ends_at(node))) and all(flow.breaches for flow in flows)
        return is_poor and len(partners) > 1 and all(map(self.has_done_well, partners))

    def lags_behind(self, node: str, among: Collection[str]) -> bool:
        """Return whether the port is far slower than these slow ports or, with none named, its rail."""
        own = [flow for flow in self._flows_at(node) if flow.grade is not Grade.VOID]
        partners = {other for flow in own for other in flow.series.nodes} - {node}
        better_gbps = max((flow.p50 for flow in own), default=0) / (1 - GROSS)
        if len(partners) < 2 or not all(
            any(f.p50 > better_gbps for f in self._flows_at(p)) for p in partners
        ):
            return False
        others = [f for other in among for f in self._flows_at(other)] or self.flows
        rates = [
            flow.p50 for flow in others if flow.grade is not Grade.VOID and node not in flow.series.nodes
        ]
        return bool(rates) and median(rates) > better_gbps

    def was_measured(self, node: str) -> bool:
        return any(flow.grade is not Grade.VOID for flow in self._flows_at(node))

    def has_room_to_spare(self, node: str) -> bool:
        """Return whether the port has passed with its median well inside the limits."""
        return any(f.grade is Grade.GOOD and not _is_near_its_median_limit(f) for f in self._flows_at(node))

    def is_slow(self, node: str) -> bool:
        """Return whether the port's median broke a limit, whether or not the port itself is at fault."""
        return any(map(self._slow_flows, ends_at(node)))

    def is_explained_by(self, faulty: Collection[str], nodes: Iterable[str]) -> bool:
        """Return whether every slow flow of these nodes has one of the faulty nodes at an end."""
        slow = [flow for node in nodes for end in ends_at(node) for flow in self._slow_flows(end)]
        return bool(slow) and all(any(node in faulty for node in flow.series.nodes) for flow in slow)

    def blame_all(self, nodes: Iterable[str]) -> None:
        """Blame ports that share a faulty part.

        They may be too many for each to have met two good partners.
        """
        for end in (end for node in nodes for end in ends_at(node)):
            if flows := self._slow_flows(end):
                self.blamed.setdefault(end, flows)

    def all_flows(self, end: End) -> list[Graded]:
        return self._by_end.get(end, [])

    def first_flows(self, node: str) -> list[Graded]:
        """Return the flows of the first rounds that count as this port's. Each flow counts for one port.

        That is the sender, unless the receiver alone is blamed.
        """

        def owner(flow: Graded) -> str:
            sending, receiving = ends_of(flow)
            return receiving.node if receiving in self.blamed and sending not in self.blamed else sending.node

        return [flow for flow in self._flows_at(node) if is_first_round(flow.series) and owner(flow) == node]

    def counted(self, end: End) -> list[Graded]:
        """Return the flows that an end is judged on."""
        flows = self.all_flows(end)
        return [flow for flow in flows if far_end(flow, end) not in self.blamed] if self.blamed else flows

    def unexplained(self, end: End) -> list[Graded]:
        """Return the end's poor flows for which neither end is blamed."""
        if end in self.blamed or end not in self.suspects:
            return []
        return [flow for flow in self.counted(end) if flow.grade is not Grade.GOOD]

    def clears(self, end: End, poor: Graded) -> bool:
        """Return whether the end did well when tested again, and for long enough to outweigh that flow."""
        answers = self._answers(end, poor)
        if poor.grade is Grade.BAD and poor.is_marginal and all(map(_is_near_its_median_limit, answers)):
            # A port on its limit falls on either side by chance, so it is given the best of three.
            return len(answers) > 1
        return bool(answers)

    def is_borderline(self, flow: Graded) -> bool:
        """Return whether the pair only just failed, and one of its ends only just passed with all others."""
        return self.between(flow)[-1].is_marginal and any(
            all(map(_is_near_its_median_limit, self._answers(end, flow))) for end in ends_of(flow)
        )

    def between(self, flow: Graded) -> list[Graded]:
        """Return every flow of the same pair in the same direction."""
        return [
            other for other in self.all_flows(ends_of(flow)[0]) if other.series.nodes == flow.series.nodes
        ]

    def repeats(self, flow: Graded) -> bool:
        """Return whether this pair failed more than once, and still did when it was last tried."""
        attempts = self.between(flow)
        return is_settled(attempts[-1]) and sum(bool(a.breaches or a.series.problem) for a in attempts) > 1

    def awaits_repeat(self, flow: Graded) -> bool:
        """Return whether the pair's last try was its first breach, which may be a fault or an accident."""
        return self.between(flow)[-1] is flow and flow.grade is Grade.BAD and not self.repeats(flow)

    def _flows_at(self, node: str) -> list[Graded]:
        return [flow for end in ends_at(node) for flow in self.all_flows(end)]

    def _only_luck_passed(self) -> bool:
        first = [flow for flow in self.flows if not flow.series.confirming]
        is_slight = 2 * sum(flow.grade is Grade.DOUBTFUL for flow in first) > len(first)
        # Until long flows bear the doubts out, they may as well be noise.
        failed = {end for flow in self.poor if flow.is_plain or is_settled(flow) for end in ends_of(flow)}
        ends = len(self._by_end)
        return is_slight and len(self.proven) <= _LUCKY_SHARE * ends and 2 * len(failed) > ends

    def _slow_flows(self, end: End) -> list[Graded]:
        if end in self.proven and end not in self.blamed:
            return []
        return [f for f in self.all_flows(end) if not f.tail_only and (f.is_plain or is_settled(f))]

    def _answers(self, end: End, poor: Graded) -> list[Graded]:
        good = [flow for flow in self.all_flows(end) if flow.grade is Grade.GOOD]
        if poor.grade is Grade.VOID:
            return [flow for flow in good if flow.series.confirming or flow.series.round > poor.series.round]
        return [
            flow for flow in good if flow.series.confirming and (flow.series.long or not needs_length(poor))
        ]

    def _is_witness(self, partner: End, poor: Graded) -> bool:
        """Return whether the partner is shown to be free of this flow's problem.

        A short measurement can miss dips or a slight loss, so it does not show that.
        """
        return not needs_length(poor) or self.clears(partner, poor)

    def _charges(self, end: End) -> list[Graded]:
        """Return the flows that count against an end.

        A tool that broke says nothing of the hardware, and counts only until it works again.
        """
        poor = [f for f in self.counted(end) if f.grade is not Grade.GOOD and far_end(f, end) in self.proven]
        poor = [f for f in poor if f.grade is not Grade.DOUBTFUL or not self.clears(end, f)]
        measured = [f for f in poor if is_about_hardware(f)]
        worked = max((f.series.round for f in self.all_flows(end) if not f.series.problem), default=0)
        return measured or [flow for flow in poor if flow.series.round > worked]


def _is_near_its_median_limit(good: Graded) -> bool:
    return any(near.bound.statistic == "p50" for near in good.near)


def needs_length(poor: Graded) -> bool:
    """Return whether the retest must be long.

    A gross fault shows again at once, while a marginal one, or one in the tail, takes many samples.
    """
    return poor.grade is Grade.DOUBTFUL or (poor.grade is Grade.BAD and poor.series.long)


def broken_nodes(series: Sequence[Series]) -> set[str]:
    """Return the nodes whose tool has failed with several partners on several rails, and never worked.

    Each further try could cost a whole deadline, with the cluster standing idle.
    """
    failures: dict[str, list[Series]] = defaultdict(list)
    for one in series:
        if one.problem and one.problem.kind in ("tool-error", "no-setup-path"):
            for node in one.nodes:
                failures[node].append(one)
    if not failures:
        return set()
    worked = {node for one in series if not one.problem for node in one.nodes}
    return {
        node
        for node, failed in failures.items()
        if node not in worked
        and len({one.rail for one in failed}) > 1
        and len({partner for one in failed for partner in one.nodes} & worked) > 1
    }
