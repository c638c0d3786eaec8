"""What the GPUs did under load. It is folded as it is read, so a long soak takes no more memory."""

import math
import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from sys import intern
from typing import Any

import numpy as np
from pydantic import BaseModel

from acceptance import old_names
from acceptance.core.evidence import Evidence, Problem, Series
from acceptance.hardware.gpus import BRIEF_SLOWDOWNS, SLOWDOWNS
from acceptance.readings.gaps import failure, interruption
from acceptance.readings.pci import PcieLink
from acceptance.store.record import Record

KIND, LOAD_KIND = "vitals", "gpu-load"
COMPUTE_LOAD = "compute"
"""A slice of our compute test has this as its label `load`."""

_BUSY_PERCENT = 50
# A slowdown that a sound GPU can show for a moment counts only where it lasts: for that many busy samples
# of one slice, or as many seconds by the driver's own count.
_LASTING = 3


class GpuVitals(BaseModel):
    busy: int | None
    celsius: int | None
    power_mw: int | None
    sm_mhz: int | None
    reasons: int | None
    pcie_generation: int | None
    pcie_lanes: int | None

    @property
    def faults(self) -> list[str]:
        return [name for bit, name in SLOWDOWNS.items() if (self.reasons or 0) & bit]


class Sample(BaseModel):
    time: float
    second: int
    gpus: list[GpuVitals]
    files: dict[str, str | None]
    too_hot: list[int]
    slowdown_ns: list[dict[int, int]] = []
    """For each GPU, how long each clock reason has held since the driver was loaded, by its bit."""


def samples_in(evidence: Evidence) -> Iterator[Sample]:
    """Parse the samples, or raise ValueError. A last line with no newline was cut short by our signal."""
    return (Sample.model_validate_json(line) for line in evidence.stdout.split("\n")[:-1])


def unwatched(job: Evidence, vitals: Evidence | None) -> Problem | None:
    """Return what went wrong with the sampler that watched a job to its end, if anything did."""
    if vitals and (problem := None if vitals.ending == "stopped" else failure(vitals, "the GPU sampler")):
        return problem
    with suppress(ValueError):
        if vitals and list(samples_in(vitals)):
            return None
    return Problem("tool-error", f"cannot read the GPUs' vitals on {job.node}")


def slices_in(record: Record, stage: str, after_id: int = 0) -> Iterator[tuple[Evidence, Evidence]]:
    """Yield each node's load and its vitals, which are stored as one step."""
    pairs = zip(record.each(LOAD_KIND, after_id), record.each(KIND, after_id), strict=True)
    return ((load, vitals) for load, vitals in pairs if load.labels["stage"] == stage)


@dataclass
class LoadedGpu:
    looks: int = 0
    hottest_c: int | None = None
    most_power_w: float | None = None
    pcie: PcieLink | None = None
    """Its link when it was last seen busy."""
    best_pcie: PcieLink | None = None
    reasons_known: bool = False
    faults: dict[str, float] = field(default_factory=dict)
    """Each with the second at which it first showed."""
    first_mhz: float | None = None
    last_mhz: float | None = None
    """At the start of the first slice after the ramp, and at the end of the last."""
    aborted_at_s: float | None = None
    evidence: list[int] = field(default_factory=list)
    brief_slowdowns: dict[str, float] = field(default_factory=dict)
    """Those under load that were too short to count, each with the second at which it first showed."""
    usual_w: float | None = None
    """Its median power under load, as the mean of its slices after the ramp."""
    slices_with_power: int = 0


@dataclass(frozen=True)
class Lapse:
    """A slice whose time did not count."""

    reason: str
    evidence: tuple[int, ...]


@dataclass
class LoadedNode:
    gpus: list[LoadedGpu] = field(default_factory=list)
    loaded_s: float = 0.0
    files: dict[str, str] = field(default_factory=dict)
    """As last read under load."""
    problem: Problem | None = None
    """Of the latest slice."""
    lapses: int = 0
    last_lapse: Lapse | None = None
    evidence: list[int] = field(default_factory=list)
    had_other_load: bool = False
    """Whether any slice's load was not our compute test."""

    @property
    def is_aborted(self) -> bool:
        return any(gpu.aborted_at_s is not None for gpu in self.gpus)

    def add(self, load: Evidence, vitals: Evidence) -> None:
        """Add one slice. Whatever it shows counts, but its time counts only if the load ran throughout."""
        self.evidence = [*self.evidence[:2], vitals.id, load.id]
        self.had_other_load |= load.labels.get("load") != COMPUTE_LOAD
        try:
            samples = list(samples_in(vitals))
            self.problem = _problem(load, vitals, samples)
        except ValueError:
            samples, self.problem = (
                [],
                Problem("tool-error", f"cannot read the GPUs' vitals on {vitals.node}"),
            )
        for index in range(len(samples[0].gpus) if samples else 0):
            if index == len(self.gpus):
                self.gpus.append(LoadedGpu())
            self._add_gpu(self.gpus[index], index, samples, vitals)
        self.files |= {
            intern(path): text for one in samples for path, text in one.files.items() if text is not None
        }
        if self.problem:
            self.lapses, self.last_lapse = self.lapses + 1, Lapse(self.problem.reason, (load.id, vitals.id))
        if not self.problem and not self.is_aborted and not vitals.labels["ramp"]:
            self.loaded_s += vitals.labels["seconds"]

    def _add_gpu(self, gpu: LoadedGpu, index: int, samples: list[Sample], vitals: Evidence) -> None:
        evidence = vitals.id
        seen = [(sample, sample.gpus[index]) for sample in samples if index < len(sample.gpus)]
        busy = [one for _, one in seen if (one.busy or 0) >= _BUSY_PERCENT]
        gpu.looks += len(seen)
        gpu.reasons_known |= any(one.reasons is not None for one in busy)
        gpu.hottest_c = _most(gpu.hottest_c, *(one.celsius for _, one in seen))
        gpu.most_power_w = _most(gpu.most_power_w, *(one.power_mw and one.power_mw / 1000 for _, one in seen))
        links = [
            PcieLink(v.pcie_generation, v.pcie_lanes) for v in busy if v.pcie_generation and v.pcie_lanes
        ]
        if links:
            gpu.pcie = links[-1]
            gpu.best_pcie = max([gpu.best_pcie or links[0], *links], key=lambda k: 2**k.generation * k.lanes)
        if not vitals.labels["ramp"] and (clocks := [one.sm_mhz for one in busy if one.sm_mhz]):
            first, gpu.last_mhz = _ends(clocks)
            gpu.first_mhz = gpu.first_mhz or first
        if not vitals.labels["ramp"] and (watts := [one.power_mw / 1000 for one in busy if one.power_mw]):
            earlier, gpu.slices_with_power = gpu.usual_w or 0.0, gpu.slices_with_power + 1
            gpu.usual_w = earlier + (statistics.median(watts) - earlier) / gpu.slices_with_power
        for bit, second, lasts in _slowdowns(index, seen):
            found = gpu.faults if lasts else gpu.brief_slowdowns
            if SLOWDOWNS[bit] not in found:
                found[SLOWDOWNS[bit]] = self.loaded_s + second
                gpu.evidence.append(evidence)
        for sample, _ in seen:
            if index in sample.too_hot and gpu.aborted_at_s is None:
                gpu.aborted_at_s = self.loaded_s + sample.second
                gpu.evidence.append(evidence)


@dataclass
class LoadedFlow:
    """One port's traffic in one direction, over the slices of a soak."""

    first_gbps: float = math.nan
    last_gbps: float = math.nan
    lowest_gbps: float = math.inf
    slices: int = 0
    loaded_s: float = 0.0
    partner: str = ""
    problem: Problem | None = None
    evidence: tuple[int, ...] = ()
    last_lapse: Lapse | None = None

    @property
    def has_broken(self) -> bool:
        """That stands for good, whatever later slices show."""
        return self.problem is not None and self.problem.kind == "no-data-path"

    def add(self, series: Series, partner: str) -> None:
        if not self.has_broken:
            self.problem, self.partner, self.evidence = series.problem, partner, series.evidence
        if series.problem:
            self.last_lapse = Lapse(series.problem.reason, series.evidence)
            return
        self.slices += 1
        self.loaded_s += series.context["seconds"]
        first, self.last_gbps = _ends(series.samples.tolist())
        self.first_gbps = first if self.slices == 1 else self.first_gbps
        self.lowest_gbps = min(self.lowest_gbps, float(np.quantile(series.samples, 0.1)))


def _slowdowns(index: int, seen: Sequence[tuple[Sample, GpuVitals]]) -> Iterator[tuple[int, int, bool]]:
    """Yield each clock reason of a fault in one slice, the second when it showed, and whether it counts."""
    busy = [(sample, one) for sample, one in seen if (one.busy or 0) >= _BUSY_PERCENT]
    for bit in SLOWDOWNS:
        samples = busy if bit in BRIEF_SLOWDOWNS else seen
        shown = [sample.second for sample, one in samples if (one.reasons or 0) & bit]
        counted = [
            (sample.second, ns)
            for sample, _ in samples
            for times in sample.slowdown_ns[index : index + 1]
            if (ns := times.get(bit)) is not None
        ]
        grown = [(second, ns - counted[0][1]) for second, ns in counted if ns > counted[0][1]]
        if shown or grown:
            is_long = len(shown) >= _LASTING or any(ns >= _LASTING * 1e9 for _, ns in grown)
            yield bit, min(shown + [second for second, _ in grown]), is_long or bit not in BRIEF_SLOWDOWNS


def _ends(values: Sequence[float]) -> tuple[float, float]:
    """Return the medians of the first and of the last third."""
    third = max(len(values) // 3, 1)
    return statistics.median(values[:third]), statistics.median(values[-third:])


def _problem(load: Evidence, vitals: Evidence, samples: list[Sample]) -> Problem | None:
    if problem := interruption(load, "the GPU load") or failure(vitals, "the GPU sampler"):
        return problem
    if load.ending != "stopped":
        return Problem("tool-error", f"the GPU load on {load.node} ended by itself: {load.last_words}")
    if vitals.stdout and not vitals.stdout.endswith("\n"):
        return Problem("tool-error", f"the GPUs' vitals on {vitals.node} are cut short")
    if samples and samples[-1].too_hot:
        return None
    idle = [
        sum((gpu.busy or 0) < _BUSY_PERCENT for gpu in column)
        for column in zip(*(sample.gpus for sample in samples), strict=False)
    ]
    if not idle or max(idle) > len(samples) / 2:
        return Problem("tool-error", f"a GPU of {load.node} was idle for most of the load")
    return None


def _most(*values: Any) -> Any:
    return max((value for value in values if value is not None), default=None)


__getattr__ = old_names(__name__)
