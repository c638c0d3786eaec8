"""The simulated switches and cables: a leaf for each rail of each 32 nodes, under its plane's spines."""

from collections.abc import Iterator
from typing import NamedTuple

from acceptance.sim import hardware
from acceptance.sim.model import Model

_MOST_NODES_UNDER_TWO_SPINES = 7 * hardware.NODES_PER_LEAF  # more would give ports numbers of four digits
_POD_LEAVES = hardware.POD_GROUPS * hardware.RAILS
FIRST_UPLINK = hardware.FIRST_UPLINK
leaf_name = hardware.leaf_name


class End(NamedTuple):
    device: str
    port: int
    """On a node, the rail."""

    def __str__(self) -> str:
        return f"{self.device}/{self.port}"


def leaves(model: Model) -> list[tuple[str, int]]:
    """Each with its rail."""
    groups = range(model.leaf_group(model.names[-1]) + 1)
    return [(leaf_name(group, rail), rail) for group in groups for rail in model.rails]


def spines(model: Model, plane: int = 0) -> list[str]:
    """A plane has two. In a hall, the planes together have one for each uplink of a leaf.

    A further pod shares half its spines with the one before it, and brings the other half.
    """
    count = _spines_of_a_pod(model)
    count += (len(model.names) - 1) // hardware.NODES_PER_LEAF // hardware.POD_GROUPS * (count // 2)
    return [f"spine-{plane * count + number}" for number in range(1, count + 1)]


def _spines_of_a_pod(model: Model) -> int:
    return 2 if len(model.names) <= _MOST_NODES_UNDER_TWO_SPINES else model.uplinks // model.machine.planes


def switches(model: Model, plane: int | None = None) -> list[str]:
    """Of one plane, or of all."""
    planes = range(model.machine.planes) if plane is None else [plane]
    own = (leaf for leaf, rail in leaves(model) if model.plane_of(rail) in planes)
    return [*own, *(spine for each in planes for spine in spines(model, each))]


def hosts(model: Model) -> list[str]:
    """All that can be logged in to. InfiniBand switches are read through the fabric itself."""
    return model.names + (switches(model) if model.spec.link_layer == "roce" else [])


def switch_id(name: str) -> int:
    return 0x9C0591000000 + hardware.number_of(name)


def cables(model: Model) -> Iterator[tuple[End, End]]:
    """Those that have a link, each from its lower end."""
    for node in model.names:
        for rail in (rail for rail in model.rails if model.is_up(node, rail)):
            yield End(node, rail), leaf_end(model, node, rail)
    yield from trunks(model)


def trunks(model: Model) -> Iterator[tuple[End, End]]:
    return (cable for cable in _laid_trunks(model) if str(cable[0]) not in model.cut)


def laid(model: Model) -> Iterator[tuple[End, End]]:
    """With a link or without."""
    for node in model.names:
        yield from ((End(node, rail), leaf_end(model, node, rail)) for rail in model.rails)
    yield from _laid_trunks(model)


def cable_at(model: Model, end: End) -> str:
    """Its name, which is that of its lower end."""
    return str(next((lower for lower, upper in laid(model) if upper == end), end))


def _laid_trunks(model: Model) -> Iterator[tuple[End, End]]:
    for plane in range(model.machine.planes):
        above, width = spines(model, plane), _spines_of_a_pod(model)
        per_spine = model.uplinks // width
        own = [(leaf, rail) for leaf, rail in leaves(model) if model.plane_of(rail) == plane]
        for number, (leaf, rail) in enumerate(own):
            is_pulled = leaf == leaf_name(0, rail) and model.fault("missing-uplink", None, rail)
            first_spine = number // _POD_LEAVES * (width // 2)
            for uplink in range(bool(is_pulled), model.uplinks):
                spine, position = divmod(uplink, per_spine)
                port = number % (2 * _POD_LEAVES) * per_spine + position + 1
                yield End(leaf, FIRST_UPLINK + uplink), End(above[first_spine + spine], port)


def leaf_end(model: Model, node: str, rail: int) -> End:
    position = (hardware.number_of(node) - 1) % hardware.NODES_PER_LEAF + 1
    return End(leaf_name(model.leaf_group(node), model.cabled_to(node, rail)), position)


def by_device(model: Model) -> dict[str, dict[int, End]]:
    """What each port of each device leads to."""
    found: dict[str, dict[int, End]] = {name: {} for name in (*model.names, *switches(model))}
    for one, other in cables(model):
        found[one.device][one.port], found[other.device][other.port] = other, one
    return found
