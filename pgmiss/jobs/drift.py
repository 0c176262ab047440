"""Whether stored models still suit the rows that they are about to fill."""

from dataclasses import dataclass

from pgmiss.db import registry, snapshot
from pgmiss.db.plans import Plan
from pgmiss.db.query import Cursor
from pgmiss.db.snapshot import Snapshot
from pgmiss.imputation.model import Model
from pgmiss.jobs.filling import Models

_CHECKED_CELLS = 500_000


@dataclass(frozen=True)
class Drift:
    """A change in the data since training that calls for a new model."""

    change: str  # a clause, such as "most of the rows were replaced"
    invalidates: bool = True  # the models' results would be wrong, and not merely dated


def check(cursor: Cursor, plan: Plan, models: Models) -> tuple[Snapshot | None, Drift | None]:
    """Compare a sample of the plan's rows with what the models were trained on.

    Gives the rows too if the sample was all of them, so that they need not be read again.
    """
    sample = plan.sample(_CHECKED_CELLS, models.model.method.policy.seed)
    rows = snapshot.read(cursor, plan.layout, sample or plan.subjects)
    return None if sample else rows, _drift(cursor, plan, models, rows)


def _drift(cursor: Cursor, plan: Plan, models: Models, rows: Snapshot) -> Drift | None:
    changes = models.model.fingerprints.compare(rows.panel, plan.covers_most)
    rescaled = changes.rescaled
    if models.predictor and not rescaled:
        rescaled = models.predictor.fingerprints.compare(
            rows.with_outcome, plan.covers_most
        ).rescaled
    if rescaled:
        return Drift(f"{', '.join(map(repr, rescaled))} changed its unit or codes")
    if (changes.mixed or changes.replaced) and (
        rejected_id := registry.last_rejected(cursor, plan.layout.dataset)
    ):
        # If a retrain has seen these rows and lost, another would too. pgmiss.problems reports it.
        rejected = Model.from_bytes(registry.load(cursor, rejected_id))
        changes = rejected.fingerprints.compare(rows.panel, plan.covers_most)
    if changes.mixed:
        return Drift(f"some subjects' {changes.mixed[0]!r} changed its unit")
    return Drift("most of the rows were replaced", invalidates=False) if changes.replaced else None
