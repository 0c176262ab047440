"""Fitted predictors with their blend: all that it takes to predict an outcome."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from pgmiss.core import storage
from pgmiss.core.fills import Predictions
from pgmiss.core.fingerprints import Fingerprints
from pgmiss.core.panel import Floats, Ints, Panel, Variable
from pgmiss.core.storage import Arrays, section
from pgmiss.kernels.runtime import Item, Result, parallel_map
from pgmiss.prediction import predictors
from pgmiss.prediction.blend import Blend, chances
from pgmiss.prediction.cases import Cases
from pgmiss.prediction.history import Table
from pgmiss.prediction.predictors.base import Predictor
from pgmiss.prediction.stages import Stages
from pgmiss.prediction.target import Coding, Target

_BATCH_FEATURES = 10_000_000


@dataclass
class OutcomeModel:
    """`learned` has the table's layout, the blend and its stages, the trained rows, the held-out
    skill and a number's interval."""

    name: str
    options: dict[str, Any]
    seed: int
    target: Target
    coding: Coding
    variables: tuple[Variable, ...]
    members: list[Predictor]
    learned: Arrays

    def cases(self, panel: Panel) -> Cases:
        return Cases.of(panel.aligned(self.variables), self.target, self.coding)

    @property
    def fingerprints(self) -> Fingerprints:
        return Fingerprints.of_model(self.variables, self.learned)

    @property
    def stages(self) -> Stages:
        return Stages(self.learned.get("stages", np.zeros((2, 1))))

    def raw_scores(self, table: Table) -> Floats:
        """(members, the table's rows, outputs)"""
        everything = np.ones(len(table.cases), bool)
        return np.array([each.predict(table, everything) for each in self.members])

    def scores(self, cases: Cases) -> Floats:
        """(cases, outputs), calibrated."""
        blend = Blend(self.learned["weights"], self.learned["shift"].reshape(-1, cases.outputs))

        def score(rows: Ints) -> Floats:
            table = Table(cases.take(rows), np.arange(len(rows)), self.learned)
            return blend(self.raw_scores(table), self.stages.ramps(table.cases.progress))

        size = _BATCH_FEATURES // Table.width(self.learned)
        parts = side_by_side(self.members, score, cases.inputs.batches(min(size, 20_000)))
        return np.vstack([np.empty((0, cases.outputs)), *parts])

    def predict(self, panel: Panel) -> Predictions:
        """For each entry, from its subject's observed values up to it."""
        cases = self.cases(panel)
        scores, nothing = self.scores(cases), np.full(len(cases), np.nan)
        trained_on = np.isin(row_keys(cases), self.learned["trained_rows"])
        if self.coding.classes:
            # Single precision is what is stored, and hides how a batch's sums were ordered.
            shares = chances(scores).astype(np.float32).astype(np.float64)
            given = (shares.argmax(axis=1).astype(np.float64), shares, nothing, nothing)
            return Predictions(cases.rows, self.coding.classes, *given, trained_on)
        margins = self.stages.intervals(cases.progress, self.learned["interval"])
        stored = np.hstack([scores, scores + margins]).astype(np.float32)
        ends = stored.astype(np.float64) * self.coding.scale + self.coding.centre
        value, lower, upper = ends.clip(*self.learned["bounds"]).T
        return Predictions(cases.rows, (), value, scores[:, :0], lower, upper, trained_on)

    def summary(self) -> dict[str, Any]:
        shares = self.learned["weights"] / max(self.learned["weights"].sum(), 1e-12)
        blend = {
            each.name: round(float(w), 3) for each, w in zip(self.members, shares, strict=True)
        }
        curve = self.learned.get("curve", np.empty((2, 0))).round(4).tolist()
        about: dict[str, Any] = {"outcome": self.target.name, "classes": list(self.coding.classes)}
        if "landmark" in self.learned:
            about |= {"scored_at": self.learned["landmark"].item(), "dated": self.target.dated}
        for each in self.members:
            about |= each.summary()
        return about | {"blend": blend, "calibration": curve}

    def to_bytes(self) -> bytes:
        description = {
            "predictor": self.name,
            "options": self.options,
            "seed": self.seed,
            "target": asdict(self.target),
            "coding": asdict(self.coding),
            "variables": [asdict(each) for each in self.variables],
            "members": [each.name for each in self.members],
        }
        states = {each.name: each.state for each in self.members}
        return storage.save(description, {"model": self.learned, **states})

    @classmethod
    @storage.reading()
    def from_bytes(cls, data: bytes) -> Self:
        described, tensors = storage.load(data)
        seed, options = described["seed"], described["options"]
        members = [predictors.create(name, seed, options) for name in described["members"]]
        for each in members:
            each.state = section(tensors, f"{each.name}.")
        coding = described["coding"] | {"classes": tuple(described["coding"]["classes"])}
        return cls(
            described["predictor"],
            options,
            seed,
            Target(**described["target"]),
            Coding(**coding),
            storage.variables(described["variables"]),
            members,
            section(tensors, "model."),
        )


def row_keys(cases: Cases) -> NDArray[np.uint64]:
    """A hash of each case's label: of its subject and time, or of its subject alone."""
    panel = cases.inputs
    return (
        panel.row_keys if cases.target.until is None else panel.subject_keys[panel.subject_of_row]
    )


def side_by_side(
    members: list[Predictor], function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """One thread for each item, so that the number of cores changes no result."""
    run = parallel_map
    if any("torch" in each.libraries for each in members):
        from pgmiss.networks.training import on_threads as run
    with threadpool_limits(1):
        return run(function, items)
