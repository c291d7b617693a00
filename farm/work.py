"""The words that jobs, the cluster and the store share.

A task is a numbered series of units, such as episodes. Each unit gives one row, which depends on the task,
the unit's number and its inputs alone. A batch is a range of units.
"""

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec
import numpy as np

Column = np.ndarray | list[str] | list[bytes]
"""One value for each unit. An array is numeric or boolean, and its first axis is the unit."""
Columns = dict[str, Column]
Span = tuple[int, int]
"""The units from one number up to another."""
T = TypeVar("T")
RAW_OUTPUTS = "raw outputs"
"""A digest of all that the device computed. Rows alone can agree while the bits behind them differ."""


class FileRef(msgspec.Struct, frozen=True):
    """A file on the collector's machine, known elsewhere by its content."""

    path: str
    sha256: str
    size: int

    @classmethod
    def of(cls, path: Path) -> "FileRef":
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            return cls(str(path.absolute()), digest, file.tell())


def paths_of(files: Mapping[str, FileRef]) -> dict[str, Path]:
    """The `files` that a task's entry takes, for a runner that is built on the collector's machine."""
    return {key: Path(file.path) for key, file in files.items()}


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    """Unique within a run. The store files rows under it."""
    entry: str
    """`module:callable`. A worker calls it as `entry(payload, files)` to get a `Runner`, which it keeps."""
    payload: bytes = b""
    files: Mapping[str, FileRef] = field(default_factory=dict)
    """Sent once to each host. The entry gets the same keys, with paths on its own machine."""
    shipped: Mapping[str, FileRef] = field(default_factory=dict)
    """The user's modules and assets by relative path. A remote worker runs in a folder that holds them."""
    packages: tuple[str, ...] = ()
    """Modules that a host must be able to import."""
    grain: int = 1
    """Batches start and stop on multiples of this, and are never split below it."""
    least_batch: int = 1
    """The runner is wasteful below this many units, so batches are smaller only when little work is left."""
    most_batch: int = 65_536
    batch_seconds: float | None = None
    """How long a batch should take, if the scheduler's default would waste this runner's time."""
    canary: int = 0
    """How many of the first units a joining host runs, to be compared with the first host's."""
    stall_seconds: float | None = None
    """A worker that does not beat for this long is hung."""
    unstored: tuple[str, ...] = ()
    """Columns that the job sees as they arrive, and that the store does not keep."""
    uses_gpu: bool | None = None
    """True if the runner computes on its worker's GPU when there is one: one kind of device then computes all
    rows. False if it never does: every core then works. None runs on the workers that were asked for."""
    workers_per_host: int | None = None
    """At most this many workers of one machine run it. Tasks with the same limit get the same workers."""
    worker_memory: int = 0
    """The bytes that a worker needs. A host uses no more workers than fit, and at least one."""

    @cached_property
    def fingerprint(self) -> str:
        """Equal for tasks whose runners are interchangeable."""
        contents = [{key: file.sha256 for key, file in files.items()} for files in (self.files, self.shipped)]
        described = msgspec.msgpack.encode([self.entry, self.payload, contents], order="sorted")
        return hashlib.sha256(described).hexdigest()


class Placement(NamedTuple):
    """Where a task is computed, `cpu` or `cuda`, and why."""

    device: str
    reason: str


def read_payload(payload: bytes, kind: type[T]) -> T:
    """Decodes a task's MessagePack payload. A field that `kind` lacks, at any depth, is an error."""
    value = msgspec.msgpack.decode(payload, type=kind)
    understood = msgspec.msgpack.decode(msgspec.msgpack.encode(value))
    _check_fields(msgspec.msgpack.decode(payload), understood)
    return value


def _check_fields(sent: object, understood: object) -> None:
    if isinstance(sent, dict) and isinstance(understood, dict):
        for name, value in sent.items():
            if name not in understood:
                raise ValueError(f"The task has a field {name!r}, which this copy of farm does not know.")
            _check_fields(value, understood[name])
    elif isinstance(sent, list) and isinstance(understood, list):
        for pair in zip(sent, understood, strict=False):
            _check_fields(*pair)


def unwatched_heartbeat() -> memoryview:
    """A `Batch.heartbeat` that nobody reads."""
    return memoryview(bytearray(16)).cast("q")


@dataclass(frozen=True)
class Batch:
    """What a runner is asked to compute."""

    start: int
    stop: int
    inputs: Columns = field(default_factory=dict)
    heartbeat: Any = field(default_factory=unwatched_heartbeat)
    """Two integers that the supervisor reads, even after a crash. A runner adds to the first to show life.
    Before code that may crash or hang it sets the second to the unit at hand, or to -1 if unknown."""
    compares_devices: bool = False
    """These rows only test whether a CPU and a GPU agree. The runner should add the column `RAW_OUTPUTS`."""

    @property
    def pulse(self) -> Any:
        """The first release's name for `heartbeat`."""
        return self.heartbeat


@dataclass(frozen=True)
class Rows:
    """One row for each unit from `start` up to `stop`."""

    start: int
    stop: int
    columns: Columns
    """Empty if the units killed their workers."""
    failures: dict[int, str] = field(default_factory=dict)
    """The reason, for each unit that failed."""
    computed_by: str = ""
    """Which of a task's ways of computing the same rows the runner took."""


class Runner(Protocol):
    """Lives in a worker. If it has a `close` method, the worker calls that when it drops the runner."""

    def run(self, batch: Batch) -> Rows: ...


def slice_columns(columns: Columns, start: int, stop: int) -> Columns:
    return {name: column[start:stop] for name, column in columns.items()}


def pack_array(array: np.ndarray) -> tuple[str, list[int], memoryview]:
    """An array's type, shape and raw memory, from which it is read again with no code run."""
    return array.dtype.str, list(array.shape), np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def unpack_array(dtype: str, shape: list[int], data: bytes | memoryview) -> np.ndarray:
    """The copy is aligned and writable, and does not keep a whole message alive."""
    return np.frombuffer(data, dtype).reshape(shape).copy()


class RangeSet:
    """A set of unit numbers, kept as the sorted edges of ranges so that its size does not matter."""

    def __init__(self, start: int = 0, stop: int = 0) -> None:
        self._edges = [start, stop] if start < stop else []

    def __bool__(self) -> bool:
        return bool(self._edges)

    def within(self, start: int, stop: int) -> list[Span]:
        """The parts of a range that are in the set."""
        return self._parts(start, stop, inside=True)

    def gaps(self, start: int, stop: int) -> list[Span]:
        """The parts of a range that are not in the set."""
        return self._parts(start, stop, inside=False)

    def count(self, start: int, stop: int) -> int:
        return sum(high - low for low, high in self.within(start, stop))

    def add(self, start: int, stop: int) -> None:
        self._set(start, stop, inside=True)

    def remove(self, start: int, stop: int) -> list[Span]:
        """Returns the parts that were there."""
        removed = self.within(start, stop)
        self._set(start, stop, inside=False)
        return removed

    # A number is in the set if an odd number of edges lie at or before it.

    def _parts(self, start: int, stop: int, inside: bool) -> list[Span]:
        if start >= stop:
            return []
        low = bisect_right(self._edges, start)
        high = bisect_left(self._edges, stop)
        edges = [start] * (low % 2 == inside) + self._edges[low:high] + [stop] * (high % 2 == inside)
        return list(zip(edges[::2], edges[1::2], strict=True))

    def _set(self, start: int, stop: int, inside: bool) -> None:
        if start < stop:
            low = bisect_left(self._edges, start)
            high = bisect_right(self._edges, stop)
            self._edges[low:high] = [start] * (low % 2 != inside) + [stop] * (high % 2 != inside)
