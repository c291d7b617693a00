"""One policy's stored rows, in episode order, and their export."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from farm.envs.outcomes import (
    FAILED,
    GAME_COLUMNS,
    ILLEGAL,
    STATUS_NAMES,
    SUCCESS,
    metric_column,
    slice_column,
)
from farm.jobs.episodes.games import Games
from farm.jobs.episodes.score import Score
from farm.jobs.job import Export
from farm.rollout.spec import RolloutSpec
from farm.seeds import seeds_of
from farm.stats.summary import Summary
from farm.store.columns import Table
from farm.store.folder import RunFolder
from farm.work import Column

_FIRST_COLUMNS = ("policy", "episode", "seed", "return", "length", "status")
_CHUNK = 65_536


@dataclass(frozen=True, eq=False)
class Episodes:
    run_seed: int
    wanted: int
    """How many there are once the run is finished."""
    numbers: np.ndarray
    returns: np.ndarray
    """NaN for a failed episode, unless the run gives those a score."""
    lengths: np.ndarray
    status: np.ndarray
    metrics: dict[str, np.ndarray]
    """NaN where an episode gave none. `is_success` is here if it was asked for or any episode gave it."""
    slices: dict[str, list[str]]
    failures: dict[int, str]
    """By episode number."""
    games: Games | None = None
    score: Score = field(default_factory=Score)

    @cached_property
    def values(self) -> np.ndarray:
        """Each episode's score, or NaN."""
        return self.score.values(self)

    def seeds(self, rows: Any = slice(None)) -> np.ndarray:
        return seeds_of(self.run_seed, self.numbers[rows])

    def counted(self, values: np.ndarray, rows: Any = slice(None)) -> int | None:
        """How many of a column's values in these rows are evidence, if identical games make them fewer."""
        if not self.games:
            return None
        given = np.arange(len(values))[rows][~np.isnan(values[rows])]
        counted = self.games.counted(given)
        return counted if counted < len(given) else None

    def counted_in_first(self, episodes: int) -> int | None:
        """For the rules that decide when to stop: see `Counted`."""
        return self.counted(self.values, slice(episodes))

    def summary(self) -> Summary:
        """Of the scores, with their confidence interval."""
        return self.score.summarize(self.values, self.counted(self.values))

    def scores(self) -> np.ndarray:
        """The values that statistics use."""
        unscored = np.isnan(self.values)
        return self.values[~unscored] if unscored.any() else self.values


def read_episodes(
    run: RunFolder,
    task: str,
    spec: RolloutSpec,
    wanted: Sequence[range],
    seed: int,
    failed_return: float | None,
    score: Score,
) -> Episodes:
    tables = [run.results.read(task, part.start, part.stop) for part in wanted or [range(0)]]
    numbers = _join(tables, [np.arange(t.start, t.start + len(t.stored), dtype=np.int32) for t in tables])
    returns, lengths, status = (
        _join(tables, [table.array(name, blank) for table in tables])
        for name, blank in (("return", np.nan), ("length", 0), ("status", FAILED))
    )
    failures = {unit: reason for table in tables for unit, reason in table.failures.items()}
    failed = np.searchsorted(numbers, list(failures))
    status[failed], returns[failed] = FAILED, np.nan if failed_return is None else failed_return
    found = [SUCCESS] if any(metric_column(SUCCESS) in table.columns for table in tables) else []
    metrics = {
        key: _join(tables, [t.array(metric_column(key)) for t in tables]) for key in spec.metrics + found
    }
    metrics = {key: v for key, v in metrics.items() if key in spec.metrics or not np.isnan(v).all()}
    slices = {key: [label for t in tables for label in _labels(t, slice_column(key))] for key in spec.slices}
    total = sum(map(len, wanted))
    games = _games(tables, spec)
    return Episodes(seed, total, numbers, returns, lengths, status, metrics, slices, failures, games, score)


def _games(tables: list[Table], spec: RolloutSpec) -> Games | None:
    if not spec.info.game:
        return None
    columns = []
    for name in GAME_COLUMNS:
        shape = (len(spec.info.game.agents),) if name == ILLEGAL else ()
        parts = [t.columns.get(name, np.zeros((len(t.stored), *shape), np.int64)) for t in tables]
        columns.append(_join(tables, list(map(np.asarray, parts))))
    return Games(spec, *columns)


def _join(tables: list[Table], columns: list[np.ndarray]) -> np.ndarray:
    """The stored rows. A finished run's column is passed on without a copy."""
    parts = [c if table.stored.all() else c[table.stored] for table, c in zip(tables, columns, strict=True)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _labels(table: Table, name: str) -> list[str]:
    column: Any = table.columns.get(name) or [""] * len(table.stored)
    return [column[row] for row in np.flatnonzero(table.stored).tolist()]


def export_episodes(
    specs: Sequence[RolloutSpec], wanted: Sequence[Sequence[range]], read: Callable[[int, range], Episodes]
) -> Export:
    def parts() -> Iterator[tuple[str, Episodes]]:
        for index, ranges in enumerate(wanted):
            for episodes in ranges:
                for low in range(0, len(episodes), _CHUNK):
                    yield specs[index].name, read(index, episodes[low : low + _CHUNK])

    metrics = list(dict.fromkeys(key for spec in specs for key in spec.metrics))
    slices = list(dict.fromkeys(key for spec in specs for key in spec.slices))
    if SUCCESS not in metrics and any(SUCCESS in part.metrics for _, part in parts()):
        metrics.append(SUCCESS)
    header = list(_FIRST_COLUMNS)
    for prefix, keys in (("metric", metrics), ("by", slices)):
        header += [f"{prefix}:{key}" if key in header else key for key in keys]
    return Export(header, (_columns(name, part, metrics, slices) for name, part in parts()))


def _columns(name: str, part: Episodes, metrics: list[str], slices: list[str]) -> list[Column]:
    count = len(part.numbers)
    return [
        [name] * count,
        part.numbers,
        part.seeds(),
        part.returns,
        part.lengths,
        [STATUS_NAMES[status] for status in part.status.tolist()],
        *(part.metrics.get(key, np.full(count, np.nan)) for key in metrics),
        *(part.slices.get(key, [""] * count) for key in slices),
    ]
