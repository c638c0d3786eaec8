"""The fixtures that give a check the typed reading of a stage. Each measures only when it is first used."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pytest

from acceptance.judge.checks import declared_in
from acceptance.judge.findings import Ruling
from acceptance.measure.collectives import Trial
from acceptance.readings.nodes import Node
from acceptance.stages import caveats
from acceptance.stages.burn_in import BurnIn, UnderLoad
from acceptance.stages.collectives import AcrossNodes, Alone, Rulings
from acceptance.stages.context import RunContext
from acceptance.stages.each_rail import EachRail
from acceptance.stages.nccl_transport import Choice, Transport
from acceptance.stages.rdma import Rdma
from acceptance.stages.stage import Stage


@dataclass(frozen=True)
class Nccl:
    """The `nccl` fixture. Each method runs its collectives if the record lacks them."""

    run: RunContext

    def alone(self, collective: str) -> Callable[[Node], Ruling]:
        ruling_on = Alone(collective).reading(self.run)
        return lambda node: caveats.qualified(self.run, ruling_on(node))

    def in_the_runtime(self) -> Callable[[Node], Ruling]:
        return Alone("all_reduce", "runtime").reading(self.run)

    def transport(self) -> Callable[[Node], Choice]:
        return Transport().reading(self.run)

    def in_pairs(self) -> Rulings:
        return self._across(Trial("all_reduce", "pair"))

    def in_racks(self) -> Rulings:
        return self._across(Trial("all_reduce", "rack"))

    def on_rail(self, rail: int) -> Rulings:
        return caveats.across_nodes(self.run, EachRail().reading(self.run)(rail))

    def together(self, collective: str) -> Rulings:
        return self._across(Trial(collective, "cluster"))

    def _across(self, trial: Trial) -> Rulings:
        return caveats.across_nodes(self.run, AcrossNodes(trial).reading(self.run))


class StageFixtures:
    """A pytest plugin, registered for one run."""

    def __init__(self, run: RunContext) -> None:
        self._run = run

    @pytest.fixture(scope="session")
    def measured(self, request: pytest.FixtureRequest) -> Callable[[Stage[Any]], Any]:
        """`measured(stage)` is the reading of any stage, such as a site's own."""
        run, functions = self._run, (getattr(item, "function", None) for item in request.session.items)
        declared = (stage for one in functions for check in declared_in(one) for stage in check.stages)
        known = {stage.key for stage in declared if isinstance(stage, Stage)}

        def reading(stage: Stage[Any]) -> Any:
            if run.cluster and stage.key not in known and stage.key not in run.readings:
                run.cluster.progress.say(
                    f"{type(stage).__name__} is in neither the dry run nor the time estimate;"
                    " name it in its check's `stages=`"
                )
            return stage.reading(run)

        return reading

    @pytest.fixture(scope="session")
    def rdma(self) -> Rdma:
        """This gives the rulings on each port's bandwidth and latency."""
        return Rdma(self._run)

    @pytest.fixture(scope="session")
    def nccl(self) -> Nccl:
        """This gives the rulings on collectives, and the transport that NCCL chose."""
        return Nccl(self._run)

    @pytest.fixture(scope="session")
    def load(self) -> BurnIn:
        """This is what each GPU showed under load."""
        return UnderLoad("load").reading(self._run)

    @pytest.fixture(scope="session")
    def soak(self) -> BurnIn:
        """This is what each GPU and port showed while all of them were loaded at once."""
        return UnderLoad("soak").reading(self._run)
