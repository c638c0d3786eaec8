"""What a speed benchmark returns, and how it times a command."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

ACCEPTANCE = (sys.executable, "-m", "acceptance")


class Void(Exception):
    """The work under the clock went wrong, so its time says nothing."""


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    most: float
    unit: str
    basis: str
    """The measurements that the value comes from."""

    @property
    def holds(self) -> bool:
        return self.value <= self.most

    @property
    def cells(self) -> list[str]:
        target, value = (f"{number:.4g} {self.unit}".strip() for number in (self.most, round(self.value, 3)))
        return [self.what, f"at most {target}", value, "holds" if self.holds else "**missed**", self.basis]


def timed(
    name: str, argv: Sequence[str | Path], source: Path | None = None
) -> tuple[float, subprocess.CompletedProcess[str]]:
    """The wall time of a new process, which has to succeed. With `source`, it runs in and imports from there."""
    # Python keeps its bytecode unless told otherwise, and compiling anew is not what an operator waits for.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    if source:
        environment["PYTHONPATH"] = str(source)
    began = time.perf_counter()
    done = subprocess.run(
        argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment, cwd=source
    )
    seconds = time.perf_counter() - began
    if done.returncode:
        said = (done.stdout[-1000:] + done.stderr[-1000:]).strip()
        raise Void(f"{name} ended with status {done.returncode}:\n{said}")
    return seconds, done
