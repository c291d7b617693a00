"""A run folder: what was asked, the results, and the lock of its one writer."""

import contextlib
import errno
import fcntl
import itertools
import shutil
import time
from pathlib import Path
from typing import IO, Any

import msgspec

from farm.errors import BadInput, RunStopped
from farm.files import write_whole
from farm.inputs.text import read_text
from farm.store.damage import make_writable, require_sound
from farm.store.database import moved, require_short
from farm.store.format1 import upgrade_job
from farm.store.results import Activity, Results
from farm.work import FileRef

FORMAT = 2
_MANIFEST = "run.json"
_RESULTS = "results.sqlite"
_LOCK = "lock"
_FILES = "files"
_MOST_MANIFEST_BYTES = 2**28


class Manifest(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    kind: str
    created: str
    command: list[str]
    """The arguments of the command that began the run. Empty if it began in Python."""
    folder: str
    """The working folder of that command, where the user's modules are found."""
    versions: dict[str, str]
    job: dict[str, Any]


class _Format(msgspec.Struct):
    format: int


class RunFolder:
    def __init__(self, path: Path, manifest: Manifest, results: Results, lock: IO[bytes] | None) -> None:
        self.path = path
        self.manifest = manifest
        self.results = results
        self.repaired = ""
        """What to tell the user, if opening the run for writing found damage."""
        self._lock = lock

    @classmethod
    def create(cls, path: Path | None, manifest: Manifest, keep: list[FileRef]) -> "RunFolder":
        """Begin a run in `path`, or in a new folder under `runs/`. The files in `keep` are copied in."""
        _require_text(manifest)
        with contextlib.ExitStack() as undo:
            try:
                path = path or _claim_new_folder(manifest.kind)
                require_vacant(path)
                path.mkdir(parents=True, exist_ok=True)
                lock = undo.enter_context(_take_lock(path))
                require_vacant(path)
                for file in keep:
                    (path / _FILES).mkdir(exist_ok=True)
                    shutil.copyfile(file.path, path / _FILES / file.sha256)
            except OSError as error:
                raise _cannot_make(path or Path("runs"), error) from error
            run = cls(path, manifest, Results(path / _RESULTS, "rwc"), lock)
            # Last, so that a folder is either a whole run or free to be used again.
            run.save_manifest()
            undo.pop_all()
        return run

    @classmethod
    def open(cls, path: Path, *, write: bool = False) -> "RunFolder":
        """A reader changes nothing, and refuses damage. A writer migrates the run, and repairs it."""
        manifest = _read_manifest(path)
        if not write:
            return cls._open_to_read(path, manifest)
        with contextlib.ExitStack() as undo:
            try:
                lock = undo.enter_context(_take_lock(path))
            except OSError as error:
                raise BadInput(
                    f"Cannot write to {path}: {error.strerror}. Copy the run elsewhere."
                ) from error
            manifest = _read_manifest(path)
            damage = make_writable(path / _RESULTS)
            run = cls(path, manifest, Results(path / _RESULTS, "rw"), lock)
            undo.callback(run.close)
            if damage:
                run._note_repair(damage)
            if manifest.format < FORMAT:
                manifest.format = FORMAT
                run.save_manifest()
            undo.pop_all()
        return run

    @classmethod
    def _open_to_read(cls, path: Path, manifest: Manifest) -> "RunFolder":
        run = cls(path, manifest, Results(path / _RESULTS), None)
        with contextlib.ExitStack() as undo:
            undo.callback(run.close)
            # A live run's writer has made this check, and would have to wait for another.
            if not run.is_live():
                require_sound(run.results.database)
            undo.pop_all()
        return run

    def _note_repair(self, damage: str) -> None:
        self.repaired = (
            f"{self.path / _RESULTS} was damaged ({damage}). The undamaged rows were kept, and the rest are "
            "computed again. A copy of the damaged file is beside it."
        )
        activity = Activity.load(self.results)
        activity.finished = False
        activity.stopped_by = "damaged rows were removed"
        activity.save(self.results)
        self.results.commit()

    def save_manifest(self) -> None:
        if not self.path.exists():
            raise moved(self.path)
        try:
            write_whole(
                self.path / _MANIFEST, msgspec.json.format(msgspec.json.encode(self.manifest)) + b"\n"
            )
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            advice = "Free some space." if full else "Check that the folder can be written to."
            raise RunStopped(f"Cannot save to {self.path}: {error.strerror}. {advice}") from error

    def locate(self, file: FileRef) -> FileRef:
        """The run's own copy of a file if it keeps one, wherever the folder has moved."""
        copy = self.path / _FILES / file.sha256
        return FileRef(str(copy.absolute()), file.sha256, file.size) if copy.exists() else file

    def owns(self, path: Path) -> bool:
        return path.resolve() in [(self.path / name).resolve() for name in (_MANIFEST, _RESULTS, _LOCK)]

    def is_live(self) -> bool:
        """Whether some process is writing to the run."""
        try:
            with (self.path / _LOCK).open("rb") as file:
                return not _try_lock(file, fcntl.LOCK_SH)
        except OSError:
            return False

    def erase(self) -> None:
        """Undo `create`, for a run that was refused before any work."""
        for name in (_MANIFEST, _RESULTS, _LOCK):
            (self.path / name).unlink(missing_ok=True)
        shutil.rmtree(self.path / _FILES, ignore_errors=True)
        self.close()
        with contextlib.suppress(OSError):
            self.path.rmdir()

    def close(self) -> None:
        self.results.close()
        if self._lock:
            self._lock.close()

    def __enter__(self) -> "RunFolder":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def is_run_folder(path: Path) -> bool:
    try:
        return (path / _MANIFEST).is_file() and (path / _RESULTS).is_file()
    except OSError:
        return False


def require_vacant(path: Path) -> None:
    try:
        taken = (path / _MANIFEST).exists()
    except OSError as error:
        raise _cannot_make(path, error) from error
    if taken:
        raise BadInput(
            f"{path} already holds a run. Choose another folder with --out, or go on with `farm resume`."
        )
    require_short(path / _RESULTS, spare=8)  # A rebuild writes under a longer name.
    if path.exists() and not path.is_dir():
        raise BadInput(f"{path} is a file. Give --out a new or empty folder.")
    # Files of other names, such as a job's log, are safe. Ours are left only by a start that was cut short.
    ours = (path / _LOCK).exists() and not _holds_rows(path / _RESULTS)
    for name in (_RESULTS, _FILES, "report.html"):
        if (path / name).exists() and not ours:
            raise BadInput(f"{path} already holds {name}. Give --out a new or empty folder.")


def _cannot_make(path: Path, error: OSError) -> BadInput:
    return BadInput(f"Cannot make the run folder {path}: {error.strerror}. Choose another with --out.")


def _holds_rows(path: Path) -> bool:
    with contextlib.suppress(BadInput), contextlib.closing(Results(path)) as results:
        return bool(results.units_by_host())
    return False


def _claim_new_folder(kind: str) -> Path:
    Path("runs").mkdir(exist_ok=True)
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{kind}"
    for number in itertools.count(1):
        path = Path("runs", name if number == 1 else f"{name}-{number}")
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            break
    return path


def _read_manifest(path: Path) -> Manifest:
    try:
        found = (path / _MANIFEST).is_file()
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if not found:
        cause = f"has no {_MANIFEST}" if path.is_dir() else "is not a folder"
        raise BadInput(f"{path} {cause}. Give the run folder that the command printed, or that --out named.")
    text = read_text(path / _MANIFEST, _MOST_MANIFEST_BYTES)
    try:
        if (version := msgspec.json.decode(text, type=_Format).format) > FORMAT:
            raise BadInput(
                f"{path} was made by a newer farm (format {version}; this one reads up to {FORMAT}). "
                "Upgrade farm to open it."
            )
        manifest = msgspec.json.decode(text, type=Manifest)
        if version == 1:
            manifest.job = upgrade_job(manifest.kind, manifest.job)
        return manifest
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"{path / _MANIFEST} is damaged: {error}. Restore it, or start a new run.") from error


def _require_text(manifest: Manifest) -> None:
    try:
        msgspec.json.encode(manifest)
    except UnicodeEncodeError as error:
        raise BadInput(
            f"The name {error.object!a} is not text in this locale's encoding, so a run cannot record it. "
            "Rename it, or if it is UTF-8, set LC_ALL=C.UTF-8."
        ) from error


def _take_lock(path: Path) -> IO[bytes]:
    file = (path / _LOCK).open("ab")
    # `farm status` holds the lock for an instant, so try more than once.
    for _ in range(10):
        if _try_lock(file, fcntl.LOCK_EX):
            return file
        time.sleep(0.02)
    file.close()
    raise BadInput(f"{path} is in use by another farm process. Wait for it to end, or stop it first.")


def _try_lock(file: IO[bytes], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
