"""Inlined calls: their variables, and the functions that they define."""

import ast
import builtins
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from farm.compiler.flow import Edge, Flow
from farm.compiler.library import shared_variables
from farm.compiler.source import Definition, Scope
from farm.compiler.values import UNBOUND, Opaque, Unsupported, Value


@dataclass(eq=False)
class Frame:
    """One inlined call or comprehension. Its variables are in the flow, under (frame, name)."""

    path: int
    scope: Scope
    function: types.FunctionType
    """The live function whose source holds this code."""
    parent: "Frame | None" = None
    first_argument: Value | None = None
    returns: list[Edge] = field(default_factory=list)
    loops: list[tuple[list[Edge], list[Edge]]] = field(default_factory=list)
    """The paths that break and that continue, for each loop around the present statement."""
    consumer: Callable[[Value], Any] | None = None
    """Compiles what is done with each item that a generator yields."""

    def __post_init__(self) -> None:
        package = self.function.__globals__.get("__name__", "")
        self.is_library = package.startswith(("farm.compiler.", "farm.envs.")) or package in (
            "random",
            "heapq",
            "bisect",
        )

    def enter(self, cx: Flow, values: Mapping[str, Value]) -> None:
        for name in self.scope.names:
            cx.variables[self, name] = values.get(name, UNBOUND)

    def owner(self, name: str) -> "Frame | None":
        """The frame that has this variable."""
        frame: Frame | None = self
        while frame and name not in frame.scope.names:
            frame = None if name in frame.scope.global_names else frame.parent
        return frame

    def read(self, cx: Flow, name: str) -> Value:
        if owner := self.owner(name):
            value = cx.resolve(cx.variables.get((owner, name), UNBOUND))
            return cx.without(value, UNBOUND.key, f"the variable {name} before it is set")
        return shared_variables.read(cx, self._live_owner(name), name, lambda: self.live_value(name))

    def write(self, cx: Flow, name: str, value: Value) -> None:
        if owner := self.owner(name):
            cx.guard((owner, name) in cx.variables, f"a write to {name} after its function has returned")
            cx.variables[owner, name] = value
        else:
            shared_variables.write(cx, self._live_owner(name), name, lambda: self.live_value(name), value)

    def live_value(self, name: str) -> Any:
        """Of a variable of the live function's closure, its module or the builtins."""
        owner = self._live_owner(name)
        if isinstance(owner, types.CellType):
            return owner.cell_contents
        for namespace in (owner, vars(builtins)):
            if name in namespace:
                return namespace[name]
        raise Unsupported(f"the name {name}, which is not defined")

    def _live_owner(self, name: str) -> Any:
        function = self.function
        if name in function.__code__.co_freevars and function.__closure__:
            return function.__closure__[function.__code__.co_freevars.index(name)]
        return function.__globals__

    def mangled(self, name: str) -> str:
        """As Python renames `__private` in a class."""
        owners = self.function.__code__.co_qualname.split(".<locals>.")
        classes = [owner.split(".")[-2] for owner in owners if "." in owner]
        if name.startswith("__") and not name.endswith("__") and classes:
            return f"_{classes[-1].lstrip('_')}{name}"
        return name


class Closure(Value):
    """A function that compiled code defines. It can be called for as long as its frame lasts."""

    cls = types.FunctionType

    def __init__(self, node: Definition, frame: Frame, defaults: dict[str, Value]) -> None:
        self.node, self.frame, self.defaults = node, frame, defaults
        self.key = (Closure, node, frame.path)

    def storable(self, cx: Any) -> Value:
        return Opaque(types.FunctionType, "a function that was defined in an episode and then kept")


def defaults_by_name(arguments: ast.arguments, positional: list[Any], keyword: list[Any]) -> dict[str, Any]:
    """Pairs each default with its parameter. In `keyword`, None stands for no default."""
    names = [each.arg for each in (*arguments.posonlyargs, *arguments.args)]
    defaults = dict(zip(names[len(names) - len(positional) :], positional, strict=True))
    pairs = zip(arguments.kwonlyargs, keyword, strict=True)
    return defaults | {each.arg: default for each, default in pairs if default is not None}
