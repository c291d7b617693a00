"""Any other file, through the user's `--loader`. Without one, this says what to write."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from farm.errors import BadInput
from farm.files import walk_folders
from farm.helper import Helper
from farm.inputs.digests import read_file_ref
from farm.policies.artifact import FoundPolicy, ModelFile, NotAModel, PolicyArtifact, remedy_for_pointer
from farm.policies.formats.code import CodeFormat
from farm.policies.formats.objects import numbered_file
from farm.policies.objects import FOLDER_MARKERS
from farm.policies.torch_files import read_torch_file, shapes_of

MOST_ATTACHMENTS = 2000
_WEIGHT_SUFFIXES = (
    *(".pt", ".pth", ".pt2", ".th", ".ckpt", ".pkl", ".pickle", ".safetensors", ".msgpack", ".npz", ".npy"),
    *(".bin", ".h5", ".keras", ".d3", ".zip", ".onnx", ".model", ".cleanrl_model"),
)
_SHOWN_LAYERS = 12


class LoaderFormat(CodeFormat):
    def claim(self, text: str) -> None:
        return None

    def capture(self, policy: Any, folder: Path, normalize: Any) -> None:
        return None

    def identify(self, path: Path) -> None:
        """It takes no file unasked, and explains the ones that no other format took."""
        file = read_torch_file(path)
        if file and (found := next(_state_dicts(file.content, ""), None)):
            raise NotAModel(
                f"{path} holds weights alone, which do not say what activations lie between the layers. "
                f"Fill in this function, save it as loaders.py, and add --loader loaders:load\n\n"
                + _template(*found)
            )
        if path.suffix.lower() == ".zip":
            return
        kind = "is from one of CleanRL's JAX scripts" if path.suffix == ".cleanrl_model" and not file else ""
        raise NotAModel(
            f"{path} {kind or 'is not an SB3, ONNX, TorchScript, torch.export or CleanRL policy'}. "
            + (remedy_for_pointer(path) or "Give a function that loads it, with --loader module:function.")
        )

    def read(self, found: FoundPolicy, helper: Helper, imports: Sequence[str]) -> PolicyArtifact:
        assert found.path
        policy = replace(super().read(found, helper, imports), algorithm=f"loaded by {found.loader}")
        if found.path.name not in FOLDER_MARKERS:
            return policy
        root = found.path.parent
        listed = (folder / name for folder, names in walk_folders(root) for name in names)
        files = list(itertools.islice(listed, MOST_ATTACHMENTS + 1))
        if len(files) > MOST_ATTACHMENTS:
            raise BadInput(f"{root} holds over {MOST_ATTACHMENTS:,} files. Give one checkpoint's folder.")
        return replace(
            policy, attachments={each.relative_to(root).as_posix(): read_file_ref(each) for each in files}
        )


def loadable_file(path: Path) -> ModelFile:
    """Any file is one, for a loader. A checkpoint that is a folder goes by that folder's name."""
    if path.name not in FOLDER_MARKERS:
        return numbered_file(path)
    folder = numbered_file(path.parent)
    return ModelFile(
        path, folder.stem, folder.steps, hides_normalization=True, is_numbered=folder.is_numbered
    )


def may_hold_weights(path: Path) -> bool:
    """Whether a loader is given this file when a folder is searched."""
    is_statistics = "normalize" in path.name.lower() or "replay_buffer" in path.name
    return path.suffix.lower() in _WEIGHT_SUFFIXES and not is_statistics


def _state_dicts(outline: Any, place: str) -> Iterator[tuple[str, dict[str, tuple[int, ...]]]]:
    """Each one in a file, with the Python index that reaches it."""
    if shapes := shapes_of(outline):
        yield place, shapes
    elif isinstance(outline, dict | list | tuple) and place.count("[") < 2:
        for key, inner in outline.items() if isinstance(outline, dict) else enumerate(outline):
            yield from _state_dicts(inner, f"{place}[{key!r}]")


def _template(place: str, shapes: dict[str, tuple[int, ...]]) -> str:
    weights = {key: shape for key, shape in shapes.items() if key.endswith("weight") and len(shape) > 1}
    matrices = [key for key, shape in weights.items() if len(shape) == 2]
    acting = [key for key in matrices if key.startswith(("actor", "pi", "policy"))] or matrices
    owners = {key.rpartition(".")[0].rpartition(".")[0] for key in acting}
    owner = owners.pop() if len(owners) == 1 else ""
    lines = ["import torch", "from torch import nn", "", "def load(path):"]
    lines.append(f'    weights = torch.load(path, map_location="cpu"){place}')
    if not acting or not all(key.removeprefix(f"{owner}.").split(".")[0].isdigit() for key in acting):
        listed = ", ".join(
            f"{key} {shape}" for key, shape in itertools.islice(weights.items(), _SHOWN_LAYERS)
        )
        lines += [
            f"    network = ...  # Your module, which has {listed}",
            "    network.load_state_dict(weights)",
        ]
    else:
        layers = [f"nn.Linear({shapes[key][1]}, {shapes[key][0]})" for key in acting[:_SHOWN_LAYERS]]
        lines.append("    activation = ...  # As in training: nn.Tanh, nn.ReLU, nn.ELU")
        lines.append(f"    network = nn.Sequential({', activation(), '.join(layers)})")
        prefix = f"{owner}." if owner else ""
        own = f"{{k.removeprefix({prefix!r}): v for k, v in weights.items() if k.startswith({prefix!r})}}"
        lines.append(f"    network.load_state_dict({own if owner else 'weights'})")
    return "\n".join([*lines, "    return network"])
