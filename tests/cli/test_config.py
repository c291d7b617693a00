import json
import shutil

from tests.commands import DEMO_POLICY, farm_json

CONFIG = """\
policy: models/my model.zip
env: Acrobot-v1
env_arg: {max_episode_steps: 90, render_mode: rgb_array}
max-steps: 80
episodes: 1e2
stochastic: yes
out: results
"""


def test_keys_are_flags_paths_follow_the_file_and_flags_win(tmp_path):
    folder = tmp_path / "études"
    (folder / "models").mkdir(parents=True)
    shutil.copy(DEMO_POLICY, folder / "models" / "my model.zip")
    (folder / "c.yaml").write_text(CONFIG, "utf-16", newline="\r\n")
    (result,) = farm_json("eval", "--config", "études/c.yaml", cwd=tmp_path)["results"]
    assert (result["policy"], result["episodes"], result["mode"], result["min"]) == (
        "my model",
        100,
        "sampled",
        -80,
    )
    assert (folder / "results" / "run.json").exists()

    flags = ["--deterministic", "--episodes", 7, "--out", "here", "--env-arg", "max_episode_steps=20"]
    (result,) = farm_json("eval", "--config", "études/c.yaml", *flags, cwd=tmp_path)["results"]
    assert (result["episodes"], result["mode"], result["min"]) == (7, "deterministic", -20)
    env = json.loads((tmp_path / "here" / "run.json").read_text())["job"]["specs"][0]["env"]
    assert env["arguments"] == {"max_episode_steps": 20, "render_mode": "rgb_array"}
