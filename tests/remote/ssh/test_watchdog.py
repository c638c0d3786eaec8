"""Deadlines that share one thread."""

import threading
import time

from acceptance.remote.ssh.watchdog import Watchdog


def test_a_deadline_is_kept_behind_a_later_one_an_ended_one_and_an_abort_that_hangs():
    watchdog, wrongly, never = Watchdog(), [], threading.Event()
    first, second = threading.Event(), threading.Event()
    with watchdog.watching(time.monotonic() + 3600, lambda: wrongly.append("later")):
        with watchdog.watching(0, lambda: (first.set(), never.wait(60))):
            assert first.wait(30)
        with watchdog._changed, watchdog.watching(0, lambda: wrongly.append("ended")):
            pass
        with watchdog.watching(time.monotonic() + 0.02, second.set):
            assert second.wait(30)
    never.set()
    assert wrongly == []
