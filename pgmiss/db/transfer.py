"""Rows in bulk: COPY to and from Arrow tables and DataFrames."""

import io
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import IO, Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from psycopg import sql
from pyarrow import csv

from pgmiss.db import binary
from pgmiss.db.query import Cursor, quoted

_ARROW_TYPES = {
    "bool": pa.bool_(),
    "int2": pa.int64(),
    "int4": pa.int64(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "interval": pa.int64(),
}
_TIME_TYPES = {
    "interval": pa.duration("us"),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
}


class Payload(NamedTuple):
    """Rows that are encoded for COPY, with where they go."""

    table: str
    columns: list[str]
    format: str
    pieces: Iterable[bytes | memoryview]


def encode(table: str, rows: pa.Table, types: Mapping[str, str] | None = None) -> Payload:
    """As binary if the columns' SQL `types` allow, which loads several times faster; else CSV."""
    if types and (typed := binary.cast(rows, types)) is not None:
        return Payload(table, rows.column_names, "binary", [b"".join(binary.stream([typed]))])
    for at, column in enumerate(rows.columns):
        if pa.types.is_duration(column.type):
            text = pc.binary_join_element_wise(column.cast(pa.int64()).cast(pa.string()), "us", " ")
            rows = rows.set_column(at, rows.column_names[at], text)
    sink = pa.BufferOutputStream()
    csv.write_csv(rows, sink, csv.WriteOptions(include_header=False))
    return Payload(table, rows.column_names, "csv", [sink.getvalue().to_pybytes()])


def write(cursor: Cursor, payload: Payload) -> int:
    """Run one COPY. Gives the number of rows."""
    table, columns, form, pieces = payload
    with cursor.copy(f"copy {table} ({quoted(*columns)}) from stdin (format {form})") as copy:
        for piece in pieces:
            copy.write(memoryview(piece))
    return cursor.rowcount


def copy_in(
    cursor: Cursor, table: str, rows: pa.Table, types: Mapping[str, str] | None = None
) -> None:
    """Append `rows` to the columns of the same names."""
    write(cursor, encode(table, rows, types))


def copy_csv(cursor: Cursor, query: str, output: IO[bytes]) -> None:
    with cursor.copy(f"copy ({query}) to stdout (format csv)") as copy:
        output.writelines(copy)


def copy_out(cursor: Cursor, query: str, types: Mapping[str, pa.DataType]) -> pa.Table:
    """The rows of `query`, whose columns are `types`, in order."""
    text = io.BytesIO()
    copy_csv(cursor, query, text)
    if not text.tell():
        return pa.schema(types).empty_table()
    return csv.read_csv(
        pa.py_buffer(text.getbuffer()),
        csv.ReadOptions(column_names=list(types), block_size=1 << 24),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=types,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            true_values=["t"],
            false_values=["f"],
        ),
    )


def column_types(cursor: Cursor, query: str) -> dict[str, str]:
    """The name of each column's type; empty for one that is not built in, or is an array."""
    cursor.execute(f"select * from ({query}) q limit 0")
    known = cursor.adapters.types
    return {
        column.name: info.name if info and info.oid == column.type_code else ""
        for column in cursor.description or ()
        for info in [known.get(column.type_code)]
    }


def read_table(cursor: Cursor, query: str) -> pa.Table:
    """The rows of `query`, each column in the Arrow type nearest to its own.

    Dates stay text in a column with one that Arrow cannot hold: infinity, BC, or after 9999.
    """
    types = column_types(cursor, query)
    cursor.execute("set local timezone = 'UTC'")
    columns = ", ".join(
        f"(extract(epoch from {quoted(name)}) * 1e6)::bigint"
        if kind == "interval"
        else quoted(name)
        for name, kind in types.items()
    )
    arrow_types = {name: _ARROW_TYPES.get(kind, pa.string()) for name, kind in types.items()}
    table = copy_out(cursor, f"select {columns} from ({query}) q", arrow_types)
    return pa.table({name: _converted(table[name], kind) for name, kind in types.items()})


def read_frame(cursor: Cursor, query: str | sql.Composable) -> pd.DataFrame:
    table = read_table(cursor, query if isinstance(query, str) else query.as_string(cursor))
    frame: pd.DataFrame = table.to_pandas(date_as_object=False)
    for name, column in zip(table.column_names, table.columns, strict=True):
        # pandas would turn these into floats, which round large integers.
        if column.null_count and pa.types.is_integer(column.type):
            frame[name] = column.to_pandas(types_mapper=lambda _: pd.Int64Dtype())
    return frame


def _converted(column: pa.ChunkedArray, kind: str) -> Any:
    """A column of the SQL type `kind` that was read as text or, if an interval, as microseconds."""
    if kind == "numeric":
        floats = column.cast(pa.float64())
        if (pc.max(pc.abs(floats)).as_py() or 0) < 2**53:
            return floats
        # A float would round a large whole number.
        return pa.array([None if each is None else Decimal(each) for each in column.to_pylist()])
    if kind in _TIME_TYPES:
        with suppress(pa.ArrowInvalid):
            return column.cast(_TIME_TYPES[kind])
    return column
