"""Which transport and HCAs NCCL really takes, under the site's own settings.

Nothing is pinned here, since that would hide the very fault that this looks for.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from acceptance.core.errors import ParseError
from acceptance.core.estimates import GROUP_LAUNCH, NODE_LAUNCH
from acceptance.core.evidence import Evidence, Problem
from acceptance.core.hostnames import same_host
from acceptance.hardware.profiles import GPU_ORDER
from acceptance.judge.required import collective_groups
from acceptance.measure import ranks as torch_ranks
from acceptance.measure import torch_collectives
from acceptance.measure.cluster import Cluster
from acceptance.measure.launches import Job, launcher, site_environment
from acceptance.measure.steps import Line, around_mpirun, in_runtime, launched
from acceptance.readings import choices as logs
from acceptance.readings import pytorch, readiness
from acceptance.readings.gaps import Invalid, NoEvidence, failure
from acceptance.readings.nodes import GpuSlot, Node
from acceptance.readings.torch_collectives import require_right
from acceptance.remote.launchers import launcher_of
from acceptance.site import design
from acceptance.site.hosts import fold
from acceptance.site.inputs import Inputs
from acceptance.site.plan import Plan
from acceptance.stages.collectives import nccl_programs, pairs_of
from acceptance.stages.context import RunContext
from acceptance.stages.stage import Stage, as_designed
from acceptance.tools import nccl_debug, nccl_tests
from acceptance.tools.nccl_tests_command import Sweep, preferring_mpi, program_of
from acceptance.tools.pytorch import NAME

KIND = logs.KIND
# In alltoall every rank has connections over the network. In a ring, only those at a node's edge do.
COLLECTIVE = "alltoall"
ARGUMENTS = ("-b", "64M", "-e", "64M", "-n", "2", "-w", "1", "-g")
LOGGING = {
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "INIT,ENV,NET",
    "NCCL_DEBUG_FILE": "/dev/stderr",
    **GPU_ORDER,
    "NCCL_MNNVL_ENABLE": "0",  # within an NVL72 rack the HCAs would otherwise carry nothing
}
# Where mpirun cannot start ranks in the runtime, one node's GPUs are made to talk through its HCAs.
THROUGH_THE_HCAS = {"NCCL_P2P_DISABLE": "1", "NCCL_SHM_DISABLE": "1"}

_WORK_S = 60.0
_SWEEP = Sweep((64 * 2**20,), 2, "iterations")
_NO_PATH = ("port-down", "hca-missing", "no-data-path")
_VERSION = r"[NR]CCL version (?:: )?(\d+\.\d+\.\d+)"
_OWN_VERSION = re.compile(rf"(?<![\w.-])([\w.-]+):\d+:\d+ \[\d+\] NCCL INFO {_VERSION}")


@dataclass(frozen=True)
class Choice:
    ranks: list[nccl_debug.Rank]
    """Of one node, in the order of its GPUs."""
    evidence: Evidence

    @property
    def fell_back(self) -> bool:
        return any(rank.transport == "Socket" for rank in self.ranks)

    @cached_property
    def version(self) -> str | None:
        """Older releases print only a banner with no host in it, which then stands for all that took part."""
        log = f"{self.evidence.stdout}\n{self.evidence.stderr}"
        lines = "\n".join(line for line in log.split("\n") if "CCL version" in line)
        own = {version for host, version in _OWN_VERSION.findall(lines) if host == self.ranks[0].host}
        banners = set(re.findall(_VERSION, lines))
        return " and ".join(sorted(own or banners)) or None

    def require_hcas(self, node: Node) -> None:
        if self.fell_back:
            raise NoEvidence("blocked", f"NCCL uses no HCA on {node.name}")
        if not any(rank.hcas for rank in self.ranks):
            raise NoEvidence("tool-error", f"the log of {self.ranks[0].transport} does not name the HCAs")

    def require_every_hca_named(self) -> None:
        if any(not channel.devices for rank in self.ranks for channel in rank.channels):
            raise NoEvidence("tool-error", "NCCL's log does not name the HCA of each connection")

    def is_staged(self, gpu: GpuSlot) -> bool:
        """Whether it goes through host memory, where it has a rail to go straight to."""
        return gpu.rail is not None and self.ranks[gpu.index].gpudirect is not True

    def strays(self, gpu: GpuSlot) -> bool:
        """NCCL turns GPUDirect off for a far HCA, and then the fault is the choice of that HCA."""
        own = {port.hca.name for port in gpu.node.ports if port.found and port.rail.gpu == gpu.index}
        staged = [channel for channel in self.ranks[gpu.index].channels if not channel.gpudirect]
        return all(channel.devices and own.isdisjoint(channel.devices) for channel in staged)


@dataclass(frozen=True)
class _Logged:
    """The step in which each group runs a short collective with NCCL's log on, all at once."""

    groups: Sequence[Sequence[design.Node]]
    expected_s: float

    @property
    def title(self) -> str:
        return f"NCCL's own choice on {fold(node.name for group in self.groups for node in group)}"

    def lines(self, inputs: Inputs) -> list[Line]:
        build, site = self.groups[0][0].build, inputs.design.inventory.tools.environment
        if inputs.design.inventory.tools.collectives == "pytorch":
            job = _through_pytorch(pytorch.Place(is_inside=_use(inputs).of_runtime))
            return [line for group in self.groups for line in torch_ranks.lines(inputs, group, job, LOGGING)]
        if len(self.groups[0]) == 1:
            return [in_runtime(inputs, argv, site | ours) for argv, ours in _within_a_node(inputs, build)]
        return [
            *around_mpirun(inputs),
            *(launched(inputs, g, _job(inputs, build), LOGGING) for g in self.groups),
        ]


class Transport(Stage[Callable[[Node], Choice]]):
    def programs(self, build: design.Build, plan: Plan, across_nodes: bool) -> dict[str, str]:
        return nccl_programs(COLLECTIVE, across_nodes) if across_nodes and plan.nccl_choice else {}

    def is_planned(self, inputs: Inputs) -> bool:
        return inputs.plan.nccl_choice

    def steps(self, inputs: Inputs, nodes: Sequence[design.Node]) -> Iterator[_Logged]:
        is_stated = inputs.design.inventory.tools.collectives == "pytorch"
        return self._steps(inputs, nodes, is_stated or _is_across_nodes(inputs))

    def _steps(self, inputs: Inputs, nodes: Sequence[design.Node], is_across: bool) -> Iterator[_Logged]:
        for names in map(set, collective_groups(inputs)):
            group = [node for node in nodes if node.name in names]
            if is_across:
                yield from [_Logged(pairs_of(group), GROUP_LAUNCH.plus())] if group[1:] else []
            elif group:
                launches = len(_within_a_node(inputs, group[0].build))
                yield _Logged([[node] for node in group], NODE_LAUNCH.plus(times=launches))

    def measure(self, run: RunContext, cluster: Cluster) -> None:
        """A node that learned nothing with its neighbour, who may be broken, gets a second partner."""
        require_ready = _requirement(run)
        for names in map(set, collective_groups(run.inputs)):
            ready = [n for n in run.nodes if n.name in names and readiness.holds(require_ready, n)]
            # PyTorch needs no MPI, so it crosses nodes in any runtime.
            is_across = _is_across_nodes(run.inputs) or any(
                pytorch.chosen(n, _use(run.inputs)) for n in ready
            )
            due = as_designed(run, _unknown_and_good(cluster, ready)[0])
            for step in self._steps(run.inputs, due, is_across):
                _run(cluster, step)
            unknown, good = (as_designed(run, nodes) for nodes in _unknown_and_good(cluster, ready))
            if is_across and unknown and good:
                _run(cluster, _Logged(list(zip(unknown, good, strict=False)), 0.0))

    def read(self, run: RunContext) -> Callable[[Node], Choice]:
        found, require_ready = _read(run.nodes), _requirement(run)
        for port in run.ports:
            if port.gpu and isinstance(seen := found.get(port.node.name), Choice):
                own = " ".join(hca for rank in seen.ranks[port.gpu.index :][:1] for hca in rank.hcas)
                run.details.rails[port.node.name, port.rail.id]["nccl_hca"] = (
                    "sockets" if seen.fell_back else own or None
                )

        def choice_of(node: Node) -> Choice:
            if isinstance(choice := found.get(node.name), Choice):
                return choice
            require_ready(node)
            if choice is None and not any(
                readiness.holds(require_ready, n) for n in run.nodes if n is not node
            ):
                raise NoEvidence("blocked", "no other node was ready to run NCCL with", blames_subject=False)
            raise choice or NoEvidence("not-measured", f"NCCL's log was not taken on {node.name}")

        return choice_of


def choice_within_a_node(gpus: int, is_rail_only: bool) -> list[tuple[list[str], dict[str, str]]]:
    """Return each command that shows NCCL's choice inside one node's runtime, with its settings."""
    if is_rail_only:
        return [(_through_one_rail(gpu), LOGGING) for gpu in range(gpus)]
    return [([program_of(COLLECTIVE), *ARGUMENTS, str(gpus)], LOGGING | THROUGH_THE_HCAS)]


def _through_one_rail(gpu: int) -> list[str]:
    """Return the command that has one GPU talk to itself through its HCA, as two ranks of two hosts would.

    In a rail-only fabric no HCA reaches another of its node. Only one rank logs, so no lines are joined.
    """
    start = [*preferring_mpi(program_of(COLLECTIVE)), *ARGUMENTS, "1"]
    rank = ["-np", "1", "env", f"NCCL_TESTS_DEVICE={gpu}"]
    return [
        *("mpirun", "--allow-run-as-root", "--bind-to", "none", "--mca", "pml", "ob1"),
        *("--mca", "btl", "self,vader", "--mca", "coll_hcoll_enable", "0"),
        *(*rank, "NCCL_HOSTID=acceptance-a", *start, ":"),
        *(*rank, "NCCL_HOSTID=acceptance-b", "NCCL_DEBUG=WARN", *start),
    ]


def _within_a_node(inputs: Inputs, build: design.Build) -> list[tuple[list[str], dict[str, str]]]:
    return choice_within_a_node(build.gpu_count, inputs.design.inventory.fabric.design == "rail-only")


def _job(inputs: Inputs, build: design.Build) -> Job:
    runtime, program = inputs.design.inventory.runtime, program_of(COLLECTIVE)
    prefix = runtime.words if runtime else ()
    return Job(
        KIND,
        program,
        [*ARGUMENTS, "1"],
        build.gpu_count,
        lambda node: LOGGING,
        _WORK_S,
        prefix,
        logs_apart=True,
    )


def _through_pytorch(place: pytorch.Place) -> torch_ranks.Job:
    job = torch_collectives.swept(KIND, COLLECTIVE, _SWEEP, _WORK_S, place)
    return replace(job, settings=lambda node: LOGGING, names_interface=False)


def _use(inputs: Inputs) -> pytorch.Use:
    return pytorch.Use(COLLECTIVE, across_nodes=True, of_runtime=bool(inputs.design.inventory.runtime))


def _is_across_nodes(inputs: Inputs) -> bool:
    runtime = inputs.design.inventory.runtime
    return not runtime or runtime.takes_mpi


def _requirement(run: RunContext) -> Callable[[Node], None]:
    """Return a function that raises `NoEvidence` for a node that cannot take part."""
    can_start = launcher_of(run.inputs.design.inventory).require_on if _is_across_nodes(run.inputs) else None
    blames = [finding.ruling.blame for finding in run.ledger.shortfalls()]
    cut_off = {name for blame in blames if blame and blame.kind in _NO_PATH for name in blame.nodes}
    corrupting = {name for blame in blames if blame and blame.kind == "wrong-data" for name in blame.nodes}

    def require_ready(node: Node) -> None:
        run.require_safe_to_load(node)
        if node.name in corrupting:
            raise NoEvidence("blocked", f"{node.name} returns wrong data, which would end its partner's run")
        # NCCL joins a card's ports to its peer's in order, so with one gone it may try to cross the planes.
        if node.name in cut_off and any(rail.plane for rail in node.build.rails):
            raise NoEvidence("blocked", f"{node.name} has a port that does not reach its plane")
        readiness.require_fit_for_collective(node, None)
        readiness.require_program(node, _use(run.inputs), can_start)

    return require_ready


def _unknown_and_good(cluster: Cluster, nodes: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """Return the nodes whose choice is still to be seen, and those that were seen to use RDMA."""
    found, present = _read(cluster.nodes), set(cluster.present())
    unknown = [node for node in nodes if not isinstance(found.get(node.name), Choice) and node in present]
    return unknown, [
        node for node in nodes if isinstance(c := found.get(node.name), Choice) and not c.fell_back
    ]


def _run(cluster: Cluster, step: _Logged) -> None:
    by_name = {node.name: node for node in cluster.nodes}
    cluster.progress.begin(step.title, step.expected_s)
    work = [_prepare(cluster, [by_name[node.name] for node in group]) for group in step.groups]
    cluster.measure(work, parse=logs.parsed)


def _prepare(cluster: Cluster, nodes: Sequence[Node]) -> Callable[[], list[Evidence]]:
    if place := pytorch.place_of(nodes[0], _use(cluster.inputs)):
        launches = [torch_collectives.launcher(cluster, nodes, _through_pytorch(place))]
    elif len(nodes) > 1:
        launches = [launcher(cluster, nodes, _job(cluster.inputs, nodes[0].build))]
    else:
        site = site_environment(cluster, nodes[0], is_contained=True)
        launches = [
            cluster.inside_runtime(nodes[0], KIND, argv, site | settings, _WORK_S)
            for argv, settings in _within_a_node(cluster.inputs, nodes[0].build)
        ]
    hostnames = {node.name: node.sysfs.hostname for node in nodes}
    named = {"program": NAME, "nodes": list(hostnames)} if place else {}

    def run() -> list[Evidence]:
        done: list[Evidence] = []
        while len(done) < len(launches) and all(found.succeeded for found in done):
            labels = {"hostnames": hostnames, "launch": len(done), **named}
            done.append(replace(launches[len(done)](), step=f"{KIND} {fold(hostnames)}", labels=labels))
        return done

    return run


def _read(nodes: Sequence[Node]) -> dict[str, Choice | NoEvidence]:
    """For each node the first run that shows its choice, else why the last one did not."""
    by_name = {node.name: node for node in nodes}
    found: dict[str, Choice | NoEvidence] = {}
    attempts: dict[tuple[str, int], list[Evidence]] = defaultdict(list)
    for evidence in sorted((e for node in nodes for e in node.history(KIND)), key=lambda e: e.id):
        attempts[evidence.node, evidence.id - evidence.labels.get("launch", 0)].append(evidence)
    for (head, _), launches in attempts.items():
        ranks = [rank for launch in launches for rank in logs.ranks_in(by_name[head], launch)]
        hostnames = launches[0].labels["hostnames"]
        is_mixed = len({rank.transport == "Socket" for rank in ranks}) > 1
        for name, hostname in hostnames.items():
            own = [r for r in ranks if len(hostnames) == 1 or same_host(r.host, hostname)]
            if not isinstance(found.get(name), Choice):
                found[name] = _choice(by_name[name], by_name[head], _in_gpu_order(own), launches, is_mixed)
    return found


def _in_gpu_order(ranks: list[nccl_debug.Rank]) -> list[nccl_debug.Rank]:
    """A site's CUDA_VISIBLE_DEVICES can shuffle the numbers that a process sees, but not the addresses."""
    has_addresses = all(rank.pci_address for rank in ranks)
    return sorted(ranks, key=lambda rank: (rank.pci_address if has_addresses else "", rank.cuda_device))


def _choice(
    node: Node, head: Node, ranks: list[nccl_debug.Rank], launches: list[Evidence], is_mixed: bool
) -> Choice | NoEvidence:
    evidence = launches[-1]
    if (choice := Choice(ranks, evidence)).fell_back:
        return choice
    if is_mixed:
        return NoEvidence("blocked", f"the partner of {node.name} uses TCP sockets", blames_subject=False)
    if problem := _problem(evidence, len(node.gpus)):
        is_own = problem.kind == "tool-error" or problem.node in (None, node.name)
        return NoEvidence(problem.kind if is_own else "blocked", problem.reason, is_own, [evidence.id])
    for launch in () if "program" in evidence.labels else launches:
        if reason := head.remembered(("one job", launch.id), partial(_not_one_job, launch)):
            return NoEvidence(
                "tool-error", f"{program_of(COLLECTIVE)} on {launch.node} {reason}", evidence=[launch.id]
            )
    if len(ranks) != len(node.gpus) or not all(rank.channels for rank in ranks):
        reason = f"NCCL's log does not show the connections of each GPU of {node.name}"
        return NoEvidence("tool-error", reason, evidence=[evidence.id])
    return choice


def _problem(launch: Evidence, gpus: int) -> Problem | None:
    if "program" not in launch.labels:
        return failure(launch, program_of(COLLECTIVE))
    try:
        require_right(launch, [name for name in launch.labels["nodes"] for _ in range(gpus)])
    except Invalid as invalid:
        # Either node may have caused wrong data, and the collectives that follow say which.
        is_wrong = invalid.problem.kind == "wrong-data"
        return replace(invalid.problem, kind="tool-error") if is_wrong else invalid.problem
    return None


def _not_one_job(launch: Evidence) -> str | None:
    try:
        runs = nccl_tests.parse(launch.stdout).runs
    except ParseError:
        return "printed no results"
    finished = [run for run in runs if run.avg_busbw_gbyte_s is not None]
    if len(finished) > 1:
        return "ran as separate jobs, so nothing crossed the fabric; build nccl-tests with MPI=1"
    return None if finished else "printed no results"
