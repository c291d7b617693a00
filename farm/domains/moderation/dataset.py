"""A data folder, checked and memory-mapped."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from farm.domains.moderation.index import PARTS, Contents, Index, load_index, map_part, thread_fault
from farm.errors import BadInput
from farm.inputs.digests import file_ref
from farm.work import FileRef

DEFAULT_FOLDER = "data/processed"
FILES = {
    "episodes": "episodes.json",
    "embeddings": "context_embeddings.npy",
    "scores": "toxicity_scores.npy",
}
_CHUNK = 2**17


class Dataset:
    """A thread is known by its position in `episodes.json`, and a message by its place among all."""

    def __init__(self, files: Mapping[str, Path], contents: Contents) -> None:
        """`files` has the two arrays and the parts of the index."""
        self.contents = contents
        self.embeddings, self._scores = map_arrays(files)
        parts = {part: map_part(part, files[part]) for part in PARTS}
        self.rows, self.users, self.languages = parts["rows"], parts["users"], parts["languages"]
        self.ends, self._id_ends, self._ids = parts["ends"], parts["id_ends"], parts["ids"].data

    @property
    def width(self) -> int:
        return self.embeddings.shape[1]

    @functools.cached_property
    def playable(self) -> np.ndarray:
        """The threads that are not empty."""
        return np.flatnonzero(np.diff(self.ends, prepend=0))

    def scores(self, rows: np.ndarray) -> np.ndarray:
        return self._scores[rows].astype(np.float64)

    def spans(self, threads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each thread's first message, and the one after its last."""
        return _spans(self.ends, threads)

    def ids(self, threads: np.ndarray) -> list[str]:
        starts, stops = (ends.tolist() for ends in _spans(self._id_ends, threads))
        return [str(self._ids[start:stop], "utf-8") for start, stop in zip(starts, stops, strict=True)]

    def empty_threads(self) -> Iterator[np.ndarray]:
        for low in range(0, len(self.ends), _CHUNK):
            threads = np.arange(low, min(low + _CHUNK, len(self.ends)))
            yield threads[np.equal(*self.spans(threads))]


def _spans(ends: np.ndarray, threads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.where(threads > 0, ends[threads - 1], 0), ends[threads]


def data_files(folder: Path) -> dict[str, Path]:
    files = {key: folder / name for key, name in FILES.items()}
    try:
        missing = [path.name for path in files.values() if not path.is_file()]
    except OSError as error:
        raise BadInput(f"Cannot read {folder}: {error.strerror}. Check the path.") from error
    if missing:
        problem = (
            f"{folder} has no {' or '.join(missing)}" if folder.is_dir() else f"{folder} is not a folder"
        )
        raise BadInput(
            f"{problem}. Name the folder that holds {', '.join(FILES.values())}, or make one to try with "
            "`farm synthetic-chat`."
        )
    return files


def identify(path: Path) -> FileRef:
    try:
        return file_ref(path)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def open_checked(files: Mapping[str, Path], index: Index) -> Dataset:
    """`files` are those of `data_files`."""
    data = Dataset({**files, **{part: Path(file.path) for part, file in index.files.items()}}, index.contents)
    if not len(data.rows):
        raise BadInput(f"{files['episodes']} has no thread with a message in it. Check the file.")

    def refuse_any(faulty: np.ndarray, low: int, cause: str) -> None:
        if faulty.any():
            message = low + int(faulty.argmax())
            thread = np.searchsorted(data.ends, [message], side="right")
            cause = f"index {data.rows[message]} {cause}"
            raise thread_fault(files["episodes"], int(thread[0]), data.ids(thread)[0], cause)

    count = len(data.embeddings)
    beyond = f"is out of range: the arrays have {count:,} rows. Use the arrays that were made with it."
    unscored = f"has a NaN score in {files['scores']}. Score that message, or take it out of the thread."
    for low in range(0, len(data.rows), _CHUNK):
        rows = data.rows[low : low + _CHUNK]
        refuse_any(rows >= count, low, beyond)
        refuse_any(np.isnan(data.scores(rows)), low, unscored)
    return data


def open_folder(folder: Path) -> Dataset:
    """Environments in one process share it, until a file changes."""
    statuses = [path.stat() for path in data_files(folder).values()]
    return _shared(folder.absolute(), tuple((s.st_ino, s.st_size, s.st_ctime_ns) for s in statuses))


@functools.lru_cache(maxsize=4)
def _shared(folder: Path, stamps: tuple) -> Dataset:
    files = data_files(folder)
    return open_checked(files, load_index(identify(files["episodes"])))


def map_arrays(files: Mapping[str, Path]) -> tuple[np.ndarray, np.ndarray]:
    embeddings, scores = _map_array(files["embeddings"]), _map_array(files["scores"])
    if embeddings.ndim != 2 or not embeddings.shape[1]:
        raise BadInput(f"{files['embeddings']} has shape {embeddings.shape}. Save one row for each message.")
    if scores.shape not in ((len(embeddings),), (len(embeddings), 1)):
        raise BadInput(
            f"{files['scores']} has shape {scores.shape}, and {files['embeddings'].name} has "
            f"{len(embeddings):,} rows. Save one score for each row."
        )
    return embeddings, scores.reshape(-1)


def _map_array(path: Path) -> np.ndarray:
    try:
        array = np.asarray(np.lib.format.open_memmap(path, "r"))
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except Exception as error:
        raise BadInput(
            f"{path} is not a whole .npy array of numbers ({str(error)[:200].rstrip('.')}). "
            "Save it again with numpy.save."
        ) from error
    if array.dtype.kind not in "fiub":
        raise BadInput(f"{path} holds {array.dtype}, not real numbers. Save it as float32.")
    return array
