"""Whether stored models still fit the rows that they are about to fill."""

from dataclasses import dataclass

from pgmiss.db import publish, snapshot
from pgmiss.db.plan import Plan
from pgmiss.db.query import Cursor
from pgmiss.db.snapshot import Snapshot
from pgmiss.errors import DatabaseError
from pgmiss.imputation.model import Model
from pgmiss.jobs.filling import Models

_CHECKED_CELLS = 500_000


@dataclass(frozen=True)
class Misfit:
    what: str
    is_wrong: bool  # the models' results would be; else they are only from other rows

    def refuse_if_wrong(self, name: str) -> None:
        if self.is_wrong:
            raise DatabaseError(
                f"Since the model was trained, {self.what}, so its results would be wrong. Undo "
                f"that, or run: pgmiss train {name}",
                "PM005",
            )


def check_fit(cursor: Cursor, plan: Plan, models: Models) -> tuple[Snapshot | None, Misfit | None]:
    """The plan's rows, if it has so few that all were read; and what is amiss, if anything."""
    sample = plan.sample(_CHECKED_CELLS, models.model.method.policy.seed)
    rows = snapshot.read(cursor, plan.layout, sample or plan.subjects)
    return None if sample else rows, _misfit(cursor, plan, models, rows)


def _misfit(cursor: Cursor, plan: Plan, models: Models, rows: Snapshot) -> Misfit | None:
    changes = models.model.fingerprints.compare(rows.panel, plan.most)
    rescaled = changes.rescaled
    if models.predictor and not rescaled:
        rescaled = models.predictor.fingerprints.compare(rows.with_outcome, plan.most).rescaled
    if rescaled:
        return Misfit(f"{', '.join(map(repr, rescaled))} changed its unit or codes", True)
    lost_id = publish.last_held_back(cursor, plan.layout.dataset)
    if lost_id and (changes.mixed or changes.replaced):
        # If training has met these rows, pgmiss.problems says what came of it.
        lost = Model.from_bytes(publish.load_model(cursor, lost_id))
        changes = lost.fingerprints.compare(rows.panel, plan.most)
    if changes.mixed:
        return Misfit(f"some subjects' {changes.mixed[0]!r} changed its unit", True)
    return Misfit("most of the rows were replaced", False) if changes.replaced else None
