"""File staging: gets a task's files onto a host, and keeps them there by their content."""

import contextlib
import hashlib
import os
import queue
import shutil
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from farm.cluster import messages as wire
from farm.cluster.events import Wakeup
from farm.cluster.host.pool import ReadyTask
from farm.cluster.transport.connections import Link
from farm.cluster.transport.sockets import Network

_WINDOW = 16
_RETRY_SECONDS = 5.0
MOST_BYTES = 10 * 2**30
_ABANDONED_SECONDS = 3600


class FileCache:
    """Files by content hash, within a bound on their total size."""

    def __init__(self, folder: Path, most_bytes: int = MOST_BYTES) -> None:
        self._folder = folder
        self._most_bytes = most_bytes

    def path(self, sha256: str) -> Path:
        return self._folder / sha256

    def mark_used(self, sha256: str) -> None:
        with contextlib.suppress(OSError):
            os.utime(self.path(sha256), ns=(time.time_ns(), self.path(sha256).stat().st_mtime_ns))

    def store(self, sha256: str, chunks: Iterable[bytes]) -> bool:
        """Keeps the content only if it has that hash."""
        self._folder.mkdir(parents=True, exist_ok=True)
        partial = self._folder / f".{os.urandom(8).hex()}"
        digest = hashlib.sha256()
        try:
            with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o400), "wb") as file:
                for chunk in chunks:
                    digest.update(chunk)
                    file.write(chunk)
            if digest.hexdigest() == sha256:
                partial.replace(self.path(sha256))
        finally:
            partial.unlink(missing_ok=True)
        return digest.hexdigest() == sha256

    def make_room(self, size: int, in_use: Collection[str]) -> None:
        """Removes the files that were used longest ago. The present run's stay, whatever their size."""
        files = []
        for path in self._folder.glob("*"):
            with contextlib.suppress(OSError):
                status = path.stat()
                if not path.name.startswith("."):
                    files.append((status.st_atime_ns, status.st_size, path))
                elif time.time() - status.st_mtime > _ABANDONED_SECONDS:
                    path.unlink()
        excess = size + sum(size for _, size, _ in files) - self._most_bytes
        for _, size, path in sorted(files):
            if excess > 0 and path.name not in in_use:
                path.unlink(missing_ok=True)
                excess -= size


class Abandoned(Exception):
    """The file is no longer wanted."""


class Downloads:
    """Fetches files from the collector, chunk by chunk."""

    def __init__(self, link: Link, stopping: threading.Event) -> None:
        self._network = Network()
        self._channel = link.open_for_files(self._network)
        self._stopping = stopping

    def chunks(self, file: wire.File) -> Iterator[bytes]:
        arrived: dict[int, bytes] = {}
        offsets = range(0, file.size, wire.CHUNK_BYTES)
        asked = 0
        for place, offset in enumerate(offsets):
            while offset not in arrived:
                for wanted in offsets[asked : place + _WINDOW]:
                    if wanted not in arrived:
                        self._channel.send(wire.Fetch(file.sha256, wanted))
                asked = place + _WINDOW
                if not self._receive(file, offset, arrived):
                    asked = place
            yield arrived.pop(offset)

    def close(self) -> None:
        self._network.close()

    def _receive(self, file: wire.File, offset: int, arrived: dict[int, bytes]) -> bool:
        """False if nothing came for a while, as when a link was cut with requests in it."""
        deadline = time.monotonic() + _RETRY_SECONDS
        while not self._network.wait([self._channel], 0.1):
            if self._stopping.is_set():
                raise Abandoned
            if time.monotonic() > deadline:
                return False
        for received in self._channel.receive():
            chunk = wire.decode(received.data)
            if isinstance(chunk, wire.Chunk) and chunk.sha256 == file.sha256 and chunk.offset >= offset:
                if chunk.data is None or self._stopping.is_set():
                    raise Abandoned
                arrived[chunk.offset] = chunk.data
        return True


class StagingResult(NamedTuple):
    task: int
    outcome: ReadyTask | wire.Broken | None
    """None if the collector no longer has the task."""
    outdates_workers: bool = False
    """A module that they may have imported has changed."""


class _Changed(Exception):
    pass


class FileStaging:
    """Works on a thread of its own, so that heartbeats go on meanwhile.

    With no cache, this is the collector's machine and files are used where they are.
    """

    def __init__(self, link: Link, folder: Path, cache: FileCache | None) -> None:
        self.wakeup = Wakeup()
        self._link = link
        self._folder = folder
        self._cache = cache
        self._wanted: queue.SimpleQueue[wire.Define | None] = queue.SimpleQueue()
        self._ready: queue.SimpleQueue[StagingResult] = queue.SimpleQueue()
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

    def collect(self) -> Iterator[StagingResult]:
        self.wakeup.clear()
        while not self._ready.empty():
            yield self._ready.get()

    def close(self) -> None:
        self._stopping.set()
        self._wanted.put(None)
        self._thread.join(0.3)
        self.wakeup.close()

    def _serve(self) -> None:
        while (define := self._wanted.get()) and not self._stopping.is_set():
            try:
                staged = StagingResult(define.task, self._prepare(define), self._note_modules(define))
            except (Abandoned, wire.Malformed):
                staged = StagingResult(define.task, None)
            except _Changed as error:
                staged = StagingResult(
                    define.task, wire.Broken(0, str(error), building=True, changed_file=True)
                )
            except (OSError, ValueError) as error:
                reason = (
                    f"The run's files cannot be stored there: {error}. "
                    "Free some space, or move the folders with FARM_CACHE and TMPDIR."
                )
                staged = StagingResult(
                    define.task, wire.Broken(0, wire.sendable(reason), building=True, final=True)
                )
            self._ready.put(staged)
            self.wakeup.set()

    def _prepare(self, define: wire.Define) -> ReadyTask:
        everything = [*define.files.values(), *define.shipped.values()]
        if self._cache is None:
            folder, search_path = define.folder, define.search_path
            paths = {key: file.path for key, file in define.files.items()}
            checked = everything
            if changed := next((file for file in everything if not self._holds(file)), None):
                raise _Changed(changed.describe_change())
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
        return ReadyTask(wire.encode(setup), define.stall_seconds)

    def _holds(self, file: wire.File) -> bool:
        if found := file.verify(self._stamps.get(file)):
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
                        raise _Changed(file.describe_change())
                    copy = _copy_of(file, cache)
                    self._stamps[copy] = copy.stamp()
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
