"""Each printed retest is run as printed, after the repair."""

import shlex
from pathlib import Path

import pytest

from acceptance.measure.planned_flows import Round
from acceptance.run import session
from acceptance.run.partners import with_partners
from acceptance.run.scope import narrowed
from acceptance.site.inputs import Inputs
from acceptance.stages.catalog import planned_steps
from tests.bench import Bench

pytestmark = pytest.mark.lab

FILES = ["-i", "my site/inventory.yaml", "-e", "limits/envelope.yaml", "--store", "hall.db"]
SIGNING = ["--key", "my key", "--allowed-signers", "signers"]


def run(bench, plan="quick", nodes=None, soak=None, rails=(), partners=None):
    inputs = Inputs.gather(bench.inventory, str(bench.envelope), plan, nodes, soak)
    typed = {"key": "my key", "allowed_signers": "signers", "plan": plan}
    inputs = inputs.as_typed(Path(FILES[1]), FILES[3], Path(FILES[5]), **typed)
    inputs = narrowed(inputs, bench.store, print, rails=rails)
    inputs = with_partners(inputs, bench.store, partners, lambda name: False, print)
    return bench.play(*session.begin(bench.store, inputs))


def options_of(cause):
    words = shlex.split(cause["retest"])
    assert words[:12] == ["acceptance", "run", *FILES, *SIGNING]
    return words[12:]


def retest(bench, cause):
    words = options_of(cause)
    pairs = list(zip(words[::2], words[1::2], strict=True))
    given = {flag[2:]: value for flag, value in pairs if flag != "--rail"}
    bench.change(faults=())
    return run(bench, rails=[int(value) for flag, value in pairs if flag == "--rail"], **given)


@pytest.mark.parametrize(
    ("fault", "options"),
    [("fading-port:node03/rail0", ["--plan", "quick"]), ("xid:node03/gpu5:79", ["--plan", "revalidate"])],
)
def test_a_retest_keeps_any_soak_that_may_have_shown_the_fault(tmp_path, fault, options):
    [cause] = run(Bench(tmp_path, fault, nodes=3, rails=1), soak="30 min")["causes"]
    assert options_of(cause)[:4] == [*options, "--soak", "1800s"]
    assert "--rail" not in options_of(cause)


def test_one_cable_is_retested_on_its_rail_with_proven_partners(tmp_path):
    bench = Bench(tmp_path, "slow-port:node03/rail1:20", nodes=4, rails=2)
    [cause] = run(bench)["causes"]
    assert (
        shlex.join(options_of(cause)) == "--plan revalidate --rail 1 --nodes node03 --partners 'node[01-02]'"
    )
    unrepaired = run(bench, "revalidate", "node03", rails=[1], partners="node[01-02]")
    assert [one["id"] for one in unrepaired["causes"]] == [cause["id"]]
    bench.calls.clear()
    result = retest(bench, cause)
    assert (result["verdict"], result["scope"]["only_rails"]) == ("pass", [1])
    assert {row["state"] for row in result["service"]} == {"fit"}
    loads = [(node, request["argv"]) for node, _, request in bench.calls if request.get("load")]
    on_the_rail = [one for one in loads if bench.cluster.model.rail_hca(one[0], 1).name in one[1]]
    assert {node for node, _ in on_the_rail} == {"node01", "node02", "node03"}
    assert all({"ls", "topo"} & set(one[1]) for one in loads if one not in on_the_rail)
    rounds = [step for step in planned_steps(bench.inputs) if isinstance(step, Round)]
    assert 40 < sum(step.expected_s for step in rounds) <= 60


@pytest.mark.parametrize(
    ("other", "rails"), [("port-down:node03/rail0", ["0", "1"]), ("xid:node03/gpu5:79", [])]
)
def test_a_retest_covers_all_that_is_open_on_the_node(tmp_path, other, rails):
    bench = Bench(tmp_path, "slow-port:node03/rail1:20", other, nodes=3, rails=3)
    first, second = map(options_of, run(bench)["causes"])
    assert first == second
    assert [first[n + 1] for n, word in enumerate(first) if word == "--rail"] == rails


def test_a_retest_has_three_nodes_where_none_is_sound(tmp_path):
    faults = [f"port-down:node0{rail + 1}/rail{rail}" for rail in range(3)]
    bench = Bench(tmp_path, *faults, nodes=3, rails=3)
    cause = run(bench)["causes"][0]
    assert options_of(cause)[-2:] == ["--nodes", "node[01-03]"]
    assert retest(bench, cause)["verdict"] == "pass"


def test_a_lone_node_is_not_told_to_run_alone_again(tmp_path):
    bench = Bench(tmp_path, nodes=4, rails=1)
    [cause] = run(bench, nodes="node04")["causes"]
    assert (cause["kind"], options_of(cause)[-2:]) == ("no-partner", ["--nodes", "node[01-02,04]"])
    assert retest(bench, cause)["verdict"] == "pass"


def test_the_only_node_of_its_kind_has_no_retest(tmp_path):
    [cause] = run(Bench(tmp_path, nodes=1, rails=1))["causes"]
    assert (cause["kind"], cause["retest"]) == ("no-partner", None)


def test_a_sites_own_plan_is_named_by_its_file(tmp_path):
    (plan := tmp_path / "plan.yaml").write_text("name: own\n")
    [cause] = run(Bench(tmp_path, "port-down:node02/rail0", nodes=3, rails=1), str(plan))["causes"]
    assert options_of(cause) == ["--plan", str(plan), "--rail", "0", "--nodes", "node[01-03]"]
