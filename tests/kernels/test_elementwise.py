import numpy as np
import pytest
from scipy import special

from farm.kernels import elementwise
from farm.kernels.codegen.cpu import LANES
from farm.kernels.network import Apply, Copy, Head, Network, Program
from farm.kernels.policy import PackedPolicy
from tests.kernels.networks import box

SIZES = np.concatenate([np.linspace(0, 100, 4001), np.geomspace(1e-30, 1e5, 1000)])
EXACT = {
    "erf": (special.erf, 4e-7),
    "exp": (np.exp, 2e-38),
    "log": (np.log, 0),
    "round": (np.round, 0),
    "sin": (np.sin, 0),
    "softplus": (lambda x: np.logaddexp(0, x), 2e-38),
}


def applied(function, *operands):
    size = len(operands[0])
    arrays = [np.pad(np.float32(each), (0, LANES)) for each in (*operands, *operands, *operands)][:3]
    target = np.zeros(size + LANES, np.float32)
    fields = dict(zip(("first", "second", "third"), arrays, strict=True))
    elementwise.apply_kernel(function).call(
        elementwise.APPLY.pack(target=target, size=size, stride=1, **fields), 1
    )
    return target[:size]


@pytest.mark.parametrize("function", EXACT)
def test_functions_are_within_float32_accuracy(function):
    exact, absolute = EXACT[function]
    values = np.float32([*SIZES, *-SIZES, np.nan])
    with np.errstate(all="ignore"):
        expected = exact(values.astype(float)).astype(np.float32)
    np.testing.assert_allclose(applied(function, values), expected, rtol=5e-7, atol=absolute)


@pytest.mark.parametrize("function", ["maximum", "minimum"])
def test_extremes_keep_nan(function):
    first, second = [np.nan, 1, 1, 3], [1, np.nan, 2, 2]
    np.testing.assert_array_equal(applied(function, first, second), getattr(np, function)(first, second))


@pytest.mark.parametrize(
    "operation", [Apply(2, 3, "relu", (0,)), Apply(2, 2, "add", (0,)), Copy(2, np.array([0, 4]))]
)
def test_a_program_that_would_leave_its_memory_is_refused(operation):
    network = Network(box(2), (), Head("fixed", box(2)), Program(4, 2, (operation,), 2, 2))
    with pytest.raises(ValueError, match=r"outside|operands"):
        PackedPolicy.of(network, deterministic=True)
