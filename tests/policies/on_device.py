"""Every torch runtime on the stand-in device. test_device.py runs this file in a process of its own."""

import os
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from torch import nn

from farm.errors import BadInput, MachineFault
from farm.policies import generators
from farm.policies.probes import probe_observations, rows_of
from farm.policies.runtimes import build_actor
from farm.policies.runtimes import sb3_actors as actors
from farm.policies.sources import capture_policy
from farm.rollout.planner import Planner
from farm.rollout.runner import start
from farm.rollout.settings import Settings
from farm.work import RAW_OUTPUTS, Batch
from tests.in_process import NoHelper
from tests.policies import stand_in_device
from tests.policies.kinds import KINDS, MISBEHAVING, Kind, build

HELPER = NoHelper()


class Planned:
    """A policy as `--device cuda` plans it."""

    def __init__(self, policy, folder, env_args=None, env="Toy", **options):
        settings = Settings(env=f"tests.policies.toys:{env}", env_args=env_args or {}, verify=0, **options)
        given = str(policy) if isinstance(policy, Path) else capture_policy(policy, folder, None)
        [self.spec] = Planner(HELPER, wants_gpu=True).plan([given], settings)
        self.files = {key: Path(file.path) for key, file in self.spec.files(HELPER).items()}

    def on(self, device, make):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("FARM_DEVICE", device)
            return make()

    def rows(self, device="standin", batches=((0, 3),), **options):
        def play():
            runner = start(self.spec.task("", 0, {}, {}).payload, self.files)
            return [runner.run(Batch(*span, **options)) for span in batches]

        parts = self.on(device, play)
        assert not any(rows.failures for rows in parts), parts[0].failures
        return parts

    def returns(self, *arguments):
        return np.concatenate([rows.columns["return"] for rows in self.rows(*arguments)])

    def way(self):
        return self.rows(batches=[(0, 1)])[0].computed_by.partition("/")[2]

    def copies_in_a_step(self, episodes):
        def count():
            actor = build_actor(self.spec.policy, self.files, True)
            slots = np.arange(episodes)
            observations = rows_of(probe_observations(self.spec.policy.observations, 8), slots.tolist())
            stand_in_device.copies.clear()
            actor.act(slots, observations, None, slots, np.ones(episodes, np.int64))
            return dict(stand_in_device.copies)

        return self.on("standin", count)


def sb3(name, folder, **options):
    kind = {**KINDS, **MISBEHAVING}[name]
    build(kind).save(folder / "model.zip")
    return Planned(folder / "model.zip", folder, kind.env_args, **options)


def assert_keeps_the_promise(planned, as_on_cpu=True):
    together = planned.returns()
    assert together.tobytes() == planned.returns("standin", [(2, 3), (1, 2), (0, 1)])[::-1].tobytes()
    if as_on_cpu:
        assert np.allclose(together, planned.returns("cpu"), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "way"),
    [
        ("cnn", "TorchActor"),
        ("recurrent", "TorchActor"),
        ("dict with image", "TorchActor"),
        ("maskable extractor", "TorchActor"),
        ("contrary", "PaddedPredictActor"),
        ("batch centring", "SeededPredictActor"),
    ],
)
def test_sb3_policies(name, way, tmp_path):
    planned = sb3(name, tmp_path, kernel="none", deterministic=True)
    assert planned.way() == way
    assert_keeps_the_promise(planned)


@pytest.mark.parametrize("name", ["noisy", "contrary gsde"])
def test_sb3_policies_that_draw_on_the_device(name, tmp_path):
    planned = sb3(name, tmp_path, stochastic=True)
    assert planned.way() == "SeededPredictActor"
    assert_keeps_the_promise(planned, as_on_cpu=False)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.RNNCell(5, 4)
        self.state = torch.zeros(1, 4)

    def forward(self, observation):
        self.state = self.cell(observation, self.state)
        return self.state


class Centring(nn.Linear):
    def forward(self, observation):
        return super().forward(observation - observation.mean(0) / 2)


class Offset(nn.Linear):
    def forward(self, observation):
        return super().forward(observation + torch.ones(5))


def dense():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 4))


def scripted(folder):
    torch.jit.script(dense()).save(folder / "policy.pt")
    return folder / "policy.pt"


def exported(folder):
    torch.export.save(torch.export.export(dense(), (torch.zeros(1, 5),)), folder / "policy.pt2")
    return folder / "policy.pt2"


@pytest.mark.parametrize(
    ("make", "way"),
    [
        (lambda _: dense(), "PaddedModelActor"),
        (scripted, "PaddedModelActor"),
        (exported, "ModelActor"),
        (lambda _: Recurrent(), "ModelActor"),
        (lambda _: Centring(5, 4), "ModelActor"),
    ],
)
def test_modules(make, way, tmp_path):
    planned = Planned(make(tmp_path), tmp_path, env="Unmasked", kernel="none")
    assert planned.way() == way
    assert_keeps_the_promise(planned)


def test_a_batch_is_copied_once_each_way_however_many_episodes_it_has(tmp_path):
    for planned in (sb3("cnn", tmp_path), Planned(dense(), tmp_path, env="Unmasked", kernel="none")):
        assert planned.copies_in_a_step(1) == planned.copies_in_a_step(8) == {"in": 1, "out": 1}


def test_it_catches_a_tensor_left_on_the_cpu(tmp_path):
    with pytest.raises(BadInput, match=r"does not run on the GPU.*same device"):
        Planned(Offset(5, 4), tmp_path, env="Unmasked", kernel="none").rows()


def test_it_catches_a_recurrent_state_left_on_the_cpu(tmp_path, monkeypatch):
    planned = sb3("recurrent", tmp_path, deterministic=True)
    zeros = torch.zeros
    left_behind = types.SimpleNamespace(**vars(torch) | {"zeros": lambda shape, device=None: zeros(shape)})
    monkeypatch.setattr(actors, "torch", left_behind)
    assert planned.way() != "TorchActor"
    monkeypatch.setattr("farm.policies.models.torch._moved", nn.Module.to)
    with pytest.raises(BadInput, match="same device"):
        Planned(Recurrent(), tmp_path, env="Unmasked", kernel="none").rows()


def test_it_catches_a_generator_left_on_the_cpu(tmp_path, monkeypatch):
    with pytest.raises(RuntimeError, match="device type for generator"):
        torch.randn(2, device="standin", generator=torch.Generator())
    planned = sb3("noisy", tmp_path, stochastic=True)
    monkeypatch.setattr(generators, "torch_generators", lambda: [torch.default_generator])
    with pytest.raises(BadInput, match="answers the same observations differently"):
        planned.rows()


def test_a_fault_while_loading_does_not_choose_a_way_with_other_bits(tmp_path, monkeypatch):
    planned = sb3("recurrent", tmp_path, deterministic=True)

    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 MiB")

    monkeypatch.setattr(actors.TorchActor, "_features", fail)
    with pytest.raises(MachineFault):
        planned.rows()


def test_a_canary_sees_a_difference_that_the_rows_hide(tmp_path, monkeypatch):
    planned = Planned(Recurrent(), tmp_path, env="Unmasked", kernel="none")
    [on_cpu], [alike] = (planned.rows(device, compares_devices=True) for device in ("cpu", "standin"))
    monkeypatch.setattr(stand_in_device, "_ERROR", 2e-7)
    [unlike] = planned.rows(compares_devices=True)
    assert unlike.columns["return"].tobytes() == on_cpu.columns["return"].tobytes()
    assert alike.columns[RAW_OUTPUTS] == on_cpu.columns[RAW_OUTPUTS] != unlike.columns[RAW_OUTPUTS]


def flags():
    return torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.allow_tf32


class Agent:
    def __init__(self, num_envs, num_actions):
        torch.backends.cudnn.benchmark = True
        self.count = num_envs

    def batched_step(self, observations, rewards, dones, infos):
        assert flags() == (True, False)
        assert not torch.backends.cudnn.benchmark
        return torch.zeros(self.count, dtype=torch.int64, device=os.environ["FARM_DEVICE"])


def draw(observation):
    assert os.environ.get("FARM_DEVICE") != "standin" or flags() == (True, False)
    return torch.randn(4, device=os.environ.get("FARM_DEVICE", "cpu")).argmax()


@pytest.mark.parametrize("name", ["Agent", "draw"])
def test_the_user_s_own_code_gets_the_deterministic_settings(name, tmp_path):
    planned = Planned(Path(f"{__name__}:{name}"), tmp_path, env="Unmasked")
    torch.use_deterministic_algorithms(False)
    torch.backends.cudnn.allow_tf32 = True
    whole = [(0, max(3, planned.spec.group))]
    assert planned.returns("standin", whole).tobytes() == planned.returns("standin", whole).tobytes()


def test_the_planner_sends_only_what_gains_to_the_gpu(tmp_path):
    def placement(policy):
        spec = Planned(policy, tmp_path, env="Unmasked").spec
        assert spec.task("", 0, {}, {}).uses_gpu == (spec.placement("cuda").device == "cuda")
        return spec.policy.runtime, spec.placement("cuda").device

    assert placement(dense()) == ("lowered", "cpu")
    assert placement(Recurrent()) == ("module", "cuda")
    wide = nn.Sequential(nn.Linear(5, 1100), nn.Tanh(), nn.Linear(1100, 1000), nn.Tanh(), nn.Linear(1000, 4))
    assert placement(wide) == ("module", "cuda")
    build(Kind(PPO, arguments={"net_arch": {"pi": [1100, 1000], "vf": []}, "ortho_init": False})).save(
        tmp_path / "wide"
    )
    assert placement(tmp_path / "wide.zip") == ("torch", "cuda")


def test_onnxruntime_without_cuda_stays_on_the_cpu_and_says_why(tmp_path):
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("this onnxruntime has CUDA")
    text = """<ir_version: 8, opset_import: ["": 17]>
    policy (float[N, 5] x) => (float[N, 4] y)
    <float[5, 1] w = {1, 0, 2, -1, 3}, float[1, 4] v = {1, -2, 0, 3}> {
        h = MatMul(x, w)
        y = MatMul(h, v)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "policy.onnx")
    planned = Planned(tmp_path / "policy.onnx", tmp_path, env="Unmasked", kernel="none")
    assert planned.spec.placement("cuda") == (
        "cpu",
        "this onnxruntime has no CUDA, which onnxruntime-gpu has",
    )
    assert planned.returns().tobytes() == planned.returns("cpu").tobytes()
