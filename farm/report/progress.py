"""The plan, warnings and live progress, on standard error."""

import shutil
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from farm.report.numbers import compact, count, duration
from farm.report.tables import one_line, printable

Hosts = Callable[[], Sequence[Any]]

_RATE_SECONDS = 15.0
_LIVE_SECONDS, _FIRST_LOG_SECONDS, _MOST_LOG_SECONDS = 0.1, 2.0, 60.0
_MOST_HOST_LINES = 12


@dataclass
class Progress:
    noun: str = "result"
    done: int = 0
    total: int = 0
    failed: int = 0
    steps: int = 0
    """Simulator steps since this command began, if the job counts them."""
    detail: str = ""
    worked: int = 0
    """The part of `done` that this command did."""
    _by_hand: bool = False

    def set(self, done: int, total: int, detail: str = "") -> None:
        """For a job whose progress is not its count of units, such as generations."""
        self.worked += done - self.done if self._by_hand else -self.worked
        self.done, self.total, self.detail, self._by_hand = done, total, detail, True

    def expect(self, units: int, already: int) -> None:
        if not self._by_hand:
            self.total += units
            self.done += already

    def advance(self, units: int, failed: int) -> None:
        self.failed += failed
        if not self._by_hand:
            self.done += units
            self.worked += units


class Display:
    """For Python callers: no output but warnings."""

    def __init__(self) -> None:
        self.warned: list[str] = []

    def plan(self, facts: Sequence[tuple[str, str]]) -> None: ...

    def say(self, text: str) -> None:
        print(printable(text), file=sys.stderr)

    def warn(self, text: str) -> None:
        self.warned.append(text)
        warnings.warn(text, stacklevel=2)

    def update(self, progress: Progress, hosts: Hosts) -> None: ...

    def close(self) -> None: ...


class TerminalDisplay(Display):
    """A bar that redraws on a terminal. In a pipe or a log, a line now and then."""

    def __init__(self) -> None:
        super().__init__()
        self._live: Any = None
        self._interactive = sys.stderr.isatty()
        self._samples: deque[tuple[float, int, int]] = deque()
        self._pause = _LIVE_SECONDS if self._interactive else _FIRST_LOG_SECONDS
        self._shown = time.monotonic()

    def plan(self, facts: Sequence[tuple[str, str]]) -> None:
        width = max(len(name) for name, _ in facts)
        self.say("\n".join(f"{name:<{width}}  {one_line(value)}" for name, value in facts))
        self._shown = time.monotonic()

    def say(self, text: str) -> None:
        if self._live:
            self._live.console.out(printable(text), highlight=False)
        else:
            print(printable(text), file=sys.stderr, flush=True)

    def warn(self, text: str) -> None:
        self.warned.append(text)
        self.say(f"Warning: {text}")

    def update(self, progress: Progress, hosts: Hosts) -> None:
        now = time.monotonic()
        self._sample(now, progress)
        if now - self._shown < self._pause:
            return
        self._shown = now
        lines = [self._describe(progress), *_host_lines(hosts())]
        if self._interactive:
            self._draw(progress, lines)
        else:
            self.say("\n".join(lines))
            self._pause = min(2 * self._pause, _MOST_LOG_SECONDS)

    def close(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _sample(self, now: float, progress: Progress) -> None:
        """Rates are measured from the first rows, so that start-up does not count as slowness."""
        samples = self._samples
        if progress.worked and (
            not samples or (progress.worked != samples[-1][1] and now > samples[-1][0] + 0.05)
        ):
            samples.append((now, progress.worked, progress.steps))
        while len(samples) > 10 and samples[1][0] < now - _RATE_SECONDS:
            samples.popleft()

    def _describe(self, progress: Progress) -> str:
        parts = [f"{progress.done:,} of {count(progress.total, progress.noun)}"]
        if progress.failed:
            parts.append(f"{progress.failed:,} failed")
        if len(self._samples) > 1:
            seconds, worked, steps = (
                new - old for old, new in zip(self._samples[0], self._samples[-1], strict=True)
            )
            rate = (
                f"{compact(steps / seconds)} steps/s"
                if steps
                else f"{compact(worked / seconds)} {progress.noun}s/s"
            )
            parts += [rate, f"{duration((progress.total - progress.done) * seconds / worked)} left"]
        return ", ".join([*parts, progress.detail] if progress.detail else parts)

    def _draw(self, progress: Progress, lines: list[str]) -> None:
        from rich.console import Console, Group
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        if not self._live:
            self._live = Live(
                console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
            )
            self._live.start()
        first = Table.grid(padding=(0, 1))
        width = min(30, shutil.get_terminal_size().columns // 4)
        first.add_row(ProgressBar(max(progress.total, 1), progress.done, width), Text(lines[0]))
        self._live.update(Group(first, *map(Text, lines[1:])), refresh=True)


def _host_lines(hosts: Sequence[Any]) -> list[str]:
    """Nothing for one untroubled machine. In a large farm, the troubled hosts come first."""
    if len(hosts) < 2 and not any(host.troubles for host in hosts):
        return []
    ordered = sorted(hosts, key=lambda host: (not host.troubles, host.name))
    lines = [
        one_line(
            f"  {host.name}: {host.state}, {count(host.workers, 'worker')}, "
            f"{compact(host.units_per_second)}/s" + (f"; {host.troubles[-1]}" if host.troubles else "")
        )
        for host in ordered[:_MOST_HOST_LINES]
    ]
    more = len(hosts) - len(lines)
    return [*lines, f"  and {count(more, 'more host')}"] if more else lines
