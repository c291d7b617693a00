"""Logs of named scalars: TensorBoard's event files, and SB3's progress.csv."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from farm.errors import BadInput, did_you_mean, install_hint
from farm.inputs.tables import read_numbers
from farm.jobs.analyze.trials import MissingScore, Mode, Reading, head_of
from farm.report.numbers import listed
from farm.stats.learning_curves import LEAST_POINTS

Series = tuple[np.ndarray, np.ndarray]
"""Steps, and the value at each."""

_STEPS = "time/total_timesteps"
# What SB3, CleanRL and rsl_rl call them. CleanRL's eval/episodic_return counts episodes, so it is no curve.
_TAGS = {
    "return": ("eval/mean_reward", "rollout/ep_rew_mean", "charts/episodic_return", "Train/mean_reward"),
    "length": (
        "eval/mean_ep_length",
        "rollout/ep_len_mean",
        "charts/episodic_length",
        "Train/mean_episode_length",
    ),
    "is_success": ("eval/success_rate", "rollout/success_rate"),
}


@dataclass(frozen=True, eq=False)
class Scalar:
    source: Path
    tag: str
    steps: np.ndarray
    values: np.ndarray

    @property
    def mode(self) -> Mode:
        return _mode(self.tag)


def is_events(path: Path) -> bool:
    return ".tfevents." in path.name and not path.name.endswith(".profile-empty")


def is_progress(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv") and _STEPS in head_of(path).lower().replace(" ", "_")


def read_progress(path: Path, reading: Reading) -> Scalar:
    table = read_numbers(path, [_STEPS], _tags(reading))
    reading.warnings += table.warnings
    steps = table.columns[_STEPS]
    series = {}
    for tag in _tags(reading):
        # Each row holds only what was recorded at its step.
        if (logged := ~np.isnan(table.columns[tag] + steps)).any():
            series[tag] = steps[logged], table.columns[tag][logged]
    return _chosen(path, series, reading)


def read_events(files: Sequence[Path], reading: Reading) -> Scalar:
    """The files of one folder are one run, as they are to TensorBoard."""
    try:
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError as error:
        raise MissingScore(f"{files[0]} is an event file. {install_hint('tensorboard')}") from error
    source = files[0] if len(files) == 1 else files[0].parent
    # 0 keeps every point, where the default is a sample.
    sizes = {"scalars": 0, "tensors": 0, "distributions": 1, "images": 1, "audio": 1}
    try:
        events = EventAccumulator(str(source), sizes).Reload()
    except Exception as error:
        raise BadInput(f"Cannot read {source}: {error}. Restore it, or leave it out.") from error
    points = {tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
    for tag in events.Tags()["tensors"]:
        if (
            events.summary_metadata.get(tag)
            and events.SummaryMetadata(tag).plugin_data.plugin_name == "scalars"
        ):
            points[tag] = [(e.step, make_ndarray(e.tensor_proto).item()) for e in events.Tensors(tag)]
    arrays = {tag: np.array(each, float).reshape(-1, 2) for tag, each in points.items()}
    series = {tag: (each[:, 0], each[:, 1]) for tag, each in arrays.items()}
    return _chosen(files[0].parent, series, reading, sorted(series))


def _mode(tag: str) -> Mode:
    return "eval" if tag.lower().startswith("eval") else "train"


def _tags(reading: Reading) -> list[str]:
    """Where the score may be, best first."""
    key = reading.score
    tags = [*_TAGS.get(key, ()), *(f"{group}/{key}" for group in ("eval", "rollout", "charts"))]
    return [*(tag for tag in tags if reading.mode != "train" or _mode(tag) == "train"), key]


def _chosen(source: Path, series: dict[str, Series], reading: Reading, known: Sequence[str] = ()) -> Scalar:
    present = [tag for tag in _tags(reading) if tag in series]
    if not present:
        hint = did_you_mean(reading.score, known) or (f" It has {listed(known)}." if known else "")
        raise MissingScore(f"{source} does not log {reading.score}.{hint} --score takes any scalar's name.")
    tag = next((tag for tag in present if len(series[tag][0]) >= LEAST_POINTS), present[0])
    steps, values = series[tag]
    if len(back := np.flatnonzero(np.diff(steps) < 0)):
        reading.warnings.append(
            f"In {source}, {tag} goes back from step {steps[back[0]]:,.0f} to {steps[back[0] + 1]:,.0f}, as "
            "when training resumes from an earlier checkpoint. Every point counts, as in TensorBoard."
        )
    if tag.startswith("Train/"):
        reading.warnings.append("rsl_rl logs by iteration, so the frames of its curves are iterations.")
    return Scalar(source, tag, steps, values)
