"""A chart as a figure file, drawn by matplotlib. The same chart gives the same bytes."""

import io
import logging
import math
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter, FuncFormatter, LogLocator, MaxNLocator, NullLocator

from farm.report import numbers
from farm.report.document import (
    Bars,
    Bins,
    Chart,
    Document,
    Heatmap,
    Histogram,
    Intervals,
    Line,
    Lines,
    Numbers,
    Panels,
    Scatter,
    holds_whole_numbers,
)
from farm.report.tables import one_line

Legend = dict[str, Any]
"""The artist that stands for each label."""

_INK = "#1f2933"
_MUTED = "#66727f"
COLUMN_WIDTH = 3.25
_WIDTH = 5.2
_FONT_SIZE = 10.5
_HEIGHT = 3.1
_ROW = 0.24
_PANEL_HEIGHT = 1.5
_MOST_LEGEND = 16
_STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#b5bec8",
    "axes.grid": True,
    "axes.labelcolor": _INK,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "axes.titley": 1.0,
    "font.sans-serif": ["Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": _FONT_SIZE,
    "grid.color": "#e8ecf0",
    "legend.fontsize": 9.5,
    "legend.frameon": False,
    "lines.linewidth": 1.7,
    "lines.markersize": 3.5,
    "savefig.dpi": 200,
    # The reader's own fonts draw the text, so names in any script are legible.
    "svg.fonttype": "none",
    "svg.hashsalt": "farm",
    "text.color": _INK,
    "text.parse_math": False,
    "xtick.color": _MUTED,
    "xtick.major.size": 0,
    "ytick.color": _MUTED,
    "ytick.major.size": 0,
}
_PRINT_STYLE = {
    **dict.fromkeys(
        ("axes.edgecolor", "axes.labelcolor", "text.color", "xtick.color", "ytick.color"), "black"
    ),
    "axes.linewidth": 0.6,
    "axes.spines.left": True,
    "font.size": 8,
    "grid.linewidth": 0.5,
    "legend.fontsize": 8,
    "lines.linewidth": 1.2,
    "lines.markersize": 3,
    # TrueType, embedded. Publishers refuse the default, Type 3.
    "pdf.fonttype": 42,
    "savefig.dpi": 600,
    "xtick.major.size": 2,
    "ytick.major.size": 2,
}
_MOST_ROWS = 100
_MOST_OVERLAID = 3
# Okabe and Ito's, which stay distinct under the common kinds of colour blindness. Yellow is faint, so last.
_PALETTE = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000", "#f0e442"]
_MARKERS = "os^DvPX*"
_DASHES = ("-", "--", "-.", ":")
_MOST_WRITTEN_CELLS = 10
_MOST_HEATMAP_TICKS = 20
_MOST_LABEL = 32
_MOST_POINTS = 1000


# It announces its font cache on first use.
logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)


@dataclass(frozen=True)
class Style:
    """What the figures of one document share."""

    coloured: tuple[str, ...] = ()
    """Each keeps one colour, marker and dash throughout."""
    width: float | None = None
    """In inches. By default a paper's column for PDF, and otherwise the report's."""

    @classmethod
    def of(cls, document: Document, width: float | None = None) -> "Style":
        charts = [block for block in document.blocks() if isinstance(block, Chart)]
        uses = Counter(name for chart in charts for name in dict.fromkeys(_labels(chart)) if name)
        coloured = document.coloured or [name for name, times in uses.items() if times > 1]
        return cls(tuple(coloured) if len(coloured) <= len(_PALETTE) else (), width)

    def place(self, name: str) -> int | None:
        """In `coloured`, of this name or of the one that it is part of."""
        places = [n for n, each in enumerate(self.coloured) if f"{name}/".startswith(f"{each}/")]
        return max(places, key=lambda place: len(self.coloured[place]), default=None)

    def pens(self, names: Sequence[str]) -> list["_Pen"]:
        """Other names never take the colour of one in `coloured`."""
        others = [name for name in dict.fromkeys(names) if self.place(name) is None]
        spare: list[Any] = _PALETTE[len(self.coloured) :]
        if len(others) > len(spare):
            spare = list(map(tuple, colormaps["viridis"](np.linspace(0, 0.9, len(others)))))
        pens = {name: _Pen(spare[place], place) for place, name in enumerate(others)}
        parts: Counter[int] = Counter()
        for name in dict.fromkeys(names):
            if (place := self.place(name)) is not None:
                pens[name] = _Pen(_PALETTE[place], place + parts[place])
                parts[place] += 1
        return [pens[name] for name in names]


@dataclass(frozen=True)
class _Pen:
    colour: Any
    shape: int
    """Chooses a marker and a dash, which tell series apart without colour."""

    @property
    def marker(self) -> str:
        return _MARKERS[self.shape % len(_MARKERS)]

    @property
    def dash(self) -> str:
        return _DASHES[self.shape % len(_DASHES)]


def figure_bytes(chart: Chart, kind: str = "svg", style: Style | None = None) -> bytes:
    """`kind` is `svg`, `png` or `pdf`."""
    return _figure_bytes(chart, kind, style or Style())


# A chart that is both saved and in the report is drawn once.
@lru_cache(maxsize=1024)
def _figure_bytes(chart: Chart, kind: str, style: Style) -> bytes:
    printed = kind == "pdf"
    styles: list[Any] = ["default", _STYLE, _PRINT_STYLE if printed else {}]
    with matplotlib.style.context(styles), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        width = style.width or (COLUMN_WIDTH if printed else _WIDTH)
        figure = Figure((width, _height(chart) * _scale()), layout="constrained")
        if isinstance(chart, Panels):
            legend = _panels(figure, chart, style)
        elif isinstance(chart, Heatmap):
            legend = _heatmap(figure.subplots(), chart)
        else:
            legend = _whole(figure.subplots(), chart, style)
        _add_legend(figure, legend)
        file = io.BytesIO()
        figure.savefig(
            file, format=kind, metadata={"CreationDate" if printed else "Date": None, "Creator": None}
        )
    return file.getvalue()


def _scale() -> float:
    """Of the type, against the report's. Heights and marks follow it."""
    return matplotlib.rcParams["font.size"] / _FONT_SIZE


def _labels(chart: Chart) -> list[str]:
    if isinstance(chart, Panels):
        return [name for part in chart.charts for name in _labels(part)]
    return [] if isinstance(chart, Heatmap) else [series.label for series in chart.series]


def _rows(chart: Chart) -> int:
    """How many named rows it has, if it is that kind of chart."""
    if isinstance(chart, Bars | Intervals):
        return len(chart.categories)
    ridges = isinstance(chart, Histogram) and len(chart.series) > _MOST_OVERLAID
    return len(chart.series) if isinstance(chart, Histogram) and ridges else 0


def _height(chart: Chart) -> float:
    if isinstance(chart, Panels):
        return 0.5 + _PANEL_HEIGHT * math.ceil(len(chart.charts) / _panel_columns(chart))
    if isinstance(chart, Heatmap):
        return min(_WIDTH, 1.6 + 1.3 * _ROW * len(chart.rows))
    if not (rows := min(_rows(chart), _MOST_ROWS)):
        return _HEIGHT
    thickness = 1.4 if isinstance(chart, Histogram) else min(3, 0.5 + 0.5 * len(chart.series))
    return 0.9 + _ROW * thickness * rows


def _panel_columns(chart: Panels) -> int:
    return 3 if len(chart.charts) > 4 else min(2, max(1, len(chart.charts)))


def _whole(axes: Axes, chart: Histogram | Bars | Intervals | Lines | Scatter, style: Style) -> Legend:
    legend = _draw(axes, chart, style, most_ticks=5 if _rows(chart) else 6)
    cut = f" (the first {_MOST_ROWS} rows of {_rows(chart):,})" if _rows(chart) > _MOST_ROWS else ""
    axes.set_xlabel(_label(chart.x_label, 60) + cut)
    if isinstance(chart, Lines | Scatter):
        axes.set_ylabel(_label(chart.y_label, 40))
    return legend


def _panels(figure: Figure, chart: Panels, style: Style) -> Legend:
    columns = _panel_columns(chart)
    legends = []
    for index, part in enumerate(chart.charts, 1):
        axes = figure.add_subplot(math.ceil(len(chart.charts) / columns), columns, index)
        axes.set_title(_label(part.name, 24), size=9.5 * _scale())
        axes.tick_params(labelsize=8.5 * _scale())
        legends.append(_draw(axes, part, style, most_ticks=3))
    if not legends:
        return {}
    figure.supxlabel(_label(chart.charts[0].x_label, 60), size="medium")
    return legends[0]


def _draw(
    axes: Axes, chart: Histogram | Bars | Intervals | Lines | Scatter, style: Style, most_ticks: int
) -> Legend:
    for axis in (axes.xaxis, axes.yaxis):
        _format_numbers(axis, most_ticks)
    match chart:
        case Histogram():
            return _histogram(axes, chart, style)
        case Lines():
            return _lines(axes, chart, style)
        case Scatter():
            return _scatter(axes, chart, style)
    return _bars(axes, chart, style)


def _add_legend(figure: Figure, legend: Legend) -> None:
    """Above the plot, where it hides nothing."""
    named = {name: artist for name, artist in legend.items() if name}
    if len(legend) < 2 or not 0 < len(named) <= _MOST_LEGEND:
        return
    labels = [_label(name) for name in named]
    characters = int(72 * figure.get_figwidth() / _WIDTH / _scale())
    columns = max(1, min(len(labels), characters // (max(map(len, labels)) + 6)))
    figure.set_figheight(figure.get_figheight() + 0.2 * _scale() * math.ceil(len(labels) / columns))
    spacing = {"handlelength": 2.2, "handletextpad": 0.5, "columnspacing": 1.2, "labelspacing": 0.3}
    figure.legend(named.values(), labels, loc="outside upper left", ncols=columns, **spacing)


class _Ticks(Formatter):
    """Thousands as `250k`, unless that would hide a difference between ticks."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.format_ticks([x])[0]

    def format_ticks(self, values: list[float]) -> list[str]:
        largest = max(map(abs, values), default=0)
        ticks = [0.0 if abs(value) < largest * 1e-12 else value for value in values]
        if largest >= 1e4 and all(float(f"{tick:.3g}") == round(tick) for tick in ticks):
            return [numbers.compact(tick) for tick in ticks]
        return [f"{tick:z,.12g}" for tick in ticks]


def _label(text: str, most: int = _MOST_LABEL) -> str:
    """Long names lose their middle, since paths differ at the end."""
    text = one_line(text)
    return text if len(text) <= most else f"{text[: most // 3]}…{text[most // 3 - most + 1 :]}"


def _format_numbers(axis: Axis, most_ticks: int) -> None:
    axis.set_major_locator(MaxNLocator(most_ticks, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(_Ticks())


def _histogram(axes: Axes, chart: Histogram, style: Style) -> Legend:
    edges = [np.asarray(bins.edges, float) for bins in chart.series]
    if edges and all(map(holds_whole_numbers, edges)):
        axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
        if np.ptp(ends := np.concatenate(edges)) < 5:
            axes.set_xlim(ends.min() - 2, ends.max() + 2)
    for side, place, align in (("below", 0, "left"), ("above", 1, "right")):
        if outside := sum(getattr(bins, side) for bins in chart.series):
            share = numbers.percent(outside / sum(bins.total for bins in chart.series))
            text = f"← {share} lower" if side == "below" else f"{share} higher →"
            axes.text(place, 1.02, text, transform=axes.transAxes, ha=align, color=_MUTED, size="small")
    if len(chart.series) > _MOST_OVERLAID:
        return _ridges(axes, chart.series[:_MOST_ROWS], style)
    _format_shares(axes.yaxis)
    axes.grid(False, axis="x")
    alone = len(chart.series) == 1
    return {
        bins.label: _bins(axes, bins, pen.colour, alone)
        for bins, pen in zip(chart.series, style.pens(_labels(chart)), strict=True)
    }


def _bars(axes: Axes, chart: Bars | Intervals, style: Style) -> Legend:
    """A row for each category: bars from zero, or dots for intervals."""
    categories = chart.categories[:_MOST_ROWS]
    _name_rows(axes, categories)
    by_row = _row_colours(categories, style)
    # Bars have no markers, so only their colours can tell several series apart.
    if any(style.place(name) is not None for name in _labels(chart)) or (
        isinstance(chart, Bars) and len(chart.series) > 1
    ):
        by_row = []
    legend: Legend = {}
    height = 0.72 / max(1, len(chart.series))
    for index, (series, pen) in enumerate(zip(chart.series, style.pens(_labels(chart)), strict=True)):
        values = _floats(series.values)[:_MOST_ROWS]
        rows = np.arange(len(values)) + (index + 0.5) * height - 0.36
        colours = by_row or [pen.colour]
        if isinstance(chart, Bars):
            legend[series.label] = axes.barh(rows, values, height, color=colours)
        else:
            axes.scatter(values, rows, 28 * _scale() ** 2, colours, marker=pen.marker, linewidths=0, zorder=3)
            key = _MUTED if by_row else pen.colour
            (legend[series.label],) = axes.plot([], [], pen.marker, color=key, markersize=5 * _scale())
        if series.low is not None and series.high is not None:
            ends = _floats(series.low)[:_MOST_ROWS], _floats(series.high)[:_MOST_ROWS]
            axes.hlines(
                rows, *ends, colors=_INK if isinstance(chart, Bars) else colours, linewidth=1.5 * _scale()
            )
    if isinstance(chart, Bars) and chart.shares:
        _format_shares(axes.xaxis)
    if isinstance(chart, Intervals) and chart.reference is not None:
        axes.axvline(chart.reference, color=_MUTED, linewidth=1, linestyle="--", zorder=1)
    return legend


def _row_colours(names: Sequence[str], style: Style) -> list[Any]:
    """None, unless some of the rows have a colour of their own."""
    places = [style.place(name) for name in names]
    if all(place is None for place in places):
        return []
    return [_MUTED if place is None else _PALETTE[place] for place in places]


def _lines(axes: Axes, chart: Lines, style: Style) -> Legend:
    labels = list(dict.fromkeys(_labels(chart)))
    pens = dict(zip(labels, style.pens(labels), strict=True))
    legend: Legend = {}
    for line in sorted(chart.series, key=lambda line: not line.faint):
        legend[line.label] = _line(axes, line, pens[line.label])
    if chart.log_x:
        _log_x(axes)
    if chart.reference is not None:
        axes.axhline(chart.reference, color=_MUTED, linewidth=1, linestyle="--", zorder=1)
    return {name: legend[name] for name in labels}


def _heatmap(axes: Axes, chart: Heatmap) -> Legend:
    values = _floats(np.asarray(chart.values, float)).reshape(len(chart.rows), len(chart.columns))
    scale = Normalize() if chart.centre is None else CenteredNorm(chart.centre)
    colours = colormaps["viridis" if chart.centre is None else "RdBu"]
    cells = axes.pcolormesh(np.ma.masked_invalid(values), cmap=colours, norm=scale)
    key = axes.figure.colorbar(cells, ax=axes, aspect=30, pad=0.02)
    key.set_label(_label(chart.value_label))
    key.ax.set_frame_on(False)
    for axis, names in ((axes.xaxis, chart.columns), (axes.yaxis, chart.rows)):
        stride = math.ceil(len(names) / _MOST_HEATMAP_TICKS) or 1
        axis.set_ticks(np.arange(len(names))[::stride] + 0.5, [_label(name, 20) for name in names[::stride]])
    if len(chart.columns) * max(map(len, chart.columns), default=0) > 40:
        for tick in axes.get_xticklabels():
            tick.set(rotation=40, ha="right")
    axes.invert_yaxis()
    axes.grid(False)
    axes.set(xlabel=_label(chart.x_label, 60), ylabel=_label(chart.y_label, 40))
    if max(values.shape) <= _MOST_WRITTEN_CELLS:
        for row, column in np.argwhere(np.isfinite(values)):
            value = values[row, column]
            ink = "black" if np.dot(colours(scale(value))[:3], (0.3, 0.6, 0.1)) > 0.5 else "white"
            text = numbers.compact(value)
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=ink, size="x-small")
    return {}


def _scatter(axes: Axes, chart: Scatter, style: Style) -> Legend:
    names = list(dict.fromkeys(x for points in chart.series for x in points.x if isinstance(x, str)))
    shades = [_floats(points.colour) for points in chart.series if points.colour is not None]
    scale = Normalize()
    scale.autoscale(np.ma.masked_invalid(np.concatenate([[], *shades])))
    legend: Legend = {}
    for points, pen in zip(chart.series, style.pens(_labels(chart)), strict=True):
        colour = pen.colour
        x = _floats([names.index(str(name)) for name in points.x] if names else points.x)
        y = _floats(points.y)
        many = len(x) > _MOST_POINTS // 4
        if points.x_error is not None or points.y_error is not None:
            across, up = (None if e is None else _floats(e) for e in (points.x_error, points.y_error))
            axes.errorbar(
                x, y, up, across, fmt="none", ecolor=colour, linewidth=1, alpha=0.5, rasterized=many
            )
        paint: dict[str, Any] = {"color": "#aab3bd" if points.faint else colour}
        if points.colour is not None:
            paint = {"c": _floats(points.colour), "norm": scale}
        size, alpha = (10, 0.6) if many or points.faint else (28, 0.95)
        dots = axes.scatter(
            x, y, size * _scale() ** 2, alpha=alpha, linewidths=0, rasterized=many, zorder=3, **paint
        )
        legend[points.label] = dots
    if shades:
        key = axes.figure.colorbar(axes.scatter([], [], c=[], norm=scale), ax=axes, aspect=30, pad=0.02)
        key.set_label(_label(chart.colour_label))
        key.ax.set_frame_on(False)
    if names:
        shown = [_label(name, 16) for name in names]
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, shown)) > 18 else {}
        axes.set_xticks(range(len(names)), shown, **slant)
        axes.set_xlim(-0.5, len(names) - 0.5)
    elif chart.log_x:
        _log_x(axes)
    return legend


def _log_x(axes: Axes) -> None:
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    if high < 300 * low:  # Powers of ten alone might give a single tick.
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: numbers.compact(value)))
    axes.xaxis.set_minor_locator(NullLocator())


def _bins(axes: Axes, bins: Bins, colour: str, alone: bool) -> Any:
    edges, shares = _floats(bins.edges), _floats(bins.heights) / bins.total
    area = axes.stairs(shares, edges, fill=True, color=colour, alpha=0.85 if alone else 0.3, linewidth=0)
    if not alone:
        axes.stairs(shares, edges, color=colour, linewidth=1.3)
    elif len(shares) < _MOST_ROWS:
        axes.vlines(edges[1:-1], 0, np.minimum(shares[1:], shares[:-1]), color="white", linewidth=0.7)
    if bins.low is not None and bins.high is not None:
        ends = _floats(bins.low) / bins.total, _floats(bins.high) / bins.total
        axes.vlines((edges[1:] + edges[:-1]) / 2, *ends, color=_INK if alone else colour, linewidth=1)
    return area


def _ridges(axes: Axes, series: Sequence[Bins], style: Style) -> Legend:
    """A row for each series, scaled to its own peak."""
    _name_rows(axes, [bins.label for bins in series])
    colours = _row_colours([bins.label for bins in series], style) or [style.pens([""])[0].colour] * len(
        series
    )
    for row, (bins, colour) in enumerate(zip(series, colours, strict=True)):
        heights = _floats(bins.heights)
        floor = row + 0.4
        tops = floor - 0.85 * heights / (heights.max() or 1)
        axes.stairs(tops, _floats(bins.edges), baseline=floor, fill=True, color=colour, alpha=0.85)
        axes.axhline(floor, color="#c9d0d8", linewidth=0.6, zorder=0.8)
    return {}


def _line(axes: Axes, line: Line, pen: _Pen) -> Any:
    kept = _outline(_floats(line.y))
    x, y = _floats(line.x)[kept], _floats(line.y)[kept]
    if line.low is not None and line.high is not None:
        band = _floats(line.low)[kept], _floats(line.high)[kept]
        axes.fill_between(x, *band, color=pen.colour, alpha=0.1 if line.faint else 0.2, linewidth=0)
    if line.faint:
        return axes.plot(x, y, color=pen.colour, linewidth=_scale(), alpha=0.4)[0]
    return axes.plot(x, y, color=pen.colour, linestyle=pen.dash, marker=pen.marker if len(x) <= 30 else "")[0]


def _outline(y: np.ndarray) -> np.ndarray:
    """The points to draw. A long line keeps the extremes of each stretch, so that no collapse is hidden."""
    known = np.flatnonzero(np.isfinite(y))
    if len(known) <= _MOST_POINTS:
        return known
    stretches = np.array_split(known, _MOST_POINTS // 2)
    extremes = [part[pick(y[part])] for part in stretches for pick in (np.argmin, np.argmax)]
    return np.unique([known[0], *extremes, known[-1]])


def _name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(
        range(len(names)), [_label(name) for name in names], color=matplotlib.rcParams["text.color"]
    )
    axes.set_ylim(max(1, len(names)) - 0.4, -0.6)
    axes.grid(False, axis="y")


def _format_shares(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:zg}%"))


def _floats(values: Numbers | Sequence[str]) -> np.ndarray:
    array = np.asarray(values, float)
    return np.where(np.isfinite(array), array, np.nan)
