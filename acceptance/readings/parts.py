"""The parts that a node shows: its CPUs, DIMMs, disks and NICs, and every serial."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from acceptance.core.parts import Part, filled
from acceptance.readings import bmc
from acceptance.readings.gaps import NoEvidence
from acceptance.readings.nodes import Node
from acceptance.readings.sysfs import HCAS
from acceptance.tools import dmidecode, lspci_names

FILES, SMBIOS, PCI_NAMES, NVME_HEALTH = "parts", "dmidecode", "pci-names", "nvme-health"
"""These are the kinds of evidence."""

_NVME, _BLOCK, _PCI = "/sys/class/nvme", "/sys/block", "/sys/bus/pci/devices"
PATTERNS = [
    *(
        f"{_NVME}/*/{name}"
        for name in ("model", "serial", "firmware_rev", "transport", "state", "nvme*/size")
    ),
    *(f"{_BLOCK}/[sv]d*/{name}" for name in ("size", "removable", "device/model", "device/rev")),
    f"{_BLOCK}/sd*/device/vpd_pg80",
    f"{_PCI}/*/physfn/class",
]
_SECTOR = 512
_VPD_HEADER = 4


def parts_of(node: Node, kind: str) -> list[Part]:
    """Return all of a node's `cpus`, `dimms`, `disks` or `nics`, or its `server` and `board`."""
    if kind == "disks":
        return list(_disks(_files(node)))
    if kind == "nics":
        return _nics(node)
    node.require_present()
    node.program(dmidecode.PROGRAM)
    return [part for part in node.read(SMBIOS, dmidecode.parse, dmidecode.PROGRAM) if part.kind == kind]


def nvme_states(node: Node) -> dict[str, str | None]:
    """Return the state of each NVMe controller that is not behind a network, or None where it is unread."""
    files = _files(node)
    return {name: files.get(f"{_NVME}/{name}/state") or None for name in _controllers(files)}


def with_serials(node: Node) -> list[Part]:
    """Return each part whose serial was read, from whichever source."""
    parts = []
    for kind in ("server", "board", "cpus", "dimms", "disks"):
        with suppress(NoEvidence):
            parts += parts_of(node, kind)
    with suppress(NoEvidence):
        parts.append(Part("server", "system", serial=filled(node.sysfs.serial)))
    with suppress(NoEvidence):
        gpus = node.gpu_listing.working if node.gpus else ()
        parts += [Part("gpus", f"GPU {gpu.index}", gpu.name, filled(gpu.serial)) for gpu in gpus]
    # A BMC may spell a DIMM's serial otherwise, and that DIMM must not count twice.
    shown = {part.kind for part in parts if part.serial} - {"server", "board"}
    parts += [part for part in bmc.parts_of(node) if part.kind not in shown]
    return [part for part in parts if part.serial]


def facts(node: Node) -> dict[str, str]:
    """Return what shows that a DIMM or a disk was taken out, exchanged or updated between two runs."""
    found = {}
    for kind in ("dimms", "disks") if node.history(FILES) else ():
        with suppress(NoEvidence):
            parts = parts_of(node, kind)
            serials = " ".join(sorted(part.serial or "" for part in parts))
            found[kind] = f"{len(parts)} with serials {hashlib.sha256(serials.encode()).hexdigest()[:8]}"
            if versions := sorted({part.firmware for part in parts if part.firmware}):
                found["disk_firmware"] = " and ".join(versions)
    return found


def _files(node: Node) -> Mapping[str, str]:
    return node.read(FILES, lambda text: dict(json.loads(text)))


def _controllers(files: Mapping[str, str]) -> list[str]:
    """One whose transport is unread stays, or it would never be checked."""
    shown = {match[1] for path in files if (match := re.match(rf"{_NVME}/(nvme\d+)/", path))}
    own = (name for name in shown if files.get(f"{_NVME}/{name}/transport", "pcie") == "pcie")
    return sorted(own, key=lambda name: int(name[4:]))


def _disks(files: Mapping[str, str]) -> Iterator[Part]:
    for name in _controllers(files):
        folder = f"{_NVME}/{name}"
        model, serial, version = (
            filled(files.get(f"{folder}/{key}")) for key in ("model", "serial", "firmware_rev")
        )
        sizes = (text for path, text in files.items() if re.fullmatch(rf"{folder}/\w+/size", path))
        yield Part("disks", name, model, serial, sum(map(_bytes, sizes)), firmware=version)
    for folder in (path.removesuffix("/size") for path in files if re.fullmatch(rf"{_BLOCK}/\w+/size", path)):
        # A BMC's virtual drives are removable, or empty.
        if (size := _bytes(files[f"{folder}/size"])) and files.get(f"{folder}/removable") != "1":
            model, version = (filled(files.get(f"{folder}/device/{key}")) for key in ("model", "rev"))
            serial = filled(files.get(f"{folder}/device/vpd_pg80", "")[_VPD_HEADER:].strip("\0"))
            yield Part("disks", folder.rpartition("/")[2], model, serial, size, firmware=version)


def _bytes(sectors: str) -> int:
    return int(sectors) * _SECTOR if sectors.isdecimal() else 0


def _nics(node: Node) -> list[Part]:
    """A card is all the functions of one PCI device, less the virtual ones."""
    node.require_present()
    node.program("lspci")
    files, cards = _files(node), dict[str, Part]()
    hcas = {hca.pci: hca for hca in node.sysfs.hcas.values()}
    for address, name in sorted(node.read(PCI_NAMES, lspci_names.network_devices, "lspci").items()):
        if f"{_PCI}/{address}/physfn/class" not in files:
            hca, place = hcas.get(address), address.rpartition(".")[0]
            board = node.sysfs.files.get(f"{HCAS}/{hca.name}/board_id") if hca else None
            model = " ".join(filter(None, (name, board)))
            cards.setdefault(place, Part("nics", place, model, firmware=hca.firmware if hca else None))
    return list(cards.values())
