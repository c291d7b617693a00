"""`episodes.json` as flat arrays on disk, which every process maps instead of parsing the JSON again."""

import contextlib
import os
import reprlib
import time
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated, Any

import msgspec
import numpy as np

from farm.errors import BadInput
from farm.files import cache_folder, replacing, write_whole
from farm.inputs.digests import file_ref
from farm.inputs.json_lists import read_json_list
from farm.work import FileRef

MOST_LANGUAGES = 1000
PARTS = {"rows": "<i8", "users": "<i4", "languages": "<u2", "ends": "<i8", "id_ends": "<i8", "ids": "u1"}
"""The first three have a value for each message, thread after thread. Users are numbered within their thread,
in order of appearance. The next two say where each thread's messages and its UTF-8 id end."""

_VERSION = 1
_KEPT_SECONDS = 30 * 24 * 3600
_HELD_VALUES = 2**16


DEFAULT_LANGUAGE = "en"

_Finite = Annotated[float, msgspec.Meta(ge=-1e308, le=1e308)]


class Thread(msgspec.Struct, gc=False):
    thread_id: int | _Finite | str
    step_indices: list[Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]]
    user_ids: list[int | _Finite | str]
    languages: list[str] | None = None


class Contents(msgspec.Struct, kw_only=True):
    languages: list[str] = []
    """All that occur, in the order that numbers them."""
    most_users: int = 0


class Index(msgspec.Struct, frozen=True):
    contents: Contents
    files: dict[str, FileRef]


def load_index(episodes: FileRef) -> Index:
    """From the cache, or else made now."""
    entry = cache_folder("threads") / f"{episodes.sha256}-{_VERSION}.json"
    with contextlib.suppress(OSError, msgspec.DecodeError):
        index = msgspec.json.decode(entry.read_bytes(), type=Index)
        if all(file_ref(entry.with_suffix(f".{part}")) == index.files.get(part) for part in PARTS):
            os.utime(entry)
            return index
    try:
        _forget_unused(entry.parent)
        contents = _write(episodes, entry)
        index = Index(contents, {part: FileRef.of(entry.with_suffix(f".{part}")) for part in PARTS})
        write_whole(entry, msgspec.json.encode(index))
    except OSError as error:
        raise BadInput(
            f"Cannot index {episodes.path} in {entry.parent}: {error.strerror}. Free some space, or move the "
            "cache with FARM_CACHE."
        ) from error
    return index


def map_part(part: str, path: Path) -> np.ndarray:
    return np.asarray(np.memmap(path, PARTS[part], "r")) if path.stat().st_size else np.zeros(0, PARTS[part])


def _write(episodes: FileRef, entry: Path) -> Contents:
    path = Path(episodes.path)
    with contextlib.ExitStack() as stack:
        writer = _Writer(
            {part: stack.enter_context(_new_file(entry.with_suffix(f".{part}"))) for part in PARTS}
        )
        for position, thread in enumerate(read_threads(path)):
            writer.add(thread)
            if len(writer.languages) > MOST_LANGUAGES:
                cause = f"the data now has over {MOST_LANGUAGES:,} languages. Check what that key holds."
                raise thread_fault(path, position, thread.thread_id, cause)
        writer.flush()
        if file_ref(path) != episodes:
            raise BadInput(f"{path} changed while it was being read. Try again once it is written.")
    return Contents(languages=list(map(_sendable, writer.languages)), most_users=writer.most_users)


@contextlib.contextmanager
def _new_file(path: Path) -> Iterator[IO[bytes]]:
    with replacing(path) as partial, partial.open("wb") as file:
        yield file


def _sendable(text: str) -> str:
    """JSON can hold half of a surrogate pair, and UTF-8 cannot."""
    return text.encode(errors="backslashreplace").decode()


class _Numbering(dict):
    def __missing__(self, key: object) -> int:
        self[key] = number = len(self)
        return number


class _Writer:
    def __init__(self, files: dict[str, IO[bytes]]) -> None:
        self.languages = _Numbering()
        self.most_users = 0
        self._files = files
        self._held = {part: array("B" if part == "ids" else "q") for part in PARTS}
        self._messages = self._id_bytes = 0

    def add(self, thread: Thread) -> None:
        held = self._held
        users = _Numbering()
        name = _sendable(str(thread.thread_id)).encode()
        held["rows"].fromlist(thread.step_indices)
        held["users"].fromlist([users[user] for user in thread.user_ids])
        held["languages"].fromlist([self.languages[language] for language in thread.languages or ()])
        held["ids"].frombytes(name)
        self.most_users = max(self.most_users, len(users))
        self._messages += len(thread.step_indices)
        self._id_bytes += len(name)
        held["ends"].append(self._messages)
        held["id_ends"].append(self._id_bytes)
        if len(held["rows"]) + len(held["ends"]) + len(held["ids"]) > _HELD_VALUES:
            self.flush()

    def flush(self) -> None:
        for part, values in self._held.items():
            self._files[part].write(np.array(values).astype(PARTS[part]).tobytes())
            del values[:]


def _forget_unused(folder: Path) -> None:
    for file in folder.iterdir():
        entry = file.with_suffix(".json")
        with contextlib.suppress(OSError):
            if (entry if entry.exists() else file).stat().st_mtime < time.time() - _KEPT_SECONDS:
                file.unlink()


def read_threads(path: Path) -> Iterator[Thread]:
    """Each has a language for every message."""
    for position, item in enumerate(read_json_list(path)):
        try:
            thread = _converted(item)
        except msgspec.ValidationError as error:
            raise thread_fault(path, position, _id_of(item), _explained(error)) from None
        length, languages = len(thread.step_indices), thread.languages or []
        if len(thread.user_ids) != length or len(languages) > length:
            key = "user_ids" if len(thread.user_ids) != length else "languages"
            cause = f"it has {length:,} step_indices and {len(item[key]):,} {key}. Give one for each message."
            raise thread_fault(path, position, thread.thread_id, cause)
        thread.languages = languages + [DEFAULT_LANGUAGE] * (length - len(languages))
        yield thread


def thread_fault(path: Path, position: int, thread_id: object, cause: str) -> BadInput:
    name = "the thread" if thread_id is None else f"thread {str(thread_id)[:100]!r}"
    return BadInput(f"{path}, {name} at position {position:,}: {cause}")


def _converted(item: Any) -> Thread:
    try:
        return msgspec.convert(item, Thread)
    except msgspec.ValidationError:
        if not (isinstance(item, dict) and isinstance(item.get("step_indices"), list)):
            raise
    # A table with a gap in it writes its whole numbers as 3.0.
    whole = [int(n) if isinstance(n, float) and n.is_integer() else n for n in item["step_indices"]]
    return msgspec.convert(item | {"step_indices": whole}, Thread)


def _id_of(item: Any) -> object:
    found = item.get("thread_id") if isinstance(item, dict) else None
    return reprlib.repr(found) if isinstance(found, list | dict) else found


def _explained(error: msgspec.ValidationError) -> str:
    cause, _, place = str(error).replace("`", "").partition(" - at $.")
    if not place:
        missing = cause.partition("missing required field ")[2]
        problem = f"it has no {missing}" if missing else "it is not an object"
        return f"{problem}. A thread needs the keys thread_id, step_indices and user_ids."
    key, bracket, _ = place.partition("[")
    if key == "thread_id" or bracket:
        kinds = {"step_indices": "a row of the arrays, counted from 0", "languages": 'text, such as "en"'}
        return f"{place} must be {kinds.get(key, 'a number or text')}."
    return f"{key} must be a list."
