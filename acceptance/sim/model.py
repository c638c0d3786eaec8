"""The model behind the simulated tools: ports, leaves and spines, with seeded noise.

It imports only the standard library, since every stand-in loads it.
"""

import math
from collections.abc import Collection, Iterator
from itertools import repeat
from random import Random
from typing import NamedTuple

from acceptance.sim import hardware
from acceptance.sim.faults import Fault, read_fault
from acceptance.sim.live import Live
from acceptance.sim.machines import machine_of
from acceptance.sim.machines.nics import nic_named

# Shares of line rate, as public captures of H100 nodes show them.
_EFFICIENCY = {"infiniband": 0.98, "roce": 0.96}
_HALF_SPEED_BYTES = 32 * 2**20
_DETOUR_SHARE = 0.45  # of GPUDirect through the CPU
_NARROW_PCIE_GBPS = 212.0
_SLOW_WAKE_US = 6.0
_SLOW_GPUS = ("hot-gpu", "nvlink-down", "xgmi-down")
_FADES_AFTER_S = 350
_UNRECOVERED_SHARE = 0.5
_DIP_CHANCE, _DIP_SHARE = 0.18, 0.55


class Spec(NamedTuple):
    nodes: int = 8
    seed: int = 1
    faults: tuple[str, ...] = ()
    link_layer: str = "infiniband"
    noise: float = 0.003
    """The standard deviation of a bandwidth sample, as a share of it."""
    noise_kind: str = "gaussian"
    """Or `student-t`, with 3 degrees of freedom, or `ar1`, with a correlation of 0.8."""
    spread: float = 0.002
    """The standard deviation between healthy ports."""
    headroom: float = 1.0
    """Under 1, ports run that much under their usual rate, so that line rate does not clip large noise."""
    perftest_cuda: bool = True
    nccl_tests: str = "2.19.6"
    network: int = 0x7F400000
    """The loopback address after which the nodes' own follow."""
    clock_speed: float = 2000.0
    replaced: tuple[str, ...] = ()
    """A node or a port, such as `node03/rail2`, once for each time that its part was exchanged."""
    quirks: tuple[str, ...] = ()
    """Of `quirks.QUIRKS`."""
    platform: str = "dgx-h100"


class Hca(NamedTuple):
    name: str
    pci: str
    rail: int | None
    numa: int
    beside: int | None = None
    """The GPU on whose PCIe switch it sits."""


class Model:
    def __init__(self, spec: Spec, live: Live | None = None) -> None:
        self.spec = spec
        self.live = live or Live()
        self.cut = self.live.cut
        self.names = [f"node{number:02d}" for number in range(1, spec.nodes + 1)]
        self.machine = machine = machine_of(spec.platform)
        self.gpus = machine.gpus
        quirks = (text.partition(":") for text in reversed((*spec.quirks, *machine.quirks)))
        self._quirks = {name: value or name for name, _, value in quirks}
        self._hcas: dict[str | None, list[Hca]] = {}
        self.nic = nic_named(self.quirk("nic") or machine.nic, spec.link_layer)
        split = 2 if self.quirk("two-ports") else 1
        self.rails = range(self.gpus * machine.ports_per_gpu * split)
        """A GPU's second rail is the other port of the same card."""
        self.rail_gbps = machine.rail_gbps // split
        self._faults: dict[tuple[str, str | None], list[Fault]] = {}
        for fault in map(read_fault, spec.faults):
            if fault.kind in ("far-hca", "pcie-narrow") and fault.rail:  # of the card, by whichever port
                fault = fault._replace(rail=fault.rail % self.gpus)
            self._faults.setdefault((fault.kind, fault.node), []).append(fault)

    def fault(
        self, kind: str, node: str | None, rail: int | None = None, gpu: int | None = None
    ) -> Fault | None:
        for fault in self.faults(kind, node):
            if rail in (None, fault.rail, fault.other_rail) and gpu in (None, fault.gpu):
                return fault
        return None

    def faults(self, kind: str, node: str | None) -> list[Fault]:
        return self._faults.get((kind, node), [])

    def quirk(self, name: str) -> str | None:
        """Return its value, or its name where it takes none. None means that the cluster lacks it."""
        return self._quirks.get(name)

    def has_tool_fault(self, kind: str, node: str, program: str) -> bool:
        if kind == "missing-tool" and self.quirk("no-nccl-tests") and program.endswith(("_perf", "mpirun")):
            return True
        return any(fault.amount == program for fault in self.faults(kind, node))

    def random(self, *key: object) -> Random:
        return Random(repr((self.spec.seed, *key)))

    def address(self, node: str) -> str:
        return ".".join(map(str, (self.spec.network + hardware.number_of(node)).to_bytes(4, "big")))

    def node_at(self, address: str) -> str | None:
        octets = [int(octet) % 256 for octet in address.split(".") if octet.isdigit()]
        number = int.from_bytes(bytes(octets), "big") - self.spec.network
        return self.names[number - 1] if 0 < number <= len(self.names) else None

    def leaf_group(self, node: str) -> int:
        return (int(node[4:]) - 1) // hardware.NODES_PER_LEAF

    def plane_of(self, rail: int) -> int:
        return rail // self.gpus % self.machine.planes

    def plane_at(self, node: str, rail: int) -> int:
        """The plane that the port's cable really goes to."""
        return self.plane_of(self.cabled_to(node, rail))

    def subnet_manager(self, plane: int) -> tuple[str, int]:
        node, rail = hardware.SUBNET_MANAGER
        return node, rail + plane * self.gpus

    def hcas(self, node: str) -> list[Hca]:
        """In PCI order, which is how the driver numbers them."""
        key = node if self.faults("name-drift", node) or self.faults("far-hca", node) else None
        if key not in self._hcas:
            self._hcas[key] = self._placed_hcas(node)
        return list(self._hcas[key])

    def _placed_hcas(self, node: str) -> list[Hca]:
        own = self.gpus * self.machine.ports_per_gpu
        slots: list[tuple[str, int | None]] = [(self.machine.rail_slot(r), r) for r in self.rails[:own]]
        slots += [(pci, None) for pci in self.machine.storage_slots]
        if self.fault("name-drift", node):
            slots.append((hardware.slot(0x30), None))  # an extra card renumbers every one after it
        placed = [(pci, rail, rail and rail % self.gpus) for pci, rail in sorted(slots)]
        # These come last, so that the others keep the names of the platform.
        placed += [(self.machine.rail_slot(r), r, r % self.gpus) for r in self.rails[own:]]
        if self.quirk("storage-beside-gpu"):
            placed.append((self.machine.near_storage_slot, None, self.machine.near_storage_gpu))
        return [
            Hca(
                f"ib{hardware.path_name(pci)}"
                if self.quirk("udev-names")
                else f"{self.machine.hca_prefix or self.nic.prefix}{n}",
                pci,
                rail,
                self.machine.socket_at(pci) ^ (rail is not None and self.is_far(node, rail)),
                beside,
            )
            for n, (pci, rail, beside) in enumerate(placed)
        ]

    def rail_hca(self, node: str, rail: int) -> Hca:
        return next(hca for hca in self.hcas(node) if hca.rail == rail)

    def guid(self, node: str, hca: Hca) -> int:
        exchanges = self.spec.replaced.count(f"{node}/rail{hca.rail}") + self.spec.replaced.count(node)
        return (
            0xA088C203 << 32
            | exchanges << 28
            | int(node[4:]) << 12
            | (int(hca.pci[5:7], 16) + 4 * int(hca.pci[:4], 16)) % 256 << 4
            | int(hca.pci[-1])
        )

    def is_up(self, node: str, rail: int | None) -> bool:
        return rail is None or not (self.fault("port-down", node, rail) or f"{node}/{rail}" in self.cut)

    def cabled_to(self, node: str, rail: int) -> int:
        """The rail whose leaf the port's cable really goes to."""
        swap = self.fault("swapped-cables", node, rail)
        return (swap.rail or 0) + (swap.other_rail or 0) - rail if swap else rail

    def leaf_of(self, node: str, rail: int) -> tuple[int, int]:
        return self.leaf_group(node), self.cabled_to(node, rail)

    @property
    def uplinks(self) -> int:
        """Of each leaf: one for each node, and as many to both spines."""
        return 2 * math.ceil(min(len(self.names), hardware.NODES_PER_LEAF) / 2)

    def working_uplinks(self, group: int, rail: int) -> list[int]:
        """Of a leaf, by its ports."""
        is_pulled = group == 0 and self.fault("missing-uplink", None, rail) is not None
        ports = range(hardware.FIRST_UPLINK + is_pulled, hardware.FIRST_UPLINK + self.uplinks)
        return [port for port in ports if f"{hardware.leaf_name(group, rail)}/{port}" not in self.cut]

    def uplink_share(self, node: str, rail: int) -> float:
        """What is left to each port of a leaf when all of them send through the spines."""
        group, leaf_rail = self.leaf_of(node, rail)
        share = min(
            len(self.working_uplinks(group, leaf_rail)) / min(len(self.names), hardware.NODES_PER_LEAF), 1
        )
        return share * (slow.share_left if (slow := self.fault("slow-uplinks", None, leaf_rail)) else 1)

    def is_far(self, node: str, rail: int) -> bool:
        return self.fault("far-hca", node, rail % self.gpus) is not None

    def port_gbps(self, node: str, rail: int, from_gpu: bool = True) -> float:
        spec = self.spec
        rate = self.rail_gbps * _EFFICIENCY[spec.link_layer] * spec.headroom
        rate *= 1 + self.random("port", node, rail).gauss(0, spec.spread)
        for fault in filter(None, (self.fault("slow-port", node, rail), self.fault("slow-rail", None, rail))):
            rate *= fault.share_left
        for fault in self.faults("slow-plane", None):
            rate *= fault.share_left if fault.part == f"plane{self.plane_at(node, rail)}" else 1
        if self.fault("no-recovery", node, rail) and f"{node}/{rail}" in self.live.link_downs:
            rate *= _UNRECOVERED_SHARE
        if self.fault("wrong-rate", node, rail):
            rate /= 2
        gpu = rail % self.gpus
        if self.fault("pcie-narrow", node, gpu) or (from_gpu and self.fault("pcie-narrow", node, gpu=gpu)):
            rate = min(rate, _NARROW_PCIE_GBPS * self.rail_gbps / self.machine.rail_gbps)
        is_detour = self.is_far(node, rail) or self.fault("acs-on", node)
        return rate * (_DETOUR_SHARE if from_gpu and is_detour else 1)

    def together_share(self, node: str, rail: int, loaded: Collection[int]) -> float:
        """What is left to a port while those rails of its node are loaded."""
        fault = self.fault("shared-path", node, rail)
        return fault.share_left if fault and {fault.rail, fault.other_rail} <= {rail, *loaded} else 1

    def driver(self, node: str) -> str:
        return "565.57.01" if self.fault("version-drift", node) else "570.124.06"

    def nvlinks(self, node: str, gpu: int) -> int:
        return self.machine.gpu.links - (2 if self.fault("nvlink-down", node, gpu=gpu) else 0)

    def sm_mhz(self, node: str, gpu: int) -> int:
        """Under load."""
        caps = (self.live.locked_mhz, self.live.application_mhz)
        return min(each.get(f"{node}/{gpu}", self.machine.gpu.mhz[1]) for each in caps)

    def path_gbps(self, ports: list[tuple[str, int]], from_gpu: bool) -> float:
        """Traffic runs at the pace of its slowest port."""
        rate = min(self.port_gbps(node, rail, from_gpu) for node, rail in ports)
        senders = ports[:1] if len(ports) == 2 and ports[0][1] != ports[1][1] else []
        if self.cut:  # an uplink that is switched off carries nothing in either direction
            leaves = {self.leaf_of(*port): port for port in ports}
            is_crossing = senders or len({group for group, _ in leaves}) > 1
            short = {cable.partition("/")[0] for cable in self.cut} if is_crossing else set()
            senders += [port for leaf, port in leaves.items() if hardware.leaf_name(*leaf) in short]
        return rate * min((self.uplink_share(*port) for port in senders), default=1)

    def bandwidth_gbps(self, ports: list[tuple[str, int]], from_gpu: bool, attempt: int) -> Iterator[float]:
        """Without end, one sample for each interval."""
        random = self.random("bandwidth", ports, attempt)
        rate = self.path_gbps(ports, from_gpu)
        jittery = any(self.fault("jittery-port", node, rail) for node, rail in ports)
        fades = any(self.fault("fading-port", node, rail) for node, rail in ports)
        for second, deviation in enumerate(self._noise(random)):
            dip = _DIP_SHARE if jittery and random.random() < _DIP_CHANCE else 1
            dip *= 0.8 if fades and second > _FADES_AFTER_S else 1
            yield min(max(rate * dip * (1 + deviation), 0), self.rail_gbps)

    def latency_us(self, ports: list[tuple[str, int]], attempt: int) -> Iterator[float]:
        random = self.random("latency", ports, attempt)
        same_leaf = len({self.leaf_of(*port) for port in ports}) == 1
        floor = (1.6 if self.spec.link_layer == "infiniband" else 2.6) + (0 if same_leaf else 0.7)
        floor += sum(self.random("cable", *port).uniform(0, 0.04) for port in ports)
        floor += sum(_SLOW_WAKE_US for port in ports if self.fault("high-latency", *port))
        while True:
            yield (
                floor
                + random.expovariate(1 / 0.04)
                + (random.uniform(1, 4) if random.random() < 0.001 else 0)
            )

    def busbw_gbyte_s(
        self, collective: str, nodes: list[str], rails: list[int], size: int, attempt: int | None
    ) -> Iterator[float]:
        """Of a collective with every GPU of these nodes, and across nodes on these rails with Ring.

        With no attempt, traffic across nodes has no noise.
        """
        slowdowns = [fault.share_left for node in nodes for fault in self.faults("slow-node", node)]
        slowdowns += [0.8 for node in nodes if any(self.fault(kind, node) for kind in _SLOW_GPUS)]
        if self.machine.switch_trays:
            slowdowns += [self.machine.nvlink_share(self, n, gpu) for n in nodes for gpu in range(self.gpus)]
        nvlink = self.machine.gpu.busbw_gbyte_s[collective] * min(slowdowns, default=1)
        nvlink *= 1 + self.random("nvlink", nodes[0]).gauss(0, self.spec.spread)
        ramp = size / (size + _HALF_SPEED_BYTES * min(math.sqrt(len(nodes)), 8))
        if self.live.locked_mhz or self.live.application_mhz:  # every rank waits for the slowest
            slowest_mhz = min(self.sm_mhz(node, gpu) for node in nodes for gpu in range(self.gpus))
            ramp *= math.sqrt(slowest_mhz / self.machine.gpu.mhz[1])
        if len(nodes) == 1:
            random = self.random("collective", collective, nodes, size, attempt)
            return (nvlink * ramp * (1 + deviation) for deviation in self._noise(random))
        ranks = len(nodes) * self.gpus
        lanes = (ranks - 1) / (ranks - self.gpus) / self.gpus if collective == "alltoall" else 1
        ports = [(node, rail) for node in nodes for rail in rails]
        ramp *= min(
            (fault.share_left for node in nodes for fault in self.faults("slow-collective", node)), default=1
        )
        key = hash((attempt, size, hardware.COLLECTIVES.index(collective)))
        slowest = (
            repeat(self.path_gbps(ports, True)) if attempt is None else self.bandwidth_gbps(ports, True, key)
        )
        return (min(nvlink, 0.93 * gbps / 8 * len(rails) * lanes) * ramp for gbps in slowest)

    def _noise(self, random: Random) -> Iterator[float]:
        kind, sigma = self.spec.noise_kind, self.spec.noise
        deviation = random.gauss(0, sigma)
        while True:
            if kind == "student-t":  # scaled to the same standard deviation
                deviation = random.gauss(0, sigma) / math.sqrt(random.gammavariate(1.5, 2))
            elif kind == "ar1":
                deviation = 0.8 * deviation + random.gauss(0, sigma * 0.6)
            else:
                deviation = random.gauss(0, sigma)
            yield deviation
