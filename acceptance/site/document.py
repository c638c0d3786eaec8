"""Read a YAML site file into a model, with errors that name the file, the line and the fix."""

import difflib
import re
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetJsonSchemaHandler,
    ValidationError,
    model_validator,
)
from pydantic_core import CoreSchema, ErrorDetails

from acceptance.core.decoding import text_of
from acceptance.core.errors import InputError
from acceptance.site.field_docs import field_docs
from acceptance.site.tree import UNPRINTABLE, Tree, Unreadable, normal
from acceptance.site.tree import Place as Place

MAX_FILE_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Source:
    """A file's exact bytes, which is what gets signed and stored, and its name for messages."""

    name: str
    content: bytes

    @classmethod
    def read(cls, path: Path) -> "Source":
        try:
            with path.open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}; check the path") from error
        if len(content) > MAX_FILE_BYTES:
            raise InputError(f"{path}: a site file holds at most {MAX_FILE_BYTES >> 20} MiB; use host ranges")
        return cls(str(path), content)

    @property
    def text(self) -> str:
        if b"\0" in self.content[:2]:  # UTF-16 with no mark, which its approver's editor may show otherwise
            raise InputError(f"{self.name}:1: this is not UTF-8 text; save the file as UTF-8")
        try:
            return text_of(self.content, "strict")
        except UnicodeDecodeError as error:
            line = self.content.count(b"\n", 0, error.start) + 1
            raise InputError(f"{self.name}:{line}: this is not UTF-8 text; save the file as UTF-8") from error

    def plain_text(self) -> str:
        """With one kind of line end and of space, and without what is invisible in an editor."""
        text = re.sub("\r{0,2}\n|[\r\u2028\u2029]", "\n", self.text.removesuffix("\x1a"))
        text = re.sub("[\u200b\u2060\ufeff]", "", re.sub("[\xa0\u2000-\u200a\u202f\u3000]", " ", text))
        if found := UNPRINTABLE.search(text):
            line = text.count("\n", 0, found.start()) + 1
            raise InputError(f"{self.name}:{line}: {found[0]!r} is not text; save the file as plain UTF-8")
        return text


class Contradiction(ValueError):
    """A fault that only shows across fields. `place` leads from the model that raises it to the value."""

    def __init__(self, message: str, *place: str | int) -> None:
        super().__init__(message)
        self.place = place


class Model(BaseModel):
    """A part of a site file. Keys may be typed in any letter case."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    allows_empty: ClassVar[bool] = False
    """Whether a file may hold a key with no value. Elsewhere that would drop a limit or a check unseen."""

    @classmethod
    def __get_pydantic_json_schema__(cls, core: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        schema, docs = handler(core), field_docs(cls)
        keys = handler.resolve_ref_schema(schema).get("properties", {})
        for name, field in cls.model_fields.items():
            if name in docs and (key := field.alias or name) in keys:
                keys[key]["description"] = field.description or docs[name]
        return schema

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        fields: dict[str, Any] = {}
        for key, value in data.items():
            name = normal(key)
            if name not in cls.model_fields:
                raise Contradiction(f"unknown key {key!r}; {suggestion(name, list(cls.model_fields))}", key)
            if name in fields:
                raise Contradiction(f"{key!r} is given twice; keep one", key)
            fields[name] = value
        return {name: value for name, value in fields.items() if value is not None}


def distinct_keys(meaning: Callable[[str], object]) -> BeforeValidator:
    """Refuses two spellings of one key, such as 8G and 8192M, of which a dict would keep only the last."""

    def check(data: Any) -> Any:
        seen: dict[object, str] = {}
        for key in data if isinstance(data, dict) else ():
            try:
                earlier = seen.setdefault(meaning(key), key)
            except ValueError as error:
                raise Contradiction(str(error), key) from None
            if earlier != key:
                raise Contradiction(f"{key!r} is {earlier!r} given twice; keep one", key)
        return data

    return BeforeValidator(check)


def suggestion(typed: str, choices: list[str]) -> str:
    close = difflib.get_close_matches(typed, choices, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices[:30]) or 'none'}"


M = TypeVar("M", bound=Model)

# A run reads each of its files several times, and parsing is most of the cost.
_parsed = lru_cache(maxsize=32)(Tree)


class Document:
    """One YAML file as plain values, and the line of each."""

    def __init__(self, source: Source, *, any_tags: bool = False) -> None:
        self.source = source
        try:
            tree = _parsed(source.plain_text(), any_tags=any_tags)
        except Unreadable as error:
            raise InputError(f"{source.name}:{error.line}: {error}") from None
        self.data: Any = deepcopy(tree.data)
        self._lines, self._empty = tree.lines, tree.empty

    def validate(self, model: type[M]) -> M:
        if not isinstance(self.data, dict):
            raise self.error((), "expected `key: value` lines; see docs/site-files.md for an example")
        if self._empty and not model.allows_empty:
            raise self.error(self._empty[0], _no_value(self._empty[0]))
        try:
            return model.model_validate(self.data)
        except ValidationError as error:
            # A list whose every item is faulty is also reported as too short, which only misleads.
            faults = [fault for fault in error.errors() if fault["type"] != "too_short" or not fault["input"]]
            lines = dict.fromkeys(str(self.error(*_explain(fault))) for fault in faults[:10])
            raise InputError("\n".join(lines)) from None

    def error(self, place: Place, message: str) -> InputError:
        # A model may wrap a lone value in a list, so a step that the file lacks is passed over.
        found: Place = ()
        for step in place:
            if (further := (*found, normal(step) if isinstance(step, str) else step)) in self._lines:
                found = further
        return InputError(f"{self.source.name}:{self._lines.get(found, 1)}: {message}")


def _name(place: Place) -> str:
    return next((step for step in reversed(place) if isinstance(step, str) and step != "[key]"), "value")


def _no_value(place: Place) -> str:
    fix = "give one, or remove the key. Inside {} or [], quote a value that holds a comma"
    return f"{_name(place)!r} has no value; {fix}"


def _explain(fault: ErrorDetails) -> tuple[Place, str]:
    place = fault["loc"]
    cause = fault.get("ctx", {}).get("error")
    if isinstance(cause, Contradiction):
        return (*place, *cause.place), str(cause)
    name = _name(place)
    if fault["input"] is None:
        return place, _no_value(place)
    if fault["type"] == "too_short":
        return place, f"{name}: the list is empty; give at least one"
    if fault["type"] == "tuple_type":
        return place, f"{name}: expected a list; start each item with `- `"
    if fault["type"] == "missing":
        return place, f"{name!r} is missing; add it"
    if fault["type"] in ("model_type", "dict_type"):
        return place, f"{name}: expected `key: value` lines, not {fault['input']!r:.60}"
    if cause is not None:
        return place, f"{name}: {cause}"
    return place, f"{name}: {fault['msg'].replace('Input should', 'should')}, not {fault['input']!r:.60}"
