"""The policies and finished runs that play the same episodes. A run's rows are copied, not played again."""

import dataclasses
import os
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from farm.errors import BadInput
from farm.files import expand_home
from farm.inputs.digests import require_unchanged
from farm.jobs.engine import Engine
from farm.jobs.episodes.checkpoints import labelled
from farm.jobs.episodes.job import EpisodeJob, task_name
from farm.jobs.episodes.plan import places_by_environment
from farm.jobs.episodes.rows import Episodes
from farm.jobs.episodes.score import Score
from farm.jobs.job import Plan, load_job
from farm.jobs.session import Session
from farm.policies.checkpoints import find_policies
from farm.policies.names import Label, distinct_names
from farm.policies.sources import Policy, names_a_file
from farm.rollout.settings import Settings
from farm.rollout.spec import RolloutSpec
from farm.store.folder import RunFolder, is_run_folder
from farm.store.results import Activity
from farm.work import FileRef

_FLAGS_FOR_RUNS = (
    "episodes",
    "seed",
    "precision",
    "failed_return",
    "imports",
    "ship",
    "score",
    "minimize",
    "failed_score",
    "labels",
    "verify",
)


class Source(msgspec.Struct, frozen=True):
    run: str
    created: str
    """Tells the run from a later one in the same folder."""
    task: str
    episodes: int


@dataclass(frozen=True)
class FinishedRun:
    path: Path
    began_in: Path
    job: EpisodeJob
    specs: list[RolloutSpec]
    sources: list[Source]
    kept: list[FileRef]
    warnings: list[str]

    @classmethod
    def read(cls, path: Path, score: Score) -> "FinishedRun":
        with RunFolder.open(path) as run:
            job = load_job(run)
            if not isinstance(job, EpisodeJob) or job.kind not in ("eval", "compare"):
                raise BadInput(
                    f"{path} was made by `farm {job.kind}`. Give runs of `farm eval`, or policies."
                )
            wanted = job.wanted(run)
            if not all(
                job.is_stored(run, index, part) for index, parts in enumerate(wanted) for part in parts
            ):
                raise BadInput(f"{path} is not finished. Finish it first with `farm resume`.")
            if any(part.start for parts in wanted for part in parts):
                raise BadInput(
                    f"{path} is a race or a pick, which gave its policies more episodes the better they "
                    "scored. Give the policies themselves."
                )
            for index, spec in enumerate(job.specs):
                if score.is_metric and score.key not in job.read(run, index, wanted[index]).metrics:
                    raise BadInput(
                        f"{path} did not record {score.key} for {spec.name}. Evaluate it again with --metric "
                        f"{score.key}, or give the policy itself."
                    )
            sources = [
                Source(str(path.absolute()), run.manifest.created, task_name(index), len(part))
                for index, (part,) in enumerate(wanted)
            ]
            specs = [spec.located(run) for spec in job.specs]
            kept = list(map(run.locate, job.kept))
            warnings = Activity.load(run.results).cautions
            return cls(path, Path(run.manifest.folder), job, specs, sources, kept, warnings)


class PairedJob(EpisodeJob, frozen=True, kw_only=True):
    """A job whose policies play the same episodes, or have played them in finished runs."""

    sources: list[Source] = []
    """Where the rows are of the specs that come from finished runs, which are the first."""
    cautions: list[str] = []

    def playing(self) -> list[int]:
        copied = {index for index, source in enumerate(self.sources) if source.episodes >= self.episodes}
        return [index for index in super().playing() if index not in copied]

    def plan(self) -> Plan:
        plan = super().plan()
        runs = ", ".join(dict.fromkeys(source.run for source in self.sources))
        copied = [("Rows from", runs)] if runs else []
        return Plan([*plan.facts, *copied], [*self.cautions, *plan.warnings])

    def drive(self, engine: Engine) -> None:
        _copy_rows(self.sources, engine.run)
        if self.sources:
            self.check_stored_rows(engine.run, engine.helper)
        super().drive(engine)

    def first_episodes(self, run: RunFolder, place: int, most: int) -> Episodes:
        """Up to the first episode that is not stored."""
        gaps = run.results.missing(task_name(place), 0, most)
        return self.read(run, place, [range(gaps[0][0] if gaps else most)])


def _copy_rows(sources: Sequence[Source], into: RunFolder) -> None:
    """Each run is opened once, since a tournament has thousands of sources in one."""
    lacking: dict[str, dict[str, Source]] = {}
    for index, source in enumerate(sources):
        if into.results.missing(task_name(index), 0, source.episodes):
            lacking.setdefault(source.run, {})[task_name(index)] = source
    for path, tasks in lacking.items():
        with RunFolder.open(Path(path)) as run:
            for task, source in tasks.items():
                if run.manifest.created != source.created:
                    raise BadInput(f"{path} now holds another run. Start a new one.")
                for rows in run.results.batches(source.task, 0, source.episodes):
                    failures = run.results.failures(source.task, rows.start, rows.stop)
                    into.results.add(task, replace(rows, failures=failures), f"copied from {path}")
        into.results.commit()


class Entrants:
    """The policies of finished runs come first, in the order given."""

    def __init__(self, arguments: Sequence[Policy], settings: Settings, seed_is_given: bool) -> None:
        arguments = arguments or [path for _, path in settings.labels]
        folders = [expand_home(each) for each in arguments if isinstance(each, str) and self.is_run(each)]
        self._policies = [each for each in arguments if not self.is_run(each)]
        self._runs = [FinishedRun.read(path, Score.of(settings)) for path in dict.fromkeys(folders)]
        self._sources = [source for run in self._runs for source in run.sources]
        self.settings = self._as_in_runs(settings, seed_is_given) if self._runs else settings

    @staticmethod
    def is_run(argument: Policy) -> bool:
        return isinstance(argument, str) and is_run_folder(expand_home(argument))

    def is_one_training_run(self) -> bool:
        if self._runs or len(self._policies) != 1 or self.settings.checkpoints:
            return False
        (path,) = self._policies
        if not (isinstance(path, str) and names_a_file(path)):
            return False
        return len(find_policies([path], None, "none", self.settings.loader)) == 1

    def take_checkpoints(self, which: str | None) -> None:
        """Which models of a folder to take, unless `--checkpoints` says otherwise."""
        paths = [expand_home(each) for each in self._policies if isinstance(each, str)]
        if any(map(os.path.isdir, paths)) and not self.settings.checkpoints:
            self.settings = dataclasses.replace(self.settings, checkpoints=which)

    def take_environment(self) -> None:
        """That of the first finished run, unless another is given."""
        settings = self.settings
        if not self._runs or settings.env:
            return
        spec = self._runs[0].specs[0]
        self.settings = dataclasses.replace(
            settings,
            env=spec.env.id,
            factory=spec.env.factory,
            env_args={**spec.env.arguments, **settings.env_args},
            imports=[*settings.imports, *spec.env.imports],
            max_steps=settings.max_steps
            or (None if spec.max_steps == spec.info.time_limit else spec.max_steps),
            seed_globals=settings.seed_globals or spec.env.seed_globals,
            fresh_envs=settings.fresh_envs or spec.env.fresh,
        )

    def fields(self, session: Session) -> dict[str, Any]:
        """Those of a `PairedJob`."""
        specs, labels = labelled(
            self._specs(session), self.settings.labels, [Path(s.run) for s in self._sources]
        )
        shared = PairedJob.fields_from(self.settings)
        shipped = {path: file for run in self._runs for path, file in run.job.shipped.items()}
        return shared | {
            "specs": specs,
            "labels": self._labels_in_runs(specs) | labels,
            "shipped": shipped | shared["shipped"],
            "kept": [file for run in self._runs for file in run.kept],
            "sources": self._sources,
            "cautions": self._warnings(specs),
        }

    def _labels_in_runs(self, specs: Sequence[RolloutSpec]) -> dict[str, str]:
        given = [run.job.labels.get(spec.name) for run in self._runs for spec in run.specs]
        return {spec.name: label for spec, label in zip(specs, given, strict=False) if label}

    def _specs(self, session: Session) -> list[RolloutSpec]:
        new = session.planner.plan(self._policies, self.settings) if self._policies or not self._runs else []
        labels = [
            Label((*run.path.resolve().parts, spec.name), 1) for run in self._runs for spec in run.specs
        ]
        names = distinct_names([*labels, *(Label((spec.name,), 1) for spec in new)])
        old = [spec for run in self._runs for spec in run.specs]
        return [spec.renamed(name) for spec, name in zip([*old, *new], names, strict=True)]

    def _warnings(self, specs: Sequence[RolloutSpec]) -> list[str]:
        warnings = [f"{run.path}: {text}" for run in self._runs for text in run.warnings]
        most = max((source.episodes for source in self._sources), default=0)
        used = self.settings.episodes
        if used and used < most:
            warnings.append(
                f"Only the first {used:,} episodes of each policy are compared, though some have {most:,}. "
                f"--episodes {most} uses those too, and runs any that others lack."
            )
        for env, places in places_by_environment(specs).items() if self._runs else ():
            if changed := _what_differs([specs[place] for place in places]):
                warnings.append(
                    f"{env} was not the same in all of these runs ({changed}), so a gap may come from the "
                    "environment. To be sure, compare the policies themselves."
                )
        return warnings

    def require_runnable(self, places: Collection[int]) -> None:
        """More episodes of a finished run must come from the files that made its rows."""
        owners = [(run, spec) for run in self._runs for spec in run.specs]
        for run, spec in (owner for place, owner in enumerate(owners) if place in places):
            if spec.code and run.began_in != Path.cwd():
                raise BadInput(
                    f"This needs more episodes of {run.path}, whose code is found from {run.began_in}. "
                    "Run the command there."
                )
            require_unchanged([*spec.inputs(), *spec.code.values(), *run.job.shipped.values()])
            sys.path += [str(root) for root in run.job.import_roots() if str(root) not in sys.path]

    def _as_in_runs(self, settings: Settings, seed_is_given: bool) -> Settings:
        unset = Settings(**{name: getattr(settings, name) for name in _FLAGS_FOR_RUNS})
        if not self._policies and _plain(settings) != _plain(unset):
            raise BadInput(
                "Finished runs are compared as they were run, so flags such as --env and --stochastic cannot "
                "apply. Drop them, or give the policies themselves."
            )
        seeds = {run.job.seed: str(run.path) for run in self._runs}
        seeds |= {settings.seed: "--seed"} if seed_is_given and settings.seed not in seeds else {}
        if len(seeds) > 1:
            given = ", ".join(f"{who} has {seed}" for seed, who in seeds.items())
            raise BadInput(
                f"Policies are compared on the same episodes, but the seeds differ ({given}). Evaluate them "
                "with one --seed, or give the policies themselves."
            )
        scores = {run.job.failed_return for run in self._runs}
        if settings.failed_return is None and len(scores) > 1:
            raise BadInput("These runs score failed episodes differently. Give one --failed-return for all.")
        fewest = None if settings.precision else min(source.episodes for source in self._sources)
        return dataclasses.replace(
            settings,
            seed=next(iter(seeds)),
            episodes=settings.episodes or fewest,
            failed_return=scores.pop() if settings.failed_return is None else settings.failed_return,
        )


def _plain(settings: Settings) -> dict[str, object]:
    """Without the difference between one kind of empty sequence and another."""
    return {name: value for name, value in vars(settings).items() if value not in ([], ())}


def _what_differs(specs: Sequence[RolloutSpec]) -> str:
    seen: dict[str, set[str]] = {}
    for spec in specs:
        parts = {f"the version of {name}": version for name, version in spec.info.versions.items()}
        parts |= {path: file.sha256 for path, file in spec.info.code.items()}
        parts["the function that makes it"] = spec.env.factory.sha256 if spec.env.factory else ""
        for name, value in parts.items():
            seen.setdefault(name, set()).add(value)
    changed = [name for name, values in seen.items() if len(values) > 1]
    return changed[0] + " changed" if changed else ""
