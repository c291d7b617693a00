"""`farm check`: whether a policy is good enough to ship, on only as many episodes as the verdict needs."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from farm.errors import BadInput
from farm.jobs.episodes.entrants import Entrants, PairedJob
from farm.jobs.episodes.games import MORE_VARIETY
from farm.jobs.episodes.plan import describe_env, places_by_environment
from farm.jobs.episodes.report import (
    closing_section,
    episode_failures,
    metric_columns,
    replay_command,
    score_columns,
    table_of,
)
from farm.jobs.episodes.result import EvaluationResult, PolicyResult
from farm.jobs.job import Plan
from farm.jobs.session import Session
from farm.policies.sources import Policy
from farm.report.document import (
    Block,
    Cell,
    Code,
    Document,
    Intervals,
    Section,
    Table,
    Text,
    Values,
    describe,
)
from farm.report.numbers import count, estimate, number
from farm.rollout.settings import Settings
from farm.stats.ranking import widest_gaps
from farm.stats.repeats import is_exhausted
from farm.stats.sequential import Decision, Verdict, decide
from farm.store.folder import RunFolder
from farm.store.results import Activity

DEFAULT_MOST = 10_000
NOT_PASSED = 3
"""The exit status of a check that fails or stays undecided."""
_WORST = 5


class Check(PairedJob, frozen=True, kw_only=True):
    """`episodes` is the most that it plays."""

    kind: ClassVar[str] = "check"

    new: int
    old: int | None
    """Places in `specs`."""
    tolerance: float | None = None
    at_least: float | None = None

    @classmethod
    def of(
        cls,
        policy: Policy,
        settings: Settings,
        session: Session,
        *,
        against: Policy | None = None,
        tolerance: float | None = None,
        at_least: float | None = None,
        seed_is_given: bool = False,
    ) -> Self:
        _check_bar(against is not None, tolerance, at_least)
        if settings.precision:
            raise BadInput("A check stops when it has its verdict, so --precision does not apply. Drop it.")
        arguments = [policy] if against is None else [policy, against]
        entrants = Entrants(arguments, settings, seed_is_given)
        entrants.take_checkpoints("final")
        entrants.take_environment()
        fields = entrants.fields(session)
        fields["episodes"] = entrants.settings.episodes or DEFAULT_MOST
        specs = fields["specs"]
        if len(specs) > len(arguments):
            raise BadInput(
                f"A check takes one policy and one to compare it with, but these stand for {len(specs)}: "
                f"{', '.join(spec.name for spec in specs[:6])}. Name one file, or a run of one policy."
            )
        if len(envs := places_by_environment(specs)) > 1:
            raise BadInput(f"The two play different environments ({'; '.join(envs)}). Give both the same.")
        if len({describe_env(spec) for spec in specs}) > 1:
            fields["cautions"].append(
                f"The two play in different set-ups: {'; '.join(describe_env(spec) for spec in specs)}."
            )
        # Finished runs come first among the specs.
        new = int(against is not None and entrants.is_run(against) and not entrants.is_run(policy))
        old = None if against is None else 1 - new
        job = cls(**fields, new=new, old=old, tolerance=tolerance, at_least=at_least)
        entrants.require_runnable(job.playing())
        return job

    def wanted(self, run: RunFolder) -> list[list[range]]:
        episodes = range(self._decide(run).episodes)
        return [[episodes] for _ in self.specs]

    def plan(self) -> Plan:
        plan = super().plan()
        facts = dict(plan.facts)
        facts["Episodes"] = f"until the verdict, at most {facts['Episodes']}"
        placed = zip(self.specs, self.training_origins(), strict=True)
        names = [origin.name if origin else spec.name for spec, origin in placed]
        facts["Check"] = f"{names[self.new]} passes if it is shown to be {self.bar(names[self.old or 0])}"
        return Plan(list(facts.items()), plan.warnings)

    def result(self, run: RunFolder) -> "CheckResult":
        played = self.evaluated(run).results
        results = [played[place] for place in (self.new, self.old) if place is not None]
        return CheckResult(run.path, results, Activity.load(run.results), self, self._decide(run))

    @property
    def threshold(self) -> float:
        """What the mean, or its difference from the old one, must be better than."""
        if self.old is None:
            return self.at_least or 0.0
        return -self.score.sign * (self.tolerance or 0.0)

    def bar(self, old: str) -> str:
        """What a policy must be, in words. `old` names the old one, if there is one."""
        if self.old is None:
            bar = f"at {'most' if self.score.minimize else 'least'} {number(self.at_least)}"
        elif self.tolerance:
            bar = f"no more than {number(self.tolerance)} worse than {old}"
        else:
            bar = f"better than {old}"
        return f"{bar} in {self.score.mean_name}"

    def _decide(self, run: RunFolder) -> Decision:
        score = self.score
        places = [place for place in (self.new, self.old) if place is not None]
        played = [self.first_episodes(run, place, self.episodes) for place in places]
        # Random actions show how badly an episode can go, which a good policy's first episodes do not.
        known = np.array(self.specs[self.new].info.random_returns) if score.is_return else None
        # The threshold is not taken off the scores, which would hide that they are a rate.
        return decide(
            played[0].values,
            None if self.old is None else played[1].values,
            self.threshold,
            self.episodes,
            rate=score.is_metric,
            known=known,
            below=score.minimize,
            counters=[rows.counted_in_first for rows in played],
        )


class CheckResult(EvaluationResult):
    """The verdict. Its results are the new policy's, then the old one's."""

    def __init__(
        self, run: Path, results: Sequence[PolicyResult], activity: Activity, job: Check, decision: Decision
    ) -> None:
        super().__init__(run, results, job.seed, activity)
        self.cautions = [*job.cautions, *self.cautions]
        self.job = job
        self.decision = decision
        self.verdict: Verdict = decision.verdict
        self.difference = decision.mean - (job.at_least or 0.0)
        """The new policy's mean less the old one's, or less `at_least`."""

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @property
    def ci(self) -> tuple[float, float]:
        """Of the difference. It allows for every look that the check took."""
        low, high = self.decision.ci or (math.nan, math.nan)
        bar = self.job.at_least or 0.0
        return low - bar, high - bar

    @property
    def episodes(self) -> int:
        """How many each policy played."""
        return min(len(result.returns) for result in self.results)

    @property
    def _only(self) -> PolicyResult:
        return self.results[0]

    @property
    def exit_status(self) -> int:
        return 0 if self.passed else NOT_PASSED

    @property
    def warnings(self) -> list[str]:
        """The verdict rests on an interval of its own, so those of the two means need no caveat."""
        found = [
            text for r in self.results for text in (*r.spec.warnings, *r.find_warnings(of_interval=False))
        ]
        found += [text for result in self.results for text in result.warnings_about_repeats()]
        return list(dict.fromkeys([*self.cautions, *found]))

    def __repr__(self) -> str:
        return f"<{_answer(self)}>"

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "verdict": self.verdict,
            "difference": self.difference,
            "ci": list(self.ci),
            "episodes": self.episodes,
            "tolerance": self.job.tolerance,
            "at_least": self.job.at_least,
        }


def _check_bar(has_old: bool, tolerance: float | None, at_least: float | None) -> None:
    if has_old == (at_least is not None):
        raise BadInput("Give either --against POLICY_OR_RUN with --tolerance X, or --at-least X.")
    if has_old and tolerance is None:
        raise BadInput(
            "--against needs --tolerance X: how much worse the new mean may be, in the score's own units. "
            "With 0, the new policy must be shown to be better."
        )
    if not has_old and tolerance is not None:
        raise BadInput("--tolerance goes with --against. With --at-least, include it in that value.")
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise BadInput(f"--tolerance must be a number from 0 up, not {tolerance:g}.")
    if at_least is not None and not math.isfinite(at_least):
        raise BadInput(f"--at-least must be a finite number, not {at_least}.")


@describe.register
def _describe(result: CheckResult) -> Document:
    results = result.results
    columns = {
        "policy": [each.label for each in results],
        **score_columns(results),
        **metric_columns(results),
    }
    note = "Each interval is that of one policy alone, and does not allow for stopping early."
    sections = [
        Section("Scores", [table_of("Scores", columns, note), *_chart(result)]),
        Section("Where it does worst", list(_losses(result)), detail=result.passed),
        episode_failures(results),
        closing_section(result),
    ]
    return Document("Check", _answer(result), [section for section in sections if section.blocks])


def _answer(result: CheckResult) -> str:
    job, decision = result.job, result.decision
    name, old = result.results[0].label, result.results[-1].label
    if not decision.over:
        return f"Undecided: the check of {name} is not finished. `farm resume` continues it."
    if decision.counted == 1:
        return (
            f"Undecided: {name} played one game {decision.episodes:,} times, and one game gives no "
            f"confidence interval. {MORE_VARIETY}"
        )
    if decision.ci is None:
        return (
            f"Undecided: not every episode has a finite {job.score.key}, and leaving any out may favour "
            f"{name}. Fix the cause, or score failed episodes with {job.score.failure_flag}."
        )
    figure = "Its mean is" if job.old is None else "The difference, new minus old, is"
    found = f"{figure} {estimate(decision.mean, *decision.ci)} over {count(result.episodes, 'episode')}."
    if result.verdict == "undecided":
        advice = "`farm resume --add N` allows more episodes."
        if is_exhausted(decision.counted, decision.episodes):
            advice = MORE_VARIETY
        return f"Undecided: {name} is not shown to be {job.bar(old)}. {found} {advice}"
    if result.passed:
        return f"Pass: {name} is {job.bar(old)}. {found}"
    if job.old is None:
        side = "above" if job.score.minimize else "below"
        return f"Fail: {name} is {side} {number(job.at_least)} in {job.score.mean_name}. {found}"
    margin = f"more than {number(job.tolerance)} " if job.tolerance else ""
    return f"Fail: {name} is {margin}worse than {old} in {job.score.mean_name}. {found}"


def _chart(result: CheckResult) -> Iterator[Block]:
    job, decision = result.job, result.decision
    if decision.ci is None:
        return
    key = job.score.key
    axis = job.score.mean_name if job.old is None else f"difference in {key}, new minus old"
    values = Values("", [decision.mean], [decision.ci[0]], [decision.ci[1]])
    note = "To pass, the whole interval must lie on the better side of the dashed line."
    yield Intervals("The verdict", [result.results[0].label], [values], axis, job.threshold, note)


def _losses(result: CheckResult) -> Iterator[Block]:
    """The seeds on which the new policy loses most to the old."""
    if len(result.results) < 2 or not all(each.finished for each in result.results):
        return
    new, old = result.results
    losses = np.minimum(result.score.oriented(new.scores - old.scores), 0)
    episodes = widest_gaps(losses, np.zeros(len(losses)), _WORST)
    rows: list[list[Cell]] = [
        [str(n), str(new.rows.seeds(n)), new.scores[n], old.scores[n]] for n in episodes
    ]
    if rows:
        yield Table("Where it does worst", ["episode", "seed", new.label, old.label], rows)
        yield Text("To run the first of these again (--video FILE also saves a video):")
        yield Code(replay_command(result.run, episodes[0], new.policy))
