"""Store, judge and report for a whole hall. Each run gets a new process, so that its memory is its own."""

import gc
import json
import os
import resource
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from acceptance.core.progress import Progress
from acceptance.remote.transport import Transport
from acceptance.report.delivery import Delivery
from acceptance.run import session
from acceptance.sim import site
from acceptance.sim.inprocess import InProcessCluster
from acceptance.sim.model import Spec
from acceptance.sim.speed import usage
from acceptance.sim.speed.figures import Figure, Void, timed
from acceptance.sim.speed.release import Release
from acceptance.site.inputs import Inputs
from acceptance.store.database import Store

SMALL, LARGE = 128, 1280
METHOD = (
    "A whole run on healthy nodes of 8 rails, with the simulator in the same process. Both sides get the"
    " release's inventory, envelope and `revalidate` plan, which leave out the later checks of compute, the"
    " order, BMCs and scratch space."
    " The clock runs from reading the inventory to the bundle's checksums. So it"
    " counts the threads and commands of measuring, all parsing, the store on disk, every check, the report,"
    " every export but the optional PDF, and each evidence file. The CPU time within the simulator's calls is"
    " taken off, but in no half second so much that the other work of all processes would not fit on the"
    " cores. A simulated node answers at once, so fewer threads are started than for real ones. Memory is the"
    " peak of all processes together, with the simulator's in it."
)

_MARK_EVERY_S = 0.5
_WRITE_SITE = """
import pathlib, sys
from acceptance.sim import model, site
folder = pathlib.Path(sys.argv[1])
(folder / "inventory.yaml").write_text(site.inventory_of(model.Model(model.Spec(int(sys.argv[2])))))
(folder / "envelope.yaml").write_text(site.ENVELOPE)
(folder / "plan.yaml").write_bytes(pathlib.Path("acceptance/inventory/plans/revalidate.yaml").read_bytes())
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    simulator_s: float
    peak_bytes: int
    verdict: str
    findings: int
    commands: int
    marks: list[tuple[float, float]] = field(default_factory=list)
    """From the start to the end: a moment of the monotonic clock, and the simulator's time until then."""
    cpu_s: float = 0.0
    """Of all processes, without the simulator's."""

    @property
    def size(self) -> str:
        return f"{self.commands:,} commands, {self.findings:,} findings"


def figures(folder: Path, nodes: int = LARGE) -> Iterator[Figure]:
    release = Release(folder / "release").compiled()
    (place := folder / "released").mkdir()
    _, done = release.python(f"the release's run on {nodes} nodes", "-m", __name__, place, str(nodes))
    theirs, ours = _passed(done.stdout, nodes), measured(release, folder / "ours", nodes)
    what = f"Store, judge and report, {nodes:,} nodes"
    both = f"{ours.seconds:.1f} s ({ours.cpu_s:.0f} s of CPU) for {ours.size}"
    both += f"; the release {theirs.seconds:.1f} s for {theirs.size}"
    yield Figure(f"{what}, over the release", ours.seconds / theirs.seconds, 1 / 3, "times", both)
    before = f"the release {theirs.peak_bytes / 1e9:.2f} GB"
    yield Figure(f"{what}: memory", ours.peak_bytes / 1e9, 1, "GB", before)


def measured(release: Release, folder: Path, nodes: int) -> Cost:
    """Return the cost of today's code on the release's site, with all its processes counted."""
    folder.mkdir()
    release.python("writing the release's site files", "-c", _WRITE_SITE, folder, str(nodes))
    with usage.watched() as samples:
        _, done = timed(f"the run on {nodes} nodes", [sys.executable, "-m", __name__, folder, str(nodes)])
    cost = _passed(done.stdout, nodes)
    cpu_s = usage.cpu_s_at(samples, [moment for moment, _ in cost.marks])
    return replace(
        cost,
        seconds=usage.without_simulator_s(cost.marks, cpu_s, len(os.sched_getaffinity(0))),
        peak_bytes=max(cost.peak_bytes, *(sample.resident_bytes for sample in samples)),
        cpu_s=cpu_s[-1] - cpu_s[0] - cost.simulator_s,
    )


def cost_of(folder: Path, nodes: int) -> Cost:
    """Return the cost to this process alone. A folder that has no site files gets today's."""
    cluster = InProcessCluster(Spec(nodes))
    inventory, envelope, plan = (folder / f"{name}.yaml" for name in ("inventory", "envelope", "plan"))
    if not inventory.exists():
        inventory.write_text(site.inventory_of(cluster.model))
        envelope.write_text(site.ENVELOPE)
    with closing(_Meter()) as meter, closing(Store(folder / "acceptance.db", create=True)) as store:
        inputs = Inputs.gather(inventory, str(envelope), str(plan) if plan.exists() else "revalidate")
        inputs, record = session.begin(store, inputs)
        with session.live(
            inputs, record, lambda node: _Metered(cluster.connect(node), meter), Progress(), force=False
        ) as run:
            session.run_suites(run)
        meter.mark()
        result = session.conclude(run, Delivery(folder / "bundle"), Progress()).typed
        meter.mark()
        (began, _), (ended, simulator_s) = meter.marks[0], meter.marks[-1]
        return Cost(
            ended - began - simulator_s,
            simulator_s,
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
            result.verdict,
            len(result.findings),
            record.last_id(),
            meter.marks,
        )


def _passed(printed: str, nodes: int) -> Cost:
    if (cost := Cost(**json.loads(printed))).verdict != "pass":
        raise Void(f"the verdict on {nodes} healthy nodes was {cost.verdict}")
    return cost


class _Meter:
    """The simulator's CPU time. Its calls hold the interpreter's lock, so no second is taken off twice."""

    def __init__(self) -> None:
        self.marks = [(time.monotonic(), 0.0)]
        self._spent_s = 0.0
        self._since: dict[int, float] = {}  # by each thread that is within a call
        gc.callbacks.append(self._collecting)

    def __enter__(self) -> None:
        self._since[threading.get_ident()] = time.thread_time()

    def __exit__(self, *_: object) -> None:
        took_s = time.thread_time() - self._since.pop(threading.get_ident())
        self._spent_s += took_s
        if time.monotonic() > self.marks[-1][0] + _MARK_EVERY_S:
            self.mark()

    def mark(self) -> None:
        self.marks.append((time.monotonic(), self._spent_s))

    def close(self) -> None:
        gc.callbacks.remove(self._collecting)

    def _collecting(self, phase: str, _: object) -> None:
        """The collector goes through the harness's objects, whoever set it off."""
        if (thread := threading.get_ident()) in self._since:
            self._since[thread] += time.thread_time() * (-1 if phase == "start" else 1)


class _Metered:
    def __init__(self, transport: Transport, meter: _Meter) -> None:
        self.identity, self.close = transport.identity, transport.close
        self._transport, self._meter = transport, meter

    def call(self, operation: str, within_s: float, /, **arguments: Any) -> Any:
        with self._meter:
            return self._transport.call(operation, within_s, **arguments)


if __name__ == "__main__":
    print(json.dumps(vars(cost_of(Path(sys.argv[1]), int(sys.argv[2])))))
