"""From the evidence of one collective's measurement to the samples of each size, if it is valid."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from acceptance.core import metrics
from acceptance.core.errors import ParseError
from acceptance.core.evidence import Evidence, Series
from acceptance.core.hostnames import short
from acceptance.readings import nvlink_paths, torch_collectives
from acceptance.readings.gaps import Invalid, interruption
from acceptance.site.values import size_name
from acceptance.tools import mpirun, nccl_tests, pytorch, srun
from acceptance.tools.nccl_tests_command import bus_factor, program_of, ring_allowance, swept_sizes

KIND = "collective"
NCCL_TESTS = "nccl-tests"

_OVER_CEILING = 1.05
# Per-iteration times leave out the gaps between operations, and are those of the slowest rank.
_MEAN_AGREES_WITHIN = 0.25


def read_collective(step: Sequence[Evidence]) -> list[Series]:
    """The step is one launch, or one for each sample where the build can do no better."""
    asked = step[0].labels
    samples: dict[int, list[float]] = {size: [] for size in asked["sizes_bytes"]}
    problem = None
    try:
        for launch in step:
            for size, found in _launch(asked, launch).items():
                samples[size] += found
        for size, found in samples.items():
            _check_samples(asked, size, found)
        if lapse := asked.get("unloaded"):
            raise Invalid(lapse)
    except Invalid as invalid:
        problem = invalid.problem
    return [
        Series(
            metric=metrics.busbw(asked["collective"]).name,
            nodes=tuple(asked["nodes"]),
            rail=asked.get("rail"),
            round=asked["round"],
            confirming=asked["confirming"],
            long=asked["confirming"],
            context={**asked["context"], "size_bytes": size},
            ceiling=asked["ceiling_gbyte_s"] and asked["ceiling_gbyte_s"] * allowance_at(asked, size),
            samples=np.array([] if problem else found, dtype=float),
            problem=problem,
            evidence=tuple(evidence.id for evidence in step),
            beside=tuple(asked.get("beside", ())),
        )
        for size, found in samples.items()
    ]


def program_in(context: Mapping[str, Any]) -> str:
    """Return what measured. Only PyTorch is named in a context, so older baselines still apply."""
    return str(context.get("program", NCCL_TESTS))


def allowance_at(asked: Mapping[str, Any], size: int) -> float:
    """Return the share of the rails' rate that floors are shares of. It is under 1 only for a large ring."""
    if not (asked.get("allows_for_ring_latency") and asked["ceiling_gbyte_s"]):
        return 1.0
    nodes = len(asked["nodes"])
    per_node = asked["context"]["ranks"] // nodes
    return ring_allowance(asked["collective"], size, asked["ceiling_gbyte_s"], nodes, per_node)


def iteration_lags(launch: Evidence) -> dict[int, float]:
    """Return, for each size, by what share the per-iteration times are longer than the table's.

    Each is that of the iteration's slowest rank, and with no barrier between them that rank can change.
    """
    asked = launch.labels
    if asked["context"]["source"] != "iterations":
        return {}
    try:
        if program_in(asked["context"]) == pytorch.NAME:
            return torch_collectives.iteration_lags(launch)
        rows = _rows_by_size(asked, _valid_run(asked, launch, launch.node))
        times = {found.size_bytes: found.times_us for found in nccl_tests.parse_iterations(launch.attachment)}
    except (ParseError, Invalid):
        return {}
    return {
        size: statistics.fmean(times[row.size_bytes]) / row.out_of_place.time_us - 1
        for size, (row, *_) in rows.items()
        if times.get(row.size_bytes) and row.out_of_place.time_us
    }


def _launch(asked: Mapping[str, Any], launch: Evidence) -> dict[int, list[float]]:
    if program_in(asked["context"]) == pytorch.NAME:
        return torch_collectives.samples(asked, launch)
    tool = program_of(asked["collective"])
    if problem := interruption(launch, tool):
        raise Invalid(problem.reason, problem.kind, problem.node)
    where, domain_ranks = f"{tool} on {launch.node}", asked.get("domain_ranks")
    if domain_ranks:
        nvlink_paths.require_started(launch, where)
    try:
        run = _valid_run(asked, launch, where)
        if domain_ranks:
            nvlink_paths.require_nvlink(launch, domain_ranks, where)
        rows = _rows_by_size(asked, run)
        if asked["context"]["source"] != "iterations":
            return {size: [row.out_of_place.busbw_gbyte_s for row in found] for size, found in rows.items()}
        times = {found.size_bytes: found.times_us for found in nccl_tests.parse_iterations(launch.attachment)}
    except ParseError as error:
        said = "" if launch.succeeded else f" (status {launch.exit_status}: {_last_words(launch)})"
        raise Invalid(f"cannot read the output of {tool} on {launch.node}: {error}{said}") from None
    return {size: _per_iteration(asked, run, found[0], times) for size, found in rows.items()}


def _last_words(launch: Evidence) -> str:
    return srun.complaint(launch.stderr) or mpirun.complaint(launch.stderr) or launch.last_words


def _valid_run(asked: Mapping[str, Any], launch: Evidence, where: str) -> nccl_tests.Run:
    runs = nccl_tests.parse(launch.stdout).runs
    if any(run.wrong_data for run in runs):
        raise Invalid(f"{where} returned wrong data", "wrong-data")
    if len(runs) > 1:
        raise Invalid(
            f"{where} ran as separate jobs, so nothing crossed the fabric; build nccl-tests with MPI=1"
        )
    (run,) = runs
    if run.failed or not launch.succeeded:
        raise Invalid(
            f"{where} exited {launch.exit_status}: {run.errors[0] if run.errors else _last_words(launch)}"
        )
    if run.collective not in (None, asked["collective"]):
        raise Invalid(f"{where} ran {run.collective}")
    per_node = asked["context"]["ranks"] // len(asked["nodes"])
    # nccl-tests cuts a host name at its first dot.
    hostnames = asked["hostnames"] or [run.devices[0].host]
    expected = [short(hostname) for hostname in hostnames for _ in range(per_node)]
    if [short(device.host) for device in sorted(run.devices, key=lambda device: device.rank)] != expected:
        raise Invalid(f"{where} had {run.ranks} ranks that are not {per_node} on each of the nodes asked for")
    if len({(device.rank // per_node, device.device) for device in run.devices}) != len(expected):
        raise Invalid(f"{where} ran two ranks on one GPU")
    ranks = sorted(run.devices, key=lambda device: device.rank)
    whose = "the pair's" if asked.get("domain_ranks") else "the rail's"
    for name, (index, pci), rank in zip(asked["nodes"], asked.get("gpus") or (), ranks, strict=False):
        if rank.device != index or (pci and not _is_at(rank.bus_id, pci)):
            raise Invalid(
                f"{name}: {whose} test ran on GPU {rank.device} [{rank.bus_id}], not on GPU {index}"
                f" at {pci}; unset CUDA_VISIBLE_DEVICES, or use an nccl-tests that reads NCCL_TESTS_DEVICE"
            )
    if any(row.out_of_place.wrong is None for row in run.rows) and "#wrong" in launch.stdout:
        raise Invalid(f"{where} did not check its data")
    return run


def _is_at(bus_id: str, pci: str) -> bool:
    """nccl-tests prints `0000:1b:00`, or in older releases only `0x1b`."""
    bus_id = bus_id.lower()
    return f"0x{pci.split(':')[-2]}" == bus_id or pci.startswith(bus_id)


def _rows_by_size(asked: Mapping[str, Any], run: nccl_tests.Run) -> dict[int, list[nccl_tests.Row]]:
    swept, _ = swept_sizes(asked["sizes_bytes"])
    rows = {size: list(run.rows[swept.index(size) :: len(swept)]) for size in asked["sizes_bytes"]}
    for size, found in rows.items():
        # A size is rounded down to a multiple of 16 bytes for each rank.
        if len(run.rows) % len(swept) or any(
            not 0 <= size - row.size_bytes <= 16 * run.ranks for row in found
        ):
            raise Invalid(f"the table lacks the size {size_name(size)}; it may not fit in the GPU's memory")
    return rows


def _per_iteration(
    asked: Mapping[str, Any], run: nccl_tests.Run, row: nccl_tests.Row, times: Mapping[int, Sequence[float]]
) -> list[float]:
    times_us = times.get(row.size_bytes, ())
    if not times_us or not all(0 < time < math.inf for time in times_us):
        raise Invalid(f"nccl-tests' JSON lacks valid times for {row.size_bytes} bytes")
    # Small operations are dominated by the gaps, so only times that look too good are distrusted.
    if row.size_bytes >= 2**30 and statistics.fmean(times_us) < row.out_of_place.time_us * (
        1 - _MEAN_AGREES_WITHIN
    ):
        raise Invalid(f"nccl-tests' JSON and table disagree about {row.size_bytes} bytes")
    return [row.size_bytes / time / 1e3 * bus_factor(asked["collective"], run.ranks) for time in times_us]


def _check_samples(asked: Mapping[str, Any], size: int, samples: Sequence[float]) -> None:
    if len(samples) != asked["samples"]:
        program = program_in(asked["context"])
        raise Invalid(f"{program} gave {len(samples)} samples of {asked['samples']} at {size_name(size)}")
    ceiling = asked.get("most_gbyte_s", asked["ceiling_gbyte_s"])
    links = "NVLinks" if asked.get("domain_ranks") else "rails"
    if ceiling and statistics.median(samples) > ceiling * _OVER_CEILING:
        raise Invalid(
            f"{statistics.median(samples):.0f} GB/s is more than"
            f" the {ceiling:.0f} GB/s that the {links} can carry,"
            " so the traffic took another way"
        )
