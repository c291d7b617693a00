"""Environment wrappers as plain data."""

from collections.abc import Mapping
from typing import Any

import msgspec

from farm.errors import BadInput


class WrapperSpec(msgspec.Struct, frozen=True):
    reference: str
    """`module:name` of something that is called as `wrapper(env, **arguments)`."""
    arguments: dict[str, Any] = {}


def parse_wrapper(given: Any) -> WrapperSpec:
    """`module:name`, `{module:name: {argument: value}}`, or an importable class."""
    if isinstance(given, WrapperSpec):
        return given
    arguments = None
    if isinstance(given, Mapping) and len(given) == 1:
        ((given, arguments),) = given.items()
    if (
        callable(given)
        and getattr(given, "__module__", "__main__") != "__main__"
        and hasattr(given, "__qualname__")
    ):
        given = f"{given.__module__}:{given.__qualname__}"
    if not isinstance(given, str) or "<" in given or not isinstance(arguments, Mapping | None):
        raise BadInput(
            f"A wrapper is module:name, or {{module:name: {{argument: value}}}}, not {given!r:.80}. "
            "From Python, apply any other in the function that makes the environment."
        )
    module, _, name = given.rpartition(":" if ":" in given else ".")
    return WrapperSpec(f"{module}:{name}", dict(arguments or {}))
