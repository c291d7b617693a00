"""`np.random.Generator`, and what it has in common with `RandomState`."""

import enum
import math
import operator
from typing import Any

import numpy as np

from farm.compiler.flow import Flow
from farm.compiler.heap import STAND_INS
from farm.compiler.library import interpreter_calls, iteration
from farm.compiler.library.array_creation import common_shape, flat, is_sequence, spread, unset
from farm.compiler.library.attributes import make, python_class
from farm.compiler.library.bit_generators import UNSEEDED, draw, next_double
from farm.compiler.library.registry import models, primitive, refuse, require
from farm.compiler.values import Const, Ref, Value

OUT_OF_RANGE = "a parameter that its distribution refuses"
_SPARE = np.random.default_rng(0)
_BINOMIAL_WORDS = 24
"""Room for what NumPy keeps from one binomial draw for the next, which saves time and changes nothing."""


def sample(one: Any, dtype: Any, size: Any, *parameters: Any) -> Any:
    """`one(*parameters)`, or an array of such draws with the parameters broadcast."""
    given = tuple([np.asarray(each) if np.ndim(each) else each for each in parameters])
    if size is None and not any([np.ndim(each) for each in given]):  # noqa: C419
        return one(*given)
    result = unset(common_shape(*given) if size is None else size, dtype)
    rows = tuple([flat(spread(each, result.shape)) if np.ndim(each) else each for each in given])
    results = result.reshape(result.size)
    for i in range(len(results)):
        results[i] = one(*[row[i] if np.ndim(row) else row for row in rows])
    return result


def as_positive(number: Any) -> float:
    require(0 < number < math.inf, OUT_OF_RANGE)
    return float(number)


def as_scale(number: Any) -> float:
    require(0 <= number < math.inf and not np.signbit(float(number)), OUT_OF_RANGE)
    return float(number)


def as_chance(number: Any) -> float:
    require(0 <= number <= 1, OUT_OF_RANGE)
    return float(number)


def bounded(state: Any, low: Any, high: Any, size: Any, dtype: Any, is_masked: bool) -> Any:
    """Integers from `low` to `high`, both included."""
    dtype = np.dtype(dtype)
    if np.ndim(low) or np.ndim(high):
        require(dtype.itemsize >= 4, "small integers with bounds that are arrays")
        return sample(lambda a, b: bounded(state, a, b, None, dtype, is_masked), dtype, size, low, high)
    first, last = int(low), int(high)
    lowest, highest = (
        (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1))
    )
    require(lowest <= first <= last <= highest, "random integers from an empty range, or beyond their dtype")
    unsigned = np.bool_ if dtype.kind == "b" else np.dtype(f"u{dtype.itemsize}").type
    result = unset(() if size is None else size, dtype)
    name = f"bounded_{np.dtype(unsigned).name}_fill"
    draw(
        None,
        name,
        state,
        np.int64(first).astype(unsigned),
        unsigned(last - first),
        result.size,
        is_masked,
        result,
    )
    return result[()] if size is None else result


def below(high: Any) -> Any:
    require(np.ndim(high) == 0 or np.asarray(high).dtype.kind == "i", "bounds that are not signed integers")
    return np.asarray(high, np.int64) - 1 if np.ndim(high) else int(high) - 1


def _cumulative(p: Any, count: int) -> Any:
    chances = np.asarray(p, float)
    tolerance = 3e-4 if isinstance(p, np.ndarray) and p.dtype == np.float32 else 1.4e-8
    require(chances.shape == (count,) and (chances >= 0).all(), "probabilities that do not fit the choices")
    totals = chances.cumsum()
    require(abs(totals[-1] - 1) < tolerance, "probabilities that do not sum to 1")
    return totals / totals[-1]


def _first_above(totals: Any, number: float) -> int:
    place = 0
    while totals[place] <= number:
        place += 1
    return place


@primitive
def _holds_objects(cx: Flow, items: Value) -> Value:
    """Whether NumPy would make an array of objects of this list, and give back one of those very objects."""
    kind = iteration.first_kind(cx, items) if is_sequence(items) else None
    is_object = isinstance(kind, Ref) and not hasattr(kind.cls, "__len__")
    is_member = (
        kind is not None and issubclass(kind.cls, enum.Enum) and not issubclass(kind.cls, int | float | str)
    )
    return Const(is_object or is_member or (kind is not None and python_class(kind) is dict))


class _Objects:
    """An array of objects, as far as one is used to hand on what was drawn."""

    _items: list[Any]

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Any:
        yield from self._items

    def __getitem__(self, place: Any) -> Any:
        return self._items[operator.index(place)]

    def __eq__(self, other: Any) -> Any:
        refuse("a comparison or a test of an array of objects")

    def __bool__(self) -> bool:
        return bool(self == self)

    def tolist(self) -> list[Any]:
        return list(self._items)


class Draws:
    """What the two have in common."""

    _state: Any

    def random(self, size: Any = None) -> Any:
        return sample(lambda: next_double(self._state), float, size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        def one(start: Any, stop: Any) -> float:
            return draw(float, "uniform", self._state, float(start), self._span(float(stop) - float(start)))

        return sample(one, float, size, low, high)

    def _span(self, width: float) -> float:
        return as_scale(width)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        def one(rate: Any) -> int:
            require(0 <= rate < 9e18, OUT_OF_RANGE)
            return draw(int, "poisson", self._state, float(rate))

        return sample(one, np.int64, size, lam)

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return sample(
            lambda a, b: draw(float, "laplace", self._state, float(a), as_scale(b)), float, size, loc, scale
        )

    def triangular(self, left: Any, mode: Any, right: Any, size: Any = None) -> Any:
        def one(a: Any, b: Any, c: Any) -> float:
            require(float(a) <= float(b) <= float(c) and float(a) < float(c), OUT_OF_RANGE)
            return draw(float, "triangular", self._state, float(a), float(b), float(c))

        return sample(one, float, size, left, mode, right)

    def shuffle(self, x: Any) -> None:
        require(isinstance(x, list | np.ndarray), "a shuffle of anything but a list or an array")
        for i in range(len(x) - 1, 0, -1):
            j = int(draw(np.uint64, "interval", self._state, np.uint64(i)))
            if isinstance(x, np.ndarray):
                x[i], x[j] = x[j].copy(), x[i].copy()
            else:
                x[i], x[j] = x[j], x[i]

    def permutation(self, x: Any) -> Any:
        if _holds_objects(x):
            return make(_Objects, _items=[x[place] for place in self._shuffled(len(x))])
        return self._shuffled(x)

    def _shuffled(self, x: Any) -> Any:
        result = np.arange(int(x)) if isinstance(x, int | np.integer) else np.array(x).copy()
        self.shuffle(result)
        return result

    def choice(self, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
        if _holds_objects(a):
            places = self._choose(len(a), size, replace, p)
            return a[places] if size is None else make(_Objects, _items=[a[place] for place in places])
        return self._choose(a if isinstance(a, int | np.integer) else np.asarray(a), size, replace, p)

    def _choose(self, items: Any, size: Any, replace: Any, p: Any) -> Any:
        count = len(items) if np.ndim(items) else operator.index(items)
        require(count > 0, "a choice among nothing")
        if replace and p is None:
            places = self._any_places(count, size)
        elif replace:
            totals = _cumulative(p, count)
            places = sample(lambda: _first_above(totals, next_double(self._state)), np.int64, size)
        else:
            wanted = 1 if size is None else int(np.prod(size))
            require(0 <= wanted <= count, "more distinct choices than there are")
            places = (
                self._distinct_places(count, wanted) if p is None else self._weighted_places(count, wanted, p)
            )
            places = places[0] if size is None else places.reshape(size)
        if size is None:
            places = int(places)
        return self._taken(items, places) if np.ndim(items) else places

    def _taken(self, items: Any, places: Any) -> Any:
        return items[places].copy()

    def _any_places(self, count: int, size: Any) -> Any:
        return bounded(self._state, 0, count - 1, size, np.int64, False)

    def _distinct_places(self, count: int, wanted: int) -> Any:
        """Floyd's method, and then a shuffle."""
        require(count <= 10_000, "distinct choices among over 10,000")
        places = np.zeros(wanted, np.int64)
        for i in range(wanted):
            last = count - wanted + i
            place = self._any_places(last + 1, None)
            places[i] = last if place in places[:i] else place
        for i in range(wanted - 1, 0, -1):
            j = self._any_places(i + 1, None)
            places[i], places[j] = places[j], places[i]
        return places

    def _weighted_places(self, count: int, wanted: int, p: Any) -> Any:
        _cumulative(p, count)
        chances, places, found = np.array(p, float), np.zeros(wanted, np.int64), 0
        require(np.count_nonzero(chances) >= wanted, "more distinct choices than have a chance")
        while found < wanted:
            chances[places[:found]] = 0
            totals = chances.cumsum()
            totals = totals / totals[-1]
            for _ in range(wanted - found):
                place = _first_above(totals, next_double(self._state))
                if place not in places[:found]:
                    places[found] = place
                    found += 1
        return places


def _continuous(name: str, *checks: Any) -> Any:
    """A method of `Generator` whose parameters have no default."""

    def method(self: Any, *parameters: Any, size: Any = None) -> Any:
        def one(*given: Any) -> float:
            return draw(
                float, name, self._state, *[check(each) for check, each in zip(checks, given, strict=True)]
            )

        return sample(one, float, (*parameters, size)[len(checks)], *parameters[: len(checks)])

    return method


class Generator(Draws):
    """NumPy's, on PCG64."""

    python_class = np.random.Generator
    bit_generator: Any

    chisquare = _continuous("chisquare", as_positive)
    pareto = _continuous("pareto", as_positive)
    standard_cauchy = _continuous("standard_cauchy")
    standard_gamma = _continuous("standard_gamma", as_scale)
    standard_t = _continuous("standard_t", as_positive)
    vonmises = _continuous("vonmises", float, as_scale)
    wald = _continuous("wald", as_positive, as_positive)
    weibull = _continuous("weibull", as_scale)

    def random(self, size: Any = None, dtype: Any = np.float64) -> Any:
        if np.dtype(dtype) == np.float64:
            return Draws.random(self, size)
        return sample(
            lambda: float(draw(np.float32, "standard_uniform_f", self._state)), _single(dtype), size
        )

    def standard_normal(self, size: Any = None, dtype: Any = np.float64) -> Any:
        if np.dtype(dtype) == np.float64:
            return sample(lambda: draw(float, "standard_normal", self._state), float, size)
        return sample(lambda: float(draw(np.float32, "standard_normal_f", self._state)), _single(dtype), size)

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: Any = False
    ) -> Any:
        if high is None:
            low, high = 0, low
        result = bounded(self._state, low, high if endpoint else below(high), size, dtype, False)
        return result.item() if (dtype is int or dtype is bool) and np.ndim(result) == 0 else result

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._shifted("normal", loc, scale, size)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return self._shifted("lognormal", mean, sigma, size)

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._shifted("gumbel", loc, scale, size)

    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._shifted("logistic", loc, scale, size)

    def _shifted(self, name: str, loc: Any, scale: Any, size: Any) -> Any:
        return sample(
            lambda a, b: draw(float, name, self._state, float(a), as_scale(b)), float, size, loc, scale
        )

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return sample(lambda a: draw(float, "exponential", self._state, as_scale(a)), float, size, scale)

    def standard_exponential(self, size: Any = None) -> Any:
        return sample(lambda: draw(float, "standard_exponential", self._state), float, size)

    def rayleigh(self, scale: Any = 1.0, size: Any = None) -> Any:
        return sample(lambda a: draw(float, "rayleigh", self._state, as_scale(a)), float, size, scale)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        return sample(
            lambda a, b: draw(float, "gamma", self._state, as_scale(a), as_scale(b)),
            float,
            size,
            shape,
            scale,
        )

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        return sample(
            lambda x, y: draw(float, "beta", self._state, as_positive(x), as_positive(y)), float, size, a, b
        )

    def geometric(self, p: Any, size: Any = None) -> Any:
        return sample(
            lambda a: draw(int, "geometric", self._state, as_chance(as_positive(a))), np.int64, size, p
        )

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        def one(count: Any, chance: Any) -> int:
            require(count < 1e9 and chance > 1e-6, OUT_OF_RANGE)
            return draw(int, "negative_binomial", self._state, as_positive(count), as_chance(chance))

        return sample(one, np.int64, size, n, p)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        def one(count: Any, chance: Any) -> int:
            require(count >= 0, OUT_OF_RANGE)
            return draw(int, "binomial", self._state, as_chance(chance), operator.index(count), kept)

        kept = np.zeros(_BINOMIAL_WORDS)
        return sample(one, np.int64, size, n, p)

    def multinomial(self, n: Any, pvals: Any) -> Any:
        chances = np.array(pvals, float)
        is_valid = chances.ndim == 1 and len(chances) > 0 and (chances >= 0).all() and (chances <= 1).all()
        require(is_valid and n >= 0 and chances[:-1].sum() <= 1 + 5e-13, OUT_OF_RANGE)
        counts = np.zeros(len(chances), np.int64)
        draw(
            None,
            "multinomial",
            self._state,
            operator.index(n),
            counts,
            chances,
            len(chances),
            np.zeros(_BINOMIAL_WORDS),
        )
        return counts

    def dirichlet(self, alpha: Any) -> Any:
        shapes = np.asarray(alpha, float)
        require(shapes.ndim == 1 and shapes.max() >= 0.1, "a Dirichlet draw with all parameters below 0.1")
        parts = self.standard_gamma(shapes)
        return parts * (1.0 / parts.cumsum()[-1])

    def multivariate_normal(self, mean: Any, cov: Any, size: Any = None) -> Any:
        return _draw_in_python("multivariate_normal", self._state, np.asarray(mean), np.asarray(cov), size)

    def hypergeometric(self, ngood: Any, nbad: Any, nsample: Any, size: Any = None) -> Any:
        return _draw_in_python("hypergeometric", self._state, ngood, nbad, nsample, size)

    def zipf(self, a: Any, size: Any = None) -> Any:
        def one(power: Any) -> int:
            require(1 < power < math.inf, OUT_OF_RANGE)
            return draw(int, "zipf", self._state, float(power))

        return sample(one, np.int64, size, a)

    def spawn(self, n_children: int) -> list[Any]:
        return [np.random.default_rng(child) for child in self.bit_generator.seed_seq.spawn(n_children)]


@primitive
def _draw_in_python(cx: Flow, name: Value, state: Value, *arguments: Value) -> Value:
    cx.guard(state.cls is np.ndarray, UNSEEDED)
    return interpreter_calls.call(cx, _draw_from_state, (name, state, *arguments), {}, changes=1)


def _draw_from_state(name: str, words: np.ndarray, *arguments: Any) -> Any:
    low, high, increment_low, increment_high, has_half, half = words.tolist()
    inner = {"state": high << 64 | low, "inc": increment_high << 64 | increment_low | 1}
    _SPARE.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": inner,
        "has_uint32": has_half & 1,
        "uinteger": half % 2**32,
    }
    result = getattr(_SPARE, name)(*arguments)
    state: Any = _SPARE.bit_generator.state
    words[1], words[0] = divmod(state["state"]["state"], 2**64)
    words[4:] = state["has_uint32"], state["uinteger"]
    return result


def _single(dtype: Any) -> Any:
    require(np.dtype(dtype) == np.float32, "random floats of this dtype")
    return np.float32


@models(np.random.Generator)
def _generator(bit_generator: Any) -> Any:
    return make(Generator, _state=bit_generator._state, bit_generator=bit_generator)


@models(np.random.default_rng)
def _default_generator(seed: Any = None) -> Any:
    if isinstance(seed, np.random.Generator):
        return seed
    return np.random.Generator(seed if isinstance(seed, np.random.PCG64) else np.random.PCG64(seed))


def unseeded(cls: type, **fields: Any) -> Any:
    """The stand-in for a live generator, which cannot be drawn from until an episode seeds it."""

    def stand_in(heap: Any, live: Any) -> Any:
        model = cls()
        vars(model).update(_state=None, **fields)
        return model

    return stand_in


STAND_INS[np.random.Generator] = unseeded(Generator, bit_generator=None)
