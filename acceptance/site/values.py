"""The kinds of value that site files hold: quantities with units, names and addresses."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, PlainSerializer, PlainValidator, WithJsonSchema

_BITS = {"": 1e-9, "k": 1e-6, "m": 1e-3, "g": 1.0, "t": 1e3}
_BITS |= {"ki": 2**10 / 1e9, "mi": 2**20 / 1e9, "gi": 2**30 / 1e9}
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "usec": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0}
_SECONDS |= {"m": 60.0, "min": 60.0, "h": 3600.0, "d": 86400.0, "day": 86400.0, "days": 86400.0}
_SECONDS |= {"minute": 60.0, "minutes": 60.0, "hour": 3600.0, "hours": 3600.0}
_TEXT = WithJsonSchema({"type": "string"})


def _split(value: Any, example: str) -> tuple[float, str]:
    text = " ".join(value.split()) if isinstance(value, str) else f"{value!r:.60}"
    match = re.fullmatch(r"\+?([0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+) ?([^\d\s,.]\S*)?", text)
    if not match:
        raise ValueError(f"cannot read {value!r:.60}; write one number and its unit, such as {example}")
    return float(match[1]), match[2] or ""


def _above_zero(number: float, value: Any) -> float:
    if number <= 0:
        raise ValueError(f"{value!r} is zero; give more, or leave the key out")
    return number


def whole(value: Any) -> Any:
    """Read a whole number strictly.

    pydantic would read `10.000`, which is ten thousand in much of the world, as ten.
    """
    if not isinstance(value, str):
        return value
    if not re.fullmatch(r"[+-]?[0-9][0-9_]{0,17}", value.strip()):
        raise ValueError(f"{value!r:.60} is not a whole number; write digits only, such as 1000")
    return int(value.replace("_", ""))


def gbps(value: Any) -> float:
    number, unit = _split(value, "380 Gb/s")
    match = re.fullmatch(r"([kmg]i|[kmgt]?)(bits?|bytes?|b)(/s(?:ec)?|ps)", unit, re.IGNORECASE | re.ASCII)
    if not match:
        raise ValueError(f"{value!r:.60} needs a unit of bandwidth, such as 380 Gb/s or 47.5 GB/s")
    # Only its case tells b from B, and a unit typed in one case throughout has lost that.
    if len(match[2]) == 1 and (unit.isupper() or (unit.islower() and match[3] != "ps")):
        raise ValueError(f"{value!r} could mean bits or bytes; write Gb/s or GB/s")
    if unit == "MB/sec":
        raise ValueError(f"{value!r} is how perftest spells MiB/s; write MiB/s, or MB/s for 10^6 bytes")
    is_bytes = match[2] == "B" or match[2].lower().startswith("byte")
    return _above_zero(number, value) * _BITS[match[1].lower()] * (8 if is_bytes else 1)


def seconds(value: Any) -> float:
    number, unit = _split(value, "5 us, 30 s or 2 h")
    if unit.lower() not in _SECONDS:
        raise ValueError(f"{value!r:.60} needs a unit of time, such as 5 us, 30 s or 2 h")
    return _above_zero(number, value) * _SECONDS[unit.lower()]


def share(value: Any) -> float:
    number, unit = _split(value, "5%")
    if unit != "%":
        raise ValueError(f"{value!r} needs a percent sign, such as 5%")
    return number / 100


def size_bytes(value: Any) -> int:
    """Read a size. K, M, G and T are powers of 1024, as they are to nccl-tests."""
    number, unit = _split(value, "64K or 8G")
    match = re.fullmatch(r"([kmgt]?)(?:i?b)?", unit.lower())
    if not match or number <= 0:
        raise ValueError(f"{value!r} is not a size such as 64K or 8G")
    size = number * 1024 ** " kmgt".index(match[1] or " ")
    if size != int(size):
        raise ValueError(f"{value!r} is not a whole number of bytes; write a size such as 64K or 8G")
    return int(size)


def swept_size(value: Any) -> int:
    """Read a size at which a collective can be measured."""
    size = size_bytes(value)
    if size & (size - 1) or size < 2**20:
        raise ValueError(f"{size} bytes cannot be swept; give a power of two from 1M up, such as 8G")
    return size


def size_name(size: int) -> str:
    for power, letter in ((30, "G"), (20, "M"), (10, "K")):
        if size >= 2**power and size % 2**power == 0:
            return f"{size >> power}{letter}"
    return str(size)


@lru_cache(maxsize=1024)  # every node has the same few
def pci_address(value: str) -> str:
    """Return a PCI address as the kernel spells it.

    NVML pads the domain to eight digits, and lspci leaves it out.
    """
    match = re.fullmatch(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", value.strip().lower())
    if not match:
        raise ValueError(f"{value!r} is not a PCI address such as 0000:18:00.0")
    return f"{int(match[1] or '0', 16):04x}:{match[2]}"


@dataclass(frozen=True)
class Floor:
    """The least bandwidth allowed: a rate, or a share of what the links can carry."""

    gbps: float | None = None
    share: float | None = None

    @classmethod
    def read(cls, value: Any) -> "Floor":
        if not str(value).rstrip().endswith("%"):
            return cls(gbps=gbps(value))
        if share(value) > 1:
            raise ValueError(f"no link carries {value} of its rate; give at most 100%")
        return cls(share=_above_zero(share(value), value))

    def in_gbps(self, line_rate_gbps: float | None) -> float | None:
        if self.share is None:
            return self.gbps
        return self.share * line_rate_gbps if line_rate_gbps else None


class ErrorLimit(int):
    """The most errors allowed: `3` in the whole run, or a rate such as `3 per 125 min`."""

    per_s: float | None = None

    @classmethod
    def read(cls, value: Any) -> "ErrorLimit":
        count, *period = re.split(r"(?i) *(?:/|\bper\b|\bin\b) *", str(value), maxsplit=1)
        if not re.fullmatch(r"\+?[0-9][0-9_]{0,17}", count.strip()):
            raise ValueError(f"{value!r:.60} is no count of errors; write 3, or a rate such as 3 per 125 min")
        limit = cls(count.replace("_", ""))
        if period:
            limit.per_s = seconds(period[0] if period[0][:1] in ".0123456789" else f"1 {period[0]}")
        return limit

    def allowed(self, watched_s: float) -> int:
        """Return the most errors in that time. A run shorter than one period is allowed the whole count."""
        return max(int(self), math.floor(self * watched_s / self.per_s)) if self.per_s else int(self)


def _device_name(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}", value):
        raise ValueError(f"{value!r} is not a device name such as mlx5_0")
    return value


def _known_format(value: int) -> int:
    if value != 1:
        raise ValueError(f"this release reads format 1, not {value}; upgrade gpu-acceptance")
    return value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


T = TypeVar("T")

Whole = Annotated[int, BeforeValidator(whole)]
Rate = Annotated[float, PlainValidator(gbps), _TEXT]
Duration = Annotated[float, PlainValidator(seconds), _TEXT]
Share = Annotated[float, PlainValidator(share), _TEXT]
Size = Annotated[int, PlainValidator(size_bytes), WithJsonSchema({"type": ["string", "integer"]})]
SweptSize = Annotated[int, PlainValidator(swept_size), WithJsonSchema({"type": ["string", "integer"]})]
BandwidthFloor = Annotated[Floor, PlainValidator(Floor.read), PlainSerializer(repr), _TEXT]
Errors = Annotated[
    ErrorLimit,
    PlainValidator(ErrorLimit.read),
    PlainSerializer(lambda limit: f"{limit} per {limit.per_s:g} s" if limit.per_s else int(limit)),
    WithJsonSchema({"type": ["string", "integer"]}),
]
PciAddress = Annotated[str, AfterValidator(pci_address)]
DeviceName = Annotated[str, AfterValidator(_device_name)]
Format = Annotated[Whole, AfterValidator(_known_format)]
LowerCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
UpperCase = BeforeValidator(lambda value: value.strip().upper() if isinstance(value, str) else value)


class _AlsoAlone:
    """This tells JSON Schema what `_listed` allows."""

    @staticmethod
    def __get_pydantic_json_schema__(schema: Any, handler: Any) -> dict[str, Any]:
        listed = handler(schema)
        return {"anyOf": [listed, listed["items"]]}


OneOrMore = Annotated[tuple[T, ...], BeforeValidator(_listed), _AlsoAlone]
