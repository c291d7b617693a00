"""A comparison's result, for people."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from farm.errors import BadInput
from farm.inputs.digests import require_unchanged
from farm.inputs.experiments import grouped
from farm.jobs.compare.contest import Contest
from farm.jobs.compare.methods import Methods
from farm.jobs.compare.result import ComparisonResult
from farm.jobs.episodes.checkpoints import checkpoint_series
from farm.jobs.episodes.report import (
    checkpoints_chart,
    closing_section,
    coloured,
    episode_sections,
    means_chart,
    metric_columns,
    replay_command,
    score_columns,
    scoring,
    table_of,
)
from farm.jobs.episodes.result import PolicyResult
from farm.report.document import (
    Block,
    Cell,
    Code,
    Document,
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
)
from farm.report.numbers import count, estimate, interval_decimals, listed, number, percent
from farm.stats.across_runs import Estimate, too_few_runs
from farm.stats.ranking import Pair
from farm.work import FileRef

_NEAREST = 5
_MOST_PLOTTED = 10
_WIDEST_GAPS = 5
_SPOKEN = {"iqm": "interquartile mean", "mean": "mean", "median": "median"}


@describe.register
def _describe(result: ComparisonResult) -> Document:
    contests, methods = result.contests, result.methods
    alone = len(contests) == 1
    brief = alone and not methods
    rivalries = [contest for contest in contests if contest.leads]
    sections = [
        *(_method_sections(methods) if methods else []),
        Section("Ranking", [block for c in contests for block in _ranking(c, alone, introduced=not brief)]),
        Section("Checkpoints", [_candidates(c, alone) for c in contests if c.candidates], detail=True),
        Section("Nearest rivals", [_nearest(contest, alone) for contest in rivalries], detail=not brief),
        Section("Where they differ", [b for c in rivalries for b in _gaps(c, result.run, alone)], not brief),
        Section("All pairs", [_pairs(c, alone) for c in rivalries if len(c.order) > 2], detail=True),
        *episode_sections(result),
        closing_section(result, list(_facts(result))),
    ]
    names = sorted(methods.order) if methods else coloured([r for c in contests for r in c.shared])
    return Document("Comparison", _answer(result), [s for s in sections if s.blocks], names)


def _named(name: str, contest: Contest, alone: bool) -> str:
    return name if alone else f"{name} on {contest.env}"


def _ranking(contest: Contest, alone: bool, introduced: bool) -> Iterator[Block]:
    if introduced:
        yield Text(_of_contest(contest))
    scored = [result for result in contest.results if result.summary.count]
    if series := checkpoint_series(contest.candidates or scored):
        yield checkpoints_chart(f"Checkpoints on {contest.env}", series)
    elif len(scored) > 1:
        which = f"The {_MOST_PLOTTED} best" if scored[_MOST_PLOTTED:] else "Means"
        yield means_chart(f"{which} on {contest.env}", scored[:_MOST_PLOTTED])
    if leads := [pair for pair in contest.leads[:_MOST_PLOTTED] if pair.gap.ci]:
        yield _lead_chart(contest, leads, alone)
    yield _standings(contest, alone)
    if not (introduced or series or contest.picked) and sum(bool(r.spec.policy.source) for r in scored) > 1:
        yield Text("This ranks these models. To rank the methods that made them, give several runs of each.")


def _lead_chart(contest: Contest, leads: Sequence[Pair], alone: bool) -> Intervals:
    values = Values("", *np.array([(pair.gap.difference, *(pair.gap.ci or ())) for pair in leads]).T)
    return Intervals(
        _named(f"The lead of {contest.leader.label}", contest, alone),
        [contest.label(pair.b) for pair in leads],
        [values],
        f"lead in {contest.score.key}, on the same seeds",
        reference=0,
        note="An interval that reaches the dashed line does not tell the two apart.",
    )


def _standings(contest: Contest, alone: bool) -> Table:
    results = contest.results
    columns: dict[str, Sequence[Cell]] = {"policy": [result.label for result in results]}
    modes = [result.spec.mode for result in results]
    episodes = [result.episodes for result in results]
    same = []
    if len(set(episodes)) > 1:
        columns["episodes"] = episodes
    else:
        same.append(f"{count(episodes[0], 'fresh episode' if contest.picked else 'episode')} each")
    if len(set(modes)) > 1:
        columns["actions"] = modes
    else:
        same.append(f"{modes[0]} actions")
    if any(result.failed for result in results):
        columns["failed"] = [result.failed for result in results]
    if contest.picked:
        columns["training steps"] = [result.training_steps for result in results]
    columns |= score_columns(results)
    if contest.raced:
        columns["behind by"] = ["", *(pair.gap.difference for pair in contest.leads)]
    columns |= metric_columns(results)
    if contest.pick:
        columns["verdict"] = _verdicts(contest)
    note = f"With {' and '.join(same)}. " if same else ""
    if contest.fresh:
        note += (
            "The pick's mean is on fresh seeds, and each other's on those that it raced, so go by how far "
            "behind the pick it was on those."
        )
    elif contest.picked:
        note += "Each is the best checkpoint of its training run on other seeds."
    elif len(results) > 2:
        note += "The best of several means flatters its policy a little. --race scores it afresh."
    return table_of(_named("Ranking", contest, alone), columns, note.strip())


def _candidates(contest: Contest, alone: bool) -> Table:
    results = contest.candidates
    picks = {result.policy for result in contest.shared}
    columns: dict[str, Sequence[Cell]] = {
        "policy": [result.label for result in results],
        "training steps": [result.training_steps for result in results],
        **score_columns(results),
        "picked": [result.policy in picks for result in results],
    }
    note = "On the episodes that chose, which flatter the picks."
    return table_of(_named("Checkpoints", contest, alone), columns, note)


def _verdicts(contest: Contest) -> list[str]:
    rivals = {
        pair.b: f"same {'returns' if contest.score.is_return else 'scores'}"
        if _is_identical(pair)
        else "may be best"
        for pair in contest.rivals
    }
    return ["winner" if contest.winner else "pick", *(rivals.get(p, "behind") for p in contest.order[1:])]


def _nearest(contest: Contest, alone: bool) -> Table:
    leads = contest.leads[:_NEAREST]
    columns = ["against", "lead", "interval", "wins", "episodes needed"]
    rows: list[list[Cell]] = [[contest.label(pair.b), *_figures(pair)] for pair in leads]
    needed = any(pair.episodes_needed for pair in leads)
    note = (
        f"Leads are those of {contest.leader.label} on the same seeds. {_correction(contest)}Wins is the "
        "probability of improvement, with ties counting half."
    )
    width = len(columns) - (not needed)
    return Table(
        _named("Nearest rivals", contest, alone), columns[:width], [row[:width] for row in rows], note
    )


def _pairs(contest: Contest, alone: bool) -> Table:
    def rows() -> Iterator[list[Cell]]:
        for pair in contest.pairs():
            yield [
                contest.label(pair.a),
                contest.label(pair.b),
                pair.gap.significant,
                pair.gap.count,
                *_figures(pair),
            ]

    lead = "b - a" if contest.score.minimize else "a - b"
    columns = ["a", "b", "significant", "episodes", lead, "interval", "a wins", "episodes needed"]
    every = LazyRows(math.comb(len(contest.order), 2), rows)
    return Table(_named("All pairs", contest, alone), columns, every, _correction(contest).strip())


def _figures(pair: Pair) -> list[Cell]:
    ci = Interval(*(pair.gap.ci or (None, None)))
    return [pair.gap.difference, ci, Share(pair.improvement), pair.episodes_needed or ""]


def _correction(contest: Contest) -> str:
    if contest.level <= 0.95:
        return "The interval is 95%. "
    looks = " at every look of the race" if contest.raced else ""
    return f"Intervals are widened so that those of all pairs hold at once{looks}, with 95% confidence. "


def _gaps(contest: Contest, run: Path, alone: bool) -> Iterator[Block]:
    """Between the leader and the nearest policy that differs from it at all."""
    for pair in [pair for pair in contest.leads if pair.gap.count and not _is_identical(pair)][:1]:
        labels = contest.label(pair.a), contest.label(pair.b)
        names = contest.name(pair.a), contest.name(pair.b)
        if gaps := contest.widest_gaps(pair, _WIDEST_GAPS):
            rows: list[list[Cell]] = [[str(gap.episode), str(gap.seed), gap.a, gap.b] for gap in gaps]
            yield Table(_named("Where they differ", contest, alone), ["episode", "seed", *labels], rows)
            yield Text("To run the first of these again (--video FILE also films it):")
            yield Code("\n".join(replay_command(run, gaps[0].episode, name) for name in names))


def _whereabouts(file: FileRef) -> str:
    """A later training run may have saved over it."""
    try:
        require_unchanged([file])
    except BadInput:
        return f"once at {file.path}, which has since changed"
    return file.path


def _facts(result: ComparisonResult) -> Iterator[tuple[str, str]]:
    if result.pick:
        policy = result.contests[0].leader.spec.policy
        files = {"Pick": policy.source, "Its statistics": policy.statistics}
        yield from ((name, _whereabouts(file)) for name, file in files.items() if file)
    if full := sum(len(contest.order) * contest.raced.most for contest in result.contests if contest.raced):
        share = percent(result.episodes_run / full)
        yield "Race", f"{count(result.episodes_run, 'episode')}, {share} of a full comparison"


def _answer(result: ComparisonResult) -> str:
    if result.methods:
        return _of_methods(result.methods)
    if len(result.contests) == 1:
        return _of_contest(result.contests[0])
    winners = sum(contest.winner is not None for contest in result.contests)
    return (
        f"{len(result)} policies ran on {len(result.contests)} environments, each of which is ranked apart. "
        f"There is a winner on {winners or 'none'} of them."
    )


def _of_contest(contest: Contest) -> str:
    leader = contest.leader
    field = f"{count(len(contest.order), 'policy', 'policies')} on {contest.env}"
    if not (contest.leads or contest.candidates):
        return f"{leader.label} is the only policy on {contest.env}."
    if not contest.finished:
        return f"The comparison of {field} is not finished, so there is no winner yet."
    if lacking := sum(result.lacking for result in contest.results):
        return (
            f"There is no winner among {field}: {count(lacking, 'episode')} gave no {contest.score.key}, and "
            "leaving those out may flatter a policy."
        )
    if contest.unscored:
        return (
            f"There is no winner among {field}: {count(contest.unscored, 'episode')} failed, and leaving "
            f"those out may flatter a policy. Give them a score with {contest.score.failure_flag}."
        )
    episodes = count(leader.summary.count, "fresh episode" if contest.raced or contest.picked else "episode")
    if not contest.leads:
        field = f"{count(len(contest.candidates), 'checkpoint')} on {contest.env}"
        return f"{leader.label} is the pick of {field}. It {scoring(leader)} over {episodes}."
    if contest.winner:
        return f"{leader.label} is the best of {field}. It {scoring(leader)} over {episodes}{_lead(contest)}."
    mean = "mean" if contest.score.is_return else contest.score.mean_name
    if contest.raced or not contest.leads[0].gap.difference:
        lead = f"is the pick of {field}" + ("" if contest.score.is_return else f", by {mean}")
    else:
        lead = f"has the {contest.score.best} {mean} of {field}"
    return f"{leader.label} {lead}: {estimate(leader.mean, *leader.ci)} over {episodes}. {_doubt(contest)}"


def _lead(contest: Contest) -> str:
    nearest = contest.leads[0]
    if contest.raced or not nearest.gap.ci:
        return ""
    gap = number(nearest.gap.difference, interval_decimals(*nearest.gap.ci))
    return f", {gap} {'less' if contest.score.minimize else 'more'} than {contest.label(nearest.b)}"


def _doubt(contest: Contest) -> str:
    nearest, others = contest.rivals[0], len(contest.rivals) - 1
    more = f" or {count(others, 'other')}" if others else ""
    doubt = f"There is no winner: it is not significantly different from {contest.label(nearest.b)}{more}"
    if all(pair.gap.ci for pair in contest.rivals):
        most = max(-pair.gap.ci[0] for pair in contest.rivals if pair.gap.ci)
        doubt += f", which may be up to {number(float(f'{most:.2g}'))} better" if most > 0 else ""
    if _is_identical(nearest):
        which = "It and the first of those" if others else "They"
        return f"{doubt}. {which} scored the same on every episode."
    if nearest.episodes_needed is None:
        return f"{doubt}."
    which = "it from the first of those" if others else "them apart"
    return f"{doubt}. About {nearest.episodes_needed:,} episodes would tell {which}."


def _is_identical(pair: Pair) -> bool:
    return pair.gap.difference == 0 and pair.gap.std == 0


def _of_methods(methods: Methods) -> str:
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
        f"{best} has the {extreme} {statistic} of {field}: {figure}. {verdict}: to tell takes more training "
        "seeds, not more episodes."
    )


def _method_sections(methods: Methods) -> list[Section]:
    unit = "scaled score" if methods.scaled else methods.score.mean_name
    blocks: list[Block] = [
        *_curves(methods),
        _aggregate_chart(methods, unit),
        _profiles(methods, unit),
        _aggregates(methods),
        *([_method_pairs(methods)] if methods.pairs else []),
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
    note = f"Each training run counts once, by the {methods.score.mean_name} of {which}."
    if "iqm" in shown:
        note += " IQM is the interquartile mean."
    if methods.scaled:
        note += f" On each of {', '.join(methods.envs)}, the worst run is scaled to 0 and the best to 1."
    rate = not methods.scaled and methods.is_rate(methods.envs[0])
    return replace(table_of("Methods", columns, note), decimals=3 if rate else None)


def _method_pairs(methods: Methods) -> Table:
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
