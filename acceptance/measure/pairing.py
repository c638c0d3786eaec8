"""Who sends to whom, as pure functions. A round is a set of pairs in which no node appears twice."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count, islice

from acceptance.judge.attribution import Attribution, End, ends_at, ends_of, far_end, needs_length
from acceptance.judge.grading import Grade, Graded
from acceptance.judge.shared_paths import Together

Leaves = Mapping[str, str | None]
"""The leaf group of each node that can be paired, in the inventory's order."""

_MOST_PARTNERS = 3
# Up to this size a few bad ports can spoil every pair of the ring, and so look like a bad rail.
_SMALL_LANE = 6
_PARTNERS_LOOKED_AT = 64


@dataclass(frozen=True)
class Pair:
    sender: str
    receiver: str
    long: bool = False


def first_rounds(leaves: Leaves) -> list[list[Pair]]:
    """A ring in each leaf group: every port sends to one peer and receives from another.

    That takes two rounds, or three where a ring is odd, whatever the size of the cluster.
    """
    rounds: list[list[Pair]] = [[], [], []]
    for ring in _rings(leaves):
        for n, sender in enumerate(ring):
            is_odd_one_out = len(ring) % 2 and n == len(ring) - 1
            rounds[2 if is_odd_one_out else n % 2].append(Pair(sender, ring[(n + 1) % len(ring)]))
    return [pairs for pairs in rounds if pairs]


def _rings(leaves: Leaves) -> list[list[str]]:
    groups = defaultdict(list)
    for node, leaf in leaves.items():
        groups[leaf].append(node)
    # Fewer than three cannot give a port two peers, so they join each other or a larger group.
    rings = [group for group in groups.values() if len(group) > 2]
    rest = [node for group in groups.values() if len(group) <= 2 for node in group]
    if len(rest) > 2 or not rings:
        return rings + ([rest] if len(rest) > 1 else [])
    return [*rings[:-1], rings[-1] + rest]


def side_by_side(
    rounds_of_rails: Iterable[tuple[int, Sequence[Sequence[Pair]]]],
) -> list[dict[Pair, tuple[int, ...]]]:
    """Merge the rounds of several rails. A pair runs once, on all the rails that have it."""
    merged: dict[int, dict[Pair, tuple[int, ...]]] = defaultdict(dict)
    taken: dict[int, set[str]] = defaultdict(set)
    places: dict[Pair, int] = {}
    for rail, rounds in rounds_of_rails:
        for earliest, pair in ((n, pair) for n, pairs in enumerate(rounds) for pair in pairs):
            if (place := places.get(pair)) is None:
                nodes = pair.sender, pair.receiver
                place = places[pair] = next(n for n in count(earliest) if taken[n].isdisjoint(nodes))
                taken[place].update(nodes)
            merged[place][pair] = tuple(sorted((*merged[place].get(pair, ()), rail)))
    return [merged[place] for place in sorted(merged)]


def confirming_round(
    rail: Attribution, leaves: Leaves, busy: Collection[str] = (), engaged: Collection[str] = ()
) -> list[Pair]:
    """The next tests that would settle what is still open. Empty when there are none.

    The `busy` nodes have a test under way on this rail, and get no other. The `engaged` have one on any rail.
    """
    return _Confirmer(rail, leaves, busy, engaged).round()


def together_again(
    rails: Mapping[int, Together], lanes: Mapping[int, Sequence[Leaves]], busy: Collection[str]
) -> Iterator[tuple[Pair, tuple[int, ...], list[int]]]:
    """Yield the next pairs to run on a whole group of rails, each with those rails and the ones in doubt."""
    repeats, ends, taken = defaultdict(list), defaultdict(list), set(busy)
    for number, rail in rails.items():
        for nodes in rail.pairs_to_repeat():
            repeats[nodes].append(number)
        for end in rail.ends_to_try():
            ends[end].append(number)

    def with_partners(end: End, numbers: Sequence[int]) -> Iterator[tuple[str, ...]]:
        """Those under its own leaf come first, since the fabric is not what is being tried."""
        leaves = next((lane for lane in lanes[numbers[0]] if end.node in lane), {})
        for node in sorted(leaves, key=lambda node: leaves[node] != leaves[end.node]):
            if node != end.node and all(rails[n].is_good_partner(end.facing(node), end) for n in numbers):
                yield (end.node, node) if end.direction == "send" else (node, end.node)

    choices: Iterable[tuple[Iterable[tuple[str, ...]], list[int]]] = chain(
        (([nodes], numbers) for nodes, numbers in repeats.items()),
        ((with_partners(end, numbers), numbers) for end, numbers in ends.items() if end.node not in taken),
    )
    for candidates, in_doubt in choices:
        for nodes in filter(taken.isdisjoint, candidates):
            loaded = tuple(n for n in rails if any(all(x in lane for x in nodes) for lane in lanes[n]))
            if loaded[1:] and not set(in_doubt).isdisjoint(loaded):
                taken.update(nodes)
                yield Pair(nodes[0], nodes[1], long=True), loaded, in_doubt
                break


class _Confirmer:
    def __init__(
        self, rail: Attribution, leaves: Leaves, busy: Collection[str], engaged: Collection[str]
    ) -> None:
        self.rail = rail
        self.leaves = leaves
        self.busy = set(busy)
        self.engaged = engaged
        self.pairs: list[Pair] = []

    @cached_property
    def proven(self) -> dict[tuple[str, str | None], list[str]]:
        """Partners by direction and leaf group, those with a clean record first."""
        partners: dict[tuple[str, str | None], list[str]] = defaultdict(list)
        for node in sorted(self.leaves, key=lambda node: self._rank(node)[:2]):
            for end in ends_at(node):
                if end in self.rail.proven and end not in self.rail.blamed:
                    partners[end.direction, self.leaves[node]].append(node)
        return partners

    def round(self) -> list[Pair]:
        rail = self.rail
        for flow in rail.poor:
            if not any(end in rail.blamed for end in ends_of(flow)):
                self._follow_up(flow)
        met_the_blamed = {far_end(flow, end) for end in rail.blamed for flow in rail.all_flows(end)}
        for node in self.leaves:
            for end in ends_at(node):
                is_open = end not in rail.proven or end in met_the_blamed
                if is_open and end not in rail.blamed and not rail.counted(end):
                    self._test(end, long=any(map(needs_length, rail.all_flows(end))))
        return self.pairs

    def _follow_up(self, poor: Graded) -> None:
        rail = self.rail
        attempts = rail.between(poor)
        open_ends = [end for end in ends_of(poor) if not rail.clears(end, poor)]
        # A long test stays in doubt only where it was cut short, as by Ctrl-C.
        had_long = any(one.series.long and one.grade is not Grade.DOUBTFUL for one in attempts)
        if poor.grade is Grade.DOUBTFUL and not had_long:
            # Most doubts are noise, and one long repeat clears both ends at once.
            self._add(*poor.series.nodes, long=True)
            return
        had_partner = [self._test(end, needs_length(poor)) for end in open_ends if end.node in self.leaves]
        # With both ends cleared, or no one else to ask, only the pair itself can say more.
        is_due = len(attempts) == 1 or (not open_ends and rail.awaits_repeat(poor))
        if not any(had_partner) and is_due and (rail.proven or not self._tried_afresh(poor)):
            self._add(*poor.series.nodes, long=needs_length(poor))

    def _tried_afresh(self, poor: Graded) -> bool:
        return all(any(flow.series.confirming for flow in self.rail.all_flows(end)) for end in ends_of(poor))

    def _test(self, end: End, long: bool) -> bool:
        """Pair the end with a new partner. Returns whether it has one, now or in a later round."""
        flows = self.rail.all_flows(end)
        tried = {end.node, *(far_end(flow, end).node for flow in flows)}
        most = _MOST_PARTNERS if self.rail.proven or len(self.leaves) <= _SMALL_LANE else 1
        if len({far_end(flow, end) for flow in self.rail.counted(end) if flow.series.confirming}) >= most:
            return False
        for candidates in (self._proven_partners(end), self._unproven_partners(end)):
            untried = (node for node in candidates if node not in tried)
            if (first := next(untried, None)) is not None:
                free = (node for node in chain([first], untried) if node not in self.busy)
                if end.node not in self.busy and (partner := self._least_engaged(free)):
                    self._add(
                        *((end.node, partner) if end.direction == "send" else (partner, end.node)), long=long
                    )
                return True
        return False

    def _least_engaged(self, free: Iterator[str]) -> str | None:
        """Were every rail to take the same partner, their tests would run one after another."""
        if (first := next(free, None)) not in self.engaged or first is None:
            return first
        alike = (n for n in islice(free, _PARTNERS_LOOKED_AT) if self._rank(n) == self._rank(first))
        return next((node for node in alike if node not in self.engaged), first)

    def _rank(self, node: str) -> tuple[bool, bool, str | None]:
        """One that makes the pair use host memory comes last, as that would not try the path to the GPU."""
        return node not in self._from_gpu, node in self._suspects, self.leaves[node]

    @cached_property
    def _suspects(self) -> set[str]:
        return {end.node for end in self.rail.suspects}

    @cached_property
    def _from_gpu(self) -> set[str]:
        flows = (flow.series for flow in self.rail.flows)
        return {node for one in flows if one.context.get("memory") == "gpu" for node in one.nodes}

    def _proven_partners(self, end: End) -> Iterator[str]:
        direction = "receive" if end.direction == "send" else "send"
        yield from self.proven.get((direction, self.leaves[end.node]), ())
        for (other_direction, leaf), nodes in self.proven.items():
            if other_direction == direction and leaf != self.leaves[end.node]:
                yield from nodes

    def _unproven_partners(self, end: End) -> Iterator[str]:
        for node in self.leaves:
            if end.facing(node) not in self.rail.blamed:
                yield node

    def _add(self, *nodes: str, long: bool) -> None:
        if all(node in self.leaves and node not in self.busy for node in nodes):
            self.busy.update(nodes)
            self.pairs.append(Pair(nodes[0], nodes[1], long))


def remaining(rounds: Sequence[Sequence[Pair]], done: set[tuple[str, ...]]) -> list[list[Pair]]:
    """The first rounds without the ends that were measured before an interruption."""
    senders, receivers = {pair[0] for pair in done}, {pair[1] for pair in done}
    missing = (
        [pair for pair in pairs if pair.sender not in senders or pair.receiver not in receivers]
        for pairs in rounds
    )
    return [pairs for pairs in missing if pairs]
