import csv
import functools
import itertools
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest

import farm
from farm.errors import BadInput
from farm.jobs.job import load_job
from farm.jobs.record import datasets
from farm.jobs.record.choice import Choice
from farm.jobs.record.job import Recording
from farm.jobs.record.trace import Trace
from farm.rollout.planner import Planner
from farm.store.folder import RunFolder
from tests import commands
from tests.envs.conditions.toys import Rooms
from tests.in_process import NoHelper

DRIFT = "tests.envs.conditions.toys:Drift"
ROOMS = "tests.envs.conditions.toys:Rooms"


@pytest.fixture
def evaluate(evaluate, pool, monkeypatch):
    """Planned in this process, and unverified: recording checks each row anyway."""
    monkeypatch.setattr(pool._session, "planner", Planner(NoHelper()))
    return functools.partial(evaluate, verify=0)


@pytest.fixture
def record(pool, tmp_path):
    numbers = itertools.count()

    def call(source, to, videos=None, **choice):
        with RunFolder.open(source.run) as run:
            job = Recording.of(load_job(run), run, Choice(**choice), to and tmp_path / to, videos)
        return pool._session.start(job, tmp_path / f"recording{next(numbers)}")

    return call


def replayed(env, seed, actions):
    """Observations and rewards of a plain loop."""
    observations, rewards = [env.reset(seed=int(seed))[0]], []
    for action in actions:
        observation, reward, *_ = env.step(action)
        observations.append(observation)
        rewards.append(reward)
    return observations, rewards


def test_minari_loads_the_dataset_and_its_environment_repeats_it(evaluate, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))
    source = evaluate("random", "CartPole-v1", episodes=40, engine="gymnasium", max_steps=25)
    done = commands.farm_json("record", source.run, "--to", "store/lab/pole-v0", "--workers", 1, cwd=tmp_path)
    assert (done["episodes"], done["steps"]) == (40, source.lengths.sum())
    dataset = minari.load_dataset("lab/pole-v0")
    assert list(minari.list_local_datasets()) == ["lab/pole-v0"]
    assert [episode.rewards.sum() for episode in dataset] == source.returns.tolist()
    seeds = [each["seed"] for each in dataset.storage.get_episode_metadata(range(40))]
    assert seeds == source.seeds.tolist()
    env = dataset.recover_environment()
    assert env.spec.max_episode_steps == 25
    for episode, seed in zip(dataset, seeds, strict=True):
        assert np.array_equal(replayed(env, seed, episode.actions)[0], episode.observations)
        assert not (episode.terminations | episode.truncations)[:-1].any()
        assert episode.truncations[-1] != episode.terminations[-1]
    assert {bool(episode.truncations[-1]) for episode in dataset} == {True, False}


def test_images_tuples_and_clipped_rewards(evaluate, record, tmp_path):
    minari = pytest.importorskip("minari")
    clip = {"gymnasium.wrappers:ClipReward": {"min_reward": 0, "max_reward": 1}}
    source = evaluate("random", ROOMS, episodes=2, wrappers=[clip])
    record(source, "rooms-v0")
    episode = minari.MinariDataset(tmp_path / "rooms-v0/data")[1]
    observations, _ = replayed(Rooms(), source.seeds[1], episode.actions)
    assert np.array_equal(episode.observations["image"], [each["image"] for each in observations])
    assert episode.rewards.sum() == source.returns[1]
    cards = evaluate("random", "Blackjack-v1", episodes=3)
    record(cards, "cards-v0")
    episode = minari.MinariDataset(tmp_path / "cards-v0/data")[2]
    hands, _ = replayed(gym.make("Blackjack-v1"), cards.seeds[2], episode.actions)
    assert list(zip(*episode.observations, strict=True)) == hands


def test_the_worst_and_best_of_a_fused_run_as_npz(evaluate, record, tmp_path):
    source = evaluate("random", "Pendulum-v1", episodes=50)
    order = np.argsort(source.returns).tolist()
    result = record(source, "steps.npz", worst=2, best=1, episodes=[order[0], order[9]])
    assert result.clean
    steps = np.load(tmp_path / "steps.npz")
    assert steps["episode_numbers"].tolist() == [order[0], order[1], order[-1], order[9]]
    assert (
        steps["rewards"].reshape(4, 200).cumsum(axis=1)[:, -1].tolist()
        == source.returns[steps["episode_numbers"]].tolist()
    )
    assert np.array_equal(steps["observations"][1:200], steps["next_observations"][:199])
    assert np.flatnonzero(steps["truncations"]).tolist() == [199, 399, 599, 799]
    assert farm.load(result.run).to_json() == result.to_json()


def test_a_cell_of_a_sweep_as_csv(pool, record, tmp_path):
    with pytest.warns(Warning):
        source = pool.sweep(
            "random", DRIFT, vary={"attr.wind": [1, 2]}, episodes=3, verify=0, out=tmp_path / "sweep"
        )
    result = record(source, "steps.csv", cell=2, episodes=[1])
    text = (tmp_path / "steps.csv").read_text()
    assert text == commands.export(result.run)
    rows = list(csv.DictReader(text.splitlines()))
    env = gym.make(gym.envs.registration.EnvSpec("Drift-v0", DRIFT), disable_env_checker=True)
    env.unwrapped.wind = 2
    _, rewards = replayed(env, rows[0]["seed"], [[float(row["action_0"])] for row in rows])
    assert [float(row["reward"]) for row in rows] == rewards
    assert [float(row["next_observation_1"]) for row in rows] == list(range(1, 13))


def test_an_episode_that_differs_is_left_out(evaluate, record, tmp_path):
    source = evaluate("random", ROOMS, episodes=6, env_args={"switch": str(tmp_path / "on")})
    (tmp_path / "on").touch()
    result = record(source, "steps.npz")
    assert (result.clean, result.episodes, result.differing) == (False, 3, 3)
    assert np.load(tmp_path / "steps.npz")["episode_seeds"].tolist() == [
        s for s in source.seeds if s % 2 == 0
    ]


def test_videos(evaluate, record, tmp_path):
    ffmpeg = pytest.importorskip("imageio_ffmpeg")
    source = evaluate("random", "CartPole-v1", episodes=5)
    record(source, None, tmp_path / "videos", worst=1)
    (video,) = (tmp_path / "videos").iterdir()
    assert video.name == f"episode-{source.returns.argmin()}.mp4"
    assert ffmpeg.count_frames_and_secs(video)[0] == source.lengths.min() + 1


def test_refusals(evaluate, record, tmp_path):
    source = evaluate("random", "CartPole-v1", episodes=5)
    (tmp_path / "taken-v0").mkdir()
    (tmp_path / "file").touch()
    for to, choice, message in [
        ("steps.h5", {}, "must end in"),
        ("taken-v0", {}, "is there already|extra"),
        ("file/steps.npz", {}, "Cannot write"),
        (None, {}, "Say where"),
        ("a.npz", {"episodes": [5]}, "no finished episode 5"),
        ("a.npz", {"worst": 0}, "1 or more"),
        ("a.npz", {"cell": 1}, "for a sweep"),
        ("a.npz", {"policy": "randm"}, "Did you mean 'random'"),
    ]:
        with pytest.raises(BadInput, match=message):
            record(source, to, **choice)


def test_an_npz_is_written_in_flat_memory(tmp_path):
    trace = Trace({"observations": np.zeros((101, 500))}, {"actions": np.zeros(100)}, np.zeros(100))
    tracemalloc.start()
    episodes = (datasets.Recorded("p" * (1 + n), "", n, n, True, trace) for n in range(40))
    datasets.save_npz(episodes, tmp_path / "steps.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * trace.observations["observations"].nbytes
    assert np.load(tmp_path / "steps.npz")["episode_policies"][-1] == "p" * 40
