"""Outcomes in the database: their views, refreshes, issued forecasts and guards."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import pgmiss
from pgmiss.db import catalog, plans, snapshot
from pgmiss.jobs.config import TrainConfig
from pgmiss.settings import defaults
from tests.support.environment import shared

KEYS = {"kind": "surveys", "subject": "athlete", "time": "date"}
GOOD = {"outcome": "condition", "threshold": 6}
QUICK = {"method": "last", "predictor": "logistic"}


def make_diary():
    frame = pgmiss.make_surveys(40, 4, entries=20)
    frame.loc[::7, "condition"] = np.nan
    frame["athlete"] += 100  # So that ids sort as text as they do as numbers.
    return frame


@pytest.fixture
def surveys():
    return make_diary()


@pytest.fixture(scope="module")
def diary_template(template):
    def build(db, sql):
        dataset = db.load("d", make_diary(), **KEYS, **GOOD, horizon="1 day")
        dataset.train(**QUICK)

    return template(build)


@pytest.fixture
def diary(diary_template, db):
    return db.dataset("d")


@pytest.fixture
def stays():
    """Hourly rows, and a death for each subject that its first six hours' pulse partly foretells."""
    random = np.random.default_rng(0)
    frailty, hour = random.normal(size=120), np.tile(np.arange(10), 120)
    pulse = 80 + 8 * np.repeat(frailty, 10) + random.normal(0, 8, 1200)
    died = 1 * (frailty + random.normal(0, 0.8, 120) > 0.5)
    rows = pd.DataFrame({"id": np.repeat(np.arange(120), 10), "hour": hour, "pulse": pulse})
    return rows, pd.DataFrame({"id": np.arange(120), "died": died, "days_survived": 9 - 8 * died})


def model_s_entries(db):
    with db.server.transaction(snapshot=True) as cursor:
        dataset = catalog.attached(cursor, "d")
        data = snapshot.read(cursor, plans.make(cursor, dataset, True).layout)
        return TrainConfig.read(cursor, dataset, {}).training_set(data).table.entries


@pytest.mark.parametrize("step", [None, "1 day"])
def test_the_model_sees_the_features_that_sql_shows(db, surveys, step):
    surveys.iloc[::5, 2:] = np.nan
    dataset = db.load(
        "d",
        surveys,
        **KEYS,
        **GOOD,
        step=step,
        variables={name: {"refused_codes": [5]} for name in surveys.columns[2:]},
        skip_if={"fatigue": "in_pain = 1"},
    )
    entries = model_s_entries(db)
    shown = dataset.missingness().iloc[entries.rows].astype({"skipped_periods": float})
    shown["time_since_entry"] /= pd.Timedelta(days=1)
    assert len(entries.missingness) == 4
    for name, ours in entries.missingness.items():
        assert_array_equal(shown[name], ours)
    assert_array_equal(
        shown[[f"{each.name}_missing" for each in entries.inputs.variables]].T,
        entries.inputs.missing,
    )
    assert_allclose(
        shown["lagged_outcome"],
        entries.lagged(1)[0][0] * entries.family.scale + entries.family.centre,
    )
    assert entries.inputs.skipped.any()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"horizon": "next"},
        {"horizon": "1 day"},
        {"horizon": "6 days"},
        {"horizon": "6 days", "step": "1 day"},
    ],
)
@pytest.mark.parametrize("jitter", [0, 10])
def test_the_model_learns_the_outcome_that_sql_shows(db, surveys, settings, jitter):
    surveys["date"] += pd.to_timedelta(
        np.random.default_rng(0).integers(0, jitter + 1, len(surveys)), "h"
    )
    dataset = db.load("d", surveys, **KEYS, **GOOD, **settings)
    entries = model_s_entries(db)
    assert_array_equal(dataset.predicted()["observed"].iloc[entries.rows], entries.labels)


def test_a_horizon_takes_the_nearest_answer(db):
    rows = pd.DataFrame(
        {"id": 1, "day": [0, 3, 5, 9, 30], "y": [0.5, 3.5, 5.5, 9.5, 30.5], "x": 1.5}
    )
    dataset = db.load("d", rows, kind="visits", subject="id", time="day", outcome="y", horizon=4)
    assert dataset.predicted()["observed"].fillna(-1).tolist() == [3.5, -1, 9.5, -1, -1]
    assert dataset.predicted()["target_time"].tolist() == [4, 7, 9, 13, 34]


def test_predictions_forecasts_and_scores(diary, surveys):
    made, forecast = diary.predicted().query("status == 'predicted'"), diary.forecast()
    assert_array_equal(made["prediction"], made["probability"] > 0.5)
    assert_array_equal(made["trained_on"], made["observed"].notna())
    last = made.groupby("athlete").tail(1)
    assert forecast["probability"].tolist() == last["probability"].tolist()
    assert forecast["target_time"].tolist() == (last["date"] + pd.Timedelta(days=1)).tolist()
    assert set(forecast["variable"]) == {"condition >= 6"}
    scores = diary.scores().query("validation != 'hidden cells'")
    assert (
        scores.groupby(["method", "validation"])["metric"].apply(set).tolist()
        == [{"auroc", "macro_f1", "brier"}] * 4
    )
    assert diary.status()["state"] == "fresh"


def test_a_refresh_predicts_for_new_rows_and_subjects_alone(diary, sql):
    before = diary.predicted()
    sql(
        "insert into pgmiss_data.d (athlete, date, condition) values (101, '2030-01-01', 9), (99, '2030-01-01', 2)"
    )
    assert diary.predicted().query("date > '2029'")["status"].tolist() == ["pending"] * 2
    assert diary.refresh().subjects == 2
    after = diary.predicted()
    assert after.query("date > '2029'")["trained_on"].tolist() == [False, False]
    assert_frame_equal(
        after.query("date < '2029'").reset_index(drop=True), before, check_exact=True
    )
    assert len(diary.view("issued")) == len(diary.forecast()) + 1


@pytest.mark.parametrize("horizon", [None, "next"])
def test_deleting_later_rows_changes_no_prediction(db, sql, surveys, horizon):
    dataset = db.load("d", surveys, **KEYS, **GOOD, horizon=horizon, step="1 day")
    dataset.train("linear", predictor_options={"epochs": 2})
    before = dataset.predicted().drop(columns="observed").query("status == 'predicted'")
    sql(
        "delete from pgmiss_data.d d where date > (select min(date) + interval '9 days' from pgmiss_data.d where athlete = d.athlete)"
    )
    dataset.refresh()
    after = dataset.predicted().drop(columns="observed").query("status == 'predicted'")
    assert 0 < len(after) < len(before) / 2
    assert_frame_equal(
        after.reset_index(drop=True), before.merge(after[["athlete", "date"]]), check_exact=True
    )


def test_issued_forecasts_outlive_a_retrain_a_new_outcome_and_a_detach(diary, db, sql):
    first = diary.view("issued")
    diary.train()
    assert_frame_equal(diary.view("issued"), first)
    diary.train(predictor="last")
    diary.set(outcome=None)
    assert sql.one("select to_regclass('pgmiss.d_predicted')") is None
    diary.detach()
    db.attach("d", "pgmiss_data.d", outcome="mood")
    diary.train()
    issued = diary.view("issued")
    assert_frame_equal(issued.groupby("athlete").head(1).reset_index(drop=True), first)
    assert issued["model_id"].nunique() == 3
    diary.drop()
    assert sql("select from pg_tables where tablename like 'issued%'") == []


def test_a_new_threshold_withdraws_predictions_and_not_fills(diary):
    filled = diary.imputed()
    diary.set(threshold=8)
    assert diary.predicted()["prediction"].isna().all()
    assert (diary.status()["state"], len(diary.forecast())) == ("needs training", 0)
    assert_frame_equal(diary.imputed(), filled)


def test_a_rollback_restores_the_predictor(diary):
    before = diary.predicted()
    assert diary.train(predictor="last").predictor_id != before["model_id"].max()
    diary.rollback()
    assert_frame_equal(diary.predicted(), before)


def test_a_worker_trains_the_named_predictor(diary, cli, sql, drain):
    options = '{"epochs": 1}'
    sql(
        "select pgmiss.train('d', predictor => 'lstm', predictor_options => %s, force => true)",
        options,
    )
    drain()
    assert diary.models().query("published and is_predictor")[
        ["method", "options"]
    ].to_numpy().tolist() == [["lstm", '{"epochs": 1}']]
    for name in defaults.PREDICTORS:
        diary.schedule("train", "0 2 * * *", predictor=name)
    assert "Its options: missingness" in cli(
        "train", "d", "--predictor", "lstm", "-P", "size=3", status=1
    )


def test_a_predictor_that_does_far_worse_is_not_published(db, sql):
    rows = pgmiss.make_surveys(80, 4, entries=30, missing=0.1)
    dataset = db.load("d", rows[rows["athlete"] <= 70], **KEYS, outcome="condition")
    kept = dataset.train(**QUICK).predictor_id
    sql("update pgmiss_data.d set condition = 1 + abs(hashtext(athlete || ' ' || date)) % 10")
    db.load("d", rows[rows["athlete"] > 70], append=True)
    outcome = dataset.train()
    assert f"Predictor {outcome.trained_predictor_id} was not published" in outcome.message
    assert set(dataset.predicted()["model_id"]) == {kept}


def test_a_number_gets_an_interval(db, surveys):
    dataset = db.load("d", surveys, **KEYS, outcome="condition")
    dataset.train(**QUICK)
    made = dataset.predicted().dropna(subset="observed")
    assert 0.86 < made["observed"].between(made["lower"], made["upper"]).mean() < 0.96
    errors = (
        dataset.scores()
        .query("metric == 'mae' and validation == 'unseen subjects'")
        .set_index("method")["value"]
    )
    assert errors["logistic"] < errors["last"]


@pytest.mark.parametrize("levels", [['b"ad', "fair", "good"], [10, 20, 30], ["no", "yes", "yes"]])
def test_each_level_gets_a_probability(db, surveys, levels):
    surveys["condition"] = pd.cut(surveys["condition"], [0, 4, 6, 10], labels=False).map(
        dict(enumerate(levels))
    )
    dataset = db.load("d", surveys, **KEYS, outcome="condition", categorical=["condition"])
    dataset.train("last", predictor="boosted")
    made = dataset.predicted().dropna(subset="observed")
    shares = pd.DataFrame(map(json.loads, made["probabilities"]))
    assert_allclose(shares.sum(axis=1), 1, 1e-5)
    assert_allclose(shares.get("yes", shares.max(axis=1)), made["probability"], 1e-5)
    assert (made["prediction"] == made["observed"]).mean() > made["observed"].value_counts(
        normalize=True
    ).max()


@pytest.mark.parametrize(("ordered", "expected"), [(True, ["mid", "high"]), (False, ["mid"])])
def test_a_threshold_in_words(db, surveys, ordered, expected):
    surveys["condition"] = pd.cut(
        surveys["condition"], [0, 4, 6, 10], labels=["low", "mid", "high"], ordered=ordered
    )
    dataset = db.load("d", surveys, **KEYS, outcome="condition", threshold="mid")
    truth = surveys["condition"].isin(expected).astype(float).mask(surveys["condition"].isna())
    assert_array_equal(dataset.predicted()["observed"], truth)
    entries = model_s_entries(db)
    assert_array_equal(entries.labels, truth[entries.rows])


@pytest.mark.parametrize("way", ["file", "table", "column", "readings"])
def test_one_outcome_for_each_subject(db, sql, csv, stays, way):
    rows, deaths = stays
    keys = {"kind": "visits", "subject": "id", "time": "hour", "outcome": "died", "until": 6}
    if way == "column":
        rows = rows.merge(deaths[["id", "died"]][:-1], how="left")
    elif way == "table":
        sql(
            "create table deaths as select * from unnest(%s::int[], %s::int[]) t (id, died)",
            deaths["id"][:-1].tolist(),
            deaths["died"][:-1].tolist(),
        )
        keys["outcome_table"] = "deaths"
    else:
        keys["outcome_file"] = csv(deaths[:-1].to_csv(index=False))
    if way == "readings":
        rows, keys = (
            rows.melt(["id", "hour"]),
            keys | {"kind": "readings", "step": 1, "level": ["pulse"]},
        )
    dataset = db.load("d", rows, **keys)
    dataset.train(**QUICK)
    forecast, last = dataset.forecast(), dataset.predicted().groupby("id").tail(1)
    # A reading's period has to end by then.
    assert set(forecast["as_of"]) == set(last["hour"]) == {5 if way == "readings" else 6}
    assert last["observed"][:-1].tolist() == deaths["died"][:-1].tolist()
    assert last["trained_on"].tolist() == [True] * 119 + [False]
    areas = dataset.scores().query("metric == 'auroc'").set_index("method")
    assert 0.72 < areas["value"]["logistic"] < 0.93
    assert areas.loc["last", ["value", "cells"]].tolist() == [0.5, 119]


def test_later_outcomes_join_the_earlier_ones(db, cli, csv, stays):
    rows, deaths = stays
    dataset = db.load(
        "d",
        rows,
        kind="visits",
        subject="id",
        time="hour",
        outcome="died",
        until=0,
        outcome_file=deaths[:2],
        missing_codes=[-9],
    )
    cli("set", "d", "--outcome-file", csv("id,died\n1,1\n2,0\n3,-9\nnobody,1\n"))
    assert dataset.predicted()["observed"][:4].fillna(-1).tolist() == [deaths["died"][0], 1, 0, -1]
    assert "row 2, row 3" in cli("set", "d", "--outcome-file", csv("id,died\n1,1\n1,0\n"), status=1)


def test_readings_forecast_their_variables_and_the_outcome(db):
    keys = {
        "kind": "readings",
        "subject": "person",
        "time": "at",
        "amount": ["steps"],
        "timezone": "UTC",
        "level": ["*"],
    }
    dataset = db.load(
        "d", pgmiss.make_readings(8, 40), **keys, outcome="steps", threshold=8000, horizon="1 day"
    )
    dataset.train("multimodal_gru", max_steps=5, predictor="last")
    assert {"steps", "steps >= 8000"} < set(dataset.forecast()["variable"])
    with pytest.raises(pgmiss.InputError, match="rule learned"):
        dataset.set("heart_rate", rule="learned")


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda f: f["condition"] * 3 + 1, "gives away the outcome"),
        (lambda f: f["mood"].fillna(1).where(f["condition"] >= 6), "gives away the outcome"),
        (lambda f: f.groupby("athlete")["condition"].shift(-1), "gives away the next entry's"),
        (
            lambda f: f.groupby("athlete")["date"].transform(np.ptp).dt.days + 5,
            "how long each subject",
        ),
    ],
)
def test_a_leaking_input_stops_training_until_it_is_confirmed_or_carried(db, surveys, make, said):
    dataset = db.load("d", surveys.assign(oracle=make(surveys)), **KEYS, **GOOD)
    with pytest.raises(pgmiss.InputError, match=f"'oracle' .*{said}.*\nIf"):
        dataset.train(**QUICK)
    assert dataset.models().empty
    dataset.set(confirm=["oracle"])
    assert dataset.train(**QUICK).predicted
    dataset.set(confirm=None)
    dataset.set("oracle", type="carried")
    assert dataset.train(**QUICK).predicted


def test_leakage_in_real_files_is_found(db):
    keys = {"kind": "visits", "subject": "id", "time": "day", "outcome": "status", "threshold": 2}
    liver = db.load("liver", shared("data/pbcseq/pbcseq.csv"), **keys)
    with pytest.raises(pgmiss.InputError, match="never changes within a subject"):
        liver.train(**QUICK)
    liver.set(until=730)
    with pytest.raises(pgmiss.InputError, match=r"future:\n  'futime' [^\n]*\nIf"):
        liver.train(**QUICK)
    keys = {"kind": "surveys", "subject": "player_id", "time": "date", "outcome": "injury"}
    team = db.load("team", shared("data/soccermon/master_dataset.csv.gz"), **keys)
    with pytest.raises(
        pgmiss.InputError, match=r"--confirm injury_within_3d,injury_within_7d,injury_within_14d$"
    ):
        team.train(**QUICK)


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"outcome": "nothing"}, "is not a variable"),
        ({"threshold": 3}, "Name the outcome too"),
        ({"outcome": "mood", "threshold": "high"}, "threshold is not one"),
        ({"outcome": "mood", "horizon": 1}, "with its unit"),
        ({"outcome": "mood", "horizon": "0 days"}, "cannot be 0"),
        ({"outcome": "mood", "horizon": "next", "until": "9 days"}, "both until and a horizon"),
        ({"outcome": "mood", "threshold": 99}, "the same in every row"),
        ({"outcome": "mood", "horizon": "90 years"}, "Only 0 outcome"),
        ({"outcome": "mood", "until": "9 days"}, "has two values"),
        ({}, "has no outcome to predict"),
    ],
)
def test_an_outcome_that_cannot_be_learned_says_why(db, surveys, settings, error):
    with pytest.raises(pgmiss.InputError, match=error):
        db.load("d", surveys, **KEYS, **settings).train(**QUICK)


def test_a_reader_sees_the_predictions_of_its_own_subjects(db, sql, login, stays):
    rows, deaths = stays
    dataset = db.load("d", rows, kind="visits", subject="id", time="hour")
    dataset.grant_read("reader")
    sql(
        "alter table pgmiss_data.d enable row level security; create policy few on pgmiss_data.d using (id < 3)"
    )
    dataset.set(outcome="died", until=6, outcome_file=deaths)
    dataset.train(**QUICK)
    reader = login("reader")
    for view in ("predicted", "forecast", "issued", "by_subject"):
        assert reader(f"select distinct id from pgmiss.d_{view} order by 1") == [(0,), (1,), (2,)]
    assert reader.one("select sum(row_count) from pgmiss.d_patterns") == 30
    assert reader.one("select predictor from pgmiss.datasets") == "logistic"
