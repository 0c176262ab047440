"""What a train or a refresh publishes after rows are corrupted, replaced or change their unit."""

import numpy as np
import pytest

import pgmiss
from tests.support.data import KEYS
from tests.support.weights import make_weights

FAST = {"alpha": 0.8, "half_life": 5}


def weight_error(dataset, truth):
    rows = dataset.imputed()
    return np.sqrt(np.mean((rows["weight"] - truth)[rows["weight_imputed"]] ** 2))


def corrupt(sql):
    sql(
        "update pgmiss_data.d set weight = 900 + id where weight is not null and (id * 8 + day) % 31 = 0"
    )


@pytest.mark.parametrize("change", ["nothing", "a new variable", "a bound"])
def test_corrupt_rows_keep_the_published_model_and_are_reported(db, sql, cli, change):
    rows, truth = make_weights()
    dataset = db.load("d", rows, **KEYS)
    dataset.train(draws=2)
    corrupt(sql)
    dataset.refresh()
    before = weight_error(dataset, truth)
    if change == "a new variable":
        db.load(
            "d", rows[["id", "day"]].assign(pulse=rows["sbp"] / 2), append=True, add_columns=True
        )
    elif change == "a bound":
        dataset.set("sbp", upper=135)
    outcome = dataset.train()
    assert not outcome.published
    assert weight_error(dataset, truth) == pytest.approx(before, rel=0.01)
    assert "held back" in cli("status", status=1)
    assert sql.one("select pgmiss_private.keep_fresh('d')") is None
    assert sql.one("select count(*) from pgmiss.scores where published")
    if change == "a bound":
        for view in ("imputed", "draws"):
            assert sql.one(f"select max(sbp) from pgmiss.d_{view} where sbp_imputed") == 135
    sql("update pgmiss_data.d set weight = null where weight >= 900")
    assert dataset.train().published
    cli("status")


def test_a_model_that_loses_to_a_baseline_is_published_only_by_force(db, sql):
    rows, truth = make_weights()
    dataset = db.load("d", rows, **KEYS)
    outcome = dataset.train("knn", k=3)
    assert "worse than the baseline subject_mean" in outcome.message
    assert (outcome.published, dataset.status()["method"]) == (False, "subject_mean")
    assert weight_error(dataset, truth) < 2
    again = dataset.train()
    assert again.model_id == outcome.model_id
    tried = sql(
        "select method, options from pgmiss.models where model_id = %s", again.trained_model_id
    )
    assert tried == [("knn", {"k": 3})]
    assert dataset.train(force=True).published
    assert dataset.status()["method"] == "knn"
    assert not dataset.train().published
    assert "such as subject_mean" in sql.one("select problem from pgmiss.problems")


CONVERSIONS = {
    "to a smaller unit": lambda rows: rows.assign(weight=rows["weight"] * 2.2),
    "within the old range": lambda rows: rows.assign(weight=rows["weight"] * 0.85),
    "with an offset": lambda rows: rows.assign(weight=rows["weight"] - 40),
    "with other people": lambda _: (
        make_weights(seed=3)[0].eval("weight = weight / 6.35").eval("id = id + 999")
    ),
}


@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_a_refresh_retrains_after_a_change_of_unit(db, conversion):
    dataset = db.load("d", make_weights()[0], **KEYS)
    first = dataset.train("med_impute", **FAST, force=True).model_id
    db.load("d", CONVERSIONS[conversion](make_weights()[0]), replace=True)
    dataset.train("subject_mean", force=True)
    with pytest.raises(pgmiss.DatabaseError, match="'weight' changed its unit"):
        dataset.rollback(first)
    db.load("d", make_weights()[0], replace=True)
    outcome = dataset.refresh()
    assert outcome.published
    assert "This refresh retrained, since 'weight' changed" in outcome.message


def test_an_update_of_the_unit_is_refused_where_pgmiss_may_not_retrain(clinic, sql):
    clinic.set(keep_fresh=False)
    sql(f"update {clinic.table} set glucose = glucose / 18.0")
    with pytest.raises(pgmiss.DatabaseError, match=r"'glucose' changed its unit.*pgmiss train"):
        clinic.refresh()
    assert clinic.train().published
    seen, filled = sql("select avg(glucose) from pgmiss.clinic_imputed group by glucose_imputed")
    assert filled[0] == pytest.approx(seen[0], rel=0.1)


def test_new_subjects_however_many_and_unlike_are_filled_by_the_published_model(db):
    dataset = db.load("d", make_weights(50)[0], **KEYS)
    first = dataset.train("linear").model_id
    db.load(
        "d", make_weights(seed=1)[0].eval("id = id + 500").eval("weight = weight + 30"), append=True
    )
    assert dataset.refresh().model_id == first


def test_replaced_rows_cause_a_retrain_unless_keep_fresh_is_off(db):
    dataset = db.load("d", make_weights()[0], **KEYS)
    first = dataset.train("linear").model_id
    for keep_fresh, seed in ((False, 1), (True, 2)):
        dataset.set(keep_fresh=keep_fresh)
        db.load("d", make_weights(seed=seed)[0], replace=True)
        assert (dataset.refresh().model_id == first) != keep_fresh


@pytest.mark.parametrize("change", ["y = y * 10", "y = 1 - y"])
def test_a_change_in_a_table_of_outcomes_is_noticed_and_learned(db, sql, change):
    db.load("d", make_weights()[0], **KEYS)
    y = "avg(weight)" if "10" in change else "(avg(weight) > 90)::int"
    sql(f"create table ends as select id, {y} as y from pgmiss_data.d group by 1")
    dataset = db.attach(
        "d", "pgmiss_data.d", outcome="y", outcome_table="ends", until=3, confirm=["weight"]
    )
    dataset.train("linear", predictor="logistic")
    sql("delete from ends where id = 1000")
    assert sql("select state, changed_subjects from pgmiss.datasets") == [("needs refresh", 1)]
    assert dataset.refresh().subjects == 1
    sql(f"update ends set {change}")
    assert "'y' changed its unit or codes" in dataset.refresh().message
    means = dataset.predicted()[["prediction", "observed"]].mean()
    assert means["prediction"] == pytest.approx(means["observed"], rel=0.05)
