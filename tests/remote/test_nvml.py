"""The real pynvml, sent as the probe sends it, against a stand-in for the driver's library."""

import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from acceptance.hardware.gpus import NvlinkFabric
from acceptance.hardware.nvidia_listing import read_gpus
from acceptance.judge import gpu_health
from acceptance.measure import survey
from acceptance.readings.vitals import samples_in
from tests.remote.probing import probed

OPTIONS = ("OLD_DRIVER", "NO_SUPPORT", "LOST", "FAILING_FIELDS", "HOT", "GB200", "DEPRECATING")
SAMPLING = {"seconds": 6, "interval_s": 2, "files": ["/count"], "abort_c": 90, "await_load_s": 0}


@pytest.fixture
def ask(tmp_path):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")

    def ask(option, *actions):
        defines = [f"-D{name}={int(name == option)}" for name in OPTIONS]
        source, library = Path(__file__).with_name("libnvidia-ml.c"), tmp_path / "libnvidia-ml.so.1"
        subprocess.run(["cc", "-shared", "-fPIC", *defines, "-o", library, source], check=True)
        (tmp_path / "root").mkdir()
        (tmp_path / "root/count").write_text("7\n")
        environment = {"ACCEPTANCE_SAMPLING": json.dumps(SAMPLING)}
        with probed(tmp_path, LD_LIBRARY_PATH=str(tmp_path), ACCEPTANCE_PROBE_CLOCK="1000") as (node, _):
            return [node.nvml("nvml", action, environment=environment) for action in actions]

    return ask


def gpus_in(evidence):
    assert evidence.succeeded, evidence.stderr
    return read_gpus(evidence.stdout).gpus


def test_a_gpu_is_described_and_sampled(ask):
    described, sampled = ask(None, "describe", "sample")
    first, second = gpus_in(described)
    assert read_gpus(described.stdout).cuda_version == "12.8"
    assert (first.name, first.pci, first.pids) == ("NVIDIA H100 80GB HBM3", "0000:1b:00.0", (4242,))
    assert (first.memory_bytes, first.power_limit_mw) == (80 << 30, 700_000)
    assert (first.ecc_enabled, first.ecc_corrected, first.ecc_uncorrected) == (True, 4, 0)
    assert (first.remap_pending, first.remap_failed, second.remap_failed) == (False, False, True)
    assert first.nvlinks_up == (True, True, False, True)
    assert first.nvlink_errors == {"replay": 0, "recovery": 0, "crc": 2**32}
    assert first.fabric == NvlinkFabric(is_registered=True, domain=f"{0xAB:032x}/7")
    assert second.fabric.is_degraded
    samples = list(samples_in(sampled))
    assert [(sample.second, sample.files) for sample in samples] == [(0, {"/count": "7"}), (2, {}), (4, {})]
    assert list(samples[0].gpus[0].model_dump().values()) == [99, 60, 650_000, 1980, 0x4, 4, 8]


def test_what_is_not_supported_is_none_and_a_gpu_with_no_thermometer_is_not_kept_under_load(ask):
    described, sampled = ask("NO_SUPPORT", "describe", "sample")
    known = gpus_in(described)[0].model_dump(exclude_none=True, exclude_unset=True)
    assert set(known) == {"index", "name", "pci", "uuid", "serial", "vbios"}
    (sample,) = samples_in(sampled)
    assert set(sample.gpus[0].model_dump().values()) == {None}
    assert not sampled.succeeded
    assert "temperature" in sampled.last_words


def test_a_gpu_that_hides_its_processes_is_not_taken_for_idle(ask):
    (described,) = ask("NO_SUPPORT", "describe")
    taken = replace(described, stdout="null")
    node = SimpleNamespace(name="node01", ask=lambda *_, **__: taken)
    refused = survey.claim(node, "us", [described], force=False)
    assert refused.ending == "refused"
    assert "does not show whether GPU 0 runs a job" in refused.stderr
    assert survey.claim(node, "us", [described], force=True) is taken


def test_a_lost_gpu_is_reported_beside_the_one_that_works(ask):
    described, sampled = ask("LOST", "describe", "sample")
    assert [gpu.error for gpu in gpus_in(described)] == [None, "GPU is lost"]
    assert (sampled.exit_status, sampled.last_words) == (1, "NVML: GPU is lost (15)")


def test_an_old_driver_answers_through_its_older_calls(ask):
    described, sampled = ask("OLD_DRIVER", "describe", "sample")
    gpu = gpus_in(described)[0]
    assert (gpu.pids, gpu.remap_pending, gpu.remap_failed, gpu.fabric) == ((4242,), True, None, None)
    assert gpu.nvlink_errors == {"replay": 0, "recovery": 4, "crc": 8}
    assert next(samples_in(sampled)).gpus[0].faults == ["thermal slowdown"]


def test_a_field_that_fails_within_a_call_that_succeeds_is_none(ask):
    gpu = gpus_in(*ask("FAILING_FIELDS", "describe"))[0]
    assert (gpu.nvlink_errors, gpu.recovery_action) == (None, None)
    assert gpu.nvlinks_up == (True, True, False, True)


def test_the_sampler_ends_in_the_second_that_a_gpu_is_too_hot(ask):
    *_, last = samples_in(*ask("HOT", "sample"))
    assert (last.second, last.too_hot, last.gpus[1].celsius) == (3, [1], 92)


def test_memory_flags_fabric_health_and_the_links_of_a_gb200_are_read(ask):
    described, sampled = ask("GB200", "describe", "sample")
    sound, sick = gpus_in(described)
    assert gpu_health.memory_faults(sound) == gpu_health.fabric_faults(sound) == []
    assert (sound.sram_threshold_exceeded, sound.repair_pending, sound.unrepairable) == (False,) * 3
    assert (sick.sram_threshold_exceeded, sick.repair_pending, sick.unrepairable) == (True,) * 3
    assert (sick.lifetime_uncorrected, sick.remapped_uncorrected) == (99, 2)
    assert set(gpu_health.fabric_faults(sick)) == {
        "summary is Unhealthy",
        "route_unhealthy is True",
        "incorrect_configuration is No partition",
    }
    assert (sound.mig, sick.mig, sound.is_on_c2c, sound.is_blackwell_or_later) == (False, True, True, True)
    assert (sound.c2c_links_up, sick.c2c_links_up) == ((True, True), (False, True))
    # Each counter of this library holds the number of its field.
    assert sorted(sound.nvlink_errors.values()) == [208, 211, 214, 215, 221]
    assert sorted(sound.c2c_errors.values()) == [231, 232, 233]
    assert next(samples_in(sampled)).slowdown_ns[0] == {0x20: 269, 0x40: 270, 0x80: 271}


def test_a_call_that_the_driver_has_dropped_or_changed_is_no_dead_gpu(ask):
    described, sampled = ask("DEPRECATING", "describe", "sample")
    assert [(gpu.error, gpu.fabric) for gpu in gpus_in(described)] == [(None, None)] * 2
    assert next(samples_in(sampled)).gpus[0].celsius == 61


def test_a_slowdown_gets_a_look_in_each_of_its_first_seconds(ask):
    assert [sample.second for sample in samples_in(*ask("OLD_DRIVER", "sample"))] == [0, 1, 2, 4]
