"""One outcome for each subject, in the database: matching its ids, and keeping it out of fills."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import pgmiss
from tests.support.data import KEYS
from tests.support.survival import by_visit, cohort

QUICK = {"method": "last", "predictor": "last"}


def test_readings_that_end_at_death(db):
    panel = cohort(400)
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(panel.subject_of_row, "D")
    at = start + pd.to_timedelta(panel.time, "h")
    rows = pd.DataFrame({"id": panel.subject_of_row, "at": at, "pulse": panel.values[0]})
    deaths = rows.assign(died=panel.values[1])[["id", "died"]].drop_duplicates()
    keys = {"kind": "readings", "subject": "id", "time": "at", "step": "1 hour", "level": ["pulse"]}
    outcome = {"outcome": "died", "outcome_file": deaths, "until": "8 hours"}
    dataset = db.load("d", rows.melt(["id", "at"]), **keys, **outcome, timezone="UTC")
    said = dataset.train("last", predictor="logistic").message
    assert "0.0417 days into a record" in said or "0.0833 days into a record" in said
    risk = dataset.predicted()["probability"].to_numpy()
    assert_allclose(by_visit(panel, risk), by_visit(panel, panel.values[1]), atol=0.04)
    assert dataset.scores().query("metric == 'auroc'")["value"].max() < 0.62


@pytest.fixture
def stays():
    panel = cohort(60, 3)
    ids = [f"P{n:03d}" for n in panel.subject_of_row]
    rows = pd.DataFrame({"id": ids, "day": panel.time.astype(int), "x": panel.values[0]})
    rows["died"] = panel.values[1].astype(int)
    rows.loc[::3, "x"] = np.nan
    return rows


def test_past_fills_leave_the_outcome_out(db, stays):
    keys = KEYS | {"direction": "past"}
    plain = db.load("plain", stays.drop(columns="died"), **keys)
    plain.train("regression")
    dataset = db.load("d", stays, **keys)
    leaky = dataset.train("regression").model_id
    dataset.set(outcome="died", until=8)
    assert dataset.cells()["method"].isna().all()
    with pytest.raises(pgmiss.DatabaseError, match="other settings"):
        dataset.rollback(leaky)
    dataset.train(predictor="last")
    assert_frame_equal(dataset.imputed()[list(plain.imputed())], plain.imputed())
    assert dataset.status()["state"] == "fresh"


def test_nothing_is_copied_back_to_earlier_rows(db, stays):
    stays["late"] = stays["died"] * 10.5
    truth = stays["died"].copy()
    stays.loc[stays["day"] != 1, ["died", "late"]] = np.nan
    keys = KEYS | {"direction": "past", "outcome": "died", "until": 0, "constant": ["late"]}
    dataset = db.load("d", stays, **keys)
    dataset.train(**QUICK)
    cells = dataset.cells().query("variable == 'died'").reset_index()
    assert set(cells.query("day == 0")["status"]) == {"not yet known"}
    assert_array_equal(cells["value"], truth.where(stays["day"] > 0))
    assert dataset.imputed().query("day == 0")["late"].nunique() == 1


@pytest.fixture
def parts(stays):
    return stays.drop(columns="died"), stays[["id", "died"]].drop_duplicates(ignore_index=True)


DEATHS = KEYS | {"outcome": "died", "until": 8}


@pytest.mark.parametrize(
    ("subject", "written"),
    [("0700", "700"), ("0700", "700.0"), ("P070", "p070"), ("P070", "P 70"), ("7.10", "7.1")],
)
def test_a_misspelled_id_is_refused(db, parts, subject, written):
    rows, deaths = parts[0].replace("P001", subject), parts[1].replace("P001", written)
    with pytest.raises(pgmiss.InputError, match=f"1 id.* '{written}' does from '{subject}'"):
        db.load("d", rows, **DEATHS, outcome_file=deaths)
    assert db.status().empty


def test_a_misspelled_id_is_refused_whenever_it_comes_and_can_be_put_right(db, parts):
    rows, deaths = parts
    late = rows["id"] == "P001"
    dataset = db.load("d", rows[~late], **DEATHS, outcome_file=deaths.replace("P001", "P1"))
    with pytest.raises(pgmiss.InputError, match="'P1' does from 'P001'"):
        db.load("d", rows[late], append=True)
    assert "P1" in db.dry_run("d", rows[late], append=True).problems[0]
    db.load("d", rows[late], append=True, outcome_file=deaths[1:2])
    with pytest.raises(pgmiss.InputError, match="'p002' does from 'P002'"):
        dataset.set(outcome_file=deaths.replace("P002", "p002"))
    dataset.train(**QUICK)
    assert dataset.predicted().groupby("id")["observed"].last().tolist() == deaths["died"].tolist()


def test_ids_that_match_nothing_are_counted_both_ways(db, cli, csv, parts):
    rows, deaths = parts
    dataset = db.load("d", rows[rows["id"] >= "P007"], **DEATHS, outcome_file=deaths[:-3])
    [said] = dataset.loaded.remarks
    assert "rows come: 7. Subjects with no outcome: 3 of 53." in said
    assert said in dataset.train(**QUICK).message
    file = csv(deaths[-1:].to_csv(index=False))
    assert "7. Subjects with no outcome: 2 of 53." in cli("set", "d", "--outcome-file", file)
    assert db.load("d", rows, append=True, outcome_file=deaths).loaded.remarks == ()
    with pytest.raises(pgmiss.InputError, match="No id of the outcomes"):
        dataset.set(outcome_file=deaths.assign(id=range(60)))


def test_the_ids_of_a_table_of_outcomes_are_checked(db, sql, cli, parts):
    dataset = db.load("d", parts[0].assign(id=parts[0]["id"].str[1:].astype(int)), **KEYS)
    sql("create table deaths as select 'P' || n as id, n % 2 as died from generate_series(0, 59) n")
    words = ("set", "d", "--outcome", "died", "--until", 8, "--outcome-table", "deaths")
    assert "No id of the outcomes" in cli(*words, status=1)
    sql("update deaths set id = '0' || substr(id, 2) where id not in ('P1', 'P2')")
    assert "rows come: 2. Subjects with no outcome: 2 of 60." in cli(*words)
    sql("update deaths set id = ' 1' where id = 'P1'; alter table deaths rename id to patient")
    with pytest.raises(pgmiss.InputError, match="' 1' does from '1'"):
        dataset.train(**QUICK)
