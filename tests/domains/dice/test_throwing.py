import contextlib
import random
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from farm.domains.dice.counts import Counts
from farm.domains.dice.notation import parse
from farm.domains.dice.odds import Reckoner
from farm.domains.dice.runner import Thrower
from tests.domains.dice.enumeration import NeverPasses, chi_squared_p, combined, die, pool, random_expression


@pytest.fixture(scope="module")
def expressions():
    source, found = random.Random(0), {}
    while len(found) < 150:
        with contextlib.suppress(NeverPasses):
            text, odds = random_expression(source)
            found[text] = odds
    return found


def totals(text, rolls, seed=0):
    return Thrower(parse(text), seed).totals(0, rolls)


def test_counts_pass_chi_squared_against_enumeration(expressions):
    found = {
        text: chi_squared_p(Counter(totals(text, 20_000).tolist()), odds)
        for text, odds in expressions.items()
    }
    values = {text: p for text, p in found.items() if p is not None}
    assert len(values) > 120
    assert min(values.values()) > 1e-4, min(values, key=values.get)
    assert stats.kstest(list(values.values()), "uniform").pvalue > 0.01


def test_the_chi_squared_test_tells_reroll_once_from_none():
    assert chi_squared_p(Counter(totals("d20ro1", 20_000).tolist()), die(20)) < 1e-9


def test_equal_operands_are_thrown_separately():
    counts = Counter(totals("2d6 - 2d6", 50_000).tolist())
    assert chi_squared_p(counts, combined(pool(die(6), 2), "-", pool(die(6), 2))) > 1e-3


def test_neighbouring_rolls_and_seeds_are_unrelated():
    first, second = totals("3d6", 100_000), totals("3d6", 100_000, seed=1)
    for other in (np.roll(first, 1), second, np.roll(second, 1)):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.012


def test_a_total_does_not_depend_on_the_rolls_thrown_with_it(expressions):
    for text in [*list(expressions)[:40], "((3d6)rr<17 + d4)rr<21"]:
        thrower = Thrower(parse(text), 3)
        parts = [thrower.totals(*ends) for ends in ((0, 1), (1, 700), (700, 1500))]
        assert np.array_equal(np.concatenate(parts), thrower.totals(0, 1500)), text


def test_the_odds_that_decide_refusals_equal_enumeration(expressions):
    for text, expected in expressions.items():
        odds = Reckoner().odds(parse(text))
        assert dict(zip(odds.totals.tolist(), odds.chances, strict=True)) == pytest.approx(expected), text


@pytest.mark.parametrize("text", ["3d6 - 20", "d1000 * d1000"])
def test_counts_survive_storage_and_give_the_moments_of_their_rolls(text):
    rolls = totals(text, 3000)
    counts = Counts.sum(Counts.decode(Counts.of(part).encode()) for part in np.split(rolls, 3))
    assert dict(zip(counts.totals.tolist(), counts.times.tolist(), strict=True)) == Counter(rolls.tolist())
    moments = counts.moments()
    assert (moments.mean, moments.std) == pytest.approx((rolls.mean(), rolls.std(ddof=1)))
    assert counts.quantile(0.5) == np.quantile(rolls, 0.5, method="inverted_cdf")
