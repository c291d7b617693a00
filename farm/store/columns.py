"""Columns as bytes, and batches joined into a table."""

from collections.abc import Collection
from dataclasses import dataclass, field

import msgspec
import numpy as np

from farm.work import Column, Columns, pack_array, unpack_array


class _Array(msgspec.Struct):
    dtype: str
    shape: list[int]
    data: memoryview


class _Record(msgspec.Struct, omit_defaults=True):
    arrays: dict[str, _Array] = {}
    lists: dict[str, list] = {}


_decoder = msgspec.msgpack.Decoder(_Record)


def encode_columns(columns: Columns) -> bytes:
    record = _Record()
    for name, column in columns.items():
        if isinstance(column, np.ndarray):
            record.arrays[name] = _Array(*pack_array(column))
        else:
            record.lists[name] = column
    return msgspec.msgpack.encode(record)


def decode_columns(data: bytes) -> Columns:
    record = _decoder.decode(data)
    columns: Columns = dict(record.lists)
    for name, array in record.arrays.items():
        columns[name] = unpack_array(array.dtype, array.shape, array.data)
    return columns


@dataclass
class Table:
    """A range of a task's units, in order. Where a unit or its value is missing: NaN, zero or empty."""

    start: int
    stored: np.ndarray
    """For each unit, whether it has a row, failed or not."""
    columns: Columns = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)

    def array(self, name: str, blank: float = np.nan) -> np.ndarray:
        """A numeric column, or `blank` throughout if no row has it."""
        return np.asarray(self.columns[name]) if name in self.columns else np.full(len(self.stored), blank)

    def succeeded(self) -> np.ndarray:
        succeeded = self.stored.copy()
        succeeded[[unit - self.start for unit in self.failures]] = False
        return succeeded

    def fill(self, start: int, stop: int, columns: Columns, names: Collection[str] | None) -> None:
        """Copy in whatever part of a batch lies in this table."""
        low, high = max(start, self.start), min(stop, self.start + len(self.stored))
        if low >= high:
            return
        place = slice(low - self.start, high - self.start)
        self.stored[place] = True
        for name, column in columns.items():
            if names is None or name in names:
                if name not in self.columns:
                    self.columns[name] = _blank_like(column, len(self.stored))
                self.columns[name][place] = column[low - start : high - start]  # type: ignore[assignment]


def _blank_like(column: Column, count: int) -> Column:
    if isinstance(column, np.ndarray):
        return np.full((count, *column.shape[1:]), np.nan if column.dtype.kind == "f" else 0, column.dtype)
    return [column[0][:0]] * count  # type: ignore[return-value]
