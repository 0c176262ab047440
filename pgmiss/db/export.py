"""A dataset's views, as queries and as files."""

import tempfile
from pathlib import Path
from typing import IO

import pyarrow as pa
from psycopg import sql

from pgmiss.db import transfer
from pgmiss.db.server import Cursor, one
from pgmiss.errors import InputError

_TYPED = frozenset(
    {"int2", "int4", "int8", "float4", "float8", "numeric"}
    | {"date", "timestamp", "timestamptz", "interval"}
)
_ORDERS = dict.fromkeys(("cells", "draws", "dedup_cells", "agreement"), "1, 2, 3")
_ORDERS |= {"forecast": "1, 2, 4", "issued": "1, issued_at", "patterns": "3 desc, 1"}
# What a spreadsheet would run as a formula. A plain signed number is none.
_FORMULA = r"^(?=[\t\r\n]|\s*[-+=@])(?![-+]?\d+(\.\d+)?$)"


def view_query(cursor: Cursor, name: str, view: str) -> sql.Composable:
    """All of one view, by subject and time."""
    found = one(
        cursor,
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
    if view not in (views := [*found.views, "mice"]):
        raise InputError(f"There is no view {view!r}. Use one of: {', '.join(views)}.")
    if view in ("draws", "mice") and not found.draws:
        raise InputError(f"Dataset {name!r} has no draws. Run: pgmiss train {name} --draws 20")
    if view == "mice":
        query = "select pgmiss_private.mice_query(pgmiss_private.find(%s))"
        return sql.SQL(one(cursor, query, [name])[0])
    order = sql.SQL(_ORDERS.get(view, "1, 2"))
    return sql.SQL("select * from {} order by {}").format(
        sql.Identifier("pgmiss", f"{name}_{view}"), order
    )


def write_csv(cursor: Cursor, query: sql.Composable, output: IO[bytes]) -> None:
    """With an apostrophe before any text that a spreadsheet would take for a formula."""

    def as_text(value: sql.Composable) -> sql.Composable:
        return sql.SQL("regexp_replace({}::text, {}, '''')").format(value, _FORMULA)

    types = transfer.column_types(cursor, query)
    header = sql.SQL(", ").join(as_text(sql.Literal(name)) for name in types)
    cells = sql.SQL(", ").join(
        column
        if kind in _TYPED
        else sql.SQL("{}::text").format(column)
        if kind == "bool"
        else as_text(column)
        for name, kind in types.items()
        for column in [sql.Identifier(name)]
    )
    transfer.copy_csv(cursor, sql.SQL("select {}").format(header), output)
    transfer.copy_csv(cursor, sql.SQL("select {} from ({}) q").format(cells, query), output)


def write_file(cursor: Cursor, query: sql.Composable, path: Path) -> None:
    """Parquet, gzipped CSV or CSV, by the ending. A failure leaves an older file as it was."""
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
        else:
            with pa.output_stream(draft, buffer_size=1 << 20) as output:
                write_csv(cursor, query, output)
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
