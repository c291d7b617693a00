"""Paths as users type them, farm's own folders, and files that are written whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    """A folder for things that can be made again. `FARM_CACHE` moves it."""
    folder = Path(os.environ.get("FARM_CACHE") or platformdirs.user_cache_dir("farm")).expanduser() / name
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
