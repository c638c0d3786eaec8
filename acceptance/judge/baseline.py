"""A baseline: an approved run's distributions, with the context that they were measured in."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from statistics import median
from typing import Any

from acceptance.core.errors import InputError
from acceptance.core.keyed import takes_dicts
from acceptance.core.metrics import named
from acceptance.judge.noise import tail_of
from acceptance.judge.result import Result
from acceptance.judge.result.findings import Distribution
from acceptance.readings.collectives import NCCL_TESTS
from acceptance.readings.identity import differences

FORMAT = 1
FOLDER = "baselines/"

_FEWEST_FOR_A_DEPTH = 20  # with fewer samples, a p5 is little more than the worst of a few

_PARTS = ("serial", "guid", "uuid")
_GROUPS = ("cluster", "rack")
_UNSAID = {"program": NCCL_TESTS}

Entry = Mapping[str, Any]
_Place = tuple[str, str | None, int | None]


@takes_dicts
def sets_a_standard(distribution: Distribution) -> bool:
    """It passed, or there was no limit for it to pass."""
    status = distribution.status
    return status == "pass" or (status == "inconclusive" and not distribution.limits)


@takes_dicts
def entries_of(result: Result) -> list[Distribution]:
    return [d for d in result.distributions if not d.pooled and sets_a_standard(d)]


@takes_dicts
def document_of(result: Result, reason: str | None) -> bytes:
    """What `baseline approve` signs."""
    document = {
        "format": FORMAT,
        "cluster": result.cluster,
        "run_id": result.run_id,
        "verdict": result.verdict,
        "simulated": result.simulated,
        "reason": reason,
        "entries": entries_of(result),
        "parts": {
            node.name: {name: value for name, value in node.facts.items() if name.endswith(_PARTS)}
            for node in result.get("nodes", ())
        },
    }
    return json.dumps(document, indent=1, default=Distribution.by_key).encode()


def retirement_of(approval: bytes, reason: str, when: str) -> bytes:
    """What `baseline retire` signs."""
    document = {"format": FORMAT, "retires": hashlib.sha256(approval).hexdigest()}
    return json.dumps(document | {"retired": when, "reason": reason}, indent=1).encode()


def documents_in(files: Mapping[str, bytes]) -> dict[str, dict[str, Any]]:
    """Among a run's inputs, oldest first."""
    names = sorted(name for name in files if name.startswith(FOLDER) and name.endswith(".json"))
    documents = {name: json.loads(files[name]) for name in names}
    for name, document in documents.items():
        if document["format"] > FORMAT:
            raise InputError(f"{name}: a later release wrote this baseline; upgrade gpu-acceptance")
    return documents


class Baseline:
    """Of several approvals, the latest that has an entry supplies it.

    A node that has no entry, or other parts than it had, is compared with the median of its equivalents.
    """

    def __init__(
        self, files: Mapping[str, bytes], facts_of: Callable[[str], Mapping[str, str]] = lambda node: {}
    ) -> None:
        """`facts_of` gives a node's identity in the run that is judged."""
        self._facts_of = cache(facts_of)
        self._entries: dict[_Place, list[Entry]] = defaultdict(list)
        self._alike: dict[tuple[str, int | None, str], list[Entry]] = defaultdict(list)
        self._equivalents = cache(self._typical)
        self.suppliers: dict[str, list[Entry]] = {}
        latest = {}
        for name, document in documents_in(files).items():
            for entry in document["entries"]:
                place = (entry["metric"], entry["node"], entry["rail"])
                parts = document.get("parts", {}).get(entry["node"], {})
                latest[place, _key(entry["context"])] = name, {**entry, "parts": parts}
        for ((metric, node, rail), context), (name, entry) in latest.items():
            self._entries[metric, node, rail].append(entry)
            self._alike[metric, rail, context].append(entry)
            self.suppliers.setdefault(name, []).append(entry)

    def __bool__(self) -> bool:
        return bool(self._entries)

    def p50(
        self, metric: str, node: str | None, rail: int | None, context: Mapping[str, Any]
    ) -> float | None:
        entry = self._entry((metric, node, rail), context)
        return float(entry["p50"]) if entry else None

    def depth(
        self, metric: str, node: str | None, rail: int | None, context: Mapping[str, Any]
    ) -> float | None:
        """How far its tail lay from its median, as a share of that."""
        entry = self._entry((metric, node, rail), context)
        if not entry or entry["n"] < _FEWEST_FOR_A_DEPTH or not entry["p50"]:
            return None
        return abs(float(entry[tail_of(named(metric, context))] / entry["p50"]) - 1)

    def mismatch(
        self, metric: str, node: str | None, rail: int | None, context: Mapping[str, Any]
    ) -> str | None:
        """Why this is not compared with an entry of its own."""
        place = metric, node, rail
        if self._entry(place, context):
            if node is None or self._own(place, context):
                return None
            is_known = any(entry["context"] == context for entry in self._entries.get(place, ()))
            why = "has other parts now" if is_known else "has no entry of its own"
            return f"{node} {why}, so it was compared with its equivalents"
        contexts = [entry["context"] for entry in self._entries.get(place, ())]
        differences = [
            [
                f"{key} {old.get(key, _UNSAID.get(key))}, not {context.get(key, _UNSAID.get(key))}"
                for key in {**old, **context}
                if old.get(key) != context.get(key)
            ]
            for old in contexts
        ]
        fewest: list[str] = min(differences, key=len, default=[])
        return f"the baseline has {' and '.join(fewest)}" if fewest else "the baseline lacks it"

    def _entry(self, place: _Place, context: Mapping[str, Any]) -> Entry | None:
        if not self._entries:
            return None
        metric, _, rail = place
        if own := self._own(place, context):
            return own
        stand_ins = [context]
        if context.get("reach") in _GROUPS:
            # The whole of a small run is what commissioning measured as a rack, or as a pair.
            stand_ins += [{**context, "reach": reach} for reach in _GROUPS]
            stand_ins.append({key: context[key] for key in context if key != "placement"} | {"reach": "pair"})
        return next(filter(None, (self._equivalents(metric, rail, _key(one)) for one in stand_ins)), None)

    def _own(self, place: _Place, context: Mapping[str, Any]) -> Entry | None:
        _, node, rail = place
        entry = next((entry for entry in self._entries.get(place, ()) if entry["context"] == context), None)
        if not entry or not node:
            return entry
        # A port's figures hang on its server and its HCA, and a whole node's on every part.
        names = entry["parts"] if rail is None else ("serial", f"rail{rail} guid")
        parts = {name: entry["parts"][name] for name in names if name in entry["parts"]}
        is_replaced = differences(parts, self._facts_of(node))
        return None if is_replaced else entry

    def _typical(self, metric: str, rail: int | None, context: str) -> Entry | None:
        if not (entries := self._alike.get((metric, rail, context))):
            return None
        tail = tail_of(named(metric, entries[0]["context"]))
        return {name: median(entry[name] for entry in entries) for name in ("n", "p50", tail)}


def _key(context: Mapping[str, Any]) -> str:
    return json.dumps(context, sort_keys=True)
