"""What the user built is what is played. The right values are those of a plain loop, or of stock SB3."""

import sys
import types
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecMonitor, VecNormalize

import farm
from farm.api.live_envs import copier
from farm.envs.instance import Instance
from farm.envs.spec import EnvSpec
from farm.inputs.wrappers import WrapperSpec
from farm.jobs.episodes.plan import places_by_environment
from tests.envs.differential import parts
from tests.in_process import play
from tests.policies.folders import write_settings
from tests.policies.kinds import KINDS, Kind, build, plain_episode
from tests.policies.toys import Toy
from tests.sample_envs import Lives, Zero

PARTS = parts.__name__


class Paid(gym.Env):
    """Ten steps, each paid by a function of the action."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, action_space=None, pay=lambda action: 5.0):
        self.action_space = action_space or spaces.Discrete(2)
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.zeros(1, np.float32), float(self.pay(action)), self.steps == 10, False, {}


def reaching_in(env):
    return ActionMasker(env, lambda inner: inner._mask)


def test_a_wrapper_flag_can_reach_into_the_environment():
    model = build(KINDS["maskable"])
    played = play(model, "tests.policies.toys:Toy", wrappers=[f"{__name__}:reaching_in"])
    assert played.returns == pytest.approx([plain_episode(model, Toy(), seed)[0] for seed in played.seeds])


def test_a_wrapper_flag_gets_the_layers_that_make_gives():
    spec = EnvSpec(id="CartPole-v1", wrappers=[WrapperSpec(f"{PARTS}:Scale")], monitored=False)
    assert str(Instance(spec, None).env) == str(parts.Scale(gym.make("CartPole-v1")))


class OwnMonitor(Monitor):
    pass


class NetMonitor(Monitor):
    def step(self, action):
        *outcome, info = super().step(action)
        if "episode" in info:
            info["episode"]["r"] -= 8
        return *outcome, info


class SlotMachines(Paid):
    num_slots = 3


def clipped(env):
    return gym.wrappers.ClipReward(env, -2, 2)


@pytest.mark.parametrize(
    ("make", "total"),
    [
        (lambda: Monitor(parts.Scale(clipped(Paid()))), 2),
        (lambda: parts.Scale(OwnMonitor(Paid())), 50),
        (lambda: parts.Scale(Monitor(parts.Scale(Monitor(Paid())))), 5),
        (lambda: NetMonitor(Paid()), 42),
        (lambda: parts.Monitor(Paid()), 60),
        (SlotMachines, 50),
        (lambda: parts.ClipReward(Paid(pay=lambda _: 20)), 90),
        (lambda: parts.WarmUp(Monitor(Paid(), allow_early_resets=False)), 50),
        (lambda: Monitor(parts.WarmUp(Paid())), 45),
        (lambda: ClipRewardEnv(EpisodicLifeEnv(Monitor(parts.Scale(Lives())))), 6),
    ],
)
def test_the_return_is_the_outermost_monitor_s_and_classes_are_judged_by_type(make, total):
    played = play("random", make)
    assert played.returns == pytest.approx([total] * 4)
    assert not played.warnings


def test_without_a_monitor_clipping_is_left_out_with_a_warning():
    played = play("random", lambda: parts.Scale(clipped(Paid())))
    assert set(played.returns) == {50}
    assert "taken inside Scale, ClipReward" in played.warnings[0]


def test_a_wrapper_flag_counts_as_in_a_factory_and_a_zoo_s_wrapper_does_not():
    assert set(play("random", f"{__name__}:Paid", wrappers=[f"{PARTS}:Scale"]).returns) == {5}
    trained = Instance(EnvSpec(id=f"{__name__}:Paid", wrappers=[WrapperSpec(f"{PARTS}:Scale")]), None)
    trained.reset(0)
    assert (trained.step(0)[1], trained.score.total) == (0.5, 5)


def test_scores_behind_a_reward_wrapper_are_not_compared_with_the_others():
    flags = [[], ["gymnasium.wrappers:FlattenObservation"], [f"{PARTS}:Scale"]]
    specs = [play("random", f"{__name__}:Paid", wrappers=wrappers).spec for wrappers in flags]
    assert list(places_by_environment(specs).values()) == [[0, 1], [2]]


def test_an_end_that_the_monitor_has_not_seen_is_no_end():
    class EndsEachStep(gym.Wrapper):
        is_over = True

        def reset(self, **options):
            if self.is_over:
                self.observation = self.env.reset(**options)[0]
            return self.observation, {}

        def step(self, action):
            self.observation, reward, self.is_over, truncated, info = self.env.step(action)
            return self.observation, reward, True, truncated, info

    model = build(KINDS["ppo"], Paid())
    for make in (lambda: EndsEachStep(Monitor(Paid())), lambda: Monitor(EndsEachStep(Paid()))):
        _, lengths = evaluate_policy(model, make(), 4, return_episode_rewards=True)
        assert play(model, make).lengths.tolist() == lengths


@pytest.mark.parametrize(
    ("space", "bias", "pay", "total"),
    [
        (spaces.Box(0, 10, (1,), np.int32), [2.9], lambda a: np.rint(a).sum(), 30),
        (spaces.MultiDiscrete([3, 3], np.uint8), [9, 0, 0] * 2, lambda a: (a - 1).sum(), -20),
        (spaces.MultiBinary(3), [9] * 3, lambda a: (a * 500).sum(), 15_000),
    ],
)
def test_actions_are_predict_s_in_value_and_type(space, bias, pay, total):
    model = build(Kind(PPO), Paid(space, pay))
    weights = model.policy.action_net.state_dict()
    weights["weight"].zero_()
    weights["bias"].numpy()[:] = bias
    assert set(play(model, Paid(space, pay)).returns) == {total}


def test_a_time_limit_counts_the_environment_s_steps_and_max_steps_the_policy_s():
    def make():
        return parts.TwoDecisions(gym.make("MountainCar-v0"))

    played = play("random", make, 2)
    assert (set(played.returns), set(played.lengths)) == ({-200}, {400})
    assert set(play("random", make, 2, max_steps=300).returns) == {-150}


def test_statistics_from_outside_a_frame_stack(tmp_path):
    venv = VecNormalize(VecFrameStack(DummyVecEnv([lambda: Monitor(Toy(actions="box"))]), 2))
    model = build(Kind(SAC, arguments={"net_arch": [8]}), venv).learn(30)
    model.save(tmp_path / "model.zip")
    venv.save(tmp_path / "model_vecnormalize.pkl")
    venv.training = False
    played = play(tmp_path / "model.zip", partial(Toy, actions="box"), frame_stack=2)
    for seed, total in zip(played.seeds.tolist(), played.returns, strict=True):
        venv.seed(seed)
        assert total == pytest.approx(evaluate_policy(model, venv, 1)[0], rel=1e-5)


def test_vec_env_wrappers_leave_the_last_state_to_be_drawn():
    wrappers = [WrapperSpec("stable_baselines3.common.vec_env:VecFrameStack", {"n_stack": 2})]
    instance = Instance(EnvSpec(id=f"{__name__}:Paid", vec_wrappers=wrappers), None)
    instance.reset(0)
    assert [instance.step(0)[2] for _ in range(10)][-1]
    assert instance.env.unwrapped.steps == 10


@pytest.mark.parametrize("episodes", [5, 7, 9])
def test_unlike_environments_share_the_episodes_as_in_sb3(episodes):
    venv = DummyVecEnv([partial(gym.make, "MountainCar-v0", max_episode_steps=n) for n in (20, 80, 30)])
    model = build(KINDS["ppo"], gym.make("MountainCar-v0"))
    expected, _ = evaluate_policy(model, venv, episodes, return_episode_rewards=True, warn=False)
    assert sorted(play(model, venv, episodes, seed=episodes).returns) == sorted(expected)


def test_environments_that_differ_only_in_what_they_have_played_are_one():
    venv = VecMonitor(DummyVecEnv([partial(gym.make, "CartPole-v1")] * 3))
    build(KINDS["a2c"], venv).learn(20)
    assert play("random", venv).spec.backends[0] == "classic"
    venv.envs[2].unwrapped.gravity = 1.0
    assert play("random", venv).spec.backends[-1] == "gymnasium"


RULES = {"bonus": 0}


class Staged(Paid):
    stage = 1

    def step(self, action):
        return np.zeros(1, np.float32), type(self).stage + RULES["bonus"], True, False, {}


def test_a_copy_keeps_settings_that_live_on_a_class_or_a_module(monkeypatch):
    with monkeypatch.context() as changed:
        changed.setattr(Staged, "stage", 7)
        changed.setitem(RULES, "bonus", 100)
        make = copier(Staged())
    monkeypatch.setattr(Staged, "stage", 1)
    monkeypatch.setitem(RULES, "bonus", 0)
    assert make().step(0)[1] == 107


def test_a_zoo_s_vec_monitor_sees_what_its_wrappers_do(tmp_path):
    wrappers = {
        "env_wrapper": f"{PARTS}.Scale",
        "vec_env_wrapper": "stable_baselines3.common.vec_env.VecMonitor",
    }
    write_settings(tmp_path / "MountainCar-v0", "MountainCar-v0", **wrappers)
    build(KINDS["ppo"], gym.make("MountainCar-v0")).save(tmp_path / "MountainCar-v0.zip")
    assert play(tmp_path, episodes=1).returns == pytest.approx([-20])


def test_what_a_live_environment_carries_is_honoured_or_refused():
    pytest.importorskip("mujoco")
    from gymnasium.envs.mujoco.inverted_pendulum_v5 import InvertedPendulumEnv

    class Levelled(InvertedPendulumEnv):
        def __init__(self):
            super().__init__()
            gym.utils.EzPickle.__init__(self)
            self.level = 1

        def step(self, action):
            return super().step(action)[0], self.level, True, False, {}

    env = Levelled()
    env.level = 7
    assert set(play("random", env).returns) == {7}
    env.model.dof_armature[:] += 1
    with pytest.raises(farm.BadInput, match="dof_armature was changed"):
        play("random", env)
    venv = VecFrameStack(DummyVecEnv([Paid]), 2)
    with pytest.raises(farm.BadInput, match="has a VecFrameStack"):
        play("random", venv, frame_stack=3)
    venv.set_options({"level": 2})
    with pytest.raises(farm.BadInput, match="options for its next reset"):
        play("random", venv)


@pytest.mark.parametrize(
    ("policy", "env", "option", "said"),
    [
        (Zero, Paid, {"stochastic": True}, "--stochastic has no effect"),
        ("random", Paid, {"frame_stack": 2}, "--frame-stack has no effect"),
        ("random", Paid, {"checkpoints": "best"}, "--checkpoints has no effect"),
        ("random", "tests.sample_envs:Countdown", {"fresh_envs": True}, "--fresh-envs has no effect"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_named(policy, env, option, said):
    assert any(said in text for text in play(policy, env, 16, **option).warnings)


def test_a_retired_id_from_python_names_the_nearest_one():
    with pytest.raises(farm.BadInput, match="pass --env Walker2d-v4"):
        play("random", "Walker2d-v3")


class Dated:
    """As for Gym 0.21."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def seed(self, seed):
        self.prize = seed % 7

    def reset(self):
        self.steps = 0
        return np.zeros(1, np.float32)

    def step(self, action):
        self.steps += 1
        return np.zeros(1, np.float32), self.prize, self.steps == 3, {"TimeLimit.truncated": self.prize > 3}


class DatedSubclass(Dated, gym.Env):
    pass


class Late(Dated, gym.Env):
    """As for Gym 0.25, whose reset takes a seed."""

    def reset(self, seed=None):
        self.seed(seed)
        return super().reset()


class HalfPorted(Late):
    def reset(self, seed=None, options=None):
        return super().reset(seed), {}


@pytest.mark.parametrize("name", ["Dated", "DatedSubclass", "Late", "HalfPorted"])
def test_old_gym_s_interface(name):
    played = play("random", f"{__name__}:{name}", 7)
    assert played.returns.tolist() == (3 * (played.seeds % 7)).tolist()
    assert played.columns["status"].tolist() == (played.seeds % 7 > 3).tolist()


def test_an_id_that_the_author_registered_with_old_gym_is_the_author_s(monkeypatch):
    registration = types.SimpleNamespace(entry_point=f"{__name__}:Dated", _kwargs={}, max_episode_steps=2)
    registry = types.SimpleNamespace(env_specs={"CartPole-v1": registration})
    monkeypatch.setitem(sys.modules, "gym.envs.registration", types.SimpleNamespace(registry=registry))
    played = play("random", "CartPole-v1", 7, imports=[__name__])
    assert played.returns.tolist() == (2 * (played.seeds % 7)).tolist()
