"""How long `quick`, `revalidate` and the retest of a cable take, and how well each foresaw that."""

import shlex
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from acceptance.sim.model import Spec
from acceptance.sim.speed.figures import Figure, Void
from acceptance.sim.speed.real_time import Run, site
from acceptance.sim.speed.release import Release

NODES = 8
METHOD = (
    f"Each time is that of one `acceptance run` process, from its start to its exit, on {NODES} simulated"
    " nodes over SSH with their clock at real time. On one cluster, with the checks of release 0.1.0,"
    " `revalidate` finds a slow port. The port is repaired and retested by the command in that result, and"
    " then `quick` and `revalidate` are timed. The retest's load is its traffic's own time. A second cluster"
    " has every check, and no earlier run. The release runs on clusters of its own at the same time, since"
    " all these runs mostly wait. An estimate's error is the worst of the total shown at the start and, at"
    " every event, the time so far plus the time left."
)

_NODE, _RAIL = "node03", 2
_MOST_ERROR_PERCENT = 15
_APART_S = 10  # the first seconds of a run are its busiest
_IN_THE_RELEASE = f"""
import sys
from pathlib import Path
from acceptance.sim.lab import Lab
from acceptance.sim.model import Spec
from acceptance.sim.speed.figures import ACCEPTANCE, timed

folder, plan = Path(sys.argv[1]), sys.argv[2]
with Lab(folder / "cluster").running(Spec({NODES}, clock_speed=1)) as lab:
    files = ["-i", lab.inventory, "-e", lab.envelope, "--store", folder / "db", "--out", folder / "bundle"]
    print(timed("the run", [*ACCEPTANCE, "run", *files, "--plan", plan])[0])
"""


def figures(folder: Path) -> Iterator[Figure]:
    spec = Spec(NODES, clock_speed=1)
    with ThreadPoolExecutor(3) as pool:
        repaired = pool.submit(after_a_repair, folder / "repaired", spec)
        released = {}
        for plan in ("revalidate", "quick"):
            time.sleep(_APART_S)
            released[plan] = pool.submit(_in_the_release, folder / plan, plan)
        whole = pool.submit(_with_all_checks, folder / "whole", spec)  # it waits for a free worker
    runs, first = repaired.result(), whole.result()
    quick, revalidate, retest = runs["quick"], runs["revalidate"], runs["the retest"]
    yield Figure(f"`quick`, {NODES} nodes, in real time", quick.wall_s, 90, "s", _beside(released["quick"]))
    what = f"`revalidate`, {NODES} nodes"
    beyond_s = revalidate.wall_s - revalidate.traffic_s
    basis = f"{beyond_s:.0f} s beyond its traffic; {_beside(released['revalidate'])}"
    yield Figure(f"{what}, the release's checks", revalidate.wall_s, 230, "s", basis)
    yield Figure(
        f"{what}, all checks", first.wall_s, None, "s", "also compute, order, BMCs, memory and disks"
    )
    ports = {(one["node"], one["rail"]) for one in retest.result["distributions"]}
    nodes, rails = ({port[place] for port in ports} - {None} for place in (0, 1))
    basis = f"nodes: {len(nodes)}, rails: {len(rails)}; {retest.wall_s:.0f} s in all"
    yield Figure("Retest of one repaired cable, its load", retest.traffic_s, 60, "s", basis)
    yield estimate(
        "after an earlier run", {name: [run.shown_s, *run.ends_s] for name, run in runs.items()}, runs
    )
    runs["all checks"] = first
    yield estimate("in a cluster's first run", {name: [run.guessed_s] for name, run in runs.items()}, runs)


def after_a_repair(folder: Path, spec: Spec) -> dict[str, Run]:
    with site(folder, spec._replace(faults=(f"slow-port:{_NODE}/rail{_RAIL}:20",))) as cluster:
        causes = cluster.run("revalidate", status=1).result["causes"]
        if [(cause["node"], cause["rail"]) for cause in causes] != [(_NODE, _RAIL)]:
            raise Void(f"one slow port gave the causes {[cause['id'] for cause in causes]}")
        cluster.lab.repair(f"{_NODE}/rail{_RAIL}")
        retest = cluster.command(shlex.split(causes[0]["retest"])[1:])
        if not any(one["node"] == _NODE and one["state"] == "fit" for one in retest.result["service"]):
            raise Void(f"the retest did not call {_NODE} fit")
        return {"the retest": retest, "quick": cluster.run("quick"), "revalidate": cluster.run("revalidate")}


def estimate(when: str, shown_s: dict[str, Sequence[float]], runs: dict[str, Run]) -> Figure:
    """`shown_s` has each total that a run showed, by the run's name."""
    worst = {name: max(shown_s[name], key=lambda s: abs(s - run.wall_s)) for name, run in runs.items()}
    error = max(abs(worst[name] / run.wall_s - 1) for name, run in runs.items())
    basis = "; ".join(f"{name}: {worst[name]:.0f} s for {run.wall_s:.0f} s" for name, run in runs.items())
    return Figure(f"Error of the estimate, {when}", 100 * error, _MOST_ERROR_PERCENT, "%", basis)


def _with_all_checks(folder: Path, spec: Spec) -> Run:
    with site(folder, spec, all_checks=True) as cluster:
        return cluster.run("revalidate")


def _in_the_release(folder: Path, plan: str) -> float:
    _, done = Release(folder / "source").compiled().python("the release", "-c", _IN_THE_RELEASE, folder, plan)
    return float(done.stdout)


def _beside(released: Future[float]) -> str:
    """These targets are in seconds, so they can be judged without the release."""
    try:
        return f"the release took {released.result():.0f} s"
    except Void as reason:
        return f"the release was not measured: {' '.join(str(reason).split())}"
