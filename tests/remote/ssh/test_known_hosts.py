"""Our reading of known_hosts, against that of `ssh-keygen`."""

import subprocess

import pytest

from acceptance.remote.ssh import known_hosts
from acceptance.remote.ssh.channel import Deadline
from tests.labs.sshd import keygen, public

NAMES = ("node1", "node", "node10", "10.0.0.1", "[node1]:2222", "other")
SIMPLE = "# a note\n\nnode1,10.0.0.1 {a} a comment\nnode1 {b}\nnode10 {b}\n[node1]:2222 {a}\n#other {a}\n"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    return {name: " ".join(public(keygen(folder / name)).split()[:2]) for name in "ab"}


def listed(path, name, reader=known_hosts.bare_keys):
    return reader(str(path), name, Deadline(30))


@pytest.mark.parametrize("is_hashed", [False, True])
def test_a_simple_file_gives_the_keys_of_ssh_keygen_with_no_process(tmp_path, keys, is_hashed, monkeypatch):
    (path := tmp_path / "known").write_text(SIMPLE.format(**keys))
    if is_hashed:
        subprocess.run(["ssh-keygen", "-H", "-f", path], check=True, capture_output=True)
    theirs = [listed(path, name, known_hosts._by_ssh_keygen) for name in NAMES]
    monkeypatch.delattr(known_hosts, "run")
    assert [listed(path, name) for name in NAMES] == theirs
    assert list(map(len, theirs)) == [2, 0, 1, 1, 1, 0]


@pytest.mark.parametrize(
    "line",
    [
        *("@revoked * {a}", " @revoked node1 {a}", "@cert-authority node1 {b}", "node1,!node1 {b}"),
        *("node? {b}", "n* {b}", "NODE1 {b}", "node1\t{b}", "node1 {b}\r", "|1|short|short {b}", "node1"),
    ],
)
def test_one_unusual_line_leaves_the_file_to_ssh_keygen(tmp_path, keys, line, monkeypatch):
    (path := tmp_path / "known").write_text(f"node1 {{a}}\n{line}\n".format(**keys))
    monkeypatch.setattr(known_hosts, "_by_ssh_keygen", lambda *_: "asked")
    assert listed(path, "node1") == "asked"


def test_a_key_that_is_revoked_after_the_first_look_is_no_longer_listed(tmp_path, keys):
    (path := tmp_path / "known").write_text("node1 {a}\n".format(**keys))
    assert listed(path, "node1") == {tuple(keys["a"].split())}
    path.write_text("node1 {a}\n@revoked * {a}\n".format(**keys))
    assert listed(path, "node1") is None
