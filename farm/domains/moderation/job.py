"""The moderation job."""

from pathlib import Path
from typing import ClassVar

import msgspec
import numpy as np

from farm.domains.moderation import report  # noqa: F401
from farm.domains.moderation.index import load_index
from farm.domains.moderation.result import TASK, ModerationResult, Tally, export_threads, read_played
from farm.domains.moderation.runner import ReplaySetup
from farm.helper import Helper
from farm.inputs.digests import require_unchanged
from farm.jobs.engine import Engine
from farm.jobs.job import Export, Job, Plan, roots_of
from farm.policies.runtimes import RUNTIMES, policy_packages, uses_gpu
from farm.policies.sources import policy_files
from farm.report.numbers import count
from farm.store.folder import RunFolder
from farm.store.results import Activity
from farm.work import FileRef, Placement, Rows, Task

_LEAST_BATCH, _MOST_BATCH = 384, 8192
_CANARY = 16
_STALL_SECONDS = 120.0


class Moderation(Job, frozen=True, kw_only=True):
    kind: ClassVar[str] = "moderate"
    preload: ClassVar[tuple[str, ...]] = ("farm.domains.moderation.runner",)

    setup: ReplaySetup
    data: dict[str, FileRef]
    synthetic: bool
    threads: int
    """In the data, empty ones included."""
    messages: int
    seed: int
    drawn: FileRef | None = None
    """The positions of the threads to play, if not all. The run keeps it, since NumPy's draws may change."""
    code: dict[str, FileRef] = {}
    shipped: dict[str, FileRef] = {}
    warnings: list[str] = []

    @property
    def units(self) -> int:
        return self.drawn.size // 8 if self.drawn else self.threads

    def plan(self) -> Plan:
        policy = self.setup.policy
        details = "DELETE above 0.80, WARN above 0.50"
        if policy:
            details = f"{policy.algorithm}, {RUNTIMES[policy.runtime].title}"
            details += f" because {policy.why_not_kernel}" if policy.why_not_kernel else ""
            details += f", normalised by {Path(policy.statistics.path).name}" if policy.statistics else ""
        messages = count(self.messages, "synthetic message" if self.synthetic else "message")
        facts = [
            ("Policy", f"{self.setup.name} ({details})"),
            (
                "Data",
                f"{Path(self.data['episodes'].path).parent}: {messages} in {count(self.threads, 'thread')}",
            ),
            ("Languages", ",".join(self.setup.languages)),
            ("Threads", f"{self.units:,}, drawn with seed {self.seed}" if self.drawn else "all"),
        ]
        return Plan(facts, self.warnings)

    def placements(self, device: str) -> list[Placement]:
        if self.setup.policy and uses_gpu(self.setup.policy):
            return []
        return [Placement("cpu", "the rules and farm's kernel gain nothing from a GPU")]

    def drive(self, engine: Engine) -> None:
        def count_steps(task: Task, rows: Rows) -> None:
            engine.progress.steps += int(np.sum(rows.columns.get("length", 0)))

        task = self._task(engine.run, engine.helper)
        engine.helper.close()
        engine.progress.noun = "thread"
        engine.request(task, 0, self.units)
        engine.wait(count_steps)

    def result(self, run: RunFolder) -> ModerationResult:
        # Counted first, since a live run may finish while the rows are read.
        missing = self.units - run.results.count(TASK, 0, self.units)
        activity = Activity.load(run.results)
        tally = Tally(len(self.setup.contents.languages))
        for played in read_played(run.results, self.units):
            tally.add(played)
        failures = {reason: units for _, reason, units, _ in run.results.failure_counts()}
        return ModerationResult(
            run.path, self.setup, self.synthetic, tally, missing, failures, self.warnings, activity
        )

    def export(self, run: RunFolder) -> Export:
        return export_threads(run.results, self.units)

    def verify(self, run: RunFolder, helper: Helper) -> None:
        require_unchanged([*self.data.values(), *self.code.values(), *self.shipped.values()])
        self._task(run, helper)

    def kept_files(self) -> list[FileRef]:
        return [self.drawn] if self.drawn else []

    def import_roots(self) -> list[Path]:
        return roots_of(self.code)

    def _task(self, run: RunFolder, helper: Helper) -> Task:
        policy = self.setup.policy
        files = {key: self.data[key] for key in ("embeddings", "scores")}
        files |= load_index(self.data["episodes"]).files
        files |= {"drawn": run.locate(self.drawn)} if self.drawn else {}
        files |= policy_files(policy, helper, self.setup.imports) if policy else {}
        return Task(
            name=TASK,
            entry="farm.domains.moderation.runner:ThreadRunner",
            payload=msgspec.msgpack.encode(self.setup),
            files=files,
            shipped=self.code | self.shipped,
            packages=tuple(sorted(policy_packages(policy))) if policy else (),
            uses_gpu=bool(policy and uses_gpu(policy)),
            least_batch=_LEAST_BATCH,
            most_batch=_MOST_BATCH,
            canary=min(_CANARY, self.units),
            stall_seconds=_STALL_SECONDS,
        )
