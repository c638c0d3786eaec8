"""What is read of each node before the load, and again after it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from acceptance.core.estimates import SNAPSHOT, SURVEY, SURVEY_AND_BRINGING
from acceptance.hardware.profiles import by_gpu_vendor, gpu_vendor
from acceptance.judge.every import collective_groups
from acceptance.measure import planned_survey, torch_collectives
from acceptance.measure.bringing.planned import Bringing
from acceptance.measure.cluster import Cluster, Programs
from acceptance.measure.steps import Line, Readout, Step, through_readers
from acceptance.readings.nodes import Node
from acceptance.remote.probe.host import setup_command
from acceptance.site import design
from acceptance.site.hosts import fold
from acceptance.site.inputs import Inputs
from acceptance.site.plan import Plan
from acceptance.stages.context import RunContext
from acceptance.stages.stage import Stage


@dataclass(frozen=True)
class Survey(Stage[list[Node]]):
    """The first reading of each node. `Cluster.open` takes it, since it decides which nodes may be loaded."""

    needed: Programs
    """This gives the programs of all the stages, which the survey looks for."""

    def programs(self, build: design.Build, plan: Plan, across_nodes: bool) -> dict[str, str]:
        needed = {}
        if build.gpu_count:
            vendor = gpu_vendor(build.gpus)
            needed[vendor.program] = f"install {vendor.package}"
            needed["dmesg"] = "install util-linux"
        if any(rail.gpu is not None for rail in build.rails):
            needed["lspci"] = "install pciutils"
        if build.rails:
            needed["ibv_devinfo"] = "install ibverbs-utils (libibverbs-utils on RHEL)"
        return needed

    def steps(self, inputs: Inputs, nodes: Sequence[design.Node]) -> list[Step]:
        tools, builds = inputs.design.inventory.tools, _builds_of(nodes)
        grouped = {name for group in collective_groups(inputs) for name in group}
        kinds = dict.fromkeys((node.build.name, node.name in grouped) for node in nodes)
        lines = [Line(setup_command(list(tools.setup)))] if tools.setup else []
        for name, across_nodes in kinds:
            programs = self.needed(builds[name], inputs.plan, across_nodes)
            lines += planned_survey.first_visit(tools, programs)
        lines += through_readers("watch", nodes)
        if any(build.gpu_count for build in builds.values()):
            lines += torch_collectives.questions(inputs)
        title = f"Reading {fold(node.name for node in nodes)}"
        if tools.folder or tools.container:
            return [Bringing(tools, nodes), Readout(title, SURVEY_AND_BRINGING.plus(), _distinct(lines))]
        return [Readout(title, SURVEY.plus(), _distinct(lines))]

    def measure(self, run: RunContext, cluster: Cluster) -> None:
        """A live run has been surveyed by the time that it has a cluster."""

    def read(self, run: RunContext) -> list[Node]:
        return run.nodes


class AfterLoad(Stage[list[Node]]):
    """The counters, logs and GPUs after the load, which the checks compare with the survey's."""

    def steps(self, inputs: Inputs, nodes: Sequence[design.Node]) -> list[Readout]:
        tools = inputs.design.inventory.tools
        vendors = (gpu_vendor(b.gpus) if b.gpu_count else None for b in _builds_of(nodes).values())
        lines = (line for vendor in vendors for line in planned_survey.second_visit(tools, vendor))
        return [Readout("Reading counters and logs again", SNAPSHOT.plus(), _distinct(lines))]

    def measure(self, run: RunContext, cluster: Cluster) -> None:
        run.take_second_snapshot()

    def read(self, run: RunContext) -> list[Node]:
        return run.nodes


def topology_commands(nodes: Sequence[design.Node]) -> dict[tuple[str, ...], list[design.Node]]:
    """Return the nodes that have GPUs, by the command that shows their topology."""
    return {vendor.topology_command: own for vendor, own in by_gpu_vendor(nodes).items()}


def _builds_of(nodes: Sequence[design.Node]) -> dict[str, design.Build]:
    return {node.build.name: node.build for node in nodes}


def _distinct(lines: Iterable[Line]) -> list[Line]:
    return list({str(line): line for line in lines}.values())
