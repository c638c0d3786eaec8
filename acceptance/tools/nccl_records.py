"""NCCL's log as records, each of one thread. Ranks share one stream, so a line may be parts of several."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from acceptance.tools.text import untagged_lines

_PREFIX = re.compile(r"(?<![\w.-])([\w.-]{1,255}):(\d{1,10}):(\d{1,10}) \[(\d{1,3})\] ")
_PREFIX_END = re.compile(r" \[\d{1,3}\] ")
# A spelling of a host is a fragment when another spelling of the same process is this much more frequent.
_RARITY = 3


class Record(NamedTuple):
    host: str  # empty for a line that has lost its start
    pid: int
    thread: int
    cuda_device: int
    message: str
    whole: bool


def records(text: str) -> list[Record]:
    """Return every record in order, with a host name that was cut short restored where that is certain."""
    found = list(_split(untagged_lines(text)))
    counts = Counter((record.host, record.pid) for record in found if record.host)
    spellings: defaultdict[int, list[str]] = defaultdict(list)
    for (host, pid), _ in counts.most_common():
        spellings[pid].append(host)
    most = max(counts.values(), default=0)
    restored = {
        (host, pid): _restored(host, pid, spellings[pid], counts)
        for (host, pid), count in counts.items()
        if count * _RARITY <= most
    }
    usual = [record for record in found if counts[record.host, record.pid] >= _RARITY]
    known_ids = {number for record in usual for number in (record.pid, record.thread)}
    for position, record in enumerate(found):
        if whole_name := restored.get((record.host, record.pid)):
            found[position] = record._replace(host=whole_name)
        elif counts[record.host, record.pid] == 1 and {record.pid, record.thread} & known_ids:
            # The start of one process's prefix was joined to the end of another's.
            found[position] = record._replace(whole="NCCL WARN " in record.message)
    return found


def _restored(host: str, pid: int, others: list[str], counts: Counter[tuple[str, int]]) -> str | None:
    """Name the one host that this spelling is the end of, or that has another line's end joined to it."""
    fits = [
        other
        for other in others
        if (other.endswith(host) or host.endswith(other))
        and counts[host, pid] * _RARITY <= counts[other, pid]
    ]
    return fits[0] if len(fits) == 1 else None


def _split(lines: list[str]) -> Iterator[Record]:
    openings = list(map(_PREFIX.match, lines))
    hosts = {opening[1] for opening in openings if opening}
    for position, (line, opening) in enumerate(zip(lines, openings, strict=True), 1):
        if opening and not _PREFIX_END.search(line, opening.end()):  # as nearly every line is
            yield _record(opening[1], opening, line[opening.end() :], position < len(lines))
            continue
        prefixes = list(_PREFIX.finditer(line))
        if line and not prefixes:
            yield Record("", 0, 0, 0, line, whole=False)
        for prefix, following in zip(prefixes, [*prefixes[1:], None], strict=False):
            # What was cut short may be joined to the front of the host name.
            endings = (prefix[1][start:] for start in range(len(prefix[1])))
            host = next((ending for ending in endings if ending in hosts), prefix[1])
            message = line[prefix.end() : following.start() if following else None]
            yield _record(host, prefix, message, following is None and position < len(lines))


def _record(host: str, prefix: re.Match[str], message: str, whole: bool) -> Record:
    return Record(host, int(prefix[2]), int(prefix[3]), int(prefix[4]), message.strip(), whole)
