"""DataFrames and Parquet files, whose columns already have types."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pgmiss.errors import InputError
from pgmiss.ingest.arrays import is_text, matches, series_as_text, unchunked
from pgmiss.ingest.batch import BATCH_CELLS, Batch, Metadata, Options
from pgmiss.ingest.column_names import clean_names
from pgmiss.ingest.parsing import limits


def frame_batches(frame: pd.DataFrame) -> Iterator[Batch]:
    """Named levels of the index become columns. What is left of it labels the rows."""
    frame = frame.reset_index([name for name in frame.index.names if name and name not in frame])
    names = clean_names([str(name) for name in frame.columns])
    size = max(BATCH_CELLS // max(len(names), 1), 1)
    for first in range(0, max(len(frame), 1), size):
        part = frame.iloc[first : first + size]
        columns = [_to_arrow(each) for _, each in part.items()]
        index = part.index if part.index.dtype.kind in "iu" else part.index.map(repr)
        yield _batch(names, columns, np.asarray(index), (first + len(part)) / max(len(frame), 1))


def batches(path: Path, keys: Collection[str], options: Options) -> Iterator[Batch]:
    done = 0
    for part, total in _read_parquet(path):
        numbers, done = np.arange(len(part)) + done + 1, done + len(part)
        yield _batch(clean_names(part.column_names), part.columns, numbers, done / max(total, 1))


def _read_parquet(path: Path) -> Iterator[tuple[Any, int]]:
    """Each record batch, without pandas' unnamed index, and the number of rows in the file."""
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            names = [n for n in file.schema_arrow.names if not n.startswith("__index_level_")]
            total, size = file.metadata.num_rows, BATCH_CELLS // max(len(clean_names(names)), 1)
            for part in file.iter_batches(size, columns=names) if total else [file.read(names)]:
                yield part, total
    except pa.ArrowException as error:
        raise InputError(f"Cannot read {path.name}: {error}. Check the file.") from None


def _batch(names: list[str], arrays: list[Any], numbers: np.ndarray, progress: float) -> Batch:
    columns, metadata = {}, Metadata()
    for name, column in zip(names, map(unchunked, arrays), strict=True):
        if pa.types.is_dictionary(column.type):
            if column.type.ordered and is_text(column.type.value_type):
                metadata[name] = {"type": "ordinal", "levels": column.dictionary.to_pylist()}
            column = column.dictionary_decode()
        is_string = is_text(column.type) or column.type == pa.null()
        columns[name] = column.cast(pa.string()) if is_string else column
    return Batch(columns, pa.array(numbers), metadata=metadata, progress=progress)


def _to_arrow(column: "pd.Series[Any]") -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # Numbers beside <0.6, as pandas reads them from a workbook.
        if matches(text := series_as_text(column), limits.CENSORED).true_count:
            return text
        is_string = column.dropna().map(lambda value: isinstance(value, str))
        minority = is_string.index[is_string != (is_string.mean() > 0.5)].tolist()
        raise InputError(
            f"Column {column.name!r}{f', row {minority[0]!r}' if minority else ''}: the column "
            "mixes kinds of value. Convert it to one, with pandas.to_numeric or astype(str)."
        ) from None
