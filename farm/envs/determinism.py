"""Finds out whether an environment repeats itself, and if not why, by playing the same actions again.

Before a run the actions are random, so one check serves every policy. After a row failed verification they
are those of the policy. This runs in a helper process.
"""

import contextlib
import copy
import hashlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from msgspec.structs import replace

from farm.envs.slots import Slots
from farm.envs.spec import EnvSpec, Flaw
from farm.errors import BadInput
from farm.seeds import global_generators_state, seed_global_generators

SEEDS = (1_000_003, 1_000_033, 1_000_037)
_MOST_STEPS, _SECONDS_EACH = 300, 0.15
_BASELINE_EPISODES, _BASELINE_SECONDS = 30, 0.6

Opener = Callable[[EnvSpec, int], Slots]
"""Opens this many slots of an environment. Each slot's instance is made when it is first reset."""


@dataclass
class Script:
    """An episode's seed and actions. Each action is a batch of one."""

    seed: int
    actions: list[np.ndarray] = field(default_factory=list)
    asks_masks: bool = False
    """Asking may change the environment."""


class Episode:
    """One episode in one slot, with a digest of all that the environment gave."""

    def __init__(self, slots: Slots, slot: int, script: Script) -> None:
        self.script = script
        self.steps = 0
        self.total = 0.0
        self.over = False
        self.broken = False
        self.info_keys: set[str] = set()
        self._slots = slots
        self._slot = slot
        self._where = np.array([slot])
        self._trace = hashlib.sha256()
        self._record(slots.reset(self._where, np.array([script.seed])))

    def follow(self, most_steps: float = np.inf) -> "Episode":
        """Takes the script's actions."""
        while not self.over and self.steps < min(most_steps, len(self.script.actions)):
            if self.script.asks_masks:
                self._mask()
            if not self._has_failed():
                self._step(self.script.actions[self.steps])
        return self

    def improvise(self, most_steps: int, until: float) -> "Episode":
        """Takes random actions, and adds them to the script."""
        space = copy.deepcopy(self._slots.action_space)
        space.seed(self.script.seed)
        is_masked = isinstance(space, gym.spaces.Discrete)
        while not self.over and self.steps < most_steps and _effort() < until:
            mask = self._mask() if is_masked else None
            is_masked = self.script.asks_masks = mask is not None
            if not self._has_failed():
                self.script.actions.append(_batch_of(space.sample(mask) if is_masked else space.sample()))
                self._step(self.script.actions[-1])
        return self

    def outcome(self) -> tuple[int, str, str]:
        return self.steps, repr(self.total), self._trace.hexdigest()

    def _step(self, action: np.ndarray) -> None:
        observations, rewards, terminated, truncated = self._slots.step(self._where, action.copy())
        self.steps += 1
        self.total += float(rewards[0])
        self.over = bool(terminated[0] or truncated[0])
        self._record(observations)

    def _mask(self) -> np.ndarray | None:
        try:
            return self._slots.masks(self._where)[0].astype(np.int8)
        except BadInput:
            return None

    def _has_failed(self) -> bool:
        if self._slots.failures.pop(self._slot, None):
            self.over = self.broken = True
        return self.broken

    def _record(self, observations: Any) -> None:
        if not self._has_failed():
            self.info_keys.update(map(str, self._slots.infos(self._where)[0]))
            for part in observations.values() if isinstance(observations, dict) else [observations]:
                part = np.asarray(part)
                self._trace.update(repr(part.tolist()).encode() if part.dtype == object else part.tobytes())


def random_scripts(slots: Slots, max_steps: int) -> list[Episode]:
    """The first steps of a few episodes, for `find_flaw`."""
    most = min(max_steps, _MOST_STEPS)
    return [Episode(slots, 0, Script(seed)).improvise(most, _effort() + _SECONDS_EACH) for seed in SEEDS]


def random_baseline(slots: Slots, max_steps: int) -> tuple[list[Episode], list[float]]:
    """Whole episodes of random actions, and the returns of those that ended."""
    returns: list[float] = []
    episodes: list[Episode] = []
    until = _effort() + _BASELINE_SECONDS
    for seed in range(SEEDS[0], SEEDS[0] + _BASELINE_EPISODES):
        episode = Episode(slots, 0, Script(seed)).improvise(max_steps, until)
        episodes.append(episode)
        if not episode.over and episode.steps < max_steps:
            break
        if not episode.broken and np.isfinite(episode.total):
            returns.append((slots.true_score(0) or [episode.total])[0])
    return episodes, returns


def find_flaw(opener: Opener, spec: EnvSpec, slots: Slots, first: Sequence[Episode]) -> Flaw | None:
    """`first` were played in slot 0 of `slots`, which this closes. If it has two, they play side by side."""
    scripts = [episode.script for episode in first]
    expected = [episode.outcome() for episode in first]
    with contextlib.closing(slots):
        # From a state that no script seeds, so that code which seeds a global generator shows too.
        seed_global_generators(2)
        generators = _global_generators()
        repeats = _in_turn(slots, 0, scripts[::-1]) == expected[::-1]
        has_pair = slots.count > 1 and not slots.in_waves
        together = _flaw_together(slots, first) if repeats and has_pair else None
        draws_globally = not spec.seed_globals and _global_generators() != generators
    if repeats:
        is_explained = draws_globally and together in ("shared world", "unlike instances")
        return "global generators" if is_explained else together
    if draws_globally:
        seeded = replace(spec, seed_globals=True)
        if _repeats(opener, seeded, scripts):
            return "global generators"
        return "both" if _state_flaw(opener, seeded, scripts) else "ignores seed"
    return _state_flaw(opener, spec, scripts) or "ignores seed"


def moves_on_reset(opener: Opener, spec: EnvSpec, script: Script) -> bool:
    """Whether a reset alone changes the next episode, as when each takes the next part of a data set."""
    outcomes = set()
    for resets in range(2):
        with contextlib.closing(opener(replace(spec, fresh=False), 1)) as slots:
            for _ in range(resets):
                Episode(slots, 0, script)
            outcomes.add(Episode(slots, 0, script).follow().outcome())
    return len(outcomes) > 1


def _state_flaw(opener: Opener, spec: EnvSpec, scripts: Sequence[Script]) -> Flaw | None:
    """For an environment whose episodes follow from those before."""
    if not spec.fresh and _repeats(opener, replace(spec, fresh=True), scripts):
        return "data cursor" if moves_on_reset(opener, spec, scripts[0]) else "carries state"
    if _in_a_fork(opener, spec, scripts) == _in_a_fork(opener, spec, scripts) != b"":
        return "process state"
    return None


def _flaw_together(slots: Slots, first: Sequence[Episode]) -> Flaw | None:
    """For an environment that repeats itself in slot 0."""
    try:
        other = Episode(slots, 1, first[0].script).follow()
    except BadInput:
        return "one per process"
    if other.broken and not first[0].broken:
        return "one per process"
    if other.outcome() != first[0].outcome():
        return "unlike instances"
    pair = [first[0], first[-1]]
    episodes = [Episode(slots, slot, each.script) for slot, each in enumerate(pair)]
    for step in range(max(each.steps for each in pair)):
        for episode in episodes:
            episode.follow(step + 1)
    is_same = [each.outcome() for each in episodes] == [each.outcome() for each in pair]
    return None if is_same else "shared world"


def _repeats(opener: Opener, spec: EnvSpec, scripts: Sequence[Script]) -> bool:
    with contextlib.closing(opener(spec, 1)) as slots:
        return _in_turn(slots, 0, scripts) == _in_turn(slots, 0, scripts[::-1])[::-1]


def _in_turn(slots: Slots, slot: int, scripts: Sequence[Script]) -> list[tuple[int, str, str]]:
    return [Episode(slots, slot, script).follow().outcome() for script in scripts]


def _in_a_fork(opener: Opener, spec: EnvSpec, scripts: Sequence[Script]) -> bytes:
    """The outcomes in a copy of this process, which leaves the state of modules and classes as it is."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            with contextlib.closing(opener(spec, 1)) as slots:
                os.write(writer, hashlib.sha256(repr(_in_turn(slots, 0, scripts)).encode()).digest())
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        digest = pipe.read(32)
    os.waitpid(child, 0)
    return digest


def _global_generators() -> object:
    torch = sys.modules.get("torch")
    return global_generators_state(), torch and torch.get_rng_state().numpy().tobytes()


def _effort() -> float:
    """Mostly CPU time, so that a busy machine does not starve the check, nor a waiting simulator hold it."""
    return 0.8 * time.process_time() + 0.2 * time.perf_counter()


def _batch_of(action: Any) -> np.ndarray:
    if isinstance(action, dict | tuple):
        batch = np.empty(1, object)
        batch[0] = action
        return batch
    return np.array([action])
