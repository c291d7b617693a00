"""The flags that say how policies are evaluated, made from the options that `Settings` declares."""

import dataclasses
from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

from farm.cli.config import stacked
from farm.cli.values import POLICY, SETTING, flags_of
from farm.inputs.options import options_of
from farm.rollout.settings import Settings

EPISODE_MODULES = ("farm.rollout.runner",)
SETTING_GROUPS = ("environment", "episodes", "ranking", "seed", "code")

policies_argument = click.argument("policies", metavar="POLICY...", type=POLICY, nargs=-1)
environment_flags = stacked(*flags_of(Settings, "environment"))
evaluation_flags = stacked(*flags_of(Settings, *SETTING_GROUPS))
ranking_flags = stacked(*flags_of(Settings, "ranking"))


def episodes_mean(text: str) -> Callable[[click.Command], click.Command]:
    """The help of `--episodes`, where it means something else. It goes above `click.command`."""

    def reword(command: click.Command) -> click.Command:
        (option,) = (each for each in command.params if each.name == "episodes")
        assert isinstance(option, click.Option)
        option.help = text
        return command

    return reword


def seed_is_given() -> bool:
    return click.get_current_context().get_parameter_source("seed") is not ParameterSource.DEFAULT


def read_options(declaring: Any, flags: dict[str, Any]) -> dict[str, Any]:
    """The fields of a dataclass, from a command's keyword arguments, which need not hold them all."""
    context = click.get_current_context()
    values = {each.name: flags[each.name] for each in dataclasses.fields(declaring) if each.name in flags}
    for name, declared in options_of(declaring).items():
        if declared.kind == "settings" and name in values:
            # A flag replaces the config file's value for its own key alone.
            from_file = [
                SETTING.convert(each, None, None) for each in (context.default_map or {}).get(name, [])
            ]
            values[name] = dict([*from_file, *values[name]])
    return values


def read_settings(flags: dict[str, Any]) -> Settings:
    """From a command's keyword arguments."""
    context = click.get_current_context()
    values = read_options(Settings, flags)
    modes = {"deterministic", "stochastic"}
    if typed := {name for name in modes if context.get_parameter_source(name) is ParameterSource.COMMANDLINE}:
        values |= dict.fromkeys(modes - typed)
    return Settings(**values)
