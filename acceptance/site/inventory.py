"""The inventory file: the design as intended, and how to reach it."""

import re
import shlex
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, model_validator

from acceptance.site.bmc import Bmc
from acceptance.site.document import Contradiction, Model
from acceptance.site.domains import StatedDomain
from acceptance.site.drill import DrillPolicy
from acceptance.site.fabric import FabricView, Network
from acceptance.site.hosts import Hosts
from acceptance.site.kubernetes import Kubernetes, require_named_nodes
from acceptance.site.netbox import NetBox
from acceptance.site.order import Order
from acceptance.site.places import Unit
from acceptance.site.platform import Gpus, Host, LeftOut, LinkLayer, Rail
from acceptance.site.runtime import Brakes, Container, Runtime, Workload
from acceptance.site.server import Scratch
from acceptance.site.slurm import Slurm
from acceptance.site.switch_os import Systems, require_usable, systems_of
from acceptance.site.values import Duration, Format, LowerCase, OneOrMore, Whole, whole

Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Hardware(Model):
    """What a node is made of. A group of nodes overrides the inventory, which overrides the platform."""

    platform: str | None = None
    """A shipped platform's name, or the path of a platform file."""
    gpus: Gpus | None = None
    host: Host | None = None
    rails: tuple[Rail, ...] = ()
    """Each adds a rail, or changes the platform's rail of the same id."""
    only_rails: OneOrMore[Whole] = ()
    """The rails that are cabled, where a site uses fewer than the platform has."""
    left_out: LeftOut = Field(default_factory=dict)
    """What the nodes have and is not to be tested, each with the reason: an RDMA device by its name or PCI
    address, one port such as `mlx5_1:2`, or `gpus`."""
    order: Order | None = None
    """With this, the nodes' parts are read and compared with it, and otherwise with each other."""
    scratch: Scratch | None = None


class NodeGroup(Hardware):
    hosts: Hosts = ()
    hosts_from: str | None = None
    """A hostfile, an Ansible inventory, or a CSV table with a column such as `hostname`, or `netbox`."""
    group: str | None = None
    """The group to take from `hosts_from`: Ansible's, or a value in the table's column `group` or `role`."""

    @model_validator(mode="after")
    def _one_source(self) -> "NodeGroup":
        if bool(self.hosts) == bool(self.hosts_from):
            raise Contradiction("a group of nodes takes either `hosts` or `hosts_from`; give one of them")
        if self.group and not self.hosts_from:
            raise Contradiction("`group` picks from an Ansible inventory; add `hosts_from`", "group")
        return self


def _group(value: Any) -> Any:
    return {"hosts": value} if isinstance(value, str) else value


class Ssh(Model):
    config: str | None = None
    """An ssh_config file to use in place of the user's."""
    user: str | None = None
    python: Annotated[str, Field(pattern=r"^[\w/][\w./+-]*$")] = "python3"
    """The interpreter that runs the probe on a node: 3.6 or later. With `local`, ours unless given."""
    connect_timeout: Duration = 30.0
    """For all of resolving, connecting, logging in and starting the probe."""
    silence: Duration = 30.0
    """After this long without a word, the controller gives a node up and the probe ends its tools."""


class Tools(Model):
    path: OneOrMore[str] = ()
    """Folders on the nodes that are searched before PATH."""
    folder: Annotated[str, Field(pattern=r"^[^\x00]+$")] | None = None
    """A folder of programs on this machine. A run copies it to the nodes, and removes it afterwards."""
    container: Container | None = None
    """An image whose test programs are run in place of the nodes' own."""
    copy_to: Annotated[str, Field(pattern=r"^/[A-Za-z0-9_./+-]*$")] | None = None
    """Where on the nodes either keeps its files. Unless given, the first temporary folder that is fit."""
    environment: dict[Variable, str] = Field(default_factory=dict)
    """Variables for every tool and rank, such as NCCL's settings. They show in the evidence."""
    setup: OneOrMore[str] = ()
    """Lines for a bash login shell on each node, such as `module load`. Tools inherit what they set."""
    mpirun_arguments: OneOrMore[str] = ()
    """Further words for every mpirun, one to an entry."""
    collectives: Annotated[Literal["auto", "nccl-tests", "pytorch"], LowerCase] = "auto"
    """What runs the collectives. `auto` takes PyTorch only where most nodes lack nccl-tests or MPI."""
    mpirun_agent: Annotated[Literal["ssh", "relay"], LowerCase] | None = None
    """How mpirun reaches the other nodes. `relay` makes no logins, and is the default on Kubernetes."""
    sudo: bool = True
    """Whether to try `sudo -n` for the few read-only commands that need root."""

    @model_validator(mode="after")
    def _one_source(self) -> "Tools":
        if self.folder and self.container:
            raise Contradiction("tools come from either `folder` or `container`; remove one", "container")
        if self.copy_to and not (self.folder or self.container):
            raise Contradiction("nothing is copied without `folder` or `container`; add one", "copy_to")
        return self


def _sets_of_rails(value: Any) -> Any:
    if isinstance(value, str) and value.strip().lower() == "all":
        return "all"
    is_one_set = isinstance(value, list) and not any(isinstance(item, list) for item in value)
    sets = [value] if is_one_set and value else value
    if not (
        isinstance(sets, list | tuple) and all(isinstance(one, list | tuple) and one[1:] for one in sets)
    ):
        raise ValueError("write sets of two or more rails, such as [[0, 1], [2, 3]], or all")
    numbers = [[whole(str(rail)) for rail in one] for one in sets]
    if repeated := [rail for one in numbers for rail in one if one.count(rail) > 1]:
        raise ValueError(f"rail {repeated[0]} is twice in one set; name the rail that it shares a path with")
    return numbers


Apart = Annotated[
    tuple[tuple[int, ...], ...] | Literal["all"],
    BeforeValidator(_sets_of_rails, json_schema_input_type=list[list[int]] | list[int] | Literal["all"]),
]


class Rdma(Model):
    queue_pairs: Whole = Field(4, ge=1, le=128)
    """For each bandwidth flow. Only where it is given does it set NCCL_IB_QPS_PER_CONNECTION too."""
    ack_timeout: Whole | None = Field(None, ge=1, le=31)
    """A sender waits 4.096 us times 2 to this power for an ack: perftest's `-u`, and NCCL_IB_TIMEOUT."""
    traffic_class: Whole | None = Field(None, ge=0, le=255)
    """On RoCE: perftest's `--tclass`, and NCCL_IB_TC."""
    service_level: Whole | None = Field(None, ge=0, le=15)
    """perftest's `-S`, and NCCL_IB_SL."""
    memory: Annotated[Literal["auto", "gpu", "host"], LowerCase] = "auto"
    """Where bandwidth is measured from. `auto` takes GPU memory where both perftest builds have it."""
    setup_port: Whole = Field(18515, ge=1024, le=65000)
    """The first TCP port that nodes open to each other. Rail R uses this plus 1 plus R."""
    apart: Apart = ()
    """Rails that share a path by design and are screened apart, as in `[[0, 1], [2, 3]]`, or `all`."""


class Fabric(FabricView):
    link_layer: LinkLayer | None = None
    """With a platform, InfiniBand unless given."""
    mtu: Annotated[Literal[256, 512, 1024, 2048, 4096], BeforeValidator(whole)] | None = None
    """The RDMA MTU of every rail port. With a platform, 4096 unless given."""
    leaf_groups: dict[str, Hosts] = Field(default_factory=dict)
    """Nodes that share a leaf on every rail, such as a scalable unit."""
    switches: Hosts = ()
    """On RoCE, the leaves and spines to read: over SSH, or through `switch_command`."""
    switch_os: Systems = Field(default_factory=dict)
    """`eos`, `sonic` or `cumulus` for all of `switches`, or each with its own. The rest run Cumulus."""

    @property
    def systems(self) -> dict[str, str]:
        """Return the operating system of each switch."""
        return systems_of(self.switches, self.switch_os)

    @model_validator(mode="after")
    def _names_its_switches(self) -> "Fabric":
        require_usable(self.systems, self.switch_command)
        return self


def _words(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Command = Annotated[tuple[Word, ...], BeforeValidator(_words, json_schema_input_type=list[str] | str)]


class Partners(Model):
    """The proven nodes that a run of one or two nodes borrows."""

    reserve: Command = ()
    """Run on this machine with no shell and a node's name as last argument. Exits 0 once it is held."""
    release: Command = ()
    """Run likewise for each node that `reserve` was run for, even where that failed."""
    count: Whole = Field(2, ge=1, le=16)
    """How many partners to reserve."""
    most_refusals: Whole = Field(16, ge=1)
    """After `reserve` has failed for this many nodes, no more are tried."""
    proven_within: Duration = 7 * 86400.0
    """The age of the oldest run that proves a partner."""
    timeout: Duration = 300.0
    """Of each command."""

    @model_validator(mode="after")
    def _gives_back(self) -> "Partners":
        if bool(self.reserve) != bool(self.release):
            raise Contradiction("`reserve` and `release` go together; give both")
        return self


class Owners(Model):
    """Who answers for each layer. The punch list gives each cause its layer's owner."""

    server: str | None = None
    fabric: str | None = None
    scheduler: str | None = None
    security: str | None = None
    application: str | None = None


class Inventory(Hardware):
    """A cluster's design. Paths are relative to this file."""

    allows_empty: ClassVar[bool] = True

    format: Format = 1
    cluster: Annotated[str, Field(min_length=1, max_length=200)]
    revision: str | None = None
    """Of the topology's design, as the site counts them. The report shows it."""
    simulated: bool = False
    """Marks every report as simulated, so that none is ACCEPTED."""
    nodes: Annotated[
        OneOrMore[Annotated[NodeGroup, BeforeValidator(_group, json_schema_input_type=NodeGroup | str)]],
        Field(min_length=1),
    ]
    racks: dict[str, Hosts] = Field(default_factory=dict)
    """The hosts of each rack, by its name."""
    domains: dict[str, StatedDomain] = Field(default_factory=dict)
    """The NVLink domains that span nodes, by name. IMEX and NVLink between nodes are tested only in these."""
    units: dict[str, OneOrMore[Unit]] = Field(default_factory=dict)
    """The rack unit of each host. A host range takes a list, in the same order."""
    netbox: NetBox | None = None
    """Where `acceptance netbox` gets the nodes, racks, units and cables."""
    reference: str | None = None
    """A node that is known to be right. Without one, nodes are compared with the majority."""
    fabric: Fabric = Fabric()
    planes: dict[str, Network] = Field(default_factory=dict)
    """The other networks, by name. The planes of the compute fabric are each rail's `plane`."""
    rdma: Rdma = Rdma()
    ssh: Ssh = Ssh()
    slurm: Slurm | None = None
    """With this, nodes are held through Slurm for as long as they are tested."""
    kubernetes: Kubernetes | None = None
    """With this, the nodes are Kubernetes nodes, and are reached and held through a pod on each."""
    local: bool = False
    """With this, the one node is the machine that runs the command, and needs no sshd."""
    bmc: Bmc | None = None
    """With this, the nodes' BMCs are read through Redfish."""
    tools: Tools = Tools()
    runtime: Runtime | None = None
    workload: Workload | None = None
    load: Brakes = Brakes()
    partners: Partners = Partners()
    drills: DrillPolicy = DrillPolicy()
    owners: Owners = Owners()
    brand: str | None = None
    """A template with the site's name and logo, for the report."""
    checks: OneOrMore[str] = ()
    """The site's own pytest files, or folders of them."""

    @property
    def relays_mpirun(self) -> bool:
        return self.tools.mpirun_agent == "relay" if self.tools.mpirun_agent else bool(self.kubernetes)

    @model_validator(mode="before")
    @classmethod
    def _names_its_nodes(cls, data: Any) -> Any:
        require_named_nodes(data)
        return data

    @model_validator(mode="after")
    def _one_agent(self) -> "Inventory":
        about_logins = re.compile(r"\w+_[rs]sh_(agent|args|no_tree_spawn)")
        for n, word in enumerate(self.tools.mpirun_arguments):
            if self.relays_mpirun and about_logins.fullmatch(word):
                why = (
                    f"{word} is about logins, and the relay makes none; remove it, or set `mpirun_agent: ssh`"
                )
                raise Contradiction(why, "tools", "mpirun_arguments", n)
        return self

    @model_validator(mode="after")
    def _one_scheduler(self) -> "Inventory":
        if self.local and self.slurm:
            raise Contradiction("`local` and `slurm` are two ways to reach nodes; remove one", "local")
        if self.kubernetes and (self.local or self.slurm):
            other = "local" if self.local else "slurm"
            raise Contradiction(f"`kubernetes` and `{other}` are two ways to reach nodes; remove one", other)
        if self.kubernetes and self.partners.reserve:
            raise Contradiction("with `kubernetes`, pods hold the partners; remove `reserve`", "partners")
        if self.kubernetes and self.tools.container:  # the node's runtime would keep it beyond our pod
            why = "with `kubernetes`, the pods' image supplies the programs; name it as `kubernetes.image`"
            raise Contradiction(why, "tools", "container")
        if self.slurm and self.partners.reserve:
            raise Contradiction("with `slurm`, Slurm holds the partners; remove `reserve`", "partners")
        if (
            self.runtime
            and self.runtime.kind == "pyxis"
            and not (self.slurm and self.slurm.launcher == "srun")
        ):
            raise Contradiction("Pyxis is part of srun; add `slurm`, with srun as its launcher", "runtime")
        return self
