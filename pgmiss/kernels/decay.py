"""Exponentially decayed sums over each subject's rows, in one backward and one forward pass.

A column's sums have one channel for a number or one for each level of a category, and then a last
one for the total weight.
"""

from typing import NamedTuple

import numpy as np

from pgmiss.core.panel import Floats, Ints
from pgmiss.kernels.runtime import kernel, subroutine

# A total weight below this is treated as none, since dividing by it would lose precision.
MIN_WEIGHT = 1e-290


class DecayedColumn(NamedTuple):
    """One variable of a panel, and how the weight of its values fades with time."""

    values: Floats  # (rows,) NaN is a gap
    decay: Floats  # (rows,) the share of weight kept from the row before; 0 on a subject's first
    starts: Ints  # as in `Panel`
    levels: int  # 0 for a number; otherwise the values are codes below it
    past: bool  # whether only earlier rows count


def decay_factors(steps: Floats, half_life: float) -> Floats:
    """`decay` for a panel's `steps`. An infinite half-life forgets nothing within a subject."""
    first = np.isinf(steps)
    factors: Floats = np.exp2(np.where(first, 0, steps) / -half_life)
    factors[first] = 0
    return factors


@kernel
def sum_buffer(starts: Ints, levels: int) -> Floats:
    """Zeros of shape (rows of the longest subject, channels)."""
    longest = 0
    for subject in range(len(starts) - 1):
        longest = max(longest, starts[subject + 1] - starts[subject])
    return np.zeros((longest, max(levels, 1) + 1))


@kernel
def _observed(values: Floats) -> Floats:
    """1 for each value, and 0 for each gap."""
    weights = np.zeros(len(values))
    for row in range(len(values)):
        weights[row] = not np.isnan(values[row])
    return weights


@subroutine
def sum_ahead(column: DecayedColumn, weight: Floats, first: int, end: int, sums: Floats) -> None:
    """Set `sums[i - first]` to the decayed sums of the rows after i, for one subject."""
    values, decay, _, levels, _ = column
    mass = sums.shape[1] - 1
    for channel in range(mass + 1):
        sums[end - 1 - first, channel] = 0
    for row in range(end - 1, first, -1):
        at = row - first
        for channel in range(mass + 1):
            sums[at - 1, channel] = sums[at, channel] * decay[row]
        if weight[row]:
            share, value = weight[row] * decay[row], values[row]
            sums[at - 1, int(value) if levels else 0] += share * (1 if levels else value)
            sums[at - 1, mass] += share


@subroutine
def _sum_around(
    column: DecayedColumn, weight: Floats, first: int, end: int, sums: Floats, behind: Floats
) -> None:
    """Like `sum_ahead`, but over all of the subject's other rows. `behind` is scratch space."""
    values, decay, _, levels, past = column
    mass = len(behind) - 1
    if not past:
        sum_ahead(column, weight, first, end, sums)
    for row in range(first, end):
        at, value = row - first, values[row]
        for channel in range(mass + 1):
            behind[channel] *= decay[row]
            sums[at, channel] = behind[channel] + (0 if past else sums[at, channel])
        if weight[row]:
            behind[int(value) if levels else 0] += weight[row] * (1 if levels else value)
            behind[mass] += weight[row]


@kernel
def shrunk_means(column: DecayedColumn, alpha: float, prior: Floats) -> tuple[Floats, Floats]:
    """The values with each gap at its subject's decayed mean or mode, shrunk towards `prior`;
    and on every row, the total weight of the subject's other values.

    The decayed sums have the weight `alpha`. `prior`, the mean or each level's share, has the rest.
    """
    values, _, starts, levels, _ = column
    observed, filled, weights = _observed(values), values.copy(), np.zeros(len(values))
    sums = sum_buffer(starts, levels)
    behind, mass = np.zeros(sums.shape[1]), sums.shape[1] - 1
    for subject in range(len(starts) - 1):
        first, end = starts[subject], starts[subject + 1]
        _sum_around(column, observed, first, end, sums, behind)
        for row in range(first, end):
            weights[row] = sums[row - first, mass]
            if observed[row]:
                continue
            own, best = alpha if weights[row] > MIN_WEIGHT else 0.0, -1.0
            for channel in range(mass):
                vote = own * sums[row - first, channel] + (1 - own) * prior[channel]
                if not levels:
                    filled[row] = vote / (own * weights[row] + (1 - own))
                elif vote > best:
                    best, filled[row] = vote, channel
    return filled, weights


@kernel
def leave_one_out_means(column: DecayedColumn, alpha: float) -> Floats:
    """What `shrunk_means` would give each row of a centred number if that row were a gap.

    It is NaN where the subject's other rows have no weight.
    """
    observed, starts = _observed(column.values), column.starts
    assert not column.levels
    means, sums, behind = np.zeros(len(observed)), sum_buffer(starts, column.levels), np.zeros(2)
    for subject in range(len(starts) - 1):
        first, end = starts[subject], starts[subject + 1]
        _sum_around(column, observed, first, end, sums, behind)
        for row in range(first, end):
            total, weight = alpha * sums[row - first, 0], alpha * sums[row - first, 1]
            means[row] = total / (weight + (1 - alpha)) if weight > MIN_WEIGHT else np.nan
    return means


@kernel
def leave_one_out_errors(column: DecayedColumn, alphas: Floats, prior: Floats) -> Floats:
    """For each alpha below 1, the squared error of `shrunk_means` on each observed cell in turn.

    For a category, that is the Brier score of the levels' shares.
    """
    values, _, starts, levels, _ = column
    observed, errors, sums = _observed(values), np.zeros(len(alphas)), sum_buffer(starts, levels)
    behind, mass = np.zeros(sums.shape[1]), sums.shape[1] - 1
    for subject in range(len(starts) - 1):
        first, end = starts[subject], starts[subject + 1]
        _sum_around(column, observed, first, end, sums, behind)
        for row in range(first, end):
            if not observed[row]:
                continue
            # The error is a quadratic in the two weights, so the levels are visited only once.
            weight, own_own, own_prior, prior_prior = sums[row - first, mass], 0.0, 0.0, 0.0
            for channel in range(mass):
                truth = 1.0 * (values[row] == channel) if levels else values[row]
                own, other = sums[row - first, channel] - weight * truth, prior[channel] - truth
                own_own += own * own
                own_prior += own * other
                prior_prior += other * other
            for choice in range(len(alphas)):
                a, b = alphas[choice], 1 - alphas[choice]
                error = a * a * own_own + 2 * a * b * own_prior + b * b * prior_prior
                errors[choice] += error / (a * weight + b) ** 2
    return errors


@kernel
def time_cost(column: DecayedColumn, counted: Floats) -> float:
    """The time term of med_impute's objective, for a column with no gap.

    It is the sum of C(i, j) * delta(i, j) over all rows j, and rows i with the weight `counted[i]`.
    """
    values, decay, starts, levels, past = column
    ones, squares, cost = _observed(values), np.zeros(len(values)), 0.0
    for row in range(len(values)):
        squares[row] = values[row] * values[row]
    squared = DecayedColumn(squares, decay, starts, np.int64(0), past)  # type: ignore[arg-type]
    sums, square_sums = sum_buffer(starts, levels), sum_buffer(starts, squared.levels)
    behind, squares_behind, mass = np.zeros(sums.shape[1]), np.zeros(2), sums.shape[1] - 1
    for subject in range(len(starts) - 1):
        first, end = starts[subject], starts[subject + 1]
        _sum_around(column, ones, first, end, sums, behind)
        _sum_around(squared, ones, first, end, square_sums, squares_behind)
        for row in range(first, end):
            at, value = row - first, values[row]
            if levels:
                cost += counted[row] * (sums[at, mass] - sums[at, int(value)])
            else:
                spread = squares[row] * sums[at, mass] - 2 * value * sums[at, 0]
                cost += counted[row] * (spread + square_sums[at, 0])
    return cost
