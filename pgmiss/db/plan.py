"""What a job is to do: how a dataset is read and its results are written, and for which
subjects."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from psycopg import sql

from pgmiss.core.panel import Ints
from pgmiss.db import catalog
from pgmiss.db.catalog import AttachedColumn, AttachedDataset
from pgmiss.db.query import Cursor, build, call, expect, records, scalar
from pgmiss.db.transfer import Payload, copy_out, encode


@dataclass(frozen=True)
class Layout:
    dataset: AttachedDataset
    keys: dict[str, AttachedColumn]  # under "subject" and "time"
    columns: dict[str, AttachedColumn]  # the variables, by name
    query: str  # its rows, as methods read them
    digest_query: str  # what tells later whether each subject has changed
    whole_rows: bool  # the fills hold observed values too
    result_types: dict[str, dict[str, str]]  # of each table of results

    def table(self, part: str) -> str:
        return f"pgmiss_private.{part}_{self.dataset.id}"

    def payload(self, part: str, rows: pa.Table) -> Payload:
        return encode(self.table(part), rows, self.result_types[part])


@dataclass(frozen=True)
class Plan:
    layout: Layout
    everyone: bool
    subjects: list[str]  # to fill; None among them stands for rows that have none
    sizes: Ints  # about how many rows each has
    gone: list[str]
    entries: list[int]  # of the change log
    most: bool  # most of the subjects that were filled are among those, or gone

    @property
    def empty(self) -> bool:
        """Publishing it would change nothing."""
        return not (self.subjects or self.gone or self.entries)

    @property
    def rows(self) -> int:
        return int(self.sizes.sum())

    @property
    def cells(self) -> int:
        return self.rows * len(self.layout.columns)

    def batches(self, rows: int) -> Iterator[list[str]]:
        cuts = np.unique((np.cumsum(self.sizes) - self.sizes) // rows, return_index=True)[1]
        for first, end in pairwise([*cuts.tolist(), len(self.subjects)]):
            yield self.subjects[first:end]

    def sample(self, cells: int, seed: int) -> list[str] | None:
        """Random subjects with about that many cells, and much the same ones each night. None if
        all fit."""
        if self.cells <= cells:
            return None
        names = np.array([each or "" for each in self.subjects], object)
        order = np.argsort(pd.util.hash_array(names, hash_key=f"{seed:016}", categorize=False))
        before = (np.cumsum(self.sizes[order]) - self.sizes[order]) * len(self.layout.columns)
        return [self.subjects[at] for at in np.sort(order[before < cells])]


def is_behind(cursor: Cursor, name: str) -> bool:
    """Whether readings wait to be merged, or the source's triggers or key are not as they were."""
    query = "select pgmiss_private.is_behind(pgmiss_private.attached(%s))"
    return bool(scalar(cursor, query, [name]))


def catch_up(cursor: Cursor, name: str) -> None:
    """Put right whatever `is_behind` finds."""
    if is_behind(cursor, name):
        call(cursor, "pgmiss_private.catch_up", name)


def make(cursor: Cursor, dataset: AttachedDataset, everyone: bool) -> Plan:
    """For everyone, or the subjects that have changed. `cursor` must be in a snapshot."""
    # A policy that hid rows from us would give a model of part of the data. This makes it an error.
    cursor.execute("set local row_security = off")
    everyone = everyone or dataset.refreshed_at is None
    query = """
        select pgmiss_private.digest_query(d) as digest_query,
            pgmiss_private.input_query(d.id) as query,
            pgmiss_private.has_whole_rows(d) as whole_rows,
            pgmiss_private.result_types(d.id) as result_types,
            pgmiss_private.changed_query(d) as changed_query,
            to_regclass(pgmiss_private.object('changes', d.id))::text as log
        from pgmiss_private.find(%s) d
    """
    [about] = records(cursor, query, [dataset.name])
    columns = catalog.attached_columns(cursor, dataset)
    keys = {each.type: each for each in columns if not each.is_variable}
    variables = {each.name: each for each in columns if each.is_variable}
    layout = build(Layout, about | {"dataset": dataset, "keys": keys, "columns": variables})
    listing = sql.SQL("select subject::text, size, {} from ({}) listed order by listed.subject")
    changed = expect(str, about["changed_query"]) if not everyone else ""
    parts = ("true", layout.digest_query) if everyone else ("was_filled", changed)
    types = {"subject": pa.string(), "size": pa.int64(), "was_filled": pa.bool_()}
    listed = copy_out(cursor, listing.format(*map(sql.SQL, parts)), types)
    present, gone = (listed.filter(test(listed["size"])) for test in (pc.is_valid, pc.is_null))
    entries = []
    if log := about["log"]:
        entries = expect(list[int], scalar(cursor, f"select array(select entry from {log})"))
    subjects, sizes = present["subject"].to_pylist(), present["size"].to_numpy()
    enough = 2 * len(listed.filter(listed["was_filled"]))
    counted = f"select count(*) from (select from {layout.table('subjects')} limit %s) filled"
    most = everyone or expect(int, scalar(cursor, counted, [enough])) < enough
    return Plan(layout, everyone, subjects, sizes, gone["subject"].to_pylist(), entries, most)
