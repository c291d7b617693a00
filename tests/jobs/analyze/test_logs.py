import shutil

import numpy as np
import pytest

from farm.errors import BadInput
from farm.jobs.analyze.baselines import Baseline
from farm.jobs.analyze.logs import find_trials
from farm.jobs.analyze.result import trial_results

CLEAN = "frame,opt_step,total_reward\n1000,1,2.5\n2000,2,-7.25\n3000,3,1200.5\n"
AS_PEOPLE_SAVE_IT = {
    "Windows": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode(),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "letter case": CLEAN.replace("frame", "Frame").replace("total_reward", "Total Reward").encode(),
    "a title and blank rows": ("Run of Tuesday\n\n" + CLEAN.replace("\n", "\n\n")).encode(),
    "half written": (CLEAN + "4000,4").encode(),
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def monitor(episodes):
    rows = "".join(f"{total},{length},0.1\n" for total, length in episodes)
    return '#{"t_start": 1.5, "env_id": "CartPole-v1"}\nr,l,t\n' + rows


@pytest.mark.parametrize("content", AS_PEOPLE_SAVE_IT.values(), ids=AS_PEOPLE_SAVE_IT)
def test_messy_logs_read_as_clean_ones(content, tmp_path):
    [trial], _ = find_trials([write(tmp_path / "log.csv", content)], None)
    [session] = trial.sessions
    assert (session.frames, session.opt_steps) == ([1000, 2000, 3000], [1, 2, 3])
    assert session.returns == [2.5, -7.25, 1200.5]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("total_reward", "score"), "no column named total_reward"),
        (CLEAN.replace("2.5", "oops"), "line 2: total_reward is 'oops'"),
        (CLEAN + CLEAN, "the frames start again"),
    ],
)
def test_a_log_that_cannot_be_read_names_the_cause(text, cause, tmp_path):
    with pytest.raises(BadInput, match=cause):
        find_trials([write(tmp_path / "log.csv", text)], None)


def test_eval_and_train_files_are_never_pooled(tmp_path):
    write(tmp_path / "a_t0_s0_session_df_eval.csv", CLEAN)
    for session in (0, 1):
        write(tmp_path / f"a_t0_s{session}_session_df_train.csv", CLEAN.replace("2.5", "1.5"))
    firsts = {
        mode: [session.returns[0] for session in find_trials([tmp_path], mode)[0][0].sessions]
        for mode in (None, "eval", "train")
    }
    assert firsts == {None: [2.5], "eval": [2.5], "train": [1.5, 1.5]}
    assert "a_t0_s1_session_df_train.csv" in find_trials([tmp_path], None)[1][0]


def test_folders_are_trials_and_unequal_sessions_are_cut_with_a_warning(tmp_path):
    write(tmp_path / "fast" / "one.csv", CLEAN)
    write(tmp_path / "fast" / "two.csv", CLEAN + "4000,4,99999\n")
    write(tmp_path / "slow" / "one.csv", CLEAN.replace("1200.5", "10.75"))
    fast, slow = trial_results(find_trials([tmp_path], None)[0], {"": Baseline()})
    assert (fast.trial.name, fast.metrics.values["max_strength"]) == ("fast", 1200.5)
    assert "cut to the 3 checkpoints" in fast.cautions[0]
    assert (slow.trial.name, slow.metrics.values["strength"], slow.cautions) == ("slow", 2, [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_monitor_files_merge_onto_one_frame_grid(encoding, tmp_path):
    for rank in (0, 1):
        episodes = [(10 * number + rank, 50) for number in range(20)]
        write(tmp_path / f"{rank}.monitor.csv", monitor(episodes).encode(encoding))
    [trial], _ = find_trials([tmp_path], None)
    assert (trial.env.id, trial.mode) == ("CartPole-v1", "train")
    assert trial.sessions[0].frames == [100 * (number + 1) for number in range(20)]
    assert trial.sessions[0].returns == [10 * number + 0.5 for number in range(20)]


def test_training_episodes_are_not_mixed_with_evaluations_or_taken_for_them(tmp_path):
    write(tmp_path / "train.monitor.csv", monitor([(number, 50) for number in range(20)]))
    write(tmp_path / "eval.monitor.csv", monitor([(1000, 50)] * 10))
    [trial], cautions = find_trials([tmp_path], "eval")
    assert (trial.sessions[0].frames[-1], trial.sessions[0].returns) == (1000, list(range(20)))
    assert "eval.monitor.csv" in cautions[0]
    assert "has no evaluations.npz" in cautions[1]


def test_every_published_agent_is_read_or_named(zoo):
    trials, cautions = find_trials([zoo], None)
    folders = [folder for folder in zoo.glob("*/*") if folder.is_dir()]
    assert len(trials) + len(cautions) == len(folders)
    for trial in trials:
        with np.load(zoo / trial.name / "evaluations.npz") as saved:
            assert trial.sessions[0].returns == pytest.approx(saved["results"].mean(axis=1))


def test_zoo_runs_that_differ_only_in_seed_are_one_trial(zoo, tmp_path):
    for number in (1, 2, 3):
        shutil.copytree(zoo / "ppo" / "CartPole-v1_1", tmp_path / "ppo" / f"CartPole-v1_{number}")
    config = tmp_path / "ppo" / "CartPole-v1_3" / "CartPole-v1" / "config.yml"
    config.chmod(0o644)
    config.write_text(config.read_text().replace("0.98", "0.5"))
    trials, _ = find_trials([tmp_path], None)
    assert [(len(trial.sessions), trial.settings["gamma"]) for trial in trials] == [(2, 0.98), (1, 0.5)]
