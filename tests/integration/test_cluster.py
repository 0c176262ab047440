"""A Dask cluster gives the same results as one machine."""

import os
import signal
import subprocess
import sys
import threading

import pytest
from distributed import Client

import pgmiss
from pgmiss.jobs import filling
from tests.support.data import KEYS
from tests.support.database import results
from tests.support.processes import until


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


def test_a_killed_dask_worker_loses_nothing(db, sql, visits, cluster, small_batches, start):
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
