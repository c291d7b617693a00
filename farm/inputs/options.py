"""An option, declared once on a field of a dataclass, for its flag, its config key and its Python keyword.

`farm --help` imports this and the dataclasses that use it, so they import nothing slow.
"""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, Literal

from farm.errors import BadInput, did_you_mean
from farm.inputs.numbers import real_number, whole_number

Kind = Literal[
    "whole", "real", "switch", "text", "path", "settings", "text or mapping", "statistics", "label"
]
"""`settings` is KEY=VALUE pairs, and `statistics` a VecNormalize file or none."""


@dataclasses.dataclass(frozen=True)
class Option:
    kind: Kind
    help: str
    flag: str = ""
    """If it is not the field's name with dashes."""
    metavar: str | None = None
    repeats: bool = False
    words: tuple[str, ...] = ()
    """Those that help lists and the shell completes."""
    limits: tuple[int, int] | None = None
    group: str = ""
    """Commands take their flags by group."""


def option(default: Any, kind: Kind, help: str, **details: Any) -> Any:
    """A field of a dataclass. The details are those of `Option`."""
    metadata = {"option": Option(kind, help, **details)}
    if kind == "settings":
        return dataclasses.field(default_factory=dict, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def options_of(declaring: Any) -> dict[str, Option]:
    """By field name, each with its flag."""
    declared = {each.name: each.metadata["option"] for each in dataclasses.fields(declaring) if each.metadata}
    return {
        name: dataclasses.replace(each, flag=each.flag or "--" + name.replace("_", "-"))
        for name, each in declared.items()
    }


def check_limits(values: Any) -> None:
    """Refuses an instance of such a dataclass if a number is out of its range."""
    for name, each in options_of(values).items():
        value = getattr(values, name)
        if each.limits and value is not None and not each.limits[0] <= value <= each.limits[1]:
            raise BadInput(f"{each.flag} must be from {each.limits[0]} to {each.limits[1]:,}, not {value:,}.")


def read_keywords(declaring: Any, given: Mapping[str, Any], function: str) -> dict[str, Any]:
    """The keywords of a Python call to `function`, checked and converted. None stands for one not given."""
    known = options_of(declaring)
    for name in given.keys() - known.keys():
        raise BadInput(f"{function} has no option {name!r}.{did_you_mean(name, known)}")
    values: dict[str, Any] = {}
    for name, value in given.items():
        if value is None:
            continue
        if known[name].repeats:
            listed = value if isinstance(value, list | tuple) else [value]
            values[name] = [_convert(each, known[name], name) for each in listed]
        else:
            values[name] = _convert(value, known[name], name)
    return values


def _convert(value: Any, declared: Option, name: str) -> Any:
    is_text = isinstance(value, str | os.PathLike)
    match declared.kind:
        case "whole":
            return whole_number(value, name)
        case "real":
            return real_number(value, name)
        case "switch" if value not in (True, False):
            raise BadInput(f"{name} must be True or False, not {value!r:.60}.")
        case "switch":
            return bool(value)
        case "settings" if not isinstance(value, Mapping):
            raise BadInput(f"{name} must be a mapping, such as {{'g': 9.81}}, not {value!r:.60}.")
        case "statistics" if not (is_text or hasattr(value, "norm_obs")):
            raise BadInput(f"{name} must be a VecNormalize, its file or 'none', not {value!r:.60}.")
        case "text" | "path" if not is_text:
            wanted = "a name or a list of names" if declared.repeats else "a name"
            raise BadInput(f"{name} must be {wanted}, not {value!r:.60}.")
    return os.fspath(value) if is_text else value
