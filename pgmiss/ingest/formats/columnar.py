"""Sources whose columns have types already: DataFrames and Parquet."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pgmiss.errors import InputError
from pgmiss.ingest.arrays import is_text, unchunked
from pgmiss.ingest.batch import BATCH_CELLS, Batch, Metadata
from pgmiss.ingest.column_names import clean_names


def frame_batches(frame: pd.DataFrame) -> Iterator[Batch]:
    frame = frame.reset_index([name for name in frame.index.names if name and name not in frame])
    names = clean_names([str(name) for name in frame.columns])
    size = max(BATCH_CELLS // max(len(names), 1), 1)
    for first in range(0, max(len(frame), 1), size):
        part = frame.iloc[first : first + size]
        columns = [_from_series(each) for _, each in part.items()]
        index = part.index if part.index.dtype.kind in "iu" else part.index.map(repr)
        yield _table(names, columns, np.asarray(index), (first + len(part)) / max(len(frame), 1))


def batches(path: Path, keys: Collection[str], options: Mapping[str, Any]) -> Iterator[Batch]:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        checked, done, rows = clean_names(names), 0, file.metadata.num_rows
        parts = file.iter_batches(BATCH_CELLS // max(len(names), 1), columns=names)
        for part in parts if rows else [file.read(names)]:
            first, done = done + 1, done + len(part)
            yield _table(checked, part.columns, np.arange(first, done + 1), done / max(rows, 1))


def _table(names: list[str], given: list[Any], numbers: np.ndarray, done: float) -> Batch:
    columns, described = {}, Metadata()
    for name, column in zip(names, map(unchunked, given), strict=True):
        if pa.types.is_dictionary(column.type):
            if column.type.ordered and is_text(column.type.value_type):
                described[name] = {"type": "ordinal", "levels": column.dictionary.to_pylist()}
            column = column.dictionary_decode()
        plain = is_text(column.type) or column.type == pa.null()
        columns[name] = column.cast(pa.string()) if plain else column
    return Batch(columns, pa.array(numbers), metadata=described, progress=done)


def _from_series(column: "pd.Series[Any]") -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        kinds = column.dropna().map(lambda value: isinstance(value, str))
        odd = kinds.index[kinds != (kinds.mean() > 0.5)].tolist()
        raise InputError(
            f"Column {column.name!r}{f', row {odd[0]!r}' if odd else ''}: the column mixes kinds "
            "of value. Convert it to one, with pandas.to_numeric or astype(str)."
        ) from None
