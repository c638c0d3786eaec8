"""Release 0.1.0 for the tests, which skip in a checkout without its history."""

import pytest

from acceptance.sim.speed import release
from acceptance.sim.speed.figures import Void


def released_files(*paths):
    try:
        return release.released_files(*paths)
    except Void as reason:
        pytest.skip(str(reason))


def run_in_release(folder, script, *arguments):
    """Run a script with the release's source and its tests to import from."""
    try:
        source = release.Release(folder, "tests")
    except Void as reason:
        pytest.skip(str(reason))
    source.python(script.name, "-c", script.read_text(), *arguments)
