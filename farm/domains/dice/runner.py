"""The worker's side of `farm roll`. A unit is a block of rolls, and its row holds their counts.

Every roll has a key, which is a place in the stream of its seed and expression. Each operand and each attempt
draws a key of its own from its parent's, so a total does not depend on which rolls are thrown together.
"""

import functools
import hashlib
from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np

from farm.domains.dice.counts import Counts
from farm.domains.dice.notation import Arithmetic, Constant, Dice, Node, Rerolled, parse
from farm.kernels.compiled import compiled, random_bits
from farm.work import Batch, Rows

_FITS_IN_CACHE = 15_000
_TILE = 512
_WORTH_A_CALL = 2048


class BlockRunner:
    def __init__(self, payload: bytes, files: Mapping[str, Path]) -> None:
        text, seed, self._first_roll, self._block = msgspec.msgpack.decode(payload)
        self._thrower = Thrower(parse(text), seed)

    def run(self, batch: Batch) -> Rows:
        counts = [self._count(unit).encode() for unit in range(batch.start, batch.stop)]
        return Rows(batch.start, batch.stop, {"counts": counts})

    def _count(self, unit: int) -> Counts:
        start = self._first_roll + unit * self._block
        stop = start + self._block
        return Counts.sum(
            Counts.of(self._thrower.totals(low, min(stop, low + _FITS_IN_CACHE)))
            for low in range(start, stop, _FITS_IN_CACHE)
        )


class Thrower:
    def __init__(self, expression: Node, seed: int) -> None:
        self._expression = expression
        digest = hashlib.sha256(str(expression).encode()).digest()
        self._stream = (seed, int.from_bytes(digest[:8], "little", signed=True))

    def totals(self, start: int, stop: int) -> np.ndarray:
        """Of the rolls with these numbers."""
        return self._throw(self._expression, self._branches(np.zeros(1, np.int64), start, stop - start))

    def _branches(self, keys: np.ndarray, first: int, count: int = 1) -> np.ndarray:
        branches = np.empty(len(keys) * count, np.int64)
        _branch(*self._stream, keys, first, count, branches)
        return branches

    def _throw(self, node: Node, keys: np.ndarray) -> np.ndarray:
        match node:
            case Constant():
                return np.full(len(keys), node.value)
            case Dice():
                return self._dice(node, keys)
            case Rerolled():
                return self._rerolled(node, keys)
            case Arithmetic():
                parts = (self._throw(each, self._branches(keys, n)) for n, each in enumerate(node.operands))
                return functools.reduce(np.add if node.operator == "+" else np.multiply, parts)

    def _dice(self, dice: Dice, keys: np.ndarray) -> np.ndarray:
        # Only the smaller of the kept and the dropped dice need to be held.
        holds_kept = dice.keep < dice.count - dice.keep
        held = np.empty((dice.keep if holds_kept else dice.count - dice.keep, _TILE), np.int32)
        sign = 1 if dice.highest == holds_kept else -1
        most_rerolls = 0 if dice.reroll is None else 1 if dice.reroll.once else 2**62
        totals = np.zeros(len(keys), np.int64)
        rules = (dice.count, dice.sides, _rejected_faces(dice), most_rerolls, sign, holds_kept)
        arguments = (*self._stream, keys, *rules, held, np.empty((2, _TILE), np.int32), totals)
        _throw_dice(*arguments)
        return totals

    def _rerolled(self, node: Rerolled, keys: np.ndarray) -> np.ndarray:
        totals = self._throw(node.inner, self._branches(keys, 0))
        pending, attempt = np.flatnonzero(node.reroll.rejects(totals)), 1
        while len(pending) and not (node.reroll.once and attempt > 1):
            # The last few rolls make several attempts at a time, and take the first that passes.
            tries = max(1, min(attempt, _WORTH_A_CALL // len(pending)))
            again = self._throw(node.inner, self._branches(keys.take(pending), attempt, tries))
            pending = pending[: _settle(again, node.reroll.rejects(again), tries, pending, totals)]
            attempt += tries
        return totals


@functools.lru_cache(maxsize=256)
def _rejected_faces(dice: Dice) -> np.ndarray:
    return dice.reroll.rejects(np.arange(dice.sides + 1)) if dice.reroll else np.zeros(0, bool)


@compiled
def _branch(seed: int, name: int, keys: np.ndarray, first: int, count: int, branches: np.ndarray) -> None:
    if count == 1:  # The same, as a loop that vectorises.
        for roll in range(len(keys)):
            branches[roll] = random_bits(seed, name, keys[roll] + first)
        return
    for roll in range(len(keys)):
        key, own = keys[roll] + first, branches[roll * count :]
        for each in range(count):
            own[each] = random_bits(seed, name, key + each)


@compiled
def _settle(
    again: np.ndarray, rejected: np.ndarray, tries: int, pending: np.ndarray, totals: np.ndarray
) -> int:
    """Moves the rolls that still fail to the front of `pending`, and returns their number."""
    left = 0
    for index in range(len(pending)):
        chosen = index * tries
        while chosen + 1 < (index + 1) * tries and rejected[chosen]:
            chosen += 1
        totals[pending[index]] = again[chosen]
        pending[left] = pending[index]
        left += rejected[chosen]
    return left


@compiled
def _face(seed: int, name: int, draw: int, sides: int) -> np.int32:
    """44 random bits, which leave a die of a million sides fair to one part in ten million."""
    bits = random_bits(seed, name, draw) >> np.uint64(20)
    return np.int32((bits * np.uint64(sides) >> np.uint64(44)) + np.uint64(1))


@compiled
def _throw_dice(
    seed: int,
    name: int,
    all_keys: np.ndarray,
    count: int,
    sides: int,
    rejected: np.ndarray,
    most_rerolls: int,
    sign: int,
    holds_kept: bool,
    held: np.ndarray,
    spare: np.ndarray,
    all_totals: np.ndarray,
) -> None:
    """One die at a time for a tile of rolls. `held` gathers the largest values of `sign` times a face."""
    faces, pending = spare[0], spare[1]
    for first in range(0, len(all_keys), _TILE):
        keys, totals = all_keys[first : first + _TILE], all_totals[first : first + _TILE]
        for die in range(count):
            for roll in range(len(keys)):
                faces[roll] = _face(seed, name, keys[roll] + die, sides)
            if most_rerolls:
                _reroll(seed, name, keys, die, count, sides, rejected, most_rerolls, faces, pending)
            for roll in range(len(keys)):
                totals[roll] += 0 if holds_kept else faces[roll]
                faces[roll] *= sign
            _hold(held, die, faces, len(keys))
        for rank in range(len(held)):
            for roll in range(len(keys)):
                totals[roll] += held[rank, roll] * (sign if holds_kept else -sign)


@compiled
def _reroll(
    seed: int,
    name: int,
    keys: np.ndarray,
    draw: int,
    stride: int,
    sides: int,
    rejected: np.ndarray,
    most_rerolls: int,
    faces: np.ndarray,
    pending: np.ndarray,
) -> None:
    """No branch depends on a face, since it would be mispredicted. Unsigned indices skip a sign check."""
    left = np.uint64(0)
    for roll in range(len(keys)):
        pending[left] = roll
        left += np.uint64(rejected[np.uint32(faces[roll])])
    while left and most_rerolls:
        draw, most_rerolls = draw + stride, most_rerolls - 1
        waiting, left = left, np.uint64(0)
        for index in range(waiting):
            place = np.uint32(pending[index])
            faces[place] = face = _face(seed, name, keys[place] + draw, sides)
            pending[left] = place
            left += np.uint64(rejected[np.uint32(face)])


@compiled
def _hold(held: np.ndarray, die: int, values: np.ndarray, rolls: int) -> None:
    """A step of insertion sort for every roll."""
    for rank in range(min(die, len(held))):
        line = held[rank]
        for roll in range(rolls):
            old, new = line[roll], values[roll]
            line[roll], values[roll] = max(old, new), min(old, new)
    if die < len(held):
        for roll in range(rolls):
            held[die, roll] = values[roll]
