"""What release 0.1.0 wrote is verified and opened by this version, and its name excuses no forgery."""

import json
import re
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from acceptance import __version__
from acceptance.campaign.running import carry_on
from acceptance.report.delivery import Delivery
from acceptance.run import session
from acceptance.run.resumption import resume
from acceptance.site.inputs import Inputs
from acceptance.store.database import Store
from tests.release import run_in_release
from tests.signoff.office import Office, command, copy_of, edit, edit_result, result_in

pytestmark = pytest.mark.lab

TERMS = ["--reason", "spare on order", "--approver", "buyer", "--expires", "2099-01-01"]


class Archive(Office):
    """The keys, stores and bundles that the release left."""

    def __init__(self, top):
        self.top, self.folder, self.signers = top, top / "keys", top / "keys" / "signers"
        self.delivery = {"key": self.folder / "vendor", "allowed_signers": self.signers}
        self.trust = ["--key", self.folder / "vendor", "--allowed-signers", self.signers]

    def __getitem__(self, name):
        return self.top / "bundles" / name

    def store(self, name, tmp_path):
        return shutil.copy(self.top / name / "acceptance.db", tmp_path / "released.db")

    def confirmed(self, bundle):
        status, said = self.rejudge(bundle)
        assert status == 0, said
        return said

    def refusal(self, bundle):
        status, said = self.rejudge(self.reseal(bundle))
        assert (status, "NOT VERIFIED" in said) == (1, True), said
        return said


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    top = tmp_path_factory.mktemp("released")
    run_in_release(top / "source", Path(__file__).with_name("under_the_release.py"), top)
    return Archive(top)


@pytest.mark.parametrize(
    ("name", "verdict"),
    {
        "accepted": "pass",
        "baseline": "pass",
        "commission": "pass",
        "site-check": "pass",
        "drill": "pass",
        "waived": "pass",
        "failed": "fail",
        "campaign": "fail",
        "selected": "incomplete",
        "imported": None,
    }.items(),
)
def test_an_honest_released_bundle_is_verified_and_told_what_was_not_compared(old, name, verdict):
    said = old.confirmed(old[name])
    assert f"the verdict is {verdict or result_in(old[name])['verdict']}" in said
    assert "its evidence supports its verdict" in said
    assert re.search("Not compared byte for byte: .*report.html", said)


def test_a_further_failure_that_only_a_later_rule_finds_is_named_and_leaves_the_verdict(old):
    said = old.confirmed(old["few-peers"])
    assert (
        "JUDGED DIFFERENTLY nccl.node.all_reduce on node03: it states pass, and this judge finds fail" in said
    )


def test_an_acceptance_that_meets_todays_rules_too_is_confirmed(old):
    said = old.confirmed(old["earned"])
    assert ("the verdict is pass: ACCEPTED" in said, "JUDGED DIFFERENTLY" in said) == (True, False), said


def test_an_acceptance_that_only_a_later_rule_bars_keeps_its_verdict_and_loses_its_standing(old):
    assert result_in(old["mistyped-limit"])["standing"]["word"] == "ACCEPTED"
    first, *rest = old.confirmed(old["mistyped-limit"]).splitlines()
    assert first.endswith("Its standing is NOT confirmed: this version finds Not accepted.")
    assert any(line.startswith("JUDGED DIFFERENTLY") and "symbol_errors" in line for line in rest)
    assert "the verdict is pass: Not accepted" in rest[-1]


@pytest.mark.parametrize(
    ("name", "said"),
    {
        "verdict": "it claims pass, and this judge finds fail",
        "status": "rdma.bandwidth on node04/rail0: it states pass, and this judge finds fail",
        "standing": "it claims ACCEPTED, and the rules of 0.1.0 give Not accepted",
        "figure": "does not give its figures of rdma.write_bw on node01/rail0",
        "pool": "does not give its figures of rdma.write_bw on cluster, pooled",
        "scope": "scope.node_count is 40, and the evidence gives 4",
    }.items(),
)
def test_a_lie_that_the_release_itself_wrote_into_every_file_is_refused(old, name, said):
    status, output = old.rejudge(old[f"forged-{name}"])
    assert (status, said in output) == (1, True), output


@pytest.mark.parametrize(
    ("name", "pattern", "text"),
    [
        ("report.html", "✕ FAIL", "✓ PASS"),
        ("report.html", "<strong>Not accepted", "<strong>ACCEPTED"),
        ("report.html", r'(id="f\d+" class=)"fail"', r'\1"pass"'),
        ("report.html", r"<td>3(\d\d\.\d)</td>", r"<td>4\1</td>"),
        ("report.html", r"(Not checked</h2>\s*<ul>)<li>.*?</li>", r"\1"),
        ("summary.md", "# FAIL", "# PASS"),
        ("junit.xml", "<failure", "<skipped"),
        ("punch-list.csv", "node04", "node01"),
        ("metrics.prom", 'verdict="pass"} 0', 'verdict="pass"} 1'),
        ("samples.csv", r"txt,3", "txt,4"),
        ("result.json", '{\n "format"', '{\n "verdict": "pass",\n "format"'),
    ],
)
def test_an_edited_page_or_export_of_a_released_bundle_is_refused(old, tmp_path, name, pattern, text):
    path = copy_of(old["failed"], tmp_path) / name
    edited, count = re.subn(pattern.encode(), text.encode(), path.read_bytes(), count=1)
    path.write_bytes(edited)
    assert (count, f"copy: {name}" in old.refusal(path.parent)) == (1, True)


@pytest.mark.parametrize("place", [0, 20, -1])
def test_a_released_bundle_that_lost_evidence_is_refused(old, tmp_path, place):
    bundle = copy_of(old["accepted"], tmp_path)
    sorted(bundle.glob("evidence/*/*"), key=lambda path: path.name)[place].unlink()
    assert "taken out" in old.refusal(bundle)


def test_a_bundle_of_this_version_cannot_claim_to_be_the_releases(old, tmp_path):
    bundle, released = old.run(old.bench(tmp_path, nodes=2)).bundle, result_in(old["accepted"])
    edit_result(bundle, harness=result_in(bundle)["harness"] | {"version": "0.1.0"})
    said = old.refusal(bundle)
    assert "its suites are not that release's" in said
    assert "its result differs from that release's in the keys" in said

    result = {key: value for key, value in result_in(bundle).items() if key in released}
    (bundle / "result.json").write_text(json.dumps(result | {"harness": released["harness"]}))
    edit(bundle / "inputs/run.json", __version__, "0.1.0")
    assert f"but its evidence was collected by {__version__}" in old.refusal(bundle)


def test_a_released_bundle_takes_a_waiver_and_the_new_bundle_is_confirmed_byte_for_byte(old, tmp_path):
    waiver, out = tmp_path / "waiver.yaml", tmp_path / "waived"
    waiver.write_text(command("waiver", "draft", old["failed"], *TERMS)[1])
    command("waiver", "approve", waiver, "--key", old.folder / "buyer")
    assert command("waiver", "apply", old["failed"], waiver, *old.trust, "--out", out)[0] == 0
    assert result_in(out)["harness"]["version"] == __version__
    assert "its evidence gives its result" in old.confirmed(out)


@pytest.mark.parametrize("name", ["passing", "failing", "whole", "campaign", "imported", "drill", "loose"])
def test_each_run_of_a_released_store_is_listed_and_judged_again_to_its_verdict(old, tmp_path, name):
    path = old.store(name, tmp_path)
    with closing(Store(path)) as store:
        runs = store.runs()
    listed = command("runs", "--store", path)[1]
    assert all(run.id in listed for run in runs)
    run = [run for run in runs if run.verdict in ("pass", "fail")][-1]
    command("judge", run.id, "--store", path, "--out", tmp_path / "out", *old.trust)
    assert result_in(tmp_path / "out")["verdict"] == run.verdict
    assert "its evidence gives its result" in old.confirmed(tmp_path / "out")


def test_a_released_baseline_applies_though_a_stranger_retired_it_and_a_released_run_resumes(old, tmp_path):
    bench = old.bench(tmp_path)
    bench.store = Store(old.store("passing", tmp_path))
    [cut_short] = (run for run in bench.store.runs() if run.note == "cut short")
    assert (
        bench.play(*resume(bench.store, cut_short.id, None, None, None, None)[:2], **old.delivery)["verdict"]
        == "pass"
    )
    old.confirmed(bench.bundle)

    inputs = Inputs.gather(bench.inventory, str(bench.envelope), str(tmp_path / "plan.yaml"))
    result = bench.play(*session.begin(bench.store, inputs, "", old.signers), **old.delivery)
    assert [(row["applied"], row["state"]) for row in result["retirements"]] == [(False, "unverified")]
    assert {bool(row["baseline_p50"]) for row in result["distributions"]} == {True}


def test_a_released_campaign_is_carried_on_to_a_pass(old, tmp_path):
    bench, out = old.bench(tmp_path, nodes=5), tmp_path / "out"
    site = old.top / "campaign"
    inputs = Inputs.gather(site / "inventory.yaml", str(site / "envelope.yaml"), "quick")
    with closing(Store(old.store("campaign", tmp_path))) as store:
        carry_on(store, "hall", inputs, "", bench.connect, Delivery(out, **old.delivery), False)
    assert result_in(out)["verdict"] == "pass"
    old.confirmed(out)
