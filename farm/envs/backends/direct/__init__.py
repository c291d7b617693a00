"""Stock MuJoCo and Box2D tasks, stepped without the Python around them. The bits are Gymnasium's."""

from pathlib import Path
from typing import TYPE_CHECKING

from farm.envs.backends import Backend
from farm.envs.slots import Slots

if TYPE_CHECKING:
    from farm.rollout.spec import RolloutSpec

RUNNERS = ("HalfCheetah-v5", "Hopper-v5", "Swimmer-v5", "Walker2d-v5")
LANDERS = ("LunarLander-v3", "LunarLanderContinuous-v3")
_REGISTERED_ARGUMENTS = {"LunarLanderContinuous-v3": {"continuous": "True"}}


class DirectBackend(Backend):
    title = "Gymnasium"

    def obstacle(self, spec: "RolloutSpec") -> str | None:
        env, info = spec.env, spec.info
        as_registered = info.registered_arguments == _REGISTERED_ARGUMENTS.get(env.id, {}) and not env.physics
        if not (env.id in (*RUNNERS, *LANDERS) and info.stock and info.bare and as_registered):
            return f"{env.id} cannot be stepped directly as it is set up."
        if spec.reads_infos or spec.episode_timeout:
            return "Direct steps give no infos, and are not timed."
        return None

    def open(self, spec: "RolloutSpec", factory: Path | None, count: int) -> Slots | None:
        from farm.envs.backends.direct.check import open_direct

        return open_direct(spec.env, count)
