"""How a node is set up. Unlike its identity, this may be fixed in the middle of a run."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from acceptance.readings import parts
from acceptance.readings.gaps import NoEvidence
from acceptance.readings.nodes import Node, Port
from acceptance.readings.versions import versions


def settings(node: Node) -> dict[str, str]:
    """Return the node's settings, without those that could not be read."""
    facts: dict[str, object] = {**parts.facts(node)}
    with suppress(NoEvidence):
        shown = versions(node)
        facts |= {name: min(shown[name]) for name in ("cuda", "ofed", "nccl_conf") if name in shown}
        facts["cpus"] = node.sysfs.cpu_count
        facts["peermem"] = "loaded" if node.sysfs.peermem else "not loaded"
    with suppress(NoEvidence):
        facts["iommu"] = node.iommu_mode
    for port in node.ports:
        with suppress(NoEvidence):
            for name, value in _of_port(port):
                facts[f"rail{port.rail.id} {name}"] = value
    return {name: str(value) for name, value in facts.items() if value}


def _of_port(port: Port) -> Iterator[tuple[str, object]]:
    yield "partition_keys", "+".join(port.active_link.partition_keys)
    yield "mtu", port.mtu_bytes
    if port.link.link_layer == "infiniband":
        yield "sm_lid", _sm_lid(port.node.latest("ibv_devinfo").stdout, port.hca.name, port.rail.port)


def _sm_lid(devinfo: str, hca: str, port: int) -> int | None:
    place = {}
    for name, value in _fields_in(devinfo):
        place[name] = value
        if name == "sm_lid" and (place.get("hca_id"), place.get("port")) == (hca, str(port)):
            return int(value) if value.isdecimal() else None
    return None


@lru_cache(maxsize=1)  # a node's ports ask one after another
def _fields_in(devinfo: str) -> list[tuple[str, str]]:
    return re.findall(r"^\s*(hca_id|port|sm_lid):\s+(\S+)", devinfo, re.MULTILINE)
