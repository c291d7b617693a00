"""The loops of PettingZoo's own manual, with SB3's `predict`. Only `quick` uses farm."""

import collections
import io
import itertools
import warnings

import gymnasium as gym
import numpy as np

from farm.rollout.planner import Planner
from tests.in_process import NoHelper


def plain_returns(env, players, seed):
    """Each agent's return. `players` gives, for each agent, what makes its policy for one game."""
    policies = {agent: make() for agent, make in players.items()}
    returns = collections.defaultdict(float)
    if hasattr(env, "agent_iter"):
        env.reset(seed=seed)
        for agent in env.agent_iter():
            observation, reward, terminated, truncated, info = env.last()
            returns[agent] += reward
            env.step(None if terminated or truncated else policies[agent](observation, info))
        return dict(returns)
    observations, infos = env.reset(seed=seed)
    while env.agents:
        actions = {agent: policies[agent](observations[agent], infos[agent]) for agent in env.agents}
        observations, rewards, _, _, infos = env.step(actions)
        for agent, reward in rewards.items():
            returns[agent] += reward
    return dict(returns)


def predicting(model, prepare=lambda observation: observation):
    """A player that keeps any recurrent state, and passes masks if the model takes them."""

    def make():
        state = None

        def policy(observation, info):
            nonlocal state
            options = {}
            if type(model).__name__ == "MaskablePPO":
                mask = info["action_mask"] if "action_mask" in info else observation["action_mask"]
                options["action_masks"] = mask
            action, state = model.predict(prepare(observation), state=state, deterministic=True, **options)
            return action if action.ndim else int(action)

        return policy

    return make


def shell(observations, actions):
    """An environment that has nothing but spaces."""
    return type("Shell", (gym.Env,), {"observation_space": observations, "action_space": actions})()


def untrained(algorithm, observations, actions, seed, path=None, **options):
    """A synthetic model, with weights large enough that its actions depend on what it sees."""
    kind = "MultiInputPolicy" if isinstance(observations, gym.spaces.Dict) else "MlpPolicy"
    kind = "MlpLstmPolicy" if algorithm.__name__ == "RecurrentPPO" else kind
    options = {"net_arch": [16]} | options
    model = algorithm(kind, shell(observations, actions), seed=seed, policy_kwargs=options)
    for parameter in model.policy.parameters():
        parameter.data.normal_(0, 0.5)
    model.save(path or io.BytesIO())
    return model


def assert_plain(result, env, players):
    """Every row of an evaluation has the returns of the plain loop."""
    assert not result.failed
    for row, seed in enumerate(result.seeds.tolist()):
        expected = plain_returns(env, players, seed)
        ours = {agent: result.metrics[f"return.{agent}"][row] for agent in env.possible_agents}
        ours = {agent: total for agent, total in ours.items() if not np.isnan(total)}
        assert ours.keys() == expected.keys()
        np.testing.assert_allclose([ours[agent] for agent in expected], list(expected.values()), rtol=1e-5)


def quick(pool, method, folder, monkeypatch):
    """A method of the warm pool that plans in this process, which saves starting a helper for each call."""
    monkeypatch.setattr(pool._session, "planner", Planner(NoHelper()))
    numbers = itertools.count()

    def call(*arguments, **options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            options = {"verify": 0, "out": folder / f"run{next(numbers)}"} | options
            return getattr(pool, method)(*arguments, **options)

    return call
