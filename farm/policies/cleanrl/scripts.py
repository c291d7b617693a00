"""Tells from a state dict's keys which of CleanRL's scripts saved it."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Script:
    """One of CleanRL's scripts, by the network that acts."""

    name: str
    hidden: dict[str, int]
    """Each hidden layer's name and width."""
    last: str
    others: tuple[str, ...] = ()
    """The first parts of the state dict's other keys."""

    def wrote(self, shapes: dict[str, tuple[int, ...]]) -> bool:
        """Whether the keys are this script's, whatever the widths."""
        own = {f"{layer}.{part}" for layer in (*self.hidden, self.last) for part in ("weight", "bias")}
        others = {key.partition(".")[0] for key in shapes.keys() - own}
        return own <= shapes.keys() and others == set(self.others)

    def has_its_widths(self, shapes: dict[str, tuple[int, ...]]) -> bool:
        return all(shapes[f"{layer}.weight"][0] == width for layer, width in self.hidden.items())


_CLASSIC = {"network.0": 120, "network.2": 84}
_ATARI = {"network.0": 32, "network.2": 64, "network.4": 64, "network.7": 512}
SCRIPTS = (
    Script("dqn", _CLASSIC, "network.4"),
    Script("dqn_atari", _ATARI, "network.9"),
    Script("c51", _CLASSIC, "network.4", ("atoms",)),
    Script("c51_atari", _ATARI, "network.9", ("atoms",)),
    Script("ddpg or td3", {"fc1": 256, "fc2": 256}, "fc_mu", ("action_scale", "action_bias")),
    Script(
        "ppo_continuous_action",
        {"actor_mean.0": 64, "actor_mean.2": 64},
        "actor_mean.4",
        ("critic", "actor_logstd"),
    ),
)


def acting_weights(saved: Any) -> Any:
    """The state dict that acts: the file itself, the first of a tuple, or the one beside the arguments."""
    if isinstance(saved, tuple | list) and saved:
        return saved[0]
    return saved.get("model_weights", saved) if isinstance(saved, dict) else saved


def script_of(shapes: dict[str, tuple[int, ...]]) -> Script | None:
    """The script whose network has these keys."""
    return next((script for script in SCRIPTS if script.wrote(shapes)), None)
