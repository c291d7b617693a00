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

    A POLICY is a saved model (SB3, ONNX, TorchScript, torch.export or CleanRL), a folder of them such as RL
    Zoo writes, or the module:name of your own function, class or object. `random` takes random actions, and
    `demo` is the bundled Acrobot policy.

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
