"""A comparison's result, for people."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from farm.errors import BadInput
from farm.inputs.digests import require_unchanged
from farm.jobs.compare.contest import Contest
from farm.jobs.compare.methods import Methods
from farm.jobs.compare.result import ComparisonResult
from farm.jobs.episodes.checkpoints import checkpoint_series
from farm.jobs.episodes.report import (
    checkpoints_chart,
    closing_section,
    episode_sections,
    means_chart,
    replay_command,
)
from farm.report.document import (
    Block,
    Cell,
    Code,
    Document,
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
from farm.report.numbers import count, estimate, interval_decimals, listed, number, percent
from farm.stats.across_runs import Estimate
from farm.stats.ranking import Pair
from farm.work import FileRef

_NEAREST = 5
_MOST_PLOTTED = 10
_WIDEST_GAPS = 5
_SPOKEN = {"iqm": "interquartile mean", "mean": "mean", "median": "median"}


@describe.register
def _describe(result: ComparisonResult) -> Document:
    contests, alone = result.contests, len(result.contests) == 1
    brief = alone and not result.methods
    rivalries = [contest for contest in contests if contest.leads]
    sections = [
        *(method_sections(result.methods) if result.methods else []),
        Section("Ranking", [block for c in contests for block in _ranking(c, alone, introduced=not brief)]),
        Section("Nearest rivals", [_nearest(contest, alone) for contest in rivalries], detail=not brief),
        Section("Where they differ", [b for c in rivalries for b in _gaps(c, result.run, alone)], not brief),
        Section("All pairs", [_pairs(c, alone) for c in rivalries if len(c.order) > 2], detail=True),
        *episode_sections(result.results, result.run),
        closing_section(result, list(_facts(result))),
    ]
    return Document("Comparison", answer(result), [section for section in sections if section.blocks])


def _named(name: str, contest: Contest, alone: bool) -> str:
    return name if alone else f"{name} on {contest.env}"


def _ranking(contest: Contest, alone: bool, introduced: bool) -> Iterator[Block]:
    if introduced:
        yield Text(of_contest(contest))
    scored = [result for result in contest.results if result.summary.count]
    if series := checkpoint_series(scored):
        yield checkpoints_chart(f"Checkpoints on {contest.env}", series)
    elif len(scored) > 1:
        which = f"The {_MOST_PLOTTED} best" if scored[_MOST_PLOTTED:] else "Means"
        yield means_chart(f"{which} on {contest.env}", scored[:_MOST_PLOTTED])
    if leads := [pair for pair in contest.leads[:_MOST_PLOTTED] if pair.gap.ci]:
        yield _lead_chart(contest, leads, alone)
    yield _standings(contest, alone)
    if not (introduced or series) and sum(bool(r.spec.policy.source) for r in scored) > 1:
        yield Text("This ranks these models. To rank the methods that made them, give several runs of each.")


def _lead_chart(contest: Contest, leads: Sequence[Pair], alone: bool) -> Intervals:
    values = Values("", *np.array([(pair.gap.difference, *(pair.gap.ci or ())) for pair in leads]).T)
    return Intervals(
        _named(f"The lead of {contest.leader.policy}", contest, alone),
        [contest.name(pair.b) for pair in leads],
        [values],
        "difference in return, on the same seeds",
        reference=0,
        note="An interval that reaches the dashed line does not tell the two apart.",
    )


def _standings(contest: Contest, alone: bool) -> Table:
    results = contest.results
    columns: dict[str, Sequence[Cell]] = {"policy": [result.policy for result in results]}
    modes = [result.spec.mode for result in results]
    episodes = [result.episodes for result in results]
    columns |= {
        name: cells for name, cells in (("actions", modes), ("episodes", episodes)) if len(set(cells)) > 1
    }
    columns |= {"failed": [r.failed for r in results]} if any(r.failed for r in results) else {}
    columns["mean"] = [result.mean for result in results]
    columns["95% interval"] = [Interval(*result.ci) for result in results]
    if contest.raced:
        columns["behind by"] = ["", *(pair.gap.difference for pair in contest.leads)]
    columns |= {"verdict": _verdicts(contest)} if contest.pick else {}
    same = [f"{count(episodes[0], 'episode')} each"] * ("episodes" not in columns)
    same += [f"{modes[0]} actions"] * ("actions" not in columns)
    note = f"With {' and '.join(same)}. " if same else ""
    if contest.fresh:
        note += (
            "The pick's mean is on fresh seeds, and each other's on those that it raced, so go by how far "
            "behind the pick it was on those."
        )
    elif len(results) > 2:
        note += "The highest of several means flatters its policy a little. --race scores it afresh."
    rows = list(zip(*columns.values(), strict=True))
    return Table(_named("Ranking", contest, alone), list(columns), rows, note.strip())


def _verdicts(contest: Contest) -> list[str]:
    rivals = {pair.b: "same returns" if is_identical(pair) else "may be best" for pair in contest.rivals}
    return ["winner" if contest.winner else "pick", *(rivals.get(p, "behind") for p in contest.order[1:])]


def _nearest(contest: Contest, alone: bool) -> Table:
    leads = contest.leads[:_NEAREST]
    columns = ["against", "lead", "interval", "wins", "episodes needed"]
    rows: list[list[Cell]] = [[contest.name(pair.b), *_figures(pair)] for pair in leads]
    needed = any(pair.episodes_needed for pair in leads)
    note = (
        f"Leads are those of {contest.leader.policy} on the same seeds. {_correction(contest)}Wins is the "
        "probability of improvement, with ties counting half."
    )
    width = len(columns) - (not needed)
    return Table(
        _named("Nearest rivals", contest, alone), columns[:width], [row[:width] for row in rows], note
    )


def _pairs(contest: Contest, alone: bool) -> Table:
    columns = ["a", "b", "significant", "episodes", "a - b", "interval", "a wins", "episodes needed"]
    rows: list[list[Cell]] = [
        [contest.name(pair.a), contest.name(pair.b), pair.gap.significant, pair.gap.count, *_figures(pair)]
        for pair in contest.pairs
    ]
    return Table(_named("All pairs", contest, alone), columns, rows, _correction(contest).strip())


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
    for pair in [pair for pair in contest.leads if pair.gap.count and not is_identical(pair)][:1]:
        names = contest.name(pair.a), contest.name(pair.b)
        if gaps := contest.widest_gaps(pair, _WIDEST_GAPS):
            rows: list[list[Cell]] = [[str(gap.episode), str(gap.seed), gap.a, gap.b] for gap in gaps]
            yield Table(_named("Where they differ", contest, alone), ["episode", "seed", *names], rows)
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


def answer(result: ComparisonResult) -> str:
    if result.methods:
        return _of_methods(result.methods)
    if len(result.contests) == 1:
        return of_contest(result.contests[0])
    winners = sum(contest.winner is not None for contest in result.contests)
    return (
        f"{len(result)} policies ran on {len(result.contests)} environments, each of which is ranked apart. "
        f"There is a winner on {winners or 'none'} of them."
    )


def of_contest(contest: Contest) -> str:
    leader, field = contest.leader, f"{len(contest.order)} policies on {contest.env}"
    if not contest.leads:
        return f"{leader.policy} is the only policy on {contest.env}."
    if not contest.finished:
        return f"The comparison of {field} is not finished, so there is no winner yet."
    if contest.unscored:
        return (
            f"There is no winner among {field}: {count(contest.unscored, 'episode')} failed, and leaving "
            "those out may flatter a policy. Give them a score with --failed-return."
        )
    episodes = count(leader.summary.count, "fresh episode" if contest.raced else "episode")
    score = f"{estimate(leader.mean, *leader.ci)} over {episodes}"
    if contest.winner:
        return f"{leader.policy} is the best of {field}. It scores {score}{_lead(contest)}."
    lead = (
        "has the highest mean of"
        if not contest.raced and contest.leads[0].gap.difference
        else "is the pick of"
    )
    return f"{leader.policy} {lead} {field}: {score}. {_doubt(contest)}"


def _lead(contest: Contest) -> str:
    nearest = contest.leads[0]
    if contest.raced or not nearest.gap.ci:
        return ""
    gap = number(nearest.gap.difference, interval_decimals(*nearest.gap.ci))
    return f", {gap} more than {contest.name(nearest.b)}"


def _doubt(contest: Contest) -> str:
    nearest, others = contest.rivals[0], len(contest.rivals) - 1
    more = f" or {count(others, 'other')}" if others else ""
    doubt = f"There is no winner: it cannot be told from {contest.name(nearest.b)}{more}"
    if all(pair.gap.ci for pair in contest.rivals):
        most = max(-pair.gap.ci[0] for pair in contest.rivals if pair.gap.ci)
        doubt += f", which may be up to {number(float(f'{most:.2g}'))} better" if most > 0 else ""
    if is_identical(nearest):
        which = "It and the first of those" if others else "They"
        return f"{doubt}. {which} scored the same on every episode."
    if nearest.episodes_needed is None:
        return f"{doubt}."
    which = "it from the first of those" if others else "them apart"
    return f"{doubt}. About {nearest.episodes_needed:,} episodes would tell {which}."


def is_identical(pair: Pair) -> bool:
    return pair.gap.difference == 0 and pair.gap.std == 0


def _of_methods(methods: Methods) -> str:
    best = methods.order[0]
    where = count(len(methods.envs), "environment") if methods.scaled else methods.envs[0]
    field = f"{len(methods.order)} methods on {where}"
    iqm = methods.aggregates[best]["iqm"]
    score = estimate(iqm.value, *(iqm.ci or (None, None)))
    score += " in scaled scores" if methods.scaled else ""
    score += f" over {count(methods.run_count(best), 'training run')}"
    if methods.winner:
        return f"{best} is the best of {field}, with an interquartile mean of {score}."
    return (
        f"{best} has the highest interquartile mean of {field}: {score}. These runs cannot tell it from "
        f"{listed(methods.rivals)}: that takes more training seeds, not more episodes."
    )


def method_sections(methods: Methods) -> list[Section]:
    unit = "scaled score" if methods.scaled else "mean return"
    blocks: list[Block] = [
        _aggregate_chart(methods, unit),
        _profiles(methods, unit),
        _aggregates(methods),
        _method_pairs(methods),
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


def _method_pairs(methods: Methods) -> Table:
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
