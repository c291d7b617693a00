from typing import Any

import click

from farm.cli.evaluation_flags import EPISODE_MODULES
from farm.cli.farm_flags import code_flags, run_flags, seed_flag
from farm.cli.running import begin
from farm.cli.values import WHOLE
from farm.policies import demo


@click.command("demo")
@click.option("--episodes", type=WHOLE, default=10_000, show_default=True, help="How many episodes to run.")
@seed_flag
@code_flags
@run_flags
def command(episodes: int, seed: int, **flags: Any) -> int:
    """Evaluate the bundled PPO agent on Acrobot.

    Other commands take the same policy by the name `demo`, as in `farm eval demo --env Acrobot-v1`.

    \b
    Example:
      farm demo --episodes 1e6
    """

    def prepare(session: Any) -> Any:
        from farm.jobs.evaluate import Evaluation
        from farm.rollout.settings import Settings

        settings = Settings(
            env=demo.ENV, episodes=episodes, seed=seed, imports=flags["imports"], ship=flags["ship"]
        )
        return Evaluation.of([str(demo.FILE)], settings, session)

    return begin(flags, prepare, EPISODE_MODULES)
