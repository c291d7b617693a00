"""A comparison's result, for people."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from farm.errors import BadInput
from farm.inputs.digests import require_unchanged
from farm.jobs.compare.answer import answer, is_identical, of_contest
from farm.jobs.compare.contest import Contest
from farm.jobs.compare.method_sections import method_sections
from farm.jobs.compare.result import ComparisonResult
from farm.jobs.episodes import charts, tables
from farm.jobs.episodes.checkpoints import checkpoint_series
from farm.jobs.episodes.report import closing_section, episode_sections
from farm.report.document import (
    Block,
    Cell,
    Code,
    Document,
    Interval,
    Intervals,
    Section,
    Share,
    Table,
    Text,
    Values,
)
from farm.report.numbers import count, percent
from farm.stats.ranking import Pair
from farm.work import FileRef

_NEAREST = 5
_MOST_PLOTTED = 10
_WIDEST_GAPS = 5


def describe_comparison(result: ComparisonResult) -> Document:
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
        yield charts.learning_curves(f"Checkpoints on {contest.env}", series)
    elif len(scored) > 1:
        which = f"The {_MOST_PLOTTED} best" if scored[_MOST_PLOTTED:] else "Means"
        yield charts.means(f"{which} on {contest.env}", scored[:_MOST_PLOTTED])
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
            yield Code("\n".join(tables.replay_command(run, gaps[0].episode, name) for name in names))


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
