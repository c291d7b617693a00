import pytest

from farm.cli.evaluate import command
from farm.cli.repeats import check_repeats
from farm.errors import BadInput
from tests.commands import refusal


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("--env A --env=B", r"--env is given more than once \(A, B\)"),
        ("--normalize a.pkl --stochastic --normalize none", "--normalize is given more than once"),
        ("--env-arg g=1 --env-arg m=1 --env-arg g=2", r"--env-arg gives g twice \(1, 2\)"),
        ("--set obs-noise=1 --set obs-noise=2", "--set gives obs-noise twice"),
    ],
)
def test_a_second_input_or_a_second_value_for_a_key_is_refused(typed, said):
    with pytest.raises(BadInput, match=said):
        check_repeats(command, ["random", *typed.split()])


def test_any_other_second_value_wins_with_a_warning(capsys):
    check_repeats(
        command, ["random", "--env", "A", "--env", "A", "--metric", "a", "--metric", "b", "--", "--env", "B"]
    )
    assert not capsys.readouterr().err
    check_repeats(command, ["random", "--episodes", "3", "--episodes", "4"])
    assert "--episodes is given more than once (3, 4). The last is used." in capsys.readouterr().err


def test_the_command_and_its_config_file_are_held_to_that(tmp_path):
    assert "more than once" in refusal("eval", "random", "--env", "A", "--env", "B", cwd=tmp_path)
    (tmp_path / "run.yaml").write_text("env: Pendulum-v1\nenv_arg: [g=1, g=2]\n")
    assert "gives g twice" in refusal("eval", "random", "--config", "run.yaml", cwd=tmp_path)
