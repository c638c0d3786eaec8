"""What is started on the nodes."""

import pytest

from tests.bench import Bench, findings, runs


def option(argv, flag):
    return argv[argv.index(flag) + 1]


def test_roce_takes_each_ports_own_gid_and_the_sites_traffic_class(tmp_path):
    bench = Bench(tmp_path, rails=2, link_layer="roce")
    bench.add_to_inventory("rdma: {queue_pairs: 4, traffic_class: 106, service_level: 3}\n")
    assert bench.run()["verdict"] == "pass"
    commands = bench.commands("ib_write_bw")
    gids = {(node, option(argv, "-x")) for node, argv in commands}
    assert gids == {("node01", "3"), ("node02", "3"), ("node03", "5"), ("node04", "3")}
    assert all(
        (option(a, "-q"), option(a, "-S"), "--tclass=106" in a) == ("4", "3", True) for _, a in commands
    )
    launch = next(
        found.command
        for found in bench.record.evidence()
        if found.kind == "collective" and runs(found.command, "mpirun")
    )
    wanted = "NCCL_ALGO=Ring NCCL_IB_TC=106 NCCL_IB_SL=3 NCCL_IB_QPS_PER_CONNECTION=4 NCCL_IB_GID_INDEX=5"
    assert set(wanted.split()) <= set(launch)
    assert "NCCL_IB_HCA==mlx5_0:1,mlx5_3:1" in launch


def test_each_end_is_pinned_beside_its_hca_and_uses_its_own_gpu(tmp_path):
    bench = Bench(tmp_path, nodes=2)
    bench.run(select=["-m", "rdma"])
    seen = {
        option(a, "-d"): (a[2], next(w for w in a if "cuda" in w)) for _, a in bench.commands("ib_write_bw")
    }
    assert seen["mlx5_0"] == ("0-55,112-167", "--use_cuda_bus_id=0000:1b:00.0")
    assert seen["mlx5_11"] == ("56-111,168-223", "--use_cuda_bus_id=0000:df:00.0")
    assert not any("cuda" in word for _, argv in bench.commands("ib_write_lat") for word in argv)


def test_a_build_without_cuda_is_measured_from_host_memory_and_labelled_so(tmp_path):
    result = Bench(tmp_path, nodes=2, rails=1, perftest_cuda=False).run(select=["-k", "share"])
    assert all(
        "no proof of GPUDirect" in finding["message"] for finding in findings(result, "rdma.bandwidth")
    )


def test_a_renumbered_hca_is_still_the_one_that_is_tested(tmp_path):
    bench = Bench(tmp_path, "name-drift:node03", "slow-port:node03/rail2:20", rails=3)
    (failed,) = findings(bench.run(select=["-k", "share"]), "rdma.bandwidth", "fail")
    assert (failed["node"], failed["rail"]) == ("node03", 2)


@pytest.mark.parametrize(
    ("release", "source", "launches"),
    [("2.19.6", "iterations", 1), ("2.17.8", "cycles", 1), ("2.13.0", "runs", 10)],
)
def test_samples_come_from_the_best_source_that_the_build_has(tmp_path, release, source, launches):
    bench = Bench(tmp_path, nodes=2, nccl_tests=release)
    result = bench.run(select=["-k", "every_node_alone"])
    own = [d for d in result["distributions"] if d["metric"] == "nccl.all_reduce.busbw" and d["node"]]
    assert [(d["context"]["source"], d["n"], round(d["p50"], -1)) for d in own] == [(source, 10, 480)] * 2
    assert len(bench.commands("all_reduce_perf")) == 2 * launches


def test_a_busy_node_is_never_loaded(tmp_path):
    bench = Bench(tmp_path, "node-busy:node03", rails=1)
    bench.run()
    assert {node for node, _, request in bench.calls if request.get("load")} == {"node01", "node02", "node04"}


def test_a_tool_that_always_hangs_is_given_up_on(tmp_path):
    bench = Bench(tmp_path, "hung-tool:node03:ib_write_bw")
    bench.run(select=["-k", "share"])
    tried = {one.round for one in bench.record.series("rdma.write_bw") if "node03" in one.nodes}
    assert tried == {1, 2}


def test_a_gross_fault_is_confirmed_briefly_and_a_marginal_one_at_length(tmp_path):
    bench = Bench(tmp_path, "slow-port:node03/rail1:30", "slow-port:node03/rail2:4", rails=3)
    bench.run(select=["-k", "share"])
    lengths = {
        (flow.rail, len(flow.samples)) for flow in bench.record.series("rdma.write_bw") if flow.confirming
    }
    assert lengths == {(1, 5), (2, 20)}
