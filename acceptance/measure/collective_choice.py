"""Choose between nccl-tests and PyTorch, for each kind of node, and keep the choice with the evidence.

Figures of the two are never compared, so all nodes of a kind get the same one. A few nodes that lack
nccl-tests are reported for that, and do not cost the others their peers and their baseline.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from acceptance.core.estimates import PYTORCH_SEARCH
from acceptance.core.evidence import Evidence
from acceptance.core.metrics import busbw
from acceptance.measure.pytorch import question
from acceptance.readings import pytorch, readiness
from acceptance.readings.gaps import NoEvidence
from acceptance.readings.nodes import Node
from acceptance.readings.pytorch import Use
from acceptance.remote.fleet import in_parallel
from acceptance.remote.launchers import BASIC_PROGRAMS
from acceptance.site.hosts import fold
from acceptance.tools.nccl_tests_command import COLLECTIVES, names_of, program_of
from acceptance.tools.pytorch import NAME, Device

if TYPE_CHECKING:
    from acceptance.measure.cluster import Cluster

_OF_THE_RUNTIME = (Use("all_reduce", False, of_runtime=True), Use("alltoall", True, of_runtime=True))


def choose(cluster: "Cluster", needed_on: Callable[[str], Mapping[str, str]]) -> None:
    """Ask for PyTorch only where it may be wanted. `needed_on` gives the programs that a node should have."""
    kinds = defaultdict(list)
    for node in cluster.present():
        if node.gpus and any(found.succeeded for found in node.history("programs")[-1:]):
            kinds[node.build.name].append(node)
    for nodes in kinds.values() if cluster.inputs.design.inventory.tools.collectives != "nccl-tests" else ():
        _Choice(cluster, nodes, needed_on(nodes[0].name)).make()


class _Choice:
    """The choice for the nodes of one build."""

    def __init__(self, cluster: "Cluster", nodes: Sequence[Node], needed: Mapping[str, str]) -> None:
        self._cluster, self._nodes, self._build = cluster, nodes, nodes[0].build
        self._inventory = cluster.inputs.design.inventory
        self._is_stated = self._inventory.tools.collectives == "pytorch"
        is_across = BASIC_PROGRAMS.keys() <= needed.keys() or (self._build.is_tray and len(nodes) > 1)
        names = [name for name in COLLECTIVES if program_of(name) in needed]
        self._uses = [Use(name, across) for name in names for across in {False, is_across}]
        self._began_with_pytorch = dict(self._earlier_choices())
        self._answers: dict[bool, list[Evidence]] = {}
        """Those of the hosts under False, and those of their runtimes under True."""

    def make(self) -> None:
        if not any(map(self._is_wanted, self._uses)):
            return
        self._ask()
        runs = defaultdict(list)
        for use in (*self._uses, *(_OF_THE_RUNTIME if self._inventory.runtime else ())):
            inside = use.of_runtime or max(self._answers, key=self._merit)
            if self._is_wanted(use) and self._is_better(use, inside):
                runs[inside].append(str(use))
        for inside, answers in self._answers.items():
            on_gpus, at_all = self._merit(inside)
            labels = {
                "inside": inside,
                "runs": runs[inside],
                "device": "cpu" if at_all and not on_gpus else "cuda",
            }
            self._cluster.keep([[replace(answer, labels=labels)] for answer in answers])
        told = defaultdict(list)
        for node in self._nodes:
            for note in filter(None, (_note(node, answer) for answer in pytorch.answers(node))):
                told[note.replace(f" on {node.name} ", " ")].append(node.name)
        for note, names in told.items():
            self._cluster.progress.say(f"Preflight: {fold(names)}: {note}")

    def _ask(self) -> None:
        cluster, names = self._cluster, [node.name for node in self._nodes]
        cluster.progress.begin(f"Looking for {NAME} on {fold(names)}", PYTORCH_SEARCH.plus())
        for inside in (False, True) if self._inventory.runtime else (False,):
            asked = [question(self._inventory, cluster.launcher, name, inside) for name in names]
            work = [partial(one.run, cluster.fleet[name]) for name, one in zip(names, asked, strict=True)]
            self._answers[inside] = in_parallel(lambda run: run(), work)

    def _is_wanted(self, use: Use) -> bool:
        """A resumed run keeps what it began with."""
        is_scarce = 2 * self._with_nccl_tests(use) < len(self._nodes)
        return self._is_stated or self._began_with_pytorch.get(use, is_scarce)

    def _is_better(self, use: Use, inside: bool) -> bool:
        on_gpus, at_all = self._merit(inside)
        if self._is_stated:  # an image with no PyTorch at all may well have nccl-tests
            return bool(at_all) or not use.of_runtime
        return use in self._began_with_pytorch or on_gpus > self._with_nccl_tests(use)

    def _merit(self, inside: bool) -> tuple[int, int]:
        """Count the nodes whose PyTorch there can run on the GPUs, and those where it can run at all."""
        answers, gpus = self._answers[inside], self._build.gpu_count
        return sum(_can(one, gpus, "cuda") for one in answers), sum(_can(one, gpus, "cpu") for one in answers)

    def _with_nccl_tests(self, use: Use) -> int:
        """Count the nodes that could run this with nccl-tests."""
        names, runtime = names_of(use.collective, use.across_nodes), self._inventory.runtime
        if use.of_runtime:
            has = [_shows(answer, names) for answer in self._answers[True]]
        else:
            has = [any(map(node.has_program, names)) for node in self._nodes]
        needs_mpi = use.across_nodes and not (use.of_runtime and runtime and not runtime.takes_mpi)
        can_start = partial(readiness.holds, self._cluster.launcher.require_on)
        return sum(own and (not needs_mpi or can_start(n)) for n, own in zip(self._nodes, has, strict=True))

    def _earlier_choices(self) -> Iterator[tuple[Use, bool]]:
        for name in COLLECTIVES:
            for one in self._cluster.record.each_series(busbw(name).name):
                if not one.problem and one.context.get("platform") == self._build.name:
                    use = Use(name, len(one.nodes) > 1, one.context["reach"] == "runtime")
                    yield use, one.context.get("program") == NAME


def _can(answer: Evidence, gpus: int, device: Device) -> bool:
    try:
        pytorch.require_usable(answer, gpus, device)
    except NoEvidence:
        return False
    return True


def _shows(answer: Evidence, programs: Sequence[str]) -> bool:
    return _can(answer, 0, "cpu") and not set(programs).isdisjoint(pytorch.installation(answer).programs)


def _note(node: Node, answer: Evidence) -> str | None:
    """Say what PyTorch does on the node, or why it does not. A site that has none is told nothing."""
    try:
        found = pytorch.require_usable(answer, len(node.gpus))
    except NoEvidence as gap:
        # Where it was chosen all the same, this is one of the node's obstacles.
        return str(gap) if _can(answer, 0, "cpu") and not answer.labels["runs"] else None
    if not (runs := answer.labels["runs"]):
        return None
    where = " in the runtime" if answer.labels["inside"] else ""
    uses = [use for use in pytorch.USES if str(use) in runs]
    which = " across nodes" if all(use.across_nodes for use in uses) else ""
    names = ", ".join(dict.fromkeys(use.collective for use in uses))
    return f"{NAME} {found.pytorch}{where} runs {names}{which} in place of nccl-tests"
