from pathlib import Path

import click

from farm.cli.config import config_option
from farm.cli.farm_flags import json_flag
from farm.cli.values import FOLDER


@click.command("report")
@click.argument("folder", metavar="DIR", type=FOLDER)
@click.option(
    "--figures",
    type=click.Choice(["svg", "png"], case_sensitive=False),
    metavar="svg|png",
    multiple=True,
    help="Also save each figure, in figures/. Repeats.",
)
@click.option(
    "--tables",
    type=click.Choice(["csv", "md", "tex"], case_sensitive=False),
    metavar="csv|md|tex",
    multiple=True,
    help="Also save each table, in tables/, as CSV, Markdown or LaTeX. Repeats.",
)
@click.option("--to", "target", type=FOLDER, help="Write in this folder. [default: the run folder]")
@config_option
@json_flag
def command(
    folder: Path, figures: tuple[str, ...], tables: tuple[str, ...], target: Path | None, as_json: bool
) -> None:
    """Write a run's report: one HTML file that works offline.

    The run may be of any kind, and need not be finished.

    \b
    Examples:
      farm report runs/first
      farm report runs/first --figures png --tables tex --to paper
    """
    from farm.errors import BadInput
    from farm.jobs.job import load_job
    from farm.jobs.reporting import REPORT, report_of
    from farm.report.printing import print_json
    from farm.report.tables import printable
    from farm.store.folder import RunFolder, is_run_folder

    if target and is_run_folder(target) and target.resolve() != folder.resolve():
        raise BadInput(f"{target} holds another run. Choose another folder with --to.")
    with RunFolder.open(folder) as run:
        document = report_of(load_job(run), run)

    from farm.report.files import save_figures, save_report, save_tables

    target = target or folder
    report = save_report(document, target / REPORT)
    saved = {
        "figures": list(map(str, save_figures(document, target / "figures", figures))),
        "tables": list(map(str, save_tables(document, target / "tables", tables))),
    }
    if as_json:
        print_json({"report": str(report), **saved})
    else:
        click.echo(printable("\n".join([str(report), *saved["figures"], *saved["tables"]])))
