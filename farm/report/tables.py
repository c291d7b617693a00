"""A table as text: its cells rounded so that their digits line up, and as CSV, Markdown or LaTeX."""

import csv
import io
import math
import re
import statistics
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from farm.report import numbers
from farm.report.document import Cell, Interval, Share, Table

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NUMERAL = re.compile(r"[-+]?[\d,.]+%?|n/a|")
_MOST_DECIMALS = 5
_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@\uff0d\uff0b\uff1d\uff20]")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|-inf", re.ASCII)
_MARKDOWN_MARKS = re.compile(r"[\\`*_\[\]<>|$&~]")
_GREEK = re.compile("[αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ]")
_LATEX_MARKS = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row these would be read as arguments of the line break before it.
        "[": "{[}",
        "*": "{*}",
    }
)


@dataclass(frozen=True)
class ShownColumn:
    heading: str
    cells: list[str]
    numeric: bool


def printable(text: str) -> str:
    """Control characters, which could rewrite a terminal or reorder a page, as visible escapes."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def plain(cell: Cell) -> Cell:
    """NumPy's scalars as Python's, and NaN as None."""
    value = cell.item() if isinstance(cell, np.generic) else cell
    return None if isinstance(value, float) and math.isnan(value) else value


def shown_columns(table: Table) -> list[ShownColumn]:
    columns = [[plain(row[index]) for row in table.rows] for index in range(len(table.columns))]
    shown = []
    for heading, cells, following in zip(table.columns, columns, [*columns[1:], []], strict=True):
        decimals = _column_decimals(cells, following) if table.decimals is None else table.decimals
        texts = [_cell_text(cell, decimals) for cell in cells]
        numeric = all(not isinstance(cell, str) or _NUMERAL.fullmatch(cell) for cell in cells)
        shown.append(ShownColumn(one_line(heading), texts, numeric))
    return shown


def _column_decimals(cells: Sequence[Cell], following: Sequence[Cell]) -> int | None:
    """None if each cell needs its own, as when sizes differ by orders of magnitude."""
    floats = [cell for cell in cells if isinstance(cell, float) and math.isfinite(cell)]
    intervals = [cell for cell in (following if floats else cells) if isinstance(cell, Interval)]
    known = [d for cell in intervals if (d := numbers.interval_decimals(cell.low, cell.high)) is not None]
    if known:
        return max(statistics.median_high(known), max(known) - 1)
    if all(value.is_integer() for value in floats):
        return 0 if floats else None
    sizes = [abs(value) for value in floats if value]
    decimals = max(numbers.decimals_for(max(sizes)), numbers.decimals_for(min(sizes), 1))
    if decimals > _MOST_DECIMALS:
        return None
    return next(
        (d for d in range(1, decimals) if all(round(value, d) == value for value in floats)), decimals
    )


def _cell_text(cell: Cell, decimals: int | None) -> str:
    match cell:
        case bool():
            return "yes" if cell else "no"
        case int():
            return f"{cell:,}"
        case float() | None:
            return numbers.number(cell, decimals)
        case Interval():
            return numbers.interval(cell.low, cell.high, decimals)
        case Share():
            return numbers.percent(cell.value)
    return one_line(cell)


def csv_text(text: str) -> str:
    """The text, behind an apostrophe if it starts as a formula does. Numbers such as `-1.5` stay bare.

    Quoting is left to the `csv` module.
    """
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def as_csv(table: Table) -> str:
    """An interval takes two columns, a share is a fraction, and a missing value is empty."""
    paired = [any(isinstance(row[i], Interval) for row in table.rows) for i in range(len(table.columns))]
    headings = [
        [f"{name} low", f"{name} high"] if pair else [name]
        for name, pair in zip(table.columns, paired, strict=True)
    ]
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(csv_text(name) for names in headings for name in names)
    for row in table.rows:
        writer.writerow(v for cell, pair in zip(row, paired, strict=True) for v in _csv_values(cell, pair))
    return file.getvalue()


def as_markdown(table: Table) -> str:
    columns = shown_columns(table)
    rows = zip(*([_markdown(cell) for cell in (c.heading, *c.cells)] for c in columns), strict=True)
    heading, *body = ["| " + " | ".join(row) + " |" for row in rows]
    rule = "|" + "".join(" ---: |" if column.numeric else " --- |" for column in columns)
    return "\n".join([heading, rule, *body]) + "\n"


def as_latex(table: Table) -> str:
    columns = shown_columns(table)
    rows = zip(*([_latex(cell, c.numeric) for cell in (c.heading, *c.cells)] for c in columns), strict=True)
    heading, *body = [" & ".join(row) + r" \\" for row in rows]
    alignment = "".join("r" if column.numeric else "l" for column in columns)
    lines = [
        f"% {one_line(table.name)}. Needs \\usepackage{{booktabs}}.",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        heading,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    if table.note:
        lines.append(f"% For the caption: {_latex(one_line(table.note), numeric=False)}")
    return "\n".join(lines) + "\n"


FORMATS: dict[str, Callable[[Table], str]] = {"csv": as_csv, "md": as_markdown, "tex": as_latex}


def _csv_values(cell: Cell, paired: bool) -> list[Cell]:
    match cell:
        case Interval():
            return [plain(cell.low), plain(cell.high)]
        case Share():
            value = plain(cell.value)
        case _:
            value = csv_text(cell) if isinstance(cell, str) else plain(cell)
    return [value, None] if paired else [value]


def _markdown(text: str) -> str:
    return _MARKDOWN_MARKS.sub(r"\\\g<0>", text)


def _latex(text: str, numeric: bool) -> str:
    text = _GREEK.sub(_latex_greek, text.translate(_LATEX_MARKS))
    return re.sub(r"(?<!\w)-(?=\d)", "$-$", text) if numeric else re.sub("-(?=-)", "-{}", text)


def _latex_greek(letter: re.Match[str]) -> str:
    """pdfLaTeX stops at a Greek letter, and methods are often named with one."""
    name = unicodedata.name(letter[0]).split()[-1].replace("LAMDA", "LAMBDA")
    return f"$\\{name.title() if letter[0].isupper() else name.lower()}$"
