"""The PCIe links and switch ports on the way to a GPU and its HCA."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from acceptance.judge import data_direct
from acceptance.judge.expect import Expectations
from acceptance.judge.findings import Blame, Ruling
from acceptance.readings.data_direct import function_beside
from acceptance.readings.gaps import NoEvidence
from acceptance.readings.nodes import GpuSlot, Port
from acceptance.readings.pci import PcieLink

_BESIDE_C2C = "the width of the GPUs' PCIe links: each is x1, which NVIDIA allows where C2C carries the data"
_ABOVE_DATA_DIRECT = "the PCIe link from the CPU to each Data Direct switch, which carries no rail's data"


def narrow_gpu(gpu: GpuSlot) -> Blame:
    """Blame a GPU's own link, which explains why the rails that serve it are slow."""
    rails = tuple(port.rail.id for port in gpu.node.ports if port.rail.gpu == gpu.index)
    order = (
        f"reseat GPU {gpu.index} ({gpu.device.pci}) or its tray, and check its slot's settings in the BIOS"
    )
    return Blame(
        "pcie-narrow", (gpu.node.name,), gpu.rail, gpu.index, rails if rails[1:] else (), order=order
    )


def expect_whole_gpu_link(expect: Expectations, gpu: GpuSlot, links: Sequence[PcieLink | None]) -> None:
    """`links` are those of all the node's GPUs, under load."""
    if not (link := links[gpu.index]):
        raise NoEvidence("tool-error", "its link under load was not measured")
    if _is_beside_c2c(gpu, links):
        expect.rule(Ruling("pass", f"its link under load is {link}", marginal=True, unchecked=(_BESIDE_C2C,)))
    elif link.reaches(wanted := gpu.wanted_link):
        expect.holds(True, "its link under load", link, wanted)
    else:
        message = f"its link under load is {link}; expected {wanted}"
        expect.rule(Ruling("fail", message, narrow_gpu(gpu), str(link), str(wanted)))


def expect_wide_gpu_link_at_rest(expect: Expectations, gpu: GpuSlot) -> None:
    """An idle GPU lowers its link's speed, and a few models its width too, but then all of them alike."""
    tree, address = gpu.node.pci, str(gpu.device.pci)
    links = [tree.link(str(other.device.pci), "current") for other in gpu.node.gpus]
    ends = [link for end in tree.path(address)[-2:] if (link := tree.link(end, "max"))]
    if not (link := links[gpu.index]) or not ends:
        return
    full = gpu.node.wanted_link or PcieLink(min(e.generation for e in ends), min(e.lanes for e in ends))
    if link.lanes >= full.lanes:
        return
    said = f"the link of GPU {gpu.index} is x{link.lanes} at rest"
    is_narrower = any(o and o.lanes > link.lanes and o.generation <= link.generation for o in links)
    if _is_beside_c2c(gpu, links):
        expect.rule(Ruling("pass", said, marginal=True, unchecked=(_BESIDE_C2C,)))
    elif is_narrower or link.generation >= full.generation:
        message = f"{said}; expected x{full.lanes}"
        expect.rule(Ruling("fail", message, narrow_gpu(gpu), f"x{link.lanes}", f"x{full.lanes}"))
    else:
        unseen = "whether a GPU's narrow PCIe link widens under load; run a plan with gpu_load"
        expect.rule(Ruling("pass", said, marginal=True, unchecked=(unseen,)))


def expect_whole_path(expect: Expectations, port: Port, under_load: Mapping[str, str]) -> None:
    """Only the GPU's own link slows when idle, and it is judged apart."""
    assert port.gpu
    node = port.node
    tree = node.pci.with_links(under_load)
    inside_gpu = tree.path(str(port.gpu.device.pci))[-1 - node.gpu_vendor.own_bridges :]
    to_gpu = tree.hops(str(port.gpu.device.pci))[:-1]
    if port.gpu.device.is_on_c2c and function_beside(port.gpu):
        to_gpu = to_gpu[1:]
        expect.not_checked(_ABOVE_DATA_DIRECT)
    for upper, lower in dict.fromkeys(tree.hops(port.pci) + to_gpu):
        wanted = (node.wanted_link if lower == port.pci else None) or tree.capability(upper, lower)
        link = tree.link(lower, "current")
        if link and wanted and lower in inside_gpu and not link.reaches(wanted):
            message = f"the link of GPU {port.gpu.index}, at {lower}, is {link}; expected {wanted}"
            expect.rule(Ruling("fail", message, narrow_gpu(port.gpu), str(link), str(wanted)))
        elif link and wanted:
            expect.holds(link.reaches(wanted), f"the link of {lower}", link, wanted)
        elif not node.sysfs.is_virtual:
            raise NoEvidence("tool-error", f"the link of {lower} was not measured")
    if not expect.rulings and node.sysfs.is_virtual:
        expect.rule(
            Ruling("pass", "a virtual machine does not show these links; the bandwidth speaks for them")
        )
    elif not expect.rulings:
        raise NoEvidence("tool-error", f"{node.name} shows no PCI bridge above {port.pci}")


def acs_ruling(port: Port) -> Ruling:
    assert port.gpu
    node, device = port.node, port.gpu.device
    if node.sysfs.is_virtual:
        return Ruling("pass", "in a virtual machine ACS is the host's, and shows only in the bandwidth")
    if function := function_beside(port.gpu):
        return data_direct.acs_ruling(port, function)
    if bridges := node.pci.switch_ports_between(str(device.pci), port.pci):
        if diverting := [bridge for bridge in bridges if node.acs_redirects(bridge)]:
            message = f"ACS redirects traffic on {' and '.join(diverting)}"
            return Ruling("fail", message, Blame.on("acs-on", port.subject))
        return Ruling("pass", f"no redirection on {' and '.join(bridges)}")
    above_gpu = node.pci.path(str(device.pci))[:-1]
    if not above_gpu and not node.pci.path(port.pci)[:-1]:
        raise NoEvidence("tool-error", f"{node.name} shows no PCI bridge above the GPU or the HCA")
    unchecked: tuple[str, ...] = ()
    if device.is_on_c2c and above_gpu[1:] and not node.pci.identifies_functions:
        unchecked = (
            "the ACS pattern of Data Direct, since the functions beside the GPUs were not identified",
        )
    return Ruling(
        "pass", "no switch joins the GPU and the HCA, so ACS has no way to change", unchecked=unchecked
    )


def _is_beside_c2c(gpu: GpuSlot, links: Sequence[PcieLink | None]) -> bool:
    """With Data Direct, the PCIe link carries the rail's traffic after all."""
    if gpu.device.is_on_c2c and all(link and link.lanes == 1 for link in links):
        with suppress(NoEvidence):
            return not gpu.node.pci.data_direct_functions
    return False
