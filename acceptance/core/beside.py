"""A long job on another core, while this process goes on with its own work."""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TypeVar, cast

from acceptance.core.signals import sheltered

T = TypeVar("T")

# The helper finds modules where we do, and not in the working folder.
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"


@contextmanager
def beside(job: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Start a job that can be pickled in a new process, and yield a function that returns its outcome.

    The job must be safe to repeat: if the helper fails in any way, that function does the job itself, and
    so raises what the job raises. The helper ends with the block, and with this process.
    """
    command = [sys.executable, "-c", _START, *sys.path]
    with ExitStack() as stack:
        try:
            order = stack.enter_context(tempfile.TemporaryFile())  # a full pipe would hold us up
            pickle.dump((os.getpid(), job), order)
            order.seek(0)
            helper = sheltered(command, stdin=order, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            outcome: Callable[[], T] = partial(_outcome, stack.enter_context(helper), job)
        except OSError:
            outcome = job
        yield outcome


def _outcome(helper: "subprocess.Popen[bytes]", job: Callable[[], T]) -> T:
    answer, _ = helper.communicate()
    return job() if helper.returncode else cast(T, pickle.loads(answer))


def _serve() -> None:
    parent, job = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    pickle.dump(job(), sys.stdout.buffer)


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)
