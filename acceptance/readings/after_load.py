"""A node's snapshots, before and after the load, compared with each other."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import TypeVar

from acceptance.core.evidence import Evidence
from acceptance.hardware.gpus import LISTING, Gpu
from acceptance.readings.counters import Counters, files_in, growth
from acceptance.readings.gaps import NoEvidence, failure
from acceptance.readings.nodes import GpuSlot, Node
from acceptance.readings.sysfs import Sysfs
from acceptance.tools import dmesg, ipmitool

AFTER = "-after"

T = TypeVar("T")

_RECOVERIES = ("recovery", "link_recovery", "failed_recovery")
_GPU_ERRORS: dict[str, Callable[[Gpu], Mapping[str, int | None]]] = {
    "uncorrected ECC": lambda gpu: {"all": gpu.ecc_uncorrected},
    "corrected ECC": lambda gpu: {"all": gpu.ecc_corrected},
    "NVLink": lambda gpu: _nvlink_counts(gpu, of_recoveries=False),
    "NVLink recovery": lambda gpu: _nvlink_counts(gpu, of_recoveries=True),
    "uncorrected XGMI": lambda gpu: {"all": gpu.xgmi.uncorrected if gpu.xgmi else None},
    "corrected XGMI": lambda gpu: {"all": gpu.xgmi.corrected if gpu.xgmi else None},
    "C2C": lambda gpu: gpu.c2c_errors or {},
}


def snapshots(node: Node, kind: str, parse: Callable[[str], T], tool: str) -> list[T]:
    """Return the snapshots of all parts of a run, oldest first. The latest part's first must be readable."""
    node.read(kind, parse, tool)
    taken = sorted(node.history(kind) + node.history(kind + AFTER), key=lambda evidence: evidence.id)
    first: dict[str, Evidence] = {}  # one that reads as an earlier one is not parsed and held again
    return [node.parsed(first.setdefault(one.stdout, one), parse, tool) for one in taken if one.succeeded]


def require_second_snapshot(node: Node, kind: str) -> None:
    """The first snapshot can show a fault, but only a later one can show that there is none."""
    after = node.latest(kind + AFTER)
    if after.id < node.latest(kind).id:
        node.require_present()
        raise NoEvidence("not-measured", f"{node.name} was not read again after its last load")
    if problem := failure(after, kind):
        raise NoEvidence(problem.kind, problem.reason, evidence=[after.id])


def counters_of(node: Node) -> Counters:
    found = snapshots(node, "counters", files_in, "the probe")
    return node.remembered(("counters", len(found)), lambda: Counters(found))


def watched_s(node: Node) -> float:
    """Return the time between a node's first and last snapshot, by the controller's clock.

    A restart clears the counters, so the time around one does not count.
    """
    taken = sorted(node.history("counters") + node.history("counters" + AFTER), key=lambda one: one.id)

    def boot_before(evidence: Evidence) -> str | None:
        surveys = [one for one in node.history("sysfs") if one.id < evidence.id]
        with suppress(NoEvidence, IndexError):
            return node.parsed(surveys[-1], lambda text: Sysfs(files_in(text)), "the probe").boot_id
        return None

    return sum(
        max(later.started - earlier.started, 0)
        for earlier, later in pairwise(taken)
        if later.kind.endswith(AFTER) or boot_before(earlier) == boot_before(later)
    )


def kernel_logs(node: Node) -> list[dmesg.KernelLog]:
    logs = snapshots(node, "dmesg", dmesg.parse, "dmesg")
    if gaps := [gap for log in logs for gap in log.gaps]:
        raise NoEvidence("tool-error", f"the kernel log of {node.name} is damaged: {gaps[0]}")
    return logs


def surveyed_gpus(node: Node) -> Sequence[Gpu]:
    """Return the GPUs that the survey lists, or none if that cannot be read."""
    with suppress(NoEvidence):
        return node.gpu_listing.gpus
    return ()


def surveyed_log(node: Node) -> dmesg.KernelLog:
    return node.read("dmesg", dmesg.parse, "dmesg")


def is_log_whole(node: Node) -> bool:
    """Return whether the last reading of the kernel log goes on from the first, with no line lost."""
    first, last = node.latest("dmesg"), node.latest("dmesg" + AFTER)

    def work_out() -> bool:
        last_line = first.stdout.rstrip("\n").rpartition("\n")[2]
        return first.stdout.endswith("\n") and last.stdout.endswith("\n") and last_line in last.stdout

    return node.remembered(("whole log", first.id, last.id), work_out)


def xids_of(gpu: GpuSlot) -> tuple[list[dmesg.Xid], bool]:
    """Return the last Xid of each code and severity, and whether the GPU fell off the bus."""
    slot, logs = gpu.device.slot, kernel_logs(gpu.node)
    xids = {(xid.code, xid.severity): xid for log in logs for xid in log.xids if xid.pci_address == slot}
    return list(xids.values()), any(slot in log.lost_gpus for log in logs)


def require_losses_placed(node: Node) -> None:
    if any(log.fallen_off_bus and not log.lost_gpus for log in kernel_logs(node)):
        raise NoEvidence("gpu-missing", "a GPU has fallen off the bus, and the log does not say which")


def states_of(gpu: GpuSlot) -> list[Gpu]:
    """Return the GPU in each snapshot. It is found by its address, since a lost GPU shifts the rest."""
    address, absent = gpu.device.pci, Gpu(index=gpu.index, error="it is no longer listed")
    vendor = gpu.node.gpu_vendor
    found = snapshots(gpu.node, LISTING, vendor.read_listing, vendor.listing_source)
    return [next((state for state in listing.gpus if state.pci == address), absent) for listing in found]


def errors_added(states: Sequence[Gpu]) -> dict[str, int]:
    """Return the growth of each kind of error that grew, or that the GPU counted both first and last."""
    added = {}
    for kind, counts_of in _GPU_ERRORS.items():
        counts = [{name: n for name, n in counts_of(state).items() if n is not None} for state in states]
        columns = ([own[name] for own in counts if name in own] for name in set().union(*counts))
        total = sum(growth(*pair) for column in columns for pair in pairwise(column))
        if total or (counts[0] and counts[0].keys() <= counts[-1].keys()):
            added[kind] = total
    return added


def _nvlink_counts(gpu: Gpu, of_recoveries: bool) -> dict[str, int]:
    return {
        name: n for name, n in (gpu.nvlink_errors or {}).items() if (name in _RECOVERIES) == of_recoveries
    }


def failed_sensors(node: Node) -> Iterator[ipmitool.Sensor]:
    tables = snapshots(node, "bmc-sensors", ipmitool.parse_sensors, "ipmitool")
    return iter({sensor.name: sensor for table in tables for sensor in table if sensor.has_failed}.values())


def bmc_gaps(node: Node) -> Iterator[str]:
    """Yield what the BMC showed in only one of its last two readings."""
    *_, before, after = snapshots(node, "bmc-events", ipmitool.parse_events, "ipmitool")
    is_cut = any(text and not text.endswith("\n") for text in _last_outputs(node, "bmc-events"))
    if is_cut or (before and before[-1] not in after):
        yield "part of the BMC's event log, which was cleared or cut short during the run"
    *_, first, last = snapshots(node, "bmc-sensors", ipmitool.parse_sensors, "ipmitool")
    is_cut = any(not text.endswith("\n") for text in _last_outputs(node, "bmc-sensors"))
    if is_cut or {sensor.name for sensor in first} != {sensor.name for sensor in last}:
        yield "sensors that the BMC did not list both before and after the load"


def _last_outputs(node: Node, kind: str) -> tuple[str, str]:
    return node.latest(kind).stdout, node.latest(kind + AFTER).stdout


def require_room_for_events(node: Node) -> None:
    *earlier, events = snapshots(node, "bmc-events", ipmitool.parse_events, "ipmitool")
    if any(earlier[-1:]) and not events:
        raise NoEvidence("tool-error", "the BMC's log was emptied during the run, so its new events are lost")
    if events and events[-1].fills_the_log:
        raise NoEvidence("host-setup", "the BMC's event log is full and takes nothing new: save and clear it")


def new_bmc_events(node: Node) -> list[ipmitool.Event]:
    first, *later = snapshots(node, "bmc-events", ipmitool.parse_events, "ipmitool")
    known = set(first)
    return list(dict.fromkeys(event for events in later for event in events if event not in known))


def counts_host_errors(node: Node) -> bool:
    """Return whether the kernel has EDAC or AER counters. One that we could not ask may have."""
    taken = node.history("counters") + node.history("counters" + AFTER)
    if any(mark in evidence.stdout for evidence in taken for mark in ("/edac/", "/aer_dev_")):
        return True
    with suppress(NoEvidence):
        node.read("counters", files_in)
        return False
    return bool(taken or node.history("pci"))


def has_bmc(node: Node) -> bool:
    kinds = (kind + suffix for kind in ("bmc-events", "bmc-sensors") for suffix in ("", AFTER))
    return any(map(node.history, kinds))
