import random
import re

import pytest

from farm.domains.dice.notation import parse
from farm.domains.dice.odds import measure
from farm.domains.dice.runner import Thrower
from farm.errors import BadInput


@pytest.mark.parametrize("text", ["2+3*4", "2-3-4", "(2+3)*4", "-2*-3", "2--3", "7-2*3+1", "-(1-4)*2", "+5"])
def test_arithmetic_is_pythons(text):
    assert Thrower(parse(text), 0).totals(0, 1).tolist() == [eval(text)]


@pytest.mark.parametrize(
    ("typed", "plain"),
    [("D20", "1d20"), (" 4 D6 KH3 ", "4d6kh3"), ("2d20kl", "2d20kl1"), ("2\u00d7d6\u22121", "2*1d6-1")],
)
def test_spellings_of_one_expression_roll_alike(typed, plain):
    assert Thrower(parse(typed), 0).totals(0, 50).tolist() == Thrower(parse(plain), 0).totals(0, 50).tolist()


@pytest.mark.parametrize(
    ("marked", "cause"),
    [
        ("3d6+^*2", "expected a number"),
        ("3d^", "the number of sides"),
        ("2*^(3d6", "never closed"),
        ("3d6^)", "found ')'"),
        ("3d6^/2", "found '/'"),
        ("4d6kh^5", "from 1 to 4"),
        ("3d^0", "from 1 to"),
        ("4d6kh3^rr1", "before the keep"),
        ("(4d6)^kh3", "follows them"),
        ("d6rr<^=2", "no ="),
        ("d6^rr<7", "can never pass"),
        ("d1^rr1", "can never pass"),
        ("d2^rr1rr2", "can never pass"),
        ("(3d6)^rr>2", "can never pass"),
        ("((d2*2)rr2)^rr4", "can never pass"),
        ("(100d6)^rr<600", "less than once in a billion"),
        ("^10001d6", "number of dice"),
        ("^10000d1000000", "different totals"),
        ("1000000000000000*^d6", "could pass the limit"),
        ("(" * 32 + "^(d6" + ")" * 33, "nest at most 32"),
        ("1+" * 500 + "^1" * 1, "at most 1,000 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_a_refusal_points_at_its_place(marked, cause):
    text, place = marked.replace("^", ""), marked.index("^")
    with pytest.raises(BadInput, match=re.escape(cause)) as caught:
        measure(text)
    message, line, caret = str(caught.value).split("\n")
    assert message.startswith(f"At character {place + 1}:")
    assert line[caret.index("^") :][:3] == text[place:][:3]


def test_fuzzed_text_is_refused_or_rolls_within_its_extent():
    source, accepted = random.Random(0), 0
    seeds = ["(4d6rr1kh3)rr<12", "2d20kl1+5", "3*(d8ro<3-2)", "((2d4)ro>6*d3)rr6", "d%", "8d10rr1rr2kh4"]
    pieces = [*"0123456789d()+-*<>= \n\0\u00b2\u0663\u0130", "kh", "kl", "ro", "rr", "9" * 20, "", "", ""]
    for _ in range(6000):
        text = source.choice(seeds)
        for _ in range(source.randint(1, 3)):
            place = source.randrange(len(text) + 1)
            text = text[:place] + source.choice(pieces) + text[place + source.randrange(3) :]
        try:
            extent = measure(text)
        except BadInput as error:
            assert 1 <= int(re.match(r"At character (\d+): ", str(error))[1]) <= len(text) + 1, text
            continue
        accepted += 1
        totals = Thrower(parse(text), 0).totals(0, 4)
        assert extent.low <= totals.min() and totals.max() <= extent.high, text
    assert 300 < accepted < 3000
