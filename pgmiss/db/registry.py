"""Stored models: imputers and predictors, with their scores."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from psycopg.types.json import Jsonb

from pgmiss.db.catalog import AttachedDataset
from pgmiss.db.query import Cursor, call, expect, optional, scalar
from pgmiss.db.snapshot import Snapshot
from pgmiss.db.transfer import copy_in
from pgmiss.errors import DatabaseError

_IMPUTERS = "from pgmiss_private.model where dataset_id = %s and not is_predictor"


@dataclass(frozen=True)
class ModelRow:
    """The columns of pgmiss_private.model that a train job supplies."""

    id: int
    is_predictor: bool
    method: str
    options: dict[str, Any]
    seed: int
    parameters: dict[str, Any]  # what it learned of each variable
    summary: dict[str, Any]
    versions: dict[str, str]
    draws: int
    shift: dict[str, float]
    row_count: int
    subject_count: int
    verdict: str
    concern: str | None


def next_id(cursor: Cursor) -> int:
    """Reserve an id before the model is stored, since each fill names its model."""
    query = "select nextval(pg_get_serial_sequence('pgmiss_private.model', 'id'))"
    return expect(int, scalar(cursor, query))


def store(
    cursor: Cursor,
    model: ModelRow,
    state: bytes,
    sample: Snapshot,
    scores: Iterable[Mapping[str, object]],
) -> None:
    """Insert a model that was trained on `sample`. It is not published yet."""
    dataset = sample.layout.dataset
    row = {key: Jsonb(v) if isinstance(v, dict) else v for key, v in vars(model).items()} | {
        "dataset_id": dataset.id,
        "definition": dataset.predictor_definition if model.is_predictor else dataset.definition,
        "fingerprint": sample.fingerprint,
    }
    query = f"""
        insert into pgmiss_private.model ({", ".join(row)}, state, state_sha256, subject_keys)
        overriding system value values ({"%s, " * len(row)} %b, sha256(%b),
            array(select pgmiss_private.subject_key(s) from unnest(%b::text[]) s))
    """
    cursor.execute(query, [*row.values(), state, state, sample.panel.subjects.tolist()])
    if rows := [{"model_id": model.id, **score} for score in scores]:
        copy_in(cursor, "pgmiss_private.score", pa.Table.from_pylist(rows))


def copy_history(cursor: Cursor, copy_id: int, original_id: int) -> None:
    """Give a copy of a model its original's scores, and its record of what it was trained on."""
    history = """parameters, summary, versions, fingerprint, row_count, subject_count,
        subject_keys, trained_at"""
    score = "method, variable, metric, value, cells, validation"
    query = f"""
        with scores as (
            insert into pgmiss_private.score (model_id, {score})
            select %(copy)s, {score} from pgmiss_private.score where model_id = %(original)s)
        update pgmiss_private.model
        set ({history}) = (select {history} from pgmiss_private.model where id = %(original)s)
        where id = %(copy)s
    """
    cursor.execute(query, {"copy": copy_id, "original": original_id})


def load(cursor: Cursor, model_id: int) -> bytes:
    """A model's state. Raises DatabaseError if it is damaged or was erased."""
    query = "select state, state_sha256 = sha256(state) from pgmiss_private.model where id = %s"
    [(state, intact)] = cursor.execute(query, [model_id], binary=True)
    if not intact:
        problem = "is damaged: its checksum is wrong. Train again."
    elif not state:
        problem = "was erased, since it held a forgotten subject. Run: pgmiss train"
    else:
        return expect(bytes, state)
    raise DatabaseError(f"Model {model_id} {problem}", "PM005")


def last_published(cursor: Cursor, dataset: AttachedDataset) -> int | None:
    """The imputer that was published last, though a change of settings may have withdrawn it."""
    query = f"select id {_IMPUTERS} and published_at is not null order by published_at desc limit 1"
    return optional(int, scalar(cursor, query, [dataset.id]))


def last_rejected(cursor: Cursor, dataset: AttachedDataset) -> int | None:
    """The newest imputer that was trained after the published one, and lost to it."""
    query = f"select max(id) {_IMPUTERS} and published_at is null and id > %s"
    return optional(int, scalar(cursor, query, [dataset.id, dataset.model_id]))


def to_restore(cursor: Cursor, name: str, wanted: int | None) -> dict[str, int]:
    """The model_id and predictor_id for a rollback to `wanted`, or else to the models before."""
    return expect(dict[str, int], call(cursor, "pgmiss_private.models_to_restore", name, wanted))


def train_arguments(
    cursor: Cursor, dataset: AttachedDataset, given: Mapping[str, object]
) -> dict[str, Any]:
    """`given`, with the last published method, predictor and draws where it names none."""
    return expect(
        dict[str, Any], call(cursor, "pgmiss_private.train_config", dataset.id, Jsonb(given))
    )
