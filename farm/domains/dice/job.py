"""The dice job."""

from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

import msgspec

from farm.domains.dice import report  # noqa: F401
from farm.domains.dice.counts import Counts
from farm.domains.dice.odds import measure
from farm.domains.dice.result import RollResult
from farm.errors import BadInput
from farm.jobs.engine import Engine
from farm.jobs.job import Export, Job, Plan
from farm.report.numbers import compact
from farm.seeds import check_seed
from farm.store.folder import RunFolder
from farm.store.results import Activity
from farm.work import Placement, Rows, Task

MOST_ROLLS = 10**12
MOST_EXPRESSIONS = 100
_THROWS_IN_BLOCK = 2**22
_LEAST_BLOCK = 32


class Experiment(msgspec.Struct, frozen=True):
    expression: str
    """As it was typed."""
    throws: float
    block: int
    """The rolls in a unit. It has no effect on the counts."""


class Roll(Job, frozen=True, kw_only=True):
    kind: ClassVar[str] = "roll"
    preload: ClassVar[tuple[str, ...]] = ("farm.domains.dice.runner",)
    size: ClassVar[str | None] = "rolls"

    experiments: list[Experiment]
    rolls: int
    seed: int

    @classmethod
    def of(cls, expressions: Sequence[str], rolls: int, seed: int) -> Self:
        if not 1 <= len(expressions) <= MOST_EXPRESSIONS:
            raise BadInput(f"Give from 1 to {MOST_EXPRESSIONS} expressions, such as 3d6 or '(4d6kh3)rr<8'.")
        check_seed(seed)
        experiments = []
        for text in expressions:
            throws = measure(text).throws
            block = max(_LEAST_BLOCK, int(_THROWS_IN_BLOCK / max(1, throws)))
            experiments.append(Experiment(text, throws, block))
        return cls(experiments=experiments, rolls=0, seed=seed).resized(rolls)

    def resized(self, total: int) -> Self:
        if not 1 <= total <= MOST_ROLLS:
            raise BadInput(f"--rolls must be from 1 to {MOST_ROLLS:,}, not {total:,}.")
        return super().resized(total)

    def plan(self) -> Plan:
        throws = self.rolls * sum(each.throws for each in self.experiments)
        each = " of each" if len(self.experiments) > 1 else ""
        return Plan(
            [
                ("Expressions", ", ".join(each.expression for each in self.experiments)),
                ("Rolls", f"{self.rolls:,}{each}, seed {self.seed}, about {compact(throws)} dice in all"),
            ]
        )

    def placements(self, device: str) -> list[Placement]:
        return [Placement("cpu", "dice gain nothing from a GPU")]

    def drive(self, engine: Engine) -> None:
        block_of = {}
        done = 0
        for index in range(len(self.experiments)):
            for task, units, block in self._tasks(index):
                block_of[task.name] = block
                done += block * (units - engine.request(task, 0, units).missing)
        progress = engine.progress
        progress.noun = "roll"
        progress.set(done, self.rolls * len(self.experiments))

        def count(task: Task, rows: Rows) -> None:
            progress.set(progress.done + block_of[task.name] * (rows.stop - rows.start), progress.total)

        engine.wait(count)

    def result(self, run: RunFolder) -> RollResult:
        counts = [Counts.sum(self._stored(run, index)) for index in range(len(self.experiments))]
        expressions = [each.expression for each in self.experiments]
        return RollResult(run.path, expressions, counts, self.rolls, Activity.load(run.results))

    def export(self, run: RunFolder) -> Export:
        return self.result(run).export()

    def _tasks(self, index: int) -> Iterator[tuple[Task, int, int]]:
        """With their units, and the rolls in each.

        The rolls after the last whole block are a task of their own, which a longer run does not read.
        """
        experiment = self.experiments[index]
        blocks, rest = divmod(self.rolls, experiment.block)
        for name, units, first_roll, block in (
            (f"expression/{index}", blocks, 0, experiment.block),
            (f"expression/{index}/up-to-{self.rolls}", 1, self.rolls - rest, rest),
        ):
            if units and block:
                payload = msgspec.msgpack.encode([experiment.expression, self.seed, first_roll, block])
                yield (
                    Task(name, "farm.domains.dice.runner:BlockRunner", payload, canary=1, uses_gpu=False),
                    units,
                    block,
                )

    def _stored(self, run: RunFolder, index: int) -> Iterator[Counts]:
        for task, units, _ in self._tasks(index):
            for batch in run.results.batches(task.name, 0, units):
                yield from map(Counts.decode, batch.columns.get("counts", []))  # type: ignore[arg-type]
