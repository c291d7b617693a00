"""Methods across training runs, for people."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from farm.inputs.experiments import grouped
from farm.jobs.compare.methods import Methods
from farm.jobs.episodes.report import table_of
from farm.jobs.episodes.result import PolicyResult
from farm.report.document import (
    Block,
    Cell,
    Interval,
    Intervals,
    Line,
    Lines,
    Section,
    Table,
    Values,
)
from farm.report.numbers import count, estimate, listed
from farm.stats.across_runs import Estimate, too_few_runs

_SPOKEN = {"iqm": "interquartile mean", "mean": "mean", "median": "median"}
_BOOTSTRAP = "CIs are from a stratified percentile bootstrap of the training runs."
_STUDENT = "CIs are Student's t across training runs, widened for the episodes that they share."


def methods_answer(methods: Methods) -> str:
    best = methods.order[0]
    where = count(len(methods.envs), "environment") if methods.scaled else methods.envs[0]
    field = f"{len(methods.order)} methods on {where}"
    iqm = methods.aggregates[best]["iqm"]
    figure = estimate(iqm.value, *(iqm.ci or (None, None)))
    figure += " in scaled scores" if methods.scaled else ""
    figure += f" over {count(methods.run_count(best), 'training run')}"
    if _shown(methods) == ["mean"]:
        statistic = methods.score.mean_name
    else:
        statistic = _SPOKEN["iqm"] + ("" if methods.score.is_return else f" {methods.score.key}")
    article = "an" if statistic.startswith("i") else "a"
    if len(methods.order) == 1:
        return f"On {where}, {best} has {article} {statistic} of {figure}."
    if methods.winner:
        return f"{best} is the best of {field}, with {article} {statistic} of {figure}."
    extreme = "highest" if methods.scaled else methods.score.best
    rivals = listed(methods.rivals)
    if methods.can_be_significant:
        verdict = f"It is not significantly different from {rivals}"
    else:
        verdict = f"With so few runs, no lead over {rivals} could be significant"
    return (
        f"{best} has the {extreme} {statistic} of {field}: {figure}. {verdict}: a decision needs more "
        "training seeds, not more episodes."
    )


def method_sections(methods: Methods) -> list[Section]:
    unit = "scaled score" if methods.scaled else methods.score.mean_name
    blocks: list[Block] = [
        *_curves(methods),
        _aggregate_chart(methods, unit),
        _profiles(methods, unit),
        _aggregates(methods),
        *([_by_environment(methods)] if methods.scaled else []),
        *([_pairs(methods)] if methods.pairs else []),
    ]
    return [Section("Methods", blocks), Section("Training runs", [_runs(methods)], detail=True)]


def _curves(methods: Methods) -> Iterator[Lines]:
    note = "Lines are means across training runs, and bands one standard deviation to either side."
    if methods.picked:
        note += " They are of the episodes that chose the checkpoints."
    for env, curves in grouped(methods.curves, lambda curve: curve.env).items():
        lines = []
        for curve in curves:
            band = np.array([curve.mean - curve.std, curve.mean + curve.std])
            lines.append(
                Line(
                    curve.method,
                    curve.steps,
                    curve.mean,
                    *(band.clip(0, 1) if methods.is_rate(env) else band),
                )
            )
        name = f"Learning curves on {env}" if methods.scaled else "Learning curves"
        yield Lines(name, lines, "training steps", methods.score.mean_name, note)


def _shown(methods: Methods) -> list[str]:
    """Those that can differ. The median is of the environments' means, and three runs have no quarter."""
    if max(map(methods.run_count, methods.order)) < 4 and not methods.scaled:
        return ["mean"]
    return list(_SPOKEN)[: 3 if len(methods.envs) > 2 else 2]


def _has_intervals(methods: Methods) -> bool:
    return any(figures["iqm"].ci for figures in methods.aggregates.values())


def _aggregate_chart(methods: Methods, unit: str) -> Intervals:
    series = [
        _values(_SPOKEN[name], [figures[name] for figures in methods.aggregates.values()])
        for name in _shown(methods)
    ]
    note = "Bars are 95% CIs, over training runs." if _has_intervals(methods) else ""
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
    columns: dict[str, Sequence[Cell]] = {
        "method": methods.order,
        "runs": [methods.run_count(method) for method in methods.order],
    }
    shown = _shown(methods)
    for name in shown:
        estimates = [figures[name] for figures in methods.aggregates.values()]
        short = name.replace("iqm", "IQM")
        heading = short if methods.scaled or len(shown) > 1 else methods.score.mean_name
        columns[heading] = [each.value for each in estimates]
        if _has_intervals(methods):
            heading = "95% CI" if len(shown) == 1 else f"{short} 95% CI"
            columns[heading] = [Interval(*(each.ci or (None, None))) for each in estimates]
    models = [model for cells in methods.runs.values() for each in cells.values() for model in each]
    chosen = [bool(model.origin and model.origin.chosen) for model in models]
    if methods.picked:
        which = "its best checkpoint, on seeds that took no part in choosing it"
    elif all(chosen):
        which = "the model that it saved as its best"
    else:
        which = "its last model, or its best where it has no other" if any(chosen) else "its last model"
    once = "once on each environment" if methods.scaled else "once"
    note = f"Each training run counts {once}, by the {methods.score.mean_name} of {which}."
    if "iqm" in shown:
        note += " IQM is the interquartile mean."
    if methods.scaled:
        note += f" On each of {', '.join(methods.envs)}, the worst run is scaled to 0 and the best to 1."
    if _has_intervals(methods):
        note += " " + (_BOOTSTRAP if methods.bootstrapped else _STUDENT)
    rate = not methods.scaled and methods.is_rate(methods.envs[0])
    return replace(table_of("Methods", columns, note), decimals=3 if rate else None)


def _by_environment(methods: Methods) -> Table:
    columns = ["environment"]
    rows: list[list[Cell]] = [[env] for env in methods.envs]
    for method, estimates in methods.by_environment.items():
        width = 2 if any(each.ci for each in estimates.values()) else 1
        columns += [method, f"{method} 95% CI"][:width]
        for row, each in zip(rows, estimates.values(), strict=True):
            row += _cells(each)[:width]
    note = f"The {methods.score.mean_name} on each environment, averaged over a method's training runs."
    return Table("Methods by environment", columns, rows, f"{note} {_STUDENT}")


def _pairs(methods: Methods) -> Table:
    rows = [[pair.a, pair.b, *_cells(pair.improvement), pair.significant] for pair in methods.pairs]
    columns = ["a", "b", "P(a beats b)" if methods.score.minimize else "P(a > b)", "95% CI", "significant"]
    note = "The probability that a training run of a does better than one of b, with ties counting half."
    few = any(map(too_few_runs, methods.scores.values()))
    bounded = _has_intervals(methods) and (methods.bootstrapped or not few)
    kept = [index for index in range(len(columns)) if index != 3 or bounded]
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
        [method, env, model.label, _seed(model), model.training_steps, model.mean, float(score)]
        for method in methods.order
        for env, scores in zip(methods.envs, methods.scores[method], strict=True)
        for model, score in zip(methods.runs[method][env], scores, strict=True)
    ]
    columns = ["method", "environment", "policy", "training seed", "training steps", "mean", "scaled score"]
    width = len(columns) - (not methods.scaled)
    return Table("Training runs", columns[:width], [row[:width] for row in rows])


def _seed(model: PolicyResult) -> str:
    seed = model.origin and model.origin.seed
    return "unknown" if seed is None else str(seed)
