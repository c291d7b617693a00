"""Functions, classes and objects with predict give the rows of a plain loop."""

import functools
import random

import gymnasium as gym
import numpy as np
import pytest

from farm.errors import BadInput
from farm.jobs.episodes.plan import describe_plan
from farm.policies.artifact import PolicyArtifact
from farm.policies.runtimes.python import fit_python
from farm.spaces import Space
from tests.policies.plain import plain_returns
from tests.policies.toys import Toy, Unmasked

HERE = "tests.policies.test_code"
GENERATOR = np.random.default_rng()
SPACE = gym.spaces.Discrete(4)
CALLS = []


def greedy(observation):
    return int(np.argmax(observation[:4]))


def shifted(observation, shift=0):
    return (greedy(observation) + shift) % 4


class Counting:
    def __init__(self):
        self.count = 0

    def __call__(self, observation):
        self.count += 1
        return shifted(observation, self.count)

    act = __call__


class BatchPredictor:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        assert deterministic and episode_start.tolist() == [state is None]
        count = 1 if state is None else state + 1
        return (observation[:, :4].argmax(axis=1) + count) % 4, count


class SinglePredictor(Counting):
    def predict(self, observation):
        return Counting.__call__(self, [*map(float, observation)]), None


class Lenient:
    """It raises nothing on a batch, but looks at all of it."""

    def predict(self, observation, deterministic=False):
        return np.argmax(observation[:4]), None


class Unseeded:
    def __init__(self):
        self.generator = np.random.default_rng()

    def __call__(self, observation):
        return self.generator.integers(4)


class Seeded(Unseeded):
    def __init__(self):
        self.generator = np.random.default_rng(5)


class Counter(Unmasked):
    def __init__(self):
        super().__init__()
        self.action_space = gym.spaces.Box(0, 10, (1,), np.int32)


def remembers_in_a_global(observation):
    CALLS.append(0)
    return len(CALLS) % 3


def make_agent(num_envs, num_actions=4):
    return type("Agent", (), {"batched_step": lambda self, seen, *rest: [greedy(each) for each in seen]})()


@pytest.mark.parametrize(
    ("policy", "begin"),
    [
        (f"{HERE}:greedy", lambda: greedy),
        (f"{HERE}:shifted", lambda: greedy),
        (lambda observation: [greedy(observation)], lambda: greedy),
        (functools.partial(shifted, shift=2), lambda: functools.partial(shifted, shift=2)),
        (f"{HERE}:Counting", Counting),
        (Counting, Counting),
        (Counting(), Counting),
        (Counting().act, Counting),
        (BatchPredictor(), Counting),
        (SinglePredictor(), Counting),
        (Lenient(), lambda: greedy),
        (Seeded, Seeded),
    ],
)
def test_rows_are_those_of_a_plain_loop(policy, begin, plan, returns_of):
    [spec] = plan(policy)
    assert returns_of(spec).tolist() == plain_returns(Unmasked(), begin).tolist()


def test_a_function_that_makes_a_batched_agent_is_still_an_agent(plan):
    [spec] = plan(f"{HERE}:make_agent")
    assert (spec.policy.runtime, spec.policy.group_slots) == ("agent", 4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_environment_gets_floats_as_they_were_returned(dtype, plan, returns_of):
    def act(observation):
        return (observation[:2].astype(float) * 1.1).astype(dtype)

    [spec] = plan(act, actions="box")
    assert returns_of(spec).tolist() == plain_returns(Unmasked(actions="box"), lambda: act).tolist()


def test_a_float_for_a_box_of_integers_is_not_rounded(plan):
    [spec] = plan(lambda observation: [2.9], env="tests.policies.test_code:Counter")
    assert spec.policy.actions.dtype == "float64"


def test_probes_allow_every_move_and_show_no_warning(recwarn):
    masks = []

    def choose(observation):
        masks.append(observation["action_mask"])
        return int(np.log(observation["board"]).argmax())

    parts = {"board": gym.spaces.Box(-1, 1, (3,)), "action_mask": gym.spaces.Box(0, 1, (3,), np.int8)}
    spaces = {"observations": Space.of(gym.spaces.Dict(parts)), "actions": Space.of(gym.spaces.Discrete(3))}
    fit_python(choose, PolicyArtifact(name="choose", runtime="python", **spaces), True)
    assert masks and np.all(masks)
    assert not recwarn


def test_the_plan_says_how_each_policy_acts(plan):
    specs = [*plan(lambda observation: 0), *plan("random")]
    facts = dict(describe_plan(specs, 10, 0, None).facts)
    assert facts["Actions"] == f"as it returns them ({specs[0].name}); sampled (random)"


def test_a_function_that_asks_for_the_masks_gets_them(plan, returns_of):
    env, [spec] = Toy(), plan(lambda observation, action_masks: action_masks.argmin(), masks=True)
    assert (
        returns_of(spec).tolist()
        == plain_returns(env, lambda: lambda _: env.action_masks().argmin()).tolist()
    )


@pytest.mark.parametrize(
    "policy",
    [
        lambda _: random.randrange(4),
        lambda _: np.random.randint(4),
        lambda _: GENERATOR.integers(4),
        lambda _: SPACE.sample(),
        Unseeded,
        Seeded(),
    ],
)
def test_draws_are_seeded_from_the_episode(policy, plan, returns_of):
    [spec] = plan(policy)
    random.seed(1), np.random.seed(1)
    returns = returns_of(spec, 200)
    assert (random.random(), np.random.random()) == (
        random.Random(1).random(),
        np.random.RandomState(1).random(),
    )
    assert returns_of(spec, 20).tolist() == returns[:20].tolist()
    # 5.5 steps, each of a mean action of 1.5 times a mean factor of 1.5.
    assert returns.mean() == pytest.approx(5.5 * 1.5 * 1.5, abs=1.2)


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (f"{HERE}:remembers_in_a_global", {}, "Keep that in a class"),
        (lambda observation: observation, {}, r"not one action of Discrete\(4\)"),
        (lambda observation: None, {}, "returned None"),
        (f"{HERE}:CALLS", {}, "is a list, which is not a policy"),
        (lambda observation, info: 0, {}, "must take one observation"),
        (Unmasked, {}, "A class needs __call__"),
        (greedy, {"stochastic": True}, "no distribution"),
        (greedy, {"policy_output": "actions"}, "for ONNX and torch networks"),
        (greedy, {"loader": f"{HERE}:greedy"}, "--loader is for policies that are files"),
    ],
)
def test_what_cannot_be_honoured_is_refused(policy, options, message, plan):
    with pytest.raises(BadInput, match=message):
        plan(policy, **options)


def test_statistics_apply_to_code_too(plan, returns_of, tmp_path):
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    normalizer = VecNormalize(DummyVecEnv([Unmasked]))
    normalizer.obs_rms.mean[:] = [2, 1, 0, -1, 0]
    normalizer.save(tmp_path / "stats.pkl")
    [spec] = plan(greedy, normalize=str(tmp_path / "stats.pkl"))
    expected = plain_returns(Unmasked(), lambda: lambda seen: greedy(normalizer.normalize_obs(seen)))
    assert returns_of(spec).tolist() == expected.tolist()
