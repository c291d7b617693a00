"""Bradley-Terry ratings on the Elo scale, and how many of a match's games count as evidence.

The chance that one player beats another is the logistic function of the difference of their ratings plus the
difference of their seats' advantages. A draw is half a win.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from farm.stats.distributions import t_critical
from farm.stats.moments import LEVEL, Interval

ELO = 400 / math.log(10)
"""Elo points in one unit of log odds."""
_SIGNS = np.array([1.0, -1.0, 1.0, -1.0])
_MOST_ITERATIONS = 500
_MOST_DEGREES = 1000


def counted_games(games: np.ndarray, openings: np.ndarray | None = None) -> int:
    """How many games count, in a game that has no chance of its own. Both arrays hold a digest for each.

    Where each opening always leads to the same game, the players add no chance either, and a game that is
    played again shows nothing new. Otherwise a repeat is a draw like any other: rock-paper-scissors has only
    nine games, and how often each occurs is the evidence.
    """
    distinct = len(np.unique(games))
    starts = 1 if openings is None else len(np.unique(openings))
    return distinct if distinct <= starts else len(games)


@dataclass(frozen=True, eq=False)
class Pairing:
    """The games of two players in two given seats."""

    players: tuple[int, int]
    seats: tuple[int, int]
    scores: np.ndarray
    """The first one's, by seed: 1, 0.5 or 0, or NaN for no result. Every pairing has the same seeds."""
    counted: int
    """How many games they are worth as evidence."""


@dataclass(frozen=True)
class Estimate:
    """In Elo points. Where the games do not decide it, the value is NaN and there is no interval."""

    value: float
    ci: Interval | None


class Ratings:
    """Fitted by Firth's penalised likelihood, which is finite even for a player that never lost.

    Games on one seed share their luck, such as a deal or an opening, so the intervals come from a sandwich
    estimate that takes each seed's games as one observation.
    """

    def __init__(self, pairings: Sequence[Pairing], players: int, seats: int = 2) -> None:
        pairings = [each for each in pairings if each.counted]
        self._players = players
        self._size = players + seats
        # The four parameters that a pairing's log odds add or subtract, as `_SIGNS` says.
        places = [[*each.players, *(players + seat for seat in each.seats)] for each in pairings]
        self._places = np.array(places, np.int64).reshape(-1, 4)
        self._counts = np.array([each.counted for each in pairings], np.float64)
        self._fit(np.array([np.nanmean(each.scores) for each in pairings]))
        self._estimate_variance(pairings)

    def of(self, player: int) -> Estimate:
        """The mean rating of those who played is 0."""
        played = np.unique(self._places[:, :2])
        contrast = np.zeros(self._size)
        contrast[played] = -1 / max(1, len(played))
        contrast[player] += 1
        return self._estimate(contrast)

    def difference(self, player: int, other: int) -> Estimate:
        contrast = np.zeros(self._size)
        contrast[[player, other]] = 1, -1
        return self._estimate(contrast)

    def first_seat(self) -> Estimate:
        """Its advantage over the mean of the other seats."""
        contrast = np.zeros(self._size)
        contrast[self._players :] = -1 / (self._size - self._players - 1)
        contrast[self._players] = 1
        return self._estimate(contrast)

    def _fit(self, means: np.ndarray) -> None:
        """Newton's method. Firth's penalty adds drawn games to each pairing, as many as its leverage."""
        self._parameters = np.zeros(self._size)
        self._added = np.zeros(len(means))
        for _ in range(_MOST_ITERATIONS):
            self._chances = (1 + np.tanh(self._parameters[self._places] @ _SIGNS / 2)) / 2
            spreads = self._chances * (1 - self._chances)
            inverse = _inverse(self._outer(self._counts * spreads))
            blocks = inverse[self._places[:, :, None], self._places[:, None, :]]
            self._added = self._counts * spreads * (blocks @ _SIGNS @ _SIGNS)
            self._information = self._outer((self._counts + self._added) * spreads)
            self._inverse = _inverse(self._information)
            surplus = self._counts * (means - self._chances) + self._added * (0.5 - self._chances)
            gradient = np.zeros(self._size)
            np.add.at(gradient, self._places, surplus[:, None] * _SIGNS)
            step = self._inverse @ gradient
            longest = np.abs(step).max()
            if longest < 1e-9:
                return
            self._parameters += step / max(1.0, longest)

    def _estimate_variance(self, pairings: Sequence[Pairing]) -> None:
        """The gradient's variance has a part that is measured over seeds, and a part that is assumed."""
        by_seed = np.zeros((self._size, max((len(each.scores) for each in pairings), default=0)))
        for places, pairing in zip(self._places, pairings, strict=True):
            played = np.count_nonzero(~np.isnan(pairing.scores))
            if pairing.counted > 1:
                residuals = np.nan_to_num(pairing.scores - np.nanmean(pairing.scores))
                residuals *= pairing.counted / math.sqrt(played * (pairing.counted - 1))
                by_seed[places, : len(residuals)] += _SIGNS[:, None] * residuals
        self._measured = by_seed @ by_seed.T
        self._degrees = self._counts.max(initial=1) - 1
        # One game shows no spread, so the model's stands in. Nor does a run of wins, so the added games
        # count here as a win and a loss each, much as in Agresti and Coull's interval.
        spreads = self._chances * (1 - self._chances)
        self._assumed = self._outer((self._counts == 1) * spreads + self._added * (1 - 2 * spreads))

    def _estimate(self, contrast: np.ndarray) -> Estimate:
        direction = self._inverse @ contrast
        if not contrast.any() or not np.allclose(self._information @ direction, contrast, atol=1e-5):
            return Estimate(math.nan, None)
        measured = direction @ self._measured @ direction
        variance = measured + direction @ self._assumed @ direction
        degrees = _MOST_DEGREES
        if measured > 1e-9 * variance:  # Satterthwaite's rule.
            degrees = min(degrees, int(self._degrees * (variance / measured) ** 2))
        reach = ELO * t_critical(LEVEL, degrees) * math.sqrt(variance)
        value = ELO * float(contrast @ self._parameters)
        return Estimate(value, (value - reach, value + reach))

    def _outer(self, weights: np.ndarray) -> np.ndarray:
        """The weighted sum of the outer products of the design's rows."""
        cells = self._places[:, :, None] * self._size + self._places[:, None, :]
        terms = weights[:, None, None] * np.outer(_SIGNS, _SIGNS)
        return np.bincount(cells.ravel(), terms.ravel(), self._size**2).reshape(self._size, self._size)


def _inverse(information: np.ndarray) -> np.ndarray:
    """Adding a number to all ratings, or to all seats, changes nothing, so the matrix is singular."""
    return np.linalg.pinv(information.astype(np.float64), rcond=1e-12, hermitian=True)
