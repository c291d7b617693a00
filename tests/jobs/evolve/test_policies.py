"""Evolved policies, held to what stock SB3 and Gymnasium give for the saved members."""

import shlex

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from farm.jobs.evolve.runner import PolicyPlayer
from farm.jobs.evolve.saving import save_members
from farm.jobs.evolve.sb3_models import pack_model
from farm.jobs.evolve.variation import Breeder
from farm.policies.sb3.reader import prepare_file
from farm.report.document import Code
from farm.seeds import HELD_OUT, episode_seeds
from farm.store.folder import RunFolder
from farm.work import FileRef, unwatched_heartbeat
from tests.commands import ROOT, exported_rows, farm_json
from tests.jobs.evolve import problems
from tests.jobs.evolve.examples import PROBLEMS, population_of


def held_out_seeds(count):
    return episode_seeds(0, HELD_OUT, HELD_OUT + count).tolist()


def in_sb3(result, member):
    population = population_of(result.run)
    genome = population.genomes[population.ids.tolist().index(member.id)]
    path = result.run / "member.zip"
    path.write_bytes(pack_model(result.search.problem.architecture, genome, False))
    return stable_baselines3.PPO.load(path)


def load_here(path):
    """Fills the cache, which spares a helper process the import of torch."""
    prepare_file(FileRef.of(path), "all", "", [])


def play(model, env, seed):
    """The rewards and the actions."""
    (observation, _), rewards, actions, done = env.reset(seed=seed), [], [], False
    while not done:
        actions.append(model.predict(observation, deterministic=True)[0])
        observation, reward, terminated, truncated, _ = env.step(actions[-1])
        rewards.append(reward)
        done = terminated or truncated
    return np.array(rewards, float), np.array(actions, float)


@pytest.mark.parametrize(("env", "generations", "least"), [("CartPole-v1", 8, 475), ("Acrobot-v1", 10, -100)])
def test_random_weights_learn_classic_control(evolve, env, generations, least):
    [best] = evolve(env=env, generations=generations, population=50).front
    assert best.scores["return"] > least


def test_each_kind_of_score_is_that_of_the_saved_member_on_held_out_seeds(evolve):
    gain = f"{PROBLEMS}:net_gain"
    lowered = ("action_cost", "fuel", "sum:engine.burnt", "length")
    objectives = [[{"maximize": "return"}, {"maximize": gain}], [{"minimize": name} for name in lowered]]
    result = evolve(
        env=f"{PROBLEMS}:Throttle", objectives=objectives, population=12, generations=4, held_out=20
    )
    assert len(result.front) > 2
    member = result.front[len(result.front) // 2]
    model = in_sb3(result, member)
    episodes = [play(model, problems.Throttle(), seed) for seed in held_out_seeds(20)]
    returns, fuel, lengths = np.array([(r.sum(), (a**2).sum(), len(r)) for r, a in episodes]).T
    expected = {
        "return": returns,
        gain: returns - fuel - lengths,
        **dict.fromkeys(lowered, fuel),
        "length": lengths,
    }
    assert member.scores == pytest.approx(
        {name: values.mean() for name, values in expected.items()}, rel=1e-4
    )
    assert np.diff(member.ci["length"]) == pytest.approx(2 * 2.093 * lengths.std(ddof=1) / 20**0.5, rel=0.1)
    assert float(exported_rows(result.run)[member.id]["return_held_out"]) == member.scores["return"]


@pytest.mark.parametrize("env", ["Pendulum-v1", "Acrobot-v1"])
def test_both_loops_give_a_member_the_same_scores_in_any_company(plan, env):
    job = plan(env=env, hidden=[20, 7], max_steps=40)
    genomes = Breeder(job.search, {"origin": ROOT / job.files["origin"].path}).genomes(np.arange(9), {})
    genomes[4] = np.nan

    def scores(problem, chosen):
        played = PolicyPlayer(problem, ["return", "action_cost"], {}).play(
            chosen, np.arange(5), unwatched_heartbeat(), 0
        )
        return np.delete(played.scores, list(played.failures), axis=0), list(played.failures)

    fused, failed = scores(job.search.problem, genomes)
    stepped = plan(env=env, hidden=[20, 7], max_steps=40, engine="gymnasium").search.problem
    together = scores(stepped, genomes)
    assert failed == together[1] == [4]
    assert together[0] == pytest.approx(fused, rel=1e-4)
    assert (scores(stepped, genomes[8:])[0] == together[0][-1]).all()
    assert np.ptp(fused[..., 1]) > 0


def test_the_deep_sea_config_finds_points_of_the_true_front(evolve):
    mo_gymnasium = pytest.importorskip("mo_gymnasium")
    config = ROOT / "configs" / "evolve-deep-sea-treasure.yaml"
    result = evolve("--config", config, "--generations", 8)
    env = mo_gymnasium.make("deep-sea-treasure-v0")
    true_front = np.array(env.unwrapped.pareto_front(gamma=1))
    assert (abs(result.scores[:, None] - true_front).sum(axis=2).min(axis=1) < 1e-4).sum() >= 3
    rewards, _ = play(in_sb3(result, result.front[0]), env, 0)
    assert rewards.sum(axis=0) == pytest.approx(result.scores[0])


@pytest.mark.parametrize("name", ["pendulum", "prioritised"])
def test_the_other_configs_run(evolve, name):
    result = evolve(
        "--config", ROOT / "configs" / f"evolve-{name}.yaml", "--generations", 2, "--population", 10
    )
    assert result.clean
    assert all(member.ci["action_cost"][0] <= member.scores["action_cost"] for member in result.front)


def test_a_normalised_policy_is_evolved_further_and_saved_whole(evolve, tmp_path):
    def stacked(normalise):
        env = normalise(DummyVecEnv([lambda: gym.make("Pendulum-v1", g=8.0, max_episode_steps=30)]))
        return env, VecFrameStack(env, 2)

    def mean_return(model, statistics, seeds):
        normaliser, env = stacked(lambda env: VecNormalize.load(statistics, env))
        normaliser.training = normaliser.norm_reward = False
        total = 0.0
        for seed in seeds:
            env.seed(seed)
            observations = env.reset()
            for _ in range(30):
                observations, rewards, _, _ = env.step(model.predict(observations, deterministic=True)[0])
                total += float(rewards[0])
        return total / len(seeds)

    normaliser, env = stacked(VecNormalize)
    normaliser.obs_rms.mean, normaliser.obs_rms.var = np.array([0.3, -0.2, 1]), np.array([0.01, 0.5, 3])
    normaliser.save(tmp_path / "model_vecnormalize.pkl")
    model = stable_baselines3.SAC("MlpPolicy", env, buffer_size=1, policy_kwargs={"net_arch": [8]}, seed=0)
    model.save(tmp_path / "model.zip")
    load_here(tmp_path / "model.zip")
    sizes = {"population": 6, "episodes": 2, "held_out": 2, "max_steps": 30}
    first = evolve(
        start_from="model.zip", env="Pendulum-v1", env_args={"g": 8.0}, frame_stack=2, generations=2, **sizes
    )
    own = mean_return(model, tmp_path / "model_vecnormalize.pkl", episode_seeds(0, 0, 2).tolist())
    assert float(exported_rows(first.run)[0]["return"]) == pytest.approx(own, rel=1e-4)

    (tmp_path / "model.zip").unlink()
    second = evolve(start_from=str(first.run), generations=1, **sizes)
    assert sorted(population_of(second.run).genomes.tolist()) == sorted(
        population_of(first.run).genomes.tolist()
    )
    with RunFolder.open(second.run) as run:
        saved = save_members(run, [], tmp_path / "best one.zip")
    member, statistics = (
        stable_baselines3.SAC.load(tmp_path / "best one.zip"),
        tmp_path / "best one_vecnormalize.pkl",
    )
    assert mean_return(member, statistics, held_out_seeds(2)) == pytest.approx(second.scores[0, 0], rel=1e-4)
    load_here(tmp_path / "best one.zip")
    command = next(block.text for block in saved.document().blocks() if isinstance(block, Code))
    [evaluated] = farm_json(*shlex.split(command)[1:], "--episodes", 2, "--workers", 1, cwd=tmp_path)[
        "results"
    ]
    assert evaluated["mean"] == pytest.approx(
        mean_return(member, statistics, episode_seeds(0, 0, 2).tolist()), rel=1e-4
    )
