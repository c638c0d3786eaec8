"""What both SSH clients promise: a byte stream to one command, or the reason why there is none."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from acceptance.remote.ssh.watchdog import Watchdog

CHUNK_BYTES = 65536
TAIL_BYTES = 8192

_WATCHDOG = Watchdog()


class Unreachable(Exception):
    """No command could be started on a host. The message is one line: the reason, then the fix."""


class Channel(Protocol):
    """The standard input and output of one remote command."""

    host_key: str
    """The key that was verified, as `ssh-ed25519 SHA256:...`. Empty if Kerberos vouched for the host."""
    newly_trusted: bool
    """The key was unknown, and accepted under `trust_new_keys`."""
    client: str
    """`paramiko` or `openssh`."""

    def send(self, data: bytes) -> None:
        """Send all of `data` or raise OSError. A missed deadline closes the channel."""

    def receive(self) -> bytes:
        """Wait for output. Empty at the end of the stream, and once any thread has called `close`."""

    def diagnostics(self) -> str:
        """The last of what the command and the client wrote to standard error."""

    def close(self) -> None:
        """End the connection and its local processes. Any thread may call this, any number of times."""


class Deadline:
    """The time that is left for a job of several steps."""

    def __init__(self, allowed_s: float) -> None:
        self.allowed_s = allowed_s
        self._end = time.monotonic() + allowed_s

    @property
    def left_s(self) -> float:
        return max(0.0, self._end - time.monotonic())

    @property
    def passed(self) -> bool:
        return self.left_s == 0

    @contextmanager
    def paused(self) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self._end += time.monotonic() - start

    @contextmanager
    def enforced_by(self, abort: Callable[[], None]) -> Iterator[None]:
        """Call `abort` if the deadline passes in the block, for calls that take no timeout of their own."""
        with _WATCHDOG.watching(self._end, abort):
            yield


class Sender:
    """Sends whole messages, one thread at a time, under a deadline."""

    def __init__(self, sendall: Callable[[bytes], None], close: Callable[[], None], timeout_s: float) -> None:
        self._sendall = sendall
        self._close = close
        self._timeout_s = timeout_s
        self._lock = threading.Lock()

    def send(self, data: bytes) -> None:
        deadline = Deadline(self._timeout_s)
        try:
            # Half a message would garble all that follows, so being late ends the stream.
            with deadline.enforced_by(self._close), self._lock:
                self._sendall(data)
        except OSError as error:
            if deadline.passed:
                raise TimeoutError(f"the node took no input for {self._timeout_s:g} s") from error
            raise


class Tail:
    """The last bytes of a stream. One thread appends and any may read."""

    def __init__(self) -> None:
        self._data = b""

    def append(self, data: bytes) -> None:
        self._data = (self._data + data)[-TAIL_BYTES:]

    def __str__(self) -> str:
        return self._data.decode(errors="replace").replace("\r\n", "\n").strip()
