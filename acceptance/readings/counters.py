"""Error counters in sysfs, as what was added to them while we watched. We never clear one."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from sys import intern

from acceptance.tools import port_counters

PORT_ERRORS = tuple(port_counters.FULL)
_LOST_CARRIERS = "carrier_down_count"


def patterns_for(hcas: Sequence[str]) -> list[str]:
    """Each read of a restricted function's counters logs a kernel error, so name only the HCAs under test."""
    folders = ("counters", "hw_counters")
    of_ports = (f"/sys/class/infiniband/{hca}/ports/*/{folder}/*" for hca in hcas for folder in folders)
    of_interfaces = (f"/sys/class/infiniband/{hca}/device/net/*/{_LOST_CARRIERS}" for hca in hcas)
    return [*dict.fromkeys([*of_ports, *of_interfaces]), "/sys/devices/system/edac/mc/mc*/?e_count"]


PATTERNS = patterns_for(["*"])


def files_in(text: str) -> dict[str, str]:
    """Parse the probe's answer to `read`: the text of each file, by its path."""
    files = json.loads(text)
    if not isinstance(files, dict) or not set(map(type, files.values())) <= {str}:
        raise ValueError("it is no list of files with their text")
    # Most paths and texts are the same on every node, and a hall would hold each a thousand times.
    return dict(zip(map(intern, files), map(intern, files.values()), strict=True))


@lru_cache(maxsize=256)
def count_in(text: str | None) -> int | None:
    """Read a file that holds one number, or an AER file with its total."""
    match = re.fullmatch(r"(?:.*\bTOTAL_ERR_\w+ )?(\d+)", text or "", re.DOTALL)
    return int(match[1]) if match else None


def growth(before: int, after: int) -> int:
    """A counter that fell has wrapped at 32 bits, if it was near that, or else was reset."""
    if after >= before:
        return after - before
    return after + 2**32 - before if 2**31 <= before < 2**32 else after


class Counters:
    def __init__(self, snapshots: Sequence[Mapping[str, str]]) -> None:
        """There is at least one snapshot, and the oldest comes first."""
        self.latest = snapshots[-1]
        first, last = (_counting(files) for files in (snapshots[-2:][0], self.latest))
        self.lost = sorted(first ^ last)
        """The paths of the counters that only one of the last two snapshots shows."""
        self._added: dict[str, Counter[str]] = {}
        for before, after in pairwise(snapshots):
            for path, text in after.items():
                old, new = count_in(before.get(path)), count_in(text)
                if old is not None and new is not None:
                    folder, name = _counter_at(path)
                    added = self._added.get(folder) or self._added.setdefault(folder, Counter())
                    added[name] = added.get(name, 0) + growth(old, new)

    def of_port(self, hca: str, port: int) -> Counter[str]:
        """Return the growth of each counter that the device has."""
        return self._added.get(f"/sys/class/infiniband/{hca}/ports/{port}/counters", Counter())

    def lost_carriers(self, hca: str, netdev: str | None) -> int | None:
        """Return how often the kernel saw an Ethernet link drop, if it was read before and after."""
        folder = f"/sys/class/infiniband/{hca}/device/net/{netdev}"
        return (
            None
            if f"{folder}/{_LOST_CARRIERS}" in self.lost
            else self._added.get(folder, Counter()).get(_LOST_CARRIERS)
        )

    def lost_by_port(self, hca: str, port: int) -> list[str]:
        folder = f"/sys/class/infiniband/{hca}/ports/{port}/"
        return [path.rpartition("/")[2] for path in self.lost if path.startswith(folder)]

    def saturated(self, hca: str, port: int) -> list[str]:
        """Return the counters that can no longer count, so that no growth means nothing."""
        folder = f"/sys/class/infiniband/{hca}/ports/{port}/counters"
        return [
            name
            for name, full in port_counters.FULL.items()
            if count_in(self.latest.get(f"{folder}/{name}")) == full
        ]

    def added_to(self, name: str) -> dict[str, int]:
        """Return the growth of the counter of that name, by the device that has it."""
        return {
            folder.rpartition("/")[2]: added[name] for folder, added in self._added.items() if name in added
        }


@lru_cache(maxsize=4096)  # so that all nodes share the names
def _counter_at(path: str) -> tuple[str, str]:
    folder, _, name = path.replace("/hw_counters/", "/counters/").rpartition("/")
    return folder, name


def _counting(files: Mapping[str, str]) -> set[str]:
    return {path for path, text in files.items() if text.isdecimal() or count_in(text) is not None}
