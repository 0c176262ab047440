"""The interface of a predictor, and the baseline that the others are scored beside."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from pgmiss.core.panel import Floats, Mask
from pgmiss.core.storage import Arrays
from pgmiss.prediction.features import FeatureTable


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
    def fit(self, table: FeatureTable, training: Mask, validation: Mask) -> None:
        """Learn from the `training` entries, and stop early or tune on the `validation` ones."""

    @abstractmethod
    def predict(self, table: FeatureTable, wanted: Mask) -> Floats:
        """(rows, outputs): the family's scores for the `wanted` entries that the table has."""

    def summary(self) -> dict[str, Any]:
        """How the fit went, to show to users."""
        return {}


class Last(Predictor):
    """The last observed outcome. Before the first, and for a per-subject outcome, the average."""

    name = "last"

    def fit(self, table: FeatureTable, training: Mask, validation: Mask) -> None:
        """Nothing to fit: the blend calibrates its scores."""

    def predict(self, table: FeatureTable, wanted: Mask) -> Floats:
        family, rows = table.entries.family, table.rows[wanted[table.rows]]
        [last] = table.entries.lagged(1)
        if not len(last):
            return np.zeros((len(rows), family.outputs))
        # A single score is the first feature: the value itself if it is ordered, even under a
        # threshold. Several are the indicators. An unknown indicator is midway between 0 and 1.
        last = last[-family.outputs :] if family.outputs > 1 else last[:1]
        return np.nan_to_num(last[:, rows].T, nan=0.0 if family.ordered else 0.5)
