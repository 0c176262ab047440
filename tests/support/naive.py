"""Slow, obvious versions of the kernels: all pairs, straight from the formulas."""

import numpy as np

from pgmiss.core.arranging import arrange
from pgmiss.core.panel import Variable


def random_panel(seed, subjects=8, most_rows=6, missing=0.3):
    """Two numbers and a category of three levels, at irregular times."""
    random = np.random.default_rng(seed)
    owners = np.repeat(np.arange(subjects), random.integers(1, most_rows + 1, subjects))
    values = random.normal(size=(3, len(owners))) + random.normal(size=(3, subjects))[:, owners]
    values[2] = np.digitize(values[2], [-0.5, 0.5])
    values[:, 3:][random.random((3, len(owners) - 3)) < missing] = np.nan
    variables = [Variable("a"), Variable("b"), Variable("c", "categorical", ("x", "y", "z"))]
    time = random.uniform(0, 10, len(owners))
    return arrange(variables, values, time, [f"s{at}" for at in range(subjects)], owners, str)[0]


def distances(queries, donors, steps):
    differences = queries[:, None].astype(float) - donors[None]
    numbers = queries.shape[1] - len(steps)
    categories = (differences[..., numbers:] != 0) * steps.astype(float) ** 2
    return (differences[..., :numbers] ** 2).sum(axis=2) + categories.sum(axis=2)


def closeness(panel, half_life, past):
    """C(i, j): the weight of row j for row i."""
    apart = panel.time[:, None] - panel.time
    together = panel.subject_of_row[:, None] == panel.subject_of_row
    return together * ((apart > 0) if past else (apart != 0)) * 0.5 ** (np.abs(apart) / half_life)


def delta(column, levels):
    return 1.0 * (column[:, None] != column) if levels else (column[:, None] - column) ** 2


def shares(column, weights, levels, alpha, prior):
    """The shrunk mean, or each level's shrunk share."""
    seen = ~np.isnan(column)
    table = column[seen, None] == np.arange(levels) if levels else column[seen, None]
    return (alpha * weights[seen] @ table + (1 - alpha) * prior) / (
        alpha * weights[seen].sum() + 1 - alpha
    )


def pair_weights(panel, neighbours, alpha, half_life, past):
    """a(i, j), zero where row i has no gap."""
    rows = np.flatnonzero(panel.gaps.any(axis=0))
    a = np.zeros((len(panel), len(panel)))
    a[rows] = alpha * closeness(panel, half_life, past)[rows]
    for row, chosen in zip(rows, neighbours, strict=True):
        a[row, chosen[chosen >= 0]] += (1 - alpha) / len(chosen)
    return a


def sweep(column, gaps, g, levels):
    column = column.copy()
    for row in np.flatnonzero(gaps):
        if levels:
            votes = np.bincount(column.astype(int), g[row], levels)
            if votes.max() > votes[int(column[row])]:
                column[row] = votes.argmax()
        else:
            column[row] = np.average(column, weights=g[row])
    return column


def objective(panel, values, parameters, k):
    scaled = (values - parameters.centre[:, None]) / parameters.spread[:, None]
    deltas = [delta(*each) for each in zip(scaled, panel.level_counts, strict=True)]
    distance = sum((1 - a) * each for a, each in zip(parameters.alpha, deltas, strict=True))
    np.fill_diagonal(distance, np.inf)
    cost = np.sort(distance, axis=1)[:, :k].mean(axis=1)
    for alpha, half_life, each in zip(parameters.alpha, parameters.half_life, deltas, strict=True):
        cost += alpha * (closeness(panel, half_life, False) * each).sum(axis=1)
    return cost[panel.gaps.any(axis=0)].sum()


def middle_mean(values, weights):
    """The mean of the weighted quantiles from 25% to 75%."""
    order = np.argsort(values)
    reached = np.cumsum(weights[order]) / weights.sum()
    return values[order][np.searchsorted(reached, np.linspace(0.25, 0.75, 200_001))].mean()
