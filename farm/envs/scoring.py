"""Where in a stack of wrappers an episode's return is taken, and the tally that is kept there."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from farm.envs.layers import MONITOR, is_a, layers, passes_rewards_on

_ATARI_CLIP = "stable_baselines3.common.atari_wrappers.ClipRewardEnv"
_FOR_TRAINING = (gym.wrappers.ClipReward, gym.wrappers.NormalizeReward)


def scored_layer(env: Any, base: Any, *, monitored: bool) -> Any:
    """The layer whose steps make up the return and the length. None if those of `env` itself will do.

    That is the outermost Monitor that sees whole games. Without one it is the outermost layer, or the one
    beneath what clips or normalises rewards. `base` is what the spec's wrappers were put on, and
    `monitored` says that training had a Monitor there.
    """
    stack = list(layers(env))
    added = stack[: _place(base, stack)]
    lives = [place for place, layer in enumerate(stack) if ends_each_life(layer)]
    whole_games = stack[lives[-1] + 1 :] if lives else stack
    scored = next((layer for layer in whole_games if is_a(layer, MONITOR)), None)
    if scored is None:
        hiding = [place for place, layer in enumerate(stack) if _hides_the_score(layer)]
        place = hiding[-1] + 1 if hiding else 0
        # SB3's make_atari_env puts a Monitor beneath these wrappers, as the Zoo does beneath all.
        if monitored or any(ends_each_life(layer) or is_a(layer, _ATARI_CLIP) for layer in added):
            place = max(place, len(added))
        scored = stack[place]
    if is_a(scored, MONITOR) and type(scored).step.__module__ != MONITOR.rpartition(".")[0]:
        return scored  # A subclass may report something else than its steps add up to.
    return None if all(map(passes_rewards_on, stack[: _place(scored, stack)])) else scored


def uncounted_wrappers(env: Any, scored: Any) -> list[str]:
    """Those whose rewards a plain loop would count and the return does not, with no Monitor to say so."""
    stack = list(layers(env))
    if scored is None or is_a(scored, MONITOR) or ends_on_each_life(env):
        return []
    outside = stack[: _place(scored, stack)]
    return [type(layer).__name__ for layer in outside if not passes_rewards_on(layer)]


def counted_reward_wrappers(env: Any, scored: Any) -> list[str]:
    """Those whose rewards make up the return."""
    counted = layers(env if scored is None else scored)
    return [type(layer).__name__ for layer in counted if isinstance(layer, gym.RewardWrapper)]


def ends_on_each_life(env: Any) -> bool:
    return any(map(ends_each_life, layers(env)))


def ends_each_life(layer: Any) -> bool:
    """SB3's EpisodicLifeEnv, or one of the many copies of it."""
    return isinstance(layer, gym.Wrapper) and "was_real_done" in vars(layer)


def _hides_the_score(layer: Any) -> bool:
    return isinstance(layer, _FOR_TRAINING) or is_a(layer, _ATARI_CLIP) or ends_each_life(layer)


def _place(layer: Any, stack: Sequence[Any]) -> int:
    return next((place for place, each in enumerate(stack) if each is layer), len(stack) - 1)


class Score:
    """Tallies one layer's steps as a Monitor around it would, without adding a layer to the stack."""

    def __init__(self, outer: gym.Env, layer: Any) -> None:
        self.layer = layer
        self.total = 0.0
        self.length = 0
        self.terminated = False
        self.truncated = False
        self._outer = outer
        self._is_one_game = ends_on_each_life(outer)
        self._is_playing = False
        self._is_between_lives = False
        self._was_reset = False
        self._is_inside = False
        self._step = layer.step
        self._reset = layer.reset
        layer.step = self._tallied_step
        layer.reset = self._tallied_reset

    def begin(self, seed: int) -> Any:
        """Starts an episode, by resetting the outermost wrapper."""
        self._is_playing = False
        self._clear()
        for layer in filter(ends_each_life, layers(self._outer)):
            # Otherwise it carries on with a game that a step limit cut short.
            layer.was_real_done = True
        start = self._outer.reset(seed=seed)
        self._is_playing = True
        return start

    def next_life(self) -> Any:
        """Resets the outermost wrapper. If that reaches the tallied layer, the episode has ended instead."""
        self._is_between_lives = True
        try:
            return self._outer.reset()[0]
        finally:
            self._is_between_lives = False

    def take_report(self, info: dict[str, Any]) -> None:
        """At an episode's end. SB3 believes `info["episode"]`, which the user's code may have rewritten."""
        report = info.get("episode")
        if self._is_one_game or not (self.over and isinstance(report, dict) and {"r", "l"} <= report.keys()):
            return
        if not math.isclose(report["r"], self.total, rel_tol=1e-6, abs_tol=1e-6):  # A Monitor rounds it.
            self.total = float(report["r"])
        self.length = int(report["l"])

    @property
    def over(self) -> bool:
        return self.terminated or self.truncated

    def _tallied_reset(self, *arguments: Any, **keywords: Any) -> Any:
        if self._is_inside:
            return self._reset(*arguments, **keywords)
        if not self._is_playing:
            self._clear()
        elif self._is_one_game or self._is_between_lives:
            self.terminated = self.terminated or not self.truncated
        else:
            # A Monitor's last report stands until the next episode within takes a step.
            self._was_reset = True
        self._is_inside = True  # An environment's reset may call its own step, as LunarLander's does.
        try:
            return self._reset(*arguments, **keywords)
        finally:
            self._is_inside = False

    def _tallied_step(self, *arguments: Any, **keywords: Any) -> Any:
        if self._is_inside:
            return self._step(*arguments, **keywords)
        self._is_inside = True
        try:
            outcome = self._step(*arguments, **keywords)
        finally:
            self._is_inside = False
        if self._was_reset:
            self._clear()
        if not self.over:
            reward = outcome[1]
            self.total += reward if type(reward) is float else float(np.asarray(reward, np.float64).sum())
            self.length += 1
            if self._is_playing:
                self.terminated = bool(outcome[2])
                self.truncated = bool(outcome[3])
        return outcome

    def _clear(self) -> None:
        self.total = 0.0
        self.length = 0
        self.terminated = False
        self.truncated = False
        self._was_reset = False
