"""Trees of methods and seeds, monitor files, progress.csv and event files."""

import json
import sys

import numpy as np
import pytest

from farm.errors import BadInput
from farm.jobs.analyze.baselines import Baseline
from farm.jobs.analyze.logs import find_trials
from farm.jobs.analyze.result import trial_results


def monitor(path, returns, began=0.0, success=None):
    rows = [f"{total},100,{n + 1}.0,{success and success[n]}" for n, total in enumerate(returns)]
    path.parent.mkdir(parents=True, exist_ok=True)
    header = "#" + json.dumps({"t_start": 1.7e9 + began, "env_id": "None"})
    path.write_text("\n".join([header, "r,l,t,is_success", *rows, ""]))


def evaluations(folder, level):
    folder.mkdir(parents=True, exist_ok=True)
    successes = np.array([[False, False], [True, False], [True, True]])
    np.savez(folder / "evaluations", timesteps=[1, 2, 3], results=np.full((3, 2), level), successes=successes)


def shape(trials):
    return {trial.name: len(trial.sessions) for trial in trials}


def test_a_tree_of_methods_and_seeds_is_a_trial_for_each_method(tmp_path):
    for method in ("ppo", "a2c"):
        for seed in range(3):
            evaluations(tmp_path / method / f"seed{seed}" / "eval", seed)
            monitor(tmp_path / method / f"seed{seed}" / "monitor.csv", [-5] * 10)
    for mode, first in ((None, [0, 1, 2]), ("train", [-5, -5, -5])):
        trials, warnings = find_trials([tmp_path], mode)
        assert (shape(trials), warnings) == ({"ppo": 3, "a2c": 3}, [])
        assert [session.returns[0] for session in trials[0].sessions] == first
        assert len({session.name for session in trials[0].sessions}) == 3
    assert shape(find_trials([tmp_path / "ppo" / "seed0", tmp_path / "ppo" / "seed1"], None)[0]) == {"ppo": 2}


def test_folders_that_name_no_seed_are_pooled_only_by_a_label(tmp_path):
    for name in ("fast", "slow"):
        evaluations(tmp_path / "ppo" / name, 1)
    assert shape(find_trials([tmp_path], None)[0]) == {"fast": 1, "slow": 1}
    labels = [("Ours", str(tmp_path / "ppo"))]
    assert shape(find_trials([tmp_path], None, labels=labels)[0]) == {"Ours": 2}
    with pytest.raises(BadInput, match="no learning curve there"):
        find_trials([tmp_path], None, labels=[("x", "/elsewhere")])


def test_monitor_files_named_for_seeds_are_separate_runs(tmp_path):
    for seed in range(3):
        monitor(tmp_path / "ppo" / f"seed{seed}.monitor.csv", [seed] * 40, began=100 * seed)
    [trial], warnings = find_trials([tmp_path], None)
    assert (trial.name, warnings) == ("ppo", [])
    assert [(each.frames[-1], each.returns[-1]) for each in trial.sessions] == [(4000, n) for n in range(3)]


def test_the_parts_of_a_resumed_training_follow_each_other_in_time(tmp_path):
    for name, level, began in (("b", 10, 0), ("a", 50, 1000), ("c", 90, 2000)):
        for rank in (0, 1):
            monitor(tmp_path / f"{name}{rank}.monitor.csv", [level + rank] * 10, began + rank / 10)
    [trial], [warning] = find_trials([tmp_path], None)
    assert trial.sessions[0].returns == [10.5] * 10 + [50.5] * 10 + [90.5] * 10
    assert trial.sessions[0].frames[-1] == 6000
    assert "one after another" in warning


def test_another_score_is_read_from_each_log_or_refused(tmp_path):
    evaluations(tmp_path / "a", 7)
    monitor(tmp_path / "b" / "monitor.csv", [7] * 10, success=[False] * 4 + [True] * 6)
    trials, _ = find_trials([tmp_path], None, "is_success")
    assert [trial.sessions[0].returns for trial in trials] == [[0, 0.5, 1], [0] * 4 + [1] * 6]
    with pytest.raises(BadInput, match=r"does not hold cost.*no column cost"):
        find_trials([tmp_path], None, "cost")


def tensorboards(folder, tag):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder), {"scalars": 0}).Reload().Scalars(tag)
    return [each.step for each in events], [each.value for each in events]


def curve(path, mode=None, score="return"):
    [trial], _ = find_trials([path], mode, score)
    return trial.sessions[0].frames, trial.sessions[0].returns


@pytest.fixture
def writer():
    pytest.importorskip("tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    def write(folder, points, tag="charts/episodic_return", new_style=False, **options):
        with SummaryWriter(str(folder), **options) as file:
            for step, value in points:
                file.add_scalar(tag, value, step, new_style=new_style)

    return write


def test_what_sb3_logs_in_a_resumed_training(writer, tmp_path):
    from stable_baselines3 import A2C
    from stable_baselines3.common.logger import configure

    model = A2C("MlpPolicy", "CartPole-v1", seed=0, n_steps=50, tensorboard_log=str(tmp_path / "tb"))
    model.learn(200, log_interval=1)
    model.learn(200, log_interval=1, reset_num_timesteps=False)
    model.logger.close()
    [folder] = (tmp_path / "tb").iterdir()
    assert curve(tmp_path / "tb") == tensorboards(folder, "rollout/ep_rew_mean")
    assert curve(tmp_path / "tb")[0][-1] == 400

    model.set_logger(configure(str(tmp_path / "both"), ["csv", "tensorboard"]))
    model.learn(200, log_interval=1)
    model.logger.close()
    frames, returns = tensorboards(tmp_path / "both", "rollout/ep_rew_mean")
    for path in (tmp_path / "both", tmp_path / "both" / "progress.csv"):
        assert curve(path) == (frames, pytest.approx(returns))


@pytest.mark.parametrize("purge_step", [None, 30])
def test_a_training_resumed_from_an_earlier_step_and_cut_short(writer, purge_step, tmp_path):
    writer(tmp_path, [(10 * n, n) for n in range(6)], filename_suffix=".a")
    writer(tmp_path, [(10 * n, 100 + n) for n in range(3, 9)], purge_step=purge_step, filename_suffix=".b")
    [last] = tmp_path.glob("*.b")
    last.write_bytes(last.read_bytes()[:-7])
    frames, returns = curve(tmp_path)
    assert (frames, returns) == tensorboards(tmp_path, "charts/episodic_return")
    assert (returns[-1], len(returns)) == (107, 8 if purge_step else 11)
    assert bool(find_trials([tmp_path], None)[1]) == (purge_step is None)


def test_cleanrl_seeds_are_pooled_on_one_grid(writer, tmp_path):
    for seed, stride in ((1, 7), (2, 50)):
        points = [(step, step / 100) for step in range(stride, 1001, stride)]
        writer(tmp_path / f"CartPole-v1__dqn__{seed}__1700000000", points, new_style=seed == 2)
    [trial], _ = find_trials([tmp_path], None)
    assert (trial.name, trial.env.id, len(trial.sessions)) == ("dqn", "CartPole-v1", 2)
    [result] = trial_results([trial], {"CartPole-v1": Baseline()})
    series = result.metrics.series
    assert series["return"] == pytest.approx(series["frame"] / 100, abs=0.25)
    assert result.frames == 1000


def test_any_scalar_can_be_the_score(writer, tmp_path):
    writer(tmp_path, [(1, 4), (2, 5), (3, 6)], "Metrics/error")
    assert curve(tmp_path, score="Metrics/error") == ([1, 2, 3], [4, 5, 6])
    with pytest.raises(BadInput, match=r"does not log return\. It has Metrics/error"):
        curve(tmp_path)


def test_event_files_without_tensorboard_name_the_extra(tmp_path, monkeypatch):
    (tmp_path / "events.out.tfevents.1.host").write_bytes(b"")
    monkeypatch.setitem(sys.modules, "tensorboard.backend.event_processing.event_accumulator", None)
    with pytest.raises(BadInput, match=r"episode-farm\[tensorboard\]"):
        find_trials([tmp_path], None)
