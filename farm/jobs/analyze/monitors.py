"""SB3's monitor files, which list training episodes, as curves over frames."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from farm.errors import BadInput
from farm.inputs.tables import read_numbers
from farm.report.document import round_step

_MOST_POINTS = 100
_LEAST_POINTS = 10
_ENV_ID = re.compile(r'"env_id"+: *"+([^"]+)"')
_NOT_TRAINING = re.compile(r"(?<![a-z])(eval|evaluation|test)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Episodes:
    ends: np.ndarray
    """How many frames training had taken when each episode ended, in order."""
    returns: np.ndarray


def is_monitor(path: Path) -> bool:
    return path.name.lower().endswith("monitor.csv")


def of_training(paths: Sequence[Path], cautions: list[str]) -> list[Path]:
    """An evaluation environment may have its own monitor file, whose steps are no frames of training."""
    others = [path for path in paths if _NOT_TRAINING.search(path.name)]
    cautions += [f"Left out: by its name, {path} does not list training episodes." for path in others]
    return [path for path in paths if path not in others]


def monitored_env(path: Path) -> str:
    with path.open(errors="replace") as file:
        # Without its zero bytes, UTF-16 reads as ASCII.
        found = _ENV_ID.search(file.read(4096).replace("\0", ""))
    return found[1] if found and found[1] != "None" else ""


def read_episodes(paths: Sequence[Path], environments: int, cautions: list[str]) -> Episodes:
    """Training steps its environments together, so one file's step stands for a frame in each of them."""
    ends, returns = [np.empty(0)], [np.empty(0)]
    for path in paths:
        if path.stat().st_size == 0:
            continue
        table = read_numbers(path, ["r", "l"])
        cautions += table.cautions
        if len(wrong := table.lines[~(table.columns["l"] > 0)]):
            raise BadInput(f"{path}, line {wrong[0]}: the episode has no length. Mend or remove that line.")
        ends.append(np.cumsum(table.columns["l"]) * max(environments, len(paths)))
        returns.append(table.columns["r"])
    order = np.argsort(np.concatenate(ends), kind="stable")
    return Episodes(np.concatenate(ends)[order], np.concatenate(returns)[order])


def grid_step(sessions: Sequence[Episodes]) -> float:
    """One for all the sessions that are ranked together, since the metrics depend on it."""
    typical = float(np.median([episodes.ends[-1] for episodes in sessions]))
    longest_wait = max(np.diff(episodes.ends, prepend=0).max() for episodes in sessions)
    return round_step(max(1, 0.95 * typical / _MOST_POINTS, min(longest_wait, typical / _LEAST_POINTS)))


def on_grid(episodes: Episodes, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Frames, and the mean return of the episodes that ended in the step up to each."""
    points = max(1, round(episodes.ends[-1] / step))
    scored = ~np.isnan(episodes.returns)
    places = np.minimum(np.ceil(episodes.ends[scored] / step).astype(int), points) - 1
    sums, counts = (np.bincount(places, weights, points) for weights in (episodes.returns[scored], None))
    return step * np.arange(1, points + 1), sums / np.where(counts, counts, np.nan)
