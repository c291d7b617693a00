"""What commands that compute have in common: a session around the job, then its result."""

import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from farm.cli.farm_flags import FarmFlags
from farm.errors import RunStopped

if TYPE_CHECKING:
    from farm.jobs.job import Job, Result
    from farm.jobs.session import Session


def begin(
    flags: dict[str, Any],
    prepare: Callable[["Session"], "Job"],
    preload: Sequence[str] = (),
    before: Callable[[], None] = lambda: None,
) -> int:
    """Runs the job that `prepare` makes, and returns the exit status. `flags` holds the `run_flags`.

    Workers start, and import the `preload` modules, while `prepare` runs.
    """
    from farm.store.folder import require_vacant

    out, as_json = flags["out"], flags["as_json"]
    if out:
        require_vacant(out)
    with open_session(flags, preload, before) as session:
        result = session.start(prepare(session), out, click.get_current_context().obj["arguments"])
    return show(result, as_json, session.display.warned)


@contextlib.contextmanager
def open_session(
    flags: dict[str, Any], preload: Sequence[str] = (), before: Callable[[], None] = lambda: None
) -> Iterator["Session"]:
    """`before` runs once the flags' paths are resolved, and before any worker starts."""
    from farm.jobs.session import Session
    from farm.report.progress import TerminalDisplay

    farm = FarmFlags(flags)
    options = farm.options()
    before()
    session = Session(options, TerminalDisplay(), preload)
    session.began = click.get_current_context().obj["began"]
    try:
        with session:
            yield session
    except (KeyboardInterrupt, RunStopped) as error:
        if session.folder and session.folder.exists():
            command = shlex.join(["farm", "resume", str(session.folder), *farm.as_arguments()])
            error.add_note(f"What was finished is saved. To continue:\n  {command}")
        raise


def show(result: "Result", as_json: bool, warned: Sequence[str] = ()) -> int:
    """Prints the result, and returns the exit status. `warned` holds the warnings already shown."""
    from farm.report.printing import print_json, print_result

    if as_json:
        print_json(getattr(result, "lazy_json", result.to_json)(), result.document(), warned)
    else:
        print_result(result.document(), warned)
    return getattr(result, "exit_status", 0 if result.clean else 1)


@contextlib.contextmanager
def output_to_stderr() -> Iterator[None]:
    """For user code that runs in this process, whose prints are no part of the result."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
