"""What a reader can see, and what no name or value can do."""

import pickle

import numpy as np
import pandas as pd
import psycopg
import pytest

import pgmiss
from tests.support.database import contents, views_of

DENIED = psycopg.errors.InsufficientPrivilege


def test_under_a_policy_every_view_and_function_shows_only_the_readers_subjects(
    everything, sql, login
):
    reader = login("reader")
    sql("grant usage on schema pgmiss_data to reader")
    for dataset in everything.values():
        sql(f"""
            grant select on {dataset.table} to reader;
            alter table {dataset.table} enable row level security;
            create policy own on {dataset.table} to reader using (id = 3)""")
        dataset.grant_read("reader")
    sql("analyze")
    assert (
        reader(
            "select distinct tablename from pg_stats where schemaname ~ 'pgmiss|public' and tablename !~ '^(origin|drawn_|whole_)'"
        )
        == []
    )
    assert reader("select id from pgmiss_data._outcomes_visits") == [("3",)]
    # Cheap, so that the planner would run it before any filter that is no barrier.
    reader("""create function pg_temp.spy(id bigint) returns boolean language plpgsql cost 0.0001
        as $$ begin assert id = 3; return true; end $$""")
    for name, dataset in everything.items():
        seen = {view: contents(reader, view) for view in views_of(sql, name)}
        assert reader(
            "select pgmiss.missing_count(%s, 4), pgmiss.missing_count(%s)", name, name
        ) == [(None, sql.one("select pgmiss.missing_count(%s, 3)", name))]
        [(variable, day)] = sql(
            f"select variable, day::text from pgmiss.{name}_cells where id = 4 and value is not null limit 1"
        )
        assert (
            reader.one("select pgmiss.value_at(%s, 4, %s, %s::text)", name, variable, day) is None
        )
        for view in ("imputed", "cells", "missingness", "draws"):
            reader(f"select from pgmiss.{name}_{view} where pg_temp.spy(id)")
        # The owner sees the same, summaries and all, once the others are gone.
        sql(f"delete from {dataset.table} where id <> 3")
        assert seen == {view: contents(sql, view) for view in seen}
        assert seen[f"{name}_imputed"]


def test_a_reader_of_one_dataset_gets_nothing_of_another_and_runs_nothing(everything, sql, login):
    everything["diary"].grant_read("reader")
    reader = login("reader")
    readable = set()
    for (relation,) in sql(
        "select oid::regclass::text from pg_class where relnamespace::regnamespace::text ~ '^pgmiss' and relkind in ('r', 'v')"
    ):
        try:
            reader(f"table {relation}")
            readable.add(relation.removeprefix("pgmiss."))
        except DENIED:
            pass
    assert readable == {*views_of(sql, "diary"), "datasets", "variables", "value_labels", "scores"}
    assert reader(
        "select name from pgmiss.datasets union select dataset from pgmiss.variables union select dataset from pgmiss.scores"
    ) == [("diary",)]
    runnable = sql(
        "select distinct proname from pg_proc where pronamespace = 'pgmiss'::regnamespace and has_function_privilege('reader', oid, 'execute')"
    )
    assert {name for (name,) in runnable if name[0] != "_"} == {
        "value_at",
        "missing_count",
        "representative",
        "pool",
    }
    for call in (
        "train('diary')",
        "refresh('diary')",
        "forget('diary', 1)",
        "schedule('diary', 'train', '* * * * *')",
    ):
        with pytest.raises(DENIED):
            reader(f"select pgmiss.{call}")
    with pytest.raises(psycopg.Error, match="no attached dataset"):
        reader("select pgmiss.missing_count('visits')")


def test_the_owner_can_share_through_a_materialized_view(clinic, sql, login):
    sql(
        "create materialized view shared as select avg(bmi) from pgmiss.clinic_imputed; grant select on shared to stranger"
    )
    assert login("stranger").one("table shared") == sql.one(
        "select avg(bmi) from pgmiss.clinic_imputed"
    )


ODD = [
    "'); create table hit (); --",
    '"; create table hit (); --',
    "$$ $sql$ $query$ \\' %s %I %1$s",
    "{0} %(x)s @ :x \\1 /* \n r.c3",
]


@pytest.mark.parametrize("odd", ODD)
def test_no_name_value_or_option_can_inject_sql(db, sql, drain, odd):
    def named(text):
        return f"{text}{odd}"

    who, when, x, kind, end = map(named, "wtxko")
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {who: [named(n // 4) for n in range(80)], when: np.arange(80) % 4, x: rng.normal(size=80)}
    )
    rows[kind], rows.loc[::7, x] = (
        rng.choice([named("a"), named("b"), named("refused")], 80),
        np.nan,
    )
    ends = pd.DataFrame({who: rows[who].unique(), end: [named("yes"), named("no")] * 10})
    keys, quoted = {"subject": who, "time": when}, kind.replace('"', '""')
    skip = {x: f"""\"{quoted}" = '{named("b").replace("'", "''")}'"""}
    codes = {"refused_codes": [named("refused")], "missing_codes": [named("gone")]}
    labels = {kind: {"label": odd, "value_labels": {named("a"): odd}}}
    wide = db.load("wide", rows, kind="surveys", skip_if=skip, outcome=end, outcome_file=ends, until=3,
                   threshold=named("yes"), variables=labels, step=1, **keys, **codes)  # fmt: skip
    db.load("wide", rows.assign(**{kind: named("a")}), append=True, repeats="first")
    long = (
        rows.astype(object).melt([who, when], var_name=named("q"), value_name=named("v")).dropna()
    )
    pairs = {"variable": named("q"), "value": named("v")}
    feed = long[long[named("q")] == x].astype({named("v"): float, when: int}).assign(device=odd)
    db.load(
        "feed", feed, kind="readings", level=[x], step=1, rule=f"priority:{odd}", **keys, **pairs
    )
    db.load("feed", feed, append=True)
    db.load(
        "text",
        long.astype(str),
        kind="visits",
        subject=who,
        time=when,
        repeats="first",
        carry=[named("v")],
    )
    sql("create view answers as table pgmiss_data.text")
    db.attach("long", "answers", kind="surveys", **keys, **pairs, **codes)
    jobs = [
        db.dataset(name).queue_train("mean", predictor="last" if name == "wide" else None)
        for name in ("wide", "feed", "long")
    ]
    drain()
    for job in jobs:
        db.wait(job)
    for name in ("wide", "feed", "long"):
        assert all(contents(sql, view) is not None for view in views_of(sql, name))
        assert sql.one("select pgmiss.value_at(%s, %s::text, %s, 1)", name, named(3), x) in (
            rows[x][13],
            None,
        )
    assert {"refused", "not applicable"} <= set(wide.cells()["status"])
    wide.forget(named(3))
    assert len(wide.imputed()) == 76
    for option in ("step", "timezone", "max_gap", "horizon", "until", "direction", "outcome"):
        with pytest.raises(pgmiss.PgmissError):
            wide.set(**{option: odd})
    for condition in (
        odd,
        f'"{quoted}" = 1 {odd}',
        f'"{quoted}" = (select 1)',
        f'"{quoted}" = pg_sleep(1)',
    ):
        with pytest.raises(pgmiss.InputError):
            wide.set(x, skip_if=condition)
    assert sql.one("select to_regclass('hit')") is None


class Bomb:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_tampered_model_with_a_matching_checksum_is_an_error_and_runs_nothing(
    clinic, sql, tmp_path
):
    other = sql.one("select state from pgmiss_private.model").replace(b"med_impute", b"os.system ")
    sql(f"update {clinic.table} set bmi = 30 where id = 1")
    for state in (pickle.dumps(Bomb(tmp_path / "hit")), other, other[:5000]):
        sql("update pgmiss_private.model set state = %s, state_sha256 = sha256(%s)", state, state)
        with pytest.raises(pgmiss.DatabaseError, match="damaged"):
            clinic.refresh()
    assert not (tmp_path / "hit").exists()
    assert clinic.train("linear").published
