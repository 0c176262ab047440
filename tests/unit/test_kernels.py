"""Each kernel against a slow, obvious implementation in tests/support/naive.py."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pgmiss.imputation.methods.med_impute import _describe
from pgmiss.imputation.methods.med_impute.descent import Descent
from pgmiss.kernels import decay
from pgmiss.kernels.bins import sums_by_bin
from pgmiss.kernels.neighbours import build_index, search
from tests.support import naive

seeds = pytest.mark.parametrize("seed", range(4))
directions = pytest.mark.parametrize("past", [False, True])


@pytest.mark.parametrize(
    ("donors", "axes", "categories", "k"),
    [
        (1, 1, 0, 3),
        (63, 2, 1, 8),
        (64, 3, 3, 9),
        (65, 5, 0, 1),
        (700, 13, 4, 24),
        (300, 70, 2, 100),
    ],
)
def test_search_finds_the_nearest_allowed_donors(donors, axes, categories, k):
    random = np.random.default_rng(donors)
    points = random.normal(size=(donors + 150, axes)).astype("f4")
    points[:, axes - categories :] = random.integers(0, 4, (len(points), categories))
    pool, queries = points[:donors], points[donors:]
    steps = random.uniform(0.2, 1, categories).astype("f4")
    ranks, limits = (random.integers(0, 5, size).astype("f4") for size in (donors, 150))
    skip = random.integers(-1, donors, 150).astype("i4")

    found, measured = search(build_index(pool, steps, ranks), queries, k, skip=skip, ranks=limits)

    truth = naive.distances(queries, pool, steps)
    truth[(ranks > limits[:, None]) | (np.arange(donors) == skip[:, None])] = np.inf
    truth = np.pad(truth, ((0, 0), (0, k)), constant_values=np.inf)
    assert_allclose(measured, np.sort(truth)[:, :k], rtol=1e-5)
    assert_allclose(np.take_along_axis(truth, found, axis=1), measured, rtol=1e-5)
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in found)


def test_ties_do_not_depend_on_the_other_queries():
    points = np.random.default_rng(0).integers(0, 3, (900, 3)).astype("f4")
    index = build_index(points)
    assert_array_equal(search(index, points, 40)[0][::7], search(index, points[::7], 40)[0])


@seeds
@directions
@pytest.mark.parametrize("at", [0, 2])
def test_decayed_sums_match_all_pairs(seed, past, at):
    panel = naive.random_panel(seed)
    column, levels = panel.values[at], panel.level_counts[at]
    prior = np.array([0.2, 0.5, 0.3] if levels else [0.4])
    factors, weights = decay.decay_factors(panel.steps, 2.0), naive.closeness(panel, 2.0, past)
    shares = np.array([naive.shares(column, row, levels, 0.7, prior) for row in weights])
    guesses, gaps = shares.argmax(axis=1) if levels else shares[:, 0], panel.gaps[at]
    decayed = decay.DecayedColumn(column, factors, panel.starts, levels, past)

    filled, _ = decay.shrunk_means(decayed, 0.7, prior)
    assert_allclose(filled, np.where(gaps, guesses, column))

    truth = column[:, None] == np.arange(levels) if levels else column[:, None]
    errors = decay.leave_one_out_errors(decayed, np.array([0.7]), prior)
    assert_allclose(errors, ((shares - truth)[~gaps] ** 2).sum())

    cost = (gaps[:, None] * weights * naive.delta(filled, levels)).sum()
    assert_allclose(decay.time_cost(decayed._replace(values=filled), 1.0 * gaps), cost, atol=1e-12)


@seeds
@directions
def test_leave_one_out_means_match_all_pairs(seed, past):
    panel = naive.random_panel(seed)
    column, weights = panel.values[0], naive.closeness(panel, 2.0, past)
    means = np.array([naive.shares(column, row, 0, 0.7, 0)[0] for row in weights])
    factors = decay.decay_factors(panel.steps, 2.0)
    assert_allclose(
        decay.leave_one_out_means(decay.DecayedColumn(column, factors, panel.starts, 0, past), 0.7),
        np.where(weights @ ~panel.gaps[0] > 0, means, np.nan),
    )


@seeds
def test_sums_by_bin_match_a_grouped_table(seed):
    panel = naive.random_panel(seed)
    rows = np.flatnonzero(~panel.gaps[2])
    bins, owners = panel.values[2, rows].astype(np.int64), panel.subject_of_row[rows]
    table = pd.DataFrame(panel.values[:2, rows].T)
    squares = (table.groupby([bins, owners]).sum() ** 2).groupby(level=0).sum()
    found = sums_by_bin(panel.values[:2].T.copy(), rows, bins, owners)[:, np.unique(bins)]
    assert_allclose(found, [table.groupby(bins).sum(), table.groupby(bins).count(), squares])


def started(seed, past=False):
    panel, random = naive.random_panel(seed), np.random.default_rng(seed)
    alpha, half_life = random.uniform(0.1, 0.9, 3), random.uniform(1, 5, 3)
    descent = Descent(panel, replace(_describe(panel), alpha=alpha, half_life=half_life), 3, past)
    descent.start(random=random)
    return descent


def weights_of(descent, at):
    given = descent.parameters
    return naive.pair_weights(
        descent.panel, descent.graph.neighbours, given.alpha[at], given.half_life[at], descent.past
    )


@seeds
@directions
def test_a_round_sets_each_gap_to_its_weighted_mean_or_mode(seed, past):
    descent = started(seed, past)
    before = descent.values.copy()
    descent.round()
    for at, levels in enumerate(descent.panel.level_counts):
        a = weights_of(descent, at)
        g = a if past else a + a.T
        gaps = descent.panel.gaps[at] & g.any(axis=1)
        assert_allclose(descent.values[at], naive.sweep(before[at], gaps, g, levels))


@seeds
def test_medians_average_the_middle_half_of_the_weight(seed):
    descent = started(seed, past=True)
    descent.round()
    a, medians = weights_of(descent, 0), descent.medians()[0]
    for row in np.flatnonzero(descent.panel.gaps[0] & a.any(axis=1)):
        assert medians[row] == pytest.approx(naive.middle_mean(descent.values[0], a[row]), abs=1e-4)


@pytest.mark.parametrize("seed", range(30))
def test_the_objective_never_rises(seed):
    descent, path = started(seed), []
    for _ in range(8):
        path.append(naive.objective(descent.panel, descent.values, descent.parameters, 3))
        assert descent.objective() == pytest.approx(path[-1], rel=1e-5)
        descent.round()
    assert (np.diff(path) < 1e-6).all()
    assert path[-1] < path[0]
