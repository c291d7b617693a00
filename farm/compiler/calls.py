"""Calls. Each is folded, looked up in the library, or inlined from its source."""

import ast
import contextlib
import functools
import inspect
import types
import typing
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from farm.compiler.expressions import is_method
from farm.compiler.flow import Dead
from farm.compiler.frames import Closure, Frame, defaults_by_name
from farm.compiler.library import attributes, folding, interpreter_calls, iteration, objects, records
from farm.compiler.library.registry import SUBROUTINES, Entry, entry_for, name_of
from farm.compiler.source import Definition, Scope, definition_of, scope_of
from farm.compiler.statements import Statements
from farm.compiler.subroutines import call_subroutine
from farm.compiler.values import (
    UNBOUND,
    Const,
    Opaque,
    Ref,
    Scalar,
    Struct,
    Union,
    Unsupported,
    Value,
    tuple_of,
)

_NOT_INLINED = frozenset(
    [
        "numpy",
        "scipy",
        "torch",
        "jax",
        "pandas",
        "numba",
        "matplotlib",
        "pygame",
        "mujoco",
        "Box2D",
        "networkx",
    ]
)
"""Their Python is a thin layer over native code. A refusal names the user's call, not their insides."""
_MOST_RECURSIONS = 1
_LIBRARY_FACTOR = 10
"""The library recurses on types, which ends by itself."""

Keywords = dict[str, Value]


class FrontEnd(Statements):
    """Compiles one entry point."""

    _stack: tuple[Any, ...] = ()

    def call(self, function: Any, /, *arguments: Value, **keywords: Value) -> Value:
        if not isinstance(function, Value):
            return self._call_live(function, arguments, keywords)
        if isinstance(function, Const):
            return self._call_live(function.value, arguments, keywords)
        if is_method(function):
            return self.call(function.items[0], function.items[1], *arguments, **keywords)
        if isinstance(function, Union):
            return self.split(function, lambda one: self.call(one, *arguments, **keywords))
        if isinstance(function, Closure):
            outer = function.frame
            return self._inline(function.node, outer.function, outer, function.defaults, arguments, keywords)
        if isinstance(function, Opaque):
            raise Unsupported(function.what)
        return self.call(attributes.read(self, function, "__call__"), *arguments, **keywords)

    def iterate(self, iterable: Value, body: Callable[[Value], Any]) -> None:
        outer = {name: getattr(self, name, None) for name in ("frame", "handlers", "node", "place", "_stack")}

        def turn(item: Value) -> None:
            # The path goes on from the one that yields, so that each copy of the body has its own.
            with self.changed(**outer, path=self.path_to("turn")):
                body(item)

        iteration.iterate(self, iterable, turn)

    def _call_live(self, function: Any, arguments: Sequence[Value], keywords: Keywords) -> Value:
        entry = entry_for(function)
        if folded := folding.fold(self, function, arguments, keywords, has_entry=bool(entry)):
            return folded
        if entry and not entry.splits:
            return self._call_entry(function, entry, arguments, keywords)
        values = [*arguments, *keywords.values()]
        is_pure = interpreter_calls.can_call(function)
        if (entry or is_pure) and any(isinstance(value, Union) for value in values):
            return self.split_all(values, functools.partial(self._call_split, function, list(keywords)))
        if entry and (self.frame.is_library or not is_pure):
            return self._call_entry(function, entry, arguments, keywords)
        if entry:
            return self._call_entry_or_interpreter(function, entry, arguments, keywords)
        if is_pure and not isinstance(function, type):
            return interpreter_calls.call(self, function, arguments, keywords)
        return self._call_without_entry(function, arguments, keywords)

    def _call_entry_or_interpreter(
        self, function: Any, entry: Entry, arguments: Sequence[Value], keywords: Keywords
    ) -> Value:
        site = self.site((function, *(each.key for each in arguments)))
        if site in self.known.interpreted:
            return interpreter_calls.call(self, function, arguments, keywords)
        ends = self.attempt(lambda: self._call_entry(function, entry, arguments, keywords))
        if not ends:
            # In a block that nothing reaches, only to see whether it can be done.
            self.block = self.new_block()
            with contextlib.suppress(Unsupported, Dead), self.changed(handlers=()):
                interpreter_calls.call(self, function, arguments, keywords)
                self.decide(self.known.interpreted, site)
        return self.merge(ends)

    def _call_without_entry(self, function: Any, arguments: Sequence[Value], keywords: Keywords) -> Value:
        if hasattr(function, "cache_info"):
            if not all(isinstance(each, Const | Scalar) for each in arguments):
                raise Unsupported(f"{name_of(function)}, which has a cache whose keys are not plain numbers")
            return self.call(function.__wrapped__, *arguments, **keywords)
        if typing.is_typeddict(function):
            return self.call(dict, *arguments, **keywords)
        if isinstance(function, functools.partial):
            given = {name: self.heap.describe(value) for name, value in function.keywords.items()}
            first = map(self.heap.describe, function.args)
            return self.call(self.heap.describe(function.func), *first, *arguments, **(given | keywords))
        if hasattr(function, "dispatch") and hasattr(function, "registry") and arguments:
            return self.split(
                arguments[0],
                lambda first: self.call(
                    function.dispatch(attributes.python_class(first)), first, *arguments[1:], **keywords
                ),
            )
        if result := objects.call_generated(self, function, arguments, keywords):
            return result
        package = (getattr(function, "__module__", None) or "").partition(".")[0]
        if not isinstance(function, types.FunctionType) or package in _NOT_INLINED:
            raise Unsupported(f"{name_of(function)}, which the compiler does not have")
        return self._inline_live(function, arguments, keywords)

    def _call_split(self, function: Any, names: list[str], *values: Value) -> Value:
        count = len(values) - len(names)
        return self._call_live(function, values[:count], dict(zip(names, values[count:], strict=True)))

    def _call_entry(self, target: Any, entry: Entry, arguments: Sequence[Value], keywords: Keywords) -> Value:
        try:
            _signature(entry.function).bind(*[self] * entry.is_emitter, *arguments, **keywords)
        except TypeError as error:
            raise Unsupported(
                f"{name_of(target)} with arguments that the compiler does not have ({error})"
            ) from None
        if not entry.is_emitter:
            return self._inline_live(entry.function, arguments, keywords)
        with self.changed(path=self.path_to(entry.function, *(each.key for each in arguments))):
            return entry.function(self, *arguments, **keywords)

    def _inline_live(self, function: Any, arguments: Sequence[Value], keywords: Keywords) -> Value:
        node = definition_of(function)
        defaults = defaults_by_name(
            node.args, list(function.__defaults__ or ()), [None] * len(node.args.kwonlyargs)
        )
        values = {
            name: self.heap.describe(each)
            for name, each in (defaults | (function.__kwdefaults__ or {})).items()
        }
        return self._inline(node, function, None, values, arguments, keywords)

    def _inline(
        self,
        node: Definition,
        function: types.FunctionType,
        parent: Frame | None,
        defaults: Keywords,
        arguments: Sequence[Value],
        keywords: Keywords,
    ) -> Value:
        values, scope = self._bind(node, defaults, arguments, keywords), scope_of(node)
        first = arguments[0] if arguments else None
        call = (node, first.cell if isinstance(first, Ref) else None)
        is_large = function in SUBROUTINES and not (parent or self.handlers)
        if is_large or (node in self.known.recursive and not scope.is_generator):
            key = (call, *(value.storable(self).key for value in values.values() if is_large))
            return self._call_subroutine(key, node, function, parent, values)

        def run(consumer: Callable[[Value], Any] | None = None) -> Value:
            path = self.path_to(node, *(each.key for each in arguments))
            frame = Frame(path, scope, function, parent, first, consumer=consumer)
            if self._stack.count(call) > _MOST_RECURSIONS * (_LIBRARY_FACTOR if frame.is_library else 1):
                self.decide(self.known.recursive, *[node] * (not frame.is_library))
                raise Unsupported("recursion in a generator. Write it as a loop")
            unrolls = self.prefers_unrolling and (frame.is_library or bool(consumer))
            with self.changed(frame=frame, path=path, _stack=(*self._stack, call), prefers_unrolling=unrolls):
                return self._run_body(node, values)

        return iteration.Generator(self, run) if scope.is_generator else run()

    def _call_subroutine(
        self,
        key: Hashable,
        node: Definition,
        function: types.FunctionType,
        parent: Frame | None,
        values: Keywords,
    ) -> Value:
        """What a closure reads of the frames around it is handed over with its arguments."""
        captured: Keywords = {}
        for each in ast.walk(node):
            if isinstance(each, ast.Nonlocal):
                raise Unsupported(
                    "`nonlocal` in a recursive function. Return the value, or keep it in a list"
                )
            if (
                isinstance(each, ast.Name)
                and each.id not in scope_of(node).names
                and parent
                and parent.owner(each.id)
            ):
                captured[each.id] = self.resolve(
                    self.variables.get((parent.owner(each.id), each.id), UNBOUND)
                )
        itself = [
            name for name, value in captured.items() if isinstance(value, Closure) and value.node is node
        ]
        defaults = [captured.pop(name).defaults for name in itself]

        def body(cx: Any, received: dict[Any, Value]) -> Value:
            outer = Frame(cx.path, Scope((*captured, *itself), frozenset(), False), function)
            outer.enter(cx, received | {name: Closure(node, outer, defaults[0]) for name in itself})
            first = next(iter(received.values()), None)
            cx.frame = Frame(cx.path_to(node), scope_of(node), function, outer, first)
            return cx._run_body(node, received)

        in_order = {name: values[name] for name in scope_of(node).names if name in values}
        return call_subroutine(self, key, {**in_order, **captured}, body)  # type: ignore[dict-item]

    def _run_body(self, node: Definition, values: Keywords) -> Value:
        frame, names = self.frame, list(self.variables)
        frame.enter(self, values)
        if isinstance(node, ast.Lambda):
            edges = self.attempt(lambda: self.evaluate(node.body))
        else:
            edges = self.attempt(lambda: self.run(node.body))
        edges = [*frame.returns, *edges]
        return self.merge([edge if _needs_frame(edge.value) else edge.keeping(names) for edge in edges])

    def _bind(
        self, node: Definition, defaults: Keywords, arguments: Sequence[Value], keywords: Keywords
    ) -> Keywords:
        taken = node.args
        positional = [each.arg for each in (*taken.posonlyargs, *taken.args)]
        by_name = [each.arg for each in (*taken.args, *taken.kwonlyargs)]
        values = dict(zip(positional, arguments, strict=False))
        named = {name: value for name, value in keywords.items() if name in by_name}
        others = {name: value for name, value in keywords.items() if name not in by_name}
        extra = arguments[len(positional) :]
        is_wrong = (
            (extra and not taken.vararg) or (others and not taken.kwarg) or values.keys() & named.keys()
        )
        values = defaults | values | named
        if is_wrong or any(name not in values for name in (*positional, *by_name)):
            raise Unsupported(
                f"{getattr(node, 'name', 'a lambda')} with arguments that it does not take here"
            )
        if taken.vararg:
            values[taken.vararg.arg] = tuple_of(extra)
        if taken.kwarg:
            with self.changed(path=self.path_to(node, *others)):
                values[taken.kwarg.arg] = records.display(
                    self, [(Const(name), v) for name, v in others.items()]
                )
        return values


_signature = functools.cache(inspect.signature)


def _needs_frame(value: Value) -> bool:
    if isinstance(value, Struct):
        return any(map(_needs_frame, value.items))
    return isinstance(value, Closure | iteration.Generator)
