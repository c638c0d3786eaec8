"""How a launcher's command is run, once it has been built."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from acceptance.core.evidence import Evidence
from acceptance.remote.node import RemoteNode


@dataclass(frozen=True)
class Terms:
    kind: str
    """Of the evidence."""
    work_s: float
    mark: str
    """Every process of the job that has this in its environment is ended afterwards."""
    until: threading.Event | None = None
    """For a job that has no end of its own."""
    hear: Callable[[str], bool] | None = None
    """This is given such a job's lines as they come, at least until it returns True."""


Start = Callable[[Sequence[RemoteNode], Sequence[str], Terms], Evidence]
"""Runs the command to its end, for a job on these nodes."""


def on_the_first(nodes: Sequence[RemoteNode], argv: Sequence[str], terms: Terms) -> Evidence:
    """The command reaches the other nodes by itself."""
    if terms.until:
        return nodes[0].hold(terms.kind, argv, terms.work_s, terms.until, terms.hear, load=True)
    return nodes[0].run(terms.kind, argv, terms.work_s, load=True)
