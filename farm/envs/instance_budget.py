"""How many instances of an environment a worker holds.

More instances share each policy call. One is added only while that pays for its time and memory.
"""

import time

from farm.envs.spec import EnvInfo
from farm.process.resources import held_memory, spare_memory

_BYTES_WORTH_A_SECOND = 200 * 2**20
_FIRST_SECONDS = 1.0
_SHARE_OF_PLAY = 0.15
"""Instances may cost the first seconds, and this share of the time that has been spent playing."""
_LEAST_OVERHEAD = 0.05
"""Below this share of time outside the environment, more instances can gain nothing."""
_SHARE_OF_SPARE_MEMORY = 0.5
"""Instances grow as they are used, and the policy and the verifier need room too."""


class InstanceBudget:
    """`count` starts from the planner's measurements, and follows what this worker sees."""

    def __init__(self, info: EnvInfo, most: int) -> None:
        self._most = most
        self._seconds_each = info.build_seconds
        self._bytes_each = info.instance_bytes
        self._first_held: int | None = None
        self._played = 0.0
        self._began = 0.0
        self.count = 1
        self._grow()

    def begin_batch(self) -> None:
        self._began = time.perf_counter()
        if self._first_held is None and self.count < self._most:
            self._first_held = held_memory()

    def end_batch(self, made: int, build_seconds: float, step_seconds: float) -> None:
        """Takes the instances that exist, and this batch's seconds in constructors and in steps."""
        if self.count == self._most or self._first_held is None:
            return
        seconds = time.perf_counter() - self._began - build_seconds
        self._played += seconds
        if made > 1:
            self._bytes_each = max(self._bytes_each, (held_memory() - self._first_held) // (made - 1))
        if made == self.count and step_seconds < (1 - _LEAST_OVERHEAD) * seconds:
            self._grow()

    def _grow(self) -> None:
        cost = self._seconds_each + self._bytes_each / _BYTES_WORTH_A_SECOND
        paid_for = 1 + (_FIRST_SECONDS + _SHARE_OF_PLAY * self._played) / max(cost, 1e-9)
        room = spare_memory() + self.count * self._bytes_each
        fitting = _SHARE_OF_SPARE_MEMORY * room / max(self._bytes_each, 1)
        self.count = max(self.count, int(min(self._most, paid_for, fitting)))
