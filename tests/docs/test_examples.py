"""Each script in examples/ runs from any folder, and finds what the environment's rules imply."""

import sys

import pytest

from tests.commands import ROOT
from tests.docs.manual import TUTORIAL, blocks, run

EXAMPLES = ROOT / "examples"
PRINTS = {
    "evaluate.py": "100% of the episodes; none fell back to Python",
    "compare.py": "The winner is longest_way_first",
    "sweep.py": "{'attr.wind': 3} changes the return by -",
    "tournament.py": "The strongest is centre_first",
    "evolve.sh": "is_success",
}


@pytest.mark.parametrize("name", PRINTS)
def test_example(name, tmp_path):
    if name == "tournament.py":
        pytest.importorskip("pettingzoo")
    status, output = run([sys.executable if name.endswith(".py") else "bash", EXAMPLES / name], tmp_path)
    assert status == 0 and PRINTS[name] in output, output


def test_none_is_left_out_and_the_environment_is_the_tutorials():
    assert {file.name for file in EXAMPLES.glob("*.*")} == {*PRINTS, "delivery.py", "policies.py"}
    shown = next(block.text for block in blocks(TUTORIAL) if block.file_name == "delivery.py")
    assert (EXAMPLES / "delivery.py").read_text().endswith(shown.partition("\n")[2])
