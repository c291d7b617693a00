"""Python's expressions."""

import ast
import functools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

from farm.compiler.flow import Flow
from farm.compiler.frames import Closure, Frame, defaults_by_name
from farm.compiler.ir import Condition
from farm.compiler.library import attributes, iteration, mappings, operators, records, sequences, sets, text
from farm.compiler.source import Definition, scope_of
from farm.compiler.values import NONE, TRUE, Const, Struct, Unsupported, Value, boolean, tuple_of

_MOST_STARRED = 4
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}


class Expressions(Flow):
    """Has one method for each kind of expression, named for its class in `ast`."""

    frame: Frame

    def evaluate(self, node: ast.expr) -> Value:
        """Compiles an expression."""
        return self.visit(node)

    def visit(self, node: Any) -> Any:
        """Compiles an expression or a statement."""
        method = getattr(self, f"visit_{type(node).__name__}", None)
        outer = self.node, self.place
        self.node = node
        if not self.frame.is_library:
            self.place = (self.frame.function.__code__.co_filename, node.lineno)
        try:
            if method is None:
                raise Unsupported(
                    f"`{ast.unparse(node).splitlines()[0]:.40}`, a kind of syntax that does not compile"
                )
            return method(node)
        except Exception as error:
            self.end_path(error)
        finally:
            self.node, self.place = outer

    def test(self, node: ast.expr) -> Condition:
        """Compiles an expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp):
            return operators.truth(
                self, self._connect(node.op, node.values, lambda one: boolean(self.test(one)))
            )
        value = self.evaluate(node)
        with self.changed(node=node):
            return operators.truth(self, value)

    def assign(self, target: ast.expr, value: Value) -> None:
        """Compiles a write to a variable, an attribute, an item or several of them."""
        with self.changed(node=target):
            if isinstance(target, ast.Name):
                self.frame.write(self, target.id, value)
            elif isinstance(target, ast.Attribute):
                attributes.write(self, self.evaluate(target.value), self.frame.mangled(target.attr), value)
            elif isinstance(target, ast.Subscript):
                operators.set_item(self, self.evaluate(target.value), self.evaluate(target.slice), value)
            else:
                assert isinstance(target, ast.Tuple | ast.List)
                stars = [place for place, each in enumerate(target.elts) if isinstance(each, ast.Starred)]
                items = iteration.unpack(self, value, len(target.elts), *stars)
                for each, item in zip(target.elts, items, strict=True):
                    self.assign(each.value if isinstance(each, ast.Starred) else each, item)

    def define(self, node: Definition) -> Closure:
        positional = [self.evaluate(each) for each in node.args.defaults]
        keyword = [each and self.evaluate(each) for each in node.args.kw_defaults]
        return Closure(node, self.frame, defaults_by_name(node.args, positional, keyword))

    def visit_Constant(self, node: ast.Constant) -> Value:
        return Const(node.value)

    def visit_Name(self, node: ast.Name) -> Value:
        return self.frame.read(self, node.id)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Value:
        value = self.evaluate(node.value)
        self.assign(node.target, value)
        return value

    def visit_Attribute(self, node: ast.Attribute) -> Value:
        return attributes.read(self, self.evaluate(node.value), self.frame.mangled(node.attr))

    def visit_Subscript(self, node: ast.Subscript) -> Value:
        return operators.get_item(self, self.evaluate(node.value), self.evaluate(node.slice))

    def visit_Slice(self, node: ast.Slice) -> Value:
        return Struct(
            slice, [self.evaluate(each) if each else NONE for each in (node.lower, node.upper, node.step)]
        )

    def visit_Lambda(self, node: ast.Lambda) -> Value:
        return self.define(node)

    def visit_BinOp(self, node: ast.BinOp) -> Value:
        return operators.binary(
            self, OPERATORS[type(node.op)], self.evaluate(node.left), self.evaluate(node.right)
        )

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return boolean(self.negate(self.test(node.operand)))
        return operators.unary(self, OPERATORS[type(node.op)], self.evaluate(node.operand))

    def visit_BoolOp(self, node: ast.BoolOp) -> Value:
        return self._connect(node.op, node.values, self.evaluate)

    def visit_IfExp(self, node: ast.IfExp) -> Value:
        return self.branch(
            self.test(node.test), lambda: self.evaluate(node.body), lambda: self.evaluate(node.orelse)
        )

    def visit_Compare(self, node: ast.Compare) -> Value:
        return self._chain(self.evaluate(node.left), node.ops, node.comparators)

    def visit_Tuple(self, node: ast.Tuple) -> Value:
        return sequences.as_tuple(self, self._display(node.elts))

    def visit_List(self, node: ast.List) -> Value:
        return sequences.as_list(self, self._display(node.elts))

    def visit_Set(self, node: ast.Set) -> Value:
        if all(isinstance(each, ast.Constant) for each in node.elts):
            # Python folds these into a frozenset first, which decides the order of iteration.
            return sets.copy_of_display(self, node)
        return self.call(sets.from_items, self._display(node.elts))

    def visit_Dict(self, node: ast.Dict) -> Value:
        pairs = [
            (self.evaluate(key) if key else None, self.evaluate(value))
            for key, value in zip(node.keys, node.values, strict=True)
        ]
        return records.display(self, pairs)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Value:
        return text.concatenate(self, [self.evaluate(each) for each in node.values])

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Value:
        value = self.evaluate(node.value)
        if node.conversion > 0:
            value = self.call({"s": str, "r": repr, "a": ascii}[chr(node.conversion)], value)
        return self.call(format, value, self.evaluate(node.format_spec) if node.format_spec else Const(""))

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> Value:
        return self._comprehension(node, lambda: self.evaluate(node.elt))

    def visit_ListComp(self, node: ast.ListComp) -> Value:
        return self.call(list, self._comprehension(node, lambda: self.evaluate(node.elt)))

    def visit_SetComp(self, node: ast.SetComp) -> Value:
        return self.call(sets.from_items, self._comprehension(node, lambda: self.evaluate(node.elt)))

    def visit_DictComp(self, node: ast.DictComp) -> Value:
        pairs = self._comprehension(
            node, lambda: tuple_of([self.evaluate(node.key), self.evaluate(node.value)])
        )
        return self.call(mappings.from_pairs, pairs)

    def visit_Yield(self, node: ast.Yield) -> Value:
        assert self.frame.consumer
        self.frame.consumer(self.evaluate(node.value) if node.value else NONE)
        return NONE

    def visit_YieldFrom(self, node: ast.YieldFrom) -> Value:
        assert self.frame.consumer
        self.iterate(self.evaluate(node.value), self.frame.consumer)
        return NONE

    def visit_Call(self, node: ast.Call) -> Value:
        function = self.evaluate(node.func)
        if function.key == Const(super).key:
            return self._super([self.evaluate(each) for each in node.args])
        given = self._display(node.args)
        keywords: dict[str, Value] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            named = {keyword.arg: value} if keyword.arg else records.keywords_of(self, value)
            if keywords.keys() & named.keys():
                self.fail("a keyword argument twice")
            keywords |= named
        if (arguments := iteration.fixed_items(self, given)) is not None:
            return self.call(function, *arguments, **keywords)
        if function.key == Const(zip).key:
            return self.call(sequences.transposed, given, **keywords)

        def with_count(count: int) -> Value:
            with self.changed(path=self.path_to(count)):
                return self.call(function, *iteration.unpack(self, given, count), **keywords)

        length = self.call(len, given).code
        self.guard(
            self.compare("ult", length, _MOST_STARRED + 1), "*arguments of a length that varies widely"
        )
        return self.switch(
            length, {count: functools.partial(with_count, count) for count in range(_MOST_STARRED + 1)}
        )

    def _super(self, arguments: list[Value]) -> Value:
        if not arguments:
            assert self.frame.first_argument
            arguments = [Const(self.frame.live_value("__class__")), self.frame.first_argument]
        return Struct(super, arguments)

    def _connect(self, op: ast.boolop, nodes: Sequence[ast.expr], evaluate: Callable[[Any], Value]) -> Value:
        first = evaluate(nodes[0])
        if len(nodes) == 1:
            return first

        def rest() -> Value:
            return self._connect(op, nodes[1:], evaluate)

        if isinstance(op, ast.And):
            return self.branch(operators.truth(self, first), rest, lambda: first)
        return self.branch(operators.truth(self, first), lambda: self.without(first, NONE.key, "None"), rest)

    def _chain(self, left: Value, ops: Sequence[ast.cmpop], nodes: Sequence[ast.expr]) -> Value:
        op, operand = ops[0], nodes[0]
        is_display = isinstance(operand, ast.List | ast.Set) and isinstance(op, ast.In | ast.NotIn)
        right = self._display(operand.elts) if is_display and len(ops) == 1 else self.evaluate(operand)  # type: ignore[attr-defined]
        if isinstance(op, ast.Is | ast.IsNot | ast.In | ast.NotIn):
            if isinstance(op, ast.Is | ast.IsNot):
                holds = operators.is_identical(self, left, right)
            else:
                holds = operators.contains(self, right, left)
            result = boolean(self.negate(holds) if isinstance(op, ast.IsNot | ast.NotIn) else holds)
        else:
            result = operators.binary(self, OPERATORS[type(op)], left, right)
        if len(ops) == 1:
            return result
        return self.branch(
            operators.truth(self, result), lambda: self._chain(right, ops[1:], nodes[1:]), lambda: result
        )

    def _display(self, nodes: Sequence[ast.expr]) -> Value:
        """A tuple of the items, or a list if a starred part has a length that varies."""
        items: list[Value] = []
        for position, node in enumerate(nodes):
            if not isinstance(node, ast.Starred):
                items.append(self.evaluate(node))
                continue
            value = self.evaluate(node.value)
            with self.changed(node=node):
                part = iteration.collect(self, value)
                if (fixed := iteration.fixed_items(self, part)) is None:
                    return self.call(
                        sequences.joined, tuple_of(items), part, self._display(nodes[position + 1 :])
                    )
            items += fixed
        return tuple_of(items)

    def _comprehension(self, node: Any, element: Callable[[], Value]) -> Value:
        outer, first = self.frame, self.evaluate(node.generators[0].iter)

        def run(consumer: Callable[[Value], Any]) -> None:
            frame = Frame(self.path_to(node), scope_of(node), outer.function, outer, outer.first_argument)
            frame.enter(self, {})
            with self.changed(frame=frame, path=frame.path):
                self._clauses(node.generators, first, lambda: consumer(element()))

        return iteration.Generator(self, run)

    def _clauses(self, clauses: Sequence[ast.comprehension], iterable: Value, innermost: Callable) -> None:
        clause, *inner = clauses

        def turn(item: Value) -> None:
            self.assign(clause.target, item)
            holds = self.test(ast.BoolOp(ast.And(), clause.ifs)) if clause.ifs else True
            self.branch(holds, accepted, lambda: TRUE)

        def accepted() -> Value:
            if inner:
                self._clauses(inner, self.evaluate(inner[0].iter), innermost)
            else:
                innermost()
            return TRUE

        with self.changed(node=clause):
            self.iterate(iterable, turn)


def is_method(value: Value) -> bool:
    return value.cls is types.MethodType and isinstance(value, Struct)
