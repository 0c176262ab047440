"""Errors on hidden cells."""

from dataclasses import dataclass

import numpy as np

from pgmiss.core.panel import Floats, Mask, Panel


@dataclass(frozen=True)
class Score:
    """One figure for one method. `variable` is None for all variables together."""

    method: str
    variable: str | None
    metric: str
    value: float
    cells: int
    validation: str = "hidden cells"


def spreads(panel: Panel) -> Floats:
    """Each variable's standard deviation; 1 for a category, and where nothing varies."""
    result = np.ones(len(panel.variables))
    for position, variable in enumerate(panel.variables):
        seen = panel.values[position, ~panel.gaps[position]]
        if not variable.categorical and len(seen) and np.ptp(seen) > 0:
            result[position] = seen.std() or 1
    return result


def cell_errors(truth: Panel, guesses: Floats, hidden: Mask) -> list[Floats]:
    """Per variable, the absolute error on each hidden cell. A wrong category counts 1."""
    return [
        np.minimum(error, 1) if variable.categorical else error
        for variable, known, guess, cells in zip(
            truth.variables, truth.values, guesses, hidden, strict=True
        )
        for error in [np.abs(guess[cells] - known[cells])]
    ]


def root_mean_squares(guesses: Floats, truth: Panel, hidden: Mask) -> Floats:
    """Each variable's RMSE; NaN for one with no hidden cell."""
    errors = cell_errors(truth, guesses, hidden)
    return np.array([np.sqrt(np.mean(each**2)) if len(each) else np.nan for each in errors])


def number_metrics(errors: Floats, weights: Floats | None = None) -> dict[str, float]:
    absolute, squared = (np.average(each, weights=weights) for each in (np.abs(errors), errors**2))
    return {"mae": float(absolute), "rmse": float(np.sqrt(squared))}


def best_mix(errors: Floats) -> Floats:
    """For errors (rows, parts): the weights, adding up to 1, that give the least squared error."""
    from scipy.optimize import nnls

    # The last row asks for a sum of 1, and scaling to it gives the exact solution.
    design = np.vstack([errors, np.ones(errors.shape[1])])
    found: Floats = nnls(design, np.append(np.zeros(len(errors)), 1))[0]
    return found / float(found.sum())


def gap_weights(truth: Panel, cells: Mask) -> Floats:
    """For each variable, how many real gaps one of its scored `cells` stands for. With no gaps
    to go by, all that vary count alike."""
    counts = cells.sum(axis=1)
    varying = [not each.constant for each in truth.variables]
    for weights in (truth.missing.sum(axis=1) / np.maximum(counts, 1), np.array(varying, float)):
        if (weights * counts).any():
            return weights
    return np.ones(len(counts))


def score(method: str, guesses: Floats, truth: Panel, hidden: Mask) -> list[Score]:
    """All variables together, in standard deviations and weighted by their real gaps; then each
    one, in its own unit."""
    errors = cell_errors(truth, guesses, hidden)

    def sizes(name: str | None, error: Floats, weights: Floats | None = None) -> list[Score]:
        cells = len(error) if weights is None else int(np.count_nonzero(weights))
        return [
            Score(method, name, *each, cells) for each in number_metrics(error, weights).items()
        ]

    scaled = [error / spread for error, spread in zip(errors, spreads(truth), strict=True)]
    weights = np.repeat(gap_weights(truth, hidden), hidden.sum(axis=1))
    scores = sizes(None, np.concatenate(scaled), weights)
    for variable, error in zip(truth.variables, errors, strict=True):
        if len(error) and variable.categorical:
            scores.append(
                Score(method, variable.name, "error_rate", float(error.mean()), len(error))
            )
        elif len(error):
            scores += sizes(variable.name, error)
    return scores
