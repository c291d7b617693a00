"""What a run keeps: its latest population whole, of each generation only the selection, and the final front.

Where scores are noisy, the last population plays many new episodes, which choose the front. The front then
plays as many again, on seeds that no choice has seen, and those are the scores that are reported.
"""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from farm.jobs.evolve.search import Search, VectorProblem
from farm.seeds import HELD_OUT
from farm.stats import pareto
from farm.stats.moments import Interval, Moments
from farm.store.columns import Table, decode_columns, encode_columns
from farm.store.results import Results

NO_PARENT = -1
MOST_HELD_OUT = 100_000
MOST_SELECTING = HELD_OUT - MOST_HELD_OUT
"""The generations' episodes are numbered below this."""


class _Note:
    """A dataclass of arrays and numbers, kept in the store."""

    def encode(self: Any) -> bytes:
        return encode_columns({each.name: np.asarray(getattr(self, each.name)) for each in fields(self)})

    @classmethod
    def decode(cls, data: bytes) -> Self:
        arrays = {name: np.asarray(column) for name, column in decode_columns(data).items()}
        return cls(**{name: array if array.ndim else array.item() for name, array in arrays.items()})


@dataclass(frozen=True)
class Generation(_Note):
    """The candidates of one selection: its children, and then the population that they came from."""

    number: int
    ids: np.ndarray
    scores: np.ndarray
    fronts: np.ndarray
    survived: np.ndarray
    parents: np.ndarray
    """The ids of each child's mother and father."""
    hypervolume: float

    @property
    def is_child(self) -> np.ndarray:
        return np.arange(len(self.ids)) < len(self.parents)

    @property
    def front(self) -> np.ndarray:
        """The scores of the survivors that nothing dominates."""
        kept = self.scores[self.survived]
        return kept[leaders(self.fronts[self.survived], kept)]

    def save(self, results: Results) -> None:
        results.set_note(f"generation/{self.number}", zlib.compress(self.encode(), 1))

    @classmethod
    def load(cls, results: Results, numbers: Iterable[int]) -> Iterator[Self]:
        for number in numbers:
            yield cls.decode(zlib.decompress(results.note(f"generation/{number}") or b""))


@dataclass(frozen=True)
class Population(_Note):
    """The survivors of a generation, the latest generation first."""

    generation: int
    ids: np.ndarray
    genomes: np.ndarray
    scores: np.ndarray
    fronts: np.ndarray
    room: np.ndarray
    reference: np.ndarray
    """The costs up to which hypervolume is measured."""
    failed: int
    """Children, in all generations so far."""

    def save(self, results: Results) -> None:
        results.set_note("population", self.encode())

    @classmethod
    def load(cls, results: Results) -> Self | None:
        stored = results.note("population")
        return cls.decode(stored) if stored else None


def leaders(fronts: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The places of the first front. Of members with the same scores only the last counts, the oldest."""
    places = np.flatnonzero((fronts == 0) & np.isfinite(scores).all(axis=1))
    distinct = dict(zip(map(tuple, scores[places].tolist()), places.tolist(), strict=True))
    return np.array(sorted(distinct.values()), np.int64)


@dataclass(frozen=True)
class Member:
    id: int
    scores: dict[str, float]
    """NaN if a held-out episode failed."""
    ci: dict[str, Interval | None]
    """Empty unless the scores are held out."""
    x: list[float] | None
    """A function's argument."""


@dataclass(frozen=True)
class Front:
    members: list[Member]
    """The best on the first score comes first."""
    held_out: int = 0
    """The episodes behind each score, or 0 if the scores are those of the last selection."""
    caveat: str | None = None


def final_task_names(generation: int) -> tuple[str, str]:
    return f"finalists/{generation}", f"front/{generation}"


def choosing_episodes(count: int) -> range:
    return range(MOST_SELECTING, MOST_SELECTING + count)


def reporting_episodes(count: int) -> range:
    return range(HELD_OUT, HELD_OUT + count)


def discard_finals(results: Results, generation: int) -> None:
    for name in final_task_names(generation):
        results.discard(name)


def scores_in(table: Table, search: Search) -> np.ndarray:
    """Rows have no columns at all where members ended their workers."""
    blank = np.full((len(table.stored), len(search.objectives.names)), np.nan)
    return np.asarray(table.columns.get("scores", blank))


def chosen_front(results: Results, search: Search, population: Population) -> np.ndarray | None:
    """The places of the front, once the whole population has played the episodes that choose it."""
    table = results.read(final_task_names(population.generation)[0], 0, len(population.ids))
    if not table.stored.all():
        return None
    scores = scores_in(table, search)
    objectives = search.objectives
    return leaders(pareto.sort_fronts(objectives.costs(scores), objectives.epsilon), scores)


def read_front(results: Results, search: Search, population: Population, held_out: int) -> Front:
    places = chosen_front(results, search, population) if search.noisy else None
    table = (
        None if places is None else results.read(final_task_names(population.generation)[1], 0, len(places))
    )
    if places is None or table is None or not table.stored.all():
        places = leaders(population.fronts, population.scores)
        return Front(_members(search, population, places, population.scores[places], [[]] * len(places)))
    scores = scores_in(table, search)
    spreads = np.asarray(table.columns.get("spread", np.full((*scores.shape, 2), np.nan)))
    spreads[np.isnan(scores)] = np.nan
    moments = [
        [Moments(held_out, mean, *spread) for mean, spread in zip(*member, strict=True)]
        for member in zip(scores.tolist(), spreads.tolist(), strict=True)
    ]
    caveats = (each.caveat("score") for row in moments for each in row if each.std > 0)
    members = _members(search, population, places, scores, moments)
    return Front(members, held_out, next(filter(None, caveats), None))


def _members(
    search: Search,
    population: Population,
    places: np.ndarray,
    scores: np.ndarray,
    moments: list[list[Moments]],
) -> list[Member]:
    names = search.objectives.names
    is_vector = isinstance(search.problem, VectorProblem)
    costs = np.hstack(search.objectives.costs(scores))
    return [
        Member(
            id=int(population.ids[places[row]]),
            scores=dict(zip(names, scores[row].tolist(), strict=True)),
            ci={name: each.interval() for name, each in zip(names, moments[row], strict=False)},
            x=population.genomes[places[row]].tolist() if is_vector else None,
        )
        for row in np.lexsort(costs.T[::-1]).tolist()
    ]
