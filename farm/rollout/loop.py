"""The episode loop for any policy on any environment."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from farm.envs.outcomes import TERMINATED, TRUNCATED, UNUSABLE_OUTPUT, Outcomes
from farm.envs.slots import Slots
from farm.errors import BadInput, describe_failure
from farm.policies.actor import Actor, UnusableOutputs
from farm.rollout.observers import UNCOUNTED, Episodes, Observer, Step
from farm.rollout.spec import RolloutSpec
from farm.rollout.transforms import ObservationPipeline
from farm.seeds import SEED_COUNT
from farm.spaces import Observations
from farm.work import unwatched_heartbeat

_MOST_STARTS_IN_VAIN = 100


class EpisodeLoop:
    """Steps all live slots together, with one policy call for all, and refills slots as episodes end."""

    def __init__(
        self,
        spec: RolloutSpec,
        env: Slots,
        pipeline: ObservationPipeline,
        observers: Sequence[Observer],
        assign: Callable[[int, int], int] = lambda slot, episode: episode,
    ) -> None:
        """`assign` is told of each episode that a slot starts, and names the unit to blame for a crash."""
        self.spec = spec
        self.env = env
        self.pipeline = pipeline
        self.observers = observers
        self.assign = assign

    def run(self, actor: Actor, seeds: np.ndarray, heartbeat: Any = None, first_unit: int = 0) -> Outcomes:
        """One row for each seed. `first_unit` is the first episode's number, for blaming a crash."""
        outcomes = Outcomes(len(seeds), self.spec.metrics, self.spec.slices)
        batch = _Pass(self, actor, seeds, outcomes, heartbeat or unwatched_heartbeat(), first_unit)
        try:
            batch.play()
        except BadInput:
            raise
        except Exception as error:
            # A call for many slots raised. Run alone, each episode shows whether it was to blame.
            is_inseparable = len(seeds) == 1 or self.spec.group > 1
            for index in sorted(batch.unfinished):
                if is_inseparable:
                    outcomes.fail(index, describe_failure(error))
                else:
                    alone = self.run(actor, seeds[index : index + 1], heartbeat, first_unit + index)
                    outcomes.paste(index, alone)
        return outcomes


@dataclass(slots=True)
class _Live:
    """The live slots' figures, packed together, since picking them out costs more than a cheap step."""

    slots: np.ndarray
    places: np.ndarray
    streams: np.ndarray
    ages: np.ndarray
    """Steps in the present life."""
    returns: np.ndarray
    room: int
    """Steps until one of them reaches the limit."""
    taken: int = 0


class _Pass:
    """The state of one batch."""

    def __init__(
        self,
        loop: EpisodeLoop,
        actor: Actor,
        seeds: np.ndarray,
        outcomes: Outcomes,
        heartbeat: Any,
        first: int,
    ) -> None:
        self._env = loop.env
        self._pipeline = loop.pipeline
        self._max_steps = loop.spec.step_limit
        self._observers = loop.observers
        self._step_observers = [observer for observer in loop.observers if observer.sees_steps]
        self._assign = loop.assign
        self._actor = actor
        self._outcomes = outcomes
        self._heartbeat = heartbeat
        self._first_unit = first
        self.unfinished = set(range(len(seeds)))
        count = self._env.begin_batch()
        self._width = actor.fixed_slots or count
        # With fewer slots than the policy has places, only a divisor keeps two episodes out of one place.
        self._usable = range(max(n for n in range(1, count + 1) if self._width % n == 0))
        self._places = np.arange(count)
        self._queue = AnySlot(seeds)
        if loop.spec.policy.group_slots:
            self._queue = NeverIdle(seeds)
        elif actor.fixed_slots:
            self._queue = FixedSlot(seeds, len(self._usable))
        self._index = [UNCOUNTED] * count
        self._episodes = Episodes(self._env, seeds, outcomes, self._index)
        self._units = [-1] * count
        self._alive = np.zeros(count, bool)
        self._returns = np.zeros(count)
        self._steps = np.zeros(count, np.int64)
        # The policy takes each life for an episode, with a stream of its own.
        self._streams = np.zeros(count, np.int64)
        self._life_starts = np.zeros(count, np.int64)
        self._gather(np.zeros(0, np.int64))
        self._env.failures.clear()
        self._env.watch(heartbeat, self._units)

    def play(self) -> None:
        self._refill(list(self._usable))
        while self.unfinished:
            self._heartbeat[0] += 1
            if ended := self._step():
                self._refill(ended)
        self._env.end_batch()

    def _step(self) -> list[int]:
        """Steps every live slot, and returns those that are now free."""
        env, live = self._env, self._live
        masks = env.masks(live.slots) if self._actor.uses_masks else None
        if env.failures:
            return self._drop_failed()
        try:
            actions = self._actor.act(
                live.places, self._pipeline.read(live.slots), masks, live.streams, live.ages
            )
        except UnusableOutputs as error:
            env.failures.update(dict.fromkeys(live.slots[error.unusable].tolist(), UNUSABLE_OUTPUT))
            if error.unusable.all():
                return self._drop_failed()
            self._settle()
            live, actions = self._gather(live.slots[~error.unusable]), error.actions[~error.unusable]
        actions = self._pipeline.actions(live.slots, actions)
        observations, rewards, terminated, truncated = env.step(live.slots, actions)
        live.returns += rewards
        live.ages = live.ages + 1
        live.taken += 1
        self._pipeline.write(live.slots, observations, self._restart_lives() if env.restarted else None)
        self._find_nan(live.slots, observations, rewards)
        is_eventful = self._step_observers or env.failures or env.restarted or live.taken >= live.room
        if not (is_eventful or np.count_nonzero(terminated) or np.count_nonzero(truncated)):
            return []
        self._settle()
        slots = self._gather(live.slots).slots
        over = np.logical_or(terminated, truncated) | (self._steps[slots] >= self._max_steps)
        for observer in self._step_observers:
            observer.on_step(self._episodes, Step(slots, actions, observations, rewards, terminated, over))
        if not (env.failures or over.any()):
            return []
        return sorted(self._finish(slots[over], np.asarray(terminated)[over]) + self._drop_failed())

    def _gather(self, slots: np.ndarray) -> _Live:
        steps = self._steps[slots]
        ages = steps - self._life_starts[slots]
        room = self._max_steps - int(steps.max(initial=0))
        self._live = _Live(slots, self._places[slots], self._streams[slots], ages, self._returns[slots], room)
        return self._live

    def _settle(self) -> None:
        """Brings each slot's steps and return up to date."""
        live = self._live
        if live.taken:
            self._steps[live.slots] += live.taken
            self._returns[live.slots] = live.returns
            live.taken = 0

    def _refill(self, free: list[int]) -> None:
        self._settle()
        if self._env.in_waves:
            free = [] if self._alive.any() else list(self._usable)
        in_vain = 0
        while free and self.unfinished:
            free = self._start(free)
            in_vain += all(self._index[slot] == UNCOUNTED for slot in free)
            if in_vain > _MOST_STARTS_IN_VAIN:
                raise RuntimeError("The environment fails in every reset.")
        self._gather(np.flatnonzero(self._alive))

    def _start(self, free: list[int]) -> list[int]:
        """Starts an episode in each slot that has one waiting, and returns those where it failed at once."""
        starts = {slot: episode for slot in free if (episode := self._queue.next_for(slot))}
        if not starts:
            return []
        for slot, (index, _) in starts.items():
            self._index[slot] = index
            self._units[slot] = -1 if index == UNCOUNTED else self._assign(slot, self._first_unit + index)
        slots = np.array(list(starts))
        seeds = np.array([seed for _, seed in starts.values()])
        self._alive[slots] = True
        self._streams[slots] = seeds
        if isinstance(self._queue, FixedSlot):
            self._places[slots] = seeds % self._width
        self._returns[slots] = self._steps[slots] = self._life_starts[slots] = 0
        observations = self._env.reset(slots, seeds)
        self._pipeline.write(slots, observations, slots)
        self._find_nan(slots, observations, np.zeros(len(slots)))
        for observer in self._observers:
            observer.on_reset(self._episodes, slots, observations)
        return self._drop_failed()

    def _restart_lives(self) -> np.ndarray:
        self._settle()
        slots = np.array(self._env.restarted)
        self._streams[slots] += SEED_COUNT
        self._life_starts[slots] = self._steps[slots]
        return slots

    def _find_nan(self, slots: np.ndarray, observations: Observations, rewards: np.ndarray) -> None:
        for part in observations.values() if isinstance(observations, dict) else (observations,):
            if part.dtype.kind == "f" and np.count_nonzero(nan := np.isnan(part)):
                for slot in slots[nan.reshape(len(slots), -1).any(axis=1)].tolist():
                    self._env.failures.setdefault(slot, "An observation holds NaN.")
        if np.count_nonzero(finite := np.isfinite(rewards)) < finite.size:
            for slot in slots[~finite].tolist():
                self._env.failures.setdefault(slot, "A reward is NaN or infinite.")

    def _finish(self, slots: np.ndarray, terminated: np.ndarray) -> list[int]:
        freed = []
        for slot, natural, info in zip(
            slots.tolist(), terminated.tolist(), self._env.infos(slots), strict=True
        ):
            if slot in self._env.failures:
                continue
            total, length = self._env.true_score(slot) or (self._returns[slot], self._steps[slot])
            if not np.isfinite(total):
                self._env.failures[slot] = "A reward is NaN or infinite."
                continue
            if (index := self._index[slot]) != UNCOUNTED:
                self._outcomes.finish(index, total, length, TERMINATED if natural else TRUNCATED)
                for observer in self._observers:
                    observer.on_end(self._episodes, index, info)
            freed.append(self._free(slot))
        return freed

    def _drop_failed(self) -> list[int]:
        failures = self._env.failures
        for slot, reason in failures.items():
            if self._index[slot] != UNCOUNTED:
                self._outcomes.fail(self._index[slot], reason)
        freed = [self._free(slot) for slot in sorted(failures)]
        failures.clear()
        return freed

    def _free(self, slot: int) -> int:
        self.unfinished.discard(self._index[slot])
        self._alive[slot] = False
        return slot


class AnySlot:
    """Says which episode a free slot starts next."""

    def __init__(self, seeds: np.ndarray) -> None:
        self._waiting = deque(enumerate(seeds.tolist()))

    def next_for(self, slot: int) -> tuple[int, int] | None:
        """The episode's index in the batch, and its seed."""
        return self._waiting.popleft() if self._waiting else None


class FixedSlot(AnySlot):
    """For a policy whose bits depend on the position in its batch."""

    def __init__(self, seeds: np.ndarray, slots: int) -> None:
        self._by_slot: list[deque[tuple[int, int]]] = [deque() for _ in range(slots)]
        for index, seed in enumerate(seeds.tolist()):
            self._by_slot[seed % slots].append((index, seed))

    def next_for(self, slot: int) -> tuple[int, int] | None:
        return self._by_slot[slot].popleft() if self._by_slot[slot] else None


class NeverIdle(AnySlot):
    """For a policy that acts in every slot on every call. Spare slots play episodes that are not counted."""

    def __init__(self, seeds: np.ndarray) -> None:
        super().__init__(seeds)
        self._spare_seeds = np.random.default_rng(int(seeds[0]))

    def next_for(self, slot: int) -> tuple[int, int]:
        return super().next_for(slot) or (UNCOUNTED, int(self._spare_seeds.integers(SEED_COUNT)))
