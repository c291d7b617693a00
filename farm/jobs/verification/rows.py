"""Which stored rows are played again, and how they are compared."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from farm.cluster.host.devices import host_kind
from farm.envs.outcomes import FAILED
from farm.rollout.spec import RolloutSpec
from farm.seeds import SEED_COUNT
from farm.store.folder import RunFolder
from farm.store.results import Activity, Results
from farm.work import FileRef, Rows

EXTREMES = 3
"""The worst, the best and the longest episode, which come first."""
EXTREMES_SECONDS = 10.0
"""They are played until this much time has gone, however short the run."""

Row = dict[str, Any]


@dataclass(frozen=True)
class Played:
    """A task whose units are the episodes of a spec."""

    task: str
    spec: RolloutSpec
    files: Callable[[], Mapping[str, FileRef]]


@dataclass(frozen=True)
class Stored:
    row: Row
    computed_by: str


def pick_rows(results: Results, task: str, spec: RolloutSpec, most: int) -> dict[int, Stored]:
    """The worst, best and longest episodes that did not fail, then others from all over the run.

    Episodes that are played in order are picked from the start, since each needs all those before it.
    """
    extremes: list[tuple[float, int] | None] = [None] * EXTREMES
    spans = []
    for rows in results.batches(task, 0, SEED_COUNT):
        if "return" not in rows.columns:
            continue
        sound = np.flatnonzero(np.asarray(rows.columns["status"]) != FAILED)
        if not len(sound):
            continue
        spans.append(rows.start + spread(sound[:most] if spec.in_order else sound, most))
        returns, lengths = (np.asarray(rows.columns[name])[sound] for name in ("return", "length"))
        for kind, keys in enumerate((returns, -returns, -lengths)):
            found = float(keys.min()), rows.start + int(sound[keys.argmin()])
            extremes[kind] = min(found, extremes[kind] or found)
    others = np.concatenate(spans).tolist() if spans else []
    if spec.in_order:
        episodes = others[:most]
    else:
        first = [extreme[1] for extreme in extremes if extreme]
        episodes = list(dict.fromkeys([*first, *spread(others, most)[::-1]]))[:most]
    return {episode: _stored(results, task, episode) for episode in episodes}


def differences(stored: Mapping[int, Stored], replayed: Mapping[int, Rows]) -> dict[int, str]:
    """The episodes that came out otherwise, each with the first column that did."""
    return {
        episode: column
        for episode, rows in replayed.items()
        if (column := next(_differing(stored[episode].row, row_of(rows, episode)), None))
    }


def row_of(rows: Rows, episode: int) -> Row:
    return {name: column[episode - rows.start] for name, column in rows.columns.items()}


def _differing(first: Row, second: Row) -> Iterator[str]:
    """A batch has no column for a metric that none of its episodes gave."""
    for name in first | second:
        ours, theirs = first.get(name, np.nan), second.get(name, np.nan)
        is_text = isinstance(ours, str | bytes) or isinstance(theirs, str | bytes)
        if not (ours == theirs if is_text else np.array_equal(ours, theirs, equal_nan=True)):
            yield name.partition("/")[2] or name


def _stored(results: Results, task: str, episode: int) -> Stored:
    rows = next(results.batches(task, episode, episode + 1))
    return Stored(row_of(rows, episode), rows.computed_by)


def spread(items: Any, most: int) -> Any:
    """Evenly spaced ones, with the first and the last."""
    places = np.unique(np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int))
    return items[places] if isinstance(items, np.ndarray) else [items[place] for place in places]


def is_from_this_machine(run: RunFolder) -> bool:
    """Whether one host made the rows, with this kind of processor. Another's bits may differ."""
    kinds = list(Activity.load(run.results).host_kinds.values())
    return len(kinds) <= 1 and all(kind.get("cpu") == host_kind()["cpu"] for kind in kinds)
