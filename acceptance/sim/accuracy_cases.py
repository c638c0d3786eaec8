"""The rows of the accuracy benchmark, and where their faults are planted."""

from dataclasses import dataclass
from functools import lru_cache
from random import Random

from acceptance.core.metrics import WRITE_BW, WRITE_LAT
from acceptance.sim.accuracy_collectives import collective_trial
from acceptance.sim.accuracy_trial import Outcome, Testbed
from acceptance.sim.model import Model

NOISE, SPREAD = 0.01, 0.003

_SLIGHT = "slow-port:{port}:3"
_UNDER_LOAD = (_SLIGHT, "loaded-limit::1.5")
_SHARED = "shared-path:{port}+rail{neighbour}"
_MIXED = (
    *(f"slow-port:{{port}}:{percent}" for percent in (3, 5, 20, 50)),
    *(f"jittery-port:{{port}}:{percent}" for percent in (6, 45)),
)
_CROWD = 8

_testbed = lru_cache(4)(Testbed)


@dataclass(frozen=True)
class Case:
    name: str
    nodes: int
    trials: int
    """For each kind of noise."""
    faults: tuple[str, ...] = ()
    """One that has a `{port}` or a `{node}` is planted once in every `apart` nodes."""
    apart: int = 16
    is_mixed: bool = False
    """Whether two to five of the faults are drawn instead."""
    stage: str = "bandwidth"
    """Or `latency`, or the reach of all_reduce: `node`, `pair` or `cluster`."""
    platform: str = "dgx-h100"
    noise: float = NOISE
    spread: float = SPREAD
    floors: bool = True
    after_baseline: bool = False

    @property
    def counts_each_fault(self) -> bool:
        """Faults that are far apart are one observation each. Otherwise the whole trial is one."""
        return not self.is_mixed and any("{" in fault for fault in self.faults)

    def trial(self, seed: int, noise_kind: str, number: int) -> Outcome:
        metric = WRITE_LAT if self.stage == "latency" else WRITE_BW
        testbed = _testbed(self.nodes, floors=self.floors, platform=self.platform, metric=metric)
        random = Random(repr((seed, self.name, self.nodes, noise_kind, number)))
        plant = self._mixed if self.is_mixed else self._far_apart
        spec = testbed.healthy._replace(
            faults=plant(Model(testbed.healthy), random),
            seed=random.getrandbits(63),
            noise=self.noise,
            noise_kind=noise_kind,
            spread=self.spread,
        )
        if self.stage in ("bandwidth", "latency"):
            return testbed.trial(spec, self.after_baseline)
        return collective_trial(testbed, spec, self.stage)

    def _far_apart(self, model: Model, random: Random) -> tuple[str, ...]:
        """No two faulty nodes are neighbours in a ring, or have a neighbour in common."""
        faults = []
        for fault in self.faults:
            for first in range(0, self.nodes - self.apart + 1, self.apart) if "{" in fault else [0]:
                node, rail = model.names[first + random.randrange(self.apart - 2)], random.choice(model.rails)
                faults.append(fault.format(node=node, port=f"{node}/rail{rail}", neighbour=rail ^ 1))
        return tuple(faults)

    def _mixed(self, model: Model, random: Random) -> tuple[str, ...]:
        """Half of the time they crowd eight neighbours on one rail, so that faulty ports meet each other."""
        nodes, rails = model.names, list(model.rails)
        if random.random() < 0.5:
            first = random.randrange(len(nodes) - _CROWD + 1)
            nodes, rails = nodes[first : first + _CROWD], [random.choice(rails)]
        ports = random.sample([f"{n}/rail{rail}" for n in nodes for rail in rails], random.randint(2, 5))
        return tuple(random.choice(self.faults).format(port=port) for port in ports)


def _ports(name: str, *faults: str) -> Case:
    return Case(name, 128, 6, faults, apart=8)


FAULTY = {
    "slow-port": [
        Case("A port 3% slow", 16, 400, (_SLIGHT,)),
        Case("A port 3% slow", 128, 25, (_SLIGHT,), apart=8),
        Case("A port 3% slow", 1024, 12, (_SLIGHT,), apart=8),
    ],
    "faults": [
        Case("Two to five faults", 16, 80, _MIXED, is_mixed=True),
        _ports("A port 2% slow", "slow-port:{port}:2"),
        _ports("A port 2.5% slow", "slow-port:{port}:2.5"),
        _ports("3% slow, sending only", "slow-sender:{port}:3"),
        Case("3% slow, where load costs all ports 1.5%", 16, 20, _UNDER_LOAD, apart=8),
        Case("3% slow, where load costs all ports 1.5%", 128, 3, _UNDER_LOAD, apart=8),
        Case("5% slow, five times the noise", 128, 6, ("slow-port:{port}:5",), noise=0.05, floors=False),
        _ports("Dips of 6%, in 18% of samples", "jittery-port:{port}:6"),
        _ports("Dips of 45%, in 10% of samples", "rare-dips:{port}:45"),
        _ports("Dips of 45%, in 18%, in bursts", "dip-bursts:{port}:45"),
        _ports("A shared path loses 5%", f"{_SHARED}:5"),
        Case("All 3% under the baseline", 16, 5, ("slow-fleet::3",), floors=False, after_baseline=True),
    ],
    "stages": [
        Case("Latency: 6 us more", 16, 60, ("high-latency:{port}:6",), stage="latency"),
        Case("Latency: 10 us more, 2% of the time", 16, 60, ("latency-spikes:{port}:10",), stage="latency"),
        Case("all_reduce in a node: 6% slow", 128, 12, ("slow-node:{node}:6",), stage="node"),
        Case("all_reduce in pairs: a node 25% slow", 64, 15, ("slow-collective:{node}:25",), stage="pair"),
        Case("all_reduce on all: a node 25% slow", 16, 60, ("slow-collective:{node}:25",), stage="cluster"),
    ],
    "platforms": [
        Case("hgx-b300: a port 3% slow", 128, 12, (_SLIGHT,), platform="hgx-b300"),
        Case("hgx-b300: a plane 5% slow", 16, 10, ("slow-plane:plane1:5",), platform="hgx-b300"),
        Case("gb300-nvl72: a port 3% slow", 144, 12, (_SLIGHT,), platform="gb300-nvl72"),
        Case("hgx-mi300x: a port 3% slow", 128, 12, (_SLIGHT,), platform="hgx-mi300x"),
    ],
}
HEALTHY = {
    # With no failure, 299 runs show a rate under 1% with 95% confidence.
    "healthy": [Case("Bandwidth", 16, 305), Case("Bandwidth", 128, 60), Case("Bandwidth", 1024, 305)],
    "healthy-others": [
        # With so much noise, healthy ports truly break the floors, which is no false alarm.
        Case("Five times the noise", 128, 15, noise=0.05, floors=False),
        Case("Five times the noise and spread", 16, 100, noise=0.05, spread=0.015, floors=False),
        Case("Load costs 1% against the baseline", 16, 40, ("loaded-limit::1",), after_baseline=True),
        Case("Latency", 16, 60, stage="latency"),
        Case("all_reduce in a node", 64, 60, stage="node"),
        Case("all_reduce in pairs", 16, 60, stage="pair"),
        Case("all_reduce on all", 16, 60, stage="cluster"),
        Case("hgx-b300", 32, 40, platform="hgx-b300"),
        Case("gb300-nvl72", 72, 40, platform="gb300-nvl72"),
        Case("hgx-mi300x", 32, 40, platform="hgx-mi300x"),
    ],
}
