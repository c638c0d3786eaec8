import os
import time
from functools import partial

import pytest

from acceptance.core.workers import Workers


@pytest.fixture
def workers():
    yield (workers := Workers(1))
    workers.close()


def _arriving(items, mark):
    """The last item comes only once a worker has begun, so that the caller cannot take them all."""
    yield from items
    while not mark.exists():
        time.sleep(0.005)


def _map(workers, code, items, mark):
    """The work is `eval`, so that the worker need not import this file."""
    begin = f"open({str(mark)!r}, 'w').close() or "
    sources = [f"{begin}({code.format(item=item)})" for item in items]
    return workers.map(eval, _arriving(sources, mark))


def test_results_keep_their_order_whoever_works_them_out(workers, tmp_path):
    found = _map(workers, "{item}, __import__('os').getpid(), 'x' * 300_000", range(9), tmp_path / "begun")
    assert [(item, len(text)) for item, _, text in found] == [(item, 300_000) for item in range(9)]
    assert found[0][1] != os.getpid()


def test_an_error_is_raised_in_the_caller_as_itself(workers, tmp_path):
    with pytest.raises(ZeroDivisionError):
        _map(workers, "1 / {item}", [0], tmp_path / "begun")


def test_the_work_of_a_worker_that_died_is_not_lost(workers, tmp_path):
    dying = f"{{item}} if (os := __import__('os')).getpid() == {os.getpid()} else os._exit(9)"
    assert _map(workers, dying, range(5), tmp_path / "begun") == [0, 1, 2, 3, 4]
    assert workers.map(partial(pow, 2), range(3)) == [1, 2, 4]


def test_what_cannot_be_sent_is_done_by_the_caller(workers):
    assert workers.map(lambda item: item + 1, range(3)) == [1, 2, 3]


def test_closing_ends_a_busy_worker(workers, tmp_path):
    def interrupted():
        yield from _arriving(
            [f"open({str(mark)!r}, 'w').write(str(__import__('os').getpid())) and {hang}"], mark
        )
        raise KeyboardInterrupt

    mark, hang = tmp_path / "begun", "__import__('time').sleep(3600)"
    with pytest.raises(KeyboardInterrupt):
        workers.map(eval, interrupted())
    (process,) = workers._processes
    workers.close()
    assert process.returncode == -9
