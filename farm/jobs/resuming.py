"""Going back to a stored run."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from farm.errors import BadInput
from farm.inputs.user_code import shipped_files
from farm.jobs.job import Job
from farm.store.folder import RunFolder


def resized(job: Job, totals: Mapping[str, int], add: int | None) -> Job:
    """`totals` holds the flags, such as `episodes`, that set a new total."""
    if not totals and add is None:
        return job
    if job.size is None:
        raise BadInput(
            f"A {job.kind} run can be finished but not added to. Start a new one of the size you want."
        )
    if len(totals) + (add is not None) > 1 or set(totals) - {job.size}:
        raise BadInput(f"For this run give either --{job.size} or --add.")
    before = getattr(job, job.size)
    total = totals[job.size] if totals else before + add
    if total < before:
        raise BadInput(
            f"The run already asks for {before:,} {job.size}, and {total:,} would drop some. "
            "Give a larger total, or none to finish it."
        )
    return job.resized(total)


def with_code(job: Job, imports: Sequence[str], ship: Sequence[Path]) -> Job:
    """More files may go to hosts. Another module could change the environment, and so the rows."""
    shipped = getattr(job, "shipped", None)
    if shipped is None or not (imports or ship):
        return job
    if new := sorted(set(imports) - set(_imports(msgspec.to_builtins(job)))):
        raise BadInput(f"The run began without --import {new[0]}, which could change its results. Drop it.")
    return msgspec.structs.replace(job, shipped=shipped_files(ship) | shipped)


def _imports(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value.get("imports") or ()
    if isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _imports(inner)


def enter_run(job: Job, run: RunFolder) -> None:
    """Work where the run began, so that its modules and relative paths mean what they did."""
    began = Path(run.manifest.folder)
    if began.is_dir() and began != Path.cwd():
        run.path = run.path.absolute()
        os.chdir(began)
    sys.path[:0] = [str(root) for root in (*job.import_roots(), Path.cwd()) if str(root) not in sys.path]
