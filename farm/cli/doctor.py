"""`farm doctor`: check the hosts ahead of a run."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import click

from farm.cli.config import config_option
from farm.cli.evaluation_flags import EPISODE_MODULES, evaluation_flags, read_settings
from farm.cli.farm_flags import farm_flags, json_flag
from farm.cli.running import open_session, show
from farm.cli.values import FOLDER, POLICY, REAL
from farm.errors import BadInput
from farm.policies import demo


@click.command("doctor")
@click.argument("policies", metavar="[POLICY]...", type=POLICY, nargs=-1)
@click.option(
    "--wait", type=REAL, default=120, metavar="SECONDS", help="How long to wait for the hosts. [default: 120]"
)
@config_option
@json_flag
@farm_flags
@evaluation_flags
@click.option(
    "--out", type=FOLDER, hidden=True
)  # So that an evaluation's config file can be checked as it is.
def command(policies: tuple[str, ...], wait: float, **flags: Any) -> int:
    """Check the hosts ahead of a run.

    Each host must join, have the packages and devices that the run needs, and get the same results on a few
    episodes of POLICY. With no POLICY it uses the bundled one, or with --device cuda a CNN, an LSTM and a
    large dense network. Nothing is saved.

    \b
    Examples:
      farm doctor --host gpu1 --host gpu2
      farm doctor --device cuda
      farm doctor model.zip --env LunarLander-v3 --host gpu1
    """
    if not wait > 0:
        raise BadInput(f"--wait must be more than 0 seconds, not {wait:g}.")
    is_bundled = not (policies or flags["env"])
    if not policies:
        policies = ("random",) if flags["env"] else (str(demo.FILE),)
        flags["env"] = flags["env"] or demo.ENV
    settings = read_settings(flags)
    with open_session(flags, EPISODE_MODULES) as session, tempfile.TemporaryDirectory() as folder:
        from farm.jobs.doctor import Checkup
        from farm.jobs.evaluate import Evaluation

        if is_bundled and session.options.wants_gpu:
            from farm.jobs.gpu_trial import ENV

            policies = session.helper.call("farm.jobs.gpu_trial:save_policies", Path(folder))
            settings = dataclasses.replace(settings, env=ENV)
        checkup = Checkup(session, Evaluation.of(policies, settings, session), wait)
    return show(checkup, flags["as_json"])
