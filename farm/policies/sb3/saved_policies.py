"""Builds the policy that `policy.save()` wrote. The file does not name its class, so the weights tell."""

import contextlib
import io
from pathlib import Path
from typing import Any

from sb3_contrib.ars.policies import ARSPolicy
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.crossq.policies import CrossQPolicy
from sb3_contrib.qrdqn.policies import QRDQNPolicy
from sb3_contrib.tqc.policies import TQCPolicy
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from stable_baselines3.sac import policies as sac
from stable_baselines3.td3 import policies as td3

from farm.errors import BadInput
from farm.policies.sb3.loading import explained, this_python, unpickle_policy, without_training_setup
from farm.policies.sb3.snapshots import pack_model

# The maskable policy has the weights of the plain one, but takes fewer arguments, so it is tried first.
_CLASSES = (
    *(MaskableActorCriticPolicy, ActorCriticPolicy, RecurrentActorCriticPolicy, DQNPolicy, QRDQNPolicy),
    *(sac.SACPolicy, TQCPolicy, CrossQPolicy, td3.TD3Policy, ARSPolicy, QNetwork, sac.Actor, td3.Actor),
)


def read_policy(content: bytes, shown: Path) -> bytes:
    """The policy, as the zip that a snapshot of it would be."""
    with explained(shown, this_python()):
        saved: Any = unpickle_policy(io.BytesIO(content), set(), this_python())
    policy = saved if isinstance(saved, BasePolicy) else _build(saved["data"], saved["state_dict"], shown)
    return pack_model(policy, policy)


def _build(arguments: dict[str, Any], weights: dict[str, Any], shown: Path) -> BasePolicy:
    if "lr_schedule" in arguments:
        arguments["lr_schedule"] = lambda _: 0.0
    for kind in _CLASSES:
        own = _lstm_arguments(weights) if kind is RecurrentActorCriticPolicy else {}
        with contextlib.suppress(Exception), without_training_setup():
            policy: BasePolicy = kind(**arguments | own)
            policy.load_state_dict(weights)
            return policy
    raise BadInput(
        f"{shown} was written by policy.save(), and its weights fit none of SB3's policy classes. Give a "
        "function that returns YourPolicy.load(path), with --loader module:function."
    )


def _lstm_arguments(weights: dict[str, Any]) -> dict[str, Any]:
    """sb3-contrib leaves these out of the file."""
    recurrent = [each for key, each in weights.items() if key.startswith("lstm_actor.weight_hh")]
    has_own_critic = any(key.startswith("lstm_critic") for key in weights)
    return {
        "lstm_hidden_size": recurrent[0].shape[1] if recurrent else 1,
        "n_lstm_layers": len(recurrent),
        "enable_critic_lstm": has_own_critic,
        "shared_lstm": not has_own_critic and "critic.weight" not in weights,
    }
