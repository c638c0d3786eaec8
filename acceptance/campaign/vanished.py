"""The failures of a campaign that went away, though no change that would explain it was seen."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from acceptance.campaign.tally import Tally
from acceptance.judge.causes import Cause, causes_of
from acceptance.judge.findings import Blame
from acceptance.stages.context import RunContext

# These are settings, placements and steady losses. A retest that passes shows that such a fault is gone.
# Any other kind may come and go, so that a retest may only have missed it.
_STEADY = frozenset({
    "host-setup", "missing-tool", "wrong-host", "shared-port", "wrong-gpu", "version-drift", "name-drift",
    "far-hca", "acs-on", "iommu-on", "no-gpudirect", "container-view", "nccl-socket", "nccl-wrong-hca",
    "numa-layout", "swapped-cables", "host-on-spine", "miscabled", "missing-cable", "wrong-link-layer",
    "wrong-mtu", "no-gid", "extra-link", "oversubscribed", "rail-id-mismatch", "group-drift", "qos-drift",
    "undeclared-change", "slow-port", "slow-rail", "slow-leaf", "slow-uplinks", "slow-node", "high-latency",
    "slow-plane", "slow-nvlink", "slow-nvswitch", "slow-domain", "short-domain", "wrong-clique",
    "imex-config", "no-imex-channel", "wrong-serial", "slow-memory", "slow-disk", "slow-storage",
    "weak-gpu", "shared-path",
})  # fmt: skip
# A link that comes back, or a device that shows again, is the fault going away and no sign of a repair.
_SYMPTOMS = ("link", "hca", "gpus", "cables to switches")
# What only these have found may be a mistake in the order, which a corrected order repairs.
_OF_THE_ORDER = ("order.", "bmc.order")

SILENT_ERROR = "wrong-math"
"""One wrong result that no repeat confirmed is only inconclusive, yet it may be the fault's only trace."""
_IDENTITIES = ("serial", "uuid")


def can_come_and_go(kind: str) -> bool:
    return kind not in _STEADY


@dataclass(frozen=True)
class Vanished:
    cause: Cause
    run_id: str
    """The last run that found it."""

    @property
    def may_recur(self) -> bool:
        """Return whether a retest may have missed the failure, which makes the acceptance conditional."""
        return can_come_and_go(self.cause.blame.kind)

    @property
    def sentence(self) -> str:
        found = f"{self.cause.summary} [{self.cause.blame.name}] in run {self.run_id}"
        doubt = ", and such a fault can come and go" if self.may_recur else ""
        how = "Failed" if self.cause.failed else "Was seen once"
        return f"{how} and did not recur: {found}. No repair was seen{doubt}."


def vanished(tally: Tally, judgements: Sequence[RunContext]) -> list[Vanished]:
    """Return the failures that went away, with those that may recur first.

    One that still awaits its retest is not among them.
    """
    statuses = {(e.finding.check, e.finding.subject): e.finding.ruling.status for e in tally.entries()}
    gone = {
        (old.entry.run_id, old.entry.finding.check, old.entry.finding.subject)
        for old in tally.superseded
        if old.entry.finding.ruling.status == "fail" and not old.was_mistaken
    }
    run_ids = [judgement.record.run.id for judgement in judgements]
    found: dict[Blame, Vanished] = {}
    for number, (run_id, judgement) in enumerate(zip(run_ids, judgements, strict=True)):
        changes = [change for change in tally.changes if change["run_id"] in run_ids[number + 1 :]]
        for cause in causes_of(judgement.ledger.shortfalls()):
            keys = [(f.check, f.subject) for f in cause.findings if f.ruling.status == "fail"]
            if cause.blame.kind == SILENT_ERROR and not keys:
                own = (f for f in cause.findings if f.ruling.blame and f.ruling.blame.kind == SILENT_ERROR)
                keys = [(f.check, f.subject) for f in own]
            elif not any((run_id, *key) in gone for key in keys):
                continue
            has_passed = {statuses[key] for key in keys if key in statuses} == {"pass"}
            if has_passed and not any(_repairs(cause, changes)):
                found[cause.blame] = Vanished(cause, run_id)
    return sorted(found.values(), key=lambda one: not one.may_recur)


def _repairs(cause: Cause, changes: Sequence[Mapping[str, str]]) -> Iterator[Mapping[str, str]]:
    """Yield the changes to the part that failed. A new kernel says nothing of a cable."""
    blame = cause.blame
    parts = {f"rail{rail}" for rail in cause.rails} | (
        {f"gpu{blame.gpu}"} if blame.gpu is not None else set()
    )
    places = {*blame.nodes, *blame.switches} or set(blame.among if blame.domain else ())
    if all(f.check.startswith(_OF_THE_ORDER) for f in cause.findings if f.ruling.status == "fail"):
        yield from (one for one in changes if (one["node"], one["fact"]) == ("the inventory", "order"))
    for change in (change for change in changes if not places or change["node"] in places):
        part, _, fact = change["fact"].partition(" ")
        if change["fact"] in _SYMPTOMS or fact in _SYMPTOMS:
            continue
        if blame.kind == SILENT_ERROR:  # which only another GPU cures, and no driver or firmware
            is_relevant = part in parts and fact in _IDENTITIES
        elif part.rstrip("0123456789") in ("rail", "gpu") and part[-1].isdigit():
            is_relevant = part in parts or not parts
        else:
            is_of_a_port = bool(blame.nodes) and cause.remedy.layer == "fabric"
            is_relevant = change["fact"] == "serial" or not is_of_a_port
        if is_relevant:
            yield change
