"""Ranges of host names, such as `node[01-64]`."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

MAX_HOSTS = 100_000

# A name reaches ssh, mpirun and file names, so it never starts like an option or holds a separator.
_NAME = re.compile(r"\w[\w.-]{0,252}")
_TERM = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\])+")
BRACKETS = re.compile(r"\[([^\]]*)\]")
_SPAN = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18})(?:/([1-9][0-9]{0,17}))?)?")


def count(ranges: str) -> int:
    """Count the names, repeats included, without expanding anything. Raise ValueError for a bad range."""
    if _TERM.sub("", ranges).strip(", \t\n") or not ranges.strip(", \t\n"):
        raise ValueError(f"{ranges!r:.80} is not a host range such as node[01-64]")
    total = 0
    for term in _TERM.findall(ranges):
        if not _NAME.fullmatch(BRACKETS.sub("0", term)):
            raise ValueError(f"{term!r:.80} is not a host name; use letters, digits, '.', '_' and '-'")
        # `fold` would rewrite another script's digits as ASCII, and fails on a huge number.
        if re.search(r"(?![0-9])\d|[0-9]{65}", term):
            raise ValueError(f"{term!r:.80} is not a host name; write numbers with up to 64 digits of 0 to 9")
        total += math.prod(_width(term, spans) for spans in BRACKETS.findall(term))
        if total > MAX_HOSTS:
            raise ValueError(f"{ranges!r:.80} names more than {MAX_HOSTS:,} hosts; check the range")
    return total


def expand(ranges: str, *, repeats: bool = False) -> list[str]:
    """Return the names in order, each once unless `repeats`. Raise ValueError for a bad range."""
    count(ranges)
    names: list[str] = []
    for term in _TERM.findall(ranges):
        try:
            names += NodeSet(term.replace(" ", ""), resolver=RESOLVER_NOGROUP) if "[" in term else [term]
        except NodeSetException as error:
            raise ValueError(f"{term!r:.80} is not a host range such as node[01-64]: {error}") from None
    return names if repeats else list(dict.fromkeys(names))


def fold(names: Iterable[str]) -> str:
    return _folded(frozenset(names))


@lru_cache(maxsize=32)  # most checks and limits name the same thousands of nodes
def _folded(names: frozenset[str]) -> str:
    return str(NodeSet.fromlist(names, resolver=RESOLVER_NOGROUP))


def _width(term: str, spans: str) -> int:
    width = 0
    for text in spans.split(","):
        span = _SPAN.fullmatch(re.sub(r" ?([-/]) ?", r"\1", text.strip()))
        if not span or int(span[2] or span[1]) < int(span[1]):
            raise ValueError(f"{term!r:.80} is not a host range such as node[01-64]")
        width += (int(span[2] or span[1]) - int(span[1])) // int(span[3] or 1) + 1
    return width
