"""Read single values strictly, so that damaged output cannot turn into a plausible number.

Every parser keeps the same promises. A value that the tool did not measure is None, never zero. Output that
is understood only in part carries `gaps`, one sentence for each thing missing or unreadable, and nothing
with a gap can support a pass. Output that is not understood at all raises `ParseError`.
"""

import json
import math
import re
from functools import lru_cache
from typing import Any

from acceptance.core.errors import ParseError
from acceptance.tools.text import plain_lines

# Bounded, because int() refuses thousands of digits and float() turns them into infinity.
NUMBER = r"[-+]?\d{1,20}(?:\.\d{1,20})?(?:[eE][-+]?\d{1,3})?"
_UNMEASURED = {"", "n/a", "[n/a]", "not supported", "[not supported]"}


def shown(text: str) -> str:
    """Quote a piece of output, short enough for a message."""
    text = " ".join(text.split())
    return repr(text if len(text) <= 120 else text[:117] + "...")


def unreadable(line: str) -> str:
    return f"cannot read {shown(line)}"


def whole_lines(text: str, last: str | None = None) -> tuple[list[str], list[str]]:
    """Return the finished lines, with single blanks between words, and a gap if one more was left unfinished.

    A line with no newline may have lost its end, and "Width x16" cut short is a fine "Width x1".
    `last` is the pattern of a final line that is safe without one.
    """
    *lines, rest = (" ".join(line.split()) for line in plain_lines(text))
    if last and re.fullmatch(last, rest):
        return [*lines, rest], []
    return lines, [f"the output ends in the middle of {shown(rest)}"] if rest else []


def word(text: str | None) -> str | None:
    """Return the text, unless it only says that there is none."""
    text = (text or "").strip()
    return None if text.lower() in _UNMEASURED else text


def number(text: str | None, unit: str = "") -> float | None:
    """Read a figure in exactly this unit.

    Tools have many words for "not measured", and none holds a digit.
    """
    figure = _figure(text, unit, NUMBER)
    if figure is None:
        return None
    if not math.isfinite(value := float(figure)):
        raise ParseError(f"{shown(figure)} is too large to be a measurement")
    return value


def integer(text: str | None, unit: str = "") -> int | None:
    figure = _figure(text, unit, r"-?\d{1,20}")
    return None if figure is None else int(figure)


@lru_cache(maxsize=4096)  # a fleet's tools print the same few figures again and again
def _figure(text: str | None, unit: str, pattern: str) -> str | None:
    if text is None or not re.search(r"\d", text):
        return None
    if match := re.fullmatch(rf"({pattern}) ?{re.escape(unit)}", text.strip()):
        return match[1]
    raise ParseError(f"expected a number{f' of {unit}' if unit else ''}, found {shown(text)}")


def pci_address(text: str) -> str:
    """Spell an address as sysfs does.

    lspci may leave the domain out, and nvidia-smi gives it eight digits.
    """
    match = re.fullmatch(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2}(?:\.[0-7])?)", text.lower())
    if not match:
        raise ParseError(f"{shown(text)} is not a PCI address")
    return f"{int(match[1] or '0', 16):04x}:{match[2]}"


def json_document(text: str) -> dict[str, Any] | None:
    """Return the JSON object in the output, between whatever else was printed, or None if it is not JSON."""
    text = "\n".join(plain_lines(text))
    opening = re.compile(r"^[ \t]*(?=\{)", re.MULTILINE)
    start = opening.search(text)
    if not start:
        return None
    try:
        document, end = json.JSONDecoder(strict=False).raw_decode(text, start.end())
    except (ValueError, RecursionError) as error:
        raise ParseError(f"the JSON is cut short or damaged: {error}") from None
    if opening.search(text[end:]):
        raise ParseError("there is more than one JSON document; save each run in its own file")
    return json_object(document, "the document")


def json_object(value: object, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ParseError(f"{name} is missing, or is not a JSON object")
    return value


def json_items(value: object) -> list[Any]:
    """Return a list, though some tools write one item bare, and none by leaving the key out."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def json_objects(value: object, name: str) -> list[dict[str, Any]]:
    return [json_object(item, f"an item of {name}") for item in json_items(value)]


def json_text(value: object) -> str | None:
    """Return a scalar as text, since releases disagree on whether a number is quoted."""
    return word(str(value)) if isinstance(value, str | int | float) else None
