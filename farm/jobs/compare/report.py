"""A comparison's result, for people."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from farm.errors import BadInput
from farm.inputs.digests import require_unchanged
from farm.jobs.compare.contest import Contest
from farm.jobs.compare.methods_report import method_sections, methods_answer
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
from farm.report.document import (
    Block,
    Cell,
    Code,
    Document,
    Interval,
    Intervals,
    LazyRows,
    Section,
    Share,
    Table,
    Text,
    Values,
    describe,
)
from farm.report.numbers import count, estimate, interval_decimals, number, percent
from farm.stats.ranking import Pair
from farm.work import FileRef

_NEAREST = 5
_MOST_PLOTTED = 10
_WIDEST_GAPS = 5


@describe.register
def _describe(result: ComparisonResult) -> Document:
    contests, methods = result.contests, result.methods
    alone = len(contests) == 1
    brief = alone and not methods
    rivalries = [contest for contest in contests if contest.leads]
    sections = [
        *(method_sections(methods) if methods else []),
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
        note="Where an interval reaches the dashed line, the two are not significantly different.",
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
            "The pick's mean is on fresh seeds. Each other mean is on the seeds that its policy played in "
            "the race. To compare them, use the column 'behind by', which is on the same seeds."
        )
    elif contest.picked:
        note += "Each is the best checkpoint of its training run on other seeds."
    elif len(results) > 2:
        note += "The best of several means is a little optimistic. --race scores it on fresh seeds."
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
    note = "These scores chose the checkpoints, so those of the picks are optimistic."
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
        return "The interval is a 95% CI. "
    rounds = " in every round of the race" if contest.raced else ""
    return f"Intervals are widened so that those of all pairs hold at once{rounds}, with 95% confidence. "


def _gaps(contest: Contest, run: Path, alone: bool) -> Iterator[Block]:
    """Between the leader and the nearest policy that differs from it at all."""
    for pair in [pair for pair in contest.leads if pair.gap.count and not _is_identical(pair)][:1]:
        labels = contest.label(pair.a), contest.label(pair.b)
        names = contest.name(pair.a), contest.name(pair.b)
        if gaps := contest.widest_gaps(pair, _WIDEST_GAPS):
            rows: list[list[Cell]] = [[str(gap.episode), str(gap.seed), gap.a, gap.b] for gap in gaps]
            yield Table(_named("Where they differ", contest, alone), ["episode", "seed", *labels], rows)
            yield Text("To run the first of these again (--video FILE also saves a video):")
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
        return methods_answer(result.methods)
    if len(result.contests) == 1:
        return _of_contest(result.contests[0])
    winners = sum(contest.winner is not None for contest in result.contests)
    return (
        f"{len(result)} policies ran on {len(result.contests)} environments, each of which is ranked "
        f"separately. There is a winner on {winners or 'none'} of them."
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
            "leaving those out may favour a policy."
        )
    if contest.unscored:
        return (
            f"There is no winner among {field}: {count(contest.unscored, 'episode')} failed, and leaving "
            f"those out may favour a policy. Give them a score with {contest.score.failure_flag}."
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
    figure = estimate(leader.mean, *leader.ci)
    return f"{leader.label} {lead}: {figure} over {episodes}. {_why_no_winner(contest)}"


def _lead(contest: Contest) -> str:
    nearest = contest.leads[0]
    if contest.raced or not nearest.gap.ci:
        return ""
    gap = number(nearest.gap.difference, interval_decimals(*nearest.gap.ci))
    return f", {gap} {'less' if contest.score.minimize else 'more'} than {contest.label(nearest.b)}"


def _why_no_winner(contest: Contest) -> str:
    nearest, others = contest.rivals[0], len(contest.rivals) - 1
    more = f" or {count(others, 'other')}" if others else ""
    text = f"There is no winner: it is not significantly different from {contest.label(nearest.b)}{more}"
    if all(pair.gap.ci for pair in contest.rivals):
        most = max(-pair.gap.ci[0] for pair in contest.rivals if pair.gap.ci)
        text += f", which may be up to {number(float(f'{most:.2g}'))} better" if most > 0 else ""
    if _is_identical(nearest):
        which = "It and the first of those" if others else "They"
        return f"{text}. {which} scored the same on every episode."
    if nearest.episodes_needed is None:
        return f"{text}."
    gap = "the gap to the first of those" if others else "a gap of this size"
    return f"{text}. About {nearest.episodes_needed:,} episodes would make {gap} significant."


def _is_identical(pair: Pair) -> bool:
    return pair.gap.difference == 0 and pair.gap.std == 0
