"""From a method's chances to ones that hold in groups, by a multinomial logistic regression.

Such a regression's chances add up to the observed counts in each group that a covariate marks.
With no cells to learn from, it leaves the method's chances as they are.
"""

import numpy as np

from pgmiss.core.panel import Floats, Ints, Mask, Singles
from pgmiss.core.storage import Arrays

_MOST_COVARIATES = 12
# One over the prior variance of a slope, and of an intercept.
_RIDGE, _INTERCEPT_RIDGE = 3.0, 0.3
# A choice is ruled out in a group that never has it, where so many cells would have been usual.
_CONCLUSIVE = 15
_AS_GIVEN = np.array([1.0, 0, 0])


def fit(clues: Floats, table: Singles, truth: Ints, weights: Floats) -> tuple[Ints, Arrays]:
    """The covariates that are kept, and what `apply` needs.

    `clues` is (3, choices, cells), `table` is (covariates, cells), and `truth` has choices.
    """
    from scipy.optimize import minimize

    marks = truth == np.arange(clues.shape[1])[:, None]
    kept = _most_telling(table, (marks - _softmax(clues[0])) * weights, marks @ weights)
    ruling = np.flatnonzero(_never(table, marks, weights).reshape(-1, len(table)).any(axis=0))
    kept = np.union1d(kept, ruling[:_MOST_COVARIATES])
    x = _with_intercept(table[kept])
    ridge = np.append(_INTERCEPT_RIDGE, np.full(len(kept), _RIDGE))
    ridge = np.append(np.full(3, _RIDGE), np.tile(ridge, len(marks)))
    prior = np.append(_AS_GIVEN, np.zeros(len(ridge) - 3))
    # In units of each weight's rough standard error, the search takes far fewer steps.
    curvature = np.outer(marks @ weights, np.square(x).sum(axis=1) / max(len(truth), 1)) / 2
    unit = (np.append(np.full(3, weights.sum() / 10), curvature) + ridge) ** -0.5

    def loss(steps: Floats) -> tuple[float, Floats]:
        moved = steps * unit
        found = prior + moved
        chances = _softmax(np.tensordot(found[:3], clues, 1) + found[3:].reshape(-1, len(x)) @ x)
        excess = (chances - marks) * weights
        slope = np.append(np.tensordot(clues, excess, 2), excess @ x.T) + ridge * moved
        misfit = -weights @ np.log(chances[truth, np.arange(len(truth))] + 1e-300)
        return misfit + ridge @ moved**2 / 2, slope * unit

    # The method has learned from these very cells, so it looks better on them than it is. Its
    # chances may be softened, but never sharpened.
    bounds = [(-1 / unit[0], 0), *[(None, None)] * (len(unit) - 1)]
    options = {"gtol": 0.02, "maxiter": 100}
    best = minimize(loss, 0 * unit, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    found = prior + best.x * unit
    never = _never(table[kept], marks, weights)
    return kept, {"clues": found[:3], "slopes": found[3:].reshape(-1, len(x)), "never": never}


def apply(learned: Arrays, clues: Floats, table: Singles) -> Floats:
    """(choices, cells). `table` has the kept covariates."""
    # Unlike a matrix product, einsum sums each cell alike in a batch of any size.
    scores = np.einsum("i,ijk->jk", learned["clues"], clues)
    scores += np.einsum("ji,ik->jk", learned["slopes"], _with_intercept(table))
    # A regression never says never, but no man is to be assigned a pregnancy. The penalty is
    # finite, so that a row in which everything is ruled out still has chances.
    return _softmax(scores - 50 * (learned["never"] @ _groups(table)))


def _never(table: Singles, marks: Mask, weights: Floats) -> Mask:
    """(choices, groups): where a choice is ruled out."""
    groups = _groups(table).astype(np.float32)
    sizes = groups @ weights.astype(np.float32)
    usual = np.outer(marks @ weights / max(weights.sum(), 1), sizes)
    return np.asarray((marks.astype(np.float32) @ groups.T == 0) & (usual >= _CONCLUSIVE))


def _groups(table: Singles) -> Mask:
    """The cells above each covariate's mean, then those below: with and without a level."""
    return np.vstack([table > 0, table < 0])


def _most_telling(table: Singles, errors: Floats, counts: Floats) -> Ints:
    """The covariates that go most with the method's `errors`, which are (choices, cells)."""
    cells = max(table.shape[1], 1)
    table = table - table.sum(axis=1, keepdims=True) / cells
    together = np.square(table @ errors.T.astype(np.float32)) / (counts + 1)
    strength = together.sum(axis=1) / (np.square(table).sum(axis=1) + 1e-3)
    return np.argsort(-strength, kind="stable")[:_MOST_COVARIATES]


def _with_intercept(table: Singles) -> Floats:
    return np.vstack([np.ones(table.shape[1]), table])


def _softmax(scores: Floats) -> Floats:
    odds = np.exp(scores - scores.max(axis=0))
    return np.asarray(odds / odds.sum(axis=0))
