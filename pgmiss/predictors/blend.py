"""From predictors' raw scores to calibrated ones: a weight for each, and a shift for each class."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pgmiss.evaluation.metrics import best_mix
from pgmiss.panel import Floats

# In rows' worth. It keeps a few rows that happen to be told apart from claiming certainty.
_PRIOR = 0.5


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
    shift: Floats

    @classmethod
    def fit(cls, scores: Floats, labels: Floats, weights: Floats, classes: int) -> Self:
        """`scores` is (predictors, rows, outputs), on rows that they did not train on."""
        from scipy import optimize

        members, _, outputs = scores.shape
        if not classes:
            errors = (scores[..., 0] - labels).T * np.sqrt(weights / weights.sum())[:, None]
            return cls(best_mix(errors), np.zeros(1))
        truth = labels[:, None] == np.arange(classes)[-outputs:]
        prior = np.append(np.full(members, _PRIOR), np.full(outputs, _PRIOR / 100))

        def cost(point: Floats) -> tuple[float, Floats]:
            blended = cls(point[:members], point[members:])(scores)
            excess = (chances(blended)[:, -outputs:] - truth) * weights[:, None]
            slope = np.append(np.tensordot(scores, excess, 2), excess.sum(axis=0)) + prior * point
            total = weights @ losses(blended, labels, classes) + prior @ point**2 / 2
            return total / weights.sum(), slope / weights.sum()

        start = np.append(np.full(members, 1 / members), np.zeros(outputs))
        bounds = [(0, None)] * members + [(None, None)] * outputs
        point = optimize.minimize(cost, start, jac=True, bounds=bounds).x
        return cls(point[:members], point[members:])

    def __call__(self, scores: Floats) -> Floats:
        blended: Floats = (self.weights[:, None, None] * scores).sum(axis=0) + self.shift
        return blended
