"""The comparison job: an evaluation in which all policies on an environment play the same episodes."""

import math
from collections.abc import Sequence
from typing import ClassVar, Self

import msgspec
import numpy as np

from farm.errors import BadInput
from farm.inputs.experiments import Origin, grouped
from farm.jobs.compare import report  # noqa: F401
from farm.jobs.compare.contest import Contest, Raced
from farm.jobs.compare.result import ComparisonResult
from farm.jobs.engine import Engine
from farm.jobs.episodes.entrants import Entrants, PairedJob
from farm.jobs.episodes.plan import places_by_environment
from farm.jobs.episodes.result import PolicyResult
from farm.jobs.job import Plan
from farm.jobs.session import Session
from farm.report.numbers import count, number
from farm.rollout.settings import DEFAULT_EPISODES, DEFAULT_MOST_FOR_PRECISION
from farm.seeds import HELD_OUT
from farm.stats.racing import Race, race_level, run_race
from farm.stats.ranking import corrected_level, mean_return
from farm.store.folder import RunFolder
from farm.store.results import Activity

Origins = Sequence[Origin | None]
Wanted = dict[int, list[range]]


class Comparison(PairedJob, frozen=True, kw_only=True):
    kind: ClassVar[str] = "compare"

    race: bool = False
    """Then `episodes` is the length of the race, and a precision is for the pick's fresh episodes alone."""
    pick: bool = False
    """Each training run's best checkpoint is chosen on the first episodes, and scored on fresh ones."""
    pick_episodes: int | None = None
    """How many choose, if not as many as score."""

    @classmethod
    def between(
        cls,
        entrants: Entrants,
        race: bool,
        session: Session,
        pick: str | None = None,
        pick_episodes: int | None = None,
    ) -> Self:
        _check_choice(race, pick, pick_episodes)
        entrants.take_checkpoints("all" if pick or entrants.is_one_training_run() else None)
        fields = entrants.fields(session)
        settings, specs = entrants.settings, fields["specs"]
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
        if race:
            fields["episodes"] = settings.episodes or DEFAULT_EPISODES
        if pick and settings.precision:
            pick_episodes = pick_episodes or min(settings.total, DEFAULT_EPISODES)
        job = cls(**fields, race=race, pick=bool(pick), pick_episodes=pick_episodes)
        entrants.require_runnable(job.playing())
        return job

    def playing(self) -> list[int]:
        if self.race or self.pick or self.precision:
            return list(range(len(self.specs)))
        return super().playing()

    def wanted(self, run: RunFolder) -> list[list[range]]:
        origins = self.training_origins() if self.pick else []
        wanted: Wanted = {}
        for places in places_by_environment(self.specs).values():
            if self.race:
                wanted |= self._wanted_in_race(run, places)
            elif self.pick:
                wanted |= self._wanted_to_pick(run, _training_runs(places, origins), origins)
            else:
                episodes = self._shared_episodes(run, places)
                wanted |= {place: [episodes] for place in places}
        return [wanted[place] for place in range(len(self.specs))]

    def plan(self) -> Plan:
        if not (self.race or self.pick):
            return super().plan()
        plan = PairedJob.plan(msgspec.structs.replace(self, precision=None))
        until = f" until its mean is known to within {number(self.precision)}" if self.precision else ""
        facts = dict(plan.facts)
        if self.race:
            facts["Episodes"] = f"up to {facts['Episodes']}"
            facts["Race"] = f"policies that fall behind stop early, then the pick plays fresh seeds{until}"
        else:
            episodes = facts["Episodes"].replace("for each policy", "fresh ones for each pick")
            facts["Episodes"] = f"up to {episodes}" if until else episodes
            facts["Pick"] = (
                f"each training run's best checkpoint on {count(len(self._choosing), 'episode')}, "
                f"which then plays fresh seeds{until}"
            )
        return Plan(list(facts.items()), plan.warnings)

    def drive(self, engine: Engine) -> None:
        copied = (len(self.specs) - len(self.playing())) * self.episodes
        engine.progress.expect(copied, already=copied)
        super().drive(engine)

    def result(self, run: RunFolder) -> ComparisonResult:
        wanted = self.wanted(run)
        origins = self.training_origins()
        environments = places_by_environment(self.specs)
        entrants = [_training_runs(each, origins) if self.pick else each for each in environments.values()]
        level = self._level([len(each) for each in entrants])
        contests = [self._contest(run, *each, wanted, origins, level) for each in environments.items()]
        return ComparisonResult(run.path, contests, self.seed, Activity.load(run.results), self.cautions)

    @property
    def _choosing(self) -> range:
        return range(self.pick_episodes or self.episodes)

    def _contest(
        self,
        run: RunFolder,
        env: str,
        places: Sequence[int],
        wanted: list[list[range]],
        origins: Origins,
        level: float,
    ) -> Contest:
        def result(place: int, part: range, precision: float | None = None) -> PolicyResult:
            return PolicyResult(self.specs[place], self.read(run, place, [part]), precision, origins[place])

        if self.pick:
            runs = _training_runs(places, origins)
            picks = [self._best_checkpoint(run, each, origins) for each in runs]
            fresh = self._shared_episodes(run, picks, HELD_OUT)
            candidates = [result(place, self._choosing) for each in runs if len(each) > 1 for place in each]
            scored = [result(place, fresh, self.precision) for place in picks]
            return Contest(env, scored, level, candidates=candidates)
        if not self.race:
            return Contest(env, [result(place, wanted[place][0], self.precision) for place in places], level)
        shared = [result(place, wanted[place][0]) for place in places]
        afresh = (result(place, part, self.precision) for place in places for part in wanted[place][1:])
        return Contest(env, shared, level, Raced(self._race(run, places), self.episodes, next(afresh, None)))

    def _level(self, entrants: Sequence[int]) -> float:
        """From how many take part on each environment."""
        pairs = sum(math.comb(each, 2) for each in entrants)
        return race_level(pairs, self.episodes) if self.race else corrected_level(pairs)

    def _race(self, run: RunFolder, places: Sequence[int]) -> Race:
        played = [self.first_episodes(run, place, self.episodes) for place in places]
        scores = [self.score.oriented(rows.values) for rows in played]
        counters = [rows.counted_in_first for rows in played]
        level = self._level([len(each) for each in places_by_environment(self.specs).values()])
        return run_race(scores, self.episodes, level, self.score.is_metric, counters)

    def _wanted_in_race(self, run: RunFolder, places: Sequence[int]) -> Wanted:
        race = self._race(run, places)
        wanted = {place: [range(race.episodes_of(n))] for n, place in enumerate(places)}
        if race.over:
            pick = places[race.running[0]]
            wanted[pick].append(self._shared_episodes(run, [pick], HELD_OUT))
        return wanted

    def _wanted_to_pick(self, run: RunFolder, runs: Sequence[list[int]], origins: Origins) -> Wanted:
        wanted = {place: [self._choosing] if len(each) > 1 else [] for each in runs for place in each}
        if all(self.is_stored(run, place, part) for place, parts in wanted.items() for part in parts):
            picks = [self._best_checkpoint(run, each, origins) for each in runs]
            fresh = self._shared_episodes(run, picks, HELD_OUT)
            for place in picks:
                wanted[place].append(fresh)
        return wanted

    def _best_checkpoint(self, run: RunFolder, places: Sequence[int], origins: Origins) -> int:
        """One with unscored episodes, and so a biased mean, comes last. Ties go to the later."""

        def merit(place: int) -> tuple[bool, float, int]:
            scores = self.score.oriented(self.read(run, place, [self._choosing]).values)
            origin = origins[place]
            return not np.isnan(scores).any(), mean_return(scores), (origin and origin.steps) or 0

        return max(places, key=merit) if len(places) > 1 else places[0]

    def _shared_episodes(self, run: RunFolder, places: Sequence[int], first: int = 0) -> range:
        """With a precision, all go on until each has reached it, so that every episode has its pair."""
        if not self.precision:
            return range(first, first + self.episodes)
        most = DEFAULT_MOST_FOR_PRECISION if self.race else self.episodes
        return self.until_precise(run, places, most, first)


def _check_choice(race: bool, pick: str | None, pick_episodes: int | None) -> None:
    if pick not in (None, "best"):
        raise BadInput(f"--pick must be best, not {pick!r}. To take each run's last model, leave it out.")
    if pick and race:
        raise BadInput("--race finds one policy, and --pick one for each training run. Give one of them.")
    if pick_episodes is not None and not pick:
        raise BadInput("--pick-episodes goes with --pick best.")
    if pick_episodes is not None and not 1 <= pick_episodes <= HELD_OUT:
        raise BadInput(f"--pick-episodes must be from 1 to {HELD_OUT:,}, not {pick_episodes:,}.")


def _training_runs(places: Sequence[int], origins: Origins) -> list[list[int]]:
    """A policy that is no saved file stands alone."""
    return list(grouped(places, lambda place: getattr(origins[place], "run", place)).values())
