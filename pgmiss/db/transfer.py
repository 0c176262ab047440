"""Rows in bulk: COPY to and from Arrow tables and DataFrames."""

import io
from collections.abc import Mapping
from decimal import Decimal
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from psycopg import sql
from pyarrow import csv

from pgmiss.db.server import Cursor

_ROWS_A_WRITE = 20_000
_ARROW_TYPES = {
    "bool": pa.bool_(),
    "int2": pa.int64(),
    "int4": pa.int64(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "interval": pa.int64(),
}


def copy_in(cursor: Cursor, target: sql.Composable, table: pa.Table) -> None:
    """Append `table` to the columns of the same names."""
    columns = sql.SQL(", ").join(map(sql.Identifier, table.column_names))
    statement = sql.SQL("copy {} ({}) from stdin (format csv)").format(target, columns)
    with cursor.copy(statement) as copy:
        for batch in table.to_batches(_ROWS_A_WRITE):
            text = pa.BufferOutputStream()
            csv.write_csv(batch, text, csv.WriteOptions(include_header=False))
            copy.write(memoryview(text.getvalue()))


def copy_csv(cursor: Cursor, query: sql.Composable, output: IO[bytes]) -> None:
    with cursor.copy(sql.SQL("copy ({}) to stdout (format csv)").format(query)) as copy:
        output.writelines(copy)


def copy_out(cursor: Cursor, query: sql.Composable, types: Mapping[str, pa.DataType]) -> pa.Table:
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


def column_types(cursor: Cursor, query: sql.Composable) -> dict[str, str]:
    """The name of each column's type; empty for one that is not built in, or is an array."""
    cursor.execute(sql.SQL("select * from ({}) q limit 0").format(query))
    known = cursor.adapters.types
    return {
        column.name: info.name if info and info.oid == column.type_code else ""
        for column in cursor.description or ()
        for info in [known.get(column.type_code)]
    }


def read_table(cursor: Cursor, query: sql.Composable) -> pa.Table:
    """The rows of `query`, each column in the Arrow type nearest to its own."""
    types = column_types(cursor, query)
    cursor.execute("set local timezone = 'UTC'")
    columns = sql.SQL(", ").join(
        sql.SQL("(extract(epoch from {}) * 1e6)::bigint" if kind == "interval" else "{}").format(
            sql.Identifier(name)
        )
        for name, kind in types.items()
    )
    table = copy_out(
        cursor,
        sql.SQL("select {} from ({}) q").format(columns, query),
        {name: _ARROW_TYPES.get(kind, pa.string()) for name, kind in types.items()},
    )
    for position, (name, kind) in enumerate(types.items()):
        if kind == "interval":
            table = table.set_column(position, name, table[name].cast(pa.duration("us")))
        elif kind == "numeric":
            table = table.set_column(position, name, _numbers(table[name]))
    return table


def read_frame(cursor: Cursor, query: sql.Composable) -> pd.DataFrame:
    table = read_table(cursor, query)
    frame: pd.DataFrame = table.to_pandas(date_as_object=False)
    for name, column in zip(table.column_names, table.columns, strict=True):
        # pandas would turn these into floats, which round large integers.
        if column.null_count and pa.types.is_integer(column.type):
            frame[name] = column.to_pandas(types_mapper=lambda _: pd.Int64Dtype())
    return frame


def _numbers(text: pa.ChunkedArray) -> Any:
    """Floats, unless they would change a large whole number."""
    floats = text.cast(pa.float64())
    if (pc.max(pc.abs(floats)).as_py() or 0) < 2**53:
        return floats
    return pa.array([None if each is None else Decimal(each) for each in text.to_pylist()])
