"""Factors on a model, against the same model compiled with those values."""

import numpy as np
import pytest

from farm.envs.condition_check import check_conditions
from farm.envs.conditions.order import apply_conditions
from farm.envs.spec import EnvSpec
from farm.errors import BadInput

mujoco = pytest.importorskip("mujoco")
gym = pytest.importorskip("gymnasium")

XML = """
<mujoco><worldbody>
  <geom name="floor" type="plane" size="9 9 1" friction="{floor} {spin} {roll}" priority="1"/>
  <body name="torso" pos="0 0 .11"><freejoint/><geom type="box" size=".1 .1 .1" density="{torso}"/>
    <body name="arm" pos="0 0 .2"><joint name="elbow" axis="0 1 0" damping="{damping}"/>
      <geom type="capsule" fromto="0 0 0 .3 0 0" size=".03" density="{arm}"/></body></body>
</worldbody><actuator><position name="servo" joint="elbow" kp="{kp}"/></actuator></mujoco>
"""
USUAL = {"floor": 0.25, "spin": 0.005, "roll": 0.0001, "torso": 500, "arm": 800, "damping": 0.2, "kp": 9}
SHARED = mujoco.MjModel.from_xml_string(XML.format(**USUAL))


class Robot(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (7,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, shared=False, forgets=False, **changes):
        self._m = SHARED if shared else mujoco.MjModel.from_xml_string(XML.format(**USUAL | changes))
        self._d = mujoco.MjData(self._m)
        self._forgets = forgets

    def reset(self, *, seed=None, options=None):
        if self._forgets:
            self._m.dof_damping[-1] = 0.2
        mujoco.mj_resetData(self._m, self._d)
        self._d.qvel[0] = 1
        return self._d.qvel.copy(), {}

    def step(self, action):
        self._d.ctrl = action
        mujoco.mj_step(self._m, self._d, 5)
        return self._d.qvel.copy(), 0.0, False, False, {}


def speeds(env, seed=0):
    env.reset(seed=seed)
    return np.array([env.step(np.sin([step / 3]))[0] for step in range(30)])


@pytest.mark.parametrize(
    ("conditions", "compiled"),
    [
        ({"mujoco.mass": 2}, {"torso": 1000, "arm": 1600}),
        ({"mujoco.mass": 2, "mujoco.mass.arm": 0.25}, {"torso": 1000, "arm": 400}),
        ({"mujoco.friction": 2}, {"floor": 0.5, "spin": 0.01, "roll": 0.0002}),
        ({"mujoco.friction.floor": 0.5}, {"floor": 0.125, "spin": 0.0025, "roll": 0.00005}),
        ({"mujoco.damping.elbow": 4}, {"damping": 0.8}),
        ({"mujoco.gain.servo": 0.5}, {"kp": 4.5}),
    ],
)
def test_a_factor_gives_the_model_that_has_those_values(conditions, compiled):
    env = apply_conditions(Robot(), conditions, None)
    expected = speeds(Robot(**compiled))
    for _ in range(2):
        np.testing.assert_allclose(speeds(env), expected, atol=1e-9)
    assert np.abs(expected - speeds(Robot())).max() > 0.01


def test_drawn_factors_do_not_compound():
    env = apply_conditions(Robot(), {"mujoco.mass": "uniform(0.5,2)"}, None)
    first, other, again = (speeds(env, seed).tolist() for seed in (1, 2, 1))
    assert first == again != other


class Still(Robot):
    def step(self, action):
        return self._d.qvel.copy(), 0.0, False, False, {}


def test_one_push_of_that_speed_comes_at_a_drawn_time_and_direction():
    env = apply_conditions(Still(), {"mujoco.push": 3.0}, 30)
    times, directions = set(), []
    for seed in range(100):
        changes = np.diff(speeds(env, seed), axis=0)
        (time,) = np.flatnonzero(changes.any(axis=1))
        assert np.linalg.norm(changes[time, :2]) == pytest.approx(3)
        assert not changes[time, 2:].any()
        times.add(time + 1)
        directions.append(changes[time, :2] / 3)
    assert times == set(range(3, 16))
    assert np.linalg.norm(np.mean(directions, axis=0)) < 0.25


def test_a_planar_body_is_pushed_along_its_track():
    pushed = apply_conditions(gym.make("Hopper-v5"), {"mujoco.push": 2.0}, 1)
    plain = gym.make("Hopper-v5")
    outcomes = []
    for sign in (1, -1):
        plain.reset(seed=3)
        plain.unwrapped.data.qvel[0] += 2 * sign
        outcomes.append(plain.step(np.zeros(3))[0].tolist())
    pushed.reset(seed=3)
    assert pushed.step(np.zeros(3))[0].tolist() in outcomes


def test_what_would_leak_or_do_nothing_is_caught():
    def check(cell, env=f"{__name__}:Robot", **arguments):
        return check_conditions(EnvSpec(id=env, arguments=arguments), [cell], True)

    with pytest.raises(BadInput, match=r"no body named 'torsoo'\. Did you mean 'torso'"):
        check({"mujoco.mass.torsoo": 2})
    with pytest.raises(BadInput, match="share one MjModel"):
        check({"mujoco.mass": 2}, shared=True)
    with pytest.raises(BadInput, match="needs a MuJoCo environment"):
        check({"mujoco.gain": 2}, "CartPole-v1")
    with pytest.raises(BadInput, match="free joint or a level slide"):
        check({"mujoco.push": 2}, "gymnasium.envs.mujoco.walker2d_v5:Walker2dEnv", xml_file="reacher.xml")
    assert check({"mujoco.damping": 2}, forgets=True).overwritten == ["mujoco.damping"]
    # The floor has priority, so the torso's own friction is never used.
    assert check({"mujoco.friction.torso": 2}).inert == ["mujoco.friction.torso"]
