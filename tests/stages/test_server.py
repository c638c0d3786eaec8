"""The order, the delivery note, memory and disks, on the simulator."""

import hashlib
import json
import re

import pytest

from acceptance.core.errors import InputError
from acceptance.core.progress import Progress
from acceptance.run import session
from acceptance.site.inputs import Inputs
from tests.bench import Bench, findings, rewritten
from tests.judge.accounting.runs import ALWAYS, named
from tests.site.loading import design, envelope

PLAN = "name: server\nparts: true\n" + "".join(
    f"{key}: {{samples: 5, confirm_samples: 9}}\n" for key in ("memory", "disks", "shared_storage")
)
OWN = ["-k", "test_order.py or test_server.py or cpus_and_memory"]
LIMITS = """\
server:
  memory_copy: {p50: 210 GB/s, peers: 10%}
  disk_read: {peers: 10%}
  disk_write: {p50: 6.5 GB/s}
  shared_read: {p50: 8 GB/s}
  shared_write: {p50: 6 GB/s}
nvme: {wear: 5%}
"""


class Site(Bench):
    def __init__(self, folder, *faults, nodes=4, limits=LIMITS, demands="", **lines):
        super().__init__(folder, *faults, nodes=nodes, rails=2)
        (self.folder / "plan.yaml").write_text(PLAN)
        plan = hashlib.sha256(PLAN.encode()).hexdigest()
        self.envelope.write_text(f"name: test\ndemands: {{plan: {plan}, {demands}}}\n{limits}")
        for key, value in lines.items():
            line = f"{key}: {value}\n" if value else ""
            self.inventory.write_text(re.sub(rf"(?m)^{key}: .*\n", line, self.inventory.read_text()))

    def judge(self, select=OWN):
        inputs = Inputs.gather(self.inventory, str(self.envelope), str(self.folder / "plan.yaml"), None)
        with session.live(*session.begin(self.store, inputs), self.connect, Progress(), force=False) as run:
            session.run_suites(run, select)
        return session.settle(run, None, Progress(), keep=False)


def against(result):
    return [line for line in result["standing"]["reasons"] if line not in ALWAYS and "only_rails" not in line]


def failed(result):
    return [(cause["kind"], cause["node"]) for cause in result["causes"] if cause["status"] == "fail"]


def said(result, check, node, status="fail"):
    return " ".join(f["message"] for f in findings(result, check, status) if f["node"] == node)


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """Each of five nodes has another fault, and the memory of node06 is slow only at first."""
    faults = "missing-dimm:node01", "slow-disk:node02:50"
    site = Site(tmp_path_factory.mktemp("faulty"), *faults, nodes=8)

    def tamper(node, request, reply):
        argv = " ".join(request.get("argv", ()))
        if node == "node03" and "/dev/nvme1" in argv:
            return rewritten(reply, '"critical_warning": 0', '"critical_warning": 4')
        if node == "node04" and "dmidecode" in argv:
            return reply | {"stdout": reply["stdout"].replace("4400 MT/s", "4000 MT/s", 1)}
        if node == "node05" and "/sys/class/nvme/nvme1/firmware_rev" in (reply or ()):
            return reply | {"/sys/class/nvme/nvme1/firmware_rev": "0105"}
        if node == "node06" and "memory-copy 1 5 " in argv:
            return reply | {"stdout": json.dumps(json.loads(reply["stdout"]) | {"gbyte_s": [100] * 5})}
        if node == "node07" and "/sys/class/nvme/nvme1/state" in (reply or ()):
            return {path: text for path, text in reply.items() if not re.search("1/(state|transport)", path)}
        return reply

    site.tamper = tamper
    site.result = site.judge()
    return site


def test_each_fault_gives_exactly_its_cause(faulty):
    assert sorted(failed(faulty.result), key=lambda cause: cause[1]) == [
        ("missing-dimm", "node01"),
        ("slow-disk", "node02"),
        ("bad-disk", "node03"),
        ("wrong-part", "node04"),
        ("version-drift", "node05"),
    ]


def test_a_finding_names_the_slot_or_the_disk(faulty):
    result = faulty.result
    assert "has 31 such; it has none in CPU1_DIMM_C1" in said(result, "order.dimms", "node01")
    assert [f["part"] for f in findings(result, "memory.bandwidth", "fail")] == ["numa1"]
    assert "nvme1 says that its reliability is degraded" in said(result, "disk.health", "node03")
    assert "the speed of CPU0_DIMM_A0 is 4000 MT/s; expected 4400" in said(result, "order.dimms", "node04")
    assert "the firmware of nvme1 is 0105; expected 0107" in said(result, "order.disks", "node05")


def test_a_controller_whose_state_is_unread_does_not_pass(faulty):
    assert said(faulty.result, "disk.health", "node07", "inconclusive") == "the state of nvme1 was not read"


def test_only_a_doubted_part_is_measured_again_and_a_passing_stall_fails_nothing(faulty):
    longer = {(d["node"], d["metric"]) for d in faulty.result["distributions"] if d["n"] == 9}
    assert longer == {
        ("node01", "server.memory_copy"),
        ("node06", "server.memory_copy"),
        ("node02", "server.disk_read"),
        ("node02", "server.disk_write"),
    }
    assert "measured again" in said(faulty.result, "memory.bandwidth", "node06", "pass")


def test_a_later_run_would_see_a_dimm_as_a_change(faulty):
    first, second = (node["facts"] for node in faulty.result["nodes"][:2])
    assert (first["dimms"][:2], second["dimms"][:2], second["disk_firmware"]) == ("31", "32", "0107")


def test_with_an_empty_order_nodes_are_compared_with_each_other(tmp_path):
    site = Site(tmp_path, "missing-dimm:node03", "name-drift:node02", nodes=4, order="{}")
    result = site.judge(["-k", "test_order.py"])
    assert sorted(failed(result)) == [("missing-dimm", "node03"), ("name-drift", "node02")]
    assert "is 31 x 64 GB 4400 MT/s; expected 32 x 64 GB 4400 MT/s" in said(result, "order.dimms", "node03")


def test_a_site_that_asks_for_nothing_runs_nothing_and_is_told_so(tmp_path):
    site = Site(tmp_path, nodes=1, limits="", order=None, scratch=None)
    result = site.judge([])
    assert (result["verdict"], against(result)) == ("pass", [])
    started = " ".join(" ".join(request.get("argv", ())) for _, _, request in site.calls)
    assert not re.search("dmidecode|nvme|fio|memory-copy", started)
    for words in ("no `order`", "no server.memory_copy", "no scratch.local", "no scratch.shared"):
        assert named(result, words)


def test_what_is_demanded_or_ordered_and_cannot_be_read_bars_acceptance(tmp_path):
    site = Site(
        tmp_path,
        "missing-tool:node01:dmidecode",
        nodes=1,
        limits="server: {shared_read: {p50: 1 GB/s}}\n",
        demands="checks: order.dimms",
        order="{power_supplies: {count: 6}}",
        scratch="{local: /raid/scratch}",
    )
    result = site.judge([])
    assert result["verdict"] == "pass"
    assert named(result, "local disks of node01: the envelope has no server.disk_read")
    bars = ("demands the check order.dimms", "order.power_supplies.count on node01", "has no scratch.shared")
    assert [words in reason for words, reason in zip(bars, against(result), strict=True)] == [True] * 3


def test_the_delivery_note_is_compared_in_both_directions(tmp_path):
    (tmp_path / "note.csv").write_text(
        "Host,Description,Serial\n"
        "node01,Server,SIM0000001\nnode03,Server,SIM0000002\n,Server,SIM0000099\n"
        ",SSD,Z2A000000100 Z2A000000101 Z2A000000200 Z2A000000201 Z2A000000300\n"
        ",Spare SSD,Z2A099\n,Switch,MT2401X\n,Freight,\n"
    )
    result = Site(tmp_path, nodes=3, order="{delivery_note: note.csv}").judge(["-k", "delivery_note"])
    assert failed(result) == [("wrong-serial", "node02"), ("wrong-serial", "node03")]
    assert said(result, "order.serials", "node02") == "the server (SIM0000002) belongs in node03 by the note"
    assert said(result, "order.serials", "node03") == (
        "the server (SIM0000003) is not on the note; the disk nvme1 (Z2A000000301) is not on the note"
    )
    rows = {re.search(r"csv:(\d)", line)[1]: line in against(result) for line in named(result, "note.csv")}
    assert rows == {"4": True, "6": False, "7": False, "8": False}


@pytest.mark.parametrize(
    "folder", ["/dev/nvme0n1", "//dev/shm", "/", "scratch", "/raid/../dev", "/proc/1/root"]
)
def test_a_device_or_an_unclear_folder_is_no_scratch(folder):
    with pytest.raises(InputError, match=r"site.yaml:4: local: .*(no test may write|whole path)"):
        design(f"cluster: lab\nplatform: dgx-h100\nnodes: node01\nscratch: {{local: '{folder}'}}\n")


def test_a_rate_in_another_unit_is_refused_before_the_run():
    with pytest.raises(InputError, match="2000 MB/s is not in GB/s"):
        envelope("server: {disk_read: {p50: 2000 MB/s}}")
