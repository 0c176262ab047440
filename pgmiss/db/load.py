"""Putting a file's rows in a table of pgmiss_data, in the caller's transaction."""

from collections.abc import Mapping, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
from psycopg.types.json import Jsonb

from pgmiss.db import datasets
from pgmiss.db.catalog import StoredDataset
from pgmiss.db.query import Cursor, call, expect, optional, qualified_name, quoted, scalar
from pgmiss.db.transfer import copy_in, copy_out
from pgmiss.errors import InputError

_SAMPLE_PAGES = 200


def column_types(cursor: Cursor, table: str) -> dict[str, str]:
    """Each column's SQL type, by name. Empty if there is no such table."""
    query = "select name, base::text from pgmiss_private.relation_columns(to_regclass(%s))"
    return {str(name): str(kind) for name, kind in cursor.execute(query, [table])}


def create_table(cursor: Cursor, name: str, types: Mapping[str, str]) -> str:
    """Create pgmiss_data.NAME, and give its SQL name.

    Here and below, `types` has each column's SQL type: the subject's, the time's, then the others'.
    """
    table = qualified_name("pgmiss_data", name)
    if scalar(cursor, "select to_regclass(%s)", [table]):
        raise InputError(f"The table {table} exists. Attach it, drop it, or choose another name.")
    cursor.execute(f"create table {table} ({', '.join(_definitions(types))})")
    call(cursor, "pgmiss_private.give_to_installer", table)
    return table


def _keys(types: Mapping[str, str]) -> str:
    return quoted(*list(types)[:2])


def add_key(cursor: Cursor, table: str, types: Mapping[str, str]) -> None:
    cursor.execute(f"alter table {table} add primary key ({_keys(types)})")


def analyze_keys(cursor: Cursor, table: str, types: Mapping[str, str]) -> None:
    """The views' query plans need statistics only on the keys. Autovacuum does the rest."""
    cursor.execute(f"analyze {table} ({_keys(types)})")


def empty_table(cursor: Cursor, dataset: StoredDataset, types: Mapping[str, str]) -> None:
    """Delete the rows and their fills, and give the table the columns `types`.

    The table itself stays, and with it any grants and policies. While its columns stay too, so do
    the views, and readers see the old rows until the commit.
    """
    assert dataset.source
    table, old = dataset.source, dataset.types
    keys = [name for role in ("subject", "time") for name in old if dataset.roles.get(name) == role]
    rekeyed = keys != list(types)[:2]
    changes = [f"drop {quoted(name)}" for name in old if name not in types]
    changes += [
        f"alter {quoted(name)} type {kind} using null"
        for name, kind in types.items()
        if old.get(name, kind) != kind
    ]
    if changes or rekeyed:
        call(cursor, "pgmiss.detach", dataset.name)
    else:
        datasets.clear_fills(cursor, dataset)
    cursor.execute(f"delete from {table}")
    if rekeyed:
        query = "select conname from pg_constraint where conrelid = %s::regclass and contype = 'p'"
        if key := optional(str, scalar(cursor, query, [table])):
            changes.insert(0, f"drop constraint {quoted(key)}")
        changes += [f"alter {quoted(name)} drop not null" for name in keys if name in types]
    add_columns(cursor, table, {name: types[name] for name in types if name not in old}, changes)
    if rekeyed:
        add_key(cursor, table, types)


def add_columns(
    cursor: Cursor, table: str, types: Mapping[str, str], changes: Sequence[str] = ()
) -> None:
    """Add these columns, if any, in one ALTER TABLE with other `changes`, which come first."""
    if changes := [*changes, *(f"add {each}" for each in _definitions(types))]:
        # While this waits for its lock, every new reader waits behind it.
        cursor.execute(f"set local lock_timeout = '5s'; alter table {table} {', '.join(changes)}")


class Staging:
    """A file's rows, in a temporary table from which they are merged into `table`.

    `besides` has the censored_column of each variable that has one.
    """

    def __init__(
        self, cursor: Cursor, table: str, types: Mapping[str, str], besides: Mapping[str, str]
    ) -> None:
        self._besides = Jsonb(dict(besides))
        self._cursor, self._table, self._names, self.rows = cursor, table, list(types), 0
        aliases = ["subject", "time", *(f"c{number}" for number in range(1, len(types) - 1))]
        self.aliases = dict(zip(types, aliases, strict=True))
        self._types = dict(zip(aliases, types.values(), strict=True)) | {
            "row": "text",
            "entry": "bigint",
        }
        columns = ", ".join(_definitions(self._types))
        cursor.execute(f"create temp table pgmiss_staged ({columns}) on commit drop")

    def add(self, columns: Mapping[str, pa.Array], numbers: pa.Array) -> None:
        rows = {self.aliases[name]: column for name, column in columns.items()}
        rows |= {"row": numbers.cast(pa.string()), "entry": np.arange(len(numbers)) + self.rows + 1}
        self.rows += len(numbers)
        copy_in(self._cursor, "pg_temp.pgmiss_staged", pa.table(rows), self._types)

    def close(self) -> None:
        """Call this after the last `add`. It counts the distinct keys, as `entries`.

        It also locks out other writers, whose rows the check for conflicts would miss.
        """
        self._cursor.execute(
            f"lock {self._table} in share row exclusive mode; set local row_security = off; "
            """set local work_mem = '64MB'; analyze pg_temp.pgmiss_staged (subject, "time")"""
        )
        query = (
            'select count(*) from (select distinct subject, "time" from pg_temp.pgmiss_staged) keys'
        )
        self.entries = expect(int, scalar(self._cursor, query))

    def conflicts(self) -> str | None:
        """A list of the rows that disagree with another of their subject and time, if any do."""
        occupied = scalar(self._cursor, f"select exists (select from {self._table})")
        if self.entries == self.rows and not occupied:
            return None
        given = (self._table, self._names, self._besides)
        return optional(str, call(self._cursor, "pgmiss_private.staged_conflicts", *given))

    def overrule(self, keep: str) -> tuple[int, int]:
        """Settle conflicts by keeping the "first" or the "last" value.

        Gives how many rows lost a value, and how many of those were in the table already.
        """
        query = "select * from pgmiss_private.resolve_staged_conflicts(%s, %s, %s, %s)"
        given = [self._table, self._names, self._besides, keep]
        [(overruled, corrected)] = self._cursor.execute(query, given)
        return expect(int, overruled), expect(int, corrected)

    def store(self) -> int:
        """Merge the rows into the table. Gives the number that were added or completed."""
        given = (self._table, self._names, self.entries < self.rows)
        return expect(int, call(self._cursor, "pgmiss_private.store_staged", *given))


def open_aside(cursor: Cursor) -> None:
    """Make a temporary table for skipped rows, since their dataset may not exist yet."""
    cursor.execute(
        'create temp table pgmiss_aside on commit drop as select "row", subject, action, problem, '
        "content from pgmiss_private.skipped_row limit 0"
    )


def clear_aside(cursor: Cursor, name: str) -> None:
    """Delete the rows that earlier files set aside."""
    query = "delete from pgmiss_private.skipped_row using pgmiss_private.dataset d "
    cursor.execute(query + "where d.id = dataset_id and d.name = %s", [name])


def keep_aside(cursor: Cursor, name: str, file: str, rows: IO[str]) -> None:
    """Store the skipped rows: those in the temporary table, and more in `rows`, as CSV."""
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
    """The rows of some random pages of a table.

    The columns are named "0", "1" and so on. The first two are text, and the others are numbers.
    """
    pages = expect(int, scalar(cursor, "select pg_relation_size(%s) / 8192", [table]))
    percent = min(100, 100 * _SAMPLE_PAGES / max(pages, 1))
    query = f"select {quoted(*columns)} from {table} tablesample system ({percent}) repeatable (0)"
    types = {str(at): pa.float64() if at > 1 else pa.string() for at in range(len(columns))}
    return copy_out(cursor, query, types)


def _definitions(types: Mapping[str, str]) -> list[str]:
    return [f"{quoted(name)} {kind}" for name, kind in types.items()]
