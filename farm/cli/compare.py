"""The commands that rank policies and training runs."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from farm.cli.evaluation_flags import EPISODE_MODULES, evaluation_flags, policies_argument, read_settings
from farm.cli.farm_flags import code_flags, run_flags, seed_flag
from farm.cli.running import begin
from farm.cli.values import FILE, SETTING, TEXT, WHOLE


@click.command("compare")
@policies_argument
@click.option(
    "--race", is_flag=True, help="Stop policies that fall behind early, then score the pick on fresh seeds."
)
@evaluation_flags
@run_flags
def compare(policies: tuple[str, ...], race: bool, **flags: Any) -> int:
    """Rank policies on the same episodes.

    A POLICY is as for `farm eval`, or the folder of a finished run, whose rows are used as they are. The
    folder of one training run, given alone, stands for all its checkpoints. Folders that each hold several
    training runs are also compared as methods.

    \b
    Examples:
      farm compare checkpoints --env LunarLander-v3 --race
      farm compare logs/ppo logs/a2c
      farm compare runs/before runs/after
    """
    settings = read_settings(flags)
    seed_is_given = click.get_current_context().get_parameter_source("seed") is not ParameterSource.DEFAULT

    def prepare(session: Any) -> Any:
        from farm.jobs.compare.job import Comparison
        from farm.jobs.episodes.entrants import Entrants

        return Comparison.between(Entrants(policies, settings, seed_is_given), race, session)

    return begin(flags, prepare, EPISODE_MODULES)


@click.command("analyze")
@click.argument("paths", metavar="PATH...", type=FILE, nargs=-1)
@click.option(
    "--baseline",
    "baselines",
    type=TEXT,
    metavar="[ENV=]RETURN",
    multiple=True,
    help="The mean return of random actions. Repeats. [default: measured]",
)
@click.option(
    "--mode",
    type=click.Choice(["eval", "train"], case_sensitive=False),
    metavar="eval|train",
    help="Read the logs of evaluations or of training episodes. [default: eval, where there are any]",
)
@click.option("--zip", "archive", is_flag=True, help="Also pack the results into analysis.zip.")
@click.option(
    "--env",
    "envs",
    type=TEXT,
    metavar="ID",
    multiple=True,
    help="Measure the baseline here, if the logs name no environment or a retired one. Repeats.",
)
@click.option(
    "--env-arg", "env_args", type=SETTING, multiple=True, help="An argument of that environment. Repeats."
)
@click.option("--episodes", type=WHOLE, help="For each baseline. [default: 100; 10000 for classic control]")
@seed_flag
@code_flags
@run_flags
def analyze(paths: tuple[Path, ...], **flags: Any) -> int:
    """Measure how training went, from its logs.

    A PATH is a CSV file with the columns frame and total_reward, an SLM Lab or RL Zoo folder, a farm run over
    checkpoints, or a tree of any of these.

    \b
    Examples:
      farm analyze logs
      farm analyze data/ppo_cartpole --baseline 22 --zip
    """

    def prepare(session: Any) -> Any:
        from farm.jobs.analyze.job import Analysis
        from farm.jobs.analyze.report import require_room
        from farm.rollout.settings import Settings

        if flags["out"]:
            require_room(flags["out"])
        shared = {name: flags[name] for name in ("episodes", "seed", "imports", "ship")}
        return Analysis.of_logs(
            paths,
            Settings(env_args=dict(flags["env_args"]), **shared),
            session,
            mode=flags["mode"],
            envs=flags["envs"],
            given=flags["baselines"],
            archive=flags["archive"],
        )

    return begin(flags, prepare, EPISODE_MODULES)
