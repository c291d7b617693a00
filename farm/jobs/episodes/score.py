"""What a run ranks by, and the one way from stored rows to scores with their confidence interval."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import msgspec
import numpy as np

from farm.envs.outcomes import FAILED, SUCCESS, SUMMED
from farm.errors import did_you_mean
from farm.rollout.settings import OWN_SCORES, Settings
from farm.rollout.spec import RolloutSpec
from farm.stats.moments import LEVEL, Interval
from farm.stats.paired import PairedDifference, paired_difference
from farm.stats.summary import Summary, is_rate, summarize

if TYPE_CHECKING:
    from farm.jobs.episodes.rows import Episodes


class Score(msgspec.Struct, frozen=True, omit_defaults=True):
    key: str = "return"
    """`return`, `length` or a metric's key."""
    minimize: bool = False
    failed: float | None = None
    """What a failed episode scores, if the key is not the return."""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.score or "return", settings.minimize, settings.failed_score)

    @property
    def is_return(self) -> bool:
        return self.key == "return"

    @property
    def is_metric(self) -> bool:
        return self.key not in OWN_SCORES

    @property
    def mean_name(self) -> str:
        """What to call its mean."""
        return "success rate" if self.key in (SUCCESS, "success") else f"mean {self.key}"

    @property
    def sign(self) -> int:
        return -1 if self.minimize else 1

    @property
    def best(self) -> str:
        return "lowest" if self.minimize else "highest"

    @property
    def failure_flag(self) -> str:
        """The flag that scores failed episodes."""
        return "--failed-return" if self.is_return else "--failed-score"

    def values(self, rows: "Episodes") -> np.ndarray:
        """One for each row. NaN for an episode that has no score, which is never taken as 0."""
        if self.is_return:
            return rows.returns
        if self.is_metric:
            values = rows.metrics.get(self.key, np.full(len(rows.status), np.nan))
        else:
            values = rows.lengths
        return np.where(rows.status == FAILED, np.nan if self.failed is None else self.failed, values)

    def oriented(self, values: np.ndarray) -> np.ndarray:
        """So that more is better, as the statistics take it."""
        return -values if self.minimize else values

    def restored(self, value: float, ci: Interval | None) -> tuple[float, Interval | None]:
        """An estimate on oriented values, in the score's own direction again."""
        if not self.minimize:
            return value, ci
        return 0.0 - value, ci and (0.0 - ci[1], 0.0 - ci[0])

    def is_rate(self, samples: Sequence[np.ndarray]) -> bool:
        """Whether these values are successes and failures, which get intervals of their own kind."""
        return self.is_metric and all(is_rate(each) for each in samples if len(each))

    def summarize(self, values: np.ndarray, counted: int | None = None) -> Summary:
        """Of the values that are not NaN. A success rate's interval is right at 0 and at 100% too."""
        unscored = np.isnan(values)
        return summarize(values[~unscored] if unscored.any() else values, self.is_metric, counted)

    def difference(self, a: np.ndarray, b: np.ndarray, level: float = LEVEL) -> PairedDifference:
        """a - b, from values on the same seeds."""
        return paired_difference(a, b, level, self.is_rate([a, b]))

    def describe(self) -> str:
        return f"{self.key}, where {'lower' if self.minimize else 'higher'} is better"


def missing_key(flag: str, key: str, spec: RolloutSpec) -> str:
    """The message for a key that no episode gave."""
    known = spec.info.info_keys
    if key in known:
        return f"{flag} {key}: no episode of {spec.env.id} had a number under that key in its last info."
    hint = did_you_mean(key.removeprefix(SUMMED), known)
    if known and not hint:
        hint = f" It has: {', '.join(known[:20])}."
    return f"{flag} {key}: no episode of {spec.env.id} had that key in its info.{hint}"
