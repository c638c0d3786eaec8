"""The stages that the checks declare, in the order in which they run.

The dry run, the time estimate and the programs that a node needs all come from here.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, cast

from acceptance.core.estimates import Estimate, basis_of
from acceptance.judge.checks import Check, shipped_checks
from acceptance.judge.required import with_whole_plan
from acceptance.measure.steps import Readout, Step
from acceptance.site.design import Build
from acceptance.site.inputs import Inputs
from acceptance.site.plan import Plan
from acceptance.stages.site_checks import declarations, may_declare_stages
from acceptance.stages.stage import Stage
from acceptance.stages.survey import Survey


def planned_steps(inputs: Inputs) -> Iterator[Step]:
    """Yield the steps of a run on healthy hardware, from the site's files alone.

    This imports the site's own checks, so nothing that reads another party's bundle may call it.
    """
    seen: set[object] = set()
    yield from Survey(programs_needed).steps(inputs, inputs.nodes)
    yield from _steps_of(
        (check for check in shipped_checks().values() if check.is_planned(inputs)), inputs, seen
    )
    if may_declare_stages(inputs):
        yield from _steps_of_site(inputs, seen)


def expected_s(inputs: Inputs) -> float:
    """Return how long a run holds healthy nodes, with every guess at its usual time."""
    return sum(step.expected_s for step in planned_steps(inputs))


def steps_by_check(checks: Iterable[Check], inputs: Inputs) -> dict[Check, list[Step]]:
    """Return the steps that each of these checks adds, when they run in this order."""
    seen: set[object] = set()
    return {check: list(_steps_of([check], inputs, seen)) for check in checks}


def programs_needed(build: Build, plan: Plan, across_nodes: bool) -> dict[str, str]:
    """Return the programs that the shipped stages need on such a node, each with the way to get it."""
    needed: dict[str, str] = {}
    for stage in (Survey(programs_needed), *_shipped_stages()):
        needed |= stage.programs(build, plan, across_nodes)
    return needed


@cache
def _shipped_stages() -> list[Stage[Any]]:
    return list(_stages_of(shipped_checks().values(), set()))


def _stages_of(checks: Iterable[Check], seen: set[object]) -> Iterator[Stage[Any]]:
    """Yield each stage at the first check that declares it, which is when a run takes it."""
    for check in checks:
        for stage in cast(tuple[Stage[Any], ...], check.stages):
            if stage.key not in seen:
                seen.add(stage.key)
                yield stage


def _steps_of(checks: Iterable[Check], inputs: Inputs, seen: set[object]) -> Iterator[Step]:
    for stage in _stages_of(checks, seen):
        if stage.is_planned(inputs):
            yield from stage.steps(inputs, inputs.nodes)


def _steps_of_site(inputs: Inputs, seen: set[object]) -> list[Step]:
    """A mistake in the site's code is shown as a step. The run then makes that check inconclusive."""
    steps: list[Step] = []
    with declarations(inputs) as (checks, broken):
        for check in sorted(checks, key=lambda check: check.order):
            try:
                if check.is_planned(with_whole_plan(inputs)):
                    # The lines are taken now, while the site's modules can be imported.
                    for step in _steps_of([check], inputs, seen):
                        seconds = Estimate(step.expected_s, basis_of(step.expected_s))
                        steps.append(Readout(step.title, seconds, list(step.lines(inputs))))
            except Exception as error:  # noqa: BLE001 - the site's own code
                broken[check.id] = error
    titles = (f"Unknown steps of {name}, which raised {error!r}" for name, error in broken.items())
    return [*steps, *(Readout(title, 0.0, ()) for title in titles)]
