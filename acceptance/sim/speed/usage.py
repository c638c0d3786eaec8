"""The CPU time and memory of all the processes that a benchmark starts, from /proc."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

_PERIOD_S = 0.2


class Usage(NamedTuple):
    at_s: float
    """By the monotonic clock, which all processes share."""
    cpu_s: float
    resident_bytes: int


@contextmanager
def watched() -> Iterator[list[Usage]]:
    """The list fills with the usage of this process's descendants while the block runs."""
    samples, ended = [_now()], threading.Event()

    def watch() -> None:
        while not ended.wait(_PERIOD_S):
            samples.append(_now())

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield samples
    finally:
        ended.set()
        watcher.join()


def cpu_s_at(samples: Sequence[Usage], moments: Sequence[float]) -> list[float]:
    """A process that has ended shows no time, so the sum is kept from falling."""
    spent = np.maximum.accumulate([sample.cpu_s for sample in samples])
    return list(np.interp(moments, [sample.at_s for sample in samples], spent))


def without_simulator_s(marks: Sequence[Sequence[float]], cpu_s: Sequence[float], cores: int) -> float:
    """Return how long the run would have taken if the simulator took no time.

    Each mark is a moment and the simulator's time until then. Between two marks that time is taken off, but
    never so much that the rest of the work would not fit on the cores.
    """
    return sum(
        max(end - start - (simulated := after - before), (spent_after - spent - simulated) / cores)
        for ((start, before), spent), ((end, after), spent_after) in pairwise(zip(marks, cpu_s, strict=True))
    )


def _now() -> Usage:
    children: dict[int, list[tuple[int, list[bytes]]]] = defaultdict(list)
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, IndexError):  # it has just ended
            # These are the fields of proc_pid_stat(5) from the third on.
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            children[int(fields[1])].append((int(pid), fields))
    ticks, pages, parents = 0, 0, [(os.getpid(), b"")]
    for parent, its_stack in parents:
        for child, fields in children[parent]:
            parents.append((child, stack := fields[25]))
            ticks += sum(map(int, fields[11:15]))  # its own, and those of the children that it waited for
            pages += int(fields[21]) if stack != its_stack else 0  # until its exec it shows its parent's
    return Usage(time.monotonic(), ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE"))
