"""Evidence and series as the store's rows. Nothing here needs the store, so any process can do it."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from isal import isal_zlib

from acceptance.core.evidence import Evidence, Series
from acceptance.store.released import problem_of

Step = Sequence[Evidence]
Read = Callable[[Step], list[Series]]
Parse = Callable[[Evidence], object]
"""It returns what a check would later parse from that evidence, or None to leave it to the check."""

_BATCH_BYTES = 500_000
"""So much evidence is worth a message to another process."""
_BYTES_BESIDE_OUTPUT = 1000


@dataclass
class Rows:
    """Some steps, ready to be inserted, and what was read from them."""

    of_evidence: list[tuple[Any, ...]] = field(default_factory=list)
    of_series: list[tuple[Any, ...]] = field(default_factory=list)
    series: list[Series] = field(default_factory=list)
    parsed: list[tuple[str, int, object]] = field(default_factory=list)
    """The node, the number of the evidence, and the value."""


def numbered(steps: Iterable[Step], last_id: int) -> Iterator[Step]:
    """Evidence that has a number keeps it."""
    for step in steps:
        yield (step := [changed(e, id=e.id or last_id + n) for n, e in enumerate(step, 1)])
        last_id = max([last_id, *(e.id for e in step)])


def batched(steps: Iterable[Step]) -> Iterator[list[Step]]:
    batch: list[Step] = []
    size = 0
    for step in steps:
        batch.append(step)
        size += sum(len(e.stdout) + len(e.stderr) + _BYTES_BESIDE_OUTPUT for e in step)
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def rows_of(run_id: str, read: Read | None, parse: Parse | None, steps: Iterable[Step]) -> Rows:
    rows = Rows()
    for step in steps:
        rows.of_evidence += (evidence_row(run_id, evidence) for evidence in step)
        if read:
            rows.series += read(step)
        for evidence in step:
            with suppress(Exception):  # the check will meet the same, and it must not cost the evidence
                if parse and (value := parse(evidence)) is not None:
                    rows.parsed.append((evidence.node, evidence.id, value))
    rows.of_series = [series_row(run_id, series) for series in rows.series]
    return rows


def changed(evidence: Evidence, **fields: Any) -> Evidence:
    """This is `dataclasses.replace` in a fifth of its time."""
    copy = object.__new__(Evidence)
    vars(copy).update(vars(evidence), **fields)
    return copy


def pack(fields: dict[str, Any]) -> bytes:
    return isal_zlib.compress(json.dumps(fields).encode(), 1)


def unpack(body: bytes) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(isal_zlib.decompress(body))
    return fields


def evidence_row(run_id: str, evidence: Evidence) -> tuple[Any, ...]:
    return run_id, evidence.id, evidence.node, evidence.kind, evidence.started, pack(vars(evidence))


def series_row(run_id: str, series: Series) -> tuple[Any, ...]:
    about = {name: value for name, value in vars(series).items() if name not in ("metric", "samples")}
    about["problem"] = series.problem and vars(series.problem)
    return run_id, series.metric, json.dumps(about), series.samples.astype("<f8").tobytes()


def series_in(metric: str, about: str, samples: bytes) -> Series:
    fields = json.loads(about)
    fields |= {"nodes": tuple(fields["nodes"]), "evidence": tuple(fields["evidence"])}
    fields["problem"] = fields["problem"] and problem_of(fields["problem"], fields["nodes"])
    return Series(metric=metric, samples=np.frombuffer(samples, "<f8"), **fields)
