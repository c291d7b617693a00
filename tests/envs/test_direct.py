import collections

import gymnasium as gym
import numpy as np
import pytest

from farm.envs.backends.direct import LANDERS, RUNNERS
from farm.envs.backends.direct.check import open_direct
from farm.envs.inspection import inspect_env
from farm.envs.spec import EnvSpec
from tests.commands import exported_rows, farm

pytest.importorskip("mujoco")
pytest.importorskip("Box2D")


def last_steps(env_id, steps, pilot):
    """Compares every bit, whichever slots step together. Returns how each episode ended."""
    ours, theirs = open_direct(EnvSpec(id=env_id), 5), [gym.make(env_id).unwrapped for _ in range(5)]
    rng, ended, seen, endings = np.random.default_rng(0), np.arange(5), {}, []
    for _ in range(steps):
        seeds = rng.integers(2**31, size=len(ended))
        for slot, seed, start in zip(ended, seeds.tolist(), ours.reset(ended, seeds), strict=True):
            seen[slot] = theirs[slot].reset(seed=seed)[0]
            assert np.array_equal(start, seen[slot])
        slots = np.flatnonzero((rng.random(5) < 0.7) | (np.arange(5) == rng.integers(5)))
        actions = [pilot(theirs[slot], slot, seen[slot], rng) for slot in slots]
        outcome = ours.step(slots, actions := np.array(actions, ours.action_space.dtype))
        for row, slot in enumerate(slots):
            seen[slot], reward, over, _ = expected = theirs[slot].step(actions[row])[:4]
            assert all(map(np.array_equal, (part[row] for part in outcome), expected))
            endings += [(seen[slot], reward)] * bool(over)
        ended = slots[outcome[2]]
    return endings


@pytest.mark.parametrize("env_id", RUNNERS)
def test_a_runners_bits_are_gymnasiums(env_id):
    falls = last_steps(env_id, 300, lambda env, _, __, rng: rng.uniform(-1, 1, env.action_space.shape))
    assert (len(falls) > 10) == env_id.startswith(("Hopper", "Walker"))


@pytest.mark.parametrize("env_id", LANDERS)
def test_a_landers_bits_are_gymnasiums(env_id):
    from gymnasium.envs.box2d.lunar_lander import heuristic

    def pilot(env, slot, seen, rng):
        if slot < 3:
            return heuristic(env, seen)
        return rng.uniform(-1.5, 1.5, 2) if env.continuous else rng.choice([0, 1, 2, 2, 3])

    endings = collections.Counter(
        "landed" if reward == 100 else "left" if abs(seen[0]) >= 1 else "crashed"
        for seen, reward in last_steps(env_id, 4000, pilot)
    )
    assert endings.keys() == {"landed", "left", "crashed"}


def test_a_run_gives_the_rows_of_the_stock_step_up_to_the_time_limit(tmp_path):
    env = LANDERS[1]
    assert (facts := inspect_env(EnvSpec(id=env))).stock and facts.bare
    flags = ["--env", env, "--env-arg", "max_episode_steps=100", "--max-steps", 500, "--episodes", 60]
    farm("eval", "random", *flags, "--out", "direct", cwd=tmp_path)
    farm("eval", "random", *flags, "--episode-timeout", 100, "--out", "stock", cwd=tmp_path)
    assert (rows := exported_rows(tmp_path / "direct")) == exported_rows(tmp_path / "stock")
    assert {row["status"] for row in rows} == {"terminated", "truncated"}


def test_arguments_and_other_environments_are_left_to_gymnasium():
    assert open_direct(EnvSpec(id="Hopper-v5", arguments={"healthy_reward": 2}), 1) is None
    assert open_direct(EnvSpec(id="LunarLander-v3", arguments={"enable_wind": True}), 1) is None
    assert open_direct(EnvSpec(id="Ant-v5"), 1) is None


@pytest.mark.parametrize(
    ("env_id", "rule"),
    [
        ("Hopper-v5", "mujoco.hopper_v5.HopperEnv.healthy_reward"),
        ("LunarLander-v3", "box2d.lunar_lander.SIDE_ENGINE_HEIGHT"),
    ],
)
def test_a_gymnasium_with_other_rules_is_noticed(env_id, rule, monkeypatch):
    monkeypatch.setattr(f"gymnasium.envs.{rule}", 1.0)
    assert open_direct(EnvSpec(id=env_id), 1) is None
