"""The command that shows whether a cause has been fixed. It tests the repaired part, and little else."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, cached_property
from itertools import islice, product

from acceptance.judge.causes import Cause
from acceptance.judge.checks import Check, shipped_checks
from acceptance.judge.commands import declare_command, drill_command, own_plan, run_command
from acceptance.judge.findings import Finding
from acceptance.site.design import Node
from acceptance.site.files import shipped
from acceptance.site.hosts import fold
from acceptance.site.inputs import PLAN, Inputs

# Among three nodes a slow pair has only one explanation.
_ENOUGH = 3
# These are repaired from outside the server. After work inside it, the whole node is tested.
_OF_A_RAIL = ("port", "cable", "transceiver", "rail")
_SHORT_PLAN = "revalidate"


class Retests:
    def __init__(
        self,
        inputs: Inputs,
        causes: Sequence[Cause],
        findings: Sequence[Finding] = (),
        run_id: str = "latest",
    ) -> None:
        self._inputs, self._findings, self._run_id = inputs, findings, run_id
        self._causes = causes
        self._naming: dict[str, list[Cause]] = defaultdict(list)
        for cause in causes:
            for node in cause.blame.nodes:
                self._naming[node].append(cause)
        self._on_rails: dict[str, Inputs] = {}
        self._candidates = cache(self._candidates_on)

    def command(self, cause: Cause) -> str | None:
        """Return None where no run of this inventory could show a repair."""
        inputs, scope, blame = self._inputs, self._inputs.scope, cause.blame
        if blame.kind == "lost-shard":
            return "acceptance shards rerun DIR"
        if scope.imported_checks:
            is_fabric = cause.findings[0].check.startswith("fabric.")
            return "acceptance fabric check --from NEW_FILE" if is_fabric else "acceptance import NEW_FOLDER"
        if inputs.drill and (blame.to_declare or cause.findings[0].check.startswith("drill.")):
            if blame.kind in ("no-recovery", "not-undone"):
                return run_command(scope, _SHORT_PLAN, self._nodes(inputs.nodes, ()))
            return drill_command(inputs, self._to_declare)
        if scope.campaign:
            return run_command(scope, own_plan(scope), ["--campaign", scope.campaign.name], self._to_declare)
        if blame.to_declare:
            return declare_command(scope, self._run_id, blame.to_declare)
        return self._run(cause)

    def _run(self, cause: Cause) -> str | None:
        inputs, scope = self._inputs, self._inputs.scope
        # A pass calls the node fit, so the retest must cover all that is still open on it.
        others = (one for node in cause.blame.nodes for one in self._naming[node] if one.status != "waived")
        causes = [cause, *others]
        checks = [shipped_checks().get(id) for id in {id for one in causes for id in _checks_of(one)}]
        plan, options = self._plan(checks), []
        # Otherwise minutes would clear what took hours to show.
        if any(check and (check.retest == "soak" or (scope.soak_s and check.counts)) for check in checks):
            options += ["--soak", f"{math.ceil(inputs.soak_s)}s"]
        rails = [] if options else self._rails(causes, checks, plan)
        tested = [inputs.design.nodes[name] for name in cause.blame.nodes if name in inputs.design.nodes]
        if not tested and cause.blame.domain:
            tested = [inputs.design.nodes[name] for name in inputs.design.domains[cause.blame.domain].nodes]
        if not tested:
            rails = rails or scope.rails or []
            tested = [node for node in inputs.nodes if node.name not in scope.partner_names]
        if cause.blame.kind == "no-partner" and not self._companions(tested, rails):
            return None
        options += [word for rail in rails for word in ("--rail", str(rail))]
        if cause.blame.nodes or len(tested) < len(inputs.design.nodes):
            options += self._nodes(tested, rails)
        return run_command(scope, plan, options)

    def _plan(self, checks: Sequence[Check | None]) -> str:
        """A site's own plan is kept, since its envelope may lack limits for what a shipped one measures."""
        scope = self._inputs.scope
        is_short = all(check and check.retest == "short" for check in checks)
        if is_short and (scope.shipped_plan or "plan" not in scope.also_typed):
            return _SHORT_PLAN
        return own_plan(scope)

    def _rails(self, causes: Sequence[Cause], checks: Sequence[Check | None], plan: str) -> list[int]:
        """Return the rails that are enough to test, or none where it takes whole nodes."""
        if not all(one.rails and one.remedy.part != "node" and one.component in _OF_A_RAIL for one in causes):
            return []
        rails = sorted({rail for one in causes for rail in one.rails})
        if plan not in self._on_rails:
            files = {PLAN: shipped("plans", plan).content} if plan == _SHORT_PLAN else {}
            self._on_rails[plan] = self._inputs.with_files(files).with_scope(rails=sorted(self._all_rails))
        narrowed = self._on_rails[plan]
        return rails if all(check and check.is_planned(narrowed) for check in checks) else []

    def _nodes(self, tested: Sequence[Node], rails: Collection[int]) -> list[str]:
        """Name the nodes with enough others to talk to. Those that are proven come as partners."""
        names = [node.name for node in tested]
        others = self._companions(tested, rails)
        if self._inputs.scope.reserved:
            return ["--nodes", fold(names)]
        partners = [name for name in others if name in self._proven]
        words = ["--nodes", fold(names + [name for name in others if name not in partners])]
        return [*words, "--partners", fold(partners)] if partners else words

    def _companions(self, tested: Sequence[Node], rails: Collection[int]) -> list[str]:
        chosen, names = list[str](), {node.name for node in tested}
        for build, domain in dict.fromkeys((node.build.name, node.domain) for node in tested):
            own = [node for node in tested if (node.build.name, node.domain) == (build, domain)]
            if len(own) < _ENOUGH:
                chosen += self._candidates(build, frozenset(rails)).best(_ENOUGH - len(own), own[0], names)
        return chosen

    def _candidates_on(self, build: str, rails: frozenset[int]) -> "_Candidates":
        """A node outside the scope may be at work, so it comes late."""
        design, causes = self._inputs.design, self._causes
        unsure = {node for cause in causes if cause.status == "inconclusive" for node in cause.blame.nodes}
        touched = {node for cause in causes if _touches(cause, rails) for node in cause.blame.nodes}

        def doubts(node: Node) -> tuple[bool, ...]:
            return (
                node.name in unsure,
                node.name not in self._in_scope,
                node.name in touched,
                node.name not in self._proven,
                not rails and node.name != design.inventory.reference,
            )

        return _Candidates([node for node in design.nodes.values() if node.build.name == build], doubts)

    @cached_property
    def _to_declare(self) -> list[str]:
        """Return what a drill or a campaign must declare, or it would stop at the same change again."""
        return [change for cause in self._causes for change in cause.blame.to_declare]

    @cached_property
    def _in_scope(self) -> set[str]:
        return set(self._inputs.scope.nodes)

    @cached_property
    def _all_rails(self) -> set[int]:
        return {rail.id for node in self._inputs.nodes for rail in node.build.rails}

    @cached_property
    def _proven(self) -> set[str]:
        """Return the nodes that --partners will take, by the rules of `measure.proof`."""
        scope, doubted = self._inputs.scope, set(self._naming)
        doubted |= {finding.subject.node or "" for cause in self._causes for finding in cause.findings}
        proven = set(scope.partner_names)
        if not scope.rails and not any(finding.ruling.status == "waived" for finding in self._findings):
            proven |= {f.subject.node or "" for f in self._findings if f.check == "rdma.bandwidth"}
        return proven - doubted


class _Candidates:
    """The nodes of one build, indexed so that each of a hall's causes need not go through them all."""

    def __init__(self, nodes: Sequence[Node], doubts: Callable[[Node], tuple[bool, ...]]) -> None:
        self._standing = {node.name: (doubts(node), number) for number, node in enumerate(nodes)}
        self._within: dict[tuple[object, ...], list[Node]] = defaultdict(list)
        for node in sorted(nodes, key=lambda node: self._standing[node.name]):
            for place in _places(node):
                self._within[place].append(node)

    def best(self, count: int, near: Node, but: Collection[str]) -> list[str]:
        """Choose the soundest and nearest. They are among the soundest of the places that hold `near`."""

        def rank(node: Node) -> tuple[object, ...]:
            doubts, number = self._standing[node.name]
            is_apart = node.domain != near.domain  # NVLink reaches no other
            return is_apart, doubts, node.leaf_group != near.leaf_group, node.rack != near.rack, number

        ranks = {
            node.name: rank(node)
            for place in _places(near)
            for node in islice((one for one in self._within[place] if one.name not in but), count)
        }
        return sorted(ranks, key=ranks.__getitem__)[:count]


def _places(node: Node) -> Iterator[tuple[object, ...]]:
    """Yield each combination of its domain, leaf group and rack, with `...` for any."""
    return product((node.domain, ...), (node.leaf_group, ...), (node.rack, ...))


def _checks_of(cause: Cause) -> set[str]:
    """Return the checks that must pass again: the first, and those that failed on a node that it names."""
    failed = (one for one in cause.findings if one.ruling.status == "fail")
    own = [finding for finding in failed if finding.subject.node in cause.blame.nodes]
    return {finding.check.removeprefix("recovery.") for finding in (*own, cause.findings[0])}


def _touches(cause: Cause, rails: Collection[int]) -> bool:
    return not rails or cause.remedy.part == "node" or not cause.rails or bool(set(cause.rails) & set(rails))
