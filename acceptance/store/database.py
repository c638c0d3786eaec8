"""The SQLite file that holds every run of a site."""

import os
import secrets
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from acceptance import __version__
from acceptance.core.errors import InputError, StoreError
from acceptance.store import schema
from acceptance.store.patience import SLICE_S, PatientConnection

Origin = Literal["measured", "imported"]


@dataclass(frozen=True)
class RunEntry:
    id: str
    cluster: str
    origin: Origin
    note: str
    harness: str
    started: float
    ended: float | None = None
    verdict: str | None = None


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(time.time()))}-{secrets.token_hex(2)}"


class Store:
    """Safe on an NFS home: a rollback journal, since WAL needs shared memory, and short transactions."""

    def __init__(self, path: Path | None, *, create: bool = False, read_only: bool = False) -> None:
        """With no path, the store lives in memory. With `read_only`, an earlier format stays as it is."""
        self.name = str(path or ":memory:")
        if path and not create and not os.path.exists(path):
            raise InputError(f"{path}: there is no store here; give --store the one that the run used")
        try:
            with ExitStack() as unless_opened:
                self._connection = sqlite3.connect(
                    self.name, timeout=SLICE_S, isolation_level=None, factory=PatientConnection
                )
                unless_opened.callback(self.close)
                self._connection.execute("PRAGMA synchronous = FULL")
                self._connection.execute("PRAGMA foreign_keys = ON")
                schema.migrate(self._connection, self.name, read_only)
                # Only now that the file is known to be ours: leaving WAL rewrites it.
                self._connection.execute("PRAGMA journal_mode = DELETE")
                unless_opened.pop_all()
        except sqlite3.Error as error:
            raise InputError(f"{self.name}: cannot open the store ({error}); check --store") from error

    @property
    def is_in_memory(self) -> bool:
        return self.name == ":memory:"

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process that is handed the store opens the same file, to read it."""
        if self.is_in_memory:
            raise TypeError("a store in memory cannot be handed to another process")
        return partial(Store, read_only=True), (Path(self.name),)

    def close(self) -> None:
        self._connection.close()

    def query(self, sql: str, *parameters: Any) -> Iterator[Any]:
        """Fetched whole, so that a slow reader does not hold the lock against another run's writes."""
        try:
            return iter(self._connection.execute(sql, parameters).fetchall())
        except sqlite3.OperationalError as error:
            raise StoreError(f"{self.name}: cannot read the store ({error}); try again") from error
        except sqlite3.DatabaseError as error:
            raise self.damaged(error) from error

    def damaged(self, cause: Exception) -> InputError:
        return InputError(f"{self.name}: the store is damaged ({cause}); restore it, or use another")

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield self._connection
                self._connection.execute("COMMIT")  # which may have to wait for a reader
        except sqlite3.OperationalError as error:
            raise StoreError(
                f"{self.name}: cannot write to the store ({error}); make room, then resume"
            ) from error
        except sqlite3.DatabaseError as error:
            # Its subclasses are our own mistakes, such as a broken constraint.
            if type(error) is sqlite3.DatabaseError:
                raise self.damaged(error) from error
            raise

    def begin(
        self,
        cluster: str,
        inputs: Mapping[str, bytes],
        origin: Origin = "measured",
        note: str = "",
        run_id: str | None = None,
    ) -> RunEntry:
        now = time.time()
        note = note.encode(errors="replace").decode()  # an argument need not be UTF-8
        return self.enter(RunEntry(run_id or new_run_id(), cluster, origin, note, __version__, now), inputs)

    def enter(self, run: RunEntry, inputs: Mapping[str, bytes]) -> RunEntry:
        with self.transaction() as database:
            database.execute(
                "INSERT INTO runs (id, cluster, origin, note, harness, started) VALUES (?, ?, ?, ?, ?, ?)",
                (run.id, run.cluster, run.origin, run.note, run.harness, run.started),
            )
            database.executemany(
                "INSERT INTO inputs VALUES (?, ?, ?)", [(run.id, *file) for file in inputs.items()]
            )
        return run

    def runs(self) -> list[RunEntry]:
        """Oldest first."""
        columns = "id, cluster, origin, note, harness, started, ended, verdict"
        return [RunEntry(*row) for row in self.query(f"SELECT {columns} FROM runs ORDER BY started, rowid")]

    def run(self, run_id: str) -> RunEntry:
        runs = self.runs()
        if found := runs[-1:] if run_id == "latest" else [run for run in runs if run.id == run_id]:
            return found[0]
        raise InputError(f"{self.name}: there is no run {run_id!r}; `acceptance runs` lists them")

    def replace_inputs(self, run_id: str, files: Mapping[str, bytes]) -> None:
        with self.transaction() as database:
            database.executemany(
                "REPLACE INTO inputs VALUES (?, ?, ?)", [(run_id, *file) for file in files.items()]
            )

    def remove(self, run_id: str) -> None:
        """Take out a run that could only be entered in part."""
        with self.transaction() as database:
            for table in ("series", "evidence", "inputs", "distributions"):
                database.execute(f"DELETE FROM {table} WHERE run = ?", (run_id,))
            database.execute("DELETE FROM runs WHERE id = ?", (run_id,))

    def input_by_run(self, name: str) -> dict[str, bytes]:
        """Return the input of that name for each run that has it."""
        return dict(self.query("SELECT run, content FROM inputs WHERE name = ?", name))

    def inputs(self, run_id: str) -> dict[str, bytes]:
        return dict(self.query("SELECT name, content FROM inputs WHERE run = ?", run_id))
