"""`farm sweep`: every policy plays every cell, and the unchanged environment, on the same seeds."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from farm.envs.conditions import Checked, describe_conditions, has_draws, with_conditions
from farm.envs.spec import DEFAULT_MAX_STEPS
from farm.errors import BadInput
from farm.jobs.engine import Engine
from farm.jobs.episodes.checkpoints import labelled
from farm.jobs.episodes.job import EpisodeJob, task_name
from farm.jobs.episodes.rows import Episodes, export_episodes
from farm.jobs.job import Export, Plan
from farm.jobs.session import Session
from farm.jobs.sweep import report  # noqa: F401
from farm.jobs.sweep.cells import Cells, check_count, subdivided
from farm.jobs.sweep.result import SweepResult
from farm.policies.sources import Policy
from farm.report.numbers import count, number
from farm.rollout.planner import Planner
from farm.rollout.remedies import mend
from farm.rollout.settings import Settings
from farm.rollout.spec import RolloutSpec
from farm.seeds import MOST_EPISODES
from farm.stats.crossing import Search, search
from farm.store.folder import RunFolder
from farm.store.results import Activity
from farm.work import Column, Task

_FUSED_BATCH = 2048
"""A cell of up to so many episodes is one batch, since in a native loop it takes less than planning more."""


class Sweep(EpisodeJob, frozen=True, kw_only=True):
    """It stores one spec for each policy. `unrolled` gives the job that has one for each cell too."""

    kind: ClassVar[str] = "sweep"

    cells: Cells
    breaking_point: float | None = None
    max_steps: int | None = None
    """As the user gave it."""
    checked: Checked = msgspec.field(default_factory=Checked)

    @classmethod
    def of(
        cls,
        policies: Sequence[Policy],
        settings: Settings,
        session: Session,
        *,
        cells: Cells,
        breaking_point: float | None = None,
    ) -> Self:
        """Refuses, before any work, conditions that an environment cannot take."""
        if breaking_point is not None and settings.precision:
            raise BadInput("--breaking-point decides how many episodes each value gets. Drop --precision.")
        if breaking_point is not None and settings.total < 2:
            raise BadInput("--breaking-point needs intervals, so --episodes must be 2 or more.")
        if both := [name for name in cells.names if name in settings.set]:
            raise BadInput(f"{both[0]} is both varied and fixed by --set. Drop one of them.")
        size = len(cells.conditions) - 1
        check_count(size * len(policies))
        specs, labels = labelled(session.planner.plan(policies, settings), settings.labels)
        check_count(size * len(specs))
        # What runs the environment is chosen for the whole of the work.
        whole = dataclasses.replace(settings, episodes=min(settings.total * size, MOST_EPISODES))
        planned = [_for_cells(spec, cells, session.planner, whole) for spec in specs]
        checks = [checked for _, checked in planned]
        if breaking_point is not None:
            cells = subdivided(cells, all(cells.names[0] in each.whole for each in checks))
        return cls(
            **cls.fields_from(settings),
            specs=[spec for spec, _ in planned],
            labels=labels,
            cells=cells,
            breaking_point=breaking_point,
            max_steps=settings.max_steps,
            checked=Checked(
                overwritten=sorted({name for each in checks for name in each.overwritten}),
                inert=sorted({name for each in checks for name in each.inert}),
            ),
        )

    def unrolled(self) -> "CellEpisodes":
        fields = {name: getattr(self, name) for name in EpisodeJob.__struct_fields__}
        fields["specs"] = [self._spec(*pair) for pair in itertools.product(self.specs, self.cells.conditions)]
        return CellEpisodes(**fields, sweep=self)

    def plan(self) -> Plan:
        plan = super().plan()
        facts = [(name, text.replace("for each policy", "").replace(" ,", ",")) for name, text in plan.facts]
        facts = [("Episodes a cell" if name == "Episodes" else name, text) for name, text in facts]
        return Plan([*facts, *self._describe_cells()], plan.warnings)

    def drive(self, engine: Engine) -> None:
        self.unrolled().drive(engine)

    def result(self, run: RunFolder) -> SweepResult:
        played = self.unrolled()
        wanted = played.wanted(run)

        def read(policy: int, cell: int) -> Episodes | None:
            index = played.index(policy, cell)
            return played.read(run, index, wanted[index]) if wanted[index] else None

        return SweepResult(self, run.path, read, played.searches(run), Activity.load(run.results))

    def export(self, run: RunFolder) -> Export:
        played = self.unrolled()
        size = len(self.cells.conditions)
        specs = [spec for spec in self.specs for _ in range(size)]
        latest = [0]

        def read(index: int, part: range) -> Episodes:
            latest[0] = index
            return played.read(run, index, [part])

        rows = export_episodes(specs, played.wanted(run), read)
        seed = list(rows.header).index("seed")

        def chunks() -> Iterator[list[Column]]:
            for chunk in rows.chunks:
                yield [*chunk, *self.cells.columns(latest[0] % size, np.asarray(chunk[seed]))]

        own = [f"sweep:{name}" if name in rows.header else name for name in self.cells.header]
        return Export([*rows.header, *own], chunks())

    def _spec(self, spec: RolloutSpec, conditions: dict[str, Any]) -> RolloutSpec:
        name = f"{spec.name} with {describe_conditions(conditions)}" if conditions else spec.name
        env = with_conditions(spec.env, conditions, self.max_steps)
        return replace(spec, env=env, policy=replace(spec.policy, name=name))

    def _describe_cells(self) -> Iterator[tuple[str, str]]:
        cells = self.cells
        if self.breaking_point is not None:
            ((name, values),) = cells.axes.items()
            kind = ", in whole numbers" if isinstance(values[0], int) else ""
            ends = f"from {number(values[0])} to {number(values[-1])}{kind}"
            level = f"a mean {self.score.key} of {number(self.breaking_point)}"
            yield (
                "Search",
                f"{name} {ends}, for {level}; values far from it get fewer episodes",
            )
            return
        size = count(len(cells.conditions) - 1, "scenario" if cells.scenarios else "cell")
        axes = [f"{name} ({count(len(values), 'value')})" for name, values in cells.axes.items()]
        names = " by ".join(axes) or ", ".join(cells.names)
        yield "Conditions", f"{size} of {names}, and the unchanged environment"


def _for_cells(
    spec: RolloutSpec, cells: Cells, planner: Planner, settings: Settings
) -> tuple[RolloutSpec, Checked]:
    """With back ends that take conditions. The unchanged environment has them too, and so the same bits."""
    changed = cells.conditions[1:]
    checked = planner.check_conditions(spec.env, changed, is_sweep=True)
    spec = spec.warning(*checked.warnings(spec.env.id))
    if checked.moves_time_limit:
        spec = replace(spec, max_steps=settings.max_steps or DEFAULT_MAX_STEPS)
    if checked.leaks and not spec.in_order:
        spec = replace(spec, env=replace(spec.env, fresh=True))
    fullest = max(reversed(changed), key=lambda cell: (has_draws(cell), len(cell)))
    # A condition may switch on code that does not repeat itself, such as noise from a global generator.
    if not (spec.info.flaw or spec.remedies):
        env, info = planner.examine(with_conditions(spec.env, fullest, settings.max_steps), settings)
        spec = replace(spec, env=replace(spec.env, fresh=env.fresh))
        spec = mend(spec, info.flaw) if info.flaw else spec
    placed = planner.place(
        replace(spec, env=with_conditions(spec.env, fullest, settings.max_steps)), settings
    )
    return replace(placed, env=spec.env), checked


class CellEpisodes(EpisodeJob, frozen=True, kw_only=True):
    """A sweep as it is played, with a spec for each cell of each policy. It is never stored."""

    kind: ClassVar[str] = "sweep"

    sweep: Sweep

    def index(self, policy: int, cell: int) -> int:
        """The place of a cell's spec."""
        return policy * len(self.sweep.cells.conditions) + cell

    def origins(self) -> list[tuple[str, int | None]]:
        cells = range(len(self.sweep.cells.conditions))
        return [(spec.name, cell) for spec in self.sweep.specs for cell in cells]

    def amended(self, change: Callable[[RolloutSpec], RolloutSpec]) -> Sweep:
        return msgspec.structs.replace(self.sweep, specs=list(map(change, self.sweep.specs)))

    def may_fail(self, index: int) -> bool:
        return index % len(self.sweep.cells.conditions) > 0

    def wanted(self, run: RunFolder) -> list[list[range]]:
        size = len(self.sweep.cells.conditions)
        if searches := self.searches(run):
            counts = [found.episodes.get(cell, 0) for found in searches for cell in range(size)]
        else:
            counts = [episodes.stop for (episodes,) in super().wanted(run)]
        for unchanged in range(0, len(counts), size):
            # Every episode of a cell needs its pair.
            counts[unchanged] = max(counts[unchanged : unchanged + size])
        return [[range(episodes)] if episodes else [] for episodes in counts]

    def searches(self, run: RunFolder) -> list[Search]:
        """For each policy, as far as the stored rows take it. Empty if no breaking point is sought."""
        level = self.sweep.breaking_point
        if level is None:
            return []

        def scores(policy: int, cell: int, episodes: int) -> np.ndarray | None:
            index = self.index(policy, cell)
            if not self.is_stored(run, index, range(episodes)):
                return None
            return self.read(run, index, [range(episodes)]).values

        return [
            search(self.sweep.cells.scanned, level, self.episodes, partial(scores, policy))
            for policy in range(len(self.sweep.specs))
        ]

    def tasks(self, engine: Engine) -> dict[int, Task]:
        tasks, specs = {}, self.for_workers(engine.run)
        for policy, spec in enumerate(self.sweep.specs):
            files = spec.located(engine.run).files(engine.helper)
            for index in range(self.index(policy, 0), self.index(policy + 1, 0)):
                task = specs[index].task(task_name(index), self.seed, files, self.shipped)
                tasks[index] = dataclasses.replace(task, least_batch=_FUSED_BATCH) if spec.fused else task
        return tasks
