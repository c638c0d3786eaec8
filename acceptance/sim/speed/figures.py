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
    most: float | None
    """It is None for a figure that is only reported."""
    unit: str
    basis: str
    """The measurements that the value comes from."""
    target: str = ""
    """The target in words, where `most` alone does not say it."""

    @property
    def holds(self) -> bool:
        return self.most is None or self.value <= self.most

    @property
    def cells(self) -> list[str]:
        value = self._shown(round(self.value, 3))
        if self.most is None:
            return [self.what, "none", value, "reported", self.basis]
        target = self.target or f"at most {self._shown(self.most)}"
        return [self.what, target, value, "holds" if self.holds else "**missed**", self.basis]

    def _shown(self, number: float) -> str:
        return f"{number:.4g} {self.unit}".strip()


def timed(
    name: str, argv: Sequence[str | Path], source: Path | None = None, status: int = 0
) -> tuple[float, subprocess.CompletedProcess[str]]:
    """Time a new process, which has to end with `status`. It runs in `source`, and imports from there."""
    # Python keeps its bytecode unless told otherwise, and compiling anew is not what an operator waits for.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    if source:
        environment["PYTHONPATH"] = str(source)
    began = time.perf_counter()
    done = subprocess.run(
        argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment, cwd=source
    )
    seconds = time.perf_counter() - began
    if done.returncode != status:
        said = (done.stdout[-1000:] + done.stderr[-1000:]).strip()
        raise Void(f"{name} ended with status {done.returncode}:\n{said}")
    return seconds, done
