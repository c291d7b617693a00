import pytest

from tests.envs.differential.setups import Setup, compare
from tests.in_process import play


@pytest.mark.parametrize("number", range(25))
def test_a_random_set_up_gives_the_rows_of_sb3(number, tmp_path):
    verdict, detail = compare(setup := Setup.draw(number), play, tmp_path)
    assert verdict in ("equal", "warned"), f"{setup}: {detail}"
