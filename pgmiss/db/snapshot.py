"""Reading a dataset as a Panel, with all that publishing its fills will need."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from psycopg import sql

from pgmiss.db.server import Cursor, one
from pgmiss.db.transfer import copy_out
from pgmiss.errors import InputError
from pgmiss.panel import Floats, Panel, Variable, arrange, check_finite, encode


@dataclass(frozen=True)
class Snapshot:
    """Some subjects' rows at one moment."""

    dataset: Any  # its catalog row
    columns: dict[str, Any]  # each variable's catalog row
    everyone: bool
    panel: Panel
    with_outcome: Panel  # the same, with a subject's one outcome on each of its rows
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
            (select pgmiss_private.duration(d.id, 'step', step) where step is not null) as period,
            pgmiss_private.definition_for(d.id, true)::text as predictor_definition,
            case when outcome is not null then to_jsonb(pgmiss_private.outcome_of(d)) end as target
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
        select live.*, c.constant, c.lower, c.upper, c.skip_if
        from pgmiss_private.columns(%(id)s) live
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
    types = {"subject": pa.string(), "time_key": pa.string(), "time": pa.float64()}
    types |= {each.alias: pa.string() if _has_levels(each) else pa.float64() for each in variables}
    types |= {f"n{each.place}": pa.bool_() for each in variables if each.skip_if}
    query: sql.Composable = sql.SQL("select {} from ({}) input").format(
        sql.SQL(", ").join(map(sql.Identifier, types)), sql.SQL(queries.input)
    )
    if not everyone and dataset.refreshed_at is not None:
        query += sql.SQL(" where subject_key = any ({}::text[]::{}[]){}").format(
            hashes["subject"].to_pylist(),
            sql.SQL(keys["subject"].sql_type),
            sql.SQL(" or subject_key is null" if hashes["subject"].null_count else ""),
        )
    panel, times = _to_panel(copy_out(cursor, query, types), keys, variables)
    if dataset.period:
        _check_gaps(panel, times, dataset.period)
    with_outcome = panel
    if dataset.target and dataset.target["until"] is not None:
        with_outcome = _join_outcomes(cursor, dataset, panel, keys["subject"])
    entries = []
    if queries.log:
        entries = one(cursor, f"select array(select entry from {queries.log})")[0]
    by_name = {each.name: each for each in variables}
    return Snapshot(dataset, by_name, everyone, panel, with_outcome, times, hashes, entries)


def _check_gaps(panel: Panel, times: pa.Array, period: float) -> None:
    """Every period has a row, unless the views have declined to make so many."""
    long = np.flatnonzero(np.isfinite(panel.steps) & (panel.steps > 10 * period))
    if len(long):
        raise InputError(
            f"Subject {panel.subjects[panel.subject_of_row[long[0]]]} skips too many "
            f"periods before time {times[long[0]]}. Look for a wrong time, or "
            "choose a longer step."
        )


def _join_outcomes(cursor: Cursor, dataset: Any, panel: Panel, subject: Any) -> Panel:
    about = SimpleNamespace(**dataset.target)
    query = sql.SQL(
        "select answer, conflict from unnest({}::text[]::{}[]) with ordinality asked (subject, at) "
        "left join {} using (subject) order by at"
    ).format(
        panel.subjects.tolist(),
        sql.SQL(subject.sql_type),
        sql.Identifier("pgmiss_private", f"outcomes_{dataset.id}"),
    )
    kind = pa.string() if _has_levels(about) else pa.float64()
    table = copy_out(cursor, query, {"answer": kind, "conflict": pa.bool_()})

    def where(row: int) -> str:
        return f"subject {panel.subjects[row]}"

    if (conflict := pc.index(table["conflict"], True).as_py()) >= 0:
        raise InputError(
            f"Column {about.name!r}, {where(conflict)}: the outcome has two values. With until, "
            "each subject has one. Correct it, or use a horizon."
        )
    variable, values = _column(
        Variable(about.name, about.type, tuple(about.levels or ())), table["answer"], where
    )
    return panel.with_variable(variable, values[panel.subject_of_row])


def _column(
    variable: Variable, column: pa.ChunkedArray, where: Callable[[int], str]
) -> tuple[Variable, Floats]:
    if column.type == pa.string():
        return encode(variable, *_distinct(column), where)
    check_finite(variable.name, values := column.to_numpy(), where)
    return variable, values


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
        variable, line[:] = _column(variable, table[c.alias], where)
        variables.append(variable)
    panel, places = arrange(variables, values, time, *_distinct(table["subject"]), where)
    rows = np.empty(len(panel), np.int64)
    rows[places] = np.arange(len(places))
    if any(each.skip_if for each in columns):
        skipped = np.zeros(panel.values.shape, bool)
        for line, gaps, c in zip(skipped, panel.gaps, columns, strict=True):
            line[:] = gaps & table[f"n{c.place}"].to_numpy()[rows] if c.skip_if else False
        panel = replace(panel, skipped=skipped)
    return panel, table["time_key"].combine_chunks().take(rows)


def _distinct(column: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    coded = column.combine_chunks().dictionary_encode()
    return coded.dictionary.to_pylist(), coded.indices.fill_null(-1).to_numpy()
