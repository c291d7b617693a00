"""Files from other versions and machines, made by altering what today's SB3 saves."""

import base64
import copy
import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO

from farm.errors import BadInput
from farm.policies.sb3.chain import Unreadable
from farm.policies.sb3.loading import load_model
from farm.policies.sb3.to_network import model_to_network
from farm.spaces import Space
from tests.policies import custom
from tests.policies.kinds import KINDS, Kind, build, stack
from tests.policies.toys import Toy


def altered(model, data=lambda data: None, weights=lambda key: key, **members):
    """The model's zip after `data` has edited its description and `weights` has renamed or dropped each."""
    original, result, tensors = io.BytesIO(), io.BytesIO(), io.BytesIO()
    model.save(original)
    with zipfile.ZipFile(original) as old, zipfile.ZipFile(result, "w") as new:
        description = json.loads(old.read("data"))
        data(description)
        torch.save({weights(k): v for k, v in model.policy.state_dict().items() if weights(k)}, tensors)
        new.writestr("data", json.dumps(description))
        new.writestr("policy.pth", tensors.getvalue())
        new.writestr("system_info.txt", members.get("system", old.read("system_info.txt")))
    return result.getvalue()


def serialized(content):
    return {":serialized:": base64.b64encode(content).decode()}


def as_gym_had_it(space):
    state = vars(space)
    for newer in ("start", "low_repr", "high_repr"):
        state.pop(newer, None)
    state.update(shape=state.pop("_shape"), np_random=np.random.RandomState(0))
    del state["_np_random"]
    for part in state.get("spaces", {}).values():
        as_gym_had_it(part)
    return space


def assert_acts_alike(content, model, kind):
    batch = stack([Toy(**kind.env_args).reset(seed=seed)[0] for seed in range(16)])
    loaded = load_model(content, Path("old.zip")).policy
    for space in ("observation_space", "action_space"):
        assert Space.of(getattr(loaded, space)) == Space.of(getattr(model, space))
    np.testing.assert_array_equal(*(each.predict(batch, deterministic=True)[0] for each in (loaded, model)))


@pytest.mark.parametrize("name", ["ppo box", "maskable multi-discrete", "cnn"])
def test_gym_spaces_old_numpy_and_unloadable_schedules(name, saved):
    model = saved(name)[0]

    def age(data):
        for key in ("observation_space", "action_space"):
            old = pickle.dumps(as_gym_had_it(copy.deepcopy(getattr(model, key))), 2).replace(
                b"gymnasium.", b"gym."
            )
            data[key] = serialized(old.replace(b"numpy._core", b"numpy.core"))
        data["lr_schedule"] = data["clip_range"] = data["learning_rate"] = serialized(b"cgone\nschedule\n.")

    assert_acts_alike(altered(model, age), model, KINDS[name])


def test_layers_shared_between_actor_and_critic():
    kind = Kind(PPO, actions="box", arguments={"net_arch": {"pi": [9, 6], "vf": [9, 4]}})
    model = build(kind)

    def share(key):
        if "value_net.0" in key:
            return None
        return key.replace("policy_net.0", "shared_net.0").replace("_net.2", "_net.0")

    old_form = {"net_arch": [9, {"pi": [6], "vf": [4]}], "sde_net_arch": None, "device": "cuda"}
    assert_acts_alike(altered(model, lambda data: data.update(policy_kwargs=old_form), share), model, kind)


@pytest.mark.parametrize(
    ("name", "rename"),
    [
        ("cnn", lambda key: None if key.startswith(("pi_", "vf_")) else key),
        ("ars linear", lambda key: key.replace("action_net.0.", "action_net.")),
        ("sac", lambda key: key.replace("qf0", "q1_net")),
        ("ppo", lambda key: f"_orig_mod.{key}"),
    ],
)
def test_old_names_of_weights(name, rename, saved):
    assert_acts_alike(altered(saved(name)[0], weights=rename), saved(name)[0], KINDS[name])


def test_weights_saved_on_a_gpu(saved, monkeypatch):
    model = saved("ppo box")[0]
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:1")
        content = altered(model)
    assert b"cuda:1" in content
    assert_acts_alike(content, model, KINDS["ppo box"])


def test_an_optimiser_from_a_missing_package_is_not_needed(saved):
    model = saved("ppo")[0]
    arguments = serialized(b"(Voptimizer_class\ncgone\nLion\nd.") | {"optimizer_class": "<class 'gone.Lion'>"}
    assert_acts_alike(altered(model, lambda data: data.update(policy_kwargs=arguments)), model, KINDS["ppo"])


def test_missing_actor_weights_are_refused(saved):
    content = altered(saved("sac")[0], weights=lambda key: None if key == "actor.mu.bias" else key)
    with pytest.raises(BadInput, match=r"do not fit.*actor\.mu\.bias"):
        load_model(content, Path("model.zip"))


def test_a_class_from_the_training_script_loads_only_in_its_own_python():
    class Inline(custom.Extractor):
        def forward(self, observations):
            return super().forward(-observations)

    kind = Kind(PPO, arguments={"features_extractor_class": Inline})
    model = build(kind)
    assert_acts_alike(altered(model), model, kind)
    with pytest.raises(BadInput, match=r"Python 3\.8 bytecode"):
        load_model(altered(model, system="- Python: 3.8.10"), Path("model.zip"))


def test_flipped_bytes_give_one_message(saved):
    content, rng = altered(saved("a2c")[0]), np.random.default_rng(0)
    for at in rng.integers(100, len(content) - 1000, 20):
        with pytest.raises(BadInput, match=r"model\.zip"):
            load_model(content[:at] + bytes(8) + b"damage" + content[at + 14 :], Path("model.zip"))


@pytest.mark.parametrize(
    ("name", "part", "method", "differing"),
    [
        ("ppo", "action_dist", "mode", "actions"),
        ("ppo bits", "action_dist", "mode", "actions"),
        ("sac", "actor.action_dist", "mode", "actions"),
        ("ppo", "action_dist", "proba_distribution", "probabilities"),
        ("ppo box", "action_dist", "proba_distribution", "deviations"),
    ],
)
def test_the_check_catches_behaviour_that_the_classes_do_not_show(name, part, method, differing, saved):
    model = load_model(saved(name)[1].read_bytes(), Path("model.zip"))
    owner = model.policy.actor.action_dist if part.startswith("actor") else model.policy.action_dist
    usual = getattr(owner, method)
    changes = {
        "actions": lambda: 0 * usual(),
        "probabilities": lambda action_logits: usual(1.02 * action_logits),
        "deviations": lambda means, log_std: usual(means, log_std + 0.02),
    }
    model_to_network(model)
    setattr(owner, method, changes[differing])
    with pytest.raises(Unreadable, match=f"its {differing} differ"):
        model_to_network(model)
