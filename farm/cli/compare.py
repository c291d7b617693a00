"""The commands that judge policies and training runs against each other."""

from pathlib import Path
from typing import Any

import click

from farm.cli.evaluation_flags import (
    EPISODE_MODULES,
    episodes_mean,
    evaluation_flags,
    policies_argument,
    ranking_flags,
    read_settings,
    seed_is_given,
)
from farm.cli.farm_flags import code_flags, run_flags, seed_flag
from farm.cli.running import begin
from farm.cli.values import FILE, POLICY, REAL, SETTING, TEXT, WHOLE, OneOf


@episodes_mean(
    "Episodes for each policy, or with --pick for each chosen checkpoint. With --race or --precision, this "
    "is the limit. [default: 1000]"
)
@click.command("compare")
@policies_argument
@click.option(
    "--race",
    is_flag=True,
    help="Stop evaluating policies that fall behind, then score the best on fresh seeds.",
)
@click.option(
    "--pick",
    type=OneOf("best"),
    help="Choose each training run's best checkpoint, then compare those on fresh seeds.",
)
@click.option(
    "--pick-episodes",
    type=WHOLE,
    help="Episodes on which --pick judges each checkpoint. [default: --episodes]",
)
@evaluation_flags
@run_flags
def compare(
    policies: tuple[str, ...], race: bool, pick: str | None, pick_episodes: int | None, **flags: Any
) -> int:
    """Rank policies on the same episodes.

    A POLICY is as for `farm eval`, or the folder of a finished run, whose stored episodes are reused. The
    folder of one training run, given alone, stands for all its checkpoints. Folders that each hold several
    training runs are also compared as methods.

    \b
    Examples:
      farm compare checkpoints --env LunarLander-v3 --race
      farm compare logs/ppo logs/a2c
      farm compare experiments --env my_env:Reach --score is_success --pick best
      farm compare runs/before runs/after
    """
    settings = read_settings(flags)

    def prepare(session: Any) -> Any:
        from farm.jobs.compare.job import Comparison
        from farm.jobs.episodes.entrants import Entrants

        return Comparison.between(
            Entrants(policies, settings, seed_is_given()), race, session, pick, pick_episodes
        )

    return begin(flags, prepare, EPISODE_MODULES)


@episodes_mean("The most episodes that each policy plays. [default: 10000, or those of the stored run]")
@click.command("check")
@click.argument("policy", metavar="POLICY", type=POLICY)
@click.option(
    "--against",
    type=POLICY,
    metavar="POLICY_OR_RUN",
    help="The old policy to compare with, or the folder of its finished run.",
)
@click.option(
    "--tolerance",
    type=REAL,
    help="How much worse than the old policy's mean the new one may be, in the score's units.",
)
@click.option(
    "--at-least", type=REAL, help="In place of --against, the value that the mean score must reach."
)
@evaluation_flags
@run_flags
def check(policy: str, **flags: Any) -> int:
    """Pass or fail a policy, as a gate for builds.

    It plays only as many episodes as the verdict needs. The exit status is 0 if the policy is shown to pass,
    and 3 if it fails or the check stays undecided.

    \b
    Examples:
      farm check new.zip --against old.zip --tolerance 10 --env LunarLander-v3
      farm check new.zip --against runs/released --tolerance 10
      farm check new.zip --score is_success --at-least 0.9 --env my_env:Reach
    """
    settings = read_settings(flags)
    bar = {name: flags[name] for name in ("against", "tolerance", "at_least")}

    def prepare(session: Any) -> Any:
        from farm.jobs.check import Check

        return Check.of(policy, settings, session, **bar, seed_is_given=seed_is_given())

    return begin(flags, prepare, EPISODE_MODULES)


@click.command("analyze")
@click.argument("paths", metavar="PATH...", type=FILE, nargs=-1)
@click.option(
    "--baseline",
    "baselines",
    type=TEXT,
    metavar="[ENV=]RETURN",
    multiple=True,
    help="The baseline: the mean return of random actions. Can be repeated. [default: measured]",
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
    help="The environment on which to measure the baseline, if the logs name no environment or a retired "
    "one. Can be repeated.",
)
@click.option(
    "--env-arg",
    "env_args",
    type=SETTING,
    multiple=True,
    help="An argument for that environment's constructor. Can be repeated.",
)
@click.option(
    "--episodes",
    type=WHOLE,
    help="Episodes of random actions for each baseline. [default: 100; 10000 for classic control]",
)
@ranking_flags
@seed_flag
@code_flags
@run_flags
def analyze(paths: tuple[Path, ...], **flags: Any) -> int:
    """Measure how training went, from its logs.

    A PATH is a CSV file with the columns frame and total_reward, an SLM Lab, SB3 or RL Zoo folder, a folder
    of TensorBoard's event files, a farm run over checkpoints, or a tree of any of these. As in SLM Lab, the
    output calls one training run a session, and the sessions of one configuration a trial.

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
        shared = {
            name: flags[name]
            for name in ("episodes", "seed", "imports", "ship", "score", "minimize", "labels")
        }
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
