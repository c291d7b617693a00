"""A document saved as files: an HTML report, which has no scripts and fetches nothing, figures and tables."""

import base64
import dataclasses
import itertools
import re
from collections.abc import Iterable, Sequence
from functools import partial
from importlib import resources
from pathlib import Path

import jinja2

from farm.errors import BadInput
from farm.files import write_whole
from farm.report.document import Block, Caution, Chart, Document, Section, Table
from farm.report.figures import Style, figure_bytes
from farm.report.tables import FORMATS, ShownColumn, printable, shown_columns

_MOST_ROWS = 1000
_MOST_NAME_BYTES = 150


def render(document: Document) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {
        "runs": _runs,
        "image": partial(_image, style=Style.of(document)),
        "columns": _columns,
    }
    folder = resources.files(__package__)
    template = environment.from_string((folder / "page.html").read_text("utf-8"))
    return template.render(
        document=document,
        style=(folder / "page.css").read_text("utf-8"),
        warnings=list(dict.fromkeys(block for block in document.blocks() if isinstance(block, Caution))),
        sections=_without_warnings(document.sections),
        most_rows=_MOST_ROWS,
    )


def _without_warnings(sections: Sequence[Section]) -> list[Section]:
    """Cautions stand under the answer instead, where a reader who goes no further sees them."""
    kept = [Section(s.title, [b for b in s.blocks if not isinstance(b, Caution)]) for s in sections]
    return [section for section in kept if section.blocks]


def _kind(block: Block) -> str:
    return "Chart" if isinstance(block, Chart) else type(block).__name__


def _runs(blocks: Sequence[Block]) -> list[tuple[str, list[Block]]]:
    """Neighbours of one kind, so that charts can stand side by side."""
    return [(kind, list(run)) for kind, run in itertools.groupby(blocks, _kind)]


def _image(chart: Chart, style: Style) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(figure_bytes(chart, "svg", style)).decode()


def _columns(table: Table) -> list[ShownColumn]:
    return shown_columns(dataclasses.replace(table, rows=table.rows[:_MOST_ROWS]))


def save_report(document: Document, path: Path) -> Path:
    return save(path, render(document).encode())


def save_figures(
    document: Document, folder: Path, kinds: Iterable[str], width: float | None = None
) -> list[Path]:
    style = Style.of(document, width)
    charts = [block for block in document.blocks() if isinstance(block, Chart)]
    named = list(zip(file_stems([chart.name for chart in charts]), charts, strict=True))
    return [
        save(folder / f"{stem}.{kind}", figure_bytes(chart, kind, style))
        for kind in kinds
        for stem, chart in named
    ]


def save_tables(document: Document, folder: Path, kinds: Iterable[str]) -> list[Path]:
    kinds = list(kinds)
    blocks = document.blocks() if kinds else ()
    tables = [dataclasses.replace(each, rows=list(each.rows)) for each in blocks if isinstance(each, Table)]
    named = list(zip(file_stems([table.name for table in tables]), tables, strict=True))
    return [
        save(folder / f"{stem}.{kind}", FORMATS[kind](table).encode(errors="backslashreplace"))
        for kind in kinds
        for stem, table in named
    ]


def file_stems(names: Sequence[str]) -> list[str]:
    """A different file name for each, which stays inside its folder and suits every file system."""
    stems: dict[str, None] = {}
    for name in names:
        words = "-".join(re.findall(r"\w+", name.lower())).encode()[:_MOST_NAME_BYTES].decode(errors="ignore")
        stem, copy = words or "unnamed", 1
        while stem in stems:
            copy += 1
            stem = f"{words or 'unnamed'}-{copy}"
        stems[stem] = None
    return list(stems)


def save(path: Path, data: bytes) -> Path:
    try:
        write_whole(path, data)
    except OSError as error:
        raise BadInput(
            f"Cannot write {path}: {error.strerror}. Choose a place that you can write to."
        ) from error
    return path
