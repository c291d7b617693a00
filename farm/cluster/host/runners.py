"""A worker's few most recent runners."""

import importlib
import importlib.util
import os
import sys
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

from farm.cluster.host.stamps import describe_change, verify
from farm.cluster.messages import RUNNERS_KEPT, Setup
from farm.errors import BadInput
from farm.inputs.references import resolve_reference
from farm.process.cleanup import close_at_exit
from farm.process.resources import set_memory_allowance
from farm.process.watchdog import awake_seconds, starting
from farm.work import Runner


class ChangedFile(Exception):
    pass


class Runners:
    def __init__(self) -> None:
        self._kept: OrderedDict[str, Runner] = OrderedDict()
        self._closers: dict[str, Callable[[], None]] = {}
        self._own_path = list(sys.path)
        self._search_path: list[str] = []
        self._active: Setup | None = None

    def look_in(self, search_path: list[str]) -> None:
        if search_path != self._search_path:
            sys.path[:] = dict.fromkeys([*search_path, *self._own_path])
            self._search_path = search_path

    def get(self, setup: Setup) -> tuple[Runner, float]:
        """The task's runner, and how long it took to build if it was not at hand."""
        if setup is not self._active:
            os.chdir(setup.folder)
            self.look_in(setup.search_path)
            set_memory_allowance(setup.memory)
            self._active = setup
        if setup.fingerprint in self._kept:
            self._kept.move_to_end(setup.fingerprint)
            return self._kept[setup.fingerprint], 0.0
        while len(self._kept) >= RUNNERS_KEPT:
            self.drop(next(iter(self._kept)))
        began = awake_seconds()
        try:
            self._kept[setup.fingerprint] = runner = _build(setup)
            if hasattr(runner, "close"):
                self._closers[setup.fingerprint] = close_at_exit(runner.close)
        finally:
            # Checked afterwards, so that no change can slip in between the check and the reading.
            for file, known in setup.checked:
                if not verify(file, known):
                    raise ChangedFile(describe_change(file.path))
        return runner, awake_seconds() - began

    def drop(self, fingerprint: str) -> None:
        self._kept.pop(fingerprint, None)
        if close := self._closers.pop(fingerprint, None):
            with starting():
                close()


def _build(setup: Setup) -> Runner:
    importlib.invalidate_caches()
    if missing := [name for name in setup.packages if not _can_import(name)]:
        remedy = "Install it." if setup.local else "Install it there, or send it with --ship."
        raise BadInput(f"{sys.executable} lacks the package {', '.join(missing)}. {remedy}")
    files = {key: Path(path) for key, path in setup.files.items()}
    return resolve_reference(setup.entry)(setup.payload, files)


def _can_import(name: str) -> bool:
    try:
        return name in sys.modules or importlib.util.find_spec(name) is not None
    except ImportError:
        return False
