"""RDMA bandwidth and latency of every rail port, by perftest."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from acceptance.core.evidence import Series
from acceptance.core.metrics import CROSS_RAIL_BW, WRITE_BW, WRITE_LAT, Metric
from acceptance.judge import planes
from acceptance.judge.findings import Finding, Ruling
from acceptance.judge.grading import Grader
from acceptance.judge.peers import earlier_peers
from acceptance.judge.ports import PortRulings, flow_grader
from acceptance.measure.cluster import Cluster
from acceptance.measure.cross_rail import measure_across
from acceptance.measure.flows import PerftestTraffic
from acceptance.measure.planned_flows import PlannedTraffic, Round
from acceptance.measure.rounds import OnSettled, Runner, run_rounds
from acceptance.measure.sweep import sweep
from acceptance.readings.gaps import NoEvidence
from acceptance.readings.nodes import Port
from acceptance.readings.readiness import perftest_program
from acceptance.site import design
from acceptance.site.inputs import Inputs
from acceptance.site.plan import FlowPlan, Plan
from acceptance.stages import caveats
from acceptance.stages.context import RunContext
from acceptance.stages.stage import Stage

GraderOf = Callable[[Sequence[Series]], Grader]


@dataclass(frozen=True)
class Flows(Stage[PortRulings]):
    """One metric of perftest. Every port gets a few short flows, and suspects get longer ones."""

    metric: Metric

    def programs(self, build: design.Build, plan: Plan, across_nodes: bool) -> dict[str, str]:
        return {perftest_program(self.metric): "install perftest"} if build.rails and self._part(plan) else {}

    def steps(self, inputs: Inputs, nodes: Sequence[design.Node]) -> list[Round]:
        if not (plan := self._part(inputs.plan)):
            return []
        traffic = PlannedTraffic(inputs, nodes, self.metric, plan)
        self._run_rounds(inputs, plan, traffic, [], None)
        return traffic.rounds

    def measure(self, run: RunContext, cluster: Cluster) -> PortRulings | None:
        if not (plan := self._part(run.inputs.plan)):
            return None
        traffic, grader_of = PerftestTraffic(cluster, self.metric, plan), self._grader_of(run)
        earlier, on_settled = run.record.series(self.metric.name), partial(self._foresee, run)
        series = self._run_rounds(run.inputs, plan, traffic, earlier, grader_of, on_settled)
        rulings = self._rulings(run, series, grader_of)
        if not (self.metric.is_bandwidth and (suspects := rulings.ambiguous_rails)):
            return rulings
        for rail in suspects:
            measure_across(cluster, traffic, rail, rulings.rails)
        return self._rulings(run, series, grader_of)

    def read(self, run: RunContext) -> PortRulings:
        return self._rulings(run, run.record.series(self.metric.name), self._grader_of(run))

    def take(self, run: RunContext) -> PortRulings:
        rulings = super().take(run)
        if self.metric.is_bandwidth and (plan := self._part(run.inputs.plan)):
            run.details.sections["detectable_drop"] = rulings.detectable_drop(plan.confirm_samples)
        return rulings

    def _part(self, plan: Plan) -> FlowPlan | None:
        return plan.write_bw if self.metric.is_bandwidth else plan.write_lat

    def _run_rounds(
        self,
        inputs: Inputs,
        plan: FlowPlan,
        traffic: Runner,
        earlier: list[Series],
        grader_of: GraderOf | None,
        on_settled: OnSettled | None = None,
    ) -> list[Series]:
        """The run and the dry run both take their rounds from here."""
        if self.metric.is_bandwidth and inputs.plan.all_pairs:
            earlier = earlier + sweep(traffic, earlier)
        return run_rounds(traffic, earlier, grader_of, plan.confirm_rounds, on_settled)

    def _foresee(self, run: RunContext, rail: int, series: Sequence[Series], grade: Grader) -> None:
        """Pass on the failures that one rail shows by itself. The check has the last word."""
        ports = [port for port in run.ports if port.rail.id == rail]
        rulings = PortRulings(grade, series, ports, run.ledger.shortfalls())
        if self.metric.is_bandwidth and rulings.ambiguous_rails:
            return
        suspects = {node for one in series if one.confirming and grade(one).breaches for node in one.nodes}
        check, found = "rdma.bandwidth" if self.metric.is_bandwidth else "rdma.latency", []
        for port in (port for port in ports if port.node.name in suspects):
            with suppress(NoEvidence):
                found.append(Finding(check, port.subject, rulings.on(port)))
        found = [finding for finding in found if finding.ruling.status == "fail"]
        if any(port.rail.plane is not None for port in ports):  # a slow rail may be one of a slow plane
            found = [f for f in found if f.ruling.blame and f.ruling.blame.kind != "slow-rail"]
        run.ledger.foresee(found)

    def _grader_of(self, run: RunContext) -> GraderOf:
        def grader_of(series: Sequence[Series]) -> Grader:
            # Which series of other runs count depends on this run's own, so they are chosen after measuring.
            peers = earlier_peers(self.metric, run.inputs, run.record)
            return flow_grader(self.metric, series, run.inputs, run.baseline, peers)

        return grader_of

    def _rulings(self, run: RunContext, series: list[Series], grader_of: GraderOf) -> PortRulings:
        across = run.record.series(CROSS_RAIL_BW.name) if self.metric.is_bandwidth else []
        return PortRulings(grader_of(series), series, run.ports, run.ledger.shortfalls(), across)


@dataclass(frozen=True)
class Rdma:
    """The `rdma` fixture. Each metric is measured on all ports when a check first asks for it."""

    run: RunContext

    def bandwidth(self) -> Callable[[Port], Ruling]:
        ruling_on = planes.of_ports(Flows(WRITE_BW).reading(self.run).on, self.run.ports)
        return lambda port: caveats.on_data_direct(port, ruling_on(port))

    def latency(self) -> Callable[[Port], Ruling]:
        return planes.of_ports(Flows(WRITE_LAT).reading(self.run).on, self.run.ports)
