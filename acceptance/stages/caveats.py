"""What the way in which a figure was measured means for its ruling."""

from dataclasses import replace

import numpy as np

from acceptance.core.subject import Subject
from acceptance.judge.bounds import quantile_of
from acceptance.judge.findings import Blame, Ruling, Sampled
from acceptance.readings import collectives, data_direct, flows
from acceptance.readings.nodes import Port
from acceptance.site.values import size_name
from acceptance.stages.context import RunContext
from acceptance.tools.nccl_tests_command import SMALL_RING_NODES

_LEAST_LAG = 0.01
_HIDDEN_FUNCTIONS = "which GPU each Data Direct function is beside, since the nodes show no PCIe switch"
_ONLY_RING = "NVLS tree and SHARP, since collectives across nodes are measured with Ring"


def on_data_direct(port: Port, ruling: Ruling) -> Ruling:
    """Bandwidth from host memory can neither pass nor fail a port whose jobs take a wider path."""
    paths = {one.context.get("path") for one in ruling.sampled}
    if (
        flows.DATA_DIRECT in paths
        and data_direct.is_taken(port)
        and not data_direct.gpus_by_function(port.node)
    ):
        return replace(ruling, unchecked=(*ruling.unchecked, _HIDDEN_FUNCTIONS))
    if not paths or flows.DATA_DIRECT in paths or not data_direct.is_taken(port):
        return ruling
    message = (
        f"{ruling.message}. That is not the path that NCCL takes, which is Data Direct and was not measured"
    )
    blame = Blame("host-setup", order="measure again from GPU memory, without `rdma.memory: host`")
    return replace(ruling, status="inconclusive", message=message, blame=blame, marginal=False)


def qualified(run: RunContext, ruling: Ruling) -> Ruling:
    """Floors come from nccl-tests' table, so a miss that only per-iteration times show is no failure."""
    if ruling.status != "fail" or not (ruling.sampled and ruling.blame and ruling.evidence):
        return ruling
    launch = run.record.evidence_numbered(ruling.evidence[0])
    lags = collectives.iteration_lags(launch) if launch.kind == collectives.KIND else {}
    missed = [(one, lags.get(one.context["size_bytes"], 0.0)) for one in ruling.sampled if _misses(one, 0)]
    if not missed or any(lag < _LEAST_LAG or _misses(one, lag) for one, lag in missed):
        return ruling
    is_tabled = collectives.program_in(launch.labels["context"]) == collectives.NCCL_TESTS
    means = "those of nccl-tests' table" if is_tabled else "the slowest rank's mean"
    message = (
        f"{ruling.message}. Yet these per-iteration times are {max(lag for _, lag in missed):.0%} longer than"
        f" {means}, which would meet the floor; set `per_iteration: false` in the plan"
    )
    return replace(
        ruling, status="inconclusive", message=message, blame=replace(ruling.blame, kind="tool-error")
    )


def across_nodes(run: RunContext, rulings: list[tuple[Subject, Ruling]]) -> list[tuple[Subject, Ruling]]:
    return [(subject, _with_gaps(run, qualified(run, ruling))) for subject, ruling in rulings]


def _misses(sampled: Sampled, lag: float) -> bool:
    return any(
        np.quantile(sampled.samples, quantile_of(name)) * (1 + lag) < floor
        for name, floor in sampled.limits.items()
    )


def _with_gaps(run: RunContext, ruling: Ruling) -> Ruling:
    contexts = [one.context for one in ruling.sampled if one.context.get("algorithm") == "Ring"]
    if not (contexts and ruling.evidence):
        return ruling
    gaps = [_ONLY_RING] if contexts[0]["reach"] == "cluster" else []
    if contexts[0]["nodes"] > SMALL_RING_NODES:
        asked = run.record.evidence_numbered(ruling.evidence[0]).labels
        size = max(context["size_bytes"] for context in contexts)
        if (allowance := collectives.allowance_at(asked, size)) < 1:
            gaps.append(
                f"the floors' full share of line rate. A ring of {contexts[0]['nodes']} nodes loses time at"
                f" each hop, so by NCCL's latency model the shares at {size_name(size)} are lowered by"
                f" {100 * (1 - allowance):.2g}%"
            )
    return replace(ruling, unchecked=(*ruling.unchecked, *gaps))
