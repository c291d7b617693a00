"""`--engine envpool`, against plain EnvPool."""

import importlib.util

import numpy as np
import pytest
from stable_baselines3 import PPO

from farm.errors import BadInput
from tests.commands import DEMO_POLICY, exported_rows, farm, farm_json

HAS_ENVPOOL = importlib.util.find_spec("envpool") is not None
needs_envpool = pytest.mark.skipif(not HAS_ENVPOOL, reason="the envpool extra is not installed")


class Idler:
    def __init__(self, num_envs, num_actions):
        pass

    def batched_step(self, observations, rewards, dones, infos):
        return [0] * len(observations)


def plain_return(model, seed):
    import envpool

    pool = envpool.make_gymnasium("Acrobot-v1", num_envs=1, seed=int(seed))
    observations, total, done = pool.reset()[0], 0.0, False
    while not done:
        observations, rewards, ended, cut, _ = pool.step(model.predict(observations, deterministic=True)[0])
        total, done = total + rewards[0], ended[0] or cut[0]
    return total


@pytest.mark.skipif(HAS_ENVPOOL, reason="the envpool extra is installed")
def test_without_the_extra_nothing_else_stands_in(evaluate):
    with pytest.raises(BadInput, match=r"pip install .*\[envpool\]"):
        evaluate("random", "CartPole-v1", engine="envpool")


@needs_envpool
def test_rows_are_envpools_own_and_say_so(evaluate):
    result = evaluate(DEMO_POLICY, "Acrobot-v1", engine="envpool", episodes=40, metrics=["elapsed_step"])
    model = PPO.load(DEMO_POLICY)
    assert result.returns[-8:].tolist() == [plain_return(model, seed) for seed in result.seeds[-8:]]
    assert np.array_equal(result.metrics["elapsed_step"], result.lengths)
    assert result.to_json()["results"][0]["engine"] == "envpool"
    assert any("another episode than in Gymnasium" in warning for warning in result.warnings)


@needs_envpool
def test_rows_do_not_depend_on_workers_or_waves_and_can_be_recorded(evaluate, tmp_path):
    whole = evaluate("random", "LunarLander-v3", engine="envpool", episodes=300, max_steps=100)
    flags = ["--env", "LunarLander-v3", "--engine", "envpool", "--max-steps", 100, "--workers", 1]
    farm("eval", "random", *flags, "--episodes", 7, "--out", "parts", cwd=tmp_path)
    farm("resume", "parts", "--episodes", 300, "--workers", 1, cwd=tmp_path)
    assert exported_rows(tmp_path / "parts") == exported_rows(whole.run)
    assert {row["status"] for row in exported_rows(whole.run)} == {"terminated", "truncated"}
    replayed = farm_json("replay", "parts", 299, "--video", "last.mp4", cwd=tmp_path)
    assert replayed["matches"] and replayed["filmed"] == replayed["stored"]


@needs_envpool
@pytest.mark.parametrize(
    ("policy", "env", "options", "cause"),
    [
        ("random", "tests.policies.toys:Toy", {}, "EnvPool has no"),
        ("random", "Pendulum-v1", {"env_args": {"g": 3.0}}, "no argument 'g'"),
        ("random", "CartPole-v1", {"wrappers": ["gymnasium.wrappers:TimeAwareObservation"]}, "wrappers"),
        (Idler, "CartPole-v1", {}, "batched_step"),
    ],
)
def test_what_it_cannot_do_is_refused(policy, env, options, cause, evaluate):
    with pytest.raises(BadInput, match=f"{cause}.*rop --engine envpool"):
        evaluate(policy, env, engine="envpool", **options)
