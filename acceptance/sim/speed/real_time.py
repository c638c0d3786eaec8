"""Whole runs of the command line on a simulated cluster whose clock goes at real time."""

import json
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from ruamel.yaml import YAML

from acceptance.core.estimates import Timings
from acceptance.core.events import TimeExpected
from acceptance.core.evidence import Evidence
from acceptance.readings import collectives, flows, vitals
from acceptance.run.timings import total_s
from acceptance.sim.lab import Lab
from acceptance.sim.model import Spec
from acceptance.sim.speed.figures import ACCEPTANCE, timed
from acceptance.site.inputs import Inputs
from acceptance.stages import nccl_transport
from acceptance.store.database import Store
from acceptance.store.event_log import LogReader, logs_of
from acceptance.store.record import Record

# These sections of the simulator's site files ask for the checks that have come since release 0.1.0.
_LATER_IN_THE_INVENTORY = ("bmc", "order", "scratch")
_LATER_IN_THE_ENVELOPE = ("compute", "server", "nvme")


@dataclass(frozen=True)
class Run:
    wall_s: float
    traffic_s: float
    result: dict[str, Any]
    shown_s: float
    """The total that it showed at its start, which is also the dry run's."""
    guessed_s: float
    """The total that it would have shown with no earlier run in its store."""
    ends_s: list[float]
    """At each of its events, the time so far and the time left that it showed."""


@dataclass(frozen=True)
class Site:
    lab: Lab
    store: Path

    def run(self, plan: str, status: int = 0) -> Run:
        files = ["-i", self.lab.inventory, "-e", self.lab.envelope, "--store", self.store]
        return self.command(["run", *map(str, files), "--plan", plan], status)

    def command(self, arguments: Sequence[str], status: int = 0) -> Run:
        """`arguments` name this site's files and store."""
        bundle, began = Path(mkdtemp(dir=self.store.parent)), time.time()
        wall_s, _ = timed(" ".join(arguments), [*ACCEPTANCE, *arguments, "--out", bundle], status=status)
        with closing(Store(self.store)) as store:
            record = Record(store, store.run("latest"))
            own_s, inputs = traffic_s(record.evidence()), Inputs(store.inputs(record.run.id))
        entries = LogReader(logs_of(self.store)[-1]).entries()
        return Run(
            wall_s,
            own_s,
            json.loads((bundle / "result.json").read_bytes()),
            next(one.event.total_s for one in entries if isinstance(one.event, TimeExpected)),
            total_s(inputs, Timings()),
            [one.time - began + left_s for one in entries if (left_s := one.fields["left_s"])],
        )


@contextmanager
def site(folder: Path, spec: Spec, all_checks: bool = False) -> Iterator[Site]:
    """Without `all_checks`, its files ask for the checks that release 0.1.0 has."""
    with Lab(folder / "cluster").running(spec) as lab:
        if not all_checks:
            _remove(lab.inventory, _LATER_IN_THE_INVENTORY)
            _remove(lab.envelope, _LATER_IN_THE_ENVELOPE)
        yield Site(lab, folder / "acceptance.db")


def traffic_s(evidence: Iterable[Evidence]) -> float:
    """Time that several tools share counts once. It needs nodes whose clocks agree, as simulated ones do."""
    busy_s, reached = 0.0, -math.inf
    for start, end in sorted((e.started, e.started + e.duration_s) for e in evidence if _is_traffic(e)):
        busy_s += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return busy_s


def _is_traffic(evidence: Evidence) -> bool:
    if evidence.kind == flows.KIND:
        return bool(evidence.node == evidence.labels["sender"])
    return evidence.kind in (collectives.KIND, nccl_transport.KIND, vitals.LOAD_KIND)


def _remove(path: Path, keys: Sequence[str]) -> None:
    yaml = YAML()
    content = yaml.load(path)
    for key in keys:
        del content[key]
    yaml.dump(content, path)
