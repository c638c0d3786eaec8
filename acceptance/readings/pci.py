"""The PCI tree above each GPU and HCA, from sysfs."""

import re
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import cached_property, lru_cache

from acceptance.hardware.profiles import NIC_DRIVERS

_DEVICES = "/sys/bus/pci/devices"

BRIDGE_PATTERNS = [f"{_DEVICES}/*/secondary_bus_number", f"{_DEVICES}/*/subordinate_bus_number"]
LINK_FILES = ("current_link_speed", "current_link_width")
ERROR_FILES = ("aer_dev_correctable", "aer_dev_nonfatal", "aer_dev_fatal")
DETAIL_FILES = (*LINK_FILES, "max_link_speed", "max_link_width", "numa_node", "iommu_group/type")
# Bridges only. ACS is in the part of config space that only root can read.
LSPCI_ARGUMENTS = ("-D", "-vvv", "-d", "::0604")

_DATA_DIRECT = {driver.data_direct_ids for driver in NIC_DRIVERS if driver.data_direct_ids}
_DMA_CONTROLLER = "0x0801"  # a BlueField's management function is one too
_GENERATIONS = {2.5: 1, 5.0: 2, 8.0: 3, 16.0: 4, 32.0: 5, 64.0: 6}
_IOMMU_MODES = {"identity": "passthrough", None: "off"}


@dataclass(frozen=True)
class PcieLink:
    generation: int
    lanes: int

    def __str__(self) -> str:
        return f"Gen{self.generation} x{self.lanes}"

    def reaches(self, other: "PcieLink") -> bool:
        return self.generation >= other.generation and self.lanes >= other.lanes


class PciTree:
    def __init__(self, files: Mapping[str, str]) -> None:
        self.files = files
        self._buses: dict[str, range] = {}
        self._above: dict[str, list[str]] = {}
        for path, first in files.items():
            if path.endswith("/secondary_bus_number"):
                address = path.split("/")[-2]
                last = self._file(address, "subordinate_bus_number") or ""
                if first.isdecimal() and last.isdecimal() and int(first):  # bus 0: it leads nowhere
                    self._buses[address] = range(int(first), int(last) + 1)

    def with_links(self, files: Mapping[str, str]) -> "PciTree":
        """Return the same tree with a later reading of its links' files."""
        tree = copy(self)
        tree.files = {**self.files, **files}
        return tree

    def path(self, address: str) -> list[str]:
        """Return the devices from the root port down to the device itself."""
        if address not in self._above:
            domain, bus, _ = address.split(":")
            number, start = int(bus, 16), f"{domain}:"
            above = [b for b, buses in self._buses.items() if number in buses and b.startswith(start)]
            self._above[address] = sorted(above, key=lambda bridge: self._buses[bridge].start)
        return [*self._above[address], address]

    def paths_to(self, addresses: Iterable[str], names: Iterable[str]) -> list[str]:
        """Return the paths of those files for each device on the way to these."""
        devices = dict.fromkeys(device for address in addresses for device in self.path(address))
        return [f"{_DEVICES}/{device}/{name}" for name in names for device in devices]

    def data_direct_patterns(self, gpus: Iterable[str]) -> list[str]:
        """Return patterns for what each DMA function is, and for the IOMMU groups of the GPUs beside them."""
        vendors = {vendor for vendor, _ in _DATA_DIRECT}
        candidates = [
            address
            for address, (vendor, _) in self._functions.items()
            if vendor in vendors and (self._file(address, "class") or "").startswith(_DMA_CONTROLLER)
        ]
        beside = [gpu for gpu in gpus if any(self.switch_ports_between(gpu, at) for at in candidates)]
        return [
            *(f"{_DEVICES}/{address}/device" for address in candidates),
            *(f"{_DEVICES}/{gpu}/iommu_group/devices/*/device" for gpu in beside),
        ]

    @cached_property
    def _functions(self) -> dict[str, tuple[str | None, str | None]]:
        paths = (path for path in self.files if path.startswith(_DEVICES) and path.endswith("/vendor"))
        addresses = (path.split("/")[-2] for path in paths)
        return {at: (self._file(at, "vendor"), self._file(at, "device")) for at in addresses}

    @property
    def identifies_functions(self) -> bool:
        return bool(self._functions)

    @cached_property
    def data_direct_functions(self) -> list[str]:
        """Return the DMA functions through which an HCA in another PCI domain reaches a GPU."""
        return sorted(address for address, ids in self._functions.items() if ids in _DATA_DIRECT)

    def hops(self, address: str) -> list[tuple[str, str]]:
        """Return the upper and lower end of each physical link on the way. Inside a switch there is none."""
        path = self.path(address)
        return list(zip(path[::2], path[1::2], strict=False))

    def link(self, address: str, which: str) -> PcieLink | None:
        """Return the `current` or `max` link, or None where it is unknown, as a virtual function's x0 is."""
        return _link(self._file(address, f"{which}_link_speed"), self._file(address, f"{which}_link_width"))

    def capability(self, upper: str, lower: str) -> PcieLink | None:
        ends = [link for link in (self.link(upper, "max"), self.link(lower, "max")) if link]
        return (
            PcieLink(min(e.generation for e in ends), min(e.lanes for e in ends)) if len(ends) == 2 else None
        )

    def switch_ports_between(self, one: str, other: str) -> list[str]:
        """Return the bridges that traffic between two devices crosses within a switch, if they share one."""
        paths = self.path(one)[:-1], self.path(other)[:-1]
        shared = [bridge for bridge in paths[0] if bridge in paths[1]]
        return [bridge for path in paths for bridge in path if bridge not in shared] if shared[1:] else []

    def iommu_mode(self, address: str) -> str:
        return _IOMMU_MODES.get(self._file(address, "iommu_group/type"), "translating")

    def iommu_group(self, address: str) -> list[str]:
        """Return the members of its group, where they were read."""
        start = f"{_DEVICES}/{address}/iommu_group/devices/"
        return [path.split("/")[-2] for path in self.files if path.startswith(start)]

    def _file(self, address: str, name: str) -> str | None:
        return self.files.get(f"{_DEVICES}/{address}/{name}")


@lru_cache(maxsize=64)
def _link(speed: str | None, lanes: str | None) -> PcieLink | None:
    rate = re.match(r"\d+(?:\.\d+)?", speed or "")
    generation = _GENERATIONS.get(float(rate[0])) if rate else None
    width = int(lanes) if lanes and lanes.isdecimal() else 0
    return PcieLink(generation, width) if generation and 0 < width <= 32 else None
