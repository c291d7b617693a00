"""The compiled back end gives the rows of `--engine gymnasium`, byte for byte."""

import collections
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace

from farm.compiler.flow import TooSlow
from farm.compiler.program import Program
from farm.envs.backends.compiled import family
from farm.envs.spec import EnvSpec
from farm.errors import BadInput
from farm.inputs.wrappers import WrapperSpec
from farm.kernels.network import Head, Layer, Network, ObservationNormalizer, encode_scalings
from farm.rollout.runner import close_slots, open_runner
from farm.work import Batch
from tests import in_process
from tests.compiler.playing import compare_with_python, content, play, spec_for

OWN = "tests.compiler.environments:"
LONG = pytest.mark.skipif(not os.environ.get("FARM_LONG_TESTS"), reason="set FARM_LONG_TESTS=1")
LINEAR = [WrapperSpec("mo_gymnasium.wrappers:LinearReward")]


@pytest.fixture(autouse=True)
def _strict(monkeypatch):
    monkeypatch.setenv("FARM_DEBUG_COMPILER", "1")
    yield
    close_slots()


def with_network(spec, folder, frames=1, normalised=()):
    """The spec with a small random network that samples, and its files."""
    generator, actions = np.random.default_rng(0), spec.info.actions
    taken = spec.info.observations.stacked(frames)
    sizes = [(8, taken.width), (actions.width, 8)]
    layers = [
        Layer(generator.normal(0, 0.3, size).astype("f"), np.zeros(size[0], "f"), "tanh") for size in sizes
    ]
    is_box = actions.kind == "Box"
    head = Head("gaussian" if is_box else "categorical", actions, np.ones(actions.width * is_box, "f"))
    files = {"network": folder / "network", "scalings": folder / "scalings"}
    Network(taken, tuple(layers), head).save(files["network"])
    parts = spec.info.observations.parts or {"": spec.info.observations}
    scalings = {
        key: ObservationNormalizer(generator.random(parts[key].shape), np.full(parts[key].shape, 0.7), 2.0)
        for key in normalised
    }
    files["scalings"].write_bytes(encode_scalings(scalings))
    policy = replace(spec.policy, runtime="lowered", observations=taken)
    return replace(spec, policy=policy, frame_stack=frames), files


@pytest.mark.parametrize(
    ("name", "network", "fields"),
    [
        ("Dungeon", {"normalised": ["far"]}, {"metrics": ["seen"], "slices": ["cause", "start"]}),
        pytest.param("Trading", {}, {"metrics": ["sharpe", "sum:trades"], "slices": ["side"]}, marks=LONG),
        ("MaskedQueues", {}, {"masks": True, "metrics": ["served_1"]}),
        ("Robot", {"frames": 3, "normalised": [""]}, {"max_steps": 40}),
        pytest.param("Cards", None, {"slices": ["suit"]}, marks=LONG),
        pytest.param("wrapped_cartpole", None, {"metrics": ["episode.r"]}, marks=LONG),
        pytest.param("wrapped_pendulum", None, {}, marks=LONG),
        pytest.param("flat_dungeon", None, {}, marks=LONG),
        ("monitored_shop", None, {"metrics": ["episode.sold", "sum:rate"]}),
    ],
)
def test_environments_in_users_styles_compile_whole(name, network, fields, tmp_path):
    spec, files = spec_for(OWN + name, **fields), {}
    if network is not None:
        spec, files = with_network(spec, tmp_path, **network)
    assert compare_with_python(spec, 60, files) == (0, "")


@pytest.mark.parametrize(
    ("package", "env"),
    [
        ("gymnasium", EnvSpec(id="FrozenLake8x8-v1")),
        pytest.param("gymnasium", EnvSpec(id=OWN + "Tiles", seed_globals=True), marks=LONG),
        ("mo_gymnasium", EnvSpec(id="water-reservoir-v0", wrappers=LINEAR, monitored=False)),
        ("minatar", EnvSpec(id="minatar.gym:BaseEnv", arguments={"game": "breakout"}, fresh=True)),
    ],
)
def test_other_authors_environments_compile_whole(package, env):
    pytest.importorskip(package)
    assert compare_with_python(spec_for(env), 60) == (0, "")


def test_episodes_that_bail_out_get_pythons_rows_and_failures():
    spec = spec_for(OWN + "Flaky", metrics=["sum:cost"])
    share, reason = compare_with_python(spec, 400)
    assert 0.05 < share < 0.3 and reason.startswith("tests/compiler/environments.py, line ")
    assert len(set(play(spec, 400).failures.values())) == 2


def lean(observation):
    return int(observation[0] > 0.5)


def first_allowed(observation, action_masks):
    return int(np.argmax(action_masks))


@pytest.mark.parametrize(
    ("policy", "env", "metric"),
    [("lean", "Flaky", "sum:cost"), ("first_allowed", "MaskedQueues", "served_0")],
)
def test_a_policy_in_python_steps_the_compiled_environment(policy, env, metric):
    ours, theirs = (
        in_process.play(f"{__name__}:{policy}", OWN + env, 300, engine=engine, metrics=[metric])
        for engine in ("compiled", "gymnasium")
    )
    assert content(ours) == content(theirs)
    assert "compiled environment" in ours.spec.path
    assert any("fell back to Python" in warning for warning in ours.warnings) <= (env == "Flaky")


def test_one_compilation_serves_conditions_that_differ_only_in_numbers(monkeypatch):
    compilations, compile_anew = [], Program.__init__
    monkeypatch.setattr(Program, "__init__", lambda *given: compilations.append(compile_anew(*given)))
    for step in range(1, 6):
        conditions = {"attr.g": 3.0 * step, "obs-noise": 0.1 * step, "action-noise": 0.2, "obs-delay": step}
        spec = spec_for(EnvSpec(id="Pendulum-v1", conditions=conditions), max_steps=20)
        assert compare_with_python(spec, 4) == (0, "")
    assert len(compilations) == 2


@pytest.mark.parametrize(
    ("episodes", "last_way"), [(50, "gymnasium/KernelActor"), (5000, "compiling/CompiledLoop")]
)
def test_auto_starts_in_python_and_compiles_only_if_that_will_pay(episodes, last_way, monkeypatch):
    clock = SimpleNamespace(now=time.process_time())
    monkeypatch.setattr(family, "time", SimpleNamespace(process_time=lambda: clock.now))
    monkeypatch.setattr(family, "_FAMILIES", collections.defaultdict(family.Family))
    spec = spec_for("CliffWalking-v1", max_steps=30, progress=(0, episodes))
    runner, batches = open_runner(replace(spec, backends=["compiling", "gymnasium"]), 0, {}), []
    for low in range(0, 50, 10):
        clock.now += 0.5
        batches.append(runner.run(Batch(low, low + 10)))
    assert (batches[0].computed_by, batches[-1].computed_by) == ("gymnasium/KernelActor", last_way)
    assert content(batches[-1]) == content(
        open_runner(replace(spec, backends=["gymnasium"]), 0, {}).run(Batch(40, 50))
    )


def test_auto_gives_up_a_compilation_that_would_outlast_its_gain():
    with pytest.raises(TooSlow):
        Program({"entry": lambda lane: sum(lane * each for each in range(3))}, pass_seconds=-1)


def test_planning_under_auto_imports_no_compiler():
    code = "import sys, farm.rollout.runner as r; r.BACKENDS['compiling']\n"
    code += "assert 'farm.compiler' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_refusal_names_the_file_the_line_and_the_construct(tmp_path, monkeypatch):
    source = "import numpy as np\nfrom tests.compiler.environments import Flaky\n\nclass Fourier(Flaky):\n"
    source += "    def step(self, action):\n"
    source += "        return [abs(np.fft.fft([action, 1])[0])], 0.0, True, False, {}\n"
    (tmp_path / "fourier.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(BadInput, match=r"does not compile: fourier.py, line 6: numpy.fft.fft"):
        in_process.play("random", "fourier:Fourier", engine="compiled")
    with pytest.raises(BadInput, match="since it is timed by --episode-timeout"):
        in_process.play("random", "fourier:Fourier", engine="compiled", episode_timeout=5)


def test_the_proof_before_keeps_wrong_code_from_playing():
    share, reason = compare_with_python(spec_for("tests.compiler.twisted:AlwaysWrong"), 10)
    assert share == 1 and "gave another reward than Python did" in reason


def test_the_proof_after_drops_wrong_rows_and_finishes_in_python(evaluate):
    result = evaluate("random", "tests.compiler.twisted:SeldomWrong", episodes=3000, engine="compiled")
    assert result.returns.max() == 1000 and 999 not in result.returns
    assert "all rows of farm's compiled back end were dropped" in " ".join(result.warnings)
    assert result.compiled == ""


def test_a_difference_in_a_workers_own_check_is_a_warning_and_leaves_pythons_rows(evaluate):
    result = evaluate("random", "tests.compiler.twisted:WrongInWorkers", episodes=100, engine="compiled")
    assert set(result.returns) == {1000}
    assert "gave another reward than Python did" in " ".join(result.warnings)
