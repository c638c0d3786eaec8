"""What bringing the programs shows in a dry run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from acceptance.measure.bringing import starters
from acceptance.measure.bringing.folder import kits_of
from acceptance.measure.bringing.programs import PRIVILEGED
from acceptance.measure.bringing.sources import image_listing, image_prefix, taken_from
from acceptance.measure.steps import Line
from acceptance.site import design
from acceptance.site.hosts import fold
from acceptance.site.inputs import Inputs
from acceptance.site.inventory import Tools
from acceptance.tools import loader

_COPY = "TOOLS_FOLDER"


@dataclass(frozen=True)
class Bringing:
    """The step in which the nodes get the programs. Only its lines read the folder."""

    tools: Tools
    nodes: Sequence[design.Node]
    expected_s: float = 0.0
    """It is part of the survey, which has its time."""

    @property
    def title(self) -> str:
        nodes = fold(node.name for node in self.nodes)
        what = f"Copying {self.tools.folder} to" if self.tools.folder else "Writing the image's starters to"
        return f"{what} {_COPY} on {nodes}, which is removed when the run ends"

    def lines(self, inputs: Inputs) -> Iterator[Line]:
        for machine, kit in kits_of(inputs).items():
            libraries, files = starters.library_path(kit, f"{_COPY}/files"), f"{_COPY}/files"
            setting = ["env", f"LD_LIBRARY_PATH={libraries}"] if libraries else []
            paths = {name: f"{files}/{kit.programs[name].name}" for name in taken_from(kit, is_root=True)}
            where = f"on {machine}" if machine else ""
            yield Line([*setting, *loader.of_paths(list(paths.values()))], only=where)
            for name, path in paths.items():
                as_root = "for root's login" if name in PRIVILEGED else ""
                yield Line(
                    [*setting, path], only=" ".join(filter(None, (f"in place of {name}", where, as_root)))
                )
        if self.tools.container:
            for node in {node.build.name: node for node in self.nodes}.values():
                prefix = image_prefix(inputs, node.name, ["TEMPORARY_FOLDER"], ["UID"], f"{_COPY}/bin")
                yield Line([*prefix, *image_listing(self.tools.environment)])
                yield Line([*prefix, "env", "VARIABLES", "PROGRAM"], only="in place of a program that it has")
