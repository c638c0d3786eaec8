"""The real probe with tools whose rows come late, and with the files that ranks need."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from acceptance.remote.node import Request
from tests.remote.probing import probed, processes_with

ROWS = {"terminal": True, "row_pattern": r"\d", "stop_after_rows": 1000}


@pytest.fixture
def node(tmp_path):
    with probed(tmp_path) as (node, _):
        yield node


def test_late_rows_end_a_tool_once_they_span_enough_time(node):
    done = node.run("test", ["sh", "-c", "while :; do echo 1; sleep 0.1; done"], or_after=(2, 0.35), **ROWS)
    assert done.ending == "stopped"
    assert done.stamps_s[-1] - done.stamps_s[0] >= 0.35
    assert len(done.stamps_s) < ROWS["stop_after_rows"]


def test_rows_that_come_after_a_tool_was_stopped_are_kept_but_not_stamped(node):
    script = "trap 'echo 3; exit' TERM; echo 1; echo 2; while :; do sleep 0.05; done"
    done = node.run("test", ["sh", "-c", script], **ROWS | {"stop_after_rows": 2})
    assert (done.stdout.split(), len(done.stamps_s)) == (["1", "2", "3"], 2)


def test_a_job_can_be_awaited_until_its_first_line(node):
    job = node.begin("test", ["sh", "-c", "sleep 0.3; echo first; exec sleep 60"], 0, print_within_s=30)
    assert node.finish(job, 0).stdout == "first\n"


def test_a_tool_whose_rows_stop_is_ended_before_its_deadline(node):
    done = node.run("test", ["sh", "-c", "echo 1; sleep 15"], 3600, row_within_s=0.5, **ROWS)
    assert done.ending == "deadline"


def together(node, *scripts, most_s=30):
    options = ROWS | {"stop_after_rows": 1, "waits_at": ("#bytes", most_s)}
    return node.run_each("test", [Request(["sh", "-c", script], 30, options) for script in scripts])


def test_tools_that_start_together_wait_at_their_heading_for_the_last(node, tmp_path):
    late = f"sleep 1.5; touch {tmp_path}/ready; echo '#bytes'; echo 1; sleep 60"
    early = f"echo '#bytes'; sleep 1; test -e {tmp_path}/ready && echo 1 || echo 0; sleep 60"
    assert [done.stdout.split()[1] for done in together(node, early, late)] == ["1", "1"]


def test_no_tool_waits_for_one_that_broke_nor_without_end_for_one_that_hangs(node, tmp_path):
    waiting = f"echo '#bytes'; sleep 0.3; touch {tmp_path}/went; echo 1; sleep 60"
    hanging = f"until test -e {tmp_path}/went; do sleep 0.05; done"
    assert [done.ending for done in together(node, waiting, hanging, most_s=0.2)] == ["stopped", "exited"]
    assert [done.ending for done in together(node, waiting, "exit 1", most_s=3600)] == ["stopped", "exited"]


@pytest.mark.lab  # the guardian's grace is 6 s
@pytest.mark.parametrize("gone", ["controller", "probe"])
def test_a_paused_tool_does_not_outlive_the_run(tmp_path, gone):
    def is_paused(pid):
        with suppress(OSError):
            return "State:\tT" in Path(f"/proc/{pid}/status").read_text()

    def wait_for(condition):
        for _ in range(1200):
            if condition():
                return True
            time.sleep(0.05)
        return False

    with probed(tmp_path) as (node, pipe), ThreadPoolExecutor() as pool:
        pool.submit(together, node, "echo '#bytes'; exec sleep 600", "exec sleep 600", most_s=600)
        assert wait_for(lambda: any(map(is_paused, processes_with(str(tmp_path)))))
        (pipe.close if gone == "controller" else pipe.process.kill)()
        assert wait_for(lambda: not processes_with(str(tmp_path)))


def test_one_request_that_fails_leaves_the_others_their_answers(node):
    done = node.run_each("test", [Request(argv, 0, {}) for argv in (["echo", "a"], ["\0"], ["no-such-tool"])])
    assert [(one.ending, one.exit_status) for one in done] == [
        ("exited", 0),
        ("exited", None),
        ("missing", None),
    ]
    assert "null byte" in done[1].stderr


def test_ranks_logs_are_taken_once_and_none_outlives_the_probe(tmp_path):
    with probed(tmp_path) as (node, _):
        taken, left = (Path(node.tell("open_logs", mark=mark)) for mark in "ab")
        for folder in (taken, left):
            (folder / "n1.7").write_bytes(b"one\xff\n")
        assert node.tell("take_logs", mark="a") == {"n1.7": "one\ufffd\n"}
        assert (taken.exists(), left.exists()) == (False, True)
    assert not left.exists()


def test_only_nccls_own_lines_of_the_users_file_leave_the_node(tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/job.conf").write_text("NCCL_IB_TC=106\r\nTOKEN=secret\n")
    with probed(tmp_path, NCCL_CONF_FILE="/job.conf") as (node, _):
        located = json.loads(node.ask("programs", "locate", programs=[], devices=[]).stdout)
    assert located["user_nccl_conf"] == "NCCL_IB_TC=106"
