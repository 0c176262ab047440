"""A censored cell gets a value within its bounds, and estimates keep their uncensored values."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import signal

from pgmiss.core import storage
from pgmiss.core.panel import Variable
from pgmiss.meaning import censored
from tests.support.censoring import censor, grid, trial

SHAPES = {"skewed": np.exp, "normal": lambda scores: 5 + scores, "signed": lambda scores: scores}


def tail_of(panel, past=False, trained_on=None):
    state = censored.fit(panel if trained_on is None else trained_on, past, 0)
    stored = storage.section(storage.load(storage.save({}, {"tobits": state}))[1], "tobits.")
    return censored.tails(stored, panel, past)[0]


def values_of(tail):
    return np.array([tail.mean, *map(tail.quantile, (0, 0.05, 0.5, 0.95, 1))])


def assert_inside(tail, panel):
    low, high = panel.limits["y"][:, tail.rows]
    assert_array_equal(tail.rows, np.flatnonzero(~np.isnan(panel.limits["y"][0])))
    assert ((low < values_of(tail)) & (values_of(tail) < high)).all()


def coverage(tail, truth):
    values = truth.values[0, tail.rows]
    return ((tail.quantile(0.05) <= values) & (values <= tail.quantile(0.95))).mean()


def effect(column):
    last = column.reshape(-1, 5)[:, -1]
    return last[1::2].mean() - last[::2].mean()


@pytest.mark.parametrize(
    ("shape", "shares"),
    [
        ("skewed", (0.4, 1)),
        ("skewed", (0.8, 1)),
        ("skewed", (0.2, 0.9)),
        ("normal", (0.4, 1)),
        ("signed", (0, 0.6)),
    ],
)
def test_the_mean_and_the_treatment_effect_are_those_of_the_uncensored_data(shape, shares):
    truth = trial(SHAPES[shape])
    column = truth.values[0]
    tail = tail_of(panel := censor(truth, *np.quantile(column, shares)))
    filled = column.copy()
    filled[tail.rows] = tail.mean
    assert_inside(tail, panel)
    assert filled.mean() == pytest.approx(column.mean(), abs=0.1 * column.std())
    assert effect(filled) == pytest.approx(effect(column), rel=0.1)
    assert 0.85 < coverage(tail, truth) < 0.95


def test_each_row_has_its_own_limit():
    truth = trial()
    tail = tail_of(panel := censor(truth, np.resize([0.3, 0.6, 1.5], len(truth))))
    assert_inside(tail, panel)
    assert tail.quantile(0).min() > 0
    assert 0.87 < coverage(tail, truth) < 0.93


@pytest.mark.parametrize("past", [False, True])
def test_a_sensors_long_excursion_goes_further_than_a_short_one(past):
    noise = np.random.default_rng(0).normal(size=(6, 1500))
    truth = grid(y=np.exp(4.9 + 0.05 * signal.lfilter([1], [1, -1.6, 0.62], noise)))
    tail = tail_of(panel := censor(truth, 70, 250, words=True), past)
    true, measured = truth.values[0, tail.rows], panel.observed(0)
    high = true > 250
    assert (values_of(tail)[:, high] > measured.max()).all()
    assert (values_of(tail)[:, ~high] < measured.min()).all()
    assert np.corrcoef(tail.mean[high], true[high])[0, 1] > (0.3 if past else 0.6)
    assert 0.8 < coverage(tail, truth) < 0.97


@pytest.mark.parametrize("past", [False, True])
def test_a_result_depends_only_on_the_rows_that_it_may_read(past):
    panel = censor(censor(trial(subjects=200), 0.5, 3, words=True), -1, name="x")
    panel = panel.without(np.random.default_rng(1).random(panel.values.shape) < 0.2 * ~panel.gaps)
    state = censored.fit(panel, past, 0)
    rows = np.flatnonzero((panel.subject_of_row % 3 == 1) & (panel.time < (3 if past else 5)))
    wholes, parts = (censored.tails(state, each, past) for each in (panel, panel.take(rows)))
    for whole, part in zip(wholes, parts, strict=True):
        assert_array_equal(values_of(part), values_of(whole)[:, np.isin(whole.rows, rows)])


def test_a_hindsight_variable_is_no_input():
    truth = trial(subjects=200)
    leaks = truth.values[0], np.zeros(len(truth))
    panels = (truth.with_variable(Variable("end", hindsight=True), each) for each in leaks)
    assert_array_equal(*(tail_of(censor(each, 0.6)).mean for each in panels))


def test_whole_numbers_stay_whole_and_within_the_variables_bounds():
    y, limit = Variable("y", "integer", upper=40), 5
    truth = trial(lambda scores: np.rint(8 * np.exp(scores)).clip(1, 40), y)
    tail = tail_of(censor(truth, limit, 30))
    assert set(values_of(tail)[1:].ravel()) <= {*range(1, limit), *range(31, 41)}
    low = tail.mean < limit
    assert tail.mean[low].mean() == pytest.approx(truth.values[0, tail.rows][low].mean(), abs=0.2)


def test_a_value_below_1_is_not_rounded_to_0():
    truth = trial(lambda scores: np.floor(3 * np.exp(scores)), Variable("y", "integer"))
    assert (values_of(tail_of(censor(truth, 1))) > 0).all()


def test_a_censored_constant_has_one_value_for_each_subject():
    random = np.random.default_rng(0)
    level = random.normal(size=(200, 1))
    tail = tail_of(
        censor(grid(y=np.exp(level) * np.ones(4), x=level + random.normal(size=(200, 4))), 0.6)
    )
    assert (np.ptp(tail.mean.reshape(-1, 4), axis=1) == 0).all()
    assert tail.mean.std() > 0.01


@pytest.mark.parametrize(
    "values",
    [
        [0.1, 0.7, 2, 0.2, 1.1],
        [0.1, 0.2, 0.1, 0.3, 0.9],
        [0.1, 0.2, 0.1, 0.2, 0.3],
        [0.1, 0.6, 0.6, 0.6, 0.6],
        [0.1],
    ],
)
@pytest.mark.parametrize("subjects", [1, -1])
def test_a_handful_of_values_gives_plausible_fills(values, subjects):
    tail = tail_of(panel := censor(grid(y=np.reshape(values, (subjects, -subjects))), 0.6))
    assert_inside(tail, panel)
    assert ((tail.mean > 0.1) & (tail.mean < 0.55)).all()


def test_low_is_left_out_where_nothing_was_ever_measured():
    panel = censor(grid(y=np.ones((3, 2))), 5, words=True)
    assert censored.tails(censored.fit(panel, False, 0), panel, False) == []


def test_a_first_censored_cell_after_training_takes_the_variables_distribution():
    truth = trial()
    tail = tail_of(panel := censor(truth, 0.4), trained_on=truth)
    assert_inside(tail, panel)
    assert tail.mean.mean() == pytest.approx(truth.values[0, tail.rows].mean(), rel=0.05)


@pytest.mark.parametrize("limits", [(1e-9, np.inf), (-np.inf, 1e9), (-3, np.inf), (0, np.inf)])
@pytest.mark.parametrize("trained", [False, True])
def test_a_limit_far_from_all_that_was_learned_still_holds(limits, trained):
    truth = trial(subjects=50)
    state = censored.fit(censor(truth, 0.5), False, 0) if trained else {}
    truth.values[0, [3, 4]] = -1e12, 1e12
    panel = censor(truth, *limits)
    assert_inside(censored.tails(state, panel, False)[0], panel)


def test_a_question_that_does_not_apply_is_not_censored():
    panel = censor(trial(subjects=50), 0.5)
    assert censored.tails({}, replace(panel, skipped=panel.gaps), False) == []
