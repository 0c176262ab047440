"""Storing models, and publishing fills. Each function joins the caller's transaction."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from psycopg import sql
from psycopg.types.json import Jsonb

from pgmiss.db.server import Cursor, call, one
from pgmiss.db.snapshot import Snapshot
from pgmiss.db.transfer import copy_in
from pgmiss.errors import DatabaseError
from pgmiss.panel import Fills, Forecasts


def lock(cursor: Cursor, dataset: Any) -> None:
    """Take the dataset's lock, and raise if it is no longer as it was when `dataset` was read."""
    call(cursor, "pgmiss_private.lock_unchanged", dataset.name, dataset.id, dataset.revision)


def store_model(
    cursor: Cursor,
    snapshot: Snapshot,
    state: bytes,
    facts: Mapping[str, Any],
    scores: Iterable[Mapping[str, Any]],
) -> int:
    """`facts` has the model's method, options, seed, parameters, summary, versions and verdict."""
    model_id: int = one(
        cursor,
        """
        insert into pgmiss_private.model (
            dataset_id, method, options, seed, definition, parameters, summary, versions, verdict,
            fingerprint, row_count, subject_count, state, state_sha256)
        values (
            %(dataset)s, %(method)s, %(options)s, %(seed)s, %(definition)s, %(parameters)s,
            %(summary)s, %(versions)s, %(verdict)s, %(fingerprint)s, %(rows)s, %(subjects)s,
            %(state)b, sha256(%(state)b))
        returning id
        """,
        {
            **{key: Jsonb(each) if isinstance(each, dict) else each for key, each in facts.items()},
            "dataset": snapshot.dataset.id,
            "definition": snapshot.dataset.definition,
            "fingerprint": snapshot.fingerprint,
            "rows": len(snapshot.panel),
            "subjects": len(snapshot.panel.subjects),
            "state": state,
        },
    ).id
    table = pa.Table.from_pylist([{"model_id": model_id, **score} for score in scores])
    copy_in(cursor, sql.Identifier("pgmiss_private", "score"), table)
    return model_id


def load_model(cursor: Cursor, model_id: int) -> bytes:
    query = "select state, state_sha256 = sha256(state) from pgmiss_private.model where id = %s"
    state, intact = cursor.execute(query, [model_id], binary=True).fetchall()[0]
    if not intact:
        raise DatabaseError(
            f"Model {model_id} is damaged: its checksum is wrong. Train again.", "PM005"
        )
    return bytes(state)


def publish(cursor: Cursor, snapshot: Snapshot, fills: Fills, model_id: int) -> None:
    """Replace the fills and forecasts of the snapshot's subjects."""
    dataset = snapshot.dataset
    cursor.execute(
        """
        select pgmiss_private.open_publication(
            pgmiss_private.find(%s), %s, %s, %b::text[], %b::text[]::numeric[], %b::bigint[])
        """,
        [
            dataset.name,
            model_id,
            snapshot.everyone,
            snapshot.hashes["subject"].to_pylist(),
            snapshot.hashes["hash"].to_pylist(),
            snapshot.entries,
        ],
    )
    codes = [call(cursor, "pgmiss_private.origin_code", *origin) for origin in fills.origins]
    target = sql.Identifier("pgmiss_private", f"fills_{dataset.id}")
    copy_in(cursor, target, _rows(snapshot, fills, model_id, np.array(codes, np.int16)))
    if fills.forecasts:
        name = sql.Identifier("pgmiss_private", f"forecasts_{dataset.id}")
        copy_in(cursor, name, _forecast_rows(snapshot, fills.forecasts, model_id))
    if snapshot.everyone or dataset.refreshed_at is None:
        # Until autovacuum comes by, the planner would take the new table for an empty one.
        cursor.execute(sql.SQL('analyze {} (subject, "time")').format(target))


def _keys(snapshot: Snapshot, rows: np.ndarray, model_id: int) -> dict[str, Any]:
    panel = snapshot.panel
    return {
        "subject": pa.array(panel.subjects, pa.string()).take(panel.subject_of_row[rows]),
        "time": snapshot.times.take(rows),
        "model_id": np.full(len(rows), model_id),
    }


def _forecast_rows(snapshot: Snapshot, forecasts: Sequence[Forecasts], model_id: int) -> pa.Table:
    parts = pa.concat_tables(
        pa.table(
            {
                "place": np.full(len(each.rows), snapshot.columns[each.variable].place),
                "steps_ahead": np.full(len(each.rows), each.steps_ahead),
                "periods_ahead": np.full(len(each.rows), each.periods_ahead),
                "value": each.value,
                "lower": pa.array(each.lower, from_pandas=True),
                "upper": pa.array(each.upper, from_pandas=True),
            }
        )
        for each in forecasts
    )
    keys = _keys(snapshot, np.concatenate([each.rows for each in forecasts]), model_id)
    return pa.table(keys | dict(zip(parts.column_names, parts.columns, strict=True)))


def _rows(snapshot: Snapshot, fills: Fills, model_id: int, codes: np.ndarray) -> pa.Table:
    """The panel's rows that have a gap, with a value in the gaps only."""
    rows = np.flatnonzero(fills.sources.any(axis=0))
    columns = _keys(snapshot, rows, model_id)
    for at, variable in enumerate(fills.variables):
        column, sources, values = (
            snapshot.columns[variable.name],
            fills.sources[at, rows],
            fills.values[at, rows],
        )
        empty = (sources == 0) | np.isnan(values)
        if variable.levels:
            picks = pa.array(np.nan_to_num(values).astype(np.int32), mask=empty)
            filled = pa.array(variable.levels, pa.string()).take(picks)
        elif column.filled_type in ("smallint", "integer", "bigint"):
            filled = pa.array(np.nan_to_num(values).astype(np.int64), mask=empty)
        else:
            # PostgreSQL refuses a double that is too small for a real.
            filled = pa.array(
                values.astype("f4" if column.filled_type == "real" else "f8"), mask=empty
            )
        columns[f"f{column.place}"] = filled
        columns[f"o{column.place}"] = pa.array(codes[sources], mask=sources == 0)
        if variable.categorical:
            columns[f"p{column.place}"] = pa.array(fills.probability[at, rows], from_pandas=True)
    return pa.table(columns)
