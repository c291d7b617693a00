"""The loop that a user would write, from which expected returns come."""

import numpy as np

from farm.seeds import episode_seeds


def plain_returns(env, begin, episodes=40):
    """`begin()` gives one episode's function from observation to action."""
    returns = []
    for seed in episode_seeds(0, 0, episodes).tolist():
        act, total, done = begin(), 0.0, False
        observation, _ = env.reset(seed=seed)
        while not done:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, done = total + reward, terminated or truncated
        returns.append(total)
    return np.array(returns)
