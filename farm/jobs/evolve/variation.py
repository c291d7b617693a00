"""Parents, crossover and mutation. A member's draws depend on the run's seed and its id alone.

Only arithmetic and square roots are used, which give the same bits on every processor.
"""

from collections.abc import Mapping
from enum import IntEnum
from pathlib import Path
from typing import Protocol

import numpy as np

from farm.jobs.evolve.search import Search, VectorProblem
from farm.kernels.streams import normals, uniforms
from farm.store.columns import decode_columns

_CROSSOVER_RATE = 0.9
_BLEND = 0.25
_STEPS = np.ldexp(np.float32(1), np.arange(-5, 2))


class _Use(IntEnum):
    MATES = 1
    CHOICES = 2
    GENES = 3


class Variation(Protocol):
    def fresh(self, ids: np.ndarray) -> np.ndarray: ...

    def children(self, ids: np.ndarray, mothers: np.ndarray, fathers: np.ndarray) -> np.ndarray: ...


class Breeder:
    """The `origin` file holds the genomes that a run starts from, and a network's scales of mutation."""

    def __init__(self, search: Search, files: Mapping[str, Path]) -> None:
        origin = decode_columns(files["origin"].read_bytes())
        self._given = np.asarray(origin["genomes"])
        self._variation: Variation = (
            BoundedVariation(search.seed, np.array(search.problem.bounds))
            if isinstance(search.problem, VectorProblem)
            else WeightVariation(search.seed, np.asarray(origin["scales"]))
        )

    def genomes(self, ids: np.ndarray, parents: Mapping[str, np.ndarray]) -> np.ndarray:
        """`parents` holds each one's `mother` and `father`, or nothing in the first generation."""
        if not parents:
            return founders(self._variation, ids, self._given)
        return self._variation.children(ids, parents["mother"], parents["father"])


def pick_parents(seed: int, ids: np.ndarray, fronts: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Two places for each child, each the better of two different members."""
    count = len(fronts)
    draws = uniforms(_stream(seed, _Use.MATES), ids, 4)
    first = (draws[:, :2] * count).astype(np.int64)
    second = (first + 1 + (draws[:, 2:] * (count - 1)).astype(np.int64)) % count
    roomier = (fronts[second] == fronts[first]) & (room[second] > room[first])
    return np.where((fronts[second] < fronts[first]) | roomier, second, first)


def founders(variation: Variation, ids: np.ndarray, given: np.ndarray) -> np.ndarray:
    """The first generation: the given genomes and then mutants of them, or random ones if none is given."""
    if not len(given):
        return variation.fresh(ids)
    copies = given[ids % len(given)]
    return np.where((ids < len(given))[:, None], copies, variation.children(ids, copies, copies))


class WeightVariation:
    """A step along the line between the parents, and Gaussian noise on every weight.

    Swapping weights between two networks breaks both, as their hidden units do not correspond. Each child
    draws its own size of noise, so that no setting has to suit both a random and a trained network.
    """

    def __init__(self, seed: int, scales: np.ndarray) -> None:
        self._seed, self._scales = seed, scales

    def fresh(self, ids: np.ndarray) -> np.ndarray:
        return self._noise(ids)

    def children(self, ids: np.ndarray, mothers: np.ndarray, fathers: np.ndarray) -> np.ndarray:
        stream = _stream(self._seed, _Use.CHOICES)
        step = _STEPS[(uniforms(stream, ids) * len(_STEPS)).astype(np.int64)]
        blend = (_BLEND * normals(stream, ids, 2)[:, 1:]).astype(np.float32)
        return mothers + blend * (fathers - mothers) + step * self._noise(ids)

    def _noise(self, ids: np.ndarray) -> np.ndarray:
        draws = normals(_stream(self._seed, _Use.GENES), ids, len(self._scales))
        return draws.astype(np.float32) * self._scales


class BoundedVariation:
    """Simulated binary crossover and polynomial mutation, both with a distribution index of 15."""

    def __init__(self, seed: int, bounds: np.ndarray) -> None:
        self._seed, self._low, self._high = seed, bounds[:, 0], bounds[:, 1]

    def fresh(self, ids: np.ndarray) -> np.ndarray:
        return self._within(self._low + self._draws(ids, 1)[0] * (self._high - self._low))

    def children(self, ids: np.ndarray, mothers: np.ndarray, fathers: np.ndarray) -> np.ndarray:
        size = len(self._low)
        mating, rescue = uniforms(_stream(self._seed, _Use.CHOICES), ids, 2).T[:, :, None]
        crossing, spread, side, mutating, shift = self._draws(ids, 5)
        crosses = (mating < _CROSSOVER_RATE) & (crossing < 0.5) & (mothers != fathers)
        children = np.where(crosses, self._crossed(mothers, fathers, spread, side < 0.5), mothers)
        # A copy of its mother would waste an evaluation.
        forced = ~crosses.any(axis=1, keepdims=True) & (np.arange(size) == (rescue * size).astype(np.int64))
        return np.where(forced | (mutating < min(0.5, 1 / size)), self._mutated(children, shift), children)

    def _crossed(
        self, one: np.ndarray, other: np.ndarray, draw: np.ndarray, upward: np.ndarray
    ) -> np.ndarray:
        lower, upper = np.minimum(one, other), np.maximum(one, other)
        gap, margin = upper - lower, np.where(upward, self._high - upper, lower - self._low)
        # The part of the distribution that lies beyond the bound is shared out among the rest.
        share = draw * (2 - _power(gap / np.where(gap > 0, gap + 2 * margin, 1)))
        reach = _root(np.where(share <= 1, share, 1 / (2 - share))) * gap / 2
        return self._within(lower + gap / 2 + np.where(upward, reach, -reach))

    def _mutated(self, values: np.ndarray, draw: np.ndarray) -> np.ndarray:
        span, upward = self._high - self._low, draw > 0.5
        margin = np.where(upward, self._high - values, values - self._low) / span
        tail = 2 * np.minimum(draw, 1 - draw)
        reach = (1 - _root(tail + (1 - tail) * _power(1 - margin))) * span
        return self._within(values + np.where(upward, reach, -reach))

    def _draws(self, ids: np.ndarray, count: int) -> np.ndarray:
        draws = uniforms(_stream(self._seed, _Use.GENES), ids, count * len(self._low))
        return draws.reshape(len(ids), count, -1).swapaxes(0, 1)

    def _within(self, values: np.ndarray) -> np.ndarray:
        return np.clip(values, self._low, self._high)


def _stream(seed: int, use: _Use) -> int:
    """Negative, so that it is no episode's."""
    return -(seed * len(_Use) + use)


def _power(values: np.ndarray) -> np.ndarray:
    """The 16th."""
    return np.square(np.square(np.square(np.square(values))))


def _root(values: np.ndarray) -> np.ndarray:
    """The 16th."""
    return np.sqrt(np.sqrt(np.sqrt(np.sqrt(values))))
