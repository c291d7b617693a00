"""What a comparison found."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from farm.jobs.compare.contest import Contest
from farm.jobs.compare.methods import Methods, compare_methods
from farm.jobs.episodes.result import EvaluationResult, PolicyResult, merge_alike
from farm.stats.ranking import Pair
from farm.store.results import Activity

_WIDEST_GAPS = 3


class ComparisonResult(EvaluationResult):
    """Its results are best first within each environment."""

    def __init__(
        self, run: Path, contests: Sequence[Contest], seed: int, activity: Activity, cautions: Sequence[str]
    ) -> None:
        super().__init__(run, [result for contest in contests for result in contest.results], seed, activity)
        self.contests = list(contests)
        self.played = [result for contest in contests for result in contest.played]
        self.steps = sum(result.steps for result in self.played)
        self.cautions = [*cautions, *self.cautions]

    @property
    def pick(self) -> str | None:
        """The policy to take, whether or not it is shown to be the best. None on several environments."""
        return self.contests[0].pick if len(self.contests) == 1 else None

    @property
    def winner(self) -> str | None:
        """The pick, if it is shown to be the best."""
        return self.pick and self.contests[0].winner

    @cached_property
    def methods(self) -> Methods | None:
        return compare_methods(self.contests)

    @property
    def episodes_run(self) -> int:
        return sum(len(result.returns) for result in self.played)

    @property
    def warnings(self) -> list[str]:
        planned = merge_alike((r.policy, text) for r in self._as_listed() for text in r.spec.warnings)
        found = merge_alike(doubt for contest in self.contests for doubt in _doubts(contest))
        of_methods = self.methods.warnings() if self.methods else ()
        return list(dict.fromkeys([*self.cautions, *planned, *found, *of_methods]))

    @property
    def clean(self) -> bool:
        return all(result.finished and not result.failed for result in self.played)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "episodes": self.episodes_run,
            "results": [_result_json(contest, place) for contest in self.contests for place in contest.order],
            "pairs": [_pair_json(contest, pair) for contest in self.contests for pair in contest.pairs],
            "pick": self.pick,
            "winner": self.winner,
            "methods": self.methods and self.methods.to_json(),
        }

    def _as_listed(self) -> list[PolicyResult]:
        return [result for contest in self.contests for result in contest.shared]


def _doubts(contest: Contest) -> Iterator[tuple[str, str]]:
    """Early checkpoints are expected to be poor, and the interval of one that is behind decides nothing."""
    close = (
        [] if contest.raced else [contest.shared[pair.b] for pair in (*contest.leads[:1], *contest.rivals)]
    )
    for result in contest.played:
        leads = result is contest.leader
        doubts = result.doubts(of_interval=leads or result in close, of_score=leads)
        yield from ((result.policy, text) for text in doubts)
    for pair in contest.leads[:1]:
        if pair.gap.significant and pair.gap.caveat and pair.gap.std and not contest.leader.summary.caveat:
            yield "", f"The lead of {contest.name(pair.a)} over {contest.name(pair.b)}: {pair.gap.caveat}"


def _result_json(contest: Contest, place: int) -> dict[str, Any]:
    values = contest.scored(place).to_json()
    if not contest.raced:
        return values
    raced, left = contest.shared[place], contest.raced.race.exits.get(place)
    return values | {"race": {"episodes": raced.episodes, "mean": raced.mean, "left": left and left.reason}}


def _pair_json(contest: Contest, pair: Pair) -> dict[str, Any]:
    return {
        "a": contest.name(pair.a),
        "b": contest.name(pair.b),
        "episodes": pair.gap.count,
        "difference": pair.gap.difference,
        "ci": list(pair.gap.ci or (None, None)),
        "significant": pair.gap.significant,
        "probability_of_improvement": pair.improvement,
        "episodes_needed": pair.episodes_needed,
        "widest_gaps": [
            {"episode": gap.episode, "seed": gap.seed, "difference": gap.a - gap.b}
            for gap in contest.widest_gaps(pair, _WIDEST_GAPS)
        ],
        "warnings": [pair.gap.caveat] if pair.gap.caveat else [],
    }
