"""The commands that look for where a policy breaks, and at what happened there."""

from pathlib import Path
from typing import Any

import click

from farm.cli.config import stacked
from farm.cli.evaluation_flags import (
    EPISODE_MODULES,
    evaluation_flags,
    policies_argument,
    read_options,
    read_settings,
)
from farm.cli.farm_flags import run_flags
from farm.cli.running import begin
from farm.cli.values import FILE, FOLDER, TEXT, WHOLE, flags_of
from farm.jobs.sweep.settings import SweepSettings


@click.command("sweep")
@policies_argument
@stacked(*flags_of(SweepSettings, "sweep"))
@evaluation_flags
@run_flags
def sweep(policies: tuple[str, ...], **flags: Any) -> int:
    """Score policies under many conditions, on the same seeds.

    A NAME is arg.KEY, attr.PATH, option.KEY, obs-noise, action-noise, obs-delay, action-delay, mujoco.push,
    or a factor: mujoco.mass, mujoco.friction, mujoco.gain or mujoco.damping. Each combination of values is
    a cell, and --episodes is the number for each cell.

    \b
    Examples:
      farm sweep logs/ppo/Pendulum-v1_1 --vary attr.g=5:15:11 --vary obs-delay=0,1,2
      farm sweep logs/ppo/CartPole-v1_1 --vary obs-noise=0:1 --breaking-point 475
    """
    settings = read_settings(flags)
    asked = SweepSettings(**read_options(SweepSettings, flags))
    cells = asked.cells()

    def prepare(session: Any) -> Any:
        from farm.jobs.sweep.job import Sweep

        return Sweep.of(policies, settings, session, cells=cells, breaking_point=asked.breaking_point)

    return begin(flags, prepare, EPISODE_MODULES)


@click.command("record")
@click.argument("folder", metavar="DIR", type=FOLDER)
@click.option(
    "--to",
    type=FILE,
    metavar="PATH",
    help="Where to save the steps: a .npz or .csv file, or a Minari dataset's folder, STORE/NAME-v0.",
)
@click.option(
    "--worst",
    type=WHOLE,
    help="Record only this many of each policy's worst episodes. [default: all episodes]",
)
@click.option("--best", type=WHOLE, help="Record only this many of each policy's best episodes.")
@click.option(
    "--episode",
    "episodes",
    type=WHOLE,
    metavar="I",
    multiple=True,
    help="Record the episode with this number. Can be repeated.",
)
@click.option("--policy", type=TEXT, metavar="NAME", help="Record only this policy's episodes.")
@click.option("--cell", type=WHOLE, help="Record only this cell of a sweep. 0 is the unchanged environment.")
@click.option("--videos", type=FOLDER, metavar="FOLDER", help="Also save an .mp4 of each episode there.")
@run_flags
def record(folder: Path, to: Path | None, videos: Path | None, **flags: Any) -> int:
    """Play a run's episodes again, and save every step.

    DIR is a run folder. Each episode is checked against its stored result. One that differs is not saved,
    and the exit status is then 1.

    \b
    Examples:
      farm record runs/first --to datasets/acrobot-v0
      farm record runs/first --worst 5 --to worst.npz --videos worst
    """
    from farm.jobs.job import load_job
    from farm.jobs.record.choice import Choice
    from farm.jobs.record.job import Recording
    from farm.jobs.resuming import enter_run
    from farm.store.folder import RunFolder

    choice = Choice(**{name: flags[name] for name in ("worst", "best", "episodes", "policy", "cell")})
    with RunFolder.open(folder) as run:
        source = load_job(run)
        job = Recording.of(source, run, choice, to, videos)
    flags["out"] = flags["out"] and flags["out"].absolute()
    return begin(flags, lambda session: job, job.preload, before=lambda: enter_run(source, run))
