"""How far into its record a row lies, for a subject's one outcome.

Those who have come that far differ from those who began: the frailest may have died. So
predictions are calibrated along the record, and not only on average.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from pgmiss.core.panel import Floats, Ints
from pgmiss.evaluation.calibration import conformal_bounds
from pgmiss.prediction.cases import Cases

_MOST_KNOTS, _ROWS_PER_KNOT = 16, 50
_ROWS_PER_INTERVAL = 200


@dataclass(frozen=True)
class Stages:
    """Knots along `Cases.progress`. With only one, all rows are treated alike."""

    knots: Floats  # (2, knots)

    @classmethod
    def of(cls, cases: Cases, rows: Ints) -> Self:
        count = int(np.clip(len(rows) // _ROWS_PER_KNOT, 2, _MOST_KNOTS))
        shares = np.linspace(0, 1, 1 if cases.target.until is None else count)
        return cls(np.quantile(cases.progress[:, rows], shares, axis=1, method="nearest").T)

    def ramps(self, progress: Floats) -> Floats:
        """(rows, ramps). Each rises from 0 to 1 between two knots, so that a weighted sum of them
        is a broken line."""
        lines = [
            np.interp(line, ends, (0, 1))
            for line, knots in zip(progress, self.knots, strict=True)
            for ends in pairwise(np.unique(knots))
        ]
        return np.reshape(lines, (len(lines), progress.shape[1])).T

    def fit_intervals(self, progress: Floats, errors: Floats) -> Floats:
        """(2, knots): the ends of a 90% interval, from the errors nearest in time to each knot."""
        count = min(max(len(errors) // self.knots.shape[1], _ROWS_PER_INTERVAL), len(errors))
        distances = np.abs(progress[0] - self.knots[0][:, None])
        return np.array([conformal_bounds(errors[d <= np.sort(d)[count - 1]]) for d in distances]).T

    def intervals(self, progress: Floats, ends: Floats) -> Floats:
        """(rows, 2), from the `ends` that `fit_intervals` gave."""
        return np.array([np.interp(progress[0], self.knots[0], e) for e in ends.reshape(2, -1)]).T
