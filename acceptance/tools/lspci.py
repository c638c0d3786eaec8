"""`lspci -vvv`: the PCI tree, with each link's speed and width, and ACS."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

from acceptance.core.errors import ParseError
from acceptance.tools.values import integer, number, pci_address, shown, unreadable, whole_lines


@dataclass(frozen=True)
class Link:
    """A virtual function has no link of its own, and neither value."""

    speed_gt_s: float | None
    lanes: int | None
    downgraded: bool  # lspci's word, which it also uses for idle GPUs and for bridges above slower devices


@dataclass(frozen=True)
class Device:
    address: str
    device_class: str
    name: str
    parent: str | None  # the bridge above it, if that is listed
    secondary_bus: int | None
    port_type: str | None  # "Endpoint", "Root Port", "Upstream Port" and so on
    numa_node: int | None
    iommu_group: int | None
    slot: str | None
    driver: str | None
    link_capability: Link | None
    link_status: Link | None
    acs_control: dict[str, bool] | None  # None without the capability, or without the right to read it
    correctable_errors: tuple[str, ...] | None  # AER status bits that are set
    uncorrectable_errors: tuple[str, ...] | None
    capabilities_denied: bool


@dataclass(frozen=True)
class PciTree:
    devices: tuple[Device, ...]
    gaps: tuple[str, ...]


_HEADING = re.compile(r"((?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]) ([^:]{1,80}): (.+)")
_NOTE = r"(?: \((?:ok|downgraded|strange|overdriven)\))?"
_LINK = re.compile(
    rf"(?:Port #\d+, )?Speed (?:([\d.]{{1,5}})GT/s|unknown){_NOTE}, Width x(\d{{1,2}}){_NOTE}(?:,|$)"
)
_FLAG = re.compile(r"([\w/]+)([+-])")
# A device has one of each. A second means that the next device's heading was lost.
_SINGLE = ("NUMA node", "LnkCap", "LnkSta", "ACSCtl", "Kernel driver in use")


@lru_cache(maxsize=16)  # nodes of one build print the same, and then share one value
def parse(text: str) -> PciTree:
    lines, gaps = whole_lines(text, last="Kernel (driver in use|modules): .+")
    blocks: list[tuple[re.Match[str], dict[str, str]]] = []
    fields: dict[str, str] = {}
    key = ""
    for line in lines:
        if match := _HEADING.fullmatch(line):
            blocks.append((match, fields := {}))
        elif ": " in line:
            key, _, value = line.partition(": ")
            if key == "Capabilities" and (match := re.search(r"Express (?:\(v\d\) )?([\w /-]*\w)", value)):
                fields.setdefault("Express", match[1])
            if key in _SINGLE and key in fields:
                gaps.append(f"{shown(line)} follows no heading of its own")
                fields = {}
            fields.setdefault(key, value)
        elif key in ("CESta", "UESta") and key in fields and all(map(_FLAG.fullmatch, line.split())):
            fields[key] += f" {line}"  # newer releases wrap these lists
    if not blocks:
        raise ParseError("no device of lspci was found")

    devices = [_device(heading, fields) for heading, fields in blocks]
    if denied := sum(device.capabilities_denied for device in devices):
        gaps.append(f"the links and ACS of {denied} devices were not readable; run lspci as root")
    for device, (_, fields) in zip(devices, blocks, strict=True):
        if device.link_capability and not device.link_status:
            gaps.append(f"{device.address} lacks its link status")
        if "ACSCap" in fields and not device.acs_control:
            gaps.append(f"{device.address} lacks its ACS settings")
    # A bridge that leads nowhere has secondary bus 0.
    bridges = {f"{d.address[:-8]}:{d.secondary_bus:02x}": d.address for d in devices if d.secondary_bus}
    return PciTree(tuple(replace(d, parent=bridges.get(d.address[:-5])) for d in devices), tuple(gaps))


def _device(heading: re.Match[str], fields: dict[str, str]) -> Device:
    secondary = re.search(r"secondary=([0-9a-f]{2}),", fields.get("Bus", ""))
    return Device(
        address=pci_address(heading[1]),
        device_class=re.sub(r" \[[0-9a-f]{4}\]$", "", heading[2]),
        name=heading[3].partition(" (prog-if")[0],
        parent=None,
        secondary_bus=int(secondary[1], 16) if secondary else None,
        port_type=fields.get("Express"),
        numa_node=integer(fields.get("NUMA node")),
        iommu_group=integer(fields.get("IOMMU group")),
        slot=fields.get("Physical Slot"),
        driver=fields.get("Kernel driver in use"),
        link_capability=_link(fields.get("LnkCap")),
        link_status=_link(fields.get("LnkSta")),
        acs_control=_flags(fields.get("ACSCtl")),
        correctable_errors=_raised(fields.get("CESta")),
        uncorrectable_errors=_raised(fields.get("UESta")),
        capabilities_denied=fields.get("Capabilities") == "<access denied>",
    )


def _link(text: str | None) -> Link | None:
    if text is None:
        return None
    if not (match := _LINK.match(text)):
        raise ParseError(f"{unreadable(text)} as a link's speed and width")
    return Link(number(match[1]), int(match[2]) or None, downgraded="(downgraded)" in match[0])


def _flags(text: str | None) -> dict[str, bool] | None:
    if text is None:
        return None
    flags = [_FLAG.fullmatch(flag) for flag in text.split()]
    if not all(flags):
        raise ParseError(f"{unreadable(text)} as a list of flags")
    return {flag[1]: flag[2] == "+" for flag in flags if flag}


def _raised(text: str | None) -> tuple[str, ...] | None:
    flags = _flags(text)
    return None if flags is None else tuple(name for name, raised in flags.items() if raised)
