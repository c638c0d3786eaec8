"""How much faster healthy ports are alone than with all rails loaded.

If the load holds every port a little under its own rate, a slow port stands out from its peers by that much
less. So some pairs of the first round run again, briefly and on one rail, and show the rate to compare with.
"""

import math
from collections.abc import Sequence
from statistics import median_low

import numpy as np

from acceptance.core.evidence import Series
from acceptance.judge.bounds import MEDIAN_ERROR
from acceptance.judge.noise import Noise

_SIGMAS, _LEAST_GAIN = 3.0, 0.002


def gain_alone(controls: Sequence[Series], first: Sequence[Series], seen: Noise) -> float:
    """Return the gain as a share of the peers' median, or 0 where noise could explain it."""
    loaded = {(one.rail, one.nodes): one for one in first if one.beside}
    pairs = [(one, loaded[one.rail, one.nodes]) for one in controls if (one.rail, one.nodes) in loaded]
    medians = [(float(np.median(alone.samples)), float(np.median(one.samples))) for alone, one in pairs]
    if not (medians := [both for both in medians if all(both)]) or not seen.typical:
        return 0.0
    # Where there are few pairs, one with a shared path of its own must not speak for all.
    over_itself = median_low(alone / together for alone, together in medians)
    gain = min(over_itself, median_low(alone for alone, _ in medians) / seen.typical) - 1
    shortest = min(len(alone.samples) for alone, _ in pairs)
    error = seen.within * math.sqrt(1 + seen.effective(seen.samples) / seen.effective(shortest))
    return gain if gain > max(_SIGMAS * MEDIAN_ERROR * error / math.sqrt(len(medians)), _LEAST_GAIN) else 0.0
