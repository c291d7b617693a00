"""A recording's report: what was saved, and how to load it."""

from collections.abc import Iterator
from pathlib import Path

from farm.jobs.record.datasets import format_of
from farm.jobs.record.result import RecordingResult
from farm.report.document import Block, Caution, Cell, Code, Document, Facts, Section, Table, Text, describe
from farm.report.numbers import count, duration


@describe.register
def _describe(result: RecordingResult) -> Document:
    job = result.job
    answer = "Nothing is saved."
    if result.is_saved:
        places = " and ".join(filter(None, [job.to, job.videos]))
        amount = f"{count(result.episodes, 'episode')} ({count(result.steps, 'step')})"
        answer = f"Saved {amount} in {places}. Each matches its stored result."
    facts = Facts([("Took", duration(result.seconds)), ("Run", str(result.run))])
    blocks = [*_loading(result), *_differences(result), facts, *map(Caution, result.warnings)]
    return Document("Recording", answer, [Section("", blocks)])


def _loading(result: RecordingResult) -> Iterator[Block]:
    if not (result.is_saved and result.job.to):
        return
    path = Path(result.job.to)
    lines = {
        "csv": f"steps = pandas.read_csv({str(path)!r})",
        "npz": f"steps = numpy.load({str(path)!r})",
        "minari": f"dataset = minari.MinariDataset({str(path / 'data')!r})",
    }
    yield Text("To load:")
    yield Code(lines[format_of(path)])


def _differences(result: RecordingResult) -> Iterator[Block]:
    rows: list[list[Cell]] = [
        [
            each.policy + (f", cell {each.cell}" if each.cell else ""),
            str(each.episode),
            repr(each.stored[0]),
            repr(each.again[0]),
            each.stored[1],
            each.again[1],
        ]
        for each in result.examples
    ]
    if rows:
        columns = ["policy", "episode", "stored return", "now", "stored length", "now"]
        yield Table("Episodes that differ", columns, rows)
