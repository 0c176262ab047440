"""However a loaded table is written to, its views are current and its state is true."""

import numpy as np
import pandas as pd
import pytest

import pgmiss
from pgmiss.db.embedded import EmbeddedServer
from tests.support.data import KEYS
from tests.support.database import Sql, contents
from tests.support.environment import PROGRAMS
from tests.support.processes import until

EDIT = "update {table} set {value} = 55 where id = 1; delete from {table} where id = 2"
UNSEEN_WRITES = {
    "triggers off": f"alter table {{table}} disable trigger user; {EDIT}",
    "off and on": f"alter table {{table}} disable trigger user; {EDIT}; alter table {{table}} enable trigger user",
    "off and always": f"""alter table {{table}} disable trigger pgmiss_update, disable trigger pgmiss_delete; {EDIT};
        alter table {{table}} enable always trigger pgmiss_update, enable always trigger pgmiss_delete""",
    "triggers dropped": f"drop trigger pgmiss_update on {{table}}; drop trigger pgmiss_delete on {{table}}; {EDIT}",
    "through a parent": f"""create table parent (like {{table}}); alter table {{table}} inherit parent;
        {EDIT.replace("{table}", "parent")}; alter table {{table}} no inherit parent""",
}


def load(db, kind):
    ids, days = np.divmod(np.arange(40), 8)
    rows = pd.DataFrame({"id": ids, "day": days, "x": np.where(days == 3, np.nan, 70.5 + days)})
    if kind == "readings":
        rows = rows.dropna().melt(["id", "day"])
    options = {"level": ["x"], "step": 1} if kind == "readings" else {}
    dataset = db.load("d", rows, **KEYS | {"kind": kind}, **options)
    dataset.train("linear")
    return dataset


@pytest.fixture(scope="module", params=["visits", "readings"])
def dataset_template(request, template):
    return template(lambda db, sql: load(db, request.param))


@pytest.fixture
def dataset(dataset_template, db):
    return db.dataset("d")


def in_table(statements, dataset):
    value = "value" if dataset.status()["kind"] == "readings" else "x"
    return statements.format(table="pgmiss_data.d", value=value)


def is_tracked(sql):
    return sql.one("select pgmiss_private.is_tracked(1, 'pgmiss_data.d')")


def check_edit_is_seen(dataset, sql):
    values = "select distinct id, x from pgmiss.d_imputed where id in (1, 2) and {}"
    assert sql(values.format("not x_imputed and x is not null")) == [(1, 55)]
    assert sql("select state, changed_subjects from pgmiss.datasets") == [("needs refresh", 2)]
    assert dataset.refresh().subjects == 2
    assert sql(values.format("true")) == [(1, 55)]
    assert (dataset.status()["state"], is_tracked(sql)) == ("fresh", True)


@pytest.mark.parametrize("write", UNSEEN_WRITES)
def test_a_write_that_fires_no_trigger_is_seen(dataset, sql, write):
    assert is_tracked(sql)
    sql(in_table(UNSEEN_WRITES[write], dataset))
    assert sql.one("select pgmiss_private.keep_fresh('d')")
    sql("delete from pgmiss_private.job where status = 'queued'")
    check_edit_is_seen(dataset, sql)


def test_a_childs_rows_are_seen_as_they_come_and_go(dataset, sql):
    before = contents(sql, "d_imputed")
    sql("""create table child () inherits (pgmiss_data.d);
        create temp table more as select * from pgmiss_data.d where id = 1; update more set id = 9""")
    for _ in range(2):
        sql("insert into child table more")
        assert sql.one("select count(*) from pgmiss.d_imputed where id = 9") == 8
        assert dataset.status()["state"] == "needs refresh"
        dataset.refresh()
        assert sql.one("select sum(x) from pgmiss.d_imputed where id = 9") == 592
        assert dataset.status()["state"] == "fresh"
    sql("drop table child; analyze pgmiss_data.d")
    assert contents(sql, "d_imputed") == before
    assert (dataset.refresh().subjects, is_tracked(sql)) == (1, True)


def test_logical_replication_is_seen_and_publishing_everything_breaks_nothing(tmp_path):
    server = EmbeddedServer(tmp_path / "replicated", PROGRAMS)
    try:
        server.connect().close()
        with (admin := Sql(server.url(admin=True))).connection:
            admin("alter system set wal_level = logical")
            admin("create database upstream")
        server.stop()
        server.connect().close()
        url = server.url(admin=True)
        here, there = Sql(url), Sql(upstream := f"{url.rsplit('/', 1)[0]}/upstream")
        with here.connection, there.connection:
            databases = [pgmiss.connect(each) for each in (url, upstream)]
            for each in databases:
                each.install()
            dataset, origin = (load(each, "visits") for each in databases)
            there("create publication one for table pgmiss_data.d")
            there("create publication everything for all tables")
            there("select pg_create_logical_replication_slot('feed', 'pgoutput')")
            here(f"""create subscription feed connection '{upstream}' publication one
                with (create_slot = false, copy_data = false)""")
            there(in_table(EDIT, origin))
            until(lambda: not here("select from pgmiss_data.d where id = 2"))
            assert is_tracked(here)
            check_edit_is_seen(dataset, here)
            check_edit_is_seen(origin, there)
    finally:
        server.stop()


def test_an_emptied_source_is_a_problem(clinic, sql, cli):
    sql(f"create table kept as table {clinic.table}; truncate {clinic.table}")
    clinic.refresh()
    assert sql("select problem from pgmiss.problems") == [("It is empty.",)]
    cli("status", status=1)
    sql(f"insert into {clinic.table} table kept")
    clinic.refresh()
    cli("status")


def test_the_change_log_is_compacted_without_a_refresh(db, sql, visits):
    dataset = db.load("d", visits, kind="visits", subject="id", time="day", keep_fresh=False)
    dataset.train("last")
    sql("do $$ begin for n in 1..200 loop update pgmiss_data.d set bmi = n; end loop; end $$")
    sql("select pgmiss_private.keep_fresh('d')")
    assert (
        sql.one("select count(*) from pgmiss_private.changes_1") == dataset.refresh().subjects == 60
    )
