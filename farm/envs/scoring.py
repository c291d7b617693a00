"""An episode's score as SB3's Monitor sees it: unclipped, not normalised, over all lives."""

from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym

_DISTORTING = ("EpisodicLifeEnv", "ClipRewardEnv", "ClipReward", "NormalizeReward")


class Score(gym.Wrapper):
    """Holds its totals once the episode is over, since outer wrappers may reset at will."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.total = 0.0
        self.length = 0
        self.terminated = self.truncated = False
        self._playing = False

    @property
    def over(self) -> bool:
        return self.terminated or self.truncated

    def reset_through(self, outer: gym.Env, seed: int) -> tuple[Any, dict[str, Any]]:
        """Begin an episode by resetting the outermost wrapper."""
        self._playing = self.terminated = self.truncated = False
        for layer in layers(outer):
            if "was_real_done" in vars(layer):
                # Otherwise EpisodicLifeEnv carries on with a game that a step limit cut short.
                layer.was_real_done = True
        start = outer.reset(seed=seed)
        self._playing = True
        return start

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        if not self._playing:
            self.total, self.length = 0.0, 0
        elif not self.over:
            self.truncated = True  # An outer wrapper ended it, and a VecEnv then resets by itself.
        return self.env.reset(seed=seed, **({} if options is None else {"options": options}))

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Any]:
        outcome = self.env.step(action)
        if not self.over:
            self.total += float(outcome[1])
            self.length += 1
            if self._playing:
                self.terminated, self.truncated = bool(outcome[2]), bool(outcome[3])
        return outcome


def keep_score(env: Any, *, wrapped: bool) -> tuple[Any, Score | None]:
    """Put a `Score` under the environment's own Monitor and under what distorts rewards, else on top."""
    stack = list(layers(env))
    monitor = next((layer for layer in stack if type(layer).__name__ == "Monitor"), None)
    if found := [layer for layer in stack if layer is monitor or type(layer).__name__ in _DISTORTING]:
        found[-1].env = Score(found[-1].env)
        return env, found[-1].env
    score = Score(env) if wrapped and isinstance(env, gym.Env) else None
    return score or env, score


def ends_on_each_life(env: Any) -> bool:
    return any(type(layer).__name__ == "EpisodicLifeEnv" for layer in layers(env))


def layers(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to the bare environment."""
    yield env
    while isinstance(env, gym.Wrapper):
        env = env.env
        yield env


def time_limit_of(stack: Sequence[object]) -> int | None:
    """Of the `layers` of an environment."""
    limits = [vars(layer).get("_max_episode_steps") for layer in stack[:-1]]
    made_with = getattr(getattr(stack[-1], "spec", None), "kwargs", {})
    # Atari's emulator ends a game by itself. A step takes at least one frame, so this never cuts one short.
    limits.append(made_with.get("max_num_frames_per_episode"))
    if hasattr(stack[0], "num_slots"):
        limits = [getattr(stack[0], "max_episode_steps", None)]
    return min((int(limit) for limit in limits if limit), default=None)
