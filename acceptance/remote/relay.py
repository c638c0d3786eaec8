"""Run mpirun where nodes cannot log in to each other.

mpirun is given `echo` in place of ssh, so it prints the command of each node's daemon. The controller reads
that through the first node's probe, and runs it through the other node's. Nothing new listens anywhere.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial

from acceptance.core.evidence import Evidence
from acceptance.remote.fleet import in_background
from acceptance.remote.node import Listener, RemoteNode
from acceptance.remote.probe.guardian import GRACE_S, MARK
from acceptance.remote.probe.pod import shell_beside
from acceptance.remote.starting import Terms
from acceptance.tools import mpirun

_LOOK_EVERY_S = 0.5
_WHILE_STARTING_S = 0.05
# mpirun's own account of a failure is the better one, where it has noticed.
_TO_NOTICE_S = 3.0
# Open MPI leaves its session folder behind when it is killed, or fails early.
_AS_LOAD = {"load": True, "own_tmpdir": True}


def run(
    mpiruns: Mapping[str, str], nodes: Sequence[RemoteNode], argv: Sequence[str], terms: Terms
) -> Evidence:
    """`mpiruns` has the path of each node's own, under the address by which the command names the node."""
    head = nodes[0]
    deadline_s = terms.work_s + head.patience_s * (3 if terms.until else 1)
    job = head.begin(terms.kind, argv, terms.work_s, deadline_s=deadline_s, **_AS_LOAD)
    if isinstance(job, Evidence):
        return replace(job, stdout=mpirun.without_requests(job.stdout))
    daemons = _Daemons(mpiruns, nodes, terms.mark, deadline_s)
    trouble = _attend(head, job, daemons, terms)
    done = head.finish(job, _TO_NOTICE_S if trouble else 0)
    daemons.settle()
    if trouble and done.ending == "stopped":  # which would otherwise say that it lasted as planned
        stderr = f"{done.stderr}\n{trouble}"
        done = replace(done, ending="exited", exit_status=done.exit_status or None, stderr=stderr)
    return replace(done, stdout=mpirun.without_requests(done.stdout))


class _Daemons:
    """Each node gets one at most, and only the nodes of this job get any."""

    def __init__(
        self, mpiruns: Mapping[str, str], nodes: Sequence[RemoteNode], mark: str, work_s: float
    ) -> None:
        self._mpiruns = mpiruns
        self._unasked = dict(zip(mpiruns, nodes, strict=True))
        self._head = next(iter(mpiruns))
        self._mark = mark
        self._work_s = work_s
        self._running: list[Future[Evidence]] = []

    @property
    def are_awaited(self) -> bool:
        """mpirun is its own node's daemon. No rank starts until all are up, so none can ask for one."""
        return bool(self._unasked.keys() - {self._head})

    def start(self, request: mpirun.Request) -> bool:
        if not (node := self._unasked.pop(request.address, None)):
            return False
        # In a pod, Open MPI may be the image's while the probe is the node's, or the reverse.
        shell = shell_beside(self._mpiruns[request.address]) or request.shell
        argv = ["env", f"{MARK}={self._mark}", shell, "-c", request.command]
        self._running.append(in_background(partial(node.run, "daemon", argv, self._work_s, **_AS_LOAD)))
        return True

    def ended(self) -> list[Evidence]:
        return [daemon.result() for daemon in self._running if daemon.done()]

    def settle(self) -> None:
        """A daemon that has lost its mpirun exits by itself. The job's mark ends one that does not."""
        wait(self._running, GRACE_S)


def _attend(head: RemoteNode, job: Listener, daemons: _Daemons, terms: Terms) -> str | None:
    """Start daemons, and return when the job is to end, with the reason if that is a failure.

    To mpirun each login has succeeded, so it would wait for ever on a daemon that did not start.
    """
    offset = 0
    while True:
        ended = daemons.ended()
        if failed := next((daemon for daemon in ended if not daemon.succeeded), None):
            return _account_of(failed)
        if terms.until and terms.until.is_set():
            return None
        # Daemons end a little before their mpirun does.
        within_s = head.patience_s if ended else _WHILE_STARTING_S if daemons.are_awaited else _LOOK_EVERY_S
        seen = head.follow(job, offset if daemons.are_awaited or terms.hear else None, within_s)
        if not seen:
            return f"the probe on {head.name} lost track of mpirun"
        if seen.is_over:
            return None
        if ended:
            return _account_of(ended[0])
        offset = seen.offset
        if terms.hear:
            terms.hear(seen.lines)
        for request in mpirun.requests(seen.lines) if daemons.are_awaited else ():
            if not daemons.start(request):
                return f"mpirun asked for a daemon on {request.address:.60}, where this job needs none"


def _account_of(daemon: Evidence) -> str:
    said = mpirun.complaint(daemon.stderr) or daemon.last_words
    status = "" if daemon.exit_status is None else f", with status {daemon.exit_status}"
    return f"Open MPI's daemon on {daemon.node} ended before its job did{status}: {said}"
