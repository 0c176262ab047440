"""The default method, `auto`. test_contract.py has what all methods share."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pgmiss
from pgmiss.core.panel import Variable
from pgmiss.evaluation.hiding import hide
from pgmiss.evaluation.holdout import Holdout
from pgmiss.imputation import training as imputer_training
from pgmiss.imputation.methods.auto import Auto, trees
from pgmiss.imputation.methods.auto.context import ChannelContext, Context
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.methods.regressions import solve_subsets
from pgmiss.imputation.model import Model
from pgmiss.kernels import row_rng
from tests.support.cohort import cohort, holes


@pytest.mark.parametrize("rows", [300, 26_000])
def test_trees_as_arrays_give_what_lightgbm_does(rows):
    random = np.random.default_rng(0)
    features = random.normal(size=(5, rows)).round(1).astype("f4")
    features[:3][random.random((3, rows)) < 0.2] = np.nan
    target = np.nan_to_num(features[0], nan=2) * features[3] + np.isnan(features[1]) + features[4]
    booster = trees.grow(features, target, np.arange(rows) % 5 == 0, False, 0)
    features[3:, ::7] = np.nan
    assert_allclose(
        trees.predict(trees.as_arrays(booster), features), booster.predict(features.T), atol=1e-5
    )


def test_row_random_numbers_are_uniform_and_their_streams_are_independent():
    keys = cohort().row_keys
    numbers = np.vstack([row_rng.uniform(keys, (0, 1), 2), row_rng.uniform(keys, (1, 0))])
    assert_allclose(np.sort(numbers), np.tile(np.linspace(0, 1, len(keys)), (3, 1)), atol=0.03)
    assert_allclose(np.corrcoef(numbers), np.eye(3), atol=0.05)
    assert_array_equal(row_rng.uniform(keys[5:9], (1, 0))[0], numbers[2, 5:9])


def test_no_feature_reads_its_own_cell():
    panel = cohort(60)
    state, rows = (
        Model.fit(panel, "auto", FillPolicy(), {}).method.state,
        np.arange(3, len(panel), 8),
    )
    described = []
    for values in (panel.values[2, rows], 20, np.nan):
        changed = panel.values.copy()
        changed[2, rows] = values
        around = Context(panel.with_values(changed), state, FillPolicy())
        described.append(ChannelContext(around, 2).describe(rows).features)
    assert_allclose(described[1], described[0], atol=1e-4)
    assert_allclose(described[2], described[0], atol=1e-4)


def test_auto_is_the_default_beats_the_others_and_has_no_bias():
    truth = cohort()
    hidden, numbers = holes(truth), np.array(truth.level_counts) == 0
    holed, errors = truth.without(hidden), {}
    for method in ("auto", "med_impute", "linear"):
        errors[method] = (
            Model.fit(holed, method, FillPolicy(), {}).fill(holed).values - truth.values
        ) / truth.values.std(axis=1)[:, None]
    sizes = {
        method: np.sqrt(np.mean(each[hidden & numbers[:, None]] ** 2))
        for method, each in errors.items()
    }
    assert sizes["auto"] < 0.98 * min(sizes["med_impute"], sizes["linear"])
    for error, cells in zip(errors["auto"][numbers], hidden[numbers], strict=True):
        assert abs(error[cells].mean()) < 3.5 * error[cells].std() / np.sqrt(cells.sum()) + 0.002
    assert pgmiss.Imputer("id", "day").method == "auto"


def test_auto_learns_a_nonlinear_relationship():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"id": np.arange(3000) // 5, "day": np.arange(3000) % 5, "x": random.uniform(-2, 2, 3000)}
    )
    truth, hidden = frame["x"] ** 2, random.random(3000) < 0.2
    filled = pgmiss.impute(frame.assign(y=truth.mask(hidden)), subject="id", time="day")
    assert (filled["y"] - truth)[hidden].abs().mean() < 0.1 * truth.std()


@pytest.mark.parametrize("direction", ["both", "past"])
def test_an_extreme_patient_keeps_their_level_and_a_typo_does_not_spread(visits, direction):
    imputer = pgmiss.Imputer("id", "day", direction=direction).fit(visits)
    later = visits[:8].assign(
        id=[998] * 4 + [999] * 4,
        day=[0, 300, 600, 900] * 2,
        glucose=[600, 620, None, 610, 95, 9500, None, 98],
    )
    extreme, slip = imputer.transform(later)["glucose"].iloc[[2, 6]]
    assert 540 < extreme <= 620
    assert slip < 150


def test_a_typo_in_training_moves_no_other_subjects_fill():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "id": np.arange(3000) // 5,
            "day": np.arange(3000) % 5,
            "ph": random.normal(7.4, 0.05, 3000),
        }
    )
    frame.loc[::7, "ph"], frame.loc[1, "ph"] = np.nan, 735
    assert pgmiss.impute(frame, subject="id", time="day")["ph"][7::7].mean() == pytest.approx(
        7.4, abs=0.005
    )


def test_what_goes_missing_together_is_hidden_together():
    panel = cohort()
    panel = panel.without(
        np.outer(np.isin(np.arange(13), (6, 7)), np.random.default_rng(0).random(len(panel)) < 0.5)
    )
    hidden = hide(panel, 0.1, np.random.default_rng(0))
    assert hidden[7, hidden[6]].mean() > 0.7
    assert hidden.sum() / (~panel.gaps).sum() == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize("optional", [0, 3, 5])
def test_each_subset_is_solved_as_if_alone(optional):
    random = np.random.default_rng(0)
    matrix, right = np.cov(random.normal(size=(5, 30))), random.normal(size=5)
    solutions = solve_subsets(matrix, right, optional)
    assert len(solutions) == 2**optional
    for pattern, found in enumerate(solutions):
        kept = [at for at in range(5) if at >= optional or pattern >> at & 1]
        wanted = np.zeros(5)
        wanted[kept] = np.linalg.solve(matrix[np.ix_(kept, kept)], right[kept])
        assert found == pytest.approx(wanted)


def test_with_ample_rows_one_model_is_scored_on_cells_that_it_never_saw(monkeypatch):
    panel, taught, fit = cohort(), [], Auto.fit
    monkeypatch.setattr(Auto, "fit", lambda self, rows: taught.append(rows) or fit(self, rows))
    monkeypatch.setattr("pgmiss.evaluation.holdout._SCORED_ROWS", 3000)

    def error(trained):
        return next(s.value for s in trained.scores if s.method == "auto" and s.metric == "rmse")

    twice = imputer_training.train(panel, "auto", FillPolicy(), {})
    assert len(taught) == 2
    monkeypatch.setattr(Auto, "single_fit_rows", len(panel))
    once = imputer_training.train(panel, "auto", FillPolicy(), {})
    [seen] = taught[2:]
    holdout = Holdout.of(panel, 0, False)
    rows, hidden = holdout.rows, holdout.hidden
    varying = np.array([not each.constant for each in seen.variables])
    assert len(seen) == len(panel)
    assert np.array_equal(seen.gaps[:, rows][varying], hidden[varying])
    assert error(once) == pytest.approx(error(twice), rel=0.05)
    assert once.model.learned.keys() == twice.model.learned.keys()
    incumbent = imputer_training.train(panel, "mean", FillPolicy(), {}).model
    assert imputer_training.train(panel, "auto", FillPolicy(), {}, incumbent).verdict.publish


def test_hidden_cells_leave_a_rare_variable_a_value(monkeypatch):
    monkeypatch.setattr(Auto, "single_fit_rows", 0)
    panel = cohort(60).only(np.arange(13) < 3)
    rare = np.full(len(panel), np.nan)
    rare[[-20, -1]] = 3.5, 4.5
    panel = panel.with_variable(Variable("rare"), rare)
    incumbent = imputer_training.train(panel.take(np.arange(80)), "mean", FillPolicy(), {}).model
    for seed in range(6):
        model = imputer_training.train(panel, "auto", FillPolicy(seed=seed), {}, incumbent).model
        assert np.isfinite(model.fill(panel).values).all()
