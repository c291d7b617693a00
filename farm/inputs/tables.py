"""Columns of numbers, or of any values, from a CSV file, as a program, a spreadsheet or a person saved it."""

import csv
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from farm.errors import BadInput
from farm.inputs.text import read_text

MOST_BYTES = 256 * 2**20
_MOST_TITLE_LINES = 50
_EMPTY = {"", "nan", "na", "n/a", "#n/a", "<na>", "null", "none"}
_SWITCHES = {"true": "1", "false": "0"}
_SUMMARY = re.compile(r"\s*(totals?|sum|mean|average)\W*", re.IGNORECASE)
_GROUP_MARKS = " _'\u2019\u00a0\u202f"
_NUMBER = {
    decimal: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}([{_GROUP_MARKS}{group}]\d{{3}})+)([{decimal}]\d*)?([eE][-+]?\d+)?",
        re.ASCII,
    )
    for decimal, group in (".,", ",.")
}

Row = tuple[int, list[str]]
"""A line number and its cells."""


class MissingColumns(BadInput):
    """The file may be a sound table of something else."""


@dataclass(frozen=True, eq=False)
class NumberTable:
    columns: dict[str, np.ndarray]
    """NaN for an empty cell, and for an optional column that is not there."""
    lines: np.ndarray
    """Where each row stands in the file."""
    title: str
    """Whatever comes before the header."""
    warnings: list[str]


def read_numbers(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), switches: bool = False
) -> NumberTable:
    """Headers match whatever their case, spaces and underscores. Only the named columns must hold numbers.

    With `switches`, True and False are 1 and 0.
    """
    text = read_text(path, MOST_BYTES)
    title, delimiter, header = _find_header(path, text, required)
    places = {name: header.index(_key(name)) for name in (*required, *optional) if _key(name) in header}
    for name in places:
        if header.count(_key(name)) > 1:
            raise BadInput(f"{path} has two columns named {name}. Remove or rename one.")
    rows = _rows(path, text, len(title) + 1, delimiter, header)
    warnings = _drop_half_written(path, rows, len(header), places, ended=text.endswith("\n"))
    for row in rows:
        _check_shape(path, row, len(header), max(places.values()))
    lines = np.array([line for line, _ in rows], int)
    cells = {name: [row[place].strip() for _, row in rows] for name, place in places.items()}
    if switches:
        cells = {name: [_SWITCHES.get(cell.lower(), cell) for cell in each] for name, each in cells.items()}
    columns = {name: np.full(len(rows), np.nan) for name in optional} | _numbers(
        path, cells, lines, delimiter
    )
    return NumberTable(columns, lines, "".join(title), warnings)


def read_records(path: Path, is_known: Callable[[str], object]) -> dict[int, dict[str, Any]] | None:
    """By line, each row's cells that are not empty: numbers where they are, and otherwise text.

    The header is the first line with the most headings that are known. None if no line has one.
    """
    text = read_text(path)
    title, delimiter, cells = max(
        _possible_headers(text),
        key=lambda each: sum(bool(is_known(c)) for c in each[2]),
        default=([], "", []),
    )
    header = [cell.strip() for cell in cells]
    if not any(map(is_known, header)):
        return None
    while not header[-1]:
        header.pop()
    places = {name: place for place, name in enumerate(header) if name}
    if twice := [name for name in places if header.count(name) > 1]:
        raise BadInput(f"{path} has two columns named {twice[0]}. Remove or rename one.")
    rows = _rows(path, text, len(title) + 1, delimiter, list(map(_key, header)))
    for row in rows:
        _check_shape(path, row, len(header), len(header) - 1)
    lines = [line for line, _ in rows]
    columns = {name: [row[place].strip() for _, row in rows] for name, place in places.items()}
    numeric = {name: list(map(_numeric_text, column)) for name, column in columns.items()}
    numbers = _numbers(path, numeric, np.array(lines), delimiter)
    records: dict[int, dict[str, Any]] = {line: {} for line in lines}
    for name, column in columns.items():
        for line, cell, number in zip(lines, column, numbers[name].tolist(), strict=True):
            if not math.isnan(number):
                is_whole = number.is_integer() and not re.search(r"[.,]\d{0,2}$|[eE]", cell)
                records[line][name] = int(number) if is_whole else number
            elif cell.lower() not in _EMPTY - {"none", "null"}:
                records[line][name] = cell
    return records


def _numeric_text(cell: str) -> str:
    """Empty unless it is a number under either decimal mark."""
    plain = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    is_number = any(map(str.isdigit, plain)) and any(form.fullmatch(plain) for form in _NUMBER.values())
    return plain if is_number else ""


def _key(heading: str) -> str:
    return re.sub(r"[\s_#\ufeff-]", "", heading).casefold()


def _possible_headers(text: str) -> Iterator[tuple[list[str], str, list[str]]]:
    """Each of the first lines, split at each delimiter: the lines above it, the delimiter and its cells."""
    lines = list(itertools.islice(io.StringIO(text), _MOST_TITLE_LINES))
    for (number, line), delimiter in itertools.product(enumerate(lines), ",;\t|"):
        reader = csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
        yield lines[:number], delimiter, next(reader)


def _find_header(path: Path, text: str, required: Sequence[str]) -> tuple[list[str], str, list[str]]:
    missing = list(required)
    for title, delimiter, cells in _possible_headers(text):
        header = [_key(cell) for cell in cells]
        missing = min(missing, [name for name in required if _key(name) not in header], key=len)
        if not missing:
            while not header[-1]:
                header.pop()
            return title, delimiter, header
    raise MissingColumns(
        f"{path} has no column named {' or '.join(missing)}. Its header must name {', '.join(required)}."
    )


def _rows(path: Path, text: str, skipped: int, delimiter: str, header: list[str]) -> list[Row]:
    """Without blank rows, comments, and the repeated headers of files that were joined."""
    source = itertools.islice(io.StringIO(text), skipped, None)
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
    rows: list[Row] = []
    try:
        for cells in reader:
            line = skipped + reader.line_num
            if not (joined := "".join(cells).strip()) or _is_remark(joined, cells, header):
                continue
            rows.append((line, cells))
    except csv.Error as error:
        line = rows[-1][0] + 1 if rows else skipped + 1
        raise BadInput(f"{path}, line {line}: {error}. Look for a quote that is never closed.") from error
    return rows


def _is_remark(joined: str, cells: list[str], header: list[str]) -> bool:
    if joined[0].isdigit() or joined[0] == "-":
        return False
    is_comment = joined[0] == "#" and not re.match(r"#[A-Z/0]+[!?]?$|#+$", cells[0])
    return is_comment or [_key(cell) for cell in cells[: len(header)]] == header


def _drop_half_written(
    path: Path, rows: list[Row], width: int, places: dict[str, int], ended: bool
) -> list[str]:
    if not rows or any("\n" in cell for cell in rows[-1][1]):
        return []
    line, cells = rows[-1]
    at_risk = [] if ended else [name for name, place in places.items() if place == width - 1]
    cut_number = at_risk and not cells[-1].rstrip()[-1:].isdigit()
    is_short = len(cells) < width and not (ended and any(len(row) < width for _, row in rows[:-1]))
    if is_short or cut_number:
        rows.pop()
        return [f"{path}, line {line} is half written, so it is left out."]
    return [
        f"{path}, line {line} has no line end. If it is half written, its {name} ({cells[-1]}) is cut short."
        for name in at_risk
    ]


def _check_shape(path: Path, row: Row, width: int, last_needed: int) -> None:
    line, cells = row
    if len(cells) <= last_needed or "".join(cells[width:]).strip():
        raise BadInput(
            f"{path}, line {line} has {len(cells)} cells, and the header has {width}. "
            "Fix or remove that line. Decimal commas need semicolons between the cells."
        )
    if _SUMMARY.fullmatch(cells[0]):
        raise BadInput(f"{path}, line {line} is a summary ({cells[0]!r}), not a record. Remove it.")
    if cells[-1].endswith("\n"):
        raise BadInput(f"{path} has a quote that is never closed, at or before line {line}. Close it.")


def _numbers(
    path: Path, cells: dict[str, list[str]], lines: np.ndarray, delimiter: str
) -> dict[str, np.ndarray]:
    """A file has one decimal mark. It is the one under which every cell is a number."""
    has_commas = any("," in cell for column in cells.values() for cell in column)
    marks = ".," if has_commas or delimiter == ";" else "."
    readings = [{name: _column(column, mark) for name, column in cells.items()} for mark in marks]
    best, *others = sorted(readings, key=lambda reading: sum(np.isinf(c).sum() for c in reading.values()))
    if faults := [(row, name) for name, column in best.items() for row in np.flatnonzero(np.isinf(column))]:
        row, name = min(faults)
        raise BadInput(
            f"{path}, line {lines[row]}: {name} is {cells[name][row][:40]!r}, which is not a finite number "
            "written as the others are. Correct it, or leave the cell empty."
        )
    other = next((r for r in others if not any(np.isinf(column).any() for column in r.values())), best)
    if ambiguous := [
        (row, name) for name in best for row in np.flatnonzero(abs(best[name] - other[name]) > 0)
    ]:
        row, name = min(ambiguous)
        raise BadInput(
            f"{path}, line {lines[row]}: {name} is {cells[name][row]!r}, which may be {best[name][row]:g} or "
            f"{other[name][row]:g}. Save the file with commas between cells, decimal points and no thousands "
            "separators."
        )
    return best


def _column(cells: Iterable[str], decimal: str) -> np.ndarray:
    """Infinity stands for a cell that is no finite number."""
    plain = str.maketrans({decimal: "."} | dict.fromkeys(_GROUP_MARKS + ".,".replace(decimal, "")))

    def number(cell: str) -> float:
        if cell.lower() in _EMPTY:
            return math.nan
        try:
            return float(cell.translate(plain)) if _NUMBER[decimal].fullmatch(cell) else math.inf
        except ValueError:
            return math.inf

    return np.array([number(cell.replace("\u2212", "-")) for cell in cells], float)
