"""A resume never mixes the rows of old and new code or data."""

import numpy as np
import pytest

from tests.commands import export, farm, refusal

SIMULATOR = """
import os
import gymnasium as gym
import numpy as np

class Market(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(3)

    def __init__(self):
        self.prices = np.load("prices.npy")
        open("market.log", "a").write("made")

    def reset(self, *, seed=None, options=None):
        self.seed = seed
        return 0, {}

    def step(self, action):
        if self.seed == 1327217885 + 13:
            import crash_rules
        return 0, self.prices[action] + float(os.environ.get("FEE", 0)), True, False, {}

class Trader:
    def __init__(self, num_envs, num_actions):
        self.choice = int(open("weights.txt").read())

    def batched_step(self, observations, rewards, dones, infos):
        return [self.choice] * len(observations)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "market.py").write_text(SIMULATOR)
    (folder / "crash_rules.py").write_text("DROP = 1\n")
    (folder / "weights.txt").write_text("1")
    np.save(folder / "prices.npy", [1.0, 2.0, 3.0])
    arguments = ["market:Trader", "--env", "market:Market", "--episodes", 32, "--workers", 1, "--out", "run"]
    farm("eval", *arguments, cwd=folder)
    return folder


@pytest.mark.parametrize("name", ["crash_rules.py", "weights.txt", "prices.npy"])
def test_a_file_that_episodes_use_may_not_change(name, project):
    original = (project / name).read_bytes()
    (project / name).write_bytes(original + b" ")
    try:
        assert f"{name} has changed" in refusal("resume", "run", "--add", 16, "--workers", 1, cwd=project)
    finally:
        (project / name).write_bytes(original)


def test_a_change_that_no_file_shows_is_found_by_playing_rows_again(project, monkeypatch):
    before = export(project / "run"), (project / "run" / "run.json").read_text()
    with monkeypatch.context() as patch:
        patch.setenv("FEE", "5")
        assert "now gives another return" in refusal(
            "resume", "run", "--add", 16, "--workers", 1, cwd=project
        )
    assert (export(project / "run"), (project / "run" / "run.json").read_text()) == before
    farm("resume", "run", "--add", 16, "--workers", 1, cwd=project)
    assert export(project / "run").count(",2.0,") == 48
