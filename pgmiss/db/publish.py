"""Storing models, and publishing fills. Each function joins the caller's transaction."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from psycopg import sql
from psycopg.types.json import Jsonb

from pgmiss.db import results
from pgmiss.db.server import Cursor, call, one
from pgmiss.db.snapshot import Snapshot
from pgmiss.db.transfer import copy_in
from pgmiss.errors import DatabaseError
from pgmiss.fills import Fills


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
    its draws and shift, and whether it is_predictor."""
    dataset = snapshot.dataset
    model_id: int = one(
        cursor,
        """
        insert into pgmiss_private.model (
            dataset_id, method, options, seed, definition, parameters, summary, versions, verdict,
            fingerprint, row_count, subject_count, state, state_sha256, is_predictor, draws, shift,
            subject_keys)
        values (
            %(dataset)s, %(method)s, %(options)s, %(seed)s, %(definition)s, %(parameters)s,
            %(summary)s, %(versions)s, %(verdict)s, %(fingerprint)s, %(rows)s, %(subjects)s,
            %(state)b, sha256(%(state)b), %(is_predictor)s, %(draws)s, %(shift)s,
            array(select pgmiss_private.subject_key(s) from unnest(%(ids)b::text[]) s))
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
            "ids": snapshot.panel.subjects.tolist(),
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
    if not state:
        raise DatabaseError(
            f"Model {model_id} was erased, since it held a forgotten subject. Run: pgmiss train",
            "PM005",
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
    written: dict[str, sql.Identifier] = {}

    def write(part: str, rows: pa.Table) -> None:
        written[part] = sql.Identifier("pgmiss_private", f"{part}_{dataset.id}")
        copy_in(cursor, written[part], rows)

    write("fills", results.fill_rows(snapshot, fills, model_id, np.array(codes, np.int16)))
    if fills.bounds is not None:
        write("bounds", results.bound_rows(snapshot, fills, fills.bounds))
    for rows in results.draw_rows(snapshot, fills):
        write("draws", rows)
    if fills.forecasts:
        write("forecasts", results.forecast_rows(snapshot, fills.forecasts, model_id))
    if fills.predictions and predictor_id:
        write("predictions", results.prediction_rows(snapshot, fills.predictions, predictor_id))
    for table in written.values() if snapshot.everyone or dataset.refreshed_at is None else ():
        # Until autovacuum comes by, the planner would take the new table for an empty one.
        cursor.execute(sql.SQL('analyze (skip_locked) {} (subject, "time")').format(table))
    if fills.predictions:
        subjects = None if snapshot.everyone else snapshot.panel.subjects.tolist()
        call(cursor, "pgmiss_private.issue_forecasts", dataset.name, subjects)
