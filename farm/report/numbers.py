"""Numbers as people read them. Saved tables and JSON keep every digit instead."""

import math
from collections.abc import Iterable

MISSING = "n/a"
_DIGITS = 4
_MOST_DECIMALS = 8
_LARGE = 1e12
_MOST_NAMED = 3


def number(value: float | None, decimals: int | None = None) -> str:
    """Four significant digits, or a fixed number of decimals: `1,235`, `12.35`, `0.5`, `1.20e-05`."""
    if value is None or math.isnan(value):
        return MISSING
    if abs(value) >= _LARGE or (decimals is None and 0 < abs(value) < 1e-3):
        return f"{value:.2e}"
    if decimals is None:
        text = f"{value:z,.{decimals_for(value)}f}"
        return text.rstrip("0").rstrip(".") if "." in text else text
    return f"{value:z,.{decimals}f}"


def decimals_for(value: float, digits: int = _DIGITS) -> int:
    """How many decimals show this many significant digits."""
    if value == 0 or not math.isfinite(value):
        return 0
    return max(0, digits - 1 - math.floor(math.log10(abs(value))))


def interval_decimals(low: float | None, high: float | None) -> int | None:
    """Enough for two digits of the half-width, or None if the interval does not say."""
    if low is None or high is None or not 0 < high - low < math.inf:
        return None
    decimals = decimals_for((high - low) / 2, 2)
    return decimals if decimals <= _MOST_DECIMALS else None


def interval(low: float | None, high: float | None, decimals: int | None = None) -> str:
    """`485.1 to 489.3`"""
    decimals = interval_decimals(low, high) if decimals is None else decimals
    ends = number(low, decimals), number(high, decimals)
    return MISSING if MISSING in ends else " to ".join(ends)


def estimate(value: float | None, low: float | None, high: float | None) -> str:
    """`487.2 (95% CI 485.1 to 489.3)`"""
    ends = interval(low, high)
    text = number(value, interval_decimals(low, high))
    return text if ends == MISSING else f"{text} (95% CI {ends})"


def percent(share: float | None) -> str:
    """`12.3%`. Only none is `0%`, and only all is `100%`."""
    if share is None or not math.isfinite(share):
        return MISSING
    if share in (0, 1):
        return f"{share:z.0%}"
    distance = float(f"{100 * min(abs(share), abs(1 - share)):.1g}")
    return f"{share:,.{min(_MOST_DECIMALS, max(1, decimals_for(distance, 1)))}%}"


def count(amount: int, noun: str, plural: str = "") -> str:
    """`1 episode`, `1,000 episodes`"""
    return f"{amount:,} {noun if amount == 1 else plural or noun + 's'}"


def listed(texts: Iterable[str]) -> str:
    """`a, b, c and 4 more`, without repeats."""
    distinct = list(dict.fromkeys(texts))
    more = len(distinct) - _MOST_NAMED
    return ", ".join(distinct[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def compact(value: float) -> str:
    """`950`, `12.3k`, `4.5M`, for rates and axes."""
    rounded = float(f"{value:.3g}")
    for size, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(rounded) >= size:
            return f"{rounded / size:g}{suffix}"
    return f"{rounded:zg}"


def duration(seconds: float | None) -> str:
    """`0.42 s`, `12 s`, `3 min 5 s`, `2 h 10 min`, `3 d 4 h`"""
    if seconds is None or not math.isfinite(seconds):
        return MISSING
    if seconds < 59.5:
        return f"{seconds:.{2 if seconds < 1 else 1 if seconds < 10 else 0}f} s"
    for unit, name, part, part_name, most in ((60, "min", 1, "s", 3600), (3600, "h", 60, "min", 86400)):
        if (rounded := round(seconds / part) * part) < most:
            return f"{rounded // unit} {name} {rounded % unit // part} {part_name}"
    days, hours = divmod(round(seconds / 3600), 24)
    return f"{days:,} d {hours} h"
