"""Bring the programs to each node in the course of its survey, and say what stood in the way."""

import json
import os
import secrets
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from acceptance.core.errors import InputError
from acceptance.core.evidence import Evidence
from acceptance.core.wording import listed
from acceptance.measure.bringing.programs import MEASURING, MPI, other_name
from acceptance.measure.bringing.sources import FromFolder, FromImage, Offer, Source, Unfit, Visit
from acceptance.readings import brought
from acceptance.readings.nodes import BROUGHT
from acceptance.remote.node import RemoteNode
from acceptance.remote.probe.brought import TEMPORARY
from acceptance.site.hosts import fold
from acceptance.site.inputs import Inputs
from acceptance.site.inventory import Inventory

_SHOWN = 5


@contextmanager
def bringer_of(inputs: Inputs) -> Iterator["Bringer | None"]:
    """This reads and packs the folder, so it raises `InputError` before any node is asked."""
    inventory = inputs.design.inventory
    if inventory.tools.container:
        yield Bringer(FromImage(inputs, inventory.tools.container), inventory)
    elif inventory.tools.folder:
        with closing(FromFolder(inputs)) as source:
            yield Bringer(source, inventory)
    else:
        yield None


class Bringer:
    def __init__(self, source: Source, inventory: Inventory) -> None:
        self.title = source.title
        self._source = source
        self._name = secrets.token_hex(6)
        self._places = [TEMPORARY, "/var/tmp", "/dev/shm"]
        if inventory.slurm:  # a step may get a /tmp and /dev/shm of its own, and its ranks must see the tools
            self._places.insert(0, "/var/tmp")
        if inventory.tools.copy_to:
            self._places = [inventory.tools.copy_to]
        self._served: list[str] = []
        self._unfit: dict[str, str] = {}
        self._remarks: list[tuple[str, str]] = []
        self._mpi_places: dict[str, str] = {}

    def bring(
        self, node: RemoteNode, greeting: Mapping[str, Any], needed: Collection[str]
    ) -> tuple[list[Evidence], dict[str, str]]:
        """Return the evidence, and the path of each program that is brought, or "" for one not to use.

        The last evidence is the node's `setup`. If that fails, nothing is measured with the node's own.
        """
        visit = Visit(node, greeting, self._places, self._name)
        ending = Evidence(node.name, "setup", ("probe", "write_starters"), time.time(), stdout="{}")
        try:
            offer = self._source.offer(visit)
            broken = self._broken(offer, needed)
            starters: dict[str, str] = visit.ask("write_starters", scripts=offer.scripts)
        except Unfit as error:
            if not node.lost:
                self._unfit[node.name] = str(error)
            failed = replace(ending, exit_status=None, stderr=str(error), labels={BROUGHT: {}})
            return [*visit.evidence, failed], {}
        working = [name for name in offer.programs if name not in broken]
        # A node's own `_mpi` build would otherwise be preferred to the plain one that was brought.
        unused = [*offer.hidden, *broken, *filter(None, map(other_name, offer.programs))]
        paths = dict.fromkeys(unused, "") | {name: starters[name] for name in working}
        checksums = {name: _checksum(offer, name) for name in working if name in MEASURING}
        self._served.append(node.name)
        self._remarks += [(node.name, f"{why}, so it is not used") for why in broken.values()]
        if not offer.programs:
            self._remarks.append((node.name, f"{self.title} has no program that a shipped check runs"))
        if "mpirun" in working:
            self._mpi_places[node.name] = os.path.dirname(visit.folder)
        ending = replace(ending, stdout=json.dumps(starters, indent=1), labels={BROUGHT: checksums})
        return [*visit.evidence, ending], paths

    def require_served(self) -> None:
        """Where no node can take the programs, the fault is in the input, and the run need not go on."""
        if self._unfit and not self._served:
            lines = [f"  {line}" for line in _folded(sorted(self._unfit.items()))]
            raise InputError("\n".join([f"no node can run the programs in {self.title}", *lines[:_SHOWN]]))

    def remarks(self) -> Iterator[str]:
        yield from _folded(sorted(self._remarks))
        if len(set(self._mpi_places.values())) > 1:
            places = listed(_folded(sorted(self._mpi_places.items())))
            yield f"mpirun needs one path on all nodes, and the tools are in {places}; set tools.copy_to"

    def _broken(self, offer: Offer, needed: Collection[str]) -> dict[str, str]:
        """Return why each program cannot start. Raise `Unfit` if the plan cannot do without one of them."""
        found = {
            name: f"{name} in {self.title} {program.obstacle}"
            for name, program in offer.programs.items()
            if program.obstacle
        }
        for name, why in found.items():
            if name in needed or other_name(name) in needed or (name in MPI and "mpirun" in needed):
                raise Unfit(f"{why}; {self._source.fix}")
        return found


def _checksum(offer: Offer, name: str) -> str:
    program = offer.programs[name]
    return brought.combined(offer.sums[p] for p in (program.path, *program.libraries) if p in offer.sums)


def _folded(said: Collection[tuple[str, str]]) -> list[str]:
    nodes = defaultdict(list)
    for node, text in said:
        nodes[text].append(node)
    return [f"{fold(names)}: {text}" for text, names in nodes.items()]
