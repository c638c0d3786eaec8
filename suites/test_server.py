"""The speed of memory, disks and shared storage, and the disks' health."""

from acceptance.core.subject import Subject
from acceptance.core.wording import counted
from acceptance.judge import every
from acceptance.judge.checks import check
from acceptance.judge.findings import Ruling, inconclusive
from acceptance.judge.parts import expect_healthy
from acceptance.readings import parts, readiness
from acceptance.stages.parts import NvmeHealth, Parts, is_read
from acceptance.stages.throughput import Memory, Storage
from acceptance.tools.fio import DIRECTIONS

MARKER = "server"

MEMORY, LOCAL, SHARED = Memory(), Storage(shared=False), Storage(shared=True)


def numa_nodes(inputs, surveyed):
    """A node that shows none is a subject itself, and so cannot pass."""
    return [
        Subject(node.name, part=part)
        for node in surveyed
        if MEMORY.applies_to(inputs, node)
        for part in (MEMORY.parts(node) if readiness.holds(MEMORY.parts, node) else [None])
    ]


def folders(stage):
    return lambda inputs, surveyed: [
        Subject(node.name, part=part)
        for node in inputs.nodes
        if stage.applies_to(inputs, node)
        for part in stage.parts(node)
    ]


def on_some_node(applies):
    return lambda inputs: any(applies(inputs, node) for node in inputs.nodes)


def judge_rates(name, rates_of, subjects, judge):
    for subject in subjects:
        with judge(subject) as expect:
            rates = rates_of(subject)
            expect.cite(*rates.evidence)
            expect.samples(*next(pair for pair in rates.samples.items() if pair[0].name == name))
            if rates.evidence[1:]:
                expect.rule(Ruling("pass", "it was measured again, after a first doubt", marginal=True))


@check("memory.bandwidth", subjects=numa_nodes, order=564, cause="slow-memory", limits="server.memory_copy",
       when=lambda inputs: inputs.plan.memory, needs=on_some_node(MEMORY.applies_to), stages=MEMORY,
       compares=True)  # fmt: skip
def test_every_numa_node_has_its_bandwidth(measured, required, judge):
    """Each NUMA node's CPUs copy its memory at the approved rate."""
    judge_rates("server.memory_copy", measured(MEMORY), required.subjects, judge)


@check("disk.local.{way}", subjects=folders(LOCAL), order=565, cause="slow-disk", limits="server.disk_{way}",
       when=lambda inputs, way: inputs.plan.disks, needs=on_some_node(LOCAL.applies_to), stages=LOCAL,
       each=("way", DIRECTIONS), cites=parts.FILES, compares=True)  # fmt: skip
def test_local_disks_are_fast(way, measured, required, judge):
    """Each node can {way} in its local scratch folders at the approved rate."""
    judge_rates(f"server.disk_{way}", measured(LOCAL), required.subjects, judge)


@check("disk.shared.{way}", subjects=folders(SHARED), order=566, cause="slow-storage", stages=SHARED,
       when=lambda inputs, way: inputs.plan.shared_storage, needs=on_some_node(SHARED.applies_to),
       limits="server.shared_{way}", each=("way", DIRECTIONS), retest="full")  # fmt: skip
def test_shared_storage_is_fast(way, measured, required, judge):
    """Each node can {way} in the shared scratch folders at the approved rate."""
    judge_rates(f"server.shared_{way}", measured(SHARED), required.subjects, judge)


WITH_NVME_CLI = every.NodeWith(
    lambda inputs, node: (
        inputs.limits(node.name).nvme.is_set or (is_read(inputs, node) and node.may_have("nvme"))
    ),
    "there is no order, or no nvme-cli",
)


@check("disk.health", subjects=WITH_NVME_CLI, order=567, cause="bad-disk", cites=parts.FILES, limits="nvme",
       when=lambda inputs: inputs.plan.parts, needs=on_some_node(is_read),
       stages=[Parts(), NvmeHealth()])  # fmt: skip
def test_every_nvme_disk_is_healthy(measured, required, inputs, judge):
    """No NVMe disk has a critical warning, or more media errors, wear or hours than the envelope allows."""
    health_of = measured(NvmeHealth())
    for node in required.nodes:
        with judge(node) as expect:
            limits, states = inputs.limits(node.name).nvme, parts.nvme_states(node)
            for disk, state in states.items():
                if state is None:
                    expect.rule(inconclusive("tool-error", node.subject, f"the state of {disk} was not read"))
                elif state != "live":
                    expect.equal(f"the state of {disk}", state, "live")
            for disk in (disk for disk, state in states.items() if state in ("live", None)):
                health, evidence = health_of(node, disk)
                expect.cite(evidence)
                expect_healthy(expect, disk, health, limits)
            if len(parts.parts_of(node, "disks")) > len(states):
                expect.not_checked("the health of the disks that are not NVMe")
            for key in () if states else limits.model_fields_set - {"source"}:
                expect.nothing_to_apply(f"nvme.{key}", "there is no NVMe disk")
            said = f"it has {counted(len(states), 'healthy NVMe disk')}" if states else "it has no NVMe disk"
            expect.rule(Ruling("pass", said))
