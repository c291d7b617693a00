import numpy as np
import pytest

from farm.errors import BadInput
from farm.inputs.tables import MissingColumns, read_numbers

CLEAN = "frame,total_reward,loss\n0,,0.5\n1000,-12.5,0.25\n2000,1234.75,0.125\n"
EXPECTED = {"frame": [0, 1000, 2000], "total_reward": [np.nan, -12.5, 1234.75]}


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "log.csv").write_bytes(text.encode(encoding))
        return read_numbers(tmp_path / "log.csv", ["frame", "total_reward"], ["opt_step"])

    return read


def assert_clean(table):
    for name, values in EXPECTED.items():
        np.testing.assert_array_equal(table.columns[name], values)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("frame,total_reward", '"Frame", Total Reward '),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        "My run, frame by frame\n\n" + CLEAN,
        "sep=,\n" + CLEAN + "# the end\n",
        CLEAN.replace("\n2000", "\nframe,total_reward,loss\n2000"),
        CLEAN.replace("1234.75", '"1,234.75"').replace("1000", "1e3").replace("-", "\u2212"),
        "frame;total_reward\n0;#N/A\n1.000;-12,5\n2 000;1.234,75\n",
    ],
)
def test_files_as_people_save_them_read_like_the_clean_one(read, text):
    table = read(text)
    assert_clean(table)
    assert table.warnings == []
    assert np.isnan(table.columns["opt_step"]).all()


def test_utf_16(read):
    assert_clean(read(CLEAN, "utf-16"))


@pytest.mark.parametrize("last", ["30", "3000,", "3000,15", "3000,15\n"])
def test_a_half_written_last_line_is_left_out(read, last):
    table = read(CLEAN + last)
    assert_clean(table)
    assert "line 5 is half written" in table.warnings[0]


def test_a_file_cut_anywhere_gives_no_wrong_number_in_silence(read):
    text = "frame,total_reward\n1000,-12.5\n2000,1.5e-07\n3000,250\n"
    for cut in range(len("frame,total_reward"), len(text)):
        table = read(text[:cut])
        returns = table.columns["total_reward"].tolist()
        assert returns == [-12.5, 1.5e-07, 250][: len(returns)] or "cut short" in table.warnings[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("-12.5", "high"), "line 3: total_reward is 'high'"),
        (CLEAN.replace("-12.5", "inf"), "line 3: total_reward is 'inf'"),
        (CLEAN.replace("-12.5", "-12,5"), "line 3 has 4 cells"),
        (CLEAN.replace("1000,-12.5,0.25", "10"), "line 3 has 1 cell"),
        (CLEAN.replace("loss", "FRAME"), "two columns named frame"),
        (CLEAN.replace("0.25", '"0.25'), "quote that is never closed"),
        (CLEAN + "Total,1222.25,0.875\n", "line 5 is a summary"),
        ("frame;total_reward\n1;1,250\n2;2,500\n", "may be 1250 or 1.25"),
        ("frame;total_reward\n1;1,5\n2;2.5\n", "written as the others are"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(BadInput, match=cause):
        read(text)


def test_another_table_names_the_missing_column(read):
    with pytest.raises(MissingColumns, match="no column named total_reward"):
        read("frame,score\n1,2\n")


def test_damaged_files_give_a_table_or_a_message(read):
    rng = np.random.default_rng(0)
    refused = 0
    for _ in range(150):
        letters = list(CLEAN)
        for place in rng.integers(len(letters), size=3):
            letters[place] = rng.choice(["", *',;"\n\t.e-#9 '])
        try:
            table = read("".join(letters))
            assert {len(column) for column in table.columns.values()} == {len(table.lines)}
        except BadInput:
            refused += 1
    assert 0 < refused < 150
