"""Reading a file or a DataFrame into named columns, with a label for each row."""

import csv as text_csv
import io
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from pgmiss.errors import InputError

MAX_COLUMNS = 750
_MAX_NAME_BYTES = 63
_TITLE_ROWS = 20
_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class RawTable:
    """With `untyped`, every column is text that has yet to be interpreted."""

    columns: dict[str, pa.Array]
    labels: pa.Array  # "row 7", as a spreadsheet or the DataFrame's index numbers it
    untyped: bool = False
    delimiter: str = ","


def read(
    source: str | PathLike[str] | pd.DataFrame, keys: Collection[str], encoding: str = "utf-8"
) -> RawTable:
    """`keys` are columns that must be there. In a CSV file they tell which row is the header."""
    if isinstance(source, pd.DataFrame):
        table = _from_frame(source)
    else:
        path = Path(source)
        try:
            parquet = path.suffix.lower() in (".parquet", ".pq")
            table = _from_parquet(path) if parquet else _from_csv(path, keys, encoding)
        except UnicodeError:
            raise InputError(
                f"{path} is not {encoding} text. Save it as CSV in UTF-8, or give its encoding, "
                "as in --encoding cp1252."
            ) from None
        except FileNotFoundError:
            raise InputError(f"There is no file {path}. Check the path.") from None
        except (OSError, LookupError, text_csv.Error, pa.ArrowException) as error:
            raise InputError(f"Cannot read {path}: {error}. Check the file.") from None
    require(keys, table.columns)
    return table


def require(names: Iterable[str], columns: Collection[str]) -> None:
    for name in names:
        if name not in columns:
            shown = ", ".join(islice(columns, 60))
            raise InputError(f"There is no column {name!r}. The columns are: {shown}.")


def _from_frame(frame: pd.DataFrame) -> RawTable:
    frame = frame.reset_index([name for name in frame.index.names if name and name not in frame])
    names = _check_names([str(name) for name in frame.columns])
    columns = {}
    for name, (_, column) in zip(names, frame.items(), strict=True):
        try:
            columns[name] = _whole(pa.array(column, from_pandas=True))
        except (pa.ArrowException, OverflowError):
            kinds = column.dropna().map(lambda value: isinstance(value, str))
            odd = kinds.index[kinds != (kinds.mean() > 0.5)].tolist()
            raise InputError(
                f"Column {name!r}{f', row {odd[0]!r}' if odd else ''}: the column mixes kinds of "
                "value. Convert it to one, with pandas.to_numeric or astype(str)."
            ) from None
    index = frame.index if frame.index.dtype.kind in "iu" else frame.index.map(repr)
    return RawTable(columns, _labels(np.asarray(index)))


def _from_parquet(path: Path) -> RawTable:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        checked = _check_names(names)
        table = file.read(names)
    columns = dict(zip(checked, map(_whole, table.columns), strict=True))
    return RawTable(columns, _labels(np.arange(1, len(table) + 1)))


def _from_csv(path: Path, keys: Collection[str], encoding: str) -> RawTable:
    with pa.input_stream(path) as stream:
        text = stream.read().decode(encoding).removeprefix("\ufeff")
    if "\0" in text:
        raise UnicodeError
    delimiter, above, header, offset = _find_header(text[: 1 << 22], keys)
    ragged: list[Any] = []

    def note(row: Any) -> str:
        ragged.append(row)
        return "error"

    places = [str(place) for place in range(len(header))]
    # A last row that is certain to be empty: if it is swallowed, a quote was never closed.
    body = (
        text[offset:].rstrip("\r\n \x1a") + "\n" + delimiter * (len(header) - 1) + "\n"
    ).encode()
    try:
        table = csv.read_csv(
            pa.py_buffer(body),
            csv.ReadOptions(column_names=places, use_threads=False, block_size=1 << 24),
            csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=note,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(places, pa.string()),
                # As R writes them: a bare NA is missing, and a quoted one is text.
                null_values=["NA"],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        raise InputError(
            f"Row {ragged[0].number + above + 1} has {ragged[0].actual_columns} fields, and the "
            f"header has {len(header)}. Correct or remove the row, and check its quotes."
        ) from None
    cells = [_trimmed(_whole(column)) for column in table.columns]
    used = reduce(pc.or_, map(pc.is_valid, cells))
    if used[-1].as_py():
        raise InputError(f"Row {len(table) + above + 1} opens a quote that never closes. Close it.")
    # R and pandas write their row names under an empty header.
    header[0] = header[0] or ("row_name" if cells[0].null_count < len(table) else "")
    kept = [at for at, name in enumerate(header) if name or cells[at].null_count < len(table)]
    names = _check_names([header[at] for at in kept])
    columns = {name: cells[at].filter(used) for name, at in zip(names, kept, strict=True)}
    numbers = np.flatnonzero(used.to_numpy(zero_copy_only=False)) + above + 2
    return RawTable(columns, _labels(numbers), untyped=True, delimiter=delimiter)


def _find_header(text: str, keys: Collection[str]) -> tuple[str, int, list[str], int]:
    """The delimiter, the rows above the header, its names, and where in `text` it ends."""
    widest: list[str] = []
    for delimiter in _DELIMITERS:
        stream = io.StringIO(text, newline="")
        rows = text_csv.reader(
            iter(stream.readline, ""), delimiter=delimiter, skipinitialspace=True
        )
        for above, row in enumerate(islice(rows, _TITLE_ROWS + 1)):
            names = [name.strip() for name in row]
            if set(keys) <= set(names):
                _check_width(names)
                return delimiter, above, names, stream.tell()
            if above == 0 or not any(widest):
                widest = max(widest, names, key=len)
    if not any(widest):
        raise InputError("The file is empty. It needs a header, and a row for each visit.")
    require(keys, widest)
    raise AssertionError


def _trimmed(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(text, ""), None, text)


def _whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _labels(numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise("row ", pa.array(numbers).cast(pa.string()), "")


def _check_width(names: Sequence[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"There are {len(names):,} columns; the limit is {MAX_COLUMNS}. Keep those you need."
        )


def _check_names(names: Sequence[str]) -> list[str]:
    _check_width(names)
    names = [name.strip() for name in names]
    for place, name in enumerate(names):
        if not name or "\0" in name:
            raise InputError(f"Column {place + 1} has no usable name. Name it, or remove it.")
        if len(name.encode()) > _MAX_NAME_BYTES:
            raise InputError(
                f"Column {name!r} has a name over {_MAX_NAME_BYTES} bytes, which PostgreSQL would "
                "cut. Shorten it."
            )
        if name in names[:place]:
            raise InputError(f"Two columns are named {name!r}. Rename one.")
    return names
