"""The table of entries, and the few calls by which a model speaks to the compiler."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, NoReturn, TypeVar

from farm.compiler.flow import Flow
from farm.compiler.values import NONE, Const, Unsupported, Value

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Entry(NamedTuple):
    """What a call compiles to."""

    function: Callable[..., Any]
    is_emitter: bool
    splits: bool
    """Whether it is compiled once for each type that its arguments can have, and so never sees a union."""


ENTRIES: dict[Any, Entry] = {}
SUBROUTINES: set[Callable[..., Any]] = set()
FAMILIES: list[Callable[[Any], Entry | None]] = []
"""For callables that cannot be listed, such as all ufuncs."""


def emits(*targets: Any, splits: bool = True) -> Callable[[_Function], _Function]:
    """Registers `function(cx, *values)` for calls of the targets."""
    return _register(targets, is_emitter=True, splits=splits)


def models(*targets: Any, splits: bool = True) -> Callable[[_Function], _Function]:
    """Registers a plain function, to be inlined for calls of the targets and of itself."""
    return _register(targets, is_emitter=False, splits=splits)


def primitive(function: Callable[..., Value]) -> Callable[..., Any]:
    """An emitter that models call by its own name, without the `cx`."""
    return emits(function)(function)


def whole_primitive(function: Callable[..., Value]) -> Callable[..., Any]:
    """A `primitive` that takes unions as they are."""
    return emits(function, splits=False)(function)


def subroutine(function: _Function) -> _Function:
    """Marks a large model, to be compiled once for each kind of its arguments and not for each call."""
    SUBROUTINES.add(function)
    return function


def entry_for(function: Any) -> Entry | None:
    """The entry for a live callable."""
    if isinstance(function, Hashable) and function in ENTRIES:
        return ENTRIES[function]
    return next((entry for family in FAMILIES if (entry := family(function))), None)


def name_of(thing: Any) -> str:
    """As a user would write it."""
    module = (getattr(thing, "__module__", None) or "builtins").partition("._")[0]
    name = getattr(thing, "__qualname__", None) or getattr(thing, "__name__", type(thing).__name__)
    return name if module in ("builtins", "__main__") else f"{module.removeprefix('_')}.{name}"


def _register(targets: tuple[Any, ...], is_emitter: bool, splits: bool) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        for target in targets if is_emitter else (*targets, function):
            ENTRIES[target] = Entry(function, is_emitter, splits)
        return function

    return register


def refuse(reason: str) -> NoReturn:
    """In a model: bails out."""
    raise Unsupported(reason)


def require(condition: Any, reason: str, raises: type | None = None) -> None:
    """In a model: the real function `raises` unless the condition holds. With no class, it just bails out."""
    if not condition:
        raise (raises or Unsupported)(reason)


def is_constant(value: Any) -> bool:
    """In a model: whether the compiler knows this value."""
    return True


@emits(refuse)
def _refuse(cx: Flow, reason: Value) -> Value:
    cx.fail(reason.value)


@emits(require, splits=False)
def _require(cx: Flow, condition: Value, reason: Value, raises: Value = NONE) -> Value:
    holds = cx.call(bool, condition)
    cx.guard(holds.value if isinstance(holds, Const) else holds.code, reason.value, raises.value)
    return NONE


@emits(is_constant, splits=False)
def _is_constant(cx: Flow, value: Value) -> Value:
    return Const(isinstance(value, Const))
