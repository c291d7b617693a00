"""Long training as a chain of short segments. Rows hold their curves, and a note holds the latest state."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import msgspec
import numpy as np

from farm.errors import BadInput, RunStopped
from farm.files import write_whole
from farm.games.spec import GameInfo
from farm.seeds import MOST_EPISODES, check_seed
from farm.store.folder import RunFolder
from farm.work import Columns, FileRef, Rows, Task

if TYPE_CHECKING:
    from farm.jobs.engine import Engine

MOST_UPDATES = 10**7
_MOST_SEGMENTS = 2**40
_STALL_SECONDS = 600.0
_MOST_POINTS = 100


class TrainingSegment(msgspec.Struct):
    """One unit of work: some updates."""

    start: int
    stop: int
    """The next checkpoint. A segment may end sooner."""
    state: bytes
    """Opaque to the collector."""


@dataclass(frozen=True)
class TrainingHistory:
    """What a chain has stored."""

    done: int
    curves: dict[str, np.ndarray]
    """Each has a value for each update."""
    failure: str
    """Why its last segment failed, if it did."""

    @classmethod
    def read(cls, run: RunFolder, name: str) -> "TrainingHistory":
        done, _ = _standing(run, name)
        curves = {}
        for segment in run.results.batches(name, 0, _MOST_SEGMENTS):
            firsts: list[int] = np.asarray(segment.columns.get("first", [])).tolist()
            for first, stored in zip(firsts, blobs(segment.columns, "curves"), strict=True):
                for key, values in msgspec.msgpack.decode(stored).items():
                    if key not in curves:
                        curves[key] = np.full(done, np.nan)
                    place = curves[key][first : first + len(values)]
                    place[:] = values[: len(place)]
        segments = run.results.count(name, 0, _MOST_SEGMENTS)
        return cls(done, curves, run.results.failures(name, segments - 1, segments).get(segments - 1, ""))


@dataclass(eq=False)
class Chain:
    """One learner's training, as the collector drives it."""

    engine: "Engine"
    task: Task
    total: int
    every: int
    """Updates between checkpoints."""
    save: Callable[[int, list[bytes]], None]
    inputs: Columns = field(default_factory=dict)
    saves_start: bool = False

    def __post_init__(self) -> None:
        self.done, self.state = _standing(self.engine.run, self.task.name)

    def go_on(self) -> bool:
        """Asks for the next segment, if there is one."""
        if self.done >= self.total:
            return False
        stop = min(self.total, (self.done // self.every + 1) * self.every)
        if self.saves_start and not self.state:
            stop = 0
        segment = TrainingSegment(self.done, stop, self.state)
        # A crash may have stored a segment's row and not its state. Then it runs again, as a new unit.
        unit = self.engine.run.results.count(self.task.name, 0, _MOST_SEGMENTS)
        self.engine.request(
            self.task, unit, unit + 1, {"segment": [msgspec.msgpack.encode(segment)], **self.inputs}
        )
        return True

    def take(self, rows: Rows) -> int:
        """Returns the updates of a segment that did not fail. Files come first, so no crash skips them."""
        updates = int(rows.columns["updates"][0])
        self.done += updates
        self.state = blobs(rows.columns, "state")[0]
        if files := msgspec.msgpack.decode(blobs(rows.columns, "saved")[0], type=list[bytes]):
            self.save(self.done, files)
        self.engine.run.results.set_note(self.task.name, msgspec.msgpack.encode([self.done, self.state]))
        return updates


def blobs(columns: Columns, name: str) -> list[bytes]:
    return cast(list[bytes], columns.get(name, []))


def game_task(
    name: str,
    entry: str,
    payload: object,
    facts: GameInfo,
    shipped: Mapping[str, FileRef],
    files: Mapping[str, FileRef] | None = None,
) -> Task:
    return Task(
        name,
        entry,
        msgspec.msgpack.encode(payload),
        files=files or {},
        shipped={**facts.code, **shipped},
        packages=("torch", *facts.packages),
        most_batch=1,
        uses_gpu=True,
        stall_seconds=_STALL_SECONDS,
        unstored=("state", "saved"),
    )


def compare_hosts(engine: "Engine", task: Task, facts: GameInfo) -> None:
    """A host that joins must make the same first update as the first host."""
    if facts.reproducible:
        engine.request(replace(task, name="canary", canary=1), 0, 0)


def write_files(files: Mapping[Path, bytes]) -> None:
    for path, data in files.items():
        try:
            write_whole(path, data)
        except OSError as error:
            raise RunStopped(
                f"Cannot save {path}: {error.strerror}. If the disk is full, free some space."
            ) from error


def check_sizes(updates: int, every: int, seed: int, batch_sizes: Sequence[int]) -> None:
    most = min(MOST_UPDATES, MOST_EPISODES // max(batch_sizes, default=1))
    if not 1 <= updates <= most:
        raise BadInput(f"The number of updates (episodes) must be from 1 to {most:,}, not {updates:,}.")
    if every < 1:
        raise BadInput(f"--checkpoint-model must be at least 1, not {every:,}.")
    check_seed(seed)


def _standing(run: RunFolder, name: str) -> tuple[int, bytes]:
    note = run.results.note(name)
    return msgspec.msgpack.decode(note, type=tuple[int, bytes]) if note else (0, b"")


def smoothed(values: np.ndarray) -> tuple[list[float], list[float]]:
    """A training curve's x and y: means over runs of updates, since a single batch is noisy."""
    parts = np.array_split(np.arange(len(values)), max(1, min(_MOST_POINTS, len(values))))
    parts = [part for part in parts if len(part)]
    return [part.mean() for part in parts], [values[part].mean() for part in parts]
