"""Collaborative filtering, regression and K-NN, each against a naive version."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.impute import KNNImputer

import pgmiss
from pgmiss.kernels.donors import donor_means
from tests.support.data import related


def filled_row(frame, method, **row):
    imputer = pgmiss.Imputer("id", "day", method=method).fit(frame)
    return imputer.transform(pd.DataFrame([{"id": -1, "day": 0, "y": np.nan, **row}]))["y"][0]


@pytest.mark.parametrize("seed", range(3))
def test_the_knn_kernel_is_scikit_learns(seed):
    random = np.random.default_rng(seed)
    values = np.where(random.random((5, 200)) < 0.3, np.nan, random.normal(size=(5, 200)))
    values = values.compress(~np.isnan(values).all(axis=0), axis=1)
    ours = donor_means(values, values, np.full(values.shape[1], values.shape[1]), 4)
    assert_allclose(ours.T, KNNImputer(n_neighbors=4).fit_transform(values.T))


def test_knn_with_direction_past_takes_no_later_donor():
    frame = pd.DataFrame({"id": [1, 2, 3], "day": [0, 1, 2], "x": [0.5, 7, 7], "y": [1.5, None, 9]})
    for direction, expected in (("both", 9), ("past", 1.5)):
        filled = pgmiss.impute(
            frame, subject="id", time="day", method="knn", k=1, direction=direction
        )
        assert filled["y"][1] == pytest.approx(expected)


@pytest.mark.parametrize("given", [{"a": 1.0, "b": -0.5}, {"a": 1.0}])
def test_regression_is_least_squares_on_what_the_row_has(given):
    frame = related()
    slopes = np.linalg.lstsq(frame[list(given)].assign(one=1), frame["y"])[0]
    ours = filled_row(frame, "regression", **{"b": np.nan, **given})
    assert ours == pytest.approx(slopes @ [*given.values(), 1], abs=0.02)


def test_collaborative_filtering_weighs_by_correlation():
    frame, row = related(), pd.Series({"a": 1.0, "b": -0.5})
    scores = ((row - frame.mean()) / frame.std()).dropna()
    similarity = frame[["a", "b"]].corrwith(frame["y"])
    expected = frame["y"].mean() + frame["y"].std() * (scores @ similarity) / similarity.abs().sum()
    assert filled_row(frame, "collaborative", **row) == pytest.approx(expected, abs=1e-3)
