"""Files and modules of other libraries give the rows of a plain loop on their own runtime."""

import shutil
import textwrap

import numpy as np
import pytest
import torch
from scipy import stats
from torch import distributions, nn

from farm.errors import BadInput
from farm.policies.checkpoints import find_policies
from farm.seeds import episode_seeds
from tests.conftest import ROOT
from tests.policies import networks
from tests.policies.kinds import KINDS, build, plain_episode
from tests.policies.networks import Wrapped, export, mlp
from tests.policies.plain import plain_returns
from tests.policies.toys import Toy, Unmasked

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
BOX = Unmasked(actions="box").action_space
BOTH = pytest.mark.parametrize("kernel", ["all", "none"])
STATE = (torch.zeros(1, 5), torch.zeros(2, 1, 8), torch.zeros(2, 1, 8))


@pytest.fixture
def check(plan, returns_of):
    """Plans and plays a policy, and holds it to `begin`'s plain loop."""

    def check(policy, begin, kernel="all", on_kernel=None, episodes=12, **options):
        [spec] = plan(policy, kernel=kernel, **options)
        assert (spec.policy.runtime == "lowered") == (kernel == "all" if on_kernel is None else on_kernel), (
            spec.policy
        )
        toy = {key: options[key] for key in ("observations", "actions") if key in options}
        with torch.no_grad():
            expected = plain_returns(Unmasked(**toy), begin, episodes)
        assert returns_of(spec, episodes) == pytest.approx(expected, rel=1e-4, abs=1e-4)
        assert len(set(expected)) > episodes // 2
        return spec

    return check


def batch(observation):
    return torch.as_tensor(observation, dtype=torch.float32)[None]


def greedy(network):
    return lambda: lambda seen: int(network(batch(seen)).argmax())


def clipped(make):
    def begin():
        network = make()
        return lambda seen: network(batch(seen))[0].numpy().clip(BOX.low, BOX.high)

    return begin


@BOTH
@pytest.mark.parametrize("kind", [11, "script", "trace", "export", "pickle", "live"])
def test_one_network_in_each_format(kind, kernel, check, tmp_path):
    policy = mlp() if kind == "live" else export(kind, mlp(), tmp_path / "no_suffix")
    assert "as logits" in check(policy, greedy(mlp()), kernel).policy.reading


def test_torchs_newer_exporter_and_its_external_weights(check, plan, tmp_path):
    pytest.importorskip("onnxscript")
    network = nn.Sequential(nn.Linear(5, 300), nn.LayerNorm(300), nn.GELU(), nn.Linear(300, 4)).eval()
    path = export(18, network, tmp_path / "policy.onnx", dynamo=True, verbose=False)
    assert list(check(path, greedy(network)).policy.attachments) == ["policy.onnx.data"]
    (tmp_path / "policy.onnx.data").unlink()
    with pytest.raises(BadInput, match=r"policy\.onnx\.data, which is not in its folder"):
        plan(path)


@BOTH
@pytest.mark.parametrize("kind", [17, "export"])
def test_a_batch_fixed_at_another_size(kind, kernel, check, tmp_path):
    check(export(kind, mlp(), tmp_path / "policy", torch.zeros(3, 5)), greedy(mlp()), kernel)


def played(module):
    """As training leaves it."""
    with torch.no_grad():
        module(torch.ones(1, 5))
    return module


RECURRENT = {
    "onnx": lambda path: export(
        14,
        networks.Explicit(),
        path,
        *STATE,
        input_names=["obs", "h_in", "c_in"],
        output_names=["a", "h_out", "c_out"],
    ),
    "onnx unnamed": lambda path: export(18, networks.Explicit(), path, *STATE),
    "script with arguments": lambda path: export("script", networks.Explicit(), path),
    "script with buffers": lambda path: export("script", played(networks.InBuffers()), path),
    "export with buffers": lambda path: export("export", networks.InBuffers(), path),
    "attribute": lambda path: networks.InAttribute(),
    "optional argument": lambda path: networks.Optional(),
}


@BOTH
@pytest.mark.parametrize("name", RECURRENT)
def test_a_state_lasts_for_one_episode(name, kernel, check, tmp_path):
    spec = check(
        RECURRENT[name](tmp_path / "policy"),
        clipped(networks.InAttribute),
        kernel,
        actions="box",
        episodes=36,
    )
    assert not spec.warnings


@BOTH
def test_a_gru_in_onnx(kernel, check, tmp_path):
    path = export(17, networks.ExplicitGru(), tmp_path / "policy", *STATE[:2], input_names=["obs", "hidden"])
    session = onnxruntime.InferenceSession(path)

    def begin():
        feeds = {"hidden": np.zeros((2, 1, 8), "f")}

        def act(seen):
            action, feeds["hidden"] = session.run(None, {**feeds, "obs": seen[None]})
            return action[0].clip(BOX.low, BOX.high)

        return act

    check(path, begin, kernel, actions="box")


@pytest.mark.parametrize("kind", ["script", "pickle"])
def test_a_state_that_is_no_tensor_stays_in_torch_and_in_its_episode(kind, check, tmp_path):
    path = export(kind, networks.Clock(), tmp_path / "policy")
    spec = check(path, clipped(networks.Clock), on_kernel=False, actions="box", episodes=36)
    assert "time changes" in spec.policy.why_not_kernel


@pytest.mark.parametrize("engine", ["auto", "compiled"])
def test_native_loops_keep_a_state_with_its_episode_behind_a_convolution(engine, plan, returns_of):
    recurrent = networks.InAttribute()
    module = nn.Sequential(nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 1, 2, padding=1), nn.Flatten(), recurrent)
    for name, values in module.state_dict().items():
        values *= 0 if "bias" in name else 8
    fused, stepped = (plan(module, env="CartPole-v1", engine=engine)[0] for engine in (engine, "gymnasium"))
    assert fused.fused and not stepped.fused
    returns = returns_of(fused, 150)
    assert returns.tolist() == returns_of(stepped, 150).tolist() and len(set(returns)) > 4


@BOTH
def test_integer_outputs_are_the_action_whatever_the_masks(kernel, check, tmp_path):
    path = export(17, Wrapped(mlp(), lambda f, x: f(x).argmax(1)), tmp_path / "policy")
    assert not check(path, greedy(mlp()), kernel, masks=True).policy.uses_masks


@BOTH
@pytest.mark.parametrize("after", [nn.Identity(), nn.Softmax(-1)], ids=["logits", "probabilities"])
def test_scores_are_masked_and_sampled(after, kernel, plan, returns_of, actor_of, tmp_path):
    env, network = Toy(), mlp(5, 4, after)
    network[2].weight.data *= 3
    path = export(17, network, tmp_path / "policy")
    with torch.no_grad():
        best = lambda seen: np.where(env.action_masks(), network(batch(seen))[0], -np.inf).argmax()  # noqa: E731
        assert returns_of(*plan(path, masks=True, kernel=kernel)) == pytest.approx(
            plain_returns(env, lambda: best)
        )
        chances = network[:3](torch.ones(5)).double().softmax(0).numpy()
    [spec] = plan(path, kernel=kernel, stochastic=True)
    rows = np.arange(2000)
    actions = actor_of(spec.policy, False).act(rows, np.ones((2000, 5), "f"), None, rows, 0 * rows)
    assert stats.chisquare(np.bincount(actions), 2000 * chances).pvalue > 1e-3


@BOTH
def test_several_outputs_need_a_name_unless_only_one_can_be_the_action(kernel, check, plan, tmp_path):
    module = Wrapped(mlp(5, 2), lambda f, x: (-f(x), f(x), f(x).sum(1)))
    expected = clipped(lambda: mlp(5, 2))
    path = export(17, module, tmp_path / "a", input_names=["obs"], output_names=["left", "right", "sum"])
    with pytest.raises(BadInput, match=r"obs \(1, 5\).*left \(1, 2\), right \(1, 2\).*--policy-output"):
        plan(path, actions="box")
    check(path, expected, kernel, actions="box", policy_output="right")
    path = export(17, module, tmp_path / "b", output_names=["log_std", "actions", "values"])
    check(path, expected, kernel, actions="box")
    with pytest.raises(BadInput, match="no distribution"):
        plan(path, actions="box", stochastic=True)


def test_a_graph_that_draws_is_seeded_from_the_episode(check, plan, returns_of, tmp_path):
    module = Wrapped(mlp(5, 2), lambda f, x: (f(x) + torch.randn_like(f(x)), f(x)))
    path = export(17, module, tmp_path / "policy", output_names=["actions", "deterministic_actions"])
    [sampled] = plan(path, actions="box", stochastic=True)
    assert (sampled.policy.output, sampled.policy.runtime) == ("actions", "onnxruntime")
    greedy_returns = returns_of(check(path, clipped(lambda: mlp(5, 2)), actions="box"))
    assert (returns_of(sampled) != greedy_returns).all()
    assert (returns_of(*plan(module, actions="box", policy_output="0")) != greedy_returns).all()


class Keyed(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = mlp(6)
        self.convolution = nn.Conv2d(1, 3, 30, 7)

    def forward(self, obs):
        image = self.convolution(obs["image"].permute(0, 3, 1, 2) / 255 - 0.5).flatten(1)
        return self.network(torch.cat([image * 3, obs["vector"]], 1))


@BOTH
@pytest.mark.parametrize("kind", [17, "export", "pickle"])
def test_dict_observations_with_an_image(kind, kernel, check, tmp_path):
    module, example = Keyed(), {"image": torch.zeros(1, 36, 36, 1), "vector": torch.zeros(1, 3)}
    examples = (example, {}) if kind == 17 else (example,)
    path = export(kind, module, tmp_path / "policy", *examples, input_names=["image", "vector"])
    act = lambda seen: int(module({key: batch(part) for key, part in seen.items()}).argmax())  # noqa: E731
    check(path, lambda: act, kernel, observations="dict_with_image")


@BOTH
def test_an_image_goes_channels_first_if_the_network_takes_it_so(kernel, check):
    module = nn.Sequential(nn.Conv2d(1, 2, (30, 36), 3), nn.Flatten(), nn.LayerNorm(6), mlp(6))
    check(
        module, lambda: lambda seen: greedy(module)()(seen.transpose(2, 0, 1)), kernel, observations="image"
    )


def test_a_discrete_observation_is_one_hot_or_an_index_as_the_network_takes_it(check):
    table = nn.Embedding(7, 4)
    act = lambda seen: int(table.weight[seen].argmax())  # noqa: E731
    check(table, lambda: act, on_kernel=False, observations="discrete")
    check(Wrapped(table, lambda f, x: x @ f.weight), lambda: act, observations="discrete")


def test_modules_that_take_arrays_or_return_distributions(check):
    check(Wrapped(mlp(), lambda f, x: f(torch.from_numpy(x)).argmax()), greedy(mlp()), on_kernel=False)
    check(Wrapped(mlp(), lambda f, x: distributions.Categorical(f(x).softmax(1))), greedy(mlp()))

    def squashed(network, x):
        normal = distributions.Normal(network(x), 0.3)
        return distributions.TransformedDistribution(normal, distributions.TanhTransform())

    check(Wrapped(mlp(5, 2), squashed), clipped(lambda: mlp(5, 2, nn.Tanh())), actions="box")


def test_a_module_that_was_written_for_one_observation_gets_no_batch(check):
    check(mlp(5, 4, nn.Softmax(0)), greedy(mlp()))


class Peak(nn.Module):
    """Its state stays as it is for small observations."""

    def __init__(self):
        super().__init__()
        self.network = mlp(5, 2)
        self.register_buffer("peak", torch.full((1,), 2.999))

    def forward(self, obs):
        self.peak = torch.maximum(self.peak, obs.max())
        return self.network(obs) * self.peak


def test_a_state_that_seldom_changes_is_not_taken_for_a_constant(check):
    assert "peak" in check(Peak(), clipped(Peak), on_kernel=False, actions="box").policy.why_not_kernel


def load_sb3(path):
    return KINDS["ppo"].algorithm.load(path)


def test_a_loader_may_return_an_sb3_model(saved, check):
    model, path = saved("ppo")
    act = lambda seen: model.predict(seen, deterministic=True)[0]  # noqa: E731
    assert check(path, lambda: act, loader="tests.policies.test_formats:load_sb3").policy.algorithm == "PPO"


def test_an_output_that_looks_unscaled_gets_a_warning(plan):
    [spec] = plan(mlp(3, 1, nn.Tanh()), env="Pendulum-v1", kernel="none")
    assert not spec.warnings
    network = mlp(3, 1, nn.Tanh())
    network[2].weight.data *= 20
    assert "between -1 and 1" in plan(network, env="Pendulum-v1")[0].warnings[0]


@pytest.mark.parametrize(
    "name", ["ppo", "maskable", "sac", "td3", "dqn", "qrdqn", "ars", "recurrent", "pickled"]
)
def test_a_file_of_policy_save(name, plan, returns_of, tmp_path):
    kind = KINDS.get(name, KINDS["ppo"])
    model = build(kind)
    if name == "pickled":
        model.policy.optimizer = model.policy.lr_schedule = None
        torch.save(model.policy, tmp_path / "policy.zip")
    else:
        model.policy.save(tmp_path / "policy.zip")
    [spec] = plan(tmp_path, masks=True, **kind.env_args)
    expected = [plain_episode(model, Toy(**kind.env_args), seed)[0] for seed in episode_seeds(0, 0, 6)]
    assert returns_of(spec, 6) == pytest.approx(expected, rel=1e-4)


def test_cleanrl_files(check, plan, tmp_path):
    def classic(outputs):
        layers = nn.Linear(5, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, outputs)
        return nn.ModuleDict({"network": nn.Sequential(*layers)})

    def saved(content, name):
        torch.save(content, tmp_path / name)
        return tmp_path / name

    torch.manual_seed(0)
    dqn, c51, atoms = classic(4), classic(4 * 11), torch.linspace(-5, 5, 11)
    check(saved(dqn.state_dict(), "renamed.pt"), greedy(dqn.network))
    with pytest.raises(BadInput, match="no distribution"):
        plan(tmp_path / "renamed.pt", stochastic=True)
    content = {"model_weights": {"atoms": atoms, **c51.state_dict()}, "args": {"n_atoms": 11}}
    check(
        saved(content, "c51.cleanrl_model"), greedy(lambda x: c51.network(x).view(4, 11).softmax(1) @ atoms)
    )

    actor = nn.ModuleDict({"fc1": nn.Linear(5, 256), "fc2": nn.Linear(256, 256), "fc_mu": nn.Linear(256, 2)})
    scaling = {"action_scale": torch.tensor([2, 1.5]), "action_bias": torch.tensor([0, 1.5])}
    act = lambda x: actor.fc_mu(actor.fc2(actor.fc1(x).relu()).relu()).tanh() * scaling["action_scale"]  # noqa: E731
    path = saved((scaling | actor.state_dict(), {}, {}), "td3.cleanrl_model")
    check(path, clipped(lambda: lambda x: act(x) + scaling["action_bias"]), actions="box")

    mean = nn.Sequential(nn.Linear(5, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 2))
    weights = nn.ModuleDict({"critic": mlp(), "actor_mean": mean}).state_dict() | {
        "actor_logstd": torch.zeros(1, 2)
    }
    spec = check(saved(weights, "ppo.cleanrl_model"), clipped(lambda: mean), actions="box")
    assert spec.policy.approximate and spec.policy.samples and "cannot be right" in spec.warnings[0]


def test_a_bare_state_dict_gets_a_loader_that_works_once_filled_in(check, plan, tmp_path, monkeypatch):
    weights = nn.ModuleDict({"actor": mlp(), "critic": mlp(5, 1)}).state_dict()
    torch.save({"iter": 3, "model_state_dict": weights}, path := tmp_path / "model_3.pt")
    with pytest.raises(BadInput, match="--loader loaders:load") as refusal:
        plan(path)
    template = str(refusal.value).partition("\n\n")[2]
    (tmp_path / "filled_in.py").write_text(textwrap.dedent(template).replace("...", "nn.ELU"))
    monkeypatch.syspath_prepend(tmp_path)
    for given in (path, tmp_path):
        assert "filled_in.py" in check(given, greedy(mlp()), loader="filled_in:load").policy.code


def load_folder(path):
    table = np.load(f"{path}/policy/table.npy")
    return lambda seen: int((table @ seen).argmax())


def test_a_loader_gets_a_checkpoint_that_is_a_folder_even_where_the_original_is_gone(
    plan, returns_of, tmp_path
):
    folder = tmp_path / "checkpoint_000007"
    (folder / "policy").mkdir(parents=True)
    (folder / "rllib_checkpoint.json").write_text("{}")
    np.save(folder / "policy" / "table.npy", np.eye(4, 5))
    [spec] = plan(tmp_path, loader="tests.policies.test_formats:load_folder")
    expected = plain_returns(Unmasked(), lambda: load_folder(folder))
    assert (spec.name, spec.policy.training_steps) == ("checkpoint_000007", 7)
    assert returns_of(spec, after_planning=lambda: shutil.rmtree(folder)).tolist() == expected.tolist()


def with_operator(path):
    model = onnx.load(export(17, mlp(), path))
    model.graph.node[1].op_type = "Frobnicate"
    onnx.save(model, path)


def cut(kind):
    return lambda path: path.write_bytes(export(kind, mlp(), path).read_bytes()[:-200])


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.onnx", cut(17), "not a whole ONNX file. Copy it again"),
        ("a.onnx", lambda path: path.touch(), "not a whole ONNX file"),
        (
            "a.onnx",
            lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"),
            "git lfs pull",
        ),
        ("a.pt", cut("script"), "not a whole torch file"),
        ("a.onnx", with_operator, "does not know the operator Frobnicate. Export"),
        (
            "a.onnx",
            lambda path: export(17, mlp(15), path, torch.zeros(1, 15)),
            r"\(1, 15\).*Box\(5,\).*--frame-stack 3",
        ),
        ("a.pt", lambda path: export("script", mlp(7), path), r"Box\(5,\).*1x5 and 7x16.*Check --env"),
        ("a.onnx", lambda path: export(17, mlp(5, 3), path), r"No output is an action of Discrete\(4\)"),
        ("a.msgpack", lambda path: path.write_bytes(b"\x81\xa1a\x01"), "--loader module:function"),
    ],
)
def test_a_file_that_cannot_play_gets_one_line_with_the_next_step(name, write, message, plan, tmp_path):
    write(tmp_path / name)
    with pytest.raises(BadInput, match=message) as refusal:
        plan(tmp_path / name)
    assert "\n" not in str(refusal.value)


def test_a_folder_is_ordered_by_the_steps_in_its_names(tmp_path):
    export(17, mlp(), tmp_path / "model_900.onnx")
    for name in ("model_10000.onnx", "model_1000.onnx"):
        shutil.copy(tmp_path / "model_900.onnx", tmp_path / name)
    torch.save(mlp().state_dict(), tmp_path / "model_900.pt")
    assert [each.training_steps for each in find_policies([tmp_path])] == [900, 1000, 10000]
    assert [each.name for each in find_policies([tmp_path], "final")] == ["model_10000"]
    export(17, mlp(), tmp_path / "policy.onnx")
    export("script", mlp(), tmp_path / "policy.pt")
    assert [each.name for each in find_policies([tmp_path])] == ["policy.onnx", "policy.pt"]


def load_ppo_pytorch(path):
    weights = torch.load(path, map_location="cpu")
    sizes = [weights[f"actor.{index}.weight"].shape[::-1] for index in (0, 2, 4)]
    actor = nn.Sequential(
        nn.Linear(*sizes[0]), nn.Tanh(), nn.Linear(*sizes[1]), nn.Tanh(), nn.Linear(*sizes[2])
    )
    actor.load_state_dict(
        {key.removeprefix("actor."): each for key, each in weights.items() if "actor" in key}
    )
    return actor


def test_published_weights_get_their_published_score(plan, returns_of):
    path = ROOT.parent / "shared" / "policies" / "ppo-pytorch" / "CartPole-v1.pth"
    if not path.exists():
        pytest.skip("../shared/policies is not here")
    with pytest.raises(BadInput, match=r"nn.Linear\(4, 64\), activation\(\)"):
        plan(path, env="CartPole-v1")
    [spec] = plan(path, env="CartPole-v1", loader="tests.policies.test_formats:load_ppo_pytorch")
    assert spec.fused and returns_of(spec, 100).mean() == 500


def test_each_runtime_plays_on_workers_as_it_does_here(evaluate, plan, returns_of, tmp_path):
    policies = [
        str(export(17, networks.Explicit(), tmp_path / "a.onnx", *STATE)),
        torch.jit.script(networks.InBuffers()),
        lambda seen: seen[:2] * np.random.random(),
    ]
    options = {
        "env": "tests.policies.toys:Unmasked",
        "env_args": {"actions": "box"},
        "engine": "gymnasium",
        "kernel": "none",
    }
    result = evaluate(policies, episodes=40, verify=0, **options)
    for policy, found in zip(policies, result, strict=True):
        assert found.returns.tolist() == returns_of(*plan(policy, **options)).tolist()
