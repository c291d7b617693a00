"""Finished runs as entrants. Their rows are copied, so the comparison does not need them afterwards."""

from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from farm.errors import BadInput
from farm.jobs.episodes.job import EpisodeJob, task_name
from farm.jobs.job import load_job
from farm.rollout.spec import RolloutSpec
from farm.store.activity import Activity
from farm.store.folder import RunFolder
from farm.work import FileRef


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
