"""Flags that were typed twice. click would keep the last, and say nothing."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import click

from farm.cli.values import SETTING
from farm.errors import BadInput

_NAME_AN_INPUT = ("--env", "--game", "--normalize", "--config", "--loader", "--against", "--scenarios")
"""Two of these look like a request for both, where two numbers are a script's way to override a default."""


def check_repeats(command: click.Command, arguments: Sequence[str]) -> None:
    """Refuses a second input or a second value for one key, and warns of any other second value."""
    for option, values in _typed(command, arguments):
        flag = option.opts[0]
        if option.type is SETTING:
            require_unique_keys(values, flag)
        if option.multiple or len(set(values)) < 2:
            continue
        given = f"{flag} is given more than once ({', '.join(values)})"
        if flag in _NAME_AN_INPUT:
            raise BadInput(f"{given}, and a run takes one. Run the command once for each.")
        click.echo(f"Warning: {given}. The last is used.", err=True)


def require_unique_keys(settings: Iterable[Any], what: str) -> None:
    """Of `KEY=VALUE` texts."""
    values: dict[str, str] = {}
    for setting in settings:
        key, _, value = (part.strip() for part in str(setting).partition("="))
        if values.setdefault(key, value) != value:
            raise BadInput(f"{what} gives {key} twice ({values[key]}, {value}). Keep one.")


def _typed(command: click.Command, arguments: Sequence[str]) -> list[tuple[click.Option, list[str]]]:
    """Each option that takes a value, with all that were typed for it."""
    options = [each for each in command.params if isinstance(each, click.Option)]
    repeating: list[Any] = [copy.copy(each) for each in options]
    for each in repeating:
        each.multiple = not each.is_flag
    lenient = click.Command(command.name, params=repeating)
    context = click.Context(lenient, resilient_parsing=True, ignore_unknown_options=True)
    typed = lenient.make_parser(context).parse_args(list(arguments))[0]
    valued = (each for each in options if not each.is_flag and each.name in typed)
    return [(each, [str(value) for value in typed[str(each.name)]]) for each in valued]
