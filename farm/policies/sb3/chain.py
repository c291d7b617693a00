"""The part of an SB3 policy that acts, laid out as a straight line from observation to action."""

from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import torch
from sb3_contrib.ars.policies import ARSPolicy
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.crossq.policies import CrossQPolicy
from sb3_contrib.qrdqn.policies import QRDQNPolicy
from sb3_contrib.tqc.policies import TQCPolicy
from stable_baselines3.common.distributions import StateDependentNoiseDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import MlpExtractor
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

from farm.kernels.network import Head, Layer
from farm.policies.graph.tensors import Unreadable
from farm.policies.sb3.loading import LoadedModel, is_stock
from farm.spaces import Space

_ACTING_METHODS = (
    "predict",
    "_predict",
    "obs_to_tensor",
    "extract_features",
    "get_distribution",
    "_get_action_dist_from_latent",
    "_process_sequence",
    "get_action_dist_params",
    "unscale_action",
)


@dataclass(frozen=True)
class Chain:
    """Preprocessing, `owner`'s extractor, the LSTM if any, `body`, `last` and `head`."""

    owner: Any
    """The policy, or its actor or Q-network: whichever holds the extractor and the distribution."""
    extractor: nn.Module
    lstm: nn.LSTM | None
    body: list[nn.Module]
    last: Layer
    head: Head


class CustomNetwork(nn.Module):
    """The actor's side of whatever a user put in place of MlpExtractor."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, features: torch.Tensor) -> Any:
        return self.network.forward_actor(features)


def read_chain(model: LoadedModel) -> Chain:
    policy: Any = model.policy
    actions = from_zero(Space.of(policy.action_space))
    if isinstance(policy, ActorCriticPolicy | MaskableActorCriticPolicy):
        _require_stock(policy, _ACTING_METHODS)
        return _actor_critic(policy, actions)
    _require_stock(policy, (*_ACTING_METHODS, "forward"))
    if isinstance(policy, SACPolicy | TQCPolicy | CrossQPolicy):
        return _squashed_gaussian(policy.actor, actions)
    if isinstance(policy, TD3Policy):
        return _plain(policy.actor, "mu", Head("fixed", actions, squash=True))
    if isinstance(policy, ARSPolicy):
        return _plain(policy, "action_net", Head("fixed", actions, squash=policy.squash_output))
    greedy = Head("greedy", actions, epsilon=model.exploration_rate)
    if isinstance(policy, DQNPolicy):
        return _plain(policy.q_net, "q_net", greedy)
    if isinstance(policy, QRDQNPolicy):
        chain = _plain(policy.quantile_net, "quantile_net", greedy)
        quantiles = policy.quantile_net.n_quantiles
        return _mixing(chain, lambda rows: rows.reshape(quantiles, -1, *rows.shape[1:]).mean(axis=0))
    raise Unreadable(f"{type(policy).__name__} is a custom policy class")


def from_zero(space: Space) -> Space:
    """SB3 numbers choices from zero, whatever the space's `start`."""
    parts = {key: from_zero(part) for key, part in space.parts.items()}
    return msgspec.structs.replace(space, starts=(0,) * len(space.starts), parts=parts)


def array_of(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().float().numpy().copy()


def linear_layer(module: nn.Linear) -> Layer:
    bias = torch.zeros(module.out_features) if module.bias is None else module.bias
    return Layer(array_of(module.weight), array_of(bias))


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def _require_stock(owner: Any, methods: tuple[str, ...]) -> None:
    for name in methods:
        if name in vars(owner) or not (
            is_stock(getattr(type(owner), name, nn.Module)) or _inherited(owner, name)
        ):
            raise Unreadable(f"{type(owner).__name__} has its own {name}")
    if has_hooks(owner):
        raise Unreadable(f"{type(owner).__name__} has hooks")
    if hasattr(owner, "action_dist") and not is_stock(type(owner.action_dist)):
        raise Unreadable(f"{type(owner.action_dist).__name__} is a custom distribution")


def _inherited(owner: Any, name: str) -> bool:
    return getattr(type(owner), name, None) is getattr(nn.Module, name, None)


def _actor_critic(policy: Any, actions: Space) -> Chain:
    branches = policy.mlp_extractor
    is_plain = type(branches) is MlpExtractor and "forward_actor" not in vars(branches)
    branch = branches.policy_net if is_plain else CustomNetwork(branches)
    if isinstance(policy.action_dist, StateDependentNoiseDistribution):
        head = Head("sde", actions, _noise_scale(policy), squash=policy.squash_output)
    elif actions.kind == "Box":
        head = Head("gaussian", actions, _exponential(policy.log_std))
    else:
        is_maskable = isinstance(policy, MaskableActorCriticPolicy)
        head = Head(
            "bernoulli" if actions.kind == "MultiBinary" else "categorical", actions, whole_bits=is_maskable
        )
    lstm = getattr(policy, "lstm_actor", None)
    last = _last_layer(policy.action_net)
    chain = Chain(policy, policy.pi_features_extractor, lstm, _unnested(branch), last, head)
    if head.kind == "bernoulli" and isinstance(policy, MaskableActorCriticPolicy):
        return _mixing(chain, lambda rows: rows[1::2] - rows[::2])  # It has a logit for 0 and one for 1.
    return chain


def _squashed_gaussian(actor: Any, actions: Space) -> Chain:
    _require_stock(actor, (*_ACTING_METHODS, "forward"))
    modules = _unnested(actor.mu)
    clip_mean = float(modules.pop().max_val) if type(modules[-1]) is nn.Hardtanh else 0.0  # type: ignore[arg-type]
    if len(modules) != 1:
        raise Unreadable("its means come from more than one layer")
    last = _last_layer(modules[0])
    if actor.use_sde:
        head = Head("sde", actions, _noise_scale(actor), clip_mean=clip_mean, squash=True)
    else:
        head, spread = Head("spread", actions, clip_mean=clip_mean, squash=True), _last_layer(actor.log_std)
        last = Layer(np.concatenate([last.weight, spread.weight]), np.concatenate([last.bias, spread.bias]))
    return Chain(actor, actor.features_extractor, None, _unnested(actor.latent_pi), last, head)


def _plain(owner: Any, network: str, head: Head) -> Chain:
    _require_stock(owner, (*_ACTING_METHODS, "forward"))
    modules = _unnested(getattr(owner, network))
    if head.squash and type(modules.pop()) is not nn.Tanh:
        raise Unreadable("its actions are squashed by something other than tanh")
    return Chain(owner, owner.features_extractor, None, modules[:-1], _last_layer(modules[-1]), head)


def _mixing(chain: Chain, mix: Any) -> Chain:
    """Folds a linear map of the outputs into the last layer."""
    weight, bias = (
        mix(each.astype(np.float64)).astype(np.float32) for each in (chain.last.weight, chain.last.bias)
    )
    return replace(chain, last=Layer(weight, bias))


def _last_layer(module: nn.Module) -> Layer:
    if type(module) is not nn.Linear or has_hooks(module):
        raise Unreadable(f"it ends in {type(module).__name__}, not a plain linear layer")
    return linear_layer(module)


def _unnested(module: nn.Module) -> list[nn.Module]:
    if type(module) is nn.Sequential and not has_hooks(module):
        return [leaf for inner in module for leaf in _unnested(inner)]
    return [module]


def _exponential(log_std: torch.Tensor) -> np.ndarray:
    """In float64, so that the rounded result does not depend on the CPU's exp."""
    return array_of(log_std.double().exp())


def _noise_scale(owner: Any) -> np.ndarray:
    return array_of(owner.action_dist.get_std(owner.log_std.double()))
