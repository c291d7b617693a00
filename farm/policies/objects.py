"""The Python object behind a policy: named in code, saved live, or made from a file by a loader."""

import contextlib
import copy
import functools
import pickle
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from farm.errors import BadInput, machine_fault
from farm.inputs.digests import file_ref
from farm.inputs.references import resolve_reference
from farm.policies.artifact import PolicyArtifact

SOURCE = "source"
WIRING = "wiring"
ATTACHMENT = "attachment:"
"""Keys of a task's files. An attachment's ends in its path from the source's folder."""
FOLDER_MARKERS = ("rllib_checkpoint.json", "_CHECKPOINT_METADATA")
"""One of these is the source of an RLlib or Orbax checkpoint. A loader gets its folder."""
_ZIP = b"PK"


def load_object(policy: PolicyArtifact, files: Mapping[str, Path]) -> Any:
    """`files` has copies of the source and its attachments, in case the originals are not on this host."""
    if policy.source is None:
        return resolve_reference(policy.reference)
    if not policy.loader:
        with explained(f"Cannot load {policy.name} in another process", "Give it as module:name."):
            return unpickle(files.get(SOURCE) or policy.source.path)
    loader = resolve_reference(policy.loader)
    path = _local_source(policy, files)
    with explained(f"Cannot load {policy.source.path}"), warnings.catch_warnings(action="ignore"):
        return loader(str(path.parent if path.name in FOLDER_MARKERS else path))


def unpickle(path: str | Path) -> Any:
    """What pickle or `torch.save` wrote, on the CPU."""
    with Path(path).open("rb") as file:
        if file.read(len(_ZIP)) != _ZIP:
            file.seek(0)
            return pickle.load(file)
    import torch

    return torch.load(path, map_location="cpu", weights_only=False)


@contextlib.contextmanager
def explained(what: str, remedy: str = "Check that it works in plain Python.") -> Iterator[None]:
    """Turns whatever the user's code or file raises into one message."""
    try:
        yield
    except BadInput:
        raise
    except Exception as error:
        raise machine_fault(error) or BadInput(f"{what}: {one_line(error)}. {remedy}") from error


def one_line(error: Exception) -> str:
    """An error's type and cause. TorchScript puts a traceback before them."""
    lines = str(error).strip().splitlines() or [""]
    if "TorchScript" in lines[0]:
        return lines[-1].rstrip(".")
    return f"{type(error).__name__}: {lines[0]}".rstrip(".: ")


def is_instance(thing: Any, module: str, name: str) -> bool:
    """`isinstance` that does not import the class's library, since that may take seconds."""
    return module in sys.modules and isinstance(thing, getattr(sys.modules[module], name))


def is_sb3(thing: Any) -> bool:
    """Whether it is an SB3 model or policy, compiled by torch or not."""
    thing = getattr(thing, "_orig_mod", thing)
    is_model = is_instance(thing, "stable_baselines3.common.base_class", "BaseAlgorithm")
    return is_model or is_instance(thing, "stable_baselines3.common.policies", "BasePolicy")


def episode_copy(thing: Any) -> Any:
    """A deep copy that shares torch's trainable weights, which acting does not change."""
    modules: list[Any] = [thing, getattr(thing, "__self__", None), *getattr(thing, "__dict__", {}).values()]
    weights = {
        id(weight): weight
        for module in modules
        if is_instance(module, "torch.nn", "Module")
        for weight in module.parameters()
        if weight.requires_grad
    }
    return copy.deepcopy(thing, weights)


def _local_source(policy: PolicyArtifact, files: Mapping[str, Path]) -> Path:
    """A loader may go by the file's name or read those beside it, so it gets the original where it can."""
    assert policy.source
    original = Path(policy.source.path)
    with contextlib.suppress(OSError):
        wanted = [policy.source, *policy.attachments.values()]
        if SOURCE not in files or all(file_ref(Path(file.path)).sha256 == file.sha256 for file in wanted):
            return original
    folder = Path(_scratch().name) / policy.source.sha256
    copies = {original.name: files[SOURCE]} | {name: files[ATTACHMENT + name] for name in policy.attachments}
    for name, held in copies.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(held, folder / name)
    return folder / original.name


@functools.cache
def _scratch() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="farm-policy-")
