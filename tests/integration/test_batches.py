"""Samples, batches and clusters change where the work is done, and not its result."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import closing

import numpy as np
import pytest
from distributed import Client

import pgmiss
from pgmiss.core import executors
from pgmiss.db import publish
from pgmiss.db.server import Server
from pgmiss.jobs import drift, filling, training
from tests.support.data import KEYS
from tests.support.database import contents, views_of
from tests.support.processes import until


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(filling, "_MOST_CELLS", 100)


@pytest.fixture
def read_in_batches(small_batches, monkeypatch):
    """As with a large dataset, the check for drift reads a sample, and each batch its own rows."""
    monkeypatch.setattr(drift, "_CHECKED_CELLS", 1500)


def results(sql, name):
    return [contents(sql, view) for view in views_of(sql, name) if "issued" not in view]


def test_batches_and_a_spool_on_disk_give_the_same_views(
    everything, sql, small_batches, monkeypatch
):
    monkeypatch.setattr(publish, "_IN_MEMORY", 100)
    for name, dataset in everything.items():
        before = results(sql, name)
        dataset.rollback(dataset.status()["model_id"])
        assert results(sql, name) == before
        assert dataset.status()["state"] == "fresh"


def test_a_sample_is_learned_from_and_everyone_is_filled(
    db, sql, visits, small_batches, monkeypatch
):
    monkeypatch.setattr(training, "_CELLS", 600)
    visits["rare"] = np.where((visits["id"] == 7) & (visits.index % 2 == 0), 3.5, np.nan)
    dataset = db.load("d", visits, **KEYS)
    assert dataset.train("knn", force=True).subjects == 60
    assert dataset.imputed().notna().all(axis=None)
    assert sql.one("select cardinality(subject_keys) from pgmiss_private.model") < 25
    assert dataset.models()["row_count"].tolist() == [len(visits)]
    drift = dataset.drift()
    assert drift["at_training"].tolist() == pytest.approx(drift["now"].tolist())


def test_all_batches_read_one_moment(clinic, sql, read_in_batches):
    def change(stage):
        if stage.startswith("Filling ("):
            sql(f"update {clinic.table} set bmi = 99 where id = 60")

    clinic.rollback(clinic.status()["model_id"], on_stage=change)
    assert clinic.status()["changed_subjects"] == 1


def test_a_worker_s_kept_connections_can_fill_in_batches(clinic, sql, url, read_in_batches):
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


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler and two workers, each a process of its own, on loopback."""
    folder = tmp_path_factory.mktemp("dask")
    common = [
        "--host=127.0.0.1",
        "--no-dashboard",
        "--dashboard-address=127.0.0.1:0",
        f"--scheduler-file={folder}/address",
    ]
    with (folder / "log").open("w") as log:

        def start(role, *options):
            return subprocess.Popen(
                [sys.executable, "-m", f"distributed.cli.dask_{role}", *common, *options],
                stderr=log,
                cwd=folder,
                env=os.environ | {"DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False"},
            )

        processes = [
            start("scheduler", "--port=0"),
            *(start("worker", "--nthreads=1", "--no-nanny") for _ in range(2)),
        ]
    try:
        with Client(scheduler_file=folder / "address", set_as_default=False) as client:
            client.wait_for_workers(2, timeout=90)
            client.address, client.log = client.scheduler.address, (folder / "log").read_text
            yield client
    finally:
        for each in processes:
            each.kill()
            each.wait()


def test_a_cluster_gives_the_local_result(db, sql, cli, cluster, small_batches, monkeypatch):
    diary = pgmiss.make_surveys(12, 20).iloc[:, :6]
    options = {
        "kind": "surveys",
        "subject": "athlete",
        "time": "date",
        "outcome": "condition",
        "horizon": "next",
    }
    train = ("--method", "med_impute", "--predictor", "logistic", "--draws", 2)
    for name, where in (("here", ()), ("there", ("--cluster", cluster.address))):
        db.load(name, diary, **options)
        cli("train", name, *train, *where)
        sql(f"update pgmiss_data.{name} set mood = 3 where athlete < 5")
        cli("refresh", name, *where)
        # From here on this process cannot fill a batch, so the cluster's workers must.
        monkeypatch.setattr(filling.Filler, "__call__", lambda *_: pytest.fail("Filled here."))
    here, there = db.dataset("here"), db.dataset("there")
    for view in ("cells", "draws", "predicted"):
        ours, theirs = (
            each.view(view).drop(columns="model_id", errors="ignore") for each in (here, there)
        )
        assert ours.equals(theirs)
    assert here.scores()["value"].tolist() == there.scores()["value"].tolist()


def test_a_bad_row_is_an_error_here_and_stays_out_of_the_clusters_log(clinic, sql, cluster, url):
    sql(f"update {clinic.table} set bmi = 'infinity' where id = 7")
    with pytest.raises(pgmiss.InputError, match="subject 7"):
        clinic.refresh(cluster=cluster.address)
    assert "secret" not in cluster.log()
    assert "subject 7" not in cluster.log()


def test_a_killed_worker_loses_nothing(db, sql, visits, cluster, small_batches, start):
    dataset = db.load("d", visits, **KEYS)
    dataset.train("med_impute")
    before, killed = results(sql, "d"), threading.Event()

    def kill(stage):
        if stage.startswith("Filling (") and not killed.is_set():
            killed.set()
            busiest = max((busy := cluster.processing()), key=lambda worker: len(busy[worker]))
            os.kill(cluster.run(os.getpid)[busiest], signal.SIGKILL)

    assert dataset.rollback(1, cluster=cluster.address, on_stage=kill).subjects == 60
    until(lambda: len(cluster.nthreads()) == 1)
    assert results(sql, "d") == before
    job = dataset.queue_train("linear", force=True)
    assert start("--drain", "--cluster", cluster.address).wait() == 0
    assert "Published" in db.wait(job)


def test_results_come_in_order_and_an_error_ends_the_rest():
    begun = []

    def work(number):
        begun.append(number)
        return 1 / (5 - number)

    assert list(executors.Local().map(work, range(4))) == [1 / 5, 1 / 4, 1 / 3, 1 / 2]
    with pytest.raises(ZeroDivisionError):
        list(executors.Local().map(work, range(1000)))
    assert max(begun) < 20
