"""How a run went, as opposed to what it found. None of this is in an export."""

from typing import Any

import msgspec

from farm.store.results import ACTIVITY, Results


class Activity(msgspec.Struct, kw_only=True):
    seconds: float = 0.0
    """Summed over the first command and every resume."""
    finished: bool = False
    stopped_by: str = ""
    done: int = 0
    total: int = 0
    noun: str = ""
    host_kinds: dict[str, dict[str, str]] = {}
    """Processor and versions, for each name that batches are filed under."""
    hosts: list[dict[str, Any]] = []
    """The state, rate and troubles of each host, when last seen."""
    canary: dict[str, Any] | None = None
    cautions: list[str] = []
    """Reasons why some rows might differ from those of a run on one machine."""

    @classmethod
    def load(cls, results: Results) -> "Activity":
        stored = results.note(ACTIVITY)
        return msgspec.json.decode(stored, type=cls) if stored else cls()

    def save(self, results: Results) -> None:
        results.set_note(ACTIVITY, msgspec.json.encode(self))

    def caution(self, text: str) -> None:
        if text not in self.cautions:
            self.cautions.append(text)
