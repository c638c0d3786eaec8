"""The compute test. Its rates are invented, in proportion to each GPU's power."""

from typing import Any

from acceptance.sim.standins.pytorch import Ranks

_RATES_AT_700_W = {"bf16": 660.0, "fp16": 640.0, "tf32": 330.0, "fp8": 1250.0, "memory_bw": 3000.0}
_ON_CPUS, _WHEN_HOT = 1e-4, 0.7
_ROUND_S, _INTEGRITY_S = 0.125, 30
_UNTESTED_MIB = 3072


def run(ranks: Ranks, task: str, **request: Any) -> None:
    names = request.get("kernels") or [name for name in request["rates"] if name != "memory_bw"]
    size, units = (8192, 132) if ranks.is_on_gpu else (32, 0)
    ranks.report_all("ready", kernels=names, size=size, units=units, libraries=[])
    if task == "speed":
        _speed(ranks, request["rates"], request["samples"])
    else:
        _digests(ranks, names, request.get("rounds") or int(ranks.place["deadline_s"] / _ROUND_S))
    if task == "integrity":
        tested_bytes = (ranks.shell.model.machine.gpu.memory_mib - _UNTESTED_MIB) << 20
        ranks.report_all("patterns", tested_bytes=tested_bytes, passes=request["passes"], wrong_words=0)
    ranks.shell.flush()
    if ranks.is_on_gpu:
        ranks.shell.load_gpus()
    if task == "load":
        ranks.shell.hang()
    if task == "speed":
        each_s = request["warmup_s"] + request["samples"] * request["sample_s"]
        ranks.shell.sleep(len(request["rates"]) * each_s)
    else:
        ranks.shell.sleep(_INTEGRITY_S)


def _speed(ranks: Ranks, names: list[str], samples: int) -> None:
    shell, model = ranks.shell, ranks.shell.model
    random = model.random("compute", shell.node, shell.attempt("compute"))
    for number in ranks.numbers:
        gpu = ranks.position_of(number)
        share = model.machine.gpu.watts / 700 if ranks.is_on_gpu else _ON_CPUS
        share *= model.random("silicon", shell.node, gpu).gauss(1, 2 * model.spec.spread)
        share *= weak.share_left if (weak := model.fault("weak-gpu", shell.node, gpu=gpu)) else 1
        share *= _WHEN_HOT if model.fault("hot-gpu", shell.node, gpu=gpu) else 1
        for name in names:
            usual = _RATES_AT_700_W[name] * share
            rates = [round(usual * random.gauss(1, model.spec.noise), 4) for _ in range(samples)]
            ranks.report(number, "rated", name=name, rates=rates)


def _digests(ranks: Ranks, kernels: list[str], rounds: int) -> None:
    """A GPU with `wrong-math` errs in every fifth round of its first kernel."""
    shell, model = ranks.shell, ranks.shell.model
    right = {name: f"{model.random('digest', name).getrandbits(64):016x}" for name in kernels}
    for number in ranks.numbers:
        counts, gpu = {name: {digest: rounds} for name, digest in right.items()}, ranks.position_of(number)
        if model.fault("wrong-math", shell.node, gpu=gpu):
            wrong = f"{model.random('wrong', shell.node, gpu).getrandbits(64):016x}"
            counts[kernels[0]] = {right[kernels[0]]: rounds - rounds // 5, wrong: rounds // 5}
        ranks.report(number, "digests", seconds=rounds * _ROUND_S, counts=counts)
