"""Release 0.1.0, taken from the checkout's own history, as the reference that a row is measured beside."""

import compileall
import io
import subprocess
import sys
import tarfile
from pathlib import Path

from acceptance.sim.speed.figures import Void, timed

COMMIT = "7244c1f"

_CHECKOUT = Path(__file__).parents[3]
_SOURCE = ("acceptance", "suites", "inventory", "reports")


def released_files(*paths: str) -> dict[str, bytes]:
    """Return the content of each file by its name."""
    needs = f"it needs the commit {COMMIT} of release 0.1.0"
    if not (_CHECKOUT / ".git").exists():
        raise Void(f"{needs}, and {_CHECKOUT} is no git checkout; run it from a clone")
    try:
        done = subprocess.run(["git", "-C", _CHECKOUT, "archive", COMMIT, *paths], capture_output=True)
    except FileNotFoundError:
        raise Void(f"{needs}, and there is no git; install it") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        raise Void(f"{needs} ({said}); in a shallow clone, run `git fetch --unshallow`")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        return {member.name: file.read() for member in archive if (file := archive.extractfile(member))}


class Release:
    """Its source, laid out as it is when installed, and run with today's dependencies."""

    def __init__(self, folder: Path, *also: str) -> None:
        """`also` names further folders of the commit to put beside the package."""
        self.folder = folder
        for name, content in released_files(*_SOURCE, *also).items():
            is_mapped = name.startswith(("suites/", "inventory/", "reports/"))
            path = folder / (f"acceptance/{name.removeprefix('reports/')}" if is_mapped else name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)

    def compiled(self) -> "Release":
        """Give it the bytecode that an installation has, so that no timed run pays for compiling."""
        compileall.compile_dir(self.folder, quiet=1)
        return self

    def python(self, name: str, *arguments: str | Path) -> tuple[float, subprocess.CompletedProcess[str]]:
        """Time a Python process, which has to succeed. In it, `acceptance` is the release."""
        return timed(name, [sys.executable, *arguments], source=self.folder)
