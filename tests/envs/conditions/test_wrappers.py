"""Each kind of condition, against a plain loop that applies it by hand."""

import zlib

import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

from farm.envs.condition_check import check_conditions
from farm.envs.conditions import read_conditions, value_at
from farm.envs.conditions.order import apply_conditions
from farm.envs.instance import Instance
from farm.envs.spec import EnvSpec
from farm.errors import BadInput
from tests.envs.conditions.toys import Drift, Echo, steer
from tests.in_process import play

DRIFT = "tests.envs.conditions.toys:Drift"


def stream(name, seed):
    """As the manual gives it."""
    return np.random.default_rng([seed, zlib.crc32(name.encode()) >> 1 | 1])


def by_hand(seed, conditions):
    """The return of one episode, on an environment of its own."""
    given = conditions.get
    env = Drift(bonus=given("arg.bonus", 0.0))
    env.config = {"drag": given("attr.config.drag", 0.0), "gusts": [0, given("attr.config.gusts[1]", 0.0)]}
    env.wind = given("attr.wind", 0.0)
    env.offset = np.array(given("attr.offset", [0.0, 0.0]))
    sensor, motor = stream("obs-noise", seed), stream("action-noise", seed)
    observation, _ = env.reset(seed=seed, options={"start": given("option.start", 0)})
    observations, actions, total = [], [], 0.0
    for step in range(12):
        observations.append((observation + given("obs-noise", 0) * sensor.standard_normal(2)).astype("f4"))
        actions.append(steer(observations[max(0, step - given("obs-delay", 0))]))
        action = actions[max(0, step - given("action-delay", 0))]
        action = np.clip(action + given("action-noise", 0) * motor.standard_normal(1), -1, 1).astype("f4")
        observation, reward, *_ = env.step(action)
        total += reward
    return total


def side_by_side(cells, seeds):
    """Returns by cell and seed. Each cell keeps one instance, and all take their steps in turn."""
    instances = [Instance(EnvSpec(id=DRIFT, conditions=read_conditions(cell)), None) for cell in cells]
    returns = np.zeros((len(cells), len(seeds)))
    for column, seed in enumerate(seeds):
        observations = [instance.reset(seed)[0] for instance in instances]
        for _ in range(12):
            for row, instance in enumerate(instances):
                observations[row], reward, *_ = instance.step(steer(observations[row]))
                returns[row, column] += reward
    return returns.tolist()


SINGLES = {
    "arg.bonus": 2.5,
    "attr.wind": 0.3,
    "attr.config.drag": 0.5,
    "attr.config.gusts[1]": 0.2,
    "attr.offset": [0.1, 0],
    "option.start": 3,
    "obs-noise": 0.4,
    "action-noise": 0.7,
    "obs-delay": 2,
    "action-delay": 3,
}


def test_each_condition_is_the_plain_loops_and_none_leaks():
    cells = [*({name: value} for name, value in SINGLES.items()), SINGLES, {}]
    returns = side_by_side(cells, range(4))
    assert returns == [[by_hand(seed, cell) for seed in range(4)] for cell in cells]
    assert len({tuple(row) for row in returns}) == len(cells)
    assert Drift.config == {"drag": 0.0, "gusts": [0.0, 0.0]}


def test_no_noise_and_no_delay_are_the_unchanged_environment():
    nothing = dict.fromkeys(["obs-noise", "action-noise", "obs-delay", "action-delay"], 0)
    quiet, unchanged = side_by_side([nothing, {}], range(3))
    assert quiet == unchanged


def test_drawn_values_hold_for_their_own_episode():
    names = ["arg.bonus", "attr.wind", "attr.config.drag", "option.start", "obs-noise"]
    seeds = [5, 6, 5, 7]
    for name in names:
        drawn = [stream(f"{name} value", seed).uniform(0, 1) for seed in seeds]
        expected = [by_hand(seed, {name: value}) for seed, value in zip(seeds, drawn, strict=True)]
        assert side_by_side([{name: "uniform(0,1)"}], seeds) == [expected]


def test_draws_have_their_distributions():
    logs = [np.log10(value_at("attr.g", "loguniform(0.1,100)", seed)) for seed in range(600)]
    assert stats.kstest(logs, stats.uniform(-1, 3).cdf).pvalue > 0.01
    delays = np.bincount([value_at("obs-delay", "uniform(0,3)", seed) for seed in range(600)])
    assert len(delays) == 4
    assert stats.chisquare(delays).pvalue > 0.01


@pytest.mark.parametrize(
    ("space", "mask", "action", "expected"),
    [
        (spaces.Discrete(4, start=1), None, 1, {(1,): 0.7, (2,): 0.1, (3,): 0.1, (4,): 0.1}),
        (spaces.Discrete(4), [1, 0, 1, 0], 0, {(0,): 0.8, (2,): 0.2}),
        (spaces.MultiDiscrete([2, 3]), [1, 1, 0, 0, 1], np.array([0, 2]), {(0, 2): 0.8, (1, 2): 0.2}),
        (spaces.MultiBinary(1), None, np.array([1], np.int8), {(1,): 0.8, (0,): 0.2}),
    ],
)
def test_discrete_noise_is_the_chance_of_a_random_allowed_action(space, mask, action, expected):
    env = apply_conditions(Echo(space, mask=mask), {"action-noise": 0.4}, None)
    env.reset(seed=0)
    for _ in range(1000):
        env.step(action)
    given = [tuple(np.ravel(each).tolist()) for each in env.unwrapped.given]
    assert set(given) == set(expected)
    assert stats.chisquare(list(map(given.count, expected)), [1000 * p for p in expected.values()])[1] > 0.01


def test_noise_on_a_dict_keeps_pixels_in_bounds_and_leaves_discrete_parts():
    parts = {"image": spaces.Box(0, 255, (40, 40), np.uint8), "room": spaces.Discrete(5)}
    env = apply_conditions(Echo(spaces.Discrete(2), spaces.Dict(parts)), {"obs-noise": 5.0}, None)
    noisy, clean = env.reset(seed=1)[0], env.unwrapped.seen
    assert noisy in env.observation_space
    assert noisy["room"] == clean["room"]
    assert np.std(noisy["image"].astype(int) - clean["image"]) == pytest.approx(5, rel=0.1)


@pytest.mark.parametrize(
    ("env", "given", "message"),
    [
        (DRIFT, "attr.wnd=1", "has no 'wnd'. Did you mean 'wind'"),
        (DRIFT, "attr.config.dreg=1", "Did you mean 'drag'"),
        (DRIFT, "attr.config.gusts.2=1", "list has no '2'"),
        (DRIFT, "attr.step=1", "is a function"),
        (DRIFT, "attr.wind=strong", "cannot be 'strong'"),
        (DRIFT, "attr.offset=[1,2,3]", "of shape"),
        (DRIFT, "arg.bonuss=1", "Did you mean 'bonus'"),
        (DRIFT, "arg.size=3", "same spaces in every cell"),
        (DRIFT, "wind=1", "Did you mean 'arg.wind' or 'attr.wind'"),
        (DRIFT, "obs-nois=1", "Did you mean 'obs-noise'"),
        (DRIFT, "obs-noise=-1", "0 or more"),
        (DRIFT, "obs-noise=nan", "0 or more"),
        (DRIFT, "obs-delay=1.5", "whole number"),
        (DRIFT, "obs-noise=uniform(2,1)", "the lower first"),
        (DRIFT, "attr.wind=loguniform(0,1)", "above 0"),
        (DRIFT, "attr.wind", "a name and a value"),
        ("CartPole-v1", "action-noise=2", "is a chance"),
        ("FrozenLake-v1", "obs-noise=1", "needs Box observations"),
    ],
)
def test_refusals(env, given, message):
    with pytest.raises(BadInput, match=message):
        check_conditions(EnvSpec(id=env), [read_conditions(given)], True)


def test_conditions_that_do_nothing_are_found():
    cell = {"attr.fuel": 0.5, "attr.unused": 3, "option.begin": 1, **SINGLES}
    checked = check_conditions(EnvSpec(id=DRIFT), [cell], False)
    assert (checked.overwritten, checked.inert) == (["attr.fuel"], ["attr.unused", "option.begin"])
    assert not check_conditions(EnvSpec(id=DRIFT), [{"attr.wind": "uniform(0,1)"}], False).leaks
    # CartPole adds up its masses once, when it is made.
    cells = [{"attr.masscart": 5}, {"attr.length": 1}]
    assert check_conditions(EnvSpec(id="CartPole-v1"), cells, True).inert == ["attr.masscart"]


def test_set_gives_gymnasiums_own_rows():
    """Without conditions, Pendulum runs on farm's own version, whose last bits differ."""
    plain = play("random", "Pendulum-v1", env_args={"g": 4}, engine="gymnasium").returns.tolist()
    assert play("random", "Pendulum-v1", set={"arg.g": 4}).returns.tolist() == plain
    played = play("random", "Pendulum-v1", set={"attr.g": 4, "attr.screen_dim": 9})
    assert played.returns.tolist() == plain
    assert [warning.split()[0] for warning in played.warnings] == ["attr.screen_dim"]


def test_an_array_environment_takes_only_fixed_arguments():
    for condition, message in (
        ("obs-noise=1", "takes only arg.KEY"),
        ("arg.size=uniform(0,1)", "List values"),
    ):
        with pytest.raises(BadInput, match=message):
            check_conditions(
                EnvSpec(id="tests.envs.conditions.toys:Many"), [read_conditions(condition)], False
            )
