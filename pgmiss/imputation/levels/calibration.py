"""Calibrating a method's probabilities within groups of rows, by multinomial logistic regression.

Its fitted probabilities add up to the observed counts in each group that a covariate indicates.
With no cells to learn from, it leaves the method's probabilities as they are.
"""

import numpy as np

from pgmiss.core.panel import Floats, Ints, Mask, Singles
from pgmiss.core.storage import Arrays
from pgmiss.imputation.methods.regressions import softmax

_MAX_COVARIATES = 12
# The prior precision of a slope, and of an intercept.
_RIDGE, _INTERCEPT_RIDGE = 3.0, 0.3
# A choice is ruled out in a group that never has it, if this many cells of it were expected.
_MIN_EXPECTED = 15
_UNCALIBRATED = np.array([1.0, 0, 0])


def fit(features: Floats, table: Singles, truth: Ints, weights: Floats) -> tuple[Ints, Arrays]:
    """The covariates that are kept, and what `apply` needs.

    `features` (3, choices, cells) is from `Choices.features`, and `table` is (covariates, cells).
    `truth` and `weights` have each cell's true choice and its weight.
    """
    from scipy.optimize import minimize

    one_hot = truth == np.arange(features.shape[1])[:, None]
    kept = _screen(table, (one_hot - softmax(features[0])) * weights, one_hot @ weights)
    excluding = _ruled_out(table, one_hot, weights).reshape(-1, len(table)).any(axis=0)
    kept = np.union1d(kept, np.flatnonzero(excluding)[:_MAX_COVARIATES])
    x = _with_intercept(table[kept])
    ridge = np.append(_INTERCEPT_RIDGE, np.full(len(kept), _RIDGE))
    ridge = np.append(np.full(3, _RIDGE), np.tile(ridge, len(one_hot)))
    prior = np.append(_UNCALIBRATED, np.zeros(len(ridge) - 3))
    # In units of each weight's rough standard error, the search takes far fewer steps.
    curvature = np.outer(one_hot @ weights, np.square(x).sum(axis=1) / max(len(truth), 1)) / 2
    unit = (np.append(np.full(3, weights.sum() / 10), curvature) + ridge) ** -0.5

    def loss(steps: Floats) -> tuple[float, Floats]:
        moved = steps * unit
        found = prior + moved
        scores = np.tensordot(found[:3], features, 1) + found[3:].reshape(-1, len(x)) @ x
        fitted = softmax(scores)
        excess = (fitted - one_hot) * weights
        gradient = np.append(np.tensordot(features, excess, 2), excess @ x.T) + ridge * moved
        deviance = -weights @ np.log(fitted[truth, np.arange(len(truth))] + 1e-300)
        return deviance + ridge @ moved**2 / 2, gradient * unit

    # The method was trained on these cells, so it looks better on them than it is. Its
    # probabilities may be softened, but never sharpened.
    bounds = [(-1 / unit[0], 0), *[(None, None)] * (len(unit) - 1)]
    options = {"gtol": 0.02, "maxiter": 100}
    best = minimize(loss, 0 * unit, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    found = prior + best.x * unit
    never = _ruled_out(table[kept], one_hot, weights)
    return kept, {"clues": found[:3], "slopes": found[3:].reshape(-1, len(x)), "never": never}


def apply(learned: Arrays, features: Floats, table: Singles) -> Floats:
    """The probabilities, as (choices, cells). `table` has the kept covariates."""
    # Unlike a matrix product, einsum sums each cell alike in a batch of any size.
    scores = np.einsum("i,ijk->jk", learned["clues"], features)
    scores += np.einsum("ji,ik->jk", learned["slopes"], _with_intercept(table))
    # A regression never gives a probability of 0, but no man may be filled as pregnant. The penalty
    # is finite, so that a row in which every choice is ruled out still has probabilities.
    return softmax(scores - 50 * (learned["never"] @ _groups(table)))


def _ruled_out(table: Singles, one_hot: Mask, weights: Floats) -> Mask:
    """(choices, groups): where a choice is ruled out."""
    groups = _groups(table).astype(np.float32)
    sizes = groups @ weights.astype(np.float32)
    expected = np.outer(one_hot @ weights / max(weights.sum(), 1), sizes)
    return np.asarray((one_hot.astype(np.float32) @ groups.T == 0) & (expected >= _MIN_EXPECTED))


def _groups(table: Singles) -> Mask:
    """The cells above each covariate's mean, then those below: with and without a level."""
    return np.vstack([table > 0, table < 0])


def _screen(table: Singles, errors: Floats, counts: Floats) -> Ints:
    """The covariates that correlate most with the method's `errors`, which are (choices, cells)."""
    cells = max(table.shape[1], 1)
    table = table - table.sum(axis=1, keepdims=True) / cells
    together = np.square(table @ errors.T.astype(np.float32)) / (counts + 1)
    strength = together.sum(axis=1) / (np.square(table).sum(axis=1) + 1e-3)
    return np.argsort(-strength, kind="stable")[:_MAX_COVARIATES]


def _with_intercept(table: Singles) -> Floats:
    return np.vstack([np.ones(table.shape[1]), table])
