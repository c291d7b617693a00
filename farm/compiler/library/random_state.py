"""`np.random.RandomState`, which `np.random`'s own functions draw from."""

import math
import operator
from typing import Any

import numpy as np

from farm.compiler.heap import STAND_INS
from farm.compiler.library.attributes import make
from farm.compiler.library.bit_generators import UNSEEDED, draw, next_double, twister_from_word
from farm.compiler.library.numpy_random import (
    OUT_OF_RANGE,
    Draws,
    as_chance,
    as_positive,
    as_scale,
    below,
    bounded,
    sample,
    unseeded,
)
from farm.compiler.library.registry import models, require


class RandomState(Draws):
    """NumPy's, whose streams are frozen."""

    python_class = np.random.RandomState
    _spare: float | None
    """Normal numbers come in pairs."""

    random_sample = Draws.random

    def seed(self, seed: Any = None) -> None:
        self._state, self._spare = _twister(seed), None

    def _span(self, width: float) -> float:
        require(math.isfinite(width), OUT_OF_RANGE)
        return width

    def rand(self, *shape: Any) -> Any:
        return self.random(shape or None)

    def randn(self, *shape: Any) -> Any:
        return self.standard_normal(shape or None)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        if high is None:
            low, high = 0, low
        result = bounded(self._state, low, below(high), size, dtype, True)
        return result.item() if (dtype is int or dtype is bool) and np.ndim(result) == 0 else result

    def _gauss(self) -> float:
        spare = self._spare
        if spare is not None:
            self._spare = None
            return float(spare)
        while True:
            x, y = 2.0 * next_double(self._state) - 1.0, 2.0 * next_double(self._state) - 1.0
            square = x * x + y * y
            if 0.0 < square < 1.0:
                factor = math.sqrt(-2.0 * math.log(square) / square)
                self._spare = factor * x
                return factor * y

    def standard_normal(self, size: Any = None) -> Any:
        return sample(self._gauss, float, size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return sample(lambda a, b: float(a) + as_scale(b) * self._gauss(), float, size, loc, scale)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return sample(lambda a, b: math.exp(self.normal(a, b)), float, size, mean, sigma)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return sample(lambda a: as_scale(a) * -math.log(1.0 - next_double(self._state)), float, size, scale)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return sample(
            lambda count, chance: self._successes(operator.index(count), as_chance(chance)),
            np.int64,
            size,
            n,
            p,
        )

    def geometric(self, p: Any, size: Any = None) -> Any:
        def one(chance: Any) -> int:
            if as_chance(as_positive(chance)) >= 1 / 3:
                return draw(int, "geometric_search", self._state, float(chance))
            return math.ceil(math.log1p(-next_double(self._state)) / math.log(1 - float(chance)))

        return sample(one, np.int64, size, p)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        return sample(lambda a, b: as_scale(b) * self._gamma(as_positive(a)), float, size, shape, scale)

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        def one(left: Any, right: Any) -> float:
            first = self._gamma(as_positive(left))
            return first / (first + self._gamma(as_positive(right)))

        return sample(one, float, size, a, b)

    def _gamma(self, shape: float) -> float:
        """By Marsaglia and Tsang's method."""
        require(shape > 1, "RandomState's gamma or beta with a shape up to 1. Use a Generator")
        b = shape - 1 / 3
        c = 1 / math.sqrt(9 * b)
        while True:
            x = self._gauss()
            if (v := 1 + c * x) > 0:
                v, u = v * v * v, next_double(self._state)
                if u < 1 - 0.0331 * (x * x) * (x * x) or math.log(u) < 0.5 * x * x + b * (
                    1 - v + math.log(v)
                ):
                    return b * v

    def _successes(self, count: int, chance: float) -> int:
        """By inversion, as NumPy does for a small mean."""
        p = min(chance, 1.0 - chance)
        require(count >= 0 and count * p <= 30.0, "RandomState.binomial with a mean over 30. Use a Generator")
        q = 1.0 - p
        first, bound = (
            math.exp(count * math.log(q)),
            int(min(count, count * p + 10.0 * math.sqrt(count * p * q + 1))),
        )
        found, mass, left = 0, first, next_double(self._state)
        while left > mass:
            found += 1
            if found > bound:
                found, mass, left = 0, first, next_double(self._state)
            else:
                left -= mass
                mass = ((count - found + 1) * p * mass) / (found * q)
        return found if chance <= 0.5 else count - found

    def _taken(self, items: Any, places: Any) -> Any:
        require(items.ndim == 1, "RandomState.choice among rows")
        return items[places]

    def _any_places(self, count: int, size: Any) -> Any:
        return bounded(self._state, 0, count - 1, size, np.int64, True)

    def _distinct_places(self, count: int, wanted: int) -> Any:
        return self.permutation(count)[:wanted]


def _twister(seed: Any) -> Any:
    require(seed is not None, UNSEEDED)
    return twister_from_word(operator.index(seed))


@models(np.random.RandomState)
def _random_state(seed: Any = None) -> Any:
    return make(RandomState, _state=None if seed is None else _twister(seed), _spare=None)


@models(np.random.seed)
def _seed_global(seed: Any = None) -> None:
    _GLOBAL.seed(seed)


_GLOBAL = np.random.mtrand._rand  # type: ignore[attr-defined]
STAND_INS[np.random.RandomState] = unseeded(RandomState, _spare=None)
