"""The flags that say how policies are evaluated."""

import dataclasses
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from farm.cli.config import stacked
from farm.cli.farm_flags import code_flags, seed_flag
from farm.cli.values import FILE_OR_NONE, POLICY, REAL, SETTING, TEXT, TEXT_OR_MAPPING, WHOLE, OneOf
from farm.errors import BadInput

if TYPE_CHECKING:
    from farm.rollout.settings import Settings

EPISODE_MODULES = ("farm.rollout.runner",)

policies_argument = click.argument("policies", metavar="POLICY...", type=POLICY, nargs=-1)

environment_flags = stacked(
    click.option(
        "--env",
        type=TEXT,
        metavar="ID",
        help="A Gymnasium id or module:callable. [default: the Zoo folder's]",
    ),
    click.option(
        "--env-arg", "env_args", type=SETTING, multiple=True, help="An argument of the environment. Repeats."
    ),
    click.option(
        "--normalize", type=FILE_OR_NONE, help="The VecNormalize statistics, or none to do without."
    ),
    click.option(
        "--wrapper",
        "wrappers",
        type=TEXT_OR_MAPPING,
        metavar="MODULE:NAME",
        multiple=True,
        help="Wrap the environment, innermost first. Repeats.",
    ),
    click.option("--frame-stack", type=WHOLE, help="Stack this many observations."),
    click.option(
        "--max-steps",
        type=WHOLE,
        help="Cut episodes at this length. [default: the environment's limit, else 100000]",
    ),
    click.option(
        "--episode-timeout", type=REAL, metavar="SECONDS", help="Fail an episode whose steps take longer."
    ),
    click.option(
        "--engine",
        type=OneOf("auto", "gymnasium", "envpool"),
        default="auto",
        help="What simulates the environment. [default: auto]",
    ),
    click.option(
        "--seed-globals",
        is_flag=True,
        help="Seed the global random, NumPy and torch generators for each episode.",
    ),
    click.option("--fresh-envs", is_flag=True, help="Make the environment anew for each episode."),
)

evaluation_flags = stacked(
    environment_flags,
    click.option(
        "--episodes", type=WHOLE, help="For each policy; with --precision, the most. [default: 1000]"
    ),
    seed_flag,
    click.option(
        "--deterministic",
        is_flag=True,
        default=None,
        help="Take the likeliest action. [default, except for Atari and MiniGrid]",
    ),
    click.option("--stochastic", is_flag=True, default=None, help="Sample actions."),
    click.option(
        "--precision", type=REAL, metavar="HALF_WIDTH", help="Run until the 95% interval is this narrow."
    ),
    click.option(
        "--checkpoints", type=OneOf("final", "best", "all"), help="Which models of a folder to take."
    ),
    click.option(
        "--metric",
        "metrics",
        type=TEXT,
        metavar="KEY",
        multiple=True,
        help="Record this number from the final info, or with sum:KEY its sum over steps. Repeats.",
    ),
    click.option(
        "--by",
        type=TEXT,
        metavar="KEY",
        multiple=True,
        help="Give scores for each value of this info key. Repeats.",
    ),
    click.option("--failed-return", type=REAL, help="Score failed episodes so, instead of leaving them out."),
    click.option("--num-envs", type=WHOLE, help="Slots of an agent with batched_step. [default: 4]"),
    code_flags,
)


def read_settings(flags: dict[str, Any]) -> "Settings":
    from farm.inputs.wrappers import parse_wrapper
    from farm.rollout.settings import Settings

    values: dict[str, Any] = flags | {
        "env_args": _env_args(flags["env_args"]),
        "wrappers": [parse_wrapper(wrapper) for wrapper in flags["wrappers"]],
        "deterministic": _deterministic(flags),
    }
    return Settings(
        **{each.name: values[each.name] for each in dataclasses.fields(Settings) if each.name in values}
    )


def _env_args(given: list[tuple[str, Any]]) -> dict[str, Any]:
    """A flag replaces the config file's value for its own key alone."""
    from_file = (click.get_current_context().default_map or {}).get("env_args", [])
    return dict([*(SETTING.convert(each, None, None) for each in from_file), *given])


def _deterministic(flags: dict[str, Any]) -> bool | None:
    source = click.get_current_context().get_parameter_source
    said = {
        name: flags[name] == (name == "deterministic")
        for name in ("deterministic", "stochastic")
        if flags.get(name) is not None
    }
    typed = {name: value for name, value in said.items() if source(name) is ParameterSource.COMMANDLINE}
    answers = set((typed or said).values())
    if len(answers) > 1:
        raise BadInput("--deterministic and --stochastic contradict each other. Give one.")
    return answers.pop() if answers else None
