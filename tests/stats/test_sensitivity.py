import numpy as np
import pytest

from farm.stats.sensitivity import effects


def found(weights, count, seed):
    generator = np.random.default_rng(seed)
    values = {name: generator.uniform(0, 1, count) for name in weights}
    changes = sum(weight * values[name] for name, weight in weights.items()) + generator.uniform(0, 1, count)
    return effects(values, changes + 10, changes)


def test_shares_are_those_of_the_variance():
    strong, weak, idle = found({"idle": 0, "weak": 1, "strong": 2}, 4000, 0)
    assert [each.name for each in (strong, weak, idle)] == ["strong", "weak", "idle"]
    assert [strong.share, weak.share, idle.share] == pytest.approx([4 / 6, 1 / 6, 0], abs=0.025)
    assert (strong.leads, weak.leads) == (True, False)
    assert [each.mean for each in strong.scores] == pytest.approx(11 + 2 * np.array(strong.centres), abs=0.07)


@pytest.mark.parametrize("weight", [0, 1])
def test_equal_settings_seldom_have_a_leader(weight):
    assert sum(found({"a": weight, "b": weight}, 200, seed)[0].leads for seed in range(30)) <= 2
