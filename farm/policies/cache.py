"""What was made of each model file, kept by content so that it is loaded only once."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import time
from pathlib import Path

import msgspec

from farm.files import cache_folder, write_whole
from farm.kernels import network
from farm.policies.artifact import PolicyArtifact
from farm.work import FileRef

KEPT_SECONDS = 30 * 24 * 3600
_VERSION_FILES = {"stable_baselines3": "version.txt", "sb3_contrib": "version.txt", "torch": "version.py"}


class Prepared(msgspec.Struct, frozen=True):
    spec: PolicyArtifact
    """What the model file alone tells."""
    file: FileRef
    """The network, or the model without its optimisers. A copy, since training may overwrite the source."""


def keep_file(content: bytes, suffix: str) -> FileRef:
    digest = hashlib.sha256(content).hexdigest()
    path = _folder() / f"{digest}{suffix}"
    file = FileRef(str(path), digest, len(content))
    if not is_intact(file):
        write_whole(path, content)
    return file


def remember(source: FileRef, prepared: Prepared) -> None:
    write_whole(_entry(source), msgspec.json.encode(prepared))
    _forget_unused(_folder())


def recall(source: FileRef) -> Prepared | None:
    entry = _entry(source)
    try:
        prepared = msgspec.json.decode(entry.read_bytes(), type=Prepared)
        os.utime(entry)
    except (OSError, msgspec.DecodeError):
        return None
    return prepared if is_intact(prepared.file) else None


def is_intact(file: FileRef) -> bool:
    """Also marks the file as used."""
    try:
        os.utime(file.path)
        return FileRef.of(Path(file.path)) == file
    except OSError:
        return False


def _folder() -> Path:
    return cache_folder("policies")


def _entry(source: FileRef) -> Path:
    return _folder() / f"{source.sha256}-{_code_version()}.json"


@functools.cache
def _code_version() -> str:
    """Changes with the libraries and with the code that lowers. Reading files beats importing them."""
    files = [Path(network.__file__), Path(__file__), *sorted(Path(__file__).with_name("sb3").glob("*.py"))]
    for package, name in _VERSION_FILES.items():
        if (found := importlib.util.find_spec(package)) and found.origin:
            files.append(Path(found.origin).with_name(name))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files if file.is_file())).hexdigest()[:16]


@functools.cache
def _forget_unused(folder: Path) -> None:
    """Once in a process."""
    for file in folder.iterdir():
        with contextlib.suppress(OSError):
            if file.stat().st_mtime < time.time() - KEPT_SECONDS:
                file.unlink()
