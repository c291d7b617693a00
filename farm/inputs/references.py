"""Python objects named in text, as `module:name`."""

import importlib
import re
from types import ModuleType
from typing import Any

from farm.errors import BadInput, did_you_mean

_REFERENCE = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


def is_reference(text: str) -> bool:
    return _REFERENCE.fullmatch(text) is not None


def import_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except BadInput:
        raise
    except ModuleNotFoundError as error:
        if name.endswith(".py"):
            raise BadInput(f"Cannot import {name!r}. Name the module without .py: {name[:-3]}") from error
        raise BadInput(
            f"Cannot import {name!r}: {error}. Install it, or run farm from the folder that holds it."
        ) from error
    except Exception as error:
        raise BadInput(
            f"Importing {name!r} raised {type(error).__name__}: {error}. Fix it, then try again."
        ) from error


def resolve_reference(text: str) -> Any:
    """The object that `module:name` names. The Zoo's `module.name` is taken too."""
    module, _, path = text.partition(":") if ":" in text else text.rpartition(".")
    if not module or not path:
        raise BadInput(f"{text!r} names no Python object. Write it as module:name.")
    found: Any = import_module(module)
    for name in path.split("."):
        if not hasattr(found, name):
            raise BadInput(f"{text!r}: {module} has no {name!r}.{did_you_mean(name, dir(found))}")
        found = getattr(found, name)
    return found
