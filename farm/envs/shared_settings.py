"""Settings that live on the user's classes and modules. A pickle names those, and so would lose a change."""

import importlib
import pickle
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from farm.inputs.user_code import is_installed

_MOST_ENTRIES = 100

Setting = tuple[str, str, str, Any]
"""A module, the name of a class in it or else nothing, an attribute, and its value."""


def settings_of(kinds: Iterable[type]) -> list[Setting]:
    """The public numbers, texts and small dicts of them, of the user's own classes and their modules."""
    own = {base for kind in kinds for base in kind.__mro__ if _is_imported_own(base)}
    settings: list[Setting] = []
    for module in sorted({kind.__module__ for kind in own}):
        settings += [(module, "", *entry) for entry in _plain_attributes(sys.modules[module])]
    for kind in sorted(own, key=lambda each: (each.__module__, each.__name__)):
        settings += [(kind.__module__, kind.__name__, *entry) for entry in _plain_attributes(kind)]
    return settings


class WithSettings:
    """Unpickles as the pickle within, once the settings are those of the caller's process."""

    def __init__(self, settings: list[Setting], pickled: bytes) -> None:
        self._arguments = settings, pickled

    def __reduce__(self) -> tuple[Any, ...]:
        return load_with_settings, self._arguments


def load_with_settings(settings: list[Setting], pickled: bytes) -> Any:
    """Stored runs name this function."""
    for module, kind, name, value in settings:
        holder = importlib.import_module(module)
        if kind:
            holder = getattr(holder, kind)
        present = vars(holder).get(name)
        if isinstance(present, dict) and isinstance(value, dict):
            present.update(value)  # Other modules may hold the same dict.
        elif present != value:
            setattr(holder, name, value)
    return pickle.loads(pickled)


def _is_imported_own(kind: type) -> bool:
    """A class of the script itself, or of a function, is pickled whole."""
    module = sys.modules.get(kind.__module__)
    file = getattr(module, "__file__", None)
    if not file or kind.__module__.partition(".")[0] in ("__main__", "__mp_main__", "farm"):
        return False
    return getattr(module, kind.__name__, None) is kind and not is_installed(Path(file))


def _plain_attributes(holder: Any) -> Iterator[tuple[str, Any]]:
    for name, value in vars(holder).items():
        is_table = type(value) is dict and len(value) <= _MOST_ENTRIES
        is_plain = all(map(_is_scalar, [*value, *value.values()] if is_table else [value]))
        if is_plain and not name.startswith("_"):
            yield name, value


def _is_scalar(value: Any) -> bool:
    return type(value) in (bool, int, float, str) or type(value).__name__ in ("float32", "float64", "int64")
