"""Text files, however an editor or a spreadsheet saved them."""

import codecs
import contextlib
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from farm.errors import BadInput

MOST_BYTES = 4 * 2**20
_CHUNK = 2**20
MOST_ITEM_CHARACTERS = 64 * 2**20
_OPENING = re.compile(r"\s*(?:(\[)\s*(?=\S)|[^\s\[])")
_SEPARATOR = re.compile(r"\s*(?:(,)\s*(?=\S)|\])")
_decode = json.JSONDecoder().raw_decode


def read_text(path: Path, most_bytes: int = MOST_BYTES) -> str:
    """The file's text with `\\n` line ends, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    with _opened(path) as file:
        if path.stat().st_size > most_bytes or len(data := file.read(most_bytes + 1)) > most_bytes:
            raise BadInput(f"{path} is over the limit of {most_bytes >> 20} MB. Is it the right file?")
        text = _as_text(io.BytesIO(data)).read()
        if "\0" in text:
            raise UnicodeError
    return text.lstrip("\ufeff")


def read_json_list(path: Path) -> Iterator[Any]:
    """The items of a JSON list of any length, one at a time. It takes the encodings that `read_text` does.

    `json` parses each item. Streaming parsers refuse a NaN or half an emoji, both of which Python writes.
    """
    with _opened(path) as file, _as_text(file) as text:
        yield from _ListReader(text, path).items()


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeError as error:
        raise BadInput(f"{path} is not a text file. Save it as UTF-8.") from error


def _as_text(file: BinaryIO) -> TextIO:
    encoding: str = json.detect_encoding(file.read(4))
    file.seek(0)
    try:
        for _ in codecs.iterdecode(iter(lambda: file.read(_CHUNK), b""), encoding):
            pass
    except UnicodeDecodeError:
        if not encoding.startswith("utf-8"):
            raise
        encoding = "cp1252"  # What Excel and Notepad save, with nothing to mark it.
    file.seek(0)
    return io.TextIOWrapper(file, encoding)


class _ListReader:
    def __init__(self, file: TextIO, path: Path) -> None:
        self._file = file
        self._path = path
        self._text = ""
        self._place = 0
        self._lines_before = 0

    def items(self) -> Iterator[Any]:
        while not (opening := _OPENING.match(self._text)) and self._read_more():
            pass
        if not (opening and opening[1]):
            raise BadInput(f"{self._path} must hold one JSON list, within [ and ].")
        more = self._text[opening.end()] != "]"
        self._place = opening.end() + (not more)
        while more:
            item, more = self._next()
            yield item
        while not self._text[self._place :].strip():
            self._place = len(self._text)
            if not self._read_more():
                return
        raise self._fault("there is more after the list", self._place)

    def _next(self) -> tuple[Any, bool]:
        """An item, and whether another follows. What looks like an error may be the end of a chunk."""
        while True:
            try:
                item, end = _decode(self._text, self._place)
                if separator := _SEPARATOR.match(self._text, end):
                    self._place = separator.end()
                    return item, bool(separator[1])
                cause, place = "expecting a comma and an item, or ]", end
            except json.JSONDecodeError as error:
                cause, place = error.msg.removesuffix(" at").lower(), error.pos
            except (RecursionError, ValueError):
                raise self._fault(
                    "an item is nested too deep or has too long a number", self._place
                ) from None
            if not self._read_more():
                if len(self._text) - self._place >= MOST_ITEM_CHARACTERS:
                    cause += f", or an item is over the limit of {MOST_ITEM_CHARACTERS:,} characters"
                raise self._fault(cause, place)

    def _read_more(self) -> bool:
        kept = self._text[self._place :]
        room = MOST_ITEM_CHARACTERS - len(kept)
        if not (more := self._file.read(min(max(_CHUNK, len(kept)), room))):
            return False
        self._lines_before += self._text.count("\n", 0, self._place)
        self._text, self._place = kept + more, 0
        return True

    def _fault(self, cause: str, place: int) -> BadInput:
        line = self._lines_before + self._text.count("\n", 0, place) + 1
        near = " ".join(self._text[max(0, place - 30) : place + 30].split())
        return BadInput(f"{self._path}, line {line:,}, near {near!r}: {cause}. Fix the JSON there.")
