from itertools import pairwise

import pytest

from acceptance.core.estimates import Guess, Timings
from acceptance.core.time_left import TimeLeft


def after(plan, *steps):
    """Each step is what it should take and what it has taken. The last is still running."""
    left, now, shares = TimeLeft(), 0.0, []
    left.expect(sum(plan))
    left.replan(plan, now)
    for expected_s, taken_s in steps:
        left.begin(expected_s, now)
        shares.append(left.share(now))
        now += taken_s
    return left, now, shares


@pytest.mark.parametrize(
    ("plan", "steps", "left_s"),
    [
        pytest.param([600], [(600, 200)], 400, id="it counts down within a long step"),
        pytest.param([100, 500], [(100, 900)], 500, id="an overdue step does not eat the later ones"),
        pytest.param([50] * 4, [(50, 100), (50, 0)], 200, id="a steady pace carries over"),
        pytest.param([10, 10, 30_000], [(10, 60), (10, 0)], 30_010, id="a slow step does not stretch a soak"),
        pytest.param([100, 100], [(100, 100), (0, 0)], 200, id="a confirmation adds its time"),
        pytest.param([100, 100], [(100, 100), (0, 900), (100, 0)], 100, id="a confirmation is no pace"),
        pytest.param([100], [(100, 100), (0, 500)], None, id="past the plan nothing is promised"),
        pytest.param([60, 1800, 600], [(60, 60), (1800, 5), (600, 0)], 600, id="a deadline was not needed"),
        pytest.param([90, 90, 600, 60], [(90, 1), (90, 1), (600, 0)], 2, id="a fast clock counts steps"),
        pytest.param([90, 90, 600], [(90, 1), (90, 1), (600, 100)], 500, id="a step proves the clock real"),
    ],
)
def test_time_left(plan, steps, left_s):
    left, now, _ = after(plan, *steps)
    assert left.left_s(now) == left_s


LAUNCH, BMCS, LOAD = Guess("launch", 10), Guess("bmcs", 120), Guess("load", 10)
TIMED = Timings({"launch": 4}).corrected(LAUNCH.plus(2))


@pytest.mark.parametrize(
    ("plan", "steps", "left_s"),
    [
        pytest.param(
            [LAUNCH.plus(2), LAUNCH.plus(5), LAUNCH.plus(6, 3), BMCS.plus()],
            [(LAUNCH.plus(2), 32), (LAUNCH.plus(5), 0)],
            35 + 96 + 120,
            id="one slow start tells of every start of its kind, and of nothing else",
        ),
        pytest.param(
            [BMCS.plus(), LAUNCH.plus(), 600, BMCS.plus()],
            [(BMCS.plus(), 1), (LAUNCH.plus(), 1), (600, 0)],
            601,
            id="quick BMCs do not pass for a fast clock",
        ),
        pytest.param(
            [TIMED] * 3, [(TIMED, 200), (TIMED, 0)], 12, id="one hang does not outvote earlier runs"
        ),
        pytest.param(
            [LAUNCH.plus(60)] * 2, [(LAUNCH.plus(60), 1), (LAUNCH.plus(60), 0)], 70, id="a step broke off"
        ),
        pytest.param(
            [LOAD.plus(6000, 10)], [(LOAD.plus(600), 610)] * 4, 6 * 610, id="a soak counts down by its slices"
        ),
    ],
)
def test_time_left_with_guesses(plan, steps, left_s):
    left, now, _ = after(plan, *steps)
    assert left.left_s(now) == left_s


def test_checks_that_were_not_selected_are_not_waited_for():
    left = TimeLeft()
    left.expect(5000)
    left.begin(10, 0)
    left.replan([100], 10)
    assert left.left_s(10) == 100


def test_a_healthy_run_is_as_far_as_its_time():
    *_, shares = after([100, 300, 600], (100, 100), (300, 300), (600, 0))
    assert shares == pytest.approx([0, 0.099, 0.396])


@pytest.mark.parametrize("speed", [1, 200])
def test_the_share_neither_jumps_nor_falls_when_a_long_step_ends_early(speed):
    plan = [40] * 30 + [1800] + [40] * 30
    *_, shares = after(plan, *((expected_s, 40 / speed) for expected_s in plan))
    assert all(0 <= later - earlier < 0.04 for earlier, later in pairwise(shares))
    assert shares[-1] > 0.95


def test_steps_that_were_left_out_shorten_the_time_and_leave_the_share():
    left, now, _ = after([100, 5000, 100], (100, 100))
    share = left.share(now)
    left.replan([100], now)
    assert (left.share(now), left.left_s(now)) == (share, 100)
    left.end()
    assert (left.share(now), left.left_s(now)) == (0.99, None)


def test_a_drill_counts_both_of_its_passes():
    left = TimeLeft()
    left.expect(500)
    left.expect(200)
    left.replan([200], 0)
    left.begin(200, 0)
    left.replan([], 200)
    left.begin(100, 200)
    assert left.left_s(200) == 300
    left.expect(200)
    left.replan([200], 300)
    assert left.left_s(300) == 200
