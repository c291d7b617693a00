"""SB3's monitor files, which list training episodes, as curves over frames."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from farm.errors import BadInput
from farm.inputs.experiments import Address, grouped
from farm.inputs.tables import MissingColumns, read_numbers
from farm.jobs.analyze.trials import MissingScore, Reading, Samples, head_of
from farm.report.numbers import listed

_ENV_ID = re.compile(r'"env_id"+: *"+([^"]+)"')
_START = re.compile(r'"t_start"+: *(\d+(\.\d*)?)')
_NOT_TRAINING = re.compile(r"(?<![a-z])(eval|evaluation|test)(?![a-z])", re.IGNORECASE)
_COLUMNS = {"return": "r", "length": "l"}


@dataclass(frozen=True, eq=False)
class _Monitor:
    path: Path
    lengths: np.ndarray
    scores: np.ndarray
    began: float
    ended: float
    """Clock times, or NaN if the file lacks them."""


def is_monitor(path: Path) -> bool:
    return path.name.lower().endswith("monitor.csv")


def monitored_env(path: Path) -> str:
    found = _ENV_ID.search(head_of(path))
    return found[1] if found and found[1] != "None" else ""


def by_training_run(paths: Sequence[Path], reading: Reading) -> dict[str, list[Path]]:
    """The files of one folder. Those named for a seed are runs of their own, and the rest go under `""`.

    An evaluation environment may have its own monitor file, whose steps are no frames of training.
    """
    training = []
    for path in paths:
        if _NOT_TRAINING.search(path.name) or path.parent.name == "eval":
            reading.warnings.append(f"Left out: by its name, {path} does not list training episodes.")
        else:
            training.append(path)
    return grouped(training, _run_name)


def read_episodes(paths: Sequence[Path], environments: int, reading: Reading) -> Samples:
    """Of one training run, which wrote a file for each environment, and again each time that it resumed."""
    parts = _in_sequence([each for path in paths if (each := _read(path, reading))])
    if len(parts) > 1:
        reading.warnings.append(
            f"{listed(str(part[0].path) for part in parts)} were written one after another, so they are read "
            "as parts of one training run. If they are separate runs, put seed0, seed1... in their names."
        )
    frames, scores = [np.empty(0)], [np.empty(0)]
    before = 0
    for part in parts:
        if len({re.sub(r"\d+", "", each.path.name) for each in part}) > 1:
            reading.warnings.append(
                f"{listed(str(each.path) for each in part)} are read as the environments of one training "
                "run. If they are separate runs, give each its own folder."
            )
        # Training steps its environments together, so one file's step stands for a frame in each of them.
        ends = [before + np.cumsum(each.lengths) * max(environments, len(part)) for each in part]
        before = max(each[-1] for each in ends)
        frames += ends
        scores += [each.scores for each in part]
    order = np.argsort(np.concatenate(frames), kind="stable")
    return Samples(np.concatenate(frames)[order], np.concatenate(scores)[order])


def _stem(path: Path) -> str:
    return path.name[: -len("monitor.csv")].rstrip("._-")


def _run_name(path: Path) -> str:
    """`ppo_seed3_0.monitor.csv` is environment 0 of the run `ppo_seed3`."""
    stem = _stem(path)
    number = Address.of([stem]).number
    if not number:
        return ""
    before, _, after = stem.partition(number)
    return before + number + re.sub(r"[-_.]\d+$", "", after)


def _read(path: Path, reading: Reading) -> _Monitor | None:
    if path.stat().st_size == 0:
        return None
    column = _COLUMNS.get(reading.score, reading.score)
    try:
        table = read_numbers(path, list(dict.fromkeys([column, "l"])), ["t"], switches=True)
    except MissingColumns as error:
        if reading.score in _COLUMNS:
            raise
        raise MissingScore(f"{path} has no column {column}. Monitor's info_keywords adds one.") from error
    reading.warnings += table.warnings
    if len(wrong := table.lines[~(table.columns["l"] > 0)]):
        raise BadInput(f"{path}, line {wrong[0]}: the episode has no length. Fix or remove that line.")
    if not len(table.lines):
        return None
    start = _START.search(table.title)
    began = float(start[1]) if start else np.nan
    return _Monitor(path, table.columns["l"], table.columns[column], began, began + table.columns["t"].max())


def _in_sequence(monitors: Sequence[_Monitor]) -> list[list[_Monitor]]:
    """A part begins with a file that was opened after all the earlier ones had ended."""
    if any(np.isnan(each.ended) for each in monitors):
        return [list(monitors)]
    parts: list[list[_Monitor]] = []
    ended = -np.inf
    for monitor in sorted(monitors, key=lambda each: each.began):
        if monitor.began >= ended:
            parts.append([])
        parts[-1].append(monitor)
        ended = max(ended, monitor.ended)
    return [sorted(part, key=monitors.index) for part in parts]
