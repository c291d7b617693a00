"""`--by`: the scores of the episodes that share a label, or whose numbers fall in one bin."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

import numpy as np

from farm.jobs.episodes.rows import Episodes
from farm.jobs.episodes.score import Score
from farm.report.document import round_step
from farm.stats.summary import Summary

_BINS = 10
_MOST_FRACTIONS = 20
# Whole numbers often name something, such as a level.
_MOST_WHOLE_NUMBERS = 100


class Groups(Mapping[str, Summary]):
    """Episodes that gave no label are under the empty text. A group is summarised only when asked for."""

    def __init__(self, labels: list[str], episodes: Episodes) -> None:
        values, score = episodes.values, episodes.score
        rows = defaultdict(list)
        for row in np.flatnonzero(~np.isnan(values)).tolist():
            rows[labels[row]].append(row)
        self._rows = {label: rows[label] for label in sorted(rows, key=_natural)}
        self._episodes = episodes
        self._values = values
        # A group of one success is no reason to take all scores for a rate.
        self._score = score if score.is_rate([values]) else Score()

    def __getitem__(self, label: str) -> Summary:
        return self._summary(self._rows[label])

    def __contains__(self, label: object) -> bool:
        return label in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def means(self) -> dict[str, float]:
        values = self._values.tolist()
        return {label: sum(values[row] for row in rows) / len(rows) for label, rows in self._rows.items()}

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each episode's label as a number, or NaN."""
        numbers = np.full(len(self._values), np.nan)
        for label, rows in self._rows.items():
            numbers[rows] = _number(label)
        return numbers

    def binned(self, edges: np.ndarray) -> list[Summary]:
        """Each bin holds its lower edge, and the last its upper one too."""
        places = np.minimum(np.searchsorted(edges, self.numbers, side="right"), len(edges) - 1) - 1
        places[np.isnan(self.numbers)] = -1
        return [self._summary(places == place) for place in range(len(edges) - 1)]

    def _summary(self, rows: list[int] | np.ndarray) -> Summary:
        return self._score.summarize(self._values[rows], self._episodes.counted(self._values, rows))


def bin_edges(groups: Iterable[Groups]) -> np.ndarray | None:
    """Shared by these, if their labels are numbers, and too many to list."""
    groups = list(groups)
    labels = {label for each in groups for label in each} - {""}
    if len(labels) <= _MOST_FRACTIONS or any(math.isnan(_number(label)) for label in labels):
        return None
    numbers = np.concatenate([each.numbers[~np.isnan(each.numbers)] for each in groups])
    if len(labels) <= _MOST_WHOLE_NUMBERS and (numbers % 1 == 0).all():
        return None
    low, high = numbers.min(), numbers.max()
    if not (span := high / _BINS - low / _BINS):
        return None
    step = round_step(span)
    edges = step * np.arange(math.floor(low / step), math.ceil(high / step) + 1)
    edges[0], edges[-1] = min(edges[0], low), max(edges[-1], high)
    if np.histogram(numbers, edges)[0].max() > len(numbers) / 2:
        # A long tail would leave most bins empty, so each gets equally many episodes.
        return np.unique(np.quantile(numbers, np.linspace(0, 1, _BINS + 1), method="inverted_cdf"))
    return edges


def _number(label: str) -> float:
    try:
        value = float(label)
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan


def _natural(label: str) -> tuple[float, str]:
    """Numbers in order of size, then other labels."""
    value = _number(label)
    return math.inf if math.isnan(value) else value, label
