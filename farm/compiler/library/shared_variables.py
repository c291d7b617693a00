"""Variables of modules, classes and live closures, such as a counter of ids.

They are constants unless an episode sets one. Each episode then has its own, which starts from the present
value. That gives Python's rows wherever Python's own do not depend on earlier episodes.
"""

from collections.abc import Callable
from typing import Any

from farm.compiler import memory
from farm.compiler.flow import Flow
from farm.compiler.heap import Record
from farm.compiler.values import Value


def read(cx: Flow, owner: Any, name: str, present: Callable[[], Any]) -> Value:
    """The owner is a module's dict, a class or a cell."""
    if (id(owner), name) not in cx.known.written_globals:
        return cx.heap.describe(present())
    return memory.get_field(cx, _holder(cx, owner, name, present), name)


def write(cx: Flow, owner: Any, name: str, present: Callable[[], Any], value: Value) -> None:
    """The variable must be there already."""
    holder = _holder(cx, owner, name, present)
    cx.decide(cx.known.written_globals, (id(owner), name))
    memory.set_field(cx, holder, name, value)


def _holder(cx: Flow, owner: Any, name: str, present: Callable[[], Any]) -> Value:
    if (key := (id(owner), name)) not in cx.known.constants:
        cx.known.constants[key] = Record({name: present()})
    return cx.heap.describe(cx.known.constants[key])
