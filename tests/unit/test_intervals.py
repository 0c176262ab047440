"""Intervals and probabilities are calibrated."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pgmiss.imputation import training as imputer_training
from pgmiss.imputation.methods import METHODS
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.model import Model
from tests.support.cohort import cohort, holes
from tests.support.data import brief


@pytest.mark.parametrize("method", METHODS)
def test_every_methods_intervals_have_90_percent_coverage(method):
    truth = cohort(300)
    hidden = holes(truth)
    model = imputer_training.train(
        truth.without(hidden), method, FillPolicy(), brief(method, 40)
    ).model
    fills = Model.from_bytes(model.to_bytes()).fill(truth.without(hidden))
    lower, upper = fills.bounds
    assert_array_equal(~np.isnan(lower), hidden & (np.array(truth.level_counts) == 0)[:, None])
    cells = ~np.isnan(lower)
    assert 0.87 < ((lower <= truth.values) & (truth.values <= upper))[cells].mean() < 0.93
    assert ((lower <= fills.values) & (fills.values <= upper))[cells].all()


def test_a_filled_categorys_probability_is_calibrated():
    truth = cohort(1500)
    hidden = holes(truth)
    fills = imputer_training.train(truth.without(hidden), "auto", FillPolicy(), {}).model.fill(
        truth.without(hidden)
    )
    cells = ~np.isnan(fills.probability)
    said, right = fills.probability[cells], (fills.values == truth.values)[cells]
    assert said.min() < 0.7
    for band in np.array_split(np.argsort(said), 5):
        assert abs(said[band].mean() - right[band].mean()) < 0.04
