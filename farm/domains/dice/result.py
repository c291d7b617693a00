"""The distributions that a dice run found."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from farm.domains.dice.counts import Counts
from farm.jobs.job import Export, RunResult
from farm.store.results import Activity
from farm.work import Column

_Z = 1.959963984540054


@dataclass(frozen=True)
class RollResult(RunResult):
    run: Path
    expressions: Sequence[str]
    counts: Sequence[Counts]
    rolls: int
    """Asked for, of each expression."""
    activity: Activity

    @property
    def clean(self) -> bool:
        return all(counts.rolls == self.rolls for counts in self.counts)

    def to_json(self) -> dict[str, Any]:
        results = []
        for expression, counts in zip(self.expressions, self.counts, strict=True):
            moments = counts.moments()
            results.append(
                {
                    "expression": expression,
                    "rolls": counts.rolls,
                    "mean": moments.mean,
                    "std": moments.std,
                    "ci": moments.interval(),
                    "counts": dict(zip(map(str, counts.totals.tolist()), counts.times.tolist(), strict=True)),
                }
            )
        return {"run": str(self.run), "seconds": self.activity.seconds, "results": results}

    def export(self) -> Export:
        def chunks() -> Iterator[list[Column]]:
            for expression, counts in self.found():
                shares = counts.times / counts.rolls
                ends = share_intervals(counts.times, counts.rolls)
                yield [[expression] * len(shares), counts.totals, counts.times, shares, *ends]

        return Export(["expression", "total", "count", "share", "low", "high"], chunks())

    def found(self) -> list[tuple[str, Counts]]:
        """The expressions that have a finished roll."""
        return [pair for pair in zip(self.expressions, self.counts, strict=True) if pair[1].rolls]


def share_intervals(times: np.ndarray, rolls: int) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's 95% intervals, which are quick enough for a million totals."""
    centre, scale = times + _Z**2 / 2, rolls + _Z**2
    reach = _Z * np.sqrt(times * (1 - times / rolls) + _Z**2 / 4)
    return (
        np.where(times == 0, 0, (centre - reach) / scale),
        np.where(times == rolls, 1, (centre + reach) / scale),
    )
