"""What a job has to say, as plain data. The terminal, the HTML report and saved files all render it.

Every string is plain text, never markup, so users' names go in as they are.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import singledispatch
from itertools import islice
from typing import Any

import numpy as np

from farm.report.numbers import count

Numbers = Sequence[float] | np.ndarray
"""NaN stands for a missing value."""

FAILURES = "Failures"
_MOST_FAILURES = 5
_MOST_BINS = 60
_LEAST_BINS = 10
_TAIL = 0.025
_FAR = 0.5
"""A value is an outlier if it lies this many widths of the bulk outside the bulk."""


@dataclass(frozen=True)
class Interval:
    """In a table, a column of floats just before it is rounded to the same digits."""

    low: float | None
    high: float | None


@dataclass(frozen=True)
class Share:
    """A fraction, shown as a percentage."""

    value: float | None


Cell = str | int | float | Interval | Share | None
"""An int is shown with thousands separators, so give seeds and other labels as str."""


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Caution:
    """A warning about the result. It is shown everywhere, even from a detail section."""

    text: str


@dataclass(frozen=True)
class Code:
    """Commands or a traceback. Lines are never wrapped."""

    text: str


@dataclass(frozen=True)
class Facts:
    pairs: Sequence[tuple[str, str]]


class LazyRows(Sequence[Sequence[Cell]]):
    """The rows of a long table, made only as far as they are read."""

    def __init__(self, count: int, make: Callable[[], Iterable[Sequence[Cell]]]) -> None:
        self._count = count
        self._make = make

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Sequence[Cell]]:
        return iter(self._make())

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return list(islice(self, *place.indices(self._count)))
        return next(islice(self, range(self._count)[place], None))


@dataclass(frozen=True)
class Table:
    name: str
    """The caption, and the name of the saved file. Charts use theirs likewise."""
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    most_shown: int | None = None
    """The terminal cuts it at so many rows, and says where the rest is."""
    decimals: int | None = None
    """For all floats and intervals. By default each column gets what its intervals call for."""


@dataclass(frozen=True, eq=False)
class Bins:
    label: str
    edges: Numbers
    """One more than there are heights. For whole numbers, put them at the halves."""
    heights: Numbers
    """Counts or shares. They are drawn as shares of their total."""
    low: Numbers | None = None
    high: Numbers | None = None
    """An interval for each height, in the heights' units."""
    below: float = 0
    above: float = 0
    """What lies outside the edges, in the heights' units."""

    @property
    def total(self) -> float:
        return float(np.sum(self.heights) + self.below + self.above) or 1.0


@dataclass(frozen=True, eq=False)
class Histogram:
    name: str
    series: Sequence[Bins]
    x_label: str = ""
    note: str = ""

    @classmethod
    def of(cls, name: str, samples: Mapping[str, Numbers], x_label: str = "", note: str = "") -> "Histogram":
        """Raw values on shared bins. Far outliers are counted at the ends, and NaN is left out."""
        arrays = {label: np.asarray(values, np.float64) for label, values in samples.items()}
        edges = shared_edges(list(arrays.values()))
        series = [
            Bins(
                label,
                edges,
                np.histogram(values[np.isfinite(values)], edges)[0],
                below=int((values < edges[0]).sum()),
                above=int((values > edges[-1]).sum()),
            )
            for label, values in arrays.items()
        ]
        return cls(name, series, x_label, note)


@dataclass(frozen=True, eq=False)
class Values:
    """One value for each category of a chart, with optional intervals."""

    label: str
    values: Numbers
    low: Numbers | None = None
    high: Numbers | None = None


@dataclass(frozen=True, eq=False)
class Bars:
    name: str
    categories: Sequence[str]
    series: Sequence[Values]
    x_label: str = ""
    """Bars lie flat, so this names the values."""
    shares: bool = False
    """The values are fractions, shown as percentages."""
    note: str = ""


@dataclass(frozen=True, eq=False)
class Intervals:
    """A forest plot: one estimate with its interval for each category and series."""

    name: str
    categories: Sequence[str]
    series: Sequence[Values]
    x_label: str = ""
    reference: float | None = None
    """Where to draw a rule, such as 0 for differences."""
    note: str = ""


@dataclass(frozen=True, eq=False)
class Line:
    label: str
    x: Numbers
    y: Numbers
    low: Numbers | None = None
    high: Numbers | None = None
    faint: bool = False
    """Background, such as raw values behind their average. Lines with one label share a colour."""


@dataclass(frozen=True, eq=False)
class Lines:
    name: str
    series: Sequence[Line]
    x_label: str = ""
    y_label: str = ""
    note: str = ""
    log_x: bool = False
    reference: float | None = None
    """Where to draw a level rule."""


@dataclass(frozen=True, eq=False)
class Points:
    label: str
    x: Numbers | Sequence[str]
    """Text makes an axis of categories."""
    y: Numbers
    x_error: Numbers | None = None
    y_error: Numbers | None = None
    """Half-widths of error bars."""
    colour: Numbers | None = None
    """A number to colour each point by, such as its generation."""
    faint: bool = False


@dataclass(frozen=True, eq=False)
class Scatter:
    name: str
    series: Sequence[Points]
    x_label: str = ""
    y_label: str = ""
    colour_label: str = ""
    log_x: bool = False
    note: str = ""


@dataclass(frozen=True, eq=False)
class Panels:
    """Small charts in one figure, each under its name. They share the first one's legend and x label."""

    name: str
    charts: Sequence[Lines | Scatter]
    note: str = ""


@dataclass(frozen=True, eq=False)
class Heatmap:
    name: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: Sequence[Numbers] | np.ndarray
    """One for each row and column. The first row is drawn at the top."""
    x_label: str = ""
    y_label: str = ""
    value_label: str = ""
    centre: float | None = None
    """A neutral value, such as 0 for differences, from which the colours diverge."""
    note: str = ""


Chart = Histogram | Bars | Intervals | Lines | Scatter | Panels | Heatmap
"""The terminal draws histograms and bars, and leaves the others to the report."""
Block = Text | Caution | Code | Facts | Table | Chart


@dataclass(frozen=True)
class Section:
    title: str
    """May be empty."""
    blocks: Sequence[Block]
    detail: bool = False
    """In the report only, not the terminal."""


@dataclass(frozen=True)
class Document:
    title: str
    answer: str
    """The result in a sentence or two."""
    sections: Sequence[Section] = ()
    coloured: Sequence[str] = ()
    """What keeps one colour in every chart, such as methods. `ppo/seed0` takes the colour of `ppo`.

    By default, the labels that several charts have.
    """

    def blocks(self) -> Iterator[Block]:
        return (block for section in self.sections for block in section.blocks)


@singledispatch
def describe(result: object) -> Document:
    """A job's report module registers the function for its result, which so need not import it."""
    raise NotImplementedError(f"No report is registered for {type(result).__name__}.")


class Reported:
    """A result whose report is registered with `describe`."""

    def document(self) -> Document:
        return describe(self)


def shared_edges(samples: Sequence[np.ndarray]) -> np.ndarray:
    """Round edges that hold the bulk of every sample. Each bin holds equally many whole numbers."""
    finite = [kept for sample in samples if len(kept := sample[np.isfinite(sample)])]
    if not finite:
        return np.array([-0.5, 0.5])
    low, high = _range_without_outliers(finite)
    whole = max(-low, high) < 2**50 and all((sample == np.round(sample)).all() for sample in finite)
    if high - low <= 1e-12 * max(-low, high):
        pad = 0.5 if whole else abs(low) / 100
        return np.array([low - pad, high + pad])
    bins = min(_MOST_BINS, max(_LEAST_BINS, 2 * math.sqrt(max(map(len, finite)))))
    step = round_step(high / bins - low / bins)
    if whole:
        # Bins end on round numbers (491 to 500), since returns pile up at an environment's limit.
        step = 1 if high - low < _MOST_BINS else math.ceil(step)
        return 0.5 + step * np.arange(math.ceil(low / step) - 1, math.ceil(high / step) + 1)
    edges = step * np.arange(math.floor(low / step), math.ceil(high / step) + 1)
    edges[0], edges[-1] = min(edges[0], low), max(edges[-1], high)
    return edges


def holds_whole_numbers(edges: np.ndarray) -> bool:
    return bool((edges % 1 == 0.5).all())


def round_step(least: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that is at least `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def _range_without_outliers(samples: Sequence[np.ndarray]) -> tuple[float, float]:
    low = min(np.quantile(sample, _TAIL, method="lower") for sample in samples)
    high = max(np.quantile(sample, 1 - _TAIL, method="higher") for sample in samples)
    reach = _FAR * (high - low) or math.inf
    kept = [sample[(sample >= low - reach) & (sample <= high + reach)] for sample in samples]
    return float(min(sample.min() for sample in kept)), float(max(sample.max() for sample in kept))


@dataclass(frozen=True)
class Failure:
    reason: str
    """A traceback or a message."""
    count: int = 1
    example: str = ""
    """One unit that failed so, such as `episode 8 of ppo`."""


def failures_section(failures: Iterable[Failure], noun: str, lead: Sequence[Block] = ()) -> Section:
    """The commonest reasons, after the `lead`. Failures with one reason are counted together."""
    counts: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for failure in failures:
        counts[failure.reason] += failure.count
        examples.setdefault(failure.reason, failure.example)
    blocks = list(lead)
    commonest = counts.most_common(_MOST_FAILURES)
    for reason, units in commonest:
        example = f", such as {examples[reason]}," if examples[reason] else ""
        blocks += [Text(f"{count(units, noun)}{example} failed with:"), Code(reason)]
    if rest := counts.total() - sum(units for _, units in commonest):
        blocks.append(Text(f"{rest:,} more failed in other ways."))
    return Section(FAILURES, blocks)
