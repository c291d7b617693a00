from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import gymnasium
import numpy as np
import pytest

from farm.envs.backends.classic.array_env import ClassicEnv
from farm.envs.backends.classic.fused import FAILED, TERMINATED, TRUNCATED, FusedLoop
from farm.kernels.network import Layer, ObservationNormalizer
from farm.policies.runtimes.native import KernelActor
from tests.kernels.networks import network_for

SEEDS = 1_000_000 + np.arange(130)
CASES = [
    ("CartPole-v1", {}, "categorical"),
    ("CartPole-v0", {"sutton_barto_reward": True}, "uniform"),
    ("Acrobot-v1", {}, "greedy"),
    ("MountainCar-v0", {}, "categorical"),
    ("MountainCarContinuous-v0", {}, "spread"),
    ("Pendulum-v1", {"g": 5}, "gaussian"),
    ("Pendulum-v1", {}, "sde"),
    ("Pendulum-v1", {}, "uniform"),
]


def stepped_from_python(env_id, arguments, network, scaling, deterministic, max_steps):
    env, actor = ClassicEnv(env_id, arguments, len(SEEDS)), KernelActor(network, deterministic)
    returns, costs, lengths = np.zeros(len(SEEDS)), np.zeros(len(SEEDS)), np.zeros(len(SEEDS), np.int64)
    status, live = np.full(len(SEEDS), TRUNCATED, np.uint8), np.arange(len(SEEDS))
    observations = env.reset(live, SEEDS)
    for _ in range(max_steps):
        inputs = scaling(observations) if scaling else observations
        actions = actor.act(live, inputs, None, SEEDS[live], lengths[live])
        observations, rewards, terminated, _ = env.step(live, actions)
        returns[live] += rewards
        lengths[live] += 1
        if network.head.actions.kind == "Box":
            costs[live] += actions[:, 0].astype(float) ** 2
        else:
            costs[live] += 1 if env_id.startswith("CartPole") else actions != 1
        status[live[terminated]] = TERMINATED
        live, observations = live[~terminated], observations[~terminated]
    return returns, lengths, status, costs


def assert_same_bits(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("is_scaled", [False, True])
@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(("env_id", "arguments", "kind"), CASES)
def test_gives_the_bits_of_its_parts_in_any_batch(env_id, arguments, kind, deterministic, is_scaled):
    network, rng = network_for(env_id, kind), np.random.default_rng(0)
    shape = network.observations.shape
    scaling = (
        ObservationNormalizer(rng.normal(0, 0.1, shape), rng.uniform(0.05, 1, shape), 1.5)
        if is_scaled
        else None
    )
    settings = (env_id, arguments, network, scaling, deterministic, 40)
    fused, expected = FusedLoop(*settings), stepped_from_python(*settings)
    for count in (len(SEEDS), 0, 1, 8, 17, 50):
        chosen = rng.permutation(len(SEEDS))[:count]
        assert_same_bits(fused.run(SEEDS[chosen]), [column[chosen] for column in expected])


def linear_policy(env_id, weight, bias):
    return replace(network_for(env_id), layers=(Layer(np.array(weight, "f"), np.array(bias, "f")),))


@pytest.mark.parametrize(
    ("env_id", "weight"),
    [
        ("CartPole-v1", [[0, 0, 0, 0], [0, 0, 1, 0]]),
        ("Acrobot-v1", [[0] * 5 + [-1], [0] * 6, [0] * 5 + [1]]),
        ("MountainCar-v0", [[0, -1], [0, 0], [0, 1]]),
        ("MountainCarContinuous-v0", [[0, 64]]),
        ("Pendulum-v1", [[0, 0, 0.5]]),
    ],
)
def test_whole_episodes_match_plain_gymnasium(env_id, weight):
    env, network = gymnasium.make(env_id), linear_policy(env_id, weight, [0] * len(weight))
    results = FusedLoop(env_id, {}, network, None, True, env.spec.max_episode_steps).run(SEEDS[:8])
    for seed, found, length, status, _ in zip(SEEDS[:8].tolist(), *results, strict=True):
        observation, rewards, terminated, truncated = env.reset(seed=seed)[0], [], False, False
        while not (terminated or truncated):
            outputs = network.layers[0].weight @ observation
            space = env.action_space
            action = outputs.clip(space.low, space.high) if len(outputs) == 1 else outputs.argmax()
            observation, reward, terminated, truncated, _ = env.step(action)
            rewards.append(reward)
        assert found == pytest.approx(sum(rewards), rel=1e-9)
        assert (length, status) == (len(rewards), TERMINATED if terminated else TRUNCATED)


def test_termination_wins_on_the_last_step():
    def first_episode(max_steps):
        _, lengths, status, _ = FusedLoop("CartPole-v1", {}, network, None, True, max_steps).run(SEEDS[:1])
        return lengths[0], status[0]

    network = network_for("CartPole-v1")
    length, _ = first_episode(500)
    assert first_episode(length) == (length, TERMINATED)
    assert first_episode(length - 1) == (length - 1, TRUNCATED)


def test_an_output_that_overflows_fails_its_own_episode():
    def run(weight):
        network = linear_policy("Pendulum-v1", [[0, 0, weight]], [0])
        return FusedLoop("Pendulum-v1", {}, network, None, True, 10).run(SEEDS)

    # Both always apply full torque, but the first overflows once the pendulum turns fast.
    (returns, lengths, status, costs), (safe_returns, *_) = run(1e38), run(1e30)
    failed = status == FAILED
    assert 0 < failed.sum() < len(SEEDS)
    assert (lengths[failed] < 10).all()
    np.testing.assert_array_equal(costs, 4 * lengths)
    np.testing.assert_array_equal(returns[~failed], safe_returns[~failed])


def test_loops_in_separate_threads_do_not_disturb_each_other():
    loops = [
        FusedLoop("Pendulum-v1", {}, network_for("Pendulum-v1", seed=n), None, False, 500) for n in range(4)
    ]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda each: each.run(SEEDS), loops))
    for each, found in zip(loops, together, strict=True):
        assert_same_bits(found, each.run(SEEDS))


@pytest.mark.parametrize("other", ["MountainCar-v0", "MountainCarContinuous-v0", "CartPole-v1"])
def test_a_policy_for_another_environment_is_refused(other):
    with pytest.raises(ValueError, match="does not fit Acrobot-v1"):
        FusedLoop("Acrobot-v1", {}, network_for(other), None, True, 10)
