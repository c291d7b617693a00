import io
import random

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from farm.errors import BadInput
from farm.policies.sb3.snapshots import snapshot_model
from farm.policies.sources import policy_files, prepare_policy
from tests.policies.kinds import KINDS, build, stack
from tests.policies.toys import Toy


@pytest.mark.parametrize("name", ["ppo dict", "qrdqn", "crossq gsde", "sac her", "ddpg", "maskable"])
def test_a_snapshot_gives_the_network_of_the_zip_without_a_helper(name, saved, prepare, helper, tmp_path):
    model, path = saved(name)
    live, stored = prepare_policy(snapshot_model(model, tmp_path, "live"), None), prepare(path)
    assert policy_files(live, None) == policy_files(stored, helper)
    assert (live.name, live.algorithm, live.uses_masks) == ("live", stored.algorithm, stored.uses_masks)


@pytest.mark.parametrize("cleared", [False, True])
def test_a_policy_altered_by_hand_is_copied_as_it_is_now(cleared, actor_of, tmp_path, monkeypatch):
    policy = build(KINDS["ppo box"]).policy
    policy.mlp_extractor.policy_net[1] = torch.nn.Softsign()
    batch, slots = stack([Toy("grid").reset(seed=seed)[0] for seed in range(4)]), np.arange(4)
    expected = policy.predict(batch, deterministic=True)[0]
    spec = prepare_policy(snapshot_model(policy, tmp_path, "live"), None)
    policy.action_net.bias.data += 1
    if cleared:
        monkeypatch.setenv("FARM_CACHE", str(tmp_path / "cache"))
    np.testing.assert_allclose(actor_of(spec).act(slots, batch, None, slots, 0 * slots), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [(PPO, {"n_steps": 8, "batch_size": 8, "n_epochs": 1}), (SAC, {"learning_starts": 10, "batch_size": 4})],
)
def test_snapshots_do_not_change_the_course_of_training(algorithm, options, tmp_path):
    class Snapshots(BaseCallback):
        def _on_step(self):
            if self.n_calls % 6 == 0:
                snapshot_model(self.model, tmp_path, "live")
            return True

    def outcome(callback):
        env = VecNormalize(DummyVecEnv([lambda: Toy(actions="box")]))
        model = algorithm("MlpPolicy", env, use_sde=True, seed=0, policy_kwargs={"net_arch": [8]}, **options)
        weights = model.learn(24, callback).policy.parameters_to_vector().tolist()
        return weights, model.policy.training, random.random(), np.random.random(), torch.rand(1).item()

    assert outcome(Snapshots()) == outcome(None)
    assert len(list(tmp_path.glob("*.snapshot"))) == 4


def test_the_models_own_statistics_and_stacking_are_taken_and_never_silently_lost(tmp_path):
    normalized = VecNormalize(DummyVecEnv([Toy]))
    model = PPO("MlpPolicy", VecFrameStack(normalized, 3), n_steps=8, batch_size=8, n_epochs=1).learn(8)
    found = snapshot_model(model, tmp_path, "live")
    assert found.training.frame_stack == 3 and "scalings" in policy_files(prepare_policy(found, None), None)
    model.save(saved := io.BytesIO())
    loaded = PPO.load(saved)
    with pytest.raises(BadInput, match="behind VecNormalize"):
        snapshot_model(loaded, tmp_path, "loaded")
    assert snapshot_model(loaded, tmp_path, "loaded", normalized).statistics == found.statistics
    assert snapshot_model(loaded, tmp_path, "loaded", "none").statistics.path is None


def test_what_workers_could_not_reproduce_is_refused(tmp_path):
    class Timid(PPO):
        def predict(self, *arguments, **options):
            return 0, None

    with pytest.raises(BadInput, match="its own predict"):
        snapshot_model(Timid("MlpPolicy", Toy()), tmp_path, "live")
    with pytest.raises(BadInput, match="batched_step"):
        snapshot_model(object(), tmp_path, "live")
