"""EnvPool's C++ simulators, which have generators of their own and so give other rows than Gymnasium's."""

import contextlib
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from farm.envs.backends import Backend
from farm.envs.slots import Slots
from farm.envs.spec import EnvInfo, EnvSpec
from farm.errors import BadInput, import_extra
from farm.helper import Helper
from farm.spaces import Observations, Space

if TYPE_CHECKING:
    from farm.rollout.spec import RolloutSpec

_DROP = "Drop --engine envpool."
_ABOUT_THE_POOL = (
    "num_envs",
    "batch_size",
    "num_threads",
    "max_num_players",
    "thread_affinity_offset",
    "base_path",
    "seed",
    "env_seed",
    "gym_reset_return_info",
)
_CHECK_SEEDS, _CHECK_STEPS = (1_000_003, 1_000_033, 1_000_037), 50


class EnvPoolBackend(Backend):
    title = "EnvPool"
    engine = "envpool"
    automatic = False
    has_own_episodes = True
    slots = 256
    # A wave runs until its longest episode ends, and a step of few slots costs mostly Python.
    least_batch = 32

    def obstacle(self, spec: "RolloutSpec") -> str | None:
        if spec.info.array:
            return f"{spec.env.id} is an array environment, so it cannot run on envpool. Drop --engine."
        if spec.policy.group_slots or spec.policy.uses_masks:
            return (
                "EnvPool gives no action masks, and cannot seed one instance at a time as an agent "
                f"with batched_step needs. For {spec.name}, drop --engine envpool."
            )
        return None

    def adapt(self, spec: "RolloutSpec", helper: Helper) -> "RolloutSpec":
        info = helper.call(f"{__name__}:inspect_pool", spec.env, spec.info)
        return msgspec.structs.replace(spec, info=info).warning(
            f"{spec.env.id} runs on EnvPool, whose generators and physics are its own. The rows repeat, but "
            "a seed starts another episode than in Gymnasium, and the mean may differ. Compare the score "
            "only with others from EnvPool."
        )

    def open(self, spec: "RolloutSpec", factory: Path | None, count: int) -> Slots:
        return PooledSlots(spec.env, count)

    def open_for_video(self, spec: "RolloutSpec", factory: Path | None, count: int) -> Slots:
        return _RenderingPool(spec.env)


class PooledSlots(Slots):
    """EnvPool takes seeds only when a pool is made, so each wave of episodes gets a new pool."""

    def __init__(self, spec: EnvSpec, count: int, **options: Any) -> None:
        self._envpool = import_extra("envpool", "envpool")
        self._id, self._arguments = spec.id, {**spec.arguments, **options}
        self.pool = self._new_pool([0])
        self.count, self.in_waves = count, True
        with warnings.catch_warnings(action="ignore"):  # Of its float64 bounds, which a user cannot mend.
            self.observation_space, self.action_space = self.pool.observation_space, self.pool.action_space
        self.failures, self.restarted = {}, []
        self._members = np.full(count, -1, np.int32)
        self._info: dict[str, Any] = {}

    def reset(self, slots: np.ndarray, seeds: np.ndarray) -> Observations:
        self.pool = self._new_pool(seeds.tolist())
        self._members[:] = -1
        self._members[slots] = np.arange(len(slots))
        observations, self._info = self.pool.reset()
        return observations

    def step(
        self, slots: np.ndarray, actions: np.ndarray
    ) -> tuple[Observations, np.ndarray, np.ndarray, np.ndarray]:
        members = self._members[slots]
        if members.min() < 0:
            raise RuntimeError("A new pool was made before the last one's episodes had ended.")
        observations, rewards, terminated, truncated, self._info = self.pool.step(actions, members)
        return observations, rewards, terminated, truncated

    def masks(self, slots: np.ndarray) -> np.ndarray:
        raise BadInput(f"The policy needs action masks, and EnvPool gives none. {_DROP}")

    def infos(self, slots: np.ndarray) -> Sequence[dict[str, Any]]:
        own = {key: each for key, each in self._info.items() if key not in ("env_id", "players")}
        rows = np.searchsorted(self._info["env_id"], self._members[slots])
        return [{key: column[row] for key, column in own.items()} for row in rows.tolist()]

    def close(self) -> None:
        self.pool.close()

    def _new_pool(self, seeds: list[int]) -> Any:
        return self._envpool.make_gymnasium(
            self._id, num_envs=len(seeds), seed=seeds, num_threads=1, **self._arguments
        )


class _RenderingPool(PooledSlots):
    def __init__(self, spec: EnvSpec) -> None:
        from farm.envs.factory import make_env

        super().__init__(spec, 1, render_mode="rgb_array")
        with contextlib.closing(make_env(spec, None)[0]) as stock:
            self._metadata = stock.metadata
        if "mujoco" in type(stock.unwrapped).__module__:
            # Without an OpenGL context that it likes, it ends the whole process.
            raise BadInput(
                f"EnvPool's {spec.id} cannot render. For --video, run it without --engine envpool."
            )

    def render(self, slot: int) -> tuple[Any, Mapping[str, Any]]:
        return self.pool.render()[0], self._metadata


def inspect_pool(spec: EnvSpec, info: EnvInfo) -> EnvInfo:
    """Refuses what EnvPool would not simulate as asked. `info` is Gymnasium's. This runs in the helper."""
    envpool = import_extra("envpool", "envpool")
    if spec.wrappers or spec.vec_wrappers:
        wrapper = (spec.wrappers + spec.vec_wrappers)[0].reference
        raise BadInput(f"EnvPool cannot run Python wrappers, and {spec.id} needs {wrapper}. {_DROP}")
    if not info.stock or spec.id not in envpool.list_all_envs():
        raise BadInput(
            f"EnvPool has no {spec.id}. farm uses it for Gymnasium's own classic-control, Box2D, MuJoCo "
            f"and toy-text environments. {_DROP}"
        )
    known = set(envpool.make_spec(spec.id).config._fields) - set(_ABOUT_THE_POOL)
    if unknown := sorted(spec.arguments.keys() - known):
        raise BadInput(f"EnvPool's {spec.id} has no argument {unknown[0]!r}. {_DROP}")
    with contextlib.closing(_open(spec)) as slots:
        for ours, theirs in (
            (info.observations, Space.of(slots.observation_space)),
            (info.actions, Space.of(slots.action_space)),
        ):
            if str(ours) != str(theirs):
                raise BadInput(f"EnvPool's {spec.id} has {theirs} where Gymnasium's has {ours}. {_DROP}")
        if not _repeats(slots):
            raise BadInput(f"EnvPool's {spec.id} gave different episodes for the same seed. {_DROP}")
    return msgspec.structs.replace(info, modules=["envpool"], versions={"envpool": envpool.__version__})


def _open(spec: EnvSpec) -> PooledSlots:
    try:
        return PooledSlots(spec, len(_CHECK_SEEDS))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise BadInput(f"EnvPool cannot make {spec.id} with {spec.arguments}: {cause}. {_DROP}") from error


def _repeats(slots: PooledSlots) -> bool:
    """Whether episodes go the same way alone as side by side."""
    slots.action_space.seed(0)
    actions = [slots.action_space.sample() for _ in range(_CHECK_STEPS)]

    def play(seeds: Sequence[int]) -> np.ndarray:
        where = np.arange(len(seeds))
        seen = [slots.reset(where, np.array(seeds))]
        seen += [slots.step(where, np.array([action] * len(seeds)))[0] for action in actions]
        return np.array(seen)

    return np.array_equal(play(_CHECK_SEEDS), np.concatenate([play([seed]) for seed in _CHECK_SEEDS], axis=1))
