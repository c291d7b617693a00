"""Content hashes, remembered for large files so that a data set is not read through at every start."""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterable
from pathlib import Path

from farm.cache import Cache
from farm.errors import BadInput
from farm.work import FileRef

WORTH_REMEMBERING_BYTES = 16 * 2**20
_COARSEST_CLOCK_SECONDS = 2
_REMEMBERED = Cache("digests")
_RESTORE = "Put the original back, or start a new run."


def file_ref(path: Path) -> FileRef:
    """As `FileRef.of`. A large file is read again once its inode, its size or either of its times changes."""
    status = path.stat()
    if status.st_size < WORTH_REMEMBERING_BYTES:
        return FileRef.of(path)
    key = [os.fsencode(path.resolve()), _stamp(status)]
    if digest := _REMEMBERED.get(key, str):
        return FileRef(str(path.absolute()), digest, status.st_size)
    # A file that was written a moment ago could be written again with no change to its times.
    settled = time.time() - status.st_ctime > _COARSEST_CLOCK_SECONDS
    file = FileRef.of(path)
    if settled and _stamp(path.stat()) == _stamp(status):
        _REMEMBERED.put(key, file.sha256)
    return file


def read_file_ref(path: Path, remedy: str = "Check the path.") -> FileRef:
    """As `file_ref`, for a file that the user gave."""
    try:
        return file_ref(path)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. {remedy}") from error


def require_unchanged(files: Iterable[FileRef]) -> None:
    """Refuses to go on with a run whose inputs are no longer what it recorded."""
    for file in set(files):
        if read_file_ref(Path(file.path), f"The run uses it. {_RESTORE}").sha256 != file.sha256:
            raise BadInput(
                f"{file.path} has changed since the run began, so new rows would not match the old. "
                f"{_RESTORE}"
            )


def read_unchanged(file: FileRef) -> bytes:
    """The content that was hashed, though training may be writing the file again."""
    with contextlib.suppress(OSError):
        content = Path(file.path).read_bytes()
        if hashlib.sha256(content).hexdigest() == file.sha256:
            return content
    raise BadInput(f"{file.path} changed while it was being read. If training still writes it, use a copy.")


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
