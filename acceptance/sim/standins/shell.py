"""What a stand-in sees of its surroundings. Each of the simulator's two fronts supplies its own."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from acceptance.sim.live import Live
from acceptance.sim.model import Hca, Model

if TYPE_CHECKING:
    from acceptance.sim.flows import Flow

Greeting = dict[str, Any]


class Exit(Exception):
    def __init__(self, status: int, complaint: str = "") -> None:
        super().__init__(complaint)
        self.status = status


class RetriesExceeded(Exception):
    def __init__(self, source: tuple[str, int], sink: tuple[str, int]) -> None:
        self.source, self.sink = source, sink


class Traffic(ABC):
    @abstractmethod
    def run_for(self, seconds: float) -> tuple[float, float]:
        """The seconds since the last call, and those that the data sent in them would have taken undisturbed.

        Raises RetriesExceeded as soon as an outage has lasted too long.
        """

    @abstractmethod
    def close(self) -> None: ...


class Shell(ABC):
    def __init__(self, model: Model, node: str, environment: dict[str, str]) -> None:
        self.model = model
        self.node = node
        self.environment = environment
        self.is_contained = False

    def visible_hcas(self, node: str | None = None) -> list[Hca]:
        is_hidden = self.is_contained and self.model.fault("container-view", node or self.node)
        return [] if is_hidden else self.model.hcas(node or self.node)

    def start_traffic(self, flow: "Flow") -> Traffic | None:
        """None where the clock is too fast for a fault to come or go while a tool runs."""
        return None

    def load_rails(self, node: str, mark: str, rails: Collection[int]) -> None:
        """Load them on that node until the job with that mark ends."""
        return

    def rails_beside(self, node: str, mark: str) -> set[int]:
        """Return the node's rails that are loaded while that job runs."""
        return set()

    def trunk_bytes(self) -> dict[str, int]:
        """What such traffic has sent from each switch port."""
        return {}

    def link_back_at(self) -> float | None:
        """For `Live.enable`."""
        return None

    @abstractmethod
    def changing(self) -> AbstractContextManager[Live]:
        """One tool at a time. Afterwards `model` has the change."""

    @abstractmethod
    def load_gpus(self) -> None:
        """Until this tool ends."""

    @abstractmethod
    def are_gpus_loaded(self) -> bool: ...

    @abstractmethod
    def count(self, node: str, path: str, amount: int) -> None:
        """Add to a counter in that node's sysfs."""

    @abstractmethod
    def print(self, text: str, end: str = "\n") -> None: ...

    @abstractmethod
    def complain(self, text: str) -> None: ...

    @abstractmethod
    def flush(self) -> None: ...

    @abstractmethod
    def sleep(self, seconds: float) -> None:
        """On the node's clock."""

    @abstractmethod
    def hang(self) -> None: ...

    @abstractmethod
    def tally(self, name: str, more: int) -> int:
        """Add to a count that all nodes share, and return it."""

    def attempt(self, what: str) -> int:
        """How often this node has done that before, so that each attempt has fresh and repeatable noise."""
        return self.tally(f"{self.node}-{what}", 1) - 1

    @abstractmethod
    def write_file(self, path: str, text: str) -> None: ...

    @abstractmethod
    def leave_note(self, name: str, content: Any) -> None:
        """For another node's part of the same job. The name starts with the job's mark and a dot."""

    @abstractmethod
    def take_note(self, name: str) -> Any:
        """Wait until it has been left, or the job's ranks are ended."""

    @abstractmethod
    def accept(self, port: int, greeting: Greeting) -> Greeting:
        """Wait for one client and swap greetings. Raises OSError if the port is taken."""

    @abstractmethod
    def connect(self, address: str, port: int, greeting: Greeting) -> Greeting:
        """Raises OSError if nobody listens."""

    @abstractmethod
    def await_hangup(self) -> None: ...
