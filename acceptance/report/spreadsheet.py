"""Rows as CSV in which text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from acceptance.core.keyed import Keyed
from acceptance.report.text import one_line

# A spreadsheet would run text that starts like a formula. In some locales a semicolon starts a cell too.
_FORMULA = re.compile(r'(?:^|; ?)(?=[ "]*[-=+@\uff0d\uff1d\uff0b\uff20])')


def to_csv(rows: Iterable[Mapping[str, object] | Keyed], columns: Sequence[str]) -> bytes:
    return b"".join(map(csv_line, [columns, *([row[column] for column in columns] for row in rows)]))


def csv_line(values: Iterable[object]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerow([_as_text(value) if isinstance(value, str) else value for value in values])
    return text.getvalue().encode(errors="replace")


@lru_cache(maxsize=1024)
def _as_text(value: str) -> str:
    return _FORMULA.sub(r"\g<0>'", one_line(value))
