"""CleanRL's `.cleanrl_model` files. They hold only weights, so their keys must tell the script."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from farm.helper import Helper
from farm.policies.artifact import FoundPolicy, ModelFile, PolicyArtifact
from farm.policies.formats.objects import ObjectFormat, numbered_file
from farm.policies.torch_files import read_torch_file, shapes_of

SUFFIX = ".cleanrl_model"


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


class CleanRlFormat(ObjectFormat):
    loader = "farm.policies.models.cleanrl:load"
    suffixes = (SUFFIX,)

    def identify(self, path: Path) -> ModelFile | None:
        """Anyone's state dict may have such keys, so it takes the suffix or the very widths as well."""
        shapes = _shapes(path)
        script = script_of(shapes)
        if script and (path.suffix == SUFFIX or script.has_its_widths(shapes)):
            return numbered_file(path)
        return None

    def read(self, found: FoundPolicy, helper: Helper, imports: Sequence[str]) -> PolicyArtifact:
        assert found.path
        shapes = _shapes(found.path)
        script, warnings = script_of(shapes), []
        assert script
        if not script.has_its_widths(shapes):
            warnings.append(
                f"Its layers are not as wide as in CleanRL's {script.name}, so the script was changed. It "
                "runs with that script's activations. If those were changed too, use --loader."
            )
        lacks_statistics = script.name == "ppo_continuous_action" and not found.statistics.path
        if lacks_statistics:
            warnings.append(
                "CleanRL's continuous PPO trains behind NormalizeObservation and does not save its "
                "statistics, so this score cannot be right. Save them in training, and apply them with "
                "--loader or --wrapper."
            )
        policy = super().read(found, helper, imports)
        return replace(
            policy, algorithm=f"CleanRL {script.name}", warnings=warnings, approximate=lacks_statistics
        )


def acting_weights(saved: Any) -> Any:
    """The state dict that acts: the file itself, the first of a tuple, or the one beside the arguments."""
    if isinstance(saved, tuple | list) and saved:
        return saved[0]
    return saved.get("model_weights", saved) if isinstance(saved, dict) else saved


def script_of(shapes: dict[str, tuple[int, ...]]) -> Script | None:
    """The script whose network has these keys."""
    return next((script for script in SCRIPTS if script.wrote(shapes)), None)


def _shapes(path: Path) -> dict[str, tuple[int, ...]]:
    file = read_torch_file(path)
    return shapes_of(acting_weights(file.content)) if file else {}
