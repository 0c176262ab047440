"""Finding the header row of a CSV file or a sheet."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from pgmiss.errors import InputError
from pgmiss.ingest.column_names import clean_names, match_names

TITLE_ROWS = 20


def find_header(rows: Sequence[Sequence[str]], keys: Collection[str]) -> int | None:
    """The first row that names all the keys; or with none, the first of the fullest."""
    if not keys:
        counts = [sum(map(bool, row)) for row in rows]
        return next((at for at, n in enumerate(counts) if n > max(counts) / 2), None)
    return next(
        (at for at, row in enumerate(rows) if set(keys) <= set(match_names(row, keys))), None
    )


def under_header(header: Sequence[str], cells: Sequence[pa.Array]) -> dict[str, pa.Array]:
    """R and pandas write their row names under an empty header. Spreadsheets add empty columns."""
    header = [header[0] or "row_name", *header[1:]]
    for at, column in enumerate(cells):
        if not header[at] and column.null_count < len(column):
            raise InputError(f"Column {at + 1} has no name. Name it, or remove it.")
    names = clean_names([name for name in header if name])
    return dict(zip(names, (c for name, c in zip(header, cells, strict=True) if name), strict=True))
