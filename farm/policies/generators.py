"""The random generators that a policy's own code may draw from, seeded so that its episodes repeat."""

import contextlib
import inspect
import random
import sys
import types
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from farm.policies.device import torch_generators
from farm.seeds import seed_python_and_numpy

_MOST_SEARCHED = 5000
_LONGEST_SEARCHED = 64
"""A longer list or dict is data, such as a table of values."""


@contextlib.contextmanager
def borrowed_generators() -> Iterator[None]:
    """The environment may draw from the global generators too, so they are put back."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    torch_states = [(generator, generator.get_state()) for generator in torch_generators()]
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for generator, state in torch_states:
            generator.set_state(state)


def seed_generators(seed: int) -> None:
    """Those that `borrowed_generators` puts back. `torch.manual_seed` is too slow to call on every step."""
    seed_python_and_numpy(seed)
    for generator in torch_generators():
        generator.manual_seed(seed)


def next_draws(with_torch: bool = True) -> list[Any]:
    """A fingerprint of the global generators, by which to tell whether code has drawn from them."""
    torch_states = map(state_of, torch_generators()) if with_torch else ()
    return [random.random(), np.random.random(), *torch_states]


def step_seeds(seeds: np.ndarray, steps: np.ndarray) -> list[int]:
    """A seed for each episode's step."""
    # Imported late, since the collector needs no code generator to plan.
    from farm.kernels.streams import uniforms

    listed: list[int] = (uniforms(seeds, steps)[:, 0] * 2**32).astype(np.int64).tolist()
    return listed


def own_generators(root: Any) -> list[Any]:
    """Those that an object holds or that its code names, a space's included, always in the same order."""
    kinds: tuple[type, ...] = (np.random.Generator, np.random.RandomState, random.Random)
    if torch := sys.modules.get("torch"):
        kinds += (torch.Generator,)
    found = []
    seen = {id(root): root}
    waiting = deque([root])
    while waiting and len(seen) < _MOST_SEARCHED:
        each = waiting.popleft()
        if isinstance(each, kinds) and not isinstance(each, random.SystemRandom):
            found.append(each)
            continue
        for part in _parts(each):
            if id(part) not in seen:
                seen[id(part)] = part
                waiting.append(part)
    return found


def reseed(generators: list[Any], seed: int) -> None:
    """Each gets a stream of its own."""
    for number, generator in enumerate(generators, 1):
        own = (seed + number * 0x9E3779B1) % 2**32
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(own).state
        elif hasattr(generator, "manual_seed"):
            generator.manual_seed(own)
        else:
            generator.seed(own)


def state_of(generator: Any) -> Any:
    """A value that is equal for generators that would draw the same numbers."""
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    if isinstance(generator, random.Random):
        return generator.getstate()
    state = generator.get_state()
    return repr(state) if isinstance(state, tuple) else state.numpy().tobytes()


def _parts(thing: Any) -> list[Any]:
    if isinstance(thing, types.FunctionType):
        named = inspect.getclosurevars(thing)
        return [*named.nonlocals.values(), *named.globals.values(), *(thing.__defaults__ or ())]
    if isinstance(thing, types.MethodType):
        return [thing.__self__, thing.__func__]
    if isinstance(thing, dict | list | tuple):
        values = thing.values() if isinstance(thing, dict) else thing
        return list(values) if len(values) <= _LONGEST_SEARCHED else []
    if isinstance(thing, type):
        own = [base for base in thing.__mro__ if not _is_library(base)]
        return [value for base in own for value in vars(base).values()]
    if isinstance(thing, types.ModuleType) or not hasattr(thing, "__dict__"):
        return []
    if "_modules" in vars(thing) and _is_library(type(thing)):
        return [thing._modules]  # torch's and SB3's own modules draw from the global generator.
    # A space makes its generator on first use.
    lazy = [thing.np_random] if hasattr(type(thing), "sample") and hasattr(type(thing), "np_random") else []
    partial = [getattr(thing, name) for name in ("func", "args", "keywords") if hasattr(type(thing), name)]
    return [*lazy, *partial, *vars(thing).values(), type(thing)]


def _is_library(kind: type) -> bool:
    package = str(kind.__module__).partition(".")[0]
    return (
        package in ("gymnasium", "numpy", "torch", "stable_baselines3", "farm")
        or package in sys.stdlib_module_names
    )
