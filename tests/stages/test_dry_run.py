"""The dry run is compared with the commands that a simulated commissioning really starts."""

import re

import pytest

from acceptance.core.progress import Progress
from acceptance.measure.steps import IfNeeded, Line
from acceptance.run import session
from acceptance.site.inputs import Inputs
from acceptance.stages import catalog
from tests.bench import Bench

ONLY_THE_NODE_KNOWS = {
    r"ADDRESS(?:_OF_(node\d+))?": lambda found: found[1] or r"node\d+",
    r"FOLDER_ON_\w+|PYTHON|GPU_PCI|TCP_PORT|CPUS|NETDEV|TOKEN|UPLINK": lambda _: r"\S+",
    r"SECONDS|PORT|GID|NUMA_NODE": lambda _: r"\d+",
    r"HCA|DISK": lambda _: r"\w+",
    r"NODES?": lambda _: r"node\d+(?: node\d+)*",
}


def pattern_of(line):
    words = []
    for word in line.argv:
        text = re.escape(with_names(word))
        for names, stands_for in ONLY_THE_NODE_KNOWS.items():
            text = re.sub(rf"\b(?:{names})\b", stands_for, text)
        words.append(f"(?: {text})?" if isinstance(word, IfNeeded) else f" {text}")
    host = line.host if line.host.islower() else r"\S+"
    command = "".join(words).replace(r" sudo \-n", "(?: sudo -n)?")  # on the nodes, the bench is root
    return re.compile(f"{host}:{command}")


def as_typed(node, argv):
    """Programs lose their folder, and an address becomes its node's name."""
    if "ssh -G" in " ".join(argv):
        argv = ["ssh", "-G", "--", *argv[4:]]
    text = re.sub(r"/usr/s?bin/", "", " ".join("PROGRAM" if "b64decode" in word else word for word in argv))
    return f"{node}: {with_names(text)}"


def with_names(text):
    return re.sub(r"127\.64\.0\.(\d+)", lambda found: f"node{int(found[1]):02}", text)


class Announced(Progress):
    def __init__(self):
        self.steps = []

    def begin(self, what, expected_s=0.0):
        self.steps.append((what, expected_s))


def commissioned(bench):
    inputs = Inputs.gather(bench.inventory, str(bench.envelope), "commission", None)
    progress = Announced()
    with session.live(*session.begin(bench.store, inputs), bench.connect, progress, force=False) as run:
        session.run_suites(run)
    assert run.ledger.shortfalls() == []
    ran = {as_typed(node, request["argv"]) for node, _, request in bench.calls if "argv" in request}
    return inputs, ran, progress.steps


def differences(lines, ran):
    patterns = {str(line): (line, pattern_of(line)) for line in lines}.values()
    unlisted = [command for command in ran if not any(pattern.fullmatch(command) for _, pattern in patterns)]
    never_run = [
        str(line) for line, pattern in patterns if not line.only and not any(map(pattern.fullmatch, ran))
    ]
    return unlisted, never_run


def two_nodes(folder):
    bench = Bench(folder, nodes=2, rails=1)
    bench.inventory.write_text(
        bench.inventory.read_text().replace("mtu: 1500", "mtu: 1500, targets: 127.64.0.1")
    )
    return bench


def on_roce(folder):
    return Bench(folder, nodes=2, rails=2, link_layer="roce")


def with_spines(folder):
    return Bench(folder, nodes=33, rails=1)


@pytest.mark.parametrize(
    "bench_in", [two_nodes, *(pytest.param(slow, marks=pytest.mark.lab) for slow in (on_roce, with_spines))]
)
def test_the_dry_run_lists_what_runs_and_nothing_else(tmp_path, bench_in):
    inputs, ran, announced = commissioned(bench_in(tmp_path))
    steps = list(catalog.planned_steps(inputs))
    assert differences([line for step in steps for line in step.lines(inputs)], ran) == ([], [])
    assert any("taskset -c" in command for command in ran)

    always = [step for step in steps if step.expected_s and not all(line.only for line in step.lines(inputs))]
    titles = {step.title for step in always}
    assert [title for title, _ in announced if title in titles] == [step.title for step in always]
    for title, seconds in announced:
        if seconds:
            assert seconds in [step.expected_s for step in steps if title.startswith(step.title)], title


def test_a_missing_pin_and_a_command_that_never_runs_are_each_found():
    ran = {"node01: taskset -c 0-55 ib_write_bw -d mlx5_0"}
    assert differences([Line(["taskset", "-c", "CPUS", "ib_write_bw", "-d", "HCA"])], ran) == ([], [])
    assert differences([Line(["ib_write_bw", "-d", "HCA"])], ran) == ([*ran], ["ib_write_bw -d HCA"])


def test_every_pair_is_listed_where_the_plan_asks_for_all_pairs(tmp_path):
    bench = Bench(tmp_path, nodes=6, rails=1)
    plan = tmp_path / "plan.yaml"
    plan.write_text("name: pairs\nall_pairs: true\nwrite_bw: {size: 64K, samples: 5, confirm_samples: 5}\n")
    steps = catalog.planned_steps(Inputs.gather(bench.inventory, None, str(plan), None))
    turns = [turn for step in steps for turn in getattr(step, "turns", ())]
    pairs = {frozenset((turn.pair.sender, turn.pair.receiver)) for turn in turns}
    assert len(pairs) == 15
