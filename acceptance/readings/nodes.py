"""Nodes and their GPUs as the checks see them: the design beside what the record holds.

Reading a fact that the record lacks raises `NoEvidence` with the reason.
"""

import json
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, cast

from acceptance.core.errors import ParseError
from acceptance.core.evidence import Evidence
from acceptance.core.hostnames import short
from acceptance.core.subject import Subject
from acceptance.hardware import profiles
from acceptance.hardware.gpu_vendor import GpuVendor
from acceptance.hardware.gpus import LISTING, Gpu, GpuListing
from acceptance.readings.counters import files_in
from acceptance.readings.derived import derived
from acceptance.readings.distances import with_hcas
from acceptance.readings.gaps import NoEvidence, failure, needs_root
from acceptance.readings.pci import PcieLink, PciTree
from acceptance.readings.ports import Port as Port
from acceptance.readings.sysfs import Sysfs
from acceptance.site import design
from acceptance.store.record import Record
from acceptance.tools import ip, lspci, perftest_command, topo

T = TypeVar("T")

BROUGHT = "brought"
"""The label of the `setup` evidence that ends the bringing of tools. It has each program's checksum."""


class Node:
    def __init__(self, intended: design.Node, record: Record) -> None:
        self.name = intended.name
        self.build = intended.build
        self.rack = intended.rack
        self.leaf_group = intended.leaf_group
        self.subject = Subject(self.name)
        self.node = self
        self.ports = [Port(self, rail) for rail in self.build.rails]
        self.gpus = [GpuSlot(self, index) for index in range(self.build.gpu_count)]
        self._record = record
        self._remembered: dict[Hashable, Any] = {}

    def designed_as(self, intended: design.Node) -> "Node":
        """Return a view of the same evidence under another design."""
        return Node(intended, self._record)

    def history(self, kind: str) -> list[Evidence]:
        return self._record.of_node(self.name, kind)

    def latest(self, kind: str) -> Evidence:
        if found := self.history(kind):
            return found[-1]
        if kind != "probe":
            self.require_present()
        raise NoEvidence("not-measured", f"the record holds no {kind} evidence from {self.name}")

    def require_present(self) -> None:
        """Raise if the node could not be reached, or was lost or found busy, at the last attempt."""
        for kind in ("probe", "setup", "claim"):
            for evidence in self.history(kind)[-1:]:
                if problem := failure(evidence, "the probe"):
                    if BROUGHT in evidence.labels:
                        raise NoEvidence("missing-tool", f"{self.name}: {evidence.stderr}")
                    raise NoEvidence(
                        "host-setup" if problem.kind == "tool-error" else problem.kind, problem.reason
                    )

    def read(self, kind: str, parse: Callable[[str], T], tool: str = "the probe") -> T:
        # A hall's checks come here millions of times, and nearly always for what is already parsed.
        if (found := self._record.of_node(self.name, kind)) and found[-1].id in self._remembered:
            known: T = self._remembered[found[-1].id]
            return known
        return self.parsed(self.latest(kind), parse, tool)

    def parsed(self, evidence: Evidence, parse: Callable[[str], T], tool: str) -> T:
        if evidence.id not in self._remembered:
            if problem := failure(evidence, tool):
                raise NoEvidence(problem.kind, problem.reason, evidence=[evidence.id])
            try:
                self._remembered[evidence.id] = parse(evidence.stdout)
            except (ParseError, ValueError) as error:
                reason = " ".join(str(error).split())[:300]
                reason = f"cannot read the output of {tool} on {self.name}: {reason}"
                raise NoEvidence("tool-error", reason, evidence=[evidence.id]) from None
        return cast(T, self._remembered[evidence.id])

    def remembered(self, key: Hashable, work_out: Callable[[], T]) -> T:
        """Cache what all of a node's ports or GPUs ask. The key must change when the evidence does."""
        if key not in self._remembered:
            self._remembered[key] = work_out()
        return cast(T, self._remembered[key])

    def remember(self, number: int, value: object) -> None:
        """Note what another process has parsed from the evidence of that number."""
        self._remembered[number] = value

    def forget(self) -> None:
        """Free what was parsed. What is `derived` from that goes with `Record.forget`."""
        self._remembered.clear()

    @derived
    def _programs(self) -> dict[str, str | None]:
        return cast(dict[str, str | None], self.read("programs", json.loads)["programs"])

    def program(self, name: str) -> str:
        if path := self._programs.get(name):
            return str(path)
        raise NoEvidence("missing-tool", f"{name} is not installed on {self.name}, or not on its PATH")

    def has_program(self, name: str) -> bool:
        return bool(self._programs.get(name))

    def may_have(self, name: str) -> bool:
        """Return whether it has the program, and False where `has_program` would raise."""
        with suppress(NoEvidence):
            return bool(self.history("programs")) and self.has_program(name)
        return False

    def can_use(self, prefix: str) -> bool:
        """Return whether this user can open a device whose path starts so."""
        devices = self.read("programs", json.loads)["devices"]
        return any(usable for path, usable in devices.items() if path.startswith(prefix))

    @property
    def greeting(self) -> dict[str, Any]:
        """Return the probe's greeting on the last connection that worked."""
        for evidence in reversed(self.history("probe")):
            if evidence.succeeded:
                with suppress(ValueError):  # which the run's account names
                    return dict(json.loads(evidence.stdout))
        return {}

    @property
    def is_altered(self) -> bool:
        """Return whether the probe was pointed away from the machine's own files, clock or NVML."""
        seen = self.greeting
        return bool(seen) and (seen["root"], seen["clock_speed"], seen["nvml_module"]) != ("/", 1, None)

    @property
    def calls_itself(self) -> str | None:
        """Return its host name without the domain, if that was read."""
        with suppress(NoEvidence):
            return short(self.sysfs.hostname)
        return None

    @derived
    def sysfs(self) -> Sysfs:
        return self.read("sysfs", _sysfs_in)

    @property
    def gpu_vendor(self) -> GpuVendor:
        """The design names it. Where that has no GPUs, it is the one that the survey found."""
        if not self.gpus:
            for listing in self.history(LISTING)[-1:]:
                return profiles.gpu_vendor_named(listing.labels.get("vendor"))
            with suppress(NoEvidence):
                return next(filter(self.sysfs.shows_gpus_of, profiles.GPU_VENDORS), profiles.DEFAULT_VENDOR)
        return profiles.gpu_vendor(self.build.gpus)

    @derived
    def gpu_listing(self) -> GpuListing:
        vendor = self.gpu_vendor
        return self.read(LISTING, vendor.read_listing, vendor.listing_source)

    nvml = gpu_listing
    """Sites' checks know it by this name."""

    @property
    def gpudirect_path(self) -> str | None:
        """Return the way by which its HCAs reach GPU memory, if they have one."""
        vendor, files = self.gpu_vendor, self.sysfs.files
        if vendor.has_peer_memory(files):
            return "the peer memory module"
        return "DMA-BUF" if vendor.has_dmabuf(files) else None

    @derived
    def topology(self) -> topo.Topology:
        vendor = self.gpu_vendor
        shown = self.read("topo", vendor.read_topology, " ".join(vendor.topology_command))
        if shown.shows_nics:
            return shown
        key = "with HCAs", self.latest("topo").id, self.latest("sysfs").id
        return self.remembered(key, lambda: with_hcas(shown, self.sysfs))

    @property
    def addresses(self) -> tuple[ip.Address, ...]:
        return self.read("addresses", ip.parse, "ip")

    @derived
    def perftest(self) -> perftest_command.Build:
        # Both options exit 1 when all is well.
        texts = self.latest("perftest-version").stdout, self.latest("perftest-help").stdout
        return self.remembered(texts, lambda: perftest_command.Build.read(*texts))

    @derived
    def pci(self) -> PciTree:
        return self.read("pci", lambda text: PciTree({**self.sysfs.files, **files_in(text)}))

    @property
    def pci_devices(self) -> list[str]:
        """Return the addresses of its GPUs and its rails' HCAs."""
        found = [port.found.pci for port in self.ports if port.found]
        return list(filter(None, found + ([gpu.pci for gpu in self.gpu_listing.gpus] if self.gpus else [])))

    @property
    def iommu_mode(self) -> str:
        return " and ".join(sorted(set(map(self.pci.iommu_mode, self.pci_devices))))

    @property
    def nvlink_domain(self) -> str:
        return " and ".join(sorted({gpu.fabric.domain for gpu in self.gpu_listing.gpus if gpu.fabric}))

    @property
    def wanted_link(self) -> PcieLink | None:
        """Return the link of a GPU or an HCA as designed.

        A virtual machine is shown whatever its host likes.
        """
        pcie = self.build.host.pcie
        return PcieLink(pcie.generation, pcie.lanes) if pcie and not self.sysfs.is_virtual else None

    def acs_redirects(self, bridge: str) -> bool:
        """`SrcValid` alone is harmless, so only the redirection bits count."""
        control = self.acs_control(bridge)
        return any(control.get(bit) for bit in ("ReqRedir", "CmpltRedir", "TransBlk", "EgressCtrl"))

    def acs_control(self, bridge: str) -> dict[str, bool]:
        """Return each bit by lspci's name for it, or none where the bridge has no ACS."""
        listing = self.read("lspci", lspci.parse, "lspci")
        devices = {device.address: device for device in listing.devices}
        if bridge not in devices:
            raise NoEvidence("tool-error", f"lspci on {self.name} does not list {bridge}")
        if devices[bridge].capabilities_denied:
            problem = needs_root(self.latest("lspci"), "lspci")
            raise NoEvidence(problem.kind, problem.reason)
        # A bridge may have no ACS at all, so only a whole listing can show that it is off.
        damage = [gap for gap in listing.gaps if gap.startswith(bridge) or gap.split()[0] not in devices]
        if damage and not devices[bridge].acs_control:
            raise NoEvidence("tool-error", f"the output of lspci on {self.name} is damaged: {damage[0]}")
        return devices[bridge].acs_control or {}

    def require_all_gpus(self) -> None:
        """GPUs are numbered by position, so one that is missing makes every number after it wrong."""
        if not self._has_all_gpus:
            raise NoEvidence("blocked", f"{self.name} does not have its {self.build.gpu_count} working GPUs")

    @derived
    def _has_all_gpus(self) -> bool:
        if self.history(LISTING):
            return len(self.gpu_listing.gpus) == len(self.gpu_listing.working) == self.build.gpu_count
        return len(self.topology.gpus) == self.build.gpu_count


def _sysfs_in(text: str) -> Sysfs:
    return Sysfs(files_in(text))


@dataclass(frozen=True, eq=False)
class GpuSlot:
    node: Node
    index: int

    @cached_property
    def subject(self) -> Subject:
        return Subject(self.node.name, gpu=self.index)

    @property
    def name(self) -> str:
        """The topology calls it this."""
        return f"GPU{self.index}"

    @derived
    def device(self) -> Gpu:
        self.node.require_all_gpus()
        return self.node.gpu_listing.gpus[self.index]

    @property
    def rail(self) -> int | None:
        return next((port.rail.id for port in self.node.ports if port.rail.gpu == self.index), None)

    @property
    def wanted_link(self) -> PcieLink:
        device = self.device
        if link := self.node.wanted_link:
            return link
        if not device.pcie_max_generation or not device.pcie_max_lanes:
            raise NoEvidence(
                "tool-error", f"{self.node.name} does not show what the link of GPU {self.index} can do"
            )
        return PcieLink(device.pcie_max_generation, device.pcie_max_lanes)

    @derived
    def links(self) -> dict[str, str]:
        """Return its link to each other GPU."""
        self.node.require_all_gpus()
        topology, name = self.node.topology, self.name
        if len(topology.gpus) != self.node.build.gpu_count or name not in topology.gpus:
            raise NoEvidence(
                "tool-error",
                f"{self.node.gpu_vendor.program} on {self.node.name} shows {len(topology.gpus)} GPUs",
            )
        if topo.UNKNOWN in (own := topology.links[name]).values():
            reason = f"{self.node.gpu_vendor.program} on {self.node.name} cannot tell how its GPUs are linked"
            raise NoEvidence("tool-error", reason)
        return {other: own[other] for other in topology.gpus if other != name}
