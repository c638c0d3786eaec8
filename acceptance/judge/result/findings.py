"""The rows of a result that hold its checks, findings, distributions and causes."""

from typing import Literal

from pydantic import Field

from acceptance.core.keyed import Keyed
from acceptance.core.subject import Subject
from acceptance.judge.cause_ids import cause_id
from acceptance.judge.findings import Status
from acceptance.judge.result.hardware import PartRow
from acceptance.judge.result.values import Context, Count, Indexes, Number
from acceptance.site.remedies import REMEDIES


class CauseRow(Keyed):
    id: str = ""
    """Its kind and part, the same in each run that finds it. Results of release 0.1.0 have none."""
    kind: str
    status: Literal["fail", "inconclusive", "waived"]
    node: str | None
    nodes: list[str]
    rail: int | None
    rails: list[int]
    gpu: int | None
    component: str
    switches: list[str]
    domain: str | None = None
    """This is the NVLink domain, where the cause is of it or of its switch trays."""
    rack: str | None
    hca: str | None
    summary: str
    detail: str
    action: str
    layer: str
    owner: str | None
    findings: Indexes
    retest: str | None
    unit: str | None = None
    """The node's place in its rack."""
    faceplate: str | None = None
    """The port's name on the server."""
    pci: str | None = None
    """Of the GPU, or else of the adapter. Of several rails, this and `faceplate` are the lowest one's."""
    parts: list[PartRow] = []
    """The server and the parts in it that the cause points to, with their serials."""

    @property
    def name(self) -> str:
        """This is its id, or in a result that has no ids the one that its kind and part give."""
        remedy = REMEDIES.get(self.kind)
        rails = [] if remedy and remedy.part in ("cluster", "node") else self.rails
        return self.id or cause_id(self.kind, self.nodes, rails, self.gpu, self.switches)


class CheckRow(Keyed):
    id: str
    sentence: str
    left_out: str = ""
    """The nodes of which it has no result, as a host range."""
    passed: Count = Field(alias="pass")
    fail: Count
    inconclusive: Count
    waived: Count


class ObservationRow(Keyed):
    what: str
    value: Number | str
    unit: str
    better: Literal["higher", "lower"] | None
    """It is null for a state, which is either the same or not."""
    seconds: Number | None
    """For a count, how long it was watched."""
    is_tail: bool
    is_shared: bool
    """Whether it is a figure of traffic that several parts carried together."""
    kind: str


class FindingRow(Keyed):
    check: str
    status: Status
    node: str | None
    rail: int | None
    gpu: int | None
    part: str | None
    message: str
    observed: str | None
    limit: str | None
    marginal: bool
    """A pass that is close to its limit, or took more than one attempt."""
    evidence: list[str]
    """Paths within the bundle."""
    observations: list[ObservationRow] = Field(default_factory=list, json_schema_extra={"default": []})
    """Of a failure, the values behind it, on which a waiver sets its bounds."""
    is_partial: bool = False
    """Whether another part of a failed finding is inconclusive."""

    @property
    def subject(self) -> Subject:
        return Subject(self.node, self.rail, self.gpu, self.part)


class Distribution(Keyed):
    metric: str
    node: str | None
    rail: int | None
    unit: str
    pooled: bool
    """Whether it is of a whole rail, or with no rail of the fleet. A pool has no check and no status."""
    context: Context
    """Distributions may be compared only where this is equal."""
    limits: dict[str, Number]
    check: str = ""
    status: Status | None = None
    direction: str | None = None
    subjects: Count | None = None
    baseline_p50: Number | None = None
    evidence_numbers: list[Count] = Field(default_factory=list)
    n: Count
    min: Number
    p1: Number
    p5: Number
    p50: Number
    p95: Number
    p99: Number
    max: Number
    unsupported: list[Literal["p1", "p5", "p95", "p99"]]
    """The percentiles that n is too small to bound."""

    @property
    def subject(self) -> Subject:
        return Subject(self.node, self.rail)
