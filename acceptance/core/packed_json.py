"""A large JSON document, encoded once and held compressed."""

from collections.abc import Iterator
from typing import Any

from isal import isal_zlib

from acceptance.core.keyed import Keyed, json_by_line

_PIECE_BYTES = 1 << 16


class PackedJson:
    def __init__(self, document: Keyed | dict[str, Any]) -> None:
        packer = isal_zlib.compressobj(level=1)
        self.packed = b"".join([*map(packer.compress, json_by_line(document)), packer.flush()])
        """It is in zlib's format."""

    def __iter__(self) -> Iterator[bytes]:
        """Yield the text in pieces."""
        unpacker = isal_zlib.decompressobj()
        for start in range(0, len(self.packed), _PIECE_BYTES):
            yield unpacker.decompress(self.packed[start : start + _PIECE_BYTES])
        yield unpacker.flush()
