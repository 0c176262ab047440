"""`forget` erases a subject from tables and models."""

import numpy as np
import pytest

import pgmiss
from tests.support.data import KEYS
from tests.support.database import contents, views_of

WITH_SUBJECTS = """
    select attrelid::regclass::text, attname from pg_attribute join pg_class c on c.oid = attrelid
    where relnamespace::regnamespace::text ~ '^pgmiss' and relkind = 'r' and attname in ('subject', 'id') and relname !~ '^(dataset|model|job)$'
"""


def holding(sql, subject):
    return {
        table
        for table, key in sql(WITH_SUBJECTS)
        if sql(f"select from {table} where {key}::text = '{subject}' limit 1")
    }


def test_a_subject_is_gone_from_every_table_and_the_others_keep_their_fills(everything, sql, cli):
    others = {
        v: contents(sql, v, "id <> 3")
        for name in everything
        for v in views_of(sql, name)
        if v.endswith(("cells", "draws", "issued"))
    }
    assert len(holding(sql, 3)) > 20
    for name, dataset in everything.items():
        if name.startswith("own"):
            assert "still has this subject" in cli("forget", name, 3)
            sql(f"delete from {dataset.table} where id = 3")
        said = sql.one("select pgmiss.forget(%s, 3)", name)
        assert (f"{dataset.table}, is yours to clean" in said) == name.startswith("own")
    assert holding(sql, 3) == set()
    assert {view: contents(sql, view) for view in others} == others
    assert sql("select distinct bytes from pgmiss.models") == [(0,)]
    assert sql("select distinct state from pgmiss.datasets") == [("needs training",)]
    for dataset in everything.values():
        method = dataset.status()["method"]
        dataset.train()
        assert (dataset.status()["method"], dataset.status()["state"]) == (method, "fresh")


def test_no_stored_byte_holds_the_subjects_values(db, sql, visits, csv):
    visits = visits.astype({"id": str}).replace({"id": {"3": "needle"}})
    visits.loc[visits["id"] == "needle", "bmi"] = 27.123456789
    file = csv(visits.to_csv(index=False) + "needle,never,,,,,,\nneedle,1\n")
    dataset = db.load("d", file, skip_bad_rows=True, **KEYS)
    for method in ("knn", "fcs", "med_impute"):
        dataset.train(method, force=True, draws=2)

    def traces():
        tables = sql(
            "select oid::regclass::text from pg_class where relnamespace::regnamespace::text ~ '^pgmiss' and relkind = 'r'"
        )
        pattern = "|".join(
            ["needle", b"needle".hex(), "27.123456789", np.float64(27.123456789).tobytes().hex()]
        )
        return [
            name
            for (name,) in [*tables, ("pg_stats",)]
            if sql(f"select from {name} t where t::text ~ '{pattern}' limit 1")
        ]

    assert {"pgmiss_private.model", "pgmiss_private.skipped_row", "pg_stats"} <= set(traces())
    dataset.forget("needle")
    assert traces() == []
    with pytest.raises(pgmiss.DatabaseError, match="erased"):
        dataset.rollback(dataset.status()["model_id"])
    sql("update pgmiss_data.d set bmi = 30 where id = '1'")
    with pytest.raises(pgmiss.DatabaseError, match="pgmiss train"):
        dataset.refresh()


def test_only_models_that_learned_from_the_subject_are_erased(clinic, sql):
    sql(f"delete from {clinic.table} where id = 3")
    clinic.train("linear", force=True)
    assert "erased 0 models" in clinic.forget(123456)
    assert "erased 1 model." in clinic.forget("3")
    assert sql("select method, state from pgmiss.datasets") == [("linear", "fresh")]
    assert clinic.models()["method"].tolist() == ["linear"]
    with pytest.raises(pgmiss.InputError, match="does not fit"):
        clinic.forget("three")


def test_a_run_that_has_read_the_subject_cannot_publish(clinic):
    with pytest.raises(pgmiss.DatabaseError, match="Nothing was published"):
        clinic.train(
            "knn", force=True, on_stage=lambda stage: stage == "Publishing" and clinic.forget(3)
        )


def test_a_detached_dataset_forgets_too(everything, sql):
    everything["diary"].detach()
    before = holding(sql, 3)
    everything["diary"].forget(3)
    assert before - holding(sql, 3) == {"pgmiss_data.diary", "pgmiss_private.issued_2"}
