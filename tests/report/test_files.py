import csv
import io
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from farm.report.document import (
    Bars,
    Document,
    Heatmap,
    Histogram,
    Interval,
    Intervals,
    Line,
    Lines,
    Points,
    Scatter,
    Section,
    Share,
    Table,
    Values,
)
from farm.report.figures import figure_bytes
from farm.report.files import file_stems, save_figures
from farm.report.tables import as_csv, as_latex, as_markdown, csv_text
from tests.report.sample import NAMES, SCRIPT

TABLE = Table(
    "Results\n\\bye",
    ["@name", "mean", "ci", "share"],
    [[NAMES[1], np.float64(-1 / 3), Interval(-0.5, 0.25), Share(0.125)], ["=1+1", None, None, Share(None)]],
)


def svg_texts(chart):
    return [node.text for node in ElementTree.fromstring(figure_bytes(chart)).iterfind(".//{*}text")]


def test_csv_keeps_every_digit_and_runs_no_formula():
    assert list(csv.reader(io.StringIO(as_csv(TABLE)))) == [
        ["'@name", "mean", "ci low", "ci high", "share"],
        [NAMES[1], repr(-1 / 3), "-0.5", "0.25", "0.125"],
        ["'=1+1", "", "", "", ""],
    ]


def test_only_formulas_get_an_apostrophe():
    for text in ("=A1", "+A1", "-1+1", "@SUM(1)", " =A1", "\t1", "\uff1dA1"):
        assert csv_text(text) == f"'{text}"
    for text in ("-1.5", "+3", "-1e-05", "a=b", ""):
        assert csv_text(text) == text


def test_markdown_and_latex_keep_names_as_text():
    assert (
        as_markdown(TABLE).splitlines()[2] == r"| \$\\nope{\$ 50% a\_b\|c | -0.33 | -0.50 to 0.25 | 12.5% |"
    )
    lines = as_latex(TABLE).splitlines()
    assert lines[1] == r"\begin{tabular}{lrrr}"
    assert lines[5] == (
        r"\$\textbackslash{}nope\{\$ 50\% a\_b\textbar{}c & $-$0.33 & $-$0.50 to 0.25 & 12.5\% \\"
    )


def test_labels_stay_text_in_figures():
    names = [NAMES[1], "_first", "<b>&\x00"]
    chart = Lines("", [Line(name, [1, 2], [1, 2]) for name in names], x_label=SCRIPT)
    assert {NAMES[1], "_first", r"<b>&\x00", SCRIPT} <= set(svg_texts(chart))


def test_a_long_line_keeps_its_one_collapse():
    returns = np.full(200_000, 500.0)
    returns[123_457] = -400
    chart = Lines("", [Line("", np.arange(len(returns)), returns)])
    assert "-400" in svg_texts(chart)
    assert len(figure_bytes(chart)) < 100_000


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "chart",
    [
        Histogram.of("", {"none": []}, "x"),
        Lines("", [Line("", [1, 2], [np.nan, np.inf])], "x"),
        Scatter("", [Points("", [], [], colour=[])], "x"),
        Bars("", [], [Values("", [])], "x"),
    ],
)
def test_charts_of_nothing_still_draw(chart):
    assert "x" in svg_texts(chart)


def test_figures_save_as_svg_and_png(tmp_path):
    chart = Histogram.of("../Returns", {"": [1, 2, 2]})
    svg, png = save_figures(Document("", "", [Section("", [chart])]), tmp_path, ["svg", "png"])
    assert (svg, png) == (tmp_path / "returns.svg", tmp_path / "returns.png")
    assert svg.read_bytes() == figure_bytes(Histogram.of("", {"": [1, 2, 2]}))
    assert Image.open(png).width > 1000


def test_file_names_differ_on_every_file_system():
    assert file_stems(["A/b", "a b", "a-b-2", "..", "é" * 500]) == [
        "a-b",
        "a-b-2",
        "a-b-2-2",
        "unnamed",
        "é" * 75,
    ]


def colours_of(svg):
    return set(re.findall(r"#[0-9a-f]{6}", svg.decode())) & {"#0072b2", "#e69f00", "#009e73", "#cc79a7"}


def test_a_method_has_one_colour_in_every_figure_and_nothing_else_has_it(tmp_path):
    charts = [
        Lines("curve", [Line("a2c", [1, 2], [1, 2])]),
        Lines("run", [Line("a2c/seed0", [1, 2], [1, 2])]),
        Intervals("figures", ["a2c"], [Values("IQM", [1], [0], [2]), Values("mean", [1])]),
        Lines("other", [Line("a2cx", [1, 2], [1, 2])]),
    ]
    saved = save_figures(Document("", "", [Section("", charts)], ["ppo", "a2c"]), tmp_path, ["svg"])
    assert [colours_of(path.read_bytes()) for path in saved] == [{"#e69f00"}] * 3 + [{"#009e73"}]


@pytest.mark.parametrize(("width", "points"), [(None, b"234"), (5.5, b"396")])
def test_a_pdf_is_a_column_wide_with_its_fonts_embedded(width, points, tmp_path):
    document = Document("", "", [Section("", [Lines("curve", [Line("ppo", [1, 2], [1, 2])], "steps")])])
    [path] = save_figures(document, tmp_path, ["pdf"], width)
    pdf = path.read_bytes()
    assert re.search(rb"/MediaBox \[ 0 0 (\S+)", pdf)[1] == points
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf
    assert b"CreationDate" not in pdf


@pytest.mark.filterwarnings("error")
def test_a_heatmap_names_its_rows_and_writes_its_values():
    chart = Heatmap("", ["a", NAMES[1]], ["c", "d"], [[0.25, np.nan], [-3, 7]], centre=0)
    assert {"a", NAMES[1], "c", "d", "0.25", "-3", "7"} <= set(svg_texts(chart))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_latex_compiles_whatever_the_names(tmp_path):
    rows = [[name, -0.5] for name in ("TD(λ) Ω", NAMES[1], "[a]^~&#", "é")]
    (tmp_path / "table.tex").write_text(as_latex(Table("t", ["a > b", "95% CI"], rows, "a\n\\bye")))
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    done = subprocess.run(["pdflatex", "-interaction=batchmode", "-draftmode", "paper"], cwd=tmp_path)
    assert done.returncode == 0, (tmp_path / "paper.log").read_text(errors="replace")
