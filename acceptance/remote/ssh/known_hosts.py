"""The keys that a known_hosts file lists for a host.

`ssh-keygen` is the judge of that format, but it costs a process for each node and file. So a file of nothing
but whole names and hashed names is read here, once. One line of any other kind sends every name to it.
"""

import base64
import hmac
import os
import re
import stat
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from acceptance.remote.ssh.channel import Deadline
from acceptance.remote.ssh.process import run

Key = tuple[str, str]
"""The type and the base64 text."""

# Each look-up takes a digest for each hashed line. Beyond this, `ssh-keygen` on another core is quicker.
_MOST_HASHED = 1000
_SHA1 = "[A-Za-z0-9+/]{27}="
_SIMPLE_LINE = re.compile(
    rf"(?:\|1\|(?P<salt>{_SHA1})\|(?P<digest>{_SHA1})|(?P<names>[a-z0-9_.:,\[\]-]+))"
    r" (?P<type>[\w.@-]+) (?P<key>[A-Za-z0-9+/=]+)(?: .*)?",
    re.ASCII,
)


@dataclass(frozen=True)
class _SimpleFile:
    by_name: dict[str, set[Key]]
    hashed: list[tuple[bytes, bytes, Key]]

    def keys_of(self, name: str) -> set[Key]:
        text = os.fsencode(name)
        hashed = {key for salt, digest, key in self.hashed if hmac.digest(salt, text, "sha1") == digest}
        return hashed | self.by_name.get(name, set())


def bare_keys(path: str, name: str, deadline: Deadline) -> set[Key] | None:
    """None unless every entry for the name is a bare key: no @cert-authority and no @revoked."""
    status = os.stat(path)
    version = (status.st_ino, status.st_size, status.st_ctime_ns)
    if stat.S_ISREG(status.st_mode) and (simple := _read(path, version)):
        return simple.keys_of(name)
    return _by_ssh_keygen(path, name, deadline)


@lru_cache(maxsize=8)
def _read(path: str, _version: tuple[int, ...]) -> _SimpleFile | None:
    try:
        lines = Path(path).read_bytes().decode("latin-1").split("\n")
    except OSError:
        return None
    file = _SimpleFile(defaultdict(set), [])
    for line in lines:
        if not line or line.startswith("#"):
            continue
        if not (entry := _SIMPLE_LINE.fullmatch(line)):
            return None
        key = (entry["type"], entry["key"])
        if entry["names"]:
            for name in entry["names"].split(","):
                file.by_name[name].add(key)
        else:
            file.hashed.append((base64.b64decode(entry["salt"]), base64.b64decode(entry["digest"]), key))
    return file if len(file.hashed) <= _MOST_HASHED else None


def _by_ssh_keygen(path: str, name: str, deadline: Deadline) -> set[Key] | None:
    found = run(["ssh-keygen", "-F", name, "-f", path], deadline)
    entries = [line.split() for line in found.stdout.splitlines() if not line.startswith("#")]
    if found.stderr or any(len(entry) < 3 or entry[0].startswith("@") for entry in entries):
        return None
    return {(entry[1], entry[2]) for entry in entries}
