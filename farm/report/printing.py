"""A result on standard output, and the warnings about it on standard error."""

import dataclasses
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from farm.report.document import FAILURES, Caution, Code, Document, Text
from farm.report.tables import printable


def print_result(document: Document, warned: Sequence[str]) -> None:
    from farm.report.terminal import show

    sections = [
        dataclasses.replace(section, blocks=blocks)
        for section in document.sections
        if (blocks := [block for block in section.blocks if not isinstance(block, Caution)])
    ]
    show(dataclasses.replace(document, sections=sections))
    _print_warnings(document, warned)


def print_json(values: dict[str, Any], document: Document | None = None, warned: Sequence[str] = ()) -> None:
    """NaN and infinities become null. The document's failures and warnings go to standard error."""
    sys.stdout.buffer.writelines(_encoded(values))
    sys.stdout.flush()
    if document is None:
        return
    failures = [
        block for section in document.sections if section.title == FAILURES for block in section.blocks
    ]
    for block in failures:
        if isinstance(block, Text | Code):
            print(printable(block.text), file=sys.stderr)
    _print_warnings(document, warned)


def _encoded(values: dict[str, Any]) -> Iterator[bytes]:
    """A value that is an iterator is written as a list, and never held whole."""
    encode = msgspec.json.Encoder(enc_hook=_from_numpy).encode
    yield b"{"
    for place, (key, value) in enumerate(values.items()):
        yield b"," * bool(place) + encode(key) + b":"
        if isinstance(value, Iterator):
            yield b"["
            yield from (b"," * bool(index) + encode(item) for index, item in enumerate(value))
            yield b"]"
        else:
            yield encode(value)
    yield b"}\n"


def _print_warnings(document: Document, warned: Sequence[str]) -> None:
    sys.stdout.flush()
    for text in dict.fromkeys(block.text for block in document.blocks() if isinstance(block, Caution)):
        if text not in warned:
            print(f"Warning: {printable(text)}", file=sys.stderr)


def _from_numpy(value: np.ndarray | np.generic) -> Any:
    return value.tolist()
