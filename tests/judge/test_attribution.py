"""Who is blamed, with the real rounds on one rail. The seeded cases hunt for false passes."""

from dataclasses import replace
from functools import cache
from random import Random

import numpy as np
import pytest

from acceptance.core.evidence import Problem
from acceptance.judge.causes import causes_of
from acceptance.judge.findings import Blame
from acceptance.sim.accuracy import NOISE_KINDS
from acceptance.sim.accuracy_trial import ModelTraffic, Testbed
from acceptance.sim.model import Spec

SEEDS = range(400)


@cache
def one_rail(nodes):
    testbed = Testbed(nodes)
    testbed.ports = [port for port in testbed.ports if port.rail.id == 0]
    return testbed


class Lane(ModelTraffic):
    """Rail 0, with troubles that the model lacks. The other rails' ports are not there to be peers."""

    def __init__(self, nodes, *faults, seed=1, noise=0.01, spread=0.003, noise_kind="gaussian"):
        self.testbed = one_rail(nodes)
        spec = Spec(nodes, seed, faults, noise=noise, noise_kind=noise_kind, spread=spread)
        super().__init__(spec, self.testbed.plan, dict(self.testbed.leaves))
        self.shares = {}  # by (sender, receiver), where None is anyone
        self.problems = {}  # by node
        self.lost_in = {}  # the round, by node
        self.rounds = 0

    def groups(self):
        return [[0]]

    def run(self, turns, confirming):
        nodes = [node for turn in turns for node in (turn.pair.sender, turn.pair.receiver)]
        assert len(set(nodes)) == len(nodes)
        self.rounds = max(self.rounds, *(turn.round for turn in turns))
        present = [turn for turn in turns if {turn.pair.sender, turn.pair.receiver} <= set(self.leaves)]
        return [self._spoil(one) for one in super().run(present, confirming)]

    def _spoil(self, one):
        for node in one.nodes:
            if one.round >= self.lost_in.get(node, np.inf):
                self.leaves = {other: leaf for other, leaf in self.leaves.items() if other != node}
                self.problems[node] = "unreachable"
            if kind := self.problems.get(node):
                return replace(one, samples=np.array([]), problem=Problem(kind, kind, node))
        sender, receiver = one.nodes
        share = min(self.shares.get(key, 1) for key in (one.nodes, (sender, None), (None, receiver)))
        return replace(one, samples=one.samples * share)

    def judge(self):
        self.findings = self.testbed.findings(*self.testbed.measure(self))
        self.rulings = {finding.subject.node: finding.ruling for finding in self.findings}
        return {cause.blame for cause in causes_of(self.findings)}


def names(first, last):
    return tuple(f"node{number:02d}" for number in range(first, last + 1))


def slow(nodes, percent):
    return [f"slow-port:{node}/rail0:{percent}" for node in nodes]


def troubled(seed, troubles):
    """A lane of 2 to 9 nodes, any number of which have one of the troubles."""
    random = Random(seed)
    count = random.randint(2, 9)
    chosen = random.sample(names(1, count), random.randint(1, random.choice([2, count])))
    trouble = {node: random.choice(troubles) for node in chosen}
    percent = {node: random.choice([5, 8, 20, 60, 99]) for node in chosen}
    faults = [f"slow-port:{node}/rail0:{percent[node]}" for node in chosen if trouble[node] == "slow"]
    faults += [f"jittery-port:{node}/rail0" for node in chosen if trouble[node] == "jittery"]
    lane = Lane(count, *faults, seed=seed, noise_kind=random.choice(NOISE_KINDS))
    for node, kind in trouble.items():
        if kind in ("send", "receive"):
            lane.shares[(node, None) if kind == "send" else (None, node)] = 1 - percent[node] / 100
        elif kind == "lost":
            lane.lost_in[node] = random.randint(1, 6)
        elif kind in ("tool-error", "no-data-path"):
            lane.problems[node] = kind
    return lane, trouble


HARDWARE = ("slow", "send", "receive", "jittery", "no-data-path")


@pytest.mark.parametrize("troubles", [HARDWARE, (*HARDWARE, "lost", "tool-error")])
def test_a_faulty_port_never_passes_a_healthy_one_is_never_blamed_alone_and_the_rounds_end(troubles):
    for seed in SEEDS:
        lane, trouble = troubled(seed, troubles)
        lane.judge()
        faulty = {node for node, kind in trouble.items() if kind in HARDWARE}
        for node, ruling in lane.rulings.items():
            assert ruling.status != "pass" or trouble.get(node) in (None, "lost"), (seed, node)
            if ruling.status == "fail":
                assert faulty & set(ruling.blame.nodes or faulty), (seed, node)
        assert lane.rounds <= 2 * 3 + lane.plan.confirm_rounds  # a second ring skips a lost node


def test_faults_are_named_exactly_while_most_of_the_lane_is_healthy():
    for seed in SEEDS:
        lane, trouble = troubled(seed, HARDWARE)
        if len(lane.leaves) - len(trouble) > max(len(trouble), 2):
            assert {blame.nodes for blame in lane.judge()} == {(node,) for node in trouble}, seed
            assert lane.rounds < 3 + lane.plan.confirm_rounds, seed


@pytest.mark.parametrize("share", [0.5, 0.95])
def test_a_pair_that_is_slow_only_together_is_a_slow_path(share):
    lane = Lane(8)
    lane.shares["node03", "node04"] = share
    assert lane.judge() == {Blame("slow-path", ("node03", "node04"), 0)}


def test_a_port_on_its_limit_is_blamed_or_flagged_and_its_partners_are_spared():
    for seed in range(60):
        lane = Lane(24, *slow(["node03"], 2.2), seed=seed, spread=0.001)
        assert lane.judge() <= {Blame("slow-port", ("node03",), 0)}, seed
        assert lane.rulings["node03"].status == "fail" or lane.rulings["node03"].marginal, seed


@pytest.mark.parametrize(("nodes", "percent"), [(64, 4), (64, 30), (35, 30), (100, 4)])
def test_a_leaf_whose_ports_are_all_slow_is_one_cause(nodes, percent):
    lane = Lane(nodes, *slow(names(1, 32), percent))
    assert lane.judge() == {Blame("slow-leaf", names(1, 32), 0)}
    assert {node for node, ruling in lane.rulings.items() if ruling.status != "pass"} == set(names(1, 32))


def test_a_slow_leaf_stays_apart_from_another_and_from_a_slow_port_elsewhere():
    lane = Lane(160, *slow(names(1, 64), 20), *slow(["node70"], 20))
    assert lane.judge() == {
        Blame("slow-leaf", names(1, 32), 0),
        Blame("slow-leaf", names(33, 64), 0),
        Blame("slow-port", ("node70",), 0),
    }


def test_one_healthy_port_clears_its_leaf():
    assert Lane(64, *slow(names(2, 32), 20)).judge() == {Blame("slow-port", (n,), 0) for n in names(2, 32)}


def test_a_port_that_only_just_passes_does_not_clear_its_leaf():
    lane = Lane(96, *slow(names(2, 32), 4), *slow(["node01"], 1.6), noise=0.003, spread=0)
    assert lane.judge() == {Blame("slow-leaf", names(1, 32), 0)}
    assert lane.rulings["node01"].marginal


def test_a_node_whose_tool_is_broken_does_not_clear_its_leaf():
    lane = Lane(64, *slow(names(1, 32), 20))
    lane.problems["node01"] = "tool-error"
    assert lane.judge() == {Blame("slow-leaf", names(2, 32), 0), Blame("tool-error", ("node01",))}


@pytest.mark.parametrize("percent", [5, 30])
def test_where_every_leaf_is_slow_the_rail_is_blamed(percent):
    assert Lane(64, f"slow-rail:rail0:{percent}").judge() == {Blame("slow-rail", (), 0)}


def test_a_few_lucky_pairs_do_not_split_a_slightly_slow_rail_into_its_ports():
    lane = Lane(64, "slow-rail:rail0:5")
    lane.shares = dict.fromkeys((("node03", "node04"), ("node03", None), (None, "node04")), 1.05)
    assert lane.judge() == {Blame("slow-rail", (), 0)}
