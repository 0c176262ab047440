"""Reading a dataset as a Panel, with all that publishing its fills will need."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from psycopg import sql

from pgmiss.db.server import Cursor, one
from pgmiss.db.transfer import copy_out
from pgmiss.errors import InputError
from pgmiss.panel import Panel, Variable, arrange, check_finite, encode


@dataclass(frozen=True)
class Snapshot:
    """Some subjects' rows at one moment."""

    dataset: Any  # its catalog row
    columns: dict[str, Any]  # each variable's catalog row
    everyone: bool
    panel: Panel
    times: pa.Array  # each panel row's time, as PostgreSQL writes it
    hashes: pa.Table  # subject and hash, which is null for a subject that is gone
    entries: list[int]  # of the change log

    @property
    def empty(self) -> bool:
        """Publishing it would change nothing."""
        return not len(self.hashes) and not self.entries

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr([each.levels for each in self.panel.variables]).encode())
        digest.update(repr(self.panel.subjects.tolist()).encode())
        for array in (self.panel.starts, self.panel.time, self.panel.values):
            digest.update(array.data)
        return digest.hexdigest()[:32]


def find(cursor: Cursor, name: str) -> Any:
    """The catalog row of an attached dataset."""
    return one(
        cursor,
        """
        select d.*, pgmiss_private.check_attached(d), pgmiss_private.definition(d.id)::text,
            (pgmiss_private.standing(d.id)).current, pgmiss_private.has_unmerged(d.id) as unmerged,
            (select pgmiss_private.duration(d.id, 'step', step) where step is not null) as period
        from pgmiss_private.find(%s) d
        """,
        [name],
    )


def read(cursor: Cursor, dataset: Any, everyone: bool) -> Snapshot:
    """Everyone, or the subjects that have changed. `cursor` must be in a snapshot."""
    # A policy that hid rows from us would give a model of part of the data. This makes it an error.
    cursor.execute("set local row_security = off")
    queries = one(
        cursor,
        """
        select pgmiss_private.changed_query(d, %s) as changed,
            pgmiss_private.input_query(d.id) as input,
            to_regclass(pgmiss_private.object('changes', d.id))::text as log
        from pgmiss_private.find(%s) d
        """,
        [everyone, dataset.name],
    )
    columns = cursor.execute(
        """
        select live.*, c.constant, c.lower, c.upper from pgmiss_private.columns(%(id)s) live
        join pgmiss_private.dataset_column c on (c.dataset_id, c.position) = (%(id)s, live.place)
        where live.type <> 'carried' order by live.place
        """,
        {"id": dataset.id},
    ).fetchall()
    keys = {each.type: each for each in columns if not each.is_variable}
    variables = [each for each in columns if each.is_variable]

    hashes = copy_out(
        cursor, sql.SQL(queries.changed), {"subject": pa.string(), "hash": pa.string()}
    )
    query: sql.Composable = sql.SQL('select subject, time_key, "time", {} from ({}) input').format(
        sql.SQL(", ").join(sql.Identifier(each.alias) for each in variables), sql.SQL(queries.input)
    )
    if not everyone and dataset.refreshed_at is not None:
        query += sql.SQL(" where subject_key = any ({}::text[]::{}[]){}").format(
            hashes["subject"].to_pylist(),
            sql.SQL(keys["subject"].sql_type),
            sql.SQL(" or subject_key is null" if hashes["subject"].null_count else ""),
        )
    types = {"subject": pa.string(), "time_key": pa.string(), "time": pa.float64()}
    types |= {each.alias: pa.string() if _has_levels(each) else pa.float64() for each in variables}
    panel, times = _to_panel(copy_out(cursor, query, types), keys, variables)
    entries = []
    if queries.log:
        entries = one(cursor, f"select array(select entry from {queries.log})")[0]
    by_name = {each.name: each for each in variables}
    return Snapshot(dataset, by_name, everyone, panel, times, hashes, entries)


def _has_levels(column: Any) -> bool:
    return bool(column.type == "categorical" or column.storage != "number")


def _to_panel(table: pa.Table, keys: dict[str, Any], columns: list[Any]) -> tuple[Panel, pa.Array]:
    def where(row: int) -> str:
        subject, time = (table[key][row].as_py() for key in ("subject", "time_key"))
        return f"subject {'NULL' if subject is None else subject} at time {time or 'NULL'}"

    for role, key in keys.items():
        empty = pc.index(pc.is_null(table[role], nan_is_null=True), True).as_py()
        if empty >= 0:
            raise InputError(
                f"Column {key.name!r}, {where(empty)}: the value is empty. Every row needs a "
                "subject and a time: fill it in, or delete the row."
            )
    time = table["time"].to_numpy()
    check_finite(keys["time"].name, time, where)
    variables, values = [], np.empty((len(columns), len(table)))
    for line, c in zip(values, columns, strict=True):
        variable = Variable(c.name, c.type, tuple(c.levels or ()), c.constant, c.lower, c.upper)
        if _has_levels(c):
            variable, line[:] = encode(variable, *_distinct(table[c.alias]), where)
        else:
            line[:] = table[c.alias].to_numpy()
            check_finite(c.name, line, where)
        variables.append(variable)
    panel, places = arrange(variables, values, time, *_distinct(table["subject"]), where)
    rows = np.empty(len(panel), np.int64)
    rows[places] = np.arange(len(places))
    return panel, table["time_key"].combine_chunks().take(rows)


def _distinct(column: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    coded = column.combine_chunks().dictionary_encode()
    return coded.dictionary.to_pylist(), coded.indices.fill_null(-1).to_numpy()
