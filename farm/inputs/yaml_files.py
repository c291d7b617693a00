"""Settings as YAML or JSON: files, their sections and single values, read with no code run."""

import ast
import contextlib
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from farm.errors import BadInput, did_you_mean
from farm.inputs.text import read_text

MOST_DEPTH = 50
MOST_VALUES = 200_000
_Struct = TypeVar("_Struct", bound=msgspec.Struct)
_WORDS = {"true": True, "false": False, "none": None, "null": None}


class Loader(yaml.SafeLoader):
    """Reads `1e6` as a number and `010` as ten, and refuses a key given twice. Subclass it to add tags."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value!r} is given twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_integer(self, node: yaml.ScalarNode) -> int | str:
        # YAML 1.1 reads 010 as octal and 10:30 as base 60, which nobody who types them means.
        if ":" in node.value:
            return str(node.value)
        digits = node.value.replace("_", "")
        return int(digits) if digits.lstrip("+-").isdigit() else self.construct_yaml_int(node)


Loader.add_constructor("tag:yaml.org,2002:int", Loader.construct_integer)
Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def read_yaml(path: Path, loader: type[Loader] = Loader) -> Any:
    return parse_yaml(read_text(path), str(path), loader)


def parse_yaml(text: str, source: str, loader: type[Loader] = Loader) -> Any:
    try:
        _check_size(text, source)
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else "Correct the YAML there."
        raise BadInput(f"{source}{line}: {error.problem}. {hint}") from error
    except BadInput:
        raise
    except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise BadInput(f"{source} is not valid YAML: {error}") from error


def _check_size(text: str, source: str) -> None:
    """Counts values as if aliases were written out, since a few lines of them can stand for billions."""
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    values = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            sizes[event.anchor] = MOST_VALUES
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MOST_DEPTH or values > MOST_VALUES:
            raise BadInput(
                f"{source} is over the limit of {MOST_DEPTH} levels or {MOST_VALUES:,} values. "
                "Is it the right file?"
            )


def section_of(settings: Mapping[str, Any], name: str, source: str) -> dict[str, Any]:
    """Empty if it is missing."""
    section = settings.get(name)
    if not isinstance(section, Mapping | None):
        raise BadInput(f"{source}: {name} must hold `key: value` lines, not {section!r}.")
    return {str(key): value for key, value in (section or {}).items()}


def convert_section(section: Mapping[str, Any], struct: type[_Struct], where: str) -> _Struct:
    """A number may be quoted, `10.0` is a whole number, and `1` is true."""
    try:
        return msgspec.convert(section, struct, strict=False)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        if unknown := re.search(r"unknown field `(.*)`", problem):
            fields = struct.__struct_fields__
            hint = did_you_mean(unknown[1], fields) or f" The keys are {', '.join(fields)}."
            raise BadInput(f"{where}: {unknown[1]!r} is not a key here.{hint}") from error
        key = re.split(r"[`.\[]", place)[0]
        subject = f"{key} cannot be {str(section[key])[:80]}. " if key in section else ""
        raise BadInput(f"{where}: {subject}{problem.replace('`', '')}. Correct it there.") from error


def parse_literal(text: str) -> Any:
    """A number, truth value, list or mapping as Python or YAML writes it. Anything else is text."""
    stripped = text.strip()
    if stripped.lower() in _WORDS:
        return _WORDS[stripped.lower()]
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        json.dumps(value := ast.literal_eval(stripped), allow_nan=False)  # `1j` and `...` stay text.
        return _with_lists(value)
    if stripped.startswith(("[", "{")):
        with contextlib.suppress(BadInput):
            return parse_yaml(stripped, "the value")
    return text


def _with_lists(value: Any) -> Any:
    """In place of tuples, as it will be when the run is read back."""
    if isinstance(value, dict):
        return {key: _with_lists(each) for key, each in value.items()}
    return list(map(_with_lists, value)) if isinstance(value, list | tuple) else value


def require_plain(value: Any, where: str) -> None:
    """Refuses what would not come back unchanged from a run folder's JSON."""
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            require_plain(item, where)
    elif not (
        value is None or isinstance(value, int | str) or (type(value) is float and math.isfinite(value))
    ):
        raise BadInput(
            f"{where} holds {value!r:.80}, but farm keeps only finite numbers, text, lists and mappings with "
            "text keys. Write it so, or remove it and build the environment with --env module:callable."
        )
