"""Read some nodes, and write the inventory that describes most of them."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from acceptance.core.errors import InputError
from acceptance.core.evidence import Evidence
from acceptance.hardware import profiles
from acceptance.measure import survey
from acceptance.onboarding import gpu_design, installed, server
from acceptance.onboarding.domains import FoundDomains
from acceptance.onboarding.planes import PlaneMap, planes_of
from acceptance.onboarding.platforms import recognise
from acceptance.onboarding.port_roles import roles_of
from acceptance.onboarding.rails import Slot, slots_of, usual
from acceptance.readings.gaps import NoEvidence
from acceptance.readings.nodes import Node
from acceptance.remote.fleet import Connect, Fleet, in_parallel
from acceptance.remote.node import RemoteNode
from acceptance.report.text import one_line
from acceptance.site import design
from acceptance.site.hosts import fold
from acceptance.site.inventory import Ssh, Tools
from acceptance.store.database import Store
from acceptance.store.record import Record
from acceptance.tools.topo import NEAREST_FIRST

_PATIENCE_S = 60.0
_UNKNOWN_BUILD = design.Build(None, None, (), None, None)


def read_nodes(names: Sequence[str], connect: Connect, tools: Tools) -> list[Node]:
    """Read-only: no lock is taken, and nothing is loaded. Tools off the path lead to a second survey."""
    store, fleet = Store(None), Fleet(connect, _PATIENCE_S)
    record = Record(store, store.begin("", {}))
    nodes = [Node(design.Node(name, _UNKNOWN_BUILD, None, None), record) for name in names]

    def first(node: RemoteNode) -> list[Evidence]:
        facts = survey.survey(node, tools, installed.LOOKED_FOR)
        return [*facts, *installed.search(node, facts), *server.read(node, facts)]

    def second(node: RemoteNode) -> list[Evidence]:
        facts = survey.survey(node, extended, installed.LOOKED_FOR)
        return [fact for fact in facts if not (fact.kind == "probe" and fact.succeeded)]  # the same login

    try:
        record.add([survey.absence(name, reason)] for name, reason in fleet.open(names).items())
        record.add(in_parallel(first, fleet.nodes))
        if (extended := installed.with_finds(tools, nodes)).path != tools.path:
            record.add(in_parallel(second, fleet.nodes))
        record.add(installed.ask_for_pytorch(fleet, nodes))
    finally:
        fleet.close()
    return nodes


def unread(nodes: Sequence[Node]) -> dict[str, str]:
    reasons = {}
    for node in nodes:
        try:
            _ = node.sysfs
        except NoEvidence as gap:
            reasons[node.name] = str(gap)
    return reasons


def inventory_of(
    nodes: Sequence[Node], cluster: str, ssh: Ssh, tools: Tools, fabric: Mapping[str, object] | None = None
) -> str:
    """At least one of the nodes must have been read. GPUs whose model no node can name are refused.

    `fabric` has keys of that section which no node can tell, such as the cable plan.
    """
    absent = unread(nodes)
    groups = _groups(read := [node for node in nodes if node.name not in absent])
    if not any(group.rails or group.gpu_count for group in groups):
        bare = fold(node.name for node in read)
        raise InputError(
            f"{bare}: no GPU and no active RDMA port was found; load the drivers, or name other hosts"
        )
    lines = ["# Read from the nodes: this is what most of them have, which may not be what was ordered."]
    lines += [
        "# Compare it with the design before you accept anything by it.",
        "format: 1",
        f"cluster: {_quoted(cluster)}",
    ]
    if any(node.is_altered for node in nodes):
        lines.append("simulated: true")
    for key, settings in (("ssh", ssh), ("tools", installed.with_finds(tools, read))):
        if given := settings.model_dump(exclude_defaults=True):
            lines.append(f"{key}: {_quoted(given)}")
    view: dict[str, object] = {}
    if link_layer := usual(slot.link_layer for group in groups for slot in group.rails):
        view["link_layer"] = link_layer
        if all(node.sysfs.is_virtual for node in read):
            lines.append(
                "# A virtual machine can seldom read switches or optics. If these can, remove `source`."
            )
            view["source"] = "none"
    if view := view | {key: _quoted(value) for key, value in (fabric or {}).items()}:
        lines.append(f"fabric: {_mapping(view)}")
    lines += [
        _comment(f"Not read, and taken to be like the first group: {reason}") for reason in absent.values()
    ]
    lines += [*server.BMC, "nodes:"]
    for number, group in enumerate(groups):
        names = [node.name for node in group.nodes] + (list(absent) if number == 0 else [])
        if not group.rails and not group.gpu_count:
            lines.append(f"  {_comment(f'Left out, with no GPU and no active RDMA port: {fold(names)}')}")
        else:
            lines += [
                f"  - hosts: {_quoted(fold(names))}",
                *(f"    {line}" for line in group.lines(link_layer)),
            ]
    lines += _domains(groups, [node for node in nodes if node.name in absent]).lines()
    return "\n".join(lines) + "\n"


def doubts(nodes: Sequence[Node]) -> list[str]:
    """Return what the inventory's comments ask its reader to decide, for a terminal."""
    absent = unread(nodes)
    groups = _groups([node for node in nodes if node.name not in absent])
    return [
        *(f"{fold(n.name for n in group.nodes)}: {doubt}" for group in groups for doubt in group.doubts()),
        *_domains(groups, [node for node in nodes if node.name in absent]).doubts(),
    ]


def outlook(nodes: Sequence[Node]) -> list[str]:
    """Return the tools that were found off the path, and the checks for which programs are still missing."""
    return installed.outlook(nodes, inventory_of(nodes, "cluster", Ssh(), Tools()))


def _domains(groups: Sequence["_Group"], absent: Sequence[Node]) -> FoundDomains:
    trays = []
    for group in groups:
        reach = group.platform.gpus.nvswitch if group.platform else gpu_design.nvlink_of(group.nodes)[1]
        if group.gpu_count and reach == "rack":
            trays += [
                (node, group.gpu_count) for node in (*group.nodes, *(absent if group is groups[0] else ()))
            ]
    return FoundDomains(trays)


@dataclass
class _Group:
    nodes: list[Node]
    maker: str | None
    gpu_name: str | None

    def __post_init__(self) -> None:
        self.gpu_count = gpu_design.gpu_count(self.nodes, self.maker)
        self.platform = recognise(self.nodes, self.gpu_count, self.gpu_name or "")
        # Only a vendor's own tool says which GPU a port is near to.
        placed = self.gpu_count if profiles.gpu_vendor_of_maker(self.maker) else 0
        self.slots = slots_of(self.nodes, placed)
        self.roles = roles_of(self.slots, placed, self.platform)
        self.rails = list(self.roles.rails.values())
        is_mapped = self.roles.is_platforms_map
        self.planes = PlaneMap() if is_mapped else planes_of(self.roles.rails, placed, self.platform)
        self.is_virtual = all(node.sysfs.is_virtual for node in self.nodes)

    def lines(self, link_layer: str | None) -> Iterator[str]:
        yield from (_comment(f"Decide: {doubt}") for doubt in self.doubts())
        yield from self._gpus()
        yield from server.group_lines(self.nodes)
        if self.rails:
            yield "rails:"
        yield from (f"  - {self._rail(id, slot, link_layer)}" for id, slot in self.roles.rails.items())
        designed = {rail.id for rail in self.platform.rails} if self.platform else set()
        if designed - set(self.roles.rails):
            question = _comment(f"the platform has {len(designed)}: is that as designed?")
            yield f"only_rails: {list(self.roles.rails)}  {question}"
        if self.roles.left_out:
            yield "left_out:"
        for slot, reason in self.roles.left_out.items():
            # A name may pass to another device on a node that has one card more. An address stays.
            key = slot.pci if slot.pci and not slot.shares_its_device else slot.name
            yield f"  {_quoted(key)}: {_quoted(f'{slot.name}: {reason}')}"
        yield from (
            _comment(f"Differs: {fold(names)}: {what}") for what, names in self._differences().items()
        )

    def doubts(self) -> Iterator[str]:
        if self.gpu_count and not profiles.gpu_vendor_of_maker(self.maker):
            known = " and ".join(f"{vendor.maker}'s" for vendor in profiles.GPU_VENDORS)
            yield (
                f"only {known} GPUs can be checked, and these are from {self.maker}, so no run will pass."
                " To test the rails alone, remove `gpus` and list it under `left_out`."
            )
        yield from (f"{tie}." for tie in self.roles.ties)
        yield from self.planes.doubts
        for slot, why in self.roles.undecided.items():
            yield f"{slot.name} is not tested: {why}. List it under `rails` or `left_out`."
        placed = [slot for slot in self.rails if slot.gpu is not None]
        if placed and not self.roles.is_platforms_map and not any(slot.is_on_a_switch for slot in placed):
            yield "the topology puts no HCA on a GPU's PCIe switch, so they are paired in PCI order."

    def _gpus(self) -> Iterator[str]:
        if self.platform:
            yield f"platform: {self.platform.name}  {_comment(f'{self.gpu_count} x {self.gpu_name}')}"
        elif self.gpu_count:
            yield _comment("No shipped platform matches, so there is no default envelope.")
            link, nvswitch = gpu_design.nvlink_of(self.nodes)
            model = self.gpu_name and _quoted(self.gpu_name)
            gpus = {"count": self.gpu_count, "model": model, "link": link, "nvswitch": nvswitch}
            vendor = profiles.gpu_vendor_of_maker(self.maker) or profiles.DEFAULT_VENDOR
            yield "gpus: " + _mapping(
                gpus | {"vendor": None if vendor is profiles.DEFAULT_VENDOR else vendor.name}
            )

    def _rail(self, id: int, slot: Slot, link_layer: str | None) -> str:
        """The platform's rate and distance, or most rails', apply: a fault on every node is still one."""
        typical = self.roles.typical or slot
        gpu = None if self.roles.is_platforms_map else slot.gpu
        fields: dict[str, object] = {"id": id, "gpu": gpu, "plane": self.planes.of_rail.get(id)}
        fields["hca"] = _quoted(slot.hca)
        fields |= {"pci": slot.pci and _quoted(slot.pci), "port": slot.port if slot.port != 1 else None}
        designed = {rail.id: rail for rail in self.platform.rails} if self.platform else {}
        rate, farthest = typical.rate_gbps, self._farthest(slot)
        if like := next((rail for rail in designed.values() if rail.gpu == slot.gpu), None):
            farthest = like.distance
            # Two ports of half the rate are another way to build the same server.
            if (rate or 0) * sum(other.gpu == slot.gpu for other in self.rails) < (like.rate or 0):
                rate = like.rate
        if id not in designed:
            fields["distance"] = farthest
        if id not in designed or rate != designed[id].rate:
            fields["rate"] = rate and f"{rate:g} Gb/s"
        notes = []
        if not slot.rate_gbps:
            notes.append("down on every node")
        elif slot.rate_gbps != rate:
            notes.append(f"linked at {slot.rate_gbps:g} Gb/s, and {rate:g} is expected")
        if slot.link_layer != link_layer:
            notes.append(f"on {slot.link_layer}, unlike the rest")
        is_far = slot.distance and NEAREST_FIRST.index(slot.distance) > NEAREST_FIRST.index(farthest or "SYS")
        if is_far and not self.is_virtual:
            notes.append(f"{slot.distance} from its GPU, and {farthest} is expected")
        return _mapping(fields) + (f"  {_comment('; '.join(notes))}" if notes else "")

    def _farthest(self, slot: Slot) -> str | None:
        """A port that is off its GPU's switch, where most rails are on theirs, is expected to be there."""
        most = usual(other.distance for other in self.rails)
        return most if slot.distance and not slot.is_on_a_switch and most in ("PIX", "PXB") else slot.distance

    def _differences(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for node in self.nodes:
            for what in self._oddities(node):
                found[what].append(node.name)
        return found

    def _oddities(self, node: Node) -> Iterator[str]:
        try:
            if self.gpu_name and not gpu_design.gpu_name(node):
                yield gpu_design.why_silent(node)
            elif self.gpu_name and len(node.gpu_listing.working) != self.gpu_count:
                yield f"{len(node.gpu_listing.working)} working GPUs"
        except NoEvidence as gap:
            yield str(gap)
        for slot in self.rails:
            if not (hca := slot.on(node)):
                yield f"{slot.hca} is absent"
                continue
            if hca.name != slot.hca:
                yield f"{slot.hca} is named {hca.name}"
            if (link := hca.ports[slot.port]).state != "ACTIVE":
                if slot.rate_gbps:
                    yield f"{slot.hca} is {link.state}"
            elif link.rate_gbps != slot.rate_gbps:
                yield f"{slot.hca} is at {link.rate}"
            with suppress(NoEvidence, KeyError, IndexError):
                distance = node.topology.links[f"GPU{slot.gpu}"][hca.name]
                if slot.gpu is not None and distance != slot.distances[slot.gpu]:
                    yield f"{slot.hca} is {distance} from GPU{slot.gpu}"


def _groups(nodes: Sequence[Node]) -> list[_Group]:
    """Group nodes by GPU model, the largest first. One whose driver is broken joins its maker's largest."""
    makers = {node.name: gpu_design.maker_of(node) for node in nodes}
    most_usual = {
        vendor.maker: usual(gpu_design.gpu_name(node) for node in nodes if makers[node.name] == vendor.maker)
        for vendor in profiles.GPU_VENDORS
    }
    members = defaultdict(list)
    for node in nodes:
        maker = makers[node.name]
        members[maker, gpu_design.gpu_name(node) or most_usual.get(maker or "")].append(node)
    for maker in most_usual:
        if silent := members.get((maker, None)):
            # With no topology the rails would serve no GPU, and pass without GPUDirect once the driver works.
            why = one_line(gpu_design.why_silent(silent[0]))
            raise InputError(
                f"the {maker} GPUs of {fold(node.name for node in silent)} do not answer ({why});"
                " fix the driver, or give --tool-path or --setup"
            )
    return [_Group(found, *key) for key, found in sorted(members.items(), key=lambda item: -len(item[1]))]


def _mapping(fields: Mapping[str, object]) -> str:
    return "{" + ", ".join(f"{key}: {value}" for key, value in fields.items() if value is not None) + "}"


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _comment(text: str) -> str:
    return f"# {one_line(text)}"
