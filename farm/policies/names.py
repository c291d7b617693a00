"""Short, distinct names for policies."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple


class Label(NamedTuple):
    parts: tuple[str, ...]
    """A policy's full address, from the root."""
    shown: int
    """How many of the last parts name it when nothing else is alike."""


def distinct_names(labels: Sequence[Label]) -> list[str]:
    """Names that clash grow towards the root until they differ. Repeats of one policy get `#2`, `#3`."""
    shown = {label.parts: label.shown for label in labels}
    while clashing := _clashing(shown):
        for parts in clashing:
            shown[parts] += 1
    plain = [_name(label.parts, shown[label.parts]) for label in labels]
    taken = set(plain)
    seen = Counter[str]()
    names = []
    for name in plain:
        seen[name] += 1
        while seen[name] > 1 and f"{name}#{seen[name]}" in taken:
            seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return names


def _clashing(shown: dict[tuple[str, ...], int]) -> list[tuple[str, ...]]:
    by_name = defaultdict(list)
    for parts, count in shown.items():
        by_name[_name(parts, count)].append(parts)
    return [
        parts for alike in by_name.values() if len(alike) > 1 for parts in alike if shown[parts] < len(parts)
    ]


def _name(parts: tuple[str, ...], count: int) -> str:
    # A file name need not be valid UTF-8, but an export must.
    return "/".join(parts[-count:]).encode(errors="replace").decode()
