"""The options that only a tournament has, and those of an evaluation that it does without."""

from collections.abc import Sequence
from dataclasses import dataclass

from farm.inputs.options import option

DEFAULT_GAMES = 200
"""For each seating."""
UNUSED = (
    *("engine", "precision", "metrics", "by", "failed_return", "failed_score", "score", "minimize"),
    *("set", "seats", "in_order"),
)
"""Fields of `Settings`."""


@dataclass(frozen=True, kw_only=True)
class TournamentSettings:
    side: Sequence[str] = option(
        (),
        "text",
        "An agent or type of the first side. The other agents are the second. Can be repeated.",
        metavar="AGENT",
        repeats=True,
        group="tournament",
    )
    self_play: bool = option(False, "switch", "Also play each policy with itself.", group="tournament")
