import os
import platform
import re
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import date
from functools import partial
from importlib import metadata
from pathlib import Path

import click

from benchmarks.peers import commands, tables
from benchmarks.peers.bench import ROOT, Bench
from benchmarks.peers.chart import draw_chart
from benchmarks.peers.figures import Row, load_rows, save_rows
from benchmarks.peers.meter import CORES
from benchmarks.peers.throughput import throughput, two_workers
from benchmarks.peers.workloads import WORKLOADS
from benchmarks.timing import UNUSUAL_SETTINGS
from farm.errors import install_hint

ROWS: dict[str, Callable[[Bench], Row]] = {
    **{name: partial(throughput, workload) for name, workload in WORKLOADS.items()},
    "wide": commands.wide_policies,
    "workers": partial(two_workers, WORKLOADS["cartpole"]),
    "start-up": commands.start_up,
    "checkpoints": commands.checkpoints,
    "ten-million": commands.ten_million,
}
FIGURES = Path(__file__).with_name("figures.json")
_PEERS = ("stable-baselines3", "torch", "gymnasium", "envpool", "ray", "gymnax", "jax")


@click.command()
@click.argument("zoo", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--row", "names", type=click.Choice(list(ROWS)), multiple=True, help="Only this. Repeats.")
@click.option(
    "--seconds", type=click.FloatRange(1), default=20.0, show_default=True, help="Of a run of farm."
)
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
@click.option("--save/--no-save", default=True, help="Whether to rewrite the docs' tables and chart.")
def main(zoo: Path, names: tuple[str, ...], seconds: float, repeats: int, save: bool) -> None:
    """Time farm and its peers side by side, on the agents in ZOO.

    Rows that are not run keep their figures. The exit status is 1 if a peer's score is not farm's.

    \b
    Example:
      scripts/benchmark-peers rl-trained-agents --row cartpole --row start-up
    """
    for name in (*UNUSUAL_SETTINGS, "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.pop(name, None)
    machine, measured = _describe_machine(), {}
    for name in [name for name in ROWS if name in (names or ROWS)]:
        began = time.perf_counter()
        with tempfile.TemporaryDirectory() as scratch:
            measured[name] = row = ROWS[name](Bench(zoo, Path(scratch), seconds, repeats))
        row.machine = machine
        click.echo(f"{name} took {time.perf_counter() - began:.0f} s\n\n{tables.details(row)}\n")
        if save:
            _publish({name: row})
    odd = [
        f"{each.name} on {name}" for name, row in measured.items() for each in row.figures if each.dissents
    ]
    if odd:
        sys.exit(f"These did not get farm's score: {', '.join(odd)}.")


def _publish(measured: dict[str, Row]) -> None:
    known = load_rows(FIGURES) | measured
    rows = {name: known[name] for name in ROWS if name in known}
    save_rows(rows, FIGURES)
    tables.write_tables(list(rows.values()), ROOT)
    draw_chart([line for row in rows.values() for line in row.throughputs], ROOT / "docs/images/speed.svg")


def _describe_machine() -> str:
    try:
        versions = ", ".join(f"{name} {metadata.version(name)}" for name in _PEERS)
    except metadata.PackageNotFoundError as error:
        raise click.UsageError(f"The benchmark needs {error.name}. {install_hint('bench')}") from None
    listing = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    processor = model[1] if model else platform.machine()
    python = f"Python {platform.python_version()}"
    return f"{CORES} cores of {processor}, {date.today():%B %Y}, with {python}, {versions}"


if __name__ == "__main__":
    main()
