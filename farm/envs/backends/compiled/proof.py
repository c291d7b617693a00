"""The check before compiled code is trusted: it steps beside Python, on the same seeds and actions."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from farm.envs.backends.compiled.build import CompiledEpisodes
from farm.envs.backends.compiled.family import Difference
from farm.envs.gymnasium_slots import open_slots
from farm.envs.outcomes import look_up

if TYPE_CHECKING:
    from farm.rollout.spec import RolloutSpec

_SECONDS_FOR_NEW_CODE = 0.2
_SECONDS_FOR_NEW_DATA = 0.002
_LEAST_STEPS = 10
_MOST_EPISODES = 64


class Proof:
    """One episode at a time. Its driver steps a lane of the compiled code, and calls this after each step."""

    def __init__(self, spec: "RolloutSpec", factory: Path | None, compiled: CompiledEpisodes) -> None:
        self._compiled = compiled
        self._episode = compiled.episode
        self._python = open_slots(spec.env, factory, 1)
        self._slot = np.zeros(1, np.int64)
        self._deadline = time.process_time() + (
            _SECONDS_FOR_NEW_CODE if compiled.is_new else _SECONDS_FOR_NEW_DATA
        )
        self._steps = 0
        self._episodes = 0
        self._seed = 0

    @property
    def is_done(self) -> bool:
        """Whether it has had its share of time."""
        is_late = time.process_time() > self._deadline
        return self._episodes > _MOST_EPISODES or (is_late and self._steps + self._episodes >= _LEAST_STEPS)

    def count_bail_out(self) -> None:
        self._episodes += 1

    def check_start(self, lane: int) -> None:
        self._episodes += 1
        self._seed = int(self._episode.seeds.array[lane])
        observations = self._python.reset(self._slot, np.array([self._seed]))
        self._compare(lane, observations, self._episode.slices, is_over=False)

    def check_step(self, lane: int) -> bool:
        """Whether the episode goes on."""
        episode = self._episode
        self._steps += 1
        actions = episode.actions.array[lane : lane + 1].copy()
        observations, rewards, terminated, truncated = self._python.step(self._slot, actions)
        is_over = bool(terminated[0] or truncated[0] or episode.steps.array[lane] >= episode.limit)
        self._compare(lane, observations, episode.keys if is_over else episode.summed, is_over)
        self._require("reward", rewards[0], episode.rewards.array[lane])
        self._require("end", [terminated[0], truncated[0]], list(episode.flags.array[lane]))
        if is_over and (score := self._python.true_score(0)):
            self._require("return", np.array(score, float), episode.scores.array[lane])
        return not is_over

    def close(self) -> None:
        self._python.close()

    def _compare(self, lane: int, observations: Any, keys: tuple[str, ...], is_over: bool) -> None:
        self._require("failure", self._python.failures, {})
        self._require("observation", observations, self._compiled.observations(np.array([lane])))
        expected, found = self._python.infos(self._slot)[0], self._compiled.info(lane)
        for key in keys:
            self._require(f"info[{key!r}]", look_up(expected, key), found.get(key))
        if self._episode.uses_masks and not is_over:
            self._require("action mask", self._python.masks(self._slot)[0], self._episode.masks.array[lane])

    def _require(self, what: str, expected: Any, found: Any) -> None:
        if list(_bits(expected)) != list(_bits(found)):
            raise Difference(f"compiled code gave another {what} than Python did, with seed {self._seed}")


def _bits(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        for item in value.items():
            yield from _bits(item)
    elif isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.dtype == object):
        yield type(value), len(value)
        for item in value:
            yield from _bits(item)
    elif isinstance(value, float | np.ndarray | np.generic):
        array = np.asarray(value)
        alike = np.where(np.isnan(array), np.nan, array) if array.dtype.kind == "f" else array
        yield type(value), array.dtype, array.shape, alike.tobytes()
    else:
        yield type(value), value
