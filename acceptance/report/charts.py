"""The figures of the report as positions and shades. The templates draw them."""

import operator
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from statistics import median
from typing import Any

from acceptance.core import metrics
from acceptance.core.keyed import takes_dicts
from acceptance.core.wording import listed
from acceptance.judge.findings import WORST_FIRST
from acceptance.judge.result import Result
from acceptance.judge.result.findings import Distribution
from acceptance.readings.collectives import program_in
from acceptance.site.values import size_name
from acceptance.tools.nccl_tests_command import SAMPLE_MEANING

Row = dict[str, Any]
"""A distribution as release 0.1.0 held it."""

_REACHES = {"node": "each node", "runtime": "each node, in the runtime", "pair": "each group of {nodes}"}
_REACHES |= {"rail": "{nodes} nodes", "cluster": "{nodes} nodes together", "rack": "rack of {placement}"}
_REACHES |= {"nvlink": "pairs of GPU {gpu}, over NVLink", "domain": "{nodes} trays of {domain}, over NVLink"}
_REACHES |= {"across_domains": "{domains} domains, with NVLink"}
_SHADE_STEPS = (0.01, 0.02, 0.05)
_MOST_POOLS = 48
RANGE_WIDTH = 400
_MOST_OPEN_NODES = 64


class Sources:
    """The finding behind each distribution. That of a pool is its worst member's."""

    @takes_dicts
    def __init__(self, result: Result) -> None:
        checks = {row.check for row in result.distributions}
        sampled = [(n, f) for n, f in enumerate(result.findings) if f.check in checks]
        self._numbers = {(f.check, f.node, f.rail): n for n, f in sampled}
        self._of_gpus = {(f.check, f.node, f.gpu): n for n, f in sampled if f.gpu is not None}
        self._of_parts = {(f.check, f.node, f.part): n for n, f in sampled if f.part}
        self._worst: dict[tuple[str, str, int | None], Distribution] = {}
        for row in (row for row in result.distributions if not row.pooled):
            metric, context = metrics.named(row.metric, row.context), repr(row.context)
            for rail in {row.rail, None}:
                known = self._worst.setdefault(key := (row.metric, context, rail), row)
                if metric.worse_by(row.p50, known.p50) > 0:
                    self._worst[key] = row

    @takes_dicts
    def of(self, row: Distribution) -> int | None:
        own = self._worst.get((row.metric, repr(row.context), row.rail)) if row.pooled else row
        if not own:
            return None
        number = self._numbers.get((own.check, own.node, own.rail))
        number = self._of_parts.get((own.check, own.node, own.context.get("part", "")), number)
        return self._of_gpus.get((own.check, own.node, own.context.get("gpu", -1)), number)


@dataclass(frozen=True)
class Cell:
    status: str
    text: str
    shade: int
    """From 0 to 3: how far under the fleet's median."""
    finding: int
    passed: int | None = None
    """The figure's own finding, where that passed and the status is that of another check."""


@dataclass(frozen=True)
class Rack:
    name: str | None
    nodes: dict[str, dict[int, Cell]]

    @cached_property
    def status(self) -> str:
        seen = {cell.status for cells in self.nodes.values() for cell in cells.values()}
        return next((status for status in WORST_FIRST if status in seen), "pass")


@dataclass(frozen=True)
class HeatMap:
    metric: metrics.Metric
    rails: list[int]
    racks: list[Rack]
    usual: float
    planes: tuple[tuple[str, int], ...] = ()
    """Each heads so many of the rails. There are none where the design has one."""

    @property
    def is_large(self) -> bool:
        """Then only the racks with an exception are spread out."""
        return sum(len(rack.nodes) for rack in self.racks) > _MOST_OPEN_NODES


@dataclass(frozen=True)
class Range:
    label: str
    row: Distribution
    low: float
    high: float
    failed: bool
    finding: int | None

    @property
    def broken(self) -> list[str]:
        """The percentiles that are beyond their limits. A pool has no finding that would say so."""
        row, is_beyond = self.row, operator.lt if is_floor(self.row) else operator.gt
        return [name for name, limit in row.limits.items() if name in row and is_beyond(row[name], limit)]


@dataclass(frozen=True)
class RangeChart:
    title: str
    unit: str
    sample: str
    ranges: list[Range]
    start: float
    end: float

    def x(self, value: float) -> float:
        share = (min(max(value, self.start), self.end) - self.start) / (self.end - self.start)
        return round(RANGE_WIDTH * share, 1)


@takes_dicts
def heat_map(result: Result, metric: metrics.Metric, check: str) -> HeatMap | None:
    own = (d for d in result.distributions if d.metric == metric.name and not d.pooled)
    medians = {(d.node, d.rail): d.p50 for d in own}
    usual = median(medians.values()) if medians else 0.0
    rack_of = {node.name: node.rack for node in result.nodes}
    # A port that is down was never measured, and is what the reader came to find.
    blamed: dict[tuple[str | None, int | None], int] = {
        (cause.node, rail): cause.findings[0]
        for cause in result.causes
        if cause.status == "fail"
        for rail in cause.rails
    }
    # Swapped cables carry all that they should, so the port's figure alone would look healthy.
    for number, finding in enumerate(result.findings):
        if finding.status == "fail":
            blamed.setdefault((finding.node, finding.rail), number)
    racks: dict[str | None, dict[str, dict[int, Cell]]] = defaultdict(lambda: defaultdict(dict))
    for number, finding in enumerate(result.findings):
        if finding.check == check and finding.node and finding.rail is not None:
            p50 = medians.get(place := (finding.node, finding.rail))
            worse_by = metric.worse_by(usual if p50 is None else p50, usual) / (
                1 if metric.is_bandwidth else 10
            )
            status = "marginal" if finding.marginal and finding.status == "pass" else finding.status
            passed = number if place in blamed and status in ("pass", "marginal") else None
            if place in blamed and status not in ("fail", "waived"):
                status, number = "fail", blamed[place]
            shade = sum(worse_by > step for step in _SHADE_STEPS)
            racks[rack_of.get(place[0])][place[0]][place[1]] = Cell(
                status, "" if p50 is None else figure(p50), shade, number, passed
            )
    blocks = [
        Rack(name, dict(list(nodes.items())[start : start + _MOST_OPEN_NODES // 2]))
        for name, nodes in racks.items()
        for start in range(0, len(nodes), _MOST_OPEN_NODES // 2)
    ]
    return HeatMap(metric, result.scope.rails, blocks, usual, _planes(result)) if racks else None


def _planes(result: Result) -> tuple[tuple[str, int], ...]:
    planes = defaultdict(set)
    for row in result.rail_map:
        planes[row.rail].add(row.plane or 0)
    titles = [f"plane {listed(sorted(planes[rail]))}" for rail in result.scope.rails]
    return tuple((title, len(list(run))) for title, run in groupby(titles)) if len(set(titles)) > 1 else ()


@takes_dicts
def range_charts(result: Result, sources: Sources) -> list[RangeChart]:
    """One for each metric: the pooled distributions, and beside them each subject that failed."""
    by_metric = defaultdict(list)
    for row in result.distributions:
        if row.pooled or row.node is None or row.status == "fail":
            # One rail carries an eighth of what a node does, and needs a scale of its own.
            by_metric[row.metric, row.context.get("reach") == "rail"].append(row)
    for row in _slowest_and_fastest(result.distributions):
        by_metric[row.metric, False].append(row)
    keys = sorted(by_metric, key=lambda key: not key[0].startswith("rdma"))
    bound = [_bound(by_metric[key]) for key in keys]
    return [_chart(metrics.named(rows[0].metric, rows[0].context), rows, sources) for rows in bound]


def _slowest_and_fastest(rows: Sequence[Distribution]) -> list[Distribution]:
    """The rates of memory and disks are not pooled, so these two of the parts that did not fail span them."""
    alike = defaultdict(list)
    for row in rows:
        if row.metric.startswith("server.") and row.status != "fail":
            alike[row.metric].append(row)
    ranked = (sorted(own, key=lambda row: row.p50) for own in alike.values())
    return [row for own in ranked for row in (*own[:1], *own[1:][-1:])]


def _bound(rows: Sequence[Distribution]) -> list[Distribution]:
    """Sizes that no limit binds have a chart of their own, and would squeeze this one."""
    largest = max(row.context.get("size_bytes", 0) for row in rows)
    return [row for row in rows if row.limits or row.context.get("size_bytes", 0) == largest]


def is_floor(row: Distribution) -> bool:
    """Tell whether a distribution's limits are the least that is allowed, and not the most."""
    return metrics.named(row.metric, row.context).is_bandwidth


def figure(value: float) -> str:
    return f"{value:.1f}" if value >= 100 else f"{value:#.3g}".rstrip(".") if value else "0"


def _chart(
    metric: metrics.Metric, rows: Sequence[Distribution], sources: Sources, most_failed: int = 16
) -> RangeChart:
    failed = [row for row in rows if row.node][:most_failed]
    pools = sorted((row for row in rows if not row.node), key=_order)
    pools = [row for n, row in enumerate(pools) if n < _MOST_POOLS or row.status == "fail"]
    low, high = ("p1", "p99") if metric.is_bandwidth else ("min", "p99")
    ranges = [
        Range(_label(row), row, row[low], row[high], row.status == "fail", sources.of(row))
        for row in pools + failed
    ]
    marks = [v for r in ranges for v in (r.low, r.high, *r.row.limits.values(), r.row.baseline_p50 or r.low)]
    margin = (max(marks) - min(marks)) * 0.04 or max(marks) * 0.05 or 1.0
    meanings = {
        f"{SAMPLE_MEANING[row.context['source']]} ({program_in(row.context)})"
        for row in rows
        if "source" in row.context
    }
    sample = " or ".join(sorted(meanings)) or (
        "whatever the imported log holds, mostly the tool's average"
        if rows[0].context.get("imported")
        else metric.sample
    )
    return RangeChart(
        metric.title, metric.unit, sample, ranges, max(min(marks) - margin, 0), max(marks) + margin
    )


def _order(row: Distribution) -> tuple[Any, ...]:
    context = row.context
    return (
        list(_REACHES).index(context.get("reach", "node")),
        context.get("size_bytes", 0),
        row.rail is None,
        row.rail or 0,
    )


def _label(row: Distribution) -> str:
    context, rail = row.context, row.rail
    if "command" in context:
        return f"{context['nodes']} nodes"
    if row.metric.startswith("compute."):
        return f"{row.node}/gpu{context['gpu']}" if row.node else f"GPU {context['gpu']} of each node"
    if "reach" in context:
        placement = context.get("placement", "").partition(" (")[0]
        who = _REACHES[context["reach"]].format_map({"nodes": "all", **context, "placement": placement})
        if row.node:
            how = {"runtime": ", in the runtime", "pair": ", in a group", "nvlink": "/gpu{gpu}, over NVLink"}
            who = row.node + how.get(context["reach"], "").format_map(context)
        return f"{who}{'' if rail is None else f', rail {rail}'}, {size_name(context['size_bytes'])}"
    if row.node and rail is None:
        return "/".join(filter(None, (row.node, context.get("part"))))
    who = f"{row.node}/rail{rail}" if row.node else "all rails" if rail is None else f"rail {rail}"
    return who + (" (host memory)" if context.get("memory") == "host" and row.unit == "Gb/s" else "")
