"""Compare a check's own values and samples with their limits in the envelope, such as those under `site:`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

import numpy as np

from acceptance.core.evidence import Samples, Series
from acceptance.core.metrics import Metric
from acceptance.core.subject import Subject
from acceptance.judge.baseline import Baseline
from acceptance.judge.bounds import quantile_of, samples_needed
from acceptance.judge.findings import Blame, Observation, Ruling, Sampled, inconclusive
from acceptance.judge.grading import Graded, Grader, describe
from acceptance.site.envelope import Figure, SiteLimits
from acceptance.site.inputs import Inputs
from acceptance.site.limits import figures_at
from acceptance.site.traffic_limits import BandwidthLimits


@dataclass(frozen=True, eq=False)
class Measured:
    """One subject's samples of a metric. `blame` is where a breach would point."""

    metric: Metric
    subject: Subject
    samples: Samples
    blame: Blame


def value_rulings(
    inputs: Inputs, key: str, what: str, observed: float | str, unit: str, subject: Subject, blame: Blame
) -> list[Ruling]:
    """Compare one value with the `least`, `most` and `one_of` of that key."""
    rulings, shown = [], f"{observed} {unit}".strip()

    def compare(name: str, holds: bool, expected: str) -> None:
        said, applied = f"{what} is {shown}", (f"{key}.{name}",)
        if holds:
            rulings.append(Ruling("pass", said, None, shown, expected, applied=applied))
        else:
            rulings.append(
                Ruling("fail", f"{said}; expected {expected}", blame, shown, expected, applied=applied)
            )

    for limits in _limits_on(inputs, key, subject):
        if limits.one_of:
            compare("one_of", str(observed) in limits.one_of, " or ".join(limits.one_of))
        for name, figure in (("least", limits.least), ("most", limits.most)):
            if figure is None:
                continue
            if figure.unit != unit:
                rulings.append(_other_unit(f"{key}.{name}", figure, unit, subject))
            elif isinstance(observed, str) or not math.isfinite(observed):
                rulings.append(inconclusive("tool-error", subject, f"{what} is {observed!r}, and no number"))
            elif name == "least":
                compare(name, observed >= figure.value, f"{figure} or more")
            else:
                compare(name, observed <= figure.value, f"{figure} or less")
    return rulings or [inconclusive("no-limit", subject, f"{what} is {shown}, but {key} has no limit")]


def sample_rulings(
    inputs: Inputs, baseline: Baseline, measured: Sequence[Measured]
) -> Iterator[tuple[Measured, list[Ruling]]]:
    """Compare each subject's samples with their limits, with their peers and with the baseline.

    Nothing is measured again, so the samples are taken as final.
    """
    for metric in dict.fromkeys(one.metric for one in measured):
        alike = [one for one in measured if one.metric == metric]
        graded = _against_others(inputs, baseline, metric, alike)
        yield from ((one, _rulings(inputs, one, graded.get(one))) for one in alike)


def _against_others(
    inputs: Inputs, baseline: Baseline, metric: Metric, measured: Sequence[Measured]
) -> dict[Measured, Graded]:
    # A margin is a share of a figure, so that figure has to be above zero.
    of_series = {_series(inputs, one): one for one in measured if median(one.samples.tolist()) > 0}

    def margins(series: Series) -> list[BandwidthLimits]:
        found = _limits_on(inputs, metric.name, of_series[series].subject)
        return [BandwidthLimits.model_construct(peers=one.peers, baseline=one.baseline) for one in found]

    def p50(series: Series) -> float | None:
        one = of_series[series]
        return baseline.p50(metric.name, one.subject.node, one.subject.rail, _context(inputs, one)) or None

    def depth(series: Series) -> float | None:
        one = of_series[series]
        return baseline.depth(metric.name, one.subject.node, one.subject.rail, _context(inputs, one))

    grade = Grader(metric, list(of_series), margins, p50, depth)
    return {one: grade(series) for series, one in of_series.items()}


def _rulings(inputs: Inputs, one: Measured, graded: Graded | None) -> list[Ruling]:
    metric, subject, samples = one.metric, one.subject, one.samples
    rulings: list[Ruling] = []
    applied: dict[str, float] = {}
    worst_sample = float(samples.min() if metric.is_bandwidth else samples.max())
    sign, side = (-1, "under") if metric.is_bandwidth else (1, "over")
    for limits in _limits_on(inputs, metric.name, subject):
        for name, figure in limits.percentiles.items():
            if figure.unit != metric.unit:
                rulings.append(_other_unit(f"{metric.name}.{name}", figure, metric.unit, subject))
                continue
            applied[name] = figure.value
            if sign * (worst_sample - figure.value) <= 0:
                continue
            observed = float(np.quantile(samples, quantile_of(name)))
            if sign * (observed - figure.value) > 0:
                message = f"{name} {metric.show(observed)} is {side} {figure} (the envelope's limit)"
                seen = (_observed(metric, name, observed),)
                shown = metric.show(observed), str(figure)
                rulings.append(Ruling("fail", message, one.blame, *shown, observations=seen))
            elif name != "p50" and len(samples) < samples_needed(name):
                message = f"a sample is {side} {figure}, and {name} needs {samples_needed(name)} samples"
                rulings.append(inconclusive("unconfirmed", subject, message))
        if not graded and (limits.peers is not None or limits.baseline is not None):
            message = "its median is not above zero, so it cannot be compared with peers or a baseline"
            rulings.append(inconclusive("tool-error", subject, message))
    for breach in graded.breaches[:1] if graded else ():
        seen = (_observed(metric, breach.bound.statistic, breach.observed),)
        rulings.append(Ruling("fail", describe(metric, breach), one.blame, observations=seen))
    names = (*applied, *(graded.applied if graded else ()))
    p50 = metric.show(median(samples.tolist()))
    if not rulings:
        rulings.append(
            Ruling("pass", f"p50 is {p50}", observed=p50)
            if names
            else inconclusive("no-limit", subject, f"p50 is {p50}, but no limit of {metric.name} applies")
        )
    sampled = Sampled(
        metric.name, samples, _context(inputs, one), applied, graded.baseline_p50 if graded else None,
        applied=names,
    )  # fmt: skip
    return [*rulings, Ruling("pass", f"p50 is {p50}", sampled=(sampled,))]


def _observed(metric: Metric, statistic: str, value: float) -> Observation:
    """A waiver can bound a figure. It would take a message for a state, which no later run repeats."""
    better: Literal["higher", "lower"] = "higher" if metric.is_bandwidth else "lower"
    return Observation(f"{metric.name} {statistic}", value, metric.unit, better, is_tail=statistic != "p50")


def _limits_on(inputs: Inputs, key: str, subject: Subject) -> list[SiteLimits]:
    """Return the limits of the subject's platform, or of every platform where it is no one node."""
    nodes = [subject.node] if subject.node else {n.build.name: n.name for n in inputs.nodes}.values()
    return [found for node in nodes if (found := figures_at(inputs.limits(node), key))]


def _other_unit(key: str, figure: Figure, unit: str, subject: Subject) -> Ruling:
    wanted = f"in {unit}" if unit else "with no unit"
    return inconclusive("no-limit", subject, f"the envelope's {key} is {figure}; give it {wanted}")


def _series(inputs: Inputs, one: Measured) -> Series:
    node = one.subject.node
    kind = {"platform": inputs.design.nodes[node].build.name} if node else {}
    nodes = (node,) if node else ()
    return Series(one.metric.name, nodes, one.subject.rail, 0, False, True, kind, None, one.samples, None, ())


def _context(inputs: Inputs, one: Measured) -> dict[str, object]:
    """A baseline's entries go by node and rail, so the context tells a node's other parts apart."""
    parts = {"gpu": one.subject.gpu, "part": one.subject.part}
    named = {name: value for name, value in parts.items() if value is not None}
    return {**one.metric.context, **_series(inputs, one).context, **named}
