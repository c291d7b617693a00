"""Exact distributions by listing every throw, and random expressions that come with theirs."""

import itertools
import math
import operator
from collections import Counter

import numpy as np
from scipy import stats

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
CONDITIONS = {"": operator.eq, "<": operator.lt, ">": operator.gt}


class NeverPasses(Exception):
    pass


def die(sides):
    return dict.fromkeys(range(1, sides + 1), 1 / sides)


def rerolled(odds, kind, sign, number):
    passing = {total: chance for total, chance in odds.items() if not CONDITIONS[sign](total, number)}
    if kind == "ro":
        again = sum(chance for total, chance in odds.items() if total not in passing)
        result = {total: passing.get(total, 0) + again * chance for total, chance in odds.items()}
        return {total: chance for total, chance in result.items() if chance}
    if not passing:
        raise NeverPasses
    return {total: chance / sum(passing.values()) for total, chance in passing.items()}


def pool(one_die, count, kept=slice(None)):
    odds = Counter()
    for faces in itertools.product(one_die, repeat=count):
        odds[sum(sorted(faces)[kept])] += math.prod(one_die[face] for face in faces)
    return odds


def combined(left, symbol, right):
    odds = Counter()
    for a, b in itertools.product(left, right):
        odds[OPERATORS[symbol](a, b)] += left[a] * right[b]
    return odds


def random_expression(random, depth=2):
    """Its text and its odds. Raises `NeverPasses` for some."""
    if depth == 0 or random.random() < 0.2:
        return _random_dice(random)
    left, odds = random_expression(random, depth - 1)
    if random.random() < 0.4:
        reroll = _random_reroll(random, odds)
        return f"({left}){''.join(map(str, reroll))}", rerolled(odds, *reroll)
    symbol, constant = random.choice("+-*"), random.randrange(5)
    right, other = (constant, {constant: 1}) if random.random() < 0.3 else random_expression(random, 0)
    return f"({left}) {symbol} {right}", combined(odds, symbol, other)


def _random_reroll(random, odds):
    return random.choice(["ro", "rr"]), random.choice(list(CONDITIONS)), random.choice(sorted(odds))


def _random_dice(random):
    count, sides = random.randint(1, 5), random.randint(2, 5)
    text, odds, keep = f"{count}d{sides}", die(sides), random.randint(1, count)
    if random.random() < 0.5:
        reroll = _random_reroll(random, odds)
        text, odds = text + "".join(map(str, reroll)), rerolled(odds, *reroll)
    end, kept = random.choice(
        [("", slice(None)), (f"kh{keep}", slice(-keep, None)), (f"kl{keep}", slice(keep))]
    )
    return text + end, pool(odds, count, kept)


def chi_squared_p(counts, odds):
    """Totals expected under ten times are pooled. An impossible total gives 0."""
    if not set(counts) <= set(odds):
        return 0.0
    rolls = sum(counts.values())
    cells = np.array([(counts.get(total, 0), chance * rolls) for total, chance in odds.items()])
    rare = cells[:, 1] < 10
    cells = np.vstack([cells[~rare], cells[rare].sum(axis=0)]) if rare.any() else cells
    return stats.chisquare(*cells.T).pvalue if len(cells) > 1 else None
