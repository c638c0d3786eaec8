"""Put a bundle's files on the disk. A helper process imports this, so it imports little."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from acceptance.report import evidence_files
from acceptance.store.record import Record

Digests = dict[str, str]
"""The checksum of each file, by its path in the bundle."""


def write_files(folder: Path, files: Iterable[tuple[str, bytes | Iterable[bytes]]]) -> Digests:
    """A large file is given in pieces, and is never in memory whole."""
    digests, made = {}, set()
    for name, content in files:
        if (parent := os.path.dirname(name)) not in made:
            (folder / parent).mkdir(parents=True, exist_ok=True)
            made.add(parent)
        digest = hashlib.sha256()
        with open(os.path.join(folder, name), "wb") as file:
            for piece in [content] if isinstance(content, bytes) else content:
                file.write(piece)
                digest.update(piece)
        digests[name] = digest.hexdigest()
    return digests


def evidence_in(record: Record) -> Iterator[tuple[str, bytes]]:
    for one in record.evidence():
        yield evidence_files.path_of(one.id, one.node, one.kind), evidence_files.to_file(one)


def write_evidence(folder: Path, record: Record) -> Digests:
    return write_files(folder, evidence_in(record))
