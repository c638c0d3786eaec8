"""The design: an inventory with its platforms, ranges and overrides resolved to one entry per node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from acceptance.core.errors import InputError
from acceptance.core.hostnames import HostNames
from acceptance.core.wording import counted
from acceptance.site import hosts, netbox
from acceptance.site.cables.plan import Cable, CablePlan, read_cable_plan
from acceptance.site.cables.unused import UnusedRow
from acceptance.site.delivery_note import DeliveryNote, read_delivery_note
from acceptance.site.document import Contradiction, Document, Place, Source
from acceptance.site.domains import Domain, Tray, resolve
from acceptance.site.files import Files, Shelf
from acceptance.site.inventory import Inventory, NodeGroup
from acceptance.site.order import Order
from acceptance.site.places import Position
from acceptance.site.platform import Gpus, Host, Platform, Rail, check_rail_map
from acceptance.site.server import Scratch

Part = TypeVar("Part", Gpus, Host, Order, Rail, Scratch)


@dataclass(frozen=True)
class Build:
    """What a node is meant to be. Nodes of one build are each other's peers."""

    platform: Platform | None = field(compare=False)
    """A release may reword a shipped platform. What that means for a node is in the other fields."""
    gpus: Gpus | None
    rails: tuple[Rail, ...]
    link_layer: str | None
    mtu_bytes: int | None
    host: Host = field(default_factory=Host)
    rails_out_of_scope: int = 0
    left_out: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The reason why each device is not tested."""
    uncabled: tuple[Rail, ...] = field(default=(), compare=False)
    """The rails that `only_rails` leaves out."""
    has_own_map: bool = field(default=False, compare=False)
    """Whether the inventory, and not the platform, gives each rail its device and its GPU."""
    order: Order | None = field(default=None, compare=False)
    scratch: Scratch | None = field(default=None, compare=False)

    @property
    def name(self) -> str:
        if self.platform:
            return self.platform.name
        return f"{self.gpu_count} GPUs, {len(self.rails) + self.rails_out_of_scope} rails"

    @property
    def gpu_count(self) -> int:
        return self.gpus.count if self.gpus else 0

    @property
    def is_tray(self) -> bool:
        """Return whether its NVLinks reach other nodes."""
        return bool(self.gpus and self.gpus.count and self.gpus.nvswitch == "rack")

    @property
    def nvlink_gbps(self) -> float:
        """Return what one GPU's NVLinks carry in each direction, or zero if the design does not say."""
        return self.nvlinks * (self.gpus.link_rate or 0) if self.gpus else 0

    @property
    def nvlinks(self) -> int:
        """Return the NVLinks of each GPU. Through a switch, every one of them serves each pair of GPUs."""
        link = self.gpus.link if self.gpus and self.gpus.nvswitch else None
        return int(link[2:]) if link and link.startswith("NV") else 0


@dataclass(frozen=True)
class Node:
    name: str
    build: Build
    rack: str | None
    leaf_group: str | None
    unit: str | None = field(default=None, compare=False)
    """Its place in the rack."""
    domain: str | None = field(default=None, compare=False)
    """The name of its NVLink domain, where that spans nodes."""


@dataclass(frozen=True)
class Design:
    inventory: Inventory
    nodes: Mapping[str, Node]
    cables: tuple[Cable, ...] = ()
    unused_cable_rows: tuple[UnusedRow, ...] = ()
    domains: Mapping[str, Domain] = field(default_factory=dict)
    delivery_note: DeliveryNote = field(default_factory=DeliveryNote)
    """All the notes that the inventory names, as one."""

    @property
    def fabric_source(self) -> str:
        fabric = self.inventory.fabric
        link_layer = next(filter(None, (node.build.link_layer for node in self.nodes.values())), None)
        by_link_layer = {"infiniband": "ibnetdiscover", "roce": "lldp", None: "ibnetdiscover"}[link_layer]
        is_described = self.platforms or fabric.model_fields_set - {"link_layer", "mtu"}
        return fabric.source or ("ufm" if fabric.ufm else by_link_layer if is_described else "none")

    @property
    def platforms(self) -> list[Platform]:
        found = {node.build.name: node.build.platform for node in self.nodes.values()}
        return [platform for platform in found.values() if platform]

    def on_rails(self, ids: Sequence[int]) -> "Design":
        def narrowed(build: Build) -> Build:
            rails = tuple(rail for rail in build.rails if rail.id in ids)
            return replace(build, rails=rails, rails_out_of_scope=len(build.rails) - len(rails))

        nodes = {name: replace(node, build=narrowed(node.build)) for name, node in self.nodes.items()}
        return replace(self, nodes=nodes)

    def select(self, ranges: str, option: str = "--nodes") -> list[str]:
        """Return the nodes that the option names, in the inventory's order."""
        try:
            spelt = HostNames(self.nodes)
            wanted = {spelt.find(name) or name for name in hosts.expand(ranges)}
        except ValueError as error:
            raise InputError(f"{option}: {error}") from None
        if strangers := wanted - set(self.nodes):
            known = hosts.fold(self.nodes)
            raise InputError(
                f"{option}: {hosts.fold(strangers)} is not in the inventory; choose from {known}"
            )
        return [name for name in self.nodes if name in wanted]


def load_design(source: Source, files: Files) -> Design:
    return _Resolver(Document(source), files).design()


class _Resolver:
    def __init__(self, document: Document, files: Files) -> None:
        self.document = document
        self.files = files
        self.inventory = document.validate(Inventory)
        self.platforms: dict[str, Platform] = {}

    def design(self) -> Design:
        inventory = self.inventory
        builds: dict[str, Build] = {}
        spelling: dict[str, str] = {}
        listed: dict[str, Position] = {}
        for index, group in enumerate(inventory.nodes):
            build = self._build(group, ("nodes", index))
            for name, position in self._hosts(group, ("nodes", index)):
                # To DNS, Node01 and node01 are one machine, which would then be paired with itself.
                if name.lower() in spelling:
                    raise self.document.error(
                        ("nodes", index), f"{spelling[name.lower()]} is listed twice; keep one"
                    )
                builds[name], spelling[name.lower()], listed[name] = build, name, position
            if len(builds) > hosts.MAX_HOSTS:
                raise self.document.error(
                    ("nodes", index), f"more than {hosts.MAX_HOSTS:,} nodes; split the site"
                )
        if not any(self._inherits(group, ()) for group in inventory.nodes):
            for key in ("rails", "only_rails", "gpus", "left_out", "order", "scratch"):
                if getattr(inventory, key):
                    message = f"every group names another platform, so `{key}` applies to no node"
                    raise self.document.error((key,), f"{message}; move it into a group")
        if inventory.reference:
            if not (reference := HostNames(builds).find(inventory.reference)):
                message = f"{inventory.reference} is not in `nodes`; name one that is"
                raise self.document.error(("reference",), message)
            inventory = inventory.model_copy(update={"reference": reference})
        self._check_apart(builds)
        racks = self._membership(inventory.racks, builds, ("racks",))
        leaves = self._membership(inventory.fabric.leaf_groups, builds, ("fabric", "leaf_groups"))
        units = self._units(builds)
        nodes = {
            name: Node(name, builds[name], racks.get(name, rack), leaves.get(name), units.get(name, unit))
            for name, (rack, unit) in listed.items()
        }
        domains = self._domains(nodes, builds)
        for domain in domains.values():
            self._check_link_trays(domain, builds)
            nodes |= {name: replace(nodes[name], domain=domain.name) for name in domain.nodes}
        if inventory.runtime:
            vendors = {build.gpus.vendor for build in builds.values() if build.gpus and build.gpus.count}
            try:
                inventory = inventory.model_copy(update={"runtime": inventory.runtime.for_gpus_of(vendors)})
            except Contradiction as error:
                raise self.document.error(("runtime",), str(error)) from None
        return Design(
            inventory, nodes, *self._cables(), domains=domains, delivery_note=self._delivered(builds)
        )

    def _check_apart(self, builds: Mapping[str, Build]) -> None:
        apart = self.inventory.rdma.apart
        known = {rail.id for build in builds.values() for rail in (*build.rails, *build.uncabled)}
        if apart != "all" and (strangers := {rail for rails in apart for rail in rails} - known):
            raise self.document.error(("rdma", "apart"), f"no node has a rail {min(strangers)}; remove it")

    def _domains(self, nodes: Mapping[str, Node], builds: Mapping[str, Build]) -> dict[str, Domain]:
        entries = self.inventory.domains
        stated = self._membership({name: one.nodes for name, one in entries.items()}, builds, ("domains",))
        for name, domain in stated.items():
            if not builds[name].is_tray:
                message = (
                    f"the NVLinks of {name} do not leave it; remove it, or give it `gpus.nvswitch: rack`"
                )
                raise self.document.error(("domains", domain), message)
        trays = (node for node in nodes.values() if node.build.is_tray)
        try:
            return resolve(
                (Tray(n.name, n.build.gpu_count, n.rack, stated.get(n.name)) for n in trays), entries
            )
        except Contradiction as error:
            raise self.document.error(error.place, str(error)) from None

    def _check_link_trays(self, domain: Domain, builds: Mapping[str, Build]) -> None:
        """A wrong list would send a technician to a sound switch tray."""
        for build in (builds[name] for name in domain.nodes):
            rows, most = build.gpus.link_trays if build.gpus else (), len(domain.switch_trays)
            is_whole = len(rows) in (0, 1, build.gpu_count) and all(len(row) == build.nvlinks for row in rows)
            if not is_whole or not all(1 <= tray <= most for row in rows for tray in row):
                message = (
                    f"give a switch tray from 1 to {most} for each of a GPU's {build.nvlinks} links,"
                    f" in one list or in {build.gpu_count}"
                )
                raise self.document.error(("gpus", "link_trays"), message)

    def _cables(self) -> CablePlan:
        if not (reference := self.inventory.fabric.cable_plan):
            return CablePlan()
        source = self._file("cables", reference, ("fabric", "cable_plan"))
        return read_cable_plan(source, twin_cages=self.inventory.fabric.twin_cages)

    def _delivered(self, builds: Mapping[str, Build]) -> DeliveryNote:
        orders = (build.order for build in builds.values() if build.order)
        references = dict.fromkeys(reference for order in orders for reference in order.delivery_note)
        sources = (self._file("delivery-notes", one, ("order", "delivery_note")) for one in references)
        return sum((read_delivery_note(source, HostNames(builds)) for source in sources), DeliveryNote())

    def _hosts(self, group: NodeGroup, place: Place) -> list[tuple[str, Position]]:
        if not group.hosts_from:
            return [(name, Position()) for name in self._expand(group.hosts, (*place, "hosts"))]
        source = self._file("hosts", group.hosts_from, (*place, "hosts_from"))
        return list(hosts.read_placed_hosts(source, group.group).items())

    def _file(self, shelf: Shelf, reference: str, place: Place) -> Source:
        try:
            if reference.lower() == netbox.NAME and self.inventory.netbox:
                return self._from_netbox(shelf, self.inventory.netbox)
            return self.files.get(shelf, reference)
        except InputError as error:
            raise self.document.error(place, str(error)) from None

    def _from_netbox(self, shelf: Shelf, settings: netbox.NetBox) -> Source:
        fix = "fetch the design with `acceptance netbox`"
        try:
            nodes, wanted = (self.files.get(one, netbox.FILES[one]) for one in ("hosts", shelf))
        except InputError as error:
            raise InputError(f"{fix} ({error})") from None
        if nodes.plain_text().partition("\n")[0] != settings.heading:
            raise InputError(f"{nodes.name} is not what the section `netbox` now asks for; {fix}")
        return wanted

    def _units(self, nodes: Mapping[str, Build]) -> dict[str, str]:
        found: dict[str, str] = {}
        known = HostNames(nodes)
        for ranges, units in self.inventory.units.items():
            place = ("units", ranges)
            try:
                names = hosts.expand(ranges, repeats=True)
            except ValueError as error:
                raise self.document.error(place, str(error)) from None
            if len(names) != len(units):
                message = (
                    f"{counted(len(units), 'unit')} for {counted(len(names), 'host')}; give one for each"
                )
                raise self.document.error(place, message)
            for spelt, unit in zip(names, units, strict=True):
                if not (name := known.find(spelt)):
                    raise self.document.error(place, f"{spelt} is not in `nodes`; add it there")
                if found.setdefault(name, unit) != unit:
                    raise self.document.error(place, f"{name} is at unit {found[name]} already; keep one")
        return found

    def _expand(self, ranges: Sequence[str], place: Place) -> list[str]:
        if sum(map(hosts.count, ranges)) > hosts.MAX_HOSTS:
            raise self.document.error(place, f"more than {hosts.MAX_HOSTS:,} nodes; check the ranges")
        try:
            return [name for text in ranges for name in hosts.expand(text, repeats=True)]
        except ValueError as error:
            raise self.document.error(place, str(error)) from None

    def _inherits(self, group: NodeGroup, place: Place) -> bool:
        """The inventory's own rails and GPUs describe its own platform, however that is spelt."""
        general = self._platform(self.inventory.platform, ()) if self.inventory.platform else None
        return not group.platform or self._platform(group.platform, place) == general

    def _build(self, group: NodeGroup, place: Place) -> Build:
        inventory = self.inventory
        layers = [((), inventory), (place, group)] if self._inherits(group, place) else [(place, group)]
        reference = group.platform or inventory.platform
        platform = self._platform(reference, place if group.platform else ()) if reference else None
        gpus = platform.gpus if platform else None
        rails = {rail.id: rail for rail in platform.rails} if platform else {}
        host = platform.host if platform else Host()
        left_out, uncabled = dict(platform.left_out if platform else {}), list[Rail]()
        order, scratch = None, None
        for at, layer in layers:
            left_out |= layer.left_out
            order = _overlay(order, layer.order) if order and layer.order else layer.order or order
            scratch = (
                _overlay(scratch, layer.scratch) if scratch and layer.scratch else layer.scratch or scratch
            )
            host = _overlay(host, layer.host) if layer.host else host
            gpus = _overlay(gpus, layer.gpus) if gpus and layer.gpus else layer.gpus or gpus
            if layer.gpus and gpus and gpus.contradiction:
                raise self.document.error((*at, "gpus"), gpus.contradiction)
            changed = [_remapped(rails.get(rail.id, rail), rail) for rail in layer.rails]
            kept = [rail for rail in rails.values() if rail.id not in {rail.id for rail in changed}]
            if strangers := set(layer.only_rails) - {rail.id for rail in kept + changed}:
                raise self.document.error(
                    (*at, "only_rails"), f"there is no rail {min(strangers)}; remove it"
                )
            cabled = layer.only_rails if "only_rails" in layer.model_fields_set else None
            for index, rail in enumerate(changed):
                if cabled is not None and rail.id not in cabled:
                    message = f"rail {rail.id} is not in `only_rails`; add it there, or remove it here"
                    raise self.document.error((*at, "rails", index), message)
            uncabled += [rail for rail in kept if cabled is not None and rail.id not in cabled]
            kept = [rail for rail in kept if cabled is None or rail.id in cabled]
            try:
                check_rail_map(kept + changed, gpus or group.gpus)
            except Contradiction as error:
                raise self.document.error(
                    (*at, "rails", int(error.place[1]) - len(kept)), str(error)
                ) from None
            rails = {rail.id: rail for rail in kept + changed}
        if not rails and not (gpus and gpus.count):
            raise self.document.error(
                place, "these nodes have nothing to check; give a `platform` or `rails`"
            )
        stated = (rail for _, layer in layers for rail in layer.rails)
        mapped = {rail.id for rail in stated if rail.gpu is not None and (rail.hca or rail.pci)}
        return Build(
            platform=platform,
            gpus=gpus,
            rails=tuple(rails[id] for id in sorted(rails)),
            link_layer=inventory.fabric.link_layer or (platform.link_layer if platform else None),
            mtu_bytes=inventory.fabric.mtu or (4096 if platform else None),
            host=host,
            left_out=left_out,
            uncabled=tuple(uncabled),
            has_own_map=set(rails) <= mapped,
            order=order,
            scratch=scratch,
        )

    def _platform(self, reference: str, place: Place) -> Platform:
        if reference not in self.platforms:
            try:
                source = self.files.get("platforms", reference)
            except InputError as error:
                raise self.document.error((*place, "platform"), str(error)) from None
            platform = Document(source).validate(Platform)
            if any(other.name == platform.name and other != platform for other in self.platforms.values()):
                raise self.document.error(
                    (*place, "platform"), f"two platforms are named {platform.name}; rename one"
                )
            self.platforms[reference] = platform
        return self.platforms[reference]

    def _membership(
        self, groups: Mapping[str, Sequence[str]], nodes: Mapping[str, Build], place: Place
    ) -> dict[str, str]:
        found: dict[str, str] = {}
        known = HostNames(nodes)
        for group, ranges in groups.items():
            for spelt in self._expand(ranges, (*place, group)):
                if not (name := known.find(spelt)):
                    raise self.document.error((*place, group), f"{spelt} is not in `nodes`; add it there")
                if found.setdefault(name, group) != group:
                    raise self.document.error(
                        (*place, group), f"{name} is in {found[name]} already; keep one"
                    )
        return found


def _remapped(base: Rail, change: Rail) -> Rail:
    """A rail that is given another GPU or device leaves by another port, whose name is not known."""
    rail = _overlay(base, change)
    is_same_port = (rail.gpu, rail.port) == (base.gpu, base.port) and rail.hca in (base.hca, *base.aliases)
    is_same_port = is_same_port and base.pci in (None, rail.pci)
    return rail if is_same_port or change.faceplate else rail.model_copy(update={"faceplate": None})


def _overlay(base: Part, change: Part) -> Part:
    return base.model_copy(update={key: getattr(change, key) for key in change.model_fields_set})
