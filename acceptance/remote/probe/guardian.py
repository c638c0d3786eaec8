"""Nothing left behind: a second process that cleans up once the probe is gone, however it went.

Processes are ours by their process group, or by a mark in their environment. The mark also finds
those that left the group, and the ranks that an `mpirun` on another node started here. A job's mark
is `PROBE.JOB`, and answers to `PROBE` as well.
"""

import contextlib
import json
import os
import signal
import time
from typing import Dict, Iterable, List, Optional, Sequence, Set

MARK = "ACCEPTANCE_MARK"
# mpirun takes 2 s to end its ranks, or 4 s if they resist, and only then removes its files.
GRACE_S = 6.0
_MPI_DAEMONS = ("orted", "prted")


def marks_of(pid: int) -> Set[str]:
    prefix = (MARK + "=").encode()
    try:
        with open("/proc/{}/environ".format(pid), "rb", buffering=0) as file:
            environment = file.read()
    except OSError:
        return set()
    if prefix not in environment:
        return set()
    entries = environment.split(b"\0")
    marks = {entry[len(prefix) :].decode("ascii", "replace") for entry in entries if entry.startswith(prefix)}
    return marks | {mark.partition(".")[0] for mark in marks}


def all_pids() -> List[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def signal_group(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except OSError:
        return False
    return True


def kill_marked(mark: str, among: Iterable[int]) -> None:
    for pid in among:
        if mark in marks_of(pid):
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)


def sweep(marks: Set[str], groups: Sequence[int] = ()) -> None:
    """Ask first: mpirun takes its ranks on other nodes with it only when it is given the time."""
    deadline = time.monotonic() + GRACE_S
    marked = [pid for pid in all_pids() if marks & marks_of(pid)] if marks else []
    if not marked and not groups:
        return
    # The daemon that started a rank has no mark, and waits for minutes if its mpirun has gone silent.
    daemons = set(map(_mpi_daemon_above, marked))
    number = signal.SIGTERM
    while _signal_all(marks, groups, daemons, number) and number != signal.SIGKILL:
        while time.monotonic() < deadline and _signal_all(marks, groups, daemons, 0):
            time.sleep(0.05)
        number = signal.SIGKILL


def _mpi_daemon_above(pid: int) -> Optional[int]:
    parent = int(_status(pid).get("PPid", 0))
    return parent if _is_mpi_daemon(parent) else None


def _is_mpi_daemon(pid: int) -> bool:
    status = _status(pid)
    return status.get("Name") in _MPI_DAEMONS and not status["State"].startswith("Z")


def _status(pid: int) -> Dict[str, str]:
    with contextlib.suppress(OSError), open("/proc/{}/status".format(pid), errors="replace") as lines:
        return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    return {}


def _signal_all(marks: Set[str], groups: Iterable[int], daemons: Set[Optional[int]], number: int) -> bool:
    alive = [group for group in groups if signal_group(group, number)]
    signalled = set(alive)
    for pid in all_pids():
        if marks & marks_of(pid) or (pid in daemons and _is_mpi_daemon(pid)):
            with contextlib.suppress(OSError):
                # mpirun takes a second signal as an order to quit on the spot.
                if os.getpgid(pid) not in signalled:
                    os.kill(pid, number)
                alive.append(pid)
    return bool(alive)


class Guardian:
    """Must be made before any thread, since it forks."""

    def __init__(self) -> None:
        reading, self._writing = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                os.close(self._writing)
                _guard(reading)
            finally:
                os._exit(0)
        os.close(reading)

    def hold(self, kind: str, name: str) -> None:
        """A group is held by its leader, and is named by its job's mark."""
        self._tell(["hold", kind, name])

    def release(self, kind: str, name: str) -> None:
        self._tell(["release", kind, name])

    def clean_up(self) -> None:
        self._tell(["end", "", ""])
        os.waitpid(self._pid, 0)

    def _tell(self, message: List[str]) -> None:
        os.write(self._writing, json.dumps([*message, os.getpid()]).encode() + b"\n")


def _guard(reading: int) -> None:
    os.setsid()
    null = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(null, stream)
    # A signal that is meant for the probe may well reach both. This process ends by itself right after.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    held: Dict[str, Dict[str, int]] = {"mark": {}, "group": {}, "folder": {}}
    for line in os.fdopen(reading):
        action, kind, name, sender = json.loads(line)
        if action == "end":
            break
        if action == "hold":
            held[kind][name] = sender
        else:
            held[kind].pop(name, None)
    sweep(set(held["mark"]), list(held["group"].values()))
    for folder in held["folder"]:
        import shutil  # after the sweep, which must not depend on it

        shutil.rmtree(folder, ignore_errors=True)
