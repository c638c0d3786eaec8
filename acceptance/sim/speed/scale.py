"""The hall's run on eight times as many nodes."""

from collections.abc import Iterator
from pathlib import Path

from acceptance.sim.speed import hall
from acceptance.sim.speed.figures import Figure
from acceptance.sim.speed.release import Release

LARGEST = 8 * hall.LARGE
METHOD = (
    "As `hall`, with today's code on both sides. No real InfiniBand subnet holds so many ports, but the"
    " simulated one does, so that the checks of the fabric grow with the rest."
)


def figures(folder: Path, nodes: int = LARGEST) -> Iterator[Figure]:
    release = Release(folder / "release")
    small, large = (hall.measured(release, folder / str(size), size) for size in (nodes // 8, nodes))
    what = f"Store, judge and report, {nodes:,} nodes"
    both = f"{large.seconds:.1f} s over {small.seconds:.1f} s; {large.size}"
    yield Figure(f"{what} over {nodes // 8:,}", large.seconds / small.seconds, 10, "times", both)
    before = f"{small.peak_bytes / 1e9:.2f} GB at {nodes // 8:,}"
    yield Figure(f"{what}: memory", large.peak_bytes / 1e9, 8, "GB", before)
