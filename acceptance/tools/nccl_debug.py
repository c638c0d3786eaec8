"""NCCL's own log (`NCCL_DEBUG=INFO`): which network and adapters each rank really used."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from acceptance.core.errors import ParseError
from acceptance.tools.nccl_records import Record, records
from acceptance.tools.values import integer, shown, unreadable

GpuDirect = bool | Literal["mixed"] | None


@dataclass(frozen=True)
class Candidate:
    """An adapter that NCCL found usable, which is no proof that it used it."""

    index: int  # shared by the members of a merged NIC
    hca: str
    port: int
    link_layer: str


@dataclass(frozen=True)
class Channel:
    """One direction of a connection over the network. Rank numbers are those of its communicator."""

    number: int
    direction: Literal["send", "receive"]
    peer_rank: int
    transport: str
    index: int  # a position in one process's list, never the N of mlx5_N
    devices: tuple[str, ...]  # HCAs, or interfaces under Socket; empty where the log does not say
    gpudirect: bool
    relay_rank: int | None  # PXN: the neighbour whose adapter carries the data


@dataclass(frozen=True)
class Rank:
    """One GPU of one process."""

    host: str
    pid: int
    cuda_device: int  # as the process sees it, after CUDA_VISIBLE_DEVICES
    pci_address: str | None
    rank: int | None  # in the largest communicator that it joined
    transport: str | None
    candidates: tuple[Candidate, ...]
    hcas: tuple[str, ...]  # used by this rank itself
    relayed_hcas: tuple[str, ...]  # used through PXN, and so rightly on other rails
    gpudirect: GpuDirect
    channels: tuple[Channel, ...]
    data_direct: bool = False  # its process found an adapter with that path


@dataclass(frozen=True)
class DebugLog:
    """`transport` and `hcas` are the first that were logged. Hosts can differ, so judge `ranks`."""

    version: str | None
    transport: str | None
    hcas: tuple[str, ...]
    gpudirect: GpuDirect
    world_size: int | None
    ranks: tuple[Rank, ...]
    environment: dict[str, str]
    warnings: tuple[str, ...]  # jobs that succeed have them too
    gaps: tuple[str, ...]


_VERSION = re.compile(r"\b[NR]CCL version (?:: )?(\d{1,3}\.\d{1,3}\.\d{1,3})(?![\d.])")
# From 2.30 the port is followed by a rail id and a plane id, where those are set.
_IDS = r"(?::\d{0,5}){0,2}"
_CANDIDATE = re.compile(rf"\[(\d{{1,3}})\](?:=\{{([^{{}}]*)\}}|([\w.-]+:\d{{1,3}}{_IDS}/(?:IB|RoCE)))")
_MEMBER = re.compile(rf"(?<![\w.:-])([\w.-]+):(\d{{1,3}}){_IDS}/(IB|RoCE)")
_USING = re.compile(r"NET/\w+ ?: Using \[")
_INTERFACE = re.compile(r"\[(\d{1,3})\]([\w.@-]+):")
_VIRTUAL = re.compile(r"NET/\w+ ?: Made virtual device \[(\d{1,3})\] name=([\w.+-]+) speed=")
_SETTING = re.compile(r"([NR]CCL_\w+) set by environment to (.*)")
_COMMUNICATOR = re.compile(
    r"(?:\w+ )?comm 0x[0-9a-f]+ rank (?P<rank>\d{1,7}) n[rR]anks (?P<size>\d{1,7}) "
    r"(?:nNodes |cudaDev (?P<gpu>\d{1,3}) (?:nvmlDev (?P<nvml>\d{1,3}) )?"
    r"(?:busId (?P<bus>[0-9a-f]{1,12}) )?)"
)
_CHANNEL = re.compile(
    r"(?:Channel|Ring) (?P<number>\d{1,3})(?:/\d+)? : (?P<sender>\d{1,7})(?:\[(?P<sender_gpu>\w+)\])?"
    r" -> (?P<receiver>\d{1,7})(?:\[(?P<receiver_gpu>\w+)\])? \[(?P<direction>send|receive)\] "
    r"via NET/(?P<transport>[^/]{1,64})/(?P<index>\d{1,3})(?:\((?P<relay>\d{1,7})\))?"
    r"(?P<gpudirect>/GDRDMA(?:\(\w+\))?)?(?:/Shared)?(?: comm 0x[0-9a-f]+ nRanks \d+)?"
)
_DATA_DIRECT = re.compile(r"NET/\w+ ?: (?:Data Direct DMA Interface is detected|(?:Using|Made) .*\w_dma\b)")
_DECISIVE = re.compile(r"via NET/|Using network|: Using \[|Made virtual device")


def parse(text: str) -> DebugLog:
    found = records(text)
    log = _Log({(record.host, record.pid, record.cuda_device) for record in found})
    for record in found:
        log.read(record)
    log.drop_contradictions()
    version = _VERSION.search(text)
    if not log.processes and not version:
        raise ParseError("no line of NCCL's log was found; run with NCCL_DEBUG=INFO")

    ranks = tuple(log.rank(gpu) for gpu in log.gpus.values())
    world_size = max((gpu.world_size for gpu in log.gpus.values()), default=0) or None
    if not log.transport:
        log.gaps.append("the log does not say which network was used")
    return DebugLog(
        version=version[1] if version else None,
        transport=log.transport,
        hcas=tuple(candidate.hca for candidate in log.first_candidates),
        gpudirect=_gpudirect([channel for rank in ranks for channel in rank.channels]),
        world_size=world_size,
        ranks=ranks,
        environment=log.environment,
        warnings=tuple(dict.fromkeys(log.warnings)),
        gaps=tuple(dict.fromkeys(log.gaps)),
    )


def crosses_nodes_by_nvlink(text: str) -> bool:
    """Return whether the log shows NVLink between nodes, as between the trays of an NVL72 rack."""
    return "via P2P/MNNVL" in text or " MNNVL 1" in text


@dataclass
class _Process:
    data_direct: bool = False
    transport: str | None = None
    candidates: tuple[Candidate, ...] = ()
    virtual_devices: dict[int, tuple[str, ...]] = field(default_factory=dict)
    interfaces: dict[int, str] = field(default_factory=dict)

    def devices(self, transport: str, index: int) -> tuple[str, ...]:
        if transport == "Socket":
            return (self.interfaces[index],) if index in self.interfaces else ()
        if not _uses_verbs(transport):
            return ()
        listed = tuple(candidate.hca for candidate in self.candidates if candidate.index == index)
        return self.virtual_devices.get(index, listed)


@dataclass
class _Gpu:
    host: str
    pid: int
    cuda_device: int
    pci_address: str | None = None
    rank: int | None = None
    world_size: int = 0
    channels: list[re.Match[str]] = field(default_factory=list)
    ranks: set[int] = field(default_factory=set)  # in each communicator that it joined
    # A channel's line calls the GPU by its NVML index or, in older releases and in RCCL, by its bus id.
    names: set[str] = field(default_factory=set)

    def own_channels(self) -> list[re.Match[str]]:
        """Leave out each line whose near end is not this GPU: it is made of two ranks' lines."""
        votes = Counter(name for _, name in map(_near_end, self.channels))
        usual = max(votes, key=lambda name: (votes[name], name == str(self.cuda_device)), default=None)
        names = self.names or {usual or ""}

        def is_own(match: re.Match[str]) -> bool:
            rank, name = _near_end(match)
            if match["relay"] and match["direction"] == "receive":
                return False
            return (name is None or name in names) and (not self.ranks or rank in self.ranks)

        return list(filter(is_own, self.channels))


class _Log:
    def __init__(self, writers: set[tuple[str, int, int]]) -> None:
        self._writers = writers
        self.processes: defaultdict[tuple[str, int], _Process] = defaultdict(_Process)
        self.gpus: dict[tuple[str, int, int], _Gpu] = {}
        self.transport: str | None = None
        self.first_candidates: tuple[Candidate, ...] = ()
        self.environment: dict[str, str] = {}
        self.warnings: list[str] = []
        self.gaps: list[str] = []
        # A rank number names one process in each communicator.
        self._pids: defaultdict[tuple[str, int], set[int]] = defaultdict(set)

    def read(self, record: Record) -> None:
        if not record.whole:
            if _DECISIVE.search(record.message):
                self.gaps.append(f"{shown(record.message)} was cut short")
        elif record.message.startswith("NCCL INFO "):
            self._read_info(record, record.message.removeprefix("NCCL INFO "))
        elif "NCCL WARN " in record.message:
            self.processes.setdefault((record.host, record.pid), _Process())
            self.warnings.append(f"{record.host}: {record.message.partition('NCCL WARN ')[2]}")
        elif _DECISIVE.search(record.message):
            self.gaps.append(unreadable(record.message))

    def _read_info(self, record: Record, message: str) -> None:
        process = self.processes[record.host, record.pid]
        process.data_direct = process.data_direct or _DATA_DIRECT.match(message) is not None
        if match := _CHANNEL.fullmatch(message):
            self._gpu(record, record.cuda_device).channels.append(match)
        elif match := _COMMUNICATOR.match(message):
            self._read_communicator(record, match)
        elif message.startswith("Using network "):
            self._gpu(record, record.cuda_device)
            self._uses(process, message.removeprefix("Using network "))
        elif message.startswith("NET/Socket : Using ["):
            process.interfaces = {int(index): name for index, name in _INTERFACE.findall(message)}
        elif _USING.match(message):
            process.candidates = _candidates(message)
            self.first_candidates = self.first_candidates or process.candidates
            indexes = {candidate.index for candidate in process.candidates}
            if "OOB" not in message or indexes != set(range(len(indexes) or 1)):
                self.gaps.append(f"{record.host}: part of the list of adapters is unreadable")
        elif match := _VIRTUAL.match(message):
            process.virtual_devices[int(match[1])] = tuple(map(_hca, match[2].split("+")))
        elif match := _SETTING.fullmatch(message):
            # NCCL ends the line with a full stop for numbers only.
            self.environment.setdefault(match[1], re.sub(r"^(-?\d+)\.$", r"\1", match[2]))
        elif _DECISIVE.search(message):
            self.gaps.append(unreadable(message))

    def _read_communicator(self, record: Record, match: re.Match[str]) -> None:
        cuda_device = int(match["gpu"] or record.cuda_device)
        if (record.host, record.pid, cuda_device) not in self._writers:
            self.gaps.append(_contradiction(match))
            return
        gpu = self._gpu(record, cuda_device)
        self._join(gpu, int(match["rank"]), int(match["size"]))
        gpu.ranks.add(int(match["rank"]))
        if match["bus"]:
            gpu.pci_address = _pci_address(int(match["bus"], 16))
            gpu.names |= {match["bus"], match["nvml"] or match["gpu"]}

    def drop_contradictions(self) -> None:
        """Once every line is read, keep the channels that agree with what else is known of their GPU."""
        for gpu in self.gpus.values():
            own = gpu.own_channels()
            kept = set(own)
            self.gaps += [_contradiction(match) for match in gpu.channels if match not in kept]
            gpu.channels = own
            for match in own:
                self._join(gpu, _near_end(match)[0], world_size=0)
                self._uses(self.processes[gpu.host, gpu.pid], match["transport"])

    def _uses(self, process: _Process, transport: str) -> None:
        process.transport = process.transport or transport
        self.transport = self.transport or transport

    def _gpu(self, record: Record, cuda_device: int) -> _Gpu:
        key = record.host, record.pid, cuda_device
        return self.gpus.get(key) or self.gpus.setdefault(key, _Gpu(*key))

    def _join(self, gpu: _Gpu, rank: int, world_size: int) -> None:
        if gpu.rank is None or world_size > gpu.world_size:
            gpu.rank, gpu.world_size = rank, world_size
        self._pids[gpu.host, rank].add(gpu.pid)

    def rank(self, gpu: _Gpu) -> Rank:
        process = self.processes[gpu.host, gpu.pid]
        channels = tuple(dict.fromkeys(self._channel(gpu, match) for match in gpu.channels))
        over_verbs = [channel for channel in channels if _uses_verbs(channel.transport)]
        return Rank(
            host=gpu.host,
            pid=gpu.pid,
            cuda_device=gpu.cuda_device,
            pci_address=gpu.pci_address,
            rank=gpu.rank,
            transport=process.transport,
            candidates=process.candidates,
            hcas=_names([channel for channel in over_verbs if channel.relay_rank is None]),
            relayed_hcas=_names([channel for channel in over_verbs if channel.relay_rank is not None]),
            gpudirect=_gpudirect(list(channels)),
            channels=channels,
            data_direct=process.data_direct,
        )

    def _channel(self, gpu: _Gpu, match: re.Match[str]) -> Channel:
        transport, index, relay = match["transport"], int(match["index"]), integer(match["relay"])
        # Under PXN the relay opens the adapter, so its list counts. Ours stands in if its log is absent.
        pids = (self._pids[gpu.host, relay] if relay is not None else None) or {gpu.pid}
        answers = {self.processes[gpu.host, pid].devices(transport, index) for pid in pids}
        devices = answers.pop() if len(answers) == 1 else ()
        if not devices and _uses_verbs(transport):
            self.gaps.append(
                f"{gpu.host}: the log does not say which adapter has index {index}; "
                "run with NCCL_DEBUG_SUBSYS=INIT,ENV,NET"
            )
        sends = match["direction"] == "send"
        return Channel(
            number=int(match["number"]),
            direction="send" if sends else "receive",
            peer_rank=int(match["receiver" if sends else "sender"]),
            transport=transport,
            index=index,
            devices=devices,
            gpudirect=bool(match["gpudirect"]),
            relay_rank=relay,
        )


@lru_cache(maxsize=16)  # each rank of a node prints the same list
def _candidates(message: str) -> tuple[Candidate, ...]:
    return tuple(
        Candidate(int(index), _hca(hca), int(port), link_layer)
        for index, merged, single in _CANDIDATE.findall(message)
        for hca, port, link_layer in _MEMBER.findall(merged or single)
    )


def _hca(name: str) -> str:
    """NCCL calls an adapter mlx5_0_dma when it uses the Data Direct path of mlx5_0."""
    return name.removesuffix("_dma")


def _near_end(channel: re.Match[str]) -> tuple[int, str | None]:
    """Return the rank and the GPU that a channel's line gives for the process that wrote it."""
    end = "sender" if channel["direction"] == "send" else "receiver"
    return int(channel[end]), channel[f"{end}_gpu"]


def _contradiction(match: re.Match[str]) -> str:
    return f"{shown(match.string)} contradicts the GPU that wrote it, so it is made of two lines"


def _uses_verbs(transport: str) -> bool:
    """Other plugins, such as Libfabric, number devices that the NET/IB list knows nothing of."""
    return any(name in transport for name in ("IB", "RDMA", "RCCL-ANP", "SPCX"))


def _names(channels: list[Channel]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(device for channel in channels for device in channel.devices))


def _gpudirect(channels: list[Channel]) -> GpuDirect:
    states = {channel.gpudirect for channel in channels}
    if len(states) > 1:
        return "mixed"
    return states.pop() if states else None


def _pci_address(bus_id: int) -> str:
    """NCCL prints the address's hex digits run together, without leading zeros."""
    return f"{bus_id >> 20:04x}:{bus_id >> 12 & 0xFF:02x}:{bus_id >> 4 & 0xFF:02x}.{bus_id & 0xF:x}"
