from pathlib import Path

import pytest

from farm.errors import BadInput
from farm.inputs.experiments import Model, origins
from farm.inputs.labels import labels_of, read_labels

ENV = "CartPole-v1"
LAYOUTS = {
    "folders": {
        "exp/ppo/seed0/checkpoints/rl_model_100_steps.zip": "ppo/seed0",
        "exp/ppo/seed0/checkpoints/rl_model_200_steps.zip": "ppo/seed0",
        "exp/ppo/seed0/eval/best_model.zip": "ppo/seed0",
        "exp/ppo/seed0/ppo_cartpole.zip": "ppo/seed0",
        "exp/ppo/seed1/checkpoints/rl_model_100_steps.zip": "ppo/seed1",
        "exp/a2c/seed0/checkpoints/rl_model_100_steps.zip": "a2c/seed0",
    },
    "one method": {
        "exp/ppo/seed0/rl_model_100_steps.zip": "ppo/seed0",
        "exp/ppo/seed0/final.zip": "ppo/seed0",
        "exp/ppo/seed1/rl_model_200_steps.zip": "ppo/seed1",
    },
    "the Zoo": {
        f"logs/ppo/{ENV}_1/{ENV}.zip": "ppo/run1",
        f"logs/ppo/{ENV}_1/best_model.zip": "ppo/run1",
        f"logs/ppo/{ENV}_2/{ENV}.zip": "ppo/run2",
        f"logs/a2c/{ENV}_1/{ENV}.zip": "a2c/run1",
    },
    "one folder": {
        "all/new_seed0_100_steps.zip": "new/seed0",
        "all/new_seed0_final.zip": "new/seed0",
        "all/new_seed1_100_steps.zip": "new/seed1",
        "all/old_seed0.zip": "old/seed0",
    },
    "seeds above methods": {
        "seed0/ppo/model.zip": "ppo/seed0",
        "seed1/ppo/model.zip": "ppo/seed1",
        "seed0/a2c/model.zip": "a2c/seed0",
    },
    "a grid of settings": {
        "ppo/fast/seed0/model.zip": "ppo/fast/seed0",
        "ppo/slow/seed0/model.zip": "ppo/slow/seed0",
        "a2c/fast/seed0/model.zip": "a2c/seed0",
    },
    "dates": {
        "ppo/2024-01-01/model.zip": "ppo/2024-01-01",
        "ppo/2024-01-02/model.zip": "ppo/2024-01-02",
        "a2c/2024-01-01/model.zip": "a2c",
    },
    "CleanRL": {
        f"runs/{ENV}__dqn__1__1700000000/dqn.cleanrl_model": "dqn/seed1",
        f"runs/{ENV}__dqn__2__1700000900/dqn.cleanrl_model": "dqn/seed2",
        f"runs/{ENV}__c51__1__1700000000/c51.cleanrl_model": "c51/seed1",
    },
    "a folder for each step": {
        "ppo/seed0/100/policy.onnx": "ppo/seed0",
        "ppo/seed0/200/policy.onnx": "ppo/seed0",
        "a2c/seed0/100/policy.onnx": "a2c/seed0",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_the_usual_layouts(layout):
    found = origins([Model(Path("/home") / path) for path in layout], ENV)
    assert [origin.run for origin in found] == list(layout.values())


def test_what_a_file_records_comes_before_its_name():
    paths = [Path("/x/seed3/model_100.pt"), Path("/x/seed4/rl_model_5_steps.zip")]
    named, recorded = origins([Model(paths[0]), Model(paths[1], seed=9, steps=7)], ENV)
    assert (named.seed, named.steps, recorded.seed, recorded.steps) == (3, 100, 9, 7)


def test_numbered_files_are_checkpoints_only_if_their_steps_differ():
    def runs(steps):
        models = [Model(Path(f"/x/ppo_{n}.zip"), steps=each) for n, each in enumerate(steps)]
        return len({origin.run for origin in origins(models, ENV)})

    assert (runs([10, 20, 30]), runs([30, 30, 30])) == (1, 3)


def test_a_label_names_the_method_of_all_below_it(tmp_path):
    paths = [tmp_path / path for path in ("a/seed0/m.zip", "lr=1/seed1/m.zip", "c/seed0/m.zip")]
    for path in paths:
        path.parent.mkdir(parents=True)
    labels = read_labels([{"k=2": tmp_path / "a"}, f"k=2={tmp_path}/lr=1"])
    found = origins([Model(path, label=labels_of([path], labels)[0]) for path in paths], ENV)
    assert [origin.run for origin in found] == ["k=2/seed0", "k=2/seed1", "c/seed0"]


@pytest.mark.parametrize(("given", "cause"), [(["x=a", "y=b/../a"], "both x and y"), (["a"], "NAME=PATH")])
def test_labels_that_cannot_be_meant_are_refused(given, cause):
    with pytest.raises(BadInput, match=cause):
        read_labels(given)
