"""Stacking and calibration in one fit: a weight for each predictor's scores, and an intercept.

For a per-subject outcome, the intercept is a linear spline in how far the record has come. Subjects
who come far differ from those who began, since the frailest may have died. So predictions are
calibrated along the record, and not only on average.

Here `scores` is (predictors, rows, outputs), and `basis` is from `spline_basis`.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from pgmiss.core.panel import Floats
from pgmiss.evaluation.metrics import convex_weights
from pgmiss.prediction.families import Family

_MAX_KNOTS, _ROWS_PER_KNOT = 16, 50
# A ridge penalty, in rows. It keeps the weights finite where a few rows separate perfectly.
_PENALTY = 0.5
# Also in rows: from one knot to the next, the intercept is expected to move by about a half.
_SPLINE_PENALTY = 4


def spline_knots(progress: Floats, varying: bool) -> Floats:
    """(2, knots): quantiles of `Entries.progress`. Unless `varying`, one knot, which is flat."""
    count = int(np.clip(progress.shape[1] // _ROWS_PER_KNOT, 2, _MAX_KNOTS)) if varying else 1
    return np.quantile(progress, np.linspace(0, 1, count), axis=1, method="nearest").T


def spline_basis(progress: Floats, knots: Floats) -> Floats:
    """(rows, terms). Each term rises from 0 to 1 between two neighbouring knots."""
    terms = [
        np.interp(values, ends, (0, 1))
        for values, own in zip(progress, knots, strict=True)
        for ends in pairwise(np.unique(own))
    ]
    return np.reshape(terms, (len(terms), progress.shape[1])).T


@dataclass(frozen=True)
class Blend:
    weights: Floats  # (predictors,), none negative
    shift: Floats  # (1 + terms, outputs): the intercept, then the spline's coefficients

    def __call__(self, scores: Floats, basis: Floats) -> Floats:
        """(rows, outputs): calibrated scores."""
        shift = self.shift[0] + basis @ self.shift[1:]
        return np.asarray((self.weights[:, None, None] * scores).sum(axis=0) + shift)

    @classmethod
    def fit(
        cls, family: Family, scores: Floats, basis: Floats, labels: Floats, weights: Floats
    ) -> "Blend":
        """Minimise the family's penalised loss on held-out `scores`."""
        from scipy import optimize

        members, _, outputs = scores.shape
        design = _with_intercept(basis)
        if family.objective == "l2":
            # Least squares has an exact solution, in which the weights are made to sum to 1.
            residuals = (labels - scores[..., 0]).T
            shifts = _fit_spline(basis, residuals, weights)
            left = (residuals - design @ shifts) * np.sqrt(weights / weights.sum())[:, None]
            return cls(mix := convex_weights(left), shifts @ mix[:, None])
        penalty = np.append(np.full(members, _PENALTY), _penalties(basis, weights).repeat(outputs))

        def unpack(point: Floats) -> "Blend":
            return cls(point[:members], point[members:].reshape(-1, outputs))

        def cost(point: Floats) -> tuple[float, Floats]:
            blended = unpack(point)(scores, basis)
            by_row = family.gradient(blended, labels) * weights[:, None]
            gradient = np.append(np.tensordot(scores, by_row, 2), design.T @ by_row)
            total = weights @ family.loss(blended, labels) + penalty @ point**2 / 2
            return total / weights.sum(), (gradient + penalty * point) / weights.sum()

        is_weight = np.arange(len(penalty)) < members
        bounds = [(0 if each else None, None) for each in is_weight]
        return unpack(optimize.minimize(cost, is_weight / members, jac=True, bounds=bounds).x)

    def after_refit(self, held: Floats, refitted: Floats, basis: Floats, weights: Floats) -> Self:
        """Adjust a blend of `held`-out scores to the same predictors, `refitted` on all rows.

        Early stopping may have left these more or less shrunken than they were in the folds.
        """
        before, now = (each.std(axis=1).mean(axis=1) + 1e-12 for each in (held, refitted))
        # A weight above 1 makes up for shrunken scores, so it stays only as far as they still are.
        kept = np.clip(self.weights * before / now, np.minimum(self.weights, 1), self.weights)
        lost = np.tensordot(self.weights, held, 1) - np.tensordot(kept, refitted, 1)
        return type(self)(kept, self.shift + _fit_spline(basis, lost, weights))


def _with_intercept(basis: Floats) -> Floats:
    return np.column_stack([np.ones(len(basis)), basis])


def _penalties(basis: Floats, weights: Floats) -> Floats:
    """The ridge penalties of the intercept and of each term."""
    return np.append(_PENALTY / 100, np.full(basis.shape[1], _SPLINE_PENALTY * np.median(weights)))


def _fit_spline(basis: Floats, values: Floats, weights: Floats) -> Floats:
    """The `shift` for `values` (rows, columns), by weighted ridge regression. 0 with no terms."""
    design = _with_intercept(basis)
    weighted = design.T * weights * bool(basis.shape[1])
    gram = weighted @ design + np.diag(_penalties(basis, weights))
    return np.asarray(np.linalg.solve(gram, weighted @ values), np.float64)
