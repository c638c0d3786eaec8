"""When the samples of a long test settle a limit, so that the test can stop.

A percentile keeps its limit exactly when few enough samples lie beyond that limit: half for the median,
and 5% for p5. So Wald's sequential test only counts those samples. How far beyond they lie is never used, and
no heavy tail can mislead it. Correlated samples count as the fewer independent ones that they are worth.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from acceptance.core.evidence import Samples, Series
from acceptance.judge.bounds import Bound, quantile_of, samples_needed
from acceptance.judge.noise import MOST_CORRELATION, effective_samples

# Odds of N to 1 are reached in error at most once in N tests, however often one looks. Measuring goes on past
# the odds that judging needs, so that an answer stands when a campaign's later runs move the peers a little.
PASSES_AT, STOPS_TO_PASS_AT = math.log(10), math.log(20)
FAILS_AT, STOPS_TO_FAIL_AT = math.log(100), math.log(1000)

_SOUND = 0.4  # of the share that a limit allows beyond it


def part_length(samples: int, most_samples: int, part: int) -> tuple[int, bool]:
    """Return the samples in that part of a long test, counted from 0, and whether another part may follow.

    Each part is a new connection. With the first round's samples, one part is enough to support a p5.
    """
    length = max(samples, samples_needed("p5") - samples)
    left = most_samples - part * length
    return min(length, left), left > length


def joined(series: Iterable[Series]) -> list[Series]:
    """Return the series with the parts of each long test made one. A part that broke stays by itself."""
    whole: list[Series] = []
    unfinished: dict[object, int] = {}
    for one in series:
        test = one.rail, one.nodes, one.round
        if (place := unfinished.pop(test, None)) is None or one.problem:
            place = len(whole)
            whole.append(one)
        else:
            samples = np.concatenate([whole[place].samples, one.samples])
            whole[place] = replace(one, samples=samples, evidence=whole[place].evidence + one.evidence)
        if one.unfinished and not one.problem:
            unfinished[test] = place
    return whole


def is_missed(bound: Bound, samples: Samples) -> bool:
    """Return whether the median is under the floor, or a tail has more than twice its share under it."""
    return bool(np.mean(samples < bound.value) > _faulty_share(bound))


@dataclass(frozen=True)
class SequentialTest:
    """The odds, as logarithms, that a flow's bandwidth keeps a floor or breaks it."""

    fresh: Samples
    correlation: float
    """Of each sample with the next, in the run as a whole. A flow's own counts where it is higher."""
    of_its_ends: Sequence[Samples] = ()
    """What its sender and its receiver gave in the first rounds."""
    own_first: Samples | None = None
    """The first round of this very pair. It raised the doubt, so it may help to pass but never to fail."""

    def odds_of_keeping(self, bound: Bound) -> float:
        pools = [self.fresh] + ([] if self.own_first is None else [np.append(self.own_first, self.fresh)])
        if not (pools := [samples for samples in pools if _supports(samples, bound)]):
            return -math.inf
        if _is_tail(bound) and all(samples.min() >= bound.value for samples in self._all):
            return math.inf  # this limit was never in doubt
        sound, faulty = _SOUND * _allowed_share(bound), _faulty_share(bound)
        return max(self._odds(bound, samples, sound, faulty) for samples in pools)

    def odds_of_breaking(self, bound: Bound) -> float:
        if not _supports(self.fresh, bound):
            return -math.inf
        allowed = _allowed_share(bound)
        return self._odds(bound, self.fresh, 3 * allowed if _is_tail(bound) else 0.8, allowed)

    @property
    def _all(self) -> list[Samples]:
        return [self.fresh, *self.of_its_ends]

    def _odds(self, bound: Bound, samples: Samples, share: float, other_share: float) -> float:
        """Return how much better one share of samples under the floor explains them than another."""
        seen = float(np.mean(samples < bound.value))
        each = seen * math.log(share / other_share) + (1 - seen) * math.log((1 - share) / (1 - other_share))
        if _is_tail(bound):  # dips that come in bursts
            own = max(_correlation(one < bound.value) for one in self._all)
        else:  # that of the values, from that of their signs, which no outlier can move
            own = math.sin(math.pi / 2 * _correlation(self.fresh < np.median(self.fresh)))
        return each * effective_samples(len(samples), min(max(self.correlation, own), MOST_CORRELATION))


def _is_tail(bound: Bound) -> bool:
    return bound.statistic != "p50"


def _supports(samples: Samples, bound: Bound) -> bool:
    return not _is_tail(bound) or len(samples) >= samples_needed(bound.statistic)


def _allowed_share(bound: Bound) -> float:
    return quantile_of(bound.statistic)


def _faulty_share(bound: Bound) -> float:
    return min(2 * _allowed_share(bound), 0.5)


def _correlation(is_under: NDArray[np.bool_]) -> float:
    """Return that of each sample with the next, corrected for how a short series understates it."""
    deviations = is_under - is_under.mean()
    if not (variance := float(deviations @ deviations)):
        return 0.0
    seen = float(deviations[1:] @ deviations[:-1]) / variance
    return min(max(seen + (1 + 3 * seen) / len(deviations), 0.0), 1.0)
