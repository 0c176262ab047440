"""An empty cell is filled only where its variable was being measured."""

import numpy as np
import pandas as pd
import pytest

import pgmiss
from pgmiss import DataWarning
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.model import Model
from pgmiss.meaning.rules import Meaning
from tests.support.data import fill, grid, panel_of, with_gaps
from tests.support.environment import LONG


def by_sex(subjects=60):
    rows, random = grid(subjects, 8)
    is_man = rows["id"] % 2 == 0
    rows["sex"] = np.where(is_man, "M", "F")
    rows["psa"] = pd.Series(random.normal(2, 0.3, len(rows))).where(is_man)
    rows["pregnant"] = pd.Series(random.integers(0, 2, len(rows))).mask(is_man)
    return with_gaps(rows, random), is_man


def filled_where(rows, name, said, **options):
    with pytest.warns(DataWarning) as warnings:
        filled = fill(rows, **options)
    assert any(f"{name!r}" in str(w.message) and said in str(w.message) for w in warnings)
    return filled[name].notna()


@pytest.mark.parametrize("direction", ["both", "past"])
def test_a_variable_of_one_sex_is_filled_for_that_sex_alone(direction):
    rows, is_man = by_sex()
    rows["sex"] = np.where(is_man, "M", "F")
    assert filled_where(rows, "psa", "sex is F", direction=direction).equals(is_man)
    assert filled_where(rows, "pregnant", "sex is M", direction=direction).equals(~is_man)


def test_a_group_coded_in_numbers_counts_and_one_stray_value_does_not_undo_it():
    rows, is_man = by_sex(200)
    rows["sex"] = rows["sex"].map({"M": 1, "F": 2})
    rows.loc[rows["id"].eq(1).idxmax(), "psa"] = 2.0
    assert filled_where(rows, "psa", "sex is 2").equals(is_man | (rows["id"] == 1))


def test_a_question_that_follows_another_is_filled_only_where_it_was_asked():
    rows, random = grid(40, 10)
    rows["smoked"] = random.choice(["yes", "no"], len(rows))
    asked = rows["smoked"] == "yes"
    rows["cigarettes"] = pd.Series(random.poisson(9, len(rows))).where(asked & (rows.index % 7 > 0))
    assert filled_where(rows, "cigarettes", "smoked is no").equals(asked)


ERAS = {
    "after 150": lambda rows: rows["day"] <= 150,
    "before 900": lambda rows: rows["day"] >= 900,
    "after 120 and before 990": lambda rows: ~rows["day"].between(150, 960),
}


@pytest.mark.parametrize("said", ERAS)
def test_nothing_is_filled_in_an_era_with_no_value(said):
    rows, random = grid(30, 40)
    measured = ERAS[said](rows)
    rows = with_gaps(
        rows.assign(sleep=pd.Series(random.normal(7, 1, 1200)).where(measured)), random
    )
    assert filled_where(rows, "sleep", said).equals(measured)


def test_an_era_may_count_from_each_subjects_own_start():
    rows, random = grid(80, 6)
    early = rows["day"] <= 30
    rows["day"] += np.repeat(random.integers(0, 900, 80), 6)
    rows["titre"] = pd.Series(random.normal(5, 1, len(rows))).where(early)
    assert filled_where(with_gaps(rows, random), "titre", "first row is over 30").equals(early)


def test_one_persons_device_that_came_late_fills_only_a_few_days_before_it():
    rows, random = grid(1, 2000)
    rows["sleep"] = pd.Series(random.normal(7, 1, 2000)).where(rows.index >= 1700)
    filled = filled_where(with_gaps(rows, random), "sleep", "before")
    assert filled[1700:].all()
    assert not filled[:1690].any()


def test_one_mans_results_are_not_filled_for_everyone_else():
    rows, random = grid(100, 10)
    own = rows["id"] == 7
    rows["psa"] = pd.Series(random.normal(2, 0.3, 1000)).where(own & (rows.index % 3 > 0))
    assert filled_where(rows, "psa", "a few subjects").equals(own)


def test_a_test_that_children_never_have_is_not_filled_for_them():
    rows, random = grid(300, 6)
    rows["day"] *= 12
    rows["age"] = np.floor(np.repeat(random.uniform(0, 80, 300), 6) + rows["day"] / 365.25)
    rows["psa"] = pd.Series(random.normal(2, 0.3, len(rows))).where(rows["age"] >= 40)
    filled = filled_where(with_gaps(rows, random), "psa", "age is under")
    assert filled[rows["age"] > 41].all()
    assert filled[rows["age"] < 38].mean() < 0.01


@pytest.mark.parametrize("visits", [1, 4])
def test_an_age_need_not_move_nor_the_answer_change(visits):
    rows, random = grid(500, visits)
    rows["AgeYears"] = np.repeat(random.integers(0, 80, 500), visits)
    rows["partners"] = pd.Series(np.repeat(random.poisson(4, 500), visits)).where(
        rows["AgeYears"] >= 18
    )
    rows["cartoons"] = pd.Series(random.integers(0, 3, len(rows))).where(rows["AgeYears"] < 12)
    rows["sbp"] = rows["sbp"].mask(rows.index % 9 == 0)
    assert filled_where(rows, "partners", "AgeYears is under 18,").equals(rows["AgeYears"] >= 18)


@pytest.mark.parametrize("flag", [{"completed": ["Y", "N"]}, {"end": ["on study", "withdrew"]}])
def test_those_who_dropped_out_are_no_group(flag):
    rows, random = grid(100, 1)
    left = random.random(100) < 0.4
    [(name, levels)] = flag.items()
    rows[name], rows["endpoint"] = (
        np.array(levels)[1 * left],
        pd.Series(random.normal(size=100)).mask(left),
    )
    assert fill(rows)["endpoint"].notna().all()


def test_a_value_that_only_one_sex_has_says_which_sex_its_subject_is():
    rows, is_man = by_sex()
    rows.loc[rows["id"] < 10, "sex"] = None
    with pytest.warns(DataWarning):
        assert (fill(rows, "mean")["sex"] == "M").equals(is_man)


def test_variables_that_are_never_recorded_together_imply_nothing_of_each_other():
    rows, is_man = by_sex()
    with pytest.warns(DataWarning):
        filled = fill(rows.drop(columns="sex"), "mean")
    assert filled["psa"][is_man].notna().all()
    assert filled["psa"][rows["pregnant"].notna()].isna().all()
    assert not (filled["pregnant"][is_man] == 1).any()


def test_one_no_among_the_marks_does_not_make_everyone_dead():
    rows, _ = grid(250, 1)
    rows["died"] = pd.Series({3: "Y", 40: "Y", 99: "Y", 7: "N"})
    assert filled_where(rows, "died", "{'blank': 'N'}").sum() == 4


def test_an_outage_a_missed_visit_and_dropout_are_gaps():
    rows, random = grid(100, 20)
    rows["weight"] = random.normal(80, 9, len(rows))
    rows.loc[rows["day"].isin([90, 120]), "weight"] = np.nan
    left = rows["day"] > np.repeat(random.integers(0, 20, 100), 20) * 30
    rows.loc[left | (rows["day"] == 570), ["sbp", "weight"]] = np.nan
    assert fill(rows).notna().all(axis=None)


@pytest.mark.parametrize("share", [0.1, 0.5, 0.8, 0.95])
def test_random_gaps_give_no_rule(share):
    for seed in range(400 if LONG else 12):
        subjects, visits = [(1, 2000), (12, 40), (60, 8), (400, 3), (900, 1), (30, 100)][seed % 6]
        rows, random = grid(subjects, visits, seed)
        rows["day"] += random.integers(0, 30, len(rows)) * (seed % 4 // 2)
        rows["site"] = random.choice(list("abcdef"), len(rows))
        if subjects > 1:
            rows["site"] = rows.groupby("id")["site"].transform("first")
        rows["mood"], rows["ill"] = (
            random.integers(1, 6, len(rows)),
            random.integers(0, 2, len(rows)),
        )
        rows["hours"], rows["dbp"] = random.uniform(0, 24, len(rows)), random.normal(rows["sbp"], 4)
        meaning = Meaning.infer(panel_of(with_gaps(rows, random, share)))
        assert meaning == Meaning(), seed


def test_a_subject_with_a_value_of_its_own_is_filled_whatever_the_model_learned():
    rows, _ = by_sex()
    model = Model.fit(panel_of(rows), "linear", FillPolicy(), {})
    rows.loc[rows["id"].eq(1).idxmax(), "psa"] = 2.0
    panel = panel_of(rows)
    psa = Model.from_bytes(model.to_bytes()).fill(panel).values[panel.names.index("psa")]
    subjects = panel.subjects[panel.subject_of_row]
    assert not np.isnan(psa[subjects == "1"]).any()
    assert np.isnan(psa[subjects == "3"]).all()


def test_a_category_on_first_rows_only_is_copied_and_a_number_is_not():
    rows, random = grid(60, 6)
    sex, first = np.repeat(random.choice(["M", "F"], 60), 6), rows["day"] == 0
    rows["sex"], rows["ldl"] = pd.Series(sex).where(first), (rows["sbp"] % 7).where(first)
    with pytest.warns(DataWarning, match="'ldl'.*--constant"):
        filled = fill(rows, "mean")
    assert filled["sex"].tolist() == sex.tolist()
    assert filled["ldl"].notna().equals(first)
    assert fill(rows, constant=["ldl"]).groupby("id")["ldl"].nunique(dropna=False).eq(1).all()


@pytest.mark.parametrize(("mark", "blank"), [("yes", "no"), (1, 0), (True, False)])
def test_one_value_and_blanks_is_not_filled_until_the_blank_is_explained(mark, blank):
    rows, random = grid(40, 6)
    marked = pd.Series(random.random(len(rows)) < 0.3)
    rows["stroke"] = pd.Series(mark, rows.index).where(marked)
    assert filled_where(rows, "stroke", "--blank").equals(marked)
    explained = fill(rows, variables={"stroke": {"blank": blank}})
    assert explained["stroke"].tolist() == [mark if each else blank for each in marked]
    assert fill(rows, variables={"stroke": {"blank": "missing"}})["stroke"].eq(mark).all()


def test_the_transformer_and_always_measured_fill_every_cell():
    rows, _ = by_sex()
    rows["died"] = pd.Series("yes", rows.index).where(rows.index % 50 == 0)
    imputer = pgmiss.Imputer("id", "day", method="linear")
    assert imputer.fit_transform(rows).notna().all(axis=None)
    always = {name: {"always_measured": True} for name in ("psa", "pregnant")}
    assert fill(rows.drop(columns="died"), variables=always).notna().all(axis=None)


def test_a_variables_own_max_gap_counts_from_its_own_values():
    rows, _ = grid(1, 12)
    rows["ldl"] = pd.Series({0: 3.0, 11: 4.0})
    filled = fill(rows, max_gap=0, variables={"ldl": {"max_gap": 60}})
    assert filled["ldl"].notna().tolist() == [True] * 3 + [False] * 6 + [True] * 3
    rows.loc[1:10, "sbp"] = np.nan
    lifted = fill(rows, max_gap=0, variables={"ldl": {"max_gap": "none"}})
    assert lifted.notna().sum()[["sbp", "ldl"]].tolist() == [2, 12]
