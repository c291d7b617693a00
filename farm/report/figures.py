"""A chart as a figure file, drawn by matplotlib. The same chart gives the same bytes."""

import io
import logging
import math
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter, FuncFormatter, MaxNLocator, NullLocator

from farm.report import numbers
from farm.report.document import (
    Bars,
    Bins,
    Chart,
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

INK = "#1f2933"
MUTED = "#66727f"
_WIDTH = 5.2
_HEIGHT = 3.1
_ROW = 0.24
_PANEL_HEIGHT = 1.5
_MOST_LEGEND = 16
_STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#b5bec8",
    "axes.grid": True,
    "axes.labelcolor": INK,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "axes.titley": 1.0,
    "font.sans-serif": ["Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10.5,
    "grid.color": "#e8ecf0",
    "legend.frameon": False,
    "savefig.dpi": 200,
    # The reader's own fonts draw the text, so names in any script are legible.
    "svg.fonttype": "none",
    "svg.hashsalt": "farm",
    "text.color": INK,
    "text.parse_math": False,
    "xtick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.color": MUTED,
    "ytick.major.size": 0,
}
MOST_ROWS = 100
MOST_OVERLAID = 3
_PALETTE = ["#2563c9", "#e07b1a", "#1a9970", "#c9457f", "#7a55c7", "#8a6d1f", "#2aa3c4", "#d23f31"]
_MOST_LABEL = 32
_MOST_POINTS = 1000


# It announces its font cache on first use.
logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)


@lru_cache(maxsize=1024)
def figure_bytes(chart: Chart, kind: str = "svg") -> bytes:
    """`kind` is `svg` or `png`. A chart that is both saved and in the report is drawn once."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure((_WIDTH, _height(chart)), layout="constrained")
        legend = _panels(figure, chart) if isinstance(chart, Panels) else _whole(figure.subplots(), chart)
        _add_legend(figure, legend)
        file = io.BytesIO()
        figure.savefig(file, format=kind, metadata={"Date": None, "Creator": None})
    return file.getvalue()


def _rows(chart: Chart) -> int:
    """How many named rows it has, if it is that kind of chart."""
    if isinstance(chart, Bars | Intervals):
        return len(chart.categories)
    ridges = isinstance(chart, Histogram) and len(chart.series) > MOST_OVERLAID
    return len(chart.series) if isinstance(chart, Histogram) and ridges else 0


def _height(chart: Chart) -> float:
    if isinstance(chart, Panels):
        return 0.5 + _PANEL_HEIGHT * math.ceil(len(chart.charts) / _panel_columns(chart))
    if not (rows := min(_rows(chart), MOST_ROWS)):
        return _HEIGHT
    thickness = 1.4 if isinstance(chart, Histogram) else min(3, 0.5 + 0.5 * len(chart.series))
    return 0.9 + _ROW * thickness * rows


def _panel_columns(chart: Panels) -> int:
    return 3 if len(chart.charts) > 4 else min(2, max(1, len(chart.charts)))


def _whole(axes: Axes, chart: Histogram | Bars | Intervals | Lines | Scatter) -> Legend:
    legend = _draw(axes, chart, most_ticks=5 if _rows(chart) else 6)
    cut = f" (the first {MOST_ROWS} rows of {_rows(chart):,})" if _rows(chart) > MOST_ROWS else ""
    axes.set_xlabel(label(chart.x_label, 60) + cut)
    if isinstance(chart, Lines | Scatter):
        axes.set_ylabel(label(chart.y_label, 40))
    return legend


def _panels(figure: Figure, chart: Panels) -> Legend:
    columns = _panel_columns(chart)
    legends = []
    for index, part in enumerate(chart.charts, 1):
        axes = figure.add_subplot(math.ceil(len(chart.charts) / columns), columns, index)
        axes.set_title(label(part.name, 24), size=9.5)
        axes.tick_params(labelsize=8.5)
        legends.append(_draw(axes, part, most_ticks=3))
    if not legends:
        return {}
    figure.supxlabel(label(chart.charts[0].x_label, 60), size="medium")
    return legends[0]


def _draw(axes: Axes, chart: Histogram | Bars | Intervals | Lines | Scatter, most_ticks: int) -> Legend:
    for axis in (axes.xaxis, axes.yaxis):
        format_numbers(axis, most_ticks)
    match chart:
        case Histogram():
            return histogram(axes, chart)
        case Lines():
            return lines(axes, chart)
        case Scatter():
            return scatter(axes, chart)
    return bars(axes, chart)


def _add_legend(figure: Figure, legend: Legend) -> None:
    """Above the plot, where it hides nothing."""
    named = {name: artist for name, artist in legend.items() if name}
    if len(legend) < 2 or not 0 < len(named) <= _MOST_LEGEND:
        return
    labels = [label(name) for name in named]
    columns = max(1, min(len(labels), 72 // (max(map(len, labels)) + 4)))
    figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(labels) / columns))
    spacing = {"handlelength": 1.2, "handletextpad": 0.5, "columnspacing": 1.2, "labelspacing": 0.3}
    figure.legend(named.values(), labels, loc="outside upper left", ncols=columns, fontsize=9.5, **spacing)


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


def label(text: str, most: int = _MOST_LABEL) -> str:
    """Long names lose their middle, since paths differ at the end."""
    text = one_line(text)
    return text if len(text) <= most else f"{text[: most // 3]}…{text[most // 3 - most + 1 :]}"


def format_numbers(axis: Axis, most_ticks: int) -> None:
    axis.set_major_locator(MaxNLocator(most_ticks, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(_Ticks())


def histogram(axes: Axes, chart: Histogram) -> Legend:
    edges = [np.asarray(bins.edges, float) for bins in chart.series]
    if edges and all(map(holds_whole_numbers, edges)):
        axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
        if np.ptp(ends := np.concatenate(edges)) < 5:
            axes.set_xlim(ends.min() - 2, ends.max() + 2)
    for side, place, align in (("below", 0, "left"), ("above", 1, "right")):
        if outside := sum(getattr(bins, side) for bins in chart.series):
            share = numbers.percent(outside / sum(bins.total for bins in chart.series))
            text = f"← {share} lower" if side == "below" else f"{share} higher →"
            axes.text(place, 1.02, text, transform=axes.transAxes, ha=align, color=MUTED, size="small")
    if len(chart.series) > MOST_OVERLAID:
        return _ridges(axes, chart.series[:MOST_ROWS])
    _format_shares(axes.yaxis)
    axes.grid(False, axis="x")
    alone = len(chart.series) == 1
    return {
        bins.label: _bins(axes, bins, colour, alone)
        for bins, colour in zip(chart.series, _PALETTE, strict=False)
    }


def bars(axes: Axes, chart: Bars | Intervals) -> Legend:
    """A row for each category: bars from zero, or dots for intervals."""
    _name_rows(axes, chart.categories[:MOST_ROWS])
    legend: Legend = {}
    height = 0.72 / max(1, len(chart.series))
    for index, (series, colour) in enumerate(zip(chart.series, _colours(len(chart.series)), strict=True)):
        values = _floats(series.values)[:MOST_ROWS]
        rows = np.arange(len(values)) + (index + 0.5) * height - 0.36
        if isinstance(chart, Bars):
            legend[series.label] = axes.barh(rows, values, height, color=colour)
        else:
            (legend[series.label],) = axes.plot(values, rows, "o", color=colour, markersize=5)
        if series.low is not None and series.high is not None:
            ends = _floats(series.low)[:MOST_ROWS], _floats(series.high)[:MOST_ROWS]
            axes.hlines(rows, *ends, color=INK if isinstance(chart, Bars) else colour, linewidth=1.5)
    if isinstance(chart, Bars) and chart.shares:
        _format_shares(axes.xaxis)
    if isinstance(chart, Intervals) and chart.reference is not None:
        axes.axvline(chart.reference, color=MUTED, linewidth=1, linestyle="--", zorder=1)
    return legend


def lines(axes: Axes, chart: Lines) -> Legend:
    labels = list(dict.fromkeys(line.label for line in chart.series))
    colours = dict(zip(labels, _colours(len(labels)), strict=True))
    legend: Legend = {}
    for line in sorted(chart.series, key=lambda line: not line.faint):
        legend[line.label] = _line(axes, line, colours[line.label])
    return {name: legend[name] for name in labels}


def scatter(axes: Axes, chart: Scatter) -> Legend:
    names = list(dict.fromkeys(x for points in chart.series for x in points.x if isinstance(x, str)))
    shades = [_floats(points.colour) for points in chart.series if points.colour is not None]
    scale = Normalize()
    scale.autoscale(np.ma.masked_invalid(np.concatenate([[], *shades])))
    legend: Legend = {}
    for points, colour in zip(chart.series, _colours(len(chart.series)), strict=True):
        x = _floats([names.index(str(name)) for name in points.x] if names else points.x)
        y, many = _floats(points.y), len(x) > _MOST_POINTS // 4
        if points.x_error is not None or points.y_error is not None:
            across, up = (None if e is None else _floats(e) for e in (points.x_error, points.y_error))
            axes.errorbar(
                x, y, up, across, fmt="none", ecolor=colour, linewidth=1, alpha=0.5, rasterized=many
            )
        paint: dict[str, Any] = {"color": "#aab3bd" if points.faint else colour}
        if points.colour is not None:
            paint = {"c": _floats(points.colour), "norm": scale}
        size, alpha = (10, 0.6) if many or points.faint else (28, 0.95)
        dots = axes.scatter(x, y, size, alpha=alpha, linewidths=0, rasterized=many, zorder=3, **paint)
        legend[points.label] = dots
    if shades:
        key = axes.figure.colorbar(axes.scatter([], [], c=[], norm=scale), ax=axes, aspect=30, pad=0.02)
        key.set_label(label(chart.colour_label))
        key.ax.set_frame_on(False)
    if names:
        shown = [label(name, 16) for name in names]
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, shown)) > 18 else {}
        axes.set_xticks(range(len(names)), shown, **slant)
        axes.set_xlim(-0.5, len(names) - 0.5)
    elif chart.log_x:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: numbers.compact(value)))
        axes.xaxis.set_minor_locator(NullLocator())
    return legend


def _bins(axes: Axes, bins: Bins, colour: str, alone: bool) -> Any:
    edges, shares = _floats(bins.edges), _floats(bins.heights) / bins.total
    area = axes.stairs(shares, edges, fill=True, color=colour, alpha=0.85 if alone else 0.3, linewidth=0)
    if not alone:
        axes.stairs(shares, edges, color=colour, linewidth=1.3)
    elif len(shares) < MOST_ROWS:
        axes.vlines(edges[1:-1], 0, np.minimum(shares[1:], shares[:-1]), color="white", linewidth=0.7)
    if bins.low is not None and bins.high is not None:
        ends = _floats(bins.low) / bins.total, _floats(bins.high) / bins.total
        axes.vlines((edges[1:] + edges[:-1]) / 2, *ends, color=INK if alone else colour, linewidth=1)
    return area


def _ridges(axes: Axes, series: Sequence[Bins]) -> Legend:
    """A row for each series, scaled to its own peak."""
    _name_rows(axes, [bins.label for bins in series])
    for row, bins in enumerate(series):
        heights, floor = _floats(bins.heights), row + 0.4
        tops = floor - 0.85 * heights / (heights.max() or 1)
        axes.stairs(tops, _floats(bins.edges), baseline=floor, fill=True, color=_PALETTE[0], alpha=0.85)
        axes.axhline(floor, color="#c9d0d8", linewidth=0.6, zorder=0.8)
    return {}


def _line(axes: Axes, line: Line, colour: Any) -> Any:
    x, y = _floats(line.x), _floats(line.y)
    kept = _outline(y)
    if line.low is not None and line.high is not None:
        band = _floats(line.low)[kept], _floats(line.high)[kept]
        axes.fill_between(x[kept], *band, color=colour, alpha=0.1 if line.faint else 0.2, linewidth=0)
    width, alpha = (1.0, 0.4) if line.faint else (1.7, 1.0)
    marker = "o" if len(kept) <= 30 and not line.faint else ""
    return axes.plot(x[kept], y[kept], color=colour, linewidth=width, alpha=alpha, marker=marker, ms=3)[0]


def _outline(y: np.ndarray) -> np.ndarray:
    """The points to draw. A long line keeps the extremes of each stretch, so that no collapse is hidden."""
    known = np.flatnonzero(np.isfinite(y))
    if len(known) <= _MOST_POINTS:
        return known
    stretches = np.array_split(known, _MOST_POINTS // 2)
    extremes = [part[pick(y[part])] for part in stretches for pick in (np.argmin, np.argmax)]
    return np.unique([known[0], *extremes, known[-1]])


def _name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [label(name) for name in names], color=INK)
    axes.set_ylim(max(1, len(names)) - 0.4, -0.6)
    axes.grid(False, axis="y")


def _format_shares(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:zg}%"))


def _colours(count: int) -> list[Any]:
    if count <= len(_PALETTE):
        return _PALETTE[:count]
    return [tuple(colour) for colour in colormaps["turbo"](np.linspace(0.05, 0.95, count))]


def _floats(values: Numbers | Sequence[str]) -> np.ndarray:
    array = np.asarray(values, float)
    return np.where(np.isfinite(array), array, np.nan)
