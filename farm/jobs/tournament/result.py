"""What a tournament found: each match's games, the cross-play table, and the ratings."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from farm.envs.outcomes import FAILED, STATUS_NAMES
from farm.inputs.experiments import Origin
from farm.jobs.episodes.games import MORE_VARIETY, charges, seats_of
from farm.jobs.episodes.plan import merge_alike
from farm.jobs.episodes.result import training_facts
from farm.jobs.episodes.rows import Episodes
from farm.jobs.job import RunResult
from farm.jobs.tournament.seatings import Seating
from farm.report.numbers import count, listed
from farm.rollout.seats import return_metric
from farm.rollout.spec import RolloutSpec
from farm.stats.moments import LEVEL, Interval
from farm.stats.paired import paired_difference
from farm.stats.ratings import Estimate, Pairing, Ratings
from farm.stats.summary import summarize
from farm.store.results import Activity
from farm.work import Column

if TYPE_CHECKING:
    import pandas

NOBODY = -1
_COOPERATIVE = 0.9
"""The correlation of the sides' payoffs above which they share a fate."""


class Match:
    """The games of one seating. Arrays have a row for each seed, and NaN where there is no result."""

    def __init__(self, spec: RolloutSpec, sides: Sequence[Sequence[str]], players: Seating, rows: Episodes):
        assert rows.games
        self.name = spec.name
        self.seats = seats_of(spec)
        """Each agent's policy."""
        self.players = players
        self._names = {number: self.seats[side[0]] for number, side in enumerate(sides)} | {NOBODY: ""}
        self.rows = rows
        self.games = rows.games
        self.returns = {agent: rows.metrics[return_metric(agent)] for agent in self.seats}
        """These alone have a row for each stored game only."""
        self.payoffs = np.full((rows.wanted, len(sides)), np.nan)
        """The mean return of each side's agents."""
        finished = rows.status != FAILED
        for number, side in enumerate(sides):
            means = _mean([self.returns[agent] for agent in side], axis=0)
            self.payoffs[rows.numbers[finished], number] = np.nan_to_num(means[finished])
        side_of = {agent: number for number, side in enumerate(sides) for agent in side}
        self.charged = np.full(rows.wanted, NOBODY)
        """The side that forfeited."""
        self.charged[rows.numbers] = np.array([NOBODY, *map(side_of.get, self.seats)])[self.games.charged]
        decided = np.flatnonzero(finished | (self.games.charged > 0))
        self.played = len(decided)
        self.counted = self.games.counted(decided)

    def scores(self, side: int, other: int) -> np.ndarray:
        """1, 0.5 or 0 for the side: by who earned more, unless one of the two forfeited."""
        mine, theirs = self.payoffs[:, side], self.payoffs[:, other]
        scores = (np.sign(mine - theirs) + 1) / 2
        scores[np.isclose(mine, theirs, rtol=1e-9, atol=1e-12)] = 0.5
        scores[self.charged == side] = 0
        scores[self.charged == other] = 1
        return scores

    def opponents(self) -> Iterator[tuple[int, int]]:
        """The pairs of sides that different policies play."""
        for side, other in itertools.combinations(range(len(self.players)), 2):
            if self.players[side] != self.players[other]:
                yield side, other

    def winners(self) -> np.ndarray:
        """The side that beat every other, or `NOBODY`."""
        winners = np.full(len(self.payoffs), NOBODY)
        sides = set(range(len(self.players)))
        for side in sides:
            winners[np.all([self.scores(side, other) == 1 for other in sides - {side}], axis=0)] = side
        return winners

    def header(self) -> list[str]:
        """Of the export. It begins as an evaluation's does, with the match and the first side's return."""
        header = ["policy", "episode", "seed", "return", "length", "status", *map(return_metric, self.seats)]
        return [*header, *(f"policy.{agent}" for agent in self.seats), "winner", "forfeited_by"]

    def columns(self) -> list[Column]:
        rows = self.rows
        return [
            [self.name] * len(rows.numbers),
            rows.numbers,
            rows.seeds(),
            rows.returns,
            rows.lengths,
            [STATUS_NAMES[status] for status in rows.status.tolist()],
            *self.returns.values(),
            *([policy] * len(rows.numbers) for policy in self.seats.values()),
            [self._names[side] for side in self.winners()[rows.numbers].tolist()],
            [self._names[side] for side in self.charged[rows.numbers].tolist()],
        ]

    def to_json(self) -> dict[str, Any]:
        winners = self.winners()
        return {
            "match": self.name,
            "seats": self.seats,
            "episodes": len(self.rows.numbers) - len(self.rows.failures),
            "failed": len(self.rows.failures),
            "counted": self.counted,
            "means": {agent: float(_mean(returns)) for agent, returns in self.returns.items()},
            "wins": [int((winners == side).sum()) for side in range(len(self.players))],
        }


@dataclass(frozen=True)
class Standing:
    """One policy's figures. An undefined one is NaN, or None for an interval."""

    policy: str
    rating: float
    ci: Interval | None
    nash_weight: float
    nash_average: float
    wins: int
    draws: int
    losses: int
    mean_payoff: float
    payoff_ci: Interval | None
    illegal_moves: int
    forfeits: int
    training_steps: int | None
    file: str | None


class CrossPlay:
    """Every policy against every other. Tables have the policy's row and its opponent's column."""

    def __init__(self, matches: Sequence[Match], policies: int) -> None:
        self._size = policies
        self._meetings: dict[tuple[int, int], list[tuple[Match, int, int]]] = defaultdict(list)
        for match in matches:
            for side, other in itertools.permutations(range(len(match.players)), 2):
                self._meetings[match.players[side], match.players[other]].append((match, side, other))
        gaps = [np.ptp(match.payoffs, axis=1) for match in matches]
        self._widest_margin = np.nan_to_num(np.concatenate(gaps)).max() or 1.0
        self.wins, self.draws = np.zeros((2, policies, policies), np.int64)
        for (policy, opponent), meetings in self._meetings.items():
            for match, side, other in meetings if policy != opponent else ():
                scores = match.scores(side, other)
                self.wins[policy, opponent] += (scores == 1).sum()
                self.draws[policy, opponent] += (scores == 0.5).sum()

    def scores(self) -> np.ndarray:
        """The share of the games won, with a draw as half."""
        with np.errstate(invalid="ignore"):
            return (self.wins + self.draws / 2) / (self.wins + self.draws + self.wins.T)

    def payoffs(self) -> np.ndarray:
        table = np.full((self._size, self._size), np.nan)
        for pair, meetings in self._meetings.items():
            table[pair] = _mean([match.payoffs[:, side] for match, side, _ in meetings])
        return table

    def margins(self) -> np.ndarray:
        """The mean payoff less the opponent's. A forfeit loses by the widest margin of any game."""
        table = np.full((self._size, self._size), np.nan)
        for pair, meetings in self._meetings.items():
            table[pair] = _mean([_mean(self._margins(*meeting)) for meeting in meetings])
        np.fill_diagonal(table, 0)
        return (table - table.T) / 2

    def beats(self) -> np.ndarray:
        """Whether the policy surely wins more games than it loses."""
        # Among many equal policies, the usual level would find cycles in the noise.
        level = 1 - (1 - LEVEL) / max(1, self._size - 1)
        table = np.zeros((self._size, self._size), bool)
        for pair in zip(*np.nonzero(self.wins > self.wins.T), strict=True):
            meetings = self._meetings[pair]
            by_seed = _mean([match.scores(side, other) for match, side, other in meetings], axis=0)
            is_exact = all(match.counted == 1 < match.played for match, _, _ in meetings)
            table[pair] = is_exact or paired_difference(by_seed, np.array(0.5), level).significant
        return table

    def _margins(self, match: Match, side: int, other: int) -> np.ndarray:
        margins = match.payoffs[:, side] - match.payoffs[:, other]
        margins[match.charged == side] = -self._widest_margin
        margins[match.charged == other] = self._widest_margin
        return margins


class TournamentResult(RunResult):
    """`ratings` has a `Standing` for each policy, best first."""

    def __init__(
        self,
        run: Path,
        entrants: Sequence[RolloutSpec],
        origins: Sequence[Origin | None],
        sides: Sequence[Sequence[str]],
        matches: Sequence[Match],
        activity: Activity,
    ) -> None:
        self.run = run
        self.entrants = entrants
        self.origins = origins
        self.sides = sides
        self.matches = matches
        self.seconds = activity.seconds
        self.steps = sum(int(match.rows.lengths.sum()) for match in matches)
        self.verified = sum(activity.verified.values())
        self._cautions = activity.cautions

    @property
    def clean(self) -> bool:
        return not self._missing and not any(match.rows.failures for match in self.matches)

    @cached_property
    def cross_play(self) -> CrossPlay:
        return CrossPlay(self.matches, len(self.entrants))

    @cached_property
    def fit(self) -> Ratings:
        pairings = []
        for match in self.matches:
            for side, other in match.opponents():
                scores = match.scores(side, other)
                counted = min(match.counted, int(np.count_nonzero(~np.isnan(scores))))
                pairings.append(
                    Pairing((match.players[side], match.players[other]), (side, other), scores, counted)
                )
        return Ratings(pairings, len(self.entrants), len(self.sides))

    @property
    def first_seat(self) -> Estimate:
        """The first side's advantage, in Elo points."""
        return self.fit.first_seat()

    @cached_property
    def ratings(self) -> list[Standing]:
        def rank(standing: Standing) -> tuple[float, ...]:
            keys = (
                [standing.mean_payoff]
                if self.no_contest
                else [round(standing.rating, 3), standing.mean_payoff]
            )
            return tuple(math.inf if math.isnan(key) else -key for key in keys)

        return sorted(map(self._standing, range(len(self.entrants))), key=rank)

    @property
    def order(self) -> list[int]:
        """The policies' numbers, best first."""
        names = [spec.name for spec in self.entrants]
        return [names.index(standing.policy) for standing in self.ratings]

    @cached_property
    def cycles(self) -> list[list[str]]:
        """In each, a policy beats the next, and the last beats the first."""
        from farm.stats.cross_play import cycles  # SciPy is slow to import.

        return [[self.entrants[policy].name for policy in cycle] for cycle in cycles(self.cross_play.beats())]

    @cached_property
    def no_contest(self) -> str:
        """Why wins and losses say little here, if they do. Policies are then ranked by their mean payoff."""
        payoffs = np.concatenate([match.payoffs[:, :2] for match in self.matches])
        payoffs = payoffs[~np.isnan(payoffs[:, 0])]
        if not (len(payoffs) and np.ptp(payoffs, axis=0).all()):
            return ""
        if np.corrcoef(payoffs.T)[0, 1] > _COOPERATIVE:
            return "The sides gain and lose together, as in a cooperative game"
        if len(self.sides) == 2 and np.ptp(np.sign(np.diff(payoffs))) == 0:
            return "The same side came out ahead in every game"
        return ""

    @cached_property
    def warnings(self) -> list[str]:
        planned = merge_alike((spec.name, text) for spec in self.entrants for text in spec.warnings)
        return list(dict.fromkeys([*self._cautions, *planned, *self._warnings()]))

    def to_json(self) -> dict[str, Any]:
        return {
            "run": str(self.run),
            "seconds": self.seconds,
            "steps": self.steps,
            "verified": self.verified,
            "game": self.entrants[0].env.id,
            "sides": self.sides,
            "matches": [match.to_json() for match in self.matches],
            "ratings": [asdict(standing) for standing in self.ratings],
            "first_seat": {"advantage": self.first_seat.value, "ci": self.first_seat.ci},
            "cycles": self.cycles,
            "warnings": self.warnings,
        }

    def to_pandas(self) -> "pandas.DataFrame":
        """The rows of `farm export`, and how the policy of each agent was trained."""
        frame = super().to_pandas()
        facts = {
            spec.name: training_facts(origin)
            for spec, origin in zip(self.entrants, self.origins, strict=True)
        }
        for agent in self.matches[0].seats:
            for key in facts[self.entrants[0].name]:
                column = frame[f"policy.{agent}"].map({name: known[key] for name, known in facts.items()})
                frame[f"{key}.{agent}"] = column.convert_dtypes()
        return frame

    def __repr__(self) -> str:
        return f"<Tournament: {listed(standing.policy for standing in self.ratings)}, best first>"

    @cached_property
    def _missing(self) -> int:
        return sum(match.rows.wanted - len(match.rows.numbers) for match in self.matches)

    @cached_property
    def _nash(self) -> tuple[np.ndarray, np.ndarray]:
        """Weights and averages. They need a result for every pair."""
        from farm.stats.cross_play import nash_weights

        margins = self.cross_play.margins()
        weights = np.full(len(margins), np.nan) if np.isnan(margins).any() else nash_weights(margins)
        return weights, np.round(margins @ weights, 12) + 0.0

    @cached_property
    def _charges(self) -> tuple[Counter[str], Counter[str]]:
        """Illegal moves and forfeits, by policy."""
        illegal: Counter[str] = Counter()
        forfeits: Counter[str] = Counter()
        for match in self.matches:
            illegal.update(match.games.illegal_moves())
            forfeits.update(match.games.forfeits())
        return illegal, forfeits

    def _standing(self, policy: int) -> Standing:
        spec = self.entrants[policy]
        origin = self.origins[policy]
        table = self.cross_play
        rating = self.fit.of(policy)
        matches = [match for match in self.matches if policy in match.players]
        payoffs = [match.payoffs[:, np.equal(match.players, policy)] for match in matches]
        by_seed = _mean(np.hstack(payoffs), axis=1)
        by_seed = by_seed[~np.isnan(by_seed)]
        payoff = summarize(by_seed, counted=min(len(by_seed), max(match.counted for match in matches)))
        return Standing(
            policy=spec.name,
            rating=rating.value,
            ci=rating.ci,
            nash_weight=float(self._nash[0][policy]),
            nash_average=float(self._nash[1][policy]),
            wins=int(table.wins[policy].sum()),
            draws=int(table.draws[policy].sum()),
            losses=int(table.wins[:, policy].sum()),
            mean_payoff=payoff.mean,
            payoff_ci=payoff.ci,
            illegal_moves=self._charges[0][spec.name],
            forfeits=self._charges[1][spec.name],
            training_steps=origin.steps if origin else None,
            file=spec.policy.source.path if spec.policy.source else None,
        )

    def _warnings(self) -> Iterator[str]:
        if self._missing:
            yield f"{count(self._missing, 'game is', 'games are')} still to play. `farm resume` plays them."
        if lost := sum(len(match.rows.numbers) - match.played for match in self.matches):
            yield f"{count(lost, 'game')} failed through no known fault of a policy, and count for nothing."
        yield from charges(*self._charges)
        yield from self._repeats()
        if self.no_contest:
            yield f"{self.no_contest}, so ratings say little. The policies are ranked by mean payoff."
        for cycle in self.cycles:
            yield (
                f"There is a cycle: {' beats '.join([*cycle, cycle[0]])}. One ranking misleads here, as it "
                "depends on how many policies of each style took part. Nash averages do not."
            )

    def _repeats(self) -> Iterator[str]:
        total = count(len(self.matches), "seating")
        if once := [match for match in self.matches if match.counted == 1 < match.played]:
            yield (
                f"In {len(once):,} of {total}, such as {once[0].name}, one game was played "
                f"{once[0].played:,} times. Identical games count once in every interval. {MORE_VARIETY}"
            )
        if few := [match for match in self.matches if 1 < match.counted < match.played]:
            yield (
                f"In {len(few):,} of {total}, the openings led to identical games, which count once: "
                f"{few[0].name} has {few[0].counted:,} different ones in {few[0].played:,}. More --openings "
                "give more."
            )


def _mean(values: Any, axis: int | None = None) -> Any:
    """Of those that are not NaN, and NaN if none is."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / np.sum(~np.isnan(values), axis)
