"""An evaluation's result, for people."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from farm.envs.outcomes import STATUS_NAMES, TERMINATED, TRUNCATED
from farm.jobs.episodes.checkpoints import Checkpoints, checkpoint_series
from farm.jobs.episodes.games import describe_score, describe_seats
from farm.jobs.episodes.groups import Groups
from farm.jobs.episodes.plan import places_by_environment, verified_fact
from farm.jobs.episodes.result import EvaluationResult, PolicyResult
from farm.jobs.episodes.score import Score
from farm.jobs.job import describe_placements
from farm.report.document import (
    Block,
    Caution,
    Cell,
    Code,
    Document,
    Facts,
    Failure,
    Histogram,
    Interval,
    Intervals,
    LazyRows,
    Line,
    Lines,
    Section,
    Share,
    Table,
    Text,
    Values,
    describe,
    failures_section,
)
from farm.report.numbers import (
    compact,
    count,
    decimals_for,
    duration,
    estimate,
    interval,
    listed,
    number,
    percent,
)
from farm.stats.moments import Moments
from farm.stats.summary import QUANTILES, Summary, rate_interval

MOST_POLICIES_SHOWN = 100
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
        Section("Scores", [_overview(results), *_means(results)] if len(results) > 1 else []),
        Section("Learning curves", list(_learning_curves(results))),
        *episode_sections(result),
        closing_section(result),
    ]
    return Document("Evaluation", _answer(results), [s for s in sections if s.blocks], coloured(results))


def coloured(results: Sequence[PolicyResult]) -> list[str]:
    """What keeps its colour: the methods, where their names begin those of their policies."""
    methods = [
        r.origin.method if r.origin and r.label.startswith(f"{r.origin.method}/") else r.label
        for r in results
    ]
    return list(dict.fromkeys(methods))


def scoring(result: PolicyResult) -> str:
    """`scores 487.2 (...)`, or with another score than the return, `has a mean cost of 3.1 (...)`."""
    score, figure = result.rows.score, estimate(result.mean, *result.ci)
    return f"scores {figure}" if score.is_return else f"has a {score.mean_name} of {figure}"


def score_columns(results: Sequence[PolicyResult]) -> dict[str, Sequence[Cell]]:
    score = results[0].rows.score
    return {
        "mean" if score.is_return else score.mean_name: [result.mean for result in results],
        "95% CI": [Interval(*result.ci) for result in results],
    }


def metric_columns(results: Sequence[PolicyResult]) -> dict[str, Sequence[Cell]]:
    """The means of all that was recorded beside the score."""
    score = results[0].rows.score
    columns: dict[str, Sequence[Cell]] = {}
    if not score.is_return:
        columns["mean return"] = [Score().summarize(result.returns).mean for result in results]
    for key in dict.fromkeys(key for result in results for key in result.metrics):
        if not (score.is_metric and key == score.key):
            columns[Score(key).mean_name] = [r.metric_figures.get(key, {}).get("mean") for r in results]
    return columns


def table_of(name: str, columns: Mapping[str, Sequence[Cell]], note: str = "") -> Table:
    return Table(name, list(columns), list(zip(*columns.values(), strict=True)), note, MOST_POLICIES_SHOWN)


def closing_section(result: EvaluationResult, facts: Sequence[tuple[str, str]] = ()) -> Section:
    speed = f", {compact(result.steps / result.seconds)} steps a second" if result.seconds else ""
    work = f"{count(result.steps, 'step')} in {duration(result.seconds)}{speed}"
    if games := [each.spec for each in result.results if each.spec.seats]:
        facts = [
            *facts,
            ("Seats", listed(map(describe_seats, games))),
            ("Score", listed(map(describe_score, games))),
        ]
    if result.gpu_asked or result.device == "cuda":
        placements = [each.spec.placement(result.device) for each in result.results]
        facts = [*facts, ("Device", describe_placements(placements))]
    return Section(
        "",
        [
            Facts(
                [
                    *facts,
                    ("Work", work),
                    *verified_fact(result.verified, result.compiled),
                    ("Run", str(result.run)),
                ]
            ),
            *map(Caution, result.warnings),
        ],
    )


def episode_sections(found: EvaluationResult) -> list[Section]:
    """All that follows the table of scores. The more policies, the less of it the terminal shows."""
    several = len(found.results) > 1
    scored = [result for result in found.results if result.summary.count]
    metrics = _metrics(scored, several)
    keys = dict.fromkeys(key for result in scored for key in result.slices)
    sections = [
        Section(_plural(found.score), list(_several(scored) if several else _one(scored)), detail=several),
        Section("Episode lengths", list(_lengths(scored)), detail=True),
        Section("Metrics", [metrics] if metrics.rows else [], detail=len(scored) > _MOST_OVERLAID),
        *(_by(key, scored, several, found.bins.get(key)) for key in keys),
        Section(
            "Worst episodes", list(_worst(scored, found.run, several, len(found.played) > 1)), detail=several
        ),
        episode_failures(found.played),
    ]
    return [section for section in sections if section.blocks]


def _plural(score: Score) -> str:
    return "Returns" if score.is_return else f"Scores ({score.key})"


def _answer(results: Sequence[PolicyResult]) -> str:
    scored = [result for result in results if result.summary.count]
    env = results[0].spec.env.id
    score = results[0].rows.score
    amount = count(len(results), "policy", "policies")
    if not scored:
        what = "finished episode" if score.is_return else f"episode that gave {score.key}"
        return f"{results[0].label if len(results) == 1 else 'Each policy'} has no {what}."
    if len(envs := _by_environment(results)) > 1:
        return f"{amount} ran on {len(envs)} environments, whose scores cannot be compared."
    best = max(scored, key=lambda result: score.sign * result.mean)
    over = f"over {count(best.summary.count, 'episode')} with {best.spec.mode} actions"
    if len(results) == 1:
        return f"{best.label} {scoring(best)} on {env}, {over}."
    mean = f"{score.best} mean" if score.is_return else f"{score.best} {score.mean_name}"
    if (tied := sum(result.mean == best.mean for result in scored)) > 1:
        return f"{tied} of {amount} on {env} share the {mean}, {number(best.mean)}."
    return f"Of {amount} on {env}, {best.label} has the {mean}: {estimate(best.mean, *best.ci)} {over}."


def _by_environment(results: Sequence[PolicyResult]) -> dict[str, list[PolicyResult]]:
    groups = places_by_environment([result.spec for result in results])
    return {env: [results[place] for place in places] for env, places in groups.items()}


def _means(results: Sequence[PolicyResult]) -> Iterator[Block]:
    groups = _by_environment([result for result in results if result.summary.count])
    if rivals := {env: group for env, group in groups.items() if len(group) > 1}:
        yield Text("The best of several means is optimistic. `farm compare` tests whether a lead is real.")
    in_curves = {result.policy for series in checkpoint_series(results) for result in series.results}
    for env, group in rivals.items():
        if sum(result.policy not in in_curves for result in group) > 2 or not in_curves:
            yield means_chart(f"Means on {env}", sorted(group, key=lambda r: -r.rows.score.sign * r.mean))


def _learning_curves(results: Sequence[PolicyResult]) -> Iterator[Block]:
    for env, group in _by_environment(results).items():
        if series := checkpoint_series(group):
            yield checkpoints_chart(f"Checkpoints on {env}", series)


def _one(scored: Sequence[PolicyResult]) -> Iterator[Block]:
    for result in scored:
        summary = result.summary
        if result.rows.score.is_rate([result.scores]):
            yield Facts([("Endings", _endings(result))])
            yield _running_mean(result)
            continue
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
            yield _histogram(_plural(result.rows.score), scored)
            yield _cumulative(f"{_plural(result.rows.score)} by percentile", scored)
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
        yield _histogram(f"{_plural(group[0].rows.score)} on {env}{_thinning(group)}", _thinned(group))
        if 1 < len(group) <= _MOST_OVERLAID:
            yield _cumulative(f"{_plural(group[0].rows.score)} by percentile on {env}", group)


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


def _by(key: str, scored: Sequence[PolicyResult], several: bool, edges: np.ndarray | None) -> Section:
    scored = [result for result in scored if key in result.slices]
    if edges is None:
        groups: list[Mapping[str, Summary]] = [result.slices[key] for result in scored]
        note = ""
    else:
        groups = [_bins(result.slices[key], edges) for result in scored]
        note = "Each bin holds its lower end. `farm export` gives every episode's own value."

    def rows() -> Iterator[list[Cell]]:
        for result, group in zip(scored, groups, strict=True):
            for label, s in group.items():
                figures: list[Cell] = [s.count, s.mean, Interval(*(s.ci or (None, None))), s.median]
                yield [*([result.label] if several else []), label or "(none)", *figures]

    columns = [*(["policy"] if several else []), key, "episodes", "mean", "95% CI", "median"]
    table = Table(f"By {key}", columns, LazyRows(sum(map(len, groups)), rows), note, MOST_POLICIES_SHOWN)
    few = len(scored) <= _MOST_OVERLAID
    charts = [_by_chart(key, scored, groups)] if few and len(_by_environment(scored)) == 1 else []
    return Section(table.name, [table, *charts], detail=not few)


def _bins(groups: Groups, edges: np.ndarray) -> dict[str, Summary]:
    decimals = decimals_for(np.diff(edges).min(), 2)
    decimals -= decimals > 0 and np.allclose(edges, edges.round(decimals - 1), rtol=1e-9, atol=0)
    names = [interval(low, high, int(decimals)) for low, high in pairwise(edges)]
    bins = {name: each for name, each in zip(names, groups.binned(edges), strict=True) if each.count}
    return bins | {"": groups[""]} if "" in groups else bins


def episode_failures(results: Sequence[PolicyResult]) -> Section:
    """The first of each kind, where a kind is the place and type of the error."""
    kinds: dict[str, list[tuple[PolicyResult, int]]] = {}
    for result in results:
        for episode, reason in result.rows.failures.items():
            where, _, message = reason.rpartition("\n")
            kinds.setdefault(where + message.partition(":")[0], []).append((result, episode))
    failures = []
    for episodes in kinds.values():
        result, episode = episodes[0]
        seed = result.rows.seeds(np.searchsorted(result.rows.numbers, episode))
        example = f"episode {episode} of {result.label} (seed {seed})"
        failures.append(Failure(result.rows.failures[episode], len(episodes), example))
    return failures_section(failures, "episode")


def _overview(results: Sequence[PolicyResult]) -> Table:
    """What is the same for every policy goes in the note, to keep the table narrow."""
    specs = [result.spec for result in results]
    shared = {
        "environment": ("on {}", [spec.env.id for spec in specs]),
        "actions": ("with {} actions", [spec.mode for spec in specs]),
    }
    columns: dict[str, Sequence[Cell]] = {"policy": [result.label for result in results]}
    columns |= {name: values for name, (_, values) in shared.items() if len(set(values)) > 1}
    if checkpoint_series(results):
        columns["training steps"] = [result.training_steps for result in results]
    columns["episodes"] = [result.episodes for result in results]
    if any(result.failed for result in results):
        columns["failed"] = [result.failed for result in results]
    columns |= score_columns(results)
    columns["std"] = [result.std for result in results]
    columns["median"] = [result.median for result in results]
    columns |= metric_columns(results)
    same = " ".join(
        phrase.format(values[0]) for name, (phrase, values) in shared.items() if name not in columns
    )
    return table_of("Scores", columns, same and f"All {same}.")


def _spreads(results: Sequence[PolicyResult]) -> Table:
    quantiles = [f"{share:.0%}" for share in QUANTILES]
    columns = ["policy", "lowest", *quantiles, "highest", "interquartile mean", "mean length", "truncated"]
    rows: list[list[Cell]] = [
        [
            r.label,
            r.summary.minimum,
            *r.summary.quantiles.values(),
            r.summary.maximum,
            r.summary.iqm,
            float(r.lengths.mean()),
            Share(float(np.mean(r.rows.status == TRUNCATED))),
        ]
        for r in results
    ]
    return Table(
        "Spread of returns" if results[0].rows.score.is_return else "Spread of scores", columns, rows
    )


def _metrics(results: Sequence[PolicyResult], several: bool) -> Table:
    rows = [
        [result.label, key, f["episodes"], f["mean"], Interval(*f["ci"]), f["sum"]]
        for result in results
        for key, f in result.metric_figures.items()
        if not (several and key == result.rows.score.key)
    ]
    return _by_policy("Metrics", ["metric", "episodes", "mean", "95% CI", "sum"], rows, several)


def _worst(results: Sequence[PolicyResult], run: Path, several: bool, named: bool) -> Iterator[Block]:
    """The worst scores of each policy, and the command that replays its very worst."""
    if not results:
        return
    score = results[0].rows.score
    each = max(1, min(_WORST, _MOST_WORST // len(results)))
    rows: list[list[Cell]] = []
    commands = []
    for result in results:
        found = result.rows
        worst = _worst_rows(result, each)
        for row in worst:
            outcome = [found.returns[row], found.lengths[row], STATUS_NAMES[found.status[row]]]
            metric = [found.values[row]] if score.is_metric else []
            rows.append([result.label, str(found.numbers[row]), str(found.seeds(row)), *metric, *outcome])
        commands.append(replay_command(run, found.numbers[worst[0]], result.policy if named else None))
    columns = ["episode", "seed", *([score.key] if score.is_metric else []), "return", "length", "status"]
    yield _by_policy("Worst episodes", columns, rows, several)
    yield Text("To run the worst again (--video FILE also saves a video):")
    yield Code("\n".join(commands))


def replay_command(run: Path, episode: int, policy: str | None) -> str:
    return shlex.join(["farm", "replay", str(run), str(episode), *(["--policy", policy] if policy else [])])


def _worst_rows(result: PolicyResult, most: int) -> np.ndarray:
    """With ties in episode order. It sorts only the few that it keeps."""
    values = result.rows.score.oriented(result.scores)
    kept = min(most, result.summary.count)
    cutoff = np.partition(values, kept - 1)[kept - 1]
    near = np.concatenate([np.flatnonzero(values < cutoff), np.flatnonzero(values == cutoff)[:kept]])
    return near[np.argsort(values[near], kind="stable")][:kept]


def _by_policy(name: str, columns: list[str], rows: Sequence[Sequence[Cell]], several: bool) -> Table:
    """Rows begin with the policy, which goes without saying if there is one."""
    return Table(name, ["policy", *columns], rows) if several else Table(name, columns, [r[1:] for r in rows])


def _histogram(name: str, results: Sequence[PolicyResult]) -> Histogram:
    return Histogram.of(name, {r.label: r.rows.scores() for r in results}, results[0].rows.score.key)


def _lengths_histogram(name: str, results: Sequence[PolicyResult]) -> Histogram:
    samples = {result.label: result.lengths[~np.isnan(result.returns)] for result in results}
    return Histogram.of(name, samples, "steps")


def means_chart(name: str, results: Sequence[PolicyResult]) -> Intervals:
    values = _intervals("", [result.summary for result in results])
    return Intervals(name, [r.label for r in results], [values], _mean_axis(results))


def _cumulative(name: str, results: Sequence[PolicyResult]) -> Lines:
    lines = [
        Line(r.label, 100 * _QUANTILES, np.quantile(r.rows.scores(), _QUANTILES, method="inverted_cdf"))
        for r in results
    ]
    return Lines(name, lines, "percentile of episodes, lowest to highest", results[0].rows.score.key)


def _running_mean(result: PolicyResult) -> Lines:
    scores = result.rows.scores()
    counts = np.linspace(
        max(min(_FIRST_LOOK, len(scores)), len(scores) / 50), len(scores), _LOOKS + 1
    ).astype(int)
    looks = [Moments.of(scores[:count]) for count in counts]
    if result.rows.score.is_rate([scores]):
        ends = [rate_interval(scores[:count].sum(), count) for count in counts]
    else:
        ends = [look.interval() or (np.nan, np.nan) for look in looks]
    low, high = np.array(ends).T
    line = Line("", counts, [look.mean for look in looks], low, high)
    return Lines(
        "The mean as episodes are added",
        [line],
        "episodes",
        result.rows.score.mean_name,
        "The band is the 95% CI.",
    )


def checkpoints_chart(name: str, series: Sequence[Checkpoints]) -> Lines:
    lines = []
    for each in series:
        found = _intervals("", [result.summary for result in each.results])
        lines.append(Line(each.origin.run, each.steps, found.values, found.low, found.high))
    note = "Bands are 95% CIs over episodes. They do not show how training would vary with its seed."
    return Lines(name, lines, "training steps", series[0].results[0].rows.score.mean_name, note)


def _by_chart(
    key: str, results: Sequence[PolicyResult], groups: Sequence[Mapping[str, Summary]]
) -> Intervals:
    score = results[0].rows.score
    labels = list(dict.fromkeys(label for group in groups for label in group))
    note = ""
    if len(labels) > _MOST_SLICES:
        note = f"The {_MOST_SLICES} {'highest' if score.minimize else 'lowest'} of {len(labels):,} values."
        means = [result.slices[key].means for result in results]
        labels.sort(key=lambda label: min(score.sign * each[label] for each in means if label in each))
        del labels[_MOST_SLICES:]
    series = [
        _intervals(result.label, [group.get(label) for label in labels])
        for result, group in zip(results, groups, strict=True)
    ]
    names = [label or "(none)" for label in labels]
    return Intervals(f"Mean {score.key} by {key}", names, series, _mean_axis(results), note=note)


def _mean_axis(results: Sequence[PolicyResult]) -> str:
    return f"{results[0].rows.score.mean_name}, with its 95% CI"


def _intervals(label: str, summaries: Sequence[Summary | None]) -> Values:
    rows = [(s.mean, *(s.ci or (np.nan, np.nan))) if s else (np.nan,) * 3 for s in summaries]
    return Values(label, *np.array(rows).reshape(-1, 3).T)
