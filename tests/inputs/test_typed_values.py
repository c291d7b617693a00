import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farm.errors import BadInput
from farm.inputs.numbers import whole_number
from farm.inputs.wrappers import WrapperSpec
from farm.inputs.yaml_files import parse_literal, parse_yaml, read_yaml
from farm.rollout.settings import Settings


@pytest.mark.parametrize("text", ["1000000", "1e6", "1E+6", "1_000_000", "1,000,000", "1 000 000", 1e6])
def test_a_million(text):
    assert whole_number(text, "n") == 1_000_000


@pytest.mark.parametrize("text", ["1.5", "1.000", "1,5", "many", "", "nan", "inf", "1e999999999", True])
def test_what_is_no_whole_number_is_refused(text):
    with pytest.raises(BadInput, match="--episodes"):
        whole_number(text, "--episodes")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("9.81", 9.81),
        ("1e3", 1000.0),
        ("false", False),
        ("None", None),
        ("(1, 2)", [1, 2]),
        ("{1: (2, 3)}", {1: [2, 3]}),
        ("[a, b]", ["a", "b"]),
        ("'7'", "7"),
        ("no", "no"),
        ("4x4", "4x4"),
        ("2024-01-01", "2024-01-01"),
    ],
)
def test_argument_values(text, value):
    assert repr(parse_literal(text)) == repr(value)


@pytest.mark.parametrize("text", [".inf", "[1, .nan]", "{a: {1: 5}}", "2024-01-01"])
def test_an_argument_that_a_resume_would_read_otherwise_is_refused(text):
    value = parse_yaml(text, "config.yaml")
    with pytest.raises(BadInput, match="--env-arg cap holds"):
        Settings(env_args={"cap": value})
    with pytest.raises(BadInput, match="--wrapper my:Cap holds"):
        Settings(wrappers=[WrapperSpec("my:Cap", {"cap": value})])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_yaml_as_editors_save_it(encoding, end, tmp_path):
    (tmp_path / "c").write_bytes(end.join(["out: café", "episodes: 1e3", "seed: 010"]).encode(encoding))
    assert read_yaml(tmp_path / "c") == {"out": "café", "episodes": 1000, "seed": 10}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 1\na: 2", "line 2: 'a' is given twice"),
        ("a:\n\tb: 1", "spaces, not tabs"),
        ("a: !!python/name:os.getcwd", "line 1"),
        ("[" * 1000, "over the limit"),
        ("&a [*a]", "over the limit"),
        (BOMB, "over the limit"),
    ],
)
def test_bad_yaml_names_its_cause(text, cause):
    with pytest.raises(BadInput, match=cause):
        parse_yaml(text, "config.yaml")


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.text("01e_.,:-+ []{}()'\"!&*x\n", max_size=12))
def test_any_text_gives_a_value_or_a_message(text):
    for parse in (parse_literal, lambda text: whole_number(text, "n"), lambda text: parse_yaml(text, "n")):
        try:
            assert repr(parse(text)) == repr(parse(text))
        except BadInput as error:
            assert str(error).startswith("n")
