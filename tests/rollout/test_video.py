"""Replays are recorded as videos, and the files read back."""

import sys

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image, ImageSequence

from farm.errors import BadInput
from farm.jobs.episodes.replay import replay
from farm.store.folder import RunFolder
from tests.commands import DEMO_POLICY, farm_json

imageio_ffmpeg = pytest.importorskip("imageio_ffmpeg")


def lamp(fault=None):
    """A factory without arguments. The picture, of odd sides, shows the seed and the step."""

    class Lamp(gym.Env):
        metadata = {"render_modes": [] if fault == "blind" else ["rgb_array"], "render_fps": 10}
        observation_space = action_space = gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.seed, self.steps, self.bonus = seed, 0, 0.0
            return 0, {}

        def step(self, action):
            self.steps += 1
            return 0, 1 + self.bonus, self.steps == 3 + self.seed % 4, False, {}

        def render(self):
            assert self.render_mode == "rgb_array"
            if self.steps == 2 and fault == "raises":
                raise KeyError("sprite")
            self.bonus += fault == "meddles"
            picture = np.full((15, 21, 3), (self.seed % 256, 30 * self.steps, 0), np.uint8)
            return "text" if fault == "text" else picture

    return lambda: Lamp()


class Idler:
    def __init__(self, num_envs, num_actions):
        pass

    def batched_step(self, observations, rewards, dones, infos):
        return [0] * len(observations)


def record(result, episode, video):
    with RunFolder.open(result.run) as run:
        return replay(run, None, episode, video)


def mp4_frames(path):
    about, *frames = imageio_ffmpeg.read_frames(str(path))
    return np.frombuffer(b"".join(frames), np.uint8).reshape(-1, *about["size"][::-1], 3)


def test_a_compiled_episode_is_drawn_by_gymnasium(evaluate, tmp_path):
    result = evaluate(DEMO_POLICY, "Acrobot-v1", episodes=3, max_steps=12)
    replayed = farm_json("replay", result.run, 2, "--video", "new folder/épisode.MP4", cwd=tmp_path)
    assert replayed["filmed"] == replayed["stored"]
    env = gym.make("Acrobot-v1", render_mode="rgb_array")
    env.reset(seed=int(result.seeds[2]))
    frames = mp4_frames(tmp_path / "new folder" / "épisode.MP4").astype(int)
    distances = np.abs(frames - env.render()).mean(axis=(1, 2, 3))
    assert len(frames) == 13
    assert distances.argmin() == 0 and distances[0] < 3


def test_of_an_agents_group_only_the_episode_asked_for_is_recorded(evaluate, tmp_path):
    result = evaluate(Idler, lamp(), episodes=16)
    record(result, 6, tmp_path / "six.gif")
    with Image.open(tmp_path / "six.gif") as gif:
        colours = [frame.convert("RGB").getpixel((3, 3)) for frame in ImageSequence.Iterator(gif)]
    assert colours == [(result.seeds[6] % 256, 30 * step, 0) for step in range(result.lengths[6] + 1)]
    record(result, 6, tmp_path / "six.mp4")
    assert mp4_frames(tmp_path / "six.mp4").shape == (len(colours), 16, 22, 3)


def test_drawing_that_changes_the_episode_is_reported(evaluate, tmp_path):
    replayed = record(evaluate("random", lamp("meddles"), episodes=1), 0, tmp_path / "a.gif")
    assert replayed.clean and replayed.on_video.total > replayed.stored.total
    assert "another result" in repr(replayed.document())


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("blind", "cannot draw itself"), ("raises", "KeyError: 'sprite'"), ("text", "gave 'text'")],
)
def test_an_environment_that_cannot_render_leaves_an_earlier_video_alone(fault, cause, evaluate, tmp_path):
    (folder := tmp_path / "videos").mkdir()
    (folder / "a.mp4").write_text("earlier")
    with pytest.raises(BadInput, match=cause):
        record(evaluate("random", lamp(fault), episodes=1), 0, folder / "a.mp4")
    assert [file.read_text() for file in folder.iterdir()] == ["earlier"]


def test_a_wrong_file_and_a_missing_extra_are_named(evaluate, tmp_path, monkeypatch):
    result = evaluate("random", lamp(), episodes=1)
    with pytest.raises(BadInput, match=r"\.mp4 or \.gif"):
        record(result, 0, tmp_path / "a.avi")
    (tmp_path / "folder.mp4").mkdir()
    with pytest.raises(BadInput, match="Cannot write"):
        record(result, 0, tmp_path / "folder.mp4")
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(BadInput, match=r"pip install .*\[video\]"):
        record(result, 0, tmp_path / "a.mp4")
