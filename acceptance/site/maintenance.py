"""The maintenance approval: who may be disturbed by a drill without being held for it, and when."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

from pydantic import ConfigDict, Field, model_validator

from acceptance.site import hosts
from acceptance.site.document import Contradiction, Model
from acceptance.site.drill import FaultKind
from acceptance.site.values import Format, LowerCase, OneOrMore


def _moment(value: Any, key: str) -> datetime:
    with suppress(ValueError):
        moment = datetime.fromisoformat(re.sub(r" ?(Z|UTC)$", "+00:00", str(value).strip()))
        if moment.tzinfo:
            return moment
    raise Contradiction(f"`{key}` needs a time with its zone, such as 2027-01-09T22:00Z", key)


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    """Return whether a pattern matches the name. `*` matches any text, and nothing else is special."""
    return any(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), name) for pattern in patterns)


def _as_written(schema: dict[str, Any]) -> None:
    schema["properties"] = {key.replace("start", "from"): own for key, own in schema["properties"].items()}
    schema["required"] = [key.replace("start", "from") for key in schema["required"]]


class Maintenance(Model):
    """Who may be disturbed by a drill without being held for it, and when."""

    model_config = ConfigDict(json_schema_extra=_as_written)

    format: Format = 1
    cluster: Annotated[str, Field(min_length=1)]
    reason: Annotated[str, Field(min_length=1)]
    start: Annotated[datetime, Field(description="With its zone, such as 2027-01-09T22:00Z.")]
    until: datetime
    nodes: hosts.Hosts = ()
    """`all` covers every node and every adapter."""
    adapters: OneOrMore[str] = ()
    """Those of no node in the inventory, as a refusal names them. `*` stands for any text."""
    faults: OneOrMore[Annotated[FaultKind, LowerCase]] = ()
    """Unless given, all."""
    targets: OneOrMore[str] = ()
    """Unless given, all. `*` stands for any text."""

    @model_validator(mode="before")
    @classmethod
    def _window(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        keys = {str(key).lower(): key for key in data}
        if "start" in keys or len(keys) < len(data):
            raise Contradiction("give each key once, and the window as `from` and `until`")
        start, until = (_moment(data.get(keys.get(key)), key) for key in ("from", "until"))
        if until <= start:
            raise Contradiction("the window ends before it starts; give a later `until`", "until")
        rest = {key: value for key, value in data.items() if str(key).lower() not in ("from", "until")}
        return rest | {"start": start, "until": until}

    @model_validator(mode="after")
    def _covers_something(self) -> "Maintenance":
        if not self.nodes and not self.adapters:
            raise Contradiction("this covers nothing; give `nodes` or `adapters`, or `nodes: all`")
        return self

    def uncovered(self, nodes: set[str], adapters: set[str]) -> tuple[set[str], set[str]]:
        if self.nodes == ("all",):
            return set(), set()
        covered = {name for ranges in self.nodes for name in hosts.expand(ranges)}
        return nodes - covered, {name for name in adapters if not matches(name, self.adapters)}
