import pytest

from acceptance.judge import data_direct, every
from acceptance.judge.checks import check
from acceptance.judge.consensus import Consensus
from acceptance.judge.findings import Blame, Ruling
from acceptance.measure.collectives import Trial
from acceptance.stages.collectives import AcrossNodes, Alone
from acceptance.stages.each_rail import EachRail
from acceptance.stages.nccl_transport import Transport
from acceptance.tools.nccl_tests_command import COLLECTIVES
from acceptance.tools.topo import NEAREST_FIRST

MARKER = "nccl"


def has(planned, collective):
    return planned and collective in planned.collectives


def retest_of(collective):
    return "full" if collective in ("all_gather", "reduce_scatter") else "short"


def climbs_through_racks(inputs):
    """Racks lie between pairs and the cluster where there are several, and one has more than one node."""
    grouped = {name for group in every.collective_groups(inputs) for name in group}
    racks = [(node.build.name, node.rack) for node in inputs.nodes if node.name in grouped and node.rack]
    return inputs.plan.nccl_ladder and 1 < len(set(racks)) < len(racks)


@pytest.fixture(scope="module")
def choice_of(nccl):
    return nccl.transport()


@check("nccl.node.{collective}", subjects=every.multi_gpu_node,
       when=lambda inputs, collective: has(inputs.plan.nccl_node, collective),
       each=("collective", COLLECTIVES), order=410, finds="slow-node wrong-data",
       limits="nccl.node.{collective}",
       retest=retest_of, stages=Alone)  # fmt: skip
def test_every_node_alone(collective, nccl, required, judge):
    """Each node's own GPUs run {collective} with right results, at the approved bus bandwidth."""
    ruling_on = nccl.alone(collective)
    for node in required.nodes:
        with judge(node) as expect:
            expect.rule(ruling_on(node))


@check("nccl.transport", subjects=every.collective_node, when=lambda inputs: inputs.plan.nccl_choice,
       order=460, cause="nccl-socket", stages=Transport())  # fmt: skip
def test_nccl_takes_rdma_and_gpudirect(choice_of, required, judge):
    """Left to the site's own settings, every rank goes over RDMA, straight from GPU memory."""
    for node in required.nodes:
        with judge(node) as expect:
            found = choice_of(node)
            expect.cite(found.evidence)
            assert not found.fell_back, "NCCL uses TCP sockets"
            staged = list(filter(found.is_staged, node.gpus))
            if staged and all(map(found.strays, staged)):
                message = f"GPU {staged[0].index} goes through host memory to another GPU's HCA"
                expect.rule(Ruling("fail", message, Blame("nccl-wrong-hca", (node.name,), staged[0].rail)))
            elif staged:
                numbers = ", ".join(str(gpu.index) for gpu in staged)
                expect.fails(f"GPU {numbers} goes through host memory", "no-gpudirect")
            else:
                data_direct.expect_used_by_nccl(expect, node, found.ranks)
            expect.rule(Ruling("pass", f"NCCL uses {found.ranks[0].transport} with GPUDirect"))


@check("nccl.hca", subjects=every.collective_port, when=lambda inputs: inputs.plan.nccl_choice, order=470,
       cause="nccl-wrong-hca", stages=Transport())  # fmt: skip
def test_nccl_follows_the_rails(choice_of, required, judge):
    """Left to the site's own settings, NCCL uses each rail's HCA, and from the GPU beside it."""
    for port in required.ports:
        with judge(port) as expect:
            found, node, _ = choice_of(port.node), port.node, port.active_link
            expect.cite(found.evidence)
            found.require_hcas(node)
            # Under PXN a GPU also sends through its neighbours' HCAs, which is what those are for.
            own, rails = (
                found.ranks[port.gpu.index].hcas,
                {other.hca.name for other in node.ports if other.found},
            )
            for hca in own:
                distance = node.topology.links[port.gpu.name].get(hca, "SYS")
                is_as_near = NEAREST_FIRST.index(distance) <= NEAREST_FIRST.index(port.distance)
                assert hca in rails, (
                    f"GPU {port.gpu.index} uses {hca}, which is no rail; expected {port.hca.name}"
                )
                assert is_as_near, f"GPU {port.gpu.index} uses {hca} ({distance}); expected {port.hca.name}"
            found.require_every_hca_named()
            assert any(port.hca.name in (*r.hcas, *r.relayed_hcas) for r in found.ranks), (
                f"no GPU uses {port.hca.name}"
            )
            expect.holds(
                True,
                f"the HCA of GPU {port.gpu.index}",
                " and ".join(own) or "its neighbour's",
                port.hca.name,
            )


@check("nccl.version", subjects=every.collective_node, when=lambda inputs: inputs.plan.nccl_choice, order=480,
       cause="version-drift", limits="approved.nccl", retest="full", compares=True,
       stages=Transport())  # fmt: skip
def test_every_node_has_the_same_nccl(choice_of, required, inputs, reference, judge):
    """Each node's jobs get an approved NCCL, or where none is listed the same one as the others."""
    usual = Consensus(
        required.nodes, lambda node: choice_of(node).version, reference, lambda node, version: bool(version)
    )
    for node in required.nodes:
        with judge(node) as expect:
            version, approved = choice_of(node).version, inputs.limits(node.name).approved.nccl
            expect.cite(choice_of(node).evidence)
            if approved and version:
                expect.applied("approved.nccl")
            if approved or not version:
                expect.holds(version in approved, "NCCL", version, " or ".join(approved))
            else:
                expect.agrees("NCCL", version, usual.of(node))


@check("nccl.pair", subjects=every.collective_node, when=lambda inputs: inputs.plan.nccl_ladder, order=490,
       finds="slow-collective", retest="full", stages=AcrossNodes(Trial("all_reduce", "pair")))  # fmt: skip
def test_all_nodes_in_pairs(nccl, judge):
    """Each node runs all_reduce with a neighbour over the rails, at the approved bus bandwidth."""
    judge.all(nccl.in_pairs())


@check("nccl.rack", subjects=every.collective, needs=climbs_through_racks, order=500, finds="slow-collective",
       retest="full", whole=True, stages=AcrossNodes(Trial("all_reduce", "rack")))  # fmt: skip
def test_each_rack_by_itself(nccl, judge):
    """The nodes of each rack run all_reduce over the rails, at the approved bus bandwidth."""
    judge.all(nccl.in_racks())


@check("nccl.rail", subjects=every.collective_rail, when=lambda inputs: inputs.plan.nccl_rails, order=510,
       finds="slow-collective shared-path", limits="nccl.rail.all_reduce", retest="full", whole=True,
       stages=EachRail())  # fmt: skip
def test_one_rail_at_a_time(nccl, required, judge):
    """On each rail, one GPU of every node runs all_reduce at the approved bus bandwidth."""
    for subject in required.subjects:
        judge.all(nccl.on_rail(subject.rail))


@check("nccl.cluster.{collective}", subjects=every.collective,
       when=lambda inputs, collective: has(inputs.plan.nccl_cluster, collective),
       each=("collective", COLLECTIVES), order=520, finds="slow-collective wrong-data",
       limits="nccl.cluster.{collective}", retest="full", whole=True,
       stages=lambda collective: AcrossNodes(Trial(collective, "cluster")))  # fmt: skip
def test_all_nodes_together(collective, nccl, judge):
    """All nodes run {collective} over the rails with right results, at the approved bus bandwidth."""
    judge.all(nccl.together(collective))
