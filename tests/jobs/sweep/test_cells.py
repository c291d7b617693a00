import time

import pytest

from farm.errors import BadInput
from farm.jobs.sweep.cells import read_grid, read_range, read_scenarios, subdivided


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("attr.g=0.5,1,2", [0.5, 1, 2]),
        ("attr.g= 0.5, 1 ,2,", [0.5, 1, 2]),
        ("attr.g=[3, 1]", [3, 1]),
        ("attr.g=0:0.4:5", [0.0, 0.1, 0.2, 0.3, 0.4]),
        ("attr.g=\u22122:2:3", [-2, 0, 2]),
        ("attr.g=1e1:0:3", [10.0, 5.0, 0.0]),
        ("arg.map=4x4,8x8", ["4x4", "8x8"]),
        ("arg.on=true,False", [True, False]),
        ("option.goal=[0,1],[2,3]", [[0, 1], [2, 3]]),
        ("Obs_Noise=0,Uniform(0, 1)", [0.0, "uniform(0,1)"]),
        ("obs-delay=0.0:4:3", [0, 2, 4]),
    ],
)
def test_values(text, values):
    (read,) = read_grid(text).axes.values()
    assert repr(read) == repr(values)


def test_the_last_name_changes_fastest():
    cells = read_grid({"attr.a": range(2), "attr.b": ("x", "y")})
    assert [tuple(each.values()) for each in cells.conditions] == [(), (0, "x"), (0, "y"), (1, "x"), (1, "y")]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("attr.g=0:1", "LOW:HIGH:COUNT"),
        ("attr.g=0:1:0.1", "whole COUNT"),
        ("attr.g=1:1:5", "different ends"),
        ("attr.g=0:1:3,5", "neither a list nor one range"),
        ("attr.g=1,,2", "empty value"),
        ("attr.g=uniform(0,1", "open bracket"),
        ("attr.g=0,5,1,5", "twice"),
        ("obs-delay=0:1:3", "whole number"),
        (["obs-noise=1", "obs_noise=2"], "twice"),
    ],
)
def test_bad_values(given, message):
    with pytest.raises(BadInput, match=message):
        read_grid(given)


@pytest.mark.parametrize("given", [["attr.g=0:1:1e12"], [f"attr.{key}=0:1:5000" for key in "abcdefgh"]])
def test_too_many_cells_are_refused_before_any_is_made(given):
    began = time.process_time()
    with pytest.raises(BadInput, match="the limit is 10,000"):
        read_grid(given)
    assert time.process_time() - began < 2


def test_a_search_keeps_to_whole_numbers_only_where_they_are_meant():
    def places(text, is_usually_whole):
        cells = subdivided(read_range(text), is_usually_whole)
        (values,) = cells.axes.values()
        return len(values), [values[cell - 1] for cell in cells.scanned]

    assert places("obs-delay=0:3", False) == (4, [0, 1, 2, 3])
    assert places("arg.size=0:16:3", True) == (17, [0, 8, 16])
    assert places("arg.size=0.0:16:3", True) == places("arg.size=0:16:3", False) == (513, [0, 8, 16])
    assert places("attr.g=10,0.1,1", False) == (513, [0.1, 1, 10])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "name,attr.g,obs-delay,arg.map\nmoon,1.62,,small\nlate,,2,\n"),
        (
            "a.csv",
            "\ufeffTrials\r\n\r\nName;attr.g;Obs Delay;arg.map;notes;\r\n"
            "moon;1,62;;small;x;\r\nlate;;2,0;;;\r\n;;;;;",
        ),
        ("a.tsv", "\tscenario\tattr.g\tobs-delay\targ.map\n0\tmoon\t1.62\tNaN\tsmall\n1\tlate\tNaN\t2.0\t\n"),
        ("a.yaml", "moon: {attr.g: 1.62, arg.map: small}\nlate:\n  obs-delay: 2\n"),
        (
            "a.yml",
            "scenarios:\n- {name: moon, attr.g: 1.62, arg.map: small}\n- {name: late, obs_delay: '2'}\n",
        ),
    ],
)
def test_scenario_files(tmp_path, name, text):
    (tmp_path / name).write_text(text, newline="")
    cells = read_scenarios(tmp_path / name)
    assert cells.labels == ["moon", "late"]
    assert repr(cells.scenarios) == repr([{"attr.g": 1.62, "arg.map": "small"}, {"obs-delay": 2}])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "gravity,mass\n1,2\n", "no header that names a condition"),
        ("a.csv", "attr.g,obs-nois\n1,2\n", "line 2.*Did you mean 'obs-noise'"),
        ("a.csv", "attr.g,obs-noise\n1,2\n3,much\n", "line 3: obs-noise must be a number"),
        ("a.csv", "attr.g,obs-noise\n1,5,2\n", "line 2 has 3 cells"),
        ("a.csv", "attr.g,attr.g\n1,2\n", "two columns"),
        ("a.csv", "arg.g\n1\n#DIV/0!\n", "line 3: arg.g must be a number"),
        ("a.csv", "attr.g\n", "holds no scenario"),
        ("a.yaml", "- 3\n", "scenario 1 must give conditions"),
        ("a.yaml", "calm:\n", "changes anything"),
    ],
)
def test_bad_scenario_files(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(BadInput, match=message):
        read_scenarios(tmp_path / name)
