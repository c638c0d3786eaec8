"""Python's garbage collector, set for a process that is one command of ours."""

import atexit
import gc


def collect_seldom() -> None:
    """Call this before the heavy imports. Scanning what they make, then and at exit, frees nothing."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
