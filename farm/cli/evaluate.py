from typing import Any

import click

from farm.cli.evaluation_flags import EPISODE_MODULES, evaluation_flags, policies_argument, read_settings
from farm.cli.farm_flags import run_flags
from farm.cli.running import begin


@click.command("eval")
@policies_argument
@evaluation_flags
@run_flags
def command(policies: tuple[str, ...], **flags: Any) -> int:
    """Run episodes of saved policies and score them.

    A POLICY is an SB3 zip, an RL Zoo folder, a tree of them, `random`, or module:name for a class with
    batched_step.

    \b
    Examples:
      farm eval logs/ppo/CartPole-v1_1
      farm eval model.zip --env LunarLander-v3 --episodes 1e4
    """
    settings = read_settings(flags)

    def prepare(session: Any) -> Any:
        from farm.jobs.evaluate import Evaluation

        return Evaluation.of(policies, settings, session)

    return begin(flags, prepare, EPISODE_MODULES)
