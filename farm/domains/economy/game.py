"""Many economies stepped together, and the limits that staged training puts on them."""

import math
from collections.abc import Mapping

import numpy as np
from gymnasium import spaces

from farm.domains.economy import dynamics
from farm.domains.economy.settings import EconomySettings
from farm.games.interface import Role, View, make_role
from farm.kernels.codegen.memory import aligned_zeros

ByType = dict[str, np.ndarray]
"""For consumer, firm and government, an array whose first axes are the game and the agent."""


class Economy:
    """Nothing in it is random: a game's course depends on its agents' actions alone.

    Observations are most of its memory, so each step and reset writes over the last ones.
    """

    def __init__(self, settings: EconomySettings) -> None:
        self.settings = settings
        grids = settings.grids
        rows = (grids.consumption_choices, grids.work_choices, grids.price_and_wage, grids.tax_choices)
        self._grids = tuple(np.array(each, np.float64) for each in rows)
        self._rules = _rules_of(settings)
        self._powers = dynamics.power_table(1 - settings.world.crra_param, 1 + max(grids.consumption_choices))
        self._alphas = settings.alphas()
        self._scales = (*settings.price_and_wage_scales(), float(settings.agents.capital_scale))
        self._places = np.cumprod(np.full(settings.train.digit_representation_size, 10.0))
        self._counts = settings.counts()
        self._inputs = settings.inputs()
        self._spaces = settings.actions()
        self._lasts = {
            name: np.tile(space.sizes, self._counts[name]) - 1 for name, space in self._spaces.items()
        }
        self._seen: ByType = {}
        self._spare = np.empty((1 + self._counts["firm"], self._counts["consumer"]))

    def spaces_of(self, name: str) -> tuple[spaces.Box, spaces.Space]:
        """One agent's observations and actions."""
        actions = self._spaces[name]
        return (
            spaces.Box(0, np.inf, (self._inputs[name],), np.float32),
            spaces.MultiDiscrete(list(actions.sizes)) if actions.shape else spaces.Discrete(actions.sizes[0]),
        )

    def reset(self, games: int, theta: float = 1.0) -> ByType:
        """`theta` is the share of their dislike of work that consumers feel."""
        settings, world = self.settings, self.settings.world
        self.time = 0
        self.budgets = np.full(
            (games, self._counts["consumer"]), world.initial_consumer_endowment, np.float64
        )
        self.taxes = np.full((games, 2), [world.initial_income_tax, world.initial_corporate_tax], np.float64)
        self.firms = np.zeros((games, dynamics.FIRM_ROWS, self._counts["firm"]))
        self.firms[:, dynamics.PRICE] = world.initial_prices
        self.firms[:, dynamics.WAGE] = world.initial_wages
        self.firms[:, dynamics.STOCK] = world.initial_stocks
        self.firms[:, dynamics.BUDGET] = settings.firm_endowment()
        self.firms[:, dynamics.CAPITAL] = settings.capitals()
        self._theta_shares = theta * settings.theta_shares() * (world.consumer_theta > 0)
        self._thetas = world.consumer_theta * self._theta_shares
        if len(self._seen.get("firm", ())) != games:
            # Stores that straddle two cache lines are slower.
            shapes = {name: (games, count, self._inputs[name]) for name, count in self._counts.items()}
            self._seen = {name: aligned_zeros(math.prod(each)).reshape(each) for name, each in shapes.items()}
        return self._observe()

    def step(self, actions: Mapping[str, np.ndarray]) -> tuple[ByType, ByType]:
        """Observations and rewards."""
        chosen = tuple(self._checked(name, actions[name]) for name in self._counts)
        rewards = {name: np.empty((len(self.budgets), count)) for name, count in self._counts.items()}
        state = (self.budgets, self.firms, self.taxes)
        dynamics.step(
            self._rules,
            self._grids,
            self._powers,
            self._thetas,
            self._alphas,
            state,
            chosen,
            tuple(rewards.values()),
            self._spare,
        )
        self.time += 1
        return self._observe(), rewards

    @property
    def over(self) -> bool:
        return self.time >= self.settings.world.maxtime

    def terms(self) -> dict[str, float]:
        """The means of what is in force now."""
        price, wage = self.firms[:, [dynamics.PRICE, dynamics.WAGE]].mean(axis=(0, 2)).tolist()
        income_tax, corporate_tax = self.taxes.mean(axis=0).tolist()
        return {"price": price, "wage": wage, "income_tax": income_tax, "corporate_tax": corporate_tax}

    def flows(self) -> dict[str, float]:
        """The hours worked and units bought in the last step, for one consumer."""
        totals = self.firms[:, [dynamics.HOURS, dynamics.SOLD]].sum(axis=(0, 2)) / self.budgets.size
        return dict(zip(("hours", "consumption"), totals.tolist(), strict=True))

    def _observe(self) -> ByType:
        time = self.time / self.settings.world.maxtime
        state = (self.budgets, self.firms, self.taxes)
        seen = tuple(self._seen.values())
        dynamics.observe(self._scales, self._places, self._theta_shares, self._alphas, time, state, seen)
        return self._seen

    def _checked(self, name: str, actions: np.ndarray) -> np.ndarray:
        """Compiled code checks no bounds."""
        actions, space = np.ascontiguousarray(actions, np.int64), self._spaces[name]
        if actions.shape != (len(self.budgets), self._counts[name], *space.shape) or not dynamics.in_range(
            actions.reshape(len(actions), -1), self._lasts[name]
        ):
            raise ValueError(f"Each {name} of each game needs an action from {space}.")
        return actions


def _rules_of(settings: EconomySettings) -> np.ndarray:
    agents, world, train = settings.agents, settings.world, settings.train
    rules = np.zeros(1, dynamics.RULES)
    for name in ("technology", "labor_floor", "interest_rate", "crra_param", "importer_price"):
        rules[name] = getattr(world, name)
    rules["importer_quantity"] = world.importer_quantity * world.use_importer
    rules["revenue_bonus"] = train.boost_firm_reward_factor * train.should_boost_firm_reward
    rules["weight_of_firms"] = agents.firm_reward_for_government_factor * agents.government_counts_firm_reward
    return rules


class EconomyGame:
    """The economy as the learner plays it: a `Game`."""

    def __init__(self, settings: EconomySettings) -> None:
        self._economy = economy = Economy(settings)
        self.roles: dict[str, Role] = {
            name: make_role(name, agents, *economy.spaces_of(name)) for name, agents in settings.ids().items()
        }
        self._masks: dict[str, np.ndarray] = {}
        self._theta = 1.0
        self._history: list[dict[str, float]] = []

    def limit(self, theta: float, firms: float, government: float) -> None:
        """Each is a share: of the dislike of work, and of the way from the start to the farthest choice."""
        world, grids = self._economy.settings.world, self._economy.settings.grids
        self._theta = theta
        self._masks = {
            "firm": _within(grids.price_and_wage, (world.initial_prices, world.initial_wages), firms),
            "government": _within(
                grids.tax_choices, (world.initial_income_tax, world.initial_corporate_tax), government
            ),
        }

    def reset(self, seeds: np.ndarray) -> dict[str, View]:
        self._history = []
        return self._views(self._economy.reset(len(seeds), self._theta))

    def step(self, actions: Mapping[str, np.ndarray]) -> tuple[dict[str, View], dict[str, np.ndarray]]:
        terms = self._economy.terms()
        seen, rewards = self._economy.step(
            {name: each if name == "consumer" else each[..., 0] for name, each in actions.items()}
        )
        self._history.append(self._economy.flows() | terms)
        return self._views(seen), rewards

    def indicators(self) -> dict[str, float]:
        return {
            name: sum(step[name] for step in self._history) / len(self._history) for name in self._history[0]
        }

    def close(self) -> None:
        pass

    def _views(self, seen: ByType) -> dict[str, View]:
        views = {}
        for name, observations in seen.items():
            shape, mask = observations.shape[:2], self._masks.get(name)
            masks = None if mask is None or mask.all() else np.broadcast_to(mask, (*shape, len(mask)))
            views[name] = View(observations, np.full(shape, not self._economy.over), masks)
        return views


def _within(grid: list, start: tuple[float, float], share: float) -> np.ndarray:
    """The rows that lie within this share of the way out, and in any case the nearest."""
    offsets = np.array(grid)[:, :2] - start
    reach = np.where(offsets > 0, offsets.max(axis=0), offsets.min(axis=0))
    distances = np.divide(offsets, reach, out=np.zeros_like(offsets), where=offsets != 0).max(axis=1)
    return distances <= max(share + 1e-9, distances.min())
