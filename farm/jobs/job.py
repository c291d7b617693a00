"""What every kind of job provides, and how a stored run finds its kind again."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import msgspec

from farm.errors import BadInput, import_extra
from farm.helper import Helper
from farm.inputs.references import resolve_reference
from farm.policies.demo import with_installed_demo
from farm.report.document import Document, Reported
from farm.store.folder import RunFolder
from farm.work import Column, FileRef, Placement

if TYPE_CHECKING:
    import pandas

    from farm.jobs.engine import Engine

KINDS = {
    "eval": "farm.jobs.evaluate:Evaluation",
    "compare": "farm.jobs.compare.job:Comparison",
    "sweep": "farm.jobs.sweep.job:Sweep",
    "record": "farm.jobs.record.job:Recording",
    "check": "farm.jobs.check:Check",
    "moderate": "farm.domains.moderation.job:Moderation",
    "roll": "farm.domains.dice.job:Roll",
    "evolve": "farm.jobs.evolve.job:Evolution",
    "analyze": "farm.jobs.analyze.job:Analysis",
    "selfplay": "farm.jobs.selfplay.job:SelfPlay",
    "tournament": "farm.jobs.tournament.job:Tournament",
    "best-response": "farm.jobs.best_response.job:BestResponse",
}


@dataclass(frozen=True)
class Plan:
    """Shown before the work starts."""

    facts: Sequence[tuple[str, str]]
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Export:
    header: Sequence[str]
    chunks: Iterator[Sequence[Column]] = field(repr=False)
    """Each is some rows, as one column for each name in the header. NaN is written as an empty cell."""


class Result(Protocol):
    @property
    def clean(self) -> bool:
        """Finished, with no failed units. Otherwise the command exits with status 1."""
        ...

    def to_json(self) -> dict[str, Any]: ...

    def document(self) -> Document: ...


class RunResult(Reported):
    """What the result of every kind of run offers."""

    run: Path

    @property
    def folder(self) -> Path:
        """Where the run is stored."""
        return self.run

    def to_json(self) -> dict[str, Any]:
        """The object of `--json`."""
        raise NotImplementedError

    def to_pandas(self) -> "pandas.DataFrame":
        """The rows of `farm export`, read from the run folder, and how each policy was trained."""
        pandas = import_extra("pandas", "pandas")
        with RunFolder.open(self.folder) as run:
            job = load_job(run)
            export = job.export(run)
            chunks = [pandas.DataFrame(dict(enumerate(chunk))) for chunk in export.chunks]
        chunks = [chunk for chunk in chunks if len(chunk)] or [pandas.DataFrame(columns=export.header)]
        frame = pandas.concat(chunks, ignore_index=True).set_axis(export.header, axis=1).infer_objects()
        if facts := job.policy_facts():
            known = pandas.DataFrame.from_dict(facts, orient="index")
            known = known.astype({"training_seed": "Int64", "training_steps": "Int64"})
            clashing = {name: f"policy:{name}" for name in export.header}
            frame = frame.join(known.rename(columns=clashing), on="policy")
        return frame


class Job(msgspec.Struct, frozen=True, kw_only=True):
    """A request, resolved in full. The run folder stores its fields as JSON, so they may only be added to."""

    kind: ClassVar[str]
    preload: ClassVar[tuple[str, ...]] = ()
    """Modules that workers import while the job is still being prepared."""
    size: ClassVar[str | None] = None
    """The field, and flag of `farm resume`, that sets how much work there is. None if it cannot grow."""

    def plan(self) -> Plan:
        raise NotImplementedError

    def placements(self, device: str) -> list[Placement]:
        """Where each of its policies is computed, if `device` does what can use a GPU. Empty if unknown."""
        return []

    def drive(self, engine: "Engine") -> None:
        """Ask the engine for the work. A resumed run calls this again, and stored units cost nothing."""
        raise NotImplementedError

    def result(self, run: RunFolder) -> Result:
        """From whatever is stored, finished or not. It must not keep the run's database."""
        raise NotImplementedError

    def export(self, run: RunFolder) -> Export:
        raise NotImplementedError

    def policy_facts(self) -> dict[str, dict[str, Any]]:
        """For each name in the export's `policy` column, the further columns of `to_pandas`."""
        return {}

    def resized(self, total: int) -> Self:
        assert self.size
        return msgspec.structs.replace(self, **{self.size: total})

    def verify(self, run: RunFolder, helper: Helper) -> None:
        """Before a resume, refuse if an input has changed. See `require_unchanged`."""

    def kept_files(self) -> list[FileRef]:
        """Inputs that will not outlive this process. `RunFolder.locate` finds the run's copies."""
        return []

    def import_roots(self) -> list[Path]:
        """Folders that hold the user's modules."""
        return []


def load_job(run: RunFolder) -> Job:
    if run.manifest.kind not in KINDS:
        raise BadInput(f"{run.path} is a run of kind {run.manifest.kind!r}. Upgrade farm to open it.")
    try:
        return msgspec.convert(
            with_installed_demo(run.manifest.job), resolve_reference(KINDS[run.manifest.kind])
        )
    except msgspec.ValidationError as error:
        raise BadInput(f"{run.path}/run.json is damaged: {error}. Restore it, or start a new run.") from error


def roots_of(code: dict[str, FileRef]) -> list[Path]:
    """The folders that these files' relative paths start from."""
    return sorted({Path(file.path.removesuffix(relative)) for relative, file in code.items()})


class Replanned(Exception):
    """Raised by `drive` to go on as another job, once it has dropped the rows that no longer hold."""

    def __init__(self, job: Job) -> None:
        super().__init__("it was planned anew")
        self.job = job


def describe_placements(placements: Sequence[Placement]) -> str:
    """For a plan or a result, such as "cuda: torch can use a GPU (3); cpu: ... (1)"."""
    tally = Counter(f"{device}: {reason}" for device, reason in placements)
    return "; ".join(text if len(tally) == 1 else f"{text} ({times})" for text, times in tally.items())
