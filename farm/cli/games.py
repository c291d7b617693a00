"""The commands for games of several agents."""

import re
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from farm.cli.config import config_key, stacked
from farm.cli.evaluation_flags import (
    SETTING_GROUPS,
    episodes_mean,
    policies_argument,
    read_options,
    read_settings,
    seed_is_given,
)
from farm.cli.farm_flags import code_flags, run_flags, seed_flag
from farm.cli.running import begin
from farm.cli.values import FOLDER, REAL, SETTING, TEXT, WHOLE, flags_of
from farm.jobs.tournament.settings import DEFAULT_GAMES, UNUSED, TournamentSettings
from farm.rollout.settings import Settings

_SECTIONS = ("game", "agents", "world", "choices", "train", "stages")
_AS_THEY_ARE = ("deviator", "checkpoint_model", "eval_games", "lr", "batch_size", "seed", "imports", "ship")


@episodes_mean(f"Games in each seating. [default: {DEFAULT_GAMES}]")
@click.command("tournament")
@policies_argument
@click.option(
    "--game",
    "--env",
    "env",
    type=TEXT,
    metavar="GAME",
    help="The game: a PettingZoo id, or the module:name of a function that makes it.",
)
@click.option(
    "--game-arg",
    "--env-arg",
    "game_args",
    type=SETTING,
    multiple=True,
    help="An argument for the game's constructor. Can be repeated.",
)
@stacked(*flags_of(TournamentSettings, "tournament"))
@stacked(*flags_of(Settings, *SETTING_GROUPS, without=("env", "env_args", *UNUSED)))
@run_flags
def tournament(policies: tuple[str, ...], game_args: tuple[tuple[str, Any], ...], **flags: Any) -> int:
    """Rate policies by playing each against every other.

    A POLICY is as for `farm eval`, or the folder of a finished tournament, whose games are used as they are.
    The folder of one training run stands for all its checkpoints. Each pair plays in every seating (who
    takes which side), and on the same seeds.

    \b
    Examples:
      farm tournament checkpoints --game classic/connect_four_v3 --stochastic --out runs/league
      farm tournament runs/league newest.zip
    """
    settings = read_settings(flags | {"env_args": game_args})
    asked = TournamentSettings(**read_options(TournamentSettings, flags))

    def prepare(session: Any) -> Any:
        from farm.jobs.tournament.job import Tournament

        return Tournament.of(policies, settings, session, asked, seed_is_given())

    return begin(flags, prepare, ["farm.games.loop"])


@click.command("selfplay")
@click.option(
    "--game",
    type=TEXT,
    metavar="GAME",
    help="The game: a PettingZoo id, or the module:name of a function that makes it. [default: the economy]",
)
@click.option(
    "--game-arg",
    "game_args",
    type=SETTING,
    multiple=True,
    help="An argument for the game's constructor. Can be repeated.",
)
@click.option(
    "--episodes",
    type=WHOLE,
    default=1000,
    show_default=True,
    help="Training updates. Each learns from one batch of games.",
)
@click.option(
    "--checkpoint-model",
    type=WHOLE,
    default=100,
    show_default=True,
    help="Save a checkpoint every so many updates.",
)
@config_key("agents")
@config_key("world")
@config_key("choices")
@config_key("train")
@config_key("stages")
@seed_flag
@code_flags
@run_flags
def selfplay(episodes: int, checkpoint_model: int, seed: int, **flags: Any) -> int:
    """Train every agent type of a game together.

    The checkpoints are saved in the run folder, which `farm best-response` can then test. A config file may
    also have a `train` section, and for the economy `agents`, `world`, `choices` and `stages`.

    \b
    Examples:
      farm selfplay --config configs/economy-small.yaml --out runs/small
      farm selfplay --game pettingzoo.classic.rps.rps:parallel_env --episodes 100
    """

    def prepare(session: Any) -> Any:
        from farm.inputs.user_code import shipped_files
        from farm.jobs.selfplay.job import SelfPlay, require_no_rollout

        if flags["out"]:
            require_no_rollout(flags["out"])
        sections = {name: flags[name] for name in _SECTIONS} | {"game_args": dict(flags["game_args"])}
        return SelfPlay.of(
            sections,
            session.helper,
            episodes=episodes,
            checkpoint_model=checkpoint_model,
            seed=seed,
            imports=flags["imports"],
            shipped=shipped_files(flags["ship"]),
        )

    return begin(flags, prepare)


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Click has no flag that takes any number of values, so `--ep-strs 0 latest` becomes two flags."""
        spelled: list[str] = []
        for word in args:
            if spelled[-2:-1] == ["--ep-strs"] and _is_tag(word):
                spelled.append("--ep-strs")
            spelled.append(word)
        return super().parse_args(ctx, spelled)


def _is_tag(word: str) -> bool:
    return (
        word.isdigit() or word == "latest" or not (word.startswith("-") or "/" in word or Path(word).is_dir())
    )


@click.command("best-response", cls=_Command)
@click.argument("dir", metavar="DIR", type=FOLDER)
@click.argument("updates", metavar="EPISODES", type=WHOLE, required=False)
@click.option("--episodes", type=WHOLE, hidden=True)
@click.option(
    "--agent-type",
    "agent_types",
    type=TEXT,
    metavar="TYPE",
    multiple=True,
    help="The agent type that learns. Can be repeated. [default: all, in turn]",
)
@click.option(
    "--ep-strs",
    type=TEXT,
    metavar="TAG...",
    multiple=True,
    help="The checkpoints to test, by the tags in their file names. [default: 0 latest]",
)
@click.option(
    "--deviator",
    type=TEXT,
    default="all",
    metavar="all|one|AGENT",
    help="Which agents of the type learn: all, the first, or this one. [default: all]",
)
@click.option(
    "--repeat-runs",
    type=WHOLE,
    default=1,
    show_default=True,
    help="Independent training runs for each agent type and checkpoint.",
)
@click.option(
    "--checkpoint-model",
    type=WHOLE,
    default=100,
    show_default=True,
    help="Save a checkpoint every so many updates.",
)
@click.option("--experiment-dir", is_flag=True, help="Test every subfolder of DIR as a rollout folder.")
@click.option(
    "--eval-games",
    type=WHOLE,
    help="Held-out games on which each best response is scored. [default: 10,000 steps' worth, at least 200]",
)
@click.option("--lr", type=REAL, help="The learning rate. [default: from hparams.yaml]")
@click.option("--batch-size", type=WHOLE, help="Games in each update. [default: from hparams.yaml]")
@seed_flag
@code_flags
@run_flags
def best_response(**flags: Any) -> int:
    """Find how much an agent type gains by deviating.

    DIR is a rollout folder, with hparams.yaml and saved_models/, such as `farm selfplay` writes. One agent
    type at a time trains on from its checkpoint for EPISODES updates, while the others stay frozen. Its gain
    on held-out games is a lower bound on exploitability.

    \b
    Examples:
      farm best-response runs/small 100
      farm best-response runs/small 300 --deviator one --ep-strs 0 500 latest
    """
    # --episodes is how config files and reports spell the total.
    typed = click.get_current_context().get_parameter_source("episodes") is ParameterSource.COMMANDLINE
    episodes = flags["episodes"] if typed or flags["updates"] is None else flags["updates"]
    if episodes is None:
        raise click.UsageError(
            "Give EPISODES, the number of updates, straight after DIR.", click.get_current_context()
        )

    def prepare(session: Any) -> Any:
        from farm.jobs.best_response.cases import BestResponseRequest
        from farm.jobs.best_response.job import BestResponse

        request = BestResponseRequest(
            folder=flags["dir"],
            episodes=episodes,
            experiment=flags["experiment_dir"],
            agent_types=flags["agent_types"] or BestResponseRequest.agent_types,
            tags=_words(flags["ep_strs"]) or BestResponseRequest.tags,
            repeats=flags["repeat_runs"],
            **{name: flags[name] for name in _AS_THEY_ARE},
        )
        return BestResponse.of(request, session.helper)

    return begin(flags, prepare, ["farm.jobs.best_response.runner"])


def _words(values: tuple[str, ...]) -> list[str]:
    return re.findall(r"[^\s,]+", " ".join(values))
