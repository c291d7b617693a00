import numpy as np
import pytest

from farm.domains.economy.settings import read_settings
from farm.games.play import Seat, play
from farm.games.policy import MlpPolicy
from farm.games.ppo import Learner, advantages_of
from farm.games.spec import GameSpec, Training, make_game

SMALL = GameSpec(economy=read_settings({"agents": {"num_consumers": 12, "num_firms": 3}}, "test"))


def test_advantages_by_hand_with_a_reward_that_arrives_while_the_agent_is_out():
    rewards, values, acting = (
        np.reshape(each, (3, 1, 1)) for each in ([1.0, 2, 4], [10.0, 0, 3], [True, False, True])
    )
    # The last move gains 4 - 3. The first sees 1 + 0.5 * (2 + 0.5 * (3 + 0.8 * 1)) - 10.
    assert advantages_of(rewards, values, acting, 0.5, 0.8).ravel().tolist() == pytest.approx([-7.05, 0, 1])


def test_it_learns_masked_choices_and_continuous_values_together():
    game = make_game(GameSpec(reference="tests.games.toys:Aiming"))
    learner = Learner(MlpPolicy(game.roles["archer"]), Training(lr=0.003))
    for update in range(120):
        learner.update(play(game, [Seat(learner.policy, learning=True)], 16 * update + np.arange(16))[0])
    # An archer that always chose the door and could not see the target would get 1 - 1/12 at best.
    assert play(game, [Seat(learner.policy)], -np.arange(-(10**6), 100 - 10**6))[0].mean_reward() > 0.4


def test_a_game_that_does_not_end_is_not_scored_as_if_it_had(monkeypatch):
    monkeypatch.setattr("farm.games.play.MOST_STEPS", 5)
    games = [make_game(GameSpec(reference=f"tests.games.toys:{name}")) for name in ("Dilemma", "Endless")]
    seats = [[Seat(MlpPolicy(role)) for role in game.roles.values()] for game in games]
    assert len(play(games[0], seats[0], np.arange(2))[0].rewards) == 5
    with pytest.raises(RuntimeError, match="did not end"):
        play(games[1], seats[1], np.arange(2))


def test_a_learner_rebuilt_from_its_state_goes_on_to_the_same_bits():
    game = make_game(SMALL)
    others = [Seat(MlpPolicy(game.roles[name])) for name in ("firm", "government")]

    def train(state, updates):
        learner = Learner(MlpPolicy(game.roles["consumer"]), Training(), state)
        for update in updates:
            learner.update(
                play(game, [Seat(learner.policy, learning=True), *others], np.arange(9) + update)[0]
            )
        return learner.state()

    assert train(b"", range(4)) == train(train(train(b"", [0]), [1, 2]), [3]) != train(b"", range(3))


def test_stages_hold_the_firms_and_the_government_and_spare_the_consumers():
    game = make_game(SMALL)
    seats = [Seat(MlpPolicy(role), learning=True) for role in game.roles.values()]

    def chosen(*shares):
        game.limit(*shares)
        consumers, firms, government = play(game, seats, np.arange(64))
        grids = SMALL.economy.grids
        offers = {grids.price_and_wage[int(action)][:2] for action in np.concatenate(firms.actions).ravel()}
        return np.min(consumers.rewards), offers, len(np.unique(government.actions))

    assert chosen(0, 0, 0) == (0, {(1000, 22)}, 1)
    assert chosen(0, 0.5, 0.5)[1:] == ({(p, w) for p in (500, 1000, 1500) for w in (11, 22, 33)}, 9)
    lowest, offers, taxes = chosen(1, 1, 1)
    assert (lowest, len(offers), taxes) == (-0.01 * 1040 / 2, 30, 36)
