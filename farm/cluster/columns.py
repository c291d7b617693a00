"""Columns as bytes. Arrays travel as their raw memory, so reading them runs no code."""

from typing import Annotated

import msgspec
import numpy as np

from farm.cluster.messages import DECODING_ERRORS, Count, Malformed, encode, sendable
from farm.work import Column, Columns, Rows, pack_array, slice_columns, unpack_array


class _Array(msgspec.Struct, tag=True, array_like=True):
    dtype: Annotated[str, msgspec.Meta(pattern=r"^[<>|][biufc]\d{1,2}\Z")]
    shape: Annotated[list[Count], msgspec.Meta(min_length=1, max_length=32)]
    data: memoryview


class _Texts(msgspec.Struct, tag=True, array_like=True):
    values: list[str]


class _Blobs(msgspec.Struct, tag=True, array_like=True):
    values: list[bytes]


class _Table(msgspec.Struct, array_like=True):
    columns: dict[str, _Array | _Texts | _Blobs]
    failures: dict[int, str]


_decoder = msgspec.msgpack.Decoder(_Table)


def pack_rows(rows: Rows) -> bytes:
    check_columns(rows.columns, rows.stop - rows.start)
    failures = {int(unit): sendable(str(reason)) for unit, reason in rows.failures.items()}
    if stray := [unit for unit in failures if not rows.start <= unit < rows.stop]:
        raise ValueError(f"Row {stray[0]} failed, but the batch is from {rows.start} up to {rows.stop}.")
    return encode(_Table({name: _pack(column) for name, column in rows.columns.items()}, failures))


def unpack_rows(data: bytes, start: int, stop: int) -> Rows:
    try:
        table = _decoder.decode(data)
        columns = {name: _unpack(column) for name, column in table.columns.items()}
    except (*DECODING_ERRORS, TypeError) as error:
        raise Malformed(str(error)[:200]) from error
    if start >= stop or any(len(column) != stop - start for column in columns.values()):
        raise Malformed("a column has the wrong length")
    if not all(start <= unit < stop for unit in table.failures):
        raise Malformed("a failure is outside its batch")
    return Rows(start, stop, columns, table.failures)


def trim_rows(rows: Rows, start: int, stop: int) -> Rows:
    if (start, stop) == (rows.start, rows.stop):
        return rows
    failures = {unit: reason for unit, reason in rows.failures.items() if start <= unit < stop}
    columns = slice_columns(rows.columns, start - rows.start, stop - rows.start)
    return Rows(start, stop, columns, failures, rows.computed_by)


def check_columns(columns: Columns, units: int) -> None:
    for name, column in columns.items():
        if isinstance(column, np.ndarray):
            sound = column.dtype.kind in "biufc" and column.ndim > 0
        else:
            sound = any(all(isinstance(value, kind) for value in column) for kind in (str, bytes))
        if not sound or len(column) != units:
            raise ValueError(f"Column {name!r} must hold {units} numbers, arrays, strings or bytes objects.")


def count_bytes(columns: Columns) -> int:
    return sum(
        column.nbytes if isinstance(column, np.ndarray) else sum(map(len, column))
        for column in columns.values()
    )


def _pack(column: Column) -> _Array | _Texts | _Blobs:
    if isinstance(column, np.ndarray):
        return _Array(*pack_array(column))
    if isinstance(column[0], bytes):
        return _Blobs(list(map(bytes, column)))  # type: ignore[arg-type]
    return _Texts([str(text).encode(errors="backslashreplace").decode() for text in column])


def _unpack(column: _Array | _Texts | _Blobs) -> Column:
    if isinstance(column, _Array):
        return unpack_array(column.dtype, column.shape, column.data)
    return column.values
