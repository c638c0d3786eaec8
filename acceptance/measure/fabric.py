"""Read the switches: through a node's HCA, through UFM, or by logging in to them. Nothing is changed."""

import shlex
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from acceptance.core.errors import InputError
from acceptance.core.estimates import FABRIC
from acceptance.core.evidence import Evidence
from acceptance.fabric.graph import Graph
from acceptance.measure import snapshots
from acceptance.measure.cluster import Cluster
from acceptance.measure.steps import Line, Readout, as_root
from acceptance.readings import switches
from acceptance.readings.gaps import NoEvidence
from acceptance.readings.nodes import Node
from acceptance.remote.fleet import Fleet, in_parallel
from acceptance.remote.node import RemoteNode
from acceptance.remote.ssh.process import run_to_end
from acceptance.site.inputs import Inputs
from acceptance.tools.switch import Argv, SwitchOs
from acceptance.tools.switch_systems import SYSTEMS

_SCAN_S = 600.0
_NEIGHBOURS = ("lldpctl", "-f", "json")
_COUNTER_OPTIONS = {switches.ERRORS: ("--switch",), switches.TRAFFIC: ("--switch", "--counters")}


def topology_step(inputs: Inputs) -> Readout:
    source, settings = inputs.design.fabric_source, inputs.design.inventory.fabric
    if source == "ibnetdiscover":
        lines = [replace(as_root(inputs, source, *_through("HCA", "PORT")), host="ONE_NODE")]
    elif source == "ufm":
        lines = [Line(["GET", settings.ufm.url if settings.ufm else "URL"], "CONTROLLER")]
    else:
        lines = [as_root(inputs, *_NEIGHBOURS), *_on_each_switch(inputs, switches.TOPOLOGY)]
    return Readout(f"Reading the fabric through {source}", FABRIC.plus(), lines)


def counters_step(inputs: Inputs, kind: str) -> Readout:
    if inputs.design.fabric_source == "lldp":
        lines = _on_each_switch(inputs, kind)
    else:
        argv = ["ibqueryerrors", *_through("HCA", "PORT"), *_COUNTER_OPTIONS[kind]]
        lines = [replace(as_root(inputs, *argv), host="ONE_NODE")]
    return Readout("Reading the switches' counters", 0, lines)


def _on_each_switch(inputs: Inputs, kind: str) -> list[Line]:
    settings = inputs.design.inventory.fabric
    if settings.switches and settings.switch_command:
        return [Line(_hook(settings.switch_command, "SWITCH"), "CONTROLLER")]
    systems = dict.fromkeys(settings.systems.values())
    return [
        Line(argv, f"{name.upper()}_SWITCH" if len(systems) > 1 else "SWITCH")
        for name in systems
        for argv in _commands(SYSTEMS[name], kind, ["UPLINK"]).values()
    ]


def _commands(system: SwitchOs, kind: str, uplinks: Sequence[str]) -> dict[tuple[str, str], Argv]:
    """Return each command by the place of its output in the switch's JSON: a part, if any, and a key."""
    if kind == switches.TOPOLOGY:
        return {("", key): argv for key, argv in system.topology.items()}
    found: dict[tuple[str, str], Argv] = {}
    if kind == switches.TRAFFIC and not uplinks:
        return found
    for key, table in (system.errors if kind == switches.ERRORS else system.traffic).items():
        if callable(table.command):
            found |= {(key, port): table.command(port) for port in uplinks}
        else:
            found["", key] = table.command
    return found


def _through(hca: str, port: int | str) -> list[str]:
    return ["-C", hca, "-P", str(port)]


def _hook(command: str, switch: str) -> tuple[str, ...]:
    return "sh", "-c", command, "switch_command", switch


class Switches:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._settings = cluster.inputs.design.inventory.fabric
        self._systems = {name: SYSTEMS[system] for name, system in self._settings.systems.items()}

    def read_topology(self) -> None:
        source = self._cluster.inputs.design.fabric_source
        step = topology_step(self._cluster.inputs)
        self._cluster.progress.begin(step.title, step.expected_s)
        if source == "ibnetdiscover":
            found = list(self._scan())
        elif source == "ufm":
            found = [self._ask_ufm()]
        else:
            found = self._on_nodes(_NEIGHBOURS[0], _NEIGHBOURS[1:])
            found += self._on_switches(switches.TOPOLOGY, {})
        self._keep(switches.TOPOLOGY, found)

    def read_counters(self, kind: str, graph: Graph) -> None:
        """Of every switch port, except that on Ethernet only the uplinks' traffic is read."""
        is_ethernet = self._cluster.inputs.design.fabric_source == "lldp"
        if is_ethernet and kind == switches.ERRORS:
            found = self._on_switches(kind, {})
        elif is_ethernet:
            topology = switches.last_reading(self._cluster.record, switches.TOPOLOGY)
            found = self._on_switches(kind, switches.uplink_ports(graph, topology))
        else:
            found = [
                self._from_port(node, hca, port, "ibqueryerrors", _COUNTER_OPTIONS[kind])
                for node, hca, port in self._vantages(graph)
            ]
        self._keep(kind, found)

    def _keep(self, kind: str, found: Sequence[Evidence]) -> None:
        """All that one reading took is one step, under the fabric's name."""
        step = f"{kind} {1 + self._cluster.record.last_id()}"
        filed = [
            replace(e, node=switches.FABRIC, kind=kind, step=step, labels={**e.labels, "on": e.node})
            for e in found
        ]
        self._cluster.keep([filed])

    def _scan(self) -> Iterator[Evidence]:
        """From each port of one node that no earlier scan has seen, as rails may be separate subnets."""
        seen = ""
        nodes = sorted(
            self._cluster.present(),
            key=lambda node: (not node.may_have("ibnetdiscover"), -len(_active(node))),
        )
        for node in nodes[:1]:
            for hca, port in _active(node):
                if f"({switches.port_guid(node, hca, port) or 0:x})" not in seen:
                    yield (scan := self._from_port(node.name, hca, port, "ibnetdiscover", ()))
                    if not scan.succeeded:
                        return
                    seen += scan.stdout

    def _vantages(self, graph: Graph) -> list[tuple[str, str, int]]:
        """One port in each subnet: where it can be, the one that the topology was read through."""
        scans = [e.labels for e in switches.last_reading(self._cluster.record, switches.TOPOLOGY)]
        scanned = {(scan["on"], scan.get("hca"), scan.get("port")) for scan in scans}
        subnets = {host.address: graph.islands[at.socket.switch] for host, at in graph.attachments.items()}
        nodes = sorted(self._cluster.present(), key=lambda node: not node.may_have("ibqueryerrors"))
        guids = {(n.name, *port): switches.port_guid(n, *port) for n in nodes for port in _active(n)}
        found: dict[str, tuple[str, str, int]] = {}
        for place in sorted(guids, key=lambda place: place not in scanned):
            if subnet := subnets.get(guids[place]):
                found.setdefault(subnet, place)
        return list(found.values())

    def _from_port(self, name: str, hca: str, port: int, program: str, options: Sequence[str]) -> Evidence:
        node = next(node for node in self._cluster.nodes if node.name == name)
        done = root_on(self._cluster, node).run(program, program, [*_through(hca, port), *options], _SCAN_S)
        return replace(done, labels={**done.labels, "hca": hca, "port": port})

    def _ask_ufm(self) -> Evidence:
        from acceptance.remote import ufm

        settings, folder = self._settings.ufm, self._cluster.inputs.scope.inventory_folder
        assert settings
        asked = Evidence("ufm", "", ("GET", settings.url), time.time())
        try:
            text = ufm.fetch(ufm.Ufm(settings.url, folder / settings.ca_file if settings.ca_file else None))
        except (ufm.UfmError, InputError) as error:
            return replace(asked, exit_status=None, stderr=str(error))
        return replace(asked, duration_s=time.time() - asked.started, stdout=text)

    def _on_nodes(self, program: str, arguments: Sequence[str]) -> list[Evidence]:
        roots = [root_on(self._cluster, node) for node in self._cluster.present()]
        return in_parallel(lambda root: root.run(program, program, arguments), roots)

    def _on_switches(self, kind: str, uplinks: Mapping[str, Sequence[str]]) -> list[Evidence]:
        if hook := self._settings.switch_command:
            folder = self._cluster.inputs.scope.inventory_folder
            return in_parallel(lambda name: _run_hook(hook, name, folder), self._systems)
        commands = {name: _commands(os, kind, uplinks.get(name, ())) for name, os in self._systems.items()}

        def read(switch: RemoteNode) -> list[Evidence]:
            found: list[Evidence] = []
            for (part, key), argv in commands[switch.name].items():
                labels = {"switch": True, "os": self._systems[switch.name].name, "part": part, "key": key}
                found += [] if switch.lost else [replace(switch.run("", argv), labels=labels)]
            return found

        with closing(Fleet(self._cluster.connect, self._cluster.inputs.plan.patience)) as fleet:
            refused = fleet.open([name for name in commands if commands[name]])
            found = [
                Evidence(
                    name, "", ("ssh", name), time.time(), 0, "lost", None, "", why, labels={"switch": True}
                )
                for name, why in refused.items()
            ]
            return found + [evidence for step in in_parallel(read, fleet.nodes) for evidence in step]


def root_on(cluster: Cluster, node: Node) -> snapshots.Root:
    paths, sudo = snapshots.paths_in(node.latest("programs")), cluster.inputs.design.inventory.tools.sudo
    return snapshots.Root(cluster.fleet[node.name], paths, node.greeting, sudo)


def _active(node: Node) -> list[tuple[str, int]]:
    found = []
    for port in node.ports:
        with suppress(NoEvidence):
            if port.active_link.link_layer == "infiniband":
                found.append((port.hca.name, port.rail.port))
    return found


def _run_hook(command: str, switch: str, folder: Path) -> Evidence:
    argv = _hook(command, switch)
    asked = Evidence(switch, "", argv, time.time(), labels={"switch": True, "whole": True})
    try:
        done = run_to_end(argv, _SCAN_S, folder)
    except subprocess.TimeoutExpired:
        return replace(
            asked, ending="deadline", exit_status=None, stderr=f"{shlex.join(argv)} gave no answer"
        )
    stdout, stderr = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
    return replace(
        asked,
        duration_s=time.time() - asked.started,
        exit_status=done.returncode,
        stdout=stdout,
        stderr=stderr,
    )
