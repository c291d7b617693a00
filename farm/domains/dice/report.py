"""A dice run's report."""

import math
from collections.abc import Sequence

import numpy as np

from farm.domains.dice.counts import Counts
from farm.domains.dice.result import RollResult, share_intervals
from farm.report import numbers
from farm.report.document import (
    Bins,
    Block,
    Caution,
    Cell,
    Document,
    Histogram,
    Interval,
    Intervals,
    Section,
    Share,
    Table,
    Values,
    describe,
    round_step,
)

_MOST_BINS = 60
_MOST_LISTED_TOTALS = 200


@describe.register
def _describe(result: RollResult) -> Document:
    found = result.found()
    cautions: list[Block] = list(map(Caution, result.activity.cautions))
    if not result.clean:
        cautions.append(Caution(f"Not all of the {result.rolls:,} rolls are done, so these are a part."))
    if not found:
        return Document("Dice", "No roll has finished yet.", [Section("", cautions)])
    details = [_chances(*each) for each in found if len(each[1].totals) <= _MOST_LISTED_TOTALS]
    sections = [Section("", [*cautions, _summary(found), _histogram(found), *_means(found)])]
    sections += [Section("Every total", details, detail=True)] if details else []
    return Document("Dice", _answer(found), sections)


def _mean(counts: Counts) -> tuple[float, float, float]:
    moments = counts.moments()
    return moments.mean, *(moments.interval() or (math.nan, math.nan))


def _answer(found: Sequence[tuple[str, Counts]]) -> str:
    if len(found) == 1:
        expression, counts = found[0]
        rolls = numbers.count(counts.rolls, "roll")
        return f"{expression} averages {numbers.estimate(*_mean(counts))} over {rolls}."
    ranked = sorted((counts.moments().mean, expression) for expression, counts in found)
    lowest, highest = (f"{numbers.number(mean)} for {text}" for mean, text in (ranked[0], ranked[-1]))
    return f"The {len(found)} expressions average from {lowest} to {highest}."


def _summary(found: Sequence[tuple[str, Counts]]) -> Table:
    rows: list[list[Cell]] = []
    for expression, counts in found:
        mean, low, high = _mean(counts)
        spread = [counts.moments().std, *map(counts.quantile, (0, 0.5, 1))]
        rows.append([expression, counts.rolls, mean, Interval(low, high), *spread])
    return Table("Totals", ["expression", "rolls", "mean", "95% CI", "std", "min", "median", "max"], rows)


def _means(found: Sequence[tuple[str, Counts]]) -> list[Intervals]:
    values = Values("mean", *np.array([_mean(counts) for _, counts in found]).T)
    return [Intervals("Means", [text for text, _ in found], [values], "mean total")] if len(found) > 1 else []


def _histogram(found: Sequence[tuple[str, Counts]]) -> Histogram:
    low = min(int(counts.totals[0]) for _, counts in found)
    high = max(int(counts.totals[-1]) for _, counts in found)
    step = 1 if high - low < _MOST_BINS else math.ceil(round_step((high - low + 1) / _MOST_BINS))
    first, last = (low - 1) // step, (high - 1) // step
    edges = 0.5 + step * np.arange(first, last + 2)
    series, widest = [], 0.0
    for expression, counts in found:
        heights = np.bincount((counts.totals - 1) // step - first, counts.times, len(edges) - 1)
        lows, highs = share_intervals(heights, counts.rolls)
        series.append(Bins(expression, edges, heights, lows * counts.rolls, highs * counts.rolls))
        widest = max(widest, np.abs(np.array([lows, highs]) - heights / counts.rolls).max())
    note = f"Each share's 95% CI lies within {numbers.number(float(f'{100 * widest:.2g}'))} points of it."
    return Histogram("Distribution", series, "total", note)


def _chances(expression: str, counts: Counts) -> Table:
    rolls = counts.rolls
    lows, highs = share_intervals(counts.times, rolls)
    at_least = counts.times[::-1].cumsum()[::-1] / rolls
    columns = (each.tolist() for each in (counts.totals, counts.times, 100 * lows, 100 * highs, at_least))
    rows: list[list[Cell]] = [
        [total, times, 100 * times / rolls, Interval(low, high), Share(tail)]
        for total, times, low, high, tail in zip(*columns, strict=True)
    ]
    return Table(expression, ["total", "count", "percent", "95% CI", "this or more"], rows)
