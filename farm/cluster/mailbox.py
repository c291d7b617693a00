"""All that passes between the collector's thread and the others."""

import threading
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from farm.cluster.events import Canary, Event, HostStatus, Notice
from farm.cluster.timing import Bell

if TYPE_CHECKING:
    from farm.work import Columns, Task

MOST_UNREAD_BYTES = 32 * 2**20
_EVENT_BYTES = 4096
_MOST_UNREAD_NOTICES = 200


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


Request = BeginRun | EndRun | Submit | LaunchEnded | ReplaceWorkers | Close


class Mailbox:
    def __init__(self) -> None:
        self.bell = Bell()
        self.hosts: list[HostStatus] = []
        self._requests: deque[Request] = deque()
        self._changed = threading.Condition()
        self._events: list[Event] = []
        self._error: BaseException | None = None
        self._unread_bytes = 0
        self._run = 0
        self._dead = False

    def request(self, request: Request) -> None:
        self._requests.append(request)
        self.bell.ring()

    def requests(self) -> Iterator[Request]:
        self.bell.clear()
        while self._requests:
            yield self._requests.popleft()

    def switch_to(self, run: int) -> None:
        """From now on, what other runs post is dropped."""
        with self._changed:
            self._events = [event for event in self._events if isinstance(event, Notice)]
            self._error = self._error if self._dead else None
            self._run, self._unread_bytes = run, 0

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
            events, self._events, self._unread_bytes = self._events, [], 0
        if was_full:
            self.bell.ring()
        return events
