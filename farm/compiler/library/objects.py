"""Making and copying objects, and the methods that dataclasses and named tuples generate without source."""

import copy
import dataclasses
import enum
import operator
import types
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from farm.compiler import memory
from farm.compiler.flow import Flow
from farm.compiler.heap import fields_of, is_plain_class
from farm.compiler.library import attributes, folding, records
from farm.compiler.library.registry import emits, models, primitive, refuse, require, whole_primitive
from farm.compiler.values import NONE, UNBOUND, Const, Ref, Scalar, Struct, Unsupported, Value, tuple_of

Keywords = Mapping[str, Value]
_COMPARISONS = ("__eq__", "__lt__", "__le__", "__gt__", "__ge__")


def call_generated(cx: Flow, function: Any, arguments: Sequence[Value], keywords: Keywords) -> Value | None:
    """A call of a class, or of a method that has no source. None for anything else."""
    if isinstance(function, type):
        with cx.changed(path=cx.path_to(function)):
            return _instantiate(cx, function, arguments, keywords)
    if isinstance(function, operator.itemgetter | operator.attrgetter):
        kind, names = cast(Any, function.__reduce__())
        return cx.call(cx.call(kind, *map(cx.heap.describe, names)), *arguments)
    if not (isinstance(function, types.FunctionType) and arguments):
        return None
    owner, name = arguments[0], function.__name__
    if function.__module__ == "collections" and hasattr(owner.cls, "_fields"):
        return _of_named_tuple(cx, name, owner, keywords)
    base = next((base for base in owner.cls.__mro__ if vars(base).get(name) is function), None)
    if function.__code__.co_filename == "<string>" and base and dataclasses.is_dataclass(base):
        return _of_dataclass(cx, base, function, arguments, keywords)
    return None


def _instantiate(cx: Flow, cls: Any, arguments: Sequence[Value], keywords: Keywords) -> Value | None:
    if issubclass(cls, enum.Enum) and not issubclass(cls, enum.Flag):
        return cx.call(_member, Const(cls), *arguments)
    if issubclass(cls, tuple) and getattr(cls.__new__, "__module__", "").startswith("namedtuple_"):
        defaults = {name: cx.heap.describe(each) for name, each in cls._field_defaults.items()}  # type: ignore[attr-defined]
        values = _bound(cx, cls._fields, defaults, arguments, keywords)  # type: ignore[attr-defined]
        return Struct(cls, list(values.values()))
    if cls is types.SimpleNamespace:
        return memory.new_object(cx, cls, keywords)
    is_ordinary = cls.__new__ is object.__new__ and type(cls).__call__ is type.__call__
    if not (is_plain_class(cls) and is_ordinary) or getattr(cls, "__abstractmethods__", None):
        return None
    instance = memory.new_object(cx, cls, {})
    cx.call(attributes.read(cx, instance, "__init__"), *arguments, **keywords)
    return instance


@emits(object.__init__)
def _initialise_nothing(cx: Flow, instance: Value) -> Value:
    return NONE


def _member(cls: Any, value: Any) -> Any:
    for member in cls:
        if member.value == value:
            return member
    require(False, "a value that is not in its enum", ValueError if _has_no_fallback(cls) else None)
    return None


@primitive
def _has_no_fallback(cx: Flow, cls: Value) -> Value:
    return Const(cls.value._missing_.__func__ is enum.Enum._missing_.__func__)  # type: ignore[attr-defined]


def _bound(
    cx: Flow,
    names: Sequence[str],
    defaults: Keywords,
    arguments: Sequence[Value],
    keywords: Keywords,
) -> dict[str, Value]:
    given = dict(zip(names, arguments, strict=False))
    is_right = len(arguments) <= len(names) and keywords.keys() <= set(names) - given.keys()
    given |= keywords
    cx.guard(
        is_right and all(name in given or name in defaults for name in names),
        "arguments that a class does not take",
    )
    return {name: given.get(name) or defaults[name] for name in names}


def _of_named_tuple(cx: Flow, name: str, owner: Value, keywords: Keywords) -> Value | None:
    fields = dict(zip(owner.cls._fields, owner.items, strict=True))
    if name == "_asdict":
        return records.display(cx, [(Const(key), value) for key, value in fields.items()])
    return cx.call(owner.cls, **{**fields, **keywords}) if name == "_replace" else None


def _of_dataclass(cx: Flow, cls: Any, function: Any, arguments: Sequence[Value], keywords: Keywords) -> Value:
    (owner, *others), name, fields = arguments, function.__name__, dataclasses.fields(cls)

    def values(instance: Value, names: Sequence[str]) -> Value:
        return tuple_of([attributes.read(cx, instance, each) for each in names])

    if name == "__init__":
        _initialise(cx, cls, owner, others, keywords)
        return NONE
    if name == "__hash__":
        return cx.call(
            hash, values(owner, [f.name for f in fields if (f.compare if f.hash is None else f.hash)])
        )
    if name not in _COMPARISONS:
        raise Unsupported(f"{name} of the dataclass {cls.__name__}")
    if others[0].cls is not owner.cls:
        return Const(NotImplemented)
    compared = [field.name for field in fields if field.compare]
    return cx.call(getattr(operator, name), values(owner, compared), values(others[0], compared))


def _initialise(cx: Flow, cls: Any, owner: Value, arguments: Sequence[Value], keywords: Keywords) -> None:
    fields = dataclasses.fields(cls)
    taken = sorted((field for field in fields if field.init), key=lambda field: field.kw_only is True)
    code = cls.__init__.__code__
    cx.guard(code.co_argcount + code.co_kwonlyargcount == len(taken) + 1, "a dataclass with an InitVar")
    cx.guard(len(arguments) < code.co_argcount, "arguments that a class does not take")
    optional = {
        f.name: UNBOUND for f in fields if (f.default, f.default_factory) != (dataclasses.MISSING,) * 2
    }
    given = _bound(cx, [field.name for field in taken], optional, arguments, keywords)
    for field in fields:
        value = given.get(field.name, UNBOUND)
        if value.key == UNBOUND.key and field.default_factory is not dataclasses.MISSING:
            with cx.changed(path=cx.path_to(field.name)):
                value = cx.call(cx.heap.describe(field.default_factory))
        elif value.key == UNBOUND.key and field.default is not dataclasses.MISSING:
            value = cx.heap.describe(field.default)
        if value.key != UNBOUND.key:
            cx.call(
                object.__setattr__ if cls.__dataclass_params__.frozen else _assign,
                owner,
                Const(field.name),
                value,
            )
    if hasattr(cls, "__post_init__"):
        cx.call(attributes.read(cx, owner, "__post_init__"))


@whole_primitive
def _assign(cx: Flow, owner: Value, name: Value, value: Value) -> Value:
    attributes.write(cx, owner, name.value, value)
    return NONE


@primitive
def _field_names(cx: Flow, instance: Value) -> Value:
    cx.guard(
        all(field.init for field in dataclasses.fields(instance.cls)),
        "a dataclass with a field outside __init__",
    )
    return tuple_of([Const(field.name) for field in dataclasses.fields(instance.cls)])


@primitive
def _is_dataclass(cx: Flow, value: Value) -> Value:
    return Const(dataclasses.is_dataclass(value.cls))


@emits(dataclasses.replace, splits=False)
def _replace(cx: Flow, instance: Value, /, **changes: Value) -> Value:
    def of_one(one: Value) -> Value:
        fields = {name.value: attributes.read(cx, one, name.value) for name in _field_names(cx, one).items}
        return cx.call(one.cls, **{**fields, **changes})

    return cx.split(instance, of_one)


@models(dataclasses.asdict)
def _as_dict(obj: Any) -> Any:
    return {name: _plain_field(getattr(obj, name)) for name in _field_names(obj)}


@models(dataclasses.astuple)
def _as_tuple(obj: Any) -> Any:
    return tuple([_plain_field(getattr(obj, name)) for name in _field_names(obj)])


@models()
def _plain_field(value: Any) -> Any:
    is_nested = isinstance(value, list | tuple) and any(_is_dataclass(item) for item in value)
    require(
        not (is_nested or _is_dataclass(value) or isinstance(value, dict)), "asdict of nested dataclasses"
    )
    return copy.deepcopy(value)


@primitive
def _is_immutable(cx: Flow, value: Value) -> Value:
    return Const(issubclass(value.cls, (*folding.IMMUTABLE, types.FunctionType, range)))


@primitive
def _address(cx: Flow, value: Value) -> Value:
    """It holds until the end of the step."""
    reference = value.base if value.cls is np.ndarray else value.storable(cx)
    return Scalar(int, cx.emit(f"ptrtoint ptr {memory.address(cx, reference)} to i64"))


@primitive
def _copy_fields(cx: Flow, instance: Value, convert: Value) -> Value:
    has_hook = any(hasattr(instance.cls, name) for name in ("__deepcopy__", "__setstate__", "python_class"))
    if not isinstance(instance, Ref) or has_hook or attributes.special_method(instance, "__getstate__"):
        raise Unsupported(f"a copy of a {attributes.python_class(instance).__name__}")
    names = [*instance.cell.fields, *(name for member in instance.cell.members for name in fields_of(member))]
    fields = {}
    for name in dict.fromkeys(names):
        with cx.changed(path=cx.path_to(name)):
            value = memory.get_field(cx, instance, name)
            fields[name] = cx.split(
                value, lambda one: one if one.key == UNBOUND.key else cx.call(convert, one)
            )
    return memory.new_object(cx, instance.cls, fields)


@models(copy.copy)
def _copy(x: Any) -> Any:
    if _is_immutable(x) or isinstance(x, tuple):
        return x
    if isinstance(x, np.ndarray):
        return np.array(x)
    if hasattr(x, "__copy__") or isinstance(x, list | dict | set):
        return x.copy() if hasattr(x, "__len__") else x.__copy__()
    return _copy_fields(x, lambda value: value)


@models(copy.deepcopy)
def _deep_copy(x: Any) -> Any:
    return _copy_all(x, [])


@models()
def _copy_all(x: Any, seen: list[int]) -> Any:
    if _is_immutable(x):
        return x
    if isinstance(x, tuple):
        parts = [_copy_all(part, seen) for part in x]
        return tuple(parts) if type(x) is tuple else type(x)(*parts)
    if _address(x) in seen:
        refuse("a deep copy of something that holds one object twice")
    seen.append(_address(x))
    if isinstance(x, np.ndarray):
        return np.array(x)
    if isinstance(x, list | dict) or hasattr(x, "maxlen"):
        return _copy_items(x, seen)
    if isinstance(x, set):
        return set(list(x))  # noqa: C414
    return _copy_fields(x, lambda value: _copy_all(value, seen))


def _copy_items(container: Any, seen: list[int]) -> Any:
    result = container.copy()
    for key in container if isinstance(container, dict) else range(len(container)):
        result[key] = _copy_all(container[key], seen)
    return result
