"""Everything that collectors, supervisors and workers say to each other.

A host makes a new key each time that it joins, and only the collector that it joined knows the key. Orders,
leases and tasks are numbered once for that collector's whole life. So a message from another run, or from
before a restart, can never be taken for a current one.
"""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from farm.inputs.versions import installed_versions

PROTOCOL = 2
CHUNK_BYTES = 2**18
RUNNERS_KEPT = 4
TASKS_KEPT = 32
"""A host remembers at least this many of the tasks that it was last given batches of."""
QUIET_BEATS = 5
"""After this many missed heartbeats a host's leases expire."""
LOST_BEATS = 15
"""After this many, either side gives the other up."""
CPU, CUDA, SPARE = "cpu", "cuda", "spare"
"""Kinds of worker. A spare one has a core that a GPU host has left over, and starts when it gets work."""

Count = Annotated[int, Meta(ge=0, le=2**62)]
Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Label = Annotated[str, Meta(max_length=300, pattern=r"^[^\x00-\x1f\x7f]*\Z")]
Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]


def release() -> str:
    """The version and a digest of the source when this process first asked, as in `0.1.0+3fa9c1d07be2`."""
    from farm.cache import source_digest

    return f"{installed_versions().get('episode-farm', 'source')}+{source_digest()[:12]}"


def source_has_changed() -> bool:
    """An upgrade does not change the code that is running, but it does change that of new workers."""
    from farm.cache import source_digest

    return source_digest() != source_digest.__wrapped__()


def same_source(first: str, second: str) -> bool:
    """A copy that is run without being installed has no version, so only the digests are compared."""
    return first.rpartition("+")[2] == second.rpartition("+")[2]


class Malformed(Exception):
    """The peer sent something that this protocol does not allow."""


class Message(msgspec.Struct, tag=True, forbid_unknown_fields=True):
    pass


class Greeting(msgspec.Struct):
    """The part of `Hello` that no version may change. Nor may `Refused` change."""

    protocol: int
    name: Label = "a host"
    launch: Label = ""
    release: Label = "0.1.0"
    """Only the first release does not say."""


class Hello(Message):
    protocol: int
    name: Label
    key: Annotated[bytes, Meta(min_length=32, max_length=32)]
    devices: Annotated[list[Label], Meta(max_length=4096)]
    """The kind of each worker."""
    kind: Annotated[dict[Label, Label], Meta(max_length=100)]
    launch: Label = ""
    """Which of the collector's launchers started it, if any."""
    trouble: str = ""
    process: Label = ""
    """The same each time that one supervisor joins, so that its earlier stay can be ended at once."""
    release: Label = msgspec.field(default_factory=release)
    memory: Count = 0
    """The bytes that its workers may take between them."""
    models: Annotated[list[Label], Meta(max_length=4096)] = []
    """The model of each worker's GPU. Workers with a GPU come first."""


class Welcome(Message):
    lane_port: Count
    preload: list[str]
    beat_seconds: Seconds


class Refused(Message):
    """In answer to `Hello` it is final. Later, it holds for one run."""

    reason: str


class Goodbye(Message):
    finished: bool
    """Otherwise the collector has lost track of the host, which should join again."""


class Ping(Message):
    """Asks whether the collector still knows this host, and is the answer if it does."""


class Fetch(Message):
    sha256: Digest
    offset: Count


class Chunk(Message):
    sha256: Digest
    offset: Count
    data: bytes | None
    """None if the file is not one of the run's, and short if it has gone or shrunk."""


class File(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One of a task's files, and a cheap way to tell that it still has this content."""

    path: str
    sha256: Digest
    size: Count

    def stamp(self) -> list[int]:
        try:
            status = Path(self.path).stat()
        except OSError:
            return []
        return [status.st_ino, status.st_size, status.st_mtime_ns]

    def verify(self, known: list[int] | None = None) -> list[int] | None:
        """Its stamp, or None if its content is wrong. It is read only if the stamp is not `known`."""
        before = self.stamp()
        if before and before == known:
            return before
        from farm.inputs.digests import file_ref

        try:
            return before if file_ref(Path(self.path)).sha256 == self.sha256 else None
        except OSError:
            return None

    def describe_change(self) -> str:
        return (
            f"{self.path} has changed or gone since the run began, so further results would not belong with "
            "the earlier ones. Put the original back, or start a new run."
        )


class Define(Message):
    """Comes down a lane before the first batch of a task."""

    run: Count
    task: Count
    fingerprint: str
    entry: str
    payload: bytes
    files: dict[str, File]
    shipped: dict[str, File]
    packages: list[str]
    stall_seconds: float | None
    folder: str
    search_path: list[str]
    memory: Count = 0
    """Each worker's share."""


class Setup(Message):
    """A task as a worker needs it, with paths on its own machine."""

    fingerprint: str
    entry: str
    payload: bytes
    files: dict[str, str]
    checked: list[tuple[File, list[int]]]
    """Files whose content was right when they had these stamps."""
    packages: list[str]
    folder: str
    search_path: list[str]
    local: bool
    memory: Count = 0


class Preload(Message):
    modules: list[str]
    search_path: list[str]


class Assign(Message):
    lease: Count
    order: Count
    task: Count
    worker: Count
    start: Count
    stop: Count
    inputs: bytes = b""
    isolated: bool = False
    compares_devices: bool = False


class Cancel(Message):
    leases: list[Count]


class Mark(Message):
    """Comes down a lane at every beat. Any lease up to this one that has not arrived never will."""

    lease: Count


class Heartbeat(Message):
    leases: list[Count]
    seen: Count


class Done(Message):
    lease: Count
    order: Count
    start: Count
    stop: Count
    seconds: Seconds
    build_seconds: Seconds
    rows: bytes
    computed_by: str = ""


class Dropped(Message):
    leases: list[Count]


class Crashed(Message):
    """A worker is gone, and another takes its place."""

    reason: str
    lease: Count | None
    """The batch that may be to blame."""
    unit: int | None
    """As `Scheduler.crash` takes it."""
    dropped: list[Count]
    machine_fault: bool = False


class Slow(Message):
    """A worker has long shown no life, and is given longer."""

    text: str


class Renew(Message):
    """Asks a host to replace its workers, and is its answer once the old ones have ended."""

    number: Count


class Broken(Message):
    """A batch could not be run, and not because of one unit."""

    lease: Count
    reason: str
    building: bool
    bad_input: bool = False
    final: bool = False
    """Trying again on this host is of no use."""
    changed_file: bool = False


class Leaving(Message):
    pass


AnyMessage = (
    (Hello | Welcome | Refused | Goodbye | Ping | Fetch | Chunk)
    | (Define | Setup | Preload | Assign | Cancel | Mark)
    | (Heartbeat | Done | Dropped | Crashed | Slow | Renew | Broken | Leaving)
)

encode = msgspec.msgpack.Encoder().encode
_decoder = msgspec.msgpack.Decoder(AnyMessage)
DECODING_ERRORS = (msgspec.DecodeError, ValueError, RecursionError, OverflowError)


def decode(data: bytes) -> Message:
    try:
        return _decoder.decode(data)
    except DECODING_ERRORS as error:
        raise Malformed(str(error)[:200]) from error


def decode_greeting(data: bytes) -> Greeting | None:
    try:
        return msgspec.msgpack.decode(data, type=Greeting)
    except DECODING_ERRORS:
        return None


def sendable(text: str, most: int = 20_000) -> str:
    """Text from the user's code, which may be huge or hold lone surrogates."""
    if len(text) > most:
        text = f"{text[: most // 2]}\n[...]\n{text[-most // 2 :]}"
    return text.encode(errors="backslashreplace").decode()
