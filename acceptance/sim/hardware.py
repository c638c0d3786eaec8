"""What all simulated clusters share: the names and numbers of nodes, leaves and spines."""

NODES_PER_LEAF = 32
FIRST_UPLINK = NODES_PER_LEAF + 1
DATA_COUNTERS = ("port_xmit_data", "port_rcv_data")
SUBNET_MANAGER = ("node01", 0)
RAILS = 8  # leaves and ports are numbered in rows of so many rails
POD_GROUPS = 47
"""So many leaf groups share their spines."""
SPEEDS = {100: "EDR", 200: "HDR", 400: "NDR", 800: "XDR"}
"""The name of a four-lane link's speed, by its Gb/s."""

COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "alltoall")


def slot(bus: int) -> str:
    return f"0000:{bus:02x}:00.0"


def path_name(pci: str) -> str:
    """Return what udev puts after `en` or `ib` for a device at this address."""
    domain = int(pci[:4], 16)
    return f"{f'P{domain}' if domain else ''}p{int(pci[5:7], 16)}s0f{pci[-1]}"


def number_of(host: str) -> int:
    """Of a node, or from 600 up of a switch such as `spine-1` or `leaf-su2-rail5`."""
    if host.startswith("node"):
        return int(host[4:])
    if host.startswith("spine"):
        return int(host[6:]) + (600 if int(host[6:]) < RAILS else 980)  # around the leaves
    group, rail = host.removeprefix("leaf-su").split("-rail")
    first = 600 if int(group) <= POD_GROUPS else 1000  # beyond the spines
    return first + int(group) * RAILS + int(rail) % RAILS + int(rail) // RAILS * 200


def leaf_name(group: int, rail: int) -> str:
    return f"leaf-su{group + 1}-rail{rail}"


def lid_of(node: str, rail: int) -> int:
    """A switch's is its number."""
    return 1024 + number_of(node) * RAILS + rail % RAILS + rail // RAILS * 20000
