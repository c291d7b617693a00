"""Machine code for an episode, shared within a process by all that differ only in their data."""

import collections
import math
import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from farm.compiler.advice import with_advice
from farm.compiler.flow import TooSlow
from farm.compiler.image import Mismatch
from farm.compiler.program import Program
from farm.compiler.transfer import read_value
from farm.compiler.values import Unsupported
from farm.envs.backends.compiled.episode import Episode
from farm.envs.backends.compiled.family import Family, NotYet, family_of
from farm.spaces import Observations

if TYPE_CHECKING:
    from farm.rollout.spec import RolloutSpec

_TURNS_OF_PYTHON = 2
_PASSES_TO_FINISH = 3
"""What is left after any pass of the front end, LLVM included, takes at least about this many such passes."""


class CompiledEpisodes:
    """An `Episode`, its machine code, and the memory of its lanes."""

    def __init__(self, spec: "RolloutSpec", episode: Episode) -> None:
        """Raises `Unsupported`, or `NotYet`."""
        family = family_of(spec)
        self.episode = episode
        self._lanes = len(episode.seeds.array)
        self.is_new = not self._reuse(family)
        if self.is_new:
            self._compile_if_due(family, spec.backend.starts_late)
        self.start = self.program.address("start")
        self.advance = self.program.address("advance")
        self._kinds = list(self.program.heap.exported)

    def _reuse(self, family: Family) -> bool:
        for program, original in family.programs:
            try:
                self.machine = program.machine(self._lanes, {id(original): self.episode})
            except Mismatch as mismatch:
                # A sweep's second cell shows which numbers vary. The third then fits.
                family.varying |= {
                    each for each in mismatch.numbers if each[0].__module__ != Episode.__module__
                }
            else:
                self.program = program
                return True
        return False

    def _compile_if_due(self, family: Family, must_gain: bool) -> None:
        began, saving = time.process_time(), family.saving
        if must_gain and began < family.next_compilation:
            raise NotYet
        is_first = not family.programs
        try:
            self._compile(family, saving / _PASSES_TO_FINISH if must_gain and is_first else math.inf)
        except TooSlow:
            family.least_saving = 2 * saving
            raise NotYet from None
        finally:
            ended = time.process_time()
            family.next_compilation = ended + _TURNS_OF_PYTHON * (ended - began)

    def _compile(self, family: Family, pass_seconds: float) -> None:
        is_strict = bool(os.environ.get("FARM_DEBUG_COMPILER"))
        entries = {"start": self.episode.start, "advance": self.episode.advance}
        try:
            self.program = Program(entries, family.varying, is_strict, pass_seconds)
            self.program.address("start")
        except Unsupported as error:
            raise Unsupported(with_advice(str(error))) from error
        except Exception as error:
            if is_strict:
                raise
            raise Unsupported(
                with_advice(f"code that the compiler cannot follow ({error!r:.200})")
            ) from error
        self.machine = self.program.machine(self._lanes)
        family.programs.appendleft((self.program, self.episode))

    def read(self, words: np.ndarray) -> Any:
        """A value that compiled code has written."""
        return read_value(self._kinds, iter(words.tolist()))

    def observations(self, lanes: np.ndarray) -> Observations:
        """As `Slots` give them."""
        parts = {}
        for part in self.episode.parts:
            parts[part.key] = values = part.values.array[lanes]
            if not part.is_array:
                parts[part.key] = np.fromiter(map(self.read, values), object, len(values))
        return parts if self.episode.is_keyed else parts[""]

    def info(self, lane: int) -> dict[str, Any]:
        """The recorded entries, under their whole paths."""
        values = zip(self.episode.keys, map(self.read, self.episode.infos.array[lane]), strict=True)
        return {key: value for key, value in values if value is not None}

    def explain(self, bail_outs: Iterable[int]) -> str:
        """The most common of these, with its place."""
        ((number, _),) = collections.Counter(bail_outs).most_common(1)
        file, line, reason, is_error = self.program.bail_out(number)
        if not is_error:
            reason = with_advice(reason)
        return f"{_short(file)}, line {line}: {reason}" if file else reason


def _short(file: str) -> str:
    """Relative to where it is imported from."""
    roots = [Path(root).absolute() for root in sys.path if Path(file).is_relative_to(Path(root).absolute())]
    return str(
        min((Path(file).relative_to(root) for root in roots), key=lambda path: len(path.parts), default=file)
    )
