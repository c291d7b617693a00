"""What a comparison found."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from farm.jobs.compare.contest import Contest
from farm.jobs.compare.methods import Methods, compare_methods
from farm.jobs.episodes.checkpoints import was_chosen_here
from farm.jobs.episodes.plan import merge_alike
from farm.jobs.episodes.result import CHOSEN_ADVICE, EvaluationResult, PolicyResult, training_facts
from farm.stats.ranking import Pair
from farm.store.results import Activity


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

    @cached_property
    def warnings(self) -> list[str]:
        planned = merge_alike((r.policy, text) for r in self._as_listed() for text in r.spec.warnings)
        found = merge_alike(each for contest in self.contests for each in _warnings(contest))
        of_methods = self.methods.warnings() if self.methods else ()
        return list(dict.fromkeys([*self.cautions, *planned, *found, *of_methods]))

    @property
    def clean(self) -> bool:
        return all(result.finished and not (result.failed or result.lacking) for result in self.played)

    def to_json(self) -> dict[str, Any]:
        values = self.lazy_json()
        return values | {"pairs": list(values["pairs"])}

    def lazy_json(self) -> dict[str, Any]:
        """With an iterator of the pairs, of which 1,000 policies have half a million."""
        return super().to_json() | {
            "episodes": self.episodes_run,
            "results": [
                self._entrant_json(contest, place) for contest in self.contests for place in contest.order
            ],
            "pairs": (_pair_json(contest, pair) for contest in self.contests for pair in contest.pairs()),
            "pick": self.pick,
            "winner": self.winner,
            "methods": self.methods and self.methods.to_json(),
            "checkpoints": [each for contest in self.contests for each in _candidates_json(contest)],
        }

    def _entrant_json(self, contest: Contest, place: int) -> dict[str, Any]:
        values = self._result_json(contest.scored(place))
        if contest.raced:
            raced, left = contest.shared[place], contest.raced.race.exits.get(place)
            values["race"] = {"episodes": raced.episodes, "mean": raced.mean, "left": left and left.reason}
        return values

    def _as_listed(self) -> list[PolicyResult]:
        return [result for contest in self.contests for result in (*contest.candidates, *contest.shared)]


def _warnings(contest: Contest) -> Iterator[tuple[str, str]]:
    """Early checkpoints are expected to be poor, and the interval of one that is behind decides nothing."""
    near = () if contest.raced else (*contest.leads[:1], *contest.rivals)
    close = {id(contest.shared[pair.b]) for pair in near}
    for result in contest.played:
        leads = result is contest.leader
        found = result.find_warnings(of_interval=leads or id(result) in close, of_score=leads)
        yield from ((result.policy, text) for text in found)
    runs = Counter(result.origin.run for result in contest.shared if result.origin)
    for result in () if contest.picked or contest.raced else contest.shared:
        counts = result is contest.leader or (result.origin and runs[result.origin.run] == 1)
        # The callback's own seed is 0, unless it is given another.
        if counts and result.rows.run_seed == 0 and was_chosen_here(result) is None:
            yield (
                result.policy,
                f"If farm's EvalCallback saved {result.policy}, it was chosen on these same seeds, "
                + CHOSEN_ADVICE,
            )
    for pair in contest.leads[:1]:
        if pair.gap.significant and pair.gap.caveat and pair.gap.std and not contest.leader.summary.caveat:
            yield "", f"The lead of {contest.name(pair.a)} over {contest.name(pair.b)}: {pair.gap.caveat}"


def _candidates_json(contest: Contest) -> Iterator[dict[str, Any]]:
    picks = {result.policy for result in contest.shared}
    for result in contest.candidates:
        yield {
            "policy": result.policy,
            "env": result.spec.env.id,
            **training_facts(result.origin),
            "episodes": result.episodes,
            "mean": result.mean,
            "ci": list(result.ci),
            "picked": result.policy in picks,
        }


def _pair_json(contest: Contest, pair: Pair) -> dict[str, Any]:
    difference, ci = contest.score.restored(pair.gap.difference, pair.gap.ci)
    return {
        "a": contest.name(pair.a),
        "b": contest.name(pair.b),
        "episodes": pair.gap.count,
        "difference": difference,
        "ci": list(ci or (None, None)),
        "significant": pair.gap.significant,
        "probability_of_improvement": pair.improvement,
        "episodes_needed": pair.episodes_needed,
        "widest_gaps": [
            {"episode": gap.episode, "seed": gap.seed, "difference": gap.a - gap.b}
            for gap in contest.widest_gaps(pair)
        ],
        "warnings": [pair.gap.caveat] if pair.gap.caveat else [],
    }
