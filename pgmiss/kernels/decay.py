"""Time-decay sums over each subject's rows, in one backward and one forward pass.

A column is a number (`levels` is 0) or holds category codes below `levels`. Its sums have one
channel for a number or one for each level, then the total weight. `decay[i]` is the weight that
survives from row i - 1 to row i, and 0 on a subject's first row.
"""

import numpy as np

from pgmiss.core.panel import Floats, Ints
from pgmiss.kernels.runtime import kernel


def decay_factors(steps: Floats, half_life: float) -> Floats:
    """`decay` for a panel's `steps`. An infinite half-life forgets nothing within a subject."""
    first = np.isinf(steps)
    factors: Floats = np.exp2(np.where(first, 0, steps) / -half_life)
    factors[first] = 0
    return factors


@kernel
def channels(starts: Ints, levels: int) -> Floats:
    """Room for the sums of the longest subject."""
    return np.zeros((np.diff(starts).max(), max(levels, 1) + 1))


@kernel
def sum_ahead(
    column: Floats, weight: Floats, decay: Floats, levels: int, first: int, end: int, sums: Floats
) -> None:
    """Set `sums[i - first]` to the decayed sums of the rows after i, for one subject."""
    mass = sums.shape[1] - 1
    for channel in range(mass + 1):
        sums[end - 1 - first, channel] = 0
    for row in range(end - 1, first, -1):
        at = row - first
        for channel in range(mass + 1):
            sums[at - 1, channel] = sums[at, channel] * decay[row]
        if weight[row]:
            share = weight[row] * decay[row]
            sums[at - 1, int(column[row]) if levels else 0] += share * (
                1 if levels else column[row]
            )
            sums[at - 1, mass] += share


@kernel
def _sum_around(
    column: Floats,
    weight: Floats,
    decay: Floats,
    levels: int,
    past: bool,
    first: int,
    end: int,
    sums: Floats,
    behind: Floats,
) -> None:
    """As `sum_ahead`, over all the subject's other rows, or only the earlier ones."""
    mass = len(behind) - 1
    if not past:
        sum_ahead(column, weight, decay, levels, first, end, sums)
    for row in range(first, end):
        for channel in range(mass + 1):
            behind[channel] *= decay[row]
            sums[row - first, channel] = behind[channel] + (
                0 if past else sums[row - first, channel]
            )
        if weight[row]:
            behind[int(column[row]) if levels else 0] += weight[row] * (
                1 if levels else column[row]
            )
            behind[mass] += weight[row]


@kernel
def shrunk_means(
    column: Floats,
    decay: Floats,
    starts: Ints,
    levels: int,
    past: bool,
    alpha: float,
    prior: Floats,
) -> tuple[Floats, Floats]:
    """Fill each gap from its subject's observed values, and give the weight that they had.

    The decayed sums count `alpha`, and `prior` (the mean, or each level's share) counts the rest.
    """
    observed = 1.0 - np.isnan(column)
    filled, weights = column.copy(), np.zeros(len(column))
    sums = channels(starts, levels)
    behind, mass = np.zeros(sums.shape[1]), sums.shape[1] - 1
    for subject in range(len(starts) - 1):
        first, end = starts[subject], starts[subject + 1]
        _sum_around(column, observed, decay, levels, past, first, end, sums, behind)
        for row in range(first, end):
            weights[row] = sums[row - first, mass]
            if observed[row]:
                continue
            own = alpha if weights[row] > 1e-290 else 0.0
            best = -1.0
            for channel in range(mass):
                vote = own * sums[row - first, channel] + (1 - own) * prior[channel]
                if not levels:
                    filled[row] = vote / (own * weights[row] + (1 - own))
                elif vote > best:
                    best, filled[row] = vote, channel
    return filled, weights


@kernel
def leave_one_out_means(
    column: Floats, decay: Floats, starts: Ints, past: bool, alpha: float
) -> Floats:
    """What `shrunk_means` would give each row of a centred number if that row were a gap.

    It is NaN where the subject's other rows have no weight.
    """
    observed = 1.0 - np.isnan(column)
    means, sums, behind = np.full(len(column), np.nan), channels(starts, 0), np.zeros(2)
    for subject in range(len(starts) - 1):
        first, end = starts[subject], starts[subject + 1]
        _sum_around(column, observed, decay, 0, past, first, end, sums, behind)
        for row in range(first, end):
            total, weight = alpha * sums[row - first, 0], alpha * sums[row - first, 1]
            if weight > 1e-290:
                means[row] = total / (weight + (1 - alpha))
    return means


@kernel
def leave_one_out_errors(
    column: Floats,
    decay: Floats,
    starts: Ints,
    levels: int,
    past: bool,
    alphas: Floats,
    prior: Floats,
) -> Floats:
    """For each alpha below 1, the squared error of `shrunk_means` on each observed cell in turn.

    For a category, that is the Brier score of the levels' shares.
    """
    observed = 1.0 - np.isnan(column)
    errors = np.zeros(len(alphas))
    sums = channels(starts, levels)
    behind, mass = np.zeros(sums.shape[1]), sums.shape[1] - 1
    for subject in range(len(starts) - 1):
        first, end = starts[subject], starts[subject + 1]
        _sum_around(column, observed, decay, levels, past, first, end, sums, behind)
        for row in range(first, end):
            if not observed[row]:
                continue
            # The error is a quadratic in the two weights, so the levels are visited only once.
            weight, own_own, own_prior, prior_prior = sums[row - first, mass], 0.0, 0.0, 0.0
            for channel in range(mass):
                truth = 1.0 * (column[row] == channel) if levels else column[row]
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
def time_cost(
    column: Floats, counted: Floats, decay: Floats, starts: Ints, levels: int, past: bool
) -> float:
    """The sum of C(i, j) * delta(i, j) over rows i, each `counted[i]` times, and all rows j."""
    ones, squares, cost = np.ones(len(column)), column * column, 0.0
    sums, square_sums = channels(starts, levels), channels(starts, 0)
    behind, squares_behind, mass = np.zeros(sums.shape[1]), np.zeros(2), sums.shape[1] - 1
    for subject in range(len(starts) - 1):
        first, end = starts[subject], starts[subject + 1]
        _sum_around(column, ones, decay, levels, past, first, end, sums, behind)
        _sum_around(squares, ones, decay, 0, past, first, end, square_sums, squares_behind)
        for row in range(first, end):
            at, value = row - first, column[row]
            if levels:
                cost += counted[row] * (sums[at, mass] - sums[at, int(value)])
            else:
                spread = squares[row] * sums[at, mass] - 2 * value * sums[at, 0]
                cost += counted[row] * (spread + square_sums[at, 0])
    return cost
