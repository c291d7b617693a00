"""A torch module, TorchScript or an exported program, on torch."""

import contextlib
import inspect
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributions, nn
from torch.export.passes import move_to_device_pass

from farm.policies import generators
from farm.policies.device import worker_device
from farm.policies.graph.from_torch import Tracer
from farm.policies.graph.tensors import Graph, Tensor, Unreadable
from farm.policies.models import Arrays, Model, Port, Step
from farm.policies.models.module_state import Attributes, copy_module, leaves, rebuilt
from farm.policies.models.wiring import FIRST_STEP, MASKS
from farm.spaces import Space

_STATE_PARAMETER = re.compile(r"state|hidden|memory|carry|^h[xcs]*$", re.IGNORECASE)
_CLEARS = re.compile(r"reset|clear|init|zero")


def load_script(path: str) -> Any:
    """TorchScript, on the worker's device. Its constants cannot be moved later."""
    with Path(path).open("rb") as file:
        return torch.jit.load(file, map_location=worker_device())


def load_program(path: str) -> Any:
    """What `torch.export.save` wrote, under any name."""
    with Path(path).open("rb") as file:
        return torch.export.load(file)


class TorchModel(Model):
    """Each episode has a copy of the module, so that no state inside it can pass to another."""

    runtime = "module"
    uses_global_generators = True

    def __init__(self, module: Any) -> None:
        torch.set_num_threads(1)
        self._device = worker_device()
        self._module = _moved(self._prepared(module), self._device)
        self._has_generators = bool(generators.own_generators(self._module))

    def signatures(self, observations: Space) -> Iterator[list[Port]]:
        first, *others = _parameters(self._module, required=True) or ["input"]
        dtype = next((_dtype(each) for each in self._module.parameters()), "float32")
        if observations.is_keyed and {first, *others} <= observations.parts.keys():
            yield [_ports(key, observations.parts[key], dtype)[0] for key in (first, *others)]
            return
        options = [[port] for port in _ports(first, observations, dtype)]
        if observations.is_keyed:
            parts = observations.parts.items()
            options.insert(0, [_ports(f"{first}.{key}", part, dtype)[0] for key, part in parts])
        for ports, *rest in itertools.product(options, *(self._other_ports(name, dtype) for name in others)):
            yield [*ports, *itertools.chain(*rest)]

    def begin(self, seed: int, outputs: Sequence[str] = (), reset: str = "") -> Step:
        module = self._fresh(reset)
        own = generators.own_generators(module) if self._has_generators else []
        seeds = itertools.count(seed)

        def step(feeds: Arrays) -> Arrays:
            generators.reseed(own, next(seeds))
            # The optimiser would change a TorchScript module's bits after its first few calls.
            with torch.no_grad(), torch.jit.optimized_execution(False):
                results = self._call(module, self._tensors(feeds))
            return {name: results[name].detach().cpu().numpy().copy() for name in outputs or results}

        return step

    def find_reset(self, feeds: Arrays) -> tuple[str, list[str]]:
        used = self._after_steps(feeds, "")
        state = Attributes(used).changed_from(Attributes(self._module))
        if not state:
            return "", []
        for name in _clearing_methods(self._module):
            with contextlib.suppress(Exception):
                cleared = Attributes(self._fresh(name))
                again = copy_module(used)
                with torch.no_grad():
                    _method(again, name)()
                is_repeatable = not Attributes(again).changed_from(cleared)
                if is_repeatable and set(cleared.changed_from(Attributes(self._module))) <= set(state):
                    return name, []
        saved = Attributes(self._module)
        dirty = [key for key in state if any(map(_is_nonzero, leaves(saved.get(key))))]
        warning = (
            f"It keeps a state in {', '.join(dirty)}, and has no method that clears it. Each episode starts "
            "from the saved values, which are not zero."
        )
        return "", [warning] if dirty else []

    def keeps_state(self, feeds: Arrays) -> bool:
        return bool(Attributes(self._after_steps(feeds, "")).changed_from(Attributes(self._module)))

    def draws(self, output: str, feeds: Arrays) -> bool:
        return self._draws(feeds, with_torch=True)

    def trace(
        self, graph: Graph, feeds: Mapping[str, Any], examples: Arrays, outputs: Sequence[str], reset: str
    ) -> dict[str, Tensor]:
        if self._draws(examples, with_torch=False):  # The tracer sees whether torch's draws matter.
            raise Unreadable("it draws random numbers")
        tracer, module = Tracer(graph), self._after_steps(examples, reset)
        states = self._mark_state(tracer, graph, module, reset)
        tensors = self._tensors(examples)
        for name, tensor in tensors.items():
            tracer.mark(tensor, feeds[name])
        with tracer.running():
            results = self._call(module, tensors)
        after = Attributes(module)
        for key in after:
            if key not in states and any(map(tracer.follows, leaves(after.get(key)))):
                raise Unreadable(f"its {key} is a state that test observations did not change")
        for key, before in states.items():
            now = [graph.tensor(tracer.read(each)) for each in leaves(after.get(key))]
            if [each.shape for each in now] != [each.shape for each in before]:
                raise Unreadable(f"its {key} changes shape")
            graph.updates += zip(before, now, strict=True)
        return {name: graph.tensor(tracer.read(results[name])) for name in outputs}

    def _prepared(self, module: Any) -> nn.Module:
        module = copy_module(getattr(module, "_orig_mod", module)).eval()  # As torch.compile wraps it.
        optional = _parameters(module, required=False)[len(_parameters(module, required=True)) :]
        carried = next(filter(_STATE_PARAMETER.search, optional), None)
        return _Carrying(module, carried) if carried else module

    def _call(self, module: Any, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """An input named `a.b` is item `b` of the argument `a`."""
        arguments: dict[str, Any] = {}
        for name, tensor in tensors.items():
            argument, dot, key = name.partition(".")
            arguments[argument] = {**arguments.get(argument, {}), key: tensor} if dot else tensor
        values = [tuple(each.values()) if _is_numbered(each) else each for each in arguments.values()]
        return dict(_named_outputs(module(*values)))

    def _tensors(self, feeds: Arrays) -> dict[str, torch.Tensor]:
        # Copied, since BLAS results can depend on an input's address, and torch aligns its own memory.
        return {name: torch.tensor(values, device=self._device) for name, values in feeds.items()}

    def _fresh(self, reset: str) -> nn.Module:
        module = copy_module(self._module)
        if reset:
            with torch.no_grad():
                _method(module, reset)()
        return module

    def _after_steps(self, feeds: Arrays, reset: str) -> nn.Module:
        module = self._fresh(reset)
        with torch.no_grad(), torch.jit.optimized_execution(False):
            for _ in range(2):
                self._call(module, self._tensors(feeds))
        return module

    def _draws(self, feeds: Arrays, with_torch: bool) -> bool:
        module = self._fresh("")
        own = generators.own_generators(module) if self._has_generators else []
        with generators.borrowed_generators(), torch.no_grad():
            generators.seed_generators(0)
            before = [*generators.next_draws(with_torch), *map(generators.state_of, own)]
            generators.seed_generators(0)
            self._call(module, self._tensors(feeds))
            return before != [*generators.next_draws(with_torch), *map(generators.state_of, own)]

    def _mark_state(
        self, tracer: Tracer, graph: Graph, used: nn.Module, reset: str
    ) -> dict[str, list[Tensor]]:
        """Whatever steps have changed is state. A state that starts as None is taken to start as zeros."""
        now = Attributes(used)
        start = Attributes(self._fresh(reset))
        states = {}
        for key in now.changed_from(start):
            tensors, initial = leaves(now.get(key)), leaves(start.get(key))
            if not all(isinstance(each, torch.Tensor) for each in (*tensors, *initial)):
                raise Unreadable(f"its {key} changes from step to step, and is not a tensor")
            if [each.numel() for each in initial] != [each.numel() for each in tensors]:
                initial = [torch.zeros_like(each) for each in tensors]
            # Two attributes may be views of one tensor, and each needs cells of its own.
            tensors = [each.clone() for each in tensors]
            now.set(key, rebuilt(now.get(key), tensors))
            pairs = zip(initial, tensors, strict=True)
            states[key] = [graph.state(first.detach().numpy().reshape(each.shape)) for first, each in pairs]
            for tensor, cells in zip(tensors, states[key], strict=True):
                tracer.mark(tensor, cells)
        return states

    def _other_ports(self, name: str, dtype: str) -> list[list[Port]]:
        """A further argument is a flag or a state, whose shape the recurrent layer's weights suggest."""
        if FIRST_STEP.search(name):
            return [[Port(name, (1,), kind)] for kind in (dtype, "bool")]
        if MASKS.search(name):
            return [[Port(name, (1, -1), kind)] for kind in ("bool", dtype)]
        weights = [each for key, each in self._module.state_dict().items() if "weight_hh" in key]
        if not weights:
            return [[Port(name, (1, 1), dtype)]]
        shapes = [(len(weights), 1, weights[0].shape[1]), (1, weights[0].shape[1])]
        pairs = [[Port(f"{name}.{place}", shape, dtype) for place in range(2)] for shape in shapes]
        return [*([Port(name, shape, dtype)] for shape in shapes), *pairs]


class ExportedModel(TorchModel):
    """A `torch.export` program, which declares its inputs."""

    def __init__(self, program: Any) -> None:
        self._program = program
        super().__init__(program)

    def signatures(self, observations: Space) -> Iterator[list[Port]]:
        values = {
            node.name: node.meta.get("val") for node in self._program.graph.find_nodes(op="placeholder")
        }
        ports = []
        for name in self._program.graph_signature.user_inputs:
            if isinstance(example := values.get(name), torch.Tensor):
                shape = tuple(size if isinstance(size, int) else 1 for size in example.shape)
                ports.append(Port(name, shape, _dtype(example)))
        yield ports

    def _prepared(self, module: Any) -> nn.Module:
        if self._device.type != "cpu":
            module = move_to_device_pass(module, self._device)
        unlifted: nn.Module = module.module()
        return unlifted

    def _call(self, module: Any, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        # An input that is not a tensor was fixed by the export, which lists its value in place of a name.
        flat = [tensors.get(each, each) for each in self._program.graph_signature.user_inputs]
        arguments, options = self._program.call_spec.in_spec.unflatten(flat)
        return dict(_named_outputs(module(*arguments, **options)))


class _Carrying(nn.Module):
    """For `forward(observation, state=None)`, which returns its next state last."""

    def __init__(self, inner: nn.Module, parameter: str) -> None:
        super().__init__()
        self.inner = inner
        self.parameter = parameter
        self.state: Any = None

    def forward(self, *arguments: Any) -> Any:
        result = self.inner(*arguments, **({} if self.state is None else {self.parameter: self.state}))
        if not isinstance(result, tuple | list) or len(result) < 2:
            return result
        *outputs, self.state = result
        return outputs


def _moved(module: nn.Module, device: torch.device) -> nn.Module:
    """`to` leaves behind a tensor that is a plain attribute, as a recurrent state often is."""
    attributes = Attributes(module.to(device))
    for key in attributes:
        value = attributes.get(key)
        held = leaves(value)
        if any(isinstance(each, torch.Tensor) and each.device.type != device.type for each in held):
            moved = [each.to(device) if isinstance(each, torch.Tensor) else each for each in held]
            attributes.set(key, rebuilt(value, moved))
    return module


def _parameters(module: Any, required: bool) -> list[str]:
    """The names of those of its `forward`."""
    if isinstance(module, _Carrying):
        return _parameters(module.inner, required)
    if isinstance(module, torch.jit.ScriptModule):
        arguments = module.forward.schema.arguments[1:]  # type: ignore[attr-defined]
        return [each.name for each in arguments if not (required and each.has_default_value())]
    return [
        each.name
        for each in inspect.signature(module.forward).parameters.values()
        if each.kind <= each.POSITIONAL_OR_KEYWORD and not (required and each.default is not each.empty)
    ]


def _ports(name: str, space: Space, dtype: str) -> list[Port]:
    """The ways in which a module may take this observation."""
    shapes = [(1, *space.shape), (1, space.width), space.shape, (1, 1, *space.shape)]
    if space.kind == "Dict":
        return [Port(name, (1, space.width), dtype)]
    if space.sizes:
        numbers = [Port(name, shape, kind) for kind in ("int64", dtype) for shape in (shapes[0], shapes[3])]
        return [Port(name, (1, space.width), dtype), *numbers]
    if len(space.shape) == 3:
        shapes.insert(1, (1, space.shape[2], *space.shape[:2]))
    return [Port(name, shape, dtype) for shape in dict.fromkeys(shapes)]


def _named_outputs(result: Any, name: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Named by their keys, fields or places."""
    prefix = f"{name}." if name else ""
    if isinstance(result, torch.Tensor):
        yield name or "output", result
    elif isinstance(result, distributions.Distribution):
        yield from _named_outputs(_parameters_of(result), name)
    elif hasattr(result, "items") or hasattr(result, "_asdict"):
        for key, each in (result._asdict() if hasattr(result, "_asdict") else result).items():
            yield from _named_outputs(each, f"{prefix}{key}")
    elif isinstance(result, tuple | list):
        for place, each in enumerate(result):
            yield from _named_outputs(each, f"{prefix}{place}")
    elif isinstance(result, np.ndarray | np.number | int | float):
        yield name or "output", torch.as_tensor(result)


def _parameters_of(distribution: Any) -> dict[str, torch.Tensor]:
    """What is needed to sample from it, if the kernel can, and otherwise its likeliest value."""
    if isinstance(distribution, distributions.Independent):
        return _parameters_of(distribution.base_dist)
    if isinstance(distribution, distributions.Categorical):
        return {"logits": distribution.logits}
    if isinstance(distribution, distributions.Normal):
        return {"mean": distribution.loc, "log_std": distribution.scale.log()}
    likeliest = getattr(distribution, "base_dist", distribution).mode
    for transform in getattr(distribution, "transforms", ()):
        likeliest = transform(likeliest)
    return {"mode": likeliest}


def _clearing_methods(module: Any) -> list[str]:
    """TorchScript's may have any name. Python's can do anything, so only likely names are tried."""
    if isinstance(module, _Carrying):
        return [f"inner.{name}" for name in _clearing_methods(module.inner)]
    if isinstance(module, torch.jit.ScriptModule):
        return [name for name in module._c._method_names() if not name.startswith(("forward", "__"))]
    return [name for name in dir(module) if _CLEARS.search(name) and not hasattr(nn.Module, name)]


def _method(module: nn.Module, name: str) -> Any:
    owner, _, own = name.rpartition(".")
    return getattr(module.get_submodule(owner) if owner else module, own)


def _is_numbered(argument: Any) -> bool:
    return isinstance(argument, dict) and all(key.isdigit() for key in argument)


def _is_nonzero(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and bool(value.any())


def _dtype(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
