"""Faults are named while the run goes on, once, and never on a healthy part."""

import pytest

from acceptance.core import events
from acceptance.core.progress import Progress
from acceptance.core.subject import Subject
from acceptance.judge.findings import Blame, Finding, Ruling
from acceptance.run import session
from acceptance.run.following import Follower, name_remaining_faults
from acceptance.site.inputs import Inputs
from acceptance.stages.context import RunContext
from tests.bench import Bench


class Seen(Progress):
    def __init__(self):
        self.events = []

    def on_event(self, event):
        self.events.append(event)

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def steps_after(self, id):
        at = next(n for n, event in enumerate(self.events) if getattr(event, "id", None) == id)
        return [event.what for event in self.events[at:] if isinstance(event, events.StepStarted)]


def begun(bench):
    return session.begin(bench.store, Inputs.gather(bench.inventory, str(bench.envelope), "quick"))


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    faults = "slow-port:node03/rail0:20", "xid:node01/gpu5:79", "unreachable:node05"
    bench, seen = Bench(tmp_path_factory.mktemp("followed"), *faults, nodes=5, rails=2), Seen()
    with session.live(*begun(bench), bench.connect, seen, force=False) as judgement:
        session.run_suites(judgement, ["-k", "every_node_answers or carries_its_share or xid"])
    return seen, session.final_result(judgement, None, seen)


def test_each_cause_is_named_once_with_the_words_of_the_report(followed):
    seen, result = followed
    keys = ("kind", "status", "node", "rail", "gpu", "summary", "action", "rack", "unit", "faceplate")
    named = [(fault.id, *(getattr(fault, key) for key in keys)) for fault in seen.of(events.FaultFound)]
    causes = [cause for cause in result.causes if cause.kind in ("slow-port", "xid", "unreachable")]
    assert sorted(named) == sorted((cause.name, *(getattr(cause, key) for key in keys)) for cause in causes)
    assert len(named) == 3
    assert not seen.of(events.FaultWithdrawn)


def test_a_slow_port_is_named_while_the_suspects_of_another_rail_are_still_tested(tmp_path):
    bench, seen = Bench(tmp_path, "slow-port:node01/rail0:20", "slow-port:node03/rail1:4", rails=2), Seen()
    with session.live(*begun(bench), bench.connect, seen, force=False) as judgement:
        session.run_suites(judgement, ["-k", "carries_its_share"])
    assert "rail 1: confirming" in seen.steps_after("slow-port:node01/rail0")[0]


def test_what_the_survey_shows_is_named_before_any_load(followed):
    for id in ("xid:node01/gpu5", "unreachable:node05"):
        assert "rails 0 and 1: round 1" in followed[0].steps_after(id)[0]


def test_the_steps_ahead_are_those_of_the_selected_checks(followed):
    first, *_, last = followed[0].of(events.StepsAhead)
    assert 0 < sum(first.expected_s) < followed[0].of(events.TimeExpected)[0].total_s
    assert not last.expected_s


def test_at_the_end_the_faults_that_stand_are_the_causes_of_the_result(followed):
    _, result = followed
    seen = Seen()
    name_remaining_faults(result, seen)
    assert not seen.events  # a stored run that is judged again has no live faults
    seen.name_fault(events.FaultFound("hot-gpu:node02/gpu1", "hot-gpu", "fail", "", ""))
    name_remaining_faults(result, seen)
    assert set(seen.named_faults) == set(followed[0].named_faults)
    assert [event.id for event in seen.of(events.FaultWithdrawn)] == ["hot-gpu:node02/gpu1"]


def followed_to_its_end(folder, plan, selection, *faults):
    bench, seen = Bench(folder, *faults, nodes=3, rails=2), Seen()
    inputs = Inputs.gather(bench.inventory, str(bench.envelope), plan)
    with session.live(*session.begin(bench.store, inputs), bench.connect, seen, force=False) as judgement:
        session.run_suites(judgement, ["-k", selection])
    return seen


def test_the_kernel_log_and_a_broken_tool_are_named_before_any_load_and_never_withdrawn(tmp_path):
    faults = "gpu-missing:node01/gpu1:lost", "driver-mismatch:node02", "hca-fault:node03/rail0"
    seen = followed_to_its_end(tmp_path, "quick", "not nccl and not rdma", *faults)

    assert set(seen.named_faults) == {"gpu-missing:node01/gpu1", "tool-error:node02", faults[2]}
    assert not seen.of(events.FaultWithdrawn)
    assert all(seen.steps_after(id) for id in seen.named_faults)


def test_slow_uplinks_are_named_by_their_own_check(tmp_path):
    seen = followed_to_its_end(tmp_path, "commission", "uplinks_carry", "slow-uplinks:rail0:80")
    assert list(seen.named_faults) == ["slow-uplinks:leaf-su1-rail0"]


def test_a_slow_collective_that_no_part_explains_is_said_once_and_is_no_fault_yet(tmp_path):
    seen = followed_to_its_end(tmp_path, "revalidate", "together", "slow-collective:node03:40")
    said = [notice.text for notice in seen.of(events.Notice) if "no part is blamed yet" in notice.text]

    assert [text.split()[0] for text in said] == ["nccl.cluster.all_reduce"]
    assert not seen.named_faults


@pytest.fixture
def ledger_of_a_run(tmp_path):
    """Return a function that ends a check with some failures, and the events."""
    run, seen = RunContext(*begun(Bench(tmp_path, nodes=3, rails=2))), Seen()
    follower = Follower(run, seen)
    follower.start(dict.fromkeys(["port.state", "fabric.cabling", "rdma.bandwidth", "port.counters"]))

    def end(check, *blames):
        for blame in blames:
            run.ledger.enter(check, Subject(next(iter(blame.nodes), None), 1), Ruling("fail", "bad", blame))
        follower.check_ended(check)
        return list(seen.named_faults or ())

    return end, follower, seen


def test_a_port_that_is_down_waits_for_the_fabric_which_may_blame_its_leaf(ledger_of_a_run):
    end, *_ = ledger_of_a_run
    assert end("port.state", Blame("port-down", ("node01",), 1)) == []
    assert end("fabric.cabling") == ["port-down:node01/rail1"]


def test_a_slow_pair_waits_until_one_end_is_shown_to_be_at_fault(ledger_of_a_run):
    end, *_ = ledger_of_a_run
    assert end("rdma.bandwidth", Blame("slow-port", ("node01", "node02"), 1)) == []
    assert end("port.counters", Blame("link-errors", ("node02",), 1)) == ["link-errors:node02/rail1"]


def test_a_symptom_is_withdrawn_in_favour_of_its_cause(ledger_of_a_run):
    end, _, seen = ledger_of_a_run
    assert end("rdma.bandwidth", Blame("slow-port", ("node02",), 1)) == ["slow-port:node02/rail1"]
    assert end("port.counters", Blame("link-errors", ("node02",), 1)) == ["link-errors:node02/rail1"]
    assert [event.replaced_by for event in seen.of(events.FaultWithdrawn)] == ["link-errors:node02/rail1"]


def test_an_early_finding_that_its_check_does_not_repeat_is_withdrawn(ledger_of_a_run):
    end, follower, seen = ledger_of_a_run
    ruling = Ruling("fail", "slow", Blame("slow-port", ("node02",), 1))
    follower.foresee([Finding("rdma.bandwidth", Subject("node02", 1), ruling)])
    assert list(seen.named_faults) == ["slow-port:node02/rail1"]
    assert end("rdma.bandwidth") == []
