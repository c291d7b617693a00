"""The policies and finished runs that play the same episodes. A run's rows are copied, not played again."""

import dataclasses
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from farm.errors import BadInput
from farm.files import expand_home
from farm.inputs.digests import require_unchanged
from farm.jobs.episodes.job import EpisodeJob, task_name
from farm.jobs.episodes.plan import places_by_environment
from farm.jobs.job import load_job
from farm.jobs.session import Session
from farm.policies.checkpoints import find_policies
from farm.policies.names import Label, distinct_names
from farm.policies.sources import names_a_file
from farm.rollout.settings import Settings
from farm.rollout.spec import RolloutSpec
from farm.store.folder import RunFolder, is_run_folder
from farm.store.results import Activity
from farm.work import FileRef

_FLAGS_FOR_RUNS = ("episodes", "seed", "precision", "failed_return", "imports", "ship")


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
    cautions: list[str]

    @classmethod
    def read(cls, path: Path) -> "FinishedRun":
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
            if any(len(parts) > 1 for parts in wanted):
                raise BadInput(
                    f"{path} is a race, which gave its policies more episodes the better they scored. Give "
                    "the policies themselves."
                )
            sources = [
                Source(str(path.absolute()), run.manifest.created, task_name(index), len(part))
                for index, (part,) in enumerate(wanted)
            ]
            specs = [spec.located(run) for spec in job.specs]
            kept, cautions = list(map(run.locate, job.kept)), Activity.load(run.results).cautions
            return cls(path, Path(run.manifest.folder), job, specs, sources, kept, cautions)


def copy_rows(source: Source, into: RunFolder, task: str) -> None:
    if not into.results.missing(task, 0, source.episodes):
        return
    with RunFolder.open(Path(source.run)) as run:
        if run.manifest.created != source.created:
            raise BadInput(f"{source.run} now holds another run. Start a new comparison.")
        for rows in run.results.batches(source.task, 0, source.episodes):
            failures = run.results.failures(source.task, rows.start, rows.stop)
            into.results.add(task, replace(rows, failures=failures), f"copied from {source.run}")
    into.results.commit()


class Entrants:
    """The policies of finished runs come first, in the order given."""

    def __init__(self, arguments: Sequence[str], settings: Settings, seed_is_given: bool) -> None:
        folders = {text: path for text in arguments if is_run_folder(path := expand_home(text))}
        self._policies = [text for text in arguments if text not in folders]
        self._runs = [FinishedRun.read(path) for path in folders.values()]
        self.sources = [source for run in self._runs for source in run.sources]
        self.kept = [file for run in self._runs for file in run.kept]
        self.shipped = {path: file for run in self._runs for path, file in run.job.shipped.items()}
        self.settings = self._as_in_runs(settings, seed_is_given) if self._runs else self._widened(settings)

    def specs(self, session: Session) -> list[RolloutSpec]:
        new = session.planner.plan(self._policies, self.settings) if self._policies or not self._runs else []
        labels = [
            Label((*run.path.resolve().parts, spec.name), 1) for run in self._runs for spec in run.specs
        ]
        names = distinct_names([*labels, *(Label((spec.name,), 1) for spec in new)])
        old = [spec for run in self._runs for spec in run.specs]
        return [spec.renamed(name) for spec, name in zip([*old, *new], names, strict=True)]

    def cautions(self, specs: Sequence[RolloutSpec]) -> list[str]:
        cautions = [f"{run.path}: {text}" for run in self._runs for text in run.cautions]
        most, used = (
            max((source.episodes for source in self.sources), default=0),
            self.settings.episodes,
        )
        if used and used < most:
            cautions.append(
                f"Only the first {used:,} episodes of each policy are compared, though some have {most:,}. "
                f"--episodes {most} uses those too, and runs any that others lack."
            )
        for env, places in places_by_environment(specs).items() if self._runs else ():
            if changed := _what_differs([specs[place] for place in places]):
                cautions.append(
                    f"{env} was not the same in all of these runs ({changed}), so a gap may come from the "
                    "environment. To be sure, compare the policies themselves."
                )
        return cautions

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

    def _widened(self, settings: Settings) -> Settings:
        """A training run's folder stands for its final model, but alone it stands for all its checkpoints."""
        alone = len(self._policies) == 1 and names_a_file(self._policies[0]) and not settings.checkpoints
        if alone and len(find_policies(self._policies, None, "none")) == 1:
            return dataclasses.replace(settings, checkpoints="all")
        return settings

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
        fewest = None if settings.precision else min(source.episodes for source in self.sources)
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
