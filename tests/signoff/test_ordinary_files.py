"""Signer lists and archives as other programs save them, and a writer that is killed."""

import multiprocessing
import os
import signal
import zipfile

import pytest

from acceptance.core.errors import InputError
from acceptance.core.progress import Progress
from acceptance.report import bundle, evidence_files, seal
from acceptance.report.delivery import Delivery, is_draft, require_signer_list
from acceptance.run import session
from tests.signoff.office import command


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_signer_list_with_a_byte_order_mark_names_the_same_people(office, failed, tmp_path, ending):
    lines = reversed(office.signers.read_text().splitlines())
    (signers := tmp_path / "signers").write_bytes(ending.join(lines).encode("utf-8-sig"))
    assert command("verify", failed.bundle, "--allowed-signers", signers, "--rejudge") == office.rejudge(
        failed.bundle
    )
    run = session.judge_stored(failed.inputs, failed.record)
    assert session.settle(run, signers, Progress(), keep=False)["envelope"]["signer"] == "buyer"


def test_a_bare_key_behind_a_byte_order_mark_is_still_no_signer_list(office, tmp_path):
    (tmp_path / "signers").write_text((office.folder / "buyer.pub").read_text(), encoding="utf-8-sig")
    with pytest.raises(InputError, match="this is a key, not a signer list"):
        require_signer_list(tmp_path / "signers")


@pytest.mark.parametrize("top", ["hall/", ""])
def test_an_archive_made_by_the_finder_is_verified(office, failed, tmp_path, top):
    with zipfile.ZipFile(archive := tmp_path / "hall.zip", "w") as packed:
        for path in failed.bundle.rglob("*"):
            packed.write(path, f"{top}{path.relative_to(failed.bundle)}")
        for name in ("__MACOSX/._hall", f"__MACOSX/{top}._report.html", f"{top}evidence/.DS_Store"):
            packed.writestr(name, b"\0\5\26\7")
    assert office.verify(archive)[0] == 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("exists", [False, True])
def test_a_killed_writer_leaves_nothing_that_looks_like_a_bundle(failed, tmp_path, exists):
    out = tmp_path / "out"
    if exists:
        out.mkdir()

    def write():
        bundle.write_bundle(Delivery(out), failed.result, failed.inputs, failed.record)

    def killed_at_the_evidence():
        evidence_files.to_file = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        write()

    writer = multiprocessing.get_context("fork").Process(target=killed_at_the_evidence)
    writer.start()
    writer.join()
    assert (writer.exitcode, out.exists()) == (-signal.SIGKILL, exists)
    assert [is_draft(path) for path in (out if exists else tmp_path).iterdir()] == [True]
    write()
    assert list(seal.content_faults(out)) == []
