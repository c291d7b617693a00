"""Joins a job to the cluster and the store: asks for what is missing, and makes what arrives durable."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import msgspec

from farm.cluster.collector import Collector
from farm.cluster.events import (
    Canary,
    CanaryDiffers,
    CanarySet,
    DeviceUsed,
    Event,
    Finished,
    HostJoined,
    Notice,
)
from farm.cluster.host.devices import describe_differences
from farm.helper import Helper
from farm.report.progress import Display, Progress
from farm.rollout.verifier import Verifier
from farm.store.folder import RunFolder
from farm.store.results import Activity
from farm.work import Columns, Rows, Task, slice_columns

_COMMIT_SECONDS = 0.25
_IDLE_COMMIT_SECONDS = 2.0

RowWatcher = Callable[[Task, Rows], None]


@dataclass(eq=False)
class Request:
    task: Task
    start: int
    stop: int
    missing: int = field(repr=False)


class Engine:
    def __init__(
        self,
        run: RunFolder,
        collector: Collector,
        helper: Helper,
        display: Display,
        began: float,
        verifier: Verifier,
    ):
        self.run = run
        self.verifier = verifier
        self.helper = helper
        self.progress = Progress()
        """Counts requested units, unless the job calls its `set`."""
        self._collector, self._display = collector, display
        self._activity = Activity.load(run.results)
        self._activity.finished, self._activity.stopped_by = False, ""
        self._clock_origin = began - self._activity.seconds
        self._open: dict[str, list[Request]] = defaultdict(list)
        self._complete: deque[Request] = deque()
        self._host_labels: dict[str, str] = {}
        self._earlier_kinds = dict(self._activity.host_kinds)
        self._committed = -_IDLE_COMMIT_SECONDS
        self._unsaved = False
        self._activity.gpu_asked |= collector.options.wants_gpu
        collector.begin_run(msgspec.convert(self._activity.canary, Canary | None), known_device=self.device)

    @property
    def device(self) -> str:
        """As `device_used`, with the rows that have yet to be committed."""
        return self._activity.device or ""

    def request(self, task: Task, start: int, stop: int, inputs: Columns | None = None) -> Request:
        """Have these units computed, unless they are stored.

        `inputs` has a value for each unit. Requests that are open at once must not overlap.
        """
        gaps = self.run.results.missing(task.name, start, stop)
        request = Request(task, start, stop, sum(high - low for low, high in gaps))
        # Even a task that is finished may be the one whose canary new hosts must match.
        for low, high in gaps or [(start, start)] * bool(task.canary):
            self._collector.submit(
                task, low, high, inputs and slice_columns(inputs, low - start, high - start)
            )
        (self._open[task.name] if gaps else self._complete).append(request)
        self.progress.expect(stop - start, already=stop - start - request.missing)
        return request

    def completed(self, watch: RowWatcher | None = None) -> Iterator[Request]:
        """Each request, once all of its units are stored. More may be made meanwhile."""
        while self._complete or self._open:
            if self._complete:
                yield self._complete.popleft()
            else:
                self._receive(self._collector.poll(0.1), watch)

    def wait(self, watch: RowWatcher | None = None) -> None:
        """Until every request is stored. `watch` sees each new batch, and may raise to stop the run."""
        for _ in self.completed(watch):
            pass

    def replace_workers(self) -> None:
        """Returns when every worker has closed its simulators. Later requests run in new processes."""
        self._collector.replace_workers()

    def warn(self, text: str) -> None:
        self._display.warn(text)

    def say(self, text: str) -> None:
        self._display.say(text)

    @property
    def verified(self) -> dict[str, int]:
        return self._activity.verified

    @property
    def has_remote_hosts(self) -> bool:
        return not self._collector.options.local_only

    def commit(self) -> None:
        """Make rows and notes durable now. It also happens by itself, a few times a second."""
        activity, progress = self._activity, self.progress
        activity.seconds = time.monotonic() - self._clock_origin
        activity.done, activity.total, activity.noun = progress.done, progress.total, progress.noun
        activity.hosts = msgspec.to_builtins(self._collector.hosts()) or activity.hosts
        activity.save(self.run.results)
        self.run.results.commit()
        self._committed, self._unsaved = time.monotonic(), False

    def finish(self, stopped_by: str = "") -> None:
        self._activity.finished, self._activity.stopped_by = not stopped_by, stopped_by
        try:
            self.commit()
        finally:
            self._collector.end_run()

    def take_last_rows(self) -> None:
        """After an interrupt, keep what has already arrived."""
        self._receive(self._collector.poll(0), None)

    def _receive(self, events: list[Event], watch: RowWatcher | None) -> None:
        for event in events:
            if isinstance(event, Finished):
                self._store(event)
            else:
                self._note(event)
        due = _COMMIT_SECONDS if self._unsaved else _IDLE_COMMIT_SECONDS
        if time.monotonic() - self._committed >= due:
            self.commit()
        for event in events:
            if watch and isinstance(event, Finished):
                watch(event.task, event.rows)
        self._display.update(self.progress, self._collector.hosts)

    def _store(self, event: Finished) -> None:
        name, rows = event.task.name, event.rows
        kept = {key: column for key, column in rows.columns.items() if key not in event.task.unstored}
        self.run.results.add(name, replace(rows, columns=kept), self._host_labels.get(event.host, event.host))
        self._unsaved = True
        self.progress.advance(rows.stop - rows.start, len(rows.failures))
        requests = self._open.pop(name, [])
        for request in requests:
            request.missing -= max(0, min(rows.stop, request.stop) - max(rows.start, request.start))
            (self._open[name] if request.missing else self._complete).append(request)

    def _note(self, event: Event) -> None:
        if isinstance(event, Notice):
            (self._display.warn if event.warning else self._display.say)(event.text)
        elif isinstance(event, HostJoined):
            self._register(event.name, event.kind)
        elif isinstance(event, DeviceUsed):
            self._activity.device = event.device
        elif isinstance(event, CanarySet):
            self._adopt(event.canary)
        elif isinstance(event, CanaryDiffers):
            self.caution(
                f"{event.host} got other results than the first host on the same work: {event.difference}. "
                "Its results are used; --strict refuses such a host."
            )

    def _adopt(self, canary: Canary) -> None:
        """A run on one machine has no canary, so one set on a resume cannot vouch for the earlier rows."""
        self._activity.canary = msgspec.to_builtins(canary)
        earlier = self._earlier_kinds
        if earlier and canary.host not in earlier and canary.kind not in earlier.values():
            name, kind = next(iter(earlier.items()))
            self.caution(
                f"{canary.host} is unlike {name}, which made the earlier results "
                f"({', '.join(describe_differences(kind, canary.kind))}), so its results may differ slightly."
            )

    def _register(self, name: str, kind: dict[str, str]) -> None:
        """A name that comes back with another processor or version gets a label of its own."""
        kinds, label, number = self._activity.host_kinds, name, 1
        while kinds.setdefault(label, kind) != kind:
            number += 1
            label = f"{name} ({number})"
        self._host_labels[name] = label
        if label != name and not self._activity.canary:
            changes = [
                f"{key} {kinds[name].get(key)} to {kind.get(key)}"
                for key in kind | kinds[name]
                if kinds[name].get(key) != kind.get(key)
            ]
            self.caution(
                f"{name} changed during the run ({', '.join(changes)}), so its results may differ slightly."
            )

    def caution(self, text: str) -> None:
        """A warning that the result keeps."""
        self._activity.caution(text)
        self._display.warn(text)


def device_used(run: RunFolder) -> str:
    """`cpu` or `cuda`: what computed the stored rows that could use a GPU. Empty if there are none."""
    return Activity.load(run.results).device or ""
