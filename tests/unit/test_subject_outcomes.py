"""One outcome for each subject: its risk is calibrated at each visit, and no fill depends on it."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pgmiss
from pgmiss.core.panel import Variable
from pgmiss.imputation import methods as imputers
from pgmiss.imputation import training as imputer_training
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.jobs import assessment
from pgmiss.prediction.model import OutcomeModel
from pgmiss.prediction.target import Target
from pgmiss.prediction.training import train
from pgmiss.prediction.training_set import prepare
from tests.support.survival import DIED, by_visit, cohort

UNTIL = Target("y", until=8)


def score(trained, metric):
    [found] = (s for s in trained.scores if (s.method, s.metric) == (trained.model.name, metric))
    return found.value


@pytest.mark.parametrize(
    ("name", "signal"), [("auto", 0), ("last", 0), ("logistic", 2), ("boosted", 2), ("lstm", 2)]
)
def test_a_risk_is_calibrated_at_each_visit_and_its_score_holds_on_new_subjects(name, signal):
    options = {"epochs": 10} if name in ("auto", "lstm") else {}
    trained = train(prepare(cohort(600, signal), UNTIL, name, options))
    new = cohort(3000, signal, seed=1)
    risk, died = trained.model.predict(new).expected[:, 1], new.values[1]
    assert_allclose(by_visit(new, risk), by_visit(new, died), atol=0.05)
    at = new.time == trained.model.summary()["scored_at"]
    in_use = np.mean(np.sign(risk[at & (died == 1), None] - risk[at & (died == 0)]) + 1) / 2
    assert score(trained, "auroc") == pytest.approx(in_use, abs=0.07)
    assert in_use > 0.75 if signal else in_use < 0.54


def test_levels_and_numbers_are_right_at_each_visit():
    levels = Variable("y", "categorical", ("2", "3", "4"))
    model = train(prepare(cohort(600, 1, levels), UNTIL, "logistic", {})).model
    new = cohort(3000, 1, levels, seed=1)
    for level, chances in enumerate(model.predict(new).expected.T):
        assert_allclose(by_visit(new, chances), by_visit(new, new.values[1] == level), atol=0.05)
    model = train(prepare(cohort(600, 1, Variable("y")), UNTIL, "boosted", {})).model
    new = cohort(3000, 1, Variable("y"), seed=1)
    made, truth = OutcomeModel.from_bytes(model.to_bytes()).predict(new), new.values[1]
    assert_allclose(by_visit(new, made.columns["value"]), by_visit(new, truth), atol=0.25)
    assert_allclose(
        by_visit(new, (made.columns["lower"] < truth) & (truth < made.columns["upper"])),
        0.9,
        atol=0.04,
    )


def test_a_risk_is_the_same_whether_or_not_more_rows_come():
    model = train(prepare(panel := cohort(100, 2), UNTIL, "logistic", {})).model
    early = np.flatnonzero(panel.time < 3)
    assert_array_equal(
        model.predict(panel.take(early)).expected, model.predict(panel).expected[early]
    )


def test_where_a_record_ends_is_neither_missingness_nor_a_leak():
    panel = cohort(600).with_variable(Variable("visit"), cohort(600).time)
    panel.values[0, np.random.default_rng(0).random(len(panel)) < 0.5] = np.nan
    panel.values[0, panel.time == 7] = np.nan
    assert not assessment.missingness_signal(panel, UNTIL, 0).predicts
    assert score(train(prepare(panel, UNTIL, "logistic", {})), "auroc") < 0.58


def test_a_column_that_tells_the_outcome_at_the_last_row_is_a_leak():
    panel = cohort(300)
    panel.values[1] = panel.subject_of_row % 3 == 0
    went_to = np.where(np.roll(panel.time == 0, -1), panel.values[1], np.nan)
    with pytest.raises(pgmiss.InputError, match="'went_to' all but gives away"):
        prepare(panel.with_variable(Variable("went_to"), went_to), UNTIL, "logistic", {})


@pytest.mark.parametrize("recruiting", [6, 60])
def test_a_forward_test_does_not_learn_from_the_early_deaths_alone(recruiting):
    panel = cohort(1500)
    panel = replace(panel, time=panel.time + panel.subject_of_row / 1500 * recruiting)
    scores = train(prepare(panel, replace(UNTIL, dated=True), "last", {})).scores
    brier = {s.validation: s.value for s in scores if s.metric == "brier"}
    assert ("forward in time" in brier) == (recruiting == 60)
    assert max(brier.values()) < 0.24


def test_a_predictor_that_is_only_right_at_last_rows_does_not_keep_its_place():
    incumbent = train(prepare(cohort(300), UNTIL, "last", {})).model
    # Sure of death up to the sixth visit, and of survival after it.
    incumbent.learned |= {"stages": np.array([[5.0, 6], [0, 0]]), "shift": np.array([[5.0], [-10]])}
    assert train(prepare(cohort(300, seed=1), UNTIL, "last", {}), incumbent).verdict.publish


@pytest.mark.parametrize("method", imputers.METHODS)
@pytest.mark.parametrize("outcome", [DIED, Variable("y")], ids=["levels", "number"])
def test_no_past_fill_or_interval_depends_on_the_subjects_outcome(method, outcome):
    panel = cohort(40, 3, replace(outcome, constant=True, hindsight=True))
    panel = panel.with_variable(Variable("z"), np.random.default_rng(1).normal(size=len(panel)))
    panel = panel.without(np.random.default_rng(2).random(panel.values.shape) < 0.3)
    other = panel.with_values(panel.values * [[1], [0], [1]])
    options = {"multimodal_gru": {"max_steps": 3}}.get(method, {})
    one, two = (
        imputer_training.train(each, method, FillPolicy("past"), options).model.fill(each)
        for each in (panel, other)
    )
    assert_array_equal(one.values[::2], two.values[::2])
    assert_array_equal(one.bounds, two.bounds)
