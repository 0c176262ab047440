"""Sampling and batching change how the work is done, and not its result."""

from contextlib import closing

import numpy as np
import pytest

import pgmiss
from pgmiss.db import publish
from pgmiss.db.catalog import AttachedDataset
from pgmiss.db.server import Server
from pgmiss.jobs import drift
from tests.support.data import KEYS
from tests.support.database import contents, results
from tests.support.processes import until


@pytest.fixture
def read_in_batches(small_batches, monkeypatch):
    """As with a large dataset, the check for drift reads a sample, and each batch its own rows."""
    monkeypatch.setattr(drift, "_CHECKED_CELLS", 1500)


def test_batches_and_a_spool_on_disk_give_the_same_views(
    everything, sql, small_batches, monkeypatch
):
    monkeypatch.setattr(publish, "_IN_MEMORY", 100)
    for name, dataset in everything.items():
        before = results(sql, name)
        dataset.rollback(dataset.status()["model_id"])
        assert results(sql, name) == before
        assert dataset.status()["state"] == "fresh"


def test_training_on_a_sample_still_fills_every_subject(
    db, sql, visits, small_batches, monkeypatch
):
    monkeypatch.setattr(AttachedDataset, "sampled_cells", 600)
    visits["rare"] = np.where((visits["id"] == 7) & (visits.index % 2 == 0), visits.index, np.nan)
    dataset = db.load("d", visits, **KEYS, variables={"rare": {"always_measured": True}})
    assert dataset.train("knn", force=True).subjects == 60
    assert dataset.imputed().notna().all(axis=None)
    assert sql.one("select cardinality(subject_keys) from pgmiss_private.model") < 25
    assert dataset.models()["row_count"].tolist() == [len(visits)]
    drift = dataset.drift()
    assert drift["at_training"].tolist() == pytest.approx(drift["now"].tolist())


def test_all_batches_read_one_snapshot(clinic, sql, read_in_batches):
    def change(stage):
        if stage.startswith("Filling ("):
            sql(f"update {clinic.table} set bmi = 99 where id = 60")

    clinic.rollback(clinic.status()["model_id"], on_stage=change)
    assert clinic.status()["changed_subjects"] == 1


def test_a_workers_kept_connections_can_fill_in_batches(clinic, sql, url, read_in_batches):
    before = results(sql, "clinic")
    with closing(Server(url, keep_connections=True)) as server:
        assert pgmiss.Database(server).dataset("clinic").rollback(1).subjects == 60
    assert results(sql, "clinic") == before


def test_a_job_outlasts_the_loss_of_its_idle_connection_and_leaves_none(url, sql, visits):
    others = "from pg_stat_activity where datname = current_database() and usename = user and pid <> pg_backend_pid()"

    def disconnect(stage):
        sql(f"select pg_terminate_backend(pid, 5000) {others} and state = 'idle'")

    dataset = pgmiss.connect(url).load("d", visits, **KEYS)
    assert dataset.train("linear", on_stage=disconnect).published
    if url == sql.url:  # A pooler keeps its own.
        until(lambda: not sql(f"select {others}"), 10)


def test_stored_rows_show_what_the_join_would(db, sql, visits):
    dataset = db.load(
        "d", visits.assign(note=visits["id"].astype(str)), carry=["note"], step=400, **KEYS
    )
    dataset.train("linear")
    assert sql("table pgmiss_private.whole_1") == [(True,)]
    sql("""update pgmiss_data.d set bmi = null where id = 1; update pgmiss_data.d set glucose = 1, note = 'new' where id = 2;
        delete from pgmiss_data.d where id = 3; insert into pgmiss_data.d (id, day, bmi) values (999, 0, 20)""")
    assert not sql(
        "select from pgmiss.d_imputed where id = 1 and bmi is not null and not bmi_imputed"
    )
    assert (
        sql.one("select count(*) from pgmiss.d_imputed where id = 1 and bmi is null")
        >= visits.query("id == 1")["bmi"].count()
        > 0
    )
    stored = contents(sql, "d_imputed")
    sql("delete from pgmiss_private.whole_1")
    assert contents(sql, "d_imputed") == stored
