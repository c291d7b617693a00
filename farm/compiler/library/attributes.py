"""Reading and writing attributes, by Python's rules for descriptors."""

import collections
import enum
import functools
import logging
import types
from typing import Any

import numpy as np

from farm.compiler import memory
from farm.compiler.flow import Flow
from farm.compiler.library import folding, scalars, shared_variables
from farm.compiler.library.registry import emits, entry_for, whole_primitive
from farm.compiler.values import (
    NONE,
    UNBOUND,
    Array,
    Const,
    Opaque,
    Ref,
    Struct,
    Unsupported,
    Value,
    boolean,
    bound,
    options_of,
)

MODELS: dict[type, type] = {}
"""For a builtin class whose objects are not in the heap: the class that has their methods."""

_MISSING = object()
_TUPLE_FIELD = type(collections.namedtuple("Probe", "field").field)  # type: ignore[attr-defined]
_READABLE = (*folding.IMMUTABLE, types.ModuleType, types.FunctionType, np.ufunc, logging.Logger)


def python_class(value: Value) -> type:
    """What `type` gives."""
    return getattr(value.cls, "python_class", value.cls)


def in_class(cls: type, name: str, after: type | None = None) -> Any:
    """What the class or one of its bases defines."""
    bases = cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__
    return next((vars(base)[name] for base in bases if name in vars(base)), _MISSING)


def special_method(value: Value, name: str) -> Any:
    """The Python function that an operator calls on this value, or None."""
    models = [model for base, model in MODELS.items() if issubclass(value.cls, base)]
    for cls in (value.cls, *models):
        if isinstance(found := in_class(cls, name), types.FunctionType):
            return found
    return None


def read(cx: Flow, owner: Value, name: str) -> Value:
    def of_one(one: Value) -> Value:
        reason = f"the attribute {name} of {scalars.describe(one)}, which has none"
        return cx.without(look_up(cx, one, name), UNBOUND.key, reason, AttributeError)

    return cx.split(owner, of_one)


def look_up(cx: Flow, owner: Value, name: str) -> Value:
    """The attribute, which is unbound where Python would find none."""
    if isinstance(owner, Opaque):
        raise Unsupported(owner.what)
    if name == "__class__":
        return Const(python_class(owner))
    if isinstance(owner, Const) and not isinstance(owner.value, np.generic):
        return _of_constant(cx, owner, name)
    if isinstance(owner, Ref):
        return _of_object(cx, owner, name)
    if owner.cls is super:
        cls, instance = owner.items
        is_class = isinstance(instance, Const) and isinstance(instance.value, type)
        return _bind(cx, in_class(instance.value if is_class else instance.cls, name, cls.value), instance)
    if owner.cls in (slice, range) and name in ("start", "stop", "step"):
        return owner.items[("start", "stop", "step").index(name)]
    return _of_builtin(cx, owner, name)


def _of_builtin(cx: Flow, owner: Value, name: str) -> Value:
    found = in_class(owner.cls, name)
    if found is _MISSING:
        return UNBOUND
    is_numpy = isinstance(owner, Array) or issubclass(owner.cls, np.generic)
    if is_numpy and hasattr(np.ndarray, name):
        found = getattr(np.ndarray, name)
    elif isinstance(found, types.MethodDescriptorType | types.WrapperDescriptorType):
        if owner.cls is list and not special_method(owner, name):
            return _of_object(cx, owner.storable(cx), name)
        found = special_method(owner, name) or getattr(float if owner.cls is np.float64 else owner.cls, name)
    return _bind(cx, found, owner)


def _of_constant(cx: Flow, owner: Value, name: str) -> Value:
    thing = owner.value
    if not isinstance(thing, _READABLE):
        raise Unsupported(f"{name} of {scalars.describe(owner)}, which the compiler cannot look into")
    found = in_class(owner.cls, name)
    if isinstance(found, types.MethodDescriptorType) or (
        isinstance(thing, enum.Enum) and type(found) is property
    ):
        return _bind(cx, found, owner)
    attribute = getattr(thing, name, _MISSING)
    if attribute is _MISSING:
        return UNBOUND
    return shared_variables.read(cx, _namespace(thing, name), name, lambda: attribute)


def _namespace(thing: Any, name: str) -> Any:
    """The module's dict or the class that has the attribute."""
    if isinstance(thing, types.ModuleType):
        return vars(thing)
    return next((base for base in getattr(thing, "__mro__", ()) if name in vars(base)), None)


def _of_object(cx: Flow, owner: Value, name: str) -> Value:
    is_model = hasattr(owner.cls, "python_class")
    if isinstance(in_class(owner.cls, "__getattribute__"), types.FunctionType):
        raise Unsupported(f"{scalars.describe(owner)}, which has a __getattribute__")
    found = in_class(MODELS.get(owner.cls, owner.cls), name)
    if isinstance(found, property):
        return _bind(cx, found, owner)

    def elsewhere() -> Value:
        if isinstance(found, functools.cached_property):
            memory.set_field(cx, owner, name, value := cx.call(found.func, owner).storable(cx))
            return value
        if found is not _MISSING and not hasattr(type(found), "__get__"):
            return shared_variables.read(cx, _namespace(owner.cls, name), name, lambda: found)
        if found is not _MISSING and not isinstance(found, types.MemberDescriptorType):
            return _bind(cx, found, owner)
        if is_model and hasattr(owner.cls.python_class, name):
            raise Unsupported(f"{owner.cls.python_class.__name__}.{name}, which the compiler does not have")
        fallback = special_method(owner, "__getattr__")
        return cx.call(fallback, owner, Const(name)) if fallback else UNBOUND

    own = UNBOUND if owner.cls in MODELS else memory.get_field(cx, owner, name)
    if UNBOUND.key not in options_of(own):
        return own
    if found is _MISSING and not is_model and not special_method(owner, "__getattr__"):
        return own
    return cx.branch(cx.is_option(own, UNBOUND.key), elsewhere, lambda: cx.without(own, UNBOUND.key, name))


def _bind(cx: Flow, found: Any, owner: Value) -> Value:
    if found is _MISSING:
        return UNBOUND
    if isinstance(found, property):
        return cx.call(found.fget, owner)
    if isinstance(found, staticmethod):
        return cx.heap.describe(found.__func__)
    if isinstance(found, classmethod):
        cls = owner if isinstance(owner, Const) and isinstance(owner.value, type) else Const(owner.cls)
        return bound(found.__func__, cls)
    if isinstance(found, _TUPLE_FIELD):
        return owner.items[found.__reduce__()[1][0]]
    if isinstance(found, types.GetSetDescriptorType):
        return cx.call(found, owner)
    if isinstance(found, types.FunctionType | types.MethodDescriptorType | types.WrapperDescriptorType):
        return bound(found, owner)
    if hasattr(type(found), "__get__"):
        if entry_for(found):
            return bound(found, owner)
        raise Unsupported(f"an attribute that is a {type(found).__name__}")
    return cx.heap.describe(found)


def write(cx: Flow, owner: Value, name: str, value: Value) -> None:
    def to_one(one: Value) -> None:
        if setter := special_method(one, "__setattr__"):
            cx.call(setter, one, Const(name), value)
        else:
            _write_plainly(cx, one, Const(name), value)

    cx.split(owner, to_one)


@emits(object.__setattr__, splits=False)
def _write_plainly(cx: Flow, owner: Value, name: Value, value: Value) -> Value:
    if isinstance(owner, Const) and isinstance(owner.value, type | types.ModuleType):
        present = vars(owner.value).get(name.value, _MISSING)
        if present is _MISSING or callable(present):
            raise Unsupported(f"a new attribute {name.value} of a class or a module. Keep it in one of self")
        shared_variables.write(cx, _namespace(owner.value, name.value), name.value, lambda: present, value)
        return NONE
    if not isinstance(owner, Ref) or owner.cls in MODELS:
        raise Unsupported(f"a write to {name.value} of {scalars.describe(owner)}")
    found = in_class(owner.cls, name.value)
    if isinstance(found, property) and found.fset:
        cx.call(found.fset, owner, value)
    elif isinstance(found, types.MemberDescriptorType) or (
        owner.cls.__dictoffset__ and not hasattr(type(found), "__set__")
    ):
        memory.set_field(cx, owner, name.value, value)
    else:
        raise Unsupported(f"a write to {name.value}, which {scalars.describe(owner)} does not allow")
    return NONE


def _name(cx: Flow, value: Value) -> str:
    if not (isinstance(value, Const) and isinstance(value.value, str)):
        raise scalars.refusal(value, "as the name of an attribute")
    return value.value


@emits(getattr)
def _get_attribute(cx: Flow, owner: Value, name: Value, default: Value | None = None) -> Value:
    if default is None:
        return read(cx, owner, _name(cx, name))
    found = look_up(cx, owner, _name(cx, name))
    return cx.branch(
        cx.is_option(found, UNBOUND.key), lambda: default, lambda: cx.without(found, UNBOUND.key, "")
    )


@emits(hasattr)
def _has_attribute(cx: Flow, owner: Value, name: Value) -> Value:
    if not isinstance(owner, Ref | Const | Opaque) or hasattr(owner.cls, "python_class"):
        return Const(hasattr(python_class(owner), _name(cx, name)))
    return boolean(cx.negate(cx.is_option(look_up(cx, owner, _name(cx, name)), UNBOUND.key)))


@emits(setattr)
def _set_attribute(cx: Flow, owner: Value, name: Value, value: Value) -> Value:
    write(cx, owner, _name(cx, name), value)
    return NONE


@emits(type)
def _type(cx: Flow, value: Value) -> Value:
    if isinstance(value, Opaque):
        raise Unsupported(value.what)
    return Const(python_class(value))


@emits(isinstance, splits=False)
def _is_instance(cx: Flow, value: Value, classes: Value) -> Value:
    def named(each: Value) -> Any:
        return tuple(map(named, each.items)) if isinstance(each, Struct) else each.value

    holds: Any = False
    for key, option in options_of(value).items():
        if isinstance(option, Opaque) and option.cls is not str:
            cx.without(value, key, option.what)
        elif issubclass(python_class(option), named(classes)):
            holds = cx.either(holds, cx.is_option(value, key))
    is_always = all(issubclass(python_class(each), named(classes)) for each in options_of(value).values())
    return boolean(is_always or holds)


@emits(callable)
def _is_callable(cx: Flow, value: Value) -> Value:
    return Const(in_class(value.cls, "__call__") is not _MISSING)


@whole_primitive
def make(cx: Flow, cls: Value, **fields: Value) -> Value:
    """An object of one of the library's classes. No field of it is ever unbound."""
    return memory.new_object(cx, cls.value, fields)
