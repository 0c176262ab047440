"""The views keep each level's share, and a refresh keeps the levels that were assigned."""

import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from tests.support.data import KEYS
from tests.support.trial import CODED, at_random, study, worst_error


@pytest.mark.parametrize("source", ["loaded", "attached"])
def test_the_views_have_probabilities_and_assigned_levels_that_a_refresh_keeps(db, sql, source):
    truth = study(400)
    holed = at_random(truth).astype({"fell": "Int64"})
    trial, table = db.load("trial", holed, **KEYS, ordinal=["grade"]), "pgmiss_data.trial"
    if source == "attached":
        sql(f"create table visits as table {table}; alter table visits alter fell type smallint")
        trial.drop()
        trial, table = db.attach("trial", "visits", **KEYS, ordinal=["grade"]), "visits"
    trial.train("regression", draws=2)
    filled = trial.imputed().sort_values(["id", "day"], ignore_index=True)
    assert worst_error(truth, filled) < 0.025
    assert_array_equal(filled["fell"][holed["fell"].notna()], holed["fell"].dropna())
    assert filled["fell"].nunique() > 100
    assert sql("""select status, count(value_text) > 0, count(probability) > 0 from pgmiss.trial_cells
        where variable = 'fell' group by 1 order by 1""") == [
        ("imputed", False, False),
        ("observed", True, False),
    ]
    assert set(trial.draws()["fell"]) == {0, 1}

    sql(f"update {table} set risk = risk + 1e-9 where id < 50")
    trial.refresh()
    again = trial.imputed().sort_values(["id", "day"], ignore_index=True)
    assert_frame_equal(again[CODED], filled[CODED], atol=1e-6)

    trial.set(estimate="median")
    trial.train("regression")
    assert set(trial.imputed()["fell"]) == {0, 1}


def test_a_filter_question_and_a_labelled_number_are_assigned_levels(db):
    holed = at_random(study(100))[["id", "day", "risk", "fell", "pregnant"]]
    holed = holed.assign(
        pregnant=holed["pregnant"].astype("Int64"), hurt=holed["risk"].where(holed["fell"] == 1)
    )
    labels = {"pregnant": {"value_labels": {"0": "No", "1": "Yes"}}}
    trial = db.load("trial", holed, **KEYS, skip_if={"hurt": "fell = 0"}, variables=labels)
    trial.train("regression")
    filled, cells = trial.imputed(), trial.cells()
    assert set(filled["fell"][filled["fell_imputed"]]) == {0, 1}
    assert (filled["hurt"].isna() == (filled["fell"] == 0)).all()
    assert set(cells["value_text"][cells["variable"] == "pregnant"]) == {"No", "Yes"}
