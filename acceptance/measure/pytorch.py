"""Run text of ours in the Python of a node or of its runtime, and ask which PyTorch that has."""

import hashlib
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from acceptance.core.evidence import Ending, Evidence
from acceptance.measure.bringing.starters import IN_THE_IMAGE
from acceptance.readings.pytorch import KIND
from acceptance.remote import payload
from acceptance.remote.launchers import Launch, Launcher
from acceptance.remote.node import RemoteNode
from acceptance.remote.probe.guardian import MARK
from acceptance.site.inventory import Inventory
from acceptance.tools.nccl_tests_command import COLLECTIVES, names_of

START_S = 60.0
"""Importing PyTorch from a cold shared file system may take this long."""

_PYTHON = ("python3", "-B", "-c")  # the first on the PATH, which is to leave no bytecode behind
_SHOWN = "PROGRAM"


@dataclass(frozen=True)
class Command:
    """What one node's probe is given."""

    kind: str
    argv: Sequence[str]
    text: str
    """The word of `argv` that is the packed program."""
    work_s: float
    options: Mapping[str, Any]
    obstacle: str | None
    """Why it cannot be run, if it cannot."""

    @property
    def shown(self) -> list[str]:
        """Return the command line for a dry run."""
        return [_SHOWN if word == self.text else word for word in self.argv]

    def run(
        self,
        remote: RemoteNode,
        until: threading.Event | None = None,
        hear: Callable[[str], bool] | None = None,
    ) -> Evidence:
        if hindrance := self.hindrance(remote):
            return hindrance
        if until:
            return self.stored(remote.hold(self.kind, self.argv, self.work_s, until, hear, **self.options))
        return self.stored(remote.run(self.kind, self.argv, self.work_s, **self.options))

    def hindrance(self, remote: RemoteNode, refusal: str | None = None) -> Evidence | None:
        """Return the evidence of why it is not started, if anything stands in its way."""
        if not (why := refusal or remote.lost or self.obstacle):
            return None
        ending: Ending = "refused" if refusal else "lost" if remote.lost else "exited"
        return self.stored(Evidence(remote.name, self.kind, (), time.time(), 0.0, ending, None, stderr=why))

    def stored(self, evidence: Evidence) -> Evidence:
        """Put the program's checksum in its place, or each launch would store the same pages of text."""
        named = f"{_SHOWN}:{hashlib.sha256(self.text.encode()).hexdigest()[:16]}"
        return replace(evidence, command=tuple(named if word == self.text else word for word in self.argv))


def command(
    inventory: Inventory,
    launcher: Launcher,
    node: str,
    is_inside: bool,
    variables: Mapping[str, str],
    text: str,
    arguments: Sequence[str],
) -> Command:
    """Return the command that runs a text of `remote.payload`, with only the time that it needs to start."""
    runtime = inventory.runtime if is_inside else None
    prefix = launcher.runtime_prefix(runtime, node) if runtime else Launch([])
    if inventory.tools.container and not runtime:  # the tools' image, which has a library path of its own
        prefix, site = Launch(list(IN_THE_IMAGE)), inventory.tools.environment
        variables = {
            name: text for name, text in variables.items() if name != "LD_LIBRARY_PATH" or name in site
        }
    # A container may be out of a user's reach. The client that started it is not, and passes a signal on.
    marked = ["env", f"{MARK}={variables[MARK]}"] if runtime and MARK in variables else []
    argv = [
        *marked,
        *prefix.argv,
        "env",
        *(f"{name}={value}" for name, value in variables.items()),
        *_PYTHON,
        text,
        *arguments,
    ]
    options = {"load": True, "on_behalf": bool(runtime and not runtime.takes_mpi)}
    return Command(KIND, argv, text, START_S + (runtime.import_s if runtime else 0), options, prefix.obstacle)


def question(inventory: Inventory, launcher: Launcher, node: str, is_inside: bool) -> Command:
    """Return the command that asks. The answer also says which programs of nccl-tests are there."""
    programs = [name for collective in COLLECTIVES for name in names_of(collective, across_nodes=False)]
    variables = inventory.tools.environment if is_inside else {}
    return command(inventory, launcher, node, is_inside, variables, payload.pytorch_question(), programs)
