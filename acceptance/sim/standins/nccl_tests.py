"""`all_reduce_perf` and its siblings, in the release that the cluster was given."""

import getopt
import json
from collections.abc import Iterator
from functools import cached_property
from itertools import islice, product
from typing import Any

from acceptance.sim.flows import Flow, patience_s
from acceptance.sim.standins import nccl_log
from acceptance.sim.standins.shell import Exit, RetriesExceeded, Shell, Traffic

# Each flag, its long name, and the first release that has it.
_FLAGS = {
    "b": "minbytes",
    "e": "maxbytes",
    "f": "stepfactor",
    "g": "ngpus",
    "n": "iters",
    "w": "warmup_iters",
}
_FLAGS |= {"c": "check", "a": "average", "N": "run_cycles", "J": "output_file", "I": "per_iter_timing"}
_SINCE = {"N": (2, 13, 10), "J": (2, 17, 3), "I": (2, 19, 2)}
_SMALL_RING, _HOP_S = 16, 2e-6  # the model has the latency of a ring of so many nodes
_ENDLESS = 10**7
_RCCL_TESTS = "2.14.1"  # that of ROCm 7.0 has -N, and no per-iteration times
_PATIENCE = {"NCCL_IB_TIMEOUT": 20, "NCCL_IB_RETRY_CNT": 7}
_CELLS = "     time   algbw   busbw  #wrong"
_ITERATION_CELLS = "    i_min    i_max    i_p99    i_cv%"


def main(shell: Shell, program: str, arguments: list[str]) -> None:
    Test(shell, program, arguments, {shell.node: shell.environment}, processes_per_node=1).run()


class Test:
    def __init__(
        self,
        shell: Shell,
        program: str,
        arguments: list[str],
        hosts: dict[str, dict[str, str]],
        processes_per_node: int,
    ) -> None:
        """`hosts` holds the environment of each node's ranks."""
        self.shell, self.model, self.program, self.hosts = shell, shell.model, program, hosts
        release = _RCCL_TESTS if self.model.machine.is_amd else self.model.spec.nccl_tests
        self.release = tuple(map(int, release.split(".")))
        flags = {flag: name for flag, name in _FLAGS.items() if self.release >= _SINCE.get(flag, ())}
        try:
            self.options = dict(getopt.getopt(arguments, "".join(f"{flag}:" for flag in flags))[0])
        except getopt.GetoptError:
            shell.print(
                "\n\t".join([f"USAGE: {program} ", *(f"[-{flag},--{name}] " for flag, name in flags.items())])
            )
            raise Exit(0) from None  # an unknown flag is no error to the real one either
        self.collective = program.removesuffix("_perf")
        self.per_node = processes_per_node * self._number("-g", 1)
        self.ranks = self.per_node * len(hosts)
        self.per_iteration = self.options.get("-I") == "1"
        self.sizes = self._swept()
        self.results: list[dict[str, Any]] = []

    def run(self) -> None:
        try:
            self._run()
        except RetriesExceeded as outage:
            nccl_log.give_up(self.shell, next(iter(self.hosts.values())), outage)

    def _run(self) -> None:
        if self.per_node > self.model.gpus:
            raise Exit(
                5, f"Invalid number of GPUs: {self.per_node} requested but only {self.model.gpus} were found."
            )
        self.shell.sleep(4)
        self._preamble()
        self._load_rails()
        self.shell.flush()  # the real tool flushes each line, so its header outlives a kill
        if self._number("-n", 20) > _ENDLESS:
            self.shell.load_gpus()
            traffic = self._start_traffic(self.sizes[0], self._rails())
            while traffic:
                traffic.run_for(3600)
            self.shell.hang()
        environment = next(iter(self.hosts.values()))
        if environment.get("NCCL_DEBUG") == "INFO":
            own = environment.get("NCCL_TESTS_DEVICE")
            nccl_log.write_log(self.shell, self.hosts, int(own) if own else None)
        # Jobs on different GPUs run side by side, and their noise must not depend on which came first.
        attempt = self.shell.attempt(self.program + environment.get("NCCL_TESTS_DEVICE", ""))
        rails = self._rails()
        self._require_one_plane(rails)
        rates = {size: self._rates(size, rails, attempt) for size in self.sizes}
        self.results = results = [
            self._row(size, rails, rates[size]) for _ in range(self._number("-N", 1)) for size in rates
        ]
        busbws = [result[place]["bus_bw"] for result in results for place in ("out_of_place", "in_place")]
        wrong = sum(bool(result["out_of_place"]["nwrong"]) for result in results)
        self.shell.print(f"# Out of bounds values : {wrong} {'FAILED' if wrong else 'OK'}")
        self.shell.print(f"# Avg bus bandwidth    : {sum(busbws) / len(busbws):g} \n#")
        if (path := self.options.get("-J")) and not self._lacks_the_folder:
            variables = [f"{name}={value}" for name, value in self.shell.environment.items()]
            self.shell.write_file(path, json.dumps({"version": 1, "env": variables, "results": results}))
        raise Exit(7 if wrong else 0)

    @property
    def _lacks_the_folder(self) -> bool:
        return len(self.hosts) > 1 and bool(self.model.quirk("private-tmp"))

    def _preamble(self) -> None:
        say = self.shell.print
        if "-J" in self.options and self._lacks_the_folder:
            say(f"# skipping json output; {self.options['-J']} not accessible")
        if self.release >= (2, 17, 4):
            say(f"# nccl-tests version {self.model.spec.nccl_tests} nccl-headers=22707 nccl-library=22707")
            say(f"# Collective test starting: {self.program}")
        sizes = self.sizes
        say(f"# nThread 1 nGpus {self._number('-g', 1)} minBytes {sizes[0]} maxBytes {sizes[-1]}", end="")
        say(
            f" step: {self._number('-f', 2)}(factor) warmup iters: {self._number('-w', 1)} iters:"
            f" {self._number('-n', 20)}",
            end="",
        )
        say(f" agg iters: 1 validation: {self._number('-c', 1)} graph: 0\n#")
        machine = self.model.machine
        say("rccl-tests: Version Unknown\n# Using devices" if machine.is_amd else "# Using devices")
        for rank, (node, gpu) in enumerate(
            (node, int(environment.get("NCCL_TESTS_DEVICE", gpu)))
            for node, environment in self.hosts.items()
            for gpu in range(self.per_node)
        ):
            where = f"on {node:>10} device {gpu:2} [{machine.gpu_slots[machine.launch_order[gpu]][:-2]}]"
            say(f"#  Rank {rank:2} Group  0 Pid {41000 + rank:6} {where} {machine.gpu.name}")
        cells = _CELLS + _ITERATION_CELLS * self.per_iteration
        say(f"#\n#       size         count      type   redop    root{cells}{cells}")

    def _swept(self) -> list[int]:
        sizes = [self._number("-b", 2**25)]
        while sizes[-1] * self._number("-f", 2) <= self._number("-e", 2**25):
            sizes.append(sizes[-1] * self._number("-f", 2))
        return sizes

    def _rails(self) -> list[int]:
        """Those that every node offers. NCCL passes over a port that is down without a word."""
        offered = []
        for node, environment in self.hosts.items():
            wanted = environment.get("NCCL_IB_HCA", "")
            names = tuple(entry.partition(":")[0] for entry in wanted.lstrip("=").split(","))
            hcas = self.model.hcas(node)
            chosen = (
                h for h in hcas if (h.name in names if wanted.startswith("=") else h.name.startswith(names))
            )
            offered.append({h.rail for h in chosen if h.rail is not None and self.model.is_up(node, h.rail)})
        return sorted(set.intersection(*offered))

    def _sharing_a_path(self) -> list[tuple[str, str]]:
        """Each node on which it matters what else is loaded, with the job's mark."""
        nodes = [node for node in self.hosts if self.model.faults("shared-path", node)]
        return [(node, self.hosts[node].get("ACCEPTANCE_MARK", "")) for node in nodes if len(self.hosts) > 1]

    def _load_rails(self) -> None:
        for node, mark in self._sharing_a_path():
            self.shell.load_rails(node, mark, self._rails())

    @cached_property
    def _share_left(self) -> float:
        shares = [1.0]
        for node, mark in self._sharing_a_path():
            rails = self._rails()
            if own := [rail for rail in rails if self.model.fault("shared-path", node, rail)]:
                loaded = {*rails, *self.shell.rails_beside(node, mark)}
                shares += [self.model.together_share(node, rail, loaded) for rail in own]
        return min(shares)

    def _require_one_plane(self, rails: list[int]) -> None:
        """NCCL joins each port to the peer's port of the same place, wherever their cables lead."""
        first, *others = self.hosts
        for node, rail in product(others, rails):
            if self.model.plane_at(node, rail) != self.model.plane_at(first, rail):
                raise RetriesExceeded((first, rail), (node, rail))

    def _rates(self, size: int, rails: list[int], attempt: int) -> Iterator[float]:
        nodes = list(self.hosts)
        # Left to itself on two nodes, NCCL reduces inside each node first, and the rails hardly matter.
        if (
            len(nodes) == 2
            and self.collective == "all_reduce"
            and self.hosts[nodes[0]].get("NCCL_ALGO") != "Ring"
        ):
            nodes = nodes[:1]
        if len(nodes) > 1 and not rails:
            return iter(lambda: 2.0, None)  # TCP
        rates = self.model.busbw_gbyte_s(self.collective, nodes, rails, size, attempt)
        if len(nodes) > 1 and self._share_left < 1:
            rates = (rate * self._share_left for rate in rates)
        if self.collective == "alltoall" or len(nodes) <= _SMALL_RING:
            return rates
        hops_s = (len(nodes) - _SMALL_RING) * self.per_node * _HOP_S
        return (size / (size / rate + hops_s * 1e9) for rate in rates)

    def _start_traffic(self, size: int, rails: list[int]) -> Traffic | None:
        """A ring on each rail."""
        nodes, environment = list(self.hosts), next(iter(self.hosts.values()))
        if len(nodes) < 2 or not rails:
            return None
        ring = zip(nodes, [*nodes[1:], nodes[0]], strict=True)
        legs = [((node, rail), (following, rail)) for node, following in ring for rail in rails]
        settings = (
            int(text) if (text := environment.get(name, "")).isdecimal() else default
            for name, default in _PATIENCE.items()
        )
        return self.shell.start_traffic(Flow(legs, patience_s(*settings), True, self.collective, size))

    def _spend(self, traffic: Traffic | None, seconds: float) -> float:
        """On work that takes so long undisturbed. Returns how many times longer it took."""
        if not traffic:
            self.shell.sleep(seconds)
            return 1
        passed_s = worth_s = 0.0
        while worth_s < seconds:
            passed, worth = traffic.run_for(max(seconds - worth_s, 0.02))
            passed_s, worth_s = passed_s + passed, worth_s + worth
        return passed_s / worth_s if worth_s else 1

    def _row(self, size: int, rails: list[int], rates: Iterator[float]) -> dict[str, Any]:
        traffic = self._start_traffic(size, rails)
        if self.collective != "all_reduce":
            size -= size % (16 * self.ranks)
        factor = (2 if self.collective == "all_reduce" else 1) * (self.ranks - 1) / self.ranks
        is_wrong = any(self.model.fault("wrong-data", node) for node in self.hosts)
        result: dict[str, Any] = {"size": size}
        line = (
            f"{size:12}  {size // 4:12}     float"
            f"  {'sum' if 'reduce' in self.collective else 'none':>6}      -1"
        )
        for place in ("out_of_place", "in_place"):
            times = [size * (factor or 1) / rate / 1e3 for rate in islice(rates, self._number("-n", 20))]
            stretch = self._spend(traffic, sum(times) / 1e6)
            times = [time * stretch for time in times]
            mean = sum(times) / len(times)
            is_checked = self._number("-c", 1) and not (place == "in_place" and self.collective == "alltoall")
            wrong = 12 * is_wrong if is_checked else None
            result[place] = {
                "time": mean,
                "alg_bw": size / mean / 1e3,
                "bus_bw": size / mean / 1e3 * factor,
                "nwrong": wrong,
            }
            line += f"  {_fit(mean, 7)}  {_fit(size / mean / 1e3, 6)}  {_fit(size / mean / 1e3 * factor, 6)}"
            line += f"  {'N/A' if wrong is None else wrong:>6}"
            if self.per_iteration:
                result[f"{place}_per_iter"] = {
                    "skipped_iterations": 0,
                    "times_us": [round(time, 6) for time in times],
                }
                spread = (sum((time - mean) ** 2 for time in times) / len(times)) ** 0.5
                line += "".join(
                    f"  {_fit(cell, 7)}" for cell in (min(times), max(times), max(times), 100 * spread / mean)
                )
        if traffic:
            traffic.close()
        self.shell.print(line)
        return result

    def _number(self, flag: str, default: int) -> int:
        text = self.options.get(flag, str(default))
        return int(text.rstrip("KMG")) * 1024 ** ("KMG".find(text[-1]) + 1)  # type: ignore[no-any-return]


def _fit(value: float, width: int) -> str:
    spellings = [f"{value:{width}.{decimals}f}" for decimals in (2, 1, 0)]
    return next((text for text in spellings if len(text) <= width), f"{value:.1e}")
