"""A compiled environment in the general loop, for policies that have no native form."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from farm.compiler.values import Unsupported
from farm.envs.backends.compiled.build import CompiledEpisodes
from farm.envs.backends.compiled.episode import Episode
from farm.envs.backends.compiled.family import Difference, NotYet, family_of, note_obstacle
from farm.envs.backends.compiled.proof import Proof
from farm.envs.gymnasium_slots import open_slots
from farm.envs.instance import Instance
from farm.envs.slots import Slots
from farm.spaces import Observations

if TYPE_CHECKING:
    from farm.rollout.spec import RolloutSpec

_MOST_STEPS_FOR_PROOF = 1000


class CompiledSlots(Slots):
    """Each slot's episode is either compiled or in Python.

    The first episodes are played in Python. They show the type of the policy's actions, and give real ones
    for the proof. An episode that bails out is brought to the same step in Python, from its seed and actions.
    """

    def __init__(self, spec: "RolloutSpec", factory: Path | None, count: int) -> None:
        self._spec = spec
        self._factory = factory
        self._python = open_slots(spec.env, factory, count)
        self.count = count
        self.observation_space = self._python.observation_space
        self.action_space = self._python.action_space
        self.in_waves = False
        self.failures = self._python.failures
        self.restarted = []
        self.compiled: CompiledEpisodes | None = None
        self._has_given_up = False
        self._next_attempt = 0.0
        self._bail_outs: list[int] = []
        self._is_compiled = np.zeros(count, bool)
        self._seeds = np.zeros(count, np.int64)
        self._steps = np.zeros(count, np.int64)
        self._history = np.zeros((0, count))
        """Each slot's actions, by step."""
        spec.info.require_same_spaces(spec.env.id, self.observation_space, self.action_space)

    def watch(self, heartbeat: Any, units: list[int]) -> None:
        self._python.watch(heartbeat, units)

    def take_bail_outs(self, episodes: int) -> tuple[int, str]:
        """How many of the last batch's episodes were left to Python, and the usual reason."""
        bail_outs, self._bail_outs = self._bail_outs, []
        if not self.compiled:
            return episodes, ""
        return len(bail_outs), self.compiled.explain(bail_outs) if bail_outs else ""

    def reset(self, slots: np.ndarray, seeds: np.ndarray) -> Observations:
        is_waiting = not (self.compiled or self._has_given_up)
        if is_waiting and self._steps[slots].any() and time.process_time() >= self._next_attempt:
            self._compile()
        self._seeds[slots] = seeds
        self._steps[slots] = 0
        if not self.compiled:
            self._is_compiled[slots] = False
            return self._python.reset(slots, seeds)
        self.compiled.episode.seeds.array[slots] = seeds
        left = self._run(self.compiled.start, slots, starts=True)
        observations = self.compiled.observations(slots)
        if left.any():
            _paste(observations, left, self._python.reset(slots[left], seeds[left]))
        return observations

    def step(
        self, slots: np.ndarray, actions: np.ndarray
    ) -> tuple[Observations, np.ndarray, np.ndarray, np.ndarray]:
        if not self._has_given_up and not self._remember(slots, actions):
            self._give_up(
                Unsupported("actions that are not arrays of one numeric type. Have the policy give those")
            )
        compiled = self._is_compiled[slots]
        self.restarted = []
        if not (self.compiled and compiled.any()):
            return self._step_in_python(slots, actions)
        episode = self.compiled.episode
        episode.actions.array[slots] = actions
        for slot in slots[compiled][self._run(self.compiled.advance, slots[compiled], starts=False)].tolist():
            self._replay(slot, self._steps[slot] - 1)
        flags, left = episode.flags.array[slots], ~self._is_compiled[slots]
        outcome = (
            self.compiled.observations(slots[~left]),
            episode.rewards.array[slots],
            flags[:, 0],
            flags[:, 1],
        )
        if not left.any():
            return outcome
        outcome = (_spread(outcome[0], ~left), *outcome[1:])
        left &= ~np.isin(slots, list(self.failures))
        for whole, part in zip(outcome, self._step_in_python(slots[left], actions[left]), strict=True):
            _paste(whole, left, part)
        return outcome

    def masks(self, slots: np.ndarray) -> np.ndarray:
        left = ~self._is_compiled[slots]
        if not self.compiled or left.all():
            return self._python.masks(slots)
        masks = self.compiled.episode.masks.array[slots]
        masks[left] = self._python.masks(slots[left])
        return masks

    def infos(self, slots: np.ndarray) -> Sequence[dict[str, Any]]:
        infos = zip(slots.tolist(), self._python.infos(slots), strict=True)
        return [
            self.compiled.info(slot) if self.compiled and self._is_compiled[slot] else own
            for slot, own in infos
        ]

    def true_score(self, slot: int) -> tuple[float, int] | None:
        if not (self.compiled and self._is_compiled[slot]):
            return self._python.true_score(slot)
        total, length = self.compiled.episode.scores.array[slot].tolist()
        return total, int(length)

    def close(self) -> None:
        self._python.close()

    def _step_in_python(self, slots: np.ndarray, actions: np.ndarray) -> Any:
        outcome = self._python.step(slots, actions)
        self.restarted = self._python.restarted
        return outcome

    def _run(self, entry: int, slots: np.ndarray, starts: bool) -> np.ndarray:
        """Returns which of them bailed out."""
        assert self.compiled
        results = self.compiled.machine.run(entry, slots, starts)
        self._is_compiled[slots] = results == 0
        self._bail_outs += results[results != 0].tolist()
        return results != 0

    def _remember(self, slots: np.ndarray, actions: np.ndarray) -> bool:
        if not (isinstance(actions, np.ndarray) and actions.dtype.kind in "biuf"):
            return False
        if not len(self._history):
            self._history = np.zeros((64, self.count, *actions.shape[1:]), actions.dtype)
        if (actions.dtype, actions.shape[1:]) != (self._history.dtype, self._history.shape[2:]):
            return False
        steps = self._steps[slots]
        if steps.max(initial=0) >= len(self._history):
            self._history = np.concatenate([self._history, self._history])
        self._history[steps, slots] = actions
        self._steps[slots] = steps + 1
        return True

    def _replay(self, slot: int, steps: int) -> None:
        one = np.array([slot])
        self._is_compiled[slot] = False
        self._python.reset(one, self._seeds[one])
        for step in range(steps + 1):
            if self._spec.policy.uses_masks and slot not in self.failures:
                self._python.masks(one)  # It may draw, or change something.
            if step < steps and slot not in self.failures:
                self._python.step(one, self._history[step, one])

    def _give_up(self, obstacle: Exception) -> None:
        for slot in np.flatnonzero(self._is_compiled).tolist():
            self._replay(slot, self._steps[slot])
        self.compiled = None
        self._has_given_up = True
        note_obstacle(self._spec, obstacle)

    def _compile(self) -> None:
        try:
            with contextlib.closing(Instance(self._spec.env, self._factory)) as instance:
                episode = Episode(instance, self._spec, np.zeros_like(self._history[0]))
                compiled = CompiledEpisodes(self._spec, episode)
            with contextlib.closing(Proof(self._spec, self._factory, compiled)) as proof:
                self._prove(compiled, proof)
        except (Unsupported, Difference) as error:
            self._give_up(error)
        except NotYet:
            self._next_attempt = family_of(self._spec).next_compilation
        else:
            self.compiled = compiled

    def _prove(self, compiled: CompiledEpisodes, proof: Proof) -> None:
        """On what each slot has played so far."""
        lane, results = np.zeros(1, np.int64), []
        for slot in np.argsort(-self._steps, kind="stable").tolist():
            if proof.is_done or not self._steps[slot]:
                break
            compiled.episode.seeds.array[0] = self._seeds[slot]
            if not (result := int(compiled.machine.run(compiled.start, lane, starts=True)[0])):
                proof.check_start(0)
            for action in self._history[: min(self._steps[slot], _MOST_STEPS_FOR_PROOF), slot]:
                compiled.episode.actions.array[0] = action
                result = result or int(compiled.machine.run(compiled.advance, lane, starts=False)[0])
                if result or not proof.check_step(0):
                    break
            results.append(result)
        if 2 * np.count_nonzero(results) > len(results):
            raise Unsupported(compiled.explain(filter(None, results)))


def _paste(whole: Any, rows: np.ndarray, part: Any) -> None:
    if isinstance(whole, dict):
        for key in whole:
            whole[key][rows] = part[key]
    else:
        whole[rows] = part


def _spread(part: Any, rows: np.ndarray) -> Any:
    """With zeros in the other rows."""
    if isinstance(part, dict):
        return {key: _spread(each, rows) for key, each in part.items()}
    whole = np.zeros((len(rows), *part.shape[1:]), part.dtype)
    whole[rows] = part
    return whole
