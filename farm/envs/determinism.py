"""Finds out whether an environment repeats itself, by playing a few episodes more than once.

Actions are random, so one check serves every policy. This runs in the helper process.
"""

import contextlib
import hashlib
import pickle
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import msgspec
import numpy as np

from farm.envs.gymnasium_slots import open_slots
from farm.envs.slots import Slots
from farm.envs.spec import EnvInfo, EnvSpec, Flaw
from farm.errors import BadInput
from farm.seeds import seed_global_generators

_SEEDS = (1_000_003, 1_000_033, 1_000_037)
_MOST_STEPS, _SECONDS_EACH = 300, 0.15
_BASELINE_EPISODES, _BASELINE_SECONDS = 30, 0.6


@dataclass
class _Episode:
    """One episode of random actions in one slot."""

    slots: Slots
    slot: int
    seed: int
    steps: int = 0
    total: float = 0.0
    over: bool = False
    broken: bool = False
    info_keys: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._where = np.array([self.slot])
        self._actions = pickle.loads(pickle.dumps(self.slots.action_space))
        self._actions.seed(self.seed)
        self._trace = hashlib.sha256()
        self._masked = isinstance(self._actions, gym.spaces.Discrete)
        self._record(self.slots.reset(self._where, np.array([self.seed])))

    def step(self) -> None:
        action = self._actions.sample(self._mask()) if self._masked else self._actions.sample()
        if self._has_failed():
            return
        observations, rewards, terminated, truncated = self.slots.step(self._where, _batch_of(action))
        self.steps += 1
        self.total += float(rewards[0])
        self.over = bool(terminated[0] or truncated[0])
        self._record(observations)

    def play(self, most_steps: int, until: float = np.inf) -> "_Episode":
        while not self.over and self.steps < most_steps and _effort() < until:
            self.step()
        return self

    def outcome(self) -> tuple[int, str, str]:
        return self.steps, repr(self.total), self._trace.hexdigest()

    def _mask(self) -> np.ndarray | None:
        try:
            return self.slots.masks(self._where)[0].astype(np.int8)
        except BadInput:
            self._masked = False
            return None

    def _has_failed(self) -> bool:
        if self.slots.failures.pop(self.slot, None):
            self.over = self.broken = True
        return self.broken

    def _record(self, observations: Any) -> None:
        if not self._has_failed():
            self.info_keys.update(map(str, self.slots.infos(self._where)[0]))
            for part in observations.values() if isinstance(observations, dict) else [observations]:
                part = np.asarray(part)
                self._trace.update(repr(part.tolist()).encode() if part.dtype == object else part.tobytes())


def check_env(spec: EnvSpec, info: EnvInfo, max_steps: int) -> EnvInfo:
    """The info, with what episodes of random actions show."""
    began = time.perf_counter()
    _open(spec, 1).close()
    build_seconds = time.perf_counter() - began
    episodes, returns = _random_baseline(spec, max_steps)
    return msgspec.structs.replace(
        info,
        flaw=_find_flaw(spec, min(max_steps, _MOST_STEPS)),
        checked=True,
        random_returns=returns,
        endless=not any(episode.over for episode in episodes),
        info_keys=sorted(set().union(*(episode.info_keys for episode in episodes))),
        build_seconds=round(build_seconds, 1),
    )


def _find_flaw(spec: EnvSpec, most_steps: int) -> Flaw | None:
    if _repeats(spec, most_steps):
        return None
    if not spec.seed_globals and _repeats(msgspec.structs.replace(spec, seed_globals=True), most_steps):
        return "global generators"
    if not spec.fresh and _repeats(msgspec.structs.replace(spec, fresh=True), most_steps):
        return "carries state"
    both = msgspec.structs.replace(spec, seed_globals=True, fresh=True)
    return "both" if both != spec and _repeats(both, most_steps) else "ignores seed"


def _repeats(spec: EnvSpec, most_steps: int) -> bool:
    """Plays the episodes one by one, then in another order, then side by side as a worker would."""
    seed_global_generators(1)
    with contextlib.closing(_open(spec, len(_SEEDS))) as slots:
        first = [_Episode(slots, 0, seed).play(most_steps, _effort() + _SECONDS_EACH) for seed in _SEEDS]
        # A step that raised is not counted, so such an episode needs one more to raise again.
        lengths = [episode.steps + episode.broken for episode in first]
        backwards = [
            _Episode(slots, 0, seed).play(n) for seed, n in reversed(list(zip(_SEEDS, lengths, strict=True)))
        ]
        passes = [first, backwards[::-1]]
    if not spec.seed_globals:
        with contextlib.closing(_open(spec, len(_SEEDS))) as slots:
            if slots.count >= len(_SEEDS):
                passes.append(_side_by_side(slots, lengths))
    return len({tuple(episode.outcome() for episode in episodes) for episodes in passes}) == 1


def _side_by_side(slots: Slots, lengths: Sequence[int]) -> list[_Episode]:
    episodes = [_Episode(slots, slot, seed) for slot, seed in enumerate(_SEEDS)]
    for step in range(1, max(lengths) + 1):
        for episode, length in zip(episodes, lengths, strict=True):
            episode.play(min(step, length))
    return episodes


def _random_baseline(spec: EnvSpec, max_steps: int) -> tuple[list[_Episode], list[float]]:
    returns: list[float] = []
    episodes: list[_Episode] = []
    with contextlib.closing(_open(spec, 1)) as slots:
        until = _effort() + _BASELINE_SECONDS
        for seed in range(_SEEDS[0], _SEEDS[0] + _BASELINE_EPISODES):
            episode = _Episode(slots, 0, seed).play(max_steps, until)
            episodes.append(episode)
            if not episode.over and episode.steps < max_steps:
                break
            if not episode.broken and np.isfinite(episode.total):
                returns.append((slots.true_score(0) or [episode.total])[0])
    return episodes, returns


def _effort() -> float:
    """Mostly CPU time, so that a busy machine does not starve the check, nor a waiting simulator hold it."""
    return 0.8 * time.process_time() + 0.2 * time.perf_counter()


def _open(spec: EnvSpec, count: int) -> Slots:
    return open_slots(spec, spec.local_factory, count)


def _batch_of(action: Any) -> np.ndarray:
    if isinstance(action, dict | tuple):
        batch = np.empty(1, object)
        batch[0] = action
        return batch
    return np.array([action])
