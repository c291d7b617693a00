"""Loads a model once, converts it for the kernel if it can, and leaves the result in the cache."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy

from farm.errors import BadInput
from farm.inputs.digests import read_unchanged
from farm.inputs.references import import_module, resolve_reference
from farm.policies.artifact import KERNEL, KernelChoice, PolicyArtifact
from farm.policies.cache import POLICY_CACHE, Loaded, cache_key
from farm.policies.graph.tensors import Unreadable
from farm.policies.sb3 import archive
from farm.policies.sb3.loading import SYSTEM, LoadedModel, load_model
from farm.policies.sb3.to_network import model_to_network
from farm.spaces import Space
from farm.work import FileRef

_ALGORITHM_OF_POLICY = {
    "MaskableActorCriticPolicy": "MaskablePPO",
    "RecurrentActorCriticPolicy": "RecurrentPPO",
    "ARSPolicy": "ARS",
    "CrossQPolicy": "CrossQ",
    "DQNPolicy": "DQN",
    "QRDQNPolicy": "QR-DQN",
    "SACPolicy": "SAC",
    "TD3Policy": "TD3",
    "TQCPolicy": "TQC",
}
_ALGORITHM_OF_SETTING = {"cg_max_steps": "TRPO", "n_epochs": "PPO", "gae_lambda": "A2C"}


def prepare_file(source: FileRef, kernel: KernelChoice, reader: str, imports: list[str]) -> Loaded:
    """Runs in the helper process."""
    for module in imports:
        import_module(module)
    path = Path(source.path)
    content = read_unchanged(source)
    if reader:
        content = resolve_reference(reader)(content, path)
    model = load_model(content, path)
    prepared = prepare_model(model, content, path, kernel)
    # What the user's code builds from the same weights may differ tomorrow.
    if not model.modules:
        POLICY_CACHE.put(cache_key(source, kernel), prepared)
    return prepared


def prepare_model(model: LoadedModel, content: bytes, shown: Path, kernel: KernelChoice) -> Loaded:
    policy = model.policy
    spec = PolicyArtifact(
        runtime=KERNEL,
        algorithm=_algorithm(model),
        observations=Space.of(policy.observation_space),
        actions=Space.of(policy.action_space),
        uses_masks=isinstance(policy, MaskableActorCriticPolicy),
        recurrent=isinstance(policy, RecurrentActorCriticPolicy),
        training_steps=archive.whole_field(model.data, "num_timesteps"),
        training_seed=archive.whole_field(model.data, "seed"),
    )
    try:
        return spec, POLICY_CACHE.keep(model_to_network(model, kernel).encode(), ".network")
    except Unreadable as reason:
        _require_finite_weights(policy, shown)
        spec = replace(spec, runtime="torch", why_not_kernel=str(reason), modules=model.modules)
        return spec, POLICY_CACHE.keep(_without_optimizers(content), ".model")


def _algorithm(model: LoadedModel) -> str:
    """The file does not name it, but each algorithm leaves its own marks."""
    data = model.data
    names = [_ALGORITHM_OF_POLICY.get(base.__name__) for base in type(model.policy).__mro__]
    names += [name for setting, name in _ALGORITHM_OF_SETTING.items() if setting in data]
    name = next(filter(None, names), type(model.policy).__name__)
    if name == "TD3" and data.get("policy_delay") == 1 and data.get("target_noise_clip") == 0:
        name = "DDPG"
    return f"{name} with HER" if "her_replay_buffer" in str(data.get("replay_buffer_class")) else name


def _require_finite_weights(policy: Any, shown: Path) -> None:
    for name, weights in policy.named_parameters():
        if torch.isnan(weights).any():
            raise BadInput(f"{shown} has NaN weights ({name}): training diverged. Use an earlier checkpoint.")


def _without_optimizers(content: bytes) -> bytes:
    """The same bytes for the same model, so that hosts fetch it once."""
    slim = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as whole, zipfile.ZipFile(slim, "w") as kept:
        for name in (archive.DATA, archive.WEIGHTS, archive.LIVE_POLICY, SYSTEM):
            if name in whole.namelist():
                kept.writestr(zipfile.ZipInfo(name), whole.read(name))
    return slim.getvalue()
