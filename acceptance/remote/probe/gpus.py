"""List, watch and sample GPUs through a vendor's reader, which `hardware.gpu_vendor.GpuReader` describes.

This runs as a job of its own, since a call into a sick driver may never return.
"""

import json
import os
import signal
import sys
import time
from typing import Any, Callable, Dict, Iterator, List, Optional

_HARDWARE_THERMAL_SLOWDOWN = 0x40
_LONGEST_LOOK_S = 60
BUSY_PERCENT = 50
PASSING_REASONS = 0x8 | 0x20
"""Clock reasons that a sound GPU can show for a moment, as when it changes its P-state."""
LASTING_LOOKS = 3


def main(reader_source: str, library_source: str, action: str) -> None:
    reader: Dict[str, Any] = {"__name__": "reader"}
    exec(compile(reader_source, "reader.py", "exec"), reader)
    with reader["opened"](library_source) as driver:
        if action == "describe":
            print(json.dumps(driver.describe(), sort_keys=True))
        elif action == "sample":
            request = json.loads(os.environ["ACCEPTANCE_SAMPLING"])
            signal.alarm(request["await_load_s"] + _LONGEST_LOOK_S)
            for line in sample(driver.gpus(), request, _read, _pause):
                print(json.dumps(line, separators=(",", ":")), flush=True)
        while action == "watch":
            print(json.dumps(sorted({pid for gpu in driver.gpus() for pid in gpu.pids() or ()})), flush=True)
            time.sleep(1)


def _pause(seconds: float) -> None:
    """The load ends when the sampler does, so one that is stuck in the driver has to die."""
    signal.alarm(_LONGEST_LOOK_S)
    time.sleep(seconds / float(os.environ.get("ACCEPTANCE_PROBE_CLOCK", "1")))


def sample(
    gpus: List[Any],
    request: Dict[str, Any],
    read: Callable[[str], Optional[str]],
    sleep: Callable[[float], None],
) -> Iterator[Dict[str, Any]]:
    """Take a sample each second, once the load has arrived. Stop early when a GPU is too hot to go on.

    A line goes out at each interval and whenever a clock reason changes, with the files that changed.
    A slowdown that may pass gets a line in each of its first seconds, which shows whether it did.
    """
    deadline = time.monotonic() + request["await_load_s"]
    while time.monotonic() < deadline:
        vitals = [gpu.vitals() for gpu in gpus]
        has_arrived = all((gpu["busy"] or 0) >= BUSY_PERCENT for gpu in vitals)
        if has_arrived or any(_is_too_hot(gpu, request["abort_c"]) for gpu in vitals):
            break
        time.sleep(0.05)
    files: Dict[str, Optional[str]] = {}
    reasons: List[Optional[int]] = []
    changed_at = 0
    for second in range(request["seconds"]):
        vitals = [gpu.vitals() for gpu in gpus]
        too_hot = [n for n, gpu in enumerate(vitals) if _is_too_hot(gpu, request["abort_c"])]
        if reasons != [gpu["reasons"] for gpu in vitals]:
            reasons, changed_at = [gpu["reasons"] for gpu in vitals], second
        wanted_looks = LASTING_LOOKS if any((bits or 0) & PASSING_REASONS for bits in reasons) else 1
        if too_hot or second % request["interval_s"] == 0 or second - changed_at < wanted_looks:
            now = {path: read(path) for path in request["files"]}
            changed = {path: text for path, text in now.items() if text != files.get(path)}
            yield {
                "time": time.time(),
                "second": second,
                "gpus": vitals,
                "files": changed,
                "too_hot": too_hot,
                "slowdown_ns": [gpu.slowdown_ns() for gpu in gpus],
            }
            files = now
        if too_hot:
            return
        if any(gpu["celsius"] is None for gpu in vitals):
            sys.exit("a GPU does not show its temperature, so nothing would stop it from overheating")
        sleep(1)


def _is_too_hot(vitals: Dict[str, Any], abort_c: float) -> bool:
    return bool((vitals["celsius"] or 0) >= abort_c or (vitals["reasons"] or 0) & _HARDWARE_THERMAL_SLOWDOWN)


def _read(path: str) -> Optional[str]:
    try:
        with open(os.environ.get("ACCEPTANCE_PROBE_ROOT", "") + path) as file:
            return file.read().strip()
    except OSError:
        return None
