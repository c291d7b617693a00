"""A JSON list of any length, one item at a time, so that memory does not grow with the file.

`json` parses each item. The streaming libraries refuse what Python's `json` writes: ijson a NaN, and
json-stream half of a surrogate pair, as in a chat message that was cut in the middle of an emoji.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from farm.errors import BadInput
from farm.inputs.text import open_text

MOST_ITEM_CHARACTERS = 64 * 2**20
_CHUNK = 2**20
_OPENING = re.compile(r"\s*(?:(\[)\s*(?=\S)|[^\s\[])")
_SEPARATOR = re.compile(r"\s*(?:(,)\s*(?=\S)|\])")
_decode = json.JSONDecoder().raw_decode


def read_json_list(path: Path) -> Iterator[Any]:
    with open_text(path) as file:
        yield from _ListReader(file, path).items()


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
