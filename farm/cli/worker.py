"""`farm worker`: join a collector."""

from pathlib import Path

import click

from farm.cli.config import config_option
from farm.cli.values import FILE, TEXT, WHOLE


@click.command("worker")
@click.argument("head", metavar="HOST[:PORT]", type=TEXT)
@click.option("--workers", type=WHOLE, help="Worker processes. [default: one a core]")
@click.option(
    "--device", type=TEXT, default="cpu", metavar="cpu|cuda|cuda:0,2", help="Where torch runs. [default: cpu]"
)
@click.option("--workers-per-gpu", type=WHOLE, default=1, help="Workers that share each GPU. [default: 1]")
@click.option(
    "--key-file", type=FILE, help="A copy of the collector's key. [default: the one in your config folder]"
)
@click.option(
    "--tunnel",
    type=TEXT,
    metavar="[USER@]GATEWAY",
    help="Go through this SSH server; HOST is as seen from it.",
)
@click.option("--ssh-config", type=FILE, help="The SSH config file to use.")
@click.option("--once", is_flag=True, help="Leave when the run ends, instead of waiting for the next.")
@config_option
def command(
    head: str,
    workers: int | None,
    device: str,
    workers_per_gpu: int,
    key_file: Path | None,
    tunnel: str | None,
    ssh_config: Path | None,
    once: bool,
) -> None:
    """Lend this machine to a collector.

    The collector needs --listen. Either may start first. The collector can run any code here, as you.

    \b
    Example:
      farm worker head.example.org --key-file farm.key --workers 8
    """
    from farm.cluster.host.member import join
    from farm.cluster.keys import worker_key
    from farm.cluster.options import Address, Share, existing_file, ssh_destination

    join(
        Address.parse(head, "The collector's address"),
        share=Share.parse(workers, device, workers_per_gpu),
        gateway=tunnel and ssh_destination(tunnel, "--tunnel"),
        ssh_config=existing_file(ssh_config, "--ssh-config"),
        secret=worker_key(key_file),
        say=_say,
        once=once,
    )


def _say(text: str) -> None:
    from farm.report.tables import printable

    click.echo(printable(text), err=True)
