"""The node's files, clock and environment.

The file system root and the speed of the clock come from the environment. Both are reported in the
greeting, and a run that saw anything but `/` and 1 is never ACCEPTED.

`shutil` and `socket` are imported where they are used, so that a node's first answer does not wait for them.
"""

import fnmatch
import os
import stat
import sys
import time
from typing import Any, Dict, List, Optional

ROOT = os.environ.get("ACCEPTANCE_PROBE_ROOT", "").rstrip("/")
CLOCK_SPEED = _FULL_SPEED = float(os.environ.get("ACCEPTANCE_PROBE_CLOCK", "1"))
MAX_FILE_BYTES = 1 << 20
_FOR_RANKS = (
    "LD_LIBRARY_PATH",
    "NCCL_",
    "RCCL_",
    "HSA_",
    "UCX_",
    "OMPI_MCA_btl",
    "OMPI_MCA_pml",
    "OMPI_MCA_mtl",
    "OMPI_MCA_coll",
)
_WILDCARDS = frozenset("*?[")
_FENCE = "acceptance-environment"


def clock() -> float:
    return time.monotonic() * CLOCK_SPEED


def slow_clock(most: float) -> float:
    """A drill cannot poll a clock that runs very fast. Returns the speed, which on a real node stays 1."""
    global CLOCK_SPEED
    if most < _FULL_SPEED:
        CLOCK_SPEED = most
        os.environ["ACCEPTANCE_PROBE_CLOCK"] = str(most)
    return CLOCK_SPEED


def native(text: str) -> str:
    """Text that reaches the system as UTF-8. With no locale, Python 3.6 would refuse all but ASCII."""
    return os.fsdecode(text.encode("utf-8", "surrogateescape"))


def readable(text: str) -> str:
    """The reverse of `native`."""
    return os.fsencode(text).decode("utf-8", "replace")


def reply(operations: object, name: str, arguments: Dict[str, Any]) -> Dict[str, Any]:
    """Do one operation, and return its result or its error."""
    try:
        return {"result": getattr(operations, name)(**arguments)}
    except Exception as error:  # noqa: BLE001 - the controller records it
        return {"error": "{}: {}".format(type(error).__name__, error)}


def greeting() -> Dict[str, Any]:
    return {
        "python": "{}.{}.{}".format(*sys.version_info),
        "uid": os.geteuid(),
        "machine": os.uname().machine,
        "root": ROOT or "/",
        "clock_speed": CLOCK_SPEED,
        "nvml_module": os.environ.get("ACCEPTANCE_PROBE_NVML"),
        **dict(zip(("ssh_address", "ssh_peer"), _way_in())),  # noqa: B905 - Python 3.6
    }


def _way_in() -> List[Optional[str]]:
    """Our end of the line to the controller, and its end. Under srun, the node is the one that connects."""
    words, peer = os.environ.get("SSH_CONNECTION", "").split(), os.environ.get("SLURM_LAUNCH_NODE_IPADDR")
    if words or not peer:  # a pod is told its node's address
        return [[*words[2:3], os.environ.get("ACCEPTANCE_NODE_ADDRESS")][0], [*words[:1], None][0]]
    import socket

    try:
        with socket.socket(socket.AF_INET6 if ":" in peer else socket.AF_INET, socket.SOCK_DGRAM) as unused:
            unused.connect((peer, 9))  # chooses a route, and sends nothing
            return [unused.getsockname()[0], peer]
    except OSError:
        return [None, peer]


def read(patterns: List[str], drop: List[str]) -> Dict[str, str]:
    """The text of each matching file. A file that cannot be read is left out, as an unused GID slot is."""
    found = {}
    for path in _matches(patterns):
        try:
            text = _content(path).decode("utf-8", "replace").strip()
        except OSError:
            continue
        if text not in drop:
            found[readable(path[len(ROOT) :])] = text
    return found


def locate(
    programs: List[str], devices: List[str], brought: Optional[Dict[str, str]] = None
) -> Dict[str, Any]:
    """A program is a name on PATH or a pattern of paths. `brought` overrides a name, with "" for none."""
    import shutil

    paths: Dict[str, Optional[str]] = dict.fromkeys(programs)
    for program in programs:
        found = _safe_match(program) if program[:1] in "/~" else shutil.which(native(program))
        paths[program] = (brought or {}).get(program, readable(found or "")) or None
    present = filter(os.path.lexists, _matches(devices))
    usable = {path[len(ROOT) :]: os.access(path, os.R_OK | os.W_OK) for path in present}
    # Ranks that another node starts do not inherit this node's environment, so these are handed on.
    for_ranks = {name: readable(text) for name, text in os.environ.items() if name.startswith(_FOR_RANKS)}
    return {
        "programs": paths,
        "devices": usable,
        "rank_environment": for_ranks,
        "user_nccl_conf": _user_nccl_conf(),
    }


def _safe_match(pattern: str) -> Optional[str]:
    """The last by name, which is mostly the newest. One that any user could have put there is no find."""
    import shutil

    for path in reversed(_matches([os.path.expanduser(pattern)])):
        if shutil.which(path):
            parts = os.path.realpath(path).split("/")
            modes = [os.stat("/".join(parts[: n + 1])).st_mode for n in range(1, len(parts))]
            if not any(mode & stat.S_IWOTH and not mode & stat.S_ISVTX for mode in modes):
                return path
    return None


def _user_nccl_conf() -> str:
    path = os.environ.get("NCCL_CONF_FILE") or os.path.expanduser("~/.nccl.conf")
    try:
        lines = _content(ROOT + path).decode("utf-8", "replace").splitlines()
    except OSError:
        return ""
    return "\n".join(line for line in lines if line.startswith("NCCL_"))


def setup_command(setup: List[str]) -> List[str]:
    script = "".join("{{ {}\n}} || exit\n".format(line) for line in setup)
    return ["bash", "-l", "-c", script + "printf '\\0{}\\0'; env -0".format(_FENCE)]


def adopt_listing(output: bytes) -> bool:
    """Take over the environment that `setup_command` printed, if it got that far."""
    _, fenced, listing = output.partition(b"\0" + _FENCE.encode() + b"\0")
    if fenced:
        os.environb.clear()
        os.environb.update(entry.partition(b"=")[::2] for entry in listing.split(b"\0") if b"=" in entry[1:])
    return bool(fenced)


def extend_environment(variables: Dict[str, str], path: List[str]) -> None:
    os.environ.update({name: native(text) for name, text in variables.items()})
    # Some of the tools that we run live in sbin, which an ordinary user's PATH lacks.
    own = [os.environ.get("PATH", os.defpath), ROOT + "/usr/sbin", ROOT + "/sbin"]
    # In a pod, these two hold the programs of the other side: see `pod.py`.
    first, last = (os.environ.get("ACCEPTANCE_PATH_" + rank, "").split() for rank in ("FIRST", "LAST"))
    os.environ["PATH"] = os.pathsep.join([*map(native, path), *first, *own, *last])


def _matches(patterns: List[str]) -> List[str]:
    """As `glob`, but patterns share the listings of their folders, and a plain last name may not exist."""
    known: Dict[str, List[str]] = {}

    def expand(pattern: str) -> List[str]:
        if not _WILDCARDS.intersection(pattern):
            return [ROOT + pattern]
        if pattern not in known:
            above, _, last = pattern.rpartition("/")
            known[pattern] = [
                folder + "/" + name for folder in expand(above) for name in _names(folder, last)
            ]
        return known[pattern]

    return [path for pattern in patterns for path in sorted(expand(native(pattern)))]


def _names(folder: str, pattern: str) -> List[str]:
    if not _WILDCARDS.intersection(pattern):
        return [pattern]
    try:
        names = fnmatch.filter(os.listdir(folder + "/"), pattern)
    except OSError:
        return []
    return [name for name in names if pattern.startswith(".") or not name.startswith(".")]


def _content(path: str) -> bytes:
    """A file object costs more than the read itself, and a survey reads thousands of files."""
    content, handle = b"", os.open(path, os.O_RDONLY)
    try:
        while len(content) < MAX_FILE_BYTES:
            chunk = os.read(handle, 1 << 16)
            if not chunk:
                break
            content += chunk
    finally:
        os.close(handle)
    return content[:MAX_FILE_BYTES]
