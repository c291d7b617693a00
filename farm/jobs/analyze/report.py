"""An analysis for people: its document, and the files that it leaves in its run folder."""

import io
import zipfile
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from farm.errors import BadInput
from farm.jobs.analyze.result import AnalysisResult, TrialResult, differing_settings, on_env
from farm.jobs.analyze.trials import Setting, nullable
from farm.jobs.job import Job
from farm.jobs.reporting import REPORT, with_run_sections
from farm.report.document import (
    Block,
    Caution,
    Chart,
    Document,
    Facts,
    Line,
    Lines,
    Panels,
    Points,
    Scatter,
    Section,
    Table,
    Text,
    describe,
)
from farm.report.numbers import count, number
from farm.report.tables import as_csv
from farm.stats.learning_curves import METRICS, WINDOW, Metrics, moving_average
from farm.store.folder import RunFolder

ARCHIVE = "analysis.zip"
_MOST_PLOTTED_TOGETHER = 8
_MOST_TRIALS_IN_REPORT = 30
_MEANINGS = [
    ("session", "One training run."),
    ("trial", "The sessions of one configuration, which differ only in their seeds."),
    ("final return MA", f"The mean of the last {WINDOW} returns."),
    (
        "strength",
        "The mean over training of the return minus the baseline. Max and final are its largest and last.",
    ),
    (
        "sample efficiency",
        "The mean of 1 / frames, weighted by strength. It is higher if strength comes sooner.",
    ),
    ("training efficiency", "The same, with optimiser steps in place of frames."),
    ("stability", "1 minus the share of strength that is lost between checkpoints. It is 1 if none ever is."),
    (
        "consistency",
        "1 minus twice the spread across sessions, as a share of strength. It is 1 if they all agree.",
    ),
]
_AVERAGE = f"moving average of {WINDOW} points"
_SPREAD = "Bands are one standard deviation across sessions."
_SERIES = ("sample_efficiency", "training_efficiency", "stability", "consistency")
_EXPERIMENT = "experiment.csv"


@describe.register
def _document(result: AnalysisResult) -> Document:
    files = [("Run", str(result.run))]
    if result.archive:
        files.append(("Archive", str(result.run / ARCHIVE)))
    sections = [
        Section("Ranking", [_ranking(env, group) for env, group in result.by_environment.items()]),
        Section("Learning curves", list(_curve_charts(result))),
        Section("Trials", list(_each_trial(result.trials, result.score.key)), detail=True),
        Section("Settings", list(_settings(result)), detail=True),
        Section("Sessions", [_sessions(result.trials)], detail=True),
        Section("What the metrics mean", [Facts(_MEANINGS)], detail=True),
        Section("", [Facts(files), *map(Caution, result.warnings)]),
    ]
    return Document("Learning curves", _answer(result), sections, [each.trial.name for each in result.trials])


def _answer(result: AnalysisResult) -> str:
    trials = count(len(result.trials), "trial")
    if (envs := len(result.by_environment)) > 1:
        return f"There are {trials} on {envs} environments. Each environment is ranked separately."
    best = result.trials[0]
    rank = f"the strongest of {trials}" if len(result.trials) > 1 else "the only trial"
    strength = number(best.metrics.values["strength"])
    side = "below" if result.score.minimize else "above"
    return (
        f"{best.trial.name} is {rank}{on_env(str(best.trial.env))}: over training, its {result.score.key} "
        f"averages {strength} {side} a baseline of {number(best.baseline.value)}."
    )


def _curve_charts(result: AnalysisResult) -> Iterator[Chart]:
    for env, group in result.by_environment.items():
        if len(group) < 2:
            continue
        shown = group[:_MOST_PLOTTED_TOGETHER]
        which = f"The {len(shown)} strongest" if len(shown) < len(group) else "The"
        for averaged in (False, True):
            yield _experiment_chart(f"{which} trials{on_env(env)}", shown, result.score.key, averaged)


def _each_trial(trials: Sequence[TrialResult], key: str) -> Iterator[Block]:
    if len(trials) > _MOST_TRIALS_IN_REPORT:
        yield Text(f"These are the first {_MOST_TRIALS_IN_REPORT}. The run's trials folder has them all.")
    for each in trials[:_MOST_TRIALS_IN_REPORT]:
        yield _returns_chart(each.trial.name, each.metrics, key)
        yield _series_chart(each)


def _settings(result: AnalysisResult) -> Iterator[Block]:
    for env, group in result.by_environment.items():
        if names := differing_settings(group):
            rows = [[r.trial.name, *(_text(r.trial.settings.get(n, "")) for n in names)] for r in group]
            yield Table(f"Settings that differ{on_env(env)}", ["trial", *names], rows)
    for env, group in result.by_environment.items():
        yield from _setting_charts(env, group)


def _text(setting: object) -> str:
    return "none" if setting is None else str(setting)


def _ranking(env: str, group: Sequence[TrialResult]) -> Table:
    """Without the metrics that no trial has."""
    metrics = [name for name in METRICS if any(r.metrics.values[name] is not None for r in group)]
    rows = [[r.trial.name, len(r.sessions), r.frames, *map(r.metrics.values.get, metrics)] for r in group]
    columns = ["trial", "sessions", "frames", *map(_spoken, metrics)]
    note = f"Baseline {group[0].baseline.origin}."
    frames = [result.frames for result in group]
    if max(frames) > 1.1 * min(frames):
        note += " Trials differ in length, and each is averaged over its own."
    return Table(env or "Unnamed environment", columns, rows, note)


def _sessions(results: Sequence[TrialResult]) -> Table:
    metrics = list(results[0].sessions[0].values)
    rows = [
        [session.name, result.trial.name, len(session.frames), *found.values.values()]
        for result in results
        for session, found in zip(result.trial.sessions, result.sessions, strict=True)
    ]
    return Table("Sessions", ["session", "trial", "points", *map(_spoken, metrics)], rows)


# Remembered, so that a chart that is both saved and in the report is drawn once.
@lru_cache
def _returns_chart(name: str, metrics: Metrics, key: str) -> Lines:
    """Of a session or a trial."""
    lines = [_returns(key, metrics), _returns(_AVERAGE, metrics, averaged=True)]
    return Lines(name, lines, "frames", key, _SPREAD if lines[0].low is not None else "")


@lru_cache
def _series_chart(result: TrialResult) -> Panels:
    series = result.metrics.series
    charts = [
        Lines(_spoken(name), [Line("", series["frame"], series[name])], "frames")
        for name in _SERIES
        if not np.isnan(series[name]).all()
    ]
    return Panels(f"{result.trial.name}: metrics over training", charts)


def _experiment_chart(name: str, results: Sequence[TrialResult], key: str, averaged: bool) -> Lines:
    lines = [_returns(result.trial.name, result.metrics, averaged) for result in results]
    note = _SPREAD if any(line.low is not None for line in lines) else ""
    return Lines(f"{name}: {_AVERAGE}" if averaged else name, lines, "frames", key, note)


def _setting_charts(env: str, results: Sequence[TrialResult]) -> list[Panels]:
    """A setting that only one algorithm has, at one value, leaves nothing to plot."""
    charts = []
    for setting in differing_settings(results):
        having = [result for result in results if setting in result.trial.settings]
        values = [result.trial.settings[setting] for result in having]
        if len(set(values)) > 1:
            panels = [_against(metric, having, setting, values) for metric in METRICS]
            drawn = [panel for panel in panels if not np.isnan(panel.series[0].y).all()]
            charts.append(Panels(f"{env}: metrics by {setting}" if env else f"Metrics by {setting}", drawn))
    return charts


def _spoken(metric: str) -> str:
    return metric.replace("_ma", " MA").replace("_", " ")


def _returns(label: str, metrics: Metrics, averaged: bool = False) -> Line:
    smooth = moving_average if averaged else np.asarray
    frames, returns = metrics.series["frame"], smooth(metrics.series["return"])
    if np.isnan(deviations := metrics.series.get("return_std", np.array(np.nan))).all():
        return Line(label, frames, returns)
    return Line(label, frames, returns, returns - smooth(deviations), returns + smooth(deviations))


def _against(metric: str, results: Sequence[TrialResult], setting: str, values: Sequence[Setting]) -> Scatter:
    y = np.array([result.metrics.values[metric] for result in results], float)
    if not all(type(value) in (int, float) for value in values):
        return Scatter(_spoken(metric), [Points("", [str(value) for value in values], y)], setting)
    x = np.array(values, float)
    return Scatter(_spoken(metric), [Points("", x, y)], setting, log_x=bool(0 < 50 * x.min() <= x.max()))


def require_room(folder: Path) -> None:
    for name in (_EXPERIMENT, ARCHIVE, "sessions", "trials", "figures"):
        if (folder / name).exists():
            raise BadInput(f"{folder} already holds {name}. Give --out a new or empty folder.")


def save_outputs(result: AnalysisResult, job: Job, run: RunFolder) -> None:
    from farm.report.files import save, save_report  # Here, so that a stored run opens without matplotlib.

    document = result.document()
    saved = [save(run.path / name, data) for name, data in _files(result, document)]
    saved.append(save_report(with_run_sections(document, job, run), run.path / REPORT))
    if result.archive:
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as file:
            for path in saved:
                file.write(path, path.relative_to(run.path))
        save(run.path / ARCHIVE, packed.getvalue())


def _files(result: AnalysisResult, document: Document) -> Iterator[tuple[str, bytes]]:
    from farm.report.figures import Style, figure_bytes
    from farm.report.files import file_stems

    style = Style.of(document)
    key = result.score.key
    yield _EXPERIMENT, as_csv(result.experiment()).encode()
    stems = file_stems([each.trial.name for each in result.trials])
    for stem, each in zip(stems, result.trials, strict=True):
        returns = _returns_chart(each.trial.name, each.metrics, key)
        yield f"trials/{stem}.json", _json({**each.as_json(), "settings": each.trial.settings}, each.metrics)
        yield f"trials/{stem}.svg", figure_bytes(returns, "svg", style)
        yield f"trials/{stem}.metrics.svg", figure_bytes(_series_chart(each), "svg", style)
        names = file_stems([session.name for session in each.trial.sessions])
        for name, session, metrics in zip(names, each.trial.sessions, each.sessions, strict=True):
            about = {"session": session.name, "trial": each.trial.name, "source": session.source}
            values = {**about, **metrics.values, "baseline": each.baseline.value}
            chart = returns if len(names) == 1 else _returns_chart(session.name, metrics, key)
            yield f"sessions/{stem}/{name}.json", _json(values, metrics)
            yield f"sessions/{stem}/{name}.svg", figure_bytes(chart, "svg", style)
    sections = [section for section in document.sections if section.title != "Trials"]
    across = [block for section in sections for block in section.blocks if isinstance(block, Chart)]
    for stem, figure in zip(file_stems([chart.name for chart in across]), across, strict=True):
        yield f"figures/{stem}.svg", figure_bytes(figure, "svg", style)


def _json(values: dict[str, Any], metrics: Metrics) -> bytes:
    series = {name: nullable(series) for name, series in metrics.series.items()}
    return msgspec.json.format(msgspec.json.encode({**values, "series": series})) + b"\n"
