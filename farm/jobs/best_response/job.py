"""The best-response job."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Self

import msgspec
import numpy as np

from farm.errors import BadInput
from farm.files import write_whole
from farm.games.training import Chain, check_sizes, compare_hosts, game_task, write_files
from farm.helper import Helper
from farm.inputs.digests import read_unchanged, require_unchanged
from farm.inputs.user_code import shipped_files
from farm.jobs.best_response import report  # noqa: F401 (registers the result's report)
from farm.jobs.best_response.cases import (
    MOST_GAMES,
    MOST_REPEATS,
    SCORES,
    BestResponseRequest,
    Case,
    CheckpointSetup,
    Repeat,
    RolloutFolder,
    plan_rollouts,
)
from farm.jobs.best_response.result import BestResponseResult, CaseResult
from farm.jobs.engine import Engine
from farm.jobs.job import Export, Job, Plan, roots_of
from farm.report.numbers import count, listed
from farm.store.folder import RunFolder
from farm.store.results import Activity
from farm.work import Column, Columns, FileRef, Rows, Task

_ENTRY = "farm.jobs.best_response.runner:BestResponseRunner"


class BestResponse(Job, frozen=True, kw_only=True):
    kind: ClassVar[str] = "best-response"
    preload: ClassVar[tuple[str, ...]] = ("farm.jobs.best_response.runner",)
    size: ClassVar[str | None] = "episodes"

    rollouts: list[RolloutFolder]
    episodes: int
    """Updates, as the AI Economist counts them."""
    repeats: int
    checkpoint_model: int
    seed: int
    shipped: dict[str, FileRef] = {}
    warnings: list[str] = []

    @classmethod
    def of(cls, request: BestResponseRequest, helper: Helper) -> Self:
        check_sizes(request.episodes, request.checkpoint_model, request.seed, [])
        if not 1 <= request.repeats <= MOST_REPEATS:
            raise BadInput(f"--repeat-runs must be from 1 to {MOST_REPEATS:,}, not {request.repeats:,}.")
        if request.eval_games is not None and not 2 <= request.eval_games <= MOST_GAMES:
            raise BadInput(f"--eval-games must be from 2 to {MOST_GAMES:,}, not {request.eval_games:,}.")
        rollouts, warnings = plan_rollouts(request, helper)
        return cls(
            rollouts=rollouts,
            episodes=0,
            repeats=request.repeats,
            checkpoint_model=request.checkpoint_model,
            seed=request.seed,
            shipped=shipped_files(request.ship),
            warnings=warnings,
        ).resized(request.episodes)

    def resized(self, total: int) -> Self:
        check_sizes(
            total, self.checkpoint_model, self.seed, [each.training.batch_size for each in self.rollouts]
        )
        return super().resized(total)

    def plan(self) -> Plan:
        rollouts, cases = self.rollouts, self._cases()
        batches = listed(f"{each.training.batch_size:,}" for each in rollouts)
        facts = [
            ("Rollout", rollouts[0].name if len(rollouts) == 1 else count(len(rollouts), "folder")),
            ("Game", listed(each.game.name for each in rollouts)),
            ("Types", listed(case.agent_type for case in cases)),
            ("Checkpoints", listed(case.tag for case in cases)),
            (
                "Learners",
                f"{len(cases) * self.repeats:,}, each {count(self.episodes, 'update')} of {batches} games",
            ),
            (
                "Held out",
                f"{listed(f'{each.eval_games:,}' for each in rollouts)} games each, seed {self.seed}",
            ),
        ]
        return Plan(facts, self.warnings)

    def drive(self, engine: Engine) -> None:
        repeats = [repeat for case in self._cases() for repeat in self._repeats(case)]
        chains = {repeat.chain_name: (repeat, self._chain(engine, repeat)) for repeat in repeats}
        progress, total = engine.progress, self.episodes * len(repeats)

        def take(task: Task, rows: Rows) -> None:
            if task.name in chains and not rows.failures:
                repeat, chain = chains[task.name]
                progress.set(progress.done + chain.take(rows), total)
                _go_on(engine, repeat, chain)

        progress.noun = "update"
        progress.set(sum(chain.done for _, chain in chains.values()), total)
        compare_hosts(engine, chains[repeats[0].chain_name][1].task, self.rollouts[0].facts)
        for repeat, chain in chains.values():
            _go_on(engine, repeat, chain)
        engine.wait(take)
        for path, text in self.result(engine.run).output_files().items():
            try:
                write_whole(path, text.encode())
            except OSError as error:
                engine.warn(f"Cannot write {path}: {error.strerror}. The results are in the run folder.")

    def result(self, run: RunFolder) -> BestResponseResult:
        cases = [CaseResult.read(run, self._repeats(case)) for case in self._cases()]
        return BestResponseResult(run.path, cases, self.episodes, self.warnings, Activity.load(run.results))

    def export(self, run: RunFolder) -> Export:
        def chunks() -> Iterator[list[Column]]:
            for case in self._cases():
                for repeat in self._repeats(case):
                    if (scores := repeat.scores(run)) is not None:
                        games = len(scores)
                        names = [[name] * games for name in (case.rollout.name, case.agent_type, case.tag)]
                        numbers = (
                            np.full(games, repeat.index),
                            np.arange(games),
                            repeat.trial.held_out_seeds(0, games),
                        )
                        yield [*names, *numbers, *scores.T]

        return Export(["rollout", "agent_type", "checkpoint", "repeat", "game", "seed", *SCORES], chunks())

    def verify(self, run: RunFolder, helper: Helper) -> None:
        policies = [
            file for each in self.rollouts for tag in each.checkpoints for file in each.files(tag).values()
        ]
        require_unchanged([*policies, *self._code().values(), *self.shipped.values()])

    def import_roots(self) -> list[Path]:
        return roots_of(self._code())

    def _code(self) -> dict[str, FileRef]:
        return {path: file for each in self.rollouts for path, file in each.facts.code.items()}

    def _cases(self) -> list[Case]:
        return [
            Case(number, rollout, agent_type, tag)
            for number, rollout in enumerate(self.rollouts)
            for agent_type in rollout.deviators
            for tag in rollout.checkpoints
        ]

    def _repeats(self, case: Case) -> list[Repeat]:
        return [Repeat(case, index, self.seed, self.episodes) for index in range(self.repeats)]

    def _chain(self, engine: Engine, repeat: Repeat) -> Chain:
        rollout = repeat.case.rollout
        files = rollout.checkpoints[repeat.case.tag]
        setup = CheckpointSetup(
            rollout.game, rollout.training, {name: file.path for name, file in files.items()}
        )
        task = game_task(
            repeat.chain_name, _ENTRY, setup, rollout.facts, self.shipped, rollout.files(repeat.case.tag)
        )
        save = functools.partial(_save, engine.run.path, repeat)
        inputs: Columns = {"trial": [msgspec.msgpack.encode(repeat.trial)]}
        return Chain(engine, task, self.episodes, self.checkpoint_model, save, inputs)


def _save(run: Path, repeat: Repeat, update: int, policies: list[bytes]) -> None:
    case, path = repeat.case, repeat.learner_file(run, update)
    files = {path: policies[0]}
    if statistics := case.rollout.statistics.get(case.tag, {}).get(case.agent_type):
        files[path.with_name(f"{path.stem}_vecnormalize.pkl")] = read_unchanged(statistics)
    write_files(files)


def _go_on(engine: Engine, repeat: Repeat, chain: Chain) -> None:
    """With the next segment, or else with the held-out games."""
    if chain.go_on():
        return
    blocks, results = repeat.blocks(), engine.run.results
    if results.failures(repeat.scoring_name, 0, len(blocks)):
        results.discard(repeat.scoring_name)  # The cause may have gone since.
    inputs: Columns = {
        "games": blocks,
        "trial": [msgspec.msgpack.encode(repeat.trial)] * len(blocks),
        "state": [chain.state] * len(blocks),
    }
    engine.request(replace(chain.task, name=repeat.scoring_name), 0, len(blocks), inputs)
