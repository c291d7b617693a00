"""Gets a task's files ready, on a thread of its own so that heartbeats go on meanwhile."""

import contextlib
import queue
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from farm.cluster import messages as wire
from farm.cluster.host.cache import FileCache
from farm.cluster.host.downloads import Abandoned, Downloads
from farm.cluster.host.process import Prepared
from farm.cluster.host.stamps import describe_change, stamp, verify
from farm.cluster.timing import Bell
from farm.cluster.transport.link import Link


class Supply(NamedTuple):
    task: int
    outcome: Prepared | wire.Broken | None
    """None if the collector no longer has the task."""
    outdates_workers: bool = False
    """A module that they may have imported has changed."""


class _Changed(Exception):
    pass


class Supplies:
    """With no cache, this is the collector's machine and files are used where they are."""

    def __init__(self, link: Link, folder: Path, cache: FileCache | None) -> None:
        self.bell = Bell()
        self._link, self._folder, self._cache = link, folder, cache
        self._wanted: queue.SimpleQueue[wire.Define | None] = queue.SimpleQueue()
        self._ready: queue.SimpleQueue[Supply] = queue.SimpleQueue()
        self._stopping = threading.Event()
        self._run = -1
        self._stamps: dict[wire.File, list[int]] = {}
        self._in_use: set[str] = set()
        self._laid_out: dict[str, str] = {}
        self._seen_by_workers: dict[str, str] = {}
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def request(self, define: wire.Define) -> None:
        self._wanted.put(define)

    def collect(self) -> Iterator[Supply]:
        self.bell.clear()
        while not self._ready.empty():
            yield self._ready.get()

    def close(self) -> None:
        self._stopping.set()
        self._wanted.put(None)
        self._thread.join(0.3)
        self.bell.close()

    def _serve(self) -> None:
        while (define := self._wanted.get()) and not self._stopping.is_set():
            try:
                supply = Supply(define.task, self._prepare(define), self._note_modules(define))
            except (Abandoned, wire.Malformed):
                supply = Supply(define.task, None)
            except _Changed as error:
                supply = Supply(define.task, wire.Broken(0, str(error), building=True, changed_file=True))
            except (OSError, ValueError) as error:
                reason = (
                    f"The run's files cannot be stored there: {error}. "
                    "Free some space, or move the folders with FARM_CACHE and TMPDIR."
                )
                supply = Supply(define.task, wire.Broken(0, wire.sendable(reason), building=True, final=True))
            self._ready.put(supply)
            self.bell.ring()

    def _prepare(self, define: wire.Define) -> Prepared:
        everything = [*define.files.values(), *define.shipped.values()]
        if self._cache is None:
            folder, search_path = define.folder, define.search_path
            paths = {key: file.path for key, file in define.files.items()}
            checked = everything
            if changed := next((file for file in everything if not self._holds(file)), None):
                raise _Changed(describe_change(changed.path))
        else:
            if define.run != self._run:
                self._begin_run(define)
            self._download(everything, self._cache)
            folder = str(self._lay_out(define.shipped, self._cache))
            search_path = [folder]
            paths = {key: self._name(file, self._cache) for key, file in define.files.items()}
            checked = [_copy_of(file, self._cache) for file in define.files.values()]
        setup = wire.Setup(
            *(define.fingerprint, define.entry, define.payload, paths),
            *([(file, self._stamps[file]) for file in checked], define.packages, folder, search_path),
            local=self._cache is None,
            memory=define.memory,
        )
        return Prepared(wire.encode(setup), define.stall_seconds)

    def _holds(self, file: wire.File) -> bool:
        if found := verify(file, self._stamps.get(file)):
            self._stamps[file] = found
        return bool(found)

    def _begin_run(self, define: wire.Define) -> None:
        """An earlier run's files must not show in this one's folder."""
        self._run = define.run
        self._in_use.clear()
        if not self._laid_out.items() <= _hashes(define.shipped).items():
            self._laid_out.clear()
            for entry in (self._folder / "shipped").iterdir():
                if entry.is_dir() and not entry.is_symlink():
                    shutil.rmtree(entry)
                else:
                    entry.unlink()

    def _download(self, files: list[wire.File], cache: FileCache) -> None:
        self._in_use.update(file.sha256 for file in files)
        missing = {file.sha256: file for file in files if not self._holds(_copy_of(file, cache))}
        if missing:
            cache.make_room(sum(file.size for file in missing.values()), self._in_use)
            with contextlib.closing(Downloads(self._link, self._stopping)) as downloads:
                for file in missing.values():
                    if not cache.store(file.sha256, downloads.chunks(file)):
                        raise _Changed(describe_change(file.path))
                    copy = _copy_of(file, cache)
                    self._stamps[copy] = stamp(copy.path)
        for file in files:
            cache.mark_used(file.sha256)

    def _lay_out(self, shipped: dict[str, wire.File], cache: FileCache) -> Path:
        root = self._folder / "shipped"
        root.mkdir(exist_ok=True)
        for name, file in shipped.items():
            if self._laid_out.get(name) != file.sha256:
                if name.startswith("/") or ".." in PurePosixPath(name).parts:
                    raise ValueError(f"{name} is outside the folder for shipped files")
                target = root / name
                target.parent.mkdir(parents=True, exist_ok=True)
                target.unlink(missing_ok=True)
                shutil.copyfile(cache.path(file.sha256), target)
                target.chmod(0o700)  # It may be a simulator's program.
                self._laid_out[name] = file.sha256
        return root

    def _name(self, file: wire.File, cache: FileCache) -> str:
        """A path with the original's name, since loaders go by the suffix."""
        link = self._folder / "files" / file.sha256 / Path(file.path).name
        if not link.is_symlink():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(cache.path(file.sha256))
        return str(link)

    def _note_modules(self, define: wire.Define) -> bool:
        hashes = _hashes(define.shipped)
        changed = any(self._seen_by_workers.get(name, digest) != digest for name, digest in hashes.items())
        self._seen_by_workers = hashes if changed else self._seen_by_workers | hashes
        return changed


def _hashes(files: dict[str, wire.File]) -> dict[str, str]:
    return {name: file.sha256 for name, file in files.items()}


def _copy_of(file: wire.File, cache: FileCache) -> wire.File:
    return wire.File(str(cache.path(file.sha256)), file.sha256, file.size)
