"""The worker's side: makes the members of a batch, unless it is given them, and scores them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from farm.envs.outcomes import FAILED, STATUS_NAMES, Outcomes
from farm.envs.slots import Slots
from farm.errors import describe_failure
from farm.inputs.references import import_module, resolve_reference
from farm.jobs.evolve.search import PolicyProblem, Search, VectorProblem, names_a_function
from farm.jobs.evolve.variation import Breeder
from farm.kernels.network import Head
from farm.policies.actor import UnusableOutputs
from farm.policies.runtimes.native import KernelActor
from farm.rollout.loop import EpisodeLoop
from farm.rollout.observers import observers_for
from farm.rollout.runner import FusedPlayer, warm_slots
from farm.rollout.transforms import open_pipeline
from farm.seeds import episode_seeds, seed_global_generators
from farm.spaces import Observations
from farm.stats.moments import Moments
from farm.work import Batch, Columns, Rows, read_payload


@dataclass
class Played:
    scores: np.ndarray
    """(members, episodes, scores)"""
    steps: np.ndarray
    """For each member."""
    failures: dict[int, str] = field(default_factory=dict)
    """By place among the members: the reason why its first failed episode failed."""


class MemberRunner:
    """A unit is a member. Its inputs are its parents, or its `genome` and the range of its `episodes`.

    Each row has the member's mean `scores`, which are all NaN if it failed. A new member's has its `genome`,
    and one that was asked for its `spread` has each score's deviation and skew.
    """

    def __init__(self, payload: bytes, files: Mapping[str, Path]) -> None:
        self._search = search = read_payload(payload, Search)
        self._breeder = Breeder(search, files)
        self._names = search.objectives.names
        if isinstance(search.problem, VectorProblem):
            self._play = FunctionPlayer(search.problem, self._names).play
        else:
            self._play = PolicyPlayer(search.problem, self._names, files).play

    def run(self, batch: Batch) -> Rows:
        search = self._search
        columns = Columns()
        inputs = {name: np.asarray(column) for name, column in batch.inputs.items()}
        if "genome" in inputs:
            genomes = inputs["genome"]
            episodes = range(*inputs["episodes"][0])
        else:
            columns["genome"] = genomes = self._breeder.genomes(np.arange(batch.start, batch.stop), inputs)
            episodes = search.episodes_of(search.generation_of(batch.start))
        seeds = episode_seeds(search.seed, episodes.start, episodes.stop)
        played = self._play(genomes, seeds, batch.heartbeat, batch.start)
        columns |= {"scores": self._means(played), "steps": played.steps}
        if "spread" in inputs:
            moments = [[Moments.of(values) for values in scores.T] for scores in played.scores]
            columns["spread"] = np.array([[(each.std, each.skew) for each in row] for row in moments])
        failures = {batch.start + place: reason for place, reason in played.failures.items()}
        return Rows(batch.start, batch.stop, columns, failures)

    def _means(self, played: Played) -> np.ndarray:
        """Also fails each member that has a score which is not finite."""
        scores = played.scores
        with np.errstate(invalid="ignore", over="ignore"):
            # A running sum adds in one order, whatever the size of the batch.
            means = scores.cumsum(axis=1)[:, -1] / scores.shape[1]
        means = np.where((scores == scores[:, :1]).all(axis=1), scores[:, 0], means)
        for place, column in np.argwhere(~np.isfinite(means)).tolist():
            played.failures.setdefault(place, f"The score {self._names[column]} is missing, NaN or infinite.")
        means[list(played.failures)] = np.nan
        return means


class FunctionPlayer:
    """Each call is an episode, whose seed goes to the global generators."""

    def __init__(self, problem: VectorProblem, names: Sequence[str]) -> None:
        for module in problem.imports:
            import_module(module)
        self._function = resolve_reference(problem.function)
        self._names = names

    def play(self, genomes: np.ndarray, seeds: np.ndarray, heartbeat: Any, first_unit: int) -> Played:
        shape = (len(genomes), len(seeds), len(self._names))
        played = Played(np.full(shape, math.nan), np.zeros(len(genomes), np.int64))
        for place, genome in enumerate(genomes):
            heartbeat[1] = first_unit + place
            try:
                for episode, seed in enumerate(seeds.tolist()):
                    heartbeat[0] += 1
                    scores = self.call(genome, seed)
                    played.scores[place, episode] = [as_score(scores[name], name) for name in self._names]
            except Exception as error:
                played.failures[place] = describe_failure(error)
        heartbeat[1] = -1
        return played

    def call(self, genome: np.ndarray, seed: int) -> Mapping[str, Any]:
        seed_global_generators(seed)
        scores = self._function(genome.copy())
        if not isinstance(scores, Mapping):
            raise TypeError(f"It must return a dict of scores, such as {{'cost': 1.5}}, not {scores!r:.60}.")
        return scores


def as_score(value: Any, name: str) -> float:
    if isinstance(value, float):
        return value
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise TypeError(f"The score {name!r} is {value!r:.60}, which is not one real number.")
    return float(array.item())


class PolicyPlayer:
    """Scores from episodes, which run through the loops that an evaluation uses."""

    def __init__(self, problem: PolicyProblem, names: Sequence[str], files: Mapping[str, Path]) -> None:
        self._spec = spec = problem.spec
        self._names = names
        architecture = problem.architecture
        for module in spec.env.imports:
            import_module(module)
        self._functions = {name: resolve_reference(name) for name in names if names_a_function(name)}
        self._files = files
        self._actor = PopulationActor(problem)
        self._fused = None
        # Only farm's own simulators add up action costs in their native loop.
        needs_costs = "action_cost" in names or self._functions
        if spec.can_fuse_with(spec.backend) and not (needs_costs and spec.backend.runs_env_code):
            self._fused = FusedPlayer(
                spec, files, architecture.network(np.zeros(architecture.size, np.float32))
            )

    def slots(self) -> Slots:
        return warm_slots(self._spec, None, self._actor)[1]

    def play(self, genomes: np.ndarray, seeds: np.ndarray, heartbeat: Any, first_unit: int) -> Played:
        """Every genome on every seed."""
        if self._fused and self._fused.native_loop():
            outcomes, costs = self._run_fused(self._fused, genomes, seeds, heartbeat, first_unit)
        else:
            outcomes, costs = self._run_together(genomes, seeds, heartbeat, first_unit)
        columns = {"return": outcomes.returns, "length": outcomes.lengths, "action_cost": costs}
        columns = {key: outcomes.metrics[key] for key in self._spec.metrics} | columns
        if self._functions:
            columns |= self._apply_functions(columns, np.tile(seeds, len(genomes)), outcomes)
        shape = (len(genomes), len(seeds))
        scores = np.stack([columns[name].astype(float).reshape(shape) for name in self._names], axis=2)
        reasons = sorted(outcomes.failures.items(), reverse=True)
        failures = {index // len(seeds): reason for index, reason in reasons}
        return Played(scores, outcomes.lengths.reshape(shape).sum(axis=1), failures)

    def _run_fused(
        self, loop: FusedPlayer, genomes: np.ndarray, seeds: np.ndarray, heartbeat: Any, first_unit: int
    ) -> tuple[Outcomes, np.ndarray]:
        outcomes = Outcomes(len(genomes) * len(seeds), self._spec.metrics)
        costs = np.empty((len(genomes), len(seeds)))
        for place, genome in enumerate(genomes):
            loop.set_weights(genome)
            played = loop.play(seeds, heartbeat, first_unit + place)
            outcomes.paste(place * len(seeds), played)
            costs[place] = np.nan if played.action_costs is None else played.action_costs
        return outcomes, costs.ravel()

    def _run_together(
        self, genomes: np.ndarray, seeds: np.ndarray, heartbeat: Any, first_unit: int
    ) -> tuple[Outcomes, np.ndarray]:
        spec = self._spec
        actor = self._actor
        slots = self.slots()
        actor.begin(genomes, len(seeds), slots.count)
        loop = EpisodeLoop(
            spec,
            slots,
            open_pipeline(spec, self._files, slots.count),
            observers_for(spec, actor),
            assign=lambda slot, episode: first_unit + actor.assign(slot, episode),
        )
        return loop.run(actor, np.tile(seeds, len(genomes)), heartbeat), actor.costs

    def _apply_functions(
        self, columns: Mapping[str, np.ndarray], seeds: np.ndarray, outcomes: Outcomes
    ) -> dict[str, np.ndarray]:
        scores = {name: np.full(len(seeds), math.nan) for name in self._functions}
        for index in np.flatnonzero(outcomes.status != FAILED).tolist():
            row = {key: column[index].item() for key, column in columns.items()}
            row |= {"seed": seeds[index].item(), "status": STATUS_NAMES[outcomes.status[index]]}
            try:
                for name, function in self._functions.items():
                    scores[name][index] = as_score(function(dict(row)), name)
            except Exception as error:
                outcomes.failures[index] = describe_failure(error)
        return scores


class PopulationActor:
    """An `Actor` for several members, so that a few episodes each still fill a loop's slots.

    It hands each slot to the member whose episode it plays, and adds up action costs.
    """

    fixed_slots: int | None = None

    def __init__(self, problem: PolicyProblem) -> None:
        self.uses_masks = problem.spec.policy.uses_masks
        self._architecture = problem.architecture
        self._idle = problem.idle_action

    def begin(self, genomes: np.ndarray, episodes_each: int, slots: int) -> None:
        self.costs = np.zeros(len(genomes) * episodes_each)
        self._genomes = genomes
        self._episodes_each = episodes_each
        self._episodes = np.zeros(slots, np.int64)
        self._actors: dict[int, KernelActor] = {}
        self._grouped_slots = b""

    def assign(self, slot: int, episode: int) -> int:
        """Returns the member's place."""
        self._episodes[slot] = episode
        self.costs[episode] = 0.0
        self._grouped_slots = b""
        return episode // self._episodes_each

    def act(
        self,
        slots: np.ndarray,
        observations: Observations,
        masks: np.ndarray | None,
        seeds: np.ndarray,
        steps: np.ndarray,
    ) -> np.ndarray:
        if slots.tobytes() != self._grouped_slots:
            self._regroup(slots)
        space = self._architecture.actions
        actions = np.empty((len(slots), *space.shape), Head("fixed", space).action_dtype)
        unusable = np.zeros(len(slots), bool)
        for actor, rows in self._groups:
            seen = _rows_of(observations, rows)
            try:
                allowed = None if masks is None else masks[rows]
                actions[rows] = actor.act(slots[rows], seen, allowed, seeds[rows], steps[rows])
            except UnusableOutputs as error:
                actions[rows], unusable[rows] = error.actions, error.unusable
        efforts = np.square(actions, dtype=float) if space.kind == "Box" else actions != self._idle
        # A running sum adds in one order, whatever the number of rows.
        self.costs[self._episodes[slots]] += efforts.reshape(len(slots), -1).cumsum(axis=1)[:, -1]
        if unusable.any():
            raise UnusableOutputs(actions, unusable)
        return actions

    def _regroup(self, slots: np.ndarray) -> None:
        members = self._episodes[slots] // self._episodes_each
        self._actors = {each: self._actors.get(each) or self._actor(each) for each in set(members.tolist())}
        self._groups = [(actor, np.flatnonzero(members == each)) for each, actor in self._actors.items()]
        self._grouped_slots = slots.tobytes()

    def _actor(self, member: int) -> KernelActor:
        return KernelActor(self._architecture.network(self._genomes[member]), True, self.uses_masks)


def _rows_of(observations: Observations, rows: np.ndarray) -> Observations:
    if isinstance(observations, dict):
        return {key: part.take(rows, axis=0) for key, part in observations.items()}
    return observations.take(rows, axis=0)
