"""Linear regressions whose inputs have gaps. `kernels.context.regress` applies them."""

import numpy as np

from pgmiss.core.panel import Floats, Singles
from pgmiss.kernels.context import regress

_FAINTEST = 0.05


def between_subjects(values: Singles, usual: Singles) -> Singles:
    """Inputs for a cell whose subject has no other value of its variable.

    `values` has the related variables in its row, and `usual` what the subject's other rows say
    of them. Both are (variables, rows), with NaN for nothing. The first half of the result is
    NaN where both are.
    """
    return np.vstack([np.where(np.isnan(values), usual, values), np.nan_to_num(values - usual)])


def slopes_by_pattern(inputs: Singles, target: Singles, optional: int, noise: float = 0) -> Singles:
    """Slopes for each pattern of gaps in the first `optional` inputs, from pairs of them.

    Each input is taken to have this much `noise` too, so that one far fainter counts for nothing.
    """
    columns = np.vstack([inputs, target], dtype=np.float64)
    seen, columns = 1.0 * ~np.isnan(columns), np.nan_to_num(columns)
    pairs, squares = seen @ seen.T, columns**2 @ seen.T
    squares[:-1] += noise**2 * pairs[:-1]
    correlation = columns @ columns.T / np.sqrt(squares * squares.T + 1e-9) * pairs / (pairs + 10)
    np.fill_diagonal(correlation, 1)
    spreads = np.sqrt(np.diag(squares) / np.maximum(np.diag(pairs), 1))
    # Correlations from different rows need not fit together.
    sizes, axes = np.linalg.eigh(correlation[:-1, :-1])
    among = axes * (np.maximum(sizes, 0.01) + 40 / max(len(target), 1)) @ axes.T
    slopes = solve_subsets(among, correlation[-1, :-1], optional)
    # An input that never varied in training counts for nothing, whatever it does later.
    units = spreads[-1] / np.where(spreads[:-1] > 1e-4, spreads[:-1], np.inf)
    return np.asarray(slopes * units, np.float32)


def rescaled_slopes(inputs: Singles, target: Singles, optional: int) -> Singles:
    """`slopes_by_pattern` for inputs in standard deviations, times the factor that fits best.

    Those are shrunk where rows are few, even if the rows leave no doubt. The factor is shrunk
    only as far as they do.
    """
    slopes = slopes_by_pattern(inputs, target, optional, _FAINTEST)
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
    return np.asarray(systems[:, :, 0])
