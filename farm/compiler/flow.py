"""Branches, loops and bail-outs over symbolic values."""

import math
import struct
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn, Self

from farm.compiler.heap import Heap
from farm.compiler.ir import Block, Builder, Condition, Index
from farm.compiler.values import (
    NONE,
    UNBOUND,
    Live,
    Union,
    Unsupported,
    Value,
    is_same,
    leaves,
    rebuild,
    word_types,
)

_MOST_TURNS = 20_000_000
"""Of all open-ended loops in one call. Python then gets the episode, and its watchdog can see a hang."""
_MOST_ATTEMPTS_AT_LOOP = 20
_MOST_INSTRUCTIONS = 400_000


class Dead(Exception):
    """The path that was being compiled has ended: it returned, jumped or bailed out."""


class TooLarge(BaseException):
    """Ends the whole compilation, and not just one path."""


class TooSlow(BaseException):
    """A pass has outlasted the time that it was given."""


class BailOut(NamedTuple):
    """A place where compiled code gives an episode back to Python."""

    file: str
    line: int
    reason: str
    is_error: bool = False
    """Whether Python raises an exception there too."""


class Edge(NamedTuple):
    """A path that waits to be joined with others."""

    block: Block
    variables: dict[Any, Value]
    value: Value

    def keeping(self, names: list[Any]) -> "Edge":
        """Without the variables of frames that have ended."""
        return Edge(self.block, {name: self.variables.get(name, UNBOUND) for name in names}, self.value)


class Handler(NamedTuple):
    """An `except` clause, and the paths that reach it."""

    catches: Any
    edges: list[Edge]


class Phi(Value):
    """A variable where paths meet. It gets a type and registers only if it is read."""

    def __init__(self, block: Block, inputs: list[tuple[Block, Value]], loop_key: Hashable = None) -> None:
        self.block, self.inputs = block, inputs
        self.loop_key = loop_key
        """Set while the body of its loop is being compiled, so that only its first input is known."""
        self.result: Value | None = None
        self.incoming: list[list[str]] | None = None


@dataclass
class Knowledge:
    """What earlier passes over the source have found."""

    heap: Heap
    heap_lists: set[Hashable] = field(default_factory=set)
    """Places that make a list which is changed or kept. Other lists are like tuples."""
    unrolled: set[Hashable] = field(default_factory=set)
    """Loops whose body needs to know its counter."""
    recursive: set[Hashable] = field(default_factory=set)
    """Functions that call themselves."""
    written_globals: set[tuple[int, str]] = field(default_factory=set)
    """Variables of modules, classes and live closures that episodes set, by the owner's id and the name."""
    spelled_out: set[Hashable] = field(default_factory=set)
    """Places that format an integer, where the string is then looked at."""
    interpreted: set[Hashable] = field(default_factory=set)
    """Calls in a form that their entry does not cover."""
    signatures: dict[Hashable, Any] = field(default_factory=dict)
    loop_types: dict[Hashable, Value] = field(default_factory=dict)
    paths: dict[Hashable, int] = field(default_factory=dict)
    constants: dict[Hashable, Any] = field(default_factory=dict)
    must_restart: bool = False

    def restarted(self) -> "Knowledge":
        """With the decisions, and without the types that were found before them."""
        heap = Heap(self.heap.tables, self.heap.varying)
        return replace(self, heap=heap, signatures={}, loop_types={}, constants={}, must_restart=False)


@dataclass
class Module:
    """What the functions of one pass share."""

    declarations: dict[str, str] = field(default_factory=dict)
    functions: list[str] = field(default_factory=list)
    subroutines: dict[Hashable, str] = field(default_factory=dict)
    pool: bytearray = field(default_factory=bytearray)
    """Floats and addresses. They are data, so that the machine code depends on neither."""
    bail_outs: dict[BailOut, int] = field(default_factory=lambda: {BailOut("", 0, "a path left undone"): 1})
    kept: list[Any] = field(default_factory=list)
    """Objects whose addresses are in the pool."""
    deadline: float = math.inf
    """By the process's CPU time."""


class Flow(Builder):
    """The state of the path being compiled. The front end's subclass supplies `call` and `iterate`."""

    def __init__(self, known: Knowledge, module: Module, name: Hashable, is_strict: bool = False) -> None:
        """If `is_strict`, a fault in the compiler raises. Otherwise its path bails out."""
        super().__init__(module.declarations)
        self.known, self.module = known, module
        self.heap = known.heap
        self.variables: dict[Any, Value] = {}
        self.handlers: tuple[Handler, ...] = ()
        self.depth: Index = 0
        self.path = known.paths.setdefault(name, len(known.paths) + 1)
        """Numbers the chain of inlined calls and unrolled turns that leads here."""
        self.node: Any = None
        self.place = ("", 0)
        """The innermost line of the user's source."""
        self.rolled_loops: tuple[Hashable, ...] = ()
        self.copies = 1
        """How many times over the loops around this path were unrolled."""
        self.prefers_unrolling = False
        self._is_strict = is_strict
        self._exits: dict[int, Block] = {}
        self._turns = self.reserve("i64")
        self.store("i64", _MOST_TURNS, self._turns)

    def for_function(self, name: Hashable) -> Self:
        """Another of its kind, for another function of the module."""
        return type(self)(self.known, self.module, name, self._is_strict)

    def decide(self, decisions: set[Any], *more: Hashable) -> None:
        """Adds to one of the sets in `Knowledge`. If that is news, the next pass starts afresh."""
        if not decisions.issuperset(more):
            decisions.update(more)
            self.known.must_restart = True

    def call(self, function: Any, /, *arguments: Value, **keywords: Value) -> Value:
        """Compiles a call of a value, or of a Python callable."""
        raise NotImplementedError

    def iterate(self, iterable: Value, body: Callable[[Value], Any]) -> None:
        """Compiles a loop that hands each item to `body`."""
        raise NotImplementedError

    def site(self, label: Hashable = None) -> Hashable:
        """Names this place in the inlined program, alike in each pass."""
        return (self.path, self.node, label)

    @contextmanager
    def changed(self, **state: Any) -> Iterator[None]:
        """Sets attributes for a while."""
        before = {name: getattr(self, name, None) for name in state}
        vars(self).update(state)
        try:
            yield
        finally:
            vars(self).update(before)

    def path_to(self, *step: Hashable) -> int:
        paths = self.known.paths
        return paths.setdefault((self.path, self.node, *step), len(paths) + 1)

    def need_constants(self) -> None:
        """Asks for the loops around this path to be unrolled in the next pass."""
        self.decide(self.known.unrolled, *self.rolled_loops)

    # Constants

    def pooled(self, kind: str, number: Any) -> str:
        pool = self.module.pool
        pointer = self.offset("%pool", len(pool) // 8)
        pool += pack(kind, number)
        return self.load(kind, pointer)

    def word(self, kind: str, leaf: Any) -> str:
        """The operand for one of `leaves`."""
        if isinstance(leaf, str):
            return leaf
        if leaf is None:
            return "null" if kind == "ptr" else "zeroinitializer"
        if isinstance(leaf, Live):
            return self._live_address(leaf)
        if kind == "i1":
            return "true" if leaf else "false"
        if kind in ("float", "double") or abs(int(leaf)) >= 2**40:
            return self.pooled(kind, leaf)
        return str(int(leaf))

    def words(self, value: Value, kind: Value) -> list[str]:
        return [self.word(*leaf) for leaf in leaves(value, kind, self.heap.tag_of)]

    def _live_address(self, live: Live) -> str:
        name = self.heap.root_field(live)
        self.heap.field(self.heap.root, name)
        ((_, position),) = self.heap.layout(self.heap.root).words[name]
        return self.load("ptr", self.offset("%root", position))

    # Failure

    def fail(self, reason: str, raises: type | None = None) -> NoReturn:
        """Ends this path. If it `raises` what a clause around it catches, it goes there."""
        if handler := self._handler(raises):
            handler.edges.append(self.leave())
        else:
            self.block.end = f"ret i64 {self._bail_out(reason, raises)}"
        raise Dead

    def guard(self, condition: Condition, reason: str, raises: type | None = None) -> None:
        """Fails unless the condition holds."""
        if condition is False:
            self.fail(reason, raises)
        if condition is True:
            return
        if handler := self._handler(raises):
            self.block, otherwise = self.fork(condition)
            handler.edges.append(Edge(otherwise, dict(self.variables), NONE))
            return
        number, onward = self._bail_out(reason, raises), self.new_block()
        if number not in self._exits or self._exits[number].is_discarded:
            self._exits[number] = self.new_block()
            self._exits[number].end = f"ret i64 {number}"
        self.block.end = (
            f"br i1 {condition}, label %{onward.label}, label %{self._exits[number].label}, !prof !0"
        )
        self.block = onward

    def count_turn(self) -> None:
        left = self.add(self.load("i64", self._turns), -1)
        self.store("i64", left, self._turns)
        self.guard(self.compare("sgt", left, 0), f"a loop of over {_MOST_TURNS:,} turns")

    def attempt(self, body: Callable[[], Value | None]) -> list[Edge]:
        """Compiles `body`, and returns the path that comes out of it, if any does."""
        if self.names_used > _MOST_INSTRUCTIONS:
            raise TooLarge("more code than the compiler takes, once calls are inlined")
        if time.process_time() > self.module.deadline:
            raise TooSlow
        try:
            return [self.leave(body() or NONE)]
        except Exception as error:
            with suppress(Dead):
                self.end_path(error)
            return []

    def end_path(self, error: Exception) -> NoReturn:
        """With a bail-out, if the error is about something that could not be compiled."""
        if isinstance(error, Unsupported):
            self.decide(self.known.spelled_out, *getattr(error.args[0], "sites", ()))
            self.fail(str(error))
        if isinstance(error, Dead) or self._is_strict:
            raise error
        self.fail(f"code that the compiler cannot follow ({error!r:.200})")

    def _handler(self, raises: type | None) -> Handler | None:
        matches = (each for each in reversed(self.handlers) if raises and issubclass(raises, each.catches))
        return next(matches, None)

    def _bail_out(self, reason: str, raises: type | None) -> int:
        numbers = self.module.bail_outs
        return numbers.setdefault(BailOut(*self.place, reason, raises is not None), len(numbers) + 1)

    # Branches

    def leave(self, value: Value = NONE) -> Edge:
        return Edge(self.block, self.variables, value)

    def merge(self, edges: Sequence[Edge]) -> Value:
        """Goes on from where these paths meet, and returns the value that they bring."""
        edges = [edge for edge in edges if not edge.block.is_discarded]
        if not edges:
            raise Dead
        if len(edges) == 1:
            self.block, self.variables, value = edges[0]
            return value
        self.block, self.variables = self.new_block(), {}
        for edge in edges:
            edge.block.end = f"br label %{self.block.label}"
        for name in {name: None for edge in edges for name in edge.variables}:
            value = edges[0].variables.get(name, UNBOUND)
            for edge in edges:
                if edge.variables.get(name, UNBOUND) is not value:
                    value = Phi(self.block, [(e.block, e.variables.get(name, UNBOUND)) for e in edges])
                    break
            self.variables[name] = value
        return self.resolve(Phi(self.block, [(edge.block, edge.value) for edge in edges]))

    def branch(self, condition: Condition, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Value:
        if isinstance(condition, bool):
            return (then if condition else otherwise)() or NONE
        return self._arms(list(zip(self.fork(condition), (then, otherwise), strict=True)))

    def switch(self, code: str, cases: dict[int, Callable[[], Any]]) -> Value:
        """The last case takes any other number too."""
        blocks = [self.new_block() for _ in cases]
        table = " ".join(
            f"i64 {n}, label %{block.label}" for n, block in zip(cases, blocks[:-1], strict=False)
        )
        self.block.end = f"switch i64 {code}, label %{blocks[-1].label} [{table}]"
        return self._arms(list(zip(blocks, cases.values(), strict=True)))

    def split(self, value: Value, body: Callable[[Value], Any]) -> Value:
        """Compiles `body` for each thing that a union can be."""
        if not isinstance(value, Union):
            return body(value) or NONE
        cases = {self.heap.tag_of(key): _bind(body, option) for key, option in value.options.items()}
        return self.switch(value.tag, cases)

    def split_all(self, values: Sequence[Value], body: Callable[..., Any]) -> Value:
        for position, value in enumerate(values):
            if isinstance(value, Union):
                before, after = values[:position], values[position + 1 :]
                return self.split(value, lambda one: self.split_all([*before, one, *after], body))  # noqa: B023
        return body(*values) or NONE

    def is_option(self, value: Value, key: Hashable) -> Condition:
        """Whether the value has this key."""
        if not isinstance(value, Union):
            return value.key == key
        return key in value.options and self.compare("eq", value.tag, self.heap.tag_of(key))

    def without(self, value: Value, key: Hashable, reason: str, raises: type | None = None) -> Value:
        """Fails if the value has this key, and narrows its type."""
        self.guard(self.negate(self.is_option(value, key)), reason, raises)
        if not isinstance(value, Union) or key not in value.options:
            return value
        rest = {other: option for other, option in value.options.items() if other != key}
        return Union(value.tag, rest) if len(rest) > 1 else next(iter(rest.values()))

    def without_others(self, value: Value, key: Hashable) -> Value:
        """Fails unless the value has this key, and narrows its type."""
        self.guard(self.is_option(value, key), "values of different kinds in one list")
        return value.options[key] if isinstance(value, Union) else value

    def _arms(self, arms: list[tuple[Block, Callable[[], Any]]]) -> Value:
        edges, variables = [], self.variables
        for block, body in arms:
            self.block, self.variables = block, dict(variables)
            edges += self.attempt(body)
        return self.merge(edges)

    # Loops

    def leave_unless(self, condition: Condition, exits: list[Edge]) -> None:
        if isinstance(condition, str):
            self.block, otherwise = self.fork(condition)
            exits.append(Edge(otherwise, dict(self.variables), NONE))
        elif not condition:
            exits.append(self.leave())
            raise Dead

    def loop(self, body: Callable[[list[Edge]], Any]) -> None:
        """Repeats `body` until it leaves by an edge that it adds to the list that it is given."""
        site, before, mark = self.site(), self.leave(), len(self.blocks)
        for _ in range(_MOST_ATTEMPTS_AT_LOOP):
            exits: list[Edge] = []
            is_stable = False
            try:
                is_stable = self._try_loop(site, before, body, exits)
            finally:
                if not is_stable:
                    for block in self.blocks[mark:]:
                        block.is_discarded = True
                    del self.blocks[mark:]
                    self.block = before.block
            if is_stable:
                self.merge(exits)
                return
        raise Unsupported("a loop in which a variable takes ever more types")

    def _try_loop(self, site: Hashable, before: Edge, body: Callable, exits: list[Edge]) -> bool:
        """False if a variable turned out to need a wider type than the body was compiled for."""
        header = self.new_block()
        before.block.end = f"br label %{header.label}"
        phis = {
            name: Phi(header, [(before.block, value)], (site, name[0].path, name[1]))
            for name, value in before.variables.items()
        }
        self.block, self.variables = header, dict(phis)
        back = self.attempt(lambda: body(exits))
        keys = {name: phi.loop_key for name, phi in phis.items()}
        for name, phi in phis.items():
            phi.loop_key = None
            phi.inputs += [(edge.block, edge.variables.get(name, UNBOUND)) for edge in back]
        if not back:
            return True
        back[0].block.end = f"br label %{header.label}"
        read = {name: phi for name, phi in phis.items() if phi.result}
        if not all([self._fits(phi, keys[name]) for name, phi in read.items()]):  # noqa: C419
            return False
        for phi in read.values():
            self._feed(phi, phi.inputs[1:])
        for name, phi in phis.items():
            if phi.inputs[1][1] is phi:
                for edge in exits:
                    if edge.variables.get(name) is phi:
                        edge.variables[name] = phi.inputs[0][1]
        return True

    def _fits(self, phi: Phi, key: Hashable) -> bool:
        assert phi.result
        sources = self._sources(phi.inputs[1][1])
        if phi.incoming is None and all(is_same(source, phi.result) for source in sources):
            return True
        kind = self._type_of([phi.result, *sources])
        if phi.incoming is not None and kind is phi.result:
            return True
        self.known.loop_types[key] = kind
        return False

    # Variables where paths meet

    def resolve(self, value: Value) -> Value:
        """What a variable holds."""
        if not isinstance(value, Phi):
            return value
        if value.result is None and value.loop_key:
            first = value.result = self.resolve(value.inputs[0][1])
            if kind := self.known.loop_types.get(value.loop_key):
                self._give_registers(value, self._type_of([kind, first]))
        elif value.result is None:
            first, *others = self._sources(value)
            if all(is_same(first, other) for other in others):
                value.result = first
            else:
                self._give_registers(value, self._type_of([first, *others]))
        assert value.result
        return value.result

    def _sources(self, value: Value) -> list[Value]:
        """The values that can reach this one."""
        found, seen, waiting = [], set(), [value]
        while waiting:
            value = waiting.pop()
            if isinstance(value, Phi) and (value.result or value.loop_key):
                value = self.resolve(value)
            if id(value) not in seen:
                seen.add(id(value))
                if isinstance(value, Phi):
                    waiting += [each for _, each in reversed(value.inputs)]
                else:
                    found.append(value)
        return found

    def _type_of(self, values: Sequence[Value]) -> Value:
        kind = values[0].storable(self)
        for value in values[1:]:
            kind = self.heap.join(kind, value.storable(self))
        return kind

    def _give_registers(self, phi: Phi, kind: Value) -> None:
        lines: list[tuple[str, str, list[str]]] = [(self.new_name(), word, []) for word in word_types(kind)]
        phi.block.phis += lines
        phi.incoming = [inputs for _, _, inputs in lines]
        phi.result = rebuild(kind, (name for name, _, _ in lines))
        self._feed(phi, phi.inputs)

    def _feed(self, phi: Phi, inputs: list[tuple[Block, Value]]) -> None:
        if phi.incoming is None:
            return
        assert phi.result
        for block, value in inputs:
            source = self.resolve(value).storable(self)
            with self.at(block):
                for incoming, code in zip(phi.incoming, self.words(source, phi.result), strict=True):
                    incoming.append(f"[{code}, %{block.label}]")


def pack(kind: str, number: Any) -> bytes:
    """One word of memory."""
    if kind == "float":
        return struct.pack("=f4x", number)
    if kind == "double":
        return struct.pack("=d", number)
    return struct.pack("=Q", int(number) % 2**64)


def _bind(body: Callable[[Value], Any], option: Value) -> Callable[[], Any]:
    return lambda: body(option)
