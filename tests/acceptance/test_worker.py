"""Real worker processes."""

import os
import signal
import socket
import urllib.error
import urllib.request
from pathlib import Path

import psycopg
import pytest

import pgmiss
from tests.support.data import KEYS
from tests.support.processes import job_process, until

# Options with which a train of `visits` goes on for minutes.
SLOW = {"tolerance": 0, "max_rounds": 10_000, "restarts": 1000}


@pytest.fixture
def d(db, visits):
    return db.load("d", visits, **KEYS)


@pytest.fixture
def job(sql):
    return lambda number, columns="status": sql(
        f"select {columns} from pgmiss.jobs where id = {number}"
    )[0]


def busy(d, job, **options):
    number = d.queue_train("opt_impute", **SLOW | options)
    until(lambda: job(number, "stage") == ("Fitting",))
    return number


def test_everything_from_sql_with_a_users_view_on_top(d, sql, start):
    sql("create table visits as table pgmiss_data.d; select pgmiss.drop_dataset('d')")
    attach = "select pgmiss.attach('c', 'public.visits', kind => 'visits', subject => 'id', time_column => 'day')"
    sql(attach)
    sql("create view mine as select count(*) = count(bmi) as whole from pgmiss.c_imputed")
    start()
    for method in ("mean", "linear"):
        number = sql.one("select pgmiss.train('c', method => %s)", method)
        assert sql.one("select pgmiss.wait(%s)", number) == "succeeded"
        assert sql.one("table mine")

    sql("insert into visits (id, day) values (1, 99999)")
    until(lambda: sql.one("table mine"))
    sql("select pgmiss.wait(%s)", sql.one("select pgmiss.rollback('c')"))
    assert sql.one("select method from pgmiss.datasets") == "mean"

    sql("alter table visits add pulse float8; update visits set pulse = 60 + id where day % 2 = 0")
    sql(attach)
    assert sql.one("table mine")
    until(lambda: sql.one("select count(*) = count(pulse) from pgmiss.c_imputed"))
    assert sql.one("table mine")


def test_two_workers_fire_each_tick_once_and_share_no_dataset(db, visits, sql, start, login):
    datasets = [db.load(name, visits, **KEYS) for name in "ab"]
    for each in datasets:
        each.train("mean")
        each.schedule("train", "0 0 1 1 *", method="linear")
    workers, reader = [start(), start()], login()
    sql("update pgmiss_private.schedule set next_run_at = now() + interval '3 seconds'")
    for each in datasets:
        for method in ("last", "subject_mean"):
            each.queue_train(method, force=True)

    def all_done():
        assert reader.one("select count(*) = count(bmi) from pgmiss.a_imputed")
        return sql.one("select count(*) from pgmiss.jobs where status = 'succeeded'") == 8

    until(all_done)
    assert sql("select dataset from pgmiss.jobs where requested_by = 'schedule' order by 1") == [
        ("a",),
        ("b",),
    ]
    assert sql("select count(*), max(attempts) from pgmiss.jobs") == [(8, 1)]
    assert not sql("""
        select from pgmiss.jobs x join pgmiss.jobs y using (dataset)
        where x.id < y.id and y.started_at < x.finished_at""")
    until(lambda: sum(each.log().count("succeeded") for each in workers) == 6)


def test_drain_does_what_is_due_and_stops(d, sql, start, db, visits):
    d.train("linear")
    resting = db.load("resting", visits, **KEYS)
    resting.train("linear")
    resting.set(keep_fresh=False)
    db.load("new", visits, **KEYS)
    for name in ("d", "resting"):
        sql(f"delete from pgmiss_data.{name} where id = 1")
    assert start("--drain").wait(60) == 0
    assert db.status()["state"].tolist() == ["fresh", "needs training", "needs refresh"]
    assert sql("table pgmiss.workers") == []


def test_a_bad_row_fails_once_readably_and_stays_out_of_the_log(d, db, sql, start, job):
    sql("insert into pgmiss_data.d (id, day, bmi) values (424242, 0, 'infinity')")
    worker, number = start(), d.queue_train()
    with pytest.raises(pgmiss.DatabaseError, match="'bmi', subject 424242"):
        db.wait(number)
    with pytest.raises(psycopg.Error, match="failed"):
        sql("select pgmiss.wait(%s)", number)
    assert job(number, "attempts") == (1,)
    until(lambda: "failed after" in worker.log())
    assert "424242" not in worker.log()
    assert "secret" not in worker.log()


def test_a_killed_job_is_retried_and_a_cancelled_one_is_stopped(d, db, start, job):
    worker = start()
    number = busy(d, job)
    os.kill(job_process(worker), signal.SIGKILL)
    until(lambda: job(number, "status, attempts") == ("running", 2))
    assert "out of memory" in job(number, "error")[0]
    assert db.cancel(number)
    assert "Published model" in db.wait(d.queue_train("linear"))
    assert d.models()["method"].tolist() == ["linear"]


def test_sigterm_hands_the_job_back(d, start, job):
    worker = start("--grace=0.2")
    number, child = busy(d, job), job_process(worker)
    worker.terminate()
    assert worker.wait(10) == 0
    assert job(number, "status, attempts") == ("queued", 0)
    assert not Path(f"/proc/{child}").exists()


def test_another_worker_takes_over_from_a_killed_one(d, start, job):
    first = start("--lease=1")
    number = busy(d, job)
    first.kill()
    second = start()
    until(lambda: f":{second.pid}:" in job(number, "worker")[0])
    assert job(number, "attempts") == (2,)


def test_a_run_that_lost_its_lease_cannot_publish(d, sql, monkeypatch):
    from pgmiss.db import publish

    def late(*arguments, real=publish.publish):
        real(*arguments)
        sql(
            "update pgmiss_private.job set lease_until = now(); select pgmiss_private.fail_expired_jobs()"
        )

    monkeypatch.setattr(publish, "publish", late)
    with pytest.raises(pgmiss.DatabaseError, match="lease ran out"):
        d.train("linear")
    assert d.models().empty
    assert not d.imputed()["bmi_imputed"].any()


def test_a_train_in_this_process_waits_for_the_workers_job(d, db, start, job):
    start()
    number = busy(d, job)
    assert d.train(
        "linear", on_stage=lambda stage: "Waiting" in stage and db.cancel(number)
    ).published
    assert job(number) == ("cancelled",)


def test_it_reconnects_and_reports_its_health_on_loopback(visits, start):
    def get(path):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}") as response:
                return response.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    db = pgmiss.connect()
    dataset = db.load("d", visits, **KEYS)
    start("--metrics-port", port, database=db.url)
    assert get("/health") == "ok\n"
    assert f"0100007F:{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()
    db.stop()
    until(lambda: get("/health") == 503)
    db.wait(dataset.queue_train("linear"))
    assert get("/health") == "ok\n"
    until(
        lambda: 'pgmiss_job_seconds_count{outcome="succeeded",task="train"} 1.0' in get("/metrics")
    )
    assert 'pgmiss_jobs_queued{dataset="d"} 0.0' in get("/metrics")
