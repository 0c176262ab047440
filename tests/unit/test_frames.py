"""`impute` and `Imputer` on DataFrames."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import pgmiss

nan = np.nan


def impute(frame, **options):
    return pgmiss.impute(frame, subject="id", time="day", **{"method": "linear", **options})


def series(**columns):
    return pd.DataFrame({"id": 1, "day": [0, 1, 2], "x": [1.0, nan, 3.0], **columns})


def test_index_order_and_types_survive():
    frame = series(
        small=np.array([1, nan, 2], "f4"),
        count=pd.array([1, None, 3], "Int64"),
        flag=pd.array([True, None, True], "boolean"),
        level=pd.Categorical(["b", None, "b"], ["b", "a"]),
        when=pd.to_datetime(["2020-01-01", None, "2020-01-03"]),
    ).set_axis(["r", "r", "q"])[::-1]
    filled = impute(frame)
    assert filled.dtypes.equals(frame.dtypes)
    assert filled.index.equals(frame.index)
    assert filled.iloc[1].tolist() == [1, 1, 2.0, 1.5, 2, True, "b", pd.NaT]


@pytest.mark.parametrize(
    "days",
    [
        pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-05"]),
        pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-05"]).tz_localize("Asia/Tokyo"),
        pd.to_timedelta([0, 1, 4], "h"),
        ["2020-01-01", "2020-01-02", "2020-01-05"],
    ],
)
def test_every_kind_of_time(days):
    assert impute(series(day=days))["x"][1] == pytest.approx(1.5)


def test_007_and_7_are_two_subjects():
    frame = pd.DataFrame({"id": ["007", "007", "7"], "day": [0, 1, 1], "x": [1.0, nan, 9.0]})
    assert impute(frame)["x"].tolist() == [1, 1, 9]


def test_repeated_rows_that_agree_complete_each_other():
    frame = series(day=[0, 0, 2], y=[nan, 5.0, 9.0])
    assert impute(frame)[["x", "y"]].to_numpy().tolist() == [[1, 5], [1, 5], [3, 9]]


def test_max_gap_leaves_distant_cells_empty():
    frame = pd.DataFrame({"id": 1, "day": pd.to_timedelta([0, 2, 3], "D"), "x": [1.5, nan, nan]})
    assert impute(frame, max_gap="2 days")["x"].isna().tolist() == [False, False, True]


@pytest.mark.parametrize("max_gap", ["30", "soon"])
def test_a_max_gap_with_no_unit_is_refused(max_gap):
    with pytest.raises(pgmiss.InputError, match="30 days"):
        impute(series(day=pd.to_timedelta([0, 2, 3], "D")), max_gap=max_gap)


def test_a_carried_column_is_neither_filled_nor_used(visits):
    filled = impute(visits.assign(leak=visits["bmi"]), method="med_impute", carry=["leak"])
    assert filled["leak"].equals(visits["bmi"])
    assert_frame_equal(filled.drop(columns="leak"), impute(visits, method="med_impute"))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": [1, np.inf, nan]}, "'x', row 1: the value is infinite"),
        ({"id": [1, 1, None]}, "'id', row 2: the value is empty"),
        ({"day": [nan, 1, 2]}, "'day', row 0: the value is empty"),
        ({"day": [0, 1, 0]}, "(?s)disagree.*'x': row 0, row 2"),
        ({"x": ["1", "lost", "3"]}, "'x', row 1: text in a column of numbers"),
        ({"day": ["01/02/2020", "02/02/2020", "03/02/2020"]}, "'day' holds neither"),
    ],
)
def test_bad_input_names_its_column_and_row(columns, message):
    with pytest.raises(pgmiss.InputError, match=message):
        impute(series(**columns))


def test_imputer_works_in_a_scikit_learn_pipeline(visits):
    keep = make_column_transformer(("passthrough", ["bmi", "glucose"]))
    model = clone(make_pipeline(pgmiss.Imputer("id", "day"), keep, LinearRegression()))
    target, training = visits["systolic"].fillna(131), visits["id"] <= 40
    model.fit(visits[training], target[training])
    assert np.corrcoef(model.predict(visits[~training]), target[~training])[0, 1] > 0.1
    assert_frame_equal(
        pgmiss.Imputer("id", "day").fit_transform(visits), impute(visits, method="auto")
    )


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_imputer_gives_columns_in_the_order_of_fit_and_refuses_others(visits, output):
    imputer = pgmiss.Imputer("id", "day", method="linear", carry=["sex"])
    imputer.set_output(transform=output).fit(visits)
    assert_frame_equal(imputer.transform(visits.iloc[:, ::-1]), imputer.transform(visits))
    with pytest.raises(pgmiss.InputError, match=r"Absent: \['sex'\]. New: \['site'\]"):
        imputer.transform(visits.rename(columns={"sex": "site"}))
    if output == "pandas":
        with pytest.raises(pgmiss.InputError, match=r"New: \['site'\]"):
            imputer.transform(visits.assign(site=1))


def test_a_frame_past_a_limit_is_refused():
    wide = pd.DataFrame(np.ones((20, 5000))).assign(id=1, day=range(20))
    with pytest.raises(pgmiss.InputError, match="over 1,000 variables"):
        pgmiss.impute(wide, subject="id", time="day")
    long = pd.DataFrame({"id": range(10**6), "day": 0, "x": range(10**6)})
    with pytest.raises(pgmiss.InputError, match="1,000,000 levels"):
        pgmiss.impute(long, subject="id", time="day", categorical=["x"])
