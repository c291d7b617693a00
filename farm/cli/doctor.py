"""`farm doctor`: check the hosts ahead of a run."""

from typing import Any

import click

from farm.cli import demo
from farm.cli.config import config_option
from farm.cli.evaluation_flags import EPISODE_MODULES, evaluation_flags, read_settings
from farm.cli.farm_flags import farm_flags, json_flag
from farm.cli.running import open_session, show
from farm.cli.values import FOLDER, POLICY, REAL
from farm.errors import BadInput


@click.command("doctor")
@click.argument("policies", metavar="[POLICY]...", type=POLICY, nargs=-1)
@click.option("--wait", type=REAL, default=120, metavar="SECONDS", help="How long hosts get. [default: 120]")
@config_option
@json_flag
@farm_flags
@evaluation_flags
@click.option(
    "--out", type=FOLDER, hidden=True
)  # So that an evaluation's config file can be checked as it is.
def command(policies: tuple[str, ...], wait: float, **flags: Any) -> int:
    """Check the hosts ahead of a run.

    Each must join, have the packages and devices, and get the same results on a few episodes of POLICY, or
    of the bundled policy if none is given. Nothing is saved.

    \b
    Examples:
      farm doctor --host gpu1 --host gpu2
      farm doctor model.zip --env LunarLander-v3 --host gpu1
    """
    if not wait > 0:
        raise BadInput(f"--wait must be more than 0 seconds, not {wait:g}.")
    if not policies:
        policies = ("random",) if flags["env"] else (str(demo.POLICY),)
        flags["env"] = flags["env"] or demo.ENV
    settings = read_settings(flags)
    with open_session(flags, EPISODE_MODULES) as session:
        from farm.jobs.doctor import Checkup
        from farm.jobs.evaluate import Evaluation

        checkup = Checkup(session, Evaluation.of(policies, settings, session), wait)
    return show(checkup, flags["as_json"])
