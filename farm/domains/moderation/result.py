"""What a policy did to the threads. Rows are read a batch at a time, so memory stays flat."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from farm.domains.moderation.fairness import BanRatio, BanTally
from farm.domains.moderation.rules import ACTIONS, BAN
from farm.domains.moderation.runner import COUNTS, ReplaySetup, cross_counts, decode_decisions
from farm.jobs.job import Export, RunResult
from farm.stats.moments import Moments
from farm.store.results import Activity, Results
from farm.work import Column

TASK = "threads"
_EXPORTED = ["thread", "thread_id", "return", "length", "false_positives", "false_negatives"]


class Played:
    """The threads of one stored batch that were neither empty nor failed."""

    def __init__(self, units: np.ndarray, columns: dict[str, Any]) -> None:
        self.units = units
        self.columns = columns
        self.owners = np.repeat(np.arange(len(units)), columns["length"])
        self.languages, self.actions = decode_decisions(columns["decisions"])


def read_played(results: Results, units: int) -> Iterator[Played]:
    for batch in results.batches(TASK, 0, units):
        if not batch.columns:
            continue
        kept = np.asarray(batch.columns["length"]) > 0
        kept[[unit - batch.start for unit in results.failures(TASK, batch.start, batch.stop)]] = False
        rows = np.flatnonzero(kept)
        if len(rows):
            columns = batch.columns if kept.all() else {k: _take(v, rows) for k, v in batch.columns.items()}
            yield Played(batch.start + rows, columns)


def _take(column: Any, rows: np.ndarray) -> Any:
    return column[rows] if isinstance(column, np.ndarray) else [column[row] for row in rows.tolist()]


class Tally:
    def __init__(self, languages: int) -> None:
        self.threads = 0
        self.sums: Counter[str] = Counter()
        self.actions = np.zeros((languages, len(ACTIONS)), np.int64)
        self.baseline_actions = np.zeros(len(ACTIONS), np.int64)
        self.returns: Counter[int] = Counter()
        """How many threads had each return, and likewise each lead over the baseline."""
        self.leads: Counter[int] = Counter()
        self.bans = BanTally(languages)

    def add(self, played: Played) -> None:
        columns = played.columns
        self.threads += len(played.units)
        self.sums.update({name: int(columns[name].sum()) for name in (*COUNTS, "baseline_return")})
        self.actions += cross_counts(played.languages, played.actions, len(self.actions))
        self.baseline_actions += columns["baseline_actions"].sum(axis=0)
        self.returns.update(columns["return"].tolist())
        self.leads.update((columns["return"] - columns["baseline_return"]).tolist())
        self.bans.add(played.owners, played.languages, played.actions == BAN)


def export_threads(results: Results, units: int) -> Export:
    def chunks() -> Iterator[list[Column]]:
        for played in read_played(results, units):
            actions = cross_counts(played.owners, played.actions, len(played.units))
            yield [played.units, *(played.columns[name] for name in _EXPORTED), *actions.T]

    return Export(["episode", *_EXPORTED, *ACTIONS], chunks())


@dataclass(frozen=True)
class ModerationResult(RunResult):
    run: Path
    setup: ReplaySetup
    synthetic: bool
    tally: Tally
    missing: int
    failures: dict[str, int]
    """How many threads failed for each reason."""
    warnings: list[str]
    activity: Activity

    @property
    def clean(self) -> bool:
        return not (self.missing or self.failures)

    @property
    def steps(self) -> int:
        return self.tally.sums["length"]

    @property
    def steps_per_second(self) -> float | None:
        return self.steps / self.activity.seconds if self.activity.seconds else None

    @cached_property
    def returns(self) -> Moments:
        return _moments(self.tally.returns)

    @cached_property
    def lead(self) -> Moments:
        """Of the policy's return less the baseline's, thread by thread."""
        return _moments(self.tally.leads)

    @cached_property
    def by_language(self) -> dict[str, tuple[np.ndarray, BanRatio]]:
        """Action counts and fairness, for the languages that were met, commonest first."""
        names, counts = self.setup.contents.languages, self.tally.actions
        met = sorted(np.flatnonzero(counts.sum(axis=1)).tolist(), key=lambda n: (-counts[n].sum(), names[n]))
        return {names[number]: (counts[number], self.tally.bans.ratio(number)) for number in met}

    def rate(self, counted: str, over: str = "length") -> float | None:
        return self.tally.sums[counted] / self.tally.sums[over] if self.tally.sums[over] else None

    def to_json(self) -> dict[str, Any]:
        tally = self.tally
        return {
            "run": str(self.run),
            "policy": self.setup.name,
            "synthetic": self.synthetic,
            "episodes": tally.threads,
            "failed": sum(self.failures.values()),
            "total_steps": self.steps,
            "elapsed_seconds": self.activity.seconds,
            "steps_per_second": self.steps_per_second,
            "action_distribution": _named(tally.actions.sum(axis=0)),
            "false_positive_rate": self.rate("false_positives"),
            "false_negative_rate": self.rate("false_negatives"),
            "harmless_actioned_rate": self.rate("false_positives", "harmless"),
            "toxic_allowed_rate": self.rate("false_negatives", "toxic"),
            "language_action_counts": {
                name: _named(counts) for name, (counts, _) in self.by_language.items()
            },
            "fairness": {
                name: {"ratio": bans.ratio, "ci": bans.ci, "flagged": bans.flagged}
                for name, (_, bans) in self.by_language.items()
            },
            "mean": self.returns.mean,
            "ci": self.returns.interval(),
            "baseline": {
                "action_distribution": _named(tally.baseline_actions),
                "mean": tally.sums["baseline_return"] / tally.threads if tally.threads else None,
                "difference": self.lead.mean,
                "ci": self.lead.interval(),
            },
        }


def _named(counts: np.ndarray) -> dict[str, int]:
    return {name: count for name, count in zip(ACTIONS, counts.tolist(), strict=True) if count}


def _moments(counts: Counter[int]) -> Moments:
    values = sorted(counts)
    return Moments.of_counts(np.array(values, np.int64), np.array([counts[v] for v in values], np.int64))
