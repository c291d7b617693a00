"""What is compiled around an environment: an episode's `reset` and `step`, on arrays that lanes share.

This is plain Python that only the compiler runs. It does what the general loop does for a Gymnasium
environment, and bails out wherever that would fail the episode, so that Python can say why.
"""

import math
import random
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from farm.compiler.heap import STAND_INS, Shared
from farm.compiler.library.registry import models, require
from farm.compiler.transfer import write_value
from farm.envs import layers, scoring
from farm.envs.gymnasium_slots import as_float
from farm.envs.instance import Instance
from farm.envs.outcomes import SUCCESS, SUMMED, TERMINATED, TRUNCATED, look_up
from farm.envs.slots import flat_mask
from farm.envs.spec import EnvSpec
from farm.kernels.dense import TILE
from farm.kernels.network import Network, ObservationNormalizer
from farm.kernels.policy import PackedPolicy
from farm.seeds import seed_global_generators
from farm.spaces import Space

if TYPE_CHECKING:
    from farm.rollout.spec import RolloutSpec

INFO_WORDS = 32
OBSERVATION_WORDS = 1024
ROWS = 8192
"""How many episodes a native loop takes at once."""


class Episode:
    """`start` and `advance` are the entry points. Each lane has its own copy of this object."""

    def __init__(self, instance: Instance, spec: "RolloutSpec", actions: np.ndarray) -> None:
        """`actions` has a row for each lane, and the dtype that the environment is to get."""
        lanes, space = len(actions), spec.info.observations
        self.instance = instance
        self.limit = min(spec.step_limit, 2**62)
        self.uses_masks = spec.policy.uses_masks
        self.is_keyed = space.is_keyed
        self.keys = tuple(recorded_keys(spec))
        self.summed = tuple(key.removeprefix(SUMMED) for key in spec.metrics if key.startswith(SUMMED))
        self.slices = tuple(spec.slices)
        self.parts = tuple(
            Part(key, part, lanes) for key, part in (space.parts if space.is_keyed else {"": space}).items()
        )
        self.actions: Any = Shared(actions)
        self.seeds: Any = Shared(np.zeros(lanes, np.int64))
        self.steps: Any = Shared(np.zeros(lanes, np.int64))
        self.rewards: Any = Shared(np.zeros(lanes))
        self.flags: Any = Shared(np.zeros((lanes, 2), bool))
        """Terminated, and truncated."""
        self.scores: Any = Shared(np.zeros((lanes, 2)))
        """The return and the length, so far."""
        self.masks: Any = Shared(np.ones((lanes, spec.info.actions.mask_width), bool))
        self.infos: Any = Shared(np.zeros((lanes, len(self.keys), INFO_WORDS), np.int64))
        """For each key, as `write_value` has it. A key that nothing reads at this step is None."""

    def start(self, lane: int) -> None:
        self.steps[lane] = 0
        self.scores[lane] = 0.0
        observation, info = self.instance.reset(int(self.seeds[lane]))
        self._show(lane, observation)
        self._record(lane, info, self.slices)
        self.began(lane, info)
        self._prepare(lane, info)

    def advance(self, lane: int) -> None:
        observation, reward, terminated, truncated, info = self.instance.step(self.action(lane))
        require(self.instance.lives_lost == 0, "a lost life")
        require(isinstance(info, dict), "an info that is not a dict")
        self._show(lane, observation)
        gain = as_float(reward)
        require(math.isfinite(gain), "a reward that is not finite")
        self.rewards[lane] = gain
        self.flags[lane, 0] = bool(terminated)
        self.flags[lane, 1] = bool(truncated)
        self.steps[lane] += 1
        self.scores[lane, 0] += gain
        self.scores[lane, 1] += 1
        self.stepped(lane, info)
        if self.flags[lane, 0] or self.flags[lane, 1] or self.steps[lane] >= self.limit:
            if score := self.instance.score:
                self.scores[lane] = (score.total, score.length)
            self._record(lane, info, self.keys)
            self.ended(lane, info)
        else:
            self._record(lane, info, self.summed)
            self._prepare(lane, info)

    def action(self, lane: int) -> Any:
        """A copy, since the environment may keep it."""
        return self.actions[lane].copy()

    def began(self, lane: int, info: Mapping[str, Any]) -> None:
        """After a reset."""

    def stepped(self, lane: int, info: Mapping[str, Any]) -> None:
        """After each step."""

    def ended(self, lane: int, info: Mapping[str, Any]) -> None:
        """After the last step."""

    def _prepare(self, lane: int, info: dict[str, Any]) -> None:
        """For the next action."""
        if self.uses_masks:
            self.masks[lane] = flat_mask(self.instance.mask(info), self.masks.shape[1])

    def _show(self, lane: int, observation: Any) -> None:
        for part in self.parts:
            part.store(lane, observation[part.key] if self.is_keyed else observation)

    def _record(self, lane: int, info: Mapping[str, Any], wanted: tuple[str, ...]) -> None:
        for place, key in enumerate(self.keys):
            write_value(self.infos[lane, place], 0, look_up(info, key) if key in wanted else None)


class Part:
    """The observations of all lanes, or one part of them."""

    def __init__(self, key: str, space: Space, lanes: int) -> None:
        self.key = key
        self.is_array = bool(space.dtype)
        shape = space.shape if self.is_array else (OBSERVATION_WORDS,)
        self.values: Any = Shared(np.zeros((lanes, *shape), space.dtype or np.int64))

    def store(self, lane: int, value: Any) -> None:
        if not self.is_array:
            write_value(self.values[lane], 0, value)
            return
        self.values[lane] = value
        if self.values.dtype.kind == "f":
            require(not np.isnan(self.values[lane]).any(), "an observation that holds NaN")


class Input:
    """How a part of an observation reaches the network, as `ObservationPipeline` and `flattener` have it."""

    def __init__(
        self,
        part: Part,
        given: Space,
        taken: Space,
        scaling: ObservationNormalizer | None,
        frames: int,
        rows: np.ndarray,
    ):
        stacked = given.stacked(frames)
        self.part = part
        self.scaling = scaling
        self.stack = np.zeros(stacked.shape, np.float32 if scaling else given.dtype) if frames > 1 else None
        self.axis = 0 if given.has_channels_first else -1
        self.is_transposed = taken.is_transpose_of(stacked)
        self.sizes = np.array(taken.sizes, np.int64)
        self.starts = np.array(taken.starts, np.int64)
        self.rows: Any = Shared(rows)

    def write(self, lane: int) -> None:
        """The native loop has cleared the rows that are one-hot."""
        values = self.part.values[lane, ...]
        if self.scaling is not None:
            values = np.asarray(self.scaling(values))
        if self.stack is not None:
            stack, newest = np.moveaxis(self.stack, self.axis, -1), np.moveaxis(values, self.axis, -1)
            stack[..., : -newest.shape[-1]] = stack[..., newest.shape[-1] :]
            stack[..., -newest.shape[-1] :] = newest
            values = self.stack
        flat = (values.transpose(2, 0, 1) if self.is_transposed else values).ravel()
        require(len(flat) == (len(self.sizes) or len(self.rows)), "observations that do not fit the network")
        if not len(self.sizes):
            for row in range(len(flat)):
                self.rows[row, lane] = flat[row]
        first = 0
        for place in range(len(self.sizes)):
            choice = int(flat[place]) - int(self.starts[place])
            require(0 <= choice < self.sizes[place], "an observation outside its space")
            self.rows[first + choice, lane] = 1.0
            first += int(self.sizes[place])


class FusedEpisode(Episode):
    """It takes actions from a network's workspace, gives it inputs, and writes its own row."""

    def __init__(
        self,
        instance: Instance,
        spec: "RolloutSpec",
        network: Network,
        policy: PackedPolicy,
        scalings: dict[str, ObservationNormalizer],
    ) -> None:
        super().__init__(instance, spec, np.zeros((TILE, *spec.info.actions.shape), policy.dtype))
        workspace = policy.record.values
        rows = workspace["memory"][: workspace["inputs"] * TILE].reshape(-1, TILE)
        self.inputs = tuple(self._inputs(spec, network, scalings, rows)) if len(rows) else ()
        self.rows_of_inputs: Any = Shared(rows)
        self.chosen: Any = Shared(workspace["actions"].reshape(-1, TILE))
        self.allowed: Any = Shared(workspace["masks"].reshape(-1, TILE))
        self.metric_keys = tuple(dict.fromkeys([*spec.metrics, SUCCESS]))
        self.row_of_lane: Any = Shared(np.zeros(TILE, np.int64))
        """Negative where the lane is free."""
        self.totals: Any = Shared(np.zeros((ROWS, 2)))
        self.status: Any = Shared(np.zeros(ROWS, np.uint8))
        self.metrics: Any = Shared(np.zeros((ROWS, len(self.metric_keys))))
        self.labels: Any = Shared(np.zeros((ROWS, len(self.slices), INFO_WORDS), np.int64))

    def _inputs(
        self,
        spec: "RolloutSpec",
        network: Network,
        scalings: dict[str, ObservationNormalizer],
        rows: np.ndarray,
    ) -> Iterator[Input]:
        given = spec.info.observations.parts or {"": spec.info.observations}
        parts = {part.key: part for part in self.parts}
        for key, taken in (network.observations.parts or {"": network.observations}).items():
            yield Input(
                parts[key], given[key], taken, scalings.get(key), spec.frame_stack, rows[: taken.width]
            )
            rows = rows[taken.width :]

    def action(self, lane: int) -> Any:
        action = self.chosen[:, lane].astype(self.actions.dtype).reshape(self.actions.shape[1:])
        self.actions[lane] = action
        return action if action.ndim else action[()]

    def began(self, lane: int, info: Mapping[str, Any]) -> None:
        row = self.row_of_lane[lane]
        self.rows_of_inputs[:, lane] = 0.0
        self.metrics[row] = math.nan
        for place, key in enumerate(self.slices):
            self._label(row, place, look_up(info, key))

    def stepped(self, lane: int, info: Mapping[str, Any]) -> None:
        row = self.row_of_lane[lane]
        for place, key in enumerate(self.metric_keys):
            if key.startswith(SUMMED) and (value := look_up(info, key.removeprefix(SUMMED))) is not None:
                total = self.metrics[row, place]
                if not math.isnan(number := _number(value)):
                    self.metrics[row, place] = number + (0.0 if math.isnan(total) else total)

    def ended(self, lane: int, info: Mapping[str, Any]) -> None:
        row = self.row_of_lane[lane]
        require(math.isfinite(self.scores[lane, 0]), "a return that is not finite")
        for place, key in enumerate(self.metric_keys):
            if not key.startswith(SUMMED) and (value := look_up(info, key)) is not None:
                self.metrics[row, place] = _number(value)
        for place, key in enumerate(self.slices):
            if (value := look_up(info, key)) is not None:
                self._label(row, place, value)
        self.totals[row] = self.scores[lane]
        self.status[row] = TERMINATED if self.flags[lane, 0] else TRUNCATED
        self.row_of_lane[lane] = -1

    def _label(self, row: int, place: int, value: Any) -> None:
        self.labels[row, place] = 0
        write_value(self.labels[row, place], 0, value)

    def _prepare(self, lane: int, info: dict[str, Any]) -> None:
        super()._prepare(lane, info)
        if self.uses_masks and len(self.allowed):
            self.allowed[:, lane] = self.masks[lane]
        for each in self.inputs:
            each.write(lane)


def recorded_keys(spec: "RolloutSpec") -> list[str]:
    """The entries of `info` that can reach a row."""
    return list(dict.fromkeys([*(key.removeprefix(SUMMED) for key in spec.metrics), *spec.slices, SUCCESS]))


@models()
def _number(value: Any) -> float:
    return float(np.asarray(value).item()) if isinstance(value, np.ndarray | list | tuple) else float(value)


@models(seed_global_generators)
def _seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)


@models(layers.layers)
def _layers(env: Any) -> Iterator[Any]:
    """Without a loop, so that each layer keeps its own type."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from _layers(env.env)


@models(scoring.ends_each_life)
def _ends_each_life(layer: Any) -> bool:
    return isinstance(layer, gym.Wrapper) and hasattr(layer, "was_real_done")


STAND_INS[EnvSpec] = lambda heap, spec: SimpleNamespace(seed_globals=spec.seed_globals)
