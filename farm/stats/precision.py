"""When an evaluation that runs until its interval is narrow enough may stop.

The rule looks at the interval's width and never at where it lies, so repeated looks cost little coverage.
What they do cost comes from stopping on a sample that has yet to meet its tail, which the rule guards
against. The interval to report at the stop is the ordinary one, that of `summarize`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from farm.stats.moments import Moments
from farm.stats.repeats import Counted, is_exhausted
from farm.stats.summary import is_rate, rate_interval

FIRST_LOOK = 200
_LEAST_GROWTH = 1.2
_MOST_GROWTH = 8.0
# An outcome that n episodes have not shown has a rate below this over n, with 97.5% confidence.
_UNSEEN = 3.7


def next_look(
    values: np.ndarray, half_width: float, most: int, rate: bool = False, counters: Sequence[Counted] = ()
) -> int | None:
    """How many episodes to have before asking again, or None to stop with these.

    `values` holds episodes 0, 1, 2... with NaN for those that have no score. Earlier looks are taken again
    from it, so a run that was interrupted between two looks decides as one that was not. With a row for
    each of several policies, all go on until each has its precision. `rate` is as for `summarize`.
    If episodes can repeat each other, `counters` has an entry for each row.
    """
    rows = np.atleast_2d(values)
    look = FIRST_LOOK
    while look <= rows.shape[1]:
        counts = [counter(look) for counter in counters] or [None] * len(rows)
        needed = max(
            episodes_for_precision(row[:look], half_width, rate, counted)
            for row, counted in zip(rows, counts, strict=True)
        )
        if needed <= look:
            return None
        look = look_after(look, needed)
    return min(look, most) if rows.shape[1] < most else None


def look_after(look: int, needed: float) -> int:
    """A little past the estimated need, so that the next look is likely to be the last."""
    wanted = min(max(1.05 * needed, _LEAST_GROWTH * look), _MOST_GROWTH * look)
    return 100 * math.ceil(wanted / 100)


def episodes_for_precision(
    values: np.ndarray, half_width: float, rate: bool = False, counted: int | None = None
) -> float:
    """About how many episodes are needed in all. No more than `len(values)` once these are enough."""
    if is_exhausted(counted, len(values)):
        return 0.0
    scored = values[~np.isnan(values)]
    moments = Moments.of(scored)
    if counted:
        moments = replace(moments, count=counted)
    if moments.count < 2 or (ci := moments.interval()) is None:
        return math.inf
    if rate and not counted and is_rate(scored):
        ci = rate_interval(scored.sum(), len(scored))
    excess = (ci[1] - ci[0]) / 2 / half_width
    # With no spread to go by, suppose that another outcome would be as far off as zero is.
    span = float(np.ptp(scored)) or max(abs(moments.mean), 1.0)
    return len(values) * max(excess * excess, _UNSEEN * span / half_width / moments.count)
