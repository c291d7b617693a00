import random
import shutil
import subprocess
import sys
import zipfile

import pytest

from farm.errors import BadInput
from farm.policies.checkpoints import find_policies
from farm.policies.names import Label, distinct_names
from tests.policies.folders import write_settings, write_zip, write_zoo_run

NORMALIZED = {"_last_original_obs": {":serialized:": ""}}
STATISTICS = b"\x80\x04 stable_baselines3.common.vec_env.vec_normalize VecNormalize"


def names(*paths, **options):
    return [found.name for found in find_policies([str(path) for path in paths], **options)]


def only(path, **options):
    [found] = find_policies([str(path)], **options)
    return found


@pytest.fixture
def run(tmp_path):
    folder = write_zoo_run(tmp_path, normalize=True, frame_stack=2)
    for name, steps in (("rl_model_900_steps", 900), ("rl_model_80_steps", 80), ("best_model", 500)):
        write_zip(folder / f"{name}.zip", steps)
    (folder / "CartPole-v1" / "vecnormalize.pkl").write_bytes(STATISTICS)
    (folder / "rl_model_vecnormalize_80_steps.pkl").write_bytes(STATISTICS)
    return folder


def test_a_zoo_folder_stands_for_its_final_model(run):
    found = only(run)
    assert (found.name, found.path, found.training_seed) == ("ppo/CartPole-v1_1", run / "CartPole-v1.zip", 7)
    assert (found.training.env_id, found.training.frame_stack, found.training.deterministic) == (
        "CartPole-v1",
        2,
        True,
    )


def test_checkpoints_come_in_order_of_steps_with_their_own_statistics_if_any(run):
    found = find_policies([str(run)], "all")
    assert [
        (each.name.removeprefix("ppo/CartPole-v1_1"), each.statistics.path.name, each.statistics.borrowed)
        for each in found
    ] == [
        ("/rl_model_80_steps", "rl_model_vecnormalize_80_steps.pkl", False),
        ("/best_model", "vecnormalize.pkl", True),
        ("/rl_model_900_steps", "vecnormalize.pkl", True),
        ("", "vecnormalize.pkl", False),
    ]
    assert only(run, checkpoints="best") == found[1] == only(run / "best_model.zip")


def test_every_spelling_of_a_path_gives_the_same_policy(run, tmp_path, monkeypatch):
    expected = only(run)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(run)
    (tmp_path / ".latest").symlink_to(run)
    (tmp_path / ".model.zip").symlink_to(run / "CartPole-v1.zip")
    spellings = [".", "../CartPole-v1_1/", "CartPole-v1.zip", "CartPole-v1", "~/ppo/CartPole-v1_1", "..", "~"]
    for spelling in [*spellings, "~/.latest", "~/.model.zip"]:
        assert only(spelling) == expected, spelling


def test_a_renamed_zoo_folder_keeps_its_settings(run, tmp_path):
    moved = run.rename(tmp_path / "mon meilleur agent é")
    (moved / "CartPole-v1").rename(moved / "settings")
    found = only(moved)
    assert (found.training.env_id, found.statistics.path) == (
        "CartPole-v1",
        moved / "settings" / "vecnormalize.pkl",
    )


def test_a_hub_download_with_links_to_blobs(tmp_path):
    folder = write_settings(tmp_path / "snapshots" / "4f2a", normalize=True)
    (folder / "ppo-CartPole-v1.zip").symlink_to(write_zip(tmp_path / ".blobs" / "9c1e"))
    (folder / "vec_normalize.pkl").write_bytes(STATISTICS)
    (folder / "env_kwargs.yml").write_text("render_mode: rgb_array\nsutton_barto_reward: true\n")
    with zipfile.ZipFile(folder / "train_eval_metrics.zip", "w") as metrics:
        metrics.writestr("evaluations.npz", "")
    for path in (folder, tmp_path, folder / "ppo-CartPole-v1.zip"):
        found = only(path)
        assert (found.name, found.statistics.path) == ("ppo-CartPole-v1", folder / "vec_normalize.pkl")
        assert (found.training.env_args, found.statistics.borrowed) == ({"sutton_barto_reward": True}, False)


def test_a_plain_folder_of_checkpoints(tmp_path):
    for steps in (1000, 200, 30):
        write_zip(tmp_path / f"sac_{steps}_steps.zip", steps)
    (tmp_path / "._sac_30_steps.zip").write_text("macOS")
    (tmp_path / "config.yml").write_text("learning_rate: 3\n")
    assert names(tmp_path) == ["sac_30_steps", "sac_200_steps", "sac_1000_steps"]
    assert names(tmp_path, checkpoints="final") == ["sac_1000_steps"]
    write_zip(tmp_path / "sac_lr0.01")
    assert names(tmp_path) == ["sac_lr0.01"]
    with pytest.raises(BadInput, match=r"no best_model\.zip"):
        names(tmp_path, checkpoints="best")


def test_a_tree_with_a_loop_and_runs_of_the_same_name(run, tmp_path):
    shutil.copytree(run, tmp_path / "old" / "ppo" / run.name)
    (tmp_path / "old" / "up").symlink_to(tmp_path)
    write_zoo_run(tmp_path, "Acrobot-v1")
    assert names(tmp_path) == [
        "old/ppo/CartPole-v1_1",
        "ppo/Acrobot-v1_1",
        f"{tmp_path.name}/ppo/CartPole-v1_1",
    ]
    assert "ppo/Acrobot-v1_1" in find_policies([str(tmp_path)], "best")[0].warnings[0]


def test_the_same_file_twice_gets_two_names(tmp_path):
    first, other = write_zip(tmp_path / "a" / "model.zip"), write_zip(tmp_path / "b" / "model.zip")
    assert names(first, first) == ["model", "model#2"]
    assert names(first, other, first) == ["a/model", "b/model", "a/model#2"]


def test_names_are_always_distinct():
    rng = random.Random(0)
    for _ in range(500):
        addresses = [tuple(rng.choices(["a", "b", "a#2", "a#3"], k=rng.randint(1, 3))) for _ in range(6)]
        assert len(set(distinct_names([Label(parts, rng.randint(1, 2)) for parts in addresses]))) == 6


def test_missing_statistics_are_refused_with_the_file_to_look_for(run, tmp_path):
    (run / "CartPole-v1" / "vecnormalize.pkl").unlink()
    with pytest.raises(BadInput, match=r"CartPole-v1/vecnormalize\.pkl.*--normalize FILE.*--normalize none"):
        only(run)
    alone = write_zip(tmp_path / "alone" / "model.zip", **NORMALIZED)
    with pytest.raises(BadInput, match=r"alone/vecnormalize\.pkl"):
        only(alone)
    (alone.parent / "stats.pkl").write_bytes(STATISTICS)
    with pytest.raises(BadInput, match=r"stats\.pkl is nearby"):
        only(alone)
    assert only(alone, normalize=str(alone.parent / "stats.pkl")).statistics.path.name == "stats.pkl"
    waived = only(alone, normalize="none").statistics
    assert waived.path is None and "without the statistics" in waived.warnings[0]
    with pytest.raises(BadInput, match="no file"):
        only(alone, normalize="absent.pkl")


def test_one_file_given_for_several_models_is_not_taken_for_the_own_of_each(tmp_path):
    models = [write_zip(tmp_path / f"step{steps}.zip", steps, **NORMALIZED) for steps in (100, 200)]
    (file := tmp_path / "stats.pkl").write_bytes(STATISTICS)
    assert not only(models[0], normalize=str(file)).statistics.borrowed
    assert [each.statistics.borrowed for each in find_policies(models, normalize=str(file))] == [True, True]
    with pytest.raises(BadInput, match="no file"):
        only(models[0], normalize="~$stats.pkl")


def test_unused_statistics_beside_an_off_policy_model_get_a_warning(tmp_path):
    model = write_zip(tmp_path / "sac.zip", buffer_size=10, **NORMALIZED)
    assert only(model).statistics.warnings == ()
    (tmp_path / "vecnormalize.pkl").write_bytes(STATISTICS)
    choice = only(model).statistics
    assert choice.path is None and "--normalize FILE" in choice.warnings[0]
    assert only(model, normalize="none").statistics.warnings == ()


@pytest.mark.parametrize("place", ["stats/obs.pkl", "vec_normalize", "logs/vecnormalize.pkl"])
def test_unused_statistics_anywhere_in_the_run_get_a_warning(place, tmp_path):
    for folder in ("run/checkpoints", "run/stats", "run/logs", "other/checkpoints"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "run" / place).write_bytes(STATISTICS)
    for run, expected in (("run", 1), ("other", 0)):
        model = write_zip(tmp_path / run / "checkpoints" / "model.zip", buffer_size=10)
        assert len(only(model).statistics.warnings) == expected


def test_a_name_too_long_to_take_a_suffix_is_a_name_like_any_other(tmp_path):
    assert only(write_zip(tmp_path / f"{'a' * 250}.zip")).name == "a" * 250
    with pytest.raises(BadInput, match="There is no policy"):
        only(tmp_path / ("b" * 253))


def zip_of(*members):
    def write(path):
        with zipfile.ZipFile(path, "w") as file:
            for member in members:
                file.writestr(member, "[")

    return write


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: write_zip(path.with_name("modle.zip")), "Did you mean 'modle.zip'"),
        (lambda path: path.touch(), "not a whole zip"),
        (lambda path: path.write_bytes(write_zip(path).read_bytes()[:-30]), "not a whole zip"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        (zip_of("data", "parameter_list"), "TensorFlow"),
        (zip_of("policy/data.pkl"), r"model\.save"),
        (zip_of("model/data", "model/policy.pth"), "unpack it"),
        (zip_of("data", "policy.pth"), "damaged"),
        (lambda path: path.mkdir(), "no SB3 model"),
    ],
)
def test_what_is_not_a_model_is_explained(write, message, tmp_path):
    write(tmp_path / "model.zip")
    with pytest.raises(BadInput, match=message):
        only(tmp_path / "model.zip")


def test_a_half_written_checkpoint_is_not_passed_over(run):
    (run / "rl_model_950_steps.zip").write_bytes(b"PK\3\4")
    with pytest.raises(BadInput, match="rl_model_950_steps"):
        names(run, checkpoints="all")


def test_finding_and_preparing_import_nothing_heavy():
    code = "import sys, farm.policies.sources as s; [s.FORMATS[name] for name in s.FORMATS]"
    code += "; print({'torch', 'gymnasium', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
