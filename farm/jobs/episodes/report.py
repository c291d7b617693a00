"""An evaluation's result, for people."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from farm.envs.outcomes import TERMINATED, TRUNCATED
from farm.jobs.episodes import charts, tables
from farm.jobs.episodes.checkpoints import checkpoint_series
from farm.jobs.episodes.plan import places_by_environment
from farm.jobs.episodes.result import EvaluationResult, PolicyResult
from farm.report.document import Block, Caution, Code, Document, Facts, Section, Text, describe
from farm.report.numbers import compact, count, duration, estimate, number, percent

_MOST_FAILURE_KINDS = 5
_MOST_OVERLAID = 8
_MOST_RIDGES = 40


@describe.register
def describe_evaluation(result: EvaluationResult) -> Document:
    results = result.results
    sections = [
        *([Section("Scores", [tables.overview(results), *_means(results)])] if len(results) > 1 else []),
        *([Section("Learning curves", curves)] if (curves := list(_learning_curves(results))) else []),
        *episode_sections(results, result.run),
        closing_section(result),
    ]
    return Document("Evaluation", _answer(results), sections)


def closing_section(result: EvaluationResult, facts: Sequence[tuple[str, str]] = ()) -> Section:
    speed = f", {compact(result.steps / result.seconds)} steps a second" if result.seconds else ""
    work = f"{count(result.steps, 'step')} in {duration(result.seconds)}{speed}"
    return Section(
        "", [Facts([*facts, ("Work", work), ("Run", str(result.run))]), *map(Caution, result.warnings)]
    )


def episode_sections(results: Sequence[PolicyResult], run: Path) -> list[Section]:
    """All that follows the table of scores. The more policies, the less of it the terminal shows."""
    several = len(results) > 1
    scored = [result for result in results if result.summary.count]
    sections = [
        Section("Returns", list(_several(scored) if several else _one(scored)), detail=several),
        Section("Episode lengths", list(_lengths(scored)), detail=True),
        Section(
            "Metrics",
            [table] if (table := tables.metrics(scored, several)).rows else [],
            len(scored) > _MOST_OVERLAID,
        ),
        *(_slices(key, scored, several) for key in dict.fromkeys(key for r in scored for key in r.slices)),
        Section("Worst episodes", list(tables.worst(scored, run, several)), detail=several),
        Section("Failures", list(_failures(results))),
    ]
    return [section for section in sections if section.blocks]


def _answer(results: Sequence[PolicyResult]) -> str:
    scored = [result for result in results if result.summary.count]
    env, amount = results[0].spec.env.id, count(len(results), "policy", "policies")
    if not scored:
        return f"{results[0].policy if len(results) == 1 else 'Each policy'} has no finished episode."
    if len(envs := _by_environment(results)) > 1:
        return f"{amount} ran on {len(envs)} environments, whose scores cannot be compared."
    best = max(scored, key=lambda result: result.mean)
    score = estimate(best.mean, *best.ci)
    over = f"over {count(best.summary.count, 'episode')} with {best.spec.mode} actions"
    if len(results) == 1:
        return f"{best.policy} scores {score} on {env}, {over}."
    if (tied := sum(result.mean == best.mean for result in scored)) > 1:
        return f"{tied} of {amount} on {env} share the highest mean, {number(best.mean)}."
    return f"Of {amount} on {env}, {best.policy} has the highest mean: {score} {over}."


def _by_environment(results: Sequence[PolicyResult]) -> dict[str, list[PolicyResult]]:
    groups = places_by_environment([result.spec for result in results])
    return {env: [results[place] for place in places] for env, places in groups.items()}


def _means(results: Sequence[PolicyResult]) -> Iterator[Block]:
    groups = _by_environment([result for result in results if result.summary.count])
    if rivals := {env: group for env, group in groups.items() if len(group) > 1}:
        yield Text(
            "The highest of several means flatters its policy. `farm compare` tests whether a lead is real."
        )
    in_curves = {result.policy for series in checkpoint_series(results) for result in series.results}
    for env, group in rivals.items():
        if sum(result.policy not in in_curves for result in group) > 2 or not in_curves:
            yield charts.means(f"Means on {env}", sorted(group, key=lambda result: -result.mean))


def _learning_curves(results: Sequence[PolicyResult]) -> Iterator[Block]:
    for env, group in _by_environment(results).items():
        if series := checkpoint_series(group):
            yield charts.learning_curves(f"Checkpoints on {env}", series)


def _one(scored: Sequence[PolicyResult]) -> Iterator[Block]:
    for result in scored:
        summary = result.summary
        quantiles = ", ".join(f"{share:.0%}: {number(value)}" for share, value in summary.quantiles.items())
        yield Facts(
            [
                ("Standard deviation", number(summary.std)),
                ("Median", number(summary.median)),
                ("Interquartile mean", number(summary.iqm)),
                ("Quantiles", quantiles),
                ("Range", f"{number(summary.minimum)} to {number(summary.maximum)}"),
                ("Endings", _endings(result)),
            ]
        )
        if summary.minimum < summary.maximum:
            yield charts.returns_histogram("Returns", scored)
            yield charts.cumulative("Returns by percentile", scored)
            yield charts.running_mean(result)


def _endings(result: PolicyResult) -> str:
    status = result.rows.status
    counts = {"terminated": (status == TERMINATED).sum(), "truncated": (status == TRUNCATED).sum()}
    counts["failed"] = result.failed
    return ", ".join(f"{percent(n / len(status))} {name}" for name, n in counts.items() if n)


def _several(scored: Sequence[PolicyResult]) -> Iterator[Block]:
    if scored:
        yield tables.spreads(scored)
    for env, group in _by_environment(scored).items():
        yield charts.returns_histogram(f"Returns on {env}{_thinning(group)}", _thinned(group))
        if 1 < len(group) <= _MOST_OVERLAID:
            yield charts.cumulative(f"Returns by percentile on {env}", group)


def _lengths(scored: Sequence[PolicyResult]) -> Iterator[Block]:
    """Only where they say something that the returns do not."""
    for env, group in _by_environment(scored).items():
        if any(np.ptp(r.lengths) and np.nanmax(abs(abs(r.returns) - r.lengths)) > 1 for r in group):
            yield charts.lengths_histogram(f"Lengths on {env}{_thinning(group)}", _thinned(group))


def _thinned(results: Sequence[PolicyResult]) -> list[PolicyResult]:
    places = np.linspace(0, len(results) - 1, min(len(results), _MOST_RIDGES))
    return [results[round(place)] for place in places]


def _thinning(results: Sequence[PolicyResult]) -> str:
    return f", for {_MOST_RIDGES} evenly spaced policies" if len(results) > _MOST_RIDGES else ""


def _slices(key: str, scored: Sequence[PolicyResult], several: bool) -> Section:
    scored = [result for result in scored if key in result.slices]
    table = tables.slices(key, scored, several)
    plotted = len(scored) <= _MOST_OVERLAID and len(_by_environment(scored)) == 1
    return Section(
        table.name, [table, *([charts.slices(key, scored)] if plotted else [])], len(scored) > _MOST_OVERLAID
    )


def _failures(results: Sequence[PolicyResult]) -> Iterator[Block]:
    """The first of each kind, where a kind is the place and type of the error."""
    kinds: dict[str, list[tuple[PolicyResult, int]]] = {}
    for result in results:
        for episode, reason in result.rows.failures.items():
            where, _, message = reason.rpartition("\n")
            kinds.setdefault(where + message.partition(":")[0], []).append((result, episode))
    commonest = sorted(kinds.values(), key=len, reverse=True)
    for episodes in commonest[:_MOST_FAILURE_KINDS]:
        result, episode = episodes[0]
        seed = result.rows.seeds(np.searchsorted(result.rows.numbers, episode))
        yield Text(
            f"{count(len(episodes), 'episode')}, such as episode {episode} of {result.policy} (seed {seed}):"
        )
        yield Code(result.rows.failures[episode])
    if rest := sum(map(len, commonest[_MOST_FAILURE_KINDS:])):
        yield Text(f"{count(rest, 'more episode')} failed in other ways. `farm export` lists them all.")
