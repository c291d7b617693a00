"""Which of the user's modules and data files some code really imports and opens."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from farm.files import cache_folder
from farm.inputs.digests import file_ref
from farm.inputs.user_code import imported_modules, is_installed, own_code
from farm.work import FileRef

MOST_FILES = 2000
MOST_BYTES = 2**31
"""Data past these limits is not recorded, since hashing it would hold up the run."""

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", "/lib", "/run/", "/var/run/", "/var/cache/")
_CODE = (".py", ".pyc", ".so", ".pyd")
_WRITING = os.O_WRONLY | os.O_RDWR
_active: list["Recording"] = []
_is_hooked = False


class Recording:
    """It sees what Python opens. A file that native code opens by itself must be `add`ed."""

    def __init__(self) -> None:
        self._read: dict[str, None] = {}
        self._written: set[str] = set()
        self._modules: set[str] = set()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        global _is_hooked
        if not _is_hooked:
            sys.addaudithook(_on_event)
            _is_hooked = True
        before = imported_modules()
        _active.append(self)
        try:
            yield
        finally:
            _active.remove(self)
            self._modules |= imported_modules() - before

    def add(self, path: Any, flags: int = os.O_RDONLY) -> None:
        if not isinstance(path, str | bytes | os.PathLike):
            return
        path = os.path.abspath(os.fsdecode(path))  # noqa: PTH100
        if flags & _WRITING:
            self._written.add(path)
        else:
            self._read[path] = None

    def code(self) -> dict[str, FileRef]:
        return own_code(self._modules)

    def data(self, others: Iterable[str | Path] = ()) -> dict[str, FileRef]:
        """The files that were only read, but for `others`.

        One under the working folder is keyed by its relative path, and any other by its absolute one.
        """
        skipped = self._written | set(map(str, others))
        files: dict[str, FileRef] = {}
        room = MOST_BYTES
        for path in [Path(path) for path in self._read if path not in skipped and _may_be_data(path)]:
            with contextlib.suppress(OSError):
                if len(files) < MOST_FILES and path.is_file() and path.stat().st_size <= room:
                    key = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
                    files[key.as_posix()] = file_ref(path)
                    room -= path.stat().st_size
        return files


def shippable(files: dict[str, FileRef]) -> dict[str, FileRef]:
    """Those of the recorded files that a remote worker finds by the same relative path."""
    return {key: file for key, file in files.items() if not key.startswith("/")}


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        for recording in _active:
            recording.add(arguments[0], arguments[2])


def _may_be_data(path: str) -> bool:
    if path.endswith(_CODE) or not path.isprintable():
        return False
    if not path.startswith(f"{Path.cwd()}/") and path.startswith((*_SYSTEM, f"{Path.home()}/.", sys.prefix)):
        return False
    own = (Path(__file__).parent.parent, cache_folder(""))
    return not (is_installed(Path(path)) or any(map(Path(path).is_relative_to, own)))
