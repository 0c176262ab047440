"""What every predictor provides, and the one that the others are scored beside."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from pgmiss.core.panel import Floats, Mask
from pgmiss.core.storage import Arrays
from pgmiss.prediction.cases import Cases
from pgmiss.prediction.history import Table


@dataclass
class Predictor(ABC):
    """A subclass adds its options as fields, and keeps what it learns in `state`.

    A row's scores must depend on that row and its subject's earlier ones alone.
    """

    name: ClassVar[str]
    libraries: ClassVar[tuple[str, ...]] = ("numpy", "numba")
    seed: int
    state: Arrays = field(default_factory=dict, init=False, repr=False)

    @abstractmethod
    def fit(self, table: Table, training: Mask, validation: Mask) -> None:
        """Learn from the labels of the `training` cases, and stop or tune by the others'."""

    @abstractmethod
    def predict(self, table: Table, wanted: Mask) -> Floats:
        """(rows, outputs) for the `wanted` cases that the table has: logits, or a z-score."""

    def summary(self) -> dict[str, Any]:
        """How the fit went, to show to users."""
        return {}


class Last(Predictor):
    """The last answer. Before the first, and for a subject's one outcome, the average."""

    name: ClassVar[str] = "last"

    def fit(self, table: Table, training: Mask, validation: Mask) -> None:
        """Calibration does all the learning."""

    def predict(self, table: Table, wanted: Mask) -> Floats:
        cases, rows = table.cases, table.rows[wanted[table.rows]]
        if not len(cases.latest):
            return np.zeros((len(rows), cases.outputs))
        latest = cases.latest[-cases.outputs :] if cases.outputs > 1 else cases.latest[:1]
        # Midway between no and yes, for an indicator.
        return np.nan_to_num(latest[:, rows].T, nan=0.0 if cases.coding.ordered else 0.5)


def first_guess(cases: Cases, rows: Mask) -> Floats:
    """The scores of a predictor that knows only the average of these labels."""
    labels, classes = cases.labels[rows], len(cases.coding.classes)
    if not classes:
        return np.array([labels.mean()])
    logs = np.log(np.bincount(labels.astype(np.int64), minlength=classes) + 0.5)
    guess: Floats = np.diff(logs) if classes == 2 else logs - logs.mean()
    return guess
