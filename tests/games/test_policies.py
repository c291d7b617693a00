"""Each kind of saved policy acts here as it does in the library that made it."""

import functools
import io

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import QRDQN, MaskablePPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3

from farm.errors import BadInput
from farm.games.folder import read_hparams
from farm.games.interface import make_role, to_action, without_mask
from farm.games.play import Trajectory, load_policy
from farm.games.ppo import Learner
from farm.games.spec import Training, make_game
from tests.games.economist import SIZES, Network, write_economist
from tests.games.toys import mixture

VECTOR, CHOICE, FORCE = spaces.Box(-1, 1, (3,)), spaces.Discrete(3), spaces.Box(-2, 4, (2,))
MASKED = spaces.Dict(observation=VECTOR, action_mask=spaces.MultiBinary(3))


def saved(thing):
    torch.save(thing, file := io.BytesIO())
    return file.getvalue()


def test_the_ai_economists_networks_load_on_a_cpu_and_are_saved_in_the_same_form(tmp_path):
    game = make_game(read_hparams(write_economist(tmp_path)).game)
    for name, (inputs, sizes) in SIZES.items():
        path = tmp_path / "saved_models" / f"{name}_policy_latest.pt"
        assert b"cuda:0" in path.read_bytes()
        policy, network = load_policy(path.read_bytes(), game.roles[name], str(path)), Network(inputs, sizes)
        network.load_state_dict(torch.load(path, map_location="cpu"))
        observations = 10 * torch.rand(5, inputs)
        chances = policy.played(policy(observations, None), None).log_chances.exp()
        for ours, theirs in zip(chances, network(observations), strict=True):
            torch.testing.assert_close(ours.T[:, : theirs.shape[1]], theirs)
        torch.testing.assert_close(torch.load(io.BytesIO(policy.saved())), dict(network.state_dict()))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (saved(torch.nn.Linear(1, 1)), "holds more than weights"),
        (saved(mixture([0.5, 0.5]))[:500], "damaged"),
        (saved({"model": mixture([0.5, 0.5])}), "not a state dict"),
        (saved(mixture([0.5, 0.5], 3)), r"fc3.weight is \(2, 128\), not \(3, 128\)"),
        (saved(mixture([0.2, 0.3, 0.5])), "has 3 inputs"),
        (saved(mixture([0.2, 0.3, -1], 3)), "NaN"),
    ],
    ids=range(6),
)
def test_a_file_that_is_not_a_fitting_state_dict_is_refused(content, cause):
    with pytest.raises(BadInput, match=cause):
        load_policy(content, make_role("a", ["a"], VECTOR, CHOICE), "a.pt")


def sb3_zip(algorithm, seen, moves, **options):
    env = type("Shell", (gym.Env,), {"observation_space": seen, "action_space": moves})()
    kind = "MultiInputPolicy" if isinstance(seen, spaces.Dict) else "MlpPolicy"
    options |= {"buffer_size": 1} if algorithm in (DQN, QRDQN, SAC, TD3) else {}
    model = algorithm(kind, env, seed=0, policy_kwargs={"net_arch": [16]}, **options)
    for parameter in model.policy.parameters():
        parameter.data.normal_(0, 0.4)
    model.exploration_rate = 0.2
    model.save(file := io.BytesIO())
    return model, file.getvalue()


@pytest.mark.parametrize(
    ("algorithm", "seen", "moves"),
    [
        (PPO, spaces.Discrete(4), CHOICE),
        (PPO, spaces.Dict(b=VECTOR, a=CHOICE), spaces.MultiDiscrete([2, 4])),
        (PPO, spaces.Box(0, 255, (4, 5, 3), np.uint8), FORCE),
        (A2C, VECTOR, spaces.MultiBinary(2)),
        (MaskablePPO, MASKED, CHOICE),
        (DQN, VECTOR, CHOICE),
        (QRDQN, VECTOR, CHOICE),
        (SAC, VECTOR, FORCE),
        (TD3, VECTOR, FORCE),
    ],
)
def test_an_sb3_model_samples_as_predict_does_and_is_trained_into_another(algorithm, seen, moves):
    model, content = sb3_zip(algorithm, seen, moves)
    role, rng, rows = make_role("a", ["a"], seen, moves), np.random.default_rng(0), 1500
    policy = load_policy(content, role, "a.zip")
    seen.seed(0)
    observation, options, masks = seen.sample(), {}, None
    if algorithm is MaskablePPO:
        observation["action_mask"] = np.array([1, 0, 1], np.int8)
        masks = np.tile(observation["action_mask"].astype(bool), (rows, 1))
        options = {"action_masks": masks}
    flat = np.tile(spaces.flatten(without_mask(seen), observation).astype(np.float32), (rows, 1))
    legal = None if masks is None else torch.tensor(masks)
    draws = rng.random((rows, len(role.sizes))), rng.normal(size=(rows, len(role.low)))

    @torch.no_grad()
    def act(policy, learning=False):
        outputs = policy(torch.tensor(flat), legal)
        return (policy.distribution if learning else policy.played)(outputs, legal).sample(*draws)

    ours = np.array([to_action(role, row) for row in policy.for_game(act(policy))])
    if algorithm in (DQN, QRDQN):  # It explores once for a whole batch.
        theirs = np.array([model.predict(observation)[0] for _ in range(rows)])
    else:
        batch = gym.vector.utils.create_empty_array(seen, rows)
        theirs = model.predict(gym.vector.utils.concatenate(seen, [observation] * rows, batch), **options)[0]
    for statistic in (np.mean, np.std):
        room = 5 * theirs.std(axis=0) * np.sqrt(2 / rows) + 1e-5
        assert (np.abs(statistic(ours, axis=0) - statistic(theirs, axis=0)) <= room).all()

    learner = Learner(policy, Training(lr=0.01))
    for _ in range(3):
        actions = act(policy, learning=True)
        rewards = -actions[:, :1].astype(float)
        learner.update(Trajectory([rewards], [np.ones((rows, 1), bool)], [flat], [masks], [actions]))
    assert (
        act(policy, learning=True)[:, 0].mean() < act(load_policy(content, role, "a.zip"), True)[:, 0].mean()
    )
    assert np.array_equal(act(load_policy(policy.saved(), role, "a.zip")), act(policy))
    algorithm.load(io.BytesIO(policy.saved()))


@pytest.mark.parametrize(
    ("algorithm", "moves", "outputs"),
    [(A2C, spaces.MultiBinary(3), 3), (PPO, spaces.MultiDiscrete([2, 4]), 6), (QRDQN, CHOICE, 3)],
)
@torch.no_grad()
def test_softening_gives_every_option_a_chance(algorithm, moves, outputs):
    policy = load_policy(sb3_zip(algorithm, VECTOR, moves)[1], make_role("a", ["a"], VECTOR, moves), "a.zip")
    policy.last.bias.view(-1, outputs)[:, -1] = -60
    policy.soften(observations := torch.linspace(-1, 1, 30).view(10, 3), None)
    chances = policy.distribution(policy(observations, None), None).chances().flatten(0, 1)[policy.places]
    assert 0.01 < chances.mean(1).min() < 0.05


@pytest.mark.parametrize(
    ("algorithm", "seen", "moves", "cause"),
    [
        (PPO, spaces.Discrete(3), FORCE, "does not fit"),
        (PPO, VECTOR, spaces.Box(-1, 1, (2,)), "does not fit"),
        (functools.partial(PPO, use_sde=True), VECTOR, FORCE, "gSDE"),
    ],
)
def test_an_sb3_model_that_cannot_play_is_refused(algorithm, seen, moves, cause):
    with pytest.raises(BadInput, match=cause):
        load_policy(sb3_zip(algorithm, seen, moves)[1], make_role("a", ["a"], VECTOR, FORCE), "a.zip")
