"""Episodes on a vector environment, in waves, and the test of whether its slots are independent."""

import contextlib
import copy
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from farm.envs.layers import layers
from farm.envs.slots import NO_MASKS, Slots, flat_mask
from farm.envs.spec import VectorInfo
from farm.envs.vector_interfaces import Vector, vector_of
from farm.errors import BadInput
from farm.process.watchdog import starting
from farm.seeds import SEED_COUNT, seed_global_generators
from farm.spaces import Observations, Space

_CHECK_SEED = 1_000_003
_CHECK_STEPS = 60


class VectorSlots(Slots):
    """A reset starts all slots. One with no episode, or whose episode is over, is stepped and ignored."""

    def __init__(self, env: Any, make: Callable[[], Any], *, fresh: bool) -> None:
        """`make` gives another, after a failure or for each wave if `fresh`."""
        self.vector: Vector = vector_of(env)
        self.num_slots = self.vector.count
        self.observation_space = self.vector.observation_space
        self.action_space = self.vector.action_space
        super().__init__(self)
        self.in_waves = True
        self._actions = Space.of(self.action_space)
        observations = Space.of(self.observation_space)
        if not (self._actions.dtype and (observations.dtype or observations.is_keyed)):
            raise BadInput(
                "A vector environment's actions must be arrays, and its observations arrays or a Dict of "
                "them. For other spaces, give a function that makes one environment."
            )
        if self.vector.has_masks:
            self.action_masks = self.masks
        self._make = make
        self._fresh = fresh
        self._is_spent = False
        self._is_closed = False
        self._last_actions = np.zeros(0)
        self._masks: np.ndarray | None = None
        self._reports: dict[int, tuple[float, int]] = {}
        self._has_ended = np.zeros(self.count, bool)
        self._pictures: dict[int, Any] = {}

    def reset(self, slots: np.ndarray, seeds: np.ndarray) -> Observations:
        first = int(seeds[0])
        # Idle slots get seeds that no episode of the run has.
        all_seeds = (first + SEED_COUNT // 2 + np.arange(self.count)) % SEED_COUNT
        all_seeds[slots] = seeds
        return _rows(self._start(all_seeds.tolist(), first), slots)

    def step(
        self, slots: np.ndarray, actions: np.ndarray
    ) -> tuple[Observations, np.ndarray, np.ndarray, np.ndarray]:
        every = self._idle_actions().astype(actions.dtype)
        every[slots] = actions
        self._last_actions = every.copy()
        with self._spent_on_failure():
            step = self.vector.step(every)
        observations = _rows(step.observations, slots)
        terminated = step.terminated[slots]
        truncated = step.truncated[slots]
        self.restarted = []
        for row in np.flatnonzero(terminated | truncated).tolist():
            slot = int(slots[row])
            report = self.vector.info(slot).get("episode")
            if isinstance(report, Mapping) and {"r", "l"} <= report.keys():
                self._reports[slot] = float(np.sum(report["r"])), int(np.sum(report["l"]))
            elif self.vector.is_monitored and terminated[row]:
                terminated[row] = False
                self.restarted.append(slot)
                continue
            self._has_ended[slot] = True
            if slot in step.finals:
                _put(observations, row, step.finals[slot])
        return observations, step.rewards[slots].astype(np.float64), terminated, truncated

    def masks(self, slots: np.ndarray) -> np.ndarray:
        if self.vector.has_masks:
            given = list(self.vector.masks())
        else:
            given = [self.vector.info(slot).get("action_mask") for slot in range(self.count)]
        if any(given[slot] is None for slot in slots.tolist()):
            raise BadInput(NO_MASKS)
        self._masks = np.ones((self.count, self._actions.mask_width), bool)
        for slot, mask in enumerate(given):
            if mask is not None:
                self._masks[slot] = flat_mask(mask, self._actions.mask_width)
        return self._masks[slots]

    def infos(self, slots: np.ndarray) -> Sequence[dict[str, Any]]:
        return [self.vector.info(slot) for slot in slots.tolist()]

    def true_score(self, slot: int) -> tuple[float, int] | None:
        return self._reports.get(slot)

    def render(self, slot: int) -> tuple[Any, Mapping[str, Any]]:
        if not self._has_ended[slot]:  # By then it may show the next episode.
            self._pictures[slot] = self.vector.render(slot)
        return self._pictures[slot], next(iter(self.vector.members), self.vector.env).metadata

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            with contextlib.suppress(Exception):
                self.vector.env.close()

    def describe(self) -> VectorInfo:
        """It plays a few steps, to see whether a slot's episode depends on its neighbours."""
        normalizing = [each for each in self.vector.normalizers if each.norm_obs]
        return VectorInfo(
            slots=self.count,
            grouped=self.count > 1 and not all(map(self._is_independent, {0, self.count - 1})),
            normalizes=bool(normalizing),
            has_blank_statistics=any(_has_seen_nothing(each.obs_rms) for each in normalizing),
            stacks_frames=self.vector.stacks_frames,
        )

    def parts(self) -> list[Any]:
        """The wrappers and environments that it is made of, as far as they are in this process."""
        return [*self.vector.wrappers, *(each for member in self.vector.members for each in layers(member))]

    def _start(self, seeds: list[int], first: int) -> Any:
        if self._is_spent:
            self.close()
            with starting():
                self.vector = vector_of(self._make())
            self._is_closed = False
        self._is_spent = self._fresh
        self._reports = {}
        self._masks = None
        self._has_ended[:] = False
        space = copy.deepcopy(self.action_space)
        space.seed(first)
        self._last_actions = np.array([space.sample()] * self.count)
        seed_global_generators(first)
        with self._spent_on_failure():
            return self.vector.reset(seeds, first)

    @contextlib.contextmanager
    def _spent_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            self._is_spent = True
            raise

    def _idle_actions(self) -> np.ndarray:
        """Each slot's last action again, or if masks are in use its first allowed one."""
        if self._masks is None or self._actions.kind == "Box":
            return self._last_actions
        sizes = self._actions.sizes or (2,) * self._actions.width
        parts = np.split(self._masks, np.cumsum(sizes)[:-1], axis=1)
        choices = np.stack([part.argmax(axis=1) for part in parts], axis=1) + (self._actions.starts or 0)
        return choices.reshape(self._last_actions.shape)

    def _is_independent(self, slot: int) -> bool:
        try:
            return self._trace(slot, neighbours=1) == self._trace(slot, neighbours=2)
        except Exception:
            # Random actions broke it. Groups are right for any environment.
            return False

    def _trace(self, slot: int, neighbours: int) -> bytes:
        """A digest of one slot's first steps, among neighbours with other seeds and actions."""
        seeds = [_CHECK_SEED + neighbours * self.count + other for other in range(self.count)]
        seeds[slot] = _CHECK_SEED
        where = np.array([slot])
        space = copy.deepcopy(self.action_space)
        space.seed(_CHECK_SEED)
        trace = hashlib.sha256(_bytes_of(_rows(self._start(seeds, _CHECK_SEED + neighbours), where)))
        for _ in range(_CHECK_STEPS):
            action = space.sample()
            if self.vector.has_masks and self._actions.kind != "Box":
                self.masks(where)
                action = self._idle_actions()[slot]
            observations, rewards, terminated, truncated = self.step(where, np.array([action]))
            trace.update(_bytes_of(observations) + rewards.tobytes())
            if terminated[0] or truncated[0]:
                break
        return trace.digest()


def _rows(batch: Any, slots: np.ndarray) -> Any:
    if isinstance(batch, Mapping):
        return {key: np.asarray(part)[slots] for key, part in batch.items()}
    return np.asarray(batch)[slots]


def _put(batch: Any, row: int, observation: Any) -> None:
    """A wrapper may have changed the batch and left the final observation as it was."""
    if isinstance(batch, dict):
        for key in batch.keys() & getattr(observation, "keys", set)():
            _put(batch[key], row, observation[key])
    elif np.shape(observation) == batch.shape[1:] and not isinstance(observation, Mapping):
        batch[row] = observation


def _bytes_of(batch: Any) -> bytes:
    return b"".join(map(_bytes_of, batch.values())) if isinstance(batch, dict) else batch.tobytes()


def _has_seen_nothing(moments: Any) -> bool:
    return any(each.count < 1 for each in (moments.values() if isinstance(moments, dict) else [moments]))
