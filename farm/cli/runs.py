"""The commands that work on a run of any kind."""

import io
import sys
from pathlib import Path
from typing import Any

import click

from farm.cli.config import config_option
from farm.cli.farm_flags import code_flags, farm_flags, json_flag
from farm.cli.running import open_session, show
from farm.cli.values import FILE, FOLDER, REAL, WHOLE

_TOTALS = ("episodes", "generations", "rolls")


@click.command("resume")
@click.argument("folder", metavar="DIR", type=FOLDER)
@click.option(
    "--episodes",
    type=WHOLE,
    help="A new total of episodes, with the meaning that --episodes has in the run's own command.",
)
@click.option("--generations", type=WHOLE, help="A new total of generations.")
@click.option("--rolls", type=WHOLE, help="A new total of rolls.")
@click.option("--add", type=WHOLE, help="Add this many to the total.")
@code_flags
@config_option
@json_flag
@farm_flags
def resume(folder: Path, add: int | None, as_json: bool, **flags: Any) -> int:
    """Finish a run, or add to it.

    DIR is a run folder. The results are the same as if the run had never stopped. Workers and hosts are not
    remembered, so give them again.

    \b
    Examples:
      farm resume runs/first
      farm resume runs/first --add 1e4 --workers 4
    """
    from farm.jobs.job import load_job
    from farm.jobs.resuming import enter_run, resized, with_code
    from farm.store.folder import RunFolder

    totals = {name: flags[name] for name in _TOTALS if flags[name] is not None}
    ship = [path.absolute() for path in flags["ship"]]
    with RunFolder.open(folder, write=True) as run:
        job = resized(load_job(run), totals, add)
        with open_session(flags, job.preload, before=lambda: enter_run(job, run)) as session:
            result = session.resume(with_code(job, flags["imports"], ship), run)
    return show(result, as_json, session.display.warned)


@click.command("status")
@click.argument("folder", metavar="DIR", type=FOLDER)
@json_flag
def status(folder: Path, as_json: bool) -> int:
    """Show a run's progress, hosts and failures.

    The run may be live or stopped.

    \b
    Example:
      farm status runs/first
    """
    from farm.jobs.status import Status
    from farm.store.folder import RunFolder

    with RunFolder.open(folder) as run:
        return show(Status(run), as_json)


@click.command("export")
@click.argument("folder", metavar="DIR", type=FOLDER)
@click.option("--to", type=FILE, help="Write to this file instead of standard output.")
def export(folder: Path, to: Path | None) -> None:
    """Write a run's results as CSV.

    For an evaluation there is one row for each episode.

    \b
    Example:
      farm export runs/first --to episodes.csv
    """
    from farm.jobs.export import save_csv, write_csv
    from farm.jobs.job import load_job
    from farm.store.folder import RunFolder
    from farm.store.results import Activity

    with RunFolder.open(folder) as run:
        export = load_job(run).export(run)
        if not Activity.load(run.results).finished:
            click.echo("Warning: the run is not finished, so these are only the rows so far.", err=True)
        if to:
            save_csv(export, to, run)
        else:
            assert isinstance(sys.stdout, io.TextIOWrapper)
            sys.stdout.reconfigure(encoding="utf-8", newline="")
            write_csv(export, sys.stdout)


@click.command("report")
@click.argument("folder", metavar="DIR", type=FOLDER)
@click.option(
    "--figures",
    type=click.Choice(["svg", "png", "pdf"], case_sensitive=False),
    metavar="svg|png|pdf",
    multiple=True,
    help="Also save each figure, in figures/. PDF figures are styled for print. Can be repeated.",
)
@click.option(
    "--figure-width", type=REAL, metavar="INCHES", help="The width of saved figures. [default: 3.25 for PDF]"
)
@click.option(
    "--tables",
    type=click.Choice(["csv", "md", "tex"], case_sensitive=False),
    metavar="csv|md|tex",
    multiple=True,
    help="Also save each table, in tables/, as CSV, Markdown or LaTeX. Can be repeated.",
)
@click.option("--to", "target", type=FOLDER, help="Write in this folder. [default: the run folder]")
@config_option
@json_flag
def report(
    folder: Path,
    figures: tuple[str, ...],
    figure_width: float | None,
    tables: tuple[str, ...],
    target: Path | None,
    as_json: bool,
) -> None:
    """Write a run's report: one HTML file that works offline.

    The run may be of any kind, and need not be finished.

    \b
    Examples:
      farm report runs/first
      farm report runs/first --figures pdf --tables tex --to paper
    """
    from farm.errors import BadInput
    from farm.jobs.job import load_job
    from farm.jobs.reporting import REPORT, report_of
    from farm.report.printing import print_json
    from farm.report.tables import printable
    from farm.store.folder import RunFolder, is_run_folder

    if figure_width is not None and not 2 <= figure_width <= 20:
        raise BadInput(f"--figure-width must be from 2 to 20 inches, not {figure_width:g}.")
    if target and is_run_folder(target) and target.resolve() != folder.resolve():
        raise BadInput(f"{target} holds another run. Choose another folder with --to.")
    with RunFolder.open(folder) as run:
        document = report_of(load_job(run), run)

    from farm.report.files import save_figures, save_report, save_tables

    target = target or folder
    report = save_report(document, target / REPORT)
    saved = {
        "figures": list(map(str, save_figures(document, target / "figures", figures, figure_width))),
        "tables": list(map(str, save_tables(document, target / "tables", tables))),
    }
    if as_json:
        print_json({"report": str(report), **saved})
    else:
        click.echo(printable("\n".join([str(report), *saved["figures"], *saved["tables"]])))
