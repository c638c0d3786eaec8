"""The first visit to each node: connect, take its lock, and read what it is. Nothing here loads it."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from acceptance import __version__
from acceptance.core.errors import ParseError
from acceptance.core.evidence import Evidence
from acceptance.hardware import profiles
from acceptance.hardware.gpu_vendor import GpuVendor
from acceptance.hardware.gpus import LISTING, Gpu
from acceptance.measure import snapshots
from acceptance.measure.bringing.bringer import Bringer
from acceptance.readings import pci, readiness, sysfs
from acceptance.remote.node import RemoteNode
from acceptance.site.inventory import Tools
from acceptance.site.platform import Rail
from acceptance.tools import ip, perftest_command
from acceptance.tools.nccl_tests_command import COLLECTIVES, names_of


def absence(node: str, reason: str) -> Evidence:
    return Evidence(node, "probe", ("ssh", node), time.time(), ending="lost", exit_status=None, stderr=reason)


def refusal(node: str, reason: str) -> Evidence:
    return Evidence(
        node, "claim", ("probe", "claim"), time.time(), ending="refused", exit_status=None, stderr=reason
    )


def survey(
    node: RemoteNode,
    tools: Tools,
    programs: Iterable[str],
    deep: bool = False,
    rails: Sequence[Rail] | None = None,
    bringer: Bringer | None = None,
) -> list[Evidence]:
    """Read what a node is. `deep` adds the PCI tree and the first snapshot, some of which need root.

    With `rails`, only their HCAs' counters are read. With `bringer`, its programs replace the node's.
    """
    found: list[Evidence] = []
    for evidence in _survey(node, tools, list(programs), deep, rails, bringer):
        if node.lost:
            return [*found, absence(node.name, node.lost)]
        found.append(evidence)
    return found


def claim(node: RemoteNode, holder: str, facts: Iterable[Evidence], force: bool) -> Evidence:
    """Only a node that no other run holds, and whose GPUs are idle, may be loaded."""
    taken = node.ask("claim", "claim", holder=holder)
    if taken.succeeded and (other := json.loads(taken.stdout)):
        return refusal(node.name, f"it is held by {other}, or it is listed under two names")
    listings = [(evidence, _vendor_of(evidence)) for evidence in facts if evidence.kind == LISTING]
    listed = [(gpu, vendor) for found, vendor in listings for gpu in _gpus_in(found, vendor)]
    if listed and taken.succeeded and not force:
        if pids := sorted({pid for gpu, _ in listed for pid in gpu.pids or ()}):
            return refusal(
                node.name, f"its GPUs run someone's job (pid {pids[0]}); wait for it, or pass --force"
            )
        if hidden := [gpu.index for gpu, _ in listed if gpu.pids is None]:
            said = f"the driver does not show whether GPU {hidden[0]} runs a job"
            return refusal(node.name, f"{said}; see that the node is idle, and pass --force")
        node.watch_gpus(listed[0][1].reader)
    return taken


def _survey(
    node: RemoteNode,
    tools: Tools,
    programs: list[str],
    deep: bool,
    rails: Sequence[Rail] | None,
    bringer: Bringer | None,
) -> Iterator[Evidence]:
    # With the version in the evidence itself, a bundle cannot pass for an older release's.
    labels = {**node.transport.identity, "harness": __version__}
    yield (greeting := replace(node.ask("probe", "greeting"), labels=labels))
    environment = {"setup": tools.setup, "variables": tools.environment, "path": tools.path}
    yield (setup := node.ask("setup", "adopt_environment", **environment, within_s=node.patience_s))
    if not (greeting.succeeded and setup.succeeded):
        return
    brought: dict[str, dict[str, str]] = {}
    if bringer:
        steps, brought["brought"] = bringer.bring(node, json.loads(greeting.stdout), programs)
        yield from steps
        if not steps[-1].succeeded:
            return
    yield (
        files := node.ask(
            "sysfs", "read", patterns=[*sysfs.PATTERNS, *pci.BRIDGE_PATTERNS], drop=sysfs.UNUSED
        )
    )
    wanted = [*programs, *readiness.OPTIONAL_PROGRAMS, "dmesg"]
    yield (located := node.ask("programs", "locate", programs=wanted, devices=readiness.DEVICES, **brought))
    if not (files.succeeded and located.succeeded):
        return
    paths, gpus = snapshots.paths_in(located), []
    designed = profiles.installed_gpu_vendor(programs.__contains__)
    has_gpus = designed is not None
    # GPUs are listed even where the design has none, since a job there still means that the node is in use.
    if vendor := designed or _installed_vendor(paths, files):
        described = snapshots.gpus(node, paths, LISTING, vendor)
        yield replace(described, labels={"vendor": vendor.name})
        gpus = _gpus_in(described, vendor)
    yield from _ask_tools(node, paths, vendor)
    if deep:
        root = snapshots.Root(node, paths, json.loads(greeting.stdout), tools.sudo)
        tree = pci.PciTree(listing := json.loads(files.stdout))
        shown, gpu_addresses = sysfs.Sysfs(listing), [gpu.pci for gpu in gpus if gpu.pci]
        devices = gpu_addresses + [hca.pci for hca in shown.hcas.values() if hca.pci]
        details = [*tree.paths_to(devices, pci.DETAIL_FILES), *tree.data_direct_patterns(gpu_addresses)]
        yield node.ask("pci", "read", patterns=details, drop=[])
        if "lspci" in programs:
            yield root.run("lspci", "lspci", pci.LSPCI_ARGUMENTS)
        of_rails = (shown.hca_at(rail.pci, rail.hca, rail.port) for rail in rails or ())
        hcas = ["*"] if rails is None else [hca.name for hca in of_rails if hca]
        errors = tree.paths_to(devices, pci.ERROR_FILES)
        yield from snapshots.snapshot(node, root, paths, errors, has_gpus, hcas=hcas)


def _ask_tools(node: RemoteNode, paths: snapshots.Paths, vendor: GpuVendor | None) -> Iterator[Evidence]:
    def run(kind: str, program: str, *arguments: str) -> Evidence:
        return node.run(kind, [paths.get(program) or program, *arguments])

    if vendor:
        yield run("topo", *vendor.topology_command)
    yield run("addresses", "ip", *ip.ARGUMENTS)
    if "ibv_devinfo" in paths:
        yield run("ibv_devinfo", "ibv_devinfo")
    if perftest := next(filter(paths.get, (perftest_command.BANDWIDTH, perftest_command.LATENCY)), None):
        yield run("perftest-version", perftest, "--version")
        yield run("perftest-help", perftest, "--help")
    names = (name for collective in COLLECTIVES for name in names_of(collective, across_nodes=False))
    if nccl_tests := next(filter(paths.get, names), None):
        yield run("nccl-help", nccl_tests, "--help")


def _vendor_of(listing: Evidence) -> GpuVendor:
    """The readers of all vendors print the same keys, so only the label tells whose a listing is."""
    return profiles.gpu_vendor_named(listing.labels.get("vendor"))


def _installed_vendor(paths: snapshots.Paths, files: Evidence) -> GpuVendor | None:
    """An image may have the tools of several vendors, and then the node's GPUs decide."""
    shown = sysfs.Sysfs(json.loads(files.stdout))
    present = [vendor for vendor in profiles.GPU_VENDORS if shown.shows_gpus_of(vendor)]
    return next((vendor for vendor in present or profiles.GPU_VENDORS if paths.get(vendor.program)), None)


def _gpus_in(evidence: Evidence, vendor: GpuVendor) -> list[Gpu]:
    with suppress(ParseError, ValueError):
        return list(vendor.read_listing(evidence.stdout).gpus) if evidence.succeeded else []
    return []
