"""The `random` module. Most of its methods are compiled from its own source."""

import operator
import random
from typing import Any

from farm.compiler.heap import STAND_INS
from farm.compiler.library.attributes import make
from farm.compiler.library.bit_generators import UNSEEDED, next_double, next_word, twister_from_integer
from farm.compiler.library.registry import models, require

_COMPILED_AS_THEY_ARE = """betavariate binomialvariate choice choices expovariate gammavariate gauss
lognormvariate normalvariate paretovariate randint randrange sample shuffle triangular uniform
vonmisesvariate weibullvariate"""


class Random:
    """`random.Random`."""

    python_class = random.Random
    _state: Any
    gauss_next: float | None

    def seed(self, a: Any = None) -> None:
        require(isinstance(a, int), UNSEEDED)
        self._state, self.gauss_next = twister_from_integer(abs(operator.index(a))), None

    def random(self) -> float:
        return next_double(self._state)

    def getrandbits(self, k: Any) -> int:
        count = operator.index(k)
        require(0 <= count < 64, "over 63 random bits")
        if count <= 32:
            return next_word(self._state) >> (32 - count) if count else 0
        return next_word(self._state) | next_word(self._state) >> (64 - count) << 32

    def _randbelow(self, n: int) -> int:
        if self._state is None and n == 1:
            return 0  # Nothing else is ever drawn from a generator that was not seeded.
        count = n.bit_length()
        while (number := self.getrandbits(count)) >= n:
            pass
        return number


for _name in _COMPILED_AS_THEY_ARE.split():
    if hasattr(random.Random, _name):
        setattr(Random, _name, getattr(random.Random, _name))


@models(random.Random)
def _random(x: Any = None) -> Any:
    generator = make(Random, _state=None, gauss_next=None)
    if x is not None:
        generator.seed(x)
    return generator


def _stand_in(heap: Any, live: Any) -> Any:
    model = Random()
    vars(model).update(_state=None, gauss_next=None)
    return model


STAND_INS[random.Random] = _stand_in
