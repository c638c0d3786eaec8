"""Calls to a node's probe over its one channel: SSH, a Slurm step or a local process."""

import contextlib
import itertools
import json
import secrets
import threading
import time
from concurrent.futures import Future, InvalidStateError, wait
from typing import Any, Protocol

from acceptance.remote import payload
from acceptance.remote.ssh import Channel, Unreachable

# Room for the most output that the probe keeps of one command, with every byte escaped.
MAX_REPLY_BYTES = 512 << 20
_QUIT_WITHIN_S = 12.0


class NodeLost(Exception):
    """The node cannot be reached, or has stopped answering. Nothing is ever sent a second time."""


class ProbeError(Exception):
    """The probe is there, and could not do what was asked."""


class Transport(Protocol):
    """The operations are those that `probe.loop` names, and the public methods of `probe.server.Probe`."""

    @property
    def identity(self) -> dict[str, Any]: ...

    def call(self, operation: str, within_s: float, /, **arguments: Any) -> Any: ...

    def close(self) -> None: ...


class Dials(Protocol):
    def open(self, host: str, command: str) -> Channel: ...


class SshTransport:
    def __init__(self, dialer: Dials, host: str, python: str, silence_s: float) -> None:
        try:
            self._channel: Channel = dialer.open(host, payload.command(python))
        except Unreachable as error:
            raise NodeLost(str(error)) from error
        # Start-up files may print anything, so only lines that carry this are the probe's.
        self._frame = f"acceptance-{secrets.token_hex(8)}:".encode()
        self._silence_s = silence_s
        self._heard = time.monotonic()
        self._has_spoken = False
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[dict[str, Any]]] = {}
        self._ended: Future[str] = Future()
        self._sending = threading.Lock()
        with contextlib.suppress(OSError):  # the reader finds out why
            self._channel.send(payload.probe(self._frame.decode(), silence_s))
        threading.Thread(target=self._read, name=f"probe on {host}", daemon=True).start()

    @property
    def identity(self) -> dict[str, Any]:
        channel = self._channel
        return {
            "host_key": channel.host_key,
            "newly_trusted": channel.newly_trusted,
            "client": channel.client,
        }

    def call(self, operation: str, within_s: float, /, **arguments: Any) -> Any:
        number = next(self._numbers)
        reply = self._waiting[number] = Future()
        deadline = time.monotonic() + within_s + self._silence_s
        self._send({"id": number, "operation": operation, "arguments": arguments})
        awaited: list[Future[Any]] = [reply, self._ended]
        while not wait(awaited, timeout=1.0, return_when="FIRST_COMPLETED").done:
            if time.monotonic() > self._heard + self._silence_s:
                self._give_up(f"the node went silent for {self._silence_s:g} s")
            elif time.monotonic() > deadline:
                self._give_up(f"the probe did not finish `{operation}` within {within_s:g} s")
        del self._waiting[number]
        if not reply.done():
            raise NodeLost(self._ended.result())
        if "error" in reply.result():
            raise ProbeError(reply.result()["error"])
        return reply.result()["result"]

    def close(self) -> None:
        """The probe closes its end only after it has ended every process of ours."""
        self._send({"operation": "quit"})
        wait([self._ended], timeout=_QUIT_WITHIN_S)
        self._give_up("the run has ended")

    def _send(self, message: dict[str, Any]) -> None:
        if self._ended.done():
            return
        try:
            with self._sending:
                self._channel.send(json.dumps(message).encode() + b"\n")
        except OSError:
            wait([self._ended], timeout=1.0)  # the reader may have a better reason
            self._give_up(self._closing_reason())

    def _read(self) -> None:
        pending = bytearray()
        try:
            while chunk := self._channel.receive():
                if self._has_spoken:
                    self._heard = time.monotonic()
                pending += chunk
                if b"\n" in chunk:
                    *lines, pending = pending.split(b"\n")
                    for line in lines:
                        self._take(line)
                if len(pending) > MAX_REPLY_BYTES:
                    raise ValueError("a line without end")
        except (ValueError, LookupError, TypeError) as error:
            self._give_up(f"the probe's reply was garbled ({error})")
        finally:
            self._give_up(self._closing_reason())

    def _take(self, line: bytearray) -> None:
        if not line.startswith(self._frame):
            return
        self._has_spoken, self._heard = True, time.monotonic()
        if not (message := json.loads(line[len(self._frame) :])):
            self._send({})
        elif reply := self._waiting.get(message["id"]):
            reply.set_result(message)

    def _closing_reason(self) -> str:
        said = " ".join(self._channel.diagnostics().split())[-300:]
        if self._has_spoken:
            return f"the connection closed{f': {said}' if said else ''}"
        return f"the probe did not start ({said or 'no output'}); set ssh.python to a Python 3.6 or later"

    def _give_up(self, reason: str) -> None:
        with contextlib.suppress(InvalidStateError):
            self._ended.set_result(reason)
        self._channel.close()
