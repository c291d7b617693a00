import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from farm.domains.moderation import ENV_ID
from farm.domains.moderation.dataset import open_folder
from farm.domains.moderation.env import ModerationArrayEnv
from farm.domains.moderation.rules import LANGUAGES
from tests.domains.moderation.folders import awkward_folder
from tests.domains.moderation.plain_loop import PlainLoop

pytestmark = pytest.mark.filterwarnings("ignore:Empty threads")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_every_observation_mask_and_reward_is_the_plain_loops(tmp_path, dtype):
    folder, source = awkward_folder(tmp_path, dtype), np.random.default_rng(1)
    env, loop = gym.make(ENV_ID, data=folder, languages="ru, en,hin"), PlainLoop(folder, ["ru", "en", "hin"])
    steps = []

    def choose(observation, mask, score):
        assert not steps[-1][2]
        for key, value in observation.items():
            np.testing.assert_array_equal(steps[-1][0][key], value, strict=True)
        assert np.array_equal(env.unwrapped.action_masks(), mask)
        action = source.choice(np.flatnonzero(mask))
        steps.append(env.step(action))
        return action

    for position, thread in enumerate(loop.threads):
        if thread["step_indices"]:
            observation, info = env.reset(options={"thread": position})
            assert info["thread_id"] == str(thread["thread_id"])
            steps.append((observation, 0, False))
            for _, score, action, reward in loop.play(thread, choose):
                assert steps[-1][1] == reward
                assert steps[-1][4]["false_positive"] == (score < 0.3 and action != "ALLOW")
                assert steps[-1][4]["false_negative"] == (score >= 0.7 and action == "ALLOW")
            assert steps[-1][2]


def test_it_passes_gymnasiums_checks_and_refuses_what_it_cannot_play(tmp_path):
    with pytest.warns(UserWarning, match="Empty threads .* skipped: 3"):
        env = gym.make(ENV_ID, data=awkward_folder(tmp_path)).unwrapped
    check_env(env, skip_render_check=True)
    for thread in (7, 60, -1):
        with pytest.raises(ValueError, match="no thread with messages"):
            env.reset(options={"thread": thread})
    for action in (5, -1, 1.5):
        with pytest.raises(ValueError, match="from 0 to 4"):
            env.step(action)


def test_a_seed_starts_the_same_thread_in_any_slot_and_in_gymnasium(tmp_path):
    env = gym.make(ENV_ID, data=awkward_folder(tmp_path))
    together = ModerationArrayEnv(open_folder(tmp_path), LANGUAGES, 20).reset(np.arange(20), np.arange(20))
    alone = [env.reset(seed=seed)[0]["message_embedding"] for seed in range(20)]
    assert np.array_equal(together["message_embedding"], alone)
    assert len(np.unique(alone, axis=0)) > 10
