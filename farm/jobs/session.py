"""A started farm, which runs one job after another in their run folders."""

import contextlib
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from farm.cluster.collector import Collector
from farm.cluster.host.devices import describe_workers, first_gpu_environment
from farm.cluster.options import ClusterOptions
from farm.errors import BadInput, FarmError
from farm.helper import Helper
from farm.inputs.versions import installed_versions
from farm.jobs.engine import Engine, device_used
from farm.jobs.job import Job, Replanned, Result, describe_placements
from farm.report.progress import Display
from farm.rollout.planner import Planner
from farm.rollout.verifier import Verifier
from farm.store.folder import Manifest, RunFolder


class Session:
    def __init__(self, options: ClusterOptions, display: Display, preload: Sequence[str] = ()) -> None:
        gpu = first_gpu_environment(options.local)
        # A module may touch the GPU as it is imported, but what the helper computes stays on the CPU.
        self.helper = Helper(gpu | {"FARM_DEVICE": "cpu"})
        self.planner = Planner(self.helper, options.wants_gpu)
        self.verifier = Verifier(gpu)
        self.display = display
        self.began = time.monotonic()
        """When the present request was made, which is where its clock starts."""
        self.folder: Path | None = None
        """Of the last run, if there is something in it to resume."""
        self.options = options
        self.collector = Collector(options, preload)

    def __enter__(self) -> "Session":
        self.collector.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.helper.close()
        self.verifier.close()
        self.collector.close()

    def start(self, job: Job, out: Path | None, command: Sequence[str] = ()) -> Result:
        manifest = Manifest(
            kind=job.kind,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            command=list(command),
            folder=str(Path.cwd()),
            versions=installed_versions(),
            job=msgspec.to_builtins(job),
        )
        with RunFolder.create(out, manifest, job.kept_files()) as run:
            try:
                return self._drive(job, run)
            except BadInput:
                if not run.results.units_by_host():
                    self.folder = None
                    run.erase()
                raise

    def resume(self, job: Job, run: RunFolder) -> Result:
        """`job` is the run's own, perhaps resized."""
        if run.repaired:
            self.display.warn(run.repaired)
        job.verify(run, self.helper)
        run.manifest.job = msgspec.to_builtins(job)
        run.save_manifest()
        return self._drive(job, run)

    def _drive(self, job: Job, run: RunFolder) -> Result:
        while True:
            try:
                return self._drive_once(job, run)
            except Replanned as change:
                job = change.job
                run.manifest.job = msgspec.to_builtins(job)
                run.save_manifest()
                self.began = time.monotonic()

    def _describe_farm(self, job: Job, run: RunFolder) -> list[tuple[str, str]]:
        device = device_used(run) or ("cuda" if self.options.wants_gpu else "cpu")
        placements = job.placements(device)
        on_gpu = device == "cuda" and (not placements or any(each.device == "cuda" for each in placements))
        facts = [("Workers", describe_workers(self.options, on_gpu))]
        if placements and (on_gpu or self.options.wants_gpu):
            facts.insert(0, ("Device", describe_placements(placements)))
        return facts

    def _drive_once(self, job: Job, run: RunFolder) -> Result:
        self.folder = run.path
        # The helper may hold torch, or modules that the user edits before the next run.
        self.helper.close()
        plan = job.plan()
        self.display.plan([*plan.facts, *self._describe_farm(job, run), ("Run", str(run.path))])
        for warning in plan.warnings:
            self.display.warn(warning)
        engine = Engine(run, self.collector, self.helper, self.display, self.began, self.verifier)
        try:
            job.drive(engine)
        except BaseException as error:
            interrupted = isinstance(error, KeyboardInterrupt)
            with contextlib.suppress(FarmError):
                if interrupted:
                    engine.take_last_rows()
            with contextlib.suppress(*([] if interrupted else [FarmError])):
                engine.finish("interrupted" if interrupted else str(error) or type(error).__name__)
            raise
        finally:
            self.display.close()
            self.helper.close()
        engine.finish()
        return job.result(run)
