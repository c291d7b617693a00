"""How a batch was computed, as its `computed_by` records it, and what a report says of that."""

import collections
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from farm.envs.backends import BACKENDS, Fallback

_DREW_GLOBALLY = " (drew from a global generator)"
_DIFFERED = " (differed)"
_TEXT = re.compile(
    rf"(?P<backend>[^/]*)/?(?P<player>.*?)(?P<drew>{re.escape(_DREW_GLOBALLY)})?"
    rf"(?:(?P<differed>{re.escape(_DIFFERED)})?: (?P<count>\d+) of (?P<of>\d+) in Python: (?P<reason>.*))?",
    re.DOTALL,
)


@dataclass(frozen=True)
class Provenance:
    """Its text is stored with each batch."""

    backend: str
    player: str
    """The class of the actor or the native loop."""
    fallback: Fallback | None = None
    drew_globally: bool = False

    def __str__(self) -> str:
        text = f"{self.backend}/{self.player}"
        if self.drew_globally:
            text += _DREW_GLOBALLY
        if fallback := self.fallback:
            if fallback.differed:
                text += _DIFFERED
            text += f": {fallback.episodes} of {fallback.of} in Python: {fallback.reason}"
        return text

    @classmethod
    def read(cls, text: str) -> Self:
        """From any `computed_by`, even the empty one of a run that recorded none."""
        found = _TEXT.fullmatch(text)
        assert found
        fallback = None
        if found["count"]:
            fallback = Fallback(
                int(found["count"]), int(found["of"]), found["reason"], bool(found["differed"])
            )
        return cls(found["backend"], found["player"], fallback, bool(found["drew"]))

    @property
    def compiled_share(self) -> float:
        """Of the batch's episodes."""
        if self.backend not in list(BACKENDS) or not BACKENDS[self.backend].compiles:
            return 0.0
        return 1 - self.fallback.share if self.fallback else 1.0

    @property
    def obstacle(self) -> str:
        """What kept the whole batch in Python, if a worker tried to compile."""
        return self.fallback.reason if self.fallback and self.fallback.share == 1 else ""


def describe_compilation(episodes_by_text: Mapping[str, int]) -> str:
    """For people, from how many episodes have each `computed_by`. Empty if no worker tried to compile."""
    compiled = 0.0
    reasons: dict[str, float] = collections.defaultdict(float)
    for text, episodes in episodes_by_text.items():
        provenance = Provenance.read(text)
        compiled += episodes * provenance.compiled_share
        if provenance.fallback and provenance.fallback.reason:
            reasons[provenance.fallback.reason] += episodes * provenance.fallback.share
    total = sum(episodes_by_text.values())
    if not reasons:
        return f"{_share(compiled, total)} of the episodes; none fell back to Python" if compiled else ""
    reason = max(reasons, key=reasons.__getitem__)
    if not compiled:
        return f"no: {reason}"
    fallen_back = _share(sum(reasons.values()), total)
    return f"{_share(compiled, total)} of the episodes; {fallen_back} fell back to Python: {reason}"


def _share(part: float, whole: int) -> str:
    """With enough digits that a few are not none, and nearly all are not all."""
    nearest = min(part, whole - part) / whole
    digits = max(0, -math.floor(math.log10(nearest)) - 2) if nearest > 1e-12 else 0
    return f"{part / whole:.{digits}%}"
