"""The kinds of value that flags take. Each also takes the form that it has in a config file."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from farm.errors import BadInput
from farm.inputs.numbers import real_number, whole_number
from farm.inputs.options import options_of
from farm.inputs.references import is_reference
from farm.policies.demo import is_demo


def label(param: click.Parameter | None) -> str:
    """What a message calls a flag or an argument."""
    if isinstance(param, click.Option):
        return param.opts[0]
    return param.human_readable_name if param else "It"


class Value(click.ParamType):
    def __init__(self, name: str, parse: Callable[[Any, str], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return self._parse(value, label(param))


class PathValue(Value):
    """In a config file it is relative to that file, unless it is one of the `words`."""

    def __init__(
        self, name: str, parse: Callable[[Any, str], Any], is_word: Callable[[str], bool] | None = None
    ):
        super().__init__(name, parse)
        self._is_word = is_word

    def rebased(self, value: Any, folder: Path) -> Any:
        if not isinstance(value, str | int | float) or (self._is_word and self._is_word(str(value))):
            return value
        return str(folder / _path(value, self.name))

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return [CompletionItem(incomplete, type="file")]


class PolicyValue(PathValue):
    """A policy's path or name. In a config file, a `demo` beside that file comes before the bundled one."""

    def rebased(self, value: Any, folder: Path) -> Any:
        if is_demo(value, folder):
            return value
        return super().rebased(value, folder)


class Labels(PathValue):
    """`NAME=PATH`, or in a config file a mapping of those. The settings read them."""

    def rebased(self, value: Any, folder: Path) -> Any:
        from farm.inputs.labels import read_labels

        named: dict[str, list[str]] = {}
        for name, path in read_labels([value]):
            named.setdefault(name, []).append(POLICY.rebased(path, folder))
        return named


class OneOf(Value):
    """Words that help lists and the shell completes. The settings check them, for Python's callers too."""

    def __init__(self, *words: str) -> None:
        super().__init__("WORD", _text)
        self._words = words

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return "|".join(self._words)

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return [CompletionItem(word) for word in self._words if word.startswith(incomplete)]


def _text(value: Any, what: str) -> str:
    if isinstance(value, bool | list | Mapping) or not str(value).strip():
        raise BadInput(f"{what} must be one name or path, not {value!r}.")
    return str(value)


def _path(value: Any, what: str) -> Path:
    from farm.files import expand_home  # Here, to keep it out of `farm --help`.

    return expand_home(_text(value, what))


def _setting(value: Any, what: str) -> tuple[str, Any]:
    from farm.inputs.yaml_files import parse_literal

    if isinstance(value, tuple):
        return value
    key, equals, text = str(value).partition("=")
    if not equals or not key.strip():
        raise BadInput(f"{what} must be KEY=VALUE, such as g=9.81, not {value!r}.")
    return key.strip(), parse_literal(text)


def _text_or_mapping(value: Any, what: str) -> Any:
    """`name`, or on one line of YAML `{key: value}`."""
    from farm.inputs.yaml_files import parse_yaml

    if isinstance(value, Mapping):
        return value
    text = _text(value, what)
    return parse_yaml(text, what) if text.lstrip().startswith("{") else text


WHOLE = Value("N", whole_number)
REAL = Value("X", real_number)
TEXT = Value("TEXT", _text)
SETTING = Value("KEY=VALUE", _setting)
TEXT_OR_MAPPING = Value("TEXT", _text_or_mapping)
FILE = PathValue("FILE", _path)
FOLDER = PathValue("DIR", _path)
POLICY = PolicyValue("POLICY", _text, lambda text: text == "random" or is_reference(text))
FILE_OR_NONE = PathValue("FILE|none", _text, lambda text: text.lower() == "none")


_TYPES = {
    "whole": WHOLE,
    "real": REAL,
    "text": TEXT,
    "path": FILE,
    "settings": SETTING,
    "text or mapping": TEXT_OR_MAPPING,
    "statistics": FILE_OR_NONE,
    "label": Labels("NAME=PATH", lambda value, _: value),
}


def flags_of(declaring: Any, *groups: str, without: Sequence[str] = ()) -> list[Callable[[Any], Any]]:
    """The flags for the options of these groups that a dataclass declares."""
    flags = []
    for name, declared in options_of(declaring).items():
        if declared.group not in groups or name in without:
            continue
        details: dict[str, Any] = {"help": declared.help, "metavar": declared.metavar}
        if declared.kind == "switch":
            details["is_flag"] = True
        else:
            details["type"] = OneOf(*declared.words) if declared.words else _TYPES[declared.kind]
        if declared.repeats or declared.kind == "settings":
            details["multiple"] = True
        else:
            details["default"] = getattr(declaring, name)
        flags.append(click.option(declared.flag, name, **details))
    return flags
