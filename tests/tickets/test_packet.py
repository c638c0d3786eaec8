import hashlib
import json
import re
import shutil
import socket
import zipfile
from contextlib import closing
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from acceptance.cli import app
from acceptance.core.errors import InputError
from acceptance.store.database import Store
from acceptance.store.record import Record
from acceptance.tickets.evidence import Redaction
from acceptance.tickets.history import find_case, history_of
from acceptance.tickets.packet import Collection, write_packet
from acceptance.tickets.summary import summary_of
from tests.bench import Bench, acceptance

SLOW, XID = "slow-port:node02/rail1", "xid:node03/gpu5"
SECRET = "hf_0123456789abcdef"
BANDWIDTH = ["-k", "carries_its_share or hardware_xid"]


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    """The port passes, is slow, and is then left out of a run's checks."""
    bench = Bench(tmp_path_factory.mktemp("packet"), nodes=4, rails=2)
    bench.add_to_inventory(f"tools: {{environment: {{HF_TOKEN: {SECRET}}}}}\nunits: {{node02: 11}}\n")
    bench.run(select=BANDWIDTH)
    bench.change(faults=(f"{SLOW}:20", f"{XID}:79"))
    bench.tamper = lambda node, request, reply: (
        reply | {"stderr": f"HF_TOKEN={SECRET} from node04.sim.example"}
        if "argv" in request and "stdout" in (reply or ())
        else reply
    )
    bench.found = bench.run(select=BANDWIDTH)
    bench.run(select=["-k", "hardware_xid"])
    return bench


def files_of(bench, cause_id, folder, collection=None):
    packet = write_packet(find_case(bench.store, cause_id), folder / "packet.zip", collection, print)
    with zipfile.ZipFile(packet.path) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def test_a_ports_packet_has_its_place_evidence_samples_and_history(bench, tmp_path):
    files = files_of(bench, SLOW, tmp_path)
    facts = bench.found["nodes"][1]["facts"]
    for expected in ("U11", "OSFP3P2", facts["serial"], facts["rail1 guid"], facts["rail1 pci"], "simulated"):
        assert expected in files["summary.md"]
    assert "rdma.write_bw` at 64K, p50" in files["summary.md"]
    history = json.loads(files["cause.json"])["history"]
    assert [visit["state"] for visit in history] == ["passed", "failed", "not checked"]
    assert history[1]["figures"][0]["p50"] == pytest.approx(0.8 * history[0]["figures"][0]["p50"], rel=0.02)
    assert any("ib_write_bw" in text for name, text in files.items() if name.endswith("flow.txt"))
    assert {"node02 [peer]", "[peer] node02"} == {
        row.split(",")[2] for row in files["samples.csv"].splitlines()[1:]
    }
    header, *rows = (row.split(",") for row in files["samples.csv"].splitlines())
    assert {row[header.index("other_rails_loaded")] for row in rows} == {"", "0"}
    sums = {f"{hashlib.sha256(text.encode()).hexdigest()}  {name}" for name, text in files.items()}
    assert len(sums - set(files["SHA256SUMS"].splitlines())) == 1


@pytest.mark.parametrize(("cause_id", "own"), [(SLOW, "node02"), (XID, "node03")])
def test_other_nodes_and_secrets_stay_out(bench, tmp_path, cause_id, own):
    files = files_of(bench, cause_id, tmp_path)
    everything = "\n".join([*files, *files.values()])
    assert set(re.findall(r"node0\d", everything)) == {own}
    assert "HF_TOKEN=[hidden]" in everything
    assert SECRET not in everything
    for other in (node for node in bench.found["nodes"] if node["name"] != own):
        assert other["facts"]["serial"] not in everything
        assert not re.search(rf"{re.escape(bench.cluster.model.address(other['name']))}\b", everything)


def test_a_gpus_packet_has_its_serial_and_the_kernel_log(bench, tmp_path):
    files = files_of(bench, XID, tmp_path)
    assert bench.found["nodes"][2]["facts"]["gpu5 serial"] in files["summary.md"]
    assert any("fallen off the bus" in text for name, text in files.items() if name.endswith("dmesg.txt"))


def test_a_node_that_cannot_be_reached_still_gives_a_packet_that_says_so(bench, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        config = f"Host *\n  HostName 127.0.0.1\n  Port {closed.getsockname()[1]}\n"
        (bench.folder / "ssh_config").write_text(config)
        summary = files_of(bench, XID, tmp_path, Collection())["summary.md"]
    assert str(bench.folder) not in summary
    assert "node03 could not be reached" in summary.partition("## Not in this packet")[2]


def test_a_result_with_no_ids_or_parts_gives_the_same_case(bench, tmp_path):
    shutil.copy(bench.folder / "acceptance.db", tmp_path)
    with closing(Store(tmp_path / "acceptance.db")) as store:
        causes = [
            {key: one[key] for key in one if key not in ("id", "parts")} for one in bench.found["causes"]
        ]
        Record(store, store.run(bench.found["run_id"])).conclude(bench.found | {"causes": causes}, 0)
        assert find_case(store, SLOW).cause.parts == find_case(bench.store, SLOW).cause.parts != []


def test_the_history_says_when_a_part_was_replaced(bench):
    case = find_case(bench.store, SLOW)
    before, *_, last = history_of(case)
    replaced = replace(last, serials=last.serials | {"rail1 adapter": "NEW"})
    summary = summary_of(case, [before, replaced], Redaction(case), [], []).decode()
    assert f"The rail1 adapter is now NEW, and was `{before.serials['rail1 adapter']}`." in summary
    assert summary.count("The server is") == 1


def test_an_unknown_id_gets_the_ones_that_are_near(bench):
    with pytest.raises(InputError, match=f"there is {SLOW}"):
        find_case(bench.store, "node02/rail1")
    with pytest.raises(InputError, match=f"did you mean '{SLOW}'"):
        find_case(bench.store, "slow-port:node2/rail1")


def test_a_packet_replaces_nothing(bench, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = ["packet", XID, "--no-collect", "--store", str(bench.folder / "acceptance.db")]
    first, second = (CliRunner().invoke(app, words).stdout.strip() for _ in range(2))
    assert second == first.replace(".zip", ".2.zip")
    assert "never replaces" in str(CliRunner().invoke(app, [*words, "--out", first]).exception)


@pytest.mark.lab
def test_the_report_is_collected_over_ssh(tmp_path):
    assert acceptance("sim", "up", "lab", "--nodes", 3, "--fault", f"{XID}:79", cwd=tmp_path).returncode == 0
    try:
        acceptance("run", "-i", "lab/inventory.yaml", "--plan", "quick", "-k", "hardware_xid", cwd=tmp_path)
        done = acceptance("packet", XID, cwd=tmp_path)
    finally:
        acceptance("sim", "down", "lab", cwd=tmp_path)
    with zipfile.ZipFile(tmp_path / done.stdout.strip()) as archive:
        assert b"fallen off the bus" in archive.read("nvidia-bug-report.log")
