"""`acceptance benchmark`."""

from enum import Enum
from typing import Annotated

import typer

from acceptance.core.errors import InputError

benchmark = typer.Typer(help="Measure the harness itself, on the simulator.", no_args_is_help=True)

_SIZES = (16, 128, 1024)


class Row(str, Enum):
    """By the name of its module in `sim.speed`."""

    ROUNDS = "rounds"
    RUNS = "runs"
    OVERHEAD = "overhead"
    HALL = "hall"
    SCALE = "scale"
    FACTS = "facts"
    START = "start"


@benchmark.command()
def accuracy(
    nodes: Annotated[
        list[int] | None, typer.Option(help="Only this size: 16, 128 or 1024. Repeatable.")
    ] = None,
    effort: Annotated[float, typer.Option(min=0.001, max=1000, help="Scales the number of trials.")] = 1.0,
    seed: Annotated[int, typer.Option(help="The same seed gives the same figures.")] = 1,
) -> None:
    """Print how often planted faults are found and named, and healthy runs failed, as Markdown.

    It takes about 15 minutes of one core.
    """
    import gc

    from acceptance.sim.accuracy import Benchmark

    if others := set(nodes or ()) - set(_SIZES):
        raise InputError(f"--nodes: there are no trials at {min(others)} nodes; choose from 16, 128 and 1024")
    gc.set_threshold(200_000)  # a large trial keeps that many objects alive, and scanning them frees none
    print(f"Simulated, with seed {seed}. In brackets, 95% confidence intervals.")
    for table in Benchmark(seed, effort, tuple(nodes or _SIZES)).tables():
        for number, row in enumerate(table.rows):
            if number == 0:
                print(f"\n### {table.title}\n\n| {' | '.join(table.header)} |\n{'|---' * len(table.header)}|")
            print(f"| {' | '.join(row)} |", flush=True)


@benchmark.command()
def speed(
    rows: Annotated[list[Row] | None, typer.Argument(help="Only these rows.", show_default=False)] = None,
) -> None:
    """Print the harness's speed against its targets, with the method, as Markdown. Exits 1 on a miss.

    All rows take about 20 minutes, and want an idle machine. The facts row needs OpenSSH's sshd.
    """
    import os
    import platform
    from importlib import import_module
    from pathlib import Path
    from tempfile import TemporaryDirectory

    from acceptance.sim.speed.figures import Void

    print(f"Cores: {len(os.sched_getaffinity(0))}. Python {platform.python_version()}.\n")
    print(
        "| What | Target | Measured | Outcome | From | Load before |\n|---|---|---|---|---|---|", flush=True
    )
    methods, missed, void = [], [], []
    for row in dict.fromkeys(rows or Row):
        module, load = import_module(f"acceptance.sim.speed.{row.value}"), os.getloadavg()[0]
        methods.append(f"- `{row.value}`: {module.METHOD}")
        try:
            with TemporaryDirectory(prefix="acceptance-") as folder:
                for figure in module.figures(Path(folder)):
                    print(f"| {' | '.join(figure.cells)} | {load:.1f} |", flush=True)
                    missed += [] if figure.holds else [figure.what]
        except Void as reason:
            typer.echo(f"{row.value}: {reason}", err=True)
            void.append(row.value)
    print("", *methods, "", f"Missed: {'; '.join(missed) or 'none'}.", sep="\n")
    if void:
        print(f"Not measured: {', '.join(void)}.")
    raise typer.Exit(1 if missed else 3 if void else 0)
