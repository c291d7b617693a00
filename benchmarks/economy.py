"""Times the compiled economy against a NumPy version batched over the same games, on one core.

    python benchmarks/economy.py [--games 8 32 128 1024] [--seconds 1]

Both take the same synthetic actions, give every agent's observation and reward, and reuse their observation
arrays. They are checked against each other first. It takes under a minute.
Figures are medians of CPU time, and the two take turns, so that they share any noise.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np

from farm.domains.economy.game import ByType, Economy
from farm.domains.economy.settings import EconomySettings, read_settings

ROUNDS = 5


class NumpyEconomy:
    """The default economy, with no loop over games, agents or goods."""

    def __init__(self, settings: EconomySettings) -> None:
        self.settings, grids = settings, settings.grids
        self.amounts, self.hours = np.array(grids.consumption_choices), np.array(grids.work_choices)
        self.offers, self.rates = np.array(grids.price_and_wage), np.array(grids.tax_choices)
        self.shares, self.alphas = settings.theta_shares(), settings.alphas()
        self.places = 10.0 ** np.arange(1, 11)
        self.seen: ByType = {}

    def reset(self, games: int) -> ByType:
        shape = (games, len(self.alphas))
        self.time = 0
        self.budgets = np.full((games, len(self.shares)), 2000.0)
        self.prices, self.wages = np.full(shape, 1000.0), np.full(shape, 22.0)
        self.stocks, self.short, self.taxes = np.zeros(shape), np.zeros(shape), np.zeros((games, 2))
        self.accounts = np.full(shape, self.settings.firm_endowment())
        self.capital = np.full(shape, self.settings.capitals())
        if len(self.seen.get("firm", ())) != games:
            counts, inputs = self.settings.counts(), self.settings.inputs()
            self.seen = {name: np.empty((games, counts[name], inputs[name]), np.float32) for name in counts}
        return self.observe()

    def step(self, actions: ByType) -> tuple[ByType, ByType]:
        games, firms = self.prices.shape
        goods = self.amounts[actions["consumer"][..., :firms]]
        hours, employers = self.hours[actions["consumer"][..., firms]], actions["consumer"][..., firms + 1]
        cost = (goods @ self.prices[..., None])[..., 0]
        goods *= np.divide(self.budgets, cost, out=np.ones_like(cost), where=cost > self.budgets)[..., None]
        demand = np.einsum("gcf->gf", goods)
        self.short = demand > self.stocks
        goods *= np.divide(self.stocks, demand, out=np.ones_like(demand), where=self.short)[:, None]
        spent = (goods @ self.prices[..., None])[..., 0]
        utility = (np.einsum("gcf->gc", (goods + 1) ** 0.9) - firms) / 0.9 - 0.01 * self.shares * hours / 2

        jobs = employers + firms * np.arange(games)[:, None]
        pay = hours * self.wages.ravel()[jobs]
        labour = np.bincount(jobs.ravel(), hours.ravel(), games * firms).reshape(games, firms)
        sold = np.minimum(demand, self.stocks)
        sold += np.minimum(self.stocks - sold, 100) * (self.prices >= 500)
        income = self.prices * sold - self.wages * labour
        offers = self.offers[actions["firm"]]
        invested = offers[..., 2] * np.maximum(income, 0)
        levy = self.taxes[:, 1:] * np.maximum(income - invested, 0)
        profit = income - invested - levy
        self.stocks = np.maximum(self.stocks - sold, 0)
        self.stocks += 0.01 * self.capital ** (1 - self.alphas) * labour**self.alphas
        self.capital += invested

        withheld = self.taxes[:, :1] * pay
        rebate = (withheld.sum(axis=1) + levy.sum(axis=1))[:, None] / len(self.shares)
        self.budgets = 1.1 * (np.maximum(self.budgets - spent, 0) + pay - withheld + rebate)
        self.accounts += profit
        self.accounts += 0.1 * np.maximum(self.accounts, 0)
        self.prices, self.wages = offers[..., 0].copy(), offers[..., 1].copy()
        self.taxes = self.rates[actions["government"][:, 0]]
        self.time += 1
        rewards = {"consumer": utility, "firm": profit, "government": utility.sum(axis=1, keepdims=True)}
        return self.observe(), rewards

    def observe(self) -> ByType:
        games, firms = self.prices.shape
        parts = [self.prices / 2500, self.wages / 44, self.digits(self.stocks).reshape(games, -1), self.short]
        parts += [self.taxes, np.full((games, 1), self.time / 10)]
        public = np.concatenate(parts, axis=1, dtype=np.float32)[:, None]
        own = [self.digits(self.accounts), self.capital[..., None] / 1e4, self.alphas[:, None], np.eye(firms)]
        join(self.seen["consumer"], [public, self.digits(self.budgets), self.shares[:, None]])
        join(self.seen["firm"], [public, *own])
        return self.seen | {"government": public}

    def digits(self, values: np.ndarray) -> np.ndarray:
        # Several times quicker than np.mod.
        ratios = values[..., None] / self.places
        return ratios - np.floor(ratios)


def join(seen: np.ndarray, parts: list[np.ndarray]) -> None:
    start = 0
    for part in parts:
        seen[..., start : start + part.shape[-1]] = part
        start += part.shape[-1]


def synthetic_actions(settings: EconomySettings, games: int) -> list[ByType]:
    rng, spaces = np.random.default_rng(0), settings.actions()
    return [
        {
            name: rng.integers(spaces[name].sizes, size=(games, count, *spaces[name].shape))
            for name, count in settings.counts().items()
        }
        for _ in range(settings.world.maxtime)
    ]


def check_agreement(compiled: Economy, peer: NumpyEconomy, course: list[ByType]) -> None:
    for economy in (compiled, peer):
        economy.reset(len(course[0]["firm"]))
    for actions in course:
        (seen, rewards), (peer_seen, peer_rewards) = compiled.step(actions), peer.step(actions)
        for name in rewards:
            np.testing.assert_allclose(rewards[name], peer_rewards[name], rtol=1e-9, atol=1e-6)
            # A digit wraps from 1 to 0, and rounding may put the two on either side.
            gap = np.abs(seen[name] - peer_seen[name])
            assert np.minimum(gap, np.abs(1 - gap)).max() < 1e-4, name


def games_per_second(play: Callable[[], int], seconds: float) -> float:
    began, games = time.process_time(), 0
    while (spent := time.process_time() - began) < seconds:
        games += play()
    return games / spent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--games", type=int, nargs="+", default=[8, 32, 128, 1024], help="batch sizes")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each timing")
    arguments = parser.parse_args()
    settings = read_settings({}, "the default economy")
    economies = Economy(settings), NumpyEconomy(settings)
    print("Steps of one economy (111 agents) a second\n\n games    compiled       NumPy   ratio")
    for games in arguments.games:
        course = synthetic_actions(settings, games)
        check_agreement(*economies, course)

        def play(economy: Economy | NumpyEconomy, games: int = games, course: list[ByType] = course) -> int:
            economy.reset(games)
            for actions in course:
                economy.step(actions)
            return games

        rates = [
            [games_per_second(lambda each=each: play(each), arguments.seconds) for each in economies]
            for _ in range(ROUNDS)
        ]
        ours, theirs = (len(course) * statistics.median(column) for column in zip(*rates, strict=True))
        print(f"{games:6} {ours:11,.0f} {theirs:11,.0f} {ours / theirs:7.1f}")


if __name__ == "__main__":
    main()
