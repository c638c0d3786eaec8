"""Which jobs load a node's rails at the same time, where a job takes no time at all."""

import threading
from collections import defaultdict
from collections.abc import Collection


class RailLoads:
    """A job lasts from when a node is told to expect its ranks until they are ended."""

    def __init__(self) -> None:
        self._news = threading.Condition()
        self._jobs: dict[str, dict[str, Collection[int] | None]] = defaultdict(dict)
        """By node and mark, a job's rails, once it has started."""
        self._met: dict[tuple[str, str], set[int]] = defaultdict(set)

    def expect(self, node: str, mark: str) -> None:
        with self._news:
            self._jobs[node][mark] = None

    def end(self, node: str, mark: str) -> None:
        with self._news:
            self._jobs[node].pop(mark, None)
            self._news.notify_all()

    def load(self, node: str, mark: str, rails: Collection[int]) -> None:
        with self._news:
            (jobs := self._jobs[node])[mark] = rails
            for other in jobs:
                self._met[node, other].update(*filter(None, jobs.values()))
            self._news.notify_all()

    def beside(self, node: str, mark: str) -> set[int]:
        """Wait for every job that is expected, and return the rails that were loaded while this one was."""
        with self._news:
            self._news.wait_for(lambda: None not in self._jobs[node].values())
            return set(self._met[node, mark])
