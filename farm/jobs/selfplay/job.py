"""The self-play job. Its run folder is also the rollout folder that it writes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import msgspec

from farm.errors import BadInput, RunStopped
from farm.games.folder import GRIDS, HPARAMS, LATEST, MODELS, hparams_files, parse_hparams, policy_name
from farm.games.spec import GameInfo, GameSpec, Training, inspect_game, require_room, seeding_warnings
from farm.games.training import Chain, TrainingHistory, check_sizes, compare_hosts, game_task, write_files
from farm.helper import Helper
from farm.inputs.digests import require_unchanged
from farm.inputs.yaml_files import convert_section, section_of
from farm.jobs.engine import Engine
from farm.jobs.job import Export, Job, Plan, roots_of
from farm.jobs.selfplay import report  # noqa: F401 (registers the result's report)
from farm.jobs.selfplay.result import SelfPlayResult
from farm.report.numbers import count
from farm.store.folder import RunFolder
from farm.store.results import Activity
from farm.work import FileRef, Rows, Task

_CHAIN = "training"
Updates = Annotated[int, msgspec.Meta(ge=0, le=10**9)]


class Stages(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The economy's opening stages, in order, as numbers of updates."""

    consumers: Updates
    """Only they learn, while their dislike of work grows from zero."""
    firms: Updates
    government: Updates
    """Each joins in, and its choices widen from the starting values to all."""

    def shares(self, update: int) -> list[float]:
        """How far each stage has come: 0 before it begins, and 1 from its last update on."""
        shares, start = [], 0
        for length in msgspec.structs.astuple(self):
            shares.append(0.0 if update < start else min(1.0, (update - start + 1) / max(1, length)))
            start += length
        return shares


class SelfPlaySetup(msgspec.Struct, frozen=True, kw_only=True):
    """What a worker is told."""

    game: GameSpec
    training: Training
    stages: Stages | None
    seed: int


class SelfPlay(Job, frozen=True, kw_only=True):
    kind: ClassVar[str] = "selfplay"
    size: ClassVar[str | None] = "episodes"

    setup: SelfPlaySetup
    facts: GameInfo
    episodes: int
    """Updates, as the AI Economist counts them."""
    checkpoint_model: int
    shipped: dict[str, FileRef] = {}

    @classmethod
    def of(
        cls,
        sections: Mapping[str, Any],
        helper: Helper,
        *,
        episodes: int,
        checkpoint_model: int = 100,
        seed: int = 0,
        imports: Sequence[str] = (),
        shipped: Mapping[str, FileRef] | None = None,
    ) -> Self:
        """`sections` are those of an hparams.yaml, and `stages`."""
        source = "The config"
        given = {key: value for key, value in sections.items() if key != "stages"}
        hparams = parse_hparams(given, source, imports, strict=True)
        stages = section_of(sections, "stages", source)
        check_sizes(episodes, checkpoint_model, seed, [hparams.training.batch_size])
        if stages and not hparams.game.economy:
            raise BadInput(
                "stages are for the economy. Leave them out: in other games all types learn at once."
            )
        lengths = dict.fromkeys(Stages.__struct_fields__, episodes // 6) | stages
        staged = convert_section(lengths, Stages, f"{source}, stages") if hparams.game.economy else None
        facts = inspect_game(hparams.game, helper)
        require_room(facts, hparams.training)
        return cls(
            setup=SelfPlaySetup(game=hparams.game, training=hparams.training, stages=staged, seed=seed),
            facts=facts,
            episodes=episodes,
            checkpoint_model=checkpoint_model,
            shipped=dict(shipped or {}),
        )

    def resized(self, total: int) -> Self:
        check_sizes(total, self.checkpoint_model, self.setup.seed, [self.setup.training.batch_size])
        return super().resized(total)

    def plan(self) -> Plan:
        setup = self.setup
        warnings = seeding_warnings(setup.game, self.facts)
        agents = ", ".join(f"{name} ({len(ids):,})" for name, ids in self.facts.agents.items())
        batch = count(setup.training.batch_size, "game")
        facts = [
            ("Game", f"{setup.game.name}: {agents}"),
            ("Training", f"{count(self.episodes, 'update')} of {batch}, seed {setup.seed}"),
        ]
        if setup.stages:
            lengths = msgspec.structs.asdict(setup.stages)
            facts.append(("Stages", ", ".join(f"{name} {length:,}" for name, length in lengths.items())))
            if sum(lengths.values()) > self.episodes:
                warnings.append("Training ends before its stages do, so some choices are never tried.")
        return Plan(facts, warnings)

    def drive(self, engine: Engine) -> None:
        folder, progress = engine.run.path, engine.progress

        def save(update: int, policies: list[bytes]) -> None:
            if update == 0:  # No sooner, so that a run which is refused leaves nothing behind.
                files = hparams_files(self.setup.game, self.setup.training)
                write_files({folder / name: data for name, data in files.items()})
            named = list(zip(self.facts.agents, policies, strict=True))
            for tag in (update, LATEST):
                write_files({folder / MODELS / policy_name(name, tag, ".pt"): data for name, data in named})

        task = game_task(
            _CHAIN, "farm.jobs.selfplay.runner:SelfPlayRunner", self.setup, self.facts, self.shipped
        )
        chain = Chain(engine, task, self.episodes, self.checkpoint_model, save, saves_start=True)

        def take(_: Task, rows: Rows) -> None:
            if rows.failures:
                raise RunStopped(
                    f"Training failed after {count(chain.done, 'update')}:\n{rows.failures[rows.start]}"
                )
            chain.take(rows)
            progress.set(chain.done, self.episodes)

        progress.noun = "update"
        progress.set(chain.done, self.episodes)
        compare_hosts(engine, task, self.facts)
        while chain.go_on():
            engine.wait(take)

    def result(self, run: RunFolder) -> SelfPlayResult:
        history = TrainingHistory.read(run, _CHAIN)
        return SelfPlayResult(
            run.path, list(self.facts.agents), self.episodes, history, Activity.load(run.results)
        )

    def export(self, run: RunFolder) -> Export:
        return self.result(run).export()

    def verify(self, run: RunFolder, helper: Helper) -> None:
        require_unchanged([*self.facts.code.values(), *self.shipped.values()])

    def import_roots(self) -> list[Path]:
        return roots_of(self.facts.code)


def require_no_rollout(folder: Path) -> None:
    for name in (HPARAMS, GRIDS, MODELS):
        if (folder / name).exists():
            raise BadInput(f"{folder} already holds {name}. Give --out a new or empty folder.")
