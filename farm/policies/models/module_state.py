"""What a torch module holds besides its weights, and so may carry from one step to the next."""

import copy
import inspect
from collections.abc import Iterator
from typing import Any

import cloudpickle
import torch
from torch import nn

_OF_EVERY_MODULE = {*vars(nn.Module()), "_flat_weights", "_flat_weight_refs"}


def copy_module(module: nn.Module) -> nn.Module:
    """A deep copy that shares the trainable weights, which acting does not change."""
    weights = [each for each in module.parameters() if each.requires_grad]
    memo: dict[int, Any] = {id(each): each for each in weights}
    if not isinstance(module, torch.jit.ScriptModule):
        # deepcopy refuses a tensor that still has its history from training.
        held = [each for value in Attributes(module).values() for each in leaves(value)]
        memo |= {id(each): each.detach().clone() for each in held if getattr(each, "grad_fn", None)}
    with torch.no_grad():
        return copy.deepcopy(module, memo)


def leaves(value: Any) -> list[Any]:
    """What nested lists, tuples and dicts hold, other than None."""
    if isinstance(value, list | tuple | dict):
        return [
            leaf for each in (value.values() if isinstance(value, dict) else value) for leaf in leaves(each)
        ]
    return [] if value is None else [value]


def rebuilt(value: Any, replacements: list[Any]) -> Any:
    """The same nesting around other leaves."""
    return _rebuilt(value, iter(replacements))


def _rebuilt(value: Any, replacements: Iterator[Any]) -> Any:
    if isinstance(value, dict):
        return {key: _rebuilt(each, replacements) for key, each in value.items()}
    if isinstance(value, list | tuple):
        items = [_rebuilt(each, replacements) for each in value]
        return getattr(value, "_make", type(value))(items)
    return None if value is None else next(replacements)


class Attributes:
    """The buffers and plain attributes of a module and of all inside it, by dotted name."""

    def __init__(self, module: nn.Module) -> None:
        self._owners = {
            f"{path}.{name}".lstrip("."): (owner, name)
            for path, owner, names in _owners(module, "", set())
            for name in names
        }

    def __iter__(self) -> Iterator[str]:
        return iter(self._owners)

    def get(self, key: str) -> Any:
        """None if there is none yet."""
        return getattr(*self._owners[key]) if key in self._owners else None

    def set(self, key: str, value: Any) -> None:
        owner, name = self._owners[key]
        is_parameter = isinstance(getattr(owner, name), nn.Parameter)
        setattr(owner, name, nn.Parameter(value, requires_grad=False) if is_parameter else value)

    def values(self) -> list[Any]:
        return [self.get(key) for key in self._owners]

    def changed_from(self, other: "Attributes") -> list[str]:
        """The names whose values differ from those in another copy."""
        return [key for key in self._owners if not _same(self.get(key), other.get(key))]


def _owners(module: nn.Module, path: str, scripted: set[str]) -> Iterator[tuple[str, nn.Module, list[str]]]:
    """TorchScript does not list its attributes, so `scripted` has the names that its code reads."""
    if isinstance(module, torch.jit.ScriptModule):
        if not scripted and hasattr(module, "forward"):
            graph: Any = module.inlined_graph
            nodes = [graph.findAllNodes(kind) for kind in ("prim::GetAttr", "prim::SetAttr")]
            scripted = {node.s("name") for found in nodes for node in found}
        children = {name for name, _ in module.named_children()}
        names = [name for name in sorted(scripted - children) if module._c.hasattr(name)]
    else:
        frozen = [name for name, each in module.named_parameters(recurse=False) if not each.requires_grad]
        names = [name for name in (*vars(module), *module._buffers, *frozen) if name not in _OF_EVERY_MODULE]
        if isinstance(module, torch.fx.GraphModule):
            names = [name for name in names if isinstance(getattr(module, name), torch.Tensor)]
    yield path, module, names
    for name, child in module.named_children():
        yield from _owners(child, f"{path}.{name}", scripted)


def _same(first: Any, second: Any) -> bool:
    ours, theirs = leaves(first), leaves(second)
    return len(ours) == len(theirs) and all(map(_same_leaf, ours, theirs))


def _same_leaf(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if isinstance(first, torch.Tensor):
        return isinstance(second, torch.Tensor) and torch.equal(first, second)
    if isinstance(first, nn.Module) or inspect.ismethod(first):
        return True  # Modules are compared by their own attributes.
    try:
        return bool(cloudpickle.dumps(first) == cloudpickle.dumps(second))
    except Exception:
        return False
