"""CleanRL's `.cleanrl_model` files. They hold only weights, so their keys must tell the script."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from farm.helper import Helper
from farm.policies.artifact import FoundPolicy, ModelFile, PolicyArtifact
from farm.policies.cleanrl.scripts import acting_weights, script_of
from farm.policies.formats.objects import ObjectFormat, numbered_file
from farm.policies.torch_files import read_torch_file, shapes_of

SUFFIX = ".cleanrl_model"


class CleanRlFormat(ObjectFormat):
    loader = "farm.policies.cleanrl.networks:load"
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


def _shapes(path: Path) -> dict[str, tuple[int, ...]]:
    file = read_torch_file(path)
    return shapes_of(acting_weights(file.content)) if file else {}
