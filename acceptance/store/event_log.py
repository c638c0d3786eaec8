"""The events of each command that measured, as JSON lines in a folder beside the store.

They are not in the store, where a reader and the writer would block each other.
"""

import fcntl
import json
import os
import secrets
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from acceptance.core.errors import InputError
from acceptance.core.events import Event, RunAborted

FORMAT = 1
SILENCE_S = 60
"""A writer touches its log every few seconds, so one that has not for this long is gone."""

_POLL_S = 0.25
_LAST_LINE = b'{"end": true}\n'
_ADAPTERS = {kind.name: TypeAdapter(kind) for kind in Event.__subclasses__()}
_KILLED = "Its process is gone and left no last event: it was killed, or its disk was full."


class Header(BaseModel):
    """This is the first line of a log."""

    format: int = FORMAT
    cluster: str = ""
    locked_on: str | None = None
    """The host on which the writer locks the file for as long as it lives, if the file system lets it."""


@dataclass(frozen=True)
class Entry:
    time: float
    event: Event | None
    """It is None for a type that a later release added."""
    fields: Mapping[str, Any]
    """The whole line."""

    @classmethod
    def of(cls, event: Event, at: float, **more: object) -> "Entry":
        return cls(at, event, {"format": FORMAT, "time": round(at, 3), **more, **event.as_json()})


def folder_of(store: Path) -> Path:
    return Path(f"{os.path.realpath(store)}.live")


def logs_of(store: Path) -> list[Path]:
    """Return the logs, oldest first."""
    return sorted(folder_of(store).glob("*.jsonl"))


def new_log(store: Path) -> Path:
    return folder_of(store) / f"{datetime.now(timezone.utc):%Y%m%d-%H%M%S-%f}-{secrets.token_hex(2)}.jsonl"


def page_of(log: Path) -> Path:
    return log.with_suffix(".html")


class LogWriter:
    def __init__(self, path: Path, cluster: str) -> None:
        """The log gets its name only once it is locked, or a watcher could take the run for dead."""
        self.path = path
        path.parent.mkdir(exist_ok=True)
        draft = path.with_suffix(".new")
        self._file = draft.open("xb", buffering=0)
        header = Header(cluster=cluster)
        with suppress(OSError):  # Lustre, for one, can be mounted without locks
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            header.locked_on = socket.gethostname()
        self._unwritten = bytearray()
        try:
            self._write(f"{header.model_dump_json()}\n".encode())
            draft.rename(path)
        except OSError:
            self._file.close()
            draft.unlink()
            raise

    def append(self, entry: Entry) -> None:
        """Raise OSError if the disk is full. What was not written is tried again with the next line."""
        self._write(f"{json.dumps(entry.fields)}\n".encode())

    def touch(self) -> None:
        os.utime(self._file.fileno())

    def close(self) -> None:
        with self._file:
            self._write(_LAST_LINE)

    def _write(self, line: bytes) -> None:
        self._unwritten += line
        while self._unwritten:
            del self._unwritten[: self._file.write(self._unwritten)]


class LogReader:
    """This takes no lock that the writer could wait for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            first = file.readline()
        try:
            self.header = Header.model_validate_json(first)
        except ValidationError:
            raise InputError(f"{path}:1: this is not an event log; move it out of its folder") from None
        if self.header.format > FORMAT:
            raise InputError(f"{path}: its format is {self.header.format}; upgrade gpu-acceptance to read it")
        self._offset = len(first)

    def mentions(self, run_id: str) -> bool:
        """The parts of a campaign's run have its id, a dot and their own name."""
        start, content = json.dumps({"run_id": run_id})[1:-2].encode(), self.path.read_bytes()
        return start + b'"' in content or start + b"." in content

    def first_run_id(self) -> str | None:
        """A command that still waits for its nodes has none, and nor has one that was refused."""
        with self.path.open("rb") as file:
            lines = (line for line in islice(file, 1, None) if line.endswith(b"\n") and line != _LAST_LINE)
            return next(
                filter(None, (_entry_of(line, self.path).fields.get("run_id") for line in lines)), None
            )

    def is_being_written(self) -> bool:
        # Opening it anew also makes an NFS client ask the server.
        with self.path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            except OSError:
                pass
            else:
                if self.header.locked_on == socket.gethostname():
                    return False
            # A lock may be local to its host, so there only silence shows that the writer is gone.
            status = os.fstat(file.fileno())
            file.seek(max(status.st_size - len(_LAST_LINE), 0))
            return file.read() != _LAST_LINE and time.time() - status.st_mtime < SILENCE_S

    def entries(self) -> list[Entry]:
        """Return what has been written since the last reading, without waiting for more."""
        return [_entry_of(line, self.path) for line in self._new_lines() if line != _LAST_LINE]

    def follow(self) -> Iterator[Entry | None]:
        """Yield every entry up to the end of the command, and None after each wait for more."""
        while True:
            is_alive = self.is_being_written()  # asked first, so that its last lines are not missed
            for line in self._new_lines():
                if line == _LAST_LINE:
                    return
                yield _entry_of(line, self.path)
            if not is_alive:
                yield Entry.of(RunAborted(_KILLED), self.path.stat().st_mtime)
                return
            time.sleep(_POLL_S)
            yield None

    def _new_lines(self) -> list[bytes]:
        with self.path.open("rb") as file:
            file.seek(self._offset)
            whole = [line for line in file if line.endswith(b"\n")]
        self._offset += sum(map(len, whole))
        return whole


def _entry_of(line: bytes, path: Path) -> Entry:
    try:
        fields = json.loads(line)
        adapter = _ADAPTERS.get(fields["event"])
        return Entry(float(fields["time"]), adapter.validate_python(fields) if adapter else None, fields)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path}: a line is damaged; the run's report is not affected") from None
