"""What a recording saved, and which episodes did not come out as they had."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from farm.jobs.job import RunResult
from farm.report.numbers import count
from farm.store.results import Activity

if TYPE_CHECKING:
    from farm.jobs.record.job import Recording

SAVED = "saved"
"""The note of a run whose files are written."""
_MOST_LISTED = 20


@dataclass(frozen=True)
class Played:
    """An episode as it was played again."""

    policy: str
    cell: str
    episode: int
    seed: int
    stored: tuple[Any, ...]
    again: tuple[float, int, int]
    """Both are the return, the length and the status."""
    trace: bytes
    video: bytes
    video_return: float

    @property
    def matches(self) -> bool:
        return self.stored == self.again


class RecordingResult(RunResult):
    """`episodes` and `steps` count what matched its stored row."""

    def __init__(
        self, job: "Recording", run: Path, played: Iterable[Played], is_saved: bool, activity: Activity
    ) -> None:
        self.job = job
        self.run = run
        self.seconds = activity.seconds
        self.episodes = self.steps = self.differing = 0
        self.examples: list[Played] = []
        """The first few that differ."""
        redrawn = 0
        for each in played:
            if each.matches:
                self.episodes += 1
                self.steps += each.again[1]
                redrawn += bool(each.video) and not math.isclose(
                    each.video_return, each.again[0], rel_tol=1e-3
                )
                continue
            self.differing += 1
            if len(self.examples) < _MOST_LISTED:
                self.examples.append(replace(each, trace=b"", video=b""))
        self.is_saved = is_saved and bool(self.episodes)
        self.warnings = list(activity.cautions)
        if not is_saved:
            self.warnings.append(
                "The recording is unfinished, so nothing is saved. `farm resume` finishes it."
            )
        if self.differing:
            self.warnings.append(
                f"{count(self.differing, 'episode')} gave other results than those stored, and are left out. "
                "The environment is not reproducible, or this machine's processor or libraries differ."
            )
        if job.passed_over:
            self.warnings.append(
                f"{count(job.passed_over, 'episode')} of the run had failed, and are left out."
            )
        if redrawn:
            self.warnings.append(
                f"{count(redrawn, 'video')} show the same seed with another return. Rendering changes the "
                "environment, or Gymnasium, which stands in for farm's own version, rounds differently."
            )

    @property
    def clean(self) -> bool:
        return self.is_saved and not self.differing

    def to_json(self) -> dict[str, Any]:
        return {
            "run": str(self.run),
            "source": self.job.source,
            "to": self.job.to if self.is_saved else None,
            "videos": self.job.videos if self.is_saved else None,
            "episodes": self.episodes,
            "steps": self.steps,
            "differing": self.differing,
            "seconds": self.seconds,
            "warnings": self.warnings,
        }
