"""All the nodes of a run at once."""

import threading
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from acceptance.core.errors import InputError
from acceptance.remote.command_line import CommandLineTransport
from acceptance.remote.node import RemoteNode
from acceptance.remote.ssh import Dialer
from acceptance.remote.transport import NodeLost, SshTransport, Transport
from acceptance.site.inventory import Ssh

T = TypeVar("T")
R = TypeVar("R")

Connect = Callable[[str], Transport]


def over_ssh(
    settings: Ssh, folder: Path, trust_new_keys: bool = False, without_shell: Collection[str] = ()
) -> Connect:
    """`without_shell` names the switches on which the probe cannot run."""
    config = folder / Path(settings.config).expanduser() if settings.config else None
    if config and not config.is_file():
        raise InputError(f"{config}: there is no such ssh config; paths in an inventory are relative to it")
    dialer = Dialer(config, settings.user, settings.connect_timeout, trust_new_keys)

    def connect(host: str) -> Transport:
        if host in without_shell:
            return CommandLineTransport(dialer, host)
        return SshTransport(dialer, host, settings.python, settings.silence)

    return connect


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    return list(each_in_parallel(work, items))


def each_in_parallel(work: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
    """Run all items at once, and yield their results in order, each as soon as it is there.

    Nearly all the time is spent waiting on a node, so no item waits for another: threads are started until
    every item has one. The newest thread goes on to the next item if its own ends before that.
    """
    waiting = deque((partial(work, item), Future[R]()) for item in items)
    results = deque(future for _, future in waiting)
    newest = 0

    def take_items(own: int) -> None:
        with suppress(IndexError):  # none is left
            _settle(*waiting.popleft())
            while own == newest:
                _settle(*waiting.popleft())

    try:
        while waiting:
            newest += 1
            threading.Thread(target=take_items, args=(newest,), daemon=True).start()
            # An error is raised only later, since it must not keep the other items from starting.
            while results and results[0].done() and not results[0].exception():
                yield results.popleft().result()
    finally:
        waiting.clear()  # nothing starts after Ctrl-C
    while results:
        yield results.popleft().result()


def in_background(work: Callable[[], R]) -> Future[R]:
    """The thread is a daemon, unlike an executor's, so Ctrl-C never has to wait for it."""
    future: Future[R] = Future()
    threading.Thread(target=_settle, args=(work, future), daemon=True).start()
    return future


def _settle(work: Callable[[], R], future: Future[R]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:  # noqa: BLE001 - raised again in the caller
        future.set_exception(error)


class Fleet:
    def __init__(self, connect: Connect, patience_s: float) -> None:
        self._connect = connect
        self._patience_s = patience_s
        self._nodes: dict[str, RemoteNode] = {}
        self._closed = False

    def __getitem__(self, name: str) -> RemoteNode:
        return self._nodes[name]

    @property
    def nodes(self) -> list[RemoteNode]:
        """These nodes are still connected."""
        return [node for node in self._nodes.values() if not node.lost]

    @property
    def losses(self) -> dict[str, str]:
        """This gives the reason for each node that was connected and is lost."""
        return {node.name: node.lost for node in self._nodes.values() if node.lost}

    def open(self, names: Sequence[str]) -> dict[str, str]:
        """Connect to each node. Returns the reason for each one that could not be reached."""

        def connect(name: str) -> str | None:
            try:
                self._nodes[name] = RemoteNode(name, self._connect(name), self._patience_s)
            except NodeLost as error:
                return str(error)
            if self._closed:
                self._nodes[name].transport.close()
            return None

        reasons = dict(zip(names, in_parallel(connect, names), strict=True))
        self._nodes = {name: self._nodes[name] for name in names if name in self._nodes}
        return {name: reason for name, reason in reasons.items() if reason}

    def close(self) -> None:
        self._closed = True
        in_parallel(lambda node: node.transport.close(), list(self._nodes.values()))
