"""The probe's main loop: one JSON request per line in, one framed JSON reply per line out."""

import contextlib
import json
import os
import signal
import sys
import threading
import time
from typing import Any, Dict

from . import guardian, host

_OF_THE_HOST = ("greeting", "clock", "slow_clock", "read", "locate")


class _Operations:
    """Those of `host`, and of `server.Probe`, which is loaded with all that it needs at its first use."""

    def __init__(self, guard: guardian.Guardian) -> None:
        self.starting = threading.Lock()
        self._guard = guard
        self._loading = threading.Lock()
        self._probe: Any = None

    def __getattr__(self, name: str) -> Any:
        if name in _OF_THE_HOST:
            return getattr(host, name)
        with self._loading:
            self._probe = self._probe or self._load()
        return getattr(self._probe, name)

    def _load(self) -> Any:
        try:
            from .server import Probe
        except Exception as error:  # noqa: BLE001 - half a probe must not go on answering
            print("this Python cannot run the probe: {!r}".format(error), file=sys.stderr, flush=True)
            os._exit(1)
        return Probe(self._guard, self.starting)


class _Line:
    """The channel to the controller."""

    def __init__(self, frame: str) -> None:
        self.heard = time.monotonic()
        self.closed = threading.Event()
        self._frame = frame
        self._sending = threading.Lock()

    def send(self, message: Dict[str, Any]) -> None:
        data = memoryview("\n{}{}\n".format(self._frame, json.dumps(message)).encode())
        with self._sending, contextlib.suppress(OSError):
            while data:
                data = data[os.write(1, data[: 1 << 16]) :]
                # While a long reply drains, no beat can be sent, so the progress has to stand in for one.
                if data:
                    self.heard = time.monotonic()

    def listen(self, operations: _Operations) -> None:
        try:
            for line in sys.stdin.buffer:
                self.heard = time.monotonic()
                request = json.loads(line.decode())
                if request.get("operation") == "quit":
                    break
                if request:
                    threading.Thread(target=self._answer, args=(operations, request), daemon=True).start()
        finally:
            self.closed.set()

    def beat(self, every_s: float) -> None:
        while not self.closed.wait(every_s):
            self.send({})

    def _answer(self, operations: _Operations, request: Dict[str, Any]) -> None:
        self.send({"id": request["id"], **host.reply(operations, request["operation"], request["arguments"])})


def main(frame: str, silence_s: float) -> None:
    guard = guardian.Guardian()
    line = _Line(frame)
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit(1))  # the guardian takes over
    operations = _Operations(guard)
    threading.Thread(target=line.listen, args=(operations,), daemon=True).start()
    threading.Thread(target=line.beat, args=(silence_s / 6,), daemon=True).start()
    while not line.closed.wait(silence_s / 6) and time.monotonic() - line.heard < silence_s:
        pass
    # Held for good: a request that is still under way must not start a tool behind the sweep.
    operations.starting.acquire(timeout=guardian.GRACE_S)
    guard.clean_up()
    os._exit(0)
