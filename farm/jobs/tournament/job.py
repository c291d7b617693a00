"""The tournament job."""

import contextlib
import dataclasses
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from msgspec.structs import replace

from farm.envs.outcomes import CHARGED
from farm.errors import BadInput
from farm.files import expand_home
from farm.games.folder import MODELS
from farm.inputs.options import options_of
from farm.jobs.engine import Engine
from farm.jobs.episodes.checkpoints import labelled
from farm.jobs.episodes.entrants import PairedJob, Source
from farm.jobs.episodes.games import seats_of
from farm.jobs.episodes.job import EpisodeJob, task_name
from farm.jobs.job import Export, Plan
from farm.jobs.session import Session
from farm.jobs.tournament import report  # noqa: F401
from farm.jobs.tournament.league import League
from farm.jobs.tournament.result import Match, TournamentResult
from farm.jobs.tournament.seatings import Seating, choose_seatings, choose_sides, match_spec, meetings
from farm.jobs.tournament.settings import DEFAULT_GAMES, UNUSED, TournamentSettings
from farm.policies.artifact import TrainingConfig
from farm.policies.checkpoints import find_policies
from farm.policies.sources import Policy
from farm.report.numbers import count, listed
from farm.rollout.settings import Settings
from farm.rollout.spec import RolloutSpec
from farm.store.folder import RunFolder, is_run_folder
from farm.store.results import Activity
from farm.work import Columns, Rows

MOST_POLICIES = 100


class Tournament(EpisodeJob, frozen=True, kw_only=True):
    """It stores a spec for each policy, in which that plays every agent. `unrolled` has the matches."""

    kind: ClassVar[str] = "tournament"
    preload: ClassVar[tuple[str, ...]] = ("farm.games.loop",)

    sides: list[list[str]]
    """The agents that one policy plays together."""
    seatings: list[Seating]
    sources: list[Source] = []
    """The games that finished tournaments have of the first seatings."""
    deterministic: bool | None = None
    max_steps: int | None = None
    """These two are as the user gave them, for policies that join later."""

    @classmethod
    def of(
        cls,
        policies: Sequence[Policy],
        settings: Settings,
        session: Session,
        asked: TournamentSettings,
        seed_is_given: bool = False,
    ) -> Self:
        """A policy may also be the folder of a finished tournament."""
        _refuse_unused(settings)
        league = League()
        new = []
        for policy in policies:
            if isinstance(policy, str) and _is_tournament_folder(expand_home(policy)):
                league.add_finished(expand_home(policy))
            else:
                new.append(policy)
        settings = league.settings(settings, seed_is_given)
        if not settings.env:
            raise BadInput("Name the game with --game, such as --game classic/connect_four_v3.")
        if new or not league.earlier:
            league.add(_plan(new, settings, session))
        specs, labels = labelled(league.entrants(), settings.labels)
        if len(specs) < 2:
            raise BadInput(f"A tournament needs two policies or more. Give another beside {specs[0].name}.")
        if len(specs) > MOST_POLICIES:
            raise BadInput(
                f"A tournament takes at most {MOST_POLICIES} policies, not {len(specs):,}. Give fewer."
            )
        sides = _sides(specs[0], asked, league)
        met = meetings(league.played)
        seatings = choose_seatings(len(specs), len(sides), settings.seed)
        seatings = [seating for seating in seatings if not meetings([seating]) <= met]
        if asked.self_play:
            seatings += [(policy,) * len(sides) for policy in range(len(specs))]
        fields = cls.fields_from(settings)
        fields["episodes"] = settings.episodes or DEFAULT_GAMES
        fields["shipped"] |= league.shipped
        return cls(
            **fields,
            specs=specs,
            labels=labels,
            kept=league.kept,
            sides=sides,
            seatings=list(dict.fromkeys([*league.played, *seatings])),
            sources=list(league.played.values()),
            deterministic=settings.deterministic,
            max_steps=settings.max_steps,
        )

    def unrolled(self) -> "Matches":
        fields = {name: getattr(self, name) for name in EpisodeJob.__struct_fields__}
        fields["specs"] = [match_spec(self.specs, self.sides, seating) for seating in self.seatings]
        return Matches(**fields, sources=self.sources, tournament=self)

    def plan(self) -> Plan:
        plan = super().plan()
        facts = dict(plan.facts)
        games = f"{self.episodes:,} in each of {count(len(self.seatings), 'seating')}"
        if self.sources:
            games += f" ({len(self.sources):,} from {listed(source.run for source in self.sources)})"
        if openings := self.specs[0].openings:
            games += f", with {count(openings, 'random opening move')}"
        lines = [
            ("Policies", facts["Policies"]),
            ("Game", facts["Environment"]),
            ("Sides", " against ".join(map(listed, self.sides))),
            ("Runs as", facts["Runs as"]),
            ("Actions", facts["Actions"]),
            ("Games", f"{games}, seed {self.seed}"),
        ]
        lines += [(name, text) for name, text in facts.items() if name.startswith("Remed")]
        return Plan(lines, plan.warnings)

    def drive(self, engine: Engine) -> None:
        matches = self.unrolled()
        matches.drive(engine)
        for index in matches.playing():
            matches.charge_crashes(engine, index)

    def result(self, run: RunFolder) -> TournamentResult:
        matches = list(self._matches(run))
        return TournamentResult(
            run.path, self.specs, self.training_origins(), self.sides, matches, Activity.load(run.results)
        )

    def export(self, run: RunFolder) -> Export:
        matches = self._matches(run)
        first = next(matches)
        return Export(first.header(), (match.columns() for match in itertools.chain([first], matches)))

    def policy_facts(self) -> dict[str, dict]:
        """A row has several policies. `TournamentResult.to_pandas` adds the facts of each."""
        return {}

    def _matches(self, run: RunFolder) -> Iterator[Match]:
        played = self.unrolled()
        for index, seating in enumerate(self.seatings):
            yield Match(
                played.specs[index], self.sides, seating, played.read(run, index, [range(self.episodes)])
            )


class Matches(PairedJob, frozen=True, kw_only=True):
    """A tournament as it is played, with a spec for each seating. It is never stored."""

    kind: ClassVar[str] = "tournament"

    tournament: Tournament

    def amended(self, change: Callable[[RolloutSpec], RolloutSpec]) -> Tournament:
        return replace(self.tournament, specs=list(map(change, self.tournament.specs)))

    def may_fail(self, index: int) -> bool:
        """One broken policy forfeits its games, and the others play on."""
        return True

    def charge_crashes(self, engine: Engine, index: int) -> None:
        """A game that ended its worker left no row to say who was moving. It is played again to find out."""
        results, task = engine.run.results, task_name(index)
        crashed = {
            episode: reason
            for episode, reason in results.failures(task, 0, self.episodes).items()
            if CHARGED not in results.read(task, episode, episode + 1).columns
        }
        for episode, reason in crashed.items():
            spec = self.specs[index].located(engine.run)
            mover = self._last_mover(engine, spec, episode)
            if mover:
                agent, policy = list(seats_of(spec).items())[mover - 1]
                reason = f"{policy} crashed or hung as {agent}:\n{reason}"
            results.discard(task, units=range(episode, episode + 1))
            columns: Columns = {CHARGED: np.array([mover], np.int32)}
            results.add(task, Rows(episode, episode + 1, columns, {episode: reason}), "")

    def _last_mover(self, engine: Engine, spec: RolloutSpec, episode: int) -> int:
        """The agent, counted from 1, whose policy was running when the process ended, or 0."""
        files = spec.files(engine.helper)
        patience = spec.task("", self.seed, files, {}).stall_seconds
        with tempfile.TemporaryDirectory(prefix="farm-") as scratch:
            mover = np.memmap(Path(scratch, "mover"), np.int64, "w+", shape=1)
            with contextlib.suppress(BadInput):
                arguments = spec, self.seed, files, episode, mover.filename
                engine.helper.call("farm.games.loop:play_watched", *arguments, timeout=patience)
            return int(mover[0])


def _refuse_unused(settings: Settings) -> None:
    unset = Settings()
    for name, declared in options_of(Settings).items():
        value, default = getattr(settings, name), getattr(unset, name)
        if name in UNUSED and value != default and value not in ([], (), {}):
            raise BadInput(f"A tournament has no use for {declared.flag}. Leave it out.")


def _is_tournament_folder(path: Path) -> bool:
    """A self-play run is a folder of policies. `add_finished` refuses any other run."""
    return is_run_folder(path) and not (path / MODELS).is_dir()


def _plan(policies: Sequence[Policy], settings: Settings, session: Session) -> list[RolloutSpec]:
    """A training run's folder stands for its final model, but as the only folder, for all its checkpoints."""
    folders = [each for each in policies if isinstance(each, str) and expand_home(each).is_dir()]
    is_alone = len(folders) == 1 and not settings.checkpoints
    if is_alone and len(find_policies(folders, None, "none", settings.loader)) == 1:
        settings = dataclasses.replace(settings, checkpoints="all")
    if not session.planner.environment("", TrainingConfig(), settings)[1].game:
        raise BadInput(f"{settings.env} is not a PettingZoo game. To rank policies on it, use farm compare.")
    return session.planner.plan(policies, settings)


def _sides(spec: RolloutSpec, asked: TournamentSettings, league: League) -> list[list[str]]:
    assert spec.info.game
    earlier = [job.sides for job in league.earlier.values()]
    sides = (
        earlier[0] if earlier and not asked.side else choose_sides(list(spec.info.game.agents), asked.side)
    )
    if any(other != sides for other in earlier):
        raise BadInput(
            "A finished tournament had other sides. Leave out --side, or give the policies themselves."
        )
    return sides
