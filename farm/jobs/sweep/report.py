"""A sweep's report: curves, heat maps, the worst cell, and which policy is best where."""

import itertools
import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from farm.envs.conditions import Draw, describe_conditions, describe_value, has_draws
from farm.jobs.episodes.plan import verified_fact
from farm.jobs.sweep.result import BreakingPoint, CellResult, SweepResult
from farm.report.document import (
    Block,
    Caution,
    Cell,
    Chart,
    Code,
    Document,
    Facts,
    Heatmap,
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
    failures_section,
)
from farm.report.numbers import compact, count, duration, estimate, listed, number, percent

_MOST_ON_TERMINAL = 30
_MOST_CHARTS = 8
_MOST_CURVES = 6
_BANDS = "Bands are 95% confidence intervals."
_PAIRED = "Against the unchanged environment, on the same seeds."


@describe.register
def _describe(result: SweepResult) -> Document:
    table = _table(result)
    is_long = len(table.rows) > _MOST_ON_TERMINAL
    sections = [
        Section("Breaking point", list(_breaking_points(result))),
        Section("Conditions", [*_charts(result), *([] if is_long else [table])]),
        Section("Drawn values", list(_drawn(result))),
        Section("Which is best where", list(_leaders(result))),
        Section("Worst cell", list(_worst(result))),
        Section("Every cell", [table] if is_long else []),
        failures_section(result.failures, "episode"),
        Section("", [Facts(list(_facts(result))), *map(Caution, result.warnings)]),
    ]
    shown = [section for section in sections if section.blocks]
    return Document("Sweep", _answer(result), shown, coloured=result.policies)


def _answer(result: SweepResult) -> str:
    if points := result.breaking_points:
        if len(points) == 1:
            return _describe_point(result, points[0])
        found = sorted((each for each in points if each.verdict == "found"), key=lambda each: each.value)
        if len(found) < len(points):
            return f"{len(found)} of the {len(points)} policies cross {_level(result)} exactly once."
        first, last = (f"{number(each.value)} for {each.policy}" for each in (found[0], found[-1]))
        return f"The policies cross {_level(result)} at {result.job.cells.names[0]} from {first} to {last}."
    worst = result.worst()
    if worst is None:
        return "No episode has finished yet."
    usual = result.unchanged[result.policies.index(worst.policy)]
    if not worst.episodes:
        return f"Every episode of {worst.policy} fails with {worst.title}."
    verb = "scores" if result.job.score.is_return else f"has a mean {result.job.score.key} of"
    scores = f"{worst.policy} {verb} {estimate(worst.mean, *worst.ci)} with {worst.title}"
    against = f"{scores}, against {number(usual.mean)} unchanged"
    if len(result.cells) == 1:
        return f"{against}."
    return f"{against}. That is the worst of {count(len(result.cells), 'cell')}."


def _level(result: SweepResult) -> str:
    return f"a mean {result.job.score.key} of {number(result.job.breaking_point)}"


def _describe_point(result: SweepResult, point: BreakingPoint) -> str:
    ((name, values),) = result.job.cells.axes.items()
    span = f"{name} from {number(values[0])} to {number(values[-1])}"
    level = _level(result)
    if point.verdict == "unfinished":
        return f"The search for {point.policy} is unfinished."
    if point.verdict == "found":
        verb = "falls below" if point.crossings[0]["falls"] else "rises above"
        return f"{point.policy} {verb} {level} at {name} = {estimate(point.value, *point.ci)}."
    if point.verdict == "several":
        places = "; ".join(estimate(each["value"], *each["ci"]) for each in point.crossings)
        return f"{point.policy} has no single breaking point: it crosses {level} several times, at {places}."
    sides = set(point.sides.values())
    if sides in ({1}, {-1}):
        side = "above" if sides == {1} else "below"
        return f"There is no crossing: {point.policy} stays {side} {level} at every value tried of {span}."
    majority = Counter(side for side in point.sides.values() if side).most_common(1)
    unclear = [cell for cell, side in point.sides.items() if not majority or side != majority[0][0]]
    places = listed(number(values[cell - 1]) for cell in unclear)
    return (
        f"No crossing is shown for {point.policy} with {span}, but it cannot be placed on one side of "
        f"{level} at {places}. Widen the range, or add episodes."
    )


def _breaking_points(result: SweepResult) -> Iterator[Block]:
    points = result.breaking_points
    if len(points) > 1:
        rows: list[list[Cell]] = [
            [each.policy, each.verdict, each.value, Interval(*each.ci)] for each in points
        ]
        yield Table("Breaking points", ["policy", "crossing", result.job.cells.names[0], "95% CI"], rows)
        yield from (Text(_describe_point(result, each)) for each in points if each.verdict != "found")
    if points:
        scanned = len(result.job.cells.scanned)
        yield Text(
            f"The search scanned {scanned} values and then narrowed down, so a dip between two of those "
            "could go unseen. --vary NAME=LOW:HIGH:COUNT scans more."
        )


def _table(result: SweepResult) -> Table:
    job = result.job
    names = job.cells.names
    every = [cell for policy in result.policies for cell in _cells_of(result, policy, unchanged=True)]
    metrics = [
        key for key in dict.fromkeys(k for cell in every for k in cell.metrics) if key != job.score.key
    ]
    columns: dict[str, list[Cell]] = {}
    if len(result.policies) > 1:
        columns["policy"] = [cell.policy for cell in every]
    columns["cell"] = [str(cell.cell or "unchanged") for cell in every]
    if job.cells.labels:
        columns["scenario"] = [cell.scenario for cell in every]
    for name in names:
        columns[name] = [describe_value(cell.conditions.get(name, "")) for cell in every]
    if len({cell.episodes for cell in every}) > 1:
        columns["episodes"] = [cell.episodes for cell in every]
    if any(cell.failed for cell in every):
        columns["failed"] = [cell.failed for cell in every]
    header = [*columns, f"mean {job.score.key}", "95% CI", "change", "95% CI", *metrics]
    rows = [
        [
            *(column[row] for column in columns.values()),
            cell.mean,
            Interval(*cell.ci),
            *((cell.change, Interval(*cell.change_ci)) if cell.cell else ("", "")),
            *(cell.metrics.get(key, {}).get("mean") for key in metrics),
        ]
        for row, cell in enumerate(every)
    ]
    note = "A change is against the unchanged environment, on the same seeds."
    return Table("Cells", header, rows, note, most_shown=_MOST_ON_TERMINAL)


def _cells_of(result: SweepResult, policy: str, unchanged: bool = False) -> list[CellResult]:
    cells = [*result.unchanged, *result.cells] if unchanged else result.cells
    return [cell for cell in cells if cell.policy == policy]


def _long_axes(result: SweepResult) -> dict[str, list[Any]]:
    return {name: values for name, values in result.job.cells.axes.items() if len(values) > 1}


def _charts(result: SweepResult) -> Iterator[Chart]:
    axes = _long_axes(result)
    if len(axes) == 1 and _is_numeric(*axes.values()):
        yield from _curves(result, *axes)
    elif len(axes) >= 2:
        yield from itertools.islice(_heat_maps(result, axes), 2 * _MOST_CHARTS)
        yield from itertools.islice(_curve_families(result, axes), _MOST_CHARTS)
    elif len(result.job.cells.conditions) > 2:
        yield from _categories(result)


def _is_numeric(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _is_logarithmic(values: Sequence[float]) -> bool:
    """Whether they are spaced more evenly in their logarithms, as 0.01, 0.1 and 1 are."""
    ordered = np.sort(np.array(values, float))
    if len(ordered) < 3 or not 0 < 20 * ordered[0] <= ordered[-1]:
        return False
    plain, logs = np.diff(ordered), np.diff(np.log(ordered))
    return bool(logs.std() / logs.mean() < plain.std() / plain.mean())


def _figures(cells: Sequence[CellResult], paired: bool) -> np.ndarray:
    """Estimates, low ends and high ends."""
    rows = [(cell.change, *cell.change_ci) if paired else (cell.mean, *cell.ci) for cell in cells]
    return np.array(rows).reshape(-1, 3).T


def _line(label: str, cells: Sequence[CellResult], name: str, paired: bool = False) -> Line:
    ordered = sorted(cells, key=lambda cell: cell.conditions[name])
    return Line(label, [cell.conditions[name] for cell in ordered], *_figures(ordered, paired))


def _curves(result: SweepResult, name: str) -> Iterator[Lines]:
    job = result.job
    score = job.score.key
    log_x = not result.breaking_points and _is_logarithmic(job.cells.axes[name])
    note = _BANDS
    reference = job.breaking_point
    if reference is not None:
        note += " The dashed line is the level that was sought."
    elif len(result.policies) == 1:
        reference = result.unchanged[0].mean
        note += " The dashed line is the unchanged environment."
    means, changes = (
        [_line(policy, _cells_of(result, policy), name, paired) for policy in result.policies]
        for paired in (False, True)
    )
    yield Lines(f"Mean {score} against {name}", means, name, f"mean {score}", note, log_x, reference)
    if len(result.policies) > 1:
        title = f"Change in {score} against {name}"
        yield Lines(title, changes, name, f"change in {score}", f"{_PAIRED} {_BANDS}", log_x, 0.0)


def _categories(result: SweepResult) -> Iterator[Intervals]:
    score = result.job.score.key
    titles = [cell.scenario or cell.title for cell in _cells_of(result, result.policies[0])]
    means, changes = (
        [Values(policy, *_figures(_cells_of(result, policy), paired)) for policy in result.policies]
        for paired in (False, True)
    )
    yield Intervals(f"Mean {score} in each cell", titles, means, f"mean {score}, with its 95% CI")
    label = f"change in {score}, with its 95% CI"
    yield Intervals(f"Change in {score} in each cell", titles, changes, label, 0.0, _PAIRED)


def _heat_maps(result: SweepResult, axes: dict[str, list[Any]]) -> Iterator[Heatmap]:
    """For each two conditions. Any others are averaged over."""
    score = result.job.score.key
    shape = [len(values) for values in axes.values()]
    names = list(axes)
    for (up, across), policy in itertools.product(itertools.combinations(names, 2), result.policies):
        others = tuple(index for index, name in enumerate(names) if name not in (up, across))
        averaged = f" (averaged over {listed(names[index] for index in others)})" if others else ""
        whose = f" of {policy}" if len(result.policies) > 1 else ""
        plane = {name: axes[name] for name in (up, across)}
        for paired in (False,) if others else (False, True):
            figures = _figures(_cells_of(result, policy), paired)[0].reshape(shape).mean(axis=others)
            label = f"change in {score}" if paired else f"mean {score}"
            title = f"{label[0].upper()}{label[1:]}{whose}"
            chart = _heat_map(title, plane, figures, label, *((0.0, _PAIRED) if paired else (None, "")))
            # Under the axis, since a figure that is exported has no note.
            yield replace(chart, x_label=across + averaged)


def _heat_map(
    title: str, axes: dict[str, list[Any]], figures: np.ndarray, label: str, centre: float | None, note: str
) -> Heatmap:
    """The first of the two conditions goes up the side."""
    up, across = axes
    rows, columns = ([_tick(value) for value in values] for values in axes.values())
    values = figures.reshape(len(rows), len(columns))[::-1]
    return Heatmap(
        f"{title}, by {up} and {across}", rows[::-1], columns, values, across, up, label, centre, note
    )


def _tick(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _curve_families(result: SweepResult, axes: dict[str, list[Any]]) -> Iterator[Lines]:
    """A heat map shows no intervals. These do, along the longer of two conditions."""
    across, family = sorted(axes, key=lambda name: (_is_numeric(axes[name]), len(axes[name])), reverse=True)[
        :2
    ]
    if len(axes) > 2 or not _is_numeric(axes[across]):
        return
    places = np.unique(np.linspace(0, len(axes[family]) - 1, _MOST_CURVES).round().astype(int))
    score = result.job.score.key
    for policy in result.policies:
        cells = _cells_of(result, policy)
        lines = [
            _line(
                f"{family}={_tick(value)}",
                [each for each in cells if each.conditions[family] == value],
                across,
            )
            for value in (axes[family][place] for place in places)
        ]
        whose = f" of {policy}" if len(result.policies) > 1 else ""
        title = f"Mean {score}{whose} against {across}"
        yield Lines(title, lines, across, f"mean {score}", _BANDS, _is_logarithmic(axes[across]))


def _drawn(result: SweepResult) -> Iterator[Block]:
    by_cell = defaultdict(list)
    for cell in result.cells:
        if cell.effects:
            by_cell[cell.cell].append(cell)
    cells = list(itertools.chain(*by_cell.values()))
    if not cells:
        if any(has_draws(cell.conditions) for cell in result.cells):
            yield Text("There are too few episodes to show the score along drawn values.")
        return
    if len(cells[0].effects) > 1:
        yield from (Text(_describe_effects(result, cell)) for cell in cells[:_MOST_CHARTS])
    rows: list[list[Cell]] = []
    for cell in cells:
        for effect in cell.effects:
            share = f"{percent(effect.ci[0])} to {percent(effect.ci[1])}"
            ends = effect.scores[0].mean, effect.scores[-1].mean
            rows.append([cell.policy, str(cell.cell), effect.name, Share(effect.share), share, *ends])
    columns = ["policy", "cell", "condition", "explains", "95% CI", "mean when lowest", "when highest"]
    note = "The share of the variance in the change of score that each condition explains alone."
    yield Table("Effects of drawn values", columns, rows, note, most_shown=_MOST_ON_TERMINAL)
    yield from itertools.islice(_drawn_curves(result, list(by_cell.values())), 2 * _MOST_CHARTS)


def _describe_effects(result: SweepResult, cell: CellResult) -> str:
    first, second = cell.effects[:2]
    where = f"For {cell.policy}" + (f" in cell {cell.cell}" if len(result.job.cells.conditions) > 2 else "")
    if first.leads:
        return f"{where}, {first.name} matters most: it explains {percent(first.share)} of the variation."
    if not first.ci[0]:
        return f"{where}, no drawn condition alone has a significant effect."
    return f"{where}, {first.name} matters most, but not significantly more than {second.name}."


def _drawn_curves(result: SweepResult, groups: list[list[CellResult]]) -> Iterator[Lines]:
    score = result.job.score.key
    for cells in groups:
        conditions = cells[0].conditions
        draws = {name: draw for name, value in conditions.items() if (draw := Draw.of(name, value))}
        fixed = describe_conditions({key: value for key, value in conditions.items() if key not in draws})
        for name, draw in draws.items():
            lines = []
            for cell in cells:
                effect = next(each for each in cell.effects if each.name == name)
                figures = [(each.mean, *(each.interval() or (math.nan, math.nan))) for each in effect.scores]
                lines.append(Line(cell.policy, effect.centres, *np.array(figures).T))
            title = f"Mean {score} along {name}" + (f", with {fixed}" if fixed else "")
            note = f"Each point is a group of episodes with values near it. {_BANDS}"
            yield Lines(title, lines, name, f"mean {score}", note, draw.is_log)


def _leaders(result: SweepResult) -> Iterator[Block]:
    leaders = result.leaders
    if not leaders:
        return
    wins = Counter(each.policy for each in leaders if not each.tied)
    claims = [f"{policy} is best in {count(cells, 'cell')}." for policy, cells in wins.most_common()]
    if undecided := len(leaders) - wins.total():
        claims.append(f"In {count(undecided, 'cell')}, no policy is significantly ahead of all the others.")
    yield Text(" ".join(claims))
    yield from _lead_map(result)
    titles = {cell.cell: cell.title for cell in result.cells}
    rows = [[str(each.cell), titles[each.cell], each.policy, listed(each.tied)] for each in leaders]
    note = "Paired on the same seeds."
    if (comparisons := len(titles) * math.comb(len(result.policies), 2)) > 1:
        note += f" The 5% chance of a false claim is shared among all {comparisons:,} comparisons."
    columns = ["cell", "conditions", "best mean", "not significantly different from"]
    yield Table("Best policy in each cell", columns, rows, note, most_shown=_MOST_ON_TERMINAL)


def _lead_map(result: SweepResult) -> Iterator[Heatmap]:
    """For two policies on a grid of two conditions."""
    axes = _long_axes(result)
    if len(axes) != 2 or len(result.policies) != 2:
        return
    first, second = result.policies
    leads = np.subtract(*(_figures(_cells_of(result, policy), False)[0] for policy in result.policies))
    decided = {each.cell for each in result.leaders if not each.tied}
    leads[[cell not in decided for cell in range(1, len(leads) + 1)]] = np.nan
    if decided:
        note = "Blank where they are not significantly different."
        yield _heat_map(f"{first} minus {second}", axes, leads, "difference in the mean", 0.0, note)


def _worst(result: SweepResult) -> Iterator[Block]:
    worst = result.worst()
    if worst is None or result.breaking_points:
        return
    if len(result.policies) > 1:
        each_worst = filter(None, map(result.worst, result.policies))
        rows: list[list[Cell]] = [
            [cell.policy, str(cell.cell), cell.title, cell.mean, Interval(*cell.ci)] for cell in each_worst
        ]
        yield Table("Worst cell of each policy", ["policy", "cell", "conditions", "mean", "95% CI"], rows)
    change = f", a change of {estimate(worst.change, *worst.change_ci)}" if worst.episodes else ""
    picked = " It was picked for being the worst, so by chance it may look worse than it is."
    yield Text(
        f"Cell {worst.cell} of {worst.policy} has {worst.title}{change}.{picked * (len(result.cells) > 1)}"
    )
    episodes: list[list[Cell]] = [
        [str(episode), str(seed), "none" if math.isnan(score) else score]
        for episode, seed, score in worst.worst
    ]
    yield Table("Its worst episodes", ["episode", "seed", result.job.score.key], episodes)
    which = ["--cell", str(worst.cell), *(["--policy", worst.policy] if len(result.policies) > 1 else [])]
    yield Text("To run the worst again, and to save every step of them all:")
    replay = shlex.join(["farm", "replay", str(result.run), str(worst.worst[0][0]), *which])
    record = shlex.join(["farm", "record", str(result.run), *which, "--worst", str(len(worst.worst))])
    yield Code(f"{replay}\n{record} --to worst.npz")


def _facts(result: SweepResult) -> Iterator[tuple[str, str]]:
    episodes = sum(cell.episodes + cell.failed for cell in (*result.unchanged, *result.cells))
    rate = f", {compact(result.steps / result.seconds)} steps a second" if result.seconds else ""
    yield "Work", f"{count(episodes, 'episode')} in {duration(result.seconds)}{rate}"
    yield from verified_fact(result.verified, result.compiled)
    yield "Run", str(result.run)
