"""What is measured, in which unit, and what one sample is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Metric:
    name: str
    unit: str
    title: str
    sample: str
    is_bandwidth: bool = True

    def worse_by(self, observed: float, reference: float) -> float:
        """As a share of the reference. Negative where `observed` is the better one."""
        change = observed / reference - 1 if reference else 0.0
        return -change if self.is_bandwidth else change

    @property
    def context(self) -> dict[str, str]:
        """This describes a check's own metric beside its samples, so that reading them needs no code."""
        return {
            "unit": self.unit,
            "sample": self.sample,
            "better": "higher" if self.is_bandwidth else "lower",
        }

    def show(self, value: float) -> str:
        return f"{value:.4g} {self.unit}" if value < 1e4 else f"{value:.0f} {self.unit}"


WRITE_BW = Metric("rdma.write_bw", "Gb/s", "RDMA write bandwidth", "one second of one-way traffic")
WRITE_LAT = Metric("rdma.write_lat", "us", "RDMA write latency", "half of one round trip", is_bandwidth=False)


LOAD_BW = Metric("rdma.load_bw", "Gb/s", "RDMA bandwidth with all rails loaded", WRITE_BW.sample)
SPINE_BW = Metric("rdma.spine_bw", "Gb/s", "RDMA bandwidth through the spines", WRITE_BW.sample)
CROSS_RAIL_BW = Metric("rdma.cross_rail_bw", "Gb/s", "RDMA bandwidth to another rail", WRITE_BW.sample)
STEP_TIME = Metric(
    "workload.step_time", "s", "Workload step time", "one step of the slowest rank", is_bandwidth=False
)
COMPUTE = {
    **{
        name: Metric(f"compute.{name}", "TFLOPS", f"Matrix throughput in {name}", "0.2 s of products")
        for name in ("bf16", "fp16", "tf32", "fp8")
    },
    "memory_bw": Metric("compute.memory_bw", "GB/s", "GPU memory bandwidth", "0.2 s of reads and writes"),
}
"""The rates of one GPU, by their keys in the envelope's `compute`."""
_BY_NAME = {
    metric.name: metric
    for metric in (WRITE_BW, WRITE_LAT, LOAD_BW, SPINE_BW, CROSS_RAIL_BW, STEP_TIME, *COMPUTE.values())
}


def busbw(collective: str) -> Metric:
    return Metric(f"nccl.{collective}.busbw", "GB/s", f"{collective} bus bandwidth", "as the build allows")


def is_self_described(context: Mapping[str, Any]) -> bool:
    """Return whether these are samples of a metric that a check brings with it."""
    return "better" in context


def named(name: str, context: Mapping[str, Any] | None = None) -> Metric:
    """Return a metric. One that a check brings with it is known only from its samples' `context`."""
    if context and is_self_described(context):
        return Metric(name, context["unit"], name, context["sample"], context["better"] == "higher")
    return _BY_NAME.get(name) or busbw(name.split(".")[1])
