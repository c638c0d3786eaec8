"""perftest's command lines. Both ends are built from one `Test`, so the symmetric options match."""

import re
from dataclasses import dataclass

BANDWIDTH = "ib_write_bw"
LATENCY = "ib_write_lat"
INTERVAL_S = 1
# Each row also waits for a clock calibration that falls outside the measured window.
ROW_PERIOD_S = 1.22
HEADING = "#bytes"
"""This is printed once both ends are connected, just before the traffic starts."""
ROW_PATTERN = r"^\s*\d+\s+\d+\s+\S+\s+\S+\s+\S+\s*$"


@dataclass(frozen=True)
class Build:
    """What one node's perftest can do. CUDA support is chosen when it is compiled."""

    version: str | None
    cuda: bool
    dmabuf: bool
    data_direct: bool = False
    rocm: bool = False
    rocm_dmabuf: bool = False

    @classmethod
    def read(cls, version_output: str, help_output: str) -> "Build":
        version = re.search(r"Version: *(\S+)", version_output)
        return cls(
            version=version[1] if version else None,
            cuda="--use_cuda_bus_id" in help_output,
            dmabuf="--use_cuda_dmabuf" in help_output,
            data_direct="--use_data_direct" in help_output,
            rocm="--use_rocm=" in help_output,
            rocm_dmabuf="--use_rocm_dmabuf" in help_output,
        )


@dataclass(frozen=True)
class End:
    """The options that belong to one side."""

    program: str
    hca: str
    port: int
    gid_index: int | None = None
    gpu_pci: str | None = None
    dmabuf: bool = False
    partition_index: int | None = None
    data_direct: bool = False
    """It needs `dmabuf`."""
    is_rocm: bool = False
    device_number: int | None = None
    """ROCm's perftest takes this, and no address."""


@dataclass(frozen=True)
class Test:
    """The options that both sides share."""

    size_bytes: int
    setup_port: int
    queue_pairs: int = 1
    service_level: int | None = None
    traffic_class: int | None = None
    ack_timeout: int | None = None

    def bandwidth(self, end: End) -> list[str]:
        """Return the command that prints one row per interval, until it is stopped."""
        argv = [*self._common(end), "-q", str(self.queue_pairs), "--report_gbits"]
        argv += ["--run_infinitely", "-D", str(INTERVAL_S)]
        if end.is_rocm:
            argv += [f"--use_rocm={end.device_number}", *(["--use_rocm_dmabuf"] if end.dmabuf else [])]
        elif end.gpu_pci:
            # The DMA-BUF flag is refused unless it follows the choice of GPU.
            argv += [f"--use_cuda_bus_id={end.gpu_pci}", *(["--use_cuda_dmabuf"] if end.dmabuf else [])]
            argv += ["--use_data_direct"] if end.data_direct else []
        return argv

    def latency(self, end: End, samples: int) -> list[str]:
        """Return the command that prints every sample in time order. n iterations give n - 1 of them."""
        return [*self._common(end), "-n", str(samples + 1), "-U"]

    def _common(self, end: End) -> list[str]:
        argv = [end.program, "-d", end.hca, "-i", str(end.port), "-p", str(self.setup_port)]
        argv += ["-s", str(self.size_bytes), "-F"]
        if end.gid_index is not None:
            argv += ["-x", str(end.gid_index)]
        if self.service_level is not None:
            argv += ["-S", str(self.service_level)]
        if self.traffic_class is not None:
            argv.append(f"--tclass={self.traffic_class}")
        if self.ack_timeout is not None:
            argv += ["-u", str(self.ack_timeout)]
        if end.partition_index is not None:
            argv.append(f"--pkey_index={end.partition_index}")
        return argv


def refused_its_path(output: str) -> bool:
    """The kernel says this of a path with no GRH on a port that requires one, as a virtual function may."""
    return re.search(r"Failed to modify QP \d+ to RTR", output) is not None


def data_direct_function(output: str) -> str | None:
    """Return the PCI address of the DMA function that it says it uses."""
    found = re.search(r"Using data direct device at \S+/([0-9a-f]{4,8}:\w\w:\w\w\.[0-7])\s", output)
    return found[1] if found else None


def found_no_data_direct(output: str) -> bool:
    return "Couldn't get data direct sysfs path" in output
