"""The values behind a failure of samples or of a count, typed so that a waiver can bound them."""

from typing import Any

import numpy as np

from acceptance.core.evidence import Samples
from acceptance.core.metrics import Metric
from acceptance.judge.bounds import quantile_of
from acceptance.judge.findings import Observation, Ruling, observations_of
from acceptance.judge.grading import Graded

_STATED = ("what", "value", "unit", "better", "seconds", "is_tail", "kind")


def stated_in(ruling: Ruling) -> dict[str, Any]:
    """Return the keys that a failure's row has in the result, beyond those of any finding."""
    if ruling.status == "pass":
        return {}
    rows = [
        {name: getattr(one, name) for name in _STATED} | {"is_shared": bool(one.routes)}
        for one in observations_of(ruling)
    ]
    return {"observations": rows, "is_partial": ruling.is_partial} if rows else {}


def counted(what: str, count: float, watched_s: float) -> Observation:
    return Observation(what, count, "errors", "lower", seconds=watched_s)


def of_samples(metric: Metric, samples: Samples, graded: Graded, where: str = "") -> tuple[Observation, ...]:
    """Return the median and the tail, even one inside its limit, and any other statistic that failed."""
    names = ["p50", "p5" if metric.is_bandwidth else "p95", *(one.bound.statistic for one in graded.breaches)]
    return tuple(
        Observation(
            f"{name}{where}",
            graded.series.printed.get(name) or float(np.quantile(samples, quantile_of(name))),
            metric.unit,
            "higher" if metric.is_bandwidth else "lower",
            is_tail=name != "p50",
        )
        for name in dict.fromkeys(names)
    )


def of_group(metric: Metric, graded: Graded, where: str = "") -> tuple[Observation, ...]:
    """Across nodes, each breach comes with its limit and with the nodes that could have caused it."""
    series = graded.series
    if len(series.nodes) == 1:
        return of_samples(metric, series.samples, graded, where)
    routes = (tuple((node, series.rail) for node in series.nodes),)
    return tuple(
        Observation(
            f"{bound.statistic}{where}",
            observed,
            metric.unit,
            "higher" if metric.is_bandwidth else "lower",
            is_tail=bound.statistic != "p50",
            limit=bound.value,
            routes=routes,
        )
        for bound, observed in graded.breaches
    )
