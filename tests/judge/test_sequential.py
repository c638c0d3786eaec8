import math
from dataclasses import replace

import numpy as np
import pytest

from acceptance.core.evidence import Problem, Series
from acceptance.judge import sequential
from acceptance.judge.bounds import Bound
from acceptance.judge.sequential import SequentialTest, joined, part_length

MEDIAN, TAIL = Bound("p50", 0.0, ""), Bound("p5", 0.0, "")
TRIALS = 150


def correlated(random, correlation):
    samples = random.normal(size=300)
    for n in range(1, len(samples)):
        samples[n] = correlation * samples[n - 1] + math.sqrt(1 - correlation**2) * samples[n]
    return samples


def bursts(random):
    """A tenth of the samples dip, five in a row."""
    return np.where(np.repeat(random.random(60) < 0.1, 5), -1.0, 1.0)


def stops(odds, samples, at, correlation=0.0, **first):
    tests = (SequentialTest(samples[:n], correlation, **first) for n in range(30, 300, 30))
    return any(odds(test) >= at for test in tests)


@pytest.mark.parametrize(
    ("draw", "correlation"),
    [
        (lambda random: random.normal(size=300), 0.0),
        (lambda random: random.standard_cauchy(300), 0.0),
        (lambda random: correlated(random, 0.8), 0.8),
        (lambda random: correlated(random, 0.8), 0.0),  # the rest of the run shows none
    ],
)
def test_a_median_on_its_limit_seldom_stops_either_way_however_often_it_is_looked_at(draw, correlation):
    random = np.random.default_rng(1)
    trials = [draw(random) for _ in range(TRIALS)]
    passed = (
        stops(lambda t: t.odds_of_keeping(MEDIAN), s, sequential.STOPS_TO_PASS_AT, correlation)
        for s in trials
    )
    failed = (
        stops(lambda t: t.odds_of_breaking(MEDIAN), s, sequential.STOPS_TO_FAIL_AT, correlation)
        for s in trials
    )
    assert sum(passed) <= 0.05 * TRIALS
    assert sum(failed) <= 0.01 * TRIALS


def test_dips_in_bursts_are_not_cleared_by_the_calm_between_them():
    random, first = np.random.default_rng(1), np.array([1.0] * 10 + [-1.0] * 5 + [1.0] * 15)
    about = {"own_first": first, "of_its_ends": [first]}
    at = sequential.STOPS_TO_PASS_AT
    passed = (stops(lambda t: t.odds_of_keeping(TAIL), bursts(random), at, **about) for _ in range(TRIALS))
    assert sum(passed) <= 0.05 * TRIALS


@pytest.mark.parametrize(("statistic", "needed"), [("p5", 59), ("p1", 299)])
def test_a_tail_is_never_settled_on_fewer_samples_than_its_percentile_needs(statistic, needed):
    bound = Bound(statistic, 0.0, "")
    for count, is_settled in ((needed - 1, False), (needed, True)):
        assert (SequentialTest(np.ones(count), 0).odds_of_keeping(bound) > 0) == is_settled
        assert (SequentialTest(-np.ones(count), 0).odds_of_breaking(bound) > 0) == is_settled


def test_the_first_round_may_help_to_pass_but_never_to_fail():
    one_dip, all_dips = np.array([-1.0] + [1.0] * 29), -np.ones(30)
    cleared = SequentialTest(np.ones(30), 0, [one_dip], one_dip)
    assert cleared.odds_of_keeping(TAIL) >= sequential.STOPS_TO_PASS_AT
    assert SequentialTest(all_dips, 0, [all_dips], all_dips).odds_of_breaking(TAIL) < 0


@pytest.mark.parametrize(("dips", "is_settled"), [(2, True), (3, False)])
def test_it_takes_three_dips_to_show_a_burst(dips, is_settled):
    first = np.repeat([1.0, -1.0, 1.0], [10, dips, 20 - dips])
    odds = SequentialTest(np.ones(60), 0, [first], first).odds_of_keeping(TAIL)
    assert (odds >= sequential.STOPS_TO_PASS_AT) == is_settled


def test_a_slow_partner_in_the_first_round_is_no_burst_of_dips():
    depth, slow = Bound("p5", 96.5, "", 98), np.repeat([97.0, 96.0, 97.0], 10)
    assert SequentialTest(np.full(60, 100.0), 0, [slow]).odds_of_keeping(depth) == math.inf
    assert SequentialTest(np.full(60, 100.0), 0, [slow]).odds_of_keeping(Bound("p5", 96.5, "")) < 1


@pytest.mark.parametrize(
    ("samples", "most", "lengths"),
    [(30, 300, [30] * 10), (12, 120, [47, 47, 26]), (5, 20, [20]), (90, 90, [90])],
)
def test_the_parts_add_up_to_the_plans_samples(samples, most, lengths):
    parts = [part_length(samples, most, part) for part in range(len(lengths))]
    assert parts == [(length, part < len(lengths)) for part, length in enumerate(lengths, 1)]


def test_only_the_parts_of_one_unfinished_test_are_joined():
    def part(id, unfinished=True, **changes):
        one = Series(
            "m", ("a", "b"), 0, 3, True, True, {}, None, np.ones(2), None, (id,), unfinished=unfinished
        )
        return replace(one, **changes)

    broke = {"problem": Problem("tool-error", ""), "samples": np.empty(0)}
    parts = [part(1), part(2, rail=1), part(3, False), part(4), part(5, **broke), part(6), part(7, round=4)]
    whole = joined(parts)
    assert [one.evidence for one in whole] == [(1, 3), (2,), (4,), (5,), (6,), (7,)]
    assert (len(whole[0].samples), whole[0].unfinished) == (4, False)
