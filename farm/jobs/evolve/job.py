"""The evolution job: one generation after another, each made durable, and then the final front."""

from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Self

import msgspec
import numpy as np

from farm.errors import BadInput, RunStopped
from farm.helper import Helper
from farm.inputs.digests import require_unchanged
from farm.jobs.engine import Engine
from farm.jobs.episodes.plan import describe_env
from farm.jobs.evolve import report  # noqa: F401
from farm.jobs.evolve.population import (
    MOST_SELECTING,
    NO_PARENT,
    Generation,
    Population,
    choosing_episodes,
    chosen_front,
    discard_finals,
    final_task_names,
    leaders,
    reporting_episodes,
    scores_in,
)
from farm.jobs.evolve.result import EvolutionResult, export_members
from farm.jobs.evolve.search import PolicyProblem, Search, VectorProblem
from farm.jobs.evolve.variation import Breeder, pick_parents
from farm.jobs.job import Export, Job, Plan, Replanned, roots_of
from farm.jobs.verification.resume import check_before_adding
from farm.jobs.verification.rows import Played
from farm.jobs.verification.run import Verification, is_wanted, require_same_inputs
from farm.policies.cache import POLICY_CACHE
from farm.report import numbers
from farm.stats import pareto
from farm.store.columns import Table
from farm.store.folder import RunFolder
from farm.work import Columns, FileRef, Placement, Rows, Task

MOST_GENERATIONS = 1_000_000
CHILDREN, SURVIVORS = "children", "survivors"
_REFERENCE_MARGIN = 0.1
_CANARY_MEMBERS = 2
_MOST_EPISODES_IN_BATCH = 65_536
_SLOTS_TO_FILL = 32
_ROOM_TO_START_SECONDS = 2.0


class Evolution(Job, frozen=True, kw_only=True):
    kind: ClassVar[str] = "evolve"
    preload: ClassVar[tuple[str, ...]] = ("farm.jobs.evolve.runner",)
    size: ClassVar[str | None] = "generations"

    search: Search
    generations: int
    held_out: int
    files: dict[str, FileRef]
    """`origin`, and `scalings` if observations are normalised. The run keeps both."""
    reference: list[float] | None = None
    start_from: str | None = None
    code: dict[str, FileRef] = {}
    shipped: dict[str, FileRef] = {}
    warnings: list[str] = []

    def plan(self) -> Plan:
        facts = _describe_search(self.search, self.generations, self.held_out, self.start_from)
        return Plan(facts, self.warnings)

    def placements(self, device: str) -> list[Placement]:
        problem = self.search.problem
        return [] if isinstance(problem, VectorProblem) else [problem.spec.placement(device)]

    def drive(self, engine: Engine) -> None:
        search = self.search
        task = replace(
            self._task(),
            entry="farm.jobs.evolve.runner:MemberRunner",
            payload=msgspec.msgpack.encode(search),
            files=self.located(engine.run),
            most_batch=max(1, _MOST_EPISODES_IN_BATCH // max(search.episodes, self.held_out)),
            unstored=("genome", "steps"),
        )
        Evolver(search, task, engine, self.reference).run(self.generations, self.held_out)
        self._verify_leader(engine)

    def result(self, run: RunFolder) -> EvolutionResult:
        return EvolutionResult(run, self.search, self.generations, self.held_out, self.warnings)

    def export(self, run: RunFolder) -> Export:
        return export_members(run.results, self.search, self.held_out)

    def resized(self, total: int) -> Self:
        most = min(MOST_GENERATIONS, MOST_SELECTING // self.search.episodes)
        if total > most:
            raise BadInput(f"This run can have at most {most:,} generations, not {total:,}.")
        return super().resized(total)

    def verify(self, run: RunFolder, helper: Helper) -> None:
        require_unchanged([*self.located(run).values(), *self.code.values(), *self.shipped.values()])
        require_same_inputs(run)
        population = Population.load(run.results)
        if population and population.generation < self.generations:
            check_before_adding(run, self.search.seed, self._leader(run))

    def kept_files(self) -> list[FileRef]:
        return list(self.files.values())

    def import_roots(self) -> list[Path]:
        return roots_of(self.code)

    def located(self, run: RunFolder) -> dict[str, FileRef]:
        return {key: run.locate(file) for key, file in self.files.items()}

    def _leader(self, run: RunFolder) -> list[Played]:
        """Episodes of the best member, as an evaluation plays them. A member's own row holds only means."""
        problem = self.search.problem
        population = Population.load(run.results)
        if isinstance(problem, VectorProblem) or population is None:
            return []
        genome = population.genomes[np.lexsort([-population.room, population.fronts])[0]]
        network = POLICY_CACHE.keep(problem.architecture.network(genome).encode(), ".network")
        files = {**self.located(run), "network": network}
        return [Played(f"leader/{population.generation}", problem.spec, lambda: files)]

    def _verify_leader(self, engine: Engine) -> None:
        """The workers play it on the instances that the search has used, and those rows are verified."""
        problem = self.search.problem
        if isinstance(problem, VectorProblem) or not is_wanted(problem.spec):
            return
        played = self._leader(engine.run)
        verification = Verification(engine, self.search.seed, played)
        for leader in played:
            task = problem.spec.task(leader.task, self.search.seed, leader.files(), self.code | self.shipped)
            engine.request(replace(task, canary=0), 0, max(problem.spec.verify or 0, self.search.episodes))
        engine.wait()
        if amendment := verification.finish():
            engine.run.results.clear()
            spec = amendment.change(problem.spec)
            search = msgspec.structs.replace(self.search, problem=msgspec.structs.replace(problem, spec=spec))
            raise Replanned(msgspec.structs.replace(self, search=search, warnings=spec.warnings))

    def _task(self) -> Task:
        """What a host needs, and how it is checked and watched."""
        problem = self.search.problem
        if isinstance(problem, VectorProblem):
            return Task(
                name="",
                entry="",
                shipped=self.code | self.shipped,
                uses_gpu=True,
                canary=_CANARY_MEMBERS * problem.repeats,
                stall_seconds=problem.timeout and problem.timeout + _ROOM_TO_START_SECONDS,
            )
        task = problem.spec.task("", self.search.seed, {}, self.code | self.shipped)
        least = 1 if problem.spec.fused else max(1, _SLOTS_TO_FILL // self.search.episodes)
        return replace(task, least_batch=least, canary=min(task.canary, _CANARY_MEMBERS))


def _describe_search(
    search: Search, generations: int, held_out: int, start_from: str | None
) -> list[tuple[str, str]]:
    problem = search.problem
    if isinstance(problem, PolicyProblem):
        limit = numbers.count(problem.spec.max_steps, "step")
        facts = [
            ("Environment", f"{describe_env(problem.spec)}, truncated at {limit}"),
            ("Network", f"{problem.architecture}, from {start_from or 'random weights'}"),
            ("Runs as", problem.spec.path),
        ]
        if "action_cost" in search.objectives.names:
            facts.append(("Action cost", _describe_cost(problem)))
    else:
        start = f", from {start_from}" if start_from else ""
        facts = [
            ("Function", f"{problem.function} of {numbers.count(len(problem.bounds), 'variable')}{start}")
        ]
    sizes = f"population {search.population:,}, offspring {search.offspring:,}"
    facts += [
        ("Objectives", str(search.objectives)),
        ("Generations", f"{generations:,}, {sizes}, seed {search.seed}"),
    ]
    if search.noisy:
        facts.append(
            ("Episodes", f"{search.episodes:,} for each member and generation, then {held_out:,} held out")
        )
    return facts


def _describe_cost(problem: PolicyProblem) -> str:
    if problem.architecture.actions.kind == "Box":
        return "the sum of the squared actions"
    if problem.idle_action < 0:
        return "the number of actions, as none is idle"
    return f"the number of actions other than {problem.idle_action}"


class Evolver:
    """The collector's side. Its tasks differ only in name, so a worker serves them all with one runner."""

    def __init__(self, search: Search, task: Task, engine: Engine, reference: list[float] | None) -> None:
        self._search = search
        self._engine = engine
        self._reference = reference
        self._objectives = search.objectives
        self._results = engine.run.results
        self._children = replace(task, name=CHILDREN)
        self._survivors = replace(task, name=SURVIVORS, canary=0)
        self._breeder = Breeder(search, {key: Path(file.path) for key, file in task.files.items()})
        self._arriving: dict[str, Table] = {}

    def run(self, generations: int, held_out: int) -> None:
        engine = self._engine
        population = Population.load(self._results)
        engine.progress.noun = "generation"
        engine.progress.set(population.generation if population else 0, generations)
        # Hosts are compared on the first members, which need no inputs.
        engine.request(self._children, 0, 0)
        if population and population.generation < generations:
            discard_finals(self._results, population.generation)
        while population is None or population.generation < generations:
            generation, population = self._advance(population)
            # In this order, a population is never stored without its generation.
            generation.save(self._results)
            population.save(self._results)
            engine.progress.set(generation.number, generations, self._describe(generation))
        if self._search.noisy:
            engine.progress.set(generations, generations, "scoring the front on held-out seeds")
            self._score_finals(population, held_out)

    def _advance(self, before: Population | None) -> tuple[Generation, Population]:
        number = before.generation + 1 if before else 1
        ids, genomes, scores, parents = self._candidates(number, before)
        failed = np.isnan(scores[:, 0])
        # Children come first and so win ties, which lets the population drift across a plateau.
        chosen = pareto.select(
            self._objectives.costs(scores), self._objectives.epsilon, self._search.population
        )
        kept = chosen.survivors
        if failed.all():
            self._engine.warn(
                f"Every member failed in generation {number:,}, so the population stays as it was."
            )
            kept = np.arange(len(parents), len(ids))
        population = Population(
            generation=number,
            ids=ids[kept],
            genomes=genomes[kept],
            scores=scores[kept],
            fronts=chosen.fronts[kept],
            room=chosen.room,
            reference=before.reference if before else self._first_reference(scores[~failed]),
            failed=(before.failed if before else 0) + int(failed[: len(parents)].sum()),
        )
        front = population.scores[leaders(population.fronts, population.scores)]
        volume = pareto.hypervolume(
            self._objectives.costs_of(self._objectives.leading, front), population.reference
        )
        survived = np.isin(np.arange(len(ids)), kept)
        return Generation(number, ids, scores, chosen.fronts, survived, parents, volume), population

    def _candidates(self, number: int, before: Population | None) -> tuple[np.ndarray, ...]:
        """Their ids, genomes and scores, and the ids of the children's parents."""
        search = self._search
        born = search.born_in(number)
        ids = np.array(born)
        if before is None:
            children = self._ask(self._children, born, {})
            self._wait()
            self._require_hope(children)
            return (
                ids,
                self._genomes(children, {}),
                scores_in(children, search),
                np.full((len(ids), 2), NO_PARENT),
            )
        mates = pick_parents(search.seed, ids, before.fronts, before.room)
        parents = {"mother": before.genomes[mates[:, 0]], "father": before.genomes[mates[:, 1]]}
        children = self._ask(self._children, born, dict(parents))
        again = None
        if search.noisy:
            # On the children's own seeds and with no memory, so that luck lasts for one generation.
            units = range((number - 2) * search.population, (number - 1) * search.population)
            again = self._ask(self._survivors, units, _scoring(before.genomes, search.episodes_of(number)))
        self._wait()
        parent_scores = scores_in(again, search) if again else before.scores
        return (
            np.concatenate([ids, before.ids]),
            np.concatenate([self._genomes(children, parents), before.genomes]),
            np.concatenate([scores_in(children, search), parent_scores]),
            before.ids[mates],
        )

    def _score_finals(self, population: Population, held_out: int) -> None:
        choosing, reporting = final_task_names(population.generation)
        inputs = _scoring(population.genomes, choosing_episodes(held_out))
        self._ask(replace(self._survivors, name=choosing), range(len(population.ids)), inputs)
        self._wait()
        front = chosen_front(self._results, self._search, population)
        assert front is not None
        inputs = _scoring(population.genomes[front], reporting_episodes(held_out))
        inputs["spread"] = np.ones(len(front), bool)
        self._ask(replace(self._survivors, name=reporting), range(len(front)), inputs)
        self._wait()

    def _ask(self, task: Task, units: range, inputs: Columns) -> Table:
        """A table that holds what is stored, and the rest after `_wait`."""
        table = Table(units.start, np.zeros(len(units), bool))
        if self._engine.request(task, units.start, units.stop, inputs).missing < len(units):
            table = self._results.read(task.name, units.start, units.stop)
        self._arriving[task.name] = table
        return table

    def _wait(self) -> None:
        def take(task: Task, rows: Rows) -> None:
            self._engine.progress.steps += int(np.sum(rows.columns.get("steps", 0)))
            self._arriving[task.name].fill(rows.start, rows.stop, rows.columns, None)
            self._arriving[task.name].failures |= rows.failures

        # The last generation goes to disk while the workers are busy with this one.
        self._engine.commit()
        self._engine.wait(take)

    def _genomes(self, children: Table, parents: dict[str, np.ndarray]) -> np.ndarray:
        """Those that died with a worker or with an earlier collector are made again here."""
        ids = children.start + np.arange(len(children.stored))
        if "genome" not in children.columns:
            return self._breeder.genomes(ids, parents)
        genomes = children.array("genome")
        if (lost := np.isnan(genomes[:, 0])).any():
            genomes[lost] = self._breeder.genomes(
                ids[lost], {key: each[lost] for key, each in parents.items()}
            )
        return genomes

    def _require_hope(self, founders: Table) -> None:
        if len(founders.failures) == len(founders.stored):
            # The cause may lie outside the run, such as a missing file, so a resume tries these again.
            self._results.discard(CHILDREN)
            raise RunStopped(
                f"Every member of the first generation failed, so the run stops. "
                f"Member 0:\n{founders.failures[0]}"
            )

    def _first_reference(self, scores: np.ndarray) -> np.ndarray:
        goals = self._objectives.leading
        if self._reference:
            return np.array(self._reference) * [goal.sign for goal in goals]
        costs = self._objectives.costs_of(goals, scores)
        spans = np.ptp(costs, axis=0)
        return costs.max(axis=0) + _REFERENCE_MARGIN * np.where(spans > 0, spans, 1)

    def _describe(self, generation: Generation) -> str:
        front = generation.front
        if len(self._objectives.goals) > 1 or not len(front):
            return f"front of {len(front):,}, hypervolume {numbers.number(generation.hypervolume)}"
        goal = self._objectives.leading[0]
        return (
            f"best {goal.score} {numbers.number(goal.sign * self._objectives.costs_of([goal], front).min())}"
        )


def _scoring(genomes: np.ndarray, episodes: range) -> Columns:
    return {"genome": genomes, "episodes": np.tile([episodes.start, episodes.stop], (len(genomes), 1))}
