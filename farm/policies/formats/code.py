"""Policies given as `module:name` or as a live object: functions, classes, torch modules and `predict`."""

import contextlib
import hashlib
import inspect
import io
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cloudpickle
from msgspec.structs import replace

from farm.errors import BadInput
from farm.helper import Helper
from farm.inputs.references import import_module, is_reference
from farm.inputs.user_code import imported_modules, own_code, save_pickled
from farm.policies.artifact import FoundPolicy, PolicyArtifact
from farm.policies.formats.objects import ObjectFormat
from farm.policies.objects import explained, is_instance, load_object


class CodeFormat(ObjectFormat):
    runs_user_code = True

    def claim(self, text: str) -> FoundPolicy | None:
        if is_reference(text) and not Path(text).exists():
            return FoundPolicy(text, reference=text)
        return None

    def capture(self, policy: Any, folder: Path, normalize: Any) -> FoundPolicy | None:
        if not (callable(policy) or hasattr(policy, "predict")):
            return None
        policy = getattr(policy, "_orig_mod", policy)  # torch.compile
        name = getattr(policy, "__name__", type(policy).__name__).strip("<>")
        if is_instance(policy, "torch.nn", "Module"):
            return FoundPolicy(name, path=_save_module(policy, folder))
        return FoundPolicy(name, path=Path(save_pickled(policy, folder, "The policy").path))

    def read(self, found: FoundPolicy, helper: Helper, imports: Sequence[str]) -> PolicyArtifact:
        policy = super().read(found, helper, imports)
        inspected: PolicyArtifact = helper.call(f"{__name__}:inspect_object", policy, [*imports])
        return inspected


def inspect_object(policy: PolicyArtifact, imports: list[str]) -> PolicyArtifact:
    """Runs in the helper process. It notes the user's code, and hands an agent to its own format."""
    for module in imports:
        import_module(module)
    thing = load_object(policy, {})
    policy = replace(policy, code=own_code(imported_modules()))
    if not _is_agent(thing):
        return policy
    if not callable(thing):
        raise BadInput(
            f"{policy.name} is an agent, not its class. Give the class: each group gets a fresh one."
        )
    return replace(policy, format="agent", runtime="agent")


def _is_agent(thing: Any) -> bool:
    """A class with `batched_step`, or a function that makes such an agent from (num_envs, num_actions)."""
    if hasattr(thing, "batched_step"):
        return True
    if hasattr(thing, "predict") or is_instance(thing, "torch.nn", "Module") or not callable(thing):
        return False
    if inspect.isclass(thing):
        return False
    if not _accepts(thing, 2):
        return False
    with contextlib.suppress(Exception):
        return hasattr(thing(1, 2), "batched_step")
    first, second = [*inspect.signature(thing).parameters, "", ""][:2]
    return not _accepts(thing, 1) and not first.startswith("obs") and "mask" not in second


def _accepts(function: Any, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return True


def _save_module(module: Any, folder: Path) -> Path:
    """By torch, so that it loads on a host without the device that it is on."""
    import torch

    pickled = io.BytesIO()
    pickler: Any = types.SimpleNamespace(__name__="pickle", Pickler=cloudpickle.Pickler)
    with explained("The module cannot be copied", "Export it, or give it as module:name."):
        torch.save(module, pickled, pickle_module=pickler, pickle_protocol=4)
    path = folder / f"{hashlib.sha256(pickled.getvalue()).hexdigest()}.pt"
    path.write_bytes(pickled.getvalue())
    return path
