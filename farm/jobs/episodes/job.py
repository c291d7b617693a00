"""What every job that plays the episodes of some policies does: ask for them, resume, read and export."""

import itertools
import math
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from farm.envs.outcomes import metric_column
from farm.errors import BadInput, RunStopped, did_you_mean
from farm.helper import Helper
from farm.inputs.digests import require_unchanged
from farm.inputs.experiments import Origin
from farm.inputs.user_code import shipped_files
from farm.jobs.engine import Engine
from farm.jobs.episodes import report  # noqa: F401
from farm.jobs.episodes.checkpoints import origins_of
from farm.jobs.episodes.plan import describe_plan
from farm.jobs.episodes.result import EvaluationResult, PolicyResult, training_facts
from farm.jobs.episodes.rows import Episodes, export_episodes, read_episodes
from farm.jobs.episodes.score import Score, missing_key
from farm.jobs.job import Export, Job, Plan, Replanned, Result, roots_of
from farm.jobs.verification.resume import check_before_adding
from farm.jobs.verification.rows import Played
from farm.jobs.verification.run import Verification, require_same_inputs
from farm.rollout.provenance import Provenance
from farm.rollout.settings import Settings
from farm.rollout.spec import RolloutSpec
from farm.seeds import MOST_EPISODES
from farm.stats.precision import next_look
from farm.stats.repeats import Counted
from farm.store.folder import RunFolder
from farm.store.results import Activity
from farm.work import FileRef, Placement, Rows, Task

_HOPELESS_FAILURES = 50
_HOPELESS_UNSCORED = 200


class EpisodeJob(Job, frozen=True, kw_only=True):
    preload: ClassVar[tuple[str, ...]] = ("farm.rollout.runner",)
    size: ClassVar[str | None] = "episodes"

    specs: list[RolloutSpec]
    episodes: int
    """For each spec. With a precision, the most."""
    seed: int
    precision: float | None = None
    failed_return: float | None = None
    score: Score = Score()
    labels: dict[str, str] = {}
    """By policy, the name that `--label` gave it or its method."""
    shipped: dict[str, FileRef] = {}
    kept: list[FileRef] = []

    @staticmethod
    def fields_from(settings: Settings) -> dict[str, Any]:
        """Those that follow from the options alone."""
        return {
            "episodes": settings.total,
            "seed": settings.seed,
            "precision": settings.precision,
            "failed_return": settings.failed_return,
            "score": Score.of(settings),
            "shipped": shipped_files(settings.ship),
        }

    def training_origins(self) -> list[Origin | None]:
        """Each spec's method, training run, training seed and steps."""
        return origins_of(self.specs, self.labels, self.kept)

    def policy_facts(self) -> dict[str, dict[str, Any]]:
        placed = zip(self.specs, self.training_origins(), strict=True)
        return {spec.name: training_facts(origin) for spec, origin in placed}

    def wanted(self, run: RunFolder) -> list[list[range]]:
        """The episodes that each spec should have, as far as the stored rows decide it.

        The job is finished when all of these are stored. Results and the export hold no others.
        """
        if not self.precision:
            return [[range(self.episodes)] for _ in self.specs]
        return [[self.until_precise(run, [index], self.episodes)] for index in range(len(self.specs))]

    def until_precise(self, run: RunFolder, places: Sequence[int], most: int, first: int = 0) -> range:
        """The episodes from `first` that these specs need, if all go on until each has the precision."""
        assert self.precision
        episodes = range(first, first)
        scores = np.zeros((len(places), 0))
        counters: list[Counted] = []
        while total := next_look(scores, self.precision, most, self.score.is_metric, counters):
            episodes = range(first, first + total)
            if not all(self.is_stored(run, place, episodes) for place in places):
                break
            played = [self.read(run, place, [episodes]) for place in places]
            scores = np.array([rows.values for rows in played])
            counters = [rows.counted_in_first for rows in played]
        return episodes

    def read(self, run: RunFolder, index: int, wanted: Sequence[range]) -> Episodes:
        """The stored ones among these episodes of a spec."""
        return read_episodes(
            run, task_name(index), self.specs[index], wanted, self.seed, self.failed_return, self.score
        )

    def is_stored(self, run: RunFolder, index: int, episodes: range) -> bool:
        return not run.results.missing(task_name(index), episodes.start, episodes.stop)

    def playing(self) -> list[int]:
        """The specs that may have episodes to run. No other needs its files."""
        return list(range(len(self.specs)))

    def may_fail(self, index: int) -> bool:
        """Whether this spec's failures are a finding, and no sign that the run is hopeless."""
        return False

    def unrolled(self) -> "EpisodeJob":
        """The job whose specs are those that play. A sweep stores fewer than it plays."""
        return self

    def origins(self) -> list[tuple[str, int | None]]:
        """For each spec, the name of its policy, and its cell if it is a sweep's."""
        return [(spec.name, None) for spec in self.specs]

    def places(self, policy: str | None, cell: int | None) -> list[int]:
        """The specs that `--policy` and `--cell` name. None stands for any."""
        origins = self.origins()
        names = list(dict.fromkeys(name for name, _ in origins))
        if policy not in (None, *names):
            hint = did_you_mean(str(policy), names)
            raise BadInput(
                f"The run has no policy {policy!r}.{hint} Name one with --policy, such as --policy "
                + shlex.quote(names[0])
            )
        last = origins[-1][1]
        if cell is not None and last is None:
            raise BadInput("--cell is for a sweep, and this run is not one. Drop it.")
        if cell is not None and not 0 <= cell <= (last or 0):
            raise BadInput(
                f"The sweep has no cell {cell}. Its cells go up to {last}, and 0 is the unchanged one."
            )
        return [
            index
            for index, origin in enumerate(origins)
            if policy in (None, origin[0]) and cell in (None, origin[1])
        ]

    def plan(self) -> Plan:
        plan = describe_plan(self.specs, self.episodes, self.seed, self.precision)
        scored = [] if self.score == Score() else [("Scored by", self.score.describe())]
        return Plan([*plan.facts, *scored], plan.warnings)

    def for_workers(self, run: RunFolder) -> dict[int, RolloutSpec]:
        """The specs that are `playing`, each with its place in the run, so that workers foresee the end."""
        counts = [sum(map(len, ranges)) for ranges in self.wanted(run)]
        before = [0, *itertools.accumulate(counts)]
        return {
            index: msgspec.structs.replace(
                self.specs[index].located(run), progress=(before[index], before[-1])
            )
            for index in self.playing()
        }

    def tasks(self, engine: Engine) -> dict[int, Task]:
        """For each spec that is `playing`."""
        specs = self.for_workers(engine.run)
        return {
            index: spec.task(task_name(index), self.seed, spec.files(engine.helper), self.shipped)
            for index, spec in specs.items()
        }

    def placements(self, device: str) -> list[Placement]:
        return [spec.placement(device) for spec in self.specs]

    def drive(self, engine: Engine) -> None:
        verification = Verification(
            engine, self.seed, self._to_verify(engine.run, engine.helper, self.playing())
        )
        try:
            self._play(engine, verification)
        except BaseException:
            verification.abandon()
            raise
        if amendment := verification.finish():
            raise Replanned(self.amended(amendment.change))

    def amended(self, change: Callable[[RolloutSpec], RolloutSpec]) -> Job:
        """The job to store and go on with, after verification has called for a change."""
        specs = list(self.specs)
        for index in self.playing():
            specs[index] = change(specs[index])
        return msgspec.structs.replace(self, specs=specs)

    def _play(self, engine: Engine, verification: Verification) -> None:
        tasks = self.tasks(engine)
        if seen := verification.shipped():
            tasks = {index: replace(task, shipped={**seen, **task.shipped}) for index, task in tasks.items()}
        engine.helper.close()
        engine.progress.noun = "episode"
        watch = _Watch(self, engine, tasks, verification)
        asked: dict[tuple[str, int], int] = {}
        while requests := list(self._new_requests(engine.run, tasks, asked)):
            for task, start, stop in requests:
                engine.request(task, start, stop)
            engine.wait(watch)
            watch.require_score()

    def result(self, run: RunFolder) -> Result:
        return self.evaluated(run)

    def evaluated(self, run: RunFolder) -> EvaluationResult:
        origins = self.training_origins()
        results = [
            PolicyResult(self.specs[index], self.read(run, index, wanted), self.precision, origins[index])
            for index, wanted in enumerate(self.wanted(run))
        ]
        return EvaluationResult(run.path, results, self.seed, Activity.load(run.results))

    def export(self, run: RunFolder) -> Export:
        wanted = self.wanted(run)
        return export_episodes(self.specs, wanted, lambda index, part: self.read(run, index, [part]))

    def resized(self, total: int) -> Self:
        if total > MOST_EPISODES:
            raise BadInput(f"A run holds at most {MOST_EPISODES:,} episodes of a policy, not {total:,}.")
        return super().resized(total)

    def verify(self, run: RunFolder, helper: Helper) -> None:
        specs = [self.specs[index].located(run) for index in self.playing()]
        require_unchanged(file for each in specs for file in (*each.inputs(), *each.code.values()))
        require_unchanged(self.shipped.values())
        for spec in specs:
            spec.files(helper)
        require_same_inputs(run)
        self.unrolled().check_stored_rows(run, helper)

    def check_stored_rows(self, run: RunFolder, helper: Helper) -> None:
        """Plays a few rows again, of the policies that are to get more."""
        wanted = self.wanted(run)
        growing = [
            index
            for index in self.playing()
            if not all(self.is_stored(run, index, part) for part in wanted[index])
        ]
        check_before_adding(run, self.seed, self._to_verify(run, helper, growing))

    def kept_files(self) -> list[FileRef]:
        return self.kept

    def import_roots(self) -> list[Path]:
        return roots_of({path: file for spec in self.specs for path, file in spec.code.items()})

    def _to_verify(self, run: RunFolder, helper: Helper, indices: Sequence[int]) -> list[Played]:
        specs = {index: self.specs[index].located(run) for index in indices}
        return [Played(task_name(index), spec, partial(spec.files, helper)) for index, spec in specs.items()]

    def _new_requests(
        self, run: RunFolder, tasks: dict[int, Task], asked: dict[tuple[str, int], int]
    ) -> Iterator[tuple[Task, int, int]]:
        """What `wanted` has added since it was last asked, rounded up to whole groups."""
        wanted = self.wanted(run)
        for index, task in tasks.items():
            for episodes in wanted[index]:
                start = asked.get((task.name, episodes.start), episodes.start // task.grain * task.grain)
                stop = math.ceil(episodes.stop / task.grain) * task.grain
                if start < stop:
                    asked[task.name, episodes.start] = stop
                    yield task, start, stop


def task_name(index: int) -> str:
    return f"policy/{index}"


class _Watch:
    """Counts steps, and stops a run in which only failures arrive, or only episodes with no score."""

    def __init__(
        self, job: EpisodeJob, engine: Engine, tasks: dict[int, Task], verification: Verification
    ) -> None:
        self._engine = engine
        self._verification = verification
        self._names = {task.name: job.specs[index].name for index, task in tasks.items()}
        self._may_fail = {task.name for index, task in tasks.items() if job.may_fail(index)}
        results = engine.run.results
        failed_before = sum(count for _, _, count, _ in results.failure_counts())
        went_well = sum(results.units_by_host().values()) > failed_before
        self._hopeful = went_well or job.failed_return is not None or job.score.failed is not None
        self._failed = 0
        self._job = job
        self._has_score = not job.score.is_metric or went_well
        self._unscored = 0
        specs = {task.name: job.specs[index] for index, task in tasks.items()}
        self._compiling = {name: spec.env.id for name, spec in specs.items() if spec.backend.starts_late}
        self._announced: set[str] = set()

    def require_score(self) -> None:
        if self._unscored and not self._has_score:
            raise BadInput(missing_key("--score", self._job.score.key, self._job.specs[0]))

    def _announce_compilation(self, task: Task, rows: Rows) -> None:
        """Once for each environment, as soon as a worker has tried."""
        env = self._compiling.get(task.name)
        if not env or env in self._announced:
            return
        provenance = Provenance.read(rows.computed_by)
        if provenance.compiled_share:
            self._engine.say(f"{env} is now compiled.")
        elif provenance.obstacle:
            self._engine.say(f"{env} stays in Python: {provenance.obstacle}.")
        else:
            return
        self._announced.add(env)

    def __call__(self, task: Task, rows: Rows) -> None:
        self._engine.progress.steps += int(np.sum(rows.columns.get("length", 0)))
        self._verification.note_inputs()
        self._announce_compilation(task, rows)
        if task.name not in self._may_fail:
            self._failed += len(rows.failures)
        self._has_score |= metric_column(self._job.score.key) in rows.columns
        self._unscored += rows.stop - rows.start - len(rows.failures)
        if self._unscored >= _HOPELESS_UNSCORED:
            self.require_score()
        self._hopeful |= len(rows.failures) < rows.stop - rows.start
        if self._failed >= _HOPELESS_FAILURES and not self._hopeful:
            # The cause may lie outside the run, such as a missing file, so a resume tries these again.
            for name in self._names:
                self._engine.run.results.discard(name)
            raise RunStopped(
                f"Every episode so far has failed, so the run stops. Episode {min(rows.failures)} of "
                f"{self._names[task.name]}:\n{rows.failures[min(rows.failures)]}"
            )
