"""Conditions as plain Gymnasium wrappers, which go outside the user's own.

An instance serves one set of conditions for its whole life, so none can leak into another's episodes. The
wrappers keep to simple Python, so that they compile along with the environment.
"""

import contextlib
import copy
import re
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from farm.envs.conditions import (
    ATTRIBUTE,
    OPTION,
    Draw,
    stream_of,
)
from farm.envs.layers import layers
from farm.errors import BadInput, did_you_mean

_MOST_LISTED = 12


class Condition(gym.Wrapper):
    """One condition. Its `value` is fixed, or drawn when an episode begins."""

    def __init__(self, env: gym.Env, name: str, value: Any) -> None:
        super().__init__(env)
        self.name = name
        self.draw = Draw.of(name, value)
        self.value = self.draw.at(0) if self.draw else value

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        # A reset without a seed follows a lost life, within one episode.
        if seed is not None:
            if self.draw is not None:
                self.value = self.draw.at(seed)
            self.begin(seed)
        return self.restart(seed, options)

    def begin(self, seed: int) -> None:
        """Called before the first reset of an episode."""

    def restart(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        """Resets the environment within."""
        if options is None:  # Some environments' reset takes none.
            return self.env.reset(seed=seed)
        return self.env.reset(seed=seed, options=options)

    def overwritten(self) -> list[str]:
        """After a reset, the conditions that it undid."""
        return []


class ResetOption(Condition):
    """An entry of `reset(options=...)`."""

    def __init__(self, env: gym.Env, name: str, value: Any) -> None:
        super().__init__(env, name, value)
        self.key = name.removeprefix(OPTION)

    def restart(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        given = {} if options is None else dict(options)
        given[self.key] = _snapshot(self.value)
        return self.env.reset(seed=seed, options=given)


class Attribute(Condition):
    """An attribute of the unwrapped environment, set before each reset."""

    def __init__(self, env: gym.Env, name: str, value: Any, path: list[Any]) -> None:
        super().__init__(env, name, value)
        self.key = path[-1]
        self.path = tuple(path[:-1])
        usual = _read(self.holder(), self.key)
        self.is_whole = isinstance(usual, int | np.integer)
        self.value = _like(usual, self.value, name)

    def holder(self) -> Any:
        """The object that has the attribute."""
        holder: Any = self.env.unwrapped
        for key in self.path:
            holder = holder[key] if _is_indexed(holder) else getattr(holder, key)
        return holder

    def restart(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        setattr(self.env.unwrapped, self.key, _snapshot(self.value))
        return super().restart(seed, options)

    def overwritten(self) -> list[str]:
        return [] if _equal(_read(self.holder(), self.key), self.value) else [self.name]


class InnerAttribute(Attribute):
    """One within a dict, array or object, which other instances may share. So it holds only during calls."""

    def __init__(self, env: gym.Env, name: str, value: Any, path: list[Any]) -> None:
        super().__init__(env, name, value, path)
        self.present = self.value

    def restart(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        holder = self.holder()
        outside = self._swap(holder, _snapshot(self.value))
        try:
            start = Condition.restart(self, seed, options)
            self.present = _read(self.holder(), self.key)
        finally:
            _write(holder, self.key, outside)
        return start

    def step(self, action: Any) -> Any:
        holder = self.holder()
        outside = self._swap(holder, self.present)
        try:
            outcome = self.env.step(action)
            self.present = _read(self.holder(), self.key)
        finally:
            _write(holder, self.key, outside)
        return outcome

    def overwritten(self) -> list[str]:
        return [] if _equal(self.present, self.value) else [self.name]

    def _swap(self, holder: Any, value: Any) -> Any:
        before = _read(holder, self.key)
        _write(holder, self.key, value)
        return before


class Noise(Condition):
    """Its draws are the same at every level, so that levels are compared on the same disturbances."""

    def __init__(self, env: gym.Env, name: str, value: Any) -> None:
        super().__init__(env, name, value)
        self.stream = stream_of(name)
        self.generator = np.random.default_rng(self.stream)

    def begin(self, seed: int) -> None:
        self.generator = np.random.default_rng(seed + self.stream)

    def gaussian(self, values: Any, space: Any) -> Any:
        """The values with noise, in float64."""
        return values + self.value * self.generator.standard_normal(space.shape)


class ObservationNoise(Noise):
    """On every Box. Whole numbers, such as pixels, are rounded and kept within their bounds."""

    def __init__(self, env: gym.Env, name: str, value: Any) -> None:
        super().__init__(env, name, value)
        space: Any = env.observation_space
        self.space = space
        parts: Any = self.space.items() if isinstance(self.space, gym.spaces.Dict) else [("", self.space)]
        self.noisy = [(key, part) for key, part in parts if is_numeric(part) and key != "action_mask"]
        self.is_dict = isinstance(self.space, gym.spaces.Dict)
        self.is_real = not self.is_dict and is_numeric(self.space) and space.dtype.kind == "f"
        if not self.noisy:
            raise BadInput(f"{name} needs Box observations, or a Dict with some, not {self.space}. Drop it.")

    def restart(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        observation, info = super().restart(seed, options)
        return self._disturbed(observation), info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._disturbed(observation), reward, terminated, truncated, info

    def _disturbed(self, observation: Any) -> Any:
        if self.is_real:
            return self.gaussian(observation, self.space).astype(self.space.dtype)
        if not self.is_dict:
            return self._part(observation, self.space)
        return {**observation, **{key: self._part(observation[key], part) for key, part in self.noisy}}

    def _part(self, values: Any, space: Any) -> np.ndarray:
        noisy = self.gaussian(values, space)
        if space.dtype.kind != "f" and self.value:
            noisy = np.clip(np.rint(noisy), space.low, space.high)
        return noisy.astype(space.dtype)


class ActionNoise(Noise):
    """For a Box. The sum is kept within the bounds, as an actuator would keep it."""

    def __init__(self, env: gym.Env, name: str, value: Any) -> None:
        super().__init__(env, name, value)
        self.space: Any = env.action_space
        self.is_whole = not np.issubdtype(env.action_space.dtype, np.floating)

    def step(self, action: Any) -> Any:
        if self.value > 0:
            noisy = self.gaussian(action, self.space)
            if self.is_whole:
                noisy = np.rint(noisy)
            action = np.clip(noisy, self.space.low, self.space.high).astype(self.space.dtype)
        return self.env.step(action)


class RandomActions(Noise):
    """For discrete actions: the chance of a random one, among those that `action_masks` allows."""

    def __init__(self, env: gym.Env, name: str, value: Any) -> None:
        super().__init__(env, name, value)
        if (self.draw.high if self.draw else value) > 1:
            raise BadInput(f"For discrete actions, {name} is a chance. Give one from 0 to 1, not {value}.")
        self.space: Any = env.action_space
        self.is_single = isinstance(self.space, gym.spaces.Discrete)
        if isinstance(self.space, gym.spaces.MultiBinary):
            self.sizes = [2] * int(np.prod(self.space.shape))
        else:
            self.sizes = np.ravel(getattr(self.space, "n" if self.is_single else "nvec")).tolist()
        self.starts = np.resize(getattr(self.space, "start", 0), len(self.sizes)).tolist()
        self.masking = next((layer for layer in layers(env) if hasattr(layer, "action_masks")), None)

    def step(self, action: Any) -> Any:
        is_replaced = self.generator.random() < self.value
        if self.is_single and self.masking is None:
            choice = self.starts[0] + int(self.generator.random() * self.sizes[0])
            return self.env.step(np.int64(choice) if is_replaced else action)
        shares = self.generator.random(len(self.sizes))
        return self.env.step(self._allowed(shares, action) if is_replaced else action)

    def _allowed(self, shares: np.ndarray, action: Any) -> Any:
        masks = np.ones(sum(self.sizes)) if self.masking is None else self.masking.action_masks
        flat = np.concatenate(list(masks() if callable(masks) else masks), axis=None)
        choices = np.array(action, self.space.dtype).ravel()
        for part, mask in enumerate(np.split(flat, np.cumsum(self.sizes)[:-1])):
            if len(allowed := np.flatnonzero(mask)):
                choices[part] = self.starts[part] + allowed[int(shares[part] * len(allowed))]
        return choices.reshape(self.space.shape)[()]


class Delay(Condition):
    """Until the first item is old enough, it is the one that is passed on."""

    def __init__(self, env: gym.Env, name: str, value: Any) -> None:
        super().__init__(env, name, value)
        self.waiting: deque[Any] = deque()

    def delayed(self, item: Any) -> Any:
        """Takes this step's item, and gives the one that is due."""
        self.waiting.append(_snapshot(item))
        if len(self.waiting) > self.value + 1:
            self.waiting.popleft()
        return _snapshot(self.waiting[0])


class ObservationDelay(Delay):
    """The policy sees the observation of some steps ago."""

    def restart(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        self.waiting.clear()
        observation, info = super().restart(seed, options)
        return self.delayed(observation), info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self.delayed(observation), reward, terminated, truncated, info


class ActionDelay(Delay):
    """The environment gets the action of some steps ago."""

    def restart(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        self.waiting.clear()
        return super().restart(seed, options)

    def step(self, action: Any) -> Any:
        return self.env.step(self.delayed(action))


def attribute_wrapper(env: gym.Env, name: str, value: Any) -> Attribute:
    """For a path such as `config.speed`, `model.opt.gravity[2]` or `links.0.mass`."""
    path: list[Any] = []
    found: Any = env.unwrapped
    holder = found
    for part in re.findall(r"[^][.'\"]+", name.removeprefix(ATTRIBUTE)):
        holder = found
        path.append(_key_in(holder, part, name))
        found = holder[path[-1]] if _is_indexed(holder) else getattr(holder, part)
    if isinstance(found, np.ndarray):
        holder = found
        path.append(...)
    if callable(found) or not path:
        raise BadInput(f"{name} is a function, not a setting. Name an attribute that holds a value.")
    try:
        _write(holder, path[-1], _read(holder, path[-1]))
    except (AttributeError, TypeError, ValueError) as error:
        raise BadInput(f"{name} cannot be set: {error}. Vary what it is made from.") from error
    return (Attribute if len(path) == 1 else InnerAttribute)(env, name, value, path)


def _key_in(holder: Any, part: str, name: str) -> Any:
    keys: dict[str, Any]
    if isinstance(holder, Mapping):
        keys = {str(key): key for key in holder}
    elif _is_indexed(holder):
        keys = {str(index): index for index in (*range(len(holder)), *range(-len(holder), 0))}
    elif hasattr(holder, part):
        return part
    else:
        inherited = set(dir(gym.Env))
        names = [key for key in dir(holder) if key not in inherited]
        keys = {key: key for key in names if not callable(getattr(type(holder), key, None))}
    if part not in keys:
        raise unknown_part(name, f"{type(holder).__name__} has no {part!r}", part, list(keys))
    return keys[part]


def unknown_part(name: str, problem: str, part: str, known: list[str]) -> BadInput:
    """The refusal of a condition that names nothing, with the nearest name."""
    same_letters = [each for each in known if each.lower() == part.lower()]
    hint = did_you_mean(same_letters[0] if same_letters else part, known)
    public = [each for each in known if not each.startswith("_")]
    listed = ", ".join(public[:_MOST_LISTED]) + (", ..." if len(public) > _MOST_LISTED else "")
    return BadInput(f"{name}: {problem}.{hint} It has: {listed or 'none'}.")


def _is_indexed(holder: Any) -> bool:
    return isinstance(holder, Mapping | Sequence | np.ndarray) and not hasattr(holder, "_fields")


def _read(holder: Any, key: Any) -> Any:
    if isinstance(holder, np.ndarray):
        return holder[key].copy()
    return holder[key] if _is_indexed(holder) else getattr(holder, key)


def _write(holder: Any, key: Any, value: Any) -> None:
    if _is_indexed(holder):
        holder[key] = value
    else:
        setattr(holder, key, value)


def _like(usual: Any, value: Any, name: str) -> Any:
    """The value, in the type that the attribute has, where that loses nothing."""
    if isinstance(usual, np.ndarray | np.generic) and usual.dtype.kind in "biuf":
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            converted = np.broadcast_to(np.array(value, usual.dtype), usual.shape)
            if usual.dtype.kind == "f" or _equal(converted, value):
                return converted.copy()[()] if usual.ndim else value
        raise BadInput(f"{name} holds {usual.dtype} of shape {usual.shape}, so it cannot be {value!r:.60}.")
    if isinstance(usual, int | float) and isinstance(value, str | list | dict):
        raise BadInput(f"{name} is {usual!r}, so it cannot be {value!r:.60}. Give a value of that kind.")
    if isinstance(usual, float) and isinstance(value, int):
        return float(value)
    if type(usual) is int and isinstance(value, float) and value.is_integer():
        return int(value)
    return tuple(value) if isinstance(usual, tuple) and isinstance(value, list) else value


def _equal(found: Any, value: Any) -> bool:
    if isinstance(found, np.ndarray | np.generic):
        wanted = np.asarray(value, found.dtype) if found.dtype.kind == "f" else value
        return bool(np.all(found == wanted))
    return bool(np.all(found == value))


def is_numeric(space: Any) -> bool:
    """Whether Gaussian noise can be added to its values."""
    return isinstance(space, gym.spaces.Box) and np.dtype(space.dtype).kind in "iuf"


def _snapshot(value: Any) -> Any:
    """A copy, since an environment may change in place what it gives and what it is given."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, (dict, list, tuple)):
        return copy.deepcopy(value)
    return value
