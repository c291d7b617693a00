"""Which environments have an array version. Importing this loads no compiler and no Gymnasium."""

from collections.abc import Mapping
from typing import Any, NamedTuple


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
