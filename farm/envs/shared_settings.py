"""Settings that live on the user's classes and modules. A pickle names those, and so would lose a change."""

import argparse
import dataclasses
import importlib
import io
import pickle
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, ClassVar

import cloudpickle

from farm.inputs.user_code import is_installed

_MOST_ENTRIES = 100
_NAMED = (type, FunctionType, ModuleType)

Setting = tuple[str, str, str, Any]
"""A module, the name of a class or object in it or else nothing, an attribute, and its value."""


def _settings_of(named: Iterable[Any]) -> list[Setting]:
    """The public plain values of the user's own modules that these classes, functions and modules lead to,
    and of the classes and objects of settings that those modules hold."""
    settings: list[Setting] = []
    for name, module in sorted(_modules_behind(named).items()):
        settings += [(name, "", *entry) for entry in _plain_attributes(module)]
        for key, holder in vars(module).items():
            if not key.startswith("_") and _holds_settings(holder, name):
                settings += [(name, key, *entry) for entry in _plain_attributes(holder)]
    return settings


def with_settings(make: Any) -> Any:
    """What to pickle in place of a function or class that makes an environment."""
    try:
        pickled, settings = SettingsPickler.pickle(make)
    except Exception:
        return make  # Saving it gives the message.
    return WithSettings(settings, pickled) if settings else make


class SettingsPickler(cloudpickle.Pickler):
    """Also finds the settings behind what the pickle names."""

    followed: ClassVar[tuple[type, ...]] = _NAMED
    """The kinds of object whose modules are searched."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._named: list[Any] = []

    @classmethod
    def pickle(cls, thing: Any) -> tuple[bytes, list[Setting]]:
        file = io.BytesIO()
        writer = cls(file)
        writer.dump(thing)
        return file.getvalue(), _settings_of(writer._named)

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, self.followed):
            self._named.append(thing)
        return super().reducer_override(thing)


class WithSettings:
    """Unpickles as the pickle within, once the settings are those of the caller's process."""

    def __init__(self, settings: list[Setting], pickled: bytes) -> None:
        self._arguments = settings, pickled

    def __reduce__(self) -> tuple[Any, ...]:
        return load_with_settings, self._arguments


def load_with_settings(settings: list[Setting], pickled: bytes) -> Any:
    """Stored runs name this function."""
    for module, kind, name, value in settings:
        holder: Any = importlib.import_module(module)
        if kind:
            holder = getattr(holder, kind, None)
        if holder is None:
            continue
        present = vars(holder).get(name)
        if isinstance(present, dict) and isinstance(value, dict):
            present.update(value)  # Other modules may hold the same dict.
        elif isinstance(present, list) and isinstance(value, list):
            present[:] = value
        elif type(present) is not type(value) or present != value:
            # A frozen dataclass that the caller replaced cannot be assigned to in the usual way.
            (setattr if isinstance(holder, type) else object.__setattr__)(holder, name, value)
    return pickle.loads(pickled)


def _modules_behind(named: Iterable[Any]) -> dict[str, ModuleType]:
    """Only those that a worker imports anyway, as it loads the pickle."""
    found: dict[str, ModuleType] = {}
    waiting = list(named)
    while waiting:
        thing = waiting.pop()
        if isinstance(thing, type):
            waiting += thing.__bases__
        module = _own_module_of(thing)
        if module and module.__name__ not in found:
            found[module.__name__] = module
            waiting += [value for value in vars(module).values() if isinstance(value, _NAMED)]
    return found


def _own_module_of(thing: Any) -> ModuleType | None:
    """None for what is installed, and for what is pickled whole, as a lambda or a class of the script is."""
    module = thing if isinstance(thing, ModuleType) else sys.modules.get(thing.__module__)
    file = module and vars(module).get("__file__")
    if not (module and file) or module.__name__.partition(".")[0] in ("__main__", "__mp_main__", "farm"):
        return None
    is_by_name = module is thing or vars(module).get(thing.__name__) is thing
    return module if is_by_name and not is_installed(Path(file)) else None


def _holds_settings(holder: Any, module: str) -> bool:
    if isinstance(holder, type):
        return holder.__module__ == module
    is_record = dataclasses.is_dataclass(holder) or isinstance(holder, SimpleNamespace | argparse.Namespace)
    return is_record and hasattr(holder, "__dict__")


def _plain_attributes(holder: Any) -> Iterator[tuple[str, Any]]:
    for name, value in vars(holder).items():
        entries = [value]
        if type(value) in (dict, list, tuple) and len(value) <= _MOST_ENTRIES:
            entries = [*value, *value.values()] if type(value) is dict else list(value)
        if all(map(_is_scalar, entries)) and not name.startswith("_"):
            yield name, value


def _is_scalar(value: Any) -> bool:
    return type(value) in (bool, int, float, str) or type(value).__name__ in ("float32", "float64", "int64")
