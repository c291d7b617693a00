"""The comparison job: an evaluation in which all policies on an environment play the same episodes."""

import math
from collections.abc import Sequence
from typing import ClassVar, Self

import msgspec
import numpy as np

from farm.errors import BadInput
from farm.inputs.user_code import shipped_files
from farm.jobs.compare import report  # noqa: F401
from farm.jobs.compare.contest import Contest, Raced
from farm.jobs.compare.result import ComparisonResult
from farm.jobs.engine import Engine
from farm.jobs.episodes.entrants import Entrants, Source, copy_rows
from farm.jobs.episodes.job import EpisodeJob, task_name
from farm.jobs.episodes.plan import places_by_environment
from farm.jobs.episodes.result import PolicyResult
from farm.jobs.job import Plan
from farm.jobs.session import Session
from farm.report.numbers import number
from farm.rollout.settings import DEFAULT_EPISODES, DEFAULT_MOST_FOR_PRECISION
from farm.seeds import HELD_OUT
from farm.stats.precision import next_look
from farm.stats.racing import Race, race_level, run_race
from farm.stats.ranking import corrected_level
from farm.store.folder import RunFolder
from farm.store.results import Activity


class Comparison(EpisodeJob, frozen=True, kw_only=True):
    kind: ClassVar[str] = "compare"

    race: bool = False
    """Then `episodes` is the length of the race, and a precision is for the pick's fresh episodes alone."""
    sources: list[Source] = []
    """Where the rows are of the specs that come from finished runs, which are the first."""
    cautions: list[str] = []

    @classmethod
    def between(cls, entrants: Entrants, race: bool, session: Session) -> Self:
        settings, specs = entrants.settings, entrants.specs(session)
        envs = places_by_environment(specs)
        if len(specs) == 1:
            raise BadInput(
                f"There is only one policy, {specs[0].name}. Name another, such as `random`, or score it "
                "alone with `farm eval`."
            )
        if len(envs) == len(specs):
            raise BadInput(
                f"No two of these policies play the same environment ({'; '.join(list(envs)[:5])}), so their "
                "scores cannot be compared. Score them with `farm eval`."
            )
        job = cls(
            specs=specs,
            episodes=(settings.episodes or DEFAULT_EPISODES) if race else settings.total,
            seed=settings.seed,
            precision=settings.precision,
            failed_return=settings.failed_return,
            shipped=entrants.shipped | shipped_files(settings.ship),
            kept=entrants.kept,
            race=race,
            sources=entrants.sources,
            cautions=entrants.cautions(specs),
        )
        entrants.require_runnable(job.playing())
        return job

    def playing(self) -> list[int]:
        if self.race or self.precision:
            return super().playing()
        copied = {index for index, source in enumerate(self.sources) if source.episodes >= self.episodes}
        return [index for index in super().playing() if index not in copied]

    def wanted(self, run: RunFolder) -> list[list[range]]:
        wanted: dict[int, list[range]] = {}
        for places in places_by_environment(self.specs).values():
            if not self.race:
                wanted |= {place: [self._shared_episodes(run, places)] for place in places}
                continue
            race = self._race(run, places)
            wanted |= {place: [range(race.episodes_of(n))] for n, place in enumerate(places)}
            if race.over:
                pick = places[race.running[0]]
                wanted[pick].append(self._shared_episodes(run, [pick], HELD_OUT))
        return [wanted[place] for place in range(len(self.specs))]

    def plan(self) -> Plan:
        plan = self._plan_of_race() if self.race else super().plan()
        runs = ", ".join(dict.fromkeys(source.run for source in self.sources))
        copied = [("Rows from", runs)] if runs else []
        return Plan([*plan.facts, *copied], [*self.cautions, *plan.warnings])

    def drive(self, engine: Engine) -> None:
        for index, source in enumerate(self.sources):
            copy_rows(source, engine.run, task_name(index))
        copied = (len(self.specs) - len(self.playing())) * self.episodes
        engine.progress.expect(copied, already=copied)
        super().drive(engine)

    def result(self, run: RunFolder) -> ComparisonResult:
        wanted = self.wanted(run)
        contests = [
            self._contest(run, env, places, wanted)
            for env, places in places_by_environment(self.specs).items()
        ]
        return ComparisonResult(run.path, contests, self.seed, Activity.load(run.results), self.cautions)

    def _contest(self, run: RunFolder, env: str, places: Sequence[int], wanted: list[list[range]]) -> Contest:
        def result(place: int, part: range, precision: float | None) -> PolicyResult:
            return PolicyResult(self.specs[place], self.read(run, place, [part]), precision)

        shared = [result(place, wanted[place][0], None if self.race else self.precision) for place in places]
        if not self.race:
            return Contest(env, shared, self._level())
        fresh = (result(place, part, self.precision) for place in places for part in wanted[place][1:])
        return Contest(
            env, shared, self._level(), Raced(self._race(run, places), self.episodes, next(fresh, None))
        )

    def _level(self) -> float:
        pairs = sum(math.comb(len(places), 2) for places in places_by_environment(self.specs).values())
        return race_level(pairs, self.episodes) if self.race else corrected_level(pairs)

    def _race(self, run: RunFolder, places: Sequence[int]) -> Race:
        returns = [self._first_returns(run, place, range(self.episodes)) for place in places]
        return run_race(returns, self.episodes, self._level())

    def _first_returns(self, run: RunFolder, place: int, episodes: range) -> np.ndarray:
        """Up to the first of these episodes that is not stored."""
        gaps = run.results.missing(task_name(place), episodes.start, episodes.stop)
        return self.read(run, place, [range(episodes.start, gaps[0][0]) if gaps else episodes]).returns

    def _shared_episodes(self, run: RunFolder, places: Sequence[int], first: int = 0) -> range:
        """With a precision, all go on until each has reached it, so that every episode has its pair."""
        if not self.precision:
            return range(first, first + self.episodes)
        episodes, returns = range(first, first), np.zeros((len(places), 0))
        most = DEFAULT_MOST_FOR_PRECISION if self.race else self.episodes
        while look := next_look(returns, self.precision, most):
            episodes = range(first, first + look)
            if not all(self.is_stored(run, place, episodes) for place in places):
                break
            returns = np.array([self.read(run, place, [episodes]).returns for place in places])
        return episodes

    def _plan_of_race(self) -> Plan:
        plan = EpisodeJob.plan(msgspec.structs.replace(self, precision=None))
        facts = [(name, f"up to {text}" if name == "Episodes" else text) for name, text in plan.facts]
        until = f" until its mean is known to within {number(self.precision)}" if self.precision else ""
        race = f"policies that fall behind stop early, then the pick plays fresh seeds{until}"
        return Plan([*facts, ("Race", race)], plan.warnings)
