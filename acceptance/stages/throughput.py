"""The rates of each NUMA node's memory, of local disks and of shared storage.

A part whose first samples miss a limit is measured again, for longer, and only those samples count.
"""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from acceptance.core.errors import ParseError
from acceptance.core.estimates import MEMORY_START, Guess
from acceptance.core.evidence import Evidence
from acceptance.core.metrics import Metric
from acceptance.core.subject import Subject
from acceptance.judge.findings import Blame
from acceptance.judge.site_limits import Measured, sample_rulings
from acceptance.measure.cluster import Cluster
from acceptance.measure.load import waves
from acceptance.measure.steps import Line
from acceptance.readings.gaps import NoEvidence
from acceptance.readings.nodes import Node
from acceptance.readings.sysfs import numbers_in
from acceptance.remote import payload
from acceptance.remote.fleet import in_parallel
from acceptance.remote.probe import scratch
from acceptance.remote.probe.server import PYTHON
from acceptance.site import design
from acceptance.site.hosts import fold
from acceptance.site.inputs import Inputs
from acceptance.site.plan import Plan, Sampling
from acceptance.site.server import Scratch
from acceptance.stages.context import RunContext, Work
from acceptance.stages.stage import Stage, as_designed
from acceptance.tools import fio

AnyNode = Node | design.Node
_FROM_STDIN = ("-I", "-S", "-")
_AGAIN = " again"


@dataclass(frozen=True)
class Rates:
    """One part's samples, in GB/s."""

    samples: dict[Metric, list[float]]
    evidence: list[Evidence]
    """The samples are those of the last."""


@dataclass(frozen=True)
class Wave:
    """The step in which some nodes each measure their own parts, one after another."""

    title: str
    expected_s: float
    nodes: Sequence[design.Node]
    commands: Sequence[Line]

    def lines(self, inputs: Inputs) -> Sequence[Line]:
        return self.commands


class Throughput(Stage[Callable[[Subject], Rates]]):
    kind: str
    """This is the kind of its evidence."""
    program: str

    @abstractmethod
    def sampling(self, plan: Plan) -> Sampling | None: ...

    @abstractmethod
    def applies_to(self, inputs: Inputs, node: AnyNode) -> bool: ...

    @abstractmethod
    def parts(self, node: Node) -> list[str]: ...

    @abstractmethod
    def waves(self, inputs: Inputs, nodes: Sequence[design.Node], samples: int) -> Iterator[Wave]: ...

    @abstractmethod
    def work(self, cluster: Cluster, node: Node, part: str, samples: int) -> Work: ...

    @abstractmethod
    def parse(self, node: Node, part: str, samples: int, text: str) -> dict[Metric, list[float]]: ...

    def is_planned(self, inputs: Inputs) -> bool:
        return bool(self.sampling(inputs.plan)) and any(self.applies_to(inputs, n) for n in inputs.nodes)

    def steps(self, inputs: Inputs, nodes: Sequence[design.Node]) -> Iterator[Wave]:
        own = [node for node in nodes if self.applies_to(inputs, node)]
        return self.waves(inputs, own, self._samples(inputs, again=False))

    def measure(self, run: RunContext, cluster: Cluster) -> None:
        subjects = []
        for node in (node for node in run.nodes if self.applies_to(run.inputs, node)):
            with suppress(NoEvidence):
                run.require_safe_to_load(node)
                node.program(self.program)
                subjects += [Subject(node.name, part=part) for part in self.parts(node)]
        self._take(run, cluster, subjects, again=False)
        self._take(run, cluster, self._suspects(run, subjects), again=True)

    def read(self, run: RunContext) -> Callable[[Subject], Rates]:
        nodes = {node.name: node for node in run.nodes}

        def of_part(subject: Subject) -> Rates:
            node, part = nodes[str(subject.node)], str(subject.part)
            found = [one for step in (part, part + _AGAIN) for one in self._stored(node, step)[-1:]]
            if not found:
                node.require_present()
                node.program(self.program)
                run.require_safe_to_load(node)
                self.parts(node)
                raise NoEvidence("not-measured", f"{subject} was not measured")
            last = found[-1]
            if last.ending == "exited" and last.exit_status == scratch.REFUSED:
                raise NoEvidence("host-setup", last.last_words, evidence=[last.id])
            parse = partial(self.parse, node, part, self._samples(run.inputs, last.step != part))
            return Rates(node.parsed(last, parse, f"the test of {part}"), found)

        return of_part

    def _samples(self, inputs: Inputs, again: bool) -> int:
        sampling = self.sampling(inputs.plan)
        assert sampling
        return sampling.confirm_samples if again else sampling.samples

    def _stored(self, node: Node, step: str) -> list[Evidence]:
        return [one for one in node.history(self.kind) if one.step == step]

    def _take(self, run: RunContext, cluster: Cluster, subjects: Sequence[Subject], again: bool) -> None:
        samples, suffix = self._samples(run.inputs, again), _AGAIN if again else ""
        nodes, due = {node.name: node for node in cluster.present()}, dict[str, list[str]]()
        for name, part in ((str(one.node), str(one.part)) for one in subjects if one.node in nodes):
            if not any(one.succeeded for one in self._stored(nodes[name], part + suffix)):
                due.setdefault(name, []).append(part)

        def in_turn(work: dict[str, Work]) -> list[list[Evidence]]:
            return [[replace(start(), step=part + suffix)] for part, start in work.items()]

        for wave in self.waves(run.inputs, as_designed(run, map(nodes.__getitem__, due)), samples):
            cluster.progress.begin(f"{wave.title}{suffix}", wave.expected_s)
            work = [
                {p: self.work(cluster, nodes[n.name], p, samples) for p in due[n.name]} for n in wave.nodes
            ]
            cluster.keep([step for steps in in_parallel(in_turn, work) for step in steps])

    def _suspects(self, run: RunContext, subjects: Sequence[Subject]) -> list[Subject]:
        rates_of, measured = self.read(run), []
        for subject in subjects:
            with suppress(NoEvidence):
                for metric, samples in rates_of(subject).samples.items():
                    measured.append(Measured(metric, subject, np.array(samples), Blame("unconfirmed")))
        doubted = (
            one.subject
            for one, rulings in sample_rulings(run.inputs, run.baseline, measured)
            if any(ruling.blame and ruling.blame.kind == "unconfirmed" for ruling in rulings)
        )
        return list(dict.fromkeys(doubted))


MEMORY_COPY = Metric(
    "server.memory_copy", "GB/s", "Memory bandwidth", "a quarter second of copies on all CPUs"
)
_INTERVAL_S = 0.25
_LEAST_BYTES = 4 * 2**30  # several times the largest cache
_USUAL_NUMA_NODES = 2
_LEAST_LOCAL_SHARE = 0.95


class Memory(Throughput):
    """Each NUMA node that has CPUs copies its own memory, while the others are idle."""

    kind, program = "memory-copy", "taskset"

    def sampling(self, plan: Plan) -> Sampling | None:
        return plan.memory

    def applies_to(self, inputs: Inputs, node: AnyNode) -> bool:
        return "memory_copy" in inputs.limits(node.name).server

    def parts(self, node: Node) -> list[str]:
        if not (found := node.sysfs.numa_cpus):
            raise NoEvidence(
                "host-setup", f"the kernel of {node.name} shows no NUMA node with CPUs and memory"
            )
        return [f"numa{number}" for number in found]

    def waves(self, inputs: Inputs, nodes: Sequence[design.Node], samples: int) -> Iterator[Wave]:
        line = Line(self._argv(self.program, "CPUS", "PYTHON", "NUMA_NODE", samples))
        for own in waves(nodes, inputs.design.inventory.load.nodes_per_rack):
            title = f"Memory bandwidth of each NUMA node on {fold(node.name for node in own)}"
            seconds = MEMORY_START.plus(_USUAL_NUMA_NODES * samples * _INTERVAL_S, _USUAL_NUMA_NODES)
            yield Wave(title, seconds, own, [line])

    def work(self, cluster: Cluster, node: Node, part: str, samples: int) -> Work:
        number = part.removeprefix("numa")
        cpus = node.sysfs.numa_cpus[int(number)]
        argv = self._argv(node.program(self.program), cpus, PYTHON, number, samples)
        options = {"stdin": payload.script("memory"), "load": True}
        return partial(cluster.fleet[node.name].run, self.kind, argv, samples * _INTERVAL_S, **options)

    def parse(self, node: Node, part: str, samples: int, text: str) -> dict[Metric, list[float]]:
        try:
            said = json.loads(text)
            rates, used, share = (
                list(map(float, said["gbyte_s"])),
                int(said["cpus"]),
                float(said["local_share"]),
            )
        except (KeyError, TypeError) as error:
            raise ParseError(f"it lacks {error}") from None
        if len(rates) != samples or not np.isfinite(rates).all():
            raise ParseError(f"it printed {len(rates)} of {samples} samples")
        cpus = len(numbers_in(node.sysfs.numa_cpus.get(int(part.removeprefix("numa")), "")))
        if 2 * used < cpus:
            raise NoEvidence("host-setup", f"the test may use only {used} of the {cpus} CPUs of {part}")
        if share < _LEAST_LOCAL_SHARE:
            reason = f"only {share:.0%} of the test's memory was on {part}; free its memory, or its cache"
            raise NoEvidence("host-setup", reason)
        return {MEMORY_COPY: rates}

    def _argv(self, taskset: str, cpus: str, python: str, number: str, samples: int) -> list[str]:
        settings = (number, samples, _LEAST_BYTES, _INTERVAL_S)
        return [taskset, "-c", cpus, python, *_FROM_STDIN, "memory-copy", *map(str, settings)]


_FILL_BYTES_S, _SLOWEST_FILL_BYTES_S = 2e9, 2e7
_JOB_S = 1.3


class Storage(Throughput):
    """fio in each scratch folder. A part's name is its folder's path, less the first slash."""

    program = fio.PROGRAM

    def __init__(self, shared: bool) -> None:
        self.shared = shared
        self.name = "shared" if shared else "disk"
        self.kind = f"fio-{self.name}"

    def folders(self, node: AnyNode) -> tuple[str, ...]:
        stated = _scratch(node)
        return stated.shared if self.shared else stated.local

    def has_limit(self, inputs: Inputs, node: AnyNode) -> bool:
        return any(key.startswith(self.name) for key in inputs.limits(node.name).server)

    def sampling(self, plan: Plan) -> Sampling | None:
        return plan.shared_storage if self.shared else plan.disks

    def applies_to(self, inputs: Inputs, node: AnyNode) -> bool:
        return bool(self.folders(node)) and self.has_limit(inputs, node)

    def parts(self, node: AnyNode) -> list[str]:
        return [folder[1:] for folder in self.folders(node)]

    def waves(self, inputs: Inputs, nodes: Sequence[design.Node], samples: int) -> Iterator[Wave]:
        most = self._users(inputs)
        if self.shared:
            groups = [list(nodes[start : start + most]) for start in range(0, len(nodes), most)]
        else:
            groups = waves(nodes, inputs.design.inventory.load.nodes_per_rack)
        for own in groups:
            argvs = (
                self._argv(most, n, part, samples, "PYTHON", "fio") for n in own for part in self.parts(n)
            )
            lines = [Line(argv) for argv in dict.fromkeys(argvs)]
            seconds = max(self._expected_s(node, samples) for node in own)
            where = "shared storage" if self.shared else "local disks"
            yield Wave(f"fio on the {where} of {fold(node.name for node in own)}", seconds, own, lines)

    def work(self, cluster: Cluster, node: Node, part: str, samples: int) -> Work:
        argv = self._argv(
            self._users(cluster.inputs), node, part, samples, PYTHON, node.program(self.program)
        )
        work_s, script = 2 * _longest_s(node, samples), payload.script("scratch")
        return partial(cluster.fleet[node.name].run, self.kind, argv, work_s, stdin=script, load=True)

    def parse(self, node: Node, part: str, samples: int, text: str) -> dict[Metric, list[float]]:
        """The folder is part of each metric, so that only the same folder on other nodes is its peer."""
        return {
            Metric(
                f"server.{self.name}_{way}", "GB/s", f"The {way} rate", f"one second of fio in /{part}"
            ): own
            for way, own in fio.parse(text, _scratch(node).size, samples).items()
        }

    def _expected_s(self, node: AnyNode, samples: int) -> float:
        """Each folder's file is filled first, at a rate that only a run can tell."""
        count, filling = len(self.folders(node)), Guess(self.kind, _scratch(node).size / _FILL_BYTES_S)
        return filling.plus(count * len(fio.DIRECTIONS) * samples * _JOB_S, count)

    def _users(self, inputs: Inputs) -> int:
        """Return how many nodes may write to one file system at once."""
        if not self.shared:
            return 1
        allowed = [_scratch(node).at_once for node in inputs.nodes if self.folders(node)]
        return min([*allowed, len(allowed) or 1])

    def _argv(
        self, users: int, node: AnyNode, part: str, samples: int, python: str, path: str
    ) -> tuple[str, ...]:
        stated = _scratch(node)
        kind = "shared" if self.shared else "root-disk" if stated.root_disk else "local"
        opening = ("scratch", kind, f"/{part}", stated.size, users, fio.DESCRIPTOR)
        return python, *_FROM_STDIN, *map(str, opening), path, *fio.arguments(self.name, stated.size, samples)


def _scratch(node: AnyNode) -> Scratch:
    return node.build.scratch or _NO_SCRATCH


def _longest_s(node: AnyNode, samples: int) -> float:
    return _scratch(node).size / _SLOWEST_FILL_BYTES_S + len(fio.DIRECTIONS) * samples * _JOB_S


_NO_SCRATCH = Scratch()
