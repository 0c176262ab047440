"""Putting a file's rows in a table of pgmiss_data, in the caller's transaction."""

from collections.abc import Mapping, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
from psycopg import sql

from pgmiss.db import datasets
from pgmiss.db.catalog import StoredDataset
from pgmiss.db.query import Cursor, call, expect, optional, scalar
from pgmiss.db.transfer import copy_in, copy_out
from pgmiss.errors import InputError

_SAMPLE_PAGES = 200


def column_types(cursor: Cursor, table: str) -> dict[str, str]:
    """Each column's SQL type, by name. Empty if there is no such table."""
    query = "select name, base::text from pgmiss_private.relation_columns(to_regclass(%s))"
    return {str(name): str(kind) for name, kind in cursor.execute(query, [table])}


def create_table(cursor: Cursor, name: str, types: Mapping[str, str]) -> str:
    """`types` has the subject first, then the time."""
    table = sql.Identifier("pgmiss_data", name).as_string()
    if scalar(cursor, "select to_regclass(%s)", [table]):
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


def empty_table(cursor: Cursor, dataset: StoredDataset, types: Mapping[str, str]) -> None:
    """Delete the rows and their fills, and give the table the columns `types`.

    The table itself stays, and with it any grants and policies. While its columns stay too, so do
    the views, and readers see the old rows until the commit.
    """
    assert dataset.source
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
    else:
        datasets.clear_fills(cursor, dataset)
    cursor.execute(sql.SQL("delete from {}").format(table))
    changes += [
        sql.SQL("add {}").format(definitions({name: kind}))
        for name, kind in types.items()
        if name not in old
    ]
    if rekeyed:
        query = "select conname from pg_constraint where conrelid = %s::regclass and contype = 'p'"
        if key := optional(str, scalar(cursor, query, [dataset.source])):
            changes.insert(0, sql.SQL("drop constraint {}").format(sql.Identifier(key)))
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
        self.entries = expect(int, scalar(self._cursor, query))

    def conflicts(self) -> str | None:
        occupied = scalar(self._cursor, f"select exists (select from {self._table})")
        if self.entries == self.rows and not occupied:
            return None
        listed = call(self._cursor, "pgmiss_private.staged_conflicts", self._table, self._names)
        return optional(str, listed)

    def overrule(self, keep: str) -> tuple[int, int]:
        """How many rows lost a value, and how many of them were stored."""
        query = "select * from pgmiss_private.overrule_staged(%s, %s, %s)"
        [(overruled, corrected)] = self._cursor.execute(query, [self._table, self._names, keep])
        return expect(int, overruled), expect(int, corrected)

    def store(self) -> int:
        """Gives the number of rows added or completed."""
        given = (self._table, self._names, self.entries < self.rows)
        return expect(int, call(self._cursor, "pgmiss_private.store_staged", *given))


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


def clear_aside(cursor: Cursor, name: str) -> None:
    """Delete the rows that earlier files set aside."""
    query = "delete from pgmiss_private.skipped_row using pgmiss_private.dataset d "
    cursor.execute(query + "where d.id = dataset_id and d.name = %s", [name])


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
    pages = expect(int, scalar(cursor, "select pg_relation_size(%s) / 8192", [table]))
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
