"""What a sweep found. Cells are read one at a time, so only their figures are held."""

import hashlib
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from farm.envs.conditions import PUSH, Draw, describe_conditions, horizon_of, push_step, stream_of
from farm.jobs.episodes.plan import merge_alike, places_by_environment
from farm.jobs.episodes.result import PolicyResult
from farm.jobs.episodes.rows import Episodes
from farm.jobs.job import RunResult
from farm.report.document import Failure
from farm.report.numbers import count, listed, percent
from farm.rollout.provenance import describe_compilation
from farm.stats.crossing import Search
from farm.stats.moments import LEVEL, Interval
from farm.stats.sensitivity import Effect, effects
from farm.store.results import Activity

if TYPE_CHECKING:
    from farm.jobs.sweep.job import Sweep

_WORST_EPISODES = 5
_UNKNOWN = (math.nan, math.nan)
_TOLERATED_UNPUSHED = 0.05


@dataclass(frozen=True)
class CellResult:
    """One policy under one set of conditions. A figure that is undefined is NaN."""

    policy: str
    cell: int
    """0 for the unchanged environment."""
    scenario: str
    conditions: dict[str, Any]
    episodes: int
    """How many finished."""
    failed: int
    missing: int
    mean: float
    ci: Interval
    change: float
    """Against the unchanged environment, on the same seeds."""
    change_ci: Interval
    metrics: dict[str, dict[str, Any]]
    by: dict[str, Any]
    worst: list[tuple[int, int, float]]
    """The number, seed and score of its worst episodes. Those with none come first."""
    effects: list[Effect]
    """Of the conditions that are drawn for each episode."""

    @property
    def title(self) -> str:
        """For people."""
        described = describe_conditions(self.conditions) or "unchanged"
        return f"{self.scenario} ({described})" if self.scenario else described

    def to_json(self) -> dict[str, Any]:
        """An entry of `cells`."""
        figures = {
            "policy": self.policy,
            "cell": self.cell,
            "conditions": self.conditions,
            "episodes": self.episodes,
            "failed": self.failed,
            "mean": self.mean,
            "ci": list(self.ci),
            "metrics": self.metrics,
            "change": self.change,
            "change_ci": list(self.change_ci),
        }
        shares = [{"name": each.name, "share": each.share, "ci": list(each.ci)} for each in self.effects]
        optional = {"scenario": self.scenario, "by": self.by, "effects": shares}
        return figures | {key: value for key, value in optional.items() if value}


@dataclass(frozen=True)
class Leader:
    """The policy with the best mean in a cell."""

    cell: int
    policy: str
    tied: list[str]
    """The others that are not significantly different from it, allowing for every comparison in the sweep."""


@dataclass(frozen=True)
class BreakingPoint:
    """Where one policy's mean score crosses the level."""

    policy: str
    verdict: str
    """`found`, `none`, `several` or `unfinished`."""
    crossings: list[dict[str, Any]]
    """Each has its `value`, its `ci`, and whether the score `falls` there."""
    sides: dict[int, int]
    """For each cell: 1 if its mean is shown to be above the level, -1 if below, and otherwise 0."""

    @property
    def value(self) -> float:
        """NaN unless there is exactly one crossing."""
        return self.crossings[0]["value"] if self.verdict == "found" else math.nan

    @property
    def ci(self) -> Interval:
        """The 95% confidence interval of `value`."""
        return self.crossings[0]["ci"] if self.verdict == "found" else _UNKNOWN

    def to_json(self) -> dict[str, Any]:
        """An entry of `breaking_points`."""
        return {key: getattr(self, key) for key in ("policy", "verdict", "value", "ci", "crossings")}


class SweepResult(RunResult):
    """`cells` is in the order of the policies, then of the values as given."""

    def __init__(
        self,
        job: "Sweep",
        run: Path,
        read: Callable[[int, int], Episodes | None],
        searches: Sequence[Search],
        activity: Activity,
    ) -> None:
        self.job = job
        self.run = run
        self.seconds = activity.seconds
        self.verified = sum(activity.verified.values())
        self.compiled = describe_compilation(activity.ways)
        self.steps = 0
        self.policies = [spec.name for spec in job.specs]
        self.leaders: list[Leader] = []
        self.failures: list[Failure] = []
        self.breaking_points = list(map(self._breaking_point, self.policies, searches))
        self._marks: dict[int, dict[int, bytes]] = defaultdict(dict)
        self._caveats: dict[str, str] = {}
        self._lacking: Counter[str] = Counter()
        self._unpushed = self._pushed = 0
        unchanged = [rows for policy in range(len(job.specs)) if (rows := read(policy, 0))]
        self.unchanged = [self._measure(policy, 0, rows, rows) for policy, rows in enumerate(unchanged)]
        by_policy: list[list[CellResult]] = [[] for _ in job.specs]
        is_contest = len(job.specs) > 1 and not searches and len(places_by_environment(job.specs)) == 1
        for cell in range(1, len(job.cells.conditions)):
            played = {policy: rows for policy in range(len(job.specs)) if (rows := read(policy, cell))}
            for policy, rows in played.items():
                by_policy[policy].append(self._measure(policy, cell, rows, unchanged[policy]))
            if is_contest:
                self._find_leader(cell, list(played.values()))
        self.cells = list(itertools.chain(*by_policy))
        self.warnings = list(dict.fromkeys([*activity.cautions, *self._warnings(unchanged)]))

    @property
    def clean(self) -> bool:
        return not any(cell.failed or cell.missing for cell in (*self.unchanged, *self.cells))

    def worst(self, policy: str | None = None) -> CellResult | None:
        """The cell with the worst mean, of one policy or of all. One that only failed is worse than any."""
        cells = [cell for cell in self.cells if policy in (None, cell.policy) and cell.episodes + cell.failed]
        return min(cells, key=lambda cell: _badness(self.job.score.sign * cell.mean), default=None)

    def to_json(self) -> dict[str, Any]:
        optional = {
            "best": [{"cell": each.cell, "policy": each.policy, "tied": each.tied} for each in self.leaders],
            "breaking_points": [each.to_json() for each in self.breaking_points],
        }
        return {
            "run": str(self.run),
            "seconds": self.seconds,
            "verified": self.verified,
            "compiled": self.compiled,
            "steps": self.steps,
            "score": self.job.score.key,
            "cells": [cell.to_json() for cell in self.cells],
            "unchanged": [cell.to_json() for cell in self.unchanged],
            **{key: value for key, value in optional.items() if value},
            "warnings": self.warnings,
        }

    def __repr__(self) -> str:
        return f"<sweep of {listed(self.policies)}: {count(len(self.cells), 'cell')}>"

    def _measure(self, policy: int, cell: int, rows: Episodes, unchanged: Episodes) -> CellResult:
        job = self.job
        conditions = job.cells.conditions[cell]
        figures = PolicyResult(job.specs[policy], rows)
        scores = rows.values
        before = _aligned(unchanged, rows)
        summary = figures.summary
        change = job.score.difference(scores, before)
        order = np.argsort(np.nan_to_num(job.score.oriented(scores), nan=-np.inf), kind="stable")[
            :_WORST_EPISODES
        ]
        result = CellResult(
            policy=figures.policy,
            cell=cell,
            scenario=job.cells.label(cell),
            conditions=conditions,
            episodes=figures.episodes,
            failed=figures.failed,
            missing=rows.wanted - len(rows.numbers),
            mean=summary.mean,
            ci=summary.ci or _UNKNOWN,
            change=change.difference,
            change_ci=change.ci or _UNKNOWN,
            metrics=figures.metric_figures,
            by=figures.to_json()["by"] if rows.slices else {},
            worst=[(int(rows.numbers[row]), int(rows.seeds(row)), float(scores[row])) for row in order],
            effects=effects(_drawn_values(conditions, rows), scores, scores - before),
        )
        self.steps += figures.steps
        if cell and figures.lacking:
            self._lacking[result.title] += figures.lacking
        self._note(policy, result, rows, unchanged)
        if summary.caveat and summary.count:
            self._caveats[f"Cell {cell} of {result.policy}"] = summary.caveat
        return result

    def _note(self, policy: int, result: CellResult, rows: Episodes, unchanged: Episodes) -> None:
        """Keeps what the warnings and the failures need."""
        reasons = defaultdict(list)
        for episode, reason in rows.failures.items():
            reasons[reason].append(episode)
        for reason, episodes in reasons.items():
            example = f"episode {episodes[0]} of {result.policy} in cell {result.cell} ({result.title})"
            self.failures.append(Failure(reason, len(episodes), example))
        if not result.missing and len(unchanged.numbers) == unchanged.wanted:
            self._marks[result.cell][policy] = _difference_mark(rows, unchanged)
        spec = self.job.specs[policy]
        if (spec.env.conditions | result.conditions).get(PUSH) and result.cell:
            horizon = horizon_of(spec.info.time_limit, self.job.max_steps)
            generators = (np.random.default_rng(seed + stream_of(PUSH)) for seed in rows.seeds().tolist())
            steps = np.array([push_step(generator, horizon) for generator in generators])
            self._unpushed += int(((steps >= rows.lengths) & (rows.lengths > 0)).sum())
            self._pushed += len(steps)

    def _find_leader(self, cell: int, played: list[Episodes]) -> None:
        job = self.job
        scores = [_aligned(rows, played[0]) for rows in played]
        if any(np.isnan(each).all() for each in scores):
            return
        best = int(np.argmax([job.score.sign * np.nanmean(each) for each in scores]))
        comparisons = (len(job.cells.conditions) - 1) * math.comb(len(scores), 2)
        level = 1 - (1 - LEVEL) / comparisons
        leads = [job.score.difference(scores[best], each, level) for each in scores]
        tied = [
            name
            for index, (name, lead) in enumerate(zip(self.policies, leads, strict=True))
            if index != best and not (lead.significant and job.score.sign * lead.difference > 0)
        ]
        self.leaders.append(Leader(cell, self.policies[best], tied))

    def _breaking_point(self, policy: str, search: Search) -> BreakingPoint:
        (values,) = self.job.cells.axes.values()
        numbers = np.arange(1, len(values) + 1)
        crossings = [
            {
                "value": float(np.interp(each.estimate, numbers, values)),
                "ci": (values[each.low - 1], values[each.high - 1]),
                "falls": each.falls,
            }
            for each in search.crossings
        ]
        verdict = ("none", "found", "several")[min(len(crossings), 2)] if search.over else "unfinished"
        return BreakingPoint(policy, verdict, crossings, search.sides)

    def _warnings(self, unchanged: list[Episodes]) -> Iterator[str]:
        job = self.job
        yield from merge_alike(
            (spec.name, text)
            for spec, rows in zip(job.specs, unchanged, strict=True)
            for text in (*spec.warnings, *_warnings_of_policy(PolicyResult(spec, rows)))
        )
        every = [*self.unchanged, *self.cells]
        if missing := sum(cell.missing for cell in every):
            yield f"The sweep lacks {count(missing, 'episode')} or more. `farm resume` runs the rest."
        failed_score = job.failed_return if job.score.is_return else job.score.failed
        if failed_score is None and (failing := [cell for cell in every if cell.failed]):
            yield (
                f"{count(sum(cell.failed for cell in failing), 'episode')} failed and are left out of the "
                f"statistics, which may bias these cells: {listed(cell.title for cell in failing)}. "
                f"{job.score.failure_flag} gives them a score."
            )
        if self._lacking:
            yield (
                f"{count(self._lacking.total(), 'episode')} gave no {job.score.key} and are left out, "
                f"in these cells: {listed(self._lacking)}."
            )
        if job.precision and not missing:
            wide = [cell.title for cell in self.cells if not cell.ci[1] - cell.ci[0] <= 2 * job.precision]
            if wide:
                yield f"These cells reached the limit of episodes before their precision: {listed(wide)}."
        yield from self._warnings_of_no_effect()
        if self._unpushed > _TOLERATED_UNPUSHED * self._pushed:
            yield (
                f"{percent(self._unpushed / self._pushed)} of the episodes ended before their push. A push "
                "comes in the first half of the time limit, so set --max-steps to an episode's usual length."
            )
        if self._caveats and not self.breaking_points:
            where, caveat = next(iter(self._caveats.items()))
            others = len(self._caveats) - 1
            more = f" The intervals of {count(others, 'other cell')} have a similar caveat." if others else ""
            yield f"{where}: {caveat}{more}"

    def _warnings_of_no_effect(self) -> Iterator[str]:
        job = self.job
        env = listed(spec.env.id for spec in job.specs)
        unproven = []
        for name in job.cells.names:
            has_effect = self._has_effect(name)
            if has_effect is None and name in job.checked.inert:
                unproven.append(name)
            elif has_effect is False and name not in job.checked.overwritten:
                yield (
                    f"{name} changed no episode, so its flat curve does not show that a policy is robust. "
                    f"Either {env} does not use it, or these values are too mild to move any score."
                )
        yield from job.checked.warnings(env, unproven) if unproven else ()

    def _has_effect(self, name: str) -> bool | None:
        """Judged by cells that differ in this condition alone. None if there are no such cells."""
        conditions = self.job.cells.conditions
        groups = defaultdict(list)
        for cell, marks in self._marks.items():
            others = repr(sorted(item for item in conditions[cell].items() if item[0] != name))
            for policy, mark in marks.items():
                groups[policy, others].append(mark)
        if comparable := [marks for marks in groups.values() if len(marks) > 1]:
            return any(len(set(marks)) > 1 for marks in comparable)
        own = [
            mark for cell, marks in self._marks.items() if name in conditions[cell] for mark in marks.values()
        ]
        return False if own and not any(own) else None


def _badness(score: float) -> float:
    return -math.inf if math.isnan(score) else score


def _aligned(rows: Episodes, like: Episodes) -> np.ndarray:
    """The scores of `rows` for the episodes of `like`, with NaN for those that it lacks."""
    if np.array_equal(rows.numbers, like.numbers):
        return rows.values
    spread = np.full(max(rows.wanted, like.wanted), np.nan)
    spread[rows.numbers] = rows.values
    return spread[like.numbers]


def _drawn_values(conditions: dict[str, Any], rows: Episodes) -> dict[str, np.ndarray]:
    draws = {name: draw for name, value in conditions.items() if (draw := Draw.of(name, value))}
    return {name: draw.at_each(rows.seeds()) for name, draw in draws.items()}


def _difference_mark(rows: Episodes, unchanged: Episodes) -> bytes:
    """A digest of how the rows differ from the unchanged environment's. Empty if they do not."""
    size = len(rows.numbers)
    keys = [key for key in rows.metrics if key in unchanged.metrics]
    own, usual = (
        np.column_stack([each.returns, each.lengths, each.status, *(each.metrics[key] for key in keys)])[
            :size
        ]
        for each in (rows, unchanged)
    )
    differing = np.flatnonzero((own.view(np.uint64) != usual.view(np.uint64)).any(axis=1))
    return hashlib.sha256(differing.tobytes() + own[differing].tobytes()).digest() if len(differing) else b""


def _warnings_of_policy(result: PolicyResult) -> Iterator[str]:
    """Those of an evaluation that are about the policy itself. The sweep counts failures over all cells."""
    if result.finished and not result.failed:
        yield from result.find_warnings(of_interval=False)
