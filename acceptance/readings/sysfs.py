"""A node's RDMA devices and identity, from the kernel's own files."""

import re
import socket
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from acceptance.hardware import profiles
from acceptance.hardware.gpu_vendor import GpuVendor
from acceptance.hardware.nic_driver import NicDriver
from acceptance.hardware.profiles import PCI_MAKERS

HCAS = "/sys/class/infiniband"
_PCI = "/sys/bus/pci/devices"
_NUMA = "/sys/devices/system/node"

PATTERNS = [
    *(f"{HCAS}/*/{name}" for name in ("fw_ver", "node_guid", "board_id", "node_type")),
    *(f"{HCAS}/*/device/{name}" for name in ("uevent", "physfn/uevent", "numa_node", "local_cpulist")),
    *(f"{_PCI}/*/{name}" for name in ("class", "vendor")),
    *(
        f"{HCAS}/*/ports/*/{name}"
        for name in ("state", "phys_state", "rate", "link_layer", "sm_lid", "gids/*", "pkeys/*")
    ),
    *(f"{HCAS}/*/ports/*/gid_attrs/{name}/*" for name in ("types", "ndevs")),
    *(f"/sys/class/net/*/{name}" for name in ("mtu", "address", "operstate", "speed")),
    *profiles.FILES,
    *(
        f"/sys/class/dmi/id/{name}"
        for name in ("sys_vendor", "product_name", "product_serial", "bios_version")
    ),
    *(f"/proc/sys/kernel/{name}" for name in ("hostname", "osrelease", "random/boot_id")),
    "/proc/self/limits",
    "/proc/meminfo",
    "/sys/devices/system/cpu/online",
    f"{_NUMA}/has_memory",
    f"{_NUMA}/node*/cpulist",
    "/sys/hypervisor/type",
    "/etc/nccl.conf",
]
# The slots of the GID and partition key tables that hold nothing.
UNUSED = ["0x0000", *(f"{prefix}:{':'.join(['0000'] * 7)}" for prefix in ("0000", "fe80"))]

_VIRTUAL = re.compile(
    r"QEMU|KVM|Virtual|Hypervisor|VMware|Xen|Google Compute Engine|OpenStack|Amazon EC2 (?!.*metal)"
)

# PCI classes. Any 3D controller or processing accelerator counts. Of display controllers only those of GPU
# makers do, since every BMC has one too.
_ACCELERATORS, _DISPLAYS = ("0x0302", "0x12"), ("0x0300", "0x0380")

_IPV4_MAPPED, _LINK_LOCAL = bytes(10) + b"\xff\xff", 0xFE80

# The kernel keeps this much of an Ethernet frame for RoCE's headers (iboe_get_mtu).
_ROCE_HEADER_BYTES = 96


@dataclass(frozen=True)
class Gid:
    index: int
    ipv4: str | None
    routable: bool
    roce_v2: bool
    netdev: str | None


@dataclass(frozen=True)
class Link:
    """One port of an HCA."""

    state: str
    physical_state: str
    rate_gbps: float | None
    rate: str
    link_layer: str
    gids: tuple[Gid, ...]
    partition_keys: tuple[str, ...] = ()
    sm_lid: str | None = None
    """Of the subnet manager. Ports that differ in it are on different fabrics."""

    def roce_gid(self, netdev: str | None) -> Gid | None:
        """Return the RoCE v2 GID to use. VLANs and extra addresses move its index, so it is never assumed."""
        usable = [gid for gid in self.gids if gid.roce_v2 and gid.routable and netdev in (None, gid.netdev)]
        return min(usable, key=lambda gid: (gid.ipv4 is None, gid.index), default=None)


@dataclass(frozen=True)
class Hca:
    name: str
    pci: str | None
    guid: str | None
    firmware: str | None
    numa_node: int | None
    cpus: str | None
    ports: Mapping[int, Link]
    is_virtual_function: bool = False
    """Whether it is an SR-IOV function of another device of this node, and shares that one's cable."""
    kernel_driver: str | None = None
    """A software device such as Soft-RoCE shows none."""

    @cached_property
    def driver(self) -> NicDriver:
        return profiles.nic_driver(self.kernel_driver)


class Sysfs:
    def __init__(self, files: Mapping[str, str]) -> None:
        self.files = files
        self.hcas = {name: _hca(name, own) for name, own in _by_folder(files, f"{HCAS}/").items()}
        self.hostname = files.get("/proc/sys/kernel/hostname", "")
        self.kernel = files.get("/proc/sys/kernel/osrelease")
        self.boot_id = files.get("/proc/sys/kernel/random/boot_id")
        self.product = files.get("/sys/class/dmi/id/product_name")
        self.serial = files.get("/sys/class/dmi/id/product_serial")
        self.bios = files.get("/sys/class/dmi/id/bios_version")
        self.peermem = any(vendor.has_peer_memory(files) for vendor in profiles.GPU_VENDORS)
        self._found: dict[tuple[str | None, str | None, int], Hca | None] = {}

    def hca_at(self, pci: str | None, name: str | None, port: int) -> Hca | None:
        """Return the one with that port: by its PCI address where that is given, else by its name."""
        if (key := (pci, name, port)) not in self._found:
            matching = (hca for hca in self.hcas.values() if (hca.pci == pci if pci else hca.name == name))
            self._found[key] = next((hca for hca in matching if port in hca.ports), None)
        return self._found[key]

    @property
    def memlock_bytes(self) -> float | None:
        match = re.search(r"Max locked memory\s+(\d+|unlimited)", self.files.get("/proc/self/limits", ""))
        return float(match[1].replace("unlimited", "inf")) if match else None

    @property
    def cpu_count(self) -> int | None:
        return len(numbers_in(self.files.get("/sys/devices/system/cpu/online", ""))) or None

    @property
    def memory_bytes(self) -> int | None:
        match = re.search(r"MemTotal:\s+(\d+) kB", self.files.get("/proc/meminfo", ""))
        return int(match[1]) * 1024 if match else None

    @cached_property
    def numa_cpus(self) -> dict[int, str]:
        """Return the CPUs of each NUMA node that has both CPUs and memory. A GPU's memory may be one too."""
        numbers = sorted(numbers_in(self.files.get(f"{_NUMA}/has_memory", "")))
        lists = {number: self.files.get(f"{_NUMA}/node{number}/cpulist", "") for number in numbers}
        return {number: cpus for number, cpus in lists.items() if re.fullmatch(r"\d+(?:[-,]\d+)*", cpus)}

    @cached_property
    def accelerators(self) -> dict[str, str]:
        """Return the maker of each GPU or the like, by its PCI address, with or without a driver."""
        found = {}
        for path, code in self.files.items():
            if path.endswith("/class") and path.startswith(_PCI):
                folder = path.removesuffix("/class")
                vendor = self.files.get(f"{folder}/vendor", "unknown")
                if code.startswith(_ACCELERATORS) or (code.startswith(_DISPLAYS) and vendor in PCI_MAKERS):
                    found[folder.rpartition("/")[2]] = PCI_MAKERS.get(vendor, f"vendor {vendor}")
        return found

    @property
    def has_gpu_driver(self) -> bool:
        return any(vendor.has_driver(self.files) for vendor in profiles.GPU_VENDORS)

    def shows_gpus_of(self, vendor: GpuVendor) -> bool:
        """Return whether that vendor's driver is loaded, or one of its GPUs is on the PCI bus."""
        return vendor.has_driver(self.files) or vendor.maker in self.accelerators.values()

    @cached_property
    def is_virtual(self) -> bool:
        maker = self.files.get("/sys/class/dmi/id/sys_vendor", "")
        return "/sys/hypervisor/type" in self.files or _VIRTUAL.search(f"{maker} {self.product}") is not None

    @cached_property
    def dmabuf(self) -> bool:
        """Return whether the driver can hand GPU memory to an HCA that way."""
        return any(vendor.has_dmabuf(self.files) for vendor in profiles.GPU_VENDORS)

    def roce_mtu_bytes(self, netdev: str | None) -> int | None:
        frame = _integer(self.files.get(f"/sys/class/net/{netdev}/mtu"))
        return next(
            (mtu for mtu in (4096, 2048, 1024, 512, 256) if frame and mtu + _ROCE_HEADER_BYTES <= frame), None
        )


def numbers_in(listing: str) -> set[int]:
    """Return the members of a kernel list such as `0,3-9`."""
    spans = re.findall(r"(\d{1,5})(?:-(\d{1,5}))?", listing)
    return {number for first, last in spans for number in range(int(first), int(last or first) + 1)}


def _by_folder(files: Mapping[str, str], prefix: str) -> dict[str, dict[str, str]]:
    folders: dict[str, dict[str, str]] = defaultdict(dict)
    for path, text in files.items():
        if path.startswith(prefix):
            folder, _, rest = path.removeprefix(prefix).partition("/")
            folders[folder][rest] = text
    return folders


def _hca(name: str, files: Mapping[str, str]) -> Hca:
    slot = re.search(r"^PCI_SLOT_NAME=(\S+)", files.get("device/uevent", ""), re.MULTILINE)
    driver = re.search(r"^DRIVER=(\S+)", files.get("device/uevent", ""), re.MULTILINE)
    cpus = files.get("device/local_cpulist", "")
    return Hca(
        name=name,
        pci=slot[1].lower() if slot else None,
        guid=files.get("node_guid") or None,
        firmware=files.get("fw_ver") or None,
        numa_node=_integer(files.get("device/numa_node")),
        cpus=cpus if re.fullmatch(r"\d+(?:[-,]\d+)*", cpus) else None,
        ports={int(n): _link(own) for n, own in _by_folder(files, "ports/").items() if n.isdecimal()},
        is_virtual_function="device/physfn/uevent" in files,
        kernel_driver=driver[1] if driver else None,
    )


def _link(files: Mapping[str, str]) -> Link:
    rate = re.match(r"(\d+(?:\.\d+)?) Gb/sec", files.get("rate", ""))
    gids = [_gid(path[5:], files) for path in files if path.startswith("gids/") and path[5:].isdecimal()]
    return Link(
        state=files.get("state", "").partition(": ")[2],
        physical_state=files.get("phys_state", "").partition(": ")[2],
        rate_gbps=float(rate[1]) if rate else None,
        rate=files.get("rate", ""),
        link_layer={"InfiniBand": "infiniband", "Ethernet": "roce"}.get(
            files.get("link_layer", ""), "unknown"
        ),
        gids=tuple(filter(None, gids)),
        partition_keys=tuple(sorted({key for path, key in files.items() if path.startswith("pkeys/")})),
        sm_lid=files.get("sm_lid"),
    )


def _gid(index: str, files: Mapping[str, str]) -> Gid | None:
    try:
        address = socket.inet_pton(socket.AF_INET6, files[f"gids/{index}"])
    except (OSError, ValueError):
        return None
    return Gid(
        index=int(index),
        ipv4=socket.inet_ntoa(address[12:]) if address.startswith(_IPV4_MAPPED) else None,
        routable=int.from_bytes(address[:2], "big") & 0xFFC0 != _LINK_LOCAL,
        roce_v2=files.get(f"gid_attrs/types/{index}") == "RoCE v2",
        netdev=files.get(f"gid_attrs/ndevs/{index}"),
    )


def _integer(text: str | None) -> int | None:
    """The kernel's -1 means unknown, and gives None too."""
    return int(text) if text and text.isdecimal() else None
