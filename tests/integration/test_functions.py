"""The SQL functions, with no worker."""

import subprocess

import psycopg
import pytest

import pgmiss
from pgmiss.db import embedded
from pgmiss.imputation.methods import METHODS
from pgmiss.settings import defaults
from tests.support.data import KEYS


@pytest.fixture
def small(db, sql):
    sql("""
        create table t (id, day, x, kind) as values
            ('a', date '2024-01-01', 10.5, 'p'), ('a', '2024-01-02', null, null),
            ('a', '2024-01-03', 20.5, 'p'), ('b', '2024-01-01', 7, null);
        select pgmiss.attach('d', 't', kind => 'visits', subject => 'id', time_column => 'day')""")
    db.dataset("d").train("linear")
    return db.dataset("d")


@pytest.mark.parametrize(
    ("call", "sqlstate"),
    [
        ("train('nope')", "PM002"),
        ("train('d', method => 'magic')", "PM001"),
        ("train('d', options => '[1]')", "PM001"),
        ("refresh(null)", "PM002"),
        ("cancel(99)", "PM002"),
        ("wait(99)", "PM002"),
        ("wait(pgmiss.train('d'))", "PM007"),
        ("rollback('d')", "PM002"),
        ("schedule('d', 'dance', '@daily')", "PM001"),
        ("schedule('d', 'train', '@daily', 'CET')", "PM001"),
        ("schedule('d', 'train', '@daily', 'Mars/Base')", "PM001"),
        ("schedule('d', 'refresh', '@daily', method => 'last')", "PM001"),
        ("set_variable('d', 'x', type => 'big')", "PM001"),
        ("grant_read('d', 'reader')", "PM005"),
        ("attach('d', 'pg_class', 'visits', 'oid', 'relpages')", "PM003"),
        ("value_at('nope', 'a', 'x', '2024-01-01')", "PM002"),
        ("value_at('d', 'a', 'y', '2024-01-01')", "PM002"),
        ("value_at('d', 'a', 'x', 'noon')", "PM001"),
        ("value_at('d', 'a', 'kind', '2024-01-01')", "PM001"),
    ],
)
def test_errors_have_a_sqlstate_and_a_hint(small, sql, call, sqlstate):
    with pytest.raises(psycopg.Error) as raised:
        sql(f"select pgmiss.{call}")
    assert raised.value.sqlstate == sqlstate
    assert raised.value.diag.message_hint


def test_a_reader_can_read_single_values(small, sql, login):
    sql("grant select on t to reader; select pgmiss.grant_read('d', 'reader')")
    reader = login("reader")
    assert reader("""
        select pgmiss.value_at('d', 'a', 'x', '2024-01-02'), pgmiss.value_at('d', 'a', 'x', '2024-01-09'),
            pgmiss.value_at('d', $$' or ''='$$, 'x', '2024-01-01'), pgmiss.missing_count('d'),
            pgmiss.missing_count('d', 'a'), pgmiss.missing_count('d', 'b', '2024-01-01')
    """) == [(15.5, None, None, 3, 2, 1)]
    assert reader("""
        select pgmiss.value_at('d', id, 'x', day), pgmiss.missing_count('d', id, day) from t order by 1
    """) == [(7, 1), (10.5, 0), (15.5, 2), (20.5, 0)]
    for query in ("select pgmiss.train('d')", "table pgmiss.jobs"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            reader(query)


def test_value_at_takes_numbers_as_keys(db, sql, csv):
    db.load("n", csv("id,day,x\n1,0,2.5\n1,3,4\n"), **KEYS)
    assert sql.one("select pgmiss.value_at('n', 1, 'x', 3)") == 4


def test_nothing_is_granted_to_public(small, sql):
    assert (
        sql("""
        select name from (
            select proname::text, pronamespace, coalesce(proacl, acldefault('f', proowner)) from pg_proc
            union all select relname, relnamespace, relacl from pg_class
            union all select nspname, oid, nspacl from pg_namespace
        ) objects (name, home, acl), aclexplode(acl)
        where home::regnamespace::text like 'pgmiss%' and grantee = 0""")
        == []
    )


def test_sql_and_the_cli_know_every_method(small, sql):
    assert set(defaults.METHODS) == set(METHODS)
    assert len({small.queue_train(method) for method in METHODS}) == len(METHODS)


def test_equal_requests_are_one_job_until_it_starts(small, db, sql):
    first = small.queue_train()
    assert small.queue_train() == first != small.queue_train(k=3)
    assert small.queue_refresh() == small.queue_refresh()
    claim = "select id from pgmiss_private.claim('test', '1 minute')"
    assert (sql(claim), sql(claim)) == ([(first,)], [])
    assert small.queue_train() != first
    assert [db.cancel(first), db.cancel(first)] == [True, False]


def test_a_job_does_not_start_before_a_joining_request_commits(small, sql, login):
    job, writer = small.queue_refresh(), login()
    writer("begin")
    assert writer.one("select pgmiss.refresh('d')") == job
    claim = "select id from pgmiss_private.claim('test', '1 minute')"
    assert sql(claim) == []
    writer("commit")
    assert sql(claim) == [(job,)]


def test_wait_says_why_it_could_never_end(small, db, sql):
    job = small.queue_refresh()
    with pytest.raises(pgmiss.DatabaseError, match="still queued"):
        db.wait(job, timeout=0.1)
    with pytest.raises(pgmiss.DatabaseError, match="no worker"):
        db.wait(job)
    with pytest.raises(psycopg.Error, match="REPEATABLE READ"):
        sql(f"begin isolation level repeatable read; select pgmiss.wait({job})")


def test_lost_leases_are_retried_and_then_fail(small, sql):
    job = small.queue_refresh()
    for _ in range(3):
        assert sql.one("select id from pgmiss_private.claim('gone', '-1 second')") == job
        sql(
            "select pgmiss_private.fail_expired_jobs(); update pgmiss_private.job set run_after = now()"
        )
    [(status, error)] = sql("select status, error from pgmiss.jobs where id = %s", job)
    assert status == "failed"
    assert "gone stopped answering" in error


def test_old_jobs_are_pruned(small, sql):
    sql("select pgmiss.cancel(pgmiss.refresh('d')) from generate_series(1, 130)")
    assert sql("select task, count(*) from pgmiss.jobs group by 1 order by 1") == [
        ("refresh", 100),
        ("train", 1),
    ]


def test_the_printed_script_installs_the_same_schema(cli, direct_url, new_database, admin):
    programs, empty = admin.server.programs or embedded.binaries(), new_database("template0")
    psql = [programs / "psql", "-v", "ON_ERROR_STOP=1", empty]
    subprocess.check_output(psql, input=cli("init", "--sql").encode())
    subprocess.check_output(psql, input=cli("init", "--sql", "--from", latest(direct_url)).encode())
    assert not pgmiss.connect(empty).install()
    by_script, by_init = (
        [
            line
            for line in subprocess.check_output([programs / "pg_dump", "-s", each]).splitlines()
            if b"restrict " not in line
        ]
        for each in (empty, direct_url)
    )
    assert by_script == by_init


def latest(url):
    return pgmiss.connect(url).query("table pgmiss.alembic_version")["version_num"][0]
