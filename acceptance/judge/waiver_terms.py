"""Which causes can be waived, how bad a waived one may get, and which parts its waiver is for."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from acceptance.core.wording import counted
from acceptance.judge.findings import Observation
from acceptance.site.remedies import REMEDIES
from acceptance.site.waiver import Bound

Parts = Mapping[str, str]
"""Serials and GUIDs, by a name such as `node03 rail2 guid`."""

# A part with one of these works, and is measurably worse or other than designed. Any other kind is refused.
_WAIVABLE = frozenset({
    "slow-port", "jittery-port", "high-latency", "slow-path", "slow-gpudirect", "slow-rail", "slow-leaf",
    "slow-uplinks", "slow-node", "slow-collective", "slow-workload", "bad-optic", "link-errors",
    "uplink-errors", "congested-port", "wrong-rate", "wrong-mtu", "qos-drift", "pcie-narrow", "far-hca",
    "acs-on", "iommu-on", "numa-layout", "hot-gpu", "nvlink-down", "nvlink-errors", "wrong-gpu",
    "xgmi-down", "slow-nvlink", "slow-nvswitch", "slow-domain",
    "version-drift", "name-drift", "nccl-wrong-hca", "container-view", "swapped-cables", "miscabled",
    "host-on-spine", "missing-uplink", "extra-link", "oversubscribed", "rail-id-mismatch", "group-drift",
    "plane-down", "slow-plane", "shared-path", "site-check",
    "dead-psu", "dead-fan", "weak-gpu",
    "missing-dimm", "wrong-part", "wrong-serial", "slow-memory", "slow-disk", "slow-storage",
})  # fmt: skip
_REFUSALS = {
    "the collectives and the soak cannot run without that part": (
        "port-down", "missing-cable", "hca-missing", "no-data-path", "gpu-missing", "nvlink-fabric",
        "nvswitch-down",
    ),
    "such a fault ends jobs or corrupts their results": (
        "amdgpu-fault", "xgmi-errors", "wrong-math",
        "wrong-data", "xid", "sxid", "gpu-memory", "hca-fault", "link-flap", "chassis", "bad-disk",
    ),
    "a leak endangers the nodes below it, and whoever works on them": ("coolant-leak",),
}  # fmt: skip

# How much worse than observed a figure may get. That leaves room for noise, and none for another fault.
_MEDIAN_SHARE, _TAIL_SHARE, _TIME_SHARE, _ERROR_FACTOR = 0.03, 0.05, 0.10, 2
_BURST = 10  # errors come in bursts, so a shorter run may have this many times a bound's rate
_STEPS = {"dBm": 1.0, "C": 2.0}
_OF_THE_OPTIC = "optic_serial"


def refusal_of(kind: str) -> str | None:
    """Return why a cause of this kind cannot be waived within bounds, or None if it can."""
    if kind in _WAIVABLE:
        return None
    why = next((why for why, kinds in _REFUSALS.items() if kind in kinds), "no bound can be stated for it")
    return f"{kind} cannot be waived, since {why}"


def kind_to_waive(kind: str, check: str) -> str:
    """A kind that a site's check brings with it counts as any other failure of a site's check."""
    return "site-check" if check.startswith("site.") and kind not in REMEDIES else kind


def bounds_for(observations: Iterable[Observation]) -> list[Bound]:
    """Return a bound a little past the worst of each figure, and each state as it is."""
    bounds: dict[object, Bound] = {}
    for seen in observations:
        key = (seen.what, seen.unit, seen.better or seen.value)
        if key not in bounds or _excess(bounds[key], seen, _with_margin(seen)):
            bounds[key] = _bound_for(seen)
    return list(bounds.values())


def excess_over(bounds: Sequence[Bound], observations: Iterable[Observation]) -> str | None:
    """Return the first observation that no bound allows, in words."""
    for seen in observations:
        alike = [bound for bound in bounds if (bound.what, bound.unit or "") == (seen.what, seen.unit)]
        if not alike:
            return f"it states no bound for {seen.what}, which is {_shown(seen.value, seen.unit)}"
        if all(_excess(bound, seen, seen.value) for bound in alike):
            now = _shown(seen.value, seen.unit) + _period(seen.seconds)
            return f"{seen.what} is now {now}, and its bound is {_limit(alike[0])}"
    return None


def in_words(bounds: Iterable[Bound]) -> str:
    return "; ".join(f"{bound.what}: {_limit(bound)}" for bound in bounds)


def parts_in(facts: Mapping[str, Mapping[str, str]], rail_map: Any = None) -> dict[str, str]:
    """Return what identifies each part, from the nodes' facts and the rows of a rail map."""
    names = ("serial", "guid", "uuid")
    parts = {
        f"{node} {n}": value for node, own in facts.items() for n, value in own.items() if n.endswith(names)
    }
    optics = (row for row in rail_map or () if row.get(_OF_THE_OPTIC))
    return parts | {f"{row['node']} rail{row['rail']} {_OF_THE_OPTIC}": row[_OF_THE_OPTIC] for row in optics}


def parts_of(parts: Parts, nodes: Iterable[str], rails: Sequence[int], gpu: int | None) -> dict[str, str]:
    """Return the parts that a cause is about. A node whose serial cannot be read is known by its HCAs."""

    def starts(node: str) -> Iterator[str]:
        yield from (f"{node} serial", *(f"{node} rail{rail} " for rail in rails))
        if gpu is not None:
            yield f"{node} gpu{gpu} "
        elif not rails and f"{node} serial" not in parts:
            yield f"{node} rail"

    wanted = tuple(start for node in nodes for start in starts(node))
    return {name: value for name, value in parts.items() if name.startswith(wanted)}


def replacement(stated: Parts, seen: Parts) -> str | None:
    """Return why these are not known to be the same parts. Only some plans read the optics."""
    for name, was in stated.items():
        if name in seen and seen[name] != was:
            return f"the part was replaced: {name} was {was} and is now {seen[name]}"
        if name not in seen and not name.endswith(_OF_THE_OPTIC):
            return f"{name} was not read, so nothing shows that it is the same part"
    return None


def _bound_for(seen: Observation) -> Bound:
    if not seen.better:
        return Bound(what=seen.what, equals=str(seen.value))
    side = {"least" if seen.better == "higher" else "most": float(f"{_with_margin(seen):.4g}")}
    period = {} if seen.seconds is None else {"per": f"{max(round(seen.seconds), 1)} s"}
    return Bound.model_validate({"what": seen.what, "unit": seen.unit, **side, **period})


def _with_margin(seen: Observation) -> float | str:
    if isinstance(seen.value, str):
        return seen.value
    if step := _STEPS.get(seen.unit):
        return seen.value - step if seen.better == "higher" else seen.value + step
    if seen.better == "higher":
        return seen.value * (1 - (_TAIL_SHARE if seen.is_tail else _MEDIAN_SHARE))
    return seen.value * (_ERROR_FACTOR if seen.unit in ("errors", "per bit") else 1 + _TIME_SHARE)


def _excess(bound: Bound, seen: Observation, value: float | str) -> bool:
    if isinstance(value, str):
        return value.strip() != bound.equals
    if seen.better == "higher":
        return bound.least is None or not value >= bound.least
    if bound.most is None or not bound.per or not seen.seconds:
        return bound.most is None or not value <= bound.most
    at_its_rate = bound.most * seen.seconds / bound.per
    return not value <= max(at_its_rate, min(bound.most, math.ceil(_BURST * at_its_rate)))


def _limit(bound: Bound) -> str:
    if bound.least is not None:
        return f"{_shown(bound.least, bound.unit)} or more"
    if bound.most is not None:
        return f"{_shown(bound.most, bound.unit)} or less{_period(bound.per)}"
    return str(bound.equals)


def _period(seconds: float | None) -> str:
    return f" in {counted(round(seconds), 'second')}" if seconds else ""


def _shown(value: float | str, unit: str | None) -> str:
    return value if isinstance(value, str) else f"{value:.4g} {unit or ''}".strip()
