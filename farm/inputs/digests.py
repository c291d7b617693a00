"""Content hashes, remembered for large files so that a data set is not read through at every start."""

import contextlib
import hashlib
import os
import time
from pathlib import Path

from farm.files import cache_folder, write_whole
from farm.work import FileRef

WORTH_REMEMBERING_BYTES = 16 * 2**20
_COARSEST_CLOCK_SECONDS = 2


def file_ref(path: Path) -> FileRef:
    """As `FileRef.of`. A large file is read again once its inode, its size or either of its times changes."""
    status = path.stat()
    if status.st_size < WORTH_REMEMBERING_BYTES:
        return FileRef.of(path)
    entry = cache_folder("digests") / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    with contextlib.suppress(OSError, ValueError):
        stamp, digest = entry.read_text().split()
        if stamp == _stamp(status) and len(digest) == 64:
            return FileRef(str(path.absolute()), digest, status.st_size)
    # A file that was written a moment ago could be written again with no change to its times.
    settled = time.time() - status.st_ctime > _COARSEST_CLOCK_SECONDS
    file = FileRef.of(path)
    if settled and _stamp(path.stat()) == _stamp(status):
        with contextlib.suppress(OSError):
            write_whole(entry, f"{_stamp(status)} {file.sha256}".encode())
    return file


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
