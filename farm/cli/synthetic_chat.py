from pathlib import Path

import click

from farm.cli.farm_flags import seed_flag
from farm.cli.values import FOLDER, WHOLE


@click.command("synthetic-chat")
@click.argument("folder", metavar="[DIR]", type=FOLDER, default="data/synthetic")
@click.option("--messages", type=WHOLE, default=8000, show_default=True, help="About 13 to a thread.")
@click.option("--width", type=WHOLE, default=384, show_default=True, help="Of an embedding.")
@seed_flag
def command(folder: Path, messages: int, width: int, seed: int) -> None:
    """Write synthetic threads to try `farm moderate` on.

    DIR must be new or empty, and defaults to data/synthetic.

    \b
    Example:
      farm synthetic-chat data/synthetic --messages 1e5
    """
    from farm.domains.moderation.synthetic import write_synthetic
    from farm.report.numbers import count

    threads = write_synthetic(folder, messages, width, seed)
    click.echo(f"Wrote {count(messages, 'synthetic message')} in {count(threads, 'thread')} to {folder}.")
