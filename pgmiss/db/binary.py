"""COPY in PostgreSQL's binary format, which spares the server the parsing of times and numbers."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_HEADER, _TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_NULL = pa.scalar(b"\xff" * 4, pa.large_binary())
_NO_SEPARATOR = pa.scalar(b"", pa.large_binary())
# PostgreSQL counts microseconds and days from the year 2000, and Arrow from 1970.
_YEAR_2000 = 946_684_800_000_000
_DAYS_TO_2000 = 10_957
_TYPES = {
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double precision": pa.float64(),
    "boolean": pa.bool_(),
    "text": pa.string(),
    "character varying": pa.string(),
    "date": pa.date32(),
    "timestamp without time zone": pa.timestamp("us"),
    "timestamp with time zone": pa.timestamp("us", "UTC"),
    "interval": pa.duration("us"),
}


def cast(rows: pa.Table, types: Mapping[str, str]) -> pa.Table | None:
    """The rows in the Arrow types that match their SQL `types`. None if a column has no match."""
    try:
        return rows.cast(pa.schema({name: _TYPES[types[name]] for name in rows.column_names}))
    except (KeyError, pa.ArrowException):
        return None


def stream(batches: Iterable[pa.Table]) -> Iterator[bytes | memoryview]:
    """The bytes of one COPY. The batches' types must be those that `cast` gives."""
    yield _HEADER
    for batch in filter(len, batches):
        count = pa.scalar(batch.num_columns.to_bytes(2, "big"), pa.large_binary())
        fields = [_fields(column.combine_chunks()) for column in batch.columns]
        rows = pc.binary_join_element_wise(count, *fields, _NO_SEPARATOR)
        _, ends, data = rows.buffers()
        yield memoryview(data)[: np.frombuffer(ends, np.int64)[len(rows)]]
    yield _TRAILER


def _fields(column: pa.Array) -> pa.Array | pa.Scalar:
    """Each value as COPY sends it: its length in four bytes, then its big-endian bytes."""
    if column.null_count == len(column):
        return _NULL
    if pa.types.is_string(column.type):
        coded = column.dictionary_encode()
        lengths = _packed(pc.binary_length(coded.dictionary).to_numpy().astype(">i4"))
        texts = coded.dictionary.cast(pa.large_binary())
        distinct = pc.binary_join_element_wise(lengths, texts, _NO_SEPARATOR)
        return distinct.take(coded.indices).fill_null(_NULL)
    # An interval is its microseconds, then eight bytes for days and months, which stay zero.
    kind, padding = column.type, 8 * pa.types.is_duration(column.type)
    if pa.types.is_temporal(kind):
        epoch = _DAYS_TO_2000 if pa.types.is_date(kind) else 0 if padding else _YEAR_2000
        numbers = column.view(f"int{kind.bit_width}").fill_null(0).to_numpy() - epoch
    else:
        numbers = (column.cast(pa.int8()) if kind == pa.bool_() else column).fill_null(0).to_numpy()
    layout = [
        ("length", ">i4"),
        ("value", numbers.dtype.newbyteorder(">")),
        ("days", "u1", padding),
    ]
    fields = np.zeros(len(column), layout)
    fields["length"], fields["value"] = numbers.itemsize + padding, numbers
    packed = _packed(fields)
    return pc.if_else(column.is_valid(), packed, _NULL) if column.null_count else packed


def _packed(items: np.ndarray) -> pa.Array:
    """The raw bytes of each item, without a copy."""
    ends = np.arange(len(items) + 1, dtype=np.int64) * items.itemsize
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(items.view(np.uint8))]
    return pa.Array.from_buffers(pa.large_binary(), len(items), buffers)
