"""What a run adds to the time that its traffic needs."""

from collections.abc import Iterator
from pathlib import Path

from acceptance.sim.model import Spec
from acceptance.sim.speed.figures import Figure
from acceptance.sim.speed.real_time import site

NODES = 32
METHOD = (
    f"Wall time is that of one `acceptance run --plan revalidate` process, from its start to its exit, on"
    f" {NODES} healthy simulated nodes over SSH with their clock at real time, and with the checks of release"
    " 0.1.0. The traffic's own time is the time during which at least one perftest client, nccl-tests job or"
    " GPU load is running on any node, by the stored start and duration of each. A tool's own start-up is"
    " thus traffic, and a perftest server that waits for its client is not. The simulated nodes share the"
    " controller's cores."
)

_MOST_TIMES, _MOST_BEYOND_S = 1.10, 25.0


def figures(folder: Path) -> Iterator[Figure]:
    with site(folder, Spec(NODES, clock_speed=1)) as cluster:
        run = cluster.run("revalidate")
    yield figure(run.wall_s, run.traffic_s)


def figure(wall_s: float, traffic_s: float) -> Figure:
    return Figure(
        f"Wall time over the traffic's own time, {NODES} nodes",
        wall_s / traffic_s,
        max(_MOST_TIMES, (traffic_s + _MOST_BEYOND_S) / traffic_s),
        "times",
        f"{wall_s:.1f} s over {traffic_s:.1f} s, so {wall_s - traffic_s:.1f} s beyond it",
        target=f"at most {_MOST_TIMES:.2f} times, or {_MOST_BEYOND_S:.0f} s beyond it",
    )
