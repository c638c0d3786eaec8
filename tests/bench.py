"""A whole run against the simulator's in-process front, for tests of judging rather than of SSH."""

import itertools
import re
import subprocess
import sys
from pathlib import Path

from acceptance.core.progress import Progress
from acceptance.report.delivery import Delivery
from acceptance.run import session
from acceptance.sim import site
from acceptance.sim.inprocess import InProcessCluster
from acceptance.sim.model import Model, Spec
from acceptance.site.inputs import Inputs
from acceptance.store.database import Store


class Bench:
    def __init__(self, folder, *faults, nodes=4, rails=None, **spec):
        self.folder = Path(folder)
        self.cluster = InProcessCluster(Spec(nodes, faults=faults, **spec))
        self.store = Store(self.folder / "acceptance.db", create=True)
        self.inventory = self.folder / "inventory.yaml"
        self.envelope = self.folder / "envelope.yaml"
        self.inventory.write_text(site.inventory_of(self.cluster.model))
        if rails:
            keep_rails(self.inventory, rails)
        self.envelope.write_text(site.envelope_of(self.cluster.model.machine))
        self.calls = []
        self.tamper = lambda node, request, reply: reply
        self._numbers = itertools.count()

    def change(self, **spec):
        self.cluster.model = Model(self.cluster.model.spec._replace(**spec))

    def add_to_inventory(self, text):
        self.inventory.write_text(self.inventory.read_text() + text)

    def run(self, plan="quick", select=(), nodes=None, **delivery):
        inputs = Inputs.gather(self.inventory, self.envelope and str(self.envelope), plan, nodes)
        return self.play(*session.begin(self.store, inputs), select, **delivery)

    def play(self, inputs, record, select=(), **delivery):
        self.inputs, self.record = inputs, record
        with session.live(inputs, record, self.connect, Progress(), force=False) as run:
            session.run_suites(run, select)
        self.bundle = self.folder / f"bundle{next(self._numbers)}"
        return session.conclude(run, Delivery(self.bundle, **delivery), Progress()).result

    def connect(self, node):
        transport = self.cluster.connect(node)
        call = transport.call

        def watched(operation, within_s, /, **request):
            if operation == "each":
                inner = request["each_operation"]
                return [{"result": watched(inner, within_s, **one)} for one in request["requests"]]
            self.calls.append((node, operation, request))
            return self.tamper(node, request, call(operation, within_s, **request))

        transport.call = watched
        return transport

    def commands(self, program):
        """Each node and command line that started the program."""
        started = ((node, request["argv"]) for node, _, request in self.calls if "argv" in request)
        return [(node, argv) for node, argv in started if runs(argv, program)]


def keep_rails(inventory, count):
    """Declare only the first rails of a simulated cluster, which makes a run that much cheaper."""
    kept = re.sub(rf"  - \{{id: [{count}-9], pci.*\n", "", inventory.read_text())
    inventory.write_text(f"{kept}only_rails: {list(range(count))}\n")


def runs(argv, program):
    return any(word.endswith(f"/{program}") for word in argv[:4]) and argv[-1] not in ("--help", "--version")


def rewritten(reply, pattern, text, stream="stdout"):
    """For `tamper`: a reply whose output, if it has any, reads otherwise."""
    if isinstance(reply, dict) and stream in reply:
        return reply | {stream: re.sub(pattern, text, reply[stream])}
    return reply


def causes(result):
    return [(cause["kind"], cause["node"], cause["rail"]) for cause in result["causes"]]


def findings(result, check="", status=None):
    return [f for f in result["findings"] if f["check"].startswith(check) and status in (None, f["status"])]


def acceptance(*arguments, cwd=None, **options):
    argv = [sys.executable, "-m", "acceptance", *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True, cwd=cwd, timeout=280, **options)
