"""PCG64 and the Mersenne Twister: seeding them, and handing them to NumPy's own distributions.

A generator that the episode has not seeded is never drawn from. Its stream is no function of the seed.
"""

from typing import Any

import numpy as np

from farm.compiler.flow import Flow
from farm.compiler.heap import STAND_INS
from farm.compiler.library import arrays, borrowed, scalars
from farm.compiler.library.attributes import make
from farm.compiler.library.registry import models, primitive, require, subroutine
from farm.compiler.values import NONE, SCALARS, Array, Opaque, Scalar, Value, is_none

UNSEEDED = "a random generator that reset does not seed. Draw from self.np_random"
_WORD = 2**32 - 1
_POOL = 4
_TWISTER_WORDS = 624

# PCG64's state is its 128-bit state and increment, a flag, and the half of a draw that the flag says is left.
# The twister's is 624 words and a position. It twists one word for each draw, which gives the same stream.
_ROUTINES = """
define internal i64 @pcg_64(ptr %s) nounwind {
  %old = load i128, ptr %s, align 8
  %at = getelementptr i64, ptr %s, i64 2
  %increment = load i128, ptr %at, align 8
  %product = mul i128 %old, 47026247687942121848144207491837523525
  %new = add i128 %product, %increment
  store i128 %new, ptr %s, align 8
  %shifted = lshr i128 %new, 64
  %high = trunc i128 %shifted to i64
  %low = trunc i128 %new to i64
  %folded = xor i64 %high, %low
  %turn = lshr i64 %high, 58
  %bits = call i64 @llvm.fshr.i64(i64 %folded, i64 %folded, i64 %turn)
  ret i64 %bits
}
define internal i32 @pcg_32(ptr %s) nounwind {
  %flag = getelementptr i64, ptr %s, i64 4
  %half = getelementptr i64, ptr %s, i64 5
  %has = load i1, ptr %flag
  %next = xor i1 %has, true
  store i1 %next, ptr %flag
  br i1 %has, label %kept, label %fresh
kept:
  %left = load i32, ptr %half
  ret i32 %left
fresh:
  %bits = call i64 @pcg_64(ptr %s)
  %shifted = lshr i64 %bits, 32
  %high = trunc i64 %shifted to i32
  store i32 %high, ptr %half
  %low = trunc i64 %bits to i32
  ret i32 %low
}
define internal double @pcg_double(ptr %s) nounwind {
  %bits = call i64 @pcg_64(ptr %s)
  %top = lshr i64 %bits, 11
  %whole = uitofp i64 %top to double
  %fraction = fmul double %whole, 0x3CA0000000000000
  ret double %fraction
}
define internal i32 @twister_32(ptr %s) nounwind noinline {
  %position = getelementptr i32, ptr %s, i32 624
  %i = load i32, ptr %position
  %after = add i32 %i, 1
  %j = urem i32 %after, 624
  store i32 %j, ptr %position
  %ahead = add i32 %i, 397
  %k = urem i32 %ahead, 624
  %at_i = getelementptr i32, ptr %s, i32 %i
  %at_j = getelementptr i32, ptr %s, i32 %j
  %at_k = getelementptr i32, ptr %s, i32 %k
  %own = load i32, ptr %at_i
  %next = load i32, ptr %at_j
  %far = load i32, ptr %at_k
  %upper = and i32 %own, -2147483648
  %lower = and i32 %next, 2147483647
  %y = or i32 %upper, %lower
  %halved = lshr i32 %y, 1
  %is_odd = trunc i32 %y to i1
  %matrix = select i1 %is_odd, i32 -1727483681, i32 0
  %mixed = xor i32 %far, %halved
  %a = xor i32 %mixed, %matrix
  store i32 %a, ptr %at_i
  %a1 = lshr i32 %a, 11
  %b = xor i32 %a, %a1
  %b1 = shl i32 %b, 7
  %b2 = and i32 %b1, -1658038656
  %c = xor i32 %b, %b2
  %c1 = shl i32 %c, 15
  %c2 = and i32 %c1, -272236544
  %d = xor i32 %c, %c2
  %d1 = lshr i32 %d, 18
  %bits = xor i32 %d, %d1
  ret i32 %bits
}
define internal i64 @twister_64(ptr %s) nounwind {
  %first = call i32 @twister_32(ptr %s)
  %second = call i32 @twister_32(ptr %s)
  %high = zext i32 %first to i64
  %low = zext i32 %second to i64
  %shifted = shl i64 %high, 32
  %bits = or i64 %shifted, %low
  ret i64 %bits
}
define internal double @twister_double(ptr %s) nounwind {
  %bits = call i64 @twister_64(ptr %s)
  %high = lshr i64 %bits, 37
  %shifted = shl i64 %high, 26
  %second = and i64 %bits, 4294967295
  %low = lshr i64 %second, 6
  %top = or i64 %shifted, %low
  %whole = uitofp i64 %top to double
  %fraction = fmul double %whole, 0x3CA0000000000000
  ret double %fraction
}
"""


def _routines(cx: Flow, state: Value) -> tuple[str, str]:
    """The prefix of the routines for a generator with this state, and the state's address."""
    cx.guard(not is_none(state), UNSEEDED)
    cx.module.declarations["fshr.i64"] = "declare i64 @llvm.fshr.i64(i64, i64, i64)"
    cx.module.declarations["generators"] = _ROUTINES
    return "@pcg" if state.dtype == np.uint64 else "@twister", arrays.address(cx, state)


@primitive
def next_double(cx: Flow, state: Value) -> Value:
    """From 0 up to 1."""
    prefix, address = _routines(cx, state)
    return Scalar(float, cx.call_address(f"{prefix}_double", "double", f"ptr {address}"))


@primitive
def next_word(cx: Flow, state: Value) -> Value:
    """32 bits, as a Python int."""
    prefix, address = _routines(cx, state)
    return scalars.convert(
        cx, Scalar(np.uint32, cx.call_address(f"{prefix}_32", "i32", f"ptr {address}")), int
    )


@primitive
def draw(cx: Flow, result: Value, name: Value, state: Value, *arguments: Value) -> Value:
    """Calls NumPy's `random_NAME`. Each argument has the C function's type, and an array is its address."""
    prefix, address = _routines(cx, state)
    generator = cx.reserve("[5 x ptr]")
    for place, entry in enumerate((address, *(f"{prefix}_{kind}" for kind in (64, 32, "double", 64)))):
        cx.store("ptr", entry, cx.offset(generator, place))
    given = [
        f"ptr {arrays.address(cx, each)}" if isinstance(each, Array) else _widened(cx, each)
        for each in arguments
    ]
    function = cx.pooled("ptr", borrowed.distribution(f"random_{name.value}"))
    code = cx.call_address(function, SCALARS.get(result.value, "void"), f"ptr {generator}", *given)
    return NONE if is_none(result) else Scalar(result.value, code)


def _widened(cx: Flow, number: Value) -> str:
    """C expects the caller to extend small integers."""
    is_small = scalars.kind_of(number.cls) in "bu" and np.dtype(number.cls).itemsize < 4
    return scalars.typed(cx, scalars.convert(cx, number, np.uint32) if is_small else number)


class SeedSequence:
    """NumPy's, for integers and lists of them."""

    python_class = np.random.SeedSequence
    entropy: Any
    spawn_key: Any
    n_children_spawned: int

    def spawn(self, n_children: int) -> list[Any]:
        first = self.n_children_spawned
        self.n_children_spawned += n_children
        return [
            _seed_sequence(self.entropy, spawn_key=(*self.spawn_key, first + i)) for i in range(n_children)
        ]

    @subroutine
    def generate_state(self, n_words: int) -> Any:
        words = _words(self.entropy)
        if len(self.spawn_key):
            words += [0] * (_POOL - len(words)) + _words(self.spawn_key)
        pool, key = np.zeros(_POOL, np.uint32), np.uint32(0x43B0D7E5)
        for i in range(_POOL):
            pool[i], key = _scrambled(np.uint32(words[i] if i < len(words) else 0), key, 0x931E8875)
        for source in range(max(len(words), _POOL)):
            for target in range(_POOL):
                if source != target:
                    word, key = _scrambled(
                        pool[source] if source < _POOL else np.uint32(words[source]), key, 0x931E8875
                    )
                    pool[target] = _folded(
                        pool[target] * np.uint32(0xCA01F9DD) - word * np.uint32(0x4973F715)
                    )
        state, key = np.zeros(n_words, np.uint32), np.uint32(0x8B51F9DD)
        for i in range(n_words):
            state[i], key = _scrambled(pool[i % _POOL], key, 0x58F38DED)
        return state


def _scrambled(word: Any, key: Any, multiplier: int) -> tuple[Any, Any]:
    following = key * np.uint32(multiplier)
    return _folded((word ^ key) * following), following


def _folded(word: Any) -> Any:
    return word ^ word // np.uint32(2**16)


def _words(entropy: Any) -> list[int]:
    require(entropy is not None, UNSEEDED)
    words = []
    for number in entropy if np.ndim(entropy) else (entropy,):
        require(isinstance(number, int | np.integer) and number >= 0, "a seed that is not a natural number")
        words.append(int(number) & _WORD)
        if number > _WORD:
            words.append(int(number) >> 32)
    return words


@models(np.random.SeedSequence)
def _seed_sequence(entropy: Any = None, *, spawn_key: Any = ()) -> Any:
    require(entropy is not None, UNSEEDED)
    return make(SeedSequence, entropy=entropy, spawn_key=tuple(spawn_key), n_children_spawned=0)


class PCG64:
    """NumPy's default bit generator."""

    python_class = np.random.PCG64
    _state: Any
    seed_seq: Any


@models(np.random.PCG64)
def _pcg64(seed: Any = None) -> Any:
    sequence = seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(seed)
    halves = sequence.generate_state(8).astype(np.uint64)
    start_high, start_low, high, low = halves[::2] + halves[1::2] * np.uint64(2**32)
    two, top = np.uint64(2), np.uint64(2**63)
    increment = (low * two + np.uint64(1), high * two + low // top)
    first = increment[0] + start_low
    state = np.array(
        [first, increment[1] + start_high + np.uint64(first < start_low), *increment, 0, 0], np.uint64
    )
    next_double(state)
    return make(PCG64, _state=state, seed_seq=sequence)


@subroutine
def twister_from_word(seed: int) -> Any:
    """The state that the reference `init_genrand` makes."""
    state, word = np.zeros(_TWISTER_WORDS + 1, np.uint32), np.uint32(seed)
    for i in range(_TWISTER_WORDS):
        state[i] = word
        word = np.uint32(1812433253) * (word ^ word // np.uint32(2**30)) + np.uint32(i + 1)
    return state


def twister_from_integer(seed: int) -> Any:
    """The state that the reference `init_by_array` makes of the integer's words, as in `random`."""
    key, state, i = _words(seed), twister_from_word(19650218), 1
    for turn in range(2 * _TWISTER_WORDS - 1):
        before = state[i - 1] ^ state[i - 1] // np.uint32(2**30)
        if turn < _TWISTER_WORDS:
            j = turn & (len(key) - 1)
            state[i] = (state[i] ^ before * np.uint32(1664525)) + np.uint32(key[j]) + np.uint32(j)
        else:
            state[i] = (state[i] ^ before * np.uint32(1566083941)) - np.uint32(i)
        i += 1
        if i == _TWISTER_WORDS:
            state[0], i = state[i - 1], 1
    state[0] = 0x80000000
    return state


STAND_INS.update(
    dict.fromkeys((np.random.PCG64, np.random.SeedSequence), lambda heap, live: Opaque(type(live), UNSEEDED))
)
