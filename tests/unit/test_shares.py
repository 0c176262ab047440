"""With `estimate` mean, filling keeps each level's share in any large group of rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.special import expit

import pgmiss
from pgmiss.imputation import training as imputer_training
from pgmiss.imputation.methods import METHODS
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.model import Model
from tests.support.trial import CODED, at_random, study, with_gaps, worst_error


def imputer(method="med_impute", **options):
    return pgmiss.Imputer("id", "day", ordinal=["grade"], method=method, **options)


@pytest.mark.parametrize("method", [name for name, kind in METHODS.items() if not kind.rule_based])
def test_shares_hold_in_groups_where_the_frail_are_missing(method):
    truth = study()
    options = {"max_steps": 30} if method == "multimodal_gru" else {}
    filled = imputer(method, options=options).fit_transform(at_random(truth))
    treated = truth["arm"] == "treated"
    assert worst_error(truth, filled) < 0.02
    for group in (treated, ~treated, truth["risk"] > 0, treated & (truth["day"] > 2)):
        assert worst_error(truth, filled, group) < 0.05
    assert not filled["pregnant"][truth["sex"] == "m"].any()


@pytest.mark.parametrize("method", ["auto", "med_impute"])
def test_shares_hold_at_late_visits_where_the_ill_drop_out(method):
    random, shape = np.random.default_rng(0), (4000, 7)
    ill = random.random(shape) < expit(random.normal(0, 2, (shape[0], 1)) - 0.5)
    leaves = random.random(shape) < np.where(ill, 0.35, 0.08)
    gone = np.cumsum(leaves, axis=1) > leaves
    ids, day = np.divmod(np.arange(ill.size), shape[1])
    rows = pd.DataFrame({"id": ids, "day": day, "ill": np.where(gone, np.nan, ill).ravel()})
    filled = pgmiss.impute(rows, subject="id", time="day", method=method)
    assert filled["ill"][day >= 4].mean() == pytest.approx(ill[:, 4:].mean(), abs=0.02)


@pytest.mark.parametrize("method", ["mean", "subject_mean", "last"])
def test_a_baseline_keeps_the_shares_where_values_are_missing_completely_at_random(method):
    truth = study()
    assert worst_error(truth, imputer(method).fit_transform(with_gaps(truth, 0.4))) < 0.02


@pytest.mark.parametrize("method", ["auto", "regression"])
def test_shares_hold_after_the_frail_drop_out(method):
    truth = study(1200)
    leaves = np.random.default_rng(1).random(len(truth)) < expit(-2.2 + truth["risk"])
    gone = leaves.groupby(truth["id"]).cumsum() - leaves > 0
    holed = with_gaps(truth, 1.0 * gone, [*CODED, "risk"])
    assert worst_error(truth, holed) > 0.05
    assert worst_error(truth, imputer(method).fit_transform(holed)) < 0.02


def test_a_rare_level_and_levels_beyond_the_commonest_keep_their_shares():
    random, truth = np.random.default_rng(0), study(2000)[["id", "day", "risk"]]
    truth["rare"] = 1.0 * (random.random(len(truth)) < 0.01)
    truth["town"] = random.integers(0, 45, len(truth)).astype(str)
    holed = with_gaps(truth, 0.4, ["rare", "town"])
    filled = pgmiss.impute(holed, subject="id", time="day", method="regression")
    assert filled["rare"][holed["rare"].isna()].mean() == pytest.approx(holed["rare"].mean(), 0.1)
    assert_allclose(filled["town"].value_counts(normalize=True), np.full(45, 1 / 45), rtol=0.3)


def test_a_subjects_constant_is_assigned_once_and_keeps_its_share():
    truth = study(1500, 3)
    truth["sex"] = np.where(truth["id"] % 5 == 0, "m", "f")
    filled = imputer().fit_transform(truth.assign(sex=truth["sex"].mask(truth["id"] % 3 == 0)))
    assert (filled.groupby("id")["sex"].nunique() == 1).all()
    assert (filled["sex"][truth["id"] % 3 == 0] == "m").mean() == pytest.approx(0.2, abs=0.05)


def test_only_a_numeric_column_is_filled_with_a_probability():
    holed = at_random(study(100))
    fell, gaps = holed["fell"], holed["fell"].isna()
    kinds = {"Int64": fell.astype("Int64"), "category": fell.astype("category")}
    kinds |= {"text": fell.map({0: "0", 1: "1"}), "object": kinds["Int64"].astype(object)}
    for kind, column in kinds.items():
        filled = imputer().fit_transform(holed.assign(fell=column))["fell"][gaps]
        assert (filled.nunique() > 2) == (kind in ("Int64", "object"))
    empty = holed[:6].assign(fell=None)
    assert imputer().fit(holed).transform(empty)["fell"].between(0, 1, "neither").any()


def test_a_subject_keeps_a_level_that_training_never_saw():
    holed = at_random(study(100))
    later = holed[:6].assign(drug=["new", None] * 3)
    assert (imputer().fit(holed).transform(later)["drug"] == "new").all()


def test_the_median_and_the_scores_take_the_likeliest_level():
    holed = with_gaps(study(200), 0.4)
    gaps = holed["fell"].isna()
    assert (imputer("mean", estimate="median").fit_transform(holed)["fell"][gaps] == 0).all()
    panel = imputer("mean").fit(holed).layout_.read(holed)[0]
    by_mean, by_median = (
        [each for each in trained.scores if each.metric == "error_rate"]
        for estimate in ("mean", "median")
        for trained in [
            imputer_training.train(panel, "regression", FillPolicy(estimate=estimate), {})
        ]
    )
    assert by_mean == by_median


def test_a_retrain_with_more_rows_and_another_seed_moves_few_levels():
    holed = at_random(study())
    first = imputer().fit(holed[:-300]).transform(holed)
    second = imputer(seed=1).fit_transform(holed.iloc[:, ::-1])
    for name in ("pregnant", "pain"):
        assert (first[name] != second[name])[holed[name].isna()].mean() < 0.1


@pytest.mark.parametrize("direction", ["both", "past"])
def test_levels_do_not_depend_on_the_batch_or_on_later_rows(direction):
    holed = at_random(study(100))
    fitted = imputer("auto", direction=direction).fit(holed)
    some = (holed["id"] % 7 == 0) & ((holed["day"] < 3) | (direction == "both"))
    assert_frame_equal(fitted.transform(holed[some]), fitted.transform(holed)[some])


def test_a_probability_is_the_assigned_levels_and_an_interval_holds_its_fill():
    truth = study()
    layout = imputer("mean").fit(truth).layout_
    panel, known = layout.read(at_random(truth))[0], layout.read(truth)[0]
    model = imputer_training.train(panel, "med_impute", FillPolicy(), {}).model
    fills = Model.from_bytes(model.to_bytes()).fill(panel)
    assert_array_equal(fills.values, model.fill(panel).values)
    for cells in (fills.probability < 0.3, fills.probability > 0.7):
        right = (fills.values == known.values)[cells].mean()
        assert fills.probability[cells].mean() == pytest.approx(right, abs=0.02)
    grade, (lower, upper) = fills.values[-1, panel.gaps[-1]], fills.bounds[:, -1, panel.gaps[-1]]
    assert ((lower <= grade) & (grade <= upper)).all()


def test_the_report_counts_a_probability_towards_both_levels():
    from pgmiss.report.charts import _level_shares

    cells = pd.DataFrame({"value": [1, 0.25], "value_text": ["1", None]})
    assert _level_shares(cells).to_dict() == {"0": 0.375, "1": 0.625}
