"""Storing models, and publishing fills. Each function joins the caller's transaction."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from psycopg import sql
from psycopg.types.json import Jsonb

from pgmiss.db.server import Cursor, call, one
from pgmiss.db.snapshot import Snapshot
from pgmiss.db.transfer import copy_in
from pgmiss.errors import DatabaseError
from pgmiss.panel import Fills, Forecasts, Predictions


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
    """`facts` has the model's method, options, seed, parameters, summary, versions and verdict,
    and says whether it is_predictor."""
    dataset = snapshot.dataset
    model_id: int = one(
        cursor,
        """
        insert into pgmiss_private.model (
            dataset_id, method, options, seed, definition, parameters, summary, versions, verdict,
            fingerprint, row_count, subject_count, state, state_sha256, is_predictor)
        values (
            %(dataset)s, %(method)s, %(options)s, %(seed)s, %(definition)s, %(parameters)s,
            %(summary)s, %(versions)s, %(verdict)s, %(fingerprint)s, %(rows)s, %(subjects)s,
            %(state)b, sha256(%(state)b), %(is_predictor)s)
        returning id
        """,
        {
            **{key: Jsonb(each) if isinstance(each, dict) else each for key, each in facts.items()},
            "dataset": dataset.id,
            "definition": dataset.predictor_definition
            if facts["is_predictor"]
            else dataset.definition,
            "fingerprint": snapshot.fingerprint,
            "rows": len(snapshot.panel),
            "subjects": len(snapshot.panel.subjects),
            "state": state,
        },
    ).id
    if rows := [{"model_id": model_id, **score} for score in scores]:
        copy_in(cursor, sql.Identifier("pgmiss_private", "score"), pa.Table.from_pylist(rows))
    return model_id


def load_model(cursor: Cursor, model_id: int) -> bytes:
    query = "select state, state_sha256 = sha256(state) from pgmiss_private.model where id = %s"
    state, intact = cursor.execute(query, [model_id], binary=True).fetchall()[0]
    if not intact:
        raise DatabaseError(
            f"Model {model_id} is damaged: its checksum is wrong. Train again.", "PM005"
        )
    return bytes(state)


def publish(
    cursor: Cursor, snapshot: Snapshot, fills: Fills, model_id: int, predictor_id: int | None
) -> None:
    """Replace the fills, forecasts and predictions of the snapshot's subjects."""
    dataset = snapshot.dataset
    cursor.execute(
        """
        select pgmiss_private.open_publication(
            pgmiss_private.find(%s), %s, %s, %s,
            %b::text[], %b::text[]::numeric[], %b::bigint[])
        """,
        [
            dataset.name,
            model_id,
            predictor_id,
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
    written = [target]
    if fills.predictions and predictor_id:
        written.append(sql.Identifier("pgmiss_private", f"predictions_{dataset.id}"))
        copy_in(cursor, written[-1], _prediction_rows(snapshot, fills.predictions, predictor_id))
    for table in written if snapshot.everyone or dataset.refreshed_at is None else ():
        # Until autovacuum comes by, the planner would take the new table for an empty one.
        cursor.execute(sql.SQL('analyze {} (subject, "time")').format(table))
    if fills.predictions:
        subjects = None if snapshot.everyone else snapshot.panel.subjects.tolist()
        call(cursor, "pgmiss_private.issue_forecasts", dataset.name, subjects)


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


def _prediction_rows(snapshot: Snapshot, made: Predictions, model_id: int) -> pa.Table:
    owners = snapshot.panel.subject_of_row[made.rows]
    columns = _keys(snapshot, made.rows, model_id)
    columns |= {"trained_on": made.trained_on, "latest": np.diff(owners, append=-1) != 0}
    if not made.levels:
        ends = {"value": made.value, "lower": made.lower, "upper": made.upper}
        return pa.table(columns | {k: pa.array(v, from_pandas=True) for k, v in ends.items()})
    in_words, chances = snapshot.dataset.target["value_type"] == "text", made.chances.astype("f4")
    columns["value_text" if in_words else "value"] = pa.array(made.levels).take(
        made.value.astype(int)
    )
    if made.levels == ("0", "1") and not in_words:
        return pa.table(columns | {"probability": chances[:, 1]})
    pairs = (
        pc.binary_join_element_wise(json.dumps(level), pa.array(each).cast(pa.string()), ":")
        for level, each in zip(made.levels, chances.T, strict=True)
    )
    listed = pc.binary_join_element_wise("{", pc.binary_join_element_wise(*pairs, ","), "}", "")
    return pa.table(columns | {"probability": chances.max(axis=1), "probabilities": listed})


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
