"""Elementary functions for traced code. A C library's would give other bits on other machines."""

import math
from collections.abc import Sequence

import numpy as np

from farm.kernels.codegen.values import Value, as_value, at_most, clip, fma, where

# Each constant is split into parts so short that their products with a small integer are exact.
_LOG_2_FLOAT32 = (355 / 512, math.log(2) - 355 / 512)
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)

# A minimax fit of tanh(x) / x in x squared, with a relative error of 1.4e-7 up to the limit.
_TANH_LIMIT = 7.9
_TANH_ABOVE = (1.0, 0.12938982665303983, 0.002965150589696145, 1.1577970338131175e-05)
_TANH_BELOW = (1.0, 0.4627224432950117, 0.02387380158254274, 0.00024064631476288366, 2.5065000393318964e-07)

# erfc(x) = t * exp(polynomial(t) - x * x) with t = 1 / (1 + x / 2): the Chebyshev fit in Numerical Recipes.
_ERFC_EXPONENT = (
    -1.26551223,
    1.00002368,
    0.37409196,
    0.09678418,
    -0.18628806,
    0.27886807,
    -1.13520398,
    1.48851587,
    -0.82215223,
    0.17087277,
)


def tanh(x: Value) -> Value:
    """For float32 hidden layers: cheap, and never quite 1."""
    x = clip(x, -_TANH_LIMIT, _TANH_LIMIT)
    square = x * x
    # With a leading 1, the denominator's first multiplication falls away.
    above, below = ([each / _TANH_BELOW[-1] for each in part] for part in (_TANH_ABOVE, _TANH_BELOW))
    return x * _polynomial(square, above) / _polynomial(square, below)


def saturating_tanh(x: Value) -> Value:
    """For float32 actions, which must be able to reach their bounds."""
    decay = expm1(-2 * abs(x))
    size = abs(decay) / (decay + 2)
    return where(x < 0, -size, size)


def exp(x: Value) -> Value:
    """For float32 up to 88. Below -87 it gives exactly 0."""
    power, rest = _power_of_two_and_rest(x)
    return where(x < -87, 0, fma(power, rest, power))


def expm1(x: Value) -> Value:
    power, rest = _power_of_two_and_rest(x)
    return fma(power, rest, power - 1)


def sigmoid(x: Value) -> Value:
    decay = exp(-abs(x))
    return where(x < 0, decay, 1) / (1 + decay)


def erf(x: Value) -> Value:
    """For float32, to an absolute error of 4e-7."""
    size = at_most(abs(x), 10)
    t = 1 / fma(size, 0.5, 1)
    rest = 1 - t * exp(_polynomial(t, _ERFC_EXPONENT) - size * size)
    return where(x < 0, -rest, rest)


def log(x: Value) -> Value:
    """For positive, normal float64."""
    bits = x.view(np.int64)
    exponent = (bits - int(np.float64(math.sqrt(0.5)).view(np.int64))) >> 52
    mantissa = (bits - (exponent << 52)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = _polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(10)])
    return fma(exponent.astype(np.int32).astype(np.float64), math.log(2), ratio * series)


def sin_cos(x: Value) -> tuple[Value, Value]:
    """For float64. Beyond a million, the error grows to that of `x` itself."""
    nearest, quarter = _round(x * (2 / math.pi))
    for part in _HALF_PI:
        x = fma(nearest, -part, x)
    square = x * x
    taylor = [(-1) ** (n // 2) / math.factorial(n) for n in range(18)]
    sine = fma(x * square, _polynomial(square, taylor[3::2]), x)
    cosine = _polynomial(square, taylor[::2])
    is_odd = (quarter & 1) != 0
    sine, cosine = where(is_odd, cosine, sine), where(is_odd, sine, cosine)
    return where((quarter & 2) != 0, -sine, sine), where(((quarter + 1) & 2) != 0, -cosine, cosine)


def cos(x: Value) -> Value:
    return sin_cos(x)[1]


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    total = as_value(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = fma(x, total, coefficient)
    return total


def _round(x: Value) -> tuple[Value, Value]:
    """The nearest whole number, and an integer with the same low bits."""
    shift = 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    shifted = x + shift
    return shifted - shift, shifted.view(f"i{x.dtype.itemsize}")


def _power_of_two_and_rest(x: Value) -> tuple[Value, Value]:
    """exp(x) is power * (1 + rest)."""
    x = clip(x, -87, 88)
    nearest, exponent = _round(x * (1 / math.log(2)))
    for part in _LOG_2_FLOAT32:
        x = fma(nearest, -part, x)
    rest = fma(x * x, _polynomial(x, [1 / math.factorial(n) for n in range(2, 8)]), x)
    return ((exponent + 127) << 23).view(np.float32), rest
