"""Small helpers for Arrow arrays."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def is_text(arrow_type: pa.DataType) -> bool:
    return arrow_type in (pa.string(), pa.large_string(), pa.string_view())


def matches(text: pa.Array, pattern: str) -> pa.BooleanArray:
    return pc.match_substring_regex(text, pattern)


def as_mask(booleans: pa.Array) -> np.ndarray:
    """As a NumPy array, in which null is False."""
    return np.asarray(booleans.fill_null(False))


def true_indices(booleans: pa.Array) -> np.ndarray:
    return np.flatnonzero(as_mask(booleans))


def unchunked(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def distinct_pairs(first: pa.Array, second: pa.Array) -> Iterator[tuple[Any, Any]]:
    """In the order of their first rows."""
    groups = pa.table({"a": first, "b": second}).group_by(["a", "b"], use_threads=False)
    return ((pair["a"], pair["b"]) for pair in groups.aggregate([]).to_pylist())


def replaced(text: pa.Array, replacements: Mapping[str, str]) -> pa.Array:
    """Each string that is a key of `replacements` becomes its value. The others stay."""
    found = pa.array(replacements.values()).take(pc.index_in(text, pa.array(replacements)))
    return pc.coalesce(found, text)


def trimmed(text: pa.Array) -> pa.Array:
    """Strip whitespace, and turn empty strings into nulls."""
    text = pc.utf8_trim_whitespace(text)
    empty = pc.equal(text, "")
    return pc.if_else(empty, None, text) if empty.true_count else text


def as_text(values: pa.Array) -> Any:
    """Values of any type as strings that the parsers read back exactly."""
    kind = values.type
    if pa.types.is_duration(kind):
        count = values.cast(pa.duration("us"), safe=False).cast(pa.int64()).cast(pa.string())
        return pc.binary_join_element_wise(count, "microseconds", " ")
    if pa.types.is_timestamp(kind) and kind.tz:
        values = values.cast(pa.timestamp(kind.unit, "UTC"))
    if pa.types.is_floating(kind) and pc.all(pc.equal(values, pc.trunc(values))).as_py():
        # A gap turns pandas' integers to floats, and Arrow would write a large one as 1e+10.
        with suppress(pa.ArrowInvalid):
            values = values.cast(pa.int64())
    return values.cast(pa.string())


def series_as_text(column: "pd.Series[Any]") -> pa.Array:
    """Values of any mix of types as trimmed strings."""
    return trimmed(unchunked(pa.array(column.astype("string"))).cast(pa.string()))
