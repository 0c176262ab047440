"""Filling a plan's subjects a batch at a time, into rows that are ready to be published."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from pgmiss.core import executors
from pgmiss.core.fills import Fills, Origin
from pgmiss.core.results import JobResult
from pgmiss.db import publish, results, snapshot
from pgmiss.db.plan import Layout, Plan
from pgmiss.db.publish import Spool
from pgmiss.db.query import expect, scalar
from pgmiss.db.server import Server
from pgmiss.db.snapshot import Snapshot
from pgmiss.db.transfer import Payload
from pgmiss.imputation.model import Model
from pgmiss.jobs.lease import Lease
from pgmiss.prediction.model import OutcomeModel

_MOST_CELLS, _FEWEST_CELLS = 1_500_000, 100_000


@dataclass(frozen=True)
class Models:
    """As they are stored. Each id is None where its state is empty."""

    model_id: int
    model_state: bytes = field(repr=False)
    predictor_id: int | None = None
    predictor_state: bytes = field(default=b"", repr=False)

    @cached_property
    def model(self) -> Model:
        return Model.from_bytes(self.model_state)

    @cached_property
    def predictor(self) -> OutcomeModel | None:
        return OutcomeModel.from_bytes(self.predictor_state) if self.predictor_id else None

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("model", "predictor")}

    def fill(self, rows: Snapshot, stated_level: str | None) -> Fills:
        model = self.model
        fills = replace(model.fill(rows.panel), forecasts=tuple(model.forecast(rows.panel)))
        if model.sampler:
            fills = replace(fills, draws=model.sampler.draw(rows.with_outcome, fills))
        if self.predictor:
            made = self.predictor.predict(rows.with_outcome, stated_level)
            fills = replace(fills, predictions=made)
        return fills


@dataclass
class Tally:
    rows: int = 0
    predicted: int = 0
    origins: Counter[Origin] = field(default_factory=Counter)
    missing: Counter[str] = field(default_factory=Counter)
    stated_level: str | None = None

    def add(self, other: "Tally") -> None:
        self.rows, self.predicted = self.rows + other.rows, self.predicted + other.predicted
        self.origins.update(other.origins)
        self.missing.update(other.missing)

    def outcome(self, plan: Plan, models: Models) -> JobResult:
        filled, empty = Counter[str](), Counter[str]()
        for origin, cells in (+self.origins).items():
            (filled if origin.method else empty)[origin.method or origin.status] += cells
        counts = (len(plan.subjects) + len(plan.gone), dict(filled), dict(empty))
        return JobResult(
            models.model_id,
            *counts,
            predictor_id=models.predictor_id,
            predicted=self.predicted,
            probability_of=self.stated_level,
        )


@dataclass(frozen=True)
class Filler:
    """All that a batch needs, here or on another machine."""

    server: Server
    layout: Layout
    models: Models
    codes: list[int]  # of the model's origins
    stated_level: str | None
    moment: str = ""  # the snapshot that batches share

    def __call__(self, batch: Snapshot | list[str]) -> tuple[list[Payload], Tally]:
        if not isinstance(batch, Snapshot):
            with self.server.transaction(snapshot=self.moment or True) as cursor:
                batch = snapshot.read(cursor, self.layout, batch)
        digests = self.layout.payload("subjects", batch.digests)
        if not len(batch.panel):
            return [digests], Tally()
        fills, models = self.models.fill(batch, self.stated_level), self.models
        counts = sum(np.bincount(line, minlength=len(fills.origins)) for line in fills.sources)
        missing = batch.panel.missing.sum(axis=1).tolist()
        origins = Counter[Origin]()
        # Added up, since the method `mean` and the fallback to it are one origin under two codes.
        for origin, cells in zip(fills.origins[1:], np.asarray(counts)[1:].tolist(), strict=True):
            origins[origin] += cells
        tally = Tally(
            len(batch.panel),
            len(fills.predictions.rows) if fills.predictions else 0,
            origins,
            Counter({v.name: n for v, n in zip(batch.panel.variables, missing, strict=True)}),
        )
        parts = results.tables(batch, fills, models.model_id, models.predictor_id, self.codes)
        return [digests, *(self.layout.payload(part, rows) for part, rows in parts)], tally


def fill(
    lease: Lease, plan: Plan, models: Models, spool: Spool, rows: Snapshot | None = None
) -> Tally:
    """`rows` are all of the plan's, if they have been read."""
    lease.stage("Filling")
    executor, total = executors.current(), Tally()
    with lease.transaction() as cursor:
        codes = [publish.origin_code(cursor, *each) for each in models.model.origins]
        if models.predictor:
            about = (plan.layout.dataset, models.predictor_id, models.predictor.summary())
            total.stated_level = publish.stated_level(cursor, *about)
    share = int(np.clip(plan.cells / executor.concurrency, _FEWEST_CELLS, _MOST_CELLS))
    size = max(share // len(plan.layout.columns), 1)
    at_hand = rows is not None and not executor.remote
    batches: Any = rows.batches(size) if rows and at_hand else plan.batches(size)
    with (
        _shared_moment(lease, needed=not at_hand and plan.rows > size) as moment,
        threadpool_limits(1),
    ):
        filler = Filler(lease.server, plan.layout, models, codes, total.stated_level, moment)
        for payloads, tally in executor.map(filler, batches):
            spool.add(payloads)
            total.add(tally)
            lease.stage("Filling", min(total.rows / max(plan.rows, 1), 1))
    lease.stage("Publishing")
    return total


@contextmanager
def _shared_moment(lease: Lease, needed: bool) -> Iterator[str]:
    """The name of a snapshot, which other sessions can use while this one stays open."""
    if not needed:
        yield ""
        return
    with lease.transaction(snapshot=True) as cursor:
        cursor.execute("set local idle_in_transaction_session_timeout = 0")
        yield expect(str, scalar(cursor, "select pg_export_snapshot()"))
