"""One outcome for each subject: its risk along a record, its ids, and keeping it out of fills."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.special import expit

import pgmiss
from pgmiss.core.panel import Panel, Variable
from pgmiss.imputation import methods as imputers
from pgmiss.imputation import training as imputer_training
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.jobs import assessment
from pgmiss.prediction.model import OutcomeModel
from pgmiss.prediction.target import Target
from pgmiss.prediction.training import train
from pgmiss.prediction.training_set import prepare
from tests.support.data import KEYS

QUICK = {"method": "last", "predictor": "last"}
UNTIL = Target("y", until=8)
DIED = Variable("y", "categorical", ("0", "1"))


def cohort(subjects, signal=0.0, outcome=DIED, seed=0):
    """Eight visits at times 0 to 7; but those who die, as frailty may foretell, have two to six."""
    random = np.random.default_rng(seed)
    frailty = random.normal(size=subjects)
    died = random.random(subjects) < expit(signal * frailty - 0.8)
    visits = np.where(died, random.integers(2, 7, subjects), 8)
    owner, starts = np.repeat(np.arange(subjects), visits), np.append(0, visits.cumsum())
    by_levels = {0: visits + random.normal(size=subjects), 2: died, 3: np.digitize(visits, [4, 8])}
    values = [
        frailty[owner] + random.normal(size=len(owner)),
        by_levels[len(outcome.levels)][owner],
    ]
    time = np.arange(len(owner)) - starts[owner] * 1.0
    ids = np.array([f"{seed} {n}" for n in range(subjects)], object)
    return Panel((Variable("x"), outcome), np.array(values), time, starts, ids)


def by_visit(panel, values):
    return pd.Series(values).groupby(panel.time).mean().to_numpy()


def score(trained, metric):
    [found] = (s for s in trained.scores if (s.method, s.metric) == (trained.model.name, metric))
    return found.value


@pytest.mark.parametrize(
    ("name", "signal"), [("auto", 0), ("last", 0), ("logistic", 2), ("boosted", 2), ("lstm", 2)]
)
def test_a_risk_is_right_at_each_visit_and_a_score_holds_in_use(name, signal):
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


@pytest.mark.parametrize("method", imputers.METHODS)
@pytest.mark.parametrize("outcome", [DIED, Variable("y")], ids=["levels", "number"])
def test_no_fill_or_interval_depends_on_what_is_known_in_hindsight(method, outcome):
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
