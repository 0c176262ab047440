"""A fill is a value that its cell could have had."""

import numpy as np
import pandas as pd
import pytest

import pgmiss
from pgmiss import DataWarning, InputError
from pgmiss.imputation import training
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.ingest.frame import Roles
from pgmiss.meaning.expressions import parse
from pgmiss.meaning.rules import Meaning
from tests.support.data import fill, grid, panel_of, with_gaps

BMI = {"bmi": {"formula": "weight / (height / 100) ^ 2"}}


def steps(rows, name):
    return rows.groupby("id")[name].diff().dropna()


@pytest.mark.parametrize("estimate", ["mean", "median"])
def test_what_moves_one_way_keeps_to_it(estimate):
    rows, random = grid(80, 10)
    by_subject = rows["id"]
    rows["dose"] = pd.Series(random.choice([0, 0, 10, 50, 200], 800)).groupby(by_subject).cumsum()
    rows["teeth"] = 32 - pd.Series(random.poisson(0.4, 800)).groupby(by_subject).cumsum()
    rows["ever"] = pd.Series(1 * (random.random(800) < 0.1)).groupby(by_subject).cummax()
    rows["vital"] = rows["ever"].map({0: "alive", 1: "dead"})
    filled = fill(with_gaps(rows, random), "knn", estimate=estimate)
    filled["vital"] = 1 * (filled["vital"] == "dead")
    assert min(steps(filled, name).min() for name in ("dose", "ever", "vital")) >= 0
    assert steps(filled, "teeth").max() <= 0


def test_a_rising_variable_keeps_to_its_past_and_reads_no_later_row():
    rows, random = grid(40, 10)
    rows["dose"] = pd.Series(random.integers(0, 50, 400)).groupby(rows["id"]).cumsum()
    rows = with_gaps(rows, random)
    imputer = pgmiss.Imputer("id", "day", method="mean", direction="past").fit(rows)
    filled, early = imputer.transform(rows), rows[rows["day"] < 150]
    assert (steps(filled, "dose")[rows["dose"].isna()] >= 0).all()
    pd.testing.assert_frame_equal(imputer.transform(early), filled.loc[early.index])


def test_rising_can_be_stated_and_refused():
    rows = pd.DataFrame({"id": 1, "day": range(4), "dose": [10, np.nan, 20, 900]})
    assert fill(rows, "mean", variables={"dose": {"rising": True}})["dose"][1] == 20
    rows = pd.DataFrame({"id": 1, "day": range(30), "dose": [1, np.nan, *np.arange(2, 30) ** 2]})
    assert fill(rows, "mean")["dose"][1] == 4
    assert fill(rows, "mean", variables={"dose": {"rising": False}})["dose"][1] > 100


@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_age_moves_with_time_beyond_the_last_value_and_the_oldest_subject(decimals):
    rows, random = grid(100, 8)
    rows["day"] = pd.Series(random.integers(100, 900, 800)).groupby(rows["id"]).cumsum()
    exact = np.repeat(random.uniform(40, 60, 100), 8) + rows["day"] / 365.25
    rows["age"] = truth = np.floor(exact * 10**decimals) / 10**decimals
    rows = with_gaps(rows, random)
    rows.loc[truth > 62, "age"] = np.nan
    rows.loc[3, "age"] = 5.0  # a typing error
    known = (rows.groupby("id")["age"].transform("count") > 0) & (rows["id"] > 0)
    error = (fill(rows, "mean")["age"] - truth)[known]
    assert error.abs().max() < max(10.0**-decimals * 1.1, 1e-3)
    assert abs(error.mean()) < 0.05


def bodies():
    rows, random = grid(60, 6)
    rows["height"] = np.repeat(random.normal(170, 9, 60).round(), 6)
    rows["weight"] = (np.repeat(random.normal(80, 12, 60), 6) + random.normal(0, 2, 360)).round(1)
    rows["bmi"] = rows["weight"] / (rows["height"] / 100) ** 2
    return rows, with_gaps(rows, random)


def test_a_formula_holds_on_every_row_and_gives_an_input_back():
    truth, rows = bodies()
    filled = fill(rows, variables=BMI)
    np.testing.assert_allclose(filled["bmi"], filled["weight"] / (filled["height"] / 100) ** 2)
    known = rows["bmi"].notna()
    np.testing.assert_allclose(filled["weight"][known], truth["weight"][known])


def test_an_empty_column_is_computed_and_formulas_chain():
    _, rows = bodies()
    rows = rows.assign(bmi=np.nan, excess=np.nan, sex=np.where(rows["id"] % 2, "F", "M"))
    excess = {"excess": {"formula": "greatest(bmi - 25 + (sex = 'F'), 0)"}}
    filled = fill(rows, variables=excess | BMI)
    np.testing.assert_allclose(filled["excess"], (filled["bmi"] - 25 + rows["id"] % 2).clip(0))


def test_a_total_agrees_with_its_filled_items():
    rows, random = grid(50, 6)
    rows[["a", "b", "c"]] = random.integers(0, 10, (300, 3))
    rows["total"] = rows[["a", "b", "c"]].sum(axis=1)
    filled = fill(with_gaps(rows, random), variables={"total": {"formula": "a + b + c"}})
    assert np.isclose(filled["total"], filled[["a", "b", "c"]].sum(axis=1)).mean() > 0.99


@pytest.mark.parametrize(
    ("formula", "said"),
    [
        ("weight / height ^ 2", "does not give its observed values"),
        ("wieght * 2", "names 'wieght'"),
        ("bmi + 1", "circle"),
        ("weight *", "is missing"),
        ("log(weight)", "'log' is not known"),
        ("weight // 2", "not arithmetic|is missing"),
        ("ln(weight, 2)", "not arithmetic"),
        ("__import__('os')", "is not known"),
        ("weight.real", "names 'weight.real'"),
        ("(" * 900 + "weight" + ")" * 900, "is missing"),
    ],
)
def test_a_formula_that_cannot_be_right_is_refused(formula, said):
    with pytest.raises(InputError, match=said):
        fill(bodies()[1], variables={"bmi": {"formula": formula}})


def test_a_formula_reads_names_as_skip_if_does():
    assert parse('"a ""b" + [c d] * alk.phos ^ -1e-1').inputs == ('a "b', "c d", "alk.phos")


@pytest.mark.parametrize(
    ("slope", "intercept", "decimals"),
    [(1 / 18, 0, 12), (1 / 18, 0, 1), (1.8, 32, 1), (-1, 300, 0)],
)
def test_a_copy_in_another_unit_agrees_with_its_original(slope, intercept, decimals):
    rows, random = grid(60, 5)
    rows["sbp"] = rows["sbp"].round()
    rows["copy"] = (slope * rows["sbp"] + intercept).round(decimals)
    rows.loc[0, "copy"] *= 10
    holed = with_gaps(rows, random)
    filled = fill(holed, "knn")[1:]
    assert (filled["copy"] - slope * filled["sbp"] - intercept).abs().max() < 0.06
    apart = fill(holed, "knn", variables={n: {"formula": "none"} for n in ("sbp", "copy")})[1:]
    assert (apart["copy"] - slope * apart["sbp"] - intercept).abs().max() > 0.1


def bedtimes(day=24):
    rows, random = grid(20, 30)
    hours = np.repeat(random.normal(-0.5, 0.5, 20), 30) + random.normal(0, 0.7, 600)
    rows["bedtime"] = (hours * day / 24 % day).round(4)
    return with_gaps(rows, random, 0.15), hours * day / 24


@pytest.mark.parametrize("day", [1, 24, 1440])
def test_a_clock_time_is_filled_across_midnight(day):
    rows, truth = bedtimes(day)
    filled = fill(rows, bounds={"bedtime": (0, day)})["bedtime"]
    assert filled.between(0, day).all()
    assert filled[rows["bedtime"].notna()].equals(rows["bedtime"].dropna())
    assert ((filled - truth + day / 2) % day - day / 2).abs().max() < day / 6


def test_a_time_that_is_written_as_2330_is_filled_as_one():
    rows, _ = bedtimes(1440)
    minutes = np.floor(rows["bedtime"])
    rows["bedtime"] = minutes // 60 * 100 + minutes % 60
    hours, rest = np.divmod(fill(rows)["bedtime"], 100)
    expected = np.rint(fill(rows.assign(bedtime=minutes))["bedtime"]) % 1440
    assert rest.max() < 60
    np.testing.assert_allclose(hours * 60 + rest, expected, atol=1)
    trained = training.train(panel_of(rows), "linear", FillPolicy(), {})
    assert all(each.value < 90 for each in trained.scores if each.variable == "bedtime")


def test_the_transformer_reads_no_code_that_came_after_fit():
    rows, random = grid(60, 8)
    imputer = pgmiss.Imputer("id", "day", method="linear").fit(rows := with_gaps(rows, random))
    with pytest.warns(DataWarning, match="999"):
        filled = imputer.transform(rows.assign(sbp=rows["sbp"].mask(rows.index % 20 == 0, 999)))
    assert filled["sbp"][rows.index % 20 > 0].max() < 200


def test_a_word_for_missing_leaves_a_column_of_numbers():
    rows = pd.DataFrame({"id": 1, "day": range(3), "size": ["1", ".", "4"]})
    assert fill(rows, variables={"size": {"missing_codes": ["."]}})["size"].tolist() == [1, 2.5, 4]


def test_a_clocks_scores_and_intervals_go_round_the_circle():
    rows, _ = bedtimes()
    trained = training.train(panel := panel_of(rows), "linear", FillPolicy(), {})
    assert all(each.value < 1.5 for each in trained.scores if each.variable == "bedtime")
    fills = trained.model.fill(panel)
    (lower, upper), values = fills.bounds[:, 1, fills.filled[1]], fills.values[1, fills.filled[1]]
    assert ((lower <= values) & (values <= upper) & (upper - lower < 6)).all()


def test_an_angle_wraps_where_it_is_told_to():
    rows = pd.DataFrame({"id": 1, "day": range(3), "axis": [170, np.nan, 20]})
    assert fill(rows, variables={"axis": {"wraps_at": 180}})["axis"][1] == pytest.approx(5)


def test_lengths_counts_and_scores_up_to_24_are_no_clocks():
    rows, random = grid(50, 20)
    rows["worn"] = random.choice([0, 24, 24, 23.5, 22, 1], 1000)
    rows["score"] = random.choice([0, 24, 23, 22, 21], 1000)
    rows["count"] = np.append(random.poisson(1, 999), 23)
    assert not Meaning.infer(panel_of(rows)).clocks


def test_a_frames_censored_values_are_filled_within_their_bounds():
    rows, random = grid(100, 5)
    truth = pd.Series(np.exp(np.repeat(random.normal(size=100), 5) + random.normal(0, 0.5, 500)))
    rows["crp"] = truth.round(2).astype(str).mask(truth < 0.6, "<0.6").mask(truth > 5, ">5")
    filled = fill(rows.sample(frac=1, random_state=0))["crp"].sort_index()
    assert filled[truth < 0.6].between(0, 0.6, "neither").all()
    assert (filled[truth > 5] > 5).all()
    assert filled.mean() == pytest.approx(truth.mean(), rel=0.1)


def test_a_frames_codes_teach_nothing_and_its_spellings_are_one_level():
    rows, random = grid(100, 8)
    rows["sex"] = np.where(rows["id"] % 2, "Male", "Female")
    rows["zip"] = np.repeat(random.choice([10027, 60614, 94110], 100), 8)
    rows = with_gaps(rows, random)
    coded = rows["sbp"].isna() & (random.random(800) < 0.2)
    dirty = rows.assign(sbp=rows["sbp"].mask(coded, 999))
    dirty["sex"] = rows["sex"].mask((rows.index % 9 == 0), rows["sex"].str.lower())
    with pytest.warns(DataWarning, match=r"'sbp' has \[999\]"):
        filled = fill(dirty, "mean")
    clean = fill(rows, "mean")
    pd.testing.assert_frame_equal(filled, clean.assign(sbp=clean["sbp"].mask(coded, 999)))
    assert set(filled["zip"]) == {10027, 60614, 94110}
    told = fill(dirty, "mean", variables={"sbp": {"missing_codes": [999]}})
    pd.testing.assert_frame_equal(told, clean)
    assert fill(dirty, "mean", variables={"sbp": {"real_values": [999]}})["sbp"].mean() > 170


def test_a_value_that_is_worked_out_has_the_interval_of_its_rounding():
    truth, rows = bodies()
    panel = Roles("id", "day", variables=BMI).settle(rows).read(rows.round({"bmi": 1}))[0]
    exact = Roles("id", "day").settle(truth).read(truth.round({"bmi": 1}))[0].values
    fills = training.train(panel, "linear", FillPolicy(), {}).model.fill(panel)
    covered = (fills.bounds[0] <= exact) & (exact <= fills.bounds[1])
    for name in ("weight", "bmi"):
        at = panel.names.index(name)
        assert covered[at, fills.filled[at]].mean() > 0.8


def test_a_count_that_starts_again_each_day_does_not_only_rise():
    rows, random = grid(2, 1500)
    rows["steps"] = pd.Series(random.integers(1, 50, 3000)).groupby(rows.index // 288).cumsum()
    assert not Meaning.infer(panel_of(rows)).trends
