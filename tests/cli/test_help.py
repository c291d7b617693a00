import shlex

import click
import pytest
from click.shell_completion import BashComplete
from click.testing import CliRunner

from farm.cli.main import COMMANDS, farm


def command(name):
    return farm.get_command(click.Context(farm), name)


@pytest.mark.parametrize("width", [50, 78])
def test_no_summary_is_cut_off(width):
    text = CliRunner().invoke(farm, ["--help"], terminal_width=width).output
    listed = " ".join(text.partition("Commands:")[2].split())
    assert listed == " ".join(f"{name} {command(name).help.splitlines()[0]}" for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_has_examples_that_use_its_own_flags(name):
    text = CliRunner().invoke(farm, [name, "--help"]).output
    examples = [shlex.split(line) for line in text.splitlines() if line.startswith(f"    farm {name} ")]
    flags = {flag for param in command(name).params for flag in param.opts}
    assert examples
    assert {word for words in examples for word in words if word.startswith("--")} <= flags


@pytest.mark.parametrize(
    ("before", "begun", "expected"),
    [
        ([], "best", ["best-response"]),
        (["eval"], "--sto", ["--stochastic"]),
        (["eval", "--checkpoints"], "b", ["best"]),
        (["roll", "--launcher"], "", ["slurm", "srun", "ray"]),
    ],
)
def test_the_shell_completes(before, begun, expected):
    found = BashComplete(farm, {}, "farm", "_FARM_COMPLETE").get_completions(before, begun)
    assert [item.value for item in found] == expected
