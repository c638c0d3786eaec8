"""The plan: which checks run, and for how long."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from acceptance.site.compute import ComputePlan
from acceptance.site.document import Contradiction, Model
from acceptance.site.values import Duration, Format, LowerCase, OneOrMore, Size, SweptSize, Whole
from acceptance.tools.nccl_tests_command import Collective, Source


class Sampling(Model):
    samples: Whole = Field(ge=3, le=1_000_000)
    """For each subject, at first."""
    confirm_samples: Whole = Field(ge=3, le=1_000_000)
    """For a suspect whose breach is marginal or in the tail. `write_bw` stops sooner once it is sure."""

    @model_validator(mode="after")
    def _confirms_with_more(self) -> "Sampling":
        if self.confirm_samples < self.samples:
            message = f"fewer samples cannot overrule the first {self.samples}; raise confirm_samples"
            raise Contradiction(message, "confirm_samples")
        return self


class FlowPlan(Sampling):
    size: Size
    """Of each message."""
    confirm_rounds: Whole = Field(12, ge=1, le=100)
    """The most tests in a row that a port gets, alone and again with its neighbours. A doubt then stays."""


class CollectivePlan(Sampling):
    collectives: Annotated[OneOrMore[Annotated[Collective, LowerCase]], Field(min_length=1)] = ("all_reduce",)
    sizes: Annotated[OneOrMore[SweptSize], Field(min_length=1)]
    """Of the message: powers of two from 1M up."""
    most_launches: Whole = Field(10, ge=3)
    """With a build so old that each sample takes a launch of its own, samples are capped at this."""
    per_iteration: bool = True
    """Whether a sample is one operation, where the build can time that. Otherwise it is the mean of five."""

    @model_validator(mode="after")
    def _each_once(self) -> "CollectivePlan":
        for key, items in (("collectives", self.collectives), ("sizes", self.sizes)):
            if len(set(items)) < len(items):
                raise Contradiction(f"one of the {key} is given twice; keep one", key)
        return self

    @property
    def largest(self) -> "CollectivePlan":
        return self.model_copy(update={"sizes": (max(self.sizes),)})

    def samples_from(self, source: Source, confirming: bool) -> int:
        samples = self.confirm_samples if confirming else self.samples
        if source == "runs":
            return min(samples, self.most_launches * (2 if confirming else 1))
        return samples


Part = Literal["survey", "nodes", "cluster", "shards", "waived"]
"""What loads nothing, what a few nodes can prove among themselves, and what takes them all.

`shards` is what many controllers can do side by side, and the cluster's part does not do again. `waived`
is the nodes' part on what is waived, which shows that it has not grown worse.
"""

_NODE_STAGES = [
    "write_bw",
    "write_lat",
    "nccl_node",
    "nccl_choice",
    "nccl_ladder",
    "gpu_load",
    "dcgm_level",
    "nvbandwidth",
]
_NODE_STAGES += ["memory", "disks", "shared_storage"]
_CLUSTER_STAGES = ["nccl_choice", "nccl_ladder", "nccl_rails", "nccl_cluster", "spines", "workload", "soak"]
_CLUSTER_STAGES += ["shared_storage"]  # shards side by side would not keep to scratch.at_once


class Plan(Model):
    """Nodes, topology and ports are always checked. A section that is left out is not measured."""

    format: Format = 1
    name: str
    write_bw: FlowPlan | None = None
    """RDMA bandwidth of every rail port, by ib_write_bw. A sample is one second."""
    write_lat: FlowPlan | None = None
    """RDMA latency of every rail port, by ib_write_lat."""
    nccl_node: CollectivePlan | None = None
    """Collectives among the GPUs of each node."""
    nccl_choice: bool = False
    """Whether to see which transport and HCAs NCCL takes when it is left to the site's settings."""
    nccl_ladder: CollectivePlan | None = None
    """all_reduce in pairs, and then in racks."""
    nccl_rails: CollectivePlan | None = None
    """all_reduce in one job for each rail."""
    nccl_cluster: CollectivePlan | None = None
    """Collectives across all nodes together."""
    all_pairs: bool = False
    """Whether `write_bw` tries every pair of nodes. That takes as many rounds as there are nodes."""
    fabric: bool = False
    """Whether to read the cabling, the switches' counters and the optics."""
    bmc: bool = False
    """Whether to read the inventory's BMCs, before the load and after it."""
    spines: FlowPlan | None = None
    """Every port sends through the spines at once. Needs `fabric`."""
    gpu_load: Duration | None = None
    """How long the GPUs are loaded to see their temperature, clocks and PCIe links."""
    compute: ComputePlan = ComputePlan()
    dcgm_level: Whole | None = Field(None, ge=1, le=4)
    """The level of `dcgmi diag`, from 1 to 4."""
    nvbandwidth: bool = False
    """Whether to measure each GPU's copies with nvbandwidth."""
    parts: bool = False
    """Whether to compare the nodes' parts with the inventory's `order`, and read their NVMe disks' health."""
    memory: Sampling | None = None
    """Memory bandwidth of each NUMA node, where the envelope has a limit. A sample is a quarter second."""
    disks: Sampling | None = None
    """fio in the inventory's `scratch.local`. A sample is one second, of writes and then of reads."""
    shared_storage: Sampling | None = None
    """Likewise in `scratch.shared`."""
    workload: bool = False
    """Whether to run the inventory's `workload`."""
    soak: Duration | None = None
    """How long GPUs and rails are loaded together. `--soak` overrides it."""
    slice: Duration = 600.0
    """A long load is stored in pieces of this length."""
    ramp_steps: Whole = Field(3, ge=1, le=16)
    """In how many steps each rack comes up to full load."""
    ramp: Duration = 15.0
    """How long each step short of the last is held."""
    patience: Duration = 60.0
    """How long a tool may take to start or to answer, beyond the time that its work needs."""

    @model_validator(mode="after")
    def _ladder_is_all_reduce(self) -> "Plan":
        for key in ("nccl_ladder", "nccl_rails"):
            if (part := getattr(self, key)) and part.collectives != ("all_reduce",):
                raise Contradiction(f"{key} runs all_reduce only; remove `collectives`", key, "collectives")
        return self

    def only(self, part: Part) -> "Plan":
        own = [name for name in _NODE_STAGES if name not in _CLUSTER_STAGES]
        stages = {
            "survey": [],
            "nodes": _NODE_STAGES,
            "cluster": _CLUSTER_STAGES,
            "shards": own,
            "waived": own,
        }
        kept = stages[part]
        off = {
            name: Plan.model_fields[name].default for name in {*_NODE_STAGES, *_CLUSTER_STAGES} - set(kept)
        }
        if part == "shards":  # or each of them would sweep every switch, and need the BMCs' password
            off["fabric"] = off["bmc"] = False
        return self.model_copy(update={"name": f"{self.name} ({part})", **off})
