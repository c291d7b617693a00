"""The chart of steps a second of farm and its peers, with each workload's limit."""

import math
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure as Canvas

from benchmarks.peers.figures import Throughput
from benchmarks.timing import figure

_COLUMNS = 3
_OURS, _THEIRS, _LIMIT = "#1f6f50", "#9aa5ad", "#e3e7ea"
_STYLE = {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "farm", "font.family": "sans-serif"}


def draw_chart(rows: list[Throughput], path: Path) -> None:
    with mpl.rc_context(_STYLE):
        lines = math.ceil(len(rows) / _COLUMNS)
        canvas = Canvas((10, 0.4 + 1.45 * lines), layout="constrained")
        canvas.suptitle("Steps a second, each peer at its best settings", fontweight="bold")
        for index, row in enumerate(rows):
            _draw_row(canvas.add_subplot(lines, _COLUMNS, index + 1), row)
        path.parent.mkdir(parents=True, exist_ok=True)
        canvas.savefig(path, metadata={"Date": None})


def _draw_row(axes: Any, row: Throughput) -> None:
    named = {row.limit.name: row.limit, "farm": row.ours, **row.best_peers}
    shown = list(named.values())
    bars = axes.barh(
        [name.replace("`", "") for name in named],
        [each.median for each in shown],
        color=[_LIMIT, _OURS, *[_THEIRS] * len(row.best_peers)],
    )
    axes.bar_label(bars, [figure(each.median) for each in shown], padding=3)
    axes.set_title(row.title, loc="left", fontsize=10)
    axes.set(xticks=[], xlim=(0, 1.25 * max(each.median for each in shown)))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
