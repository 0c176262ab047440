"""From predictors' raw scores to calibrated ones: a weight for each, and a shift for each class
that may change along a record."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pgmiss.core.panel import Floats
from pgmiss.evaluation.metrics import convex_weights

# In rows' worth. It keeps a few rows that happen to be told apart from claiming certainty.
_PRIOR = 0.5
# Also in rows' worth: from one knot to the next, the shift is expected to move by about a half.
_RAMP_PRIOR = 4


def chances(scores: Any) -> Any:
    """Each class's, along the last axis. A single score is the logit of the second."""
    from scipy import special

    if scores.shape[-1] > 1:
        return special.softmax(scores, axis=-1)
    second = special.expit(scores)
    return np.concatenate([1 - second, second], axis=-1)


def losses(scores: Floats, labels: Floats, classes: int) -> Floats:
    """Each row's log loss, or for a number its squared error."""
    if not classes:
        return (scores[:, 0] - labels) ** 2
    right: Floats = chances(scores)[np.arange(len(labels)), labels.astype(np.int64)]
    return -np.log(np.maximum(right, 1e-15))


@dataclass(frozen=True)
class Blend:
    weights: Floats  # none is negative; for a number, they add up to 1
    shift: Floats  # (1 + ramps, outputs): at a record's start, then its change along each ramp

    @classmethod
    def fit(
        cls, scores: Floats, ramps: Floats, labels: Floats, weights: Floats, classes: int
    ) -> Self:
        """`scores` is (predictors, rows, outputs), on rows that they did not train on. `ramps` are
        those of `Stages`."""
        from scipy import optimize

        members, _, outputs = scores.shape
        terms = _terms(ramps)
        if not classes:
            errors = (labels - scores[..., 0]).T
            shifts = _trend(ramps, errors, weights)
            left = (errors - terms @ shifts) * np.sqrt(weights / weights.sum())[:, None]
            return cls(mix := convex_weights(left), shifts @ mix[:, None])
        truth = labels[:, None] == np.arange(classes)[-outputs:]
        prior = np.append(np.full(members, _PRIOR), _shift_prior(ramps, weights).repeat(outputs))

        def parts(point: Floats) -> tuple[Floats, Floats]:
            return point[:members], point[members:].reshape(-1, outputs)

        def cost(point: Floats) -> tuple[float, Floats]:
            blended = cls(*parts(point))(scores, ramps)
            excess = (chances(blended)[:, -outputs:] - truth) * weights[:, None]
            slope = np.append(np.tensordot(scores, excess, 2), terms.T @ excess) + prior * point
            total = weights @ losses(blended, labels, classes) + prior @ point**2 / 2
            return total / weights.sum(), slope / weights.sum()

        start = np.append(np.full(members, 1 / members), np.zeros(len(prior) - members))
        bounds = [(0, None)] * members + [(None, None)] * (len(prior) - members)
        return cls(*parts(optimize.minimize(cost, start, jac=True, bounds=bounds).x))

    def carried_over(self, held: Floats, refitted: Floats, ramps: Floats, weights: Floats) -> Self:
        """For predictors that were fitted again, on all rows. They may have learned more or less
        than those whose `held` scores this was fitted to."""
        before, now = (each.std(axis=1).mean(axis=1) + 1e-12 for each in (held, refitted))
        # A weight above 1 makes up for timid scores, so it stays only as far as they still are.
        kept = np.clip(self.weights * before / now, np.minimum(self.weights, 1), self.weights)
        lost = np.tensordot(self.weights, held, 1) - np.tensordot(kept, refitted, 1)
        return type(self)(kept, self.shift + _trend(ramps, lost, weights))

    def __call__(self, scores: Floats, ramps: Floats) -> Floats:
        shift = self.shift[0] + ramps @ self.shift[1:]
        blended: Floats = (self.weights[:, None, None] * scores).sum(axis=0) + shift
        return blended


def _terms(ramps: Floats) -> Floats:
    return np.column_stack([np.ones(len(ramps)), ramps])


def _shift_prior(ramps: Floats, weights: Floats) -> Floats:
    return np.append(_PRIOR / 100, np.full(ramps.shape[1], _RAMP_PRIOR * np.median(weights)))


def _trend(ramps: Floats, values: Floats, weights: Floats) -> Floats:
    """The shift that best follows `values`, (rows, columns), along a record. 0 with no ramps."""
    terms = _terms(ramps)
    weighted = terms.T * weights * bool(ramps.shape[1])
    prior = np.diag(_shift_prior(ramps, weights))
    return np.asarray(np.linalg.solve(weighted @ terms + prior, weighted @ values), np.float64)
