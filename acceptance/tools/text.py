"""Undo what terminals and launchers add to a tool's output. No parser does that for itself."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CTIME = r"[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d \d{4}"
# mpirun's --timestamp-output and --tag-output. Open MPI 5 puts the time in brackets, and a blank last.
_MPI = (
    rf"(?:{_CTIME}|\[{_CTIME}\])?(?:\[(?:[^\[\]\s]{{1,300}},)?(?P<rank>\d{{1,7}})\])?"
    r"(?:\[(?P<host>[^\[\]\s:]{1,255}):\w{1,20}\])?<std(?:out|err|diag)>:"
)
_MPI_TAG = re.compile(_MPI)
_UNSPACED_MPI_TAG = re.compile(r"<std(?:out|err|diag)>:\S")
# kubectl's --prefix and --timestamps. A kernel log has fewer digits in its own times, or a host after them.
_KUBECTL = (
    r"\[pod/(?P<pod>[\w.-]{1,253})/[\w.-]{1,63}\](?: |$)"
    r"|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:(?:\.\d{1,9})?Z|\.\d{7,9}[+-]\d\d:\d\d)"
    r"(?! \S{1,255} kernel: )(?: std(?:out|err) F)?(?: |$)"
)
_TAG = re.compile(f"{_MPI}|{_KUBECTL}")
# srun --label writes "0: ", MPICH "[0] ", and pdsh and clush "node01: ". Tools start lines so too, and
# those that the exceptions name put a recognisable line after it.
_RANK = r" {0,6}(\d{1,7}):(?: |$)"
_LABEL = re.compile(
    rf"{_RANK}|\[ {{0,6}}(\d{{1,7}})\](?: |$)"
    r"|(?!NVRM:|kernel:|nvidia-nvswitch\d)(\w[\w.-]{0,254}):(?: (?!Test (?:NCCL |CUDA )?failure)|$)"
)
_RANK_LABEL = re.compile(_RANK)
_ANY_RANK_LABEL = re.compile(r"\n {0,6}\d{1,7}:")
# clush -b and dshbak write a heading in place of prefixes.
_HEADING = re.compile(r"^-{15,16}\n(\w[\w.,\[\]-]{0,4000})(?: \(\d{1,7}\))?\n-{15,16}\n", re.MULTILINE)
_ANY_PREFIX = re.compile(f"^(?:{_TAG.pattern}|{_LABEL.pattern})", re.MULTILINE)
_MOST_LABELS = 3

Writer = tuple[str, ...]
"""The hosts, pods and ranks that a line's prefixes name, outermost first."""


@dataclass(frozen=True)
class Unprefixed:
    text: str
    """Every line, in the order of the file."""
    by_writer: dict[Writer, str]
    """The same lines, sorted by who wrote them. Those with no name in their prefix are under ()."""


class _Piece(NamedTuple):
    position: tuple[int, ...]
    writer: Writer
    text: str
    end: str


def plain_lines(text: str) -> list[str]:
    """Split into lines, without colour codes, carriage returns or a byte order mark."""
    text = _ESCAPE.sub("", text.lstrip("\ufeff"))
    return re.split(r"\r{0,4}\n|\r", text) if "\r" in text else text.split("\n")


def untagged_lines(text: str) -> list[str]:
    """Split one job's output as `plain_lines` does, and drop the rank tags of mpirun and srun."""
    lines = plain_lines(text)
    if "<std" in text:
        tag = re.compile(_MPI if _UNSPACED_MPI_TAG.search(text) else f"{_MPI} ?")
        lines = [tag.sub("", line) if "<std" in line else line for line in lines]
    if not _ANY_RANK_LABEL.search("\n" + "\n".join(lines)):
        return lines
    return [line[label.end() :] if (label := _RANK_LABEL.match(line)) else line for line in lines]


def unprefixed(text: str, is_output: Callable[[str], bool]) -> Unprefixed:
    """Take off every launcher's prefix, however they are stacked, and keep apart who wrote what.

    A label such as "node01: " counts as a prefix only if `is_output` recognises the lines that follow it.
    """
    plain = "\n".join(plain_lines(text))
    if not (_ANY_PREFIX.search(plain) or _HEADING.search(plain)):
        return Unprefixed(text, {(): text})
    peeler = _Peeler(is_output, has_blank=not _UNSPACED_MPI_TAG.search(plain))
    pieces = sorted(peeler.peel(list(_under_headings(plain)), _MOST_LABELS))
    return Unprefixed("".join(piece.text + piece.end for piece in pieces), _by_writer(pieces))


def _under_headings(text: str) -> Iterator[_Piece]:
    start, *rest = _HEADING.split(text)
    writers: list[Writer] = [(), *((hosts,) for hosts in rest[::2])]
    for number, (writer, block) in enumerate(zip(writers, [start, *rest[1::2]], strict=True)):
        *lines, unfinished = block.split("\n")
        yield from (_Piece((number, n), writer, line, "\n") for n, line in enumerate(lines))
        if unfinished:
            yield _Piece((number, len(lines)), writer, unfinished, "")


def _by_writer(pieces: list[_Piece]) -> dict[Writer, str]:
    texts: defaultdict[Writer, list[str]] = defaultdict(list)
    for piece in pieces:
        texts[piece.writer] += piece.text, piece.end
    return {writer: "".join(parts) for writer, parts in texts.items()}


@dataclass(frozen=True)
class _Peeler:
    is_output: Callable[[str], bool]
    has_blank: bool

    def peel(self, pieces: list[_Piece], labels_left: int) -> list[_Piece]:
        pieces = [part for piece in pieces for part in self._untagged(piece)]
        if not labels_left:
            return pieces
        kept: list[_Piece] = []
        labelled: defaultdict[str, list[tuple[_Piece, _Piece]]] = defaultdict(list)
        for piece in pieces:
            if label := _LABEL.match(piece.text):
                name = label[1] or label[2] or label[3]
                inner = _Piece(piece.position, (*piece.writer, name), piece.text[label.end() :], piece.end)
                labelled[name].append((piece, inner))
            else:
                kept.append(piece)
        peeled = {
            name: self.peel([inner for _, inner in pairs], labels_left - 1)
            for name, pairs in labelled.items()
        }
        sure = {name for name in peeled if any(map(self.is_output, _by_writer(peeled[name]).values()))}
        # Where a launcher labelled most lines, a host that printed only an error is a writer too.
        if sum(len(labelled[name]) for name in sure) * 2 > sum(bool(piece.text) for piece in pieces):
            sure = set(labelled)
        for name, pairs in labelled.items():
            kept += peeled[name] if name in sure else [piece for piece, _ in pairs]
        return kept

    def _untagged(self, piece: _Piece) -> list[_Piece]:
        """mpirun tags each write, so a line that was written in parts has tags in the middle too."""
        if not (tag := _TAG.match(piece.text)):
            return [piece]
        is_mpi, rest = tag[0].endswith(">:"), piece.text[tag.end() :]
        writer = (*piece.writer, *filter(None, tag.group("pod", "host", "rank")))
        if not is_mpi:
            return self._untagged(_Piece(piece.position, writer, rest, piece.end))
        tags = [tag, *(_MPI_TAG.finditer(piece.text, tag.end()) if "<std" in rest else ())]
        parts = []
        for number, (own, following) in enumerate(zip(tags, [*tags[1:], None], strict=True)):
            text = piece.text[own.end() : following.start() if following else None]
            text = text.removeprefix(" ") if self.has_blank else text
            writer = (*piece.writer, *filter(None, own.group("host", "rank")))
            part = _Piece((*piece.position, number), writer, text, "" if following else piece.end)
            parts += self._untagged(part)
        return parts
