"""Filling a plan's subjects a batch at a time, into rows that are ready to be published."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from pgmiss.core import executors
from pgmiss.core.fills import Fills
from pgmiss.core.results import JobResult
from pgmiss.db import publish, registry, results, snapshot
from pgmiss.db.plans import Plan, SqlLayout
from pgmiss.db.query import Cursor, expect, scalar
from pgmiss.db.server import Server
from pgmiss.db.snapshot import Snapshot
from pgmiss.db.transfer import Payload
from pgmiss.imputation.model import Model
from pgmiss.jobs.lease import Lease
from pgmiss.prediction.model import OutcomeModel

# The size of a batch. Between these limits, each thread or Dask worker gets one.
_MOST_CELLS, _FEWEST_CELLS = 1_500_000, 100_000


@dataclass(frozen=True)
class Models:
    """An imputer and, if the dataset has one, a predictor, in their stored form.

    Even a new model fills from its stored bytes, so a refresh later gives the same results.
    """

    model_id: int
    model_state: bytes = field(repr=False)
    predictor_id: int | None = None
    predictor_state: bytes = field(default=b"", repr=False)

    @classmethod
    def load(cls, cursor: Cursor, model_id: int | None, predictor_id: int | None) -> Self:
        assert model_id
        predictor = registry.load(cursor, predictor_id) if predictor_id else b""
        return cls(model_id, registry.load(cursor, model_id), predictor_id, predictor)

    @cached_property
    def model(self) -> Model:
        return Model.from_bytes(self.model_state)

    @cached_property
    def predictor(self) -> OutcomeModel | None:
        return OutcomeModel.from_bytes(self.predictor_state) if self.predictor_id else None

    def __getstate__(self) -> dict[str, Any]:
        """A Dask worker gets only the bytes."""
        return {k: v for k, v in vars(self).items() if k not in ("model", "predictor")}

    def fill(self, rows: Snapshot, stated_level: str | None) -> Fills:
        """The fills, with the forecasts, draws and predictions that these models make."""
        model = self.model
        fills = replace(model.fill(rows.panel), forecasts=tuple(model.forecast(rows.panel)))
        if model.sampler:
            fills = model.with_draws(rows.with_outcome, fills)
        if self.predictor:
            made = self.predictor.predict(rows.with_outcome, stated_level)
            fills = replace(fills, predictions=made)
        return fills


@dataclass
class FillCounts:
    """What was filled, in one batch or in all."""

    rows: int = 0
    predicted: int = 0
    cells: Counter[int] = field(default_factory=Counter)  # by position in the model's origins
    missing: Counter[str] = field(default_factory=Counter)  # by variable

    def add(self, other: "FillCounts") -> None:
        self.rows += other.rows
        self.predicted += other.predicted
        self.cells += other.cells
        self.missing += other.missing


@dataclass(frozen=True)
class Filler:
    """Fills one batch, and holds all that this takes on another thread or machine."""

    server: Server
    layout: SqlLayout
    models: Models
    origin_codes: list[int]
    stated_level: str | None
    snapshot_name: str | None  # of the snapshot that all batches read

    def __call__(self, batch: Snapshot | list[str]) -> tuple[list[Payload], FillCounts]:
        """`batch` is the rows, or else the subjects whose rows are to be read."""
        if not isinstance(batch, Snapshot):
            with self.server.transaction(snapshot=self.snapshot_name or True) as cursor:
                batch = snapshot.read(cursor, self.layout, batch)
        payloads = [self.layout.payload("subjects", batch.digests)]
        if not len(batch.panel):
            return payloads, FillCounts()
        fills = self.models.fill(batch, self.stated_level)
        ids = (self.models.model_id, self.models.predictor_id)
        for part, rows in results.tables(batch, fills, *ids, self.origin_codes):
            payloads.append(self.layout.payload(part, rows))
        counts = FillCounts(
            len(batch.panel), len(fills.predictions.rows) if fills.predictions else 0
        )
        for sources in fills.sources:
            counts.cells.update(dict(enumerate(np.bincount(sources).tolist())))
        for name, missing in zip(batch.panel.names, batch.panel.missing_counts, strict=True):
            counts.missing[name] = int(missing)
        return payloads, counts


def fill(
    lease: Lease, plan: Plan, models: Models, buffer: publish.ResultBuffer, rows: Snapshot | None
) -> tuple[JobResult, FillCounts]:
    """Put the results of the plan's subjects in `buffer`. `rows` are theirs, if already read."""
    lease.stage("Filling")
    executor, total, layout, level = executors.current(), FillCounts(), plan.layout, None
    with lease.transaction() as cursor:
        codes = [publish.origin_code(cursor, *each) for each in models.model.origins]
        if models.predictor:
            summary = models.predictor.summary()
            level = publish.stated_level(cursor, layout.dataset, models.predictor_id, summary)
    batch_cells = int(np.clip(plan.cells / executor.concurrency, _FEWEST_CELLS, _MOST_CELLS))
    batch_rows = max(batch_cells // len(layout.columns), 1)
    # A Dask worker reads its own rows.
    source = plan if rows is None or executor.remote else rows
    batches: Iterator[Snapshot | list[str]] = source.batches(batch_rows)
    several_reads = source is plan and plan.rows > batch_rows
    with (
        _exported_snapshot(lease) if several_reads else nullcontext() as name,
        threadpool_limits(1),
    ):
        filler = Filler(lease.server, layout, models, codes, level, name)
        for payloads, counts in executor.map(filler, batches):
            buffer.add(payloads)
            total.add(counts)
            lease.stage("Filling", min(total.rows / max(plan.rows, 1), 1))
    lease.stage("Publishing")
    return _result(plan, models, total, level), total


def _result(plan: Plan, models: Models, counts: FillCounts, level: str | None) -> JobResult:
    filled, empty = Counter[str](), Counter[str]()
    for at, cells in sorted(counts.cells.items()):
        if at:  # The first origin is that of observed cells.
            status, method = models.model.origins[at]
            (filled if method else empty)[method or status] += cells
    return JobResult(
        models.model_id,
        len(plan.subjects) + len(plan.deleted),
        dict(filled),
        dict(empty),
        predictor_id=models.predictor_id,
        predicted=counts.predicted,
        probability_of=level,
    )


@contextmanager
def _exported_snapshot(lease: Lease) -> Iterator[str]:
    """The name of a snapshot, which other sessions can read until the block ends."""
    with lease.transaction(snapshot=True) as cursor:
        cursor.execute("set local idle_in_transaction_session_timeout = 0")
        yield expect(str, scalar(cursor, "select pg_export_snapshot()"))
