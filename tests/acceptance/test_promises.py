"""The promises in docs/guarantees.md, each in its simplest case."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import pgmiss
from tests.support.data import KEYS

SUMS = "select sum(glucose::numeric), count(glucose) from pgmiss.clinic_imputed"


def test_the_source_is_never_changed(clinic, sql):
    versions = f"select xmin::text, t::text from {clinic.table} t order by 2"
    before = sql(versions)
    clinic.set("bmi", missing_codes=[25])
    clinic.train()
    assert sql(versions) == before


def test_changes_show_at_once_and_fills_follow_a_refresh(clinic, sql):
    [(who, day)] = sql(f"select id, day from {clinic.table} where bmi is null and id > 2 limit 1")
    sql(f"""
        update {clinic.table} set bmi = 99 where (id, day) = ({who}, {day});
        insert into {clinic.table} (id, day, systolic) values (1, 99999, 120);
        delete from {clinic.table} where id = 2""")
    bmi = "select bmi, bmi_imputed from pgmiss.clinic_imputed where id = %s and day = %s"
    assert sql(bmi, who, day) == [(99, False)]
    assert sql(bmi, 1, 99999) == [(None, False)]
    assert sql("select from pgmiss.clinic_imputed where id = 2") == []
    assert sql("select state, changed_subjects from pgmiss.datasets") == [("needs refresh", 3)]

    assert clinic.refresh().subjects == 3
    assert sql(bmi, 1, 99999)[0][1] is True
    assert sql("select state, changed_subjects from pgmiss.datasets") == [("fresh", 0)]


def test_two_rows_that_swap_values_count_as_a_change(db, sql):
    sql("create table t (id, day, x) as values (1, 0, 2.5), (1, 1, null), (1, 2, 7.5)")
    dataset = db.attach("d", "t", **KEYS)
    dataset.train("last")
    sql("update t set x = 10 - x")
    dataset.refresh()
    assert dataset.imputed()["x"].tolist() == [7.5, 7.5, 2.5]


def test_an_open_reader_neither_blocks_publishing_nor_sees_it(clinic, sql, login):
    reader = login()
    reader("begin isolation level repeatable read")
    before = reader(SUMS)
    clinic.train("linear", force=True)
    assert reader(SUMS) == before != sql(SUMS)


def test_a_polling_reader_sees_only_whole_versions(clinic, sql, login):
    reader, seen, versions, done = login(), set(), set(sql(SUMS)), threading.Event()

    def poll():
        while not done.is_set():
            seen.update(reader(SUMS))

    with ThreadPoolExecutor() as pool:
        polling = pool.submit(poll)
        try:
            for method in ("linear", "mean", "last"):
                clinic.train(method, force=True)
                versions.update(sql(SUMS))
        finally:
            done.set()
        polling.result()
    assert len(seen) > 1
    assert seen <= versions


def test_a_job_publishes_nothing_if_a_setting_changed_meanwhile(clinic):
    def interfere(stage):
        if stage == "Publishing":
            clinic.set(direction="past")

    with pytest.raises(pgmiss.DatabaseError, match="Nothing was published"):
        clinic.train(on_stage=interfere)
    assert not clinic.imputed()["bmi_imputed"].any()


def test_a_row_written_during_a_run_is_left_for_the_next_refresh(clinic, sql):
    def interfere(stage):
        if stage == "Publishing":
            sql(f"insert into {clinic.table} (id, day) values (1, 99999)")

    clinic.train("linear", force=True, on_stage=interfere)
    assert clinic.status()["changed_subjects"] == clinic.refresh().subjects == 1


def test_the_model_is_scored_beside_the_baselines_on_the_same_cells(clinic):
    scores = clinic.scores().query("published and variable.isna() and metric == 'rmse'")
    assert set(scores["method"][scores["baseline"]]) == {"mean", "subject_mean", "last", "linear"}
    assert scores["cells"].nunique() == 1
    rmse = scores.set_index("method")["value"]
    assert rmse["med_impute"] < rmse["mean"]


def test_two_plain_owners_can_install_at_once(new_database, login):
    empty = new_database("template0")
    with pytest.raises(pgmiss.DatabaseError, match="pgmiss init"):
        pgmiss.connect(empty).status()
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda _: pgmiss.connect(empty).install(), range(4))
    assert sorted(results) == [False, False, False, True]
    sql = login(database=empty)
    assert sql("select extname from pg_extension") == [("plpgsql",)]
    assert sql("select schemaname from pg_tables where tablename ~ 'alembic'") == [("pgmiss",)]


def test_an_upgrade_keeps_fills_and_users_views(clinic, db, sql):
    sql("create view mine as table pgmiss.clinic_imputed")
    before = sql(SUMS)
    sql("update pgmiss_private.installation set sql_digest = 'older'")
    assert db.install()
    assert sql(SUMS.replace("pgmiss.clinic_imputed", "mine")) == before
    assert clinic.status()["state"] == "fresh"


def test_a_newer_schema_is_refused(url, sql):
    sql("update pgmiss.alembic_version set version_num = '9999'")
    for attempt in (pgmiss.connect(url).status, pgmiss.connect(url).install):
        with pytest.raises(pgmiss.DatabaseError, match="Upgrade pgmiss"):
            attempt()


def test_a_damaged_model_is_refused(clinic, sql):
    sql("update pgmiss_private.model set state = set_byte(state, 900, get_byte(state, 900) # 1)")
    sql(f"delete from {clinic.table} where id = 1")
    with pytest.raises(pgmiss.DatabaseError, match="damaged"):
        clinic.refresh()


def test_a_reader_can_read_only_its_granted_dataset(clinic, db, sql, visits, login):
    db.load("other", visits, **KEYS).grant_read("reader")
    reader = login("reader")
    assert reader("select name from pgmiss.datasets") == [("other",)]
    for query in (
        "table pgmiss.clinic_imputed",
        "table pgmiss_private.model",
        "select pgmiss.drop_dataset('other')",
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            reader(query)
    db.dataset("other").revoke_read("reader")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        reader("table pgmiss.other_imputed")


def test_a_policy_that_hides_rows_from_training_is_an_error(clinic, sql):
    sql(f"""
        alter table {clinic.table} enable row level security, force row level security;
        create policy few on {clinic.table} using (id < 9)""")
    with pytest.raises(pgmiss.DatabaseError, match="needs every row"):
        clinic.train()
