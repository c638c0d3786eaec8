"""The GPU vendors' own diagnostics, and the view from inside the job's runtime."""

import json
import statistics
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from acceptance import old_names
from acceptance.core.errors import ParseError
from acceptance.core.estimates import CONTAINER, Guess
from acceptance.core.evidence import Evidence
from acceptance.hardware import profiles
from acceptance.hardware.diagnostics import Diagnosis
from acceptance.hardware.gpu_vendor import GpuVendor
from acceptance.measure.cluster import Cluster
from acceptance.measure.load import waves
from acceptance.readings import readiness
from acceptance.readings.gaps import NoEvidence
from acceptance.readings.nodes import Node
from acceptance.site import design
from acceptance.site.inputs import Inputs
from acceptance.stages.context import RunContext
from acceptance.stages.stage import Command, OnNodes, Stage, as_designed
from acceptance.tools import topo

T = TypeVar("T")

LISTING = ("ls", "-1", "/sys/class/infiniband", "/dev/infiniband")

_INSTALLED = "where it is installed"


class _VendorsTool(Stage[Callable[[Node], tuple[T, Evidence]]]):
    """An optional tool that loads the GPUs. It exits with an error for a failed test, which is a result."""

    @abstractmethod
    def command(self, vendor: GpuVendor, inputs: Inputs) -> Command | None:
        """Return None for a vendor that offers no such tool."""

    @abstractmethod
    def parse(self, vendor: GpuVendor, inputs: Inputs, evidence: Evidence) -> T: ...

    def is_installed(self, inputs: Inputs, node: Node) -> bool:
        command = self.command(node.gpu_vendor, inputs)
        return command is not None and node.may_have(command.argv[0])

    def steps(self, inputs: Inputs, nodes: Sequence[design.Node]) -> Iterator[OnNodes]:
        most = inputs.design.inventory.load.nodes_per_rack
        for vendor, own in profiles.by_gpu_vendor(nodes).items():
            if command := self.command(vendor, inputs):
                yield from (OnNodes(command, wave) for wave in waves(own, most))

    def measure(self, run: RunContext, cluster: Cluster) -> None:
        having = (node for node in run.nodes if self.is_installed(run.inputs, node))
        fit = as_designed(run, (node for node in having if readiness.holds(run.require_safe_to_load, node)))
        for step in self.steps(run.inputs, fit):
            step.run(run)

    def read(self, run: RunContext) -> Callable[[Node], tuple[T, Evidence]]:
        def of_node(node: Node) -> tuple[T, Evidence]:
            if not (command := self.command(node.gpu_vendor, run.inputs)):
                raise _not_offered(node)
            run.require_safe_to_load(node)
            evidence = command.outcome(run)(node)
            try:
                return self.parse(node.gpu_vendor, run.inputs, evidence), evidence
            except (ParseError, ValueError) as error:
                reason = f"{command.argv[0]} on {node.name} exited {evidence.exit_status}: {error}"
                raise NoEvidence("tool-error", reason, evidence=[evidence.id]) from None

        return of_node


class Dcgm(_VendorsTool[Diagnosis]):
    """The vendor's diagnostic. The plan's key, the check and the stored kind are named for NVIDIA's."""

    def is_planned(self, inputs: Inputs) -> bool:
        return bool(inputs.plan.dcgm_level)

    def command(self, vendor: GpuVendor, inputs: Inputs) -> Command | None:
        if not (tool := vendor.diagnostic):
            return None
        level = inputs.plan.dcgm_level or 1
        times = Guess(f"{tool.program} {level}", tool.nominal_s[level]).plus(), tool.longest_s[level]
        return Command(
            "dcgm",
            tool.command(level),
            *times,
            loads=True,
            on_behalf=True,
            name=tool.program,
            only=_INSTALLED,
        )

    def parse(self, vendor: GpuVendor, inputs: Inputs, evidence: Evidence) -> Diagnosis:
        assert vendor.diagnostic
        return vendor.diagnostic.read(evidence.stdout, inputs.plan.dcgm_level or 1, evidence.exit_status)


class Copies(_VendorsTool[Mapping[tuple[str, int], float]]):
    """The rate in GB/s for each test and GPU, from the vendor's benchmark of copies."""

    def is_planned(self, inputs: Inputs) -> bool:
        return inputs.plan.nvbandwidth and any(inputs.limits(n.name).gpu.copy_peers for n in inputs.nodes)

    def command(self, vendor: GpuVendor, inputs: Inputs) -> Command | None:
        if not (tool := vendor.copy_test):
            return None
        order, usual_s = dict(vendor.environment), Guess(tool.program, 60.0).plus()
        return Command(
            tool.program, tool.command, usual_s, 300, True, order, name=tool.program, only=_INSTALLED
        )

    def parse(self, vendor: GpuVendor, inputs: Inputs, evidence: Evidence) -> Mapping[tuple[str, int], float]:
        assert vendor.copy_test
        return vendor.copy_test.read(evidence.stdout)


@dataclass(frozen=True)
class ServiceState(Stage[Callable[[Node], Evidence]]):
    """The state of the service that sets up the GPUs' fabric, where the GPUs do not report that fabric."""

    unit: str | None = None
    """The service, if not that of each node's vendor."""
    among: tuple[str, ...] | None = None
    """The nodes that have such a fabric, if not those whose design says so."""

    def steps(self, inputs: Inputs, nodes: Sequence[design.Node]) -> Iterator[OnNodes]:
        designed = {node.name for node in nodes if node.build.gpus and node.build.gpus.nvswitch}
        names = designed if self.among is None else set(self.among)
        for vendor, own in profiles.by_gpu_vendor(node for node in nodes if node.name in names).items():
            if command := self._command(vendor):
                yield OnNodes(command, own)

    def measure(self, run: RunContext, cluster: Cluster) -> None:
        unknown = []
        for node in run.nodes:
            with suppress(NoEvidence):
                unknown += [] if node.nvlink_domain else [node]
        for step in self.steps(run.inputs, as_designed(run, unknown)):
            step.run(run)

    def read(self, run: RunContext) -> Callable[[Node], Evidence]:
        def of_node(node: Node) -> Evidence:
            if not (command := self._command(node.gpu_vendor)):
                raise _not_offered(node)
            return command.outcome(run)(node)

        return of_node

    def _command(self, vendor: GpuVendor) -> Command | None:
        if not (unit := self.unit or vendor.fabric_service):
            return None
        argv = ["sh", "-c", f"systemctl is-active {unit}; systemctl is-enabled {unit}"]
        return Command("service", argv, name=unit, only="where the GPUs do not report their fabric")


def service_state(
    judgement: RunContext, nodes: list[Node], unit: str | None = None
) -> Callable[[Node], Evidence]:
    return ServiceState(unit, tuple(node.name for node in nodes)).take(judgement)


def copy_rates(
    judgement: RunContext,
) -> Callable[[Node], tuple[list[tuple[str, int, float, float]], Evidence]]:
    """Return, for each test and GPU, its rate beside the median of like nodes."""
    of_node = Copies().take(judgement)
    fleet = defaultdict(list)
    for node in judgement.nodes:
        with suppress(NoEvidence):
            for (test, _), rate in of_node(node)[0].items():
                fleet[node.build.name, test].append(rate)
    usual = {key: statistics.median(rates) for key, rates in fleet.items()}

    def rates(node: Node) -> tuple[list[tuple[str, int, float, float]], Evidence]:
        found, evidence = of_node(node)
        tool = node.gpu_vendor.copy_test
        assert tool
        if len(found) != len(node.gpus) * len(tool.tests(len(node.gpus))):
            raise NoEvidence(
                "tool-error", f"{tool.program} on {node.name} did not measure each GPU in each test"
            )
        return [
            (test, gpu, rate, usual[node.build.name, test]) for (test, gpu), rate in found.items()
        ], evidence

    return rates


def in_the_runtime(argv: Sequence[str]) -> Command:
    """The first start may have to pull the image, which the deadline allows for and the estimate does not."""
    return Command("runtime", argv, CONTAINER.plus(), work_s=600, in_runtime=True, name=" ".join(argv))


def devices_hidden(node: Node, listing: Evidence) -> list[str]:
    """Return the host's RDMA devices that the runtime hides. `ls` exits 2 for a folder that is absent."""
    if not listing.succeeded and "/infiniband" not in listing.stderr:
        raise NoEvidence("tool-error", f"the runtime does not start on {node.name}: {listing.last_words}")
    shown = set(listing.stdout.split())
    hidden = [port.hca.name for port in node.ports if port.found and port.hca.name not in shown]
    files = [
        path.rpartition("/")[2] for path in node.read("programs", json.loads)["devices"] if "uverbs" in path
    ]
    # A runtime may rightly be given only the rails' devices, and which file is whose is not known here.
    lacking = min(len(files), len(node.ports)) - len(shown.intersection(files))
    return [*hidden, f"{lacking} of the devices in /dev/infiniband"] if lacking > 0 else hidden


def topology_inside(node: Node, evidence: Evidence) -> topo.Topology:
    try:
        return node.gpu_vendor.read_topology(evidence.stdout)
    except ParseError as error:
        raise NoEvidence(
            "tool-error",
            f"{node.gpu_vendor.program} inside the runtime on {node.name}: {error}; {evidence.last_words}",
        ) from None


def _not_offered(node: Node) -> NoEvidence:
    return NoEvidence(
        "missing-tool", f"not checked: the harness knows no such tool for {node.gpu_vendor.maker}'s GPUs"
    )


__getattr__ = old_names(__name__)
