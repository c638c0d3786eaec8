"""The declaration of one measurement: its programs, its steps, its measuring and its typed reading."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar, cast

from acceptance.core.errors import ParseError
from acceptance.core.evidence import Evidence
from acceptance.measure.cluster import Cluster
from acceptance.measure.load import waves
from acceptance.measure.steps import Line, Step, in_runtime
from acceptance.readings import readiness
from acceptance.readings.gaps import NoEvidence, failure
from acceptance.readings.nodes import Node
from acceptance.site import design
from acceptance.site.hosts import fold
from acceptance.site.inputs import Inputs
from acceptance.site.plan import Plan
from acceptance.stages.context import RunContext, Work

R = TypeVar("R")
T = TypeVar("T")


class Stage(ABC, Generic[R]):
    """One measurement, whose reading has the type `R`. Two stages of one class and equal fields are one."""

    def programs(self, build: design.Build, plan: Plan, across_nodes: bool) -> Mapping[str, str]:
        """Return the programs that such a node must have, each with the way to get it."""
        return {}

    def is_planned(self, inputs: Inputs) -> bool:
        """Return whether a run of these site files has this stage."""
        return True

    @abstractmethod
    def steps(self, inputs: Inputs, nodes: Sequence[design.Node]) -> Iterable[Step]:
        """Return the steps on these nodes: all in scope for a dry run, and those that are fit in a run."""

    @abstractmethod
    def measure(self, run: RunContext, cluster: Cluster) -> R | None:
        """Run the steps whose evidence the record lacks.

        A stage that reads the record to choose its steps may return its last reading, which saves another.
        """

    @abstractmethod
    def read(self, run: RunContext) -> R:
        """Return what the record shows. This also runs with no cluster, when a run is judged again."""

    def take(self, run: RunContext) -> R:
        """Measure what is missing, if the run is live, and return a fresh reading."""
        known = self.measure(run, run.cluster) if run.cluster else None
        run.readings[self.key] = reading = self.read(run) if known is None else known
        return reading

    def reading(self, run: RunContext) -> R:
        """Return the reading, which only the first check to ask for it takes."""
        return cast(R, run.readings[self.key]) if self.key in run.readings else self.take(run)

    def taken(self, run: RunContext) -> R | None:
        """Return the reading if a check has asked for it, and measure nothing."""
        return cast(R | None, run.readings.get(self.key))

    @property
    def key(self) -> tuple[type, str]:
        """This is equal for two stages that are the same measurement."""
        return type(self), repr(vars(self))


def as_designed(run: RunContext, nodes: Iterable[Node]) -> list[design.Node]:
    return [run.inputs.design.nodes[node.name] for node in nodes]


@dataclass(frozen=True)
class Command:
    """A command that each node runs by itself."""

    kind: str
    """The kind of its evidence, which is part of the file's name in a bundle."""
    argv: Sequence[str]
    expected_s: float = 0.0
    work_s: float = 0.0
    """It is ended after this time and the plan's patience."""
    loads: bool = False
    """Whether it loads the node. It then keeps to `load.nodes_per_rack`, and leaves out hot nodes."""
    environment: Mapping[str, str] = field(default_factory=dict)
    in_runtime: bool = False
    """Whether it runs inside the inventory's `runtime`."""
    on_behalf: bool = False
    """Whether a service does the work, whose processes would look like someone else's job."""
    name: str = ""
    """The name of its step in the store, which is the command line unless it is given."""
    only: str = ""
    """For the dry run, the condition under which it runs."""

    @property
    def step(self) -> str:
        return self.name or shlex.join(self.argv)

    def prepare(self, cluster: Cluster, node: Node) -> Work:
        if self.in_runtime:
            return cluster.inside_runtime(node, self.kind, self.argv, self.environment, self.work_s)
        program, remote = self.argv[0], cluster.fleet[node.name]
        argv = [node.program(program) if node.may_have(program) else program, *self.argv[1:]]
        options: dict[str, object] = {"load": True, "on_behalf": self.on_behalf} if self.loads else {}
        if self.environment:
            options["environment"] = dict(self.environment)
        return lambda: remote.run(self.kind, argv, self.work_s, **options)

    def outcome(self, run: RunContext) -> Callable[[Node], Evidence]:
        """Return a function that gives a node's stored evidence, or raises `NoEvidence`."""
        return run.once(self.kind, self.step, [], self.prepare)


@dataclass(frozen=True)
class OnNodes:
    """The step that runs one command on some nodes."""

    command: Command
    nodes: Sequence[design.Node]

    @property
    def title(self) -> str:
        where = " inside the runtime" if self.command.in_runtime else ""
        return f"{self.command.step}{where} on {fold(node.name for node in self.nodes)}"

    @property
    def expected_s(self) -> float:
        return self.command.expected_s

    def lines(self, inputs: Inputs) -> list[Line]:
        command = self.command
        if command.in_runtime:
            return [in_runtime(inputs, command.argv, command.environment)]
        return [Line(command.argv, only=command.only)]

    def run(self, run: RunContext) -> None:
        command, names = self.command, {node.name for node in self.nodes}
        nodes = [node for node in run.nodes if node.name in names]
        run.once(command.kind, command.step, nodes, command.prepare, self.title, self.expected_s)


class CommandStage(Stage[Callable[[Node], tuple[T, Evidence]]]):
    """A stage that runs one command on each node. Its reading gives a node's parsed output and evidence."""

    @abstractmethod
    def command(self, inputs: Inputs) -> Command: ...

    @abstractmethod
    def parse(self, text: str) -> T:
        """Return the value that the command printed, or raise `ParseError` or `ValueError`."""

    def applies_to(self, node: design.Node) -> bool:
        return True

    def is_fit(self, run: RunContext, node: Node) -> bool:
        """Return whether the node can take part, by what this run has seen of it."""
        return not self.command(run.inputs).loads or readiness.holds(run.require_safe_to_load, node)

    def require_valid(self, evidence: Evidence) -> None:
        """Raise `NoEvidence` unless the output is worth parsing. By default the command must exit 0."""
        if problem := failure(evidence, evidence.command[0].rpartition("/")[2]):
            raise NoEvidence(problem.kind, problem.reason, evidence=[evidence.id])

    def steps(self, inputs: Inputs, nodes: Sequence[design.Node]) -> Iterator[OnNodes]:
        command = self.command(inputs)
        most = inputs.design.inventory.load.nodes_per_rack if command.loads else None
        for wave in waves(list(filter(self.applies_to, nodes)), most):
            yield OnNodes(command, wave)

    def measure(self, run: RunContext, cluster: Cluster) -> None:
        fit = as_designed(run, (node for node in run.nodes if self.is_fit(run, node)))
        for step in self.steps(run.inputs, fit):
            step.run(run)

    def read(self, run: RunContext) -> Callable[[Node], tuple[T, Evidence]]:
        command = self.command(run.inputs)
        outcome = command.outcome(run)

        def of_node(node: Node) -> tuple[T, Evidence]:
            if command.loads:
                run.require_safe_to_load(node)
            self.require_valid(evidence := outcome(node))
            try:
                return self.parse(evidence.stdout), evidence
            except (ParseError, ValueError) as error:
                reason = f"{command.argv[0]} on {node.name} exited {evidence.exit_status}: {error}"
                raise NoEvidence("tool-error", reason, evidence=[evidence.id]) from None

        return of_node
