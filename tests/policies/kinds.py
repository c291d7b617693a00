"""One model of each kind, with weights large enough for its actions to vary."""

import functools
from dataclasses import dataclass, field

import numpy as np
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3, HerReplayBuffer
from torch import nn

from tests.policies import custom
from tests.policies.toys import Toy


@dataclass(frozen=True)
class Kind:
    algorithm: type
    observations: str = "vector"
    actions: str = "discrete"
    policy: object = "MlpPolicy"
    options: dict = field(default_factory=dict)
    arguments: dict = field(default_factory=dict)

    @property
    def env_args(self):
        return {"observations": self.observations, "actions": self.actions}


def _extracting(extractor, algorithm=PPO, actions="discrete"):
    return Kind(algorithm, actions=actions, arguments={"features_extractor_class": extractor})


SDE = {"use_sde": True}
SMALL = {"net_arch": [16, 16]}
DENSE = {
    "ppo": Kind(PPO),
    "ppo box": Kind(PPO, "grid", "box", arguments={"activation_fn": nn.SiLU}),
    "ppo multi-discrete": Kind(PPO, "multi_discrete", "multi_discrete", arguments={"activation_fn": nn.ReLU}),
    "ppo bits": Kind(PPO, "bits", "bits", arguments={"activation_fn": nn.LeakyReLU}),
    "ppo gsde": Kind(PPO, actions="box", options=SDE, arguments={"squash_output": True, "full_std": False}),
    "ppo dict": Kind(PPO, "dict", policy="MultiInputPolicy", arguments={"share_features_extractor": False}),
    "ppo flat image": Kind(PPO, "image", arguments={"net_arch": []}),
    "ppo preset": Kind(PPO, policy=custom.PresetPolicy),
    "a2c": Kind(A2C, "discrete", arguments={"activation_fn": nn.Sigmoid, "net_arch": [8]}),
    "trpo": Kind(TRPO, actions="box", options=SDE, arguments={"use_expln": True}),
    "dqn": Kind(DQN),
    "qrdqn": Kind(QRDQN, arguments={"n_quantiles": 5}),
    "sac": Kind(SAC, actions="box", arguments=SMALL),
    "sac gsde": Kind(SAC, actions="box", options=SDE, arguments={**SMALL, "clip_mean": 0.7}),
    "sac her": Kind(SAC, "goal", "box", "MultiInputPolicy", {"replay_buffer_class": HerReplayBuffer}, SMALL),
    "td3": Kind(TD3, actions="box", arguments=SMALL),
    "ddpg": Kind(DDPG, actions="box", arguments=SMALL),
    "tqc": Kind(TQC, actions="box", arguments=SMALL),
    "crossq": Kind(CrossQ, actions="box", arguments=SMALL),
    "crossq gsde": Kind(CrossQ, actions="box", options=SDE, arguments=SMALL),
    "ars": Kind(ARS, actions="box"),
    "ars linear": Kind(ARS, actions="box", policy="LinearPolicy"),
    "ars discrete": Kind(ARS),
    "maskable": Kind(MaskablePPO),
    "maskable multi-discrete": Kind(MaskablePPO, "dict", "multi_discrete", "MultiInputPolicy"),
    "maskable bits": Kind(MaskablePPO, actions="bits"),
}
LSTM = {"lstm_hidden_size": 16, "n_lstm_layers": 2}
TORCH = {
    "cnn": Kind(PPO, "image", policy="CnnPolicy"),
    "dqn cnn": Kind(DQN, "image", policy="CnnPolicy"),
    "dict with image": Kind(PPO, "dict_with_image", "box", "MultiInputPolicy"),
    "recurrent": Kind(RecurrentPPO, policy="MlpLstmPolicy", arguments=LSTM),
    "recurrent gsde": Kind(RecurrentPPO, "vector", "box", "MlpLstmPolicy", SDE, LSTM),
    "recurrent cnn": Kind(RecurrentPPO, "image", "multi_discrete", "CnnLstmPolicy", arguments=LSTM),
    "gelu": Kind(PPO, arguments={"activation_fn": nn.GELU}),
    "steep leaky relu": Kind(
        TD3, actions="box", arguments={**SMALL, "activation_fn": functools.partial(nn.LeakyReLU, 0.3)}
    ),
    "extractor": _extracting(custom.Extractor),
    "sac extractor": _extracting(custom.Extractor, SAC, "box"),
    "maskable extractor": _extracting(custom.Extractor, MaskablePPO, "bits"),
    "batch centring": _extracting(custom.BatchCentringExtractor, actions="box"),
    "custom branches": Kind(PPO, actions="box", policy=custom.CustomBranchesPolicy),
    "contrary": Kind(PPO, policy=custom.ContraryPolicy),
    "contrary gsde": Kind(PPO, actions="box", policy=custom.ContraryPolicy, options=SDE),
    "shifting dqn": Kind(DQN, policy=custom.ShiftingDQNPolicy),
    "counting": Kind(PPO, policy=custom.CountingPolicy),
}
KINDS = {**DENSE, **TORCH}
MISBEHAVING = {
    "noisy": _extracting(custom.NoisyExtractor, actions="box"),
    "remembering": _extracting(custom.RememberingExtractor),
}


def build(kind, env=None):
    small_buffer = {"buffer_size": 20} if kind.algorithm in (DQN, QRDQN, SAC, TD3, DDPG, TQC, CrossQ) else {}
    options = {
        **small_buffer,
        **kind.options,
        "policy_kwargs": dict(kind.arguments),
        "seed": 3,
        "device": "cpu",
    }
    model = kind.algorithm(kind.policy, env or Toy(**kind.env_args), **options)
    for name, values in model.policy.state_dict().items():
        if name.endswith(("ra_var", "scale")):
            values.uniform_(0.5, 2)
        elif name.endswith("log_std"):
            values.uniform_(-2, 0.3)
        elif values.is_floating_point():
            gain = 2.5 if values.ndim == 4 else 1.2
            values.normal_(0, gain / np.sqrt(values[0].numel()) if values.ndim > 1 else 0.1)
            if values.ndim == 4:
                values -= values.mean(dim=(1, 2, 3), keepdim=True)  # Or an image's brightness decides all.
    if kind.algorithm in (DQN, QRDQN):
        model.exploration_rate = 0.3
    return model


def plain_episode(model, env, seed):
    """What SB3's documentation tells users to write. Returns the return and the length."""
    observation, _ = env.reset(seed=int(seed))
    state, total, length, done = None, 0.0, 0, False
    while not done:
        masking = {"action_masks": env.action_masks()} if isinstance(model, MaskablePPO) else {}
        batch = stack([observation])
        actions, state = model.predict(batch, state, np.array([length == 0]), deterministic=True, **masking)
        observation, reward, terminated, truncated, _ = env.step(actions[0])
        total, length, done = total + reward, length + 1, terminated or truncated
    return total, length


def stack(observations):
    """A batch as the policy sees it, with images channels first."""
    if isinstance(observations[0], dict):
        return {key: stack([each[key] for each in observations]) for key in observations[0]}
    batch = np.stack(observations)
    return batch.transpose(0, 3, 1, 2) if batch.ndim == 4 else batch
