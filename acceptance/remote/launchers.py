"""What starts the ranks of one job on several nodes. `launcher_of` is the only place that chooses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol

from acceptance.readings.nodes import Node
from acceptance.readings.readiness import holds
from acceptance.remote import relay
from acceptance.remote.fleet import Connect
from acceptance.remote.slurm.steps import Allocation, allocation_of
from acceptance.remote.starting import Start, on_the_first
from acceptance.site.hosts import fold
from acceptance.site.inventory import Inventory
from acceptance.site.runtime import Runtime
from acceptance.site.slurm import Slurm
from acceptance.tools import mpirun, srun
from acceptance.tools.mpirun import Host

BASIC_PROGRAMS = {"mpirun": "install Open MPI"}
"""A stage that starts ranks asks for these, on which every launcher falls back. See `still_needed`."""


class Prefix(NamedTuple):
    argv: list[str]
    obstacle: str | None = None
    """Why the runtime cannot be used, if it cannot."""


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    obstacle: str | None = None
    """Why the command cannot be run, if it cannot."""
    start: Start = on_the_first


FindAddresses = Callable[[Node, Sequence[str]], dict[str, str | None]]
"""Gives the name or address by which that node's mpirun knows each node, or None."""
Prepared = Callable[[Sequence[Host], Sequence[str]], Launch]
"""Builds the launch from the hosts, in the order of their ranks, and each rank's arguments."""


class Launcher(Protocol):
    @property
    def programs(self) -> dict[str, str]:
        """The programs to look for on a node that takes part in a job, each with the way to get it."""

    @property
    def shares_nodes(self) -> bool:
        """Whether the ranks of several jobs can run on one node without taking each other's CPUs."""

    def require_on(self, node: Node) -> None:
        """Raise `NoEvidence` unless the node has a program that can start ranks."""

    def command(self, hosts: Sequence[Host], arguments: Sequence[str]) -> list[str]:
        """Return the command line from the site's files alone, as a dry run shows it."""

    def prepare(self, nodes: Sequence[Node], find: FindAddresses) -> Prepared:
        """Read the store now, so that the function that this returns can run in any thread."""

    def runtime_prefix(self, runtime: Runtime, node: str) -> Prefix:
        """Return the words that start one command inside the runtime on that node."""


def launcher_of(inventory: Inventory, connect: Connect | None = None) -> Launcher:
    """Return the site's launcher. A dry run has no `connect`, and shows JOB_ID in place of a job."""
    if inventory.slurm and inventory.slurm.launcher == "srun":
        return Srun(inventory, inventory.slurm, allocation_of(connect) if connect else None)
    return Mpirun(inventory)


def still_needed(launcher: Launcher, node: Node, programs: Mapping[str, str]) -> dict[str, str]:
    """Return these programs, without the launcher's if the node has any one that can start ranks."""
    met = launcher.programs if holds(launcher.require_on, node) else {}
    return {name: fix for name, fix in programs.items() if name not in met}


class Mpirun:
    """Open MPI logs in from the job's first node to the others, or has its daemons relayed to them."""

    def __init__(self, inventory: Inventory) -> None:
        self._site_arguments = inventory.tools.mpirun_arguments
        self._is_relayed = inventory.relays_mpirun

    @property
    def programs(self) -> dict[str, str]:
        return dict(BASIC_PROGRAMS)

    @property
    def shares_nodes(self) -> bool:
        return not mpirun.binds(self._site_arguments)

    def require_on(self, node: Node) -> None:
        node.program("mpirun")

    def command(self, hosts: Sequence[Host], arguments: Sequence[str]) -> list[str]:
        return self._command("mpirun", hosts, arguments)

    def prepare(self, nodes: Sequence[Node], find: FindAddresses) -> Prepared:
        head, names, obstacle = nodes[0], [node.name for node in nodes], None
        programs = [node.program("mpirun") if node.has_program("mpirun") else "mpirun" for node in nodes]
        if lacking := [node.name for node in nodes if not node.has_program("mpirun")]:
            obstacle = f"srun cannot start ranks on all of {fold(names)}, and {fold(lacking)} has no mpirun"

        def launch(hosts: Sequence[Host], arguments: Sequence[str]) -> Launch:
            found = find(head, names)
            placed = [replace(host, address=found[host.address] or host.address) for host in hosts]
            argv = self._command(programs[0], placed, arguments)
            if cut_off := [name for name, address in found.items() if not address]:
                return Launch(argv, f"{head.name} cannot reach {fold(cut_off)} over TCP")
            if self._is_relayed:
                mpiruns = {host.address: program for host, program in zip(placed, programs, strict=True)}
                return Launch(argv, obstacle, partial(relay.run, mpiruns))
            return Launch(argv, obstacle)

        return launch

    def runtime_prefix(self, runtime: Runtime, node: str) -> Prefix:
        return Prefix(runtime.words)

    def _command(self, program: str, hosts: Sequence[Host], arguments: Sequence[str]) -> list[str]:
        # The relay gives each daemon a temporary folder of its own.
        ours = (mpirun.printing_logins if self._is_relayed else mpirun.own_session)(
            self._site_arguments, hosts
        )
        return mpirun.command(program, [*self._site_arguments, *ours], hosts, arguments)


class Srun:
    """Ranks are a step of the job that holds their nodes. A drained node is in no job, and needs mpirun."""

    def __init__(self, inventory: Inventory, settings: Slurm, job: Allocation | None) -> None:
        self._settings = settings
        self._job = job
        self._pyxis = inventory.runtime.srun_options if inventory.runtime else []
        self._outside_the_job = Mpirun(inventory)

    @property
    def programs(self) -> dict[str, str]:
        return self._outside_the_job.programs | {"srun": "install Slurm's client"}

    @property
    def shares_nodes(self) -> bool:
        return self._outside_the_job.shares_nodes and not srun.binds(self._settings)

    def require_on(self, node: Node) -> None:
        if not node.has_program("srun"):
            self._outside_the_job.require_on(node)

    def command(self, hosts: Sequence[Host], arguments: Sequence[str]) -> list[str]:
        return self._step("srun", hosts, arguments)

    def prepare(self, nodes: Sequence[Node], find: FindAddresses) -> Prepared:
        names = [node.name for node in nodes]
        if nodes[0].has_program("srun") and all(map(self._name_in_slurm, names)):
            program = nodes[0].program("srun")
            return lambda hosts, arguments: Launch(self._step(program, hosts, arguments))
        through_mpirun = self._outside_the_job.prepare(nodes, find)

        def launch(hosts: Sequence[Host], arguments: Sequence[str]) -> Launch:
            found = through_mpirun(hosts, arguments)
            if self._pyxis and hosts[0].prefix:
                why = f"Pyxis runs only in a Slurm job, and none of ours holds all of {fold(names)}"
                return Launch(found.argv, why)
            return found

        return launch

    def runtime_prefix(self, runtime: Runtime, node: str) -> Prefix:
        if not self._pyxis:
            return Prefix(runtime.words)
        if not (name := self._name_in_slurm(node)):
            return Prefix(runtime.words, f"Pyxis runs only in a Slurm job, and {node} is in none of ours")
        return Prefix(srun.alone("srun", self._job_id, self._settings, name, self._pyxis))

    @property
    def _job_id(self) -> str:
        return self._job.job_id if self._job else "JOB_ID"

    def _name_in_slurm(self, node: str) -> str:
        """Return nothing for a node that the job does not hold."""
        return self._job.names.get(node, "") if self._job else node

    def _step(self, program: str, hosts: Sequence[Host], arguments: Sequence[str]) -> list[str]:
        container = self._pyxis if hosts[0].prefix else []
        named = [
            replace(host, address=self._name_in_slurm(host.address), prefix=() if container else host.prefix)
            for host in hosts
        ]
        return srun.command(program, self._job_id, self._settings, named, arguments, container)
