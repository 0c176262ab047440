"""Storing models, and publishing fills. Each function joins the caller's transaction."""

from collections.abc import Iterable, Iterator, Mapping
from tempfile import SpooledTemporaryFile
from typing import Any

import pyarrow as pa
from psycopg.types.json import Jsonb

from pgmiss.db.catalog import AttachedDataset
from pgmiss.db.plan import Plan
from pgmiss.db.query import Cursor, call, expect, optional, scalar
from pgmiss.db.snapshot import Snapshot
from pgmiss.db.transfer import Payload, copy_in, write
from pgmiss.errors import DatabaseError

_IN_MEMORY = 256 << 20


class Spool:
    """Results that wait to be published, so that no lock is held while they are computed. Past a
    size they go to a temporary file that has no name."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._index: list[tuple[Payload, int]] = []

    def add(self, payloads: Iterable[Payload]) -> None:
        for each in payloads:
            self._index.append((each._replace(data=b""), self._file.write(each.data)))

    def __iter__(self) -> Iterator[Payload]:
        self._file.seek(0)
        return (each._replace(data=self._file.read(size)) for each, size in self._index)

    @property
    def tables(self) -> set[str]:
        return {each.table for each, _ in self._index}

    def close(self) -> None:
        self._file.close()


def new_model_id(cursor: Cursor) -> int:
    """Taken ahead, since each fill names its model."""
    query = "select nextval(pg_get_serial_sequence('pgmiss_private.model', 'id'))"
    return expect(int, scalar(cursor, query))


def lock(cursor: Cursor, dataset: AttachedDataset) -> None:
    """Take the dataset's lock, and raise if it is no longer as it was when `dataset` was read."""
    call(cursor, "pgmiss_private.lock_unchanged", dataset.name, dataset.id, dataset.revision)


def store_model(
    cursor: Cursor,
    snapshot: Snapshot,
    state: bytes,
    facts: Mapping[str, Any],
    scores: Iterable[Mapping[str, Any]],
) -> None:
    """`facts` has the model's id, its rows and subjects, method, options, seed, parameters,
    summary, versions, verdict and concern, its draws and shift, and whether it is_predictor."""
    dataset = snapshot.layout.dataset
    cursor.execute(
        """
        insert into pgmiss_private.model (
            dataset_id, method, options, seed, definition, parameters, summary, versions, verdict,
            fingerprint, row_count, subject_count, state, state_sha256, is_predictor, draws, shift,
            subject_keys, concern, id)
        overriding system value values (
            %(dataset)s, %(method)s, %(options)s, %(seed)s, %(definition)s, %(parameters)s,
            %(summary)s, %(versions)s, %(verdict)s, %(fingerprint)s, %(rows)s, %(subjects)s,
            %(state)b, sha256(%(state)b), %(is_predictor)s, %(draws)s, %(shift)s,
            array(select pgmiss_private.subject_key(s) from unnest(%(ids)b::text[]) s),
            %(concern)s, %(id)s)
        """,
        {
            **{key: Jsonb(each) if isinstance(each, dict) else each for key, each in facts.items()},
            "dataset": dataset.id,
            "definition": dataset.predictor_definition
            if facts["is_predictor"]
            else dataset.definition,
            "fingerprint": snapshot.fingerprint,
            "state": state,
            "ids": snapshot.panel.subjects.tolist(),
        },
    )
    if rows := [{"model_id": facts["id"], **score} for score in scores]:
        copy_in(cursor, "pgmiss_private.score", pa.Table.from_pylist(rows))


def share_record(cursor: Cursor, model_id: int, original_id: int) -> None:
    """Give a copy of a model its original's scores, and its record of what it learned from."""
    cursor.execute(
        """
        with scores as (
            insert into pgmiss_private.score (
                model_id, method, variable, metric, value, cells, validation)
            select %(copy)s, method, variable, metric, value, cells, validation
            from pgmiss_private.score where model_id = %(original)s)
        update pgmiss_private.model
        set (parameters, summary, versions, fingerprint, row_count, subject_count, subject_keys,
            trained_at) = (
            select parameters, summary, versions, fingerprint, row_count, subject_count,
                subject_keys, trained_at
            from pgmiss_private.model where id = %(original)s)
        where id = %(copy)s
        """,
        {"copy": model_id, "original": original_id},
    )


def last_published(cursor: Cursor, dataset: AttachedDataset) -> int | None:
    """The imputer that was published last, though a change of settings may have withdrawn it."""
    query = "select id from pgmiss_private.model where dataset_id = %s and not is_predictor "
    query += "and published_at is not null order by published_at desc limit 1"
    return optional(int, scalar(cursor, query, [dataset.id]))


def last_held_back(cursor: Cursor, dataset: AttachedDataset) -> int | None:
    """The imputer that was trained last, if it lost to the published one."""
    query = "select max(id) from pgmiss_private.model where dataset_id = %s and not is_predictor "
    query += "and published_at is null and id > %s"
    return optional(int, scalar(cursor, query, [dataset.id, dataset.model_id]))


def models_to_restore(cursor: Cursor, name: str, wanted: int | None) -> dict[str, int]:
    """The model_id and predictor_id for a rollback to `wanted`, or else to the models before."""
    return expect(dict[str, int], call(cursor, "pgmiss_private.models_to_restore", name, wanted))


def train_arguments(
    cursor: Cursor, dataset: AttachedDataset, given: Mapping[str, object]
) -> dict[str, Any]:
    """`given`, with the last published method, predictor and draws where it names none."""
    return expect(dict[str, Any], call(cursor, "pgmiss_private.recipe", dataset.id, Jsonb(given)))


def origin_code(cursor: Cursor, status: str, method: str | None) -> int:
    """The small number that is stored beside each fill with this status and method."""
    return expect(int, call(cursor, "pgmiss_private.origin_code", status, method))


def stated_level(
    cursor: Cursor, dataset: AttachedDataset, predictor_id: int | None, summary: object
) -> str | None:
    """Of an outcome's two levels, the one whose probability the views show."""
    level = call(cursor, "pgmiss_private.level_of", dataset.id, predictor_id, Jsonb(summary))
    return optional(str, level)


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
    return expect(bytes, state)


def publish(
    cursor: Cursor, plan: Plan, spool: Spool, ids: tuple[int, int | None], variables: Iterable[str]
) -> None:
    """Replace the results of the plan's subjects with those of the model and predictor `ids`.
    `variables` are the model's."""
    layout, subjects = plan.layout, None if plan.everyone else plan.subjects + plan.gone
    whole = layout.whole_rows and layout.columns.keys() <= set(variables)
    cursor.execute(
        "select pgmiss_private.open_publication(pgmiss_private.find(%s), %s, %s, %b::text[], "
        "%b::bigint[], %s)",
        [layout.dataset.name, *ids, subjects, plan.entries, whole],
    )
    for payload in spool:
        write(cursor, payload)
    for table in spool.tables - {layout.table("subjects")} if plan.everyone else ():
        # Until autovacuum comes by, the planner would take the new table for an empty one.
        cursor.execute(f'analyze (skip_locked) {table} (subject, "time")')
    if layout.table("predictions") in spool.tables:
        call(cursor, "pgmiss_private.state_level", layout.dataset.name)
        call(cursor, "pgmiss_private.issue_forecasts", layout.dataset.name, subjects)
