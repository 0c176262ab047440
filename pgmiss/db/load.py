"""Putting a file's rows in a table of pgmiss_data, in the caller's transaction."""

from collections.abc import Mapping, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
from psycopg import sql

from pgmiss.db.server import Cursor, call, one
from pgmiss.db.transfer import copy_in, copy_out
from pgmiss.errors import InputError

_SAMPLE_PAGES = 200


def existing(cursor: Cursor, name: str) -> Any | None:
    """Lock the name, and describe the dataset that has it, if one does."""
    call(cursor, "pgmiss_private.check_name", name)
    call(cursor, "pgmiss_private.lock_name", name)
    return cursor.execute(
        """
        select d.*, source::text, (
                select json_object_agg(c.name, c.base::text order by c.number)
                from pgmiss_private.relation_columns(source) c) as types,
            (select json_object_agg(c.name, c.type) from pgmiss_private.dataset_column c
                where c.dataset_id = d.id) as roles
        from pgmiss_private.dataset d,
            coalesce(pgmiss_private.source_of(d.id), to_regclass(d.source_name)) source
        where d.name = %s
        """,
        [name],
    ).fetchone()


def source_view(cursor: Cursor, name: str) -> str:
    """The view of a dataset's source in which its keys are called subject and time."""
    query = "select pgmiss_private.object('source', id) from pgmiss_private.find(%s)"
    return str(one(cursor, query, [name])[0])


def variables(cursor: Cursor, dataset: Any) -> dict[str, Any]:
    query = "select * from pgmiss_private.dataset_column where dataset_id = %s "
    query += "and type not in ('subject', 'time')"
    return {row.name: row for row in cursor.execute(query, [dataset and dataset.id])}


def create_table(cursor: Cursor, name: str, types: Mapping[str, str]) -> str:
    """`types` has the subject first, then the time."""
    table = sql.Identifier("pgmiss_data", name).as_string()
    if one(cursor, "select to_regclass(%s) is not null", [table])[0]:
        raise InputError(f"The table {table} exists. Attach it, drop it, or choose another name.")
    cursor.execute(sql.SQL("create table {} ({})").format(sql.SQL(table), definitions(types)))
    call(cursor, "pgmiss_private.adopt", table)
    return table


def _keys(types: Mapping[str, str]) -> str:
    return sql.SQL(", ").join(map(sql.Identifier, list(types)[:2])).as_string()


def add_key(cursor: Cursor, table: str, types: Mapping[str, str]) -> None:
    cursor.execute(f"alter table {table} add primary key ({_keys(types)})")


def analyze_keys(cursor: Cursor, table: str, types: Mapping[str, str]) -> None:
    """The views' plans need only these. Autovacuum does the other columns."""
    cursor.execute(f"analyze {table} ({_keys(types)})")


def empty_table(cursor: Cursor, dataset: Any, types: Mapping[str, str]) -> None:
    """Delete the rows and their fills, and give the table the columns `types`.

    The table itself stays, and with it any grants and policies. While its columns stay too, so do
    the views, and readers see the old rows until the commit.
    """
    table, old = sql.SQL(dataset.source), dataset.types
    keys = [name for role in ("subject", "time") for name in old if dataset.roles.get(name) == role]
    rekeyed = keys != list(types)[:2]
    changes = [
        sql.SQL("drop {}").format(sql.Identifier(name)) for name in old if name not in types
    ] + [
        sql.SQL("alter {} type {} using null").format(sql.Identifier(name), sql.SQL(kind))
        for name, kind in types.items()
        if old.get(name, kind) != kind
    ]
    if changes or rekeyed:
        call(cursor, "pgmiss.detach", dataset.name)
    elif call(cursor, "pgmiss_private.source_of", dataset.id):
        call(cursor, "pgmiss_private.clear_fills", dataset.id)
    cursor.execute(sql.SQL("delete from {}").format(table))
    changes += [
        sql.SQL("add {}").format(definitions({name: kind}))
        for name, kind in types.items()
        if name not in old
    ]
    if rekeyed:
        for key in cursor.execute(
            "select conname from pg_constraint where conrelid = %s::regclass and contype = 'p'",
            [dataset.source],
        ).fetchall():
            changes.insert(0, sql.SQL("drop constraint {}").format(sql.Identifier(key.conname)))
        changes += [
            sql.SQL("alter {} drop not null").format(sql.Identifier(name))
            for name in keys
            if name in types
        ]
    if changes:
        cursor.execute("set local lock_timeout = '5s'")
        cursor.execute(sql.SQL("alter table {} {}").format(table, sql.SQL(", ").join(changes)))
    if rekeyed:
        add_key(cursor, dataset.source, types)


class Staging:
    """A file's rows, in a temporary table from which they are merged into `table`."""

    def __init__(self, cursor: Cursor, table: str, types: Mapping[str, str]) -> None:
        self._cursor, self._table, self._names, self.rows = cursor, table, list(types), 0
        aliases = ["subject", "time", *(f"c{number}" for number in range(1, len(types) - 1))]
        self.aliases = dict(zip(types, aliases, strict=True))
        self._types = dict(zip(aliases, types.values(), strict=True)) | {
            "row": "text",
            "entry": "bigint",
        }
        create = sql.SQL("create temp table pgmiss_staged ({}) on commit drop")
        cursor.execute(create.format(definitions(self._types)))

    def add(self, columns: Mapping[str, pa.Array], numbers: pa.Array) -> None:
        rows = {self.aliases[name]: column for name, column in columns.items()}
        rows |= {"row": numbers.cast(pa.string()), "entry": np.arange(len(numbers)) + self.rows + 1}
        self.rows += len(numbers)
        copy_in(self._cursor, "pg_temp.pgmiss_staged", pa.table(rows), self._types)

    def close(self) -> None:
        """No more rows come, nor any from other writers, which the check for conflicts would
        miss."""
        self._cursor.execute(
            f"lock {self._table} in share row exclusive mode; set local row_security = off; "
            """set local work_mem = '64MB'; analyze pg_temp.pgmiss_staged (subject, "time")"""
        )
        query = (
            'select count(*) from (select distinct subject, "time" from pg_temp.pgmiss_staged) keys'
        )
        self.entries: int = one(self._cursor, query)[0]

    def conflicts(self) -> str | None:
        occupied = one(self._cursor, f"select exists (select from {self._table})")[0]
        if self.entries == self.rows and not occupied:
            return None
        listed: str | None = call(
            self._cursor, "pgmiss_private.staged_conflicts", self._table, self._names
        )
        return listed

    def overrule(self, keep: str) -> tuple[int, int]:
        """How many rows lost a value, and how many of them were stored."""
        query = "select * from pgmiss_private.overrule_staged(%s, %s, %s)"
        overruled, corrected = one(self._cursor, query, [self._table, self._names, keep])
        return overruled, corrected

    def store(self) -> int:
        """Gives the number of rows added or completed."""
        given = (self._table, self._names, self.entries < self.rows)
        stored: int = call(self._cursor, "pgmiss_private.store_staged", *given)
        return stored


def add_columns(cursor: Cursor, table: str, types: Mapping[str, str]) -> None:
    added = (sql.SQL("add {}").format(definitions({name: kind})) for name, kind in types.items())
    statement = sql.SQL("set local lock_timeout = '5s'; alter table {} {}")
    cursor.execute(statement.format(sql.SQL(table), sql.SQL(", ").join(added)))


def open_aside(cursor: Cursor) -> None:
    """A place for rows that are set aside, since their dataset may not exist yet."""
    cursor.execute(
        'create temp table pgmiss_aside on commit drop as select "row", subject, action, problem, '
        "content from pgmiss_private.skipped_row limit 0"
    )


def keep_aside(cursor: Cursor, name: str, file: str, rows: IO[str]) -> None:
    """`rows` are more of them, as CSV."""
    rows.seek(0)
    with cursor.copy("copy pg_temp.pgmiss_aside from stdin (format csv)") as copy:
        while text := rows.read(1 << 20):
            copy.write(text)
    cursor.execute(
        "insert into pgmiss_private.skipped_row select d.id, %s, a.* from pg_temp.pgmiss_aside a, "
        "pgmiss_private.dataset d where d.name = %s on conflict do nothing",
        [file, name],
    )


def sample(cursor: Cursor, table: str, columns: Sequence[str]) -> pa.Table:
    """Some pages from all over a table, as numbers or, in the first two columns, text."""
    pages = one(cursor, "select pg_relation_size(%s) / 8192", [table])[0]
    query = sql.SQL("select {} from {} tablesample system ({}) repeatable (0)").format(
        sql.SQL(", ").join(map(sql.Identifier, columns)),
        sql.SQL(table),
        min(100, 100 * _SAMPLE_PAGES / max(pages, 1)),
    )
    return copy_out(
        cursor,
        query,
        {str(at): pa.float64() if at > 1 else pa.string() for at in range(len(columns))},
    )


def definitions(types: Mapping[str, str]) -> sql.Composable:
    return sql.SQL(", ").join(
        sql.SQL("{} {}").format(sql.Identifier(name), sql.SQL(kind)) for name, kind in types.items()
    )
