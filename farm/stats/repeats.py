"""Episodes that only repeat others, as games between deterministic policies do, and so count once."""

from collections.abc import Callable, Iterable

Counted = Callable[[int], int | None]
"""How many of a policy's first so many episodes are evidence. None if all of them are."""

_LEAST_PLAYED = 200
_MOST_REPEATS = 10


def counted_in_pair(counts: Iterable[int | None]) -> int | None:
    """For the differences between policies. If the games of either vary, so does the difference."""
    given = list(counts)
    return max(count or 0 for count in given) if given and all(given) else None


def is_exhausted(counted: int | None, played: int) -> bool:
    """Whether so few of the games are different that playing on would add next to nothing."""
    return counted is not None and played >= max(_LEAST_PLAYED, _MOST_REPEATS * counted)
