"""One episode again, in this process."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farm.cluster.host.devices import first_gpu_environment
from farm.cluster.options import Share
from farm.envs.outcomes import STATUS_NAMES
from farm.errors import BadInput
from farm.helper import Helper
from farm.inputs.digests import require_unchanged
from farm.jobs.engine import device_used
from farm.jobs.episodes.job import EpisodeJob
from farm.jobs.job import load_job
from farm.jobs.resuming import enter_run
from farm.process.python import HASH_SEED
from farm.report.document import Block, Caution, Cell, Code, Document, Section, Table
from farm.rollout.runner import open_runner
from farm.rollout.spec import RolloutSpec
from farm.store.folder import RunFolder
from farm.work import Batch, Rows


@dataclass(frozen=True)
class Row:
    total: float | None
    length: int
    status: str

    @classmethod
    def of(cls, returns: Any, lengths: Any, status: Any, row: int) -> "Row":
        name = STATUS_NAMES[status[row]]
        return cls(None if name == "failed" else float(returns[row]), int(lengths[row]), name)

    @classmethod
    def within(cls, rows: Rows, episode: int) -> "Row":
        columns = rows.columns
        return cls.of(columns["return"], columns["length"], columns["status"], episode - rows.start)

    def to_json(self) -> dict[str, Any]:
        return {"return": self.total, "length": self.length, "status": self.status}


@dataclass(frozen=True)
class Replay:
    spec: RolloutSpec
    episode: int
    seed: int
    stored: Row
    replayed: Row
    failure: str | None
    video: Path | None
    on_video: Row | None
    lacks_gpu: bool = False

    @property
    def clean(self) -> bool:
        return self.stored == self.replayed

    def to_json(self) -> dict[str, Any]:
        return {
            "policy": self.spec.name,
            "episode": self.episode,
            "seed": self.seed,
            **self.replayed.to_json(),
            "stored": self.stored.to_json(),
            "matches": self.clean,
            **({"filmed": self.on_video.to_json()} if self.on_video else {}),
        }

    def document(self) -> Document:
        verdict = "matches" if self.clean else "does not match"
        answer = f"Episode {self.episode} of {self.spec.name} (seed {self.seed}) {verdict} its stored result."
        rows: list[list[Cell]] = [
            [name, repr(row.total), row.length, row.status]
            for name, row in (("stored", self.stored), ("replayed", self.replayed), ("video", self.on_video))
            if row
        ]
        blocks: list[Block] = [Table("", ["", "return", "length", "status"], rows)]
        blocks += [Code(self.failure)] if self.failure else []
        if not self.clean and self.lacks_gpu:
            blocks.append(
                Caution(
                    "The stored result was computed on a GPU, and this machine has none. The bits differ."
                )
            )
        elif not self.clean:
            blocks.append(
                Caution(
                    "The environment is not reproducible, or this machine's processor or libraries differ "
                    f"from those that ran it. If it iterates over sets, set PYTHONHASHSEED={HASH_SEED}."
                )
            )
        elif self.on_video not in (None, self.stored):
            blocks.append(
                Caution(
                    "The episode in the video has the same seed but another result. Rendering changes the "
                    "environment, or Gymnasium, which stands in for a compiled one, rounds differently."
                )
            )
        return Document(
            "Replay",
            answer + (f" The video is in {self.video}." if self.video else ""),
            [Section("", blocks)],
        )


def replay(
    run: RunFolder, policy: str | None, episode: int, video: Path | None, cell: int | None = None
) -> Replay:
    job = load_job(run)
    if not isinstance(job, EpisodeJob):
        raise BadInput(
            f"{run.path} is a {job.kind} run. Only the episodes of eval and compare can be replayed."
        )
    enter_run(job, run)
    job = job.unrolled()
    index = _only_place(job, policy, cell)
    wanted = job.wanted(run)[index]
    if not any(episode in part for part in wanted) or not job.is_stored(
        run, index, range(episode, episode + 1)
    ):
        numbers = " and ".join(f"{part.start} to {part.stop - 1}" for part in wanted) or "none"
        raise BadInput(
            f"The run has no result for episode {episode}. When finished it has episodes {numbers}."
        )
    rows = job.read(run, index, [range(episode, episode + 1)])
    spec = job.specs[index].located(run)
    require_unchanged(spec.inputs())
    needs_gpu = spec.placement(device_used(run)).device == "cuda"
    gpu = first_gpu_environment(Share(device="cuda")) if needs_gpu else {}
    os.environ.update(gpu)
    with Helper(gpu | {"FARM_DEVICE": "cpu"}) as helper:
        files = {key: Path(file.path) for key, file in spec.files(helper).items()}
    start = episode - episode % spec.group
    batch = Batch(start, start + spec.group)
    on_video = None
    if video:
        from farm.rollout.video import record_video

        on_video = Row.within(record_video(spec, job.seed, files, episode, video), episode)
    again = open_runner(spec, job.seed, files).run(batch)
    stored, replayed = Row.of(rows.returns, rows.lengths, rows.status, 0), Row.within(again, episode)
    failure = again.failures.get(episode)
    return Replay(
        spec, episode, int(rows.seeds(0)), stored, replayed, failure, video, on_video, needs_gpu and not gpu
    )


def _only_place(job: EpisodeJob, policy: str | None, cell: int | None) -> int:
    places = job.places(policy, cell)
    origins = job.origins()
    names = list(dict.fromkeys(origins[place][0] for place in places))
    if len(names) > 1:
        raise BadInput(
            f"The run has {len(names)} policies. Name one with --policy, such as --policy "
            + shlex.quote(names[0])
        )
    if len(places) > 1:
        raise BadInput(
            "The run is a sweep. Name one of the cells in its table with --cell, such as --cell 1."
        )
    return places[0]
