"""Regressions whose inputs have gaps. `kernels.context.regress` applies the linear ones."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgmiss.core.panel import Floats, Ints, Singles
from pgmiss.kernels.context import regress

# In standard deviations.
_INPUT_NOISE = 0.05


def thinned(rows: Ints, limit: int) -> Ints:
    """At most `limit` of `rows`, evenly spaced."""
    return rows[:: len(rows) // limit + 1]


def softmax(scores: Floats) -> Floats:
    """Probabilities along the first axis."""
    odds = np.exp(scores - scores.max(axis=0))
    return np.asarray(odds / odds.sum(axis=0))


def pairwise_sums(columns: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """For each pair of `columns` (columns, rows), over the rows that have both: their count, the
    sum of the first one's squares, and the sum of their products."""
    seen, filled = (~np.isnan(columns)).astype(columns.dtype), np.nan_to_num(columns)
    return seen @ seen.T, filled**2 @ seen.T, filled @ filled.T


def between_subjects(values: Singles, usual: Singles) -> Singles:
    """Inputs for a cell whose subject has no other value of its variable.

    `values` has the related variables in its row, and `usual` their estimates from the subject's
    other rows. Both are (variables, rows), with NaN for none. The result has the values, or else
    the estimates, and then their differences.
    """
    return np.vstack([np.where(np.isnan(values), usual, values), np.nan_to_num(values - usual)])


def slopes_by_pattern(inputs: Singles, target: Singles, optional: int, noise: float = 0) -> Singles:
    """Slopes for each pattern of gaps in the first `optional` of `inputs` (inputs, rows), from
    pairwise correlations.

    `noise` is added to each input's deviation, so that one that hardly varies gets no weight.
    """
    pairs, squares, products = pairwise_sums(np.vstack([inputs, target], dtype=np.float64))
    squares[:-1] += noise**2 * pairs[:-1]
    correlation = products / np.sqrt(squares * squares.T + 1e-9) * pairs / (pairs + 10)
    np.fill_diagonal(correlation, 1)
    spreads = np.sqrt(np.diag(squares) / np.maximum(np.diag(pairs), 1))
    # Pairwise correlations come from different rows, so their matrix may not be positive definite.
    eigenvalues, vectors = np.linalg.eigh(correlation[:-1, :-1])
    eigenvalues = np.maximum(eigenvalues, 0.01) + 40 / max(len(target), 1)
    slopes = solve_subsets(vectors * eigenvalues @ vectors.T, correlation[-1, :-1], optional)
    # An input that never varied in training gets no weight, whatever it does later.
    units = spreads[-1] / np.where(spreads[:-1] > 1e-4, spreads[:-1], np.inf)
    return np.asarray(slopes * units, np.float32)


def rescaled_slopes(inputs: Singles, target: Singles, optional: int) -> Singles:
    """`slopes_by_pattern` for standardised inputs, times the factor that fits best.

    With few rows those slopes are shrunk, even if the fit is exact. The factor undoes that, as far
    as the residual variance allows.
    """
    slopes = slopes_by_pattern(inputs, target, optional, _INPUT_NOISE)
    fitted = regress(inputs, slopes)
    together, size = max(float(fitted @ target), 0), float(fitted @ fitted) + 1e-12
    noise = np.square(target - fitted * together / size).sum() / max(len(target) - 1, 1)
    return np.asarray(slopes * together / (size + noise), np.float32)


def solve_subsets(matrix: Floats, right: Floats, optional: int) -> Floats:
    """Row n solves a positive definite system with only some of its first `optional` unknowns:
    those whose bit in n is set. The others are 0. Subsets share Gauss-Jordan's steps."""
    order = np.roll(np.arange(len(right)), -optional)
    systems = np.column_stack([matrix[:, order], right])[None]
    for at in order:
        column, rest = systems[:, :, :1], systems[:, :, 1:]
        pivots = rest[:, at] / column[:, at]
        solved = rest - column * pivots[:, None]
        solved[:, at] = pivots
        systems = np.concatenate([rest, solved]) if at < optional else solved
    systems[:, :optional, 0] *= np.arange(2**optional)[:, None] >> np.arange(optional) & 1
    return systems[:, :, 0]
