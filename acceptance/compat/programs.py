"""The programs and command lines that release 0.1.0 listed apart from the stages."""

from collections.abc import Iterator

from acceptance.core.estimates import GROUP_LAUNCH
from acceptance.core.evidence import Problem
from acceptance.hardware.nvidia_diagnostics import DCGM, NVBANDWIDTH
from acceptance.readings.nodes import Node
from acceptance.readings.readiness import obstacles_to, require_fit_for_collective
from acceptance.site.plan import Plan
from acceptance.stages import diagnostics, nccl_transport
from acceptance.stages.catalog import programs_needed

DCGM_S, COPY_TESTS, LISTING = DCGM.nominal_s, NVBANDWIDTH.tests(2), diagnostics.LISTING
CHOICE_COLLECTIVE, CHOICE_ARGUMENTS = nccl_transport.COLLECTIVE, nccl_transport.ARGUMENTS
CHOICE_LOGGING, CHOICE_S = nccl_transport.LOGGING, GROUP_LAUNCH.usual_s
THROUGH_THE_HCAS = nccl_transport.THROUGH_THE_HCAS
choice_within_a_node = nccl_transport.choice_within_a_node


def dcgm_command(level: int) -> list[str]:
    return DCGM.command(level)


def obstacles(node: Node, plan: Plan, across_nodes: bool) -> Iterator[Problem]:
    programs = programs_needed(node.build, plan, across_nodes)
    if node.may_have("srun"):
        programs.pop("mpirun", None)
    return obstacles_to(node, programs)


def require_launcher(node: Node) -> None:
    """srun is looked for only where the inventory has it launch."""
    if not node.has_program("srun"):
        node.program("mpirun")


def require_collective_ready(node: Node, collective: str | None, across_nodes: bool) -> None:
    require_fit_for_collective(node, collective, require_launcher if across_nodes else None)
