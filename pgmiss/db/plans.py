"""Planning a job: how a dataset is read and its results are written, and for which subjects."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa

from pgmiss.core.panel import Ints
from pgmiss.db import catalog
from pgmiss.db.catalog import AttachedColumn, AttachedDataset
from pgmiss.db.query import Cursor, build, call, expect, records, scalar
from pgmiss.db.transfer import Payload, copy_out, encode


@dataclass(frozen=True)
class SqlLayout:
    """The queries that read a dataset, and the tables that hold its results."""

    dataset: AttachedDataset
    keys: dict[str, AttachedColumn]  # under "subject" and "time"
    columns: dict[str, AttachedColumn]  # the variables, by name
    input_query: str  # the rows, as methods read them
    digest_query: str  # a hash of each subject's rows, to tell later whether they have changed
    changed_query: str  # the subjects that have changed since they were filled
    change_log: str | None  # the table in which triggers record changed subjects
    whole_rows: bool  # the table of fills holds observed values too
    result_types: dict[str, dict[str, str]]  # for each table of results, its columns' SQL types

    @property
    def has_dates(self) -> bool:
        """Whether the times are points in the calendar."""
        return self.keys["time"].storage == "time" and self.keys["time"].sql_type != "interval"

    def table(self, part: str) -> str:
        """The name of one of the dataset's private tables, such as its "fills"."""
        return f"pgmiss_private.{part}_{self.dataset.id}"

    def payload(self, part: str, rows: pa.Table) -> Payload:
        return encode(self.table(part), rows, self.result_types[part])


@dataclass(frozen=True)
class Plan:
    """The subjects whose results a job replaces, as one snapshot saw them."""

    layout: SqlLayout
    everyone: bool  # all of them, and not only those that changed
    subjects: list[str]  # to fill; None among them stands for rows with no subject
    sizes: Ints  # about how many rows each has
    deleted: list[str]  # they have results, but no rows any more
    log_entries: list[int]  # the rows of the change log that this plan deals with
    covers_most: bool  # over half of the subjects with results are to be filled or were deleted

    @property
    def empty(self) -> bool:
        """Publishing it would change nothing."""
        return not (self.subjects or self.deleted or self.log_entries)

    @property
    def rows(self) -> int:
        return int(self.sizes.sum())

    @property
    def cells(self) -> int:
        return self.rows * len(self.layout.columns)

    def batches(self, rows: int) -> Iterator[list[str]]:
        """Groups of subjects, with about that many rows in each."""
        cuts = np.unique((np.cumsum(self.sizes) - self.sizes) // rows, return_index=True)[1]
        for first, end in pairwise([*cuts.tolist(), len(self.subjects)]):
            yield self.subjects[first:end]

    def sample(self, cells: int, seed: int) -> list[str] | None:
        """Random subjects with about that many cells together, or None if all of them fit.

        They are chosen by a hash of their ids, so a retrain gets much the same sample.
        """
        if self.cells <= cells:
            return None
        names = np.array([each or "" for each in self.subjects], object)
        order = np.argsort(pd.util.hash_array(names, hash_key=f"{seed:016}", categorize=False))
        before = (np.cumsum(self.sizes[order]) - self.sizes[order]) * len(self.layout.columns)
        return [self.subjects[at] for at in np.sort(order[before < cells])]


def is_behind(cursor: Cursor, name: str) -> bool:
    """Whether readings wait to be merged, or the source has lost its triggers or its key."""
    query = "select pgmiss_private.needs_catch_up(pgmiss_private.find_attached(%s))"
    return bool(scalar(cursor, query, [name]))


def catch_up(cursor: Cursor, name: str) -> None:
    """Put right whatever `is_behind` finds."""
    if is_behind(cursor, name):
        call(cursor, "pgmiss_private.catch_up", name)


def needs_review(cursor: Cursor, plan: Plan) -> bool:
    """Whether the plan's rows seem to have a code such as 999, or a spelling, that is new."""
    query = "select pgmiss_private.needs_review(pgmiss_private.find(%s), %b::text[])"
    return bool(scalar(cursor, query, [plan.layout.dataset.name, _reviewed(plan)]))


def review(cursor: Cursor, name: str, plan: Plan | None = None) -> None:
    """Look for codes and spellings in all of the source, above all among the plan's subjects."""
    query = "select pgmiss_private.review(%s, %b::text[])"
    cursor.execute(query, [name, plan and _reviewed(plan)])
    catch_up(cursor, name)


def _reviewed(plan: Plan) -> list[str]:
    """The plan's subjects, or if they are very many, an even sample."""
    return [each for each in plan.subjects[:: len(plan.subjects) // 10_000 + 1] if each is not None]


def make(cursor: Cursor, dataset: AttachedDataset, everyone: bool) -> Plan:
    """Plan for everyone, or for the subjects that have changed. `cursor` must be in a snapshot."""
    # A policy that hid rows from us would give a model of part of the data. This makes it an error.
    cursor.execute("set local row_security = off")
    layout, everyone = _layout(cursor, dataset), everyone or dataset.refreshed_at is None
    listed = copy_out(
        cursor,
        f"select subject::text, size, {'true' if everyone else 'was_filled'} from "
        f"({layout.digest_query if everyone else layout.changed_query}) s order by s.subject",
        {"subject": pa.string(), "size": pa.int64(), "was_filled": pa.bool_()},
    )
    present = listed.filter(listed["size"].is_valid())
    deleted = listed.filter(listed["size"].is_null())["subject"].to_pylist()
    logged = f"select array(select entry from {layout.change_log})"
    entries = expect(list[int], scalar(cursor, logged)) if layout.change_log else []
    # The limit keeps a small refresh from counting every subject.
    twice = 2 * len(listed.filter(listed["was_filled"]))
    fewer = (
        f"select count(*) < {twice} from (select from {layout.table('subjects')} limit {twice}) s"
    )
    covers_most = everyone or bool(scalar(cursor, fewer))
    subjects, sizes = present["subject"].to_pylist(), present["size"].to_numpy()
    return Plan(layout, everyone, subjects, sizes, deleted, entries, covers_most)


def _layout(cursor: Cursor, dataset: AttachedDataset) -> SqlLayout:
    query = """
        select pgmiss_private.input_query(d.id), pgmiss_private.digest_query(d),
            pgmiss_private.changed_query(d), pgmiss_private.result_types(d.id),
            pgmiss_private.has_whole_rows(d) as whole_rows,
            to_regclass(pgmiss_private.object('changes', d.id))::text as change_log
        from pgmiss_private.find(%s) d
    """
    [record] = records(cursor, query, [dataset.name])
    columns = catalog.attached_columns(cursor, dataset)
    keys = {each.type: each for each in columns if not each.is_variable}
    variables = {each.name: each for each in columns if each.is_variable}
    return build(SqlLayout, record | {"dataset": dataset, "keys": keys, "columns": variables})
