"""SLM Lab's metrics of a training run. NaN marks an empty return, and None an undefined metric."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

WINDOW = 100
LEAST_POINTS = 3
METRICS = (
    "final_return_ma",
    "strength",
    "max_strength",
    "final_strength",
    "sample_efficiency",
    "training_efficiency",
    "stability",
    "consistency",
)


@dataclass(frozen=True, eq=False)
class Curve:
    """One session: the mean return at each checkpoint."""

    frames: np.ndarray
    returns: np.ndarray
    opt_steps: np.ndarray
    """NaN where they were not recorded."""

    def at(self, points: np.ndarray) -> "Curve":
        return Curve(self.frames[points], self.returns[points], self.opt_steps[points])


@dataclass(frozen=True, eq=False)
class Metrics:
    values: dict[str, float | None]
    series: dict[str, np.ndarray]
    """One value for each checkpoint."""


def session_metrics(curve: Curve, baseline: float, sign: int = 1) -> Metrics:
    """With a `sign` of -1, strength is how far the curve lies below the baseline."""
    strengths = sign * (curve.returns - baseline)
    sample_efficiency, sample_series = _efficiency(strengths, curve.frames)
    training_efficiency, training_series = _efficiency(strengths, curve.opt_steps)
    drops = np.append(np.minimum(np.diff(strengths), 0), np.nan)
    values = {
        "final_return_ma": _mean(curve.returns[-WINDOW:]),
        "strength": _mean(strengths),
        "max_strength": np.fmax.reduce(strengths),
        "final_strength": strengths[-1],
        "sample_efficiency": sample_efficiency,
        "training_efficiency": training_efficiency,
        "stability": 1 - abs(_ratio(_sum(drops), _sum(strengths[:-1]))),
    }
    series = {
        "frame": curve.frames,
        "opt_step": curve.opt_steps,
        "return": curve.returns,
        "strength": strengths,
        "sample_efficiency": sample_series,
        "training_efficiency": training_series,
        "stability": 1 - abs(_ratio(drops, strengths)),
    }
    return Metrics({name: _defined(value) for name, value in values.items()}, series)


def trial_metrics(curves: Sequence[Curve], baseline: float, sign: int = 1) -> Metrics:
    """The curves are equally long: see `shared_checkpoints`. Series are means across sessions."""
    sessions = [session_metrics(curve, baseline, sign) for curve in curves]
    values = {name: _mean(np.array([s.values[name] for s in sessions], float)) for name in sessions[0].values}
    series = {name: _mean(np.array([s.series[name] for s in sessions])) for name in sessions[0].series}
    deviations = spread(np.array([session.series["strength"] for session in sessions]))
    values["consistency"] = 1 - 2 * _ratio(_sum(deviations), _sum(series["strength"]))
    series["consistency"] = 1 - 2 * _ratio(deviations, series["strength"])
    series["return_std"] = deviations
    return Metrics({name: _defined(value) for name, value in values.items()}, series)


def shared_checkpoints(curves: Sequence[Curve]) -> list[Curve]:
    """Cuts unequal curves to the frames that all have, or to the shortest if their frames mostly differ."""
    lengths = [len(curve.frames) for curve in curves]
    common = functools.reduce(np.intersect1d, (curve.frames for curve in curves))
    if len(set(lengths)) > 1 and len(common) >= max(LEAST_POINTS, min(lengths) / 2):
        return [curve.at(np.searchsorted(curve.frames, common)) for curve in curves]
    return [curve.at(np.arange(min(lengths))) for curve in curves]


def moving_average(values: np.ndarray) -> np.ndarray:
    """The mean of each point and those before it, `WINDOW` at most."""
    known = ~np.isnan(values)
    sums, counts = (
        np.convolve(v, np.ones(WINDOW))[: len(values)] for v in (np.where(known, values, 0), known)
    )
    return _ratio(sums, counts)


def spread(sessions: np.ndarray) -> np.ndarray:
    """The sample standard deviation down each column."""
    squares = (sessions - _mean(sessions)) ** 2
    return np.sqrt(_ratio(_sum(squares), (~np.isnan(sessions)).sum(axis=0) - 1))


def _efficiency(strengths: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rates = _ratio(strengths, times)
    running = _ratio(np.nancumsum(rates), np.nancumsum(strengths))
    return _ratio(_sum(rates), _sum(strengths)), np.where(np.isnan(rates), np.nan, running)


def _sum(values: np.ndarray) -> np.ndarray:
    """Along the first axis, skipping NaN. A sum of nothing is NaN, not 0."""
    return np.where(np.isnan(values).all(axis=0), np.nan, np.nansum(values, axis=0))


def _mean(values: np.ndarray) -> np.ndarray:
    return _ratio(_sum(values), (~np.isnan(values)).sum(axis=0))


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below == 0, np.nan, below)


def _defined(value: np.ndarray) -> float | None:
    return float(value) if np.isfinite(value) else None
