"""The syntax tree of a live function."""

import ast
import dataclasses
import functools
import linecache
import types
import warnings
from collections.abc import Iterator
from typing import Any

from farm.compiler.values import Unsupported

Definition = ast.FunctionDef | ast.Lambda
_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclasses.dataclass(frozen=True)
class Scope:
    """The names that a function or a comprehension sets."""

    names: tuple[str, ...]
    global_names: frozenset[str]
    is_generator: bool


def definition_of(function: types.FunctionType) -> Definition:
    """It is checked against the function's bytecode, in case the file has changed since it was imported."""
    code = function.__code__
    found = _definition(code, code.co_filename)
    if found is None:
        raise Unsupported(f"{function.__qualname__}, whose source is missing or has changed since its import")
    return found


@functools.cache
def scope_of(node: ast.AST) -> Scope:
    """Of a function or a comprehension."""
    if not isinstance(node, Definition):
        targets = [name for each in node.generators for name in ast.walk(each.target)]  # type: ignore[attr-defined]
        return Scope(tuple(name.id for name in targets if isinstance(name, ast.Name)), frozenset(), False)
    inside = list(_own_nodes(node.body if isinstance(node.body, list) else [node.body]))
    names = [each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)]
    names += [name for each in inside if (name := _name_set_by(each))]
    global_names = {name for each in inside if isinstance(each, ast.Global) for name in each.names}
    outer = global_names | {name for each in inside if isinstance(each, ast.Nonlocal) for name in each.names}
    is_generator = any(isinstance(each, ast.Yield | ast.YieldFrom) for each in inside)
    own = tuple(dict.fromkeys(name for name in names if name not in outer))
    return Scope(own, frozenset(global_names), is_generator)


def _name_set_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.ExceptHandler | ast.MatchAs | ast.MatchStar):
        return node.name
    return None


def _own_nodes(nodes: list[Any]) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES):
            yield from _own_nodes(list(ast.iter_child_nodes(node)))
        elif not isinstance(node, Definition):
            yield from (each.target for each in ast.walk(node) if isinstance(each, ast.NamedExpr))


@functools.cache
def _definition(code: types.CodeType, file: str) -> Definition | None:
    definitions, codes = _parse("".join(linecache.getlines(file)))
    if not any(_is_same_code(code, other) for other in codes.get(code.co_firstlineno, ())):
        return None
    alike = [
        node for node in definitions[code.co_firstlineno] if getattr(node, "name", "<lambda>") == code.co_name
    ]
    if len(alike) > 1:
        # Lambdas on one line: the innermost whose body holds all of the code's own places.
        places = [(line, low) for line, _, low, high in code.co_positions() if line and high]
        alike = [node for node in alike if places and all(_holds(node.body, place) for place in places)]
        alike = sorted(alike, key=lambda node: node.col_offset)[-1:]
    return alike[0] if alike else None


def _holds(node: Any, place: tuple[Any, Any]) -> bool:
    return (node.lineno, node.col_offset) <= place <= (node.end_lineno, node.end_col_offset)


@functools.cache
def _parse(text: str) -> tuple[dict[int, list[Any]], dict[int, list[types.CodeType]]]:
    """The file's functions by their first lines: as trees, and as bytecode."""
    definitions: dict[int, list[Any]] = {}
    codes: dict[int, list[types.CodeType]] = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            waiting = [compile(tree, "", "exec", dont_inherit=True)]
    except (SyntaxError, ValueError):
        return definitions, codes
    for node in ast.walk(tree):
        if isinstance(node, Definition):
            first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
            definitions.setdefault(first, []).append(node)
    while waiting:
        code = waiting.pop()
        if code.co_firstlineno in definitions:
            codes.setdefault(code.co_firstlineno, []).append(code)
        waiting += [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return definitions, codes


def _is_same_code(left: Any, right: Any) -> bool:
    if not (isinstance(left, types.CodeType) and isinstance(right, types.CodeType)):
        return type(left) is type(right) and (left == right or repr(left) == repr(right))
    if (left.co_code, left.co_names, left.co_varnames) != (right.co_code, right.co_names, right.co_varnames):
        return False
    return len(left.co_consts) == len(right.co_consts) and all(
        map(_is_same_code, left.co_consts, right.co_consts)
    )
