"""The rounds of one RDMA metric: short flows on every port, and then tests that confirm the suspects.

The first rounds load a whole group of rails at once. A suspect is then measured alone on its two nodes. One
that does well alone, having missed a limit beside its neighbours, is measured with them again.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from acceptance import old_names
from acceptance.core.evidence import Series
from acceptance.judge.attribution import Attribution, broken_nodes
from acceptance.judge.grading import Graded, Grader
from acceptance.judge.sequential import joined
from acceptance.judge.shared_paths import Together, is_repeat_together
from acceptance.measure.pairing import (
    Leaves,
    Pair,
    confirming_round,
    first_rounds,
    remaining,
    side_by_side,
    together_again,
)

OnSettled = Callable[[int, Sequence[Series], Grader], None]


@dataclass(frozen=True)
class Turn:
    """One node sends to another on these rails at once."""

    pair: Pair
    rails: tuple[int, ...]
    round: int
    part: int = 0
    """A long test is run in parts, and ends after the one that settles it."""

    def beside(self, rail: int) -> tuple[int, ...]:
        return tuple(other for other in self.rails if other != rail)


class Runner(Protocol):
    def groups(self) -> list[list[int]]:
        """Return all rails, in the groups that may be loaded at once."""

    def lanes(self, rail: int) -> list[Leaves]:
        """The groups of nodes that can be paired on the rail now. One that was lost is in none."""

    def run(self, turns: Sequence[Turn], confirming: bool) -> list[Series]:
        """Run them all at once. No node is in two."""


def run_rounds(
    runner: Runner,
    earlier: Sequence[Series],
    grader_of: Callable[[Sequence[Series]], Grader] | None,
    most_rounds: int,
    on_settled: OnSettled | None = None,
) -> list[Series]:
    """Measure what `earlier` leaves open. Return all the series, old and new, with each long test whole.

    A dry run has no `grader_of`, and so no suspects. `on_settled` gets each rail whose suspects were tested
    alone, with its series and their grader.
    """
    rails = _Rails(runner, joined(earlier))
    for group in rails.groups:
        rails.screen(group)
    if grader_of:
        # Suspects are picked only now, since a port's peers include those on the other rails.
        suspects = _Suspects(rails, grader_of(rails.series), most_rounds)
        suspects.test_alone(on_settled)
        suspects.test_together()
    return rails.series


def run_at_once(
    runner: Runner, rounds_of_rails: Iterable[tuple[int, Sequence[Sequence[Pair]]]], first: int
) -> list[Series]:
    """Run the rounds of several rails side by side, numbered from `first`."""
    measured: list[Series] = []
    for number, pairs in enumerate(side_by_side(rounds_of_rails), first):
        measured += runner.run([Turn(pair, rails, number) for pair, rails in pairs.items()], False)
    return measured


def next_round(series: Iterable[Series], rails: Collection[int]) -> int:
    return 1 + max((one.round for one in series if one.rail in rails), default=0)


class _Rails:
    """All that has been measured, and who can still be."""

    def __init__(self, runner: Runner, earlier: list[Series]) -> None:
        self.runner, self.series, self.groups = runner, earlier, runner.groups()
        self._earlier = len(earlier)
        self._broken: set[str] = set()

    def add(self, series: Sequence[Series]) -> None:
        self.series += series
        # A tool that was broken before an interruption may have been fixed since, so it gets a new try.
        if self._broken or any(one.problem for one in series):
            self._broken = broken_nodes(self.series[self._earlier :])

    def lanes(self, rail: int) -> list[Leaves]:
        lanes = self.runner.lanes(rail)
        if not self._broken:
            return lanes
        return [{node: leaf for node, leaf in lane.items() if node not in self._broken} for lane in lanes]

    def screen(self, group: Sequence[int]) -> None:
        """A node that is lost or broken leaves a gap in its ring, which its two neighbours then close."""
        lanes = {rail: self.lanes(rail) for rail in group}
        if any(one.problem for one in self._measure_missing(lanes)):
            now = {rail: self.lanes(rail) for rail in group}
            self._measure_missing({rail: own for rail, own in now.items() if own != lanes[rail]})

    def _measure_missing(self, lanes: dict[int, list[Leaves]]) -> list[Series]:
        done = defaultdict(set)
        for one in (one for one in self.series if not one.problem):
            done[one.rail].add(one.nodes)
        # The fullest ring sets the rounds, and a rail that lacks a port adds only the pair that skips it.
        rings = sorted(((rail, lane) for rail in lanes for lane in lanes[rail]), key=lambda one: -len(one[1]))
        rounds = ((rail, remaining(first_rounds(lane), done[rail])) for rail, lane in rings)
        self.add(measured := run_at_once(self.runner, rounds, next_round(self.series, lanes)))
        return measured


@dataclass(eq=False)
class _Test:
    turn: Turn
    in_doubt: Collection[int]
    """The rails whose answer is awaited. The turn's others only carry load."""
    parts: list[Series] = field(default_factory=list)

    @property
    def nodes(self) -> tuple[str, str]:
        return self.turn.pair.sender, self.turn.pair.receiver


class _Suspects:
    """Tests of any rails run at the same time where they share no node."""

    def __init__(self, rails: _Rails, grade: Grader, most_rounds: int) -> None:
        self._rails, self._grade, self._most_rounds = rails, grade, most_rounds
        self._numbers = [rail for group in rails.groups for rail in group]
        self._alone: dict[int | None, list[Graded]] = defaultdict(list)
        self._together: dict[int | None, list[Graded]] = defaultdict(list)
        self._waiting: list[_Test] = []
        self._last_round: dict[object, int] = {}
        self._file(rails.series)

    def test_alone(self, on_settled: OnSettled | None) -> None:
        first = {rail: next_round(self._rails.series, [rail]) for rail in self._numbers}
        due, tested = self._numbers, set[int]()
        while True:
            for rail in due:
                attribution = Attribution(self._alone[rail])
                busy, engaged = self._nodes_waiting([rail]), self._nodes_waiting(self._numbers)
                for lane in self._rails.lanes(rail):
                    for pair in confirming_round(attribution, lane, busy, engaged):
                        self._queue(pair, (rail,), (rail,), first[rail], rail)
                if on_settled and rail in tested and not self._nodes_waiting([rail]):
                    on_settled(rail, [flow.series for flow in self._alone[rail]], self._grade)
            if not self._waiting:
                return
            tested.update(due := self._run_next())

    def test_together(self) -> None:
        if not (groups := [group for group in self._rails.groups if group[1:]]):
            return
        first = next_round(self._rails.series, self._numbers)
        alone = {rail: Attribution(self._alone[rail]) for group in groups for rail in group}
        while True:
            for group in groups:
                rails = {rail: Together(alone[rail], self._together[rail]) for rail in group}
                if any(rail.poor for rail in rails.values()):
                    lanes = {rail: self._rails.lanes(rail) for rail in group}
                    for pair, loaded, in_doubt in together_again(rails, lanes, self._nodes_waiting(group)):
                        self._queue(pair, loaded, in_doubt, first, tuple(group))
            if not self._waiting:
                return
            while not self._run_next():
                pass

    def _queue(
        self, pair: Pair, rails: tuple[int, ...], in_doubt: Collection[int], first: int, course: object
    ) -> None:
        """A test is one round later than the last that either of its nodes had on those rails."""
        places = [(course, pair.sender), (course, pair.receiver)]
        number = 1 + max(self._last_round.get(place, first - 1) for place in places)
        if number < first + self._most_rounds:
            self._last_round |= dict.fromkeys(places, number)
            self._waiting.append(_Test(Turn(pair, rails, number), in_doubt))

    def _nodes_waiting(self, rails: Collection[int]) -> set[str]:
        return {node for test in self._waiting if test.turn.rails[0] in rails for node in test.nodes}

    def _run_next(self) -> list[int]:
        """Run one part of as many tests as can go at once. Return the rails on which a test has ended."""
        tests, measured = self._next_tests(), defaultdict(list)
        for one in self._rails.runner.run([test.turn for test in tests], True):
            measured[one.nodes].append(one)
        ended, series = set(), []
        for test in tests:
            test.parts = joined([*test.parts, *measured[test.nodes]])
            latest = {one.rail: one for one in test.parts if one.rail in test.in_doubt}.values()
            if measured[test.nodes] and any(self._grade(one).is_open for one in latest):
                test.turn = replace(test.turn, part=test.turn.part + 1)
            else:
                ended.add(test)
                series += test.parts
        self._waiting = [test for test in self._waiting if test not in ended]
        self._rails.add(series)
        self._file(series)
        return sorted({rail for test in ended for rail in test.turn.rails})

    def _next_tests(self) -> list[_Test]:
        """The node with the most tests decides when all are over, so its tests go first."""
        load = Counter(node for test in self._waiting for node in test.nodes)
        chosen, taken = [], set[str]()
        for test in sorted(self._waiting, key=lambda test: -max(map(load.__getitem__, test.nodes))):
            if taken.isdisjoint(test.nodes):
                chosen.append(test)
                taken.update(test.nodes)
        return chosen

    def _file(self, series: Iterable[Series]) -> None:
        for one in series:
            (self._together if is_repeat_together(one) else self._alone)[one.rail].append(self._grade(one))


__getattr__ = old_names(__name__)
