"""The rounds of release 0.1.0, whose traffic runs one rail at a time and each long test whole."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Protocol

from acceptance.core.evidence import Series
from acceptance.judge.grading import Grader
from acceptance.measure.pairing import Leaves, Pair
from acceptance.measure.rounds import Turn, run_rounds
from acceptance.measure.sweep import sweep


class Traffic(Protocol):
    def rails(self) -> list[int]: ...

    def lanes(self, rail: int) -> list[Leaves]: ...

    def play(self, rail: int, pairs: Sequence[Pair], number: int, confirming: bool) -> list[Series]: ...


class _RailByRail:
    control_samples = 0

    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic

    def groups(self) -> list[list[int]]:
        return [[rail] for rail in self._traffic.rails()]

    def lanes(self, rail: int) -> list[Leaves]:
        return self._traffic.lanes(rail)

    def run(self, turns: Sequence[Turn], confirming: bool) -> list[Series]:
        measured: list[Series] = []
        for (rail, number), alike in groupby(sorted(turns, key=_place), _place):
            measured += self._traffic.play(rail, [turn.pair for turn in alike], number, confirming)
        return measured


def _place(turn: Turn) -> tuple[int, int]:
    return turn.rails[0], turn.round


def play_rounds(
    traffic: Traffic,
    earlier: Sequence[Series],
    grader_of: Callable[[Sequence[Series]], Grader],
    most_rounds: int,
) -> list[Series]:
    return run_rounds(_RailByRail(traffic), earlier, grader_of, most_rounds)


def sweep_all_pairs(traffic: Traffic, earlier: Sequence[Series]) -> list[Series]:
    return sweep(_RailByRail(traffic), earlier)
