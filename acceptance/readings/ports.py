"""A node's rail ports as the checks see them: the design beside what the record holds.

Reading a fact that the record lacks raises `NoEvidence` with the reason.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from acceptance.core.subject import Subject
from acceptance.core.wording import listed
from acceptance.hardware.nic_driver import NicDriver, QosTool
from acceptance.readings.derived import derived
from acceptance.readings.gaps import NoEvidence
from acceptance.readings.sysfs import HCAS, Gid, Hca, Link
from acceptance.site.platform import Rail
from acceptance.tools import ibv_devinfo

if TYPE_CHECKING:
    from acceptance.readings.nodes import GpuSlot, Node


@dataclass(frozen=True, eq=False)
class Port:
    """Where one rail leaves one node."""

    node: "Node"
    rail: Rail

    @cached_property
    def subject(self) -> Subject:
        return Subject(self.node.name, self.rail.id)

    @property
    def wanted(self) -> str:
        return f"{self.rail.pci or self.rail.hca} port {self.rail.port}"

    @derived
    def found(self) -> Hca | None:
        return self.node.sysfs.hca_at(self.rail.pci, self.rail.hca, self.rail.port)

    @derived
    def hca(self) -> Hca:
        if hca := self.found:
            return hca
        raise NoEvidence("blocked", f"{self.node.name} has no {self.wanted}")

    @property
    def driver(self) -> NicDriver:
        return self.hca.driver

    def unsupported(self, what: str) -> str:
        """Return the words for something that the profile of this port's driver cannot read."""
        driver = self.hca.kernel_driver
        whose = f"the driver {driver}" if driver else "a device that shows no driver"
        return f"{what}, which the harness cannot read for {whose}"

    @property
    def why_no_error_rates(self) -> str:
        tool = self.driver.link_tool
        return tool.needs if tool else f"not checked: {self.unsupported('the error rates of the link')}"

    @property
    def qos_tool(self) -> QosTool:
        _ = self.active_link
        if tool := self.driver.qos_tool:
            return tool
        raise NoEvidence("missing-tool", f"not checked: {self.unsupported('the QoS settings')}")

    @property
    def refusal(self) -> str | None:
        """Return why this port is not measured at all."""
        hca = self.found
        return f"{hca.name} is {hca.driver.refusal}" if hca and hca.driver.refusal else None

    def require_supported(self) -> None:
        if self.refusal:
            raise NoEvidence("unsupported-nic", self.refusal)

    def require_readable_optic(self) -> None:
        if self.active_link.link_layer != "roce" and not self.driver.link_tool:
            raise NoEvidence("missing-tool", f"not checked: {self.unsupported('the optic')}")

    def require_pause_counters(self) -> None:
        _ = self.active_link
        if not self.driver.pause_counters:
            raise NoEvidence("tool-error", f"not checked: {self.unsupported('pauses and congestion')}")

    def require_its_own(self) -> None:
        """One rail may go by a name and another by an address, so the inventory alone cannot tell."""
        hca, number = self.hca, self.rail.port
        rails = [p.rail.id for p in self.node.ports if p.found is hca and p.rail.port == number]
        if len(rails) > 1:
            place = f"{hca.name} port {number} on {self.node.name}"
            raise NoEvidence("shared-port", f"rails {listed(rails)} are the same port, {place}")

    @property
    def pci(self) -> str:
        if address := self.hca.pci:
            return address
        raise NoEvidence("tool-error", f"{self.hca.name} on {self.node.name} has no PCI address")

    @property
    def folder(self) -> str:
        """Return its folder in sysfs."""
        return f"{HCAS}/{self.hca.name}/ports/{self.rail.port}"

    @derived
    def link(self) -> Link:
        return self.hca.ports[self.rail.port]

    @derived
    def active_link(self) -> Link:
        """A port that is down still shows a rate, so nothing more is read from one."""
        self.require_supported()
        if (link := self.link).state != "ACTIVE":
            raise NoEvidence(
                "blocked", f"{self.hca.name} on {self.node.name} is {link.state or 'unreadable'}"
            )
        return link

    @property
    def netdev(self) -> str | None:
        """Return a RoCE port's own interface, which has the first GID, and not a VLAN above it."""
        gids = self.link.gids
        return min(gids, key=lambda gid: gid.index).netdev if gids else None

    @property
    def line_rate_gbps(self) -> float | None:
        return self.rail.rate or self.active_link.rate_gbps

    @property
    def gid(self) -> Gid | None:
        """Return the RoCE v2 GID, or None on InfiniBand."""
        if self.active_link.link_layer != "roce":
            return None
        if gid := self.link.roce_gid(self.rail.netdev):
            return gid
        raise NoEvidence(
            "no-gid", f"{self.hca.name} on {self.node.name} has no RoCE v2 GID with an IP address"
        )

    @property
    def mtu_bytes(self) -> int:
        if gid := self.gid:
            mtu = self.node.sysfs.roce_mtu_bytes(gid.netdev)
        else:
            ports = self.node.read("ibv_devinfo", ibv_devinfo.parse, "ibv_devinfo").ports
            mtu = {(p.hca, p.port): p.active_mtu_bytes for p in ports}.get((self.hca.name, self.rail.port))
        if mtu is None:
            raise NoEvidence("tool-error", f"{self.node.name} does not show the MTU of {self.hca.name}")
        return mtu

    @property
    def gpu(self) -> "GpuSlot | None":
        return None if self.rail.gpu is None else self.node.gpus[self.rail.gpu]

    @property
    def hca_name(self) -> str:
        """Imported logs come without sysfs, and then the design's name has to do."""
        return self.rail.hca if self.rail.hca and not self.node.history("sysfs") else self.hca.name

    @property
    def distance(self) -> str:
        """Return the distance from the HCA to the GPU that it serves."""
        self.node.require_all_gpus()
        if distance := self.node.topology.links.get(f"GPU{self.rail.gpu}", {}).get(self.hca_name):
            return distance
        raise NoEvidence(
            "tool-error", f"{self.node.gpu_vendor.program} on {self.node.name} does not list {self.hca_name}"
        )

    @property
    def numa(self) -> tuple[str | None, int | None]:
        """Return the NUMA nodes of the GPU, and that of the HCA."""
        self.node.require_all_gpus()
        return self.node.topology.numa_affinity.get(f"GPU{self.rail.gpu}"), self.hca.numa_node
