"""Collect the same facts from the same hosts with the harness and with `clush`."""

import json
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from acceptance.sim.files import files_of
from acceptance.sim.model import Model, Spec
from acceptance.sim.speed import collector, openssh
from acceptance.sim.speed.figures import Figure, Void, timed

HOSTS = 64
METHOD = (
    f"{HOSTS} names lead to one OpenSSH sshd on loopback. Each side reads the files of a run's survey from"
    " one simulated node's sysfs, and every answer is compared with the other side's. Both start as new"
    " processes. `clush` runs one `grep` on all hosts at once, gets each answer as one line, and logs in anew"
    " each time, with no ControlMaster. The harness sends its probe and keeps its connections, as in a run."
    " The hosts run the system's `python3`, which starts the probe sooner if it has the harness's minor"
    " version. Reading files does not load the part of the probe that runs tools, as a whole run does."
    " A stock OpenSSH 9 gives `ssh` a slower key exchange than paramiko has, so all is measured again with"
    " Curve25519 for both. Each time is the median of 3, with the sides taking turns."
)

_REPEATS = 3
_IN_A_ROW = 5
_SERVERS = {"stock sshd": (), "same key exchange": ("KexAlgorithms curve25519-sha256@libssh.org",)}
Facts = dict[str, list[str]]
"""Each file's words."""
Pair = tuple[float, float]
"""The seconds of the harness, and of `clush`."""


def figures(folder: Path) -> Iterator[Figure]:
    for number, (server, settings) in enumerate(_SERVERS.items()):
        with Hosts(folder / str(number), HOSTS).served(*settings) as hosts:
            races = [hosts.race(_IN_A_ROW) for _ in range(_REPEATS)]
        once, in_a_row = zip(*races, strict=True)
        for how, most, pairs in (("once, from cold", 1.5, once), ("five times in a row", 0.5, in_a_row)):
            ours_s, clush_s = map(median, zip(*pairs, strict=True))
            what = f"Facts from {HOSTS} hosts over `clush`, {how}, {server}"
            basis = f"{ours_s:.2f} s over {clush_s:.2f} s; {hosts.files} files a host"
            yield Figure(what, ours_s / clush_s, most, "times", basis)


class Hosts:
    def __init__(self, folder: Path, count: int) -> None:
        self.files = 0
        self._folder, self._root = folder, folder / "root"
        self._names = [f"host{number}" for number in range(count)]

    @contextmanager
    def served(self, *settings: str) -> Iterator["Hosts"]:
        for name, text in files_of(Model(Spec(1)), "node01").items():
            (path := self._root / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text}\n")
        with openssh.serving(
            self._folder, {"ACCEPTANCE_PROBE_ROOT": str(self._root)}, settings
        ) as self._config:
            yield self

    def race(self, times: int) -> tuple[Pair, Pair]:
        """For collecting once, and that many times in a row."""
        runs = [timed("clush", self._clush()) for _ in range(times)]
        seconds = [each for each, _ in runs]
        theirs = [_facts_in(answer) for _, run in runs for answer in run.stdout.splitlines()]
        once_s, in_a_row_s = self._harness(1, theirs[: len(self._names)]), self._harness(times, theirs)
        return (once_s, median(seconds)), (in_a_row_s, sum(seconds))

    def _harness(self, times: int, theirs: list[Facts]) -> float:
        argv = [sys.executable, "-m", collector.__name__, str(self._config), str(times), *self._names]
        seconds, done = timed("the harness", argv)
        answers = map(json.loads, done.stdout.splitlines())
        ours = [{path: text.split() for path, text in files.items()} for files in answers]
        if len(ours) != times * len(self._names) or ours != theirs or not all(ours):
            raise Void("the harness and clush did not collect the same facts from every host")
        self.files = len(ours[0])
        return seconds

    def _clush(self) -> list[str]:
        patterns = " ".join(f".{pattern}" for pattern in collector.patterns())
        # On one line, since clush spends time on each.
        command = f"cd {shlex.quote(str(self._root))} && grep -sH '' {patterns} | tr '\\n' '\\1'; echo"
        # Not the site's own way to run ssh, which might lead elsewhere.
        options = [
            "-R",
            "ssh",
            "-O",
            "ssh_path=ssh",
            "-o",
            shlex.join(["-F", str(self._config)]),
            "--nostdin",
        ]
        options += ["-S", "-f", str(len(self._names)), "-w", ",".join(self._names)]
        return [sys.executable, "-m", "ClusterShell.CLI.Clush", *options, command]


def _facts_in(answer: str) -> Facts:
    facts: Facts = {}
    for line in answer.partition(": ")[2].split("\1"):
        # The only colons in a path are those of a PCI address.
        if match := re.fullmatch(r"\.((?:/\w{4}:\w\w:\w\w\.\d|/[^/:]+)+):(.*)", line):
            facts.setdefault(match[1], []).extend(match[2].split())
    return facts
