"""Text files, however an editor or a spreadsheet saved them.

The encoding follows from fixed rules. A statistical detector would take some short files for another one.
"""

import codecs
import contextlib
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TextIO

from farm.errors import BadInput

MOST_BYTES = 4 * 2**20
_CHUNK = 2**20


def read_text(path: Path, most_bytes: int = MOST_BYTES) -> str:
    """The file's text with `\\n` line ends, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    with _opened(path) as file:
        if path.stat().st_size > most_bytes or len(data := file.read(most_bytes + 1)) > most_bytes:
            raise BadInput(f"{path} is over the limit of {most_bytes >> 20} MB. Is it the right file?")
        text = _as_text(io.BytesIO(data)).read()
        if "\0" in text:
            raise UnicodeError
    return text.lstrip("\ufeff")


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """For a file of any size. It takes the encodings that `read_text` does."""
    with _opened(path) as file, _as_text(file) as text:
        yield text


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
