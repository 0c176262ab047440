"""Putting a file's rows in a table of pgmiss_data, in the caller's transaction."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from psycopg import sql

from pgmiss.db.server import Cursor, call, one
from pgmiss.db.transfer import copy_in
from pgmiss.errors import InputError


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


def create_table(cursor: Cursor, name: str, types: Mapping[str, str]) -> str:
    """`types` has the subject first, then the time."""
    table = sql.Identifier("pgmiss_data", name).as_string()
    if one(cursor, "select to_regclass(%s) is not null", [table])[0]:
        raise InputError(f"The table {table} exists. Attach it, drop it, or choose another name.")
    cursor.execute(sql.SQL("create table {} ({})").format(sql.SQL(table), definitions(types)))
    call(cursor, "pgmiss_private.adopt", table)
    return table


def add_key(cursor: Cursor, table: str, types: Mapping[str, str]) -> None:
    keys = sql.SQL(", ").join(map(sql.Identifier, list(types)[:2]))
    cursor.execute(sql.SQL("alter table {} add primary key ({})").format(sql.SQL(table), keys))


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


def store(
    cursor: Cursor, table: str, rows: pa.Table, types: Mapping[str, str], labels: pa.Array
) -> int:
    """Add `rows`, merged with any that agree. Gives the number added or completed."""
    names = list(types)
    aliases = ["subject", "time", *(f"c{number}" for number in range(1, len(names) - 1))]
    staged = dict(zip(aliases, types.values(), strict=True)) | {"label": "text"}
    cursor.execute(
        sql.SQL("create temp table pgmiss_staged ({}) on commit drop").format(definitions(staged))
    )
    rows = rows.select(names).rename_columns(aliases).append_column("label", labels)
    copy_in(cursor, sql.Identifier("pg_temp", "pgmiss_staged"), rows)
    # Keeps out other writers, whose rows the check for conflicts would miss, but no reader.
    cursor.execute(sql.SQL("lock {} in share row exclusive mode").format(sql.SQL(table)))
    cursor.execute('analyze pg_temp.pgmiss_staged (subject, "time"); set local row_security = off')
    if listed := call(cursor, "pgmiss_private.staged_conflicts", table, names):
        raise InputError(
            f"Rows with the same subject and time disagree:\n{listed}\n"
            "Nothing was loaded. Correct them, or remove the wrong rows."
        )
    stored: int = call(cursor, "pgmiss_private.store_staged", table, names)
    return stored


def definitions(types: Mapping[str, str]) -> sql.Composable:
    return sql.SQL(", ").join(
        sql.SQL("{} {}").format(sql.Identifier(name), sql.SQL(kind)) for name, kind in types.items()
    )
