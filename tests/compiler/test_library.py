"""Each modelled call against the real one, on seeded random arguments."""

# ruff: noqa: RUF005, RUF007
import bisect
import collections
import copy
import functools
import heapq
import itertools
import math
import operator
import random
import statistics

import numpy as np
import pytest

from tests.compiler.differential import differences

CASES = 24
RNG = np.random.default_rng(15)
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 2.5, -3.5, math.inf, math.nan, 1e-310, 1e300]


def real(special=False):
    if special and RNG.random() < 0.4:
        return SPECIAL[RNG.integers(len(SPECIAL))]
    return float(RNG.normal() * 10 ** RNG.uniform(-1, 1.5))


def whole(low=-9, high=10):
    return int(RNG.integers(low, high))


def floats(*shape, dtype=np.float64, special=False):
    with np.errstate(all="ignore"):
        return np.reshape([real(special) for _ in range(math.prod(shape))], shape).astype(dtype)


def ints(*shape, low=-9, high=10, dtype=np.int64):
    return RNG.integers(low, high, shape).astype(dtype)


def some(make=whole, least=0, most=7):
    return [make() for _ in range(whole(least, most + 1))]


def on(make, *functions):
    cases = [make() for _ in range(CASES)]
    return [(function, cases) for function in functions]


def each_of(functions, wrap):
    return [functools.wraps(function, ["__name__"], [])(wrap(function)) for function in functions]


def direct(*functions):
    return each_of(functions, lambda function: lambda *arguments: function(*arguments))


def named(module, names):
    return direct(*(getattr(module, name) for name in names.split()))


def mutating(change):
    def call(container, *arguments):
        return change(container, *arguments), container

    return functools.wraps(change, ["__name__"], [])(call)


def any_number():
    kinds = [int, float, bool, np.float32, np.float64, np.int64, np.int32, np.uint8, np.bool_]
    kind = kinds[RNG.integers(len(kinds))]
    with np.errstate(all="ignore"):
        return kind(real(True) if np.dtype(kind).kind == "f" else whole(-5 * (kind is not np.uint8), 12))


def numbers():
    arithmetic = "add sub mul truediv floordiv mod pow lt le eq ne"
    pairs = [(any_number(), any_number()) for _ in range(400)]
    yield from ((function, pairs) for function in [*named(operator, arithmetic), *direct(min, max)])
    singles = [(any_number(),) for _ in range(100)]
    conversions = direct(abs, int, float, bool, round, np.float32, np.int32, np.bool_, np.abs, np.square)
    yield from ((function, singles) for function in [*conversions, *named(operator, "neg pos invert")])
    yield from on(
        lambda: (whole(-(2**40), 2**40), whole(0, 20)), *named(operator, "and_ or_ xor lshift rshift")
    )
    yield from on(lambda: (whole(), whole()), *direct(divmod, pow), *named(math, "gcd lcm comb perm"))
    yield from on(
        lambda: (whole(0, 19),), *named(math, "factorial isqrt"), lambda n: n.bit_length(), lambda n: hash(-n)
    )
    yield from on(
        lambda: (real(), whole(0, 5)),
        *direct(round),
        lambda x, n: round(np.float32(x), n),
        lambda x, n: np.round(x, n),
    )
    unary = "acos acosh asin asinh atan atanh cbrt cos cosh exp exp2 expm1 log log10 log1p log2"
    unary += " sin sinh tan tanh erf erfc sqrt gamma lgamma floor ceil trunc fabs radians degrees"
    yield from on(lambda: (real() / 4,), *named(math, unary), *direct(hash))
    yield from on(lambda: (real(True),), *named(math, "isnan isinf isfinite"), lambda x: x.is_integer())
    yield from on(lambda: (real(), real()), *named(math, "atan2 copysign fmod pow hypot remainder log"))
    yield from on(
        lambda: (x := real(True), x * (1 + 10 ** -RNG.uniform(3, 11))),
        *direct(math.isclose, np.isclose, np.allclose),
    )
    yield from on(
        lambda: ((real(), real()), (whole(), real())), *direct(math.dist), lambda p, q: math.prod(p + q)
    )


def ufuncs():
    unary = (
        "sqrt floor ceil trunc rint absolute negative square sign isnan isinf isfinite signbit logical_not"
    )
    unary += " sin cos tan tanh exp log log1p arctan deg2rad reciprocal nan_to_num round"
    binary = "add subtract multiply divide floor_divide remainder minimum maximum less equal logical_and"
    binary += " logical_or logical_xor arctan2 hypot power fmax copysign"
    for dtype in (np.float32, np.float64):
        yield from on(lambda d=dtype: (floats(19, dtype=d, special=True),), *named(np, unary))
        yield from on(
            lambda d=dtype: (floats(11, dtype=d, special=True), floats(11, dtype=d, special=True)),
            *named(np, binary),
        )
        yield from on(
            lambda d=dtype: (floats(9, dtype=d, special=True), real(True)),
            lambda a, x: (a**2, a**0.5, a**-1, a**3, a**x, x**a, a * x, x - a, a % x),
            lambda a, x: (np.tanh(a[0]), np.exp(a[::2]), np.sin(x), np.log(a[::-1]), a[0] ** 2, a[1] ** x),
            lambda a, x: (np.clip(a, 0, 1), a.clip(-x, x), np.clip(a[0], -0.0, 0.0), np.clip(x, 0, None)),
            lambda a, x: (np.clip(a, 0 * a[::-1], a * a), np.clip(a, None, x), np.clip(x, -1, 1)),
            lambda a, x: (np.where(a > 0, a, x), np.where(a > x, 1, 0.5), np.where(x > 0, x, 2), a.round(2)),
        )
    integer = "add subtract multiply divide floor_divide remainder power minimum less bitwise_and left_shift"
    for dtype in (np.int8, np.uint8, np.int64):
        yield from on(
            lambda d=dtype: (ints(5, low=-120, high=120, dtype=d), ints(5, low=1, high=7, dtype=d)),
            *named(np, integer),
        )
    yield from on(
        lambda: (ints(2, 3, dtype=np.int16), floats(3, dtype=np.float32), ints(2, 1) > 0),
        lambda i, f, b: (
            i + f,
            i * 2,
            i / 2,
            i * 0.5,
            f * b,
            b + b,
            b * 3,
            ~b,
            b & (i > 0),
            -i,
            abs(i),
            i == 70000,
        ),
        lambda i, f, b: (
            i.astype(np.uint8),
            f.astype(int),
            f.astype(bool),
            b.astype(float),
            np.clip(i, 0, 3),
        ),
        lambda i, f, b: (
            np.add(f, 1, out=f),
            np.multiply(i, f, dtype=np.float64),
            f + [1, 2, 3],
            np.clip(f, 0, 1, out=f),
        ),
    )


def reductions():
    plain = "sum mean var std prod max min ptp argmax argmin any all count_nonzero cumsum cumprod median"
    for dtype in (np.float32, np.float64):
        yield from on(
            lambda d=dtype: (floats(whole(1, 300), dtype=d),), *named(np, plain), *direct(np.linalg.norm)
        )
        yield from on(
            lambda d=dtype: (floats(11, 10, dtype=d),),
            lambda a: (
                a.sum(),
                a.sum(0),
                a.sum(axis=1),
                a[:, 0].sum(),
                a[::-1, 1].sum(),
                a[1:, 2:].sum(),
                a[0, :5].sum(),
            ),
            lambda a: (
                a.mean(0),
                a.std(1),
                a.var(ddof=1),
                a[:, :1].sum(0),
                a.sum(-1, keepdims=True),
                a.cumsum(0),
            ),
            lambda a: (
                a.max(0),
                a.argmin(1),
                a.reshape(11, 2, 5).sum(1),
                np.maximum.accumulate(a[0]),
                np.trace(a),
            ),
            lambda a: (
                a[0] @ a[1],
                a @ a[0],
                a[:, 0] @ a,
                a.T @ a,
                a[:, 0] @ a[:, 1],
                a[:3, :4] @ a[4:8, :2],
            ),
            lambda a: (
                np.dot(a[0], a[1]),
                a.dot(a[0]),
                np.dot(a[:, 0], a[:, 1]),
                np.dot(a.T, a),
                np.dot(a[0, :1], a[1, :1]),
            ),
            lambda a: (
                np.dot(a[0], a.T),
                np.dot(a[0], np.ones(10)),
                np.inner(a[0], a[1]),
                np.outer(a[0], a[1, :2]),
            ),
            lambda a: (
                np.linalg.norm(a),
                np.linalg.norm(a, axis=1),
                np.linalg.norm(a[0], 1),
                np.linalg.norm(a[:, 0], np.inf),
            ),
            lambda a: (np.average(a[0], weights=abs(a[1])), np.cross(a[0, :3], a[1, :3]), np.average(a)),
        )
    yield from on(lambda: (floats(4, special=True),), *named(np, "sum max argmax argmin any"))
    yield from on(
        lambda: (ints(3, 4, dtype=np.int8),),
        *named(np, plain),
        lambda a: (a @ a.T, (a > 0).sum(0), (a > 0).mean()),
    )
    yield from on(lambda: (some(real, 1, 20),), *named(np, "sum mean std max"), *direct(sum, np.array))


def _of_varying_shape(seed, shape):
    a = np.random.default_rng(seed).random(shape)
    return a, (a > 0.5).sum(1), a.max(-1), np.roll(a, 1), a.ravel(), np.exp(a), a[1:, :, ::-1] * a[:1]


def _assign(a, i, j):
    b = a[1:]
    b[:, i] = j
    a[a > 5] = -1
    a[[0, i], [j, 1]] += 10
    a[:, 1:] = a[:, :-1]
    a[0] = [1, 2.9, True, 4]
    a[..., j] *= 2
    a.T[i, :2] -= a[0, :2]
    return a, b


def array_functions():
    yield from on(lambda: (whole(0, 99), tuple(whole(1, 4) for _ in range(4))), _of_varying_shape)
    yield from on(
        lambda: (ints(3, 4), whole(-3, 3), whole(-3, 3)),
        _assign,
        lambda a, i, j: (a[i], a[i, j], a[:, j], a[i:j], a[::-1, i::2], a[None, ..., i], a[i][j], a[j:i:-1]),
        lambda a, i, j: (
            a[a > i],
            a[[i, j]],
            a[:, [i, j]],
            a[[i, 0], [j, 1]],
            a[a[:, 0] > 0],
            a[i, a[0] > 0],
            a[a % 3],
        ),
        lambda a, i, j: (a.reshape(2, 3, 2)[[0, 1], :, [1, 0]], a.reshape(2, 3, 2)[0, :, [1, 0]], a[(i, j)]),
        lambda a, i, j: (
            a.T,
            a.reshape(-1, 2),
            a.ravel(),
            a[:, :2].flatten(),
            a[:, 1:].reshape(-1),
            a.tolist(),
            a.T.ravel(),
        ),
        lambda a, i, j: (
            np.roll(a, i),
            np.roll(a, j, axis=1),
            np.flip(a),
            np.flip(a, 1),
            np.flipud(a),
            np.fliplr(a),
            np.rot90(a, i),
        ),
        lambda a, i, j: (
            np.concatenate([a, a * 0.5]),
            np.concatenate((a, a), axis=1),
            np.append(a, [i, j]),
            np.stack([a, a], -1),
        ),
        lambda a, i, j: (
            np.hstack([a[0], i]),
            np.vstack([a, a[0]]),
            np.column_stack([a[0], a[1]]),
            np.delete(a[0], i),
        ),
        lambda a, i, j: (
            np.nonzero(a > i),
            np.argwhere(a > j),
            np.flatnonzero(a),
            np.where(a[0] > 0),
            np.isin(a, [i, j]),
        ),
        lambda a, i, j: (
            np.unravel_index(a.argmax(), a.shape),
            np.ravel_multi_index((i % 3, j % 4), a.shape),
            np.diff(a),
            np.diag(a),
        ),
        lambda a, i, j: (
            np.sort(a[0]),
            np.argsort(a[0], kind="stable"),
            np.unique(a, return_counts=True),
            np.bincount(abs(a[0])),
        ),
        lambda a, i, j: (
            np.searchsorted(np.sort(a[0]), i),
            np.digitize(a[0], [-2, 0, 3]),
            np.interp(i / 3, [-1, 0, 0.5], a[:, 0]),
        ),
        lambda a, i, j: (
            np.pad(a, 1, constant_values=i),
            np.pad(a[0], (0, abs(j))),
            np.tile(a[0], 2),
            np.repeat(a[0], abs(i)),
        ),
        lambda a, i, j: (
            np.take(a, [i, j]),
            np.array_equal(a[i], a[j]),
            np.diag(a[0]),
            np.tile(a[0], (2, 1)),
            i in a,
        ),
        lambda a, i, j: (
            np.zeros(abs(i)),
            np.ones((2, abs(j)), int),
            np.full(2, i),
            np.full((1, 2), i, np.float32),
            np.eye(abs(i)),
        ),
        lambda a, i, j: (
            np.zeros_like(a),
            np.ones_like(a, dtype=float),
            np.full_like(a, 2.7),
            np.arange(i, j),
            np.copy(a),
        ),
        lambda a, i, j: (
            np.array([i, j / 2]),
            np.array([[i], [True]]),
            np.array([a[0], a[1]]),
            np.array((i, j), dtype=bool),
        ),
        lambda a, i, j: (
            np.squeeze(a[:1]),
            np.expand_dims(a, 1),
            np.atleast_2d(i),
            np.moveaxis(a, 0, 1),
            np.ascontiguousarray(a.T),
        ),
        lambda a, i, j: (
            a.shape,
            a.size,
            a.ndim,
            len(a),
            np.shape([i]),
            np.isscalar(i),
            a[0, 0].item(),
            np.linspace(0, 1, 3) * i,
        ),
        lambda a, i, j: (
            a.fill(i),
            np.copyto(a[0], a[1] + j),
            a[0].sort(),
            a,
            np.argsort(np.arange(4) * (i or 1)),
        ),
    )
    yield from on(
        lambda: (floats(3, 3), floats(3, dtype=np.float32), whole(0, 3)),
        lambda m, v, i: (np.linalg.solve(m, v), np.linalg.inv(m.T), np.linalg.det(m.astype(np.float32))),
        lambda m, v, i: (
            np.r_[v, 0.1, i],
            np.r_[m[0], [i], v],
            np.dstack([m, m]),
            np.split(v, [i]),
            np.split(m, 3),
        ),
        lambda m, v, i: (
            np.insert(v, i, 0.1),
            m.swapaxes(0, -1),
            np.fromiter(range(i), float),
            list(np.ndenumerate(m)),
        ),
        lambda m, v, i: (
            np.fill_diagonal(m, i),
            np.add.at(m[0], [i, 0, i], v),
            m,
            np.stack([v, v], out=np.zeros((2, 3), "f")),
        ),
        lambda m, v, i: (np.percentile(m, 5 + 40 * i), np.quantile(m[0], 0.5), np.quantile([i, 7, 2], 1.0)),
    )
    yield from on(
        lambda: (np.array([list("ab#"), list("#.a")]), whole(0, 2), whole(0, 3)),
        lambda g, i, j: (
            g[i, j] == "#",
            g == "a",
            g[i][j] in "ab",
            {"a": 1}.get(g[i, j]),
            np.argwhere(g != "#"),
        ),
        mutating(lambda g, i, j: operator.setitem(g, (i, j), "zz" if j else ".")),
    )


def interpreted():
    yield from on(
        lambda: (floats(3, 4), ints(20, low=0, high=3), whole(0, 3), some(real, 1)),
        lambda a, n, i, x: (
            np.convolve(a[i], a[:, 0], "same"),
            np.polyfit(np.arange(4), a[i], 1),
            np.nanmean(a),
        ),
        lambda a, n, i, x: (np.argsort(n), np.sort(a, axis=0), a.sum(axis=(0, 1)), np.pad(a, 1, mode="edge")),
        lambda a, n, i, x: (
            np.histogram(n, i + 1),
            np.max(n[n > i], initial=0),
            np.add.reduce(a),
            np.tril(a),
        ),
        lambda a, n, i, x: (
            math.fsum(x),
            statistics.median(x),
            np.linspace(0, x[0], i),
            np.setdiff1d(n, [i]),
        ),
        lambda a, n, i, x: (
            a.flat[i],
            list(a[:1].flat),
            np.divide(a, a[i], out=np.ones((3, 4)), where=a > 0),
            i.bit_count(),
        ),
        lambda a, n, i, x: (list(itertools.permutations([i, 5, 1], 2)), next(itertools.cycle(x))),
    )


def containers():
    yield from on(
        lambda: (some(), whole(-4, 5), whole(-4, 5)),
        lambda x, i, j: (
            x[i:j],
            x[::-1],
            x + [i],
            x * j,
            [i] * 2,
            i in x,
            x.count(i),
            len(x),
            x == x[:i],
            x < [i, j],
        ),
        lambda x, i, j: (x[i], x.index(j), (i, j, 3)[i], tuple(x)[j:], (*x, i), (i, j) <= (j, 1.5)),
        lambda x, i, j: (
            sorted(x),
            sorted(x, key=abs, reverse=True),
            min(x, default=None),
            max(x, key=lambda v: v % 3, default=i),
        ),
        lambda x, i, j: (
            sum(x),
            any(v > i for v in x),
            all(x),
            list(enumerate(x, i)),
            list(zip(x, x[1:], strict=False)),
        ),
        lambda x, i, j: (
            list(reversed(x)),
            list(map(abs, x)),
            list(filter(None, x)),
            next(iter(x), None),
            list(range(i, j, -2)),
        ),
        lambda x, i, j: (
            list(itertools.chain(x, [i])),
            list(itertools.product(x[:2], repeat=2)),
            list(itertools.combinations(x, 2)),
        ),
        lambda x, i, j: (
            list(itertools.accumulate(x)),
            list(itertools.pairwise(x)),
            list(itertools.islice(x, 2)),
            j in range(i, 4, 2),
        ),
        lambda x, i, j: (
            list(itertools.repeat(i, j)),
            list(itertools.chain.from_iterable([x, x])),
            functools.reduce(max, x, i),
        ),
        lambda x, i, j: (
            heapq.nsmallest(2, x),
            heapq.nlargest(i, x, key=abs),
            bisect.bisect(x, i),
            bisect.bisect_left(x, j),
        ),
        lambda x, i, j: (
            copy.copy(x),
            copy.deepcopy([x, {"k": [i]}]),
            operator.itemgetter(0, -1)(x),
            hash((i, j, (i,))),
        ),
        mutating(
            lambda x, i, j: (
                x.append(i),
                x.extend([j, j]),
                x.insert(i, j),
                x.pop(j),
                x.reverse(),
                x.extend(x),
            )
        ),
        mutating(
            lambda x, i, j: (operator.setitem(x, slice(i, j), [7, 8]), operator.delitem(x, 0), x.remove(j))
        ),
        mutating(
            lambda x, i, j: (
                x.sort(key=lambda v: -v % 4),
                operator.delitem(x, slice(j, None)),
                bisect.insort(x, i),
            )
        ),
        mutating(
            lambda x, i, j: (
                heapq.heapify(x),
                heapq.heappush(x, i),
                heapq.heappop(x),
                heapq.heapreplace(x, j),
            )
        ),
    )

    def queue(x, i, most):
        q = collections.deque(x, most)
        done = (
            q.append(i),
            q.appendleft(-i),
            q.rotate(i),
            q.extendleft(x[:2]),
            q.extend(x),
            q.popleft(),
            q[-1],
        )
        return done, list(q.copy()), len(q), q.pop(), q.maxlen

    yield from on(lambda: (some(), whole(), [None, 3][whole(0, 2)]), queue)

    def table(pairs, key):
        d = dict(pairs)
        done = (
            d.get(key),
            d.setdefault(key + 1, 5),
            d.pop(key, None),
            d.update({key: 1}),
            key in d,
            d.popitem(),
        )
        return (
            done,
            d.copy(),
            list(d.values()),
            {**d, 99: 0} == d,
            len(d),
            dict.fromkeys(d, 1),
            list(d.keys()),
        )

    def special_tables(pairs, key):
        groups, counts, ordered = (
            collections.defaultdict(list),
            collections.Counter(k for k, _ in pairs),
            collections.OrderedDict(pairs),
        )
        for name, value in pairs:
            groups[name].append(value)
        ordered[key] = 0
        ordered.move_to_end(next(iter(ordered)))
        return (
            dict(groups),
            counts.most_common(3),
            counts[key],
            counts.total(),
            ordered.popitem(last=False),
            dict(ordered),
        )

    def remainder(pairs, key):
        counts = collections.Counter(k for k, _ in pairs)
        counts.subtract([key, key, 1])
        return dict(counts), list(counts.elements()), functools.partial(round, ndigits=1)(key / 7)

    yield from on(
        lambda: (some(lambda: (whole(), real()), most=30), whole()), table, special_tables, remainder
    )

    def sets(x, y, live):
        a, b = set(x), set(y)
        orders = [
            list(s)
            for s in (
                a,
                a | b,
                a ^ b,
                a & b,
                a - b,
                a.difference(y),
                live,
                live - a,
                frozenset(x),
                live.copy(),
            )
        ]
        a -= live
        a.update(y)
        a.discard(x[0])
        b &= a
        return (
            orders,
            list(a),
            list(b),
            a.pop(),
            a <= b,
            a == b,
            a.isdisjoint(live),
            x[0] in live,
            list({3, 11, 19, 4}),
        )

    yield from on(
        lambda: [some(lambda: whole(-40, 40), 1, 30) for _ in range(2)] + [set(some(most=30))], sets
    )
    yield from on(lambda: (some(lambda: (whole(0, 5), whole(0, 5)), 1, 30),), lambda cells: list(set(cells)))


def draws():
    chances = [0.1, 0.2, 0.3, 0.4]

    def shuffled(g):
        x, a = [1, 2, 3, 4, 5], np.arange(6).reshape(3, 2)
        return g.shuffle(x), g.shuffle(a), x, a, g.permutation(5), g.permutation([0.5, 2])

    shared = [
        shuffled,
        lambda g: (
            g.random(),
            g.random(3),
            g.uniform(-1, 2),
            g.uniform([0, 1], 5),
            g.uniform(size=(2, 2)),
            g.laplace(1, 2),
        ),
        lambda g: (
            g.normal(),
            g.normal(1, 2, 3),
            g.normal([0, 9], [1, 0.1]),
            g.standard_normal(),
            g.lognormal(0, 0.5),
            g.exponential(2),
        ),
        lambda g: (
            g.poisson(3),
            g.poisson([0, 40.0]),
            g.binomial(9, 0.7),
            g.binomial([0, 5], 0.2),
            g.binomial(3, 0),
            g.triangular(0, 1, 4),
            g.random(),
        ),
        lambda g: (
            g.choice(5),
            g.choice([0.5, 2]),
            g.choice(["a", "bc"]),
            g.choice(4, p=chances),
            g.choice(4, 3, p=chances),
            g.choice(9, (2, 2)),
        ),
        lambda g: (
            g.choice(9, 4, replace=False),
            g.choice([5, 6, 7, 8], 3, False, chances),
            g.choice(5, replace=False),
            g.choice(1),
            g.random(),
        ),
    ]
    modern = [
        lambda g: (
            g.integers(5),
            g.integers(-3, 2**40),
            g.integers(1, 6, 3, endpoint=True),
            g.integers([1, 2], [5, 90]),
            g.integers(7, dtype=int),
        ),
        lambda g: (
            g.integers(0, 200, 5, np.uint8),
            g.integers(-5, 5, dtype=np.int32),
            g.integers(0, 2, 3, bool),
            g.integers(9, size=3, dtype=np.int16),
        ),
        lambda g: (
            g.random(2, np.float32),
            g.standard_normal(dtype=np.float32),
            g.gamma(2, 3),
            g.beta(0.5, 2),
            g.geometric(0.3),
            g.standard_t(3, 2),
        ),
        lambda g: (
            g.chisquare(2),
            g.pareto(3),
            g.standard_cauchy(),
            g.vonmises(0, 1),
            g.wald(1, 2),
            g.weibull(1.5, size=2),
            g.gumbel(),
            g.logistic(),
        ),
        lambda g: (
            g.multivariate_normal([0, 1], [[2, 1], [1, 2]]),
            g.zipf(2),
            g.hypergeometric(5, 9, 3),
            g.rayleigh(),
            g.standard_exponential(),
            g.negative_binomial(3, 0.4),
            g.multinomial(20, chances),
            g.dirichlet([1, 2, 0.5]),
        ),
        lambda g: (
            g.binomial(500, 0.4),
            g.choice([(1, 2), (3, 4)]),
            g.choice([{"k": 1}, {"k": 2}])["k"],
            g.spawn(2)[1].random(),
            np.random.default_rng([g.integers(9), 2**40]).random(),
        ),
    ]
    legacy = [
        lambda g: (
            g.rand(),
            g.rand(2),
            g.randn(),
            g.randn(2, 1),
            g.randint(5),
            g.randint(2, 9, 3),
            g.random_sample(),
            g.gamma(2.5, 2),
            g.beta(2, 3),
            g.geometric([0.1, 0.6]),
            g.uniform(2, 1),
        )
    ]
    standard = [
        lambda g: (
            g.random(),
            g.randint(1, 6),
            g.randrange(0, 50, 7),
            g.choice("abc"),
            g.uniform(1, 2),
            g.getrandbits(40),
            g.gauss(0, 1),
            g.gauss(1, 2),
        ),
        lambda g: (
            g.sample(range(40), 3),
            g.sample([1, 2, 3], 2),
            g.choices([4, 5, 6], [1, 2, 3], k=2),
            g.choices("xy"),
            g.shuffle(x := [1, 2, 3]),
            x,
        ),
        lambda g: (
            g.normalvariate(0, 1),
            g.expovariate(2),
            g.triangular(),
            g.betavariate(2, 3),
            g.lognormvariate(0, 1),
            g.weibullvariate(1, 2),
        ),
    ]
    for make, functions in (
        (np.random.default_rng, shared + modern),
        (np.random.RandomState, shared + legacy),
        (random.Random, standard),
    ):
        for function in functions:
            yield from on(lambda: (whole(0, 2**31),), _seeded(function, make))


def _seeded(function, make):
    def call(seed):
        return function(make(seed))

    call.__name__ = f"{make.__name__} at line {function.__code__.co_firstlineno}"
    return call


@pytest.mark.parametrize(
    "group", [numbers, ufuncs, reductions, array_functions, interpreted, containers, draws]
)
def test_modelled_calls_give_the_real_bits_and_seldom_bail_out(group):
    assert differences(list(group()), most_bail_outs=0.35) == []
