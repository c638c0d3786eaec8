"""Run nccl-tests over NVLink between trays: on pairs of GPUs, on whole domains, and across domains."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from acceptance.core.evidence import Evidence
from acceptance.measure.collectives import NODE_ENVIRONMENT, Collectives, Launches, Trial, estimate_s
from acceptance.readings.nodes import Node
from acceptance.site import design
from acceptance.site.hosts import fold
from acceptance.site.inputs import Inputs
from acceptance.tools import nccl_nvlink

_WHERE = {"across_domains": "over NVLink and the rails"}


def _with_nvlink(trial: Trial, on_the_rails: Callable[[], Mapping[str, str]]) -> dict[str, str]:
    """NCCL chooses the algorithm, as it does for a job, so a whole domain reduces inside its switches."""
    settings = dict(on_the_rails() if trial.reach == "across_domains" else NODE_ENVIRONMENT)
    settings.pop("NCCL_ALGO", None)
    if trial.gpu is not None:
        settings |= {"NCCL_ALGO": "Ring", "NCCL_TESTS_DEVICE": str(trial.gpu)}
    return settings | nccl_nvlink.LOGGING | {nccl_nvlink.ENABLE: "1"}


@dataclass(frozen=True)
class NvlinkLaunches(Launches):
    @property
    def title(self) -> str:
        trial, names = self.trial, fold(node.name for group in self.groups for node in group)
        who = names if trial.gpu is None else f"GPU {trial.gpu} of {names}, in pairs"
        what = f"{trial.collective} {_WHERE.get(trial.reach, 'over NVLink')} on {who}"
        return f"{what}: confirming" if self.confirming else what

    @property
    def expected_s(self) -> float:
        return 0.0 if self.confirming else estimate_s(self.trial.collective, self.sweep, len(self.groups[0]))

    def settings(self, inputs: Inputs, build: design.Build) -> dict[str, str]:
        on_the_rails = super().settings
        return _with_nvlink(self.trial, lambda: on_the_rails(inputs, build))


class NvlinkCollectives(Collectives):
    step = NvlinkLaunches

    def prepared(self, nodes: Sequence[Node], number: int, confirming: bool) -> Callable[[], list[Evidence]]:
        run = super().prepared(nodes, number, confirming)
        return lambda: [replace(launch, stderr=nccl_nvlink.excerpt(launch.stderr)) for launch in run()]

    def _settings(self, node: Node) -> dict[str, str]:
        on_the_rails = super()._settings
        return _with_nvlink(self._trial, lambda: on_the_rails(node))

    def _path_labels(self, nodes: Sequence[Node]) -> tuple[dict[str, Any], dict[str, Any]]:
        trial, build = self._trial, nodes[0].build
        trays = Counter(self._cluster.inputs.design.nodes[node.name].domain for node in nodes)
        gbps = links_gbps = build.nvlink_gbps
        context: dict[str, Any] = {"domain": next(iter(trays))} if trial.gpu is None else {"gpu": trial.gpu}
        if trial.reach == "across_domains":
            context = {"domains": len(trays), **self._cluster.rdma.collective_context}
            rails_gbps = min(trays.values()) * sum(port.line_rate_gbps or 0 for port in nodes[0].ports)
            # Two domains only swap their sums. With more, a domain also passes on the sums of others.
            gbps = min(links_gbps, rails_gbps) / (1 if len(trays) == 2 else 2)
        labels = {
            "domain_ranks": [count * trial.ranks_per_node(build) for count in trays.values()],
            "ceiling_gbyte_s": gbps / 8 or None,
            # Where the switches reduce, all_reduce's bus bandwidth counts twice what a link carries.
            "most_gbyte_s": links_gbps
            / 8
            * (2 if trial.collective == "all_reduce" and trial.gpu is None else 1),
            "gpus": None if trial.gpu is None else [(trial.gpu, n.gpus[trial.gpu].device.pci) for n in nodes],
        }
        return labels, context | {"line_rate_gbps": gbps or None}
