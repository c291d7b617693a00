"""Many Gymnasium environments, stepped in one tight loop."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import msgspec
import numpy as np

from farm.envs.factory import make_env
from farm.envs.instance import Instance
from farm.envs.instance_budget import InstanceBudget
from farm.envs.layers import is_array_env
from farm.envs.slots import NO_MASKS, Slots, flat_mask
from farm.envs.spec import EnvSpec
from farm.errors import BadInput, describe_failure
from farm.process.resources import held_memory
from farm.spaces import Observations, Space
from farm.work import unwatched_heartbeat

_PICTURE_MODES = ("rgb_array", "pixel")
"""NetHack has the second."""


class GymnasiumSlots(Slots):
    """Makes each instance when its slot is first used, and again after it has raised."""

    budget: InstanceBudget | None = None

    def __init__(
        self, first: Instance, spec: EnvSpec, factory: Path | None, count: int, timeout: float | None
    ):
        self.count = count
        self.observation_space = first.env.observation_space
        self.action_space = first.env.action_space
        self._mask_width = Space.of(self.action_space).mask_width
        self.in_waves = False
        self.failures = {}
        self.restarted = []
        self._make = lambda: Instance(spec, factory, timeout)
        self._fresh = spec.fresh
        self._build_seconds = self._step_seconds = 0.0
        self._scored = first.score is not None
        self._spare: Instance | None = first
        self._instances: list[Any] = [None] * count
        self._infos: list[dict[str, Any]] = [{} for _ in range(count)]
        self._lives_lost = [0] * count
        self._observations = _buffer(self.observation_space, count)
        self._store = _writer(self._observations)
        self.watch(unwatched_heartbeat(), [-1] * count)

    def begin_batch(self) -> int:
        if not self.budget:
            return self.count
        self._build_seconds = self._step_seconds = 0.0
        self.budget.begin_batch()
        return self.budget.count

    def end_batch(self) -> None:
        if self.budget:
            made = sum(instance is not None for instance in self._instances)
            self.budget.end_batch(made, self._build_seconds, self._step_seconds)

    def watch(self, heartbeat: Any, units: list[int]) -> None:
        self._heartbeat, self._units = heartbeat, units

    def reset(self, slots: np.ndarray, seeds: np.ndarray) -> Observations:
        for row, (slot, seed) in enumerate(zip(slots.tolist(), seeds.tolist(), strict=True)):
            self._heartbeat[0] += 1
            self._heartbeat[1] = self._units[slot]
            instance = self._ready(slot)
            self._lives_lost[slot] = 0
            try:
                observation, self._infos[slot] = instance.reset(seed)
                self._store(row, observation)
            except BadInput:
                raise
            except Exception as error:
                self._fail(slot, error)
        self._heartbeat[1] = -1
        return _first(self._observations, len(slots))

    def step(
        self, slots: np.ndarray, actions: np.ndarray
    ) -> tuple[Observations, np.ndarray, np.ndarray, np.ndarray]:
        instances = self._instances
        infos = self._infos
        store = self._store
        heartbeat = self._heartbeat
        units = self._units
        listed = slots.tolist()
        rewards = [0.0] * len(listed)
        terminated, truncated = np.zeros(len(listed), bool), np.zeros(len(listed), bool)
        began = time.perf_counter()
        for row, slot, action in zip(range(len(listed)), listed, actions, strict=True):
            heartbeat[0] += 1
            heartbeat[1] = units[slot]
            try:
                observation, reward, ended, cut, infos[slot] = instances[slot].step(action)
                store(row, observation)
                rewards[row] = reward if isinstance(reward, float) else as_float(reward)
                if ended or cut:
                    terminated[row], truncated[row] = bool(ended), bool(cut)
            except Exception as error:
                self._fail(slot, error)
        heartbeat[1] = -1
        self._step_seconds += time.perf_counter() - began
        if self._scored:
            self._find_restarts(listed)
        return _first(self._observations, len(listed)), np.array(rewards), terminated, truncated

    def masks(self, slots: np.ndarray) -> np.ndarray:
        masks = np.ones((len(slots), self._mask_width), bool)
        for row, slot in enumerate(slots.tolist()):
            try:
                mask = self._instances[slot].mask(self._infos[slot])
                if mask is not None:
                    masks[row] = flat_mask(mask, masks.shape[1])
            except Exception as error:
                self._fail(slot, error)
                continue
            if mask is None:
                raise BadInput(NO_MASKS)
        return masks

    def infos(self, slots: np.ndarray) -> Sequence[dict[str, Any]]:
        return [self._infos[slot] for slot in slots.tolist()]

    def true_score(self, slot: int) -> tuple[float, int] | None:
        score = self._instances[slot].score
        return (score.total, score.length) if score else None

    def close(self) -> None:
        for instance in filter(None, [self._spare, *self._instances]):
            instance.close()

    def _ready(self, slot: int) -> Instance:
        if self._fresh and self._instances[slot]:
            self._drop(slot)
        if self._instances[slot] is None:
            self._instances[slot] = self._spare or self._make_measured(slot)
            self._spare = None
        return self._instances[slot]

    def _make_measured(self, slot: int) -> Instance:
        is_second = slot == 1 and not (self.instance_cost or self.budget)
        held = held_memory() if is_second else 0
        began = time.perf_counter()
        instance = self._make()
        seconds = time.perf_counter() - began
        self._build_seconds += seconds
        if is_second:
            self.instance_cost = seconds, max(0, held_memory() - held)
        return instance

    def _find_restarts(self, slots: list[int]) -> None:
        self.restarted = []
        for slot in slots:
            instance = self._instances[slot]
            if instance and instance.lives_lost != self._lives_lost[slot]:
                self._lives_lost[slot] = instance.lives_lost
                self.restarted.append(slot)

    def _fail(self, slot: int, error: Exception) -> None:
        self.failures[slot] = describe_failure(error)
        self._infos[slot] = {}
        self._drop(slot)

    def _drop(self, slot: int) -> None:
        self._instances[slot].close()
        self._instances[slot] = None


def as_float(reward: Any) -> float:
    """A reward as the loop adds it up."""
    return float(reward.item() if isinstance(reward, np.ndarray) else reward)


def _buffer(space: Any, count: int) -> Any:
    """Observations are copied in at the space's dtype, as DummyVecEnv does."""
    if isinstance(space, gym.spaces.Dict) and all(part.shape is not None for part in space.values()):
        return {key: _buffer(part, count) for key, part in space.items()}
    return np.empty(count, object) if space.shape is None else np.zeros((count, *space.shape), space.dtype)


def _writer(buffer: Observations) -> Any:
    if not isinstance(buffer, dict):
        return buffer.__setitem__

    def store(row: int, observation: dict[str, Any]) -> None:
        for key, part in buffer.items():
            part[row] = observation[key]

    return store


def _first(buffer: Observations, count: int) -> Observations:
    return {key: part[:count] for key, part in buffer.items()} if isinstance(buffer, dict) else buffer[:count]


class RenderingSlots(GymnasiumSlots):
    """Their environments draw themselves, for a video."""

    def __init__(self, spec: EnvSpec, factory: Path | None, count: int) -> None:
        self._mode = _picture_mode(spec, factory)
        try:
            drawing = msgspec.structs.replace(spec, arguments={**spec.arguments, "render_mode": self._mode})
            super().__init__(Instance(drawing, factory), drawing, factory, count, None)
        except BadInput:
            super().__init__(Instance(spec, factory), spec, factory, count, None)

    def render(self, slot: int) -> tuple[Any, Mapping[str, Any]]:
        env = self._instances[slot].env
        return env.render(), env.unwrapped.metadata

    def _ready(self, slot: int) -> Instance:
        instance = super()._ready(slot)
        if instance.env.render_mode != self._mode:
            # For a factory that takes no arguments. Most environments look at this only when they draw.
            instance.env.unwrapped.render_mode = self._mode
        return instance


def open_slots(
    spec: EnvSpec,
    factory: Path | None,
    count: int,
    timeout: float | None = None,
    first: Instance | None = None,
) -> Slots:
    """Gymnasium environments in `count` slots, or the user's array or vector environment with its own."""
    first = first or Instance(spec, factory, timeout)
    if isinstance(first.env, Slots):
        return first.env
    if is_array_env(first.env):
        return Slots(first.env, first.close)
    return GymnasiumSlots(first, spec, factory, count, timeout)


def _picture_mode(spec: EnvSpec, factory: Path | None) -> str:
    env, modes = make_env(spec, factory)[0], []
    if isinstance(env, gym.Env):
        modes = [env.render_mode, *env.metadata.get("render_modes", ())]
        env.close()
    for mode in _PICTURE_MODES:
        if mode in modes:
            return mode
    raise BadInput(
        f"{spec.id} cannot draw itself. Add 'rgb_array' to its metadata['render_modes'] and return an image "
        "from render(), or drop --video."
    )
