"""Paths as users type them, farm's own folders, whole-or-nothing writes, and walks of users' folders."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from farm.errors import BadInput

MOST_FOLDERS = 50_000
_NOT_THE_USERS = ("__MACOSX", "__pycache__", "node_modules", "site-packages")


def cache_folder(name: str) -> Path:
    """A folder for things that can be made again. `FARM_CACHE` moves it."""
    folder = expand_home(os.environ.get("FARM_CACHE") or platformdirs.user_cache_dir("farm")) / name
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder.absolute()
    folder = _private_temporary_folder() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def config_folder() -> Path:
    return Path(platformdirs.user_config_dir("farm"))


def expand_home(path: str | os.PathLike[str]) -> Path:
    """`Path.expanduser` raises for a name such as `~$notes`, which is no user's."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def write_whole(path: Path, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to. Readers and crashes see the old file or the new one, never a part."""
    if path.exists() and not path.is_file():
        # A device or a pipe is written to, not replaced.
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(6).hex()}{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _private_temporary_folder() -> Path:
    """For a read-only home. Caches hold code, so a folder that another user made is not used."""
    folder = Path(tempfile.gettempdir()) / f"farm-cache-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder if folder.lstat().st_uid == os.getuid() else Path(tempfile.mkdtemp(prefix="farm-cache-"))


def walk_folders(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder once, links included, with the names of its files. Sorted, and without hidden ones."""
    seen: set[str] = set()
    for folder, inner, files in os.walk(root, followlinks=True, onerror=_refuse):
        if (real := os.path.realpath(folder)) in seen:
            inner.clear()
            continue
        seen.add(real)
        if len(seen) > MOST_FOLDERS:
            raise BadInput(f"{root} holds over {MOST_FOLDERS:,} folders. Give one nearer to the runs.")
        inner[:] = _visible(inner)
        yield Path(folder), _visible(files)


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith(".") and name not in _NOT_THE_USERS)


def _refuse(error: OSError) -> None:
    raise BadInput(f"Cannot read {error.filename}: {error.strerror}. Check the path.") from error
