"""Errors on hidden cells."""

from dataclasses import dataclass

import numpy as np

from pgmiss.panel import Floats, Mask, Panel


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


def number_metrics(errors: Floats) -> dict[str, float]:
    return {"mae": float(np.abs(errors).mean()), "rmse": float(np.sqrt(np.mean(errors**2)))}


def best_mix(errors: Floats) -> Floats:
    """For errors (rows, parts): the weights, adding up to 1, that give the least squared error."""
    from scipy.optimize import nnls

    # The last row asks for a sum of 1, and scaling to it gives the exact solution.
    design = np.vstack([errors, np.ones(errors.shape[1])])
    found: Floats = nnls(design, np.append(np.zeros(len(errors)), 1))[0]
    return found / float(found.sum())


def score(method: str, truth: Panel, guesses: Floats, hidden: Mask) -> list[Score]:
    """All variables together, in standard deviations; then each one, in its own unit."""
    errors = cell_errors(truth, guesses, hidden)

    def sizes(name: str | None, error: Floats) -> list[Score]:
        return [Score(method, name, *each, len(error)) for each in number_metrics(error).items()]

    scaled = [error / spread for error, spread in zip(errors, spreads(truth), strict=True)]
    scores = sizes(None, np.concatenate(scaled))
    for variable, error in zip(truth.variables, errors, strict=True):
        if len(error) and variable.categorical:
            scores.append(
                Score(method, variable.name, "error_rate", float(error.mean()), len(error))
            )
        elif len(error):
            scores += sizes(variable.name, error)
    return scores
