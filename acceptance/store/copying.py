"""Runs carried from one store into another. Each arrives whole or not at all."""

import sqlite3
from collections.abc import Iterable, Mapping
from dataclasses import replace

from acceptance.store.database import RunEntry, Store
from acceptance.store.record import Record
from acceptance.store.rows import evidence_row, series_row


def merge_runs(target: Store, run: RunEntry, inputs: Mapping[str, bytes], parts: Iterable[Record]) -> Record:
    """One new run that holds the evidence of all the parts, numbered on from one to the next."""
    with target.transaction() as database:
        _write(database, run, inputs, parts)
    return Record(target, run)


def copy_run(target: Store, source: Record) -> None:
    """Under its own id. An unfinished copy is brought up to date, and a finished one stays as it is."""
    run = source.run
    if any(known.id == run.id and known.verdict for known in target.runs()):
        return
    with target.transaction() as database:
        for table in ("series", "evidence", "inputs"):
            database.execute(f"DELETE FROM {table} WHERE run = ?", (run.id,))
        database.execute("DELETE FROM runs WHERE id = ?", (run.id,))
        _write(database, run, source.store.inputs(run.id), [source])
    if run.ended and (result := source.result()):
        Record(target, run).conclude(result, run.ended)


def _write(
    database: sqlite3.Connection, run: RunEntry, inputs: Mapping[str, bytes], parts: Iterable[Record]
) -> None:
    database.execute(
        "INSERT INTO runs (id, cluster, origin, note, harness, started) VALUES (?, ?, ?, ?, ?, ?)",
        (run.id, run.cluster, run.origin, run.note, run.harness, run.started),
    )
    database.executemany("INSERT INTO inputs VALUES (?, ?, ?)", [(run.id, *file) for file in inputs.items()])
    offset = 0
    for part in parts:
        for found in part.evidence():
            row = evidence_row(run.id, replace(found, id=offset + found.id))
            database.execute("INSERT INTO evidence VALUES (?, ?, ?, ?, ?, ?)", row)
        for series in (one for metric in part.metrics() for one in part.each_series(metric)):
            cited = replace(series, evidence=tuple(offset + id for id in series.evidence))
            database.execute("INSERT INTO series VALUES (?, ?, ?, ?)", series_row(run.id, cited))
        offset += part.last_id()
