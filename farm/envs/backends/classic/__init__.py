"""farm's own array versions of Gymnasium's classic-control environments."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from farm.envs.backends import Backend, NativeLoop
from farm.envs.slots import Slots
from farm.kernels.network import Network, ObservationNormalizer

if TYPE_CHECKING:
    from farm.rollout.spec import RolloutSpec


class Entry(NamedTuple):
    argument: str | None = None
    """The one keyword argument that changes its behaviour."""
    default: float = 0.0
    idle_action: int | None = None
    """The discrete action that applies no force."""


CATALOGUE = {
    "Acrobot-v1": Entry(idle_action=1),
    "CartPole-v0": Entry("sutton_barto_reward"),
    "CartPole-v1": Entry("sutton_barto_reward"),
    "MountainCar-v0": Entry("goal_velocity", idle_action=1),
    "MountainCarContinuous-v0": Entry("goal_velocity"),
    "Pendulum-v1": Entry("g", 10.0),
}


class ClassicBackend(Backend):
    """Its last bits differ from Gymnasium's, so it is an engine of its own. It gives no infos."""

    title = "array environment"
    engine = "array"
    runs_env_code = False
    slots = 256
    least_batch = 192

    def obstacle(self, spec: "RolloutSpec") -> str | None:
        info = spec.info
        as_registered = info.stock and info.bare and info.time_limit and not info.registered_arguments
        if not (as_registered and implements(spec.env.id, spec.env.physics)):
            return f"There is no array version of {spec.env.id} as it is set up."
        if spec.policy.group_slots:
            return "An agent with batched_step needs a Gymnasium environment."
        return None

    def open(self, spec: "RolloutSpec", factory: Path | None, count: int) -> Slots:
        from farm.envs.backends.classic.array_env import ClassicEnv

        return Slots(ClassicEnv(spec.env.id, spec.env.physics, count))

    def fuses(self, spec: "RolloutSpec") -> bool:
        return not (spec.policy.uses_masks or spec.frame_stack > 1 or spec.reads_infos)

    def native_loop(
        self,
        spec: "RolloutSpec",
        factory: Path | None,
        network: Network,
        scalings: dict[str, ObservationNormalizer],
    ) -> NativeLoop:
        from farm.envs.backends.classic.fused import FusedLoop

        env = spec.env
        return FusedLoop(env.id, env.physics, network, scalings.get(""), spec.deterministic, spec.max_steps)


def implements(env_id: str, arguments: Mapping[str, Any]) -> bool:
    entry = CATALOGUE.get(env_id)
    return entry is not None and all(
        (name == entry.argument and _is_plain_number(value)) or (name == "render_mode" and value is None)
        for name, value in arguments.items()
    )


def setting(env_id: str, arguments: Mapping[str, Any]) -> float:
    """The value of the environment's argument."""
    if not implements(env_id, arguments):
        raise ValueError(f"There is no array version of {env_id} with the arguments {dict(arguments)}.")
    entry = CATALOGUE[env_id]
    return float(arguments.get(entry.argument or "", entry.default))


def _is_plain_number(value: Any) -> bool:
    """A NumPy scalar would change the precision of Gymnasium's arithmetic."""
    return type(value) in (bool, int, float) and abs(value) < 1e30
