import subprocess
import sys

import gymnasium
import numpy as np
import pytest

from farm.envs.backends.classic import CATALOGUE, implements
from farm.envs.backends.classic.array_env import ClassicEnv

VARIANTS = [
    *((env_id, {}) for env_id in CATALOGUE),
    ("CartPole-v1", {"sutton_barto_reward": True}),
    ("MountainCar-v0", {"goal_velocity": 0.03}),
    ("MountainCarContinuous-v0", {"goal_velocity": 0.03}),
    ("Pendulum-v1", {"g": 9.81, "render_mode": None}),
]


def stock(env_id, arguments):
    return gymnasium.make(gymnasium.spec(env_id), **arguments).unwrapped


def pushing(env, observation, rng):
    """Mostly with the motion, which reaches the goals, walls and speed limits."""
    direction = np.sign(observation[-1]) if rng.random() < 0.9 else rng.choice([-1, 0, 1])
    if isinstance(env.action_space, gymnasium.spaces.Discrete):
        return int(direction + 1) * (env.action_space.n - 1) // 2
    return (direction * env.action_space.high * rng.uniform(0.5, 1.3)).astype(np.float32)


@pytest.mark.parametrize("env_id", CATALOGUE)
def test_every_seed_starts_where_gymnasium_does(env_id):
    seeds = np.array([0, 1, 2**31 - 1, 2**32, 2**63 - 1, *np.random.default_rng(0).integers(2**31, size=300)])
    env, ours = stock(env_id, {}), ClassicEnv(env_id, {}, len(seeds))
    expected = np.array([env.reset(seed=int(seed))[0] for seed in seeds])
    # Acrobot's first observation takes NumPy's float32 sine, whose last bit depends on the processor.
    slack = 2 if env_id == "Acrobot-v1" else 0
    np.testing.assert_array_max_ulp(ours.reset(np.arange(len(seeds)), seeds), expected, slack)
    assert (ours.observation_space, ours.action_space) == (env.observation_space, env.action_space)


@pytest.mark.parametrize(("env_id", "arguments"), VARIANTS)
def test_follows_gymnasium_step_for_step(env_id, arguments):
    rng, slots = np.random.default_rng(0), np.arange(1, 40, 2)
    envs, ours = {slot: stock(env_id, arguments) for slot in slots}, ClassicEnv(env_id, arguments, 40)
    seen = {slot: env.reset(seed=int(slot))[0] for slot, env in envs.items()}
    ours.reset(slots, slots)
    equal, endings = [], 0
    for _ in range(150):
        actions = [pushing(envs[slot], seen[slot], rng) for slot in slots]
        steps = [envs[slot].step(action)[:4] for slot, action in zip(slots, actions, strict=True)]
        expected, found = [np.array(column) for column in zip(*steps, strict=True)], ours.step(slots, actions)
        assert found[0].dtype == np.float32
        np.testing.assert_allclose(found[0], expected[0], rtol=2e-7, atol=1e-10)
        np.testing.assert_allclose(found[1], expected[1], rtol=1e-9)
        np.testing.assert_array_equal(found[2:], expected[2:])
        equal.extend((found[0] == expected[0]).all(axis=1))
        seen.update(zip(slots, expected[0], strict=True))
        ended = slots[expected[2]]
        seen.update({slot: envs[slot].reset(seed=int(slot))[0] for slot in ended})
        ours.reset(ended, ended)
        endings += len(ended)
    assert np.mean(equal) > 0.999
    assert endings > 0 or env_id == "Pendulum-v1"


def test_slots_seeds_and_actions_out_of_range_are_refused():
    env, first = ClassicEnv("CartPole-v1", {}, 2), np.array([0])
    for slot in (-1, 2):
        with pytest.raises(ValueError, match="indices from 0 to 1"):
            env.reset(np.array([slot]), first)
    with pytest.raises(ValueError, match="not negative"):
        env.reset(first, np.array([-1]))
    for action in (2, -1, 0.5, np.nan):
        with pytest.raises(ValueError, match="are 0 to 1"):
            env.step(first, np.array([action]))


@pytest.mark.parametrize(
    ("env_id", "arguments"),
    [
        ("LunarLander-v3", {}),
        ("CartPole-v1", {"g": 9.0}),
        ("CartPole-v1", {"render_mode": "human"}),
        ("Pendulum-v1", {"g": "9.8"}),
        ("Pendulum-v1", {"g": float("nan")}),
        ("Pendulum-v1", {"g": np.float32(9.8)}),
    ],
)
def test_anything_else_is_left_to_gymnasium(env_id, arguments):
    assert not implements(env_id, arguments)
    with pytest.raises(ValueError, match="no array version"):
        ClassicEnv(env_id, arguments, 1)


def test_the_catalogue_is_light():
    script = "import sys, farm.envs.backends.classic; print(*{'llvmlite', 'gymnasium'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
