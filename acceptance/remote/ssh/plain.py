"""Decides whether a route is plain enough for paramiko to do exactly what `ssh` would.

Plain is a direct connection, with one unencrypted key, to a host whose key is listed as such in
known_hosts. Any doubt goes to `ssh`, so only `ssh` ever refuses a host key or records a new one.
"""

import os
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm

from acceptance.remote.ssh.channel import Deadline
from acceptance.remote.ssh.config import Hop, Route
from acceptance.remote.ssh.known_hosts import bare_keys

# Listing what is understood, rather than what is not, sends the keywords of future releases to ssh.
_HONOURED = {
    *("host", "hostname", "port", "user", "sendenv", "serveraliveinterval"),
    *("hostkeyalias", "userknownhostsfile", "globalknownhostsfile"),
    *("identityfile", "identitiesonly", "identityagent"),
    *("ciphers", "macs", "kexalgorithms", "hostkeyalgorithms"),
}
_WITHOUT_EFFECT = {
    *("loglevel", "syslogfacility", "escapechar", "hashknownhosts", "addkeystoagent"),
    *("connecttimeout", "serveralivecountmax", "tcpkeepalive", "exitonforwardfailure"),
    *("forwardx11trusted", "xauthlocation", "localcommand", "numberofpasswordprompts"),
    *("passwordauthentication", "kbdinteractiveauthentication", "gssapiauthentication"),
}


@dataclass(frozen=True)
class Credentials:
    identity: paramiko.PKey
    host_keys: frozenset[tuple[str, str]]
    """The type and base64 text of each key that known_hosts lists for the node."""


def plain_credentials(route: Route, deadline: Deadline) -> Credentials | None:
    """What paramiko needs for the route, or None if it is not plain."""
    if route.customised - _HONOURED - _WITHOUT_EFFECT:
        return None
    identity = _only_identity(route.node)
    if identity is None:
        return None
    host_keys = _listed_host_keys(route.node, deadline)
    return Credentials(identity, host_keys) if host_keys else None


def _only_identity(node: Hop) -> paramiko.PKey | None:
    agent = node.get("identityagent") if "identityagent" in node.settings else os.environ.get("SSH_AUTH_SOCK")
    if agent and node.get("identitiesonly") != "yes":
        return None
    paths = node.identity_files
    # `ssh -G` leaves the tokens in these names unexpanded.
    if any(re.search(r"[%$]", str(path)) or os.path.exists(f"{path}-cert.pub") for path in paths):
        return None
    present = [path for path in paths if os.path.exists(path)]
    if len(present) != 1:
        return None
    status = present[0].stat()
    readable_by_others = status.st_mode & 0o077
    return None if readable_by_others else _load(present[0], status.st_mtime_ns)


@lru_cache(maxsize=16)  # checking an RSA key takes longer than a handshake
def _load(path: Path, _modified_ns: int) -> paramiko.PKey | None:
    try:
        return paramiko.PKey.from_path(path)
    except (
        OSError,
        TypeError,  # encrypted
        ValueError,
        UnsupportedAlgorithm,
        paramiko.SSHException,
        paramiko.pkey.UnknownKeyType,
    ):
        return None


def _listed_host_keys(node: Hop, deadline: Deadline) -> frozenset[tuple[str, str]]:
    """Empty unless every entry for the node is a bare key: no @cert-authority and no @revoked."""
    hostname, port = node.address
    name = node.get("hostkeyalias") or (hostname if port == 22 else f"[{hostname}]:{port}")
    keys = set()
    for keyword in ("userknownhostsfile", "globalknownhostsfile"):
        # `ssh -G` joins these with spaces and quotes none.
        for path in re.split(r" (?=/)", node.get(keyword)):
            if not os.path.exists(path):
                if re.search(r"[ ~%$]", path):  # perhaps misread, and it may revoke the key
                    return frozenset()
                continue
            if path == os.devnull:
                continue
            if (listed := bare_keys(path, name, deadline)) is None:
                return frozenset()
            keys |= listed
    return frozenset(keys)
