"""One Gymnasium environment, as a series of whole games."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from farm.envs.conditions import arguments_at, draws_arguments
from farm.envs.factory import make_env
from farm.envs.layers import MONITOR, is_a, layers
from farm.envs.mixture import Mixture, members_of
from farm.envs.old_gym import OldGymEnv, as_five, is_start
from farm.envs.scoring import Score, ends_on_each_life
from farm.envs.spec import EnvSpec
from farm.process.cleanup import close_at_exit
from farm.process.watchdog import awake_seconds, starting
from farm.seeds import seed_global_generators

Step = tuple[Any, Any, bool, bool, dict[str, Any]]
_STOCK = ("gymnasium.", "ale_py.", "stable_baselines3.")
_MASK_KEYS = ("action_mask", "action_masks")


class Instance:
    def __init__(self, spec: EnvSpec, factory: Path | None, timeout: float | None = None, **overrides: Any):
        self.used = False
        self.lives_lost = 0
        self._spec = spec
        self._factory = factory
        self._overrides = overrides
        self._draws_arguments = draws_arguments(spec.conditions)
        self._timeout = timeout
        self._seconds = 0.0
        self._make({})

    def _make(self, drawn: dict[str, Any]) -> None:
        if self._spec.seed_globals:
            seed_global_generators(0)
        with starting():
            self.env, scored = make_env(self._spec, self._factory, **drawn | self._overrides)
        self._close = self._closer()
        self._is_mixture = isinstance(self.env, Mixture)
        pairs = zip(members_of(self.env), scored if self._is_mixture else [scored], strict=True)
        self._scores = [None if layer is None else Score(member, layer) for member, layer in pairs]
        self._has_stepped = False
        self._use(0)
        for member in members_of(self.env):
            for layer in layers(member):
                if is_a(layer, MONITOR):
                    layer.allow_early_resets = True  # A step limit may cut an episode short.

    def _use(self, member: int) -> None:
        self._member = member
        self.score = self._scores[member]
        self._masks = _mask_source(self.env)
        self._untimed = self.env.step if self._has_stepped else self._first_step
        # As in SB3, an end that the Monitor within has not seen is no end.
        if self.score and (ends_on_each_life(self.env) or is_a(self.score.layer, MONITOR)):
            self._untimed = self._step_over_lives
        # Chosen once, so that the usual case calls the environment with nothing in between.
        self.step: Callable[[Any], Step] = self._step_in_time if self._timeout else self._untimed

    def reset(self, seed: int) -> tuple[Any, dict[str, Any]]:
        if self._draws_arguments:
            self.close()
            self._make(arguments_at(self._spec.conditions, seed))
        self.used = True
        self.lives_lost = 0
        self._seconds = 0.0
        if self._is_mixture:
            self._use(self.env.choose(seed))
        if self._spec.seed_globals:
            seed_global_generators(seed)
        start = self.score.begin(seed) if self.score else self.env.reset(seed=seed)
        if is_start(start):
            return start
        # Its reset takes a seed, as in the last versions of old Gym, so only this showed its interface.
        self.env = OldGymEnv(self.env)
        self._use(0)
        return start, {}

    def mask(self, info: dict[str, Any]) -> Any:
        """The allowed actions, or None if the environment does not say."""
        if self._masks:
            return self._masks()
        return next((info[key] for key in _MASK_KEYS if key in info), None)

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self._close()

    def _closer(self) -> Callable[[], None]:
        close = getattr(self.env, "close", lambda: None)
        # A stock simulator holds nothing that outlives its process, which can then exit at once.
        is_stock = all(type(layer).__module__.startswith(_STOCK) for layer in layers(self.env))
        return close if is_stock else close_at_exit(close)

    def _first_step(self, action: Any) -> Step:
        """Only a step shows whether it gives old Gym's four values."""
        outcome = self.env.step(action)
        if len(outcome) == 4:
            self.env = OldGymEnv(self.env)
        self._has_stepped = True
        self._use(self._member)
        return as_five(outcome)

    def _step_over_lives(self, action: Any) -> Step:
        assert self.score
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated and not truncated and not self.score.over:
            self.lives_lost += 1
            observation = self.score.next_life()
            terminated, truncated = self.score.terminated, self.score.truncated
        elif terminated or truncated:
            self.score.take_report(info)
        return observation, reward, terminated, truncated, info

    def _step_in_time(self, action: Any) -> Step:
        began = awake_seconds()
        outcome = self._untimed(action)
        self._seconds += awake_seconds() - began
        if self._timeout and self._seconds > self._timeout:
            raise TimeoutError(f"the episode's steps took more than --episode-timeout ({self._timeout:g} s)")
        return outcome


def _mask_source(env: Any) -> Callable[[], Any] | None:
    owner = next((layer for layer in layers(env) if hasattr(layer, "action_masks")), None)
    if owner is None:
        return None
    return owner.action_masks if callable(owner.action_masks) else lambda: owner.action_masks
