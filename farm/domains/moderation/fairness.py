"""Each language's BAN rate over the overall one."""

from dataclasses import dataclass

import numpy as np

from farm.stats.distributions import beta_quantile
from farm.stats.moments import LEVEL, Interval

FLAGGED_ABOVE = 1.5


@dataclass(frozen=True)
class BanRatio:
    messages: int
    bans: int
    ratio: float | None
    """None if nobody was banned."""
    ci: Interval | None

    @property
    def flagged(self) -> bool:
        return self.ratio is not None and self.ratio > FLAGGED_ABOVE


class BanTally:
    """Sums over threads, in whole numbers, so that the way they were batched leaves no trace."""

    def __init__(self, languages: int) -> None:
        # A thread gives each language four counts: its bans and messages, then the thread's of any language.
        self._sums = np.zeros((languages, 2), np.int64)
        self._products = np.zeros((languages, 2, 4), np.int64)
        self._whole_products = np.zeros((2, 2), np.int64)

    def add(self, threads: np.ndarray, languages: np.ndarray, banned: np.ndarray) -> None:
        """Each argument has a value for every message of some whole threads."""
        pairs, pair = np.unique(threads * len(self._sums) + languages, return_inverse=True)
        thread, language = np.divmod(pairs, len(self._sums))
        own, whole = (_bans_and_messages(groups, banned) for groups in (pair, threads))
        np.add.at(self._sums, language, own)
        np.add.at(self._products, language, own[:, :, None] * np.hstack([own, whole[thread]])[:, None])
        self._whole_products += whole.T @ whole

    def ratio(self, language: int) -> BanRatio:
        """For a language that has messages."""
        (bans, messages), (all_bans, all_messages) = self._sums[language].tolist(), self._sums.sum(0).tolist()
        if not all_bans:
            return BanRatio(messages, 0, None, None)
        if messages == all_messages:
            return BanRatio(messages, bans, 1.0, (1.0, 1.0))
        low, high = self._share_interval(language)
        scale = all_messages / messages
        return BanRatio(
            messages, bans, bans * all_messages / (all_bans * messages), (low * scale, high * scale)
        )

    def _share_interval(self, language: int) -> Interval:
        """Of the language's share of all bans, by Korn and Graubard's method.

        Bans come in runs within a thread, so they are worth fewer independent trials than their number. This
        takes the lower of two estimates: from the ratio's variance between threads, and from the size of the
        runs, which still holds for a language with few bans or none.
        """
        totals = np.concatenate([self._sums[language], self._sums.sum(axis=0)]).astype(np.float64)
        share, trials = totals[0] / totals[2], totals[2] ** 2 / self._whole_products[0, 0]
        if 0 < share < 1:
            own = self._products[language]
            products = np.block([[own], [own[:, 2:].T, self._whole_products]])
            slopes = np.array([1, -1, -1, 1]) / totals
            variance_of_log = (products * np.outer(slopes, slopes)).sum()
            trials /= max(1, trials * variance_of_log * share / (1 - share))
        hits, misses, tail = float(share * trials), float((1 - share) * trials), (1 - LEVEL) / 2
        low = beta_quantile(tail, hits, misses + 1) if hits else 0.0
        return low, beta_quantile(1 - tail, hits + 1, misses) if misses else 1.0


def _bans_and_messages(groups: np.ndarray, banned: np.ndarray) -> np.ndarray:
    messages = np.bincount(groups)
    return np.stack([np.bincount(groups[banned], minlength=len(messages)), messages], axis=1)
