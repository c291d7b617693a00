"""A job's rows as CSV."""

import csv
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from farm.errors import BadInput
from farm.files import replacing
from farm.jobs.job import Export
from farm.report.tables import csv_text
from farm.store.folder import RunFolder
from farm.work import Column


def save_csv(export: Export, path: Path, run: RunFolder) -> None:
    if run.owns(path):
        raise BadInput(f"{path} is part of the run itself. Export to another file.")
    try:
        with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
            write_csv(export, file)
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}. Choose another file.") from error


def write_csv(export: Export, file: IO[str]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(csv_text, export.header))
    for chunk in export.chunks:
        writer.writerows(zip(*map(_cells, chunk), strict=True))


def _cells(column: Column) -> Sequence[Any]:
    if not isinstance(column, np.ndarray):
        return list(map(functools.cache(csv_text), column))
    cells = column.tolist()
    if column.dtype.kind == "f":
        for row in np.flatnonzero(np.isnan(column)).tolist():
            cells[row] = ""
    return cells
