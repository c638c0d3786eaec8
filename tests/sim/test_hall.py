import subprocess
import sys
import time

import pytest

from acceptance.sim import cables, hardware
from acceptance.sim.model import Model, Spec
from acceptance.sim.speed import scale, usage


@pytest.mark.parametrize(
    ("cpu_s", "left_s"),
    [(10, 2), (12, 2), (18, 5)],
    ids=["one process", "a little work beside it", "more than the rest of the time can hold"],
)
def test_the_simulator_hides_no_work_of_other_processes(cpu_s, left_s):
    assert usage.without_simulator_s([(100, 1), (110, 9)], [3, 3 + cpu_s], cores=2) == left_s


def test_an_idle_core_at_one_time_does_not_excuse_work_at_another():
    assert usage.without_simulator_s([(0, 0), (10, 10), (30, 10)], [0, 20, 40], cores=2) == 5 + 20


def test_the_memory_of_a_childs_child_is_counted():
    holder = f"import sys; held = b'x' * {100 << 20}; print(flush=True); sys.stdin.read()"
    starter = f"import subprocess, sys; subprocess.run([sys.executable, '-S', '-c', {holder!r}])"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        usage.watched() as samples,
        subprocess.Popen([sys.executable, "-S", "-c", starter], **pipes) as child,
    ):
        child.stdout.readline()
        seen = len(samples)
        while len(samples) < seen + 2:
            time.sleep(0.01)
    assert samples[seen + 1].resident_bytes - samples[0].resident_bytes > 100 << 20


def test_the_largest_site_has_switches_and_ports_that_ibnetdiscover_can_tell_apart():
    model = Model(Spec(scale.LARGEST))
    numbers = [hardware.number_of(name) for name in cables.switches(model)]
    assert len(set(numbers)) == len(numbers)
    uppers = [upper for _, upper in cables.trunks(model)]
    assert len(set(uppers)) == len(uppers)
    assert max(upper.port for upper in uppers) < 1000
    assert {upper.device for upper in uppers} == set(cables.spines(model))
