"""Stored models: their records, rollback and pruning."""

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import pgmiss


def test_a_model_records_how_it_was_made(clinic, sql):
    clinic.train(seed=7, force=True)
    sql(f"update {clinic.table} set bmi = 20 where id = 1")
    clinic.train(force=True)
    rows = sql(
        "select method, options, seed, versions, fingerprint from pgmiss.models order by model_id"
    )
    assert rows[2][:3] == ("med_impute", {"alpha": 0.5, "half_life": 700}, 7)
    assert {"pgmiss", "python", "numba"} <= set(rows[0][3])
    assert rows[0][4] == rows[1][4] != rows[2][4]


def test_a_retrain_repeats_the_published_method_and_options(clinic, sql):
    clinic.train("med_impute", half_life=np.inf, k=np.int64(5), seed=3, force=True)
    assert clinic.train().published
    assert sql("select options, seed from pgmiss.models where published") == [
        ({"half_life": "Infinity", "k": 5}, 3)
    ]


def test_a_worse_model_is_not_published_but_new_rows_are_filled(db, clinic, sql):
    sql(f"insert into {clinic.table} (id, day) values (1, 99999)")
    outcome = clinic.train("mean")
    assert not outcome.published
    assert (clinic.status()["method"], clinic.status()["state"]) == ("med_impute", "fresh")
    assert "is worse than" in db.jobs()["message"].iloc[-1]
    assert clinic.rollback(outcome.trained_model_id).model_id == outcome.trained_model_id


def test_rollback_restores_the_earlier_fills(clinic):
    before = clinic.cells()
    clinic.train("mean", force=True)
    clinic.rollback()
    assert_frame_equal(clinic.cells(), before)
    clinic.set(direction="past")
    with pytest.raises(pgmiss.DatabaseError, match="other settings"):
        clinic.rollback()


def test_old_models_are_pruned(clinic):
    clinic.set(keep_models=2)
    for _ in range(3):
        last = clinic.train("linear", force=True).model_id
    for _ in range(3):
        rejected = clinic.train("mean").trained_model_id
    assert clinic.models()["model_id"].tolist() == [last - 1, last, rejected]


def test_a_refresh_touches_only_changed_subjects_and_else_writes_nothing(clinic, sql):
    number = sql.one("select id from pgmiss_private.dataset")
    fills = f"select xmin::text, subject from pgmiss_private.fills_{number}"
    before = set(sql(fills))
    sql(f"insert into {clinic.table} (id, day) values (5, 99999)")
    clinic.refresh()
    assert {subject for _, subject in before ^ set(sql(fills))} == {5}

    written = "select count(*), max(xmin::text::bigint) from pgmiss_private.{}"
    tables = ("job", "dataset", "model")
    before = [sql(fills), *(sql(written.format(each)) for each in tables)]
    assert clinic.refresh().subjects == 0
    assert [sql(fills), *(sql(written.format(each)) for each in tables)] == before


def test_status_shows_drift_and_fails_while_stale_or_failed(clinic, sql, cli):
    cli("schedule", "set", "clinic", "train", "0 2 1 1 *")
    assert "-01-0" in cli("status")
    sql(f"""
        insert into {clinic.table} (id, day, sex, systolic, glucose, smoking, diabetes)
        select 900, n, 'male', 120, 90, 'never', false from generate_series(1, 40) n""")
    assert "to 100%" in cli("status", status=1)
    assert clinic.drift().set_index("variable")["in_new_rows"][["bmi", "sex"]].tolist() == [1, 0]
    clinic.refresh()
    cli("status", "clinic")
    cli("train", "clinic", "-O", "alpha.typo=1", status=1)
    assert "(train) failed: alpha names 'typo'" in cli("status", status=1)
    cli("train", "clinic")
    cli("status")
