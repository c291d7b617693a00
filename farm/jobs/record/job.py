"""`farm record`: the steps go into a run of their own as they arrive, and from there into the dataset."""

import dataclasses
import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from farm.cache import Cache
from farm.envs.outcomes import FAILED, TERMINATED
from farm.errors import BadInput, import_extra
from farm.files import write_whole
from farm.helper import Helper
from farm.jobs.engine import Engine
from farm.jobs.episodes.job import EpisodeJob, task_name
from farm.jobs.episodes.plan import describe_env
from farm.jobs.export import save_csv
from farm.jobs.job import Export, Job, Plan
from farm.jobs.record import datasets, report  # noqa: F401
from farm.jobs.record.choice import ROW, Choice
from farm.jobs.record.datasets import Recorded
from farm.jobs.record.result import SAVED, Played, RecordingResult
from farm.jobs.record.runner import TRACE, VIDEO, VIDEO_RETURN
from farm.jobs.record.trace import Trace
from farm.report.numbers import count, listed
from farm.rollout.spec import RolloutSpec
from farm.seeds import seeds_of
from farm.spaces import Space
from farm.store.folder import RunFolder
from farm.store.results import Activity
from farm.work import FileRef, Rows, Task

MOST_VIDEOS = 10_000
_BYTES_IN_BATCH = 2**24
_BYTES_BESIDE_VALUES = 600
"""What a step takes in a worker's memory, as Python objects."""
_CACHE = Cache("recordings")


class Recording(EpisodeJob, frozen=True, kw_only=True):
    kind: ClassVar[str] = "record"
    preload: ClassVar[tuple[str, ...]] = ("farm.jobs.record.runner",)
    size: ClassVar[str | None] = None

    source: str
    """The run whose episodes these are."""
    policies: list[str]
    cells: list[str]
    """For each spec, as the dataset names them. A cell is empty unless the source is a sweep."""
    chosen: FileRef
    """The source's rows of the chosen episodes, in the dataset's order. The run keeps it."""
    passed_over: int = 0
    """The source's failed episodes, which have no steps to save."""
    to: str | None = None
    videos: str | None = None

    @classmethod
    def of(cls, source: Job, run: RunFolder, choice: Choice, to: Path | None, videos: Path | None) -> Self:
        """Refuses, before any work, what could not be saved."""
        if not isinstance(source, EpisodeJob):
            raise BadInput(f"{run.path} is a {source.kind} run. Give one of eval, compare or sweep.")
        if not (to or videos):
            raise BadInput("Say where to save the episodes, as in --to episodes.npz or --videos FOLDER.")
        job = source.unrolled()
        if any(spec.seats for spec in job.specs):
            raise BadInput(f"{run.path} holds games of several agents, whose steps cannot be recorded.")
        rows, passed_over = choice.of(job, run)
        if not len(rows):
            raise BadInput(f"{run.path} has no finished episode to record. `farm status` says how it stands.")
        places, rows["spec"] = np.unique(rows["spec"], return_inverse=True)
        specs = [job.specs[place].located(run) for place in places]
        origins = job.origins()
        if to:
            _check_dataset(to, specs, run)
        if videos:
            _check_videos(videos, len(rows))
        chosen = _CACHE.keep(rows.tobytes(), ".rows")
        return cls(
            specs=specs,
            episodes=len(rows),
            seed=job.seed,
            shipped=job.shipped,
            kept=[chosen, *map(run.locate, job.kept)],
            source=str(run.path.absolute()),
            policies=[origins[place][0] for place in places],
            cells=["" if origins[place][1] is None else str(origins[place][1]) for place in places],
            chosen=chosen,
            passed_over=passed_over,
            to=str(to.absolute()) if to else None,
            videos=str(videos.absolute()) if videos else None,
        )

    def places(self, policy: str | None, cell: int | None) -> list[int]:
        raise BadInput(f"This run is a recording. Give the one that it was made from: {self.source}")

    def plan(self) -> Plan:
        facts = [
            ("Episodes", f"{self.episodes:,} of {listed(self.policies)}, from {self.source}"),
            ("Environment", listed(map(describe_env, self.specs))),
            ("Saved as", " and ".join(filter(None, [self.to, self.videos]))),
        ]
        return Plan(facts)

    def drive(self, engine: Engine) -> None:
        run = engine.run
        self.verify(run, engine.helper)  # A new recording too needs the files that its source had.
        chosen = self._chosen(run)
        engine.progress.noun = "episode"
        by_spec = np.argsort(chosen["spec"], kind="stable")
        starts = np.searchsorted(chosen["spec"][by_spec], np.arange(1, len(self.specs)))
        files: dict[str, dict[str, FileRef]] = {}
        for index, rows in enumerate(np.split(by_spec, starts)):
            spec = self.specs[index].located(run)
            if self.policies[index] not in files:
                files[self.policies[index]] = spec.files(engine.helper)
            task = self._task(index, spec, files[self.policies[index]], int(chosen["length"][rows].max()))
            episodes = np.sort(chosen["episode"][rows])
            for start, stop in _spans(episodes, task.grain):
                is_chosen = np.zeros(stop - start, bool)
                is_chosen[episodes[slice(*np.searchsorted(episodes, [start, stop]))] - start] = True
                engine.request(task, start, stop, {"chosen": is_chosen})
        engine.helper.close()

        def count_steps(task: Task, rows: Rows) -> None:
            engine.progress.steps += int(np.sum(rows.columns.get("length", 0)))

        engine.wait(count_steps)
        engine.commit()
        self._save(engine)
        run.results.set_note(SAVED, b"1")

    def check_stored_rows(self, run: RunFolder, helper: Helper) -> None:
        """Each episode is held against its row as it is recorded."""

    def result(self, run: RunFolder) -> RecordingResult:
        is_saved = bool(run.results.note(SAVED))
        return RecordingResult(self, run.path, self._played(run), is_saved, Activity.load(run.results))

    def export(self, run: RunFolder) -> Export:
        return datasets.as_table(self._recorded(run))

    def _task(self, index: int, spec: RolloutSpec, files: dict[str, FileRef], longest: int) -> Task:
        """A batch's steps are held in memory, so their size bounds it."""
        task = spec.task(task_name(index), self.seed, files, self.shipped)
        step_bytes = _BYTES_BESIDE_VALUES + _bytes_of(spec.info.observations)
        most = 1 if self.videos else max(1, _BYTES_IN_BATCH // (step_bytes * max(1, longest)))
        return dataclasses.replace(
            task,
            entry="farm.jobs.record.runner:RecordingRunner",
            payload=msgspec.msgpack.encode((spec, self.seed, bool(self.videos))),
            packages=(*task.packages, *["imageio_ffmpeg"] * bool(self.videos)),
            least_batch=min(task.least_batch, most),
            most_batch=most,
            canary=0,
            # Drawing shows no sign of life.
            stall_seconds=None if self.videos else task.stall_seconds,
        )

    def _chosen(self, run: RunFolder) -> np.ndarray:
        return np.fromfile(run.locate(self.chosen).path, ROW)

    def _played(self, run: RunFolder) -> Iterator[Played]:
        """Those of the chosen episodes that this run has stored, in order."""
        chosen = self._chosen(run)
        held: tuple[int, Rows] | None = None
        for index, episode, *stored in map(np.void.item, chosen):
            if not (held and held[0] == index and held[1].start <= episode < held[1].stop):
                batch = next(run.results.batches(task_name(index), episode, episode + 1), None)
                if batch is None:
                    continue
                held = index, batch
            row: dict[str, Any] = {
                name: column[episode - held[1].start] for name, column in held[1].columns.items()
            }
            again = [
                row.get(name, blank)
                for name, blank in (("return", math.nan), ("length", 0), ("status", FAILED))
            ]
            yield Played(
                policy=self.policies[index],
                cell=self.cells[index],
                episode=episode,
                seed=int(seeds_of(self.seed, np.array(episode))),
                stored=tuple(stored),
                again=(float(again[0]), int(again[1]), int(again[2])),
                trace=row.get(TRACE, b""),
                video=row.get(VIDEO, b""),
                video_return=float(row.get(VIDEO_RETURN, math.nan)),
            )

    def _recorded(self, run: RunFolder) -> Iterator[Recorded]:
        for each in self._played(run):
            if each.matches:
                terminated = each.stored[2] == TERMINATED
                yield Recorded(
                    each.policy, each.cell, each.episode, each.seed, terminated, Trace.decode(each.trace)
                )

    def _save(self, engine: Engine) -> None:
        run = engine.run
        if not any(each.matches for each in self._played(run)):
            return
        try:
            if self.to and not (run.results.note(SAVED) and Path(self.to).exists()):
                self._save_dataset(engine, Path(self.to))
            for each in self._played(run) if self.videos else ():
                if each.matches:
                    write_whole(Path(self.videos or "", self._video_name(each)), each.video)
        except OSError as error:
            raise BadInput(
                f"Cannot write {error.filename or self.to}: {error.strerror or error}. Fix that, and "
                f"`farm resume {run.path}` saves the episodes without playing them again."
            ) from error

    def _save_dataset(self, engine: Engine, path: Path) -> None:
        run = engine.run
        kind = datasets.format_of(path)
        if kind == "csv":
            save_csv(self.export(run), path, run)
        elif kind == "npz":
            datasets.save_npz(self._recorded(run), path)
        else:
            spec = self.specs[0].located(run)
            spaces, env_spec = engine.helper.call("farm.jobs.record.runner:describe_for_minari", spec)
            is_one_env = all(each.env == self.specs[0].env for each in self.specs)
            about = {
                "algorithm_name": listed(each.policy.algorithm or each.name for each in self.specs),
                "description": f"Episodes of {listed(self.policies)} on {spec.env.id}, recorded by farm.",
            }
            datasets.save_minari(self._recorded(run), path, spaces, env_spec if is_one_env else None, about)

    def _video_name(self, each: Played) -> str:
        parts = [f"cell-{each.cell}"] * bool(each.cell) + [f"episode-{each.episode}.mp4"]
        policies = list(dict.fromkeys(self.policies))
        if len(policies) > 1:
            # With its number, since two names may differ only in what a file name cannot hold.
            plain = re.sub(r"[^\w.-]+", "_", each.policy)[-80:]
            parts.insert(0, f"{policies.index(each.policy) + 1}-{plain}")
        return "-".join(parts)


def _spans(episodes: np.ndarray, grain: int) -> Iterator[tuple[int, int]]:
    """The ranges of whole groups that hold these episodes, which are in order."""
    groups = np.unique(episodes // grain)
    for neighbours in np.split(groups, np.flatnonzero(np.diff(groups) > 1) + 1):
        yield int(neighbours[0]) * grain, (int(neighbours[-1]) + 1) * grain


def _bytes_of(space: Space) -> int:
    own = math.prod(space.shape) * np.dtype(space.dtype or "f8").itemsize
    return own + sum(_BYTES_BESIDE_VALUES // 4 + _bytes_of(part) for part in space.parts.values())


def _values_of(space: Space) -> int:
    return sum(map(_values_of, space.parts.values())) or math.prod(space.shape)


def _check_dataset(path: Path, specs: Sequence[RolloutSpec], run: RunFolder) -> None:
    kind = datasets.format_of(path)
    if len({(str(spec.info.observations), str(spec.info.actions)) for spec in specs}) > 1:
        raise BadInput("These policies have different observations or actions. Record one, with --policy.")
    if kind == "csv" and (values := _values_of(specs[0].info.observations)) > datasets.MOST_CSV_VALUES:
        raise BadInput(
            f"An observation has {count(values, 'value')}, and a CSV file takes at most "
            f"{datasets.MOST_CSV_VALUES:,}. Record to .npz or Minari."
        )
    if kind == "minari":
        datasets.require_minari()
    if run.owns(path) or path.is_dir() or (kind == "minari" and path.exists()):
        raise BadInput(f"{path} is there already, and is not overwritten. Give --to another name.")
    _require_writable(path.parent, "--to")


def _check_videos(folder: Path, episodes: int) -> None:
    import_extra("imageio_ffmpeg", "video")
    if episodes > MOST_VIDEOS:
        raise BadInput(f"--videos makes at most {MOST_VIDEOS:,}, not {episodes:,}. Choose some with --worst.")
    _require_writable(folder, "--videos")


def _require_writable(folder: Path, flag: str) -> None:
    nearest = next(each for each in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise BadInput(f"Cannot write in {nearest}. Give {flag} another place.")
