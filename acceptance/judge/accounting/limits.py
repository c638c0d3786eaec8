"""Where each limit of the envelope was applied, and why the others were not.

A limit counts as applied only where a finding says so. One that this module knows nothing about therefore
bars acceptance until some check applies it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from acceptance.core.subject import Subject
from acceptance.core.wording import listed
from acceptance.judge.accounting.gap import Gap
from acceptance.judge.accounting.reasons import Reasons, checks_of
from acceptance.judge.findings import Finding
from acceptance.judge.required import required_findings
from acceptance.readings.nodes import Node
from acceptance.site.hosts import fold
from acceptance.site.inputs import Inputs
from acceptance.site.limits import SITE, folded_keys, is_under, limits_in, section_of
from acceptance.site.tree import normal

_BASELINE = ".baseline"
_ADVICE = "Measure it, or take it out of the envelope."


@dataclass
class LimitUse:
    """One limit on the nodes of one platform."""

    key: str
    platform: str | None
    checks: dict[str, int] = field(default_factory=dict)
    """How many findings of each check applied it."""
    nodes: set[str] = field(default_factory=set)
    passed_over: list[Subject] = field(default_factory=list)
    """Where it was applied to others, the subjects that passed its check without it."""
    gap: Gap | None = None
    """Why it was not applied, there or anywhere."""


def limit_uses(inputs: Inputs, findings: Sequence[Finding]) -> list[LimitUse]:
    if not (envelope := inputs.envelope):
        return []
    builds = {node.name: node.build.name for node in inputs.nodes}
    uses = {
        (build, key): LimitUse(key, build)
        for build in dict.fromkeys(builds.values())
        for key in limits_in(envelope.section(build))
    }
    subjects: dict[tuple[str, str], set[Subject]] = defaultdict(set)
    excused: dict[tuple[str, str], str] = {}
    passed: dict[tuple[str, str], list[Subject]] = defaultdict(list)
    everywhere = list(dict.fromkeys(builds.values()))
    for finding in findings:
        subject, ruling = finding.subject, finding.ruling
        own = [builds[subject.node]] if subject.node in builds else everywhere
        if ruling.status == "pass" and subject.node in builds:
            passed[own[0], finding.check].append(subject)
        if not (ruling.applied or ruling.sampled or ruling.inapplicable):
            continue
        for place, nodes in _applied_by(finding, own, builds):
            if use := uses.get(place):
                use.checks[finding.check] = use.checks.get(finding.check, 0) + 1
                use.nodes.update(nodes)
                subjects[place].add(subject)
        for key, reason in ruling.inapplicable:
            for build in own:
                excused[build, key] = reason
                subjects[build, key].add(subject)
    reasons = Reasons(inputs, findings)
    for (build, key), use in uses.items():
        judged = (one for check in checks_of(key) or use.checks for one in passed[build, check])
        # The report has lines of its own for the subjects that a baseline does not cover.
        if (covered := subjects[build, key]) and not key.endswith(_BASELINE):
            use.passed_over = list(dict.fromkeys(one for one in judged if one not in covered))
        if use.passed_over:
            use.gap = reasons.in_part(key, build)
        elif not use.checks:
            use.gap = Gap(excused[build, key]) if (build, key) in excused else reasons.of(key, build)
    return [*uses.values(), *_of_other_platforms(inputs), *_of_drills(inputs, findings)]


def limits_out_of_reach(inputs: Inputs, surveyed: Sequence[Node]) -> list[LimitUse]:
    """Return the limits, each with the reason why it will not be applied, if that is known already."""
    reasons, required = Reasons(inputs, ()), required_findings(inputs, surveyed)
    uses = []
    for build, node in {node.build.name: node.name for node in inputs.nodes}.items():
        for key in limits_in(inputs.limits(node)):
            gap = reasons.foreseen(key, build)
            if not gap and not key.startswith(SITE) and not any(required[check] for check in checks_of(key)):
                gap = reasons.in_part(key, build)
            uses.append(LimitUse(key, build, gap=gap))
    return [*uses, *_of_other_platforms(inputs)]


def limit_gaps(uses: Sequence[LimitUse]) -> Iterator[Gap]:
    """Yield one gap for all the limits that went unused for the same reason."""
    is_mixed = len({use.platform for use in uses if use.platform}) > 1
    alike: dict[tuple[str | None, str, Gap], list[str]] = defaultdict(list)
    for use in uses:
        if use.gap:
            where = fold(subject.node or "" for subject in use.passed_over)
            alike[use.platform, where, use.gap].append(use.key)
    for (platform, where, gap), keys in alike.items():
        others = {use.key for use in uses if use.platform == platform} - set(keys)
        if all(key.endswith(_BASELINE) for key in keys):
            has_all = not any(key.endswith(_BASELINE) for key in others)
            has_own = any(key.startswith(SITE) for key in keys)
            names = ["against a baseline"] if has_all and not has_own and gap.effect != "bar" else keys
        else:  # those against a baseline have a line of their own
            names = folded_keys(keys, [key for key in others if not key.endswith(_BASELINE)])
        place = f" on {where}" if where else f" for {platform}" if is_mixed and platform else ""
        what = f"The envelope's {'limits' if keys[1:] else 'limit'} {listed(names, most=len(names))}{place}"
        advice = f" {_ADVICE}" if gap.effect == "bar" else ""
        yield Gap(f"{what}: {gap.sentence}.{advice}", gap.effect)


def _applied_by(
    finding: Finding, own: Sequence[str], builds: dict[str, str]
) -> Iterator[tuple[tuple[str, str], Sequence[str]]]:
    """Yield each platform and key that the finding applied, with the nodes that it did so on."""
    node = [finding.subject.node] if finding.subject.node else []
    for key in finding.ruling.applied:
        yield from (((build, key), node) for build in own)
    for sampled in finding.ruling.sampled:
        if section := section_of(sampled.metric, sampled.context):
            nodes = node or sampled.nodes
            for build in {builds[name] for name in nodes if name in builds} or own:
                yield from (((build, f"{section}.{name}"), nodes) for name in sampled.applied)


def _of_other_platforms(inputs: Inputs) -> Iterator[LimitUse]:
    """A section for a platform that the site lacks is a typing error where some platform has none."""
    assert inputs.envelope
    sections = {normal(name): name for name in inputs.envelope.platforms}
    designed = {normal(node.build.name) for node in inputs.design.nodes.values()}
    in_scope = {normal(node.build.name) for node in inputs.nodes}
    for platform, name in sections.items():
        if platform in designed:
            gap = None if platform in in_scope else Gap("no node in scope is of that platform")
        else:
            gap = Gap(
                "it matches no platform of the inventory", "bar" if designed - set(sections) else "none"
            )
        if gap:
            keys = limits_in(inputs.envelope.platforms[name])
            yield from (LimitUse(f"platforms.{name}.{key}", None, gap=gap) for key in keys)
    if in_scope <= set(sections):
        own = [inputs.envelope.platforms[sections[platform]].model_fields_set for platform in in_scope]
        replaced = Gap("each platform has a section of its own in its place")
        for key in limits_in(inputs.envelope):
            if any(is_under(key, part) for part in set.intersection(*own)):
                yield LimitUse(key, None, gap=replaced)


def _of_drills(inputs: Inputs, findings: Sequence[Finding]) -> Iterator[LimitUse]:
    assert inputs.envelope
    for name, limits in inputs.envelope.drills.items():
        for key in limits_in(limits):
            use = LimitUse(f"drills.{name}.{key}", None)
            for finding in findings if inputs.drill else ():
                if use.key in finding.ruling.applied:
                    use.checks[finding.check] = use.checks.get(finding.check, 0) + 1
            if not inputs.drill:
                use.gap = Gap("this run is no drill")
            elif normal(name) != normal(inputs.drill.expects or inputs.drill.name):
                use.gap = Gap(f"this drill is {inputs.drill.name}")
            elif not use.checks:
                use.gap = Gap("the drill gave no such figure", "bar")
            yield use
