"""Judge a bundle again from its raw evidence, and compare every file of it with what that gives.

No code of the bundle is run. The rulings of a site's own checks are taken as the bundle states them.
"""

import hashlib
import json
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from acceptance import __version__
from acceptance.campaign.conclusion import rejudge
from acceptance.core.errors import InputError, StoreError
from acceptance.core.progress import Progress
from acceptance.judge.replay_inputs import ReplayInputs, Session, replay_inputs_in, with_replay_inputs
from acceptance.judge.result import Result
from acceptance.report import seal
from acceptance.report.bundle import bundle_files
from acceptance.report.samples import same_once_unpacked, unstored_series
from acceptance.report.signers import unconfirmed_first_signer
from acceptance.run import session
from acceptance.run.fixtures import suite_digests
from acceptance.signoff import bundles, coverage
from acceptance.signoff.approvals import unconfirmed_signers
from acceptance.signoff.bundles import Bundle
from acceptance.signoff.released import release
from acceptance.signoff.released.review import review
from acceptance.site.inputs import Inputs
from acceptance.stages.context import RunContext
from acceptance.store.database import Store
from acceptance.store.record import Record

PDF = "report.pdf"

_CLOCKS_DIFFER_S = 86400


@dataclass
class Rejudged:
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What could not be repeated."""
    judgement: RunContext | None = None
    standing: dict[str, Any] | None = None
    """As this version finds it."""


@contextmanager
def rejudged(bundle: Bundle, allowed_signers: Path, waivers: Sequence[Path] = ()) -> Iterator[Rejudged]:
    """The judgement's evidence can be read until the block ends.

    With `waivers`, a bundle that has no fault is then judged once more under them, since a waived failure
    no longer keeps its node out of the later checks.
    """
    found = Rejudged()
    with (
        tempfile.TemporaryDirectory(prefix="acceptance-") as scratch,
        closing(Store(Path(scratch, "evidence.db"), create=True)) as store,
    ):
        try:
            if not release.is_claimed_by(bundle):
                found.faults += _other_judge(bundle.stated)
            record = _repeat(bundle, allowed_signers, store, found)
            if waivers and not found.faults:
                inputs = bundle.inputs.with_waivers(waivers)
                found.judgement = rejudge(inputs, record, _Replay.of(inputs))
        except (StoreError, OSError) as error:  # this machine's, and no fault of the bundle
            raise InputError(f"cannot judge the bundle here ({error}); make room, or set TMPDIR") from error
        except InputError as error:
            found.faults.append(f"it cannot be judged again: {error}")
        except Exception as error:  # noqa: BLE001 - any file may hold anything, and none may pass by breaking us
            found.faults.append(f"it cannot be judged again: {error!r}")
        yield found


def _repeat(bundle: Bundle, allowed_signers: Path, store: Store, found: Rejudged) -> Record:
    inputs, is_comparable = bundle.inputs, not found.faults
    stated_inputs, judged = replay_inputs_in(inputs), bundles.judged_at(bundle.stated)
    found.faults += unconfirmed_signers(bundle, stated_inputs.signers, allowed_signers)
    record, runs = bundles.rebuild(store, bundle)
    for own, run in runs:
        found.faults += (f"run {run.run.id}: {fault}" for fault in coverage.run_faults(own, run))
        if not int(run.run.started) <= judged <= time.time() + _CLOCKS_DIFFER_S:
            found.faults.append("it was judged before its run started, or in the future")
    if runs[-1][1] is not record:
        found.faults += coverage.campaign_faults(inputs, runs[-1][0])
    if release.is_claimed_by(bundle) and (signs := list(release.signs_of_forgery(bundle, runs))):
        found.faults += (f"it claims to be from release {release.VERSION}, but {sign}" for sign in signs)
        is_comparable = False

    replay = _Replay.of(inputs)
    found.judgement = judgement = rejudge(inputs, record, replay)
    found.faults += replay.faults
    found.notes += _unrepeated(stated_inputs, replay.left_out, bundle.folder)
    found.notes += unconfirmed_first_signer(inputs, bundle.folder, allowed_signers)
    trust = stated_inputs.trust(inputs)
    judgement.inputs = with_replay_inputs(judgement.inputs, judgement.sessions, trust)
    result = session.final_result(judgement, trust, Progress(), keep=False, now=judged)
    found.standing = result.standing.to_dict()
    if is_comparable and release.is_claimed_by(bundle):
        notes, faults = review(bundle, judgement, result, trust)
        found.notes, found.faults = notes + found.notes, faults + found.faults
    elif is_comparable:
        found.faults += _differences(bundle.result, result.to_dict())
        unstored = unstored_series(judgement.record, judgement.ledger.findings())
        files = bundle_files(result, judgement.inputs, judgement.record, unstored)
        found.faults += _other_files(bundle.folder, files)
    else:
        found.faults.append(f"it claims {bundle.stated.verdict}, and this judge finds {result.verdict}")
    return record


class _Replay:
    """This stands in for `session.judge_stored`, once for each session."""

    def __init__(self, sessions: Sequence[Session], may_leave_out: bool) -> None:
        self._sessions, self._may_leave_out = iter(sessions), may_leave_out
        self.left_out: set[str] = set()
        self.faults: list[str] = []

    @classmethod
    def of(cls, inputs: Inputs) -> "_Replay":
        """Campaigns and drills are judged whole. In one, a check left out could let an older pass stand."""
        is_campaign = inputs.scope.campaign and inputs.scope.campaign.runs
        return cls(replay_inputs_in(inputs).sessions, may_leave_out=not is_campaign and not inputs.drill)

    def __call__(self, inputs: Inputs, record: Record) -> RunContext:
        stated = next(self._sessions)
        shipped = inputs.without_site_checks()
        judgement = RunContext(shipped, record)
        ledger, left_out = judgement.ledger, stated.left_out if self._may_leave_out else {}
        set_aside = {check: ledger.required[check] for check in left_out}
        ledger.required |= {check: [] for check in left_out}
        for check, reason in left_out.items():
            ledger.excuse(check, "not-measured", reason)
        session.run_suites(judgement)
        ledger.required |= set_aside
        if left_out:
            self.left_out |= set(left_out)
            self.faults += coverage.hidden_failures(session.judge_stored(shipped, record), set(left_out))
        has_own = inputs.design.inventory.checks and inputs.scope.imported_checks is None
        if (has_own or len(shipped.files) < len(inputs.files)) and not (
            stated.site_findings or stated.not_required
        ):
            self.faults.append("its site has checks of its own, and it states no finding of theirs")
        ledger.sentences |= stated.sentences
        ledger.not_required |= stated.not_required
        for finding in stated.site_findings:
            ledger.enter(finding.check, finding.subject, finding.ruling)
        judgement.inputs = inputs
        return judgement


def _other_judge(result: Result) -> Iterator[str]:
    """This is a fault and no excuse: a forger could write any version."""
    version, ours = result.harness.version, suite_digests()
    if version != __version__ or result.harness.suites != ours:
        theirs = version if version != __version__ else f"{version} with other suites"
        yield (
            f"it is from another version of the judge ({theirs}, and this is {__version__}), so its result"
            " and report cannot be confirmed; install that version from a source that you trust"
        )


def _unrepeated(stated_inputs: ReplayInputs, left_out: set[str], folder: Path) -> Iterator[str]:
    if site := dict.fromkeys(f.check for stated in stated_inputs.sessions for f in stated.site_findings):
        yield f"Not repeated, and counted as the bundle states them: {', '.join(site)}"
    if left_out:
        yield f"Left out of the run, and so inconclusive: {', '.join(sorted(left_out))}"
    if (folder / PDF).exists():
        yield f"{PDF} is covered only by its checksum. What was compared is report.html"


def _differences(claimed: dict[str, Any], derived: dict[str, Any]) -> Iterator[str]:
    """For the reader. What decides is the comparison of bytes."""
    for key in {**derived, **claimed}:
        if (says := claimed.get(key)) != (gives := derived.get(key)):
            place, *values = _first_difference(key, says, gives)
            says, gives = (json.dumps(value)[:200] for value in values)
            yield f"result.json: {place} is {says}, and the evidence gives {gives}"


def _first_difference(place: str, one: Any, other: Any) -> tuple[str, Any, Any]:
    if isinstance(one, list) and isinstance(other, list):
        for number in range(max(len(one), len(other))):
            if one[number : number + 1] != other[number : number + 1]:
                pair = (items[number] if number < len(items) else None for items in (one, other))
                return _first_difference(f"{place}[{number}]", *pair)
    if isinstance(one, dict) and isinstance(other, dict):
        for key in (key for key in {**other, **one} if one.get(key) != other.get(key)):
            return _first_difference(f"{place}.{key}", one.get(key), other.get(key))
    return place, one, other


def _other_files(folder: Path, derived: Iterator[tuple[str, bytes]]) -> list[str]:
    """Compare with the signed checksums, which have already been compared with the files."""
    listed, faults = seal.checksums(folder), []
    for name, content in derived:
        if name not in listed:
            faults.append(f"{name} is missing")
        elif listed.pop(name) != hashlib.sha256(content).hexdigest() and not (
            name.endswith(".csv.gz") and same_once_unpacked(folder / name, content)
        ):
            faults.append(f"{name} is not what the evidence gives")
    return faults + [f"{name} is no file that the judge writes" for name in listed if name != PDF]
