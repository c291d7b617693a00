import random

import gymnasium as gym
import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farm.errors import BadInput
from farm.inputs.references import import_module, resolve_reference
from farm.inputs.wrappers import WrapperSpec
from farm.policies.artifact import TrainingConfig
from farm.policies.zoo.config import Code, parse_expression, read_run
from tests.policies.folders import write_settings

ATARI = "stable_baselines3.common.atari_wrappers.AtariWrapper"


@pytest.fixture
def read(tmp_path):
    return lambda *arguments, **config: read_run(write_settings(tmp_path, *arguments, **config))


def test_an_atari_agent(read):
    assert read(
        "PongNoFrameskip-v4", env_wrapper=[{ATARI: {"noop_max": 5}}], frame_stack=4
    ).training == TrainingConfig(
        env_id="PongNoFrameskip-v4",
        imports=["ale_py"],
        wrappers=[WrapperSpec("stable_baselines3.common.atari_wrappers:AtariWrapper", {"noop_max": 5})],
        frame_stack=4,
        deterministic=False,
    )


def test_minigrid_is_sampled_and_its_package_has_a_new_name(read):
    training = read("MiniGrid-DoorKey-5x5-v0", {"gym_packages": ["gym_minigrid"]}).training
    assert (training.imports, training.deterministic) == (["minigrid"], False)


@pytest.mark.parametrize(
    ("written", "shape"),
    [
        ("utils.wrappers.TimeFeatureWrapper", (5,)),
        ("rl_zoo3.wrappers.MaskVelocityWrapper", (4,)),
        (
            [{"gym.wrappers.frame_stack.FrameStack": {"num_stack": 3}}, "gym.wrappers.FlattenObservation"],
            (12,),
        ),
        (gym.wrappers.TimeAwareObservation, (5,)),
    ],
)
def test_old_wrapper_names_give_working_wrappers(read, written, shape):
    env = gym.make("CartPole-v1")
    for wrapper in read(env_wrapper=written).training.wrappers:
        env = resolve_reference(wrapper.reference)(env, **wrapper.arguments)
    assert env.reset(seed=0)[0].shape == shape


def test_skipped_frames_and_history_need_no_zoo(read):
    written = [{"rl_zoo3.wrappers.FrameSkip": {"skip": 2}}, {"utils.wrappers.HistoryWrapper": {"horizon": 3}}]
    env, plain = (gym.make("Pendulum-v1", max_episode_steps=3) for _ in range(2))
    for wrapper in read(env_wrapper=written).training.wrappers:
        env = resolve_reference(wrapper.reference)(env, **wrapper.arguments)
    start, actions = plain.reset(seed=0)[0], np.float32([[1], [1], [-2]])
    observations, rewards, *_ = zip(*map(plain.step, actions), strict=True)
    for _ in range(2):
        assert env.reset(seed=0)[0].tolist() == [*[0] * 6, *start, 0, 0, 0]
        assert env.step(actions[0])[1] == rewards[0] + rewards[1]
        seen, reward, _, truncated, _ = env.step(actions[2])
        assert seen.tolist() == [*start, *observations[1], *observations[2], 0, 1, -2]
        assert (reward, truncated) == (rewards[2], True)


@pytest.mark.parametrize("shape", [6, (6, 6)])
def test_images_are_resized_whichever_way_the_shape_was_written(read, shape):
    from tests.policies.toys import Toy

    pytest.importorskip("cv2")
    [wrapper] = read(env_wrapper={"gym.wrappers.ResizeObservation": {"shape": shape}}).training.wrappers
    env = resolve_reference(wrapper.reference)(Toy("image"), **wrapper.arguments)
    assert env.observation_space.shape == (6, 6, 1)


def test_the_environments_of_the_recurrent_agents_exist(read):
    training = read("PendulumNoVel-v1", {"algo": "ppo_lstm"}).training
    for module in training.imports:
        import_module(module)
    hidden, whole = (gym.make(name).reset(seed=1)[0] for name in (training.env_id, "Pendulum-v1"))
    np.testing.assert_array_equal(hidden, whole * [1, 1, 0])


def test_env_kwargs_of_the_command_line_replace_those_of_the_config(read):
    assert read(env_kwargs={"a": 1, "b": (2, 3)}).training.env_args == {"a": 1, "b": [2, 3]}
    assert read(env_kwargs="dict(g=-9.8, render_mode='human')").training.env_args == {"g": -9.8}
    assert read(env_kwargs={"a": 1}, args={"env_kwargs": {"c": 1e-5}}).training.env_args == {"c": 1e-5}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (True, True),
        (False, None),
        ("dict(norm_obs=False, norm_reward=True)", False),
        ("{'norm_obs': False}", False),
        ({"norm_obs": False}, False),
        ("dict(norm_reward=False, clip_obs=np.inf)", True),
    ],
)
def test_normalize_in_all_its_forms(read, value, expected):
    assert read(normalize=value).normalizes_observations is expected


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"env_wrapper": "absent_package.wrappers.Thing"}, "package 'absent_package'"),
        ({"env_wrapper": [{ATARI: None, "noop_max": 3}]}, "indentation"),
        ({"env_wrapper": "Thing"}, "names no wrapper"),
        ({"env_wrappers": ATARI}, "Did you mean 'env_wrapper'"),
        ({"env_kwargs": "dict(g=2 * np.pi)"}, r"2 \* np\.pi"),
        ({"env_kwargs": {"limit": float("inf")}}, "finite"),
        ({"env_kwargs": {"start": np.zeros(2)}}, "python/object"),
        ({"normalize": "dict(norm_obs=flag)"}, "true, false"),
        ({"vec_env_wrapper": "stable_baselines3.common.vec_env.VecNormalize"}, "blank statistics"),
        ({"frame_stack": "four"}, "whole number"),
    ],
)
def test_what_cannot_be_honoured_is_refused(read, config, message):
    with pytest.raises(BadInput, match=message):
        read(**config)


def test_code_in_the_settings_never_runs(read, tmp_path):
    mark = tmp_path / "ran"
    with pytest.raises(BadInput):
        read(normalize=f"open({str(mark)!r}, 'w')")
    (tmp_path / "config.yml").write_text(f"callback: !!python/object/apply:os.mkdir [{mark}]\n")
    assert read_run(tmp_path).training.env_id == "CartPole-v1"
    assert not mark.exists()


def test_settings_without_their_config_are_refused(tmp_path):
    (write_settings(tmp_path) / "config.yml").unlink()
    with pytest.raises(BadInput, match=r"config\.yml is missing"):
        read_run(tmp_path)


literals = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(literals)
def test_any_literal_is_read_back(value):
    assert parse_expression(f" dict(key={value!r})") == {"key": value}


@pytest.mark.parametrize(
    "text",
    ["[" * 9000, "-" * 9000 + "1", "1+" * 4000 + "1", "9" * 9000, "\0", "x" * 10**6, "9**9**9"],
    ids=len,
)
def test_extreme_expressions_are_left_unread(text):
    assert isinstance(parse_expression(text), Code)


def test_damaged_settings_give_a_storable_config_or_one_message(tmp_path):
    config = {"env_wrapper": [{ATARI: {"a": (1, 2)}}], "normalize": "dict(norm_obs=True)", "frame_stack": 4}
    file = write_settings(tmp_path, env_kwargs="{'a': [1, -2.5], 'b': dict(c='d')}", **config) / "config.yml"
    (tmp_path / "args.yml").unlink()
    clean, rng, outcomes = file.read_text(), random.Random(0), set()
    pieces = [*"-:[]{}(),'\"*&!#=\n 0", "", "**", "null", "1e999", "dict", "\\ud800", "!!python/tuple "]
    for _ in range(500):
        text = clean
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(pieces) + text[at + rng.randint(0, 3) :]
        file.write_text(text)
        try:
            training = read_run(tmp_path).training
        except BadInput:
            outcomes.add("refused")
        else:
            outcomes.add("read")
            assert msgspec.json.decode(msgspec.json.encode(training), type=TrainingConfig) == training
    assert outcomes == {"read", "refused"}
