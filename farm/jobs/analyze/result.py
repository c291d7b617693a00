"""What an analysis found: the metrics of every trial, ranked within each environment."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from farm.jobs.analyze.baselines import Baseline
from farm.jobs.analyze.trials import Samples, Trial, grid_step
from farm.jobs.episodes.score import Score
from farm.jobs.job import Export, RunResult
from farm.report import numbers
from farm.report.document import Cell, Table
from farm.stats.learning_curves import (
    METRICS,
    Curve,
    Metrics,
    session_metrics,
    shared_checkpoints,
    trial_metrics,
)
from farm.work import Column


@dataclass(frozen=True, eq=False)
class TrialResult:
    trial: Trial
    baseline: Baseline
    sessions: list[Metrics]
    """Each over its whole length."""
    metrics: Metrics
    """Over the checkpoints that the sessions share."""
    cautions: list[str]

    @property
    def frames(self) -> int:
        return round(self.metrics.series["frame"][-1])

    def as_json(self) -> dict[str, Any]:
        return {
            "trial": self.trial.name,
            "sessions": len(self.sessions),
            **{name: self.metrics.values[name] for name in METRICS},
            "env": str(self.trial.env) or None,
            "baseline": self.baseline.value,
        }


def trial_results(
    trials: Sequence[Trial], baselines: Mapping[str, Baseline], sign: int = 1
) -> list[TrialResult]:
    """Strongest first within each environment. Strengths on different ones are in different units."""
    results = [_result(trial, baselines[str(trial.env)], sign) for trial in trials]
    return sorted(results, key=lambda result: (str(result.trial.env), -_strength(result)))


def differing_settings(results: Sequence[TrialResult]) -> list[str]:
    known = [result.trial.settings for result in results if result.trial.settings]
    names = sorted({name for settings in known for name in settings})
    return [name for name in names if len({settings.get(name) for settings in known}) > 1]


def _strength(result: TrialResult) -> float:
    strength = result.metrics.values["strength"]
    return -math.inf if strength is None else strength


def _aligned(curves: list[Curve]) -> list[Curve]:
    """On one grid, unless they already have their points at the same frames."""
    longest = max((curve.frames for curve in curves), key=len)
    if all(np.array_equal(curve.frames, longest[: len(curve.frames)]) for curve in curves):
        count = min(len(curve.frames) for curve in curves)
        if (np.diff(longest) > 0).all() or count == len(longest):
            return curves
    samples = [Samples(curve.frames, curve.returns) for curve in curves]
    grids = [each.on_grid(grid_step(samples)) for each in samples]
    return [Curve(frames, scores, np.full(len(frames), np.nan)) for frames, scores in grids]


def _result(trial: Trial, baseline: Baseline, sign: int) -> TrialResult:
    curves = [session.curve() for session in trial.sessions]
    aligned = _aligned(curves) if trial.irregular else curves
    shared = shared_checkpoints(aligned)
    metrics = trial_metrics(shared, baseline.value, sign)
    lengths = [len(curve.frames) for curve in aligned]
    cautions = []
    if min(lengths) < max(lengths):
        shortest = trial.sessions[lengths.index(min(lengths))].name
        cautions.append(
            f"The sessions of {trial.name} are of unequal length ({shortest} has {min(lengths):,} points, "
            f"the longest {max(lengths):,}), so the trial is cut to the "
            f"{numbers.count(len(shared[0].frames), 'checkpoint')} that they share."
        )
    if not all(np.allclose(curve.frames, shared[0].frames, rtol=0.05) for curve in shared):
        cautions.append(
            f"The sessions of {trial.name} have checkpoints at different frames. They are matched in order."
        )
    if (metrics.values["strength"] or 0) < 0:
        cautions.append(
            f"{trial.name} is worse than its baseline on average, so its efficiencies, stability and "
            "consistency, which divide by strength, do not have their usual meaning."
        )
    sessions = [session_metrics(curve, baseline.value, sign) for curve in curves]
    return TrialResult(trial, baseline, sessions, metrics, cautions)


class AnalysisResult(RunResult):
    """The trials of an analysis, strongest first within each environment."""

    def __init__(
        self,
        run: Path,
        trials: Sequence[Trial],
        baselines: Mapping[str, Baseline],
        warnings: Sequence[str],
        clean: bool,
        archive: bool,
        score: Score,
    ) -> None:
        self.run = run
        self.clean = clean
        self.trials = trial_results(trials, baselines, score.sign)
        self.score = score
        self.by_environment: dict[str, list[TrialResult]] = defaultdict(list)
        for result in self.trials:
            self.by_environment[str(result.trial.env)].append(result)
        self._warnings = warnings
        self.archive = archive

    @property
    def warnings(self) -> list[str]:
        mixed = [
            f"Some trials{on_env(env)} have evaluation returns and others only training returns, which "
            "exploration lowers. To rank like with like, use --mode train."
            for env, group in self.by_environment.items()
            if {"eval", "train"} <= {result.trial.mode for result in group}
        ]
        of_trials = [text for result in self.trials for text in (result.baseline.caution, *result.cautions)]
        return [text for text in dict.fromkeys([*self._warnings, *of_trials, *mixed]) if text]

    def experiment(self) -> Table:
        settings = differing_settings(self.trials)
        envs = len(self.by_environment) > 1
        rows: list[list[Cell]] = [
            [
                result.trial.name,
                *([str(result.trial.env)] if envs else []),
                *(result.trial.settings.get(name) for name in settings),
                *(result.metrics.values[name] for name in METRICS),
            ]
            for result in self.trials
        ]
        return Table("Experiment", ["trial", *(["env"] if envs else []), *settings, *METRICS], rows)

    def export(self) -> Export:
        table = self.experiment()
        return Export(table.columns, iter([list(map(_column, zip(*table.rows, strict=True)))]))

    def to_json(self) -> dict[str, Any]:
        return {
            "run": str(self.run),
            "score": self.score.key,
            "trials": [r.as_json() for r in self.trials],
            "warnings": self.warnings,
        }


def _column(cells: Sequence[Cell]) -> Column:
    """Numbers stay numbers, and whole ones whole."""
    kinds = {type(cell) for cell in cells if cell is not None}
    if kinds <= {int, float}:
        return np.array(cells, object if int in kinds else float)
    return ["" if cell is None else str(cell) for cell in cells]


def on_env(env: str) -> str:
    return f" on {env}" if env else ""
