"""All that passes between the collector's thread and the job: events one way, and requests the other."""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import msgspec

if TYPE_CHECKING:
    from farm.work import Columns, Rows, Task

MOST_UNREAD_BYTES = 32 * 2**20
_EVENT_BYTES = 4096
_MOST_UNREAD_NOTICES = 200


class Canary(msgspec.Struct, frozen=True):
    """What the first host got for a task's first units. Stored with the run, and handed back on resume."""

    task: str
    units: int
    host: str
    kind: dict[str, str]
    digests: dict[str, str]
    """One for each column. Empty if the host did not agree with itself, in which case nothing is compared."""


class HostStatus(msgspec.Struct, frozen=True):
    name: str
    state: str
    """starting, working, idle, checking (running canaries), lost, left or refused."""
    workers: int
    units: int
    units_per_second: float
    troubles: list[str]


@dataclass(frozen=True)
class Finished:
    """Each submitted unit comes in exactly one of these."""

    task: "Task"
    rows: "Rows"
    host: str


@dataclass(frozen=True)
class Notice:
    text: str
    warning: bool = False


@dataclass(frozen=True)
class HostJoined:
    """Comes once in each run for each host, before any rows of that host."""

    name: str
    kind: dict[str, str]


@dataclass(frozen=True)
class CanarySet:
    canary: Canary


@dataclass(frozen=True)
class CanaryDiffers:
    """The host is used all the same. With `strict` it is turned away, and a `Notice` comes instead."""

    host: str
    difference: str


@dataclass(frozen=True)
class DeviceUsed:
    """Comes before the first rows that could have used a GPU. Stored, and handed back on resume."""

    device: str


Event = Finished | Notice | HostJoined | CanarySet | CanaryDiffers | DeviceUsed


class Wakeup:
    """Lets any thread wake a loop that waits on descriptors."""

    def __init__(self) -> None:
        reader, writer = os.pipe()
        for descriptor in (reader, writer):
            os.set_blocking(descriptor, False)
        self._reader = os.fdopen(reader, "rb", 0)
        self._writer = os.fdopen(writer, "wb", 0)
        self.descriptor = reader

    def set(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            self._writer.write(b"!")

    def clear(self) -> None:
        self._reader.read(4096)

    def close(self) -> None:
        self._writer.close()
        self._reader.close()


class BeginRun(NamedTuple):
    run: int
    known_canary: Canary | None
    check_every_host: bool
    known_device: str


class EndRun(NamedTuple):
    pass


class Submit(NamedTuple):
    task: "Task"
    start: int
    stop: int
    inputs: "Columns | None"
    folder: str
    search_path: list[str]


class LaunchEnded(NamedTuple):
    name: str
    reason: str
    had_joined: bool
    expected_back: bool


class ReplaceWorkers(NamedTuple):
    done: threading.Event


class Close(NamedTuple):
    pass


CollectorRequest = BeginRun | EndRun | Submit | LaunchEnded | ReplaceWorkers | Close


class Mailbox:
    """Safe to use from any thread. When the job reads slowly it fills, and no batch is given out."""

    def __init__(self) -> None:
        self.wakeup = Wakeup()
        self.hosts: list[HostStatus] = []
        self._requests: deque[CollectorRequest] = deque()
        self._changed = threading.Condition()
        self._events: list[Event] = []
        self._error: BaseException | None = None
        self._unread_bytes = 0
        self._run = 0
        self._dead = False

    def request(self, request: CollectorRequest) -> None:
        self._requests.append(request)
        self.wakeup.set()

    def requests(self) -> Iterator[CollectorRequest]:
        self.wakeup.clear()
        while self._requests:
            yield self._requests.popleft()

    def switch_to(self, run: int) -> None:
        """From now on, what other runs post is dropped."""
        with self._changed:
            self._events = [event for event in self._events if isinstance(event, Notice)]
            self._error = self._error if self._dead else None
            self._run = run
            self._unread_bytes = 0

    def post(self, run: int, event: Event, size: int = 0) -> None:
        with self._changed:
            if run == self._run:
                self._events.append(event)
                self._unread_bytes += size + _EVENT_BYTES
                self._changed.notify()

    def notify(self, text: str, warning: bool = False) -> None:
        with self._changed:
            # An idle pool is not polled, and its notices must not pile up.
            if self._unread_bytes or len(self._events) < _MOST_UNREAD_NOTICES:
                self._events.append(Notice(text, warning))
                self._changed.notify()

    def fail(self, run: int | None, error: BaseException) -> None:
        """With no run, it is the collector that has failed, for good."""
        with self._changed:
            if run in (None, self._run):
                self._error = error
                self._dead |= run is None
                self._changed.notify()

    @property
    def has_room(self) -> bool:
        return self._unread_bytes < MOST_UNREAD_BYTES

    def take(self, timeout: float | None) -> list[Event]:
        """An error comes only after the events that went before it."""
        with self._changed:
            self._changed.wait_for(lambda: self._events or self._error, timeout)
            if self._error and not self._events:
                raise self._error
            was_full = not self.has_room
            events = self._events
            self._events = []
            self._unread_bytes = 0
        if was_full:
            self.wakeup.set()
        return events
