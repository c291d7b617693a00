"""A best-response run in words, tables and charts."""

import shlex
from collections import defaultdict
from collections.abc import Iterator

from farm.games.training import smoothed
from farm.jobs.best_response.result import BestResponseResult, CaseResult, still_rising
from farm.report.document import (
    Block,
    Caution,
    Cell,
    Code,
    Document,
    Failure,
    Interval,
    Intervals,
    Line,
    Lines,
    Panels,
    Section,
    Table,
    Text,
    Values,
    describe,
    failures_section,
)
from farm.report.numbers import count, estimate, listed

_MOST_CHARTED = 24
_MOST_CURVES = 5


@describe.register
def report(result: BestResponseResult) -> Document:
    several = len({tested.case.number for tested in result.cases}) > 1
    labels = {tested.case: _label(tested, several) for tested in result.cases}
    failed = [tested for tested in result.cases if tested.failure]
    failures = [Failure(each.failure, example=f"that of {labels[each.case]}") for each in failed]
    blocks = [_table(result, several), *_readings(result, labels), *_cautions(result, labels)]
    return Document(
        "Best responses",
        _answer(result, labels),
        [
            Section("", blocks),
            Section("Charts", list(_charts(result)), detail=True),
            failures_section(failures, "learner"),
        ],
    )


def _label(tested: CaseResult, several: bool) -> str:
    case = tested.case
    return f"{_who(tested)} at {case.tag}" + (f" in {case.rollout.name}" if several else "")


def _who(tested: CaseResult) -> str:
    case = tested.case
    return case.agent_type if case.deviators == case.peers else case.deviators[0]


def _answer(result: BestResponseResult, labels: dict) -> str:
    gains = {labels[each.case]: each.gain.per_step for each in result.cases if each.gain}
    if not gains:
        return "No best response has been scored."
    bound = "a lower bound on exploitability"
    if len(result.cases) == 1:
        ((label, gain),) = gains.items()
        figure = estimate(gain.difference, *(gain.ci or (None, None)))
        return f"The improvement for {label} is {figure}. That is {bound}."
    clear = sum(gain.significant and gain.difference > 0 for gain in gains.values())
    return f"{clear} of {count(len(gains), 'best response')} clearly gained. Each improvement is {bound}."


def _table(result: BestResponseResult, several: bool) -> Table:
    rows = []
    for tested in result.cases:
        case, gain = tested.case, tested.gain
        figures: list[Cell] = [None] * 4
        if gain:
            figures = [float(gain.before.mean()), float(gain.after.mean()), gain.per_step.difference]
            figures.append(Interval(*(gain.per_step.ci or (None, None))))
        rows.append([case.rollout.name, _who(tested), case.tag, *figures][not several :])
    columns = ["rollout", "learner", "checkpoint", "before", "after", "improvement", "95% CI"]
    note = f"Mean reward for one agent and step on held-out games, after {count(result.episodes, 'update')}."
    return Table("Improvement", columns[not several :], rows, note)


def _readings(result: BestResponseResult, labels: dict) -> Iterator[Block]:
    if groups := [each.case.agent_type for each in result.cases if len(each.case.deviators) > 1]:
        yield Text(
            f"For {' and '.join(dict.fromkeys(groups))}, all agents of the type changed together. That is no "
            "test of equilibrium, which asks what one agent gains alone: for that, add --deviator one."
        )
    scored = [(labels[each.case], each.gain.per_step, each.curves) for each in result.cases if each.gain]
    if worse := [label for label, gain, _ in scored if gain.significant and gain.difference < 0]:
        yield Text(f"A loss ({listed(worse)}) shows only that this training found no gain.")
    if rising := [label for label, _, curves in scored if still_rising(curves)]:
        yield Text(f"Rewards were still rising for {listed(rising)}. To train on:")
        yield Code(shlex.join(["farm", "resume", str(result.path), "--add", str(result.episodes)]))


def _cautions(result: BestResponseResult, labels: dict) -> Iterator[Caution]:
    yield from map(Caution, [*result.warnings, *result.activity.cautions])
    caveats = defaultdict(list)
    for tested in result.cases:
        gain, label = tested.gain, labels[tested.case]
        if gain and gain.moves_differ:
            whole = estimate(gain.per_game.difference, *(gain.per_game.ci or (None, None)))
            yield Caution(
                f"For {label}, training changed how long agents play, so reward for one step can mislead. "
                f"An agent's return for a whole game changed by {whole}."
            )
        if gain and gain.per_step.caveat:
            caveats[gain.per_step.caveat.replace("episode", "game")].append(label)
    for caveat, concerned in caveats.items():
        yield Caution(f"{listed(concerned)}: {caveat}")


def _charts(result: BestResponseResult) -> Iterator[Block]:
    groups: dict[str, list[CaseResult]] = defaultdict(list)
    for tested in result.cases:
        groups[f"{_who(tested)} in {tested.case.rollout.name}"].append(tested)
    if len(groups) > _MOST_CHARTED:
        yield Text(f"These are the first {_MOST_CHARTED} of {len(groups):,} learners.")
    for name, cases in list(groups.items())[:_MOST_CHARTED]:
        if gains := {
            each.case.tag: each.gain.per_step for each in cases if each.gain and each.gain.per_step.ci
        }:
            low, high = zip(*(gain.ci or () for gain in gains.values()), strict=True)
            values = Values("improvement", [gain.difference for gain in gains.values()], low, high)
            yield Intervals(
                f"Improvement by checkpoint: {name}",
                list(gains),
                [values],
                "reward for one agent and step",
                0.0,
            )
        if panels := [_training(each, result.episodes) for each in cases if any(map(len, each.curves))]:
            yield Panels(f"Training curves: {name}", panels)


def _training(tested: CaseResult, episodes: int) -> Lines:
    lines = [
        Line("training games", *smoothed(values)) for values in tested.curves[:_MOST_CURVES] if len(values)
    ]
    if tested.gain:
        lines.append(Line("before", [0, episodes], [tested.gain.before.mean()] * 2))
    return Lines(f"from checkpoint {tested.case.tag}", lines, "update", "reward")
