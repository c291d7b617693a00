"""Traced: the generator that `env.reset(seed=seed)` makes, which is NumPy's PCG64 behind a SeedSequence."""

from collections.abc import Callable
from itertools import permutations

import numpy as np

from farm.kernels.codegen.values import Value, constant, high_product

_POOL_WORDS = 4
_MULTIPLIER_HIGH, _MULTIPLIER_LOW = 0x2360ED051FC65DA4, 0x4385DF649FCCF645

_Wide = tuple[Value, Value]
"""The high and low halves of 128 bits."""


class Generator:
    """For a scalar seed that is not negative."""

    def __init__(self, seed: Value) -> None:
        start_high, start_low, stream_high, stream_low = _seed_sequence(seed)
        self._increment = ((stream_high << 1) | (stream_low >> 63), (stream_low << 1) | 1)
        self._state = _add(self._increment, (start_high, start_low))
        self._advance()

    def uniform(self, low: float, high: float) -> Value:
        self._advance()
        folded, turn = self._state[0] ^ self._state[1], self._state[0] >> 58
        bits = (folded >> turn) | (folded << (-turn & 63))
        return low + (high - low) * ((bits >> 11).astype(float) * 2**-53)

    def _advance(self) -> None:
        high, low = self._state
        carried = high_product(low, _MULTIPLIER_LOW) + high * _MULTIPLIER_LOW + low * _MULTIPLIER_HIGH
        self._state = _add((carried, low * _MULTIPLIER_LOW), self._increment)


def _add(left: _Wide, right: _Wide) -> _Wide:
    low = left[1] + right[1]
    return left[0] + right[0] + (low < left[1]), low


def _seed_sequence(seed: Value) -> list[Value]:
    """`SeedSequence(seed).generate_state(4, np.uint64)`."""
    scramble, zero = _hasher(0x43B0D7E5, 0x931E8875), constant(0, np.uint32)
    pool = [scramble(word) for word in (seed.astype(np.uint32), (seed >> 32).astype(np.uint32), zero, zero)]
    for source, target in permutations(range(_POOL_WORDS), 2):
        mixed = pool[target] * 0xCA01F9DD - scramble(pool[source]) * 0x4973F715
        pool[target] = mixed ^ (mixed >> 16)
    emit = _hasher(0x8B51F9DD, 0x58F38DED)
    words = [emit(word).astype(np.uint64) for word in pool * 2]
    return [low | (high << 32) for low, high in zip(words[::2], words[1::2], strict=True)]


def _hasher(key: int, multiplier: int) -> Callable[[Value], Value]:
    """Its key moves on with each word."""

    def hashed(word: Value) -> Value:
        nonlocal key
        word = word ^ key
        key = key * multiplier % 2**32
        word = word * key
        return word ^ (word >> 16)

    return hashed
