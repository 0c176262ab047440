"""The header row of a CSV file or a sheet, which may have title rows above it."""

from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa

from pgmiss.errors import InputError
from pgmiss.ingest.column_names import clean_names, match_names, require_columns

SEARCHED_ROWS = 21


def find_headers(samples: Mapping[str, list[list[str]]], keys: Collection[str]) -> dict[str, int]:
    """The index of the header row in each sample that has one. Raises InputError if none has.

    `samples` has the first rows of each candidate: each sheet, or the text split at each delimiter.
    """
    found = {name: at for name, rows in samples.items() for at in header_rows(rows, keys)[:1]}
    if not found:
        guesses = [rows[at] for rows in samples.values() for at in header_rows(rows, ())[:1]]
        if guesses:
            require_columns(keys, match_names(max(guesses, key=len), keys))
        raise InputError("The file is empty. It needs a header, and rows under it.")
    return found


def header_rows(rows: list[list[str]], keys: Collection[str]) -> list[int]:
    """The rows that name all the keys; with no keys, those over half as full as the fullest."""
    if keys:
        return [at for at, row in enumerate(rows) if set(keys) <= set(match_names(row, keys))]
    filled = [sum(map(bool, row)) for row in rows]
    return [at for at, count in enumerate(filled) if count > max(filled) / 2]


def name_columns(header: Sequence[str], columns: Sequence[pa.Array]) -> dict[str, pa.Array]:
    """An unnamed first column holds the row names that R and pandas write. Any other unnamed
    column must be empty, as those that spreadsheets add are, and is dropped."""
    header = [header[0] or "row_name", *header[1:]]
    for at, column in enumerate(columns):
        if not header[at] and column.null_count < len(column):
            raise InputError(f"Column {at + 1} has no name. Name it, or remove it.")
    named = [column for name, column in zip(header, columns, strict=True) if name]
    return dict(zip(clean_names([name for name in header if name]), named, strict=True))
