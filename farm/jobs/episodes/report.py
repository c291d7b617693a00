"""An evaluation's result, for people."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from farm.envs.outcomes import STATUS_NAMES, TERMINATED, TRUNCATED
from farm.jobs.episodes.checkpoints import Checkpoints, checkpoint_series
from farm.jobs.episodes.games import describe_score, describe_seats
from farm.jobs.episodes.plan import places_by_environment
from farm.jobs.episodes.result import EvaluationResult, PolicyResult
from farm.report.document import (
    Block,
    Caution,
    Cell,
    Code,
    Document,
    Facts,
    Histogram,
    Interval,
    Intervals,
    Line,
    Lines,
    Section,
    Share,
    Table,
    Text,
    Values,
    describe,
)
from farm.report.numbers import compact, count, duration, estimate, listed, number, percent
from farm.stats.moments import Moments
from farm.stats.summary import QUANTILES, Summary

_MOST_FAILURE_KINDS = 5
_MOST_OVERLAID = 8
_MOST_RIDGES = 40
_WORST = 5
_MOST_WORST = 15
_QUANTILES = np.linspace(0, 1, 401)
_LOOKS = 30
_FIRST_LOOK = 20
_MOST_SLICES = 30


@describe.register
def describe_evaluation(result: EvaluationResult) -> Document:
    results = result.results
    sections = [
        *([Section("Scores", [_overview(results), *_means(results)])] if len(results) > 1 else []),
        *([Section("Learning curves", curves)] if (curves := list(_learning_curves(results))) else []),
        *episode_sections(results, result.run),
        closing_section(result),
    ]
    return Document("Evaluation", _answer(results), sections)


def closing_section(result: EvaluationResult, facts: Sequence[tuple[str, str]] = ()) -> Section:
    speed = f", {compact(result.steps / result.seconds)} steps a second" if result.seconds else ""
    work = f"{count(result.steps, 'step')} in {duration(result.seconds)}{speed}"
    if games := [each.spec for each in result.results if each.spec.seats]:
        facts = [
            *facts,
            ("Seats", listed(map(describe_seats, games))),
            ("Score", listed(map(describe_score, games))),
        ]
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
            [table] if (table := _metrics(scored, several)).rows else [],
            len(scored) > _MOST_OVERLAID,
        ),
        *(_slices(key, scored, several) for key in dict.fromkeys(key for r in scored for key in r.slices)),
        Section("Worst episodes", list(_worst(scored, run, several)), detail=several),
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
            yield means_chart(f"Means on {env}", sorted(group, key=lambda result: -result.mean))


def _learning_curves(results: Sequence[PolicyResult]) -> Iterator[Block]:
    for env, group in _by_environment(results).items():
        if series := checkpoint_series(group):
            yield checkpoints_chart(f"Checkpoints on {env}", series)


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
            yield _returns_histogram("Returns", scored)
            yield _cumulative("Returns by percentile", scored)
            yield _running_mean(result)


def _endings(result: PolicyResult) -> str:
    status = result.rows.status
    counts = {"terminated": (status == TERMINATED).sum(), "truncated": (status == TRUNCATED).sum()}
    counts["failed"] = result.failed
    return ", ".join(f"{percent(n / len(status))} {name}" for name, n in counts.items() if n)


def _several(scored: Sequence[PolicyResult]) -> Iterator[Block]:
    if scored:
        yield _spreads(scored)
    for env, group in _by_environment(scored).items():
        yield _returns_histogram(f"Returns on {env}{_thinning(group)}", _thinned(group))
        if 1 < len(group) <= _MOST_OVERLAID:
            yield _cumulative(f"Returns by percentile on {env}", group)


def _lengths(scored: Sequence[PolicyResult]) -> Iterator[Block]:
    """Only where they say something that the returns do not."""
    for env, group in _by_environment(scored).items():
        if any(np.ptp(r.lengths) and np.nanmax(abs(abs(r.returns) - r.lengths)) > 1 for r in group):
            yield _lengths_histogram(f"Lengths on {env}{_thinning(group)}", _thinned(group))


def _thinned(results: Sequence[PolicyResult]) -> list[PolicyResult]:
    places = np.linspace(0, len(results) - 1, min(len(results), _MOST_RIDGES))
    return [results[round(place)] for place in places]


def _thinning(results: Sequence[PolicyResult]) -> str:
    return f", for {_MOST_RIDGES} evenly spaced policies" if len(results) > _MOST_RIDGES else ""


def _slices(key: str, scored: Sequence[PolicyResult], several: bool) -> Section:
    scored = [result for result in scored if key in result.slices]
    table = _slices_table(key, scored, several)
    plotted = len(scored) <= _MOST_OVERLAID and len(_by_environment(scored)) == 1
    return Section(
        table.name, [table, *([_slices_chart(key, scored)] if plotted else [])], len(scored) > _MOST_OVERLAID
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


def _overview(results: Sequence[PolicyResult]) -> Table:
    """What is the same for every policy goes in the note, to keep the table narrow."""
    specs = [result.spec for result in results]
    shared = {
        "environment": ("on {}", [spec.env.id for spec in specs]),
        "actions": ("with {} actions", [spec.mode for spec in specs]),
    }
    columns: dict[str, Sequence[Cell]] = {"policy": [result.policy for result in results]}
    columns |= {name: values for name, (_, values) in shared.items() if len(set(values)) > 1}
    if checkpoint_series(results):
        columns["training steps"] = [spec.policy.training_steps for spec in specs]
    columns["episodes"] = [result.episodes for result in results]
    if any(result.failed for result in results):
        columns["failed"] = [result.failed for result in results]
    columns["mean"] = [result.mean for result in results]
    columns["95% interval"] = [Interval(*result.ci) for result in results]
    columns["std"] = [result.std for result in results]
    columns["median"] = [result.median for result in results]
    same = " ".join(
        phrase.format(values[0]) for name, (phrase, values) in shared.items() if name not in columns
    )
    return Table("Scores", list(columns), list(zip(*columns.values(), strict=True)), same and f"All {same}.")


def _spreads(results: Sequence[PolicyResult]) -> Table:
    quantiles = [f"{share:.0%}" for share in QUANTILES]
    columns = ["policy", "lowest", *quantiles, "highest", "interquartile mean", "mean length", "truncated"]
    rows: list[list[Cell]] = [
        [
            r.policy,
            r.summary.minimum,
            *r.summary.quantiles.values(),
            r.summary.maximum,
            r.summary.iqm,
            float(r.lengths.mean()),
            Share(float(np.mean(r.rows.status == TRUNCATED))),
        ]
        for r in results
    ]
    return Table("Spread of returns", columns, rows)


def _metrics(results: Sequence[PolicyResult], several: bool) -> Table:
    rows = [
        [result.policy, key, f["episodes"], f["mean"], Interval(*f["ci"]), f["sum"]]
        for result in results
        for key, f in result.metric_figures.items()
    ]
    return _by_policy("Metrics", ["metric", "episodes", "mean", "95% interval", "sum"], rows, several)


def _slices_table(key: str, results: Sequence[PolicyResult], several: bool) -> Table:
    rows: list[list[Cell]] = [
        [result.policy, label or "(none)", s.count, s.mean, Interval(*(s.ci or (None, None))), s.median]
        for result in results
        for label, s in result.slices[key].items()
    ]
    return _by_policy(f"By {key}", [key, "episodes", "mean", "95% interval", "median"], rows, several)


def _worst(results: Sequence[PolicyResult], run: Path, several: bool) -> Iterator[Block]:
    """The lowest returns of each policy, and the command that replays its very lowest."""
    each = max(1, min(_WORST, _MOST_WORST // max(1, len(results))))
    rows: list[list[Cell]] = []
    commands = []
    for result in results:
        found = result.rows
        lowest = _lowest(result, each)
        for row in lowest:
            outcome = [found.returns[row], found.lengths[row], STATUS_NAMES[found.status[row]]]
            rows.append([result.policy, str(found.numbers[row]), str(found.seeds(row)), *outcome])
        commands.append(replay_command(run, found.numbers[lowest[0]], result.policy if several else None))
    if rows:
        yield _by_policy("Worst episodes", ["episode", "seed", "return", "length", "status"], rows, several)
        yield Text("To run the worst again (--video FILE also films it):")
        yield Code("\n".join(commands))


def replay_command(run: Path, episode: int, policy: str | None) -> str:
    return shlex.join(["farm", "replay", str(run), str(episode), *(["--policy", policy] if policy else [])])


def _lowest(result: PolicyResult, most: int) -> np.ndarray:
    """Rows, with ties in episode order. It sorts only the few that it keeps."""
    returns, kept = result.returns, min(most, result.summary.count)
    cutoff = np.partition(result.rows.scores(), kept - 1)[kept - 1]
    near = np.concatenate([np.flatnonzero(returns < cutoff), np.flatnonzero(returns == cutoff)[:kept]])
    return near[np.argsort(returns[near], kind="stable")][:kept]


def _by_policy(name: str, columns: list[str], rows: Sequence[Sequence[Cell]], several: bool) -> Table:
    """Rows begin with the policy, which goes without saying if there is one."""
    return Table(name, ["policy", *columns], rows) if several else Table(name, columns, [r[1:] for r in rows])


def _returns_histogram(name: str, results: Sequence[PolicyResult]) -> Histogram:
    return Histogram.of(name, {result.policy: result.rows.scores() for result in results}, "return")


def _lengths_histogram(name: str, results: Sequence[PolicyResult]) -> Histogram:
    samples = {result.policy: result.lengths[~np.isnan(result.returns)] for result in results}
    return Histogram.of(name, samples, "steps")


def means_chart(name: str, results: Sequence[PolicyResult]) -> Intervals:
    values = _intervals("", [result.summary for result in results])
    return Intervals(name, [r.policy for r in results], [values], "mean return, with its 95% interval")


def _cumulative(name: str, results: Sequence[PolicyResult]) -> Lines:
    lines = [
        Line(r.policy, 100 * _QUANTILES, np.quantile(r.rows.scores(), _QUANTILES, method="inverted_cdf"))
        for r in results
    ]
    return Lines(name, lines, "percentile of episodes, worst to best", "return")


def _running_mean(result: PolicyResult) -> Lines:
    scores = result.rows.scores()
    counts = np.linspace(
        max(min(_FIRST_LOOK, len(scores)), len(scores) / 50), len(scores), _LOOKS + 1
    ).astype(int)
    looks = [Moments.of(scores[:count]) for count in counts]
    low, high = np.array([look.interval() or (np.nan, np.nan) for look in looks]).T
    line = Line("", counts, [look.mean for look in looks], low, high)
    return Lines(
        "The mean as episodes are added", [line], "episodes", "mean return", "The band is the 95% interval."
    )


def checkpoints_chart(name: str, series: Sequence[Checkpoints]) -> Lines:
    values = [_intervals(each.name, [result.summary for result in each.results]) for each in series]
    lines = [
        Line(v.label, each.steps, v.values, v.low, v.high) for each, v in zip(series, values, strict=True)
    ]
    note = "Bands are 95% intervals over episodes. They do not show how training would vary with its seed."
    return Lines(name, lines, "training steps", "mean return", note)


def _slices_chart(key: str, results: Sequence[PolicyResult]) -> Intervals:
    labels = list(dict.fromkeys(label for result in results for label in result.slices[key]))
    note = ""
    if len(labels) > _MOST_SLICES:
        note = f"The {_MOST_SLICES} lowest of {len(labels):,} values."
        labels.sort(
            key=lambda label: min(r.slices[key][label].mean for r in results if label in r.slices[key])
        )
        del labels[_MOST_SLICES:]
    series = [_intervals(r.policy, [r.slices[key].get(label) for label in labels]) for r in results]
    names = [label or "(none)" for label in labels]
    return Intervals(f"Mean return by {key}", names, series, "mean return, with its 95% interval", note=note)


def _intervals(label: str, summaries: Sequence[Summary | None]) -> Values:
    rows = [(s.mean, *(s.ci or (np.nan, np.nan))) if s else (np.nan,) * 3 for s in summaries]
    return Values(label, *np.array(rows).reshape(-1, 3).T)
