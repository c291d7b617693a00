"""Set-ups composed at random, and the rows that stock SB3 gives on each."""

import random
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_with_masks
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecCheckNan,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
)
from torch import nn

import farm
from farm.inputs.references import resolve_reference
from tests.envs.differential import parts
from tests.policies.kinds import Kind, build

EPISODES = 6
PARTS = parts.__name__
MONITOR = "stable_baselines3.common.monitor:Monitor"
TIME_LIMIT = "gymnasium.wrappers:TimeLimit"
CLIP = "gymnasium.wrappers:ClipReward"
_OWN = ("Scale", "Penalty", "Repeat", "TwoDecisions", "WarmUp", "Monitor", "ClipReward")
WRAPPERS = {
    **{f"{PARTS}:{name}": {} for name in _OWN},
    CLIP: {"min_reward": -5, "max_reward": 12},
    TIME_LIMIT: {"max_episode_steps": 5},
    "gymnasium.wrappers:FlattenObservation": {},
}
BOXES = ("float16", "float32", "float64", "int32", "uint8")
CHOICES = ("discrete", "multi_discrete", "multi_uint8", "bits")
ALGORITHMS = {
    "ppo": (PPO, BOXES + CHOICES, {}),
    "a2c": (A2C, BOXES + CHOICES, {"activation_fn": nn.ReLU}),
    "ppo on torch": (PPO, BOXES + CHOICES, {}),
    "recurrent on torch": (RecurrentPPO, BOXES + CHOICES, {"lstm_hidden_size": 8}),
    "recurrent": (RecurrentPPO, BOXES + CHOICES, {"lstm_hidden_size": 8}),
    "maskable": (MaskablePPO, CHOICES, {}),
    "maskable on torch": (MaskablePPO, CHOICES, {}),
    "sac on torch": (SAC, BOXES, {}),
    "dqn": (DQN, ("discrete",), {}),
    "sac": (SAC, BOXES, {}),
    "td3": (TD3, BOXES, {}),
}
WAYS = ("live VecEnv", "live environment", "factory", "saved, with flags", "factory of a VecEnv")


class VecShift(VecEnvWrapper):
    """A user's own VecEnv wrapper, with state for each slot. It changes rewards."""

    def reset(self):
        self.steps = np.zeros(self.num_envs)
        return self.venv.reset()

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        self.steps += 1
        rewards = rewards + self.steps
        self.steps[dones] = 0
        return observations, rewards, dones, infos


def _normalized(venv):
    space = venv.observation_space
    keys = [key for key in space if isinstance(space[key], spaces.Box)] if hasattr(space, "keys") else None
    venv = VecNormalize(venv, training=False, norm_reward=False, clip_obs=2.5, norm_obs_keys=keys)
    for moments in venv.obs_rms.values() if keys else [venv.obs_rms]:
        draws = np.random.default_rng(0).uniform(0.5, 2, (2, *moments.mean.shape))
        moments.mean, moments.var = draws
        moments.count = 100
    return venv


VEC_WRAPPERS = {
    "normalize": _normalized,
    "stack": partial(VecFrameStack, n_stack=3),
    "monitor": VecMonitor,
    "check": VecCheckNan,
    "own": VecShift,
}


@dataclass(frozen=True)
class Setup:
    way: str
    algorithm: str
    observations: str
    actions: str
    wrappers: tuple
    vec_wrappers: tuple
    bonuses: tuple
    """One for each environment of a VecEnv."""

    @classmethod
    def draw(cls, number):
        draws = random.Random(number)
        way = draws.choice(WAYS)
        algorithm = draws.choice(list(ALGORITHMS))
        observations = draws.choice(list(parts.OBSERVATIONS))
        if (ALGORITHMS[algorithm][0], observations) == (RecurrentPPO, "multi_discrete"):
            observations = "bits"  # sb3-contrib cannot build that.
        wrappers = draws.sample(list(WRAPPERS), draws.randint(0, 4))
        if draws.random() < 0.6:
            # SB3 waits for ever for an episode that a time limit ends outside the Monitor.
            after_limit = wrappers.index(TIME_LIMIT) + 1 if TIME_LIMIT in wrappers else 0
            wrappers.insert(draws.randint(after_limit, len(wrappers)), MONITOR)
        is_flat = "gymnasium.wrappers:FlattenObservation" in wrappers
        possible = ["monitor", "check", "own"] if "VecEnv" in way else []
        if is_flat or observations in ("float32", "float64", "int16", "image", "boxes"):
            possible += ["stack"] if observations == "image" and not is_flat else ["stack", "normalize"]
        elif observations == "dict":
            possible.append("normalize")
        vec_wrappers = draws.sample(possible, draws.randint(0, min(3, len(possible))))
        bonuses = draws.choice([(0,), (0, 0), (0, 3), (1, 2, 3)]) if "VecEnv" in way else (0,)
        actions = draws.choice(ALGORITHMS[algorithm][1])
        return cls(way, algorithm, observations, actions, tuple(wrappers), tuple(vec_wrappers), bonuses)

    def env(self, bonus=0):
        return _wrapped(self.observations, self.actions, self.wrappers, bonus)

    def vec_env(self, bonuses=None):
        venv = DummyVecEnv([partial(self.env, bonus) for bonus in bonuses or self.bonuses])
        with warnings.catch_warnings(action="ignore"):
            for name in self.vec_wrappers:
                venv = VEC_WRAPPERS[name](venv)
        return venv

    def model(self):
        algorithm, _, arguments = ALGORITHMS[self.algorithm]
        venv = self.vec_env((0,))
        start = "MultiInput" if isinstance(venv.observation_space, spaces.Dict) else "Mlp"
        policy = f"{start}LstmPolicy" if algorithm is RecurrentPPO else f"{start}Policy"
        options = {"n_steps": 64} if issubclass(algorithm, PPO | RecurrentPPO | MaskablePPO) else {}
        return build(
            Kind(algorithm, policy=policy, options=options, arguments={"net_arch": [8], **arguments}), venv
        )

    def call(self, model, folder):
        """The policy, the environment and the options for farm."""
        if self.way == "live VecEnv":
            return model, self.vec_env(), {}
        if self.way == "factory of a VecEnv":
            return model, self.vec_env, {}
        if self.way == "live environment":
            return model, self.env(), {}
        if self.way == "factory":
            return model, partial(_wrapped, self.observations, self.actions, self.wrappers, 0), {}
        model.save(folder / "model.zip")
        options = {
            "env_args": {"observations": self.observations, "actions": self.actions},
            "wrappers": [{name: WRAPPERS.get(name, {})} for name in self.wrappers],
            "frame_stack": 3 if "stack" in self.vec_wrappers else None,
        }
        if normalizer := model.get_vec_normalize_env():
            options["normalize"] = str(folder / "statistics.pkl")
            normalizer.save(options["normalize"])
        return folder / "model.zip", f"{PARTS}:Probe", options

    def plain_row(self, model, bonus, seed):
        """The return and the length of one episode, from SB3's own evaluation."""
        venv = self.vec_env((bonus,))
        venv.seed(int(seed))
        evaluate = evaluate_with_masks if isinstance(model, MaskablePPO) else evaluate_policy
        (total,), (length,) = evaluate(model, venv, 1, return_episode_rewards=True, warn=False)
        return float(total), int(length)


def _wrapped(observations, actions, wrappers, bonus):
    env = parts.Probe(observations, actions, bonus)
    for name in wrappers:
        env = resolve_reference(name)(env, **WRAPPERS.get(name, {}))
    return env


def compare(setup, evaluate, folder):
    """The verdict, which is equal, warned, refused or different, and what there is to say of it."""
    with warnings.catch_warnings(action="ignore"):
        model = setup.model()
        policy, env, options = setup.call(model, folder)
        options["kernel"] = "none" if setup.algorithm.endswith("on torch") else None
        try:
            result = evaluate(policy, env, episodes=EPISODES, **options)
        except farm.BadInput as error:
            return "refused", str(error)
        rows = list(zip(result.returns.tolist(), result.lengths.tolist(), strict=True))
        # Which of a VecEnv's environments plays an episode is free, so long as each has its share.
        count = len(setup.bonuses)
        plain = [[setup.plain_row(model, bonus, seed) for seed in result.seeds] for bonus in setup.bonuses]
    for turn in (sign * np.arange(EPISODES) + first for sign in (1, -1) for first in range(count)):
        expected = [plain[member % count][episode] for episode, member in enumerate(turn)]
        if np.allclose(rows, expected, rtol=1e-4, atol=1e-3):
            return "equal", ""
    is_unmonitored_clip = CLIP in setup.wrappers and MONITOR not in setup.wrappers
    if is_unmonitored_clip and any("The return is taken inside" in text for text in result.warnings):
        return "warned", "no Monitor says whether ClipReward counts"
    return "different", f"farm gave {rows}, and SB3 {expected}"
