"""CSV and its relatives, a batch at a time."""

import csv as text_csv
import io
from collections.abc import Collection, Iterator, Mapping
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from pgmiss.errors import InputError
from pgmiss.ingest.arrays import trimmed, true_indices, unchunked
from pgmiss.ingest.batch import Batch, MalformedRow
from pgmiss.ingest.column_names import check_width, match_names, require_columns
from pgmiss.ingest.formats.headers import TITLE_ROWS, find_header, under_header
from pgmiss.ingest.formats.text_files import open_text

_DELIMITERS = ",;\t|"
_BATCH_CHARACTERS = 1 << 22
_MAX_ROW_CHARACTERS = 1 << 24


def batches(path: Path, keys: Collection[str], options: Mapping[str, Any]) -> Iterator[Batch]:
    with open_text(path, options.get("encoding", "utf-8")) as opened:
        text = _whole_rows(opened.file).removeprefix("\ufeff")
        delimiter, above, header, offset = _find_header(text, keys)
        text, done = text[offset:], above + 1
        header = _widened(header, text, delimiter)
        check_width(len(header))
        # As R writes them: a bare NA is missing, and a quoted one is text.
        missing = [""] if options.get("keeps_na") else ["NA", ""]
        while True:
            cells, numbers, broken, done = _parse_rows(text, delimiter, len(header), done, missing)
            table = Batch(
                under_header(header, cells),
                pa.array(numbers),
                untyped=True,
                delimiter=delimiter,
                malformed=broken,
                progress=opened.done,
            )
            yield _without_headers(table, header, cells)
            if not (text := _whole_rows(opened.file)):
                return


def _whole_rows(file: IO[str]) -> str:
    """The next batch of text, up to a line end that is outside quotes."""
    lines = [file.read(_BATCH_CHARACTERS), file.readline(_MAX_ROW_CHARACTERS)]
    quotes, length = lines[0].count('"') + lines[1].count('"'), len(lines[1])
    # Bounded, because an inch mark also makes the count odd.
    while quotes % 2 and length < _MAX_ROW_CHARACTERS and len(lines) < 10_000 and lines[-1]:
        lines.append(file.readline(_MAX_ROW_CHARACTERS))
        quotes, length = quotes + lines[-1].count('"'), length + len(lines[-1])
    if "\0" in (text := "".join(lines)):
        raise UnicodeError
    if len(lines[-1]) == _MAX_ROW_CHARACTERS:
        raise InputError("A line has over 16 million characters. Check that the file is CSV.")
    return text


def _parse_rows(
    text: str, delimiter: str, width: int, done: int, missing: list[str]
) -> tuple[list[pa.Array], np.ndarray, list[MalformedRow], int]:
    """The columns, each row's number, the rows that do not fit, and the last row's number.
    `done` rows came before `text`."""
    passed: list[int] = []
    broken: list[MalformedRow] = []

    def note(row: Any) -> str:
        if row.text.strip(f"{delimiter} \t\xa0\x1a"):
            problem = f"has {row.actual_columns} fields, and the header has {width}. Correct or "
            problem += "remove the row, and check its quotes."
            broken.append(MalformedRow(row.number + done, row.text, problem))
        passed.append(row.number)
        return "skip"

    places = [str(place) for place in range(width)]
    # A last row that is certain to be empty: if it is swallowed, a quote was never closed.
    body = text + ("" if text.endswith(("\r", "\n")) else "\n") + delimiter * (width - 1) + "\n"
    table = csv.read_csv(
        pa.py_buffer(body.encode()),
        csv.ReadOptions(column_names=places, use_threads=False, block_size=1 << 28),
        csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=note,
        ),
        csv.ConvertOptions(
            column_types=dict.fromkeys(places, pa.string()),
            null_values=missing,
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    last = len(table) + len(passed)
    numbers = np.delete(np.arange(last + 1), [0, *passed]) + done
    cells = [trimmed(unchunked(column)) for column in table.columns]
    used = reduce(pc.or_, map(pc.is_valid, cells))
    if last in passed[-1:] or used[-1].as_py():
        raise InputError(f"Row {last + done} opens a quote that never closes. Close it.")
    kept = numbers[true_indices(used)]
    return [column.filter(used) for column in cells], kept, broken, last + done - 1


def _without_headers(table: Batch, header: list[str], cells: list[pa.Array]) -> Batch:
    """Files that were joined end to end have their header again."""
    again = pa.repeat(True, len(table))
    for name, column in reversed(list(zip(header, cells, strict=True))):
        if name and again.true_count:
            again = pc.and_(again, pc.equal(pc.utf8_ltrim(column, "\ufeff"), name).fill_null(False))
    return table.filter(pc.invert(again))


def _first_rows(text: str, delimiter: str) -> Iterator[tuple[list[str], int]]:
    """Each with the place in `text` at which it ends."""
    stream = io.StringIO(text[: 1 << 22], newline="")
    rows = text_csv.reader(iter(stream.readline, ""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in islice(rows, TITLE_ROWS + 1):
            yield [name.strip() for name in row], stream.tell()
    except text_csv.Error:
        return  # A field too long to be a name.


def _find_header(text: str, keys: Collection[str]) -> tuple[str, int, list[str], int]:
    """The delimiter, the rows above the header, its names, and where in `text` it ends."""
    found, likeliest = [], list[str]()
    for delimiter in _DELIMITERS:
        rows = list(_first_rows(text, delimiter))
        names = [row for row, _ in rows]
        if (above := find_header(names, keys)) is not None:
            found.append((delimiter, above, *rows[above]))
        if (above := find_header(names, ())) is not None:
            likeliest = max(likeliest, names[above], key=len)
    if not any(likeliest):
        raise InputError("The file is empty. It needs a header, and rows under it.")
    if not found:
        require_columns(keys, match_names(likeliest, keys))
    return max(found, key=lambda each: (len(each[2]) > 1, -each[1], len(each[2])))


def _widened(header: list[str], text: str, delimiter: str) -> list[str]:
    """Rows have a field more than the header if each ends with a delimiter, and after R's
    write.table, which gives its row names no header."""
    rows = [row for row, _ in _first_rows(text, delimiter) if any(row)]
    widths = {len(row) for row in rows}
    if len(widths) == 1 and not any(header[(width := widths.pop()) :]) and width < len(header):
        return header[:width]
    if {len(row) for row in rows} != {len(header) + 1}:
        return header
    if not any(row[-1] for row in rows):
        return [*header, ""]
    names = [row[0] for row in rows]
    counted = names == [str(at + 1) for at in range(len(rows))]
    quoted = text.startswith('"') and all(map(str.isdigit, names)) and len(set(names)) == len(names)
    return ["", *header] if len(rows) > 1 and (counted or quoted) else header
