"""What an evolution found, and a row for each member that was ever born."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from farm.jobs.evolve.population import NO_PARENT, Front, Generation, Member, Population, read_front
from farm.jobs.evolve.search import Search, VectorProblem
from farm.jobs.job import Export, RunResult
from farm.rollout.provenance import describe_compilation
from farm.stats import pareto
from farm.store.folder import RunFolder
from farm.store.results import Activity, Results
from farm.work import Column

_MOST_CHARTED = 200
_MEMBER = ("id", "generation", "mother", "father", "status")
_HELD_OUT = ("held_out", "low", "high")


class EvolutionResult(RunResult):
    def __init__(
        self, run: RunFolder, search: Search, generations: int, held_out: int, warnings: Sequence[str]
    ) -> None:
        results = run.results
        activity = Activity.load(results)
        population = Population.load(results)
        final = read_front(results, search, population, held_out) if population else Front([])
        self.run = run.path
        self.search = search
        self.seconds = activity.seconds
        self.verified = sum(activity.verified.values())
        self.compiled = describe_compilation(activity.ways)
        self.generation = population.generation if population else 0
        self.evaluations = search.born_in(self.generation).stop if population else 0
        """The members that were born. Scoring one again does not count."""
        self.failed = population.failed if population else 0
        self.front = final.members
        self.held_out = final.held_out
        self.finished = self.generation == generations and bool(final.held_out or not search.noisy)
        self.warnings = [*warnings, *activity.cautions, *filter(None, [final.caveat])]
        self.failures: Counter[str] = Counter()
        """How often each reason came, in members that were scored again too."""
        for _, reason, units, _ in results.failure_counts():
            self.failures[reason] += units
        charted = np.linspace(1, self.generation, min(self.generation, _MOST_CHARTED)).round().astype(int)
        self.history = list(Generation.load(results, charted.tolist()))
        self._reference = population.reference if population else np.zeros(len(search.objectives.goals))

    @property
    def clean(self) -> bool:
        return self.finished and not self.failures

    @property
    def scores(self) -> np.ndarray:
        """A row for each member of the front."""
        rows = [list(member.scores.values()) for member in self.front]
        return np.array(rows).reshape(len(rows), len(self.search.objectives.names))

    @property
    def reference(self) -> list[float]:
        return (self._reference * [goal.sign for goal in self.search.objectives.leading]).tolist()

    @property
    def hypervolume(self) -> float:
        objectives = self.search.objectives
        return pareto.hypervolume(objectives.costs_of(objectives.leading, self.scores), self._reference)

    def to_json(self) -> dict[str, Any]:
        return {
            "run": str(self.run),
            "seconds": self.seconds,
            "verified": self.verified,
            "compiled": self.compiled,
            "generation": self.generation,
            "evaluations": self.evaluations,
            "failed": self.failed,
            "held_out": self.held_out,
            "hypervolume": self.hypervolume,
            "reference": self.reference,
            "front": list(map(_member_json, self.front)),
        }


def _member_json(member: Member) -> dict[str, Any]:
    optional = {"ci": member.ci, "x": member.x}
    return {"id": member.id, "scores": member.scores} | {key: each for key, each in optional.items() if each}


def export_members(results: Results, search: Search, held_out: int) -> Export:
    names = search.objectives.names
    header = [*_MEMBER, *(f"score_{name}" if name in (*_MEMBER, "x") else name for name in names)]
    header += [f"{name}_{part}" for name in names for part in _HELD_OUT] if search.noisy else []
    header += ["x"] if isinstance(search.problem, VectorProblem) else []
    return Export(header, _chunks(results, search, held_out))


def _chunks(results: Results, search: Search, held_out: int) -> Iterator[list[Column]]:
    population = Population.load(results)
    if population is None:
        return
    front = {member.id: member for member in read_front(results, search, population, held_out).members}
    alive = dict(zip(population.ids.tolist(), population.genomes, strict=True))
    for generation in Generation.load(results, range(1, population.generation + 1)):
        ids = generation.ids[generation.is_child].tolist()
        scores = generation.scores[generation.is_child]
        statuses = [
            "front" if each in front else "alive" if each in alive else "failed" if failed else "dropped"
            for each, failed in zip(ids, np.isnan(scores[:, 0]), strict=True)
        ]
        parents = [["" if each == NO_PARENT else str(each) for each in side] for side in generation.parents.T]
        columns: list[Column] = [
            np.array(ids),
            np.full(len(ids), generation.number),
            *parents,
            statuses,
            *scores.T,
        ]
        if search.noisy:
            columns += list(np.array([_held_out(front.get(each), scores.shape[1]) for each in ids]).T)
        if isinstance(search.problem, VectorProblem):
            columns.append([json.dumps(alive[each].tolist()) if each in alive else "" for each in ids])
        yield columns


def _held_out(member: Member | None, scores: int) -> list[float]:
    if member is None or not member.ci:
        return [math.nan] * (scores * len(_HELD_OUT))
    unknown = (math.nan, math.nan)
    return [value for name, mean in member.scores.items() for value in (mean, *(member.ci[name] or unknown))]
