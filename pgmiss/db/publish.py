"""Publishing a job's results, all in the caller's one transaction."""

from collections.abc import Iterable
from tempfile import SpooledTemporaryFile

from psycopg.types.json import Jsonb

from pgmiss.db.catalog import AttachedDataset
from pgmiss.db.plans import Plan
from pgmiss.db.query import Cursor, call, expect, optional
from pgmiss.db.transfer import Payload, write

_IN_MEMORY = 256 << 20


class ResultBuffer:
    """Holds results until they are published, so that no lock is held while they are computed.

    Beyond `_IN_MEMORY` bytes they go to a temporary file that has no name.
    """

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._index: list[tuple[Payload, int]] = []

    def add(self, payloads: Iterable[Payload]) -> None:
        for each in payloads:
            size = sum(map(self._file.write, each.pieces))
            self._index.append((each._replace(pieces=[]), size))

    def copy_in(self, cursor: Cursor) -> set[str]:
        """Write the results to their tables. Gives those tables' names."""
        self._file.seek(0)
        for payload, size in self._index:
            write(cursor, payload._replace(pieces=[self._file.read(size)]))
        return {payload.table for payload, _ in self._index}

    def close(self) -> None:
        self._file.close()


def origin_code(cursor: Cursor, status: str, method: str | None) -> int:
    """The small number that is stored beside each fill with this status and method."""
    return expect(int, call(cursor, "pgmiss_private.origin_code", status, method))


def stated_level(
    cursor: Cursor, dataset: AttachedDataset, predictor_id: int | None, summary: object
) -> str | None:
    """Of an outcome's two levels, the one whose probability the views show."""
    level = call(cursor, "pgmiss_private.predictor_level", dataset.id, predictor_id, Jsonb(summary))
    return optional(str, level)


def lock(cursor: Cursor, dataset: AttachedDataset) -> None:
    """Take the dataset's lock, and raise if it has changed since `dataset` was read."""
    call(cursor, "pgmiss_private.lock_unchanged", dataset.name, dataset.id, dataset.revision)


def publish(
    cursor: Cursor,
    plan: Plan,
    results: ResultBuffer,
    ids: tuple[int, int | None],
    variables: Iterable[str],
) -> None:
    """Replace the results of the plan's subjects.

    `ids` are those of the imputer and the predictor, and `variables` are the imputer's.
    """
    layout, subjects = plan.layout, None if plan.everyone else plan.subjects + plan.deleted
    whole = layout.whole_rows and layout.columns.keys() <= set(variables)
    cursor.execute(
        "select pgmiss_private.open_publication(pgmiss_private.find(%s), %s, %s, %b::text[], "
        "%b::bigint[], %s)",
        [layout.dataset.name, *ids, subjects, plan.log_entries, whole],
    )
    tables = results.copy_in(cursor)
    if plan.everyone:
        # Until autovacuum comes by, the planner would take a new table for an empty one.
        for table in tables - {layout.table("subjects")}:
            cursor.execute(f'analyze (skip_locked) {table} (subject, "time")')
    if layout.table("predictions") in tables:
        call(cursor, "pgmiss_private.record_stated_level", layout.dataset.name)
        call(cursor, "pgmiss_private.issue_forecasts", layout.dataset.name, subjects)
