"""CSV and other delimited text.

Python's `csv` reads the first rows, to find the delimiter and the header. Arrow parses the rest.
"""

import csv
import io
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from pgmiss.errors import InputError
from pgmiss.ingest.arrays import trimmed, true_indices, unchunked
from pgmiss.ingest.batch import Batch, MalformedRow, Options
from pgmiss.ingest.column_names import check_width
from pgmiss.ingest.formats.files import open_text
from pgmiss.ingest.formats.headers import SEARCHED_ROWS, find_headers, name_columns

_DELIMITERS = ",;\t|"
_BATCH_CHARACTERS = 1 << 22
_MAX_ROW_CHARACTERS = 1 << 24


def batches(path: Path, keys: Collection[str], options: Options) -> Iterator[Batch]:
    # As R writes them: a bare NA is missing, and a quoted one is text.
    nulls = [""] if options.get("keep_na") else ["NA", ""]
    with open_text(path, options) as file:
        text = _read_chunk(file.text).removeprefix("\ufeff")
        delimiter, rows_read, header, end = _find_header(text, keys)
        text = text[end:]
        header = _align_header(header, text, delimiter)
        check_width(len(header))
        while True:
            cells, numbers, bad, rows_read = _parse(text, delimiter, len(header), rows_read, nulls)
            columns = name_columns(header, cells)
            batch = Batch(columns, numbers, True, delimiter, malformed=bad, progress=file.progress)
            yield _drop_repeated_headers(batch, header, cells)
            if not (text := _read_chunk(file.text)):
                return


def _read_chunk(file: IO[str]) -> str:
    """The next batch of text, up to a line end that is outside quotes."""
    lines = [file.read(_BATCH_CHARACTERS), file.readline(_MAX_ROW_CHARACTERS)]
    quotes, length = lines[0].count('"') + lines[1].count('"'), len(lines[1])
    # The search is bounded, because an inch mark also makes the number of quotes odd.
    while quotes % 2 and length < _MAX_ROW_CHARACTERS and len(lines) < 10_000 and lines[-1]:
        lines.append(file.readline(_MAX_ROW_CHARACTERS))
        quotes, length = quotes + lines[-1].count('"'), length + len(lines[-1])
    if "\0" in (text := "".join(lines)):
        raise UnicodeError("NUL characters, as in UTF-16 that is read as UTF-8")
    if len(lines[-1]) == _MAX_ROW_CHARACTERS:
        raise InputError("A line has over 16 million characters. Check that the file is CSV.")
    return text


def _parse(
    text: str, delimiter: str, width: int, rows_before: int, nulls: list[str]
) -> tuple[list[pa.Array], pa.Array, list[MalformedRow], int]:
    """The columns without blank rows, each row's number, the rows with another number of fields
    than `width`, and the number of the last row."""
    skipped, malformed = list[int](), list[MalformedRow]()

    def skip(row: Any) -> str:
        if row.text.strip(f"{delimiter} \t\xa0\x1a"):
            problem = f"has {row.actual_columns} fields, and the header has {width}. Correct or "
            problem += "remove the row, and check its quotes."
            malformed.append(MalformedRow(row.number + rows_before, row.text, problem))
        skipped.append(row.number)
        return "skip"

    names = [str(at) for at in range(width)]
    # Append an empty row as a sentinel: if it does not come back, a quote was never closed.
    text += ("" if text.endswith(("\r", "\n")) else "\n") + delimiter * (width - 1) + "\n"
    table = arrow_csv.read_csv(
        pa.py_buffer(text.encode()),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 28),
        arrow_csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=skip,
        ),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=nulls,
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    last = len(table) + len(skipped)
    cells = [trimmed(unchunked(column)) for column in table.columns]
    filled = reduce(pc.or_, map(pc.is_valid, cells))
    if last in skipped[-1:] or filled[-1].as_py():
        raise InputError(f"Row {last + rows_before} opens a quote that never closes. Close it.")
    numbers = np.delete(np.arange(last + 1), [0, *skipped])[true_indices(filled)] + rows_before
    cells = [column.filter(filled) for column in cells]
    return cells, pa.array(numbers), malformed, last + rows_before - 1


def _drop_repeated_headers(batch: Batch, header: list[str], cells: list[pa.Array]) -> Batch:
    """Files that were concatenated repeat their header."""
    is_header = pa.repeat(True, len(batch))
    for name, column in reversed(list(zip(header, cells, strict=True))):
        if name and is_header.true_count:
            same = pc.equal(pc.utf8_ltrim(column, "\ufeff"), name).fill_null(False)
            is_header = pc.and_(is_header, same)
    return batch.filter(pc.invert(is_header))


def _first_rows(text: str, delimiter: str) -> Iterator[tuple[list[str], int]]:
    """Each row, with the offset in `text` at which it ends."""
    stream = io.StringIO(text[: 1 << 22], newline="")
    rows = csv.reader(iter(stream.readline, ""), delimiter=delimiter, skipinitialspace=True)
    with suppress(csv.Error):  # A field that is too long to be a name ends the search.
        for row in islice(rows, SEARCHED_ROWS):
            yield [name.strip() for name in row], stream.tell()


def _find_header(text: str, keys: Collection[str]) -> tuple[str, int, list[str], int]:
    """The delimiter, the header's row number, its names, and the offset at which it ends."""
    splits = {delimiter: list(_first_rows(text, delimiter)) for delimiter in _DELIMITERS}
    samples = {delimiter: [row for row, _ in rows] for delimiter, rows in splits.items()}
    found = [(each, at + 1, *splits[each][at]) for each, at in find_headers(samples, keys).items()]
    # Prefer a delimiter that splits the header at all, then the highest header, then the widest.
    return max(found, key=lambda each: (len(each[2]) > 1, -each[1], len(each[2])))


def _align_header(header: list[str], text: str, delimiter: str) -> list[str]:
    """Fit the header to the rows, where one of them ends with a delimiter and the other does not,
    or where R's write.table gave its column of row names no header."""
    rows = [row for row, _ in _first_rows(text, delimiter) if any(row)]
    widths = {len(row) for row in rows}
    if len(widths) == 1 and not any(header[len(rows[0]) :]) and len(rows[0]) < len(header):
        return header[: len(rows[0])]
    if widths != {len(header) + 1}:
        return header
    if not any(row[-1] for row in rows):
        return [*header, ""]
    names = [row[0] for row in rows]
    counted = names == [str(at + 1) for at in range(len(rows))]
    quoted = text.startswith('"') and all(map(str.isdigit, names)) and len(set(names)) == len(names)
    return ["", *header] if len(rows) > 1 and (counted or quoted) else header
