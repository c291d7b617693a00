"""How often each total came up."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from farm.stats.moments import Moments

_MOST_UNMERGED = 2**20


@dataclass(frozen=True, eq=False)
class Counts:
    totals: np.ndarray
    """Increasing."""
    times: np.ndarray

    @classmethod
    def of(cls, totals: np.ndarray) -> "Counts":
        low = totals.min()
        if totals.max() - low > 4 * len(totals):
            return cls(*np.unique(totals, return_counts=True))
        times = np.bincount(totals - low)
        seen = np.flatnonzero(times)
        return cls(seen + low, times[seen])

    @classmethod
    def sum(cls, parts: Iterable["Counts"]) -> "Counts":
        held, size = [cls(np.zeros(0, np.int64), np.zeros(0, np.int64))], 0
        for part in parts:
            held.append(part)
            size += len(part.totals) + 100
            if size > _MOST_UNMERGED:
                held, size = [_merged(held)], 0
        return _merged(held)

    def encode(self) -> bytes:
        steps = np.diff(self.totals, prepend=0)
        return zlib.compress(np.stack([steps, self.times]).astype("<i8").tobytes(), 1)

    @classmethod
    def decode(cls, data: bytes) -> "Counts":
        steps, times = np.frombuffer(zlib.decompress(data), "<i8").reshape(2, -1)
        return cls(steps.cumsum(), times)

    @property
    def rolls(self) -> int:
        return int(self.times.sum())

    def moments(self) -> Moments:
        return Moments.of_counts(self.totals, self.times)

    def quantile(self, share: float) -> int:
        return int(self.totals[np.searchsorted(self.times.cumsum(), share * self.rolls)])


def _merged(parts: list[Counts]) -> Counts:
    totals, which = np.unique(np.concatenate([part.totals for part in parts]), return_inverse=True)
    times = np.zeros(len(totals), np.int64)
    np.add.at(times, which, np.concatenate([part.times for part in parts]))
    return Counts(totals, times)
