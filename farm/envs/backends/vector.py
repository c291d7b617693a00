"""A Gymnasium VectorEnv or an SB3 VecEnv that the user built, played as it is."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from farm.envs.backends.python import GymnasiumBackend
from farm.envs.slots import Slots
from farm.errors import BadInput
from farm.helper import Helper

if TYPE_CHECKING:
    from farm.rollout.spec import RolloutSpec


class VectorBackend(GymnasiumBackend):
    """Each worker makes one, resets all its slots together, and counts each slot's first episode."""

    title = "vector environment"
    engine = "vector"
    keeps_instances = False
    takes_conditions = False

    def obstacle(self, spec: "RolloutSpec") -> str | None:
        return None if spec.info.vector else f"{spec.env.id} is not a vector environment."

    def adapt(self, spec: "RolloutSpec", helper: Helper) -> "RolloutSpec":
        vector = spec.info.vector
        assert vector
        if spec.num_envs and spec.num_envs < vector.slots:
            raise BadInput(
                f"{spec.env.id} makes {vector.slots} environments at once, which --num-envs cannot change. "
                "Have it make fewer."
            )
        if vector.has_blank_statistics:
            return spec.warning(
                f"The VecNormalize of {spec.env.id} has seen no observations, and farm keeps it so. "
                "If the policy was trained behind one, make it with VecNormalize.load."
            )
        return spec

    def open_for_video(self, spec: "RolloutSpec", factory: Path | None, count: int) -> Slots:
        from farm.envs.gymnasium_slots import open_slots

        drawing = replace(spec.env, arguments={**spec.env.arguments, "render_mode": "rgb_array"})
        slots: Any = None
        with contextlib.suppress(BadInput):
            slots = open_slots(drawing, factory, count)
        slots = slots or open_slots(spec.env, factory, count)
        slots.vector.start_drawing()
        return slots
