"""Readings from feed to fills and forecasts, with multimodal_gru."""

import pandas as pd
import psycopg
import pytest
from pandas.testing import assert_frame_equal

import pgmiss
from pgmiss.synthetic.readings import ZONE

KEYS = {"kind": "readings", "subject": "person", "time": "at"}
QUICK = {"method": "multimodal_gru", "max_steps": 20}


def make_feed():
    return pgmiss.make_readings(8, 60).query("variable != 'sleep_minutes'")


@pytest.fixture(scope="module")
def wear_template(template):
    def build(db, sql):
        dataset = db.load("wear", make_feed(), timezone=ZONE, amount=["steps"], level=["*"], **KEYS)
        dataset.train(**QUICK)

    return template(build)


@pytest.fixture
def wear(wear_template, db):
    return db.dataset("wear")


def test_each_variable_is_forecast_three_of_its_own_steps_ahead(wear):
    forecast = wear.forecast()
    last = wear.dedup().groupby("person")["at"].max()
    assert (forecast["as_of"] == forecast["person"].map(last)).all()
    days = (pd.to_datetime(forecast["target_time"]) - pd.to_datetime(forecast["as_of"])).dt.days
    ahead = days.groupby(forecast["variable"]).agg(set).to_dict()
    assert ahead == {"steps": {1, 2, 3}, "heart_rate": {1, 2, 3}, "weight": {1, 8, 15}}
    assert not (
        (forecast["lower"] > forecast["value"]) | (forecast["value"] > forecast["upper"])
    ).any()
    scored = wear.scores().query("metric == 'forecast_rmse_3' and variable == 'steps'")
    assert set(scored["method"]) == {"multimodal_gru", "last", "subject_mean"}


def test_a_variable_not_seen_lately_gets_no_forecast(wear, sql):
    sql(
        "delete from pgmiss_data.wear where person = 1 and variable = 'steps' and at > '2024-04-01'"
    )
    sql("delete from pgmiss_data.wear where person = 2 and variable = 'steps'")
    wear.refresh()
    assert set(wear.forecast().query("variable == 'steps'")["person"]) == set(range(3, 9))


def test_a_new_device_needs_no_training_and_a_refresh_equals_a_rebuild(db, wear):
    model, before = wear.status()["model_id"], wear.forecast()
    ring = make_feed().query("person == 1 and variable == 'heart_rate'")
    ring = ring.assign(device="ring", at=ring["at"] + pd.Timedelta(days=3))
    db.load("wear", ring, append=True)
    outcome = wear.refresh()
    assert (outcome.model_id, outcome.subjects) == (model, 1)
    refreshed = wear.forecast(), wear.imputed()
    assert refreshed[0]["as_of"][0] > before["as_of"][0]
    wear.rollback(model)
    assert_frame_equal(wear.forecast(), refreshed[0], check_exact=True)
    assert_frame_equal(wear.imputed(), refreshed[1], check_exact=True)


def test_a_new_variable_trains_its_own_gru_alone(db, wear, sql):
    sleep = pgmiss.make_readings(8, 60).query("variable == 'sleep_minutes'")
    db.load("wear", sleep, append=True, level=["sleep_minutes"])
    wear.train()
    summary = sql.one("select summary from pgmiss.models where published")
    assert (summary["grus"], summary["inherited_grus"]) == (4, 3)
    assert "sleep_minutes" in set(wear.forecast()["variable"])


def test_forecasts_go_with_their_subject_their_model_and_their_bounds(wear, sql):
    sql("delete from pgmiss_data.wear where person = 1")
    assert 1 not in set(wear.forecast()["person"])
    wear.refresh()
    wear.set("steps", upper=5000)
    assert wear.forecast().empty
    wear.train()
    assert wear.forecast().query("variable == 'steps'")[["value", "upper"]].max(axis=None) == 5000
    wear.train("linear", force=True)
    assert wear.forecast().empty


def test_a_reader_sees_only_its_own_subjects_forecasts(wear, sql, login):
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        login("reader")("table pgmiss.wear_forecast")
    wear.grant_read("reader")
    sql("alter table pgmiss_data.wear enable row level security")
    sql("create policy own on pgmiss_data.wear using (person = 2)")
    assert login("reader")("select distinct person from pgmiss.wear_forecast") == [(2,)]


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (pd.date_range("2024-01-01", periods=33, freq="MS"), "1 month"),
        (pd.date_range("2024-03-30", periods=33, freq="h", tz="UTC"), "1 hour"),
        (pd.timedelta_range(0, periods=33, freq="5min"), "5 minutes"),
        (pd.Index(range(0, 330, 10)), 10),
    ],
)
def test_target_times_follow_any_kind_of_step(db, times, step):
    frame = pd.DataFrame({"person": 1, "at": times[:30], "variable": "x", "value": range(30)})
    dataset = db.load("d", frame, step=step, level=["x"], **KEYS)
    dataset.train(**QUICK)
    assert pd.Index(dataset.forecast()["target_time"]).astype(times.dtype).equals(times[30:])
