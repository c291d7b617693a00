import pickle
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import msgspec
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from farm.errors import BadInput
from farm.helper import Helper
from farm.kernels.network import load_scalings
from farm.policies.artifact import PolicyArtifact, TrainingConfig
from farm.policies.checkpoints import find_policies
from farm.policies.sources import policy_files, prepare_policy
from tests import forks
from tests.policies.kinds import KINDS, Kind, build
from tests.policies.toys import Toy


@pytest.mark.parametrize(
    ("name", "algorithm"),
    [
        *((name, name.upper()) for name in ("ppo", "a2c", "trpo", "dqn", "sac", "td3", "ddpg", "tqc", "ars")),
        ("qrdqn", "QR-DQN"),
        ("crossq", "CrossQ"),
        ("sac her", "SAC with HER"),
        ("maskable", "MaskablePPO"),
        ("recurrent", "RecurrentPPO"),
    ],
)
def test_the_description_names_the_algorithm_and_survives_json(name, algorithm, saved, prepare):
    spec = prepare(saved(name)[1])
    assert (spec.algorithm, spec.training_seed, spec.training_steps) == (algorithm, 3, 0)
    assert (spec.uses_masks, spec.recurrent) == (name == "maskable", name == "recurrent")
    assert msgspec.json.decode(msgspec.json.encode(spec), type=PolicyArtifact) == spec


@pytest.mark.parametrize(
    ("name", "reason", "modules"),
    [
        ("cnn", "NatureCNN", []),
        ("gelu", "GELU", []),
        ("extractor", "Extractor", ["tests"]),
        ("contrary", "its own _get_action_dist_from_latent", ["tests"]),
    ],
)
def test_the_torch_path_gives_its_reason_and_its_modules(name, reason, modules, saved, prepare):
    spec = prepare(saved(name)[1])
    assert reason in spec.why_not_kernel and spec.modules == modules


@pytest.mark.parametrize("name", ["ppo", "cnn"])
def test_a_warm_cache_needs_no_helper_and_a_damaged_one_is_rebuilt(name, saved, prepare, helper):
    [found] = find_policies([str(saved(name)[1])])
    spec = prepare(found.path, kernel="all")
    assert prepare_policy(found, None) == spec
    [file] = policy_files(spec, None).values()
    for damage in (Path.unlink, lambda path: path.write_bytes(b"torn")):
        damage(Path(file.path))
        assert list(policy_files(spec, helper).values()) == [file] == [file.of(Path(file.path))]


def test_a_source_that_changed_or_went_is_refused(saved, prepare, helper, tmp_path):
    path = Path(shutil.copy(saved("gelu")[1], tmp_path))
    spec = prepare(path)
    in_use = policy_files(spec, helper)["model"]
    shutil.copy(saved("ppo")[1], path)
    assert in_use.of(Path(in_use.path)) == in_use
    with pytest.raises(BadInput, match="has changed since the run began"):
        policy_files(spec, helper)
    path.unlink()
    with pytest.raises(BadInput, match="Put the original back"):
        policy_files(spec, helper)


def test_user_code_is_named_when_missing_and_never_served_stale(tmp_path, monkeypatch, helper):
    code = (
        "import torch\nfrom stable_baselines3.common.policies import ActorCriticPolicy\n"
        "class Policy(ActorCriticPolicy):\n"
        "    def __init__(self, *a, **k): super().__init__(*a, **k, activation_fn=torch.nn.{})\n"
    )
    (tmp_path / "edited_policy.py").write_text(code.format("ReLU"))
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        build(Kind(PPO, policy=__import__("edited_policy").Policy)).save(tmp_path / "model.zip")
        del sys.modules["edited_policy"]
    found = replace(*find_policies([str(tmp_path)]), kernel="dense")
    with pytest.raises(BadInput, match="Cannot import 'edited_policy'"):
        prepare_policy(found, helper)
    monkeypatch.chdir(tmp_path)
    spec = prepare_policy(found, helper)
    assert spec.runtime == "lowered"
    (tmp_path / "edited_policy.py").write_text(code.format("Softplus"))
    monkeypatch.delenv(forks.FOLDER_VARIABLE, raising=False)  # A fork has more imported.
    with Helper() as later:
        assert "Softplus" in prepare_policy(found, later).why_not_kernel
        with pytest.raises(BadInput, match="its code or a library has changed"):
            policy_files(spec, later)
        assert not later.call("builtins:eval", "'torch._dynamo' in __import__('sys').modules")


def test_diverged_weights_are_refused(prepare, tmp_path):
    model = build(KINDS["td3"])
    model.policy.actor.mu[0].weight.data[0, 0] = np.nan
    model.save(tmp_path / "model.zip")
    with pytest.raises(BadInput, match="NaN weights"):
        prepare(tmp_path)


def train(folder, env, policy="MlpPolicy", **callback):
    model = PPO(policy, env, n_steps=32, batch_size=32, n_epochs=1, seed=0, device="cpu")
    model.learn(64, CheckpointCallback(32, str(folder), **callback))
    model.save(folder / "final.zip")
    model.get_vec_normalize_env().save(folder / "vecnormalize.pkl")
    return model


def normalized(observations="vector", **options):
    return VecNormalize(DummyVecEnv([lambda: Toy(observations)]), **options)


def test_scalings_are_those_of_vecnormalize(prepare, helper, tmp_path):
    env = normalized("goal", norm_obs_keys=["observation"], clip_obs=0.8, epsilon=0.1)
    train(tmp_path, env, "MultiInputPolicy")
    scalings = load_scalings(Path(policy_files(prepare(tmp_path), helper)["scalings"].path))
    assert list(scalings) == ["observation"]
    for seed in range(5):
        raw = Toy("goal").reset(seed=seed)[0]
        np.testing.assert_array_equal(
            scalings["observation"](raw["observation"]), env.normalize_obs(raw)["observation"]
        )


@pytest.mark.parametrize(("own_files", "expected"), [(False, [True, False, False]), (True, [False] * 3)])
def test_only_statistics_from_another_moment_are_approximate(own_files, expected, helper, tmp_path):
    train(tmp_path, normalized(), save_vecnormalize=own_files)
    specs = [prepare_policy(found, helper) for found in find_policies([str(tmp_path)], "all")]
    assert [spec.training_steps for spec in specs] == [32, 64, 64]
    assert [spec.approximate for spec in specs] == [bool(spec.warnings) for spec in specs] == expected


def test_statistics_that_are_given_are_judged_by_their_count_of_steps(prepare, tmp_path):
    model = train(tmp_path, normalized())
    assert not prepare(tmp_path / "final.zip", normalize=str(tmp_path / "vecnormalize.pkl")).approximate
    model.learn(64, reset_num_timesteps=False).get_vec_normalize_env().save(tmp_path / "later.pkl")
    assert prepare(tmp_path / "final.zip", normalize=str(tmp_path / "later.pkl")).approximate


@pytest.mark.parametrize("env_id", ["BabyAI-Toy-v0", "MiniGrid-Toy-v0", "ToyNoFrameskip-v4", "Toy-v0"])
def test_a_bare_zip_samples_where_the_zoo_does(env_id, saved, plan, monkeypatch):
    monkeypatch.setitem(
        gym.registry, env_id, gym.envs.registration.EnvSpec(env_id, "tests.policies.toys:Toy")
    )
    assert plan(saved("ppo")[1], env=env_id)[0].deterministic == (env_id == "Toy-v0")
    assert plan(saved("ppo")[1], env=env_id, deterministic=True)[0].deterministic


def test_normalised_rewards_alone_need_no_scalings(prepare, helper, tmp_path):
    train(tmp_path, normalized(norm_obs=False))
    assert list(policy_files(prepare(tmp_path), helper)) == ["network"]


def test_statistics_must_fit_the_policy_and_stay_as_they_were(prepare, helper, tmp_path):
    train(tmp_path, VecFrameStack(normalized(), 2))
    [found] = find_policies([str(tmp_path)])
    with pytest.raises(BadInput, match=r"shape \(5,\).*Box\(10,\).*--frame-stack"):
        prepare_policy(found, helper)
    found = replace(found, training=TrainingConfig(frame_stack=2))
    spec = prepare_policy(found, helper)
    VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")])).save(tmp_path / "vecnormalize.pkl")
    with pytest.raises(BadInput, match="has changed"):
        policy_files(spec, helper)
    with pytest.raises(BadInput, match=r"shape \(4,\) in stacks of 2"):
        prepare_policy(found, helper)


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.mkdir, (self.path,)


def test_other_files_are_not_taken_for_statistics_or_run(saved, prepare, tmp_path):
    whole = pickle.dumps(normalized())
    for content in (
        b"",
        b"text",
        whole[:-40],
        pickle.dumps({}),
        pickle.dumps(MakesAFolder(tmp_path / "ran")),
    ):
        (tmp_path / "file.pkl").write_bytes(content)
        with pytest.raises(BadInput, match="does not hold VecNormalize statistics"):
            prepare(saved("ppo")[1], normalize=str(tmp_path / "file.pkl"))
    assert not (tmp_path / "ran").exists()
