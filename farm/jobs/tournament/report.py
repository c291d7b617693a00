"""A tournament in words, tables and charts."""

import math
import shlex
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from farm.jobs.episodes.plan import verified_fact
from farm.jobs.tournament.result import NOBODY, Match, Standing, TournamentResult
from farm.report.document import (
    Block,
    Caution,
    Cell,
    Code,
    Document,
    Facts,
    Failure,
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
from farm.report.numbers import count, duration, estimate, listed

_MOST_IN_TERMINAL = 6
_MOST_TABULATED = 30
_MOST_MATCHES = 1000


@describe.register
def report(result: TournamentResult) -> Document:
    if not any(match.played for match in result.matches):
        return Document("Tournament", "No game has a result.", [_failures(result), _closing(result)])
    return Document(
        "Tournament",
        _answer(result),
        [
            Section("Ratings", [_ratings(result), *_first_seat(result), *_rating_charts(result)]),
            Section("Cross-play", list(_cross_play(result)), detail=len(result.entrants) > _MOST_IN_TERMINAL),
            Section("Matches", list(_matches(result)), detail=True),
            Section("Games to watch", list(_replays(result))),
            _failures(result),
            _closing(result),
        ],
    )


def _answer(result: TournamentResult) -> str:
    best, second = result.ratings[:2]
    field = f"Of {count(len(result.entrants), 'policy', 'policies')} on {result.entrants[0].env.id}"
    if result.no_contest:
        payoff = estimate(best.mean_payoff, *_ends(best.payoff_ci))
        return f"{field}, {best.policy} has the highest mean payoff with the others: {payoff}."
    lead = result.fit.difference(*result.order[:2])
    if lead.ci is None:
        return "Too few games have a result for ratings."
    if result.cycles:
        cycle = result.cycles[0]
        mixed = [each for each in result.ratings if each.nash_weight > 1e-6]
        mixture = listed(each.policy for each in sorted(mixed, key=lambda each: -each.nash_weight))
        return (
            f"{field}, {' beats '.join([*cycle, cycle[0]])}, so one ranking misleads. {best.policy} has the "
            f"highest rating" + (f", and the Nash equilibrium plays {mixture}." if mixed else ".")
        )
    rating = estimate(best.rating, *_ends(best.ci))
    verdict = "significantly above" if lead.ci[0] > 0 else "not significantly different from"
    return f"{field}, {best.policy} has the highest rating: {rating}, {verdict} {second.policy}."


def _ends(interval: tuple[float, float] | None) -> tuple[float, float]:
    return interval or (math.nan, math.nan)


def _ratings(result: TournamentResult) -> Table:
    standings = result.ratings
    columns: dict[str, list[Cell]] = {"policy": [each.policy for each in standings]}
    if result.no_contest:
        columns["mean payoff"] = [each.mean_payoff for each in standings]
        columns["95% CI"] = [Interval(*_ends(each.payoff_ci)) for each in standings]
        return Table("Mean payoffs", list(columns), list(zip(*columns.values(), strict=True)))
    columns["rating"] = [each.rating for each in standings]
    columns["95% CI"] = [Interval(*_ends(each.ci)) for each in standings]
    for name in ("wins", "draws", "losses"):
        columns[name] = [getattr(each, name) for each in standings]
    if any(each.forfeits for each in standings):
        columns["forfeits"] = [each.forfeits for each in standings]
    columns["mean payoff"] = [each.mean_payoff for each in standings]
    columns["Nash weight"] = [Share(round(each.nash_weight, 6)) for each in standings]
    columns["Nash average"] = [round(each.nash_average, 8) for each in standings]
    note = (
        "Ratings are on the Elo scale, with a mean of 0. The Nash average is the margin in payoff against "
        "the mixture of policies that none beats."
    )
    return Table("Ratings", list(columns), list(zip(*columns.values(), strict=True)), note)


def _first_seat(result: TournamentResult) -> Iterator[Block]:
    advantage = result.first_seat
    if advantage.ci and not result.no_contest:
        points = estimate(advantage.value, *advantage.ci)
        yield Text(f"The first seat, {listed(result.sides[0])}, is worth {points} Elo points.")


def _figure(result: TournamentResult, standing: Standing) -> tuple[float, float, float]:
    """What ranks it, and the ends of that one's interval."""
    if result.no_contest:
        return standing.mean_payoff, *_ends(standing.payoff_ci)
    return standing.rating, *_ends(standing.ci)


def _rating_charts(result: TournamentResult) -> Iterator[Block]:
    label = "mean payoff" if result.no_contest else "rating"
    values, low, high = zip(*(_figure(result, each) for each in result.ratings), strict=True)
    names = [each.policy for each in result.ratings]
    yield Intervals(f"{label.capitalize()}s with 95% CI", names, [Values(label, values, low, high)], label)
    runs: dict[str, list[Standing]] = defaultdict(list)
    for policy, standing in zip(result.order, result.ratings, strict=True):
        origin = result.origins[policy]
        # A best_model.zip was picked for its score, so it would flatter the curve.
        if origin and origin.steps is not None and not origin.chosen:
            runs[origin.run].append(standing)
    lines = []
    for run, standings in sorted(runs.items()):
        standings.sort(key=lambda each: each.training_steps or 0)
        steps = [each.training_steps or 0 for each in standings]
        if len(set(steps)) > 1:
            values, low, high = zip(*(_figure(result, each) for each in standings), strict=True)
            lines.append(Line(run, steps, values, low, high))
    if lines:
        yield Lines(f"{label.capitalize()}s against training steps", lines, "training steps", label)


def _cross_play(result: TournamentResult) -> Iterator[Block]:
    table, order = result.cross_play, result.order
    names = [each.policy for each in result.ratings]
    ranked = np.ix_(order, order)
    payoffs = table.payoffs()[ranked]
    numbered = [f"{rank} {name}" for rank, name in enumerate(names, 1)]
    header = ["policy", *map(str, range(1, len(names) + 1))]
    rows: list[list[Cell]]
    if result.no_contest:
        rows = [[name, *row] for name, row in zip(numbered, payoffs.tolist(), strict=True)]
        caption = "Mean payoff of each row with each column"
    else:
        yield Heatmap(
            "Cross-play",
            names,
            names,
            table.scores()[ranked],
            "opponent",
            "policy",
            "share of games won",
            0.5,
            "Over all seatings, with a draw as half a win.",
        )
        records = np.stack([table.wins[ranked], table.draws[ranked], table.wins.T[ranked]], axis=2).tolist()
        rows = [
            [name, *("-".join(map(str, record)) if any(record) else "" for record in row)]
            for name, row in zip(numbered, records, strict=True)
        ]
        caption = "Wins-draws-losses of each row against each column"
    # With nothing but wins and losses to earn, this would be the first heat map again.
    if result.no_contest or not np.allclose(payoffs, 2 * table.scores()[ranked] - 1, equal_nan=True):
        centre = 0.0 if (payoffs < 0).any() and (payoffs > 0).any() else None
        yield Heatmap("Mean payoffs", names, names, payoffs, "with or against", "policy", "payoff", centre)
    if len(names) <= _MOST_TABULATED:
        yield Table(caption, header, rows)


def _matches(result: TournamentResult) -> Iterator[Block]:
    if len(result.matches) > _MOST_MATCHES:
        yield Text(f"There are {len(result.matches):,} seatings. `farm export` lists their games.")
        return
    sides = list(map(listed, result.sides))
    columns = ["match", "games", "counted", *(f"wins of {side}" for side in sides)]
    rows: list[list[Cell]] = [
        [match.name, match.played, match.counted, *match.to_json()["wins"]] for match in result.matches
    ]
    yield Table("Matches", columns, rows, "Identical games count once.")


def _replays(result: TournamentResult) -> Iterator[Block]:
    """A game of the two leaders, one that the leader lost to the weakest that beat it, and a forfeit."""
    best, *others = result.order
    picks: dict[str, Iterator[tuple[Match, np.ndarray]]] = {
        "The two leaders": (
            (match, match.rows.numbers) for match in result.matches if {best, others[0]} <= {*match.players}
        ),
        "The leader's worst loss": (
            (match, np.flatnonzero(match.scores(match.players.index(best), match.players.index(other)) == 0))
            for other in reversed(others if not result.no_contest else [])
            for match in result.matches
            if {best, other} <= {*match.players}
        ),
        "A forfeit": ((match, np.flatnonzero(match.charged != NOBODY)) for match in result.matches),
    }
    lines = []
    for title, candidates in picks.items():
        for match, episodes in candidates:
            if len(episodes):
                command = ["farm", "replay", str(result.run), str(episodes[0]), "--policy", match.name]
                lines.append(f"{shlex.join(command)}  # {title}")
                break
    if lines:
        yield Text("To play a game again (--video FILE also saves a video):")
        yield Code("\n".join(lines))


def _failures(result: TournamentResult) -> Section:
    failures = [
        Failure(reason, example=f"episode {episode} of {match.name}")
        for match in result.matches
        for episode, reason in match.rows.failures.items()
    ]
    return failures_section(failures, "game")


def _closing(result: TournamentResult) -> Section:
    games = count(sum(len(match.rows.numbers) for match in result.matches), "game")
    work = f"{games} and {count(result.steps, 'step')} in {duration(result.seconds)}"
    facts = [("Work", work), *verified_fact(result.verified), ("Run", str(result.run))]
    return Section("", [Facts(facts), *map(Caution, result.warnings)])
