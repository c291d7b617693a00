"""Episodes played again, alone and on the reference back end. This runs in a helper process."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from farm.envs.slots import Slots
from farm.envs.spec import EnvSpec, Flaw
from farm.inputs.recording import Recording
from farm.rollout.observers import UNCOUNTED, Episodes, Observer, Step
from farm.rollout.runner import LoopRunner, close_slots, open_runner
from farm.rollout.spec import RolloutSpec
from farm.spaces import Observations
from farm.work import Batch, FileRef, Rows

_QUICK_BUILD_SECONDS = 0.05
_recordings: dict[tuple[str, str], Recording] = {}
"""By environment and policy, since a process that is kept imports a module and loads its data only once."""


@dataclass(frozen=True)
class Replays:
    rows: dict[int, Rows]
    """For each episode that was played, the rows of its group."""
    inputs: dict[str, FileRef]
    """The user's modules and data files that were imported and opened."""


def replay_episodes(
    spec: RolloutSpec,
    run_seed: int,
    files: Mapping[str, Path],
    episodes: Sequence[int],
    deadlines: Sequence[float] = (),
) -> Replays:
    """An episode is begun only if its deadline, in seconds from the first one's start, has not passed."""
    recording = _recordings.setdefault((spec.env.id, spec.policy.reference), Recording())
    rows: dict[int, Rows] = {}
    by_start: dict[int, Rows] = {}
    with recording.active(), contextlib.ExitStack() as stack:
        stack.callback(close_slots)
        runner = open_runner(_alone(spec), run_seed, files)
        stack.callback(getattr(runner, "close", lambda: None))
        began = time.perf_counter()
        for place, episode in enumerate(episodes):
            if place < len(deadlines) and time.perf_counter() - began > deadlines[place]:
                break
            group = _group_of(spec, episode)
            if played := by_start.get(group.start):
                rows[episode] = played
                continue
            # A new instance shows what a used one had kept.
            if place and not spec.in_order and spec.info.build_seconds < _QUICK_BUILD_SECONDS:
                close_slots()
            rows[episode] = by_start[group.start] = runner.run(group)
    if spec.info.stock and not spec.policy.code:
        return Replays(rows, {})
    return Replays(rows, recording.code() | recording.data(files.values()))


def diagnose(
    spec: RolloutSpec, run_seed: int, files: Mapping[str, Path], episodes: Sequence[int]
) -> Flaw | None:
    """The environment's flaw, if the policy's actions in these episodes show one."""
    from farm.envs.determinism import Episode, Script, find_flaw
    from farm.envs.gymnasium_slots import open_slots

    spec = _alone(spec)
    log = _ActionLog()
    try:
        runner = LoopRunner(spec, run_seed, files, observers=[log])
        for episode in episodes:
            runner.run(_group_of(spec, episode))
    finally:
        close_slots()

    def opener(env: EnvSpec, count: int) -> Slots:
        return open_slots(env, files.get("factory"), count)

    scripts = [Script(seed, actions, spec.policy.uses_masks) for seed, actions in log.actions.items()][
        : 2 * len(episodes)
    ]
    slots = opener(spec.env, 1 if spec.env.seed_globals or spec.remedies else 2)
    return find_flaw(opener, spec.env, slots, [Episode(slots, 0, script).follow() for script in scripts])


class _ActionLog(Observer):
    sees_steps = True

    def __init__(self) -> None:
        self.actions: dict[int, list[np.ndarray]] = {}
        """By seed."""

    def on_reset(self, episodes: Episodes, slots: np.ndarray, observations: Observations) -> None:
        for slot in slots.tolist():
            if episodes.rows[slot] != UNCOUNTED:
                self.actions[int(episodes.seeds[episodes.rows[slot]])] = []

    def on_step(self, episodes: Episodes, step: Step) -> None:
        for place, slot in enumerate(step.slots.tolist()):
            if episodes.rows[slot] != UNCOUNTED:
                seed = int(episodes.seeds[episodes.rows[slot]])
                self.actions[seed].append(step.actions[place : place + 1].copy())


def _alone(spec: RolloutSpec) -> RolloutSpec:
    return replace(spec, backends=spec.backends[-1:], num_envs=1, episode_timeout=None)


def _group_of(spec: RolloutSpec, episode: int) -> Batch:
    start = episode - episode % spec.group
    return Batch(start, start + spec.group)
