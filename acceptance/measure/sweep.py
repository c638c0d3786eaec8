"""Every pair of nodes on every rail. It takes as many rounds as there are nodes, so a plan has to ask."""

from collections.abc import Iterator, Sequence

from acceptance import old_names
from acceptance.core.evidence import Series
from acceptance.measure.pairing import Pair
from acceptance.measure.rounds import Runner, at_once, next_round


def all_pairs(nodes: Sequence[str]) -> Iterator[list[Pair]]:
    """Yield the rounds of a round-robin tournament. Directions alternate from round to round."""
    seats: list[str | None] = [*nodes, None] if len(nodes) % 2 else [*nodes]
    for number in range(len(seats) - 1):
        facing = zip(seats[: len(seats) // 2], reversed(seats), strict=False)
        yield [Pair(b, a) if number % 2 else Pair(a, b) for a, b in facing if a and b]
        seats.insert(1, seats.pop())


def sweep(runner: Runner, earlier: Sequence[Series]) -> list[Series]:
    done = {(one.rail, frozenset(one.nodes)) for one in earlier if not one.problem}

    def missing(rail: int, pairs: Sequence[Pair]) -> list[Pair]:
        return [pair for pair in pairs if (rail, frozenset((pair.sender, pair.receiver))) not in done]

    measured: list[Series] = []
    for group in runner.groups():
        lanes = ((rail, list(lane)) for rail in group for lane in runner.lanes(rail))
        rounds = ((rail, [missing(rail, pairs) for pairs in all_pairs(nodes)]) for rail, nodes in lanes)
        for turns in at_once(rounds, next_round(earlier, group)):
            measured += runner.run(turns, False)
    return measured


__getattr__ = old_names(__name__)
