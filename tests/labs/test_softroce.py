"""`acceptance` against real sshd, verbs and perftest.

The guests are emulated and share the host's cores: a healthy rail carries 0.05 to 0.3 Gb/s.
"""

import hashlib
import json
import shutil
import subprocess
import timeit
from functools import partial
from pathlib import Path

import pytest

from tests.labs.sshd import keygen, public
from tests.labs.workspace import Workspace
from tests.remote.ssh.dialing import eventually

pytestmark = pytest.mark.lab

PORTS = [(node, rail) for node in ("node1", "node2") for rail in (0, 1)]
SMALLEST_INVENTORY = """\
cluster: lab
ssh: {{config: {config}}}
nodes: node[1-2]
rails:
  - {{id: 0, hca: mlx5_0}}
  - {{id: 1, hca: mlx5_1}}
"""
PERFTEST = ("/usr/bin/ib_write_bw", "/usr/bin/ib_write_lat")
WIDE_ENVELOPE = {"name": "wide", "rdma": {"write_bw": {"p50": "0.012 Gb/s"}, "write_lat": {"p50": "200 ms"}}}
BANDWIDTH = {"size": "64K", "samples": 3, "confirm_samples": 3, "confirm_rounds": 4}
LATENCY = {"size": 2, "samples": 50, "confirm_samples": 50, "confirm_rounds": 4}
RUN = ("-i", "inventory.yaml", "-e", "envelope.yaml", "--plan", "plan.yaml")
DRILL = {"name": "rail-down", "fault": "rail-down", "steady": "4 s", "observe": "6 s", "settle": "30 s"}
ROUTE = "198.19.7.0/24 via 198.18.0.2 dev rail0"
# Processes other than the kernel's, sshd and this command's own, listening ports, and files.
# The guests' /tmp shows the host's, so it proves nothing.
TRACES = """
    ps -ww -N --ppid 2,$$ -p 1,2,$$ -o args= | grep -v '^sshd'
    ss -Hltn | awk '{ print $4 }'
    ls -A /lab/home /dev/shm /run
    find /var/lib -maxdepth 1 -name gpu-acceptance
"""


@pytest.fixture
def site(softroce, tmp_path):
    def traces():
        return [softroce.ssh(node, TRACES).stdout for node in ("node1", "node2")]

    site = Workspace(tmp_path)
    site.write("envelope.yaml", WIDE_ENVELOPE)
    before = traces()
    yield site
    assert traces() == before


@pytest.fixture
def brought(softroce, site):
    """The guests' own perftest is gone, and the site has a folder with a copy. Yields each one's SHA-256."""
    (site.folder / "tools").mkdir()
    programs = [Path(shutil.copy(path, site.folder / "tools")) for path in PERFTEST]
    for node in ("node1", "node2"):
        softroce.ssh(node, f"mv {' '.join(PERFTEST)} /lab")
    yield {program.name: hashlib.sha256(program.read_bytes()).hexdigest() for program in programs}
    for node in ("node1", "node2"):
        softroce.ssh(node, "mv /lab/ib_write_* /usr/bin")


def test_a_run_with_a_brought_perftest_stores_distributions_and_signs_its_report(softroce, site, brought):
    inventory = SMALLEST_INVENTORY.format(config=softroce.ssh_config)
    site.write("inventory.yaml", f"{inventory}tools: {{folder: tools, copy_to: /lab/home}}\n")
    site.write("plan.yaml", {"name": "short", "write_bw": BANDWIDTH, "write_lat": LATENCY})
    key = keygen(site.folder / "key")
    site.write("signers", f"tester {public(key)}\n")

    run = site.run(*RUN, "--key", key, timeout_s=300)

    assert (run.process.returncode, run.result["verdict"]) == (0, "pass"), run.said
    assert any("declares no GPU" in gap for gap in run.result["not_checked"])
    for check in ("port.state", "rdma.bandwidth", "rdma.latency"):
        assert run.statuses(check) == dict.fromkeys(PORTS, "pass"), run.said
    assert not run.result["simulated"]
    assert {found.labels["client"] for found in site.evidence("probe")} == {"paramiko"}
    (folder,) = {Path(flow.command[0]).parent for flow in site.evidence("flow")}
    assert folder.match("/lab/home/acceptance-tools-*/bin")
    listing = "".join(copy.attachment for copy in site.evidence("tools-copy"))
    for name, digest in brought.items():
        assert f"{digest}  {name}\n" in listing
        assert [node["facts"][f"{name} checksum"] for node in run.result["nodes"]] == [digest[:12]] * 2
    stored = site.query("SELECT metric, node, rail, n, p50, p99 FROM distributions WHERE node IS NOT NULL")
    for metric, plan in (("rdma.write_bw", BANDWIDTH), ("rdma.write_lat", LATENCY)):
        rows = [row for row in stored if row[0] == metric]
        assert sorted((node, rail) for _, node, rail, *_ in rows) == PORTS
        assert all(n >= plan["samples"] and 0 < p50 <= p99 for *_, n, p50, p99 in rows)
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=run.out, check=True)
    site.command("verify", run.out, "--allowed-signers", "signers")


def test_a_soak_passes_with_four_queue_pairs_and_the_inventorys_timeout(softroce, site):
    """An emulated guest answers later than perftest's default timeout of 67 ms allows."""
    site.write(
        "inventory.yaml", SMALLEST_INVENTORY.format(config=softroce.ssh_config) + "rdma: {ack_timeout: 21}\n"
    )
    site.write("plan.yaml", {"name": "soak", "write_bw": BANDWIDTH, "write_lat": LATENCY, "soak": "30 s"})
    site.write("envelope.yaml", WIDE_ENVELOPE | {"soak": {"drift": "90%", "symmetry": "90%"}})

    run = site.run(*RUN, timeout_s=500)

    assert (run.process.returncode, run.result["verdict"]) == (0, "pass"), run.said
    for check in ("rdma.bandwidth", "rdma.latency", "soak.rails", "soak.symmetry"):
        assert run.statuses(check) == dict.fromkeys(PORTS, "pass"), run.said
    flows = [flow for flow in site.evidence("flow") if "--run_infinitely" in flow.command]
    assert {flow.labels.get("stage") for flow in flows} == {None, "soak"}
    assert all(
        flow.command[0] == "/usr/bin/ib_write_bw" and "-u 21" in " ".join(flow.command) for flow in flows
    )
    assert all("Number of qps   : 4" in flow.stdout for flow in flows)


def test_with_both_rails_loaded_at_once_a_throttled_one_is_named_alone(softroce, site):
    site.write("inventory.yaml", site.command("discover", "node[1-2]", "--ssh-config", softroce.ssh_config))
    site.write("plan.yaml", {"name": "short", "write_bw": BANDWIDTH})
    softroce.ssh("node1", "tc qdisc replace dev rail0 root netem rate 6mbit")
    try:
        run = site.run(*RUN, timeout_s=400)
    finally:
        softroce.ssh("node1", "tc qdisc delete dev rail0 root")

    expected = {(node, rail): "pass" if rail else "fail" for node, rail in PORTS}
    assert run.statuses("rdma.bandwidth") == expected, run.said
    assert run.process.returncode == 1
    failures = [cause for cause in run.result["causes"] if cause["status"] == "fail"]
    # With two nodes, nothing tells the sender's port from the receiver's.
    assert [(c["kind"], c["nodes"], c["rails"]) for c in failures] == [("slow-port", ["node1", "node2"], [0])]

    clients = [flow for flow in site.evidence("flow") if flow.node == flow.labels["sender"]]
    for number in (1, 2):
        both = [flow for flow in clients if flow.labels["round"] == number]
        assert [(flow.labels["rail"], flow.labels["beside"]) for flow in both] == [(0, [1]), (1, [0])]
        first_rows, last_rows = ([flow.started + flow.stamps_s[n] for flow in both] for n in (0, -1))
        assert max(first_rows) < min(last_rows)
    repeats = [flow for flow in clients if flow.labels["confirming"]]
    assert {(flow.labels["rail"], len(flow.labels["beside"])) for flow in repeats} == {(0, 0)}


@pytest.fixture
def drill(softroce, site):
    """Rail 0 has a static route, and is the first by which the nodes would set their flows up.

    The sender's rails get a line rate. With none they share its CPU, and one carries as much as both.
    """

    def started(**settings):
        site.write("drill.yaml", DRILL | settings)
        return site.started("drill.yaml", *RUN, "--target", "node1/rail0", "--yes", command=("drill", "run"))

    inventory = SMALLEST_INVENTORY.format(config=softroce.ssh_config)
    site.write("inventory.yaml", f"{inventory}drills: {{nodes: 'node[1-2]'}}\n")
    site.write("plan.yaml", {"name": "short", "write_bw": BANDWIDTH})
    softroce.ssh("node1", f"ip route add {ROUTE}")
    on_each_rail = "for rail in rail0 rail1; do tc qdisc {}; done"
    softroce.ssh("node2", on_each_rail.format("replace dev $rail root netem rate 20mbit"))
    yield started
    softroce.ssh("node2", on_each_rail.format("delete dev $rail root"))
    softroce.ssh("node1", f"ip link set rail0 up; ip route delete {ROUTE}", check=False)


def rail0_of_node1(softroce):
    """The port's state, and its static route."""
    look = "cat /sys/class/infiniband/mlx5_0/ports/1/state; ip route show 198.19.7.0/24"
    return [line.strip() for line in softroce.ssh("node1", look).stdout.splitlines()]


def test_a_rail_that_goes_down_under_real_traffic_is_measured_and_recovers(softroce, drill):
    with drill(ttl="5 min") as run:
        run.wait(1200)

    assert (run.process.returncode, run.result["verdict"]) == (0, "pass"), run.said
    [figures] = run.result["drills"]
    print({name: value for name, value in figures.items() if name != "timeline"})
    assert (figures["recovered"], figures["link_capacity"], figures["job_outcome"]) == (True, 0.5, "stalled")
    assert figures["poll_s"] <= 0.1
    for name in ("detect", "converge"):
        assert 0 <= figures[f"{name}_s"] < figures["observed_s"]
        assert figures["resolution_s"][name] > 0
    assert 0.25 < figures["residual_capacity"] < 1
    assert figures["errors"] == [{"node": "node1", "rail": 0, "counter": "link_downed", "added": 1}]
    assert rail0_of_node1(softroce) == ["4: ACTIVE", ROUTE]


def test_after_kill_9_the_link_comes_back_by_itself_and_recover_finishes_the_drill(softroce, site, drill):
    # The fault has to come within the time to live, and a guest on a busy host is many times slower.
    start = partial(softroce.ssh, "node1", "python3 -c 'import json, shutil, subprocess'")
    ttl_s = min(round(10 + 12 * min(timeit.repeat(start, repeat=2, number=1))), 300)
    with drill(ttl=f"{ttl_s} s", observe=f"{ttl_s - 1} s") as run:
        run.reaches(lambda: "Injecting" in run.said, 900)
        run.reaches(lambda: rail0_of_node1(softroce) == ["1: DOWN"], ttl_s)
        run.kill()
    assert not site.evidence("drill-undo")

    refused = site.run(*RUN)
    assert refused.process.returncode == 2, refused.said
    assert "is still open" in refused.said
    eventually(lambda: rail0_of_node1(softroce) == ["4: ACTIVE", ROUTE], ttl_s + 60, every_s=2)

    recovered = site.run(command=("drill", "recover"), timeout_s=400)
    [figures] = recovered.result["drills"]
    assert (recovered.result["verdict"], figures["recovered"]) == ("incomplete", True), recovered.said
    assert figures["residual_capacity"] is None
    [undo] = site.evidence("drill-undo")
    assert json.loads(undo.stdout)["restored"]
