"""The kernel for bounded series, beside the same model as one dense covariance matrix."""

import numpy as np
import pytest
from scipy import stats

from pgmiss.kernels import censored_smoother

MODEL = np.array([0.5, 0.8, 0.3, 0.2, 0.6, 9.0, 2.0])
TIMES = np.array([0, 1, 2.5, 3, 4, 7, 7.5, 9])
# Two subjects with the same rows, who must not affect each other.
STEPS = np.tile(np.diff(TIMES, prepend=-np.inf), 2)
VALUES = np.array([0.3, 0.9, np.nan, 1.4, np.nan, 0.2, -0.4, 0.1])


def covariance():
    level, slow, fast, noise, curve, long, short = MODEL
    lags = np.abs(TIMES[:, None] - TIMES)
    slowly, quickly = np.exp(-lags / long), np.exp(-lags / short)
    smooth = (long * slowly - short * quickly) / (long - short)
    return level + slow * slowly + fast * quickly + curve * smooth + noise * np.eye(len(TIMES))


def conditional(rows, given):
    whole = covariance()
    weights = np.linalg.solve(whole[np.ix_(given, given)], whole[np.ix_(given, rows)]).T
    return weights @ VALUES[given], whole[np.ix_(rows, rows)] - weights @ whole[np.ix_(given, rows)]


def above(limit, *rows):
    low, high = VALUES.copy(), VALUES.copy()
    low[list(rows)], high[list(rows)] = limit, np.inf
    return np.tile(low, 2), np.tile(high, 2), STEPS, MODEL


@pytest.mark.parametrize(("past", "given"), [(False, [0, 1, 3, 5, 6, 7]), (True, [0, 1, 3])])
def test_one_bounded_row_has_its_conditional_mean_and_variance(past, given):
    mean, variance = conditional([4], given)
    for row in (4, 12):
        found = censored_smoother.expect(*above(1.5, 4), past)[:, row]
        assert found == pytest.approx([mean[0], variance[0, 0]])


def test_two_bounded_rows_inform_each_other_as_they_do_in_a_simulation():
    mean, spread = conditional([2, 4], [0, 1, 3, 5, 6, 7])
    samples = np.random.default_rng(0).multivariate_normal(mean, spread, 200_000)
    others_bound_holds = samples[samples[:, 0] > 1.5, 1]
    found = censored_smoother.expect(*above(1.5, 2, 4), False)[:, 4]
    assert found == pytest.approx([others_bound_holds.mean(), others_bound_holds.var()], abs=0.01)


def test_the_likelihood_is_the_density_of_the_values_times_the_chance_of_the_bound():
    seen = [0, 1, 3, 5, 6]
    density = stats.multivariate_normal(cov=covariance()[np.ix_(seen, seen)]).logpdf(VALUES[seen])
    mean, variance = conditional([7], seen)
    chance = stats.norm.logsf(1.5, mean[0], np.sqrt(variance[0, 0]))
    constant = len(seen) * np.log(2 * np.pi) / 2
    found = censored_smoother.log_likelihoods(*above(1.5, 7)).sum()
    assert found == pytest.approx(2 * (density + chance + constant))
