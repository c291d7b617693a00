"""The environment's own code, with nothing of farm's in it: the reference for all other back ends."""

from pathlib import Path
from typing import TYPE_CHECKING

from farm.envs.backends import Backend
from farm.envs.instance_budget import InstanceBudget
from farm.envs.slots import Slots
from farm.errors import BadInput

if TYPE_CHECKING:
    from farm.rollout.spec import RolloutSpec


class GymnasiumBackend(Backend):
    """Calls `env.step` on one instance for each slot."""

    title = "Gymnasium"
    keeps_instances = True
    takes_conditions = True

    def obstacle(self, spec: "RolloutSpec") -> str | None:
        if spec.info.array:
            kind = "a vector" if spec.info.vector else "an array"
            return f"{spec.env.id} is {kind} environment, so it cannot run on gymnasium. Drop --engine."
        return None

    def open(self, spec: "RolloutSpec", factory: Path | None, count: int) -> Slots:
        from farm.envs.gymnasium_slots import GymnasiumSlots, open_slots

        slots = open_slots(spec.env, factory, count, spec.episode_timeout)
        spec.info.require_same_spaces(spec.env.id, slots.observation_space, slots.action_space)
        if isinstance(slots, GymnasiumSlots) and count > 1 and not spec.policy.group_slots:
            slots.budget = InstanceBudget(spec.info, count)
        return slots


class ArrayBackend(GymnasiumBackend):
    """The user's `ArrayEnv`, which holds all its slots itself."""

    title = "array environment"
    engine = "array"

    def obstacle(self, spec: "RolloutSpec") -> str | None:
        if spec.info.vector or not spec.info.array:
            return f"{spec.env.id} is not an array environment."
        return None

    def open_for_video(self, spec: "RolloutSpec", factory: Path | None, count: int) -> Slots:
        raise BadInput(f"{spec.env.id} is an array environment, which cannot render. Drop --video.")
