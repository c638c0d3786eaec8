"""The controller's own memory."""

import ctypes
from contextlib import suppress


def return_freed_memory() -> None:
    """glibc keeps freed memory in heaps of its own, where Python's small objects cannot use it."""
    with suppress(AttributeError):  # other C libraries have no such call
        ctypes.CDLL(None).malloc_trim(0)
