"""The accuracy benchmark: its trials run on all cores, and are scored as tables."""

import math
import multiprocessing
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from statistics import fmean, median
from typing import Any

from acceptance.core.errors import InputError
from acceptance.core.garbage import collect_seldom
from acceptance.sim.accuracy_cases import FAULTY, HEALTHY, Case
from acceptance.sim.accuracy_trial import Outcome, Place

NOISE_KINDS = ("gaussian", "student-t", "ar1")
TABLES = FAULTY | HEALTHY
LEGEND = (
    "Three figures in a cell are for Gaussian, Student-t and AR(1) noise. A bound is exact, one-sided at 95%,"
    " and that of the worst of the three."
)

_FOUND = ("Fault", "Nodes", "Planted", "Failed", "Named", "Named, at least", "Common rule", "Seconds")
_ALARMS = ("Case", "Nodes", "Runs", "Did not pass", "At most", "Common rule", "Detectable drop", "Seconds")
_CHUNKS = 16  # for each worker

Row = Sequence[str]
_Map = Callable[[Callable[[int], Outcome], range], Iterator[Outcome]]


@dataclass(frozen=True)
class Table:
    title: str
    header: Row
    rows: Iterator[Row]
    """Each row's trials run when it is asked for."""


@dataclass(frozen=True)
class Benchmark:
    """Each trial has a seed of its own, so the figures depend on neither the workers nor the other rows."""

    seed: int
    effort: float = 1.0
    """Scales the number of trials."""
    sizes: tuple[int, ...] = ()
    """Only the rows with so many nodes."""
    only: tuple[str, ...] = ()
    """Only these tables."""
    workers: int = 1

    def tables(self) -> Iterator[Table]:
        return self._tables(self._chosen())

    def _tables(self, chosen: dict[str, list[Case]]) -> Iterator[Table]:
        with _pool(self.workers) as each:
            for name, cases in chosen.items():
                header, score = (_ALARMS, _alarms) if name in HEALTHY else (_FOUND, _found)
                yield Table(name, header, map(partial(self._row, each, score), cases))

    def _chosen(self) -> dict[str, list[Case]]:
        if unknown := [name for name in self.only if name not in TABLES]:
            raise InputError(f"there is no table {unknown[0]!r}; choose from {', '.join(TABLES)}")
        tables = {name: TABLES[name] for name in self.only or TABLES}
        sizes = sorted({case.nodes for cases in tables.values() for case in cases})
        if others := set(self.sizes) - set(sizes):
            choices = ", ".join(map(str, sizes))
            raise InputError(f"--nodes: there are no trials at {min(others)} nodes; choose from {choices}")
        return {
            name: [case for case in cases if case.nodes in (self.sizes or sizes)]
            for name, cases in tables.items()
        }

    def _row(self, each: _Map, score: Callable[[Case, list[list[Outcome]]], Row], case: Case) -> Row:
        numbers = range(math.ceil(case.trials * self.effort))
        under_way = [each(partial(case.trial, self.seed, kind), numbers) for kind in NOISE_KINDS]
        by_kind = [list(trials) for trials in under_way]
        seconds = _cell(by_kind, lambda trials: round(fmean(t.seconds or 0 for t in trials)))
        return case.name, f"{case.nodes:,}", *score(case, by_kind), seconds if by_kind[0][0].seconds else "-"


@contextmanager
def _pool(workers: int) -> Iterator[_Map]:
    if workers == 1:
        yield map
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _begin_worker)
    try:
        yield lambda trial, numbers: pool.map(
            trial, numbers, chunksize=1 + len(numbers) // (_CHUNKS * workers)
        )
    finally:
        pool.shutdown(cancel_futures=True)


def _begin_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, and with no traceback
    collect_seldom()


def _found(case: Case, by_kind: list[list[Outcome]]) -> Row:
    def among(trial: Outcome, places: frozenset[Place] | None) -> int:
        found = [part.is_among(places or frozenset()) for part in trial.planted]
        return sum(found) if case.counts_each_fault else all(found)

    def named(trials: Sequence[Outcome]) -> int:
        return sum(named_each(t) if case.counts_each_fault else t.named == t.planted for t in trials)

    total = sum(len(trial.planted) if case.counts_each_fault else 1 for trial in by_kind[0])
    common = _cell(by_kind, lambda trials: sum(among(t, t.common_failed) for t in trials))
    return (
        str(total),
        _cell(by_kind, lambda trials: sum(among(t, t.failed) for t in trials)),
        _cell(by_kind, named),
        f"{math.floor(1e4 * least_rate(min(map(named, by_kind)), total)) / 1e4:.2%}",
        "-" if by_kind[0][0].common_failed is None else common,
    )


def named_each(trial: Outcome) -> int:
    """Count the faults that have exactly their cause. Any other cause spoils one, unless it already has."""
    missed = {node for part in trial.planted - trial.named for node in part.nodes}
    strays = [part for part in trial.named - trial.planted if missed.isdisjoint(part.nodes)]
    return max(len(trial.planted & trial.named) - len(strays), 0)


def _alarms(case: Case, by_kind: list[list[Outcome]]) -> Row:
    def alarms(trials: Sequence[Outcome]) -> int:
        return sum(trial.verdict != "pass" for trial in trials)

    runs, is_bandwidth = len(by_kind[0]), case.stage == "bandwidth"
    most = 1 - least_rate(runs - max(map(alarms, by_kind)), runs)
    common = _cell(by_kind, lambda trials: sum(bool(t.common_failed) for t in trials))
    drop = max(median(t.detectable_drop or math.nan for t in trials) for trials in by_kind)
    return (
        str(runs),
        _cell(by_kind, alarms),
        f"{math.ceil(1e4 * most) / 1e4:.2%}",
        *((common, f"{drop:.1%}") if is_bandwidth else ("-", "-")),
    )


def _cell(by_kind: list[list[Outcome]], figure: Callable[[Sequence[Outcome]], Any]) -> str:
    return ", ".join(str(figure(trials)) for trials in by_kind)


def least_rate(hits: int, total: int) -> float:
    """Return Clopper and Pearson's bound: the rate that gives so many hits or more one time in 20."""
    if not hits:
        return 0.0
    ways = {k: math.lgamma(total + 1) - math.lgamma(k + 1) - math.lgamma(total - k + 1) for k in range(hits)}
    low, high = 0.0, 1.0
    for _ in range(30):
        p = (low + high) / 2
        fewer = sum(math.exp(w + k * math.log(p) + (total - k) * math.log1p(-p)) for k, w in ways.items())
        low, high = (p, high) if fewer > 0.95 else (low, p)
    return low
