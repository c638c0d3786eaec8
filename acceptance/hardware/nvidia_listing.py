"""NVIDIA's GPUs as NVML lists them, or else as nvidia-smi does."""

from acceptance.core.errors import ParseError
from acceptance.hardware.gpus import Gpu, GpuListing, NvlinkFabric
from acceptance.tools import nvlink, smi_xml

_NVLINK_ERRORS = {"replay": "Replay Errors", "recovery": "Recovery Errors", "crc": "CRC Errors"}
_NVLINK_ERRORS |= {
    "receive": "Rx Errors",
    "integrity": "Local link integrity Errors",
    "failed_recovery": "Link recovery failed events",
    "link_recovery": "Total link recovery events",
    "symbol": "Symbol Errors",
}


def read_gpus(text: str) -> GpuListing:
    """Read the probe's JSON, or `nvidia-smi -q -x` and any `nvidia-smi nvlink` after it."""
    if text.lstrip().startswith("{"):
        return GpuListing.model_validate_json(text)
    query = smi_xml.parse(text)
    if query.gaps or not query.driver_version:
        raise ParseError(next(iter(query.gaps), "there is no driver version"))
    major, _, minor = (query.cuda_version or "0.0").partition(".")
    gpus = gpus_of(query, text.rpartition("</nvidia_smi_log>")[2])
    return GpuListing(driver=query.driver_version, cuda=int(major) * 1000 + int(minor or 0) * 10, gpus=gpus)


def gpus_of(query: smi_xml.Query, nvlink_text: str = "") -> tuple[Gpu, ...]:
    """Return the GPUs that nvidia-smi describes, with their NVLinks if `nvidia-smi nvlink` lists them."""
    links = _nvlinks_by_uuid(nvlink_text)
    return tuple(_from_smi(index, gpu, links.get(gpu.uuid, ())) for index, gpu in enumerate(query.gpus))


def _nvlinks_by_uuid(text: str) -> dict[str | None, tuple[nvlink.Link, ...]]:
    try:
        listing = nvlink.parse(text)
    except ParseError:
        return {}
    return {} if listing.gaps else {gpu.uuid: gpu.links for gpu in listing.gpus}


def _from_smi(index: int, gpu: smi_xml.Gpu, links: tuple[nvlink.Link, ...]) -> Gpu:
    fabric = gpu.fabric
    repairs = gpu.retired_pages if gpu.remapped_rows.pending is None else gpu.remapped_rows
    counts = {
        name: [count for link in links if (count := link.counters.get(printed)) is not None]
        for name, printed in _NVLINK_ERRORS.items()
    }
    return Gpu(
        index=index,
        error=", ".join(gpu.errors) or None,
        name=gpu.name,
        pci=gpu.pci_address,
        uuid=gpu.uuid,
        serial=gpu.serial,
        vbios=gpu.vbios,
        pids=tuple(process.pid or 0 for process in gpu.processes or () if "C" in (process.type or "C")),
        memory_bytes=gpu.memory_total_mib and gpu.memory_total_mib * 2**20,
        ecc_enabled=gpu.ecc.enabled,
        ecc_corrected=gpu.ecc.volatile.correctable,
        ecc_uncorrected=gpu.ecc.volatile.uncorrectable,
        remap_pending=repairs.pending,
        remap_failed=repairs.failed,
        recovery_action=None if gpu.recovery_action is None else int(gpu.recovery_action != "None"),
        power_limit_mw=None if gpu.power.limit_w is None else round(gpu.power.limit_w * 1000),
        pcie_max_generation=gpu.pcie.max_generation,
        pcie_max_lanes=gpu.pcie.max_lanes,
        nvlinks_up=tuple(link.active for link in links if link.active is not None) or None,
        nvlink_errors={name: sum(found) for name, found in counts.items() if found} or None,
        fabric=NvlinkFabric(
            is_registered=(fabric.state, fabric.status) == ("Completed", "Success"),
            is_degraded=fabric.health.get("bandwidth") == "Degraded",
            domain=f"{(fabric.cluster_uuid or '').replace('-', '')}/{fabric.clique_id}",
        )
        if fabric.state
        else None,
        fabric_health=fabric.health or None,
        architecture=gpu.architecture,
        mig=gpu.mig,
        lifetime_corrected=gpu.ecc.aggregate.correctable,
        lifetime_uncorrected=gpu.ecc.aggregate.uncorrectable,
        remapped_corrected=gpu.remapped_rows.correctable,
        remapped_uncorrected=gpu.remapped_rows.uncorrectable,
        sram_threshold_exceeded=gpu.ecc.sram_threshold_exceeded,
        repair_pending=gpu.ecc.repair_pending,
        unrepairable=gpu.ecc.unrepairable,
        c2c=gpu.c2c,
    )
