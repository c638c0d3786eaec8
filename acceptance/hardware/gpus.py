"""What a node says of its GPUs, whoever made them. None always means not measured."""

import re

from pydantic import BaseModel, ConfigDict

from acceptance.site.values import PciAddress

LISTING = "nvml"
"""The kind of evidence that lists a node's GPUs. It is a stored format, so it is the same for each vendor."""

# A stored sample has its clock reasons as these bits, which are NVML's, and each reader maps its own to them.
# The power cap, 0x4, is how a healthy GPU runs at full load.
SLOWDOWNS = {
    0x8: "hardware slowdown",
    0x20: "thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}
# A sound GPU can show these for a moment, as when it changes its P-state.
BRIEF_SLOWDOWNS = (0x8, 0x20)


class NvlinkFabric(BaseModel):
    model_config = ConfigDict(frozen=True)

    is_registered: bool
    """With Fabric Manager. CUDA does not start until it is."""
    is_degraded: bool = False
    domain: str

    @property
    def has_cluster(self) -> bool:
        """Outside a domain of several nodes, the cluster UUID is zeros. There may still be a clique."""
        return bool(self.domain.partition("/")[0].strip("0"))


class Xgmi(BaseModel):
    """The links that join one of AMD's GPUs to the others."""

    model_config = ConfigDict(frozen=True)

    links_up: tuple[bool, ...] | None = None
    lanes: int | None = None
    lane_gbps: int | None = None
    corrected: int | None = None
    uncorrected: int | None = None

    @property
    def link_gbps(self) -> int | None:
        return self.lanes and self.lane_gbps and self.lanes * self.lane_gbps


class Gpu(BaseModel):
    model_config = ConfigDict(frozen=True)

    index: int
    error: str | None = None
    name: str | None = None
    pci: PciAddress | None = None
    uuid: str | None = None
    serial: str | None = None
    vbios: str | None = None
    pids: tuple[int, ...] | None = ()
    memory_bytes: int | None = None
    ecc_enabled: bool | None = None
    ecc_corrected: int | None = None
    ecc_uncorrected: int | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    recovery_action: int | None = None
    power_limit_mw: int | None = None
    pcie_max_generation: int | None = None
    pcie_max_lanes: int | None = None
    nvlinks_up: tuple[bool, ...] | None = None
    nvlink_errors: dict[str, int] | None = None
    fabric: NvlinkFabric | None = None
    fabric_health: dict[str, str] | None = None
    """The fields that the driver supports, in the words of nvidia-smi."""
    architecture: str | None = None
    mig: bool | None = None
    lifetime_corrected: int | None = None
    lifetime_uncorrected: int | None = None
    remapped_corrected: int | None = None
    remapped_uncorrected: int | None = None
    """Rows, by the kind of error that they had."""
    sram_threshold_exceeded: bool | None = None
    repair_pending: bool | None = None
    """Of a memory channel or a TPC."""
    unrepairable: bool | None = None
    c2c: bool | None = None
    """Whether NVLink-C2C joins it to its CPU."""
    c2c_links_up: tuple[bool, ...] | None = None
    c2c_errors: dict[str, int] | None = None
    launch_index: int | None = None
    """The number by which a program asks for it, where that cannot be made to follow PCI order."""
    partition: str | None = None
    xgmi: Xgmi | None = None
    bad_pages: dict[str, int] | None = None
    """For a GPU that retires pages: how many are `retired`, `pending` and `failed`, or empty if not shown."""
    uncounted_blocks: tuple[str, ...] = ()
    """The parts whose ECC counters could not be read."""

    @property
    def device_number(self) -> int:
        return self.index if self.launch_index is None else self.launch_index

    @property
    def is_partitioned(self) -> bool:
        return self.partition not in (None, "SPX")

    @property
    def slot(self) -> str | None:
        """Return its PCI address as the kernel log gives it, without the function number."""
        return self.pci and self.pci.partition(".")[0]

    @property
    def why_not_whole(self) -> str | None:
        """Return what to tell the operator of a GPU that is split into partitions."""
        if self.is_partitioned:
            fix = "`rocm-smi --setcomputepartition SPX`"
            return f"it is partitioned as {self.partition}, so the GPU cannot be tested whole: run {fix}"
        advice = "MIG is on, so the GPU cannot be tested whole: turn it off with `nvidia-smi -mig 0`"
        return advice if self.mig else None

    @property
    def is_on_c2c(self) -> bool:
        return self.c2c if self.c2c is not None else bool(re.search(r"\bG[HB]\d00\b", self.name or ""))

    @property
    def is_blackwell_or_later(self) -> bool:
        is_named_so = re.search(r"\bG?B\d00\b", self.name or "") is not None
        return self.architecture in ("Blackwell", "Rubin") or is_named_so


class GpuListing(BaseModel):
    model_config = ConfigDict(frozen=True)

    driver: str
    cuda: int | None = None
    gpus: tuple[Gpu, ...]

    @property
    def working(self) -> list[Gpu]:
        return [gpu for gpu in self.gpus if not gpu.error]

    @property
    def cuda_version(self) -> str | None:
        return f"{self.cuda // 1000}.{self.cuda % 1000 // 10}" if self.cuda else None
