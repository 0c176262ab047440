"""Reading a file or a DataFrame into named columns, whole or in batches."""

import csv as text_csv
import io
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from pgmiss.errors import InputError

Source: TypeAlias = str | PathLike[str] | pd.DataFrame

MAX_COLUMNS = 750
_MAX_NAME_BYTES = 63
_TITLE_ROWS = 20
_DELIMITERS = ",;\t|"
_BATCH_CHARACTERS = 1 << 22
_BATCH_CELLS = 500_000


@dataclass(frozen=True)
class RawTable:
    """With `untyped`, every column is text that has yet to be interpreted."""

    columns: dict[str, pa.Array]
    numbers: pa.Array  # of each row, as a spreadsheet or the DataFrame's index has it
    untyped: bool = False
    delimiter: str = ","
    # For a column whose cells were gathered from other rows, the numbers of those.
    origins: dict[str, pa.Array] = field(default_factory=dict)
    numeric: Collection[str] = ()  # columns of text that are to be read as numbers

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def labels(self) -> pa.Array:
        return pc.binary_join_element_wise("row ", self.numbers.cast(pa.string()), "")

    def label(self, row: int, column: str = "") -> str:
        return f"row {self.origins.get(column, self.numbers)[row]}"

    def filter(self, kept: pa.Array) -> "RawTable":
        if kept.true_count == len(kept):
            return self
        columns = {name: column.filter(kept) for name, column in self.columns.items()}
        return replace(self, columns=columns, numbers=self.numbers.filter(kept))


def read(source: Source, keys: Collection[str], encoding: str = "utf-8") -> RawTable:
    """All of `batches` at once."""
    parts = list(batches(source, keys, encoding, whole=True))
    columns = {
        name: _whole(pa.chunked_array([part.columns[name] for part in parts]))
        for name in parts[0].columns
    }
    # R and pandas write their row names under an empty header. Spreadsheets add empty columns.
    if (names := columns.get("row_name")) and parts[0].untyped and names.null_count == len(names):
        del columns["row_name"]
    return replace(parts[0], columns=columns, numbers=pa.concat_arrays([p.numbers for p in parts]))


def batches(
    source: Source, keys: Collection[str], encoding: str = "utf-8", whole: bool = False
) -> Iterator[RawTable]:
    """At least one. `keys` must be columns, and in a CSV file they tell which row is the header."""
    if isinstance(source, pd.DataFrame):
        parts = _from_frame(source, whole)
    elif Path(source).suffix.lower() in (".parquet", ".pq"):
        parts = _from_parquet(Path(source))
    else:
        parts = _from_csv(Path(source), keys, encoding)
    try:
        for part in parts:
            part = respelled(part, keys)
            require(keys, part.columns)
            yield part
    except UnicodeError:
        raise InputError(
            f"{source} is not {encoding} text. Save it as CSV in UTF-8, or give its encoding, "
            "as in --encoding cp1252."
        ) from None
    except FileNotFoundError:
        raise InputError(f"There is no file {source}. Check the path.") from None
    except (OSError, LookupError, text_csv.Error, pa.ArrowException) as error:
        raise InputError(f"Cannot read {source}: {error}. Check the file.") from None


def respelled(table: RawTable, names: Collection[str]) -> RawTable:
    """With each column that is one of `names` but for case and spacing renamed to it."""
    spelled = _spelled(table.columns, names)
    return replace(table, columns=dict(zip(spelled, table.columns.values(), strict=True)))


def _spelled(found: Collection[str], names: Collection[str]) -> list[str]:
    def plain(name: str) -> str:
        return name.casefold().replace("_", " ")

    wanted = {plain(name): name for name in names if name not in found}
    folded = [plain(name) for name in found]
    return [
        wanted.get(fold, name) if folded.count(fold) == 1 and name not in names else name
        for name, fold in zip(found, folded, strict=True)
    ]


def require(names: Iterable[str], columns: Collection[str]) -> None:
    for name in names:
        if name not in columns:
            shown = ", ".join(islice(columns, 60))
            raise InputError(f"There is no column {name!r}. The columns are: {shown}.")


def _from_frame(frame: pd.DataFrame, whole: bool) -> Iterator[RawTable]:
    frame = frame.reset_index([name for name in frame.index.names if name and name not in frame])
    names = check_names([str(name) for name in frame.columns])
    size = max(len(frame) if whole else _BATCH_CELLS // max(len(names), 1), 1)
    for first in range(0, max(len(frame), 1), size):
        part = frame.iloc[first : first + size]
        columns = {
            name: _from_series(each) for name, (_, each) in zip(names, part.items(), strict=True)
        }
        index = part.index if part.index.dtype.kind in "iu" else part.index.map(repr)
        yield RawTable(columns, pa.array(np.asarray(index)))


def _from_series(column: "pd.Series[Any]") -> pa.Array:
    try:
        return _whole(pa.array(column, from_pandas=True))
    except (pa.ArrowException, OverflowError):
        kinds = column.dropna().map(lambda value: isinstance(value, str))
        odd = kinds.index[kinds != (kinds.mean() > 0.5)].tolist()
        raise InputError(
            f"Column {column.name!r}{f', row {odd[0]!r}' if odd else ''}: the column mixes kinds "
            "of value. Convert it to one, with pandas.to_numeric or astype(str)."
        ) from None


def _from_parquet(path: Path) -> Iterator[RawTable]:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        checked, done = check_names(names), 0
        parts = file.iter_batches(_BATCH_CELLS // max(len(names), 1), columns=names)
        for part in parts if file.metadata.num_rows else [file.read(names)]:
            columns = dict(zip(checked, map(_whole, part.columns), strict=True))
            yield RawTable(columns, pa.array(np.arange(len(part)) + done + 1))
            done += len(part)


def _from_csv(path: Path, keys: Collection[str], encoding: str) -> Iterator[RawTable]:
    with io.TextIOWrapper(pa.input_stream(path), encoding, newline="") as file:
        text = _whole_rows(file).removeprefix("\ufeff")
        delimiter, above, header, offset = _find_header(text, keys)
        header[0] = header[0] or "row_name"
        names = check_names([name or f"\1{at}" for at, name in enumerate(header)])
        text, done = text[offset:], above + 1
        while True:
            cells, numbers, done = _parse_rows(text, delimiter, len(header), done)
            for at, column in enumerate(cells):
                if not header[at] and column.null_count < len(column):
                    raise InputError(f"Column {at + 1} has no name. Name it, or remove it.")
            columns = {name: cells[at] for at, name in enumerate(names) if header[at]}
            yield RawTable(columns, pa.array(numbers), untyped=True, delimiter=delimiter)
            if not (text := _whole_rows(file)):
                return


def _whole_rows(file: IO[str]) -> str:
    """The next batch of text, up to a line end that is outside quotes."""
    lines = [file.read(_BATCH_CHARACTERS) + file.readline(_BATCH_CHARACTERS)]
    quotes = lines[0].count('"')
    # Bounded, because an inch mark also makes the count odd.
    while quotes % 2 and len(lines) < 10_000 and (line := file.readline(_BATCH_CHARACTERS)):
        lines.append(line)
        quotes += line.count('"')
    text = "".join(lines)
    if "\0" in text:
        raise UnicodeError
    return text


def _parse_rows(
    text: str, delimiter: str, width: int, done: int
) -> tuple[list[pa.Array], np.ndarray, int]:
    """The columns, each row's number, and the last row's. `done` rows came before `text`."""
    blank: list[int] = []
    ragged: list[Any] = []

    def note(row: Any) -> str:
        if row.text.strip(f"{delimiter} \t\xa0\x1a"):
            ragged.append(row)
            return "error"
        blank.append(row.number)
        return "skip"

    places = [str(place) for place in range(width)]
    # A last row that is certain to be empty: if it is swallowed, a quote was never closed.
    body = text + ("" if text.endswith(("\r", "\n")) else "\n") + delimiter * (width - 1) + "\n"
    try:
        table = csv.read_csv(
            pa.py_buffer(body.encode()),
            csv.ReadOptions(column_names=places, use_threads=False, block_size=1 << 26),
            csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=note,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(places, pa.string()),
                # As R writes them: a bare NA is missing, and a quoted one is text.
                null_values=["NA", ""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        raise InputError(
            f"Row {ragged[0].number + done} has {ragged[0].actual_columns} fields, and the "
            f"header has {width}. Correct or remove the row, and check its quotes."
        ) from None
    numbers = np.delete(np.arange(len(table) + len(blank) + 1), [0, *blank]) + done
    cells = [_trimmed(_whole(column)) for column in table.columns]
    used = reduce(pc.or_, map(pc.is_valid, cells))
    if used[-1].as_py():
        raise InputError(f"Row {numbers[-1]} opens a quote that never closes. Close it.")
    kept = numbers[used.to_numpy(zero_copy_only=False)]
    return [column.filter(used) for column in cells], kept, int(numbers[-1]) - 1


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
            if set(keys) <= set(_spelled(names, keys)):
                _check_width(names)
                return delimiter, above, names, stream.tell()
            if above == 0 or not any(widest):
                widest = max(widest, names, key=len)
    if not any(widest):
        raise InputError("The file is empty. It needs a header, and rows under it.")
    require(keys, widest)
    raise AssertionError


def _trimmed(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    empty = pc.equal(text, "")
    return pc.if_else(empty, None, text) if empty.true_count else text


def _whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _check_width(names: Sequence[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"There are {len(names):,} columns; the limit is {MAX_COLUMNS}. Keep those you need."
        )


def check_names(names: Sequence[str]) -> list[str]:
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
