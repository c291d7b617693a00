"""The files that an analysis leaves in its run folder."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from farm.errors import BadInput
from farm.jobs.analyze import charts
from farm.jobs.analyze.result import ARCHIVE, AnalysisResult
from farm.jobs.analyze.trials import nullable
from farm.jobs.job import Job
from farm.jobs.reporting import REPORT, with_run_sections
from farm.report.figures import figure_bytes
from farm.report.files import file_stems, save, save_report
from farm.report.tables import as_csv
from farm.stats.learning_curves import Metrics
from farm.store.folder import RunFolder

_EXPERIMENT = "experiment.csv"


def require_room(folder: Path) -> None:
    for name in (_EXPERIMENT, ARCHIVE, "sessions", "trials", "figures"):
        if (folder / name).exists():
            raise BadInput(f"{folder} already holds {name}. Give --out a new or empty folder.")


def save_outputs(result: AnalysisResult, job: Job, run: RunFolder, archive: bool) -> None:
    saved = [save(run.path / name, data) for name, data in _files(result)]
    saved.append(save_report(with_run_sections(result.document(), job, run), run.path / REPORT))
    if archive:
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as file:
            for path in saved:
                file.write(path, path.relative_to(run.path))
        save(run.path / ARCHIVE, packed.getvalue())


def _files(result: AnalysisResult) -> Iterator[tuple[str, bytes]]:
    yield _EXPERIMENT, as_csv(result.experiment()).encode()
    stems = file_stems([each.trial.name for each in result.trials])
    for stem, each, (returns, series) in zip(stems, result.trials, result.trial_charts, strict=True):
        yield f"trials/{stem}.json", _json({**each.as_json(), "settings": each.trial.settings}, each.metrics)
        yield f"trials/{stem}.svg", figure_bytes(returns, "svg")
        yield f"trials/{stem}.metrics.svg", figure_bytes(series, "svg")
        names = file_stems([session.name for session in each.trial.sessions])
        for name, session, metrics in zip(names, each.trial.sessions, each.sessions, strict=True):
            about = {"session": session.name, "trial": each.trial.name, "source": session.source}
            values = {**about, **metrics.values, "baseline": each.baseline.value}
            chart = returns if len(names) == 1 else charts.returns_chart(session.name, metrics)
            yield f"sessions/{stem}/{name}.json", _json(values, metrics)
            yield f"sessions/{stem}/{name}.svg", figure_bytes(chart, "svg")
    across = [*result.curve_charts, *result.setting_charts]
    for stem, chart in zip(file_stems([chart.name for chart in across]), across, strict=True):
        yield f"figures/{stem}.svg", figure_bytes(chart, "svg")


def _json(values: dict[str, Any], metrics: Metrics) -> bytes:
    series = {name: nullable(series) for name, series in metrics.series.items()}
    return msgspec.json.format(msgspec.json.encode({**values, "series": series})) + b"\n"
