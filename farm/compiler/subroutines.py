"""Calls that are not inlined: of recursive functions, and of the library's larger methods.

Like a field, each parameter and the result have one type for the whole program, which each pass may widen.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

from farm.compiler.flow import Flow
from farm.compiler.values import Value, rebuild, word_types

_MOST_DEPTH = 300
"""Well within Python's own limit, so that a call which would raise there bails out here."""


@dataclass
class Signature:
    """No result is known until a path has returned."""

    number: int
    parameters: dict[Hashable, Value] = field(default_factory=dict)
    result: Value | None = None


def call_subroutine(
    cx: Flow,
    key: Hashable,
    given: Mapping[Hashable, Value],
    body: Callable[[Flow, dict[Hashable, Value]], Value],
) -> Value:
    """Calls that share a key share the code, which `body` compiles on the first of them."""
    signature = cx.known.signatures.setdefault(key, Signature(len(cx.known.signatures)))
    values = {name: value.storable(cx) for name, value in given.items()}
    for name, value in values.items():
        signature.parameters[name] = _widened(cx, signature.parameters.get(name), value)
    if key not in cx.module.subroutines:
        cx.module.subroutines[key] = f"@s{len(cx.module.subroutines)}"
        _define(cx, key, signature, body)
    arguments = [
        f"{word} {code}"
        for name, kind in signature.parameters.items()
        for word, code in zip(word_types(kind), cx.words(values[name], kind), strict=True)
    ]
    words = word_types(signature.result) if signature.result else []
    place, depth = cx.reserve(f"[{len(words)} x i64]"), cx.add(cx.depth, 1)
    cx.guard(cx.compare("slt", depth, _MOST_DEPTH), f"recursion over {_MOST_DEPTH} calls deep")
    shared = ["ptr %heap", "ptr %pool", "ptr %root", "i64 %lane", f"i64 {depth}", f"ptr {place}"]
    bail_out = cx.call_address(cx.module.subroutines[key], "i64", *shared, *arguments)
    onward, failed = cx.fork(cx.emit(f"icmp eq i64 {bail_out}, 0"))
    failed.end = f"ret i64 {bail_out}"
    cx.block = onward
    if signature.result is None:
        cx.fail("a call that never returns")
    return rebuild(signature.result, (cx.load(word, cx.offset(place, at)) for at, word in enumerate(words)))


def _define(
    outer: Flow, key: Hashable, signature: Signature, body: Callable[[Flow, dict[Hashable, Value]], Value]
) -> None:
    cx = outer.for_function(("subroutine", signature.number))
    cx.depth, cx.place = "%depth", outer.place
    declared, values = ["i64 %depth", "ptr %result"], {}
    for name, kind in signature.parameters.items():
        registers = [cx.new_name() for _ in word_types(kind)]
        declared += map(" ".join, zip(word_types(kind), registers, strict=True))
        values[name] = rebuild(kind, iter(registers))

    def compile_body() -> None:
        result = body(cx, values).storable(cx)
        signature.result = kind = _widened(cx, signature.result, result)
        for at, (word, code) in enumerate(zip(word_types(kind), cx.words(result, kind), strict=True)):
            cx.store(word, code, cx.offset("%result", at))

    for edge in cx.attempt(compile_body):
        edge.block.end = "ret i64 0"
    cx.module.functions.append(cx.text(f"internal i64 {cx.module.subroutines[key]}", declared))


def _widened(cx: Flow, old: Value | None, value: Value) -> Value:
    new = value if old is None else cx.heap.join(old, value)
    cx.heap.has_changed |= new is not old
    return new
