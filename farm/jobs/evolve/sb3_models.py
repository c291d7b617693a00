"""A member as the files that stock SB3 loads. This imports torch, so it runs in the helper process."""

import io
import pickle
import warnings
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

from farm.errors import RunStopped
from farm.jobs.evolve.architecture import Architecture, read_architecture
from farm.kernels.network import load_scalings
from farm.policies.sb3.loading import load_model
from farm.policies.sb3.to_network import ACTIVATIONS, model_to_network
from farm.spaces import Space

_ALGORITHMS: dict[str, Any] = {"PPO": PPO, "MaskablePPO": MaskablePPO, "DQN": DQN, "SAC": SAC, "TD3": TD3}
_ACTING_MODULES = {
    "PPO": [["mlp_extractor.policy_net", "action_net"]],
    "MaskablePPO": [["mlp_extractor.policy_net", "action_net"]],
    "DQN": [["q_net"], ["q_net_target"]],
    "SAC": [["actor.latent_pi", "actor.mu"]],
    "TD3": [["actor"], ["actor_target"]],
}


class _Spaces(gym.Env):
    """SB3 reads a model's spaces from an environment."""

    def __init__(self, observations: Space, actions: Space) -> None:
        self.observation_space, self.action_space = _gym_space(observations), _gym_space(actions)


def pack_model(architecture: Architecture, genome: np.ndarray, normalised: bool) -> bytes:
    """All but the acting network is as in a new model."""
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        model = _new_model(architecture)
    if normalised:
        # The mark by which a model is known to need its statistics.
        model._last_original_obs = np.zeros(0)
    for names in _ACTING_MODULES[architecture.algorithm]:
        modules = [inner for name in names for inner in model.policy.get_submodule(name).modules()]
        linear = [module for module in modules if isinstance(module, nn.Linear)]
        for module, layer in zip(linear, architecture.network(genome).layers, strict=True):
            module.load_state_dict({"weight": torch.tensor(layer.weight), "bias": torch.tensor(layer.bias)})
    model.save(file := io.BytesIO())
    _require_same(file.getvalue(), architecture, genome)
    return file.getvalue()


def pack_statistics(observations: Space, actions: Space, scalings: Path) -> bytes:
    """A frozen VecNormalize, for the observations before any stacking."""
    scaled = load_scalings(scalings)
    normaliser: Any = VecNormalize(
        DummyVecEnv([lambda: _Spaces(observations, actions)]),
        training=False,
        norm_reward=False,
        clip_obs=next(iter(scaled.values())).clip,
        epsilon=0.0,
        norm_obs_keys=None if "" in scaled else list(scaled),
    )
    for key, scaling in scaled.items():
        moments = normaliser.obs_rms[key] if key else normaliser.obs_rms
        moments.mean, moments.var = scaling.mean, np.square(scaling.deviation)
    return pickle.dumps(normaliser)


def _new_model(architecture: Architecture) -> Any:
    activation = next(module for module, name in ACTIVATIONS.items() if name == architecture.activation)
    policy: dict[str, Any] = {"net_arch": architecture.hidden, "activation_fn": activation}
    options: dict[str, Any] = {}
    # SB3 has squashed actions in PPO, and clipped means in SAC, only together with gSDE.
    if architecture.algorithm == "PPO" and architecture.squash:
        policy["squash_output"] = options["use_sde"] = True
    if architecture.clip_mean:
        policy["clip_mean"], options["use_sde"] = architecture.clip_mean, True
    kind = "MultiInputPolicy" if architecture.observations.kind == "Dict" else "MlpPolicy"
    env = _Spaces(architecture.observations, architecture.actions)
    return _ALGORITHMS[architecture.algorithm](kind, env, policy_kwargs=policy, device="cpu", **options)


def _require_same(content: bytes, architecture: Architecture, genome: np.ndarray) -> None:
    read, weights = read_architecture(
        model_to_network(load_model(content, Path("The member"))), architecture.algorithm, "It"
    )
    in_order = list(read.observations.parts) == list(architecture.observations.parts)
    if not (read == architecture and in_order and np.array_equal(weights, genome)):
        raise RunStopped("This version of SB3 builds another network than the member's, so it is not saved.")


def _gym_space(space: Space) -> gym.Space:
    dtype: Any = space.dtype
    match space.kind:
        case "Dict":
            return gym.spaces.Dict([(key, _gym_space(part)) for key, part in space.parts.items()])
        case "Box":
            low, high = (ends.astype(dtype) for ends in space.bounds())
            return gym.spaces.Box(low, high, dtype=dtype)
        case "Discrete":
            # Gymnasium 1.2 has only int64, and takes no argument for it.
            return gym.spaces.Discrete(space.sizes[0], **({} if dtype == "int64" else {"dtype": dtype}))
        case "MultiDiscrete":
            return gym.spaces.MultiDiscrete(list(space.sizes), dtype)
    return gym.spaces.MultiBinary(space.shape[0])
