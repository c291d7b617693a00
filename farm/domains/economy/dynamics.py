"""One step of many economies, and what their agents see, in compiled code. The game is each first axis."""

import math

import numpy as np

from farm.kernels.compiled import borrowing, compiled

# The rows of a game's `firms`: its state, then what flowed in the last step.
PRICE, WAGE, STOCK, OVERDEMANDED, BUDGET, CAPITAL, HOURS, SOLD, EXPORTED, PRODUCED, INVESTED = range(11)
FIRM_ROWS = 11

_CUT_BITS = 44
_FIRST = int(np.float64(1).view(np.int64)) >> _CUT_BITS


RULES = np.dtype(
    [
        (name, np.float64)
        for name in (
            *("technology", "labor_floor", "interest_rate", "crra_param", "importer_price"),
            *("importer_quantity", "revenue_bonus", "weight_of_firms"),
        )
    ]
)


@borrowing
def step(
    rules: np.ndarray,
    grids: tuple[np.ndarray, ...],
    powers: np.ndarray,
    thetas: np.ndarray,
    alphas: np.ndarray,
    state: tuple[np.ndarray, ...],
    actions: tuple[np.ndarray, ...],
    rewards: tuple[np.ndarray, ...],
    spare: np.ndarray,
) -> None:
    """`state` is consumers' budgets, firms and taxes. The other triples are by agent type.

    `spare` is room to work in: a row of consumers for each good, and one more.
    """
    rule, (amounts, hours, firm_grid, tax_grid) = rules[0], grids
    goods, scratch = spare[1:], spare[0]
    for game in range(len(state[0])):
        budgets, firms, taxes = state[0][game], state[1][game], state[2][game]
        orders, offers = actions[0][game], actions[1][game]
        utilities, profits = rewards[0][game], rewards[1][game]
        _order(amounts, orders, budgets, firms[PRICE], goods, scratch)
        _consume(1 - rule.crra_param, powers, goods, firms, budgets, scratch, utilities)
        tax = _work(hours, orders, thetas, taxes[0], firms, budgets, utilities)
        for firm in range(len(alphas)):
            price, wage, invested = firm_grid[offers[firm]]
            profits[firm], paid = _trade(rule, firms, firm, invested, taxes[1], alphas[firm])
            firms[PRICE, firm], firms[WAGE, firm] = price, wage
            tax += paid
        rebate = tax / len(budgets)
        for consumer in range(len(budgets)):
            budgets[consumer] = _with_interest(budgets[consumer] + rebate, rule.interest_rate)
        rewards[2][game, 0] = _total(utilities) + rule.weight_of_firms * _total(profits)
        taxes[0], taxes[1] = tax_grid[actions[2][game, 0]]


@borrowing
def in_range(actions: np.ndarray, lasts: np.ndarray) -> bool:
    """Whether each game's row of choices runs from zero to `lasts`."""
    signs = 0
    for game in range(len(actions)):
        for index in range(len(lasts)):
            signs |= actions[game, index] | (lasts[index] - actions[game, index])
    return signs >= 0


@borrowing
def _order(
    amounts: np.ndarray,
    orders: np.ndarray,
    budgets: np.ndarray,
    prices: np.ndarray,
    goods: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Fills `goods`, (good, consumer), with what consumers want and can afford."""
    for good in range(len(prices)):
        for consumer in range(len(budgets)):
            goods[good, consumer] = amounts[np.uint64(orders[consumer, good])]
    scratch[:] = 0
    for good in range(len(prices)):
        price = prices[good]
        for consumer in range(len(budgets)):
            scratch[consumer] += price * goods[good, consumer]
    for consumer in range(len(budgets)):
        cost, budget = scratch[consumer], budgets[consumer]
        scratch[consumer] = budget / cost if cost > budget else 1.0
    for good in range(len(prices)):
        for consumer in range(len(budgets)):
            goods[good, consumer] *= scratch[consumer]


@borrowing
def _consume(
    exponent: float,
    powers: np.ndarray,
    goods: np.ndarray,
    firms: np.ndarray,
    budgets: np.ndarray,
    scratch: np.ndarray,
    utilities: np.ndarray,
) -> None:
    """Consumers get their rations, and pay for them."""
    utilities[:] = 0
    for good in range(len(goods)):
        wanted, price, stock = goods[good], firms[PRICE, good], firms[STOCK, good]
        demand = _total(wanted)
        firms[OVERDEMANDED, good], firms[SOLD, good] = demand > stock, min(demand, stock)
        if stock == 0:  # Nothing is paid or enjoyed.
            continue
        share = stock / demand if demand > stock else 1.0
        for consumer in range(len(budgets)):
            ration = share * wanted[consumer]
            budgets[consumer] -= price * ration
            wanted[consumer] = ration + 1
        add_powers(wanted, exponent, powers, scratch, utilities)
    for consumer in range(len(budgets)):
        utilities[consumer] /= exponent
        # Rounding must not leave a debt, which the digits of an observation would show as a fortune.
        budgets[consumer] = max(budgets[consumer], 0.0)


@borrowing
def _work(
    hours: np.ndarray,
    orders: np.ndarray,
    thetas: np.ndarray,
    tax_rate: float,
    firms: np.ndarray,
    budgets: np.ndarray,
    utilities: np.ndarray,
) -> float:
    """Returns the income tax."""
    count, tax = firms.shape[1], 0.0
    firms[HOURS] = 0
    for consumer in range(len(budgets)):
        worked, employer = hours[np.uint64(orders[consumer, count])], np.uint64(orders[consumer, count + 1])
        pay = worked * firms[WAGE, employer]
        firms[HOURS, employer] += worked
        budgets[consumer] += pay - tax_rate * pay
        utilities[consumer] -= thetas[consumer] * worked / 2
        tax += tax_rate * pay
    return tax


@borrowing
def _trade(
    rule: np.record, firms: np.ndarray, firm: int, invested: float, tax_rate: float, alpha: float
) -> tuple[float, float]:
    """A firm exports, settles its accounts and produces. Returns its reward and its tax."""
    price, hours, capital = firms[PRICE, firm], firms[HOURS, firm], firms[CAPITAL, firm]
    left = firms[STOCK, firm] - firms[SOLD, firm]
    exported = min(left, rule.importer_quantity) if price >= rule.importer_price else 0.0
    revenue = price * (firms[SOLD, firm] + exported)
    income = revenue - firms[WAGE, firm] * hours
    investment = invested * max(income, 0.0)
    tax = tax_rate * max(income - investment, 0.0)
    profit = income - investment - tax
    budget = firms[BUDGET, firm] + profit
    produced = (
        rule.technology * capital ** (1 - alpha) * (hours if hours >= rule.labor_floor else 0.0) ** alpha
    )
    firms[EXPORTED, firm], firms[PRODUCED, firm], firms[INVESTED, firm] = exported, produced, investment
    firms[STOCK, firm] = left - exported + produced
    firms[CAPITAL, firm] = capital + investment
    firms[BUDGET, firm] = _with_interest(budget, rule.interest_rate)
    return profit + (rule.revenue_bonus * revenue if budget > 0 else 0.0), tax


@borrowing
def _with_interest(budget: float, rate: float) -> float:
    return budget + rate * max(budget, 0.0)


@borrowing
def _total(values: np.ndarray) -> float:
    """Four running sums, so that each addition need not wait for the last."""
    a = b = c = d = 0.0
    whole = len(values) // 4 * 4
    for index in range(0, whole, 4):
        a, b, c, d = a + values[index], b + values[index + 1], c + values[index + 2], d + values[index + 3]
    for index in range(whole, len(values)):
        a += values[index]
    return (a + b) + (c + d)


@compiled
def observe(
    scales: tuple[float, float, float],
    places: np.ndarray,
    theta_shares: np.ndarray,
    alphas: np.ndarray,
    time: float,
    state: tuple[np.ndarray, ...],
    seen: tuple[np.ndarray, ...],
) -> None:
    """Lays observations out as the AI Economist's policies expect them.

    `scales` are those of prices, wages and capital. `places` are 10, 100, 1000 and so on.
    """
    count, digits, width = len(alphas), len(places), seen[2].shape[2]
    stocks, accounts = np.empty((digits, count), np.float32), np.empty((digits, count), np.float32)
    savings = np.empty((digits, len(theta_shares)), np.float32)
    for game in range(len(state[0])):
        firms, public = state[1][game], seen[2][game, 0]
        _spread(state[0][game], places, savings)
        _spread(firms[STOCK], places, stocks)
        _spread(firms[BUDGET], places, accounts)
        for firm in range(count):
            public[firm] = firms[PRICE, firm] / scales[0]
            public[count + firm] = firms[WAGE, firm] / scales[1]
            for digit in range(digits):
                public[2 * count + firm * digits + digit] = stocks[digit, firm]
            public[(2 + digits) * count + firm] = firms[OVERDEMANDED, firm]
        public[-3], public[-2], public[-1] = state[2][game, 0], state[2][game, 1], time
        _share(public, savings, seen[0][game])
        _share(public, accounts, seen[1][game])
        for consumer in range(len(theta_shares)):
            seen[0][game, consumer, width + digits] = theta_shares[consumer]
        for firm in range(count):
            own = seen[1][game, firm, width + digits :]
            own[:] = 0
            own[0], own[1], own[2 + firm] = firms[CAPITAL, firm] / scales[2], alphas[firm], 1


@borrowing
def _spread(values: np.ndarray, places: np.ndarray, digits: np.ndarray) -> None:
    for digit in range(len(places)):
        place = places[digit]
        for index in range(len(values)):
            ratio = values[index] / place
            digits[digit, index] = ratio - np.floor(ratio)


@borrowing
def _share(public: np.ndarray, budgets: np.ndarray, seen: np.ndarray) -> None:
    """Starts each agent's row with the public state and the digits of its own budget."""
    width = np.uint64(len(public))
    for agent in range(len(seen)):
        for index in range(width):
            seen[agent, index] = public[index]
        for digit in range(np.uint64(len(budgets))):
            seen[agent, width + digit] = budgets[digit, agent]


def power_table(exponent: float, largest: float) -> np.ndarray:
    """For `add_powers`. Raising many numbers to one power is most of a step's arithmetic.

    With b for x cut to its first few bits, x^p is b^p from this table times the binomial series of (x / b)^p.
    """
    last = int(np.float64(largest).view(np.int64)) >> _CUT_BITS
    # One more, for a value that rounding has put just above the largest.
    bases = (np.arange(_FIRST, last + 2, dtype=np.int64) << _CUT_BITS).view(np.float64)
    return np.array([math.pow(base, exponent) for base in bases.tolist()])


@borrowing
def add_powers(
    values: np.ndarray, exponent: float, table: np.ndarray, scratch: np.ndarray, totals: np.ndarray
) -> None:
    """Adds each value's power, less one, to its total. Values run from 1 to the table's largest."""
    bits = values.view(np.int64)
    for index in range(len(values)):
        scratch[index] = table[np.uint64((bits[index] >> _CUT_BITS) - _FIRST)]
    second = exponent * (exponent - 1) / 2
    third = second * (exponent - 2) / 3
    fourth = third * (exponent - 3) / 4
    for index in range(len(values)):
        base = np.int64(bits[index] >> _CUT_BITS << _CUT_BITS).view(np.float64)
        rest = (values[index] - base) / base
        series = 1 + rest * (exponent + rest * (second + rest * (third + rest * fourth)))
        totals[index] += scratch[index] * series - 1
