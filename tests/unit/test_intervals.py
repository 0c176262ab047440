"""Intervals and probabilities are calibrated."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pgmiss.core.panel import Variable
from pgmiss.imputation import training as imputer_training
from pgmiss.imputation.methods import METHODS
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.model import Model
from tests.support.censoring import grid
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


def repeating(subjects=600, visits=8):
    """Variables that repeat exactly, in some subjects or most of the time. `y` counts drinks."""
    random, shape = np.random.default_rng(0), (subjects, visits)
    rates = random.gamma(4, 1.5, (subjects, 1)) * (random.random((subjects, 1)) < 0.3)
    height = random.normal(170, 9, (subjects, 1)).round(1) * np.ones(shape)
    height[3, 2] /= 10
    return grid(
        Variable("y", "integer"),
        y=random.poisson(rates, shape),
        height=height,
        dose=50 + 10 * np.cumsum(random.random(shape) < 0.05, axis=1),
        score=np.minimum(random.normal(102, 8, (subjects, 1)) + random.normal(0, 3, shape), 100),
        falls=random.poisson(0.1, shape),
    )


@pytest.mark.parametrize("policy", [{}, {"direction": "past"}, {"estimate": "median"}])
def test_intervals_hold_both_for_subjects_who_repeat_a_value_and_for_the_others(policy):
    truth = repeating()
    hidden = holes(truth) & (truth.values[1] > 100)
    model = imputer_training.train(
        truth.without(hidden), "med_impute", FillPolicy(**policy), {}
    ).model
    lower, upper = model.fill(truth.without(hidden)).bounds
    inside, widths = (lower <= truth.values) & (truth.values <= upper), upper - lower
    assert all(own[cells].mean() >= 0.87 for own, cells in zip(inside, hidden, strict=True))
    for at, value in (0, 0), (3, 100):
        always = truth.per_subject(np.logical_and, truth.values[at] == value)
        assert inside[at, hidden[at] & always].mean() > 0.97
        assert 0.87 <= inside[at, hidden[at] & ~always].mean() < 0.97
    never = truth.per_subject(np.logical_and, truth.values[0] == 0)
    assert np.nanmedian(widths[0, never]) < 0.2 < 4 < np.nanmedian(widths[0, ~never]) < 13
    assert np.nanmedian(widths[1]) < 0.5


def test_a_model_that_knows_nothing_of_repeats_still_gives_intervals():
    truth = cohort(100)
    panel = truth.without(holes(truth))
    model = imputer_training.train(panel, "linear", FillPolicy(), {}).model
    for key in "modes", "chances", "mixed", "repeat_quantiles":
        del model.learned[f"intervals.{key}"]
    lower, upper = model.fill(panel).bounds
    assert (
        0.85 < ((lower <= truth.values) & (truth.values <= upper))[~np.isnan(lower)].mean() < 0.95
    )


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
