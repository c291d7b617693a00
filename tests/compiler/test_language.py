"""Python's own constructs, compiled and compared with the interpreter."""

import dataclasses
import enum
import functools
import importlib.util
import itertools
import statistics
from typing import NamedTuple

import numpy as np
import pytest

from farm.compiler.heap import is_plain_class
from tests.compiler.differential import compiled_results, differences

CASES = [(i, j) for i in range(-2, 5) for j in (-1, 0, 3)]


class Colour(enum.Enum):
    RED = 0
    BLUE = 3

    @property
    def is_warm(self):
        return self is Colour.RED


class Point(NamedTuple):
    x: int
    y: float = 0.5

    def scaled(self, factor):
        return self._replace(y=self.y * factor)


@dataclasses.dataclass(frozen=True, order=True)
class Key:
    rank: int
    name: str = "a"


@dataclasses.dataclass
class Bag:
    size: int
    items: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.room = self.size * 2


class Base:
    made = 0

    def __init__(self, value):
        self.__value = value

    def __add__(self, other):
        return type(self)(self.value + other)

    @property
    def value(self):
        return self.__value

    @value.setter
    def value(self, value):
        self.__value = max(value, 0)

    @classmethod
    def counted(cls, value):
        before = Base.made
        Base.made += 2
        return cls(value + Base.made - before)

    def describe(self):
        return 1


class Derived(Base):
    def describe(self):
        return super().describe() + 0.5

    @functools.cached_property
    def doubled(self):
        return self.value * 2


def types_change(i, j):
    x = None
    for step in range(i):
        x = [step] if x is None else step / 2 if j else x
    return x, (i or None) and j, i if j > 0 else float(i)


def lists_are_shared(i, j):
    row = [0, 0]
    grid, pair = [row, row, [1, 1]], (row, [j])
    grid[i % 3][0] += j
    alias = grid[0]
    alias += [i]
    return grid, pair, grid[0] is grid[1], grid[2] is row


def loops_break_and_continue(i, j):
    found = []
    for a, (b, *rest) in enumerate([(1, 2), (3, 4, 5), (i, j)]):
        if b == j:
            continue
        while b > 0:
            b -= 2
            if b == i:
                break
        else:
            found.append((a, rest))
            continue
        break
    else:
        found.append(None)
    return found, a


def a_list_changes_in_a_loop_over_it(i, j):
    items = [1, 2, 3, 3, 4]
    for item in items:
        if item >= i and len(items) < 8:
            items.remove(item) if j else items.append(item - 1)
    return items


def exceptions_are_caught(i, j):
    log = []
    try:
        try:
            log.append([1, 2][i])
            log.append({0: "a", 1: "b"}[i])
            log.append(6 // j)
        except (KeyError, ZeroDivisionError):
            raise ValueError("again") from None
    except IndexError:
        log.append("index")
    except ValueError:
        log.append("value")
    else:
        log.append("none")
    try:
        return log
    finally:
        log.append("finally")


def closures_and_generators(i, j):
    total = 0

    def add(amount, *more, scale=2, **named):
        nonlocal total
        total += scale * amount + sum(more) + named.get("extra", 0)

    def evens(limit):
        for number in itertools.count():
            if number > limit:
                return
            if number % 2 == 0:
                yield number
                yield from (j, j)

    for number in evens(i):
        add(number, *[1, j], extra=i)
    return total, [last := n * j for n in range(3) if n != i], last


def recursion(i, j):
    seen = set()

    def fill(cell):
        if cell in seen or not (0 <= cell[0] <= i and 0 <= cell[1] <= j):
            return 0
        seen.add(cell)
        return 1 + sum(fill((cell[0] + a, cell[1] + b)) for a, b in ((0, 1), (1, 0), (-1, 0)))

    return fill((0, 0)), fibonacci(i + 5)


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2) / 1


def classes(i, j):
    one = (Base if i % 2 else Derived).counted(j) + i
    one.value -= 1
    by_object = {one: 1, Base(0): 2}
    return one.value, one.describe(), isinstance(one, Derived), getattr(one, "doubled", None), by_object[one]


def generated_methods(i, j):
    bag = dataclasses.replace(Bag(i), size=j)
    bag.items.append(i)
    keys = {Key(i), Key(j), Key(0, "b")}
    point = Point(i).scaled(j)
    ranks = [dataclasses.astuple(key) for key in sorted(keys)]
    return dataclasses.asdict(bag), bag.room, bag == Bag(3, [1]), ranks, point, point._asdict()


def enums_and_strings(i, j):
    colour = Colour(j) if j >= 0 else Colour["RED"]
    stock = {"item_0": 1, "item_1": 2.5, "item_2": None}
    match (colour, i):
        case (Colour.RED, 0 | 1):
            word = "low"
        case (Colour.BLUE, count) if count > 2:
            word = "high"
        case _:
            word = "other"
    return colour.is_warm, f"{colour.name}-{word}".lower(), stock.get(f"item_{abs(i)}", 0), word[i % 3]


def dicts_keep_their_order(i, j):
    info = {"b": i}
    if j:
        info["a"] = j
    info.update(c=1.5, b=None)
    info.pop("a" if i else "z", None)
    counts = {}
    for key in (i, j, 1.0, True):
        counts[key] = counts.get(key, 0) + 1
    return info, counts, {**info, "d": 1}, statistics.mean([i, j]), max(*range(j + 1), 2, 1) if j < 3 else 0


def views_share_memory(i, j):
    a = np.arange(6.0).reshape(2, 3)
    row, old = a[i % 2], a
    row += j
    a = a * 2 if i else a
    a.T[0] = -1
    return a, row, old


def test_constructs_give_the_interpreters_results_without_bailing_out():
    functions = [
        types_change,
        lists_are_shared,
        loops_break_and_continue,
        a_list_changes_in_a_loop_over_it,
        exceptions_are_caught,
        closures_and_generators,
        recursion,
        classes,
        generated_methods,
        enums_and_strings,
        dicts_keep_their_order,
        views_share_memory,
    ]
    assert differences([(function, CASES) for function in functions]) == []


def endless(i):
    while i:
        pass


def greedy(i):
    rows = []
    while i:
        rows.append(np.zeros(10**5))


def deep(i):
    return i and deep(i + 1)


def twice(i):
    numbers = (n for n in range(3))
    return sum(numbers) + (sum(numbers) if i else 0)


def test_what_would_crash_hang_or_differ_bails_out_and_names_its_line():
    expected = {
        endless: "a loop of over",
        greedy: "more memory",
        deep: "recursion over",
        twice: "for a second time",
        lambda i: 2**62 * (i + 1): "outgrows 64 bits",
        lambda i: np.zeros(3)[i * 3]: "index out of range",
        lambda i: np.zeros(-i): "negative or huge size",
        lambda i: i and np.put(np.zeros(2), i, 1): "numpy.put",
        lambda i: np.trim_zeros(np.ones(2) + i) if i else 0: "numpy.trim_zeros",
        lambda i: i and np.fft.fft(np.eye(i)): "numpy.fft.fft",
    }
    results = compiled_results([(function, [(0,), (1,)]) for function in expected])
    for (function, reason), ((fine, _), (bail_out, _)) in zip(expected.items(), results, strict=True):
        assert fine is None
        assert reason in bail_out.reason
        assert bail_out.file == __file__ and 0 <= bail_out.line - function.__code__.co_firstlineno <= 3


@pytest.mark.parametrize("edit", ["i + 2", "i - 1"])
def test_a_file_that_was_edited_after_its_import_is_not_compiled(tmp_path, edit):
    path = tmp_path / "edited.py"
    path.write_text("def step(i):\n    return i + 1\n")
    spec = importlib.util.spec_from_file_location("edited", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    path.write_text(f"def step(i):\n    return {edit}\n")
    ((bail_out, _),) = next(compiled_results([(module.step, [(1,)])]))
    assert "has changed since its import" in bail_out.reason


def test_a_class_whose_module_is_no_string_can_be_looked_at():
    """As the type of Cython's functions is in NumPy 2.2."""
    assert is_plain_class(type("Odd", (), {"__module__": property()}))
