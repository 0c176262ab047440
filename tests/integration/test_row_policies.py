"""A role gets nothing that was made from rows that it cannot read."""

import numpy as np
import pandas as pd
import pytest

import pgmiss
from tests.support.data import KEYS
from tests.support.database import contents

MADE = {
    "imputed": "hiv_imputed or phq_imputed",
    "cells": "status = 'imputed' or lower is not null or probability is not null",
    "draws": "hiv_imputed or phq_imputed",
    "predicted": "prediction is not null",
    "forecast": "true",
    "issued": "true",
}
POLICY = "clinic = 'gp' or current_user <> 'reader'"


def subjects_with_results(session, name="d", made=MADE):
    """For each view, whose results the session gets."""
    return {
        view: {each for (each,) in session(f"select id from pgmiss.{name}_{view} where {where}")}
        for view, where in made.items()
    }


def only(subjects):
    return {view: set(subjects) for view in MADE}


@pytest.fixture
def rows():
    """Subjects 0 to 9 were also seen at another clinic: on their last visit, or if odd, their second."""
    ids, days = np.divmod(np.arange(120), 6)
    elsewhere = (ids < 10) & (days == np.where(ids % 2, 1, 5))
    return pd.DataFrame(
        {
            "id": ids,
            "day": days,
            "clinic": np.where(elsewhere, "sexual health", "gp"),
            "hiv": np.where(elsewhere, np.where(ids % 3, "negative", "positive"), None),
            "phq": np.where(days == 2, np.nan, np.random.default_rng(0).normal(9, 3, 120)),
        }
    )


def make(db, sql, rows, source):
    options = KEYS | {"carry": ["clinic"], "outcome": "phq", "horizon": "next"}
    dataset, table = db.load("d", rows, **options), "pgmiss_data.d"
    if source != "loaded":
        sql("create table records as table pgmiss_data.d; grant select on records to reader")
        dataset.drop()
        table = "records"
        sql(f"""
            create function allowed(clinic text) returns boolean language sql stable return {POLICY};
            create view invoker with (security_invoker) as table records;
            create view filtered as select * from records where {POLICY};
            create view nested as table filtered;
            create view by_function as select * from records where allowed(clinic);
            create operator !!! (function = allowed, rightarg = text);
            create view by_operator as select * from records where !!! clinic;
            create view by_setting as select * from records where clinic = 'gp' or current_setting('app.wide', true) is null;
            grant select on invoker, nested, by_function, by_operator, by_setting to reader""")
        dataset = db.attach("d", source, **options)
    dataset.train("linear", predictor="last", draws=2)
    dataset.grant_read("reader")
    dataset.table = table
    return dataset


def restrict(sql, table):
    sql(
        f"alter table {table} enable row level security; create policy p on {table} using ({POLICY})"
    )


@pytest.mark.parametrize(
    "source", ["loaded", "records", "invoker", "nested", "by_function", "by_operator", "by_setting"]
)
def test_a_subject_with_a_hidden_row_has_no_results(db, sql, login, rows, source):
    dataset, reader = make(db, sql, rows, source), login("reader")
    reader("set app.wide = 'no'")
    if source in ("loaded", "records", "invoker"):
        restrict(sql, dataset.table)
    assert subjects_with_results(sql) == only(range(20))
    assert subjects_with_results(reader) == only(range(10, 20))
    for view in MADE:
        assert contents(reader, f"d_{view}", "id >= 10") == contents(sql, f"d_{view}", "id >= 10")
    # A query that goes on for long checks its later rows in another way.
    slowly = {"issued": "pg_sleep(0.04 * (id = 10)::int)::text = ''"}
    assert subjects_with_results(reader, made=slowly) == {"issued": set(range(10, 20))}
    assert reader.one("select count(*) from pgmiss.d_imputed") == 110
    assert reader.one("select pgmiss.value_at('d', 3, 'phq', 2)") is None
    assert reader("select from pgmiss.scores") == []
    assert reader("select max(missing_share) from pgmiss.variables") == [(None,)]
    assert reader("select changed_subjects from pgmiss.datasets") == [(None,)]


@pytest.mark.parametrize("source", ["loaded", "invoker"])
def test_a_prepared_query_follows_a_policy_that_comes_later(db, sql, login, rows, source):
    dataset, reader = make(db, sql, rows, source), login("reader")
    sql(f"update {dataset.table} set phq = 1 where (id, day) = (12, 0)")
    # A role that sees everything keeps a changed subject's fills until the refresh, as the owner does.
    assert subjects_with_results(reader) == only(range(20))
    assert reader("select from pgmiss.scores")
    reader("prepare seen as select count(*) from pgmiss.d_forecast")
    assert reader.one("execute seen") == 20
    restrict(sql, dataset.table)
    assert reader.one("execute seen") == 9


def test_writes_do_not_uncover_what_a_hidden_row_gave(db, sql, login, rows):
    dataset, reader = make(db, sql, rows, "loaded"), login("reader")
    restrict(sql, dataset.table)
    sql("""
        insert into pgmiss_data.d (id, day, clinic, phq) values (1, -1, 'gp', 5), (10, 9, 'gp', 5);
        delete from pgmiss_data.d where id = 2 and clinic <> 'gp';
        update pgmiss_data.d set clinic = 'gp', hiv = null where id = 3""")
    assert subjects_with_results(reader) == only(range(10, 20))
    sql("insert into pgmiss_data.d (id, day, clinic, phq) values (2, 7, 'gp', 5)")
    dataset.refresh()
    assert subjects_with_results(reader) == only([2, 3, *range(10, 20)])
    issued = "select as_of from pgmiss.d_issued where id = %s order by 1"
    assert (sql(issued, 2), reader(issued, 2)) == ([(5,), (7,)], [(7,)])
    assert reader(issued, 10) == [(5,), (9,)]
    # The old forecast was made from the value that this role could never read.
    sql("update pgmiss_data.d set clinic = 'gp', phq = 0 where (id, day) = (4, 5)")
    dataset.refresh()
    assert (
        len(sql(issued, 4)),
        reader("select round(value) from pgmiss.d_issued where id = 4"),
    ) == (
        2,
        [(0,)],
    )


def test_a_hidden_device_hides_its_subjects_fills(db, sql, login):
    ids, days = np.divmod(np.arange(60), 10)
    feed = pd.DataFrame(
        {"id": ids, "day": days, "variable": "hr", "value": 60.0 + days, "device": "ring"}
    )
    hidden = feed[(ids < 2) & (days == 3)].assign(device="implant")
    feed = pd.concat([feed[(days != 3) & (days != 6)], hidden])
    dataset = db.load("d", feed, **KEYS | {"kind": "readings"}, level=["hr"], step=1)
    dataset.train("linear")
    dataset.grant_read("reader")
    sql("""alter table pgmiss_data.d enable row level security;
        create policy p on pgmiss_data.d using (device = 'ring')""")
    late = feed[feed["day"] == 9].assign(day=9.5)
    db.load("d", late.assign(day=10), append=True)
    found = subjects_with_results(login("reader"), made={"imputed": "hr_imputed"})
    assert found == {"imputed": {2, 3, 4, 5}}


def test_draws_need_the_right_to_the_subjects_outcome(db, sql, login, rows):
    db.load("d", rows, **KEYS, carry=["clinic"])
    sql("""
        create table ends as select distinct id, id % 2 = 0 as died from pgmiss_data.d;
        alter table ends enable row level security; create policy p on ends using (id < 5);
        grant select on ends to reader""")
    dataset = db.attach("d", "pgmiss_data.d", outcome="died", outcome_table="ends", until=3)
    dataset.train("linear", predictor="last", draws=2)
    dataset.grant_read("reader")
    found = subjects_with_results(
        login("reader"), made=dict.fromkeys(("imputed", "draws"), "phq_imputed")
    )
    assert found == {"imputed": set(range(20)), "draws": set(range(5))}
    assert login("reader")("select from pgmiss.scores") == []
    sql("update ends set died = not died where id = 1")
    assert subjects_with_results(login("reader"), made={"draws": "phq_imputed"}) == {
        "draws": {0, 2, 3, 4}
    }


def test_outcomes_do_not_pass_to_other_people_with_the_same_ids(db, rows):
    ends = pd.DataFrame({"id": range(20), "died": [0, 1] * 10})
    dataset = db.load("d", rows, **KEYS, outcome="died", outcome_file=ends, until=3)
    db.load("d", rows.assign(site="north"), replace=True)
    others = rows.assign(phq=rows["phq"].to_numpy()[::-1] + 1)
    with pytest.raises(pgmiss.InputError, match=r"20 subjects.*--outcome-file"):
        db.load("d", others, replace=True)
    db.load("d", others, replace=True, outcome_file=ends.assign(died=[0] * 10 + [1] * 10))
    assert dataset.predicted().groupby("id")["observed"].max().tolist() == [0] * 10 + [1] * 10


def test_forecasts_do_not_pass_to_other_people_with_the_same_ids(db, sql, rows):
    rows = rows.assign(weight=70 + rows["phq"], pulse=60 - rows["phq"])
    dataset = make(db, sql, rows, "loaded")
    first = contents(sql, "d_issued")
    later = rows[rows["day"] == 5].assign(day=6)
    # The same people, with one more visit, one more column and another unit.
    db.load(
        "d",
        pd.concat([rows, later]).assign(site="north").eval("weight = 2.2 * weight"),
        replace=True,
    )
    assert contents(sql, "d_issued") == first
    others = rows.assign(id=19 - rows["id"])
    assert "earlier rows of 20 subjects" in db.load("d", others, replace=True).loaded.remarks[-1]
    assert contents(sql, "d_issued") == []
    dataset.train()
    assert sql.one("select count(*) from pgmiss.d_issued") == 20
    assert sql.one("select count(*) from pgmiss_private.issued_1") == 40


def test_a_role_that_may_read_all_data_needs_no_grant_and_obeys_policies(
    db, sql, admin, login, rows
):
    dataset = make(db, sql, rows, "loaded")
    dataset.revoke_read("reader")
    sql("""alter table pgmiss_data.d enable row level security;
        create policy p on pgmiss_data.d using (clinic = 'gp')""")
    admin("create role analyst login password 'secret' in role pg_read_all_data")
    assert subjects_with_results(login("analyst")) == only(range(10, 20))
