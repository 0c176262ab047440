"""Metrics of held-out results. Arrays of fills and masks are (variables, rows)."""

from dataclasses import dataclass

import numpy as np

from pgmiss.core.panel import Floats, Ints, Mask, Panel


@dataclass(frozen=True)
class Score:
    """One metric of one method. `variable` is None for all variables together."""

    method: str
    variable: str | None
    metric: str
    value: float
    cells: int
    validation: str = "hidden cells"


def spreads(panel: Panel) -> Floats:
    """Each variable's standard deviation; 1 for a category, and where nothing varies."""
    result = np.ones(len(panel.variables))
    for at, variable in enumerate(panel.variables):
        seen = panel.observed(at)
        if not variable.categorical and len(seen) and np.ptp(seen):
            result[at] = seen.std() or 1
    return result


def cell_errors(truth: Panel, fills: Floats, hidden: Mask) -> list[Floats]:
    """Per variable, the absolute error on each hidden cell. A wrong category counts 1."""
    errors = []
    for at, cells in enumerate(hidden):
        error = np.abs(fills[at, cells] - truth.values[at, cells])
        errors.append(np.minimum(error, 1) if truth.variables[at].categorical else error)
    return errors


def root_mean_squares(fills: Floats, truth: Panel, hidden: Mask) -> Floats:
    """Each variable's RMSE; NaN for one with no hidden cell."""
    errors = cell_errors(truth, fills, hidden)
    return np.array([np.sqrt(np.mean(each**2)) if len(each) else np.nan for each in errors])


def number_metrics(errors: Floats, weights: Floats | None = None) -> dict[str, float]:
    """The mean absolute error and the root mean squared error."""
    absolute, squared = (np.average(each, weights=weights) for each in (np.abs(errors), errors**2))
    return {"mae": float(absolute), "rmse": float(np.sqrt(squared))}


def dense_ranks(scores: Floats) -> Ints:
    """Whole numbers from 0, in the order of the scores. Ties share one."""
    return np.unique(scores, return_inverse=True)[1]


def auroc(ranks: Ints, positive: Floats, weights: Floats | float = 1) -> float:
    """The area under the ROC curve, from `dense_ranks` and labels of 1 or 0. A tie counts half."""
    yes, no = np.bincount(ranks, positive * weights), np.bincount(ranks, (1 - positive) * weights)
    return float(yes @ (np.cumsum(no) - no / 2) / (yes.sum() * no.sum()))


def convex_weights(errors: Floats) -> Floats:
    """Stacking weights for `errors` (rows, models): least squares, non-negative, summing to 1."""
    from scipy.optimize import nnls

    # The last row penalises a sum other than 1. Rescaled, the solution is the constrained one.
    design = np.vstack([errors, np.ones(errors.shape[1])])
    found: Floats = nnls(design, np.append(np.zeros(len(errors)), 1))[0]
    return found / float(found.sum())


def gap_weights(truth: Panel, cells: Mask) -> Floats:
    """For each variable, the number of real gaps per scored cell.

    If there are no real gaps, all variables that vary within a subject get the same weight.
    """
    counts = cells.sum(axis=1)
    for weights in (
        truth.missing.sum(axis=1) / np.maximum(counts, 1),
        (~truth.constants).astype(float),
    ):
        if (weights * counts).any():
            return weights
    return np.ones(len(counts))


def score(method: str, fills: Floats, truth: Panel, hidden: Mask) -> list[Score]:
    """The scores of all variables together, then each variable's in its own unit.

    The overall errors are in standard deviations, and weighted by each variable's real gaps.
    """
    errors = cell_errors(truth, fills, hidden)
    scaled = [error / spread for error, spread in zip(errors, spreads(truth), strict=True)]
    weights = np.repeat(gap_weights(truth, hidden), hidden.sum(axis=1))
    overall = number_metrics(np.concatenate(scaled), weights)
    scores = [Score(method, None, *each, int((weights > 0).sum())) for each in overall.items()]
    for variable, error in zip(truth.variables, errors, strict=True):
        if len(error):
            metrics = number_metrics(error)
            if variable.categorical:
                metrics = {"error_rate": metrics["mae"]}
            scores += [Score(method, variable.name, *each, len(error)) for each in metrics.items()]
    return scores
