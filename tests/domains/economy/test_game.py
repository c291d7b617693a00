import numpy as np
import pytest
from pettingzoo.test import parallel_api_test

from farm.domains.economy import dynamics
from farm.domains.economy.game import Economy
from farm.domains.economy.parallel import parallel_env
from farm.domains.economy.settings import read_settings
from tests.domains.economy.plain import PlainEconomy

SMALL = {"agents": {"num_consumers": 7, "num_firms": 3}}
OTHER_WORLD = {
    "interest_rate": 0.02,
    "consumer_theta": 0.05,
    "crra_param": 0.4,
    "importer_price": 1500,
    "importer_quantity": 7,
}


def random_actions(economy, games, rng):
    spaces = economy.settings.actions()
    return {
        name: rng.integers(spaces[name].sizes, size=(games, count, *spaces[name].shape))
        for name, count in economy.settings.counts().items()
    }


@pytest.mark.parametrize(
    ("sections", "arguments"),
    [({}, ()), (SMALL, (7, 3)), ({**SMALL, "world": OTHER_WORLD}, (7, 3, 0.02, 0.05, 0.6, (1500, 7)))],
)
def test_it_equals_the_plain_economy_step_for_step(sections, arguments):
    economy, rng = Economy(read_settings(sections, "test")), np.random.default_rng(0)
    plains = [PlainEconomy(*arguments) for _ in range(4)]
    seen = economy.reset(len(plains))
    for _ in range(10):
        assert not economy.over
        actions = random_actions(economy, len(plains), rng)
        seen = {name: rows.copy() for name, rows in seen.items()}
        next_seen, rewards = economy.step(actions)
        for game, plain in enumerate(plains):
            for name, rows in plain.observations().items():
                gap = np.abs(seen[name][game] - rows)
                # Rounding may put a digit on either side of where it wraps from 1 to 0.
                wrapped = (gap > 0.999) & (np.abs(np.array(rows) - np.round(rows)) < 1e-6)
                wrapped &= [is_digit(column, economy) for column in range(gap.shape[1])]
                assert np.where(wrapped, 1 - gap, gap / np.maximum(1, rows)).max() < 1e-5
            consumers, firms, (government,) = (each[game].tolist() for each in actions.values())
            for name, earned in plain.step(consumers, firms, government).items():
                np.testing.assert_allclose(rewards[name][game], earned, rtol=1e-10, atol=1e-8)
            np.testing.assert_allclose(economy.budgets[game], plain.budgets, rtol=1e-10, atol=1e-8)
            np.testing.assert_allclose(economy.firms[game, dynamics.BUDGET], plain.accounts, rtol=1e-10)
            np.testing.assert_allclose(economy.firms[game, dynamics.STOCK], plain.stocks, atol=1e-8)
        seen = next_seen
    assert economy.over


def is_digit(column, economy):
    firms = economy.settings.agents.num_firms
    return 2 * firms <= column < 12 * firms or 0 <= column - (13 * firms + 3) < 10


@pytest.mark.parametrize("seed", range(40))
def test_every_unit_of_money_and_goods_is_accounted_for(seed):
    rng = np.random.default_rng(seed)
    world = {
        "interest_rate": (rate := rng.choice([0, 0.1, 0.5]).item()),
        "initial_firm_endowment": rng.choice([-1e4, 0, 1e6]).item(),
        "initial_consumer_endowment": rng.choice([0, 2000, 1e6]).item(),
        "initial_stocks": rng.choice([0, 5, 1e4]).item(),
        "use_importer": bool(rng.integers(2)),
        "crra_param": 0,
        "consumer_theta": 0,
    }
    agents = {"num_consumers": int(rng.integers(1, 40)), "num_firms": int(rng.integers(1, 13))}
    sections = {"agents": agents, "world": world, "choices": {"investment": [0, 0.1, 1]}}
    economy = Economy(read_settings(sections, "test"))
    economy.reset(16)

    def before_interest(budgets):
        return np.where(budgets > 0, budgets / (1 + rate), budgets).sum(axis=1)

    while not economy.over:
        savings, old = economy.budgets.copy(), economy.firms.copy()
        _, rewards = economy.step(random_actions(economy, 16, rng))
        new = economy.firms
        # Money comes in by exports and interest, and goes out only into capital.
        exports = (old[:, dynamics.PRICE] * new[:, dynamics.EXPORTED]).sum(axis=1)
        invested = (new - old)[:, dynamics.CAPITAL].sum(axis=1)
        np.testing.assert_allclose(
            before_interest(economy.budgets) + before_interest(new[:, dynamics.BUDGET]),
            savings.sum(axis=1) + old[:, dynamics.BUDGET].sum(axis=1) + exports - invested,
            rtol=1e-11,
            atol=1e-5,
        )
        gone = new[:, dynamics.SOLD] + new[:, dynamics.EXPORTED]
        np.testing.assert_allclose(
            (new - old)[:, dynamics.STOCK], new[:, dynamics.PRODUCED] - gone, atol=1e-8
        )
        # With these settings a consumer's reward is the units that it got.
        np.testing.assert_allclose(
            rewards["consumer"].sum(axis=1), new[:, dynamics.SOLD].sum(axis=1), atol=1e-9
        )
        assert (gone <= old[:, dynamics.STOCK] * (1 + 1e-12)).all()
        assert economy.budgets.min() >= 0 and new[:, dynamics.STOCK].min() >= 0


def test_a_game_is_the_same_alone_and_through_pettingzoo():
    economy, env, rng = Economy(read_settings(SMALL, "test")), parallel_env(**SMALL), np.random.default_rng(1)
    economy.reset(5)
    env.reset()
    while env.agents:
        actions = random_actions(economy, 5, rng)
        seen, rewards = economy.step(actions)
        own = {f"{name}_{at}": each for name, rows in actions.items() for at, each in enumerate(rows[3])}
        observations, earned, *_ = env.step(own)
        assert list(earned.values()) == [each for rows in rewards.values() for each in rows[3]]
        assert np.array_equal(observations["firm_2"], seen["firm"][3, 2])
    parallel_api_test(env, 25)


@pytest.mark.parametrize("action", [-1, 30])
def test_an_action_out_of_range_is_refused(action):
    economy = Economy(read_settings(SMALL, "test"))
    economy.reset(2)
    actions = random_actions(economy, 2, np.random.default_rng(0))
    actions["firm"][1, 2] = action
    with pytest.raises(ValueError, match=r"Discrete\(30\)"):
        economy.step(actions)
