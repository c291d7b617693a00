"""An evolution's report: the front, how it moved through the generations, and what selection did."""

import itertools
import shlex
from collections.abc import Iterator, Sequence

import numpy as np

from farm.jobs.episodes.plan import verified_fact
from farm.jobs.evolve.population import Generation, Member
from farm.jobs.evolve.result import EvolutionResult
from farm.jobs.evolve.search import Objectives, PolicyProblem
from farm.report.document import (
    Block,
    Caution,
    Cell,
    Chart,
    Code,
    Document,
    Facts,
    Failure,
    Interval,
    Line,
    Lines,
    Panels,
    Points,
    Scatter,
    Section,
    Table,
    Text,
    describe,
    failures_section,
)
from farm.report.numbers import count, duration, estimate, number
from farm.stats import pareto

_MOST_ON_TERMINAL = 20
_MOST_PAIRS = 6
_MOST_FRONTS = 25


@describe.register
def _describe(result: EvolutionResult) -> Document:
    whole = [_table("The whole front", result, result.front)] if len(result.front) > _MOST_ON_TERMINAL else []
    sections = [
        Section("Front", list(_front(result))),
        Section("Through the generations", list(_progress(result)), detail=True),
        Section("Selection", list(_selections(result)), detail=True),
        Section("The whole front", whole, detail=True),
        _failures(result),
        Section("", [Facts(list(_facts(result))), *map(Caution, _warnings(result))]),
    ]
    return Document("Evolution", _answer(result), [section for section in sections if section.blocks])


def _answer(result: EvolutionResult) -> str:
    after = f"After {count(result.generation, 'generation')}"
    basis = f" over {count(result.held_out, 'held-out episode')}" if result.held_out else ""
    if not result.front:
        return f"{after}, there is no member with scores."
    if len(result.front) == 1:
        best = result.front[0]
        scores = [
            f"{name} {estimate(mean, *(best.ci.get(name) or (None, None)))}"
            for name, mean in best.scores.items()
        ]
        return f"{after}, the best is member {best.id}, with {', '.join(scores)}{basis}."
    lows, highs = np.fmin.reduce(result.scores), np.fmax.reduce(result.scores)
    names = result.search.objectives.names
    spans = [
        f"{name} from {number(low)} to {number(high)}"
        for name, low, high in zip(names, lows, highs, strict=True)
    ]
    return f"{after}, the front has {len(result.front):,} members, with {', '.join(spans)}{basis}."


def _front(result: EvolutionResult) -> Iterator[Block]:
    front = result.front
    if not front:
        return
    shown = np.linspace(0, len(front) - 1, min(len(front), _MOST_ON_TERMINAL)).round().astype(int)
    notes = []
    if len(shown) < len(front):
        notes.append(f"{len(shown)} of {len(front):,}, evenly spaced. --json and the report have them all.")
    objectives = result.search.objectives
    fronts = pareto.sort_fronts(objectives.costs(result.scores), objectives.epsilon)
    if result.held_out and (behind := np.count_nonzero(fronts)):
        notes.append(
            f"The front was chosen on other episodes. On these, others dominate {behind:,} of its members."
        )
    yield _table("Front", result, [front[place] for place in shown], " ".join(notes))
    yield from _final_front(result)
    if isinstance(result.search.problem, PolicyProblem):
        yield Text("To save a member as an SB3 model:")
        yield Code(shlex.join(["farm", "save", str(result.run), str(front[0].id), "--to", "member.zip"]))


def _table(name: str, result: EvolutionResult, members: Sequence[Member], note: str = "") -> Table:
    columns = ["member"]
    for score in result.search.objectives.names:
        columns += [score, "95% CI"] if result.held_out else [score]
    return Table(name, columns, [[str(member.id), *_cells(member)] for member in members], note)


def _cells(member: Member) -> Iterator[Cell]:
    for name, mean in member.scores.items():
        yield mean
        if member.ci:
            yield Interval(*(member.ci[name] or (None, None)))


def _failures(result: EvolutionResult) -> Section:
    children = count(result.evaluations, "child", "children")
    lead = f"{result.failed:,} of {children} failed and ranked last."
    if result.finished and (again := result.failures.total() - result.failed):
        lead += f" Survivors failed {count(again, 'time')} when scored again."
    failures = [Failure(reason, times) for reason, times in result.failures.items()]
    return failures_section(failures, "evaluation", [Text(lead)] if failures else [])


def _facts(result: EvolutionResult) -> Iterator[tuple[str, str]]:
    if result.front and len(result.reference) > 1:
        yield (
            "Hypervolume",
            f"{number(result.hypervolume)}, up to ({', '.join(map(number, result.reference))})",
        )
    yield "Work", f"{count(result.evaluations, 'evaluation')} in {duration(result.seconds)}"
    yield from verified_fact(result.verified, result.compiled)
    yield "Run", str(result.run)


def _warnings(result: EvolutionResult) -> Iterator[str]:
    yield from result.warnings
    if result.front and result.search.noisy and not result.held_out:
        yield (
            "These scores are from the episodes that selected the members, so they are optimistic. "
            "`farm resume` finishes the run and scores the front on held-out seeds."
        )
    if unscored := [
        str(member.id) for member in result.front if np.isnan(list(member.scores.values())).any()
    ]:
        yield f"These members failed on a held-out seed, and have no scores: {', '.join(unscored)}."


def _final_front(result: EvolutionResult) -> Iterator[Chart]:
    names = result.search.objectives.names
    scores = result.scores
    for across, up in _pairs(result.search.objectives) if len(scores) > 1 else ():
        x_error, y_error = (_half_widths(result, names[column]) for column in (across, up))
        points = Points("front", scores[:, across], scores[:, up], x_error, y_error)
        note = "Bars are 95% CIs on held-out seeds." if result.held_out else ""
        yield Scatter(
            f"The front: {names[up]} against {names[across]}", [points], names[across], names[up], note=note
        )


def _progress(result: EvolutionResult) -> Iterator[Chart]:
    if not result.history:
        return
    objectives = result.search.objectives
    names = objectives.names
    numbers = [each.number for each in result.history]
    fronts = [each.front for each in result.history]
    note = "Scores on each generation's own episodes are optimistic." if result.search.noisy else ""
    # Fronts move fast at first, so early ones are drawn more densely.
    drawn = np.unique(np.geomspace(1, len(fronts), _MOST_FRONTS).round().astype(int)) - 1
    scores = np.vstack([fronts[place] for place in drawn])
    born = np.concatenate([np.full(len(fronts[place]), numbers[place]) for place in drawn])
    for across, up in _pairs(objectives):
        points = Points("front", scores[:, across], scores[:, up], colour=born)
        name = f"The front by generation: {names[up]} against {names[across]}"
        yield Scatter(name, [points], names[across], names[up], "generation", note=note)
    if len(objectives.goals) > 1:
        volumes = Line("hypervolume", numbers, [each.hypervolume for each in result.history])
        yield Lines("Hypervolume", [volumes], "generation", "hypervolume", note)
    for goal in dict.fromkeys(itertools.chain(*objectives.goals)):
        best = [goal.sign * objectives.costs_of([goal], front).min(initial=np.inf) for front in fronts]
        name = f"{'Highest' if goal.sign < 0 else 'Lowest'} {goal.score} on the front"
        yield Lines(name, [Line(goal.score, numbers, best)], "generation", goal.score, note)


def _selections(result: EvolutionResult) -> Iterator[Chart]:
    """Of an early generation, a middle one and the last."""
    bred = result.history[1:]
    for place in sorted({0, len(bred) // 2, len(bred) - 1}) if bred else ():
        yield _selection(bred[place], result.search.objectives)


def _selection(generation: Generation, objectives: Objectives) -> Panels:
    names = objectives.names
    pairs = _pairs(objectives)
    x, x_label = generation.fronts.astype(float), "front"
    y, y_label = generation.scores[:, 0], names[0]
    if pairs:
        (x, x_label), (y, y_label) = ((generation.scores[:, column], names[column]) for column in pairs[0])
    last = generation.fronts == generation.fronts[generation.survived].max()
    groups = {
        "parents": ~generation.is_child,
        "children": generation.is_child,
        "thinned front": last & (last & ~generation.survived).any(),
        "survivors": generation.survived,
    }
    panels = [
        Scatter(
            f"{name} ({group.sum():,})",
            [Points("", x[~group], y[~group], faint=True), Points("", x[group], y[group])],
            x_label,
        )
        for name, group in groups.items()
    ]
    note = f"{y_label} against {x_label}. The other candidates are grey."
    return Panels(f"Selection in generation {generation.number:,}", panels, note)


def _pairs(objectives: Objectives) -> list[tuple[int, int]]:
    """Columns to plot. Those that the front spreads along come first, which are each objective's last."""
    names = objectives.names
    order = dict.fromkeys([*(objective[-1].score for objective in objectives.goals), *names])
    return list(itertools.combinations(map(names.index, order), 2))[:_MOST_PAIRS]


def _half_widths(result: EvolutionResult, name: str) -> list[float] | None:
    intervals = [member.ci.get(name) for member in result.front]
    return [(ends[1] - ends[0]) / 2 if ends else np.nan for ends in intervals] if result.held_out else None
