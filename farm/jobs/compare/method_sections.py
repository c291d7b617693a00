"""Methods across training runs, for people."""

from collections.abc import Sequence

import numpy as np

from farm.jobs.compare.methods import Methods
from farm.report.document import Block, Cell, Interval, Intervals, Line, Lines, Section, Table, Values
from farm.stats.across_runs import Estimate

_SPOKEN = {"iqm": "interquartile mean", "mean": "mean", "median": "median"}


def method_sections(methods: Methods) -> list[Section]:
    unit = "scaled score" if methods.scaled else "mean return"
    blocks: list[Block] = [
        _aggregate_chart(methods, unit),
        _profiles(methods, unit),
        _aggregates(methods),
        _pairs(methods),
    ]
    return [Section("Methods", blocks), Section("Training runs", [_runs(methods)], detail=True)]


def _shown(methods: Methods) -> list[str]:
    """The median is of the environments' means, so on two or fewer it is the mean."""
    return list(_SPOKEN)[: 3 if len(methods.envs) > 2 else 2]


def _has_intervals(methods: Methods) -> bool:
    return any(figures["iqm"].ci for figures in methods.aggregates.values())


def _aggregate_chart(methods: Methods, unit: str) -> Intervals:
    series = [
        _values(_SPOKEN[name], [figures[name] for figures in methods.aggregates.values()])
        for name in _shown(methods)
    ]
    note = "Intervals are 95%, over training runs." if _has_intervals(methods) else ""
    return Intervals("Methods across training runs", methods.order, series, unit, note=note)


def _values(label: str, estimates: Sequence[Estimate]) -> Values:
    rows = [(each.value, *(each.ci or (np.nan, np.nan))) for each in estimates]
    return Values(label, *zip(*rows, strict=True))


def _profiles(methods: Methods, unit: str) -> Lines:
    lines = [
        Line(method, methods.thresholds, 100 * each.shares, *(() if each.band is None else 100 * each.band))
        for method, each in methods.profiles.items()
    ]
    return Lines("Performance profiles", lines, unit, "% of runs that score more")


def _aggregates(methods: Methods) -> Table:
    bounded = _has_intervals(methods)
    columns = ["method", "runs"]
    rows: list[list[Cell]] = [[method, methods.run_count(method)] for method in methods.order]
    for name in _shown(methods):
        columns += [_SPOKEN[name], f"95% interval of the {name.replace('iqm', 'IQM')}"][: 1 + bounded]
        for row, figures in zip(rows, methods.aggregates.values(), strict=True):
            row += _cells(figures[name])[: 1 + bounded]
    note = "Each training run counts once, by the mean return of its last model."
    if methods.scaled:
        note += f" On each of {', '.join(methods.envs)}, the worst run is scaled to 0 and the best to 1."
    return Table("Methods", columns, rows, note)


def _pairs(methods: Methods) -> Table:
    rows = [[pair.a, pair.b, *_cells(pair.improvement), pair.significant] for pair in methods.pairs]
    columns = ["a", "b", "P(a > b)", "95% interval", "significant"]
    note = "The probability that a training run of a scores more than one of b, with ties counting half."
    kept = [index for index in range(len(columns)) if index != 3 or _has_intervals(methods)]
    return Table(
        "Probability of improvement",
        [columns[i] for i in kept],
        [[row[i] for i in kept] for row in rows],
        note,
    )


def _cells(estimate: Estimate) -> list[Cell]:
    return [estimate.value, Interval(*(estimate.ci or (None, None)))]


def _runs(methods: Methods) -> Table:
    rows: list[list[Cell]] = [
        [method, env, model.policy, _seed(model.spec.policy.training_seed), model.mean, float(score)]
        for method in methods.order
        for env, scores in zip(methods.envs, methods.scores[method], strict=True)
        for model, score in zip(methods.runs[method][env], scores, strict=True)
    ]
    columns = ["method", "environment", "policy", "training seed", "mean", "scaled score"]
    width = len(columns) - (not methods.scaled)
    return Table("Training runs", columns[:width], [row[:width] for row in rows])


def _seed(seed: int | None) -> str:
    return "unknown" if seed is None else str(seed)
