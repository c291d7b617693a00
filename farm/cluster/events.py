"""What a collector tells the job that uses it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from farm.work import Rows, Task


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
