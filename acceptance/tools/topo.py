"""`nvidia-smi topo -m`: how far each GPU is from every other GPU and from every NIC."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from acceptance.core.errors import ParseError
from acceptance.tools.text import plain_lines

ARGUMENTS = ("topo", "-m")
NEAREST_FIRST = ("PIX", "PXB", "PHB", "NODE", "SYS")
UNKNOWN = "unknown"  # a link that the tool could not tell

_AFFINITY = re.compile(r"CPU Affinity|NUMA Affinity|GPU NUMA ID")
_GPU = re.compile(r"GPU\d+")
_CELL = re.compile(r"X|NV\d+|PIX|PXB|PHB|NODE|SYS|SOC")
_LEGEND = re.compile(r"\s*(NIC\d+):\s*(\S+)\s*")
_NUMBERS = re.compile(r"N/A|\d+(?:[-,]\d+)*")


@dataclass(frozen=True)
class Topology:
    gpus: tuple[str, ...]
    nics: tuple[str, ...]
    links: dict[str, dict[str, str]]
    cpu_affinity: dict[str, str | None]
    numa_affinity: dict[str, str | None]
    shows_nvlink: bool = True  # `topo -mp` leaves NVLink out of both the matrix and the legend
    shows_nics: bool = True  # AMD's tools leave them out, and give each GPU's PCI address instead
    addresses: dict[str, str] = field(default_factory=dict)


@lru_cache(maxsize=16)  # nodes of one build print the same, and then share one value
def parse(text: str) -> Topology:
    lines = plain_lines(text)
    headers = [n for n, line in enumerate(lines) if line.split()[:1] == ["GPU0"] and "X" not in line.split()]
    if len(headers) != 1:
        raise ParseError(f"expected one `nvidia-smi topo -m` header starting with GPU0, found {len(headers)}")
    header = lines[headers[0]]
    affinities = _AFFINITY.findall(header)
    columns = _AFFINITY.sub("", header).split()
    rows = _rows(lines[headers[0] + 1 :], columns)
    names = _device_names(lines, columns)
    gpus = tuple(column for column in columns if _GPU.fullmatch(column))
    affinity = {gpu: _affinity(gpu, rows[gpu][len(columns) :], affinities) for gpu in gpus}
    links = {names[row]: dict(zip(names.values(), rows[row], strict=False)) for row in columns}
    for row, cells in links.items():
        for column, cell in cells.items():
            if cell != links[column][row] or (cell == "X") != (row == column):
                raise ParseError(f"the matrix contradicts itself between {row} and {column}")
    return Topology(
        gpus=gpus,
        nics=tuple(names[column] for column in columns if column not in gpus),
        links=links,
        cpu_affinity={gpu: affinity[gpu].get("CPU Affinity") for gpu in gpus},
        numa_affinity={gpu: affinity[gpu].get("NUMA Affinity") for gpu in gpus},
        shows_nvlink="NV#" in text
        or any(cell.startswith("NV") for gpu in gpus for cell in links[gpu].values()),
    )


def _rows(lines: list[str], columns: list[str]) -> dict[str, list[str]]:
    rows = {words[0]: words[1:] for words in map(str.split, lines) if words and words[0] in columns}
    for column in columns:
        cells = rows.get(column, [])[: len(columns)]
        if len(cells) < len(columns) or not all(map(_CELL.fullmatch, cells)):
            raise ParseError(f"the row of {column} is missing, cut short or garbled")
    return rows


def _device_names(lines: list[str], columns: list[str]) -> dict[str, str]:
    """Newer drivers head a column NIC0, and name the device in a legend."""
    legend = {match[1]: match[2] for match in map(_LEGEND.fullmatch, lines) if match}
    for column in columns:
        if re.fullmatch(r"NIC\d+", column) and column not in legend:
            raise ParseError(f"the NIC legend does not name {column}")
    names = {column: legend.get(column, column) for column in columns}
    if len(set(names.values())) != len(columns):
        raise ParseError("two columns name the same device")
    return names


def _affinity(gpu: str, cells: list[str], titles: list[str]) -> dict[str, str]:
    if len(cells) > len(titles) or not all(map(_NUMBERS.fullmatch, cells)):
        raise ParseError(f"the affinity of {gpu} is garbled")
    return {title: cell for title, cell in zip(titles, cells, strict=False) if cell != "N/A"}
