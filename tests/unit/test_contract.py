"""What every imputer must do. A method that joins `METHODS` is tested here by that alone."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import pgmiss
from pgmiss.imputation import model as models
from pgmiss.imputation.methods import METHODS
from pgmiss.imputation.model import Model
from tests.support.data import brief

pytestmark = pytest.mark.parametrize("method", METHODS)
modes = pytest.mark.parametrize(("direction", "estimate"), [("both", "mean"), ("past", "median")])


def impute(frame, method, **options):
    options = brief(method) | options
    return pgmiss.impute(frame, subject="id", time="day", method=method, **options)


def fitted(frame, method, **options):
    return pgmiss.Imputer("id", "day", method=method, options=brief(method), **options).fit(frame)


@modes
def test_gaps_are_filled_and_observations_stay(visits, method, direction, estimate):
    given = visits.copy()
    filled = impute(visits, method, direction=direction, estimate=estimate)
    assert filled.notna().all(axis=None)
    assert_frame_equal(filled.where(given.notna()), given)
    assert_frame_equal(visits, given)


def test_row_order_and_threads_change_nothing(visits, method, monkeypatch):
    monkeypatch.setenv("PGMISS_THREADS", "1")
    alone = impute(visits, method)
    monkeypatch.setenv("PGMISS_THREADS", "5")
    shuffled = visits.sample(frac=1, random_state=0)
    assert_frame_equal(impute(shuffled, method), alone.loc[shuffled.index], check_exact=True)


@modes
def test_a_subject_does_not_depend_on_its_batch(visits, method, direction, estimate, monkeypatch):
    imputer = fitted(visits[visits["id"] <= 40], method, direction=direction, estimate=estimate)
    together = imputer.transform(visits)
    assert together.notna().all(axis=None)
    some = visits["id"] % 7 == 0
    assert_frame_equal(imputer.transform(visits[some]), together[some])
    monkeypatch.setattr(models, "_BATCH_CELLS", 100)
    assert_frame_equal(imputer.transform(visits), together)


def test_with_direction_past_later_rows_change_no_fill(visits, method):
    imputer, early = fitted(visits, method, direction="past"), visits["day"] < 1200
    assert_frame_equal(imputer.transform(visits[early]), imputer.transform(visits)[early])


def test_with_direction_past_a_later_extreme_changes_no_earlier_fill(method):
    frame = pd.DataFrame({"id": np.arange(200), "day": 0, "x": np.linspace(0, 1, 200)})
    imputer = fitted(frame.assign(y=frame["x"]), method, direction="past")
    later = pd.DataFrame({"id": 999, "day": [0, 1], "x": 5.0, "y": [np.nan, 9.0]})
    assert imputer.transform(later)["y"][0] == imputer.transform(later[:1])["y"][0]


def test_a_saved_model_fills_the_same(visits, method):
    imputer = fitted(visits[:150], method)
    panel = imputer.layout_.read(visits)[0]
    restored = Model.from_bytes(imputer.model_.to_bytes())
    assert_array_equal(restored.fill(panel).values, imputer.model_.fill(panel).values)


def test_an_empty_variable_stays_empty_and_a_constant_one_constant(visits, method):
    filled = impute(
        visits.assign(nothing=np.nan, flat=visits["bmi"] * 0 + 0.1),
        method,
        variables={"flat": {"blank": "missing"}},
    )
    assert filled["nothing"].isna().all()
    assert (filled["flat"] == 0.1).all()
    assert filled["bmi"].notna().all()


def test_a_subject_constant_keeps_one_value(visits, method):
    visits.loc[visits["id"] % 5 == 0, "sex"] = None
    assert (impute(visits, method).groupby("id")["sex"].nunique() == 1).all()


def test_one_visit_each_and_too_few_donors(method):
    frame = pd.DataFrame({"id": [1, 2, 3], "day": 0, "x": [2.0, np.nan, 4.0], "y": 1.5})
    assert 2 <= impute(frame, method)["x"][1] <= 4
    assert impute(frame[:1], method)["x"].tolist() == [2]


def test_a_level_first_seen_after_training_is_kept(visits, method):
    later = visits[visits["id"] == 3].assign(id=999, smoking=None)
    later.loc[later.index[0], "smoking"] = "pipe"
    filled = fitted(visits, method).transform(later)["smoking"]
    assert filled.iloc[0] == "pipe"
    assert filled.isin(["pipe", "never", "former", "current"]).all()


def test_fills_keep_within_bounds_levels_and_sign(visits, method):
    visits["marker"] = np.exp(visits["glucose"] / 4 - 25)
    visits["grade"] = visits["systolic"] // 20 * 10
    filled = impute(visits, method, bounds={"bmi": (26, 28)}, ordinal=["grade"])
    assert filled["bmi"][visits["bmi"].isna()].between(26, 28).all()
    assert (filled["marker"] > 0).all()
    assert set(filled["grade"]) == set(visits["grade"].dropna())


def test_a_change_of_unit_changes_only_the_unit(visits, method):
    scaled = impute(visits.assign(bmi=visits["bmi"] * 1024), method)
    assert_allclose(scaled["bmi"] / 1024, impute(visits, method)["bmi"], rtol=1e-5)


def test_it_is_no_worse_than_the_column_mean(method):
    truth = pgmiss.make_cohort(200, 8, gaps=False).rename(
        columns={"patient": "id", "seen_on": "day"}
    )
    hidden = np.random.default_rng(0).random(len(truth)) < 0.2
    holed = truth.assign(systolic=truth["systolic"].mask(hidden))
    filled = impute(holed, method, **brief(method, 100))
    error = (filled["systolic"] - truth["systolic"])[hidden]
    ratio = np.sqrt((error**2).mean()) / truth["systolic"][hidden].std()
    assert ratio < (1.02 if method == "mean" else 0.9)
