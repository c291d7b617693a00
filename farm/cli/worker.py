"""`farm worker`: join a collector."""

from pathlib import Path

import click

from farm.cli.config import config_option
from farm.cli.farm_flags import machine_flags
from farm.cli.values import FILE, TEXT, WHOLE


@click.command("worker")
@click.argument("head", metavar="HOST[:PORT]", type=TEXT)
@click.option("--workers", type=WHOLE, help="Worker processes on this machine. [default: one for each core]")
@machine_flags
@click.option(
    "--key-file",
    type=FILE,
    help="A copy of the key that the run uses. [default: the one in your config folder]",
)
@click.option(
    "--tunnel",
    type=TEXT,
    metavar="[USER@]GATEWAY",
    help="Connect through this SSH server. Give HOST as that server sees it.",
)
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
    """Let this machine work for another machine's runs.

    HOST is the machine that runs a command such as `farm eval` with --listen. Either side may start first.
    That machine can run any code here, under your account.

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
