"""A moderation result, for the terminal and the report."""

from collections.abc import Iterator

import numpy as np

from farm.domains.moderation.fairness import FLAGGED_ABOVE
from farm.domains.moderation.result import ModerationResult
from farm.domains.moderation.rules import ACTIONS
from farm.report import numbers
from farm.report.document import (
    Bars,
    Block,
    Caution,
    Cell,
    Document,
    Facts,
    Failure,
    Interval,
    Intervals,
    Section,
    Share,
    Table,
    Text,
    Values,
    describe,
    failures_section,
)
from farm.stats.moments import Moments

_BASELINE = "threshold rule"
_MOST_CHARTED = 30


@describe.register
def _describe(result: ModerationResult) -> Document:
    cautions = [Caution(text) for text in _warnings(result)]
    failures = failures_section((Failure(*each) for each in result.failures.items()), "thread")
    if not result.steps:
        return Document("Moderation", "No thread has finished.", [Section("", cautions), failures])
    sections = [
        Section("", [*cautions, _actions(result), _errors(result), _facts(result)]),
        Section("Languages", [_languages(result), *_fairness(result)]),
    ]
    return Document("Moderation", _answer(result), [*sections, failures])


def _answer(result: ModerationResult) -> str:
    messages = numbers.count(result.steps, "synthetic message" if result.synthetic else "message")
    positive, negative = (numbers.percent(result.rate(key)) for key in ("false_positives", "false_negatives"))
    return (
        f"{result.setup.name} moderated {messages} in {numbers.count(result.tally.threads, 'thread')}: "
        f"{positive} were false positives and {negative} false negatives."
    )


def _warnings(result: ModerationResult) -> Iterator[str]:
    yield from (*result.warnings, *result.activity.cautions)
    if result.missing:
        yield f"The run is unfinished, with {numbers.count(result.missing, 'thread')} to go."
    if failed := sum(result.failures.values()):
        yield f"No figure includes the {numbers.count(failed, 'thread')} that failed."
    for name, (_, bans) in result.by_language.items():
        if bans.flagged and bans.ci:
            doubt = " With so few bans, that may be chance." if bans.ci[0] <= 1 else ""
            ratio = numbers.estimate(bans.ratio, *bans.ci)
            yield f"The BAN rate of {name!r} over the overall one is {ratio}.{doubt}"


def _actions(result: ModerationResult) -> Bars:
    series = [Values(result.setup.name, result.tally.actions.sum(axis=0) / result.steps)]
    series += [Values(_BASELINE, result.tally.baseline_actions / result.steps)] if result.setup.policy else []
    return Bars("Actions", ACTIONS, series, "share of messages", shares=True)


def _errors(result: ModerationResult) -> Table:
    sums = result.tally.sums
    rows: list[list[Cell]] = [
        [
            key.replace("_", " "),
            sums[key],
            Share(result.rate(key)),
            Share(result.rate(key, scope)),
            sums[scope],
        ]
        for key, scope in (("false_positives", "harmless"), ("false_negatives", "toxic"))
    ]
    note = "A false positive acts on a score under 0.30. A false negative allows one of 0.70 or more."
    return Table("Errors", ["error", "count", "of all messages", "of such scores", "such scores"], rows, note)


def _facts(result: ModerationResult) -> Facts:
    def estimate(moments: Moments) -> str:
        return numbers.estimate(moments.mean, *(moments.interval() or (None, None)))

    pairs = [("Mean return", f"{estimate(result.returns)} actions a thread agree with the ladder")]
    if result.setup.policy:
        pairs.append((f"Lead over the {_BASELINE}", estimate(result.lead)))
    speed = f"{numbers.compact(result.steps_per_second or 0)} steps a second"
    return Facts([*pairs, ("Speed", f"{speed}, {numbers.duration(result.activity.seconds)} in all")])


def _languages(result: ModerationResult) -> Table:
    counts = [(name, each) for name, (each, _) in result.by_language.items()]
    counts.append(("all languages", result.tally.actions.sum(axis=0)))
    rows = [[name, int(each.sum()), *(count or "" for count in each.tolist())] for name, each in counts]
    return Table("Actions by language", ["language", "messages", *ACTIONS], rows)


def _fairness(result: ModerationResult) -> list[Block]:
    ratios = {name: (bans, bans.ci) for name, (_, bans) in result.by_language.items() if bans.ci}
    if not ratios:
        return [Text("Nobody was banned, so there are no BAN rates to compare.")]
    rows: list[list[Cell]] = [
        [name, Share(bans.bans / bans.messages), bans.ratio, Interval(*ci), "flagged" if bans.flagged else ""]
        for name, (bans, ci) in ratios.items()
    ]
    note = f"The ratio is a language's BAN rate over the overall one. It is flagged above {FLAGGED_ABOVE}."
    charted = list(ratios)[:_MOST_CHARTED]
    values = Values("ratio", *np.array([(ratios[name][0].ratio, *ratios[name][1]) for name in charted]).T)
    return [
        Table("Fairness", ["language", "BAN rate", "ratio", "95% CI", "flag"], rows, note),
        Intervals("BAN ratios", charted, [values], "BAN rate over the overall one", reference=FLAGGED_ABOVE),
    ]
