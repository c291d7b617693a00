"""The disk cache, for what can be made again."""

import contextlib
import functools
import hashlib
import os
import time
from pathlib import Path
from typing import Any

import msgspec

from farm.errors import BadInput
from farm.files import cache_folder, write_whole
from farm.work import FileRef

KEPT_SECONDS = 30 * 24 * 3600
_CHECKSUM_BYTES = 32


class Cache:
    """One folder of it. A damaged entry counts as missing, and one unused for a month is removed."""

    def __init__(self, name: str) -> None:
        self._name = name

    def get(self, key: Any, kind: Any = bytes) -> Any:
        """The value of this type that was put under the key, or None. A key is any plain data."""
        path = self._entry(key)
        with contextlib.suppress(OSError, msgspec.DecodeError):
            stored = path.read_bytes()
            checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if hashlib.sha256(content).digest() == checksum:
                os.utime(path)
                return msgspec.msgpack.decode(content, type=kind)
        return None

    def put(self, key: Any, value: Any) -> None:
        """A full disk costs only the time to make the value again."""
        content, path = msgspec.msgpack.encode(value), self._entry(key)
        with contextlib.suppress(OSError):
            write_whole(path, hashlib.sha256(content).digest() + content)
            _remove_unused(path.parent)

    def keep(self, content: bytes, suffix: str) -> FileRef:
        """A file with this content, for workers to read."""
        digest = hashlib.sha256(content).hexdigest()
        path = cache_folder(self._name) / f"{digest}{suffix}"
        file = FileRef(str(path), digest, len(content))
        if not is_intact(file):
            try:
                write_whole(path, content)
            except OSError as error:
                raise BadInput(
                    f"Cannot write to the cache in {path.parent}: {error.strerror}. "
                    "Free some space, or name another folder in FARM_CACHE."
                ) from error
        return file

    def _entry(self, key: Any) -> Path:
        described = msgspec.msgpack.encode(key, order="sorted")
        return cache_folder(self._name) / hashlib.sha256(described).hexdigest()


def is_intact(file: FileRef) -> bool:
    """Whether a kept file is still there and whole. This also marks it as used."""
    try:
        os.utime(file.path)
        return FileRef.of(Path(file.path)) == file
    except OSError:
        return False


@functools.cache
def source_digest() -> str:
    """Of all of farm's source. In a key, it keeps what other code made from loading, wherever that lies."""
    root, digest = Path(__file__).parent, hashlib.sha256()
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith(".py")):
            digest.update(Path(folder, name).read_bytes())
    return digest.hexdigest()


@functools.cache
def _remove_unused(folder: Path) -> None:
    """Once in a process."""
    for file in folder.iterdir():
        with contextlib.suppress(OSError):
            if file.stat().st_mtime < time.time() - KEPT_SECONDS:
                file.unlink()
