"""`acceptance benchmark`."""

from enum import Enum
from typing import Annotated

import typer

benchmark = typer.Typer(help="Measure the harness itself, on the simulator.", no_args_is_help=True)


class Row(str, Enum):
    """By the name of its module in `sim.speed`."""

    BANDWIDTH = "bandwidth"
    ROUNDS = "rounds"  # its name in release 0.1.0
    RUNS = "runs"
    OVERHEAD = "overhead"
    HALL = "hall"
    SCALE = "scale"
    FACTS = "facts"
    START = "start"


@benchmark.command()
def accuracy(
    tables: Annotated[
        list[str] | None,
        typer.Argument(
            help="Only these: slow-port, faults, stages, platforms, healthy or healthy-others.",
            show_default=False,
        ),
    ] = None,
    nodes: Annotated[list[int] | None, typer.Option(help="Only the rows of this size. Repeatable.")] = None,
    effort: Annotated[float, typer.Option(min=0.001, max=1000, help="Scales the number of trials.")] = 1.0,
    seed: Annotated[int, typer.Option(help="The same seed gives the same figures.")] = 1,
    workers: Annotated[int | None, typer.Option(min=1, help="Processes. By default, one a core.")] = None,
) -> None:
    """Print how often planted faults are found and named, and healthy runs failed, as Markdown.

    All tables take about 15 minutes of CPU time.
    """
    import os

    from acceptance.sim.accuracy import LEGEND, Benchmark

    workers = workers or len(os.sched_getaffinity(0))
    chosen = Benchmark(seed, effort, tuple(nodes or ()), tuple(tables or ()), workers).tables()
    print(f"Simulated, with seed {seed}. {LEGEND}")
    for table in chosen:
        for number, row in enumerate(table.rows):
            if number == 0:
                print(f"\n### {table.title}\n\n| {' | '.join(table.header)} |\n{'|---' * len(table.header)}|")
            print(f"| {' | '.join(row)} |", flush=True)


@benchmark.command()
def speed(
    rows: Annotated[list[Row] | None, typer.Argument(help="Only these rows.", show_default=False)] = None,
) -> None:
    """Print the harness's speed against its targets, with the method, as Markdown. Exits 1 on a miss.

    All rows take about 40 minutes, and want an idle machine. The facts row needs OpenSSH's sshd.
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
    for row in dict.fromkeys(Row.BANDWIDTH if row is Row.ROUNDS else row for row in rows or Row):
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
