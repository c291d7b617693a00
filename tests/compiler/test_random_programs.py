from tests.compiler.random_programs import check


def test_random_environments_give_pythons_bits_or_bail_out(tmp_path):
    wrong, finished, compiled = zip(*(check(number, tmp_path) for number in range(3)), strict=True)
    assert not any(wrong)
    assert sum(compiled) > 0.7 * sum(finished) > 0
