"""Ask NVML. This runs on the node, under `remote/probe/gpus.py`: standard library only, Python 3.6 and up.

Whatever a GPU or its driver does not support is null, and never zero.
"""

import contextlib
import ctypes
import os
import runpy
import sys
import types
from typing import Any, Callable, Dict, Iterator, List, Optional

# No such link, not supported, no permission, a driver older than the binding, a structure of another
# version, and a call that the driver has dropped.
_NOT_MEASURED = (2, 3, 4, 13, 25, 26)
_LINK_COUNT, _RECOVERY_ACTION = 91, 230
_C2C_LINK_COUNT, _C2C_LINK_STATE = 170, 171
_C2C_ERRORS = {"interrupt": 231, "replay": 232, "repeated_replay": 233}
# The older counters, then those of NVLink 5. Each generation answers for its own.
_NVLINK_ERRORS = {"replay": 161, "recovery": 162, "crc": 163}
_NVLINK_ERRORS.update(receive=208, integrity=211, failed_recovery=214, link_recovery=215, symbol=221)
_OLD_NVLINK_ERRORS = {"replay": 0, "recovery": 1, "crc": 2}  # for a driver that has neither
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
_SLOWDOWN_TIMES = {0x20: 269, 0x40: 270, 0x80: 271}  # the field that counts each clock reason's nanoseconds
_ARCHITECTURES = {4: "Pascal", 5: "Volta", 6: "Turing", 7: "Ampere", 8: "Ada Lovelace", 9: "Hopper"}
_ARCHITECTURES.update({10: "Blackwell", 13: "Rubin"})
# Each field of the fabric's health mask: its shift, its mask, and the words for the values from 1 up.
# Names and words are those of nvidia-smi. 0 is always "not supported".
_TRUTHS = ("True", "False")
_CONFIGURATIONS = ("None", "Incorrect system GUID", "Incorrect chassis serial number", "No partition")
_FABRIC_HEALTH = {
    "bandwidth": (0, 0x3, ("Degraded", "Full")),
    "route_recovery_in_progress": (2, 0x3, _TRUTHS),
    "route_unhealthy": (4, 0x3, _TRUTHS),
    "access_timeout_recovery": (6, 0x3, _TRUTHS),
    "incorrect_configuration": (8, 0xF, (*_CONFIGURATIONS, "Insufficient NVLinks", "Incompatible firmware")),
    "partition_assigned": (12, 0x3, _TRUTHS),
}
_FABRIC_SUMMARIES = ("Healthy", "Unhealthy", "Limited Capacity")


@contextlib.contextmanager
def opened(pynvml_source: str) -> Iterator["Driver"]:
    nvml = _load(pynvml_source)
    try:
        yield Driver(nvml)
    except nvml.NVMLError as error:
        sys.exit("NVML: {} ({})".format(error, error.value))


class Driver:
    def __init__(self, nvml: Any) -> None:
        nvml.nvmlInit()
        self._nvml = nvml

    def describe(self) -> Dict[str, Any]:
        return {
            "driver": _text(self._nvml.nvmlSystemGetDriverVersion()),
            "cuda": _optional(self._nvml, self._nvml.nvmlSystemGetCudaDriverVersion),
            "gpus": [gpu.describe() for gpu in self.gpus()],
        }

    def gpus(self) -> List["_Gpu"]:
        return [_Gpu(self._nvml, index) for index in range(self._nvml.nvmlDeviceGetCount())]


class _Gpu:
    def __init__(self, nvml: Any, index: int) -> None:
        self._nvml = nvml
        self._index = index

    def describe(self) -> Dict[str, Any]:
        try:
            return {
                "index": self._index,
                "name": _text(self._get("Name")),
                "pci": _text(getattr(self._get("PciInfo"), "busId", None)),
                "uuid": _text(self._get("UUID")),
                "serial": _text(self._get("Serial")),
                "vbios": _text(self._get("VbiosVersion")),
                "pids": self.pids(),
                "architecture": _ARCHITECTURES.get(self._get("Architecture")),
                "mig": (self._get("MigMode") or [None])[0],
                "recovery_action": self._fields([(_RECOVERY_ACTION, 0)])[0],
                "power_limit_mw": self._get("EnforcedPowerLimit"),
                "pcie_max_generation": self._get("MaxPcieLinkGeneration"),
                "pcie_max_lanes": self._get("MaxPcieLinkWidth"),
                **self._memory(),
                **self._fabric(),
                **self._nvlinks(),
                **self._c2c_links(),
            }
        except self._nvml.NVMLError as error:
            return {"index": self._index, "error": str(error)}

    def vitals(self) -> Dict[str, Any]:
        reasons, celsius = self._get("CurrentClocksEventReasons"), self._get("Temperature", 0)
        return {
            "busy": getattr(self._get("UtilizationRates"), "gpu", None),
            "celsius": self._get("TemperatureV", 0) if celsius is None else celsius,
            "power_mw": self._get("PowerUsage"),
            "sm_mhz": self._get("ClockInfo", 1),
            "reasons": self._get("CurrentClocksThrottleReasons") if reasons is None else reasons,
            "pcie_generation": self._get("CurrPcieLinkGeneration"),
            "pcie_lanes": self._get("CurrPcieLinkWidth"),
        }

    def slowdown_ns(self) -> Dict[int, int]:
        """Return how long each clock reason has held since the driver was loaded, by the reason's bit."""
        times = self._fields([(field, 0) for field in _SLOWDOWN_TIMES.values()])
        return {bit: ns for bit, ns in zip(_SLOWDOWN_TIMES, times) if ns is not None}  # noqa: B905 - 3.6

    def pids(self) -> Optional[List[int]]:
        try:
            try:
                processes = self._get("ComputeRunningProcesses")
            # With an older driver, this call raises something that is no NVMLError.
            except getattr(self._nvml, "NVMLLibraryMismatchError", ()):
                processes = self._get("ComputeRunningProcesses_v2")
        except self._nvml.NVMLError:
            return None  # a lost GPU must not end the watch on the others
        return None if processes is None else [process.pid for process in processes]

    def _memory(self) -> Dict[str, Any]:
        remaps = self._get("RemappedRows") or (None, None, self._get("RetiredPagesPendingStatus"), None)
        sram = self._filled("SramEccErrorStatus", "c_nvmlEccSramErrorStatus_v1_t")
        repairs = self._get("RepairStatus")
        return {
            "memory_bytes": getattr(self._get("MemoryInfo"), "total", None),
            "ecc_enabled": (self._get("EccMode") or [None])[0],
            "ecc_corrected": self._get("TotalEccErrors", 0, 0),  # both since the driver was loaded
            "ecc_uncorrected": self._get("TotalEccErrors", 1, 0),
            "lifetime_corrected": self._get("TotalEccErrors", 0, 1),
            "lifetime_uncorrected": self._get("TotalEccErrors", 1, 1),
            "remapped_corrected": remaps[0],
            "remapped_uncorrected": remaps[1],
            "remap_pending": _flag(remaps[2]),
            "remap_failed": _flag(remaps[3]),
            "sram_threshold_exceeded": _flag(getattr(sram, "bThresholdExceeded", None)),
            "repair_pending": None if repairs is None else any(repairs),
            "unrepairable": _flag(self._get("UnrepairableMemoryFlag_v1")),
        }

    def _c2c_links(self) -> Dict[str, Any]:
        links = range(self._fields([(_C2C_LINK_COUNT, 0)])[0] or 0)
        states = self._fields([(_C2C_LINK_STATE, link) for link in links])
        errors = {
            name: self._fields([(field, link) for link in links]) for name, field in _C2C_ERRORS.items()
        }
        return {
            "c2c": _flag(getattr(self._get("C2cModeInfoV"), "isC2cEnabled", None)),
            "c2c_links_up": [bool(state) for state in states if state is not None] or None,
            "c2c_errors": _totals(errors) or None,
        }

    def _nvlinks(self) -> Dict[str, Any]:
        count = self._fields([(_LINK_COUNT, 0)])[0]
        links = range(self._nvml.NVML_NVLINK_MAX_LINKS if count is None else count)
        states = {link: self._get("NvLinkState", link) for link in links}
        known = [link for link in links if states[link] is not None]
        errors = _totals(
            {name: self._fields([(field, link) for link in known]) for name, field in _NVLINK_ERRORS.items()}
        ) or _totals(
            {
                name: [self._get("NvLinkErrorCounter", link, counter) for link in known]
                for name, counter in _OLD_NVLINK_ERRORS.items()
            }
        )
        return {"nvlinks_up": [bool(states[link]) for link in known] or None, "nvlink_errors": errors or None}

    def _fabric(self) -> Dict[str, Any]:
        for call, layout in (
            ("GpuFabricInfoV", "c_nvmlGpuFabricInfo_v3_t"),
            ("GpuFabricInfoV", "c_nvmlGpuFabricInfo_v2_t"),
            ("GpuFabricInfo", "c_nvmlGpuFabricInfo_t"),
        ):
            info = self._filled(call, layout)
            if info is not None and info.state:
                health = _fabric_health(getattr(info, "healthMask", 0), getattr(info, "healthSummary", 0))
                fabric = {
                    "is_registered": info.state == 3 and info.status == 0,
                    "is_degraded": health.get("bandwidth") == "Degraded",
                    "domain": "{}/{}".format(bytes(info.clusterUuid).hex(), info.cliqueId),
                }
                return {"fabric": fabric, "fabric_health": health or None}
        return {"fabric": None}

    def _filled(self, what: str, layout: str) -> Any:
        """Make a call that answers in a structure, and return that."""
        structure = getattr(self._nvml, layout)() if hasattr(self._nvml, layout) else None
        return None if structure is None or self._get(what, ctypes.pointer(structure)) is None else structure

    def _fields(self, wanted: List[Any]) -> List[Optional[int]]:
        """The call can succeed while its items fail."""
        values = self._get("FieldValues", wanted) if wanted else []
        if values is None:
            return [None] * len(wanted)
        return [None if v.nvmlReturn else getattr(v.value, _VALUE_MEMBERS[v.valueType]) for v in values]

    def _get(self, what: str, *arguments: Any) -> Any:
        handle = self._nvml.nvmlDeviceGetHandleByIndex(self._index)
        call = getattr(self._nvml, "nvmlDeviceGet" + what, None)  # an older binding lacks the newer calls
        return call and _optional(self._nvml, call, handle, *arguments)


def _fabric_health(mask: int, summary: int) -> Dict[str, str]:
    values = {name: (mask >> shift & bits, words) for name, (shift, bits, words) in _FABRIC_HEALTH.items()}
    values["summary"] = summary, _FABRIC_SUMMARIES
    return {
        name: words[value - 1] if value <= len(words) else "code {}".format(value)
        for name, (value, words) in values.items()
        if value
    }


def _flag(value: Optional[int]) -> Optional[bool]:
    return None if value is None else bool(value)


def _totals(by_link: Dict[str, List[Optional[int]]]) -> Dict[str, int]:
    counted = {name: [n for n in counts if n is not None] for name, counts in by_link.items()}
    return {name: sum(counts) for name, counts in counted.items() if counts}


def _optional(nvml: Any, call: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return call(*arguments)
    except nvml.NVMLError as error:
        if error.value in _NOT_MEASURED:
            return None
        raise


def _text(value: Any) -> Any:
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else value


def _load(source: str) -> Any:
    path = os.environ.get("ACCEPTANCE_PROBE_NVML")
    if path:
        return types.SimpleNamespace(**runpy.run_path(path))
    # pynvml looks itself up in sys.modules to define its exception classes.
    module = sys.modules["pynvml"] = types.ModuleType("pynvml")
    exec(compile(source, "pynvml.py", "exec"), module.__dict__)
    return module
