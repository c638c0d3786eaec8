import math
import re

import pytest

from acceptance.judge.narrowing import narrow
from tests.stages.rig import COLLECTIVE, Rig, running


@pytest.mark.parametrize(("size", "bad"), [(4, [3]), (37, [0, 36]), (1024, [700]), (1024, [5, 6, 900])])
def test_bad_nodes_are_found_in_about_log_n_rounds(size, bad):
    nodes, culprits = tuple(f"n{n}" for n in range(size)), {f"n{n}" for n in bad}
    results, rounds = {nodes: False}, 0
    while wanted := (found := narrow([nodes], results)).wanted:
        assert len({node for group in wanted for node in group}) == sum(map(len, wanted))
        results |= {group: culprits.isdisjoint(group) for group in wanted}
        rounds += 1
    assert set(found.culprits) == culprits
    assert rounds <= math.log2(size) + 1


def test_with_no_good_node_nobody_is_blamed():
    results = {("a", "b", "c", "d"): False, ("a", "b"): False, ("c", "d"): False}
    found = narrow([("a", "b", "c", "d")], results)
    assert (found.culprits, found.wanted) == ({}, [])


def launched_on(*numbers):
    """The simulated nodes' addresses end in their numbers."""

    def wanted(request):
        hosts = re.findall(r"(?:node|\.)(\d+):8\b", " ".join(request.get("argv", ())))
        return running("mpirun")(request) and set(numbers) <= set(map(int, hosts))

    return wanted


def hang(reply, n):
    reply.update(ending="deadline", exit_status=-15, stdout="", attachment="")


@pytest.mark.parametrize("kind", ["slow-collective", "tool-error"], ids=["slow", "hang"])
def test_a_poor_collective_is_narrowed_to_its_node(tmp_path, kind):
    rig = Rig(tmp_path, *["slow-collective:node11:40"] * (kind != "tool-error"), nodes=16)
    if kind == "tool-error":
        rig.on(launched_on(11), hang)
    outcome = rig.judge("nodes_together")
    assert outcome.causes == [(kind, "node11", None, None)]
    series = rig.record.series("nccl.all_reduce.busbw")
    assert len({one.round for one in series if one.context["reach"] == "narrowing"}) == 4


def test_a_pair_that_is_poor_only_together_does_not_pass(tmp_path):
    rig = Rig(tmp_path, nodes=4)
    rig.on(launched_on(1, 2), hang)
    outcome = rig.judge("in_pairs")
    assert [outcome.statuses("nccl.pair", f"node0{n}") for n in (1, 2, 3)] == [{"inconclusive"}] * 2 + [
        {"pass"}
    ]


def test_the_ladder_pins_ring_and_exact_hca_names(tmp_path):
    rig = Rig(tmp_path, nodes=2, rails=2)
    assert rig.judge("one_rail or in_pairs").causes == []
    launches = [set(argv) for _, argv in rig.commands("mpirun")]
    assert all("NCCL_ALGO=Ring" in argv for argv in launches)
    assert {"NCCL_IB_HCA==mlx5_0:1,mlx5_3:1"} <= launches[0]
    on_rail = {"NCCL_IB_HCA==mlx5_3:1", "NCCL_TESTS_DEVICE=1", "NCCL_PXN_DISABLE=1"}
    assert sum(on_rail <= argv for argv in launches[1:]) == 1


def test_a_build_without_mpi_is_no_pass_and_the_footers_average_is_never_judged(tmp_path):
    rig = Rig(tmp_path, nodes=2)
    rig.on(running("mpirun"), lambda reply, n: reply.update(stdout=reply["stdout"] * 2))
    rig.plan["nccl_node"] = COLLECTIVE | {"sizes": ["8M", "8G"]}  # their mean is far under the limit
    outcome = rig.judge("node_alone or nodes_together")
    assert outcome.statuses("nccl.node.all_reduce") == {"pass"}
    assert outcome.statuses("nccl.cluster.all_reduce") == {"inconclusive"}
    assert "MPI=1" in outcome.said("nccl.cluster.all_reduce")
