"""Percentiles of the samples behind each finding, and of each rail and the fleet pooled."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from acceptance.core import metrics
from acceptance.core.evidence import Samples, Series
from acceptance.judge.attribution import is_first_round
from acceptance.judge.findings import Finding, Sampled
from acceptance.judge.grading import samples_needed
from acceptance.judge.result.findings import Distribution
from acceptance.store.record import Record

QUANTILES = {"min": 0.0, "p1": 0.01, "p5": 0.05, "p50": 0.5, "p95": 0.95, "p99": 0.99, "max": 1.0}
_NEEDED = {name: samples_needed(name) for name in ("p1", "p5", "p95", "p99")}
_SAMPLES_AT_ONCE = 1 << 20
_in_order = json.JSONEncoder(sort_keys=True).encode

_Pool = tuple[str, str, int | None]
"""The metric, the context, and the rail, which is None for the fleet."""


def distributions_of(findings: Sequence[Finding], record: Record | None = None) -> list[dict[str, Any]]:
    """A pool holds the record's first rounds, which measure each subject once and for the same length.

    Without a record it holds the same number of each subject's own samples.
    """
    rows: list[dict[str, Any]] = []
    behind: list[Samples] = []
    pools: dict[_Pool, list[Sampled]] = defaultdict(list)
    for finding in findings:
        node, rail = finding.subject.node, finding.subject.rail
        for sampled in finding.ruling.sampled:
            own: dict[str, Any] = {
                "check": finding.check,
                "status": finding.ruling.status,
                "direction": sampled.direction,
            }
            own |= {"baseline_p50": sampled.baseline_p50}
            rows.append(_about(sampled, node, rail, pooled=False) | own)
            behind.append(sampled.samples)
            for pool in _pools_of(sampled.metric, sampled.context, rail) if node else ():
                pools[pool].append(sampled)
    for row, summary in zip(rows, summarise(behind), strict=True):
        row |= summary
    measured = _first_rounds(findings, record) if record else {}
    for pool, members in pools.items():
        about = _about(members[0], None, pool[2], pooled=True) | {"subjects": len(members)}
        known = [member.baseline_p50 for member in members if member.baseline_p50]
        about["baseline_p50"] = float(np.median(known)) if known else None
        if found := measured.get(pool):
            about["subjects"] = len({(node, one.rail) for one in found for node in one.nodes})
            about["evidence_numbers"] = sorted({one.evidence[0] for one in found})
            rows.append(about | _of_a_pool([one.samples for one in found]))
        elif not record:
            shortest = min(len(member.samples) for member in members)
            rows.append(about | _of_a_pool([member.samples[:shortest] for member in members]))
    return rows


class Pooled:
    """A series is `in` this if it is one of those behind the pooled rows."""

    def __init__(self, distributions: Iterable[Distribution]) -> None:
        self._numbers = {
            (row.metric, _in_order(row.context)): set(row.evidence_numbers)
            for row in distributions
            if row.rail is None and row.evidence_numbers
        }

    def __contains__(self, series: Series) -> bool:
        numbers = self._numbers.get((series.metric, _in_order(series.context)), ())
        return bool(series.evidence) and series.evidence[0] in numbers


def _pools_of(metric: str, context: Mapping[str, Any], rail: int | None) -> list[_Pool]:
    kind = _in_order(context)
    return [(metric, kind, place) for place in dict.fromkeys([rail, None])]


def _first_rounds(findings: Sequence[Finding], record: Record) -> dict[_Pool, list[Series]]:
    """Return those that these findings cite. A campaign's or a drill's record holds others too."""
    checks, by_check = defaultdict(set), defaultdict(list)
    for finding in findings:
        by_check[finding.check].append(finding)
        for sampled in finding.ruling.sampled if finding.subject.node else ():
            checks[sampled.metric].add(finding.check)
    pools = defaultdict(list)
    for metric, names in checks.items():
        own = [finding for name in names for finding in by_check[name]]
        cited = {(finding.subject.node, id) for finding in own for id in finding.ruling.evidence}
        against = {id for finding in own if finding.ruling.status != "pass" for id in finding.ruling.evidence}
        counted = [one for one in record.each_series(metric) if is_first_round(one) and len(one.samples)]
        # A receiver's pass may outlast its sender's, whose later flow then takes the place of this one.
        numbers = against | {one.evidence[0] for one in counted if (one.nodes[0], one.evidence[0]) in cited}
        for one in (one for one in counted if one.evidence[0] in numbers):
            for pool in _pools_of(metric, one.context, one.rail):
                pools[pool].append(one)
    return pools


def summarise(series: Sequence[Samples]) -> list[dict[str, Any]]:
    """`unsupported` lists the percentiles that n is too small to bound."""
    import pandas as pd  # only now, so that a run does not wait for it before its first load

    by_length = defaultdict(list)
    for index, samples in enumerate(series):
        by_length[len(samples)].append(index)
    summaries: dict[int, dict[str, Any]] = {}
    # Tables of one length, since pandas is fast for a table and slow for each call.
    for n, alike in by_length.items():
        width = _SAMPLES_AT_ONCE // max(n, 1) + 1
        for indexes in (alike[start : start + width] for start in range(0, len(alike), width)):
            table = pd.DataFrame(np.array([series[index] for index in indexes]).T)
            quantiles = table.quantile(list(QUANTILES.values())).round(6).to_numpy().T.tolist()
            summaries |= {index: _summary(n, own) for index, own in zip(indexes, quantiles, strict=True)}
    return [summaries[index] for index in range(len(series))]


def _of_a_pool(parts: Sequence[Samples]) -> dict[str, Any]:
    """This gives the figures that pandas would, without its copies of a hall's ten million samples."""
    samples, percents = np.concatenate(parts), [100 * share for share in QUANTILES.values()]
    return _summary(len(samples), np.percentile(samples, percents, overwrite_input=True).round(6).tolist())


def _summary(n: int, quantiles: Sequence[float]) -> dict[str, Any]:
    unsupported = [name for name, needed in _NEEDED.items() if n < needed]
    return {"n": n, **dict(zip(QUANTILES, quantiles, strict=True)), "unsupported": unsupported}


def _about(sampled: Sampled, node: str | None, rail: int | None, pooled: bool) -> dict[str, Any]:
    return {
        "metric": sampled.metric,
        "node": node,
        "rail": rail,
        "unit": metrics.named(sampled.metric, sampled.context).unit,
        "pooled": pooled,
        "context": dict(sampled.context),
        "limits": {name: round(value, 6) for name, value in sampled.limits.items()},
    }
