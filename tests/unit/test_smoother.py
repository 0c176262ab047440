"""The Kalman smoother and the features of `auto`, each against a slow, obvious implementation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pgmiss.kernels import context, smoother

MODEL = np.array([0.4, 0.3, 0.2, 0.1, 9, 1.5])
STARTS = np.array([0, 1, 30, 70])
OWNERS = np.repeat(np.arange(3), np.diff(STARTS))
directions = pytest.mark.parametrize("past", [False, True])


@pytest.fixture
def series():
    random = np.random.default_rng(0)
    time = random.exponential(size=70).cumsum()
    steps = np.where(np.isin(np.arange(70), STARTS), np.inf, np.diff(time, prepend=0))
    return np.where(random.random(70) < 0.3, np.nan, random.normal(size=70).round(1)), time, steps


def covariance(time):
    apart = np.abs(time[:, None] - time)
    shared = MODEL[0] + MODEL[1] * np.exp(-apart / MODEL[4]) + MODEL[2] * np.exp(-apart / MODEL[5])
    return shared * (OWNERS[:, None] == OWNERS) + MODEL[3] * np.eye(70)


def others(column, row, past):
    rows = np.flatnonzero((OWNERS[row] == OWNERS) & ~np.isnan(column))
    return rows[rows < row] if past else rows[rows != row]


@directions
def test_the_smoother_is_the_gaussian_conditional(series, past):
    column, time, steps = series
    whole, found = covariance(time), np.array(smoother.smooth(column, steps, MODEL, past))
    for row in range(70):
        rows = others(column, row, past)
        weights = np.linalg.solve(whole[np.ix_(rows, rows)], whole[rows, row])
        assert_allclose(
            found[:, row],
            [weights @ column[rows], np.sqrt(whole[row, row] - weights @ whole[rows, row])],
            atol=1e-9,
        )


def test_likelihood_whitening_and_simulation_match_the_covariance(series):
    column, time, steps = series
    column, whole = np.nan_to_num(column), covariance(time)
    white = np.linalg.solve(np.linalg.cholesky(whole), column)
    assert_allclose(smoother.whiten(column[:, None].copy(), steps, MODEL)[:, 0], white)
    assert smoother.deviance(column, steps, MODEL) == pytest.approx(
        np.linalg.slogdet(whole)[1] + white @ white
    )
    effects = np.array(
        [smoother.simulate(each.reshape(4, 70), steps, MODEL) for each in np.eye(280)]
    )
    assert_allclose(effects.T @ effects, whole, atol=1e-12)


def test_the_fit_is_as_likely_as_the_truth():
    steps = np.tile([np.inf, *[1.0] * 39], 100)
    column = smoother.simulate(np.random.default_rng(0).normal(size=(4, 4000)), steps, MODEL)
    assert (
        smoother.deviance(column, steps, smoother.fit(column, steps, 1.0))
        < smoother.deviance(column, steps, MODEL) + 20
    )


@directions
def test_context_features_match_a_naive_version(series, past):
    column, time, _ = series
    random, everything = np.random.default_rng(1), np.arange(70)
    related, slots = (
        np.where(random.random((2, 70)) < 0.3, np.nan, random.normal(size=(2, 70))).astype("f4"),
        everything % 3,
    )
    own = context.series_features(column, time, STARTS, everything, past)[0]
    alike = context.similar_rows(column, related, np.array([2.0, 1.0]), STARTS, everything, past)[0]
    habits = context.slot_effects(column, slots, STARTS, past)
    for row in everything:
        rows, expected = others(column, row, past), dict.fromkeys(context.SERIES_FEATURES, np.nan)
        before, after, expected["count"] = rows[rows < row][::-1], rows[rows > row], len(rows)
        for side, name, age in ((before, "before", "since"), (after, "after", "until")):
            expected |= dict(zip((name, f"second_{name}"), column[side], strict=False))
            expected |= dict(zip([age], abs(time[side] - time[row]), strict=False))
        if len(rows):
            near = np.sort(column[[*before[: context.WINDOW], *after[: context.WINDOW]]])
            expected |= {
                "line": np.interp(time[row], time[rows], column[rows]),
                "mean": column[rows].mean(),
                "spread": column[rows].std(),
            }
            expected |= {
                "median": np.median(near),
                "low": near[len(near) // 4],
                "high": near[::-1][len(near) // 4],
            }
            expected["ties"] = np.mean(near == near[len(near) // 2])
        assert_allclose(own[:, row], list(expected.values()), atol=1e-5)
        given = ~np.isnan(related[:, row])
        distances = 1 + np.array([2, 1])[given] @ np.nan_to_num(
            (related[given][:, rows] - related[given, row, None]) ** 2, nan=1
        )
        assert_allclose(
            alike[row],
            np.average(column[rows], weights=distances**-2.0)
            if len(rows) and given.any()
            else np.nan,
            atol=1e-5,
        )
        same = column[rows[slots[rows] == slots[row]]]
        assert habits[row] == pytest.approx(
            (same - column[rows].mean()).sum() / (len(same) + context.PRIOR_COUNT)
            if len(same)
            else 0,
            abs=1e-9,
        )


def test_each_row_takes_the_slopes_of_its_pattern():
    inputs = np.array([[1, np.nan, 1, np.nan], [2, 2, np.nan, np.nan], [1, 1, 1, 1]], "f4")
    assert context.regress(inputs, np.arange(12, dtype="f4").reshape(4, 3)).tolist() == [
        9 + 20 + 11,
        14 + 8,
        3 + 5,
        2,
    ]
