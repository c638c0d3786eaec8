"""Run perftest's two ends between two nodes, on one rail or on several at once."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from acceptance.core.evidence import Evidence
from acceptance.measure.cluster import Cluster
from acceptance.measure.pairing import Pair
from acceptance.readings import flows
from acceptance.remote.node import Listener, Request
from acceptance.tools import perftest_command

_SERVER_GRACE_S, _FAILED_SERVER_GRACE_S = 5.0, 0.2


@dataclass(frozen=True)
class Flow:
    """All that one pair of ports needs to run, worked out beforehand so that no thread reads the store."""

    pair: Pair
    server: list[str]
    client: list[str]
    setup_port: int
    work_s: float
    client_options: Mapping[str, Any]
    labels: dict[str, Any]
    lacks_grh: bool
    """Whether it is on InfiniBand with no GID, which saves a header in each packet."""

    def with_grh(self) -> "Flow":
        return replace(
            self, server=[*self.server, "-x", "0"], client=[*self.client, "-x", "0"], lacks_grh=False
        )

    @property
    def step(self) -> str:
        labels, pair = self.labels, self.pair
        part = f" part{labels['part'] + 1}" if labels.get("part") else ""
        return (
            f"{labels['metric']} rail{labels['rail']} round{labels['round']}{part}"
            f" {pair.sender}>{pair.receiver}"
        )


def exchange(cluster: Cluster, together: Sequence[Flow]) -> list[list[Evidence]]:
    """Run flows that all have one sender and one receiver. Each gives its server, and then its client."""
    pair, steps = together[0].pair, _once(cluster, together)
    refusals = [_refusing(ends) if flow.lacks_grh else [] for flow, ends in zip(together, steps, strict=True)]
    if any(refusals):  # all run again, or they would not be side by side
        tries = list(zip(together, refusals, strict=True))
        steps = _once(cluster, [flow.with_grh() if nodes else flow for flow, nodes in tries])
        for (flow, nodes), ends in zip(tries, steps, strict=True):
            hcas = {pair.sender: flow.labels["sender_hca"], pair.receiver: flow.labels["receiver_hca"]}
            if not _refusing(ends):
                cluster.needs_grh.update((node, hcas[node]) for node in nodes)
    if not all(_ran_well(ends[-1]) for ends in steps):
        cluster.addresses.forget(pair.receiver, pair.sender)
    return [
        [replace(end, step=flow.step, labels={**flow.labels, **end.labels}) for end in ends]
        for flow, ends in zip(together, steps, strict=True)
    ]


def _once(cluster: Cluster, together: Sequence[Flow]) -> list[list[Evidence]]:
    """Every server listens before any client starts."""
    addresses, pair = cluster.addresses, together[0].pair
    sender, receiver = cluster.fleet[pair.sender], cluster.fleet[pair.receiver]
    if not (address := addresses.of(receiver.name, seen_from=sender.name)):
        receiver.tell("greeting")  # finds out whether it is there at all
        if lost := next((node for node in (sender, receiver) if node.lost), None):
            return [[lost.run(flows.KIND, flow.server)] for flow in together]
        reason = f"{sender.name} cannot reach {receiver.name} on {addresses.tried(receiver.name)}"
        unreached = Evidence(sender.name, flows.KIND, ("probe", "find_beacon"), time.time(), stderr=reason)
        return [[replace(unreached, labels={"no_address": True})] for _ in together]
    servers = receiver.begin_each(
        flows.KIND, [Request(f.server, f.work_s, receiver.listening_on(f.setup_port)) for f in together]
    )
    served = [(f, one) for f, one in zip(together, servers, strict=True) if isinstance(one, Listener)]
    clients = sender.run_each(
        flows.KIND, [Request([*f.client, address], f.work_s, f.client_options) for f, _ in served]
    )
    graces_s = [_SERVER_GRACE_S if _ran_well(client) else _FAILED_SERVER_GRACE_S for client in clients]
    ended = zip(receiver.finish_each([server for _, server in served], graces_s), clients, strict=True)
    return [list(next(ended)) if isinstance(one, Listener) else [one] for one in servers]


def _refusing(ends: Sequence[Evidence]) -> list[str]:
    return [end.node for end in ends if perftest_command.refused_its_path(end.stderr)]


def _ran_well(end: Evidence) -> bool:
    return end.ending == "stopped" or end.succeeded
