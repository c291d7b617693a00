"""Python's statements."""

import ast
import functools
import importlib.util
import operator
import sys
from collections.abc import Sequence
from typing import Any

from farm.compiler.expressions import OPERATORS, Expressions
from farm.compiler.flow import Dead, Edge, Handler
from farm.compiler.ir import Condition
from farm.compiler.library import attributes, iteration, operators
from farm.compiler.library.effects import NO_CONTEXT
from farm.compiler.values import (
    FALSE,
    NONE,
    TRUE,
    UNBOUND,
    Const,
    Opaque,
    Struct,
    Unsupported,
    Value,
    boolean,
)


class Statements(Expressions):
    """Has one method for each kind of statement, named for its class in `ast`."""

    def run(self, statements: Sequence[ast.stmt]) -> None:
        """Compiles a block."""
        for statement in statements:
            self.visit(statement)

    def visit_Pass(self, node: ast.stmt) -> None:
        pass

    visit_Global = visit_Nonlocal = visit_Pass

    def visit_Expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        for target in node.targets:
            self.assign(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.evaluate(node.value))

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        target = node.target

        def updated(old: Value) -> Value:
            return operators.in_place(self, OPERATORS[type(node.op)], old, self.evaluate(node.value))

        if isinstance(target, ast.Name):
            self.assign(target, updated(self.evaluate(target)))
            return
        owner = self.evaluate(target.value)
        if isinstance(target, ast.Attribute):
            name = self.frame.mangled(target.attr)
            attributes.write(self, owner, name, updated(attributes.read(self, owner, name)))
        else:
            key = self.evaluate(target.slice)
            with self.changed(node=target):
                old = operators.get_item(self, owner, key)
            operators.set_item(self, owner, key, updated(old))

    def visit_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                self.call(operator.delitem, self.evaluate(target.value), self.evaluate(target.slice))
            else:
                self.evaluate(target)
                self.assign(target, UNBOUND)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        function: Value = self.define(node)
        for decorator in reversed(node.decorator_list):
            function = self.call(self.evaluate(decorator), function)
        self.frame.write(self, node.name, function)

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            module, package = _imported(alias.name), alias.name.partition(".")[0]
            self.frame.write(self, alias.asname or package, module if alias.asname else _imported(package))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        package = self.frame.function.__globals__.get("__package__")
        module = _imported(importlib.util.resolve_name("." * node.level + (node.module or ""), package))
        for alias in node.names:
            self.frame.write(self, alias.asname or alias.name, attributes.read(self, module, alias.name))

    def visit_Return(self, node: ast.Return) -> None:
        value = self.evaluate(node.value) if node.value else NONE
        self.frame.returns.append(self.leave(value))
        raise Dead

    def visit_If(self, node: ast.If) -> None:
        self.branch(self.test(node.test), lambda: self.run(node.body), lambda: self.run(node.orelse))

    def visit_For(self, node: ast.For) -> None:
        iterable, breaks, names = self.evaluate(node.iter), [], list(self.variables)  # type: ignore[var-annotated]

        def turn(item: Value) -> None:
            self.assign(node.target, item)
            self._turn(node.body, breaks)

        def whole() -> None:
            self.iterate(iterable, turn)
            self.run(node.orelse)

        self.merge([edge.keeping(names) for edge in [*self.attempt(whole), *breaks]])

    def visit_While(self, node: ast.While) -> None:
        breaks: list[Edge] = []

        def turn(exits: list[Edge]) -> None:
            self.leave_unless(self.test(node.test), exits)
            self._turn(node.body, breaks)
            self.count_turn()

        def whole() -> None:
            self.loop(turn)
            self.run(node.orelse)

        self.merge([*self.attempt(whole), *breaks])

    def visit_Break(self, node: ast.Break) -> None:
        self.frame.loops[-1][0].append(self.leave())
        raise Dead

    def visit_Continue(self, node: ast.Continue) -> None:
        self.frame.loops[-1][1].append(self.leave())
        raise Dead

    def visit_Assert(self, node: ast.Assert) -> None:
        if not sys.flags.optimize:
            self.guard(self.test(node.test), "an assertion that fails", AssertionError)

    def visit_Raise(self, node: ast.Raise) -> None:
        named = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
        raised = self.evaluate(named) if named else NONE
        if isinstance(raised, Const) and isinstance(raised.value, type):
            self.fail(f"raise {raised.value.__name__}", raised.value)
        self.fail("raise")

    def visit_Try(self, node: ast.Try) -> None:
        if not node.finalbody:
            self._try(node)
            return
        if any(
            isinstance(each, ast.Break | ast.Continue | ast.Yield | ast.YieldFrom) for each in ast.walk(node)
        ):
            raise Unsupported("`finally` around a break, continue or yield")
        returns, self.frame.returns = self.frame.returns, []
        # An exception that passes through `finally` is left to Python.
        with self.changed(handlers=()):
            ends = self.attempt(lambda: self._try(node))
        early, self.frame.returns = self.frame.returns, returns

        def finish_and_return() -> Value:
            value = self.merge(early)
            self.run(node.finalbody)
            return value

        returns += self.attempt(finish_and_return)
        self.merge(ends)
        self.run(node.finalbody)

    def _try(self, node: ast.Try) -> None:
        handlers = [Handler(self._classes(clause.type), []) for clause in node.handlers]

        def body() -> None:
            with self.changed(handlers=(*self.handlers, *reversed(handlers))):
                self.run(node.body)
            self.run(node.orelse)

        edges = self.attempt(body)
        for clause, handler in zip(node.handlers, handlers, strict=True):
            edges += self.attempt(functools.partial(self._handle, clause, handler))
        self.merge(edges)

    def visit_With(self, node: ast.With) -> None:
        for item in node.items:
            if self.evaluate(item.context_expr) is not NO_CONTEXT or item.optional_vars:
                raise Unsupported("a `with` statement")
        self.run(node.body)

    def visit_Match(self, node: ast.Match) -> None:
        self._cases(self.evaluate(node.subject), node.cases)

    def _turn(self, body: Sequence[ast.stmt], breaks: list[Edge]) -> None:
        continues: list[Edge] = []
        self.frame.loops.append((breaks, continues))
        try:
            ends = self.attempt(lambda: self.run(body))
        finally:
            self.frame.loops.pop()
        self.merge([*ends, *continues])

    def _classes(self, node: ast.expr | None) -> Any:
        named = self.evaluate(node) if node else Const(BaseException)
        return tuple(each.value for each in named.items) if isinstance(named, Struct) else named.value

    def _handle(self, clause: ast.ExceptHandler, handler: Handler) -> None:
        self.merge(handler.edges)
        if clause.name:
            self.frame.write(self, clause.name, Opaque(Exception, "an exception that was caught"))
        self.run(clause.body)

    def _cases(self, subject: Value, cases: Sequence[ast.match_case]) -> None:
        if not cases:
            return
        case, holds = cases[0], self._matches(subject, cases[0].pattern)
        if guard := case.guard:
            holds = operators.truth(
                self, self.branch(holds, lambda: boolean(self.test(guard)), lambda: FALSE)
            )
        self.branch(holds, lambda: self.run(case.body), lambda: self._cases(subject, cases[1:]))

    def _matches(self, subject: Value, pattern: ast.pattern) -> Condition:
        if isinstance(pattern, ast.MatchValue):
            return operators.truth(
                self, operators.binary(self, operator.eq, subject, self.evaluate(pattern.value))
            )
        if isinstance(pattern, ast.MatchSingleton):
            return operators.is_identical(self, subject, Const(pattern.value))
        if isinstance(pattern, ast.MatchAs) and not pattern.pattern:
            if pattern.name:
                self.frame.write(self, pattern.name, subject)
            return True
        captures = any(isinstance(each, ast.MatchAs) and each.name for each in ast.walk(pattern))
        if isinstance(pattern, ast.MatchOr) and not captures:
            holds: Condition = False
            for each in pattern.patterns:
                holds = self.either(holds, self._matches(subject, each))
            return holds
        if isinstance(pattern, ast.MatchSequence) and subject.cls is tuple:
            return self._all_match(iteration.fixed_items(self, subject) or [], pattern.patterns)
        raise Unsupported("this kind of `case` pattern. Use `if` and `elif`")

    def _all_match(self, items: Sequence[Value], patterns: Sequence[ast.pattern]) -> Condition:
        if any(isinstance(each, ast.MatchStar) for each in patterns):
            raise Unsupported("a starred `case` pattern")
        holds: Condition = len(items) == len(patterns)
        pairs = list(zip(items, patterns, strict=False))
        for item, pattern in pairs:
            if not isinstance(pattern, ast.MatchAs):
                holds = self.both(holds, self._matches(item, pattern))

        def capture() -> Value:
            for item, pattern in pairs:
                if isinstance(pattern, ast.MatchAs):
                    self._matches(item, pattern)
            return TRUE

        return operators.truth(self, self.branch(holds, capture, lambda: FALSE))


def _imported(name: str) -> Value:
    if name not in sys.modules:
        raise Unsupported(f"an import of {name} during an episode. Import it at the top of the file")
    return Const(sys.modules[name])
