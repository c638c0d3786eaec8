"""perftest: `ib_write_bw`, `ib_write_lat` and their read and send siblings."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from acceptance.core.errors import ParseError
from acceptance.tools.text import untagged_lines

# The older header says MB/sec, but the figure was always in units of 2^20 bytes.
_GBPS_PER_UNIT = {"Gb/sec": 1.0, "MB/sec": 8 * 2**20 / 1e9, "MiB/sec": 8 * 2**20 / 1e9}
_COLUMN = re.compile(
    r"#bytes|#iterations|BW \w+\[[\w/]*\]|MsgRate(?: Port\d)?\[Mpps\]"
    r"|[\d.]+% percentile\[\w+\]|tps average|\S+"
)
_BANNER = re.compile(r"\b(Device|Dual-port|Number of qps|Mtu|Link type|GID index)\s*: *([^\s\[]+)")
_TITLE = re.compile(r"(?:RDMA_Write|RDMA_Read|Send|Atomic)\b.{0,40}\b(BW|Latency) Test")
_OPERATION = re.compile(r"(RDMA_Write|RDMA_Read|Send|Atomic)(?![a-z]).{0,60}(?:BW|Latency)[ _]\w{0,30} ?Test")
_ADDRESS = re.compile(r"\s*(local|remote) address: +LID (\w{1,6})\b")
_GID = re.compile(r"\s*GID: ((?:\d{2,3}:){15}\d{2,3})\s*")
_ROCM_DEVICE = re.compile(r"Using ROCm Device with ID: .*, PCI Bus ID: 0x([0-9a-f]{1,2}),")
_CUDA_DEVICE = re.compile(r"CUDA device (\d{1,3}): PCIe address is (\w\w:\w\w)")
_PICKED = re.compile(r"Picking device No\. (\d{1,3})\s*")
_MOST_COLUMNS = 20
_SMALL_COUNT = re.compile(r"[0-9]{1,9}")
_COUNT = re.compile(r"\d{1,20}")
# Figures have two decimals or six, so one with fewer was cut short.
_FIGURE = re.compile(r"\d{1,20}\.\d{2,6}")
_JSON_FIELD = re.compile(r'(?<![\w.])([\w.]+)"?: *"?([^\s",}]*)"?(?=[\s,}])')
_JSON_LATENCY_TITLES = {
    "t_min": "t_min[usec]",
    "t_max": "t_max[usec]",
    "t_typical": "t_typical[usec]",
    "t_avg": "t_avg[usec]",
    "percentile_99": "99% percentile[usec]",
}
_SAMPLE = re.compile(r"\s*(\d+), (\S+)\s*")
_SAMPLES_TITLE = "#, usec"
_TIDY_SAMPLES = re.compile(rf"\n{_SAMPLES_TITLE}\n([0-9., \n]*\n)")
_ERROR = re.compile(
    r"Completion with error|Failed (?:status|to )|Couldn't |Unable to |Unexpected CM event|not found"
    r"|state is Down|Found Incompatibility|mismatch: local|Error occurred|not supported on this GPU"
    r"|cuInit\(0\) returned|No such device|Parser function exited|unrecognized option"
)
_NO_DATA_PATH = re.compile(r"Failed status(?: 12:|-[^(\n]{0,80}\(12\))")


@dataclass(frozen=True)
class Banner:
    device: str | None = None
    queue_pairs: int | None = None
    mtu_bytes: int | None = None
    link_type: str | None = None
    gid_index: int | None = None
    bidirectional: bool = False
    operation: str | None = None  # RDMA_Write, RDMA_Read, Send or Atomic
    dual_port: bool = False  # the figure is that of two ports together
    is_server: bool = False
    loopback: bool = False  # both ends have one address, so no cable was used
    gpu_memory: bool = False
    gpu_bus: str | None = field(default=None, kw_only=True)  # the PCI bus of the GPU that ROCm chose
    gpu: int | None = None  # in CUDA's order, among the GPUs that the process sees
    visible_gpus: tuple[str, ...] = ()  # their PCI bus and device numbers


@dataclass(frozen=True)
class BandwidthRow:
    size_bytes: int
    iterations: int
    avg_gbps: float


@dataclass(frozen=True)
class Bandwidth:
    failed: bool
    errors: tuple[str, ...]
    banner: Banner
    rows: tuple[BandwidthRow, ...]
    complete: bool = True  # the table was closed, as one of --run_infinitely never is


@dataclass(frozen=True)
class LatencyRow:
    size_bytes: int
    iterations: int
    typical_us: float | None
    avg_us: float | None
    p99_us: float | None


@dataclass(frozen=True)
class Latency:
    failed: bool
    errors: tuple[str, ...]
    banner: Banner
    rows: tuple[LatencyRow, ...]
    samples_us: tuple[float, ...]
    complete: bool = True  # the table was closed; the server of a READ test prints none


def parse_bandwidth(text: str) -> Bandwidth:
    lines = untagged_lines(text)
    if fields := _json_fields(lines):
        return _bandwidth_from_json(fields)
    errors = _errors(lines, sayings := _sayings(lines))
    _require_kind(lines, sayings, "BW", "BW average[")
    rows = tuple(_bandwidth_row(cells, errors) for cells in _table(lines, errors))
    return Bandwidth(bool(errors), tuple(errors), _banner(lines, sayings), rows, _is_closed(lines))


def parse_latency(text: str) -> Latency:
    text, first_samples = _without_tidy_samples(text)
    lines = untagged_lines(text)
    if fields := _json_fields(lines):
        return _latency_from_json(fields)
    errors = _errors(lines, sayings := _sayings(lines))
    _require_kind(lines, sayings, "Latency", "[usec]")
    rows = tuple(_latency_row(cells, errors) for cells in _table(lines, errors))
    samples = _samples(lines, errors, first_samples)
    # n iterations give n - 1 samples, and -H leaves out the two slowest.
    if samples and not (rows and 0 <= rows[0].iterations - len(samples) <= 3):
        errors.append(f"no summary row accounts for the {len(samples)} samples")
    return Latency(bool(errors), tuple(errors), _banner(lines, sayings), rows, samples, _is_closed(lines))


def found_no_data_path(output: str) -> bool:
    """The queue pair was set up, and then its retries ran out: packets do not get through."""
    return _NO_DATA_PATH.search(output) is not None


def failed_completion(output: str) -> str | None:
    """Return the line that gives its status. What perftest prints after that says nothing."""
    return next((line.strip() for line in untagged_lines(output) if "Failed status" in line), None)


class _Said(NamedTuple):
    """What the patterns find in one line."""

    is_error: bool
    title: str | None
    operation: str | None
    fields: tuple[tuple[str, str], ...]


@lru_cache(maxsize=1024)  # but for addresses and figures, thousands of flows print the same lines
def _said_in(line: str) -> _Said | None:
    if not line.strip("0123456789. \t"):
        return None
    title, operation = (pattern.search(line) if "Test" in line else None for pattern in (_TITLE, _OPERATION))
    said = _Said(
        _ERROR.search(line) is not None,
        title[1] if title else None,
        operation[1] if operation else None,
        tuple(_BANNER.findall(line)),
    )
    return said if any(said) else None


def _sayings(lines: list[str]) -> dict[str, _Said]:
    return {line: said for line in lines if (said := _said_in(line))}


def _errors(lines: list[str], sayings: dict[str, _Said]) -> list[str]:
    return [line.strip() for line in lines if line in sayings and sayings[line].is_error]


def _require_kind(lines: list[str], sayings: dict[str, _Said], title: str, column: str) -> None:
    titles = {said.title for said in sayings.values() if said.title}
    headers = [line for line in lines if "#bytes" in line]
    if titles - {title} or not all(column in header for header in headers):
        raise ParseError(f"this is not the output of a perftest {title} test")
    if not (titles or headers or any(said.is_error for said in sayings.values())):
        raise ParseError("found no perftest banner, table or error message")


def _banner(lines: list[str], sayings: dict[str, _Said]) -> Banner:
    text = "\n".join(lines)

    def found(mark: str, match: Callable[[str], re.Match[str] | None]) -> list[re.Match[str]]:
        return list(filter(None, map(match, lines))) if mark in text else []

    fields = dict(reversed([field for said in sayings.values() for field in said.fields]))  # the first counts
    numbers = {name: int(value) for name, value in fields.items() if _SMALL_COUNT.fullmatch(value)}
    return Banner(
        device=fields.get("Device"),
        queue_pairs=numbers.get("Number of qps"),
        mtu_bytes=numbers.get("Mtu"),
        link_type=fields.get("Link type"),
        gid_index=numbers.get("GID index"),
        bidirectional="Bidirectional" in text,
        operation=next((said.operation for said in sayings.values() if said.operation), None),
        dual_port=fields.get("Dual-port") == "ON",
        is_server="Waiting for client" in text,
        loopback="address:" in text and _is_loopback(lines),
        gpu_memory="GPU buffer" in text,
        gpu=next((int(match[1]) for match in found("Picking", _PICKED.fullmatch)), None),
        gpu_bus=next((match[1].zfill(2) for match in found("ROCm", _ROCM_DEVICE.match)), None),
        visible_gpus=tuple(match[2] for match in found("CUDA", _CUDA_DEVICE.match)),
    )


def _is_loopback(lines: list[str]) -> bool:
    """Compare the first address of each end. On Ethernet every LID is 0, and the GID follows it."""
    ends: dict[str, tuple[str, str | None]] = {}
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if address := _ADDRESS.match(line):
            gid = _GID.fullmatch(following)
            ends.setdefault(address[1], (address[2].lstrip("0x"), gid[1] if gid else None))
    return len(ends) == 2 and ends["local"] == ends["remote"] and any(ends["local"])


def _banner_from_json(fields: dict[str, str]) -> Banner:
    """The file holds no address, so it cannot show a loopback."""
    numbers = {name: int(value) for name, value in fields.items() if _SMALL_COUNT.fullmatch(value)}
    operation = _OPERATION.search(test := fields.get("test", ""))
    other_gpus = (fields.get("Use_ROCm_memory"), fields.get("Use_MUSA_memory"))
    return Banner(
        device=fields.get("Device"),
        queue_pairs=numbers.get("Number_of_qps"),
        mtu_bytes=numbers.get("Mtu"),
        link_type=fields.get("Link_type"),
        gid_index=numbers.get("GID_index"),
        bidirectional="Bidirectional" in test,
        operation=operation[1] if operation else None,
        dual_port=fields.get("Dual_port") == "ON",
        is_server="ibv_wr_API" in fields and "TX_depth" not in fields,
        gpu_memory="cuda_device" in fields or "ON" in other_gpus,
        gpu=numbers.get("cuda_device"),
    )


def _table(lines: list[str], errors: list[str]) -> Iterator[dict[str, float]]:
    """Yield each row by column title. A line that looks like a row and is not one goes to `errors`."""
    titles: tuple[str, ...] = ()
    closed = False
    tidy_row = None
    for line in lines:
        words = line.split()
        if tidy_row and not closed and tidy_row.fullmatch(line):  # as nearly every row is
            yield dict(zip(titles, map(float, words), strict=True))
        elif words[:1] == ["#bytes"]:
            titles, tidy_row = _columns(line)
            closed = False
            if "#iterations" not in titles:
                raise ParseError("the table's header is garbled")
        elif "#bytes" in words and "#iterations" in words:
            prefix = line.partition("#bytes")[0].strip()
            raise ParseError(f"its lines start with {prefix!r:.60}, which is no known prefix; take that off")
        elif _is_rule(line):
            closed = True
        elif _holds_figures(line) or (titles and not closed and words and words[0].isdigit()):
            cells = dict(zip(titles, words, strict=False))
            if len(words) == len(titles) and all(_is_cell(*cell) for cell in cells.items()):
                yield {title: float(word) for title, word in cells.items()}
            elif titles or words[0].isdigit():
                errors.append(f"garbled row: {line.strip()}")


@lru_cache(maxsize=16)
def _columns(header: str) -> tuple[tuple[str, ...], re.Pattern[str] | None]:
    """Return the titles, and the pattern of a row that has the right cell under each."""
    if len(titles := tuple(_COLUMN.findall(header))) > _MOST_COLUMNS:
        return titles, None  # a garbled header, whose pattern would take seconds to compile
    cells = r"[ \t]+".join(_cell_under(title).pattern for title in titles)
    return titles, re.compile(rf"[ \t]*{cells}[ \t]*")


def _is_rule(line: str) -> bool:
    return line.lstrip().startswith("-----")


def _holds_figures(line: str) -> bool:
    if line.count(".") < 2:  # most lines, and quick to tell
        return False
    words = line.split()
    return "CPU frequency" not in line and len(list(filter(_FIGURE.fullmatch, words))) >= 2


def _cell_under(title: str) -> re.Pattern[str]:
    return _COUNT if title.startswith("#") else _FIGURE


def _is_cell(title: str, word: str) -> bool:
    return bool(_cell_under(title).fullmatch(word))


def _is_closed(lines: list[str]) -> bool:
    for n in reversed(range(len(lines))):
        if _holds_figures(lines[n]) and lines[n].split()[0].isdigit():
            return any(map(_is_rule, lines[n:]))
    return False


def _bandwidth_row(cells: dict[str, float], errors: list[str]) -> BandwidthRow:
    size, rate = int(cells["#bytes"]), cells.get("MsgRate[Mpps]")
    for unit, factor in _GBPS_PER_UNIT.items():
        if (average := cells.get(f"BW average[{unit}]")) is not None:
            # This also catches a server that prints the client's figure under another unit.
            if rate is not None and not _agrees(average, factor, rate, size):
                errors.append(f"garbled row: {average} {unit} is not {rate} Mpps of {size} bytes")
            return BandwidthRow(size, int(cells["#iterations"]), average * factor)
    raise ParseError("the table's header names no known unit of bandwidth")


def _agrees(average: float, gbps_per_unit: float, rate_mpps: float, size_bytes: int) -> bool:
    gbps_per_mpps = size_bytes * 8 / 1e3
    rounding = 0.01 * gbps_per_unit + 1e-6 * gbps_per_mpps
    return math.isclose(average * gbps_per_unit, rate_mpps * gbps_per_mpps, rel_tol=0.002, abs_tol=rounding)


def _latency_row(cells: dict[str, float], errors: list[str]) -> LatencyRow:
    row = LatencyRow(
        size_bytes=int(cells["#bytes"]),
        iterations=int(cells["#iterations"]),
        typical_us=cells.get("t_typical[usec]"),
        avg_us=cells.get("t_avg[usec]"),
        p99_us=cells.get("99% percentile[usec]"),
    )
    middles = [time for time in (row.typical_us, row.avg_us) if time is not None]
    fastest, slowest = cells.get("t_min[usec]", 0), cells.get("t_max[usec]", math.inf)
    ordered = all(fastest <= time <= slowest for time in middles)
    if not middles or not ordered or (row.p99_us is not None and row.p99_us < (row.typical_us or 0)):
        errors.append(f"garbled row: the times of {row.size_bytes} bytes are missing or out of order")
    return row


def _json_fields(lines: list[str]) -> dict[str, str] | None:
    """Return the fields of `--out_json`.

    Before 24.01 it had bare keys and trailing commas, and was not JSON.
    """
    text = "\n".join(lines).strip()
    if not text.startswith("{"):
        return None
    pairs = _JSON_FIELD.findall(text)
    if text.count("{") != text.count("}") or sum(name == "MsgSize" for name, _ in pairs) != 1:
        raise ParseError("this is not one whole result of perftest's --out_json")
    return dict(pairs)


def _json_cells(fields: dict[str, str], titles: dict[str, str]) -> dict[str, float]:
    titles = {"MsgSize": "#bytes", "n_iterations": "#iterations", **titles}
    for name, title in titles.items():
        if not _is_cell(title, fields.get(name, "")):
            raise ParseError(f"{name} is missing from perftest's --out_json result, or garbled")
    return {title: float(fields[name]) for name, title in titles.items()}


def _bandwidth_from_json(fields: dict[str, str]) -> Bandwidth:
    """`--out_json` records no unit, so the message rate has to reveal it."""
    size, iterations, average, rate = _json_cells(fields, {"BW_average": "bw", "MsgRate": "rate"}).values()
    for factor in _GBPS_PER_UNIT.values():
        if _agrees(average, factor, rate, int(size)):
            row = BandwidthRow(int(size), int(iterations), average * factor)
            return Bandwidth(False, (), _banner_from_json(fields), (row,))
    raise ParseError("BW_average agrees with MsgRate in neither Gb/s nor MiB/s")


def _latency_from_json(fields: dict[str, str]) -> Latency:
    titles = {name: title for name, title in _JSON_LATENCY_TITLES.items() if name in fields}
    errors: list[str] = []
    row = _latency_row(_json_cells(fields, {"t_avg": "t_avg[usec]", **titles}), errors)
    return Latency(bool(errors), tuple(errors), _banner_from_json(fields), (row,), ())


def _without_tidy_samples(text: str) -> tuple[str, list[float]]:
    """Nearly every line is a sample, so a list with nothing odd in it is taken out in one piece."""
    match = _TIDY_SAMPLES.search(text)
    if not match or _SAMPLES_TITLE in "\n".join(untagged_lines(text[: match.start()])):
        return text, []
    words, count = match[1].split(), match[1].count("\n")
    is_tidy = len(words) == 2 * count and match[1].count(" ") == match[1].count(", ") == count
    if is_tidy and words[::2] == _numbering(count):
        with suppress(ValueError):
            if sum(samples := list(map(float, words[1::2]))) < math.inf:
                return text[: match.start(1)] + text[match.end(1) :], samples
    return text, []


@lru_cache(maxsize=4)
def _numbering(count: int) -> list[str]:
    return [f"{number}," for number in range(1, count + 1)]


def _samples(lines: list[str], errors: list[str], first: list[float]) -> tuple[float, ...]:
    """Return the `index, usec` lines of `-U`. A second list is the sorted copy that `-H` adds."""
    starts = [n for n, line in enumerate(lines) if line.strip() == _SAMPLES_TITLE]
    if not starts:
        return ()
    samples = list(first)
    for line in lines[starts[0] + 1 : starts[1] if starts[1:] else None]:
        if match := _SAMPLE.fullmatch(line):
            value = _number(match[2])
            if match[1] != str(len(samples) + 1) or not 0 <= value < math.inf:
                errors.append(f"garbled sample: {line.strip()}")
                break
            samples.append(value)
    return tuple(samples)


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return math.nan
