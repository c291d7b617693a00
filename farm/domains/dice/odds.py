"""Which totals an expression can give, how likely each is, and how much work a roll is.

This only decides whether an expression can be simulated. Results always come from throwing the dice.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from farm.domains.dice.notation import (
    LARGEST,
    Arithmetic,
    Constant,
    Dice,
    Misplaced,
    Node,
    Reroll,
    Rerolled,
    parse,
)

MOST_THROWS = 1_000_000
MOST_TOTALS = 1_000_000
_MOST_EFFORT = 10_000_000
"""In elements sorted or transformed, for a whole expression: about a second."""


@dataclass(frozen=True)
class Odds:
    totals: np.ndarray
    """Increasing, and exactly those that can occur."""
    chances: np.ndarray
    """Good to about 1e-12, so a possible total may show 0."""

    def after(self, reroll: Reroll) -> "Odds":
        passes = ~reroll.rejects(self.totals)
        if reroll.once:
            chances = self.chances * (passes + self.chances[~passes].sum())
            return self if passes.all() else Odds(self.totals, chances)
        return Odds(self.totals[passes], self.chances[passes] / self.chances[passes].sum())


def plain_die(sides: int) -> Odds:
    return Odds(np.arange(1, sides + 1), np.full(sides, 1 / sides))


class Reckoner:
    """Works out the odds of the parts of one expression, whose own rerolls are known to end."""

    def __init__(self) -> None:
        self._effort = 0
        self._known: dict[Node, Odds] = {}

    def odds(self, node: Node) -> Odds:
        if node not in self._known:
            self._known[node] = self._reckon(node)
        return self._known[node]

    def _reckon(self, node: Node) -> Odds:
        match node:
            case Constant():
                return Odds(np.array([node.value]), np.ones(1))
            case Dice():
                return self._dice(node)
            case Rerolled():
                return self.odds(node.inner).after(node.reroll)
            case Arithmetic():
                combine = functools.partial(self._combined, node.operator, node.place)
                return functools.reduce(combine, map(self.odds, node.operands))

    def _spend(self, effort: int, place: int) -> None:
        self._effort += effort
        if self._effort > _MOST_EFFORT:
            raise Misplaced(
                place,
                "this has too many totals to check that the reroll round it ends. Use fewer or smaller dice.",
            )

    def _combined(self, operator: str, place: int, left: Odds, right: Odds) -> Odds:
        pairs = len(left.totals) * len(right.totals)
        span = int(np.ptp(left.totals) + np.ptp(right.totals)) + 1
        if operator == "+" and 4 * span < pairs:
            self._spend(4 * span, place)
            return _convolved(left, right, span)
        self._spend(pairs, place)
        combine = np.add if operator == "+" else np.multiply
        totals, which = np.unique(combine.outer(left.totals, right.totals).ravel(), return_inverse=True)
        return Odds(totals, np.bincount(which, np.outer(left.chances, right.chances).ravel()))

    def _dice(self, dice: Dice) -> Odds:
        self._spend(dice.sides, dice.place)
        die = plain_die(dice.sides).after(dice.reroll) if dice.reroll else plain_die(dice.sides)
        total = die
        for bit in f"{dice.keep:b}"[1:]:
            total = self._combined("+", dice.place, total, total)
            if bit == "1":
                total = self._combined("+", dice.place, total, die)
        if dice.keep == dice.count:
            return total
        # The dropped dice may equal the last one kept, so the same totals can occur, at other odds.
        span, faces = int(np.ptp(total.totals)) + 1, len(die.totals)
        self._spend(faces * (span + dice.keep * (dice.count + span // 16 + 200)), dice.place)
        ranks = die.totals - die.totals[0] if dice.highest else die.totals[-1] - die.totals
        chances = _sum_of_highest(ranks, die.chances, dice.count, dice.keep, span)
        return Odds(total.totals, chances[:: 1 if dice.highest else -1][total.totals - total.totals[0]])


def _convolved(left: Odds, right: Odds, span: int) -> Odds:
    size = 1 << span.bit_length()

    def spectrum(odds: Odds) -> np.ndarray:
        dense = np.zeros((2, size))
        dense[:, odds.totals - odds.totals[0]] = np.ones_like(odds.chances), odds.chances
        return np.fft.rfft(dense)

    ways, chances = np.fft.irfft(spectrum(left) * spectrum(right), size)
    possible = np.flatnonzero(ways > 0.5)
    return Odds(possible + left.totals[0] + right.totals[0], chances[possible].clip(0))


def _sum_of_highest(faces: np.ndarray, chances: np.ndarray, count: int, keep: int, span: int) -> np.ndarray:
    """The chance of each sum from 0 up, split by the lowest face kept and the number of dice above it."""
    size = 1 << span.bit_length()
    log_factorials = np.array([math.lgamma(n + 1) for n in range(count + 1)])

    def binomial(trials: int, chance: float) -> np.ndarray:
        hits, chance = np.arange(trials + 1), min(max(chance, 1e-300), 1 - 1e-16)
        ways = log_factorials[trials] - log_factorials[hits] - log_factorials[trials - hits]
        return np.exp(ways + hits * math.log(chance) + (trials - hits) * math.log1p(-chance))

    sums = np.zeros(span + size)
    for face, chance in zip(faces.tolist(), chances.tolist(), strict=True):
        higher = faces > face
        above = float(chances[higher].sum())
        excess = np.fft.rfft(np.bincount(faces[higher] - face, chances[higher] / (above or 1), size))
        equal = chance / (chances[~higher].sum() or 1)
        spectrum = np.zeros_like(excess)
        for dice_above, weight in reversed(list(enumerate(binomial(count, above)[:keep]))):
            enough_equal = binomial(count - dice_above, equal)[keep - dice_above :].sum()
            spectrum = spectrum * excess + weight * enough_equal
        sums[face * keep : face * keep + size] += np.fft.irfft(spectrum, size)
    return sums[:span].clip(0)


@dataclass(frozen=True)
class Extent:
    low: int
    high: int
    totals: int
    """No more than this many can occur."""
    throws: float
    """Dice thrown in one roll, on average."""


def measure(text: str) -> Extent:
    try:
        return _extent(parse(text), Reckoner())
    except Misplaced as fault:
        raise fault.shown_in(text) from None


def _extent(node: Node, reckoner: Reckoner) -> Extent:
    match node:
        case Constant():
            return Extent(node.value, node.value, 1, 0)
        case Dice():
            throws = node.count * (_attempts(plain_die(node.sides), node.reroll) if node.reroll else 1)
            span = node.keep * (node.sides - 1) + 1
            return _allowed(Extent(node.keep, node.keep * node.sides, span, throws), node.place)
        case Rerolled():
            throws = _extent(node.inner, reckoner).throws
            throws *= _attempts(reckoner.odds(node.inner), node.reroll, throws)
            totals = reckoner.odds(node).totals
            return _allowed(Extent(int(totals[0]), int(totals[-1]), len(totals), throws), node.reroll.place)
        case Arithmetic():
            whole = _extent(node.operands[0], reckoner)
            for operand in node.operands[1:]:
                whole = _allowed(_joined(node.operator, whole, _extent(operand, reckoner)), operand.place)
            return whole


def _joined(operator: str, left: Extent, right: Extent) -> Extent:
    ends = [
        a + b if operator == "+" else a * b for a in (left.low, left.high) for b in (right.low, right.high)
    ]
    totals = min(left.totals * right.totals, max(ends) - min(ends) + 1)
    return Extent(min(ends), max(ends), totals, left.throws + right.throws)


def _attempts(odds: Odds, reroll: Reroll, throws_each: float = 1) -> float:
    passes = ~reroll.rejects(odds.totals)
    chance = float(odds.chances[passes].sum())
    if reroll.once:
        return 2 - chance
    if not passes.any():
        low, high = odds.totals[0], odds.totals[-1]
        given = f"is always {low:,}" if low == high else f"gives {low:,} to {high:,}"
        raise Misplaced(reroll.place, f"{reroll} can never pass: what it rerolls {given}. Change its number.")
    if chance * MOST_THROWS < throws_each:
        how = f"once in {1 / chance:,.0f} tries" if chance > 1e-9 else "less than once in a billion tries"
        raise Misplaced(
            reroll.place,
            f"{reroll} passes {how}, and one roll may throw at most {MOST_THROWS:,} dice on average. "
            "Change its number.",
        )
    return 1 / chance


def _allowed(extent: Extent, place: int) -> Extent:
    if max(-extent.low, extent.high) > LARGEST:
        raise Misplaced(place, f"a total could pass the limit of {LARGEST:,}. Use smaller numbers.")
    if extent.totals > MOST_TOTALS:
        raise Misplaced(place, f"there could be over {MOST_TOTALS:,} different totals. Use smaller dice.")
    if extent.throws > MOST_THROWS:
        raise Misplaced(
            place,
            f"one roll would throw {extent.throws:,.0f} dice on average, and the limit is {MOST_THROWS:,}. "
            "Use fewer dice or rerolls.",
        )
    return extent
