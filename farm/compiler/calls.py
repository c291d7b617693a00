"""Calls. Each is folded, looked up in the library, or inlined from its source."""

import ast
import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any

from farm.compiler.expressions import is_method
from farm.compiler.frames import Closure, Frame, defaults_by_name
from farm.compiler.library import attributes, folding, iteration, objects, records
from farm.compiler.library.registry import Entry, entry_for, name_of
from farm.compiler.source import Definition, definition_of, scope_of
from farm.compiler.statements import Statements
from farm.compiler.values import Const, Opaque, Ref, Struct, Union, Unsupported, Value, tuple_of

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
_MOST_RECURSIONS = 2
_MOST_RECURSIONS_IN_LIBRARY = 10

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
        if (entry or folding.is_pure(function)) and any(isinstance(value, Union) for value in values):
            return self.split_all(values, functools.partial(self._call_split, function, list(keywords)))
        if entry:
            return self._call_entry(function, entry, arguments, keywords)
        if isinstance(function, functools.partial):
            given = {name: self.heap.describe(value) for name, value in function.keywords.items()}
            first = map(self.heap.describe, function.args)
            return self.call(self.heap.describe(function.func), *first, *arguments, **(given | keywords))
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

        def run(consumer: Callable[[Value], Any] | None = None) -> Value:
            path = self.path_to(node, *(each.key for each in arguments))
            frame = Frame(path, scope, function, parent, first, consumer=consumer)
            call = (node, first.cell if isinstance(first, Ref) else None)
            if self._stack.count(call) > (
                _MOST_RECURSIONS_IN_LIBRARY if frame.is_library else _MOST_RECURSIONS
            ):
                raise Unsupported("recursion. Write it as a loop, with a list for the work that is left")
            unrolls = self.prefers_unrolling and (frame.is_library or bool(consumer))
            with self.changed(frame=frame, path=path, _stack=(*self._stack, call), prefers_unrolling=unrolls):
                return self._run_body(node, values)

        return iteration.Generator(self, run) if scope.is_generator else run()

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
