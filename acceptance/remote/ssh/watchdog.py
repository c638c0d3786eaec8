"""One thread for all deadlines. Each message to a node has one, and a timer each would cost a thread each."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Watchdog:
    def __init__(self) -> None:
        self._watched: dict[object, tuple[float, Callable[[], None]]] = {}
        self._changed = threading.Condition()
        self._wakes_at = math.inf
        self._thread: threading.Thread | None = None

    @contextmanager
    def watching(self, end: float, abort: Callable[[], None]) -> Iterator[None]:
        """Call `abort` if the block is still running at `end`, a time of `time.monotonic`."""
        block = object()
        try:
            with self._changed:
                if not (self._thread and self._thread.is_alive()):
                    self._thread = threading.Thread(target=self._watch, name="ssh-deadlines", daemon=True)
                    self._thread.start()
                self._watched[block] = end, abort
                if end < self._wakes_at:
                    self._wakes_at = end
                    self._changed.notify()
            yield
        finally:
            with self._changed:
                self._watched.pop(block, None)

    def _watch(self) -> None:
        with self._changed:
            while True:
                now = time.monotonic()
                if now >= self._wakes_at:
                    for block, (end, abort) in list(self._watched.items()):
                        if end <= now and _has_started(abort):
                            del self._watched[block]
                    # One that got no thread is tried again soon.
                    ends = (end if end > now else now + 0.1 for end, _ in self._watched.values())
                    self._wakes_at = min(ends, default=math.inf)
                self._changed.wait(min(self._wakes_at - now, threading.TIMEOUT_MAX))


def _has_started(abort: Callable[[], None]) -> bool:
    """Closing a channel can take seconds, which must not delay another's deadline."""
    try:
        threading.Thread(target=abort, name="ssh-abort", daemon=True).start()
    except RuntimeError:
        return False
    return True
