"""A document on a terminal, in a pipe or in a log, with its histograms and bars drawn in characters."""

import locale
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TextIO

import numpy as np
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text as Styled

from farm.report import numbers
from farm.report.document import (
    Bars,
    Bins,
    Block,
    Caution,
    Code,
    Document,
    Facts,
    Histogram,
    Section,
    Table,
    Text,
    holds_whole_numbers,
    round_step,
)
from farm.report.tables import ShownColumn, one_line, printable, shown_columns

_GAP = "  "
_CHART_WIDTH = 80
_PROSE_WIDTH = 100
_LEAST_WIDTH = 20
_MOST_NAMING = 3
_MOST_ROWS = 14
_MOST_SINGLE_VALUES = 32
_MOST_SIDE_BY_SIDE = 4
_LONGEST_BAR = 36
_SHORTEST_BAR = 8


def show(document: Document, file: TextIO | None = None) -> None:
    """No line is ever cut off. Off a terminal none is wrapped either, so that `grep` finds whole lines."""
    screen = _Screen(file or sys.stdout)
    screen.prose(document.title, "dim")
    screen.prose(document.answer, "bold")
    for section in document.sections:
        screen.section(section)


def _is_drawn(block: Block) -> bool:
    return isinstance(block, Text | Caution | Code | Facts | Table | Histogram | Bars)


def _rest(block: Block) -> str:
    if not isinstance(block, Table) or len(block.rows) <= (block.most_shown or len(block.rows)):
        return ""
    return (
        f"These are the first {block.most_shown:,} of {len(block.rows):,} rows. "
        "`farm report --tables csv` saves them all."
    )


class _Screen:
    def __init__(self, file: TextIO) -> None:
        self._console = Console(file=file, soft_wrap=True, force_jupyter=False)
        self._encoding = self._console.encoding
        # Under LC_ALL=C Python writes UTF-8, though the terminal may not read it.
        unicode = all(name.lower().startswith("utf") for name in (self._encoding, locale.getencoding()))
        self._glyphs = UNICODE if unicode else ASCII
        self._width = max(_LEAST_WIDTH, self._console.width) if self._console.is_terminal else None

    def section(self, section: Section) -> None:
        blocks = [b for b in section.blocks if (isinstance(b, Caution) if section.detail else _is_drawn(b))]
        title = "" if section.detail else section.title
        for index, block in enumerate(blocks):
            follows_on = index and isinstance(blocks[index - 1], Text | Caution) and isinstance(block, Code)
            if not follows_on:
                self._console.line()
            if title and not index:
                self.prose(title, "bold cyan")
            self._block(block, title)

    def prose(self, text: str, style: str = "", lead: str = "", lead_style: str = "") -> None:
        """Lines after the first hang under the end of `lead`."""
        if not text:
            return
        lines: Sequence[Styled | str] = self._encodable(printable(text)).split("\n")
        if self._width:
            room = max(_LEAST_WIDTH // 2, min(self._width, _PROSE_WIDTH) - cell_len(lead))
            lines = [
                part
                for line in lines
                for part in Styled(str(line)).wrap(self._console, room, overflow="fold")
            ]
        for index, line in enumerate(lines):
            margin = " " * cell_len(lead) if index else lead
            self._console.print(Styled.assemble((margin, lead_style), (str(line).rstrip(), style)))

    def _block(self, block: Block, title: str) -> None:
        match block:
            case Text():
                self.prose(block.text)
            case Caution():
                self.prose(block.text, "yellow", f"{self._glyphs.caution} ", "yellow")
            case Code():
                for line in self._encodable(printable(block.text)).splitlines():
                    self._console.print(Styled(_GAP + line, "green"))
            case Facts():
                self._facts(block)
            case Table() | Histogram() | Bars():
                self.prose("" if block.name == title else block.name, "bold")
                for columns in self._tables(block):
                    self._table(columns)
                self.prose(_rest(block), "dim")
                self.prose(block.note, "dim")

    def _facts(self, facts: Facts) -> None:
        names = [self._encodable(one_line(name)) for name, _ in facts.pairs]
        pad = max(map(cell_len, names), default=0)
        for name, (_, value) in zip(names, facts.pairs, strict=True):
            lead = _padded(name, pad, right=False) + _GAP
            if " " in value and "/" not in value.partition(" ")[0]:
                self.prose(value, lead=lead, lead_style="dim")
            else:  # A path stays whole, to be copied.
                self._console.print(Styled.assemble((lead, "dim"), self._encodable(one_line(value))))

    def _tables(self, block: Table | Histogram | Bars) -> Iterator[list[ShownColumn]]:
        width = min(self._width or _CHART_WIDTH, _PROSE_WIDTH)
        if isinstance(block, Histogram):
            yield from histogram_columns(block, width, self._glyphs)
        elif isinstance(block, Bars):
            yield bar_columns(block, width, self._glyphs)
        else:
            yield shown_columns(replace(block, rows=block.rows[: block.most_shown]))

    def _table(self, columns: Sequence[ShownColumn]) -> None:
        """A table that is too wide goes on below, with the columns that name its rows again."""
        if not columns:
            return
        aligned = [self._aligned(column) for column in columns]
        widths = [cell_len(cells[0]) for cells in aligned]
        for part, indexes in enumerate(_parts(columns, widths, self._width)):
            if part:
                self._console.line()
            heading, *rows = (
                _GAP.join(row).rstrip() for row in zip(*(aligned[i] for i in indexes), strict=True)
            )
            if heading:
                self._console.print(Styled(heading, "dim"))
            if rows:
                body = Styled("\n".join(rows))
                body.highlight_regex("[\u2581-\u258f]+", "cyan")
                self._console.print(body)

    def _aligned(self, column: ShownColumn) -> list[str]:
        cells = [self._encodable(cell) for cell in (column.heading, *column.cells)]
        width = max(map(cell_len, cells))
        return [_padded(cell, width, column.numeric) for cell in cells]

    def _encodable(self, text: str) -> str:
        return text.encode(self._encoding, "backslashreplace").decode(self._encoding)


def _padded(text: str, width: int, right: bool) -> str:
    pad = " " * (width - cell_len(text))
    return pad + text if right else text + pad


def _parts(columns: Sequence[ShownColumn], widths: Sequence[int], room: int | None) -> list[list[int]]:
    def fits(indexes: list[int]) -> bool:
        return not room or sum(widths[i] + len(_GAP) for i in indexes) - len(_GAP) <= room

    names = list(range(_naming(columns)))
    if not all(fits([*names, index]) for index in range(len(names), len(columns))):
        names = [0]
    parts = [list(names)]
    for index in range(len(names), len(columns)):
        last = parts[-1]
        if len(last) > len(names) and not fits([*last, index]):
            # An interval takes its figure along.
            together = columns[index].heading.endswith(("interval", "CI")) and fits([*names, last[-1], index])
            parts.append([*names, last.pop()] if together else list(names))
        parts[-1].append(index)
    return parts


def _naming(columns: Sequence[ShownColumn]) -> int:
    """How many of the first columns it takes to tell the rows apart."""
    for number in range(1, min(len(columns), _MOST_NAMING + 1)):
        rows = list(zip(*(column.cells for column in columns[:number]), strict=True))
        if len(set(rows)) == len(rows):
            return number
    return 1


@dataclass(frozen=True)
class Glyphs:
    bar: str
    """From the thinnest part of a cell to the whole of it."""
    column: str
    caution: str


UNICODE = Glyphs("▏▎▍▌▋▊▉█", "▁▂▃▄▅▆▇█", "▲")
ASCII = Glyphs(".#", ".:-=+*%#", "!")


def bar_columns(chart: Bars, width: int, glyphs: Glyphs) -> list[ShownColumn]:
    labels = ShownColumn("", [one_line(category) for category in chart.categories], numeric=False)
    series = [(values.label, np.asarray(values.values, float)) for values in chart.series]
    return _with_bars(labels, series, chart.shares, width, glyphs)


def histogram_columns(chart: Histogram, width: int, glyphs: Glyphs) -> Iterator[list[ShownColumn]]:
    """One table if the series lie on one grid, else one for each."""
    for series in [chart.series] if _share_a_grid(chart.series) else [[bins] for bins in chart.series]:
        edges, shares = _on_one_grid(series)
        if len(series) > _MOST_SIDE_BY_SIDE:
            yield _ridges(series, edges, shares, width, glyphs)
            continue
        edges, shares = _merged(edges, shares, _row_starts(edges))
        labels, shares = _with_outliers(series, edges, shares)
        first = ShownColumn(one_line(chart.x_label) if len(series) > 1 else "", labels, numeric=True)
        rows = [(bins.label, row) for bins, row in zip(series, shares, strict=True)]
        yield _with_bars(first, rows, True, width, glyphs, named=len(chart.series) > 1)


def _with_outliers(
    series: Sequence[Bins], edges: np.ndarray, shares: np.ndarray
) -> tuple[list[str], np.ndarray]:
    """Row labels and shares. Outliers get a row at their end, which takes in a narrow row beside it."""
    below = np.array([bins.below / bins.total for bins in series])
    above = np.array([bins.above / bins.total for bins in series])
    widths = np.diff(edges)
    first, last = (
        int(outside.any() and len(widths) > 2 and widths[end] < 0.99 * widths[1])
        for outside, end in ((below, 0), (above, -1))
    )
    stop = len(widths) - last
    labels = _bin_labels(edges[first : stop + 1])
    rows = list(shares.T[first:stop])
    if above.any():
        labels.append(f"over {labels[-1].split()[-1]}")
        rows.append(above + last * shares[:, -1])
    if below.any():
        labels.insert(0, f"under {labels[0].split()[0]}")
        rows.insert(0, below + first * shares[:, 0])
    return labels, np.array(rows).T


def _with_bars(
    labels: ShownColumn,
    series: Sequence[tuple[str, np.ndarray]],
    shares: bool,
    width: int,
    glyphs: Glyphs,
    named: bool = False,
) -> list[ShownColumn]:
    sizes = [abs(value) for _, values in series for value in values if math.isfinite(value)]
    largest = max(sizes, default=0) or 1
    room = (width - max(map(len, labels.cells), default=0) - 2) // max(1, len(series))
    columns = [labels]
    for name, values in series:
        texts = [(numbers.percent if shares else numbers.number)(value) for value in values]
        pad = max(map(len, texts), default=0)
        length = min(_LONGEST_BAR, max(_SHORTEST_BAR, room - pad - 3))
        cells = [
            f"{text:>{pad}} {_bar(abs(value) / largest * length, glyphs)}"
            for text, value in zip(texts, values, strict=True)
        ]
        columns.append(ShownColumn(one_line(name) if named or len(series) > 1 else "", cells, numeric=False))
    return columns


def _bar(cells: float, glyphs: Glyphs) -> str:
    if not 0 < cells < math.inf:
        return ""
    whole, part = divmod(max(1, round(cells * len(glyphs.bar))), len(glyphs.bar))
    return glyphs.bar[-1] * whole + (glyphs.bar[part - 1] if part else "")


def _ridges(
    series: Sequence[Bins], edges: np.ndarray, shares: np.ndarray, width: int, glyphs: Glyphs
) -> list[ShownColumn]:
    """One line for each of many series. Outliers join the bins at the ends."""
    names = [one_line(bins.label) for bins in series]
    room = max(2 * _SHORTEST_BAR, width - max(map(len, names)) - 4)
    shares[:, 0] += [bins.below / bins.total for bins in series]
    shares[:, -1] += [bins.above / bins.total for bins in series]
    _, shares = _merged(edges, shares, np.arange(0, len(edges) - 1, math.ceil((len(edges) - 1) / room)))
    repeat = max(1, min(room, _LONGEST_BAR) // shares.shape[1])
    peaks = np.maximum(shares.max(axis=1, keepdims=True), 1e-300)
    levels = np.ceil(shares / peaks * len(glyphs.column)).astype(int).repeat(repeat, axis=1)
    lines = ["".join((" " + glyphs.column)[level] for level in row) for row in levels]
    inset = 0.5 if holds_whole_numbers(edges) else 0
    low, high = numbers.number(edges[0] + inset), numbers.number(edges[-1] - inset)
    axis = f"{low} {high:>{max(0, len(lines[0]) - len(low) - 1)}}"
    return [ShownColumn("", names, numeric=False), ShownColumn(axis, lines, numeric=False)]


def _share_a_grid(series: Sequence[Bins]) -> bool:
    if not series:
        return False
    if all(np.array_equal(bins.edges, series[0].edges) for bins in series):
        return True
    steps = np.concatenate([np.diff(edges) for edges in (*(bins.edges for bins in series), _union(series))])
    return bool((steps == steps[0]).all())


def _union(series: Sequence[Bins]) -> np.ndarray:
    return np.array(sorted({float(edge) for bins in series for edge in bins.edges}))


def _on_one_grid(series: Sequence[Bins]) -> tuple[np.ndarray, np.ndarray]:
    edges = _union(series)
    shares = np.zeros((len(series), len(edges) - 1))
    for row, bins in zip(shares, series, strict=True):
        start = np.searchsorted(edges, bins.edges[0])
        row[start : start + len(bins.heights)] = np.asarray(bins.heights) / bins.total
    return edges, shares


def _row_starts(edges: np.ndarray) -> np.ndarray:
    """Which bins start a row, chosen so that rows have round limits."""
    bins, step = len(edges) - 1, edges[1] - edges[0]
    whole = holds_whole_numbers(edges)
    if bins <= (_MOST_SINGLE_VALUES if whole and step == 1 else _MOST_ROWS):
        return np.arange(bins)
    ratio = round(round_step(step * bins / _MOST_ROWS) / step, 6)
    merge = math.ceil(ratio if ratio.is_integer() else 2 * ratio)
    first = round((0.5 * whole - edges[0]) / step) % merge
    return np.array(sorted({0, *range(first, bins, merge)}))


def _merged(edges: np.ndarray, shares: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.append(edges[starts], edges[-1]), np.add.reduceat(shares, starts, axis=1)


def _bin_labels(edges: np.ndarray) -> list[str]:
    if holds_whole_numbers(edges):
        lows, highs = edges[:-1] + 0.5, edges[1:] - 0.5
        decimals = 0
    else:
        lows, highs = edges[:-1], edges[1:]
        decimals = numbers.decimals_for(np.diff(edges).min() * 1.001, 1)
        decimals += not np.allclose(edges.round(decimals), edges, rtol=1e-9, atol=0)
    ends = [
        (numbers.number(a, decimals), numbers.number(b, decimals)) for a, b in zip(lows, highs, strict=True)
    ]
    pad = max(len(high) for _, high in ends)
    return [high if low == high else f"{low} to {high:>{pad}}" for low, high in ends]
