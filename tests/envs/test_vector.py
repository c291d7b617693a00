"""Environments that are already vectorized."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import farm
from farm.seeds import episode_seeds
from tests.commands import farm as run_farm
from tests.in_process import play
from tests.policies.kinds import KINDS, build, plain_episode
from tests.policies.toys import Toy
from tests.sample_envs import Lives, Zero


class Counting(gym.Wrapper):
    def reset(self, **options):
        self.steps = 0
        return self.env.reset(**options)[0], {"steps": 0}

    def step(self, action):
        self.steps += 1
        return *self.env.step(action)[:4], {"steps": self.steps}


class Strict(Toy):
    """It raises for a masked action, and for one seed."""

    def reset(self, *, seed=None, options=None):
        self.is_broken = seed == episode_seeds(0, 2, 3)[0]
        return super().reset(seed=seed)

    def step(self, action):
        assert self._mask[action]
        assert not self.is_broken
        return super().step(action)


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_each_autoreset_mode_gives_the_plain_loop_s_rows(mode):
    model = build(KINDS["ppo box"])

    def one():
        return Counting(Toy("grid", "box"))

    played = play(model, partial(SyncVectorEnv, [one] * 3, autoreset_mode=mode), 10, 4, metrics=["steps"])
    returns, lengths = zip(*(plain_episode(model, one(), seed) for seed in played.seeds), strict=True)
    assert played.returns == pytest.approx(returns, rel=1e-5)
    assert played.lengths.tolist() == played.columns["metric/steps"].tolist() == list(lengths)
    assert (played.spec.backends, played.spec.group) == (["vector"], 1)


@pytest.mark.parametrize("vectorize", [SyncVectorEnv, DummyVecEnv])
def test_masks_hold_in_idle_slots_too_and_a_failure_is_its_own_episode_s(vectorize):
    model = build(KINDS["maskable"])
    played = play(model, partial(vectorize, [Strict] * 4), 7)
    assert list(played.failures) == [2]
    expected = [plain_episode(model, Toy(), seed)[0] for seed in np.delete(played.seeds, 2)]
    assert np.delete(played.returns, 2) == pytest.approx(expected, rel=1e-5)


def test_a_policy_with_fewer_fixed_slots_than_the_environment():
    model = build(KINDS["counting"])
    played = play(model, partial(DummyVecEnv, [Toy] * 70), 75)
    assert played.returns == pytest.approx(play(model, Toy, 75).returns, rel=1e-5)


def test_slots_with_one_generator_are_played_in_fixed_groups():
    model = build(KINDS["ppo"], gym.make("CartPole-v1"))
    make = partial(gym.make_vec, "CartPole-v1", 4, vectorization_mode="vector_entry_point")
    played = play(model, make, 8, batch=8)
    assert played.spec.group == 4
    assert played.returns.tolist() == play(model, make, 8, batch=4).returns.tolist()
    envs = make()
    observations, _ = envs.reset(seed=int(played.seeds[4]))
    totals, is_over = np.zeros(4), np.zeros(4, bool)
    while not is_over.all():
        observations, rewards, terminated, truncated, _ = envs.step(
            model.predict(observations, deterministic=True)[0]
        )
        totals += rewards * ~is_over
        is_over |= terminated | truncated
    assert played.returns[4:].tolist() == totals.tolist()


def test_a_game_of_several_lives_stays_whole():
    def one():
        return ClipRewardEnv(EpisodicLifeEnv(Monitor(Lives())))

    played = play("random", partial(DummyVecEnv, [one] * 2), 5)
    assert (set(played.returns), set(played.lengths)) == ({60}, {12})
    with pytest.raises(farm.BadInput, match="whole game"):
        play("random", partial(DummyVecEnv, [lambda: EpisodicLifeEnv(Lives())]))


def test_blank_statistics_are_named():
    played = play("random", lambda: VecNormalize(DummyVecEnv([Toy])))
    assert "has seen no observations" in played.warnings[0]


@pytest.mark.parametrize(
    ("policy", "options", "said"),
    [
        ("random", {"wrappers": ["gymnasium.wrappers:FlattenObservation"]}, "no wrappers"),
        ("random", {"num_envs": 1}, "makes 2 environments at once"),
        ("random", {"engine": "gymnasium"}, "is a vector environment"),
        ("random", {"in_order": True}, "vector environment"),
        (Zero, {}, "not an array or vector one"),
    ],
)
def test_what_it_cannot_take_is_refused(policy, options, said):
    with pytest.raises(farm.BadInput, match=said):
        play(policy, partial(SyncVectorEnv, [Toy] * 2), **options)


def test_the_command_plays_subprocesses_says_when_it_groups_and_replays(tmp_path):
    (tmp_path / "many.py").write_text(
        "import gymnasium as gym\n"
        "def apart(): return gym.make_vec('MountainCarContinuous-v0', 2, 'async', max_episode_steps=9)\n"
        "def together(): return gym.make_vec('CartPole-v1', 4, 'vector_entry_point')\n"
    )
    flags = ["--episodes", 5, "--workers", 1]
    run_farm("eval", "random", "--env", "many:apart", *flags, "--out", "a", cwd=tmp_path)
    single = play(
        "random", "MountainCarContinuous-v0", 5, engine="gymnasium", env_args={"max_episode_steps": 9}
    )
    assert farm.load(tmp_path / "a").returns.tolist() == single.returns.tolist()
    done = run_farm("eval", "random", "--env", "many:together", *flags, "--out", "b", cwd=tmp_path)
    assert "fixed groups of 4 episodes" in " ".join(done.stderr.split())
    assert "reproducible" not in done.stderr
    run_farm("replay", "b", 3, cwd=tmp_path)
