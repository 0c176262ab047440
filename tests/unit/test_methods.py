"""What is particular to each method."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pgmiss
from pgmiss.evaluation.hiding import hide
from pgmiss.imputation import training as imputer_training
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.model import Model
from tests.support import naive
from tests.support.data import panel_of
from tests.support.environment import shared

nan = np.nan


def impute(frame, **options):
    return pgmiss.impute(frame, subject="id", time="day", **{"method": "med_impute"} | options)


@pytest.mark.parametrize(
    ("method", "direction", "expected"),
    [
        ("mean", "both", [20, 20, 20, 20]),
        ("subject_mean", "both", [15, 15, 15, 20]),
        ("subject_mean", "past", [20, 10, 15, 20]),
        ("last", "both", [10, 10, 20, 20]),
        ("last", "past", [20, 10, 20, 20]),
        ("linear", "both", [10, 12.5, 20, 20]),
        ("linear", "past", [20, 10, 20, 20]),
    ],
)
def test_baselines_by_hand(method, direction, expected):
    frame = pd.DataFrame(
        {"id": list("aaaaabc"), "day": [0, 1, 2, 5, 9, 0, 0], "x": [nan, 10, nan, 20, nan, nan, 30]}
    )
    filled = impute(frame, method=method, direction=direction)
    assert filled["x"][frame["x"].isna()].tolist() == expected


def test_alpha_one_is_the_decayed_mean_and_a_lone_row_gets_the_mean():
    frame = pd.DataFrame({"id": [1, 1, 1, 2], "day": [0, 1, 3, 0], "x": [10, nan, 40, nan]})
    assert impute(frame, alpha=1, half_life=1)["x"].tolist() == pytest.approx([10, 20, 40, 25])


def test_alpha_zero_and_single_visits_are_opt_impute(visits):
    assert_frame_equal(impute(visits, alpha=0), impute(visits, method="opt_impute"))
    first = visits.drop_duplicates("id")
    assert_frame_equal(impute(first), impute(first, method="opt_impute"))


def test_tuning_tells_a_drifting_variable_from_a_momentary_one():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"id": np.repeat(range(60), 30), "day": np.tile(range(30), 60)})
    frame["walk"] = random.normal(size=(60, 30)).cumsum(axis=1).ravel()
    frame["level"] = np.repeat(random.normal(size=60), 30) + random.normal(size=1800)
    frame["noise"] = random.normal(size=1800)
    frame["twin"] = frame["noise"] + 0.1 * random.normal(size=1800)
    frame.iloc[:, 2:] = frame.iloc[:, 2:].mask(random.random((1800, 4)) < 0.2)
    imputer = pgmiss.Imputer(
        "id", "day", method="med_impute", options={"half_life": {"twin": 7}}
    ).fit(frame)
    learned = imputer.variables_
    assert learned["half_life"]["walk"] < 2 < 10 < learned["half_life"]["level"]
    assert learned["alpha"]["noise"] < 0.1 < 0.5 < learned["alpha"]["walk"]
    assert learned["half_life"]["twin"] == 7
    assert imputer.model_.summary()["converged"]


def test_restarts_keep_the_lowest_objective(visits):
    def objective(restarts):
        options = {"restarts": restarts, "k": 5, "tolerance": 0.001}
        imputer = pgmiss.Imputer("id", "day", method="opt_impute", options=options).fit(visits[:30])
        return imputer.model_.summary()["objective"]

    assert objective(12) < objective(1)


@pytest.mark.parametrize(
    "options", [{"k": 0}, {"alpha": 2}, {"half_life": "soon"}, {"alpha": {"typo": 0.5}}, {"kk": 1}]
)
def test_a_bad_option_is_named(visits, options):
    with pytest.raises(pgmiss.InputError, match=next(iter(options))):
        impute(visits, **options)


def test_hidden_cells_are_whole_rows_where_the_gaps_are(visits):
    complete = impute(visits, method="linear")[["id", "day", "bmi", "systolic", "glucose"]]
    complete.iloc[::4, 2:] = nan
    panel = panel_of(complete)
    hidden = hide(panel, 0.2, np.random.default_rng(0))
    assert hidden.any()
    assert (hidden == hidden[0]).all()
    assert not (hidden & panel.gaps).any()


def test_scores_show_no_skill_on_noise():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(3000, 3))).mask(random.random((3000, 3)) < 0.2)
    frame = frame.assign(id=np.arange(3000) // 6, day=np.arange(3000) % 6)
    scores = imputer_training.train(panel_of(frame), "med_impute", FillPolicy(), {}).scores
    rmse = {s.method: s.value for s in scores if s.variable is None and s.metric == "rmse"}
    assert set(rmse) == {"med_impute", "mean", "subject_mean", "last", "linear"}
    assert 0.99 < rmse["med_impute"] / rmse["mean"] < 1.15


@pytest.mark.parametrize("pattern", ["cells10", "cells50", "gaps"])
@pytest.mark.parametrize("name", ["pbcseq", "lifesnaps"])
def test_med_impute_beats_straight_lines_on_real_data(name, pattern, monkeypatch):
    monkeypatch.syspath_prepend(shared("yardstick"))
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    import run

    data = run.PANELS[name]()
    ours, theirs = (
        run.measure(data, pattern, run.imputer(each))[1] for each in ("pgmiss:med_impute", "linear")
    )
    assert ours < theirs


@pytest.mark.parametrize("method", ["auto", "med_impute"])
@pytest.mark.parametrize("visits", [1, 4], ids=["one visit", "constants"])
def test_a_subject_with_no_series_is_filled_nearly_as_well_as_by_the_true_model(method, visits):
    """The limit is the conditional mean under the true covariance. All share their times."""
    random, covariance = np.random.default_rng(0), 0.85 + 0.15 * np.eye(4)
    truth = random.multivariate_normal(np.zeros(4), covariance, 600)
    gaps, best = random.random(truth.shape) < 0.2, np.zeros(truth.shape)
    for row, seen in enumerate(~gaps):
        weights = np.linalg.solve(covariance[seen][:, seen], truth[row, seen])
        best[row] = covariance[:, seen] @ weights
    frame = pd.DataFrame(np.where(gaps, nan, truth).repeat(visits, axis=0))
    frame = frame.assign(id=frame.index // visits, day=frame.index % visits)
    filled = impute(frame, method=method).to_numpy()[::visits, :4]
    assert np.linalg.norm((filled - truth)[gaps]) < 1.1 * np.linalg.norm((best - truth)[gaps])


@pytest.mark.parametrize("method", ["auto", "med_impute"])
def test_fills_follow_another_variable_that_explains_their_gaps(method):
    random = np.random.default_rng(0)
    x = random.normal(size=1000)
    lost = random.random(1000) < np.where(x > 0, 0.6, 0.1)
    y = np.where(lost, nan, 2 * x + random.normal(0, 0.5, 1000))
    frame = pd.DataFrame({"id": range(1000), "day": 0, "x": x, "y": y})
    slope, level = np.polyfit(x[lost], impute(frame, method=method)["y"][lost], 1)
    assert (slope, level) == pytest.approx((2, 0), abs=0.12)


def test_med_impute_takes_fewer_neighbours_where_the_usual_are_most_of_the_rows():
    x = np.random.default_rng(0).normal(size=30)
    frame = pd.DataFrame({"id": range(30), "day": 0, "x": x, "y": 2 * x})
    frame.loc[::5, "y"] = nan
    apart = {"y": {"formula": "none"}}
    imputer = pgmiss.Imputer("id", "day", method="med_impute", variables=apart).fit(frame)
    assert imputer.model_.summary()["k"] < 24
    assert np.abs(imputer.transform(frame)["y"] - 2 * x)[::5].mean() < 0.4


def test_withheld_cells_do_not_reach_the_method():
    panel = naive.random_panel(0)
    withheld = np.tile(np.arange(len(panel)) % 4 == 3, (3, 1))
    poisoned = panel.with_values(np.where(withheld, 2, panel.values))
    clean, other = (
        Model.fit(each, "med_impute", FillPolicy(), {}, withheld) for each in (panel, poisoned)
    )
    np.testing.assert_equal(clean.method.state, other.method.state)
