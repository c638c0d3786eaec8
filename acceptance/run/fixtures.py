"""The fixtures that checks are written with, and the hooks that turn each test's outcome into findings."""

import hashlib
import math
import warnings
from collections.abc import Callable, Generator, Sequence
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

import pytest

from acceptance.core.errors import InputError
from acceptance.core.evidence import Evidence
from acceptance.core.subject import Subject
from acceptance.judge.checks import LAST, Check, declared_in, sentence_of, shipped_checks
from acceptance.judge.expect import Judge
from acceptance.judge.findings import Blame, Ruling, inconclusive
from acceptance.judge.ledger import LeftOut
from acceptance.judge.required import site_subjects
from acceptance.readings.nodes import GpuSlot, Node, Port
from acceptance.run.following import Follower
from acceptance.run.losses import during
from acceptance.site.inputs import Inputs
from acceptance.site.limits import SITE
from acceptance.stages.context import RunContext
from acceptance.stages.fixtures import StageFixtures

_CHECK = pytest.StashKey[str]()
_SHOWN = 20


class RequiredSubjects(NamedTuple):
    subjects: list[Subject]
    nodes: list[Node]
    ports: list[Port]


def shipped_suites() -> dict[str, bytes]:
    files = resources.files("acceptance.suites").iterdir()
    return {file.name: file.read_bytes() for file in files if file.name.endswith((".py", ".ini"))}


def suite_digests() -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in sorted(shipped_suites().items())}


class Checks:
    """A pytest plugin, registered for one judgement."""

    __name__ = "acceptance-checks"

    def __init__(self, judgement: RunContext) -> None:
        self._judgement = judgement
        self._ledger = judgement.ledger
        self._shipped_checks = list(self._ledger.required)
        self._shipped_files = set(shipped_suites().values())
        self._site_checks: set[str] = set()
        self._declared: dict[str, Check] = {}
        """The site's checks that have a declaration."""
        self._collected: set[str] = set()
        self._judges: list[Judge] = []
        """These were handed to a check, and may hold samples that are not yet compared."""
        self.refusal: InputError | None = None
        """What ended the run early, such as a full disk."""
        self._follower = judgement.cluster and Follower(judgement, judgement.cluster.progress)

    @pytest.fixture(scope="session")
    def judgement(self) -> RunContext:
        """The run's measurements: RDMA flows and collectives, taken first if they are missing."""
        return self._judgement

    @pytest.fixture(scope="session")
    def inputs(self) -> Inputs:
        """The design, plan, scope and envelope."""
        return self._judgement.inputs

    @pytest.fixture(scope="session")
    def nodes(self) -> list[Node]:
        """The nodes in scope."""
        return self._judgement.nodes

    @pytest.fixture(scope="session")
    def gpu_nodes(self) -> list[Node]:
        """The nodes in scope that have GPUs by design."""
        return [node for node in self._judgement.nodes if node.gpus]

    @pytest.fixture
    def owed(self, required: RequiredSubjects) -> RequiredSubjects:
        """This is the earlier name of `required`."""
        return required

    @pytest.fixture
    def required(self, request: pytest.FixtureRequest) -> RequiredSubjects:
        """These are the subjects on which this check must give a finding."""
        subjects = self._ledger.required[request.node.stash[_CHECK]]
        wanted, judgement = set(subjects), self._judgement
        nodes = [node for node in judgement.nodes if node.subject in wanted]
        return RequiredSubjects(subjects, nodes, [port for port in judgement.ports if port.subject in wanted])

    @pytest.fixture(scope="session")
    def ports(self) -> list[Port]:
        """Each rail of each node."""
        return self._judgement.ports

    @pytest.fixture(scope="session")
    def gpus(self) -> list[GpuSlot]:
        """Each GPU that the design has."""
        return [gpu for node in self._judgement.nodes for gpu in node.gpus]

    @pytest.fixture(scope="session")
    def reference(self) -> str | None:
        """The name of the node that is known to be right."""
        return self._judgement.inputs.design.inventory.reference

    @pytest.fixture(scope="session")
    def output(self) -> Callable[[Node, str], Evidence]:
        """`output(node, "command")` is the evidence of a shell command on that node."""
        shell = cache(self._judgement.shell)
        return lambda node, command: shell(command)(node)

    @pytest.fixture
    def judge(self, request: pytest.FixtureRequest) -> Judge:
        """`with judge(subject) as expect:` records one finding."""
        check, marker = request.node.stash[_CHECK], request.node.get_closest_marker("check")
        options = marker.kwargs if marker else {}
        cause, cites = options.get("cause"), options.get("cites", "").split()
        if declared := _declaration_of(request.node):
            cause, cites = declared.cause, declared.cites
        cause = cause or ("site-check" if check in self._site_checks else "unexplained")
        judge = Judge(self._ledger, self._judgement.record, check, cause, cites, self._judgement.inputs)
        self._judges.append(judge)
        return judge

    def pytest_configure(self, config: pytest.Config) -> None:
        config.pluginmanager.register(StageFixtures(self._judgement))
        config.addinivalue_line("markers", "check(id, cause=, cites=, finds=): names an acceptance check")

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        marker, declared = item.get_closest_marker("check"), _declaration_of(item)
        parameters, check = _parameters_of(item), item.name.removeprefix("test_")
        if declared:
            check = declared.id
        elif marker and marker.args:
            check = marker.args[0].format(**parameters)
        # Only a shipped file can give a shipped check's findings.
        if check not in self._shipped_checks or item.path.read_bytes() not in self._shipped_files:
            check = _as_site(check)
            if check in self._collected or self._declared.get(check, declared) is not declared:
                check = f"{SITE}{item.nodeid}"
            self._collected.add(check)
            self._require(check, declared)
        item.stash[_CHECK] = check
        self._ledger.sentences[check] = sentence_of(getattr(item, "function", None), parameters) or item.name

    def _require(self, check: str, declared: Check | None) -> None:
        """Enter what a site's check must judge. One that declares nothing must give any one finding."""
        self._site_checks.add(check)
        self._ledger.required[check], inputs = [Subject()], self._judgement.inputs
        if not declared:
            return
        self._declared[check], self._ledger.sentences[check] = declared, declared.sentence
        try:
            subjects, reason = site_subjects(declared, inputs, self._judgement.nodes)
        except Exception as error:  # noqa: BLE001 - the site's own code, whose mistake must not end the run
            self._ledger.required[check] = []
            message = f"the check's declaration broke: {error!r}"
            self._ledger.enter(check, Subject(), inconclusive("check-error", Subject(), message))
            return
        self._ledger.required[check] = subjects
        if reason:
            self._ledger.not_required[check] = reason

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            reason = f"{report.nodeid} could not be collected: {report.longreprtext.strip().splitlines()[-1]}"
            self._ledger.enter(
                f"site.{report.nodeid}", Subject(), inconclusive("check-error", Subject(), reason)
            )

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Module) and report.passed and not report.result:
            report.outcome, report.longrepr = "failed", "it holds no function whose name starts with test_"
        elif isinstance(collector, pytest.Module) and report.passed:
            self._require_declared(collector)
        return report

    def _require_declared(self, module: pytest.Module) -> None:
        """A declared check is required even if pytest never collects it, as when its name is used twice."""
        if module.path.read_bytes() not in self._shipped_files:
            for declared in declared_in(module.obj):
                check = _as_site(declared.id)
                if check in self._site_checks:
                    message = f"two checks have the id {declared.id}; rename one"
                    self._ledger.enter(check, Subject(), inconclusive("check-error", Subject(), message))
                else:
                    self._require(check, declared)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        # A site's checks come last: a bundle is judged again without them, so nothing may depend on them.
        own = {check: declared.order for check, declared in self._declared.items()}
        order = {
            check: (own.get(check, LAST) if check in self._site_checks else -math.inf, n)
            for n, check in enumerate(self._ledger.required)
        }
        config.hook.pytest_deselected(
            items=[item for item in items if not self._ledger.required[item.stash[_CHECK]]]
        )
        required = (item for item in items if self._ledger.required[item.stash[_CHECK]])
        items[:] = sorted(required, key=lambda item: order[item.stash[_CHECK]])

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self._follower:
            declared = {**shipped_checks(), **self._declared}
            checks = (item.stash[_CHECK] for item in session.items)
            self._follower.start({check: declared.get(check) for check in checks})
            self._ledger.foresee = self._follower.foresee

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        with during(self._judgement, item.stash[_CHECK]):
            return (yield)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        for item in items:
            self._ledger.excuse(item.stash[_CHECK], "not-measured", LeftOut.DESELECTED.value)

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self) -> Generator[None, object, object]:
        """A check that ends in `return False` would otherwise pass with a warning."""
        with warnings.catch_warnings():
            warnings.simplefilter("error", pytest.PytestReturnNotNoneWarning)
            try:
                return (yield)
            finally:
                while self._judges:
                    self._judges.pop().finish(self._judgement.baseline)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.excinfo or call.when == "call":
            check = item.stash[_CHECK]
            self._settle(check, item, call.excinfo.value if call.excinfo else None)
            if self._follower:
                self._follower.check_ended(check)
            if report.passed and not self._ledger.has_passed(check):
                report.outcome, report.longrepr = "failed", "\n".join(self._shortfalls(check))
        return report

    def _settle(self, check: str, item: pytest.Item, error: BaseException | None) -> None:
        cluster, ledger = Subject(), self._ledger
        is_site = check in self._site_checks
        ledger.ran.add(check)
        if is_site and check not in self._declared and ledger.entered(check):
            ledger.required[check] = []
        if isinstance(error, InputError):
            self.refusal, item.session.shouldstop = error, str(error)
        elif is_site and isinstance(error, AssertionError | pytest.fail.Exception) and not _is_xfail(error):
            declared = self._declared.get(check)
            blame = Blame.on((declared and declared.cause) or "site-check", cluster)
            ledger.enter(check, cluster, Ruling("fail", str(error) or "an assertion failed", blame))
        elif error:
            is_skip = isinstance(error, pytest.skip.Exception) or _is_xfail(error)
            reason = f"the check was skipped: {error}" if is_skip else f"the check broke: {error!r}"
            ledger.excuse(check, kind := "not-measured" if is_skip else "check-error", reason)
            ledger.enter(check, cluster, inconclusive(kind, cluster, reason))
        elif check in self._declared:
            ledger.excuse(check, "not-measured", "the check did not judge it")
        elif is_site and not ledger.entered(check):
            if "judge" in getattr(item, "fixturenames", ()):
                ledger.enter(
                    check, cluster, inconclusive("check-error", cluster, "the check judged no subject")
                )
            else:
                ledger.enter(check, cluster, Ruling("pass", "its assertions held"))

    def _shortfalls(self, check: str) -> list[str]:
        short = [finding for finding in self._ledger.findings(check) if finding.ruling.status != "pass"]
        lines = [f"{f.subject}: {f.ruling.status}: {f.ruling.message}" for f in short[:_SHOWN]]
        return [*lines, f"and {len(short) - _SHOWN} more"] if len(short) > _SHOWN else lines


def _as_site(check: str) -> str:
    return SITE + check.removeprefix(SITE)


def _parameters_of(item: pytest.Item) -> dict[str, object]:
    return dict(getattr(getattr(item, "callspec", None), "params", {}))


def _declaration_of(item: pytest.Item) -> Check | None:
    declared, given = declared_in(getattr(item, "function", None)), _parameters_of(item)
    return next((one for one in declared if all(given.get(k) == v for k, v in one.parameters.items())), None)


def _is_xfail(error: Any) -> bool:
    return isinstance(error, pytest.xfail.Exception)
