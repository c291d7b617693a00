"""`--config FILE`: YAML whose keys are the command's long flags."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from farm.cli.repeats import require_unique_keys
from farm.cli.values import FILE, SETTING, PathValue
from farm.errors import BadInput, did_you_mean

Decorator = Callable[[Any], Any]

CONFIG_FOLDER = "farm.config_folder"
"""The key in `ctx.meta` of the folder that holds the config file."""


def config_key(name: str) -> Decorator:
    """A setting too structured for a flag. The command gets it as the file has it, or None."""
    return click.option(f"--{name.replace('_', '-')}", name, hidden=True, type=click.UNPROCESSED)


def stacked(*decorators: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _load(ctx: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is None or ctx.resilient_parsing:
        return
    from farm.inputs.yaml_files import read_yaml

    given = read_yaml(path)
    if not isinstance(given, dict | None):
        raise BadInput(f"{path} must hold `key: value` lines, such as `episodes: 1000`.")
    known = _keys(ctx.command)
    defaults: dict[str, Any] = {}
    for key, value in (given or {}).items():
        param = known.get(spelled := str(key).strip().lstrip("-").replace("-", "_"))
        if param is None:
            hint = did_you_mean(spelled, known) or f" The keys are the flags of `{ctx.command_path} --help`."
            raise BadInput(f"{path} has an unknown key {key!r}.{hint}")
        if param.name in defaults:
            raise BadInput(f"{path} sets {key!r} twice, under two spellings. Keep one.")
        if value is not None:
            defaults[str(param.name)] = _as_flag_value(param, value, path)
    ctx.default_map = defaults
    ctx.meta[CONFIG_FOLDER] = path.parent
    # Modules that the file names may lie beside it.
    sys.path.append(str(path.parent.absolute()))


def _keys(command: click.Command) -> dict[str, click.Parameter]:
    """A flag that repeats also goes by its plural, which is its name in the code."""
    return {
        name.lstrip("-").replace("-", "_").lower(): param
        for param in command.params
        if param.expose_value
        for name in [*param.opts, *_other_names(param)]
    }


def _other_names(param: click.Parameter) -> list[str]:
    if param.nargs == -1:
        return [str(param.metavar).strip("[].")]
    return [str(param.name)] if param.multiple else []


def _as_flag_value(param: click.Parameter, value: Any, path: Path) -> Any:
    if param.type is click.UNPROCESSED:
        return value
    if getattr(param, "is_flag", False) and str(value).lower() not in ("true", "false"):
        raise BadInput(f"{path}: {param.opts[0].lstrip('-')} must be true or false, not {value!r}.")
    several = param.multiple or param.nargs == -1
    if param.type is SETTING and isinstance(value, Mapping):
        return [(str(key), each) for key, each in value.items()]
    values = value if several and isinstance(value, list) else [value]
    if param.type is SETTING:
        require_unique_keys(values, f"{path}: {param.opts[0].lstrip('-')}")
    if isinstance(param.type, PathValue):
        values = [param.type.rebased(each, path.parent) for each in values]
    return values if several else values[0]


config_option = click.option(
    "--config",
    type=FILE,
    is_eager=True,
    expose_value=False,
    callback=_load,
    help="A YAML file whose keys are these flags. The command line overrides it.",
)
