"""A dataset's views, as queries and as files."""

import tempfile
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import chain
from math import isfinite
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from psycopg import sql

from pgmiss.db import transfer
from pgmiss.db.query import Cursor, expect, qualified_name, quoted, scalar
from pgmiss.errors import InputError

# Types whose text is never a formula, though it may begin with a minus.
_TYPED = {"int2", "int4", "int8", "float4", "float8", "numeric"}
_TYPED |= {"date", "timestamp", "timestamptz", "interval"}
_ORDERS = dict.fromkeys(("cells", "draws", "dedup_cells", "agreement"), "1, 2, 3")
_ORDERS |= {"forecast": "1, 2, 4", "issued": "1, issued_at", "patterns": "3 desc, 1"}
_SHEET_ROWS = 1 << 20
_SHEET_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", timedelta: "[h]:mm:ss"}
# What a spreadsheet would run as a formula. A plain signed number is none.
_FORMULA = r"^(?=[\t\r\n]|\s*[-+=@])(?![-+]?\d+(\.\d+)?$)"


def view_query(cursor: Cursor, name: str, view: str) -> str:
    """The query for all rows of the view NAME_`view`, in order of subject and time."""
    [(_, names, draws)] = cursor.execute(
        """
        select pgmiss_private.check_attached(d), array(
            select substr(relname, length(d.name) + 2)
            from pgmiss_private.objects(d) join pg_class on oid = relation
            where relnamespace = 'pgmiss'::regnamespace) as views,
            (select draws from pgmiss_private.model where id = d.model_id)
        from pgmiss_private.find(%s) d
        """,
        [name],
    )
    if view not in (views := [*expect(list[str], names), "mice"]):
        raise InputError(f"There is no view {view!r}. Use one of: {', '.join(views)}.")
    if view in ("draws", "mice") and not draws:
        raise InputError(f"Dataset {name!r} has no draws. Run: pgmiss train {name} --draws 20")
    if view == "mice":
        query = "select pgmiss_private.mice_query(pgmiss_private.find(%s))"
        return expect(str, scalar(cursor, query, [name]))
    relation = qualified_name("pgmiss", f"{name}_{view}")
    return f"select * from {relation} order by {_ORDERS.get(view, '1, 2')}"


def write_csv(cursor: Cursor, query: str, output: IO[bytes]) -> None:
    """Write CSV, with an apostrophe before any text that a spreadsheet would run as a formula."""

    def as_text(value: str) -> str:
        return f"regexp_replace({value}::text, {sql.quote(_FORMULA)}, '''')"

    def cell(column: str, kind: str) -> str:
        return (
            column if kind in _TYPED else f"{column}::text" if kind == "bool" else as_text(column)
        )

    types = transfer.column_types(cursor, query)
    header = ", ".join(as_text(sql.quote(name, cursor)) for name in types)
    cells = ", ".join(cell(quoted(name), kind) for name, kind in types.items())
    transfer.copy_csv(cursor, f"select {header}", output)
    transfer.copy_csv(cursor, f"select {cells} from ({query}) q", output)


def _write_workbook(cursor: Cursor, query: str, path: Path) -> None:
    """Each cell has its type, so 007 and =1+1 stay text with no apostrophe."""
    import xlsxwriter

    limited = f"select * from ({query}) q limit {_SHEET_ROWS}"
    if len(table := transfer.read_table(cursor, limited)) == _SHEET_ROWS:
        raise InputError(f"A sheet holds {_SHEET_ROWS - 1:,} rows. Export to CSV or Parquet.")
    options = {"constant_memory": True, "tmpdir": path.parent}
    with xlsxwriter.Workbook(path, options) as book:
        sheet = book.add_worksheet()
        formats = {
            kind: book.add_format({"num_format": text}) for kind, text in _SHEET_FORMATS.items()
        }
        rows = (row.values() for part in table.to_batches(10_000) for row in part.to_pylist())
        for number, row in enumerate(chain([table.column_names], rows)):
            for place, value in enumerate(map(_for_sheet, row)):
                if isinstance(value, str):
                    if sheet.write_string(number, place, value):
                        raise InputError("A text is too long for a sheet. Export to CSV.")
                elif value is not None:
                    sheet.write(number, place, value, formats.get(type(value)))


def _for_sheet(value: Any) -> Any:
    """The value, or its text if a sheet cannot hold it.

    A sheet keeps 15 digits, and has no time zones, negative durations or early dates.
    """
    if isinstance(value, date):
        return value.isoformat() if value.year < 1901 or getattr(value, "tzinfo", None) else value
    if isinstance(value, timedelta):
        return value if value >= timedelta() else f"-{-value}"
    exact = not isinstance(value, int | Decimal) or -1e15 < value < 1e15
    return value if exact and (not isinstance(value, float) or isfinite(value)) else str(value)


def write_file(cursor: Cursor, query: str, path: Path) -> None:
    """Write Parquet, xlsx, gzipped CSV or CSV, by the file's ending.

    A failure leaves an existing file as it was. A device or a pipe gets CSV.
    """
    if path.exists() and not path.is_file():
        with path.open("wb") as device:
            write_csv(cursor, query, device)
        return
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".pgmiss-") as folder:
        draft = Path(folder, path.name)
        if path.suffix.lower() == ".parquet":
            from pyarrow import parquet

            parquet.write_table(transfer.read_table(cursor, query), draft)
        elif path.suffix.lower() == ".xlsx":
            _write_workbook(cursor, query, draft)
        else:
            with pa.output_stream(draft, buffer_size=1 << 20) as output:
                write_csv(cursor, query, output)
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
