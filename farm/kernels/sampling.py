"""Traced code that turns a network's outputs into actions, one vector of episodes at a time."""

from collections.abc import Callable
from types import SimpleNamespace

import numpy as np

from farm.kernels import elementary
from farm.kernels.codegen.flow import Variable, loop, when
from farm.kernels.codegen.memory import Pointer
from farm.kernels.codegen.values import Operand, Value, as_value, clip, floor, fma, is_finite, where
from farm.kernels.dense import TILE
from farm.kernels.streams import Stream

_MASKED = float(np.finfo(np.float32).min)
"""Finite, so that if every choice is masked they are all alike, as in sb3-contrib."""
_WHOLE_EPISODE = -1
"""The step whose draws hold for all of an episode."""


class Chooser:
    """For the episodes from `first` on. `kind` and `is_sampled` are fixed at compile time."""

    def __init__(
        self, kind: str, is_sampled: bool, policy: SimpleNamespace, first: Value, seeds: Value, steps: Value
    ) -> None:
        self._kind = kind
        self._is_sampled = is_sampled
        self._policy = policy
        self._seeds = seeds
        self._outputs: Pointer = policy.memory + (policy.outputs_at + first)
        self._latent: Pointer = policy.memory + (policy.latent_at + first)
        self._masks: Pointer = policy.masks + first
        self._actions: Pointer = policy.actions + first
        self._stream = Stream(seeds, steps)
        self.unusable = _lanes(False, bool)

    def choose_among_choices(self) -> None:
        policy, offset = self._policy, Variable(0)
        for part in loop(policy.parts):
            size = policy.sizes[part]
            self._actions.store(part * TILE, self._choice(part, offset, size) + policy.low[part])
            offset.set(offset + size)

    def choose_in_box(self) -> None:
        for part in loop(self._policy.parts):
            low, high = self._policy.low[part], self._policy.high[part]
            if self._kind == "uniform":
                action = self._anywhere(part, low, high)
            else:
                action = self._within(self._unbounded(part), low, high)
            self._actions.store(part * TILE, where(self.unusable, clip(_lanes(0, float), low, high), action))

    def _choice(self, part: Value, offset: Value, size: Value) -> Value:
        def is_allowed(choice: Value) -> Value:
            return self._masks.load((offset + choice) * TILE)

        def score(choice: Value) -> Value:
            return where(is_allowed(choice), self._logit(part, offset, choice), _MASKED)

        def flat_weight(choice: Value) -> Value:
            return is_allowed(choice).astype(float)

        best, top = _lanes(0, np.int32), _lanes(-np.inf, np.float32)
        for choice in loop(size):
            logit, value = self._logit(part, offset, choice), score(choice)
            self._flag(logit != logit)
            best.set(where(value > top, choice.astype(np.int32), best))
            top.set(where(value > top, value, top))
        self._flag(~is_finite(top))
        if not self._is_sampled:
            return best
        chance = self._stream.uniform(part)
        if self._kind == "uniform":
            return _pick(flat_weight, size, chance)
        if self._kind == "greedy":
            explores = self._stream.uniform(self._policy.parts) < self._policy.epsilon
            return where(explores, _pick(flat_weight, size, chance), best)
        return _pick(lambda choice: elementary.exp(score(choice) - top).astype(float), size, chance)

    def _logit(self, part: Value, offset: Value, choice: Value) -> Value:
        if self._kind == "uniform":
            return as_value(0, np.float32).broadcast()
        if self._kind == "bernoulli":
            return where(choice == 1, self._outputs.load(part * TILE), 0)
        return self._outputs.load((offset + choice) * TILE)

    def _unbounded(self, part: Value) -> Value:
        policy = self._policy
        mean = self._outputs.load(part * TILE)
        self._flag(~is_finite(mean))
        limit = policy.clip_mean.astype(np.float32)
        action = clip(mean, -limit, limit)
        if self._is_sampled:
            action = action + self._noise(part)
            self._flag(~is_finite(action))
        return action

    def _noise(self, part: Value) -> Value:
        policy = self._policy
        if self._kind == "sde":
            stream, noise = Stream(self._seeds, _WHOLE_EPISODE), _lanes(0, np.float32)
            for feature in loop(policy.latents):
                entry = feature * policy.parts + part
                weight = policy.std[entry] * stream.normal(entry).astype(np.float32)
                noise.set(fma(self._latent.load(feature * TILE), weight, noise))
            return noise
        if self._kind == "spread":
            std = elementary.exp(clip(self._outputs.load((policy.parts + part) * TILE), -20, 2))
        else:
            std = policy.std[part]
        return std * self._stream.normal(part).astype(np.float32)

    def _within(self, unbounded: Value, low: Value, high: Value) -> Value:
        """Rounds where `predict` does, which depends on the type of the space's bounds."""
        action = Variable(clip(unbounded.astype(float), low, high))
        with when(self._policy.squash != 0):
            fraction = 0.5 * (elementary.saturating_tanh(unbounded) + 1)
            narrow_low, narrow_high = low.astype(np.float32), high.astype(np.float32)
            narrow = narrow_low + fraction * (narrow_high - narrow_low)
            action.set(where(self._policy.is_float32 != 0, narrow, low + fraction * (high - low)))
        return action

    def _anywhere(self, part: Value, low: Value, high: Value) -> Value:
        """Uniform between two bounds, exponential beyond one, and normal with none."""
        chance, is_whole = self._stream.uniform(part), self._policy.is_whole != 0
        between = low * (1 - chance) + where(is_whole, high + 1, high) * chance
        action = Variable(where(is_whole, floor(between), between))
        with when(~(is_finite(low) & is_finite(high))):
            beyond = where(is_finite(low), low - elementary.log(chance), high + elementary.log(chance))
            action.set(where(is_finite(low) | is_finite(high), beyond, self._stream.normal(part)))
        return clip(action, low, high)

    def _flag(self, is_unusable: Value) -> None:
        self.unusable.set(self.unusable | is_unusable)


def _lanes(initial: Operand, dtype: type) -> Variable:
    return Variable(as_value(initial, dtype).broadcast())


def _pick(weight_of: Callable[[Value], Value], size: Value, chance: Value) -> Value:
    """A choice with odds in proportion to its weight, or the first if all weights are 0."""
    total = _lanes(0, float)
    for choice in loop(size):
        total.set(total + weight_of(choice))
    threshold = total * chance
    before = _lanes(0, float)
    picked = _lanes(0, np.int32)
    for choice in loop(size):
        weight = weight_of(choice)
        picked.set(where((weight > 0) & (before <= threshold), choice.astype(np.int32), picked))
        before.set(before + weight)
    return picked
