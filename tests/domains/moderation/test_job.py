import json
import re
import shutil
import sqlite3
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.distributions import MaskableCategorical
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from farm.cluster.options import ClusterOptions
from farm.domains.moderation import ENV_ID
from farm.domains.moderation.request import Request, plan_moderation
from farm.domains.moderation.runner import ThreadRunner, choose
from farm.errors import BadInput
from farm.jobs.job import load_job
from farm.jobs.reporting import report_of
from farm.jobs.resuming import resized
from farm.jobs.session import Session
from farm.kernels.network import Layer, Network
from farm.report.document import Bars, Caution
from farm.report.progress import Display
from farm.store.folder import RunFolder
from farm.work import Batch
from scripts.train_moderator import train
from tests.commands import DEMO_POLICY, export, exported_rows, farm
from tests.domains.moderation.folders import awkward_folder, write_folder
from tests.domains.moderation.plain_loop import PlainLoop, predictor, threshold

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("moderation")


@pytest.fixture(scope="module")
def data(home):
    return awkward_folder(home / "data/processed")


@pytest.fixture(scope="module")
def models(home, data):
    def fresh(**options):
        return MaskablePPO("MultiInputPolicy", gym.make(ENV_ID, data=data), seed=2, policy_kwargs=options)

    unusual = fresh(activation_fn=torch.nn.Softshrink)
    made = {"trained": train(data, 2048), "untrained": fresh(), "torch": unusual}
    for name, model in made.items():
        model.save(home / name)
    return made


@pytest.fixture(scope="module")
def session():
    with Session(ClusterOptions.parse(workers=1), Display()) as started:
        yield started


@pytest.fixture(scope="module")
def plan(session, home, data, models):
    def call(policy, folder=data, **options):
        path = policy if policy == "threshold" else str(home / policy)
        return plan_moderation(Request(path, folder, **options), session.helper)

    for name in models:  # While the helper has torch loaded.
        call(name)
    return call


def assert_counts(found, run, expected, returns):
    assert {key: found[key] for key in expected} == expected
    assert [(int(row["thread"]), int(row["return"])) for row in exported_rows(run)] == list(returns.items())
    assert found["mean"] == pytest.approx(np.mean(list(returns.values())))


def test_inputs_that_do_not_fit_are_refused(plan, home, tmp_path):
    thread = {"thread_id": 1, "step_indices": [0], "user_ids": [1]}
    narrow = write_folder(tmp_path, [thread], np.zeros((1, 5)), np.zeros(1))
    for policy, options, cause in [
        (
            "trained",
            {"folder": narrow},
            "context_embeddings.npy is 5 wide in every thread, and trained takes",
        ),
        ("trained", {"languages": "en,ru"}, "trained on 13 languages, and the list has 2"),
        ("trained", {"episodes": 0}, "--episodes must be 1 or more"),
        (DEMO_POLICY, {}, "Give a MaskablePPO one"),
        (home, {}, "holds 3 policies"),
        ("threshold", {"folder": tmp_path / "none"}, "farm synthetic-chat"),
    ]:
        with pytest.raises(BadInput, match=re.escape(cause)):
            plan(policy, **options)


@pytest.mark.parametrize("name", ["trained", "untrained", "torch"])
def test_every_count_is_the_plain_loops(name, plan, session, models, data, tmp_path):
    job = plan(name)
    assert job.setup.policy.runtime == ("torch" if name == "torch" else "lowered")
    found = session.start(job, tmp_path / "run").to_json()
    expected, returns = PlainLoop(data).run(predictor(models[name]))
    assert_counts(found, tmp_path / "run", expected, returns)
    assert len(found["action_distribution"]) >= 3
    baseline, its_returns = PlainLoop(data).run(threshold)
    assert found["baseline"]["action_distribution"] == baseline["action_distribution"]
    assert found["baseline"]["difference"] == pytest.approx(found["mean"] - np.mean([*its_returns.values()]))


def test_the_command_has_its_defaults_and_any_workers_give_the_same(plan, session, home, models, tmp_path):
    folder = awkward_folder(tmp_path / "data/processed", np.float64, count=1500)
    shutil.copy(home / "untrained.zip", model := tmp_path / "best_model.zip")
    (tmp_path / "data/models/best").mkdir(parents=True)
    model.rename(tmp_path / "data/models/best" / model.name)
    done = farm("moderate", "--workers", 3, "--out", "a", "--json", cwd=tmp_path)
    assert (
        "episodes.json are skipped: '70', 't\u00e9-32'" in done.stderr and done.stderr.count("skipped") == 1
    )
    found, alone = json.loads(done.stdout), session.start(plan("untrained", folder), tmp_path / "b")
    assert export(tmp_path / "a") == export(tmp_path / "b")
    assert found["fairness"] == json.loads(json.dumps(alone.to_json()["fairness"]))
    overall = found["action_distribution"]["BAN"] / found["total_steps"]
    for language, counts in found["language_action_counts"].items():
        ratio = counts.get("BAN", 0) / sum(counts.values()) / overall
        assert found["fairness"][language]["ratio"] == pytest.approx(ratio)


@pytest.mark.parametrize("options", [{}, {"episodes": 25}, {"episodes": 25, "seed": 1}, {"episodes": 10**6}])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_threshold_rule_on_drawn_threads(options, dtype, plan, session, tmp_path):
    folder = awkward_folder(tmp_path / "data", dtype)
    found = session.start(plan("threshold", folder, **options), tmp_path / "run").to_json()
    assert_counts(found, tmp_path / "run", *PlainLoop(folder).run(threshold, **options))


def test_saved_normalisation_is_applied(plan, session, models, data, tmp_path):
    normaliser = VecNormalize(DummyVecEnv([lambda: gym.make(ENV_ID, data=data)]))
    normaliser.reset()
    for step in range(50):
        normaliser.step([step % 5])
    normaliser.save(tmp_path / "stats.pkl")
    found = session.start(
        plan("trained", normalize=str(tmp_path / "stats.pkl"), episodes=20), tmp_path / "run"
    )
    act = predictor(models["trained"])
    expected = PlainLoop(data).run(lambda seen, *rest: act(normaliser.normalize_obs(seen), *rest), 20)
    assert_counts(found.to_json(), tmp_path / "run", *expected)


def test_near_ties_fall_as_they_do_in_sb3():
    source = np.random.default_rng(0)
    logits = (source.normal(0, 0.003, (20_000, 1)) + source.normal(0, 1e-6, (20_000, 5))).astype(np.float32)
    masks = (source.random(logits.shape) < 0.7) | (np.arange(5) == 1)
    theirs = MaskableCategorical(logits=torch.tensor(logits), masks=masks).probs.argmax(dim=1).numpy()
    assert (np.where(masks, logits, -np.inf).argmax(axis=1) != theirs).sum() > 200
    assert (choose(logits, masks) != theirs).sum() < 10


def test_a_run_is_finished_but_not_added_to_and_outlives_its_data(plan, session, tmp_path):
    folder, path = awkward_folder(tmp_path / "data", count=1500), tmp_path / "run"
    session.start(plan("untrained", folder, episodes=1200), path)
    whole = export(path)
    with sqlite3.connect(path / "results.sqlite") as database:
        database.execute("DELETE FROM batches WHERE stop = 1200")
    with RunFolder.open(path, write=True) as run:
        job = load_job(run)
        assert not job.result(run).clean
        with pytest.raises(BadInput, match="finished but not added to"):
            resized(job, {}, 5)
        assert session.resume(job, run).clean
        np.save(folder / "toxicity_scores.npy", np.zeros(400))
        with pytest.raises(BadInput, match=r"toxicity_scores\.npy has changed"):
            session.resume(job, run)
        shutil.rmtree(folder)
        blocks = list(report_of(job, run).blocks())
    assert export(path) == whole
    assert [len(block.series) for block in blocks if isinstance(block, Bars)] == [2]
    assert any("Empty threads" in block.text for block in blocks if isinstance(block, Caution))


def test_a_thread_with_unusable_outputs_is_in_no_figure(plan, session, data, tmp_path):
    job = plan("untrained")
    session.start(job, tmp_path / "run")
    with RunFolder.open(tmp_path / "run", write=True) as run:
        task = job._task(run, session.helper)
        files = {key: Path(file.path) for key, file in task.files.items()}
        network = Network.load(files["network"])
        weight = np.zeros((5, network.layers[0].weight.shape[1]), np.float32)
        weight[0, 1] = 3e38  # With the bias, ALLOW overflows on Russian.
        replace(network, layers=(Layer(weight, np.full(5, 3e38, np.float32)),)).save(tmp_path / "network")
        run.results.discard(task.name)
        runner = ThreadRunner(task.payload, files | {"network": tmp_path / "network"})
        run.results.add(task.name, runner.run(Batch(0, 60)), "local")
        result = job.result(run)
    sound = [thread for thread in PlainLoop(data).threads if "ru" not in thread.get("languages", [])]
    assert 0 < result.to_json()["failed"] == 60 - len(sound) and not result.clean
    assert result.steps == sum(len(thread["step_indices"]) for thread in sound)
    assert result.document().sections[-1].title == "Failures"


def test_farm_eval_gives_each_thread_the_same_return(plan, session, evaluate, home, data, tmp_path):
    session.start(plan("trained"), tmp_path / "replay")
    returns = {row["thread_id"]: float(row["return"]) for row in exported_rows(tmp_path / "replay")}
    evaluate(home / "trained.zip", env=ENV_ID, env_args={"data": str(data)}, episodes=40, by=["thread_id"])
    rows = exported_rows(tmp_path / "run0")
    assert [float(row["return"]) for row in rows] == [returns[row["thread_id"]] for row in rows]
    assert len({row["thread_id"] for row in rows}) > 20
