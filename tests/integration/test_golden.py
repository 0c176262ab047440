"""The SQL that pgmiss generates for each kind of dataset, compared with the files in tests/golden.

After an intended change, rewrite the files and read their diff:

    PGMISS_REWRITE_GOLDEN=1 pytest tests/integration/test_golden.py
"""

import os
import re

import pandas as pd
import psycopg
import pytest

from tests.support.environment import PROGRAMS, ROOT

GOLDEN = ROOT / "tests/golden"

CLINIC = """
    create table clinic (id, day, bmi, smoker, grade, note) as values
        (1, date '2024-01-01', 20.5, 0, 'low', point(0, 0)), (2, '2024-01-02', 31.5, 1, 'high', null);
"""
# Each variant is SQL that attaches `d`, or the rows and options that load it.
VARIANTS = {
    "visits_attached": f"""{CLINIC}
        select pgmiss.attach('d', 'clinic', 'visits', 'id', 'day', missing_codes => '{{-1,unknown}}')""",
    "visits_attached_subject_outcome": """
        create table clinic (id uuid, day interval, pulse integer, primary key (id, day));
        create table deaths (id, died) as values (gen_random_uuid(), true);
        insert into clinic select id, '1 hour', 70 from deaths;
        select pgmiss.attach('d', 'clinic', 'visits', 'id', 'day', step => '1 hour',
            outcome => 'died', outcome_table => 'deaths', until => '48 hours')""",
    "visits_attached_odd_names": """
        create table clinic ("{subject}", "%s time", "it's {id}", "100%", draw) as values (1, 1, 2.5, 'a', 3);
        select pgmiss.attach('d', 'clinic', 'visits', '{subject}', '%s time', step => '2',
            outcome => '100%', threshold => '{answer}', until => '4')""",
    "visits_loaded": (
        {"id": [1, 2], "day": [0, 7], "bmi": [20.5, None], "sex": ["f", "m"], "note": ["a", "b"]},
        {"kind": "visits", "carry": ["note"]},
    ),
    "visits_loaded_subject_outcome": (
        {"id": [1, 2], "day": [0, 7], "bmi": [20.5, None]},
        {
            "kind": "visits",
            "outcome": "died",
            "outcome_file": pd.DataFrame({"id": [1, 2], "died": [0, 1]}),
            "until": "30",
        },
    ),
    "surveys_wide_loaded_outcome": (
        {"id": ["a", "b"], "day": ["2024-01-01"] * 2, "ill": ["no", "yes"], "pain": [None, 7.5]},
        {
            "kind": "surveys",
            "step": "1 day",
            "refused_codes": ["refused"],
            "dont_know_codes": ["88"],
            "skip_if": {"pain": "ill = 'no'"},
            "outcome": "pain",
            "threshold": "5",
            "horizon": "1 day",
        },
    ),
    "surveys_long_attached_outcome": """
        create table answers (id, day, site, question, answer) as values
            (1, timestamptz '2024-01-01Z', 'north', 'mood', '3'), (1, '2024-01-01Z', 'north', 'job', 'cook');
        select pgmiss.attach('d', 'answers', 'surveys', 'id', 'day', step => '1 month', timezone => 'Europe/Oslo',
            refused_codes => '{refused}', outcome => 'job', horizon => 'next')""",
    "readings_loaded": (
        {
            "id": [1, 1],
            "day": ["2024-01-01 08:00Z"] * 2,
            "end_time": ["2024-01-01 09:00Z"] * 2,
            "device": ["watch"] * 2,
            "variable": ["steps", "pulse"],
            "value": [900, 70],
        },
        {"kind": "readings", "timezone": "Europe/Oslo", "amount": ["steps"], "level": ["pulse"]},
    ),
    "readings_attached_outcome": """
        create table feed (id, day, end_time, variable, value, unit, zone, sent) as values
            (1, timestamptz '2024-01-01Z', null::timestamptz, 'pulse', 70::real, 'bpm', 'UTC', 1);
        select pgmiss.attach('d', 'feed', 'readings', 'id', 'day', level => '{pulse}', step => '1 hour',
            timezone_column => 'zone', version_column => 'sent', missing_codes => '{-1}',
            outcome => 'pulse', horizon => '2 hours')""",
    "readings_attached_dates": """
        create table feed (id, day, variable, value) as values (1, date '2024-01-01', 'steps', 900);
        select pgmiss.attach('d', 'feed', 'readings', 'id', 'day', amount => '{steps}')""",
}

# The queries that jobs run are made into views, so that PostgreSQL lays them out like the others.
JOB_QUERIES = {
    "input": "input_query(d.id)",
    "digest": "digest_query(d)",
    "changed": "changed_query(d)",
    "mice": "mice_query(d)",
}
OBJECTS = r"""
    with relation as (
        select oid, oid::regclass::text as name, relkind, relreplident, array_to_string(reloptions, ', ') as options
        from pg_class where relkind in ('r', 'v') and (
            relnamespace::regnamespace::text in ('pgmiss_data', 'jobs') or oid::regclass::text ~ '^pgmiss(\.d_|_private.*_1$)')
    ), statement (name, place, text) as (
        select name, 0, format(e'CREATE VIEW %s%s AS\n%s', name, ' WITH (' || options || ')', pg_get_viewdef(oid, true))
        from relation where relkind = 'v'
        union all
        select name, 0, format(e'CREATE TABLE %s (\n%s\n)%s;%s', name, (
                select string_agg(format('    %I %s', attname, format_type(atttypid, atttypmod)), e',\n' order by attnum)
                from pg_attribute where attrelid = relation.oid and attnum > 0),
            ' WITH (' || options || ')', case relreplident when 'f' then ' -- replica identity full' end)
        from relation where relkind = 'r'
        union all
        select name, 1, pg_get_indexdef(indexrelid) || ';' from relation join pg_index on indrelid = oid
        union all
        select name, 2, format(e'CREATE POLICY %I ON %s%s USING\n    %s;', polname, name,
            case polcmd when 'r' then ' FOR SELECT' end, pg_get_expr(polqual, polrelid, true))
        from relation join pg_policy on polrelid = relation.oid
        union all
        select name, 3, format('%s; -- enabled: %s', pg_get_triggerdef(t.oid, true), tgenabled)
        from relation join pg_trigger t on tgrelid = relation.oid
        union all
        select name, 4 + objsubid, format('-- %s%s', attname || ': ', description)
        from relation join pg_description on objoid = oid and classoid = 'pg_class'::regclass
        left join pg_attribute on (attrelid, attnum) = (oid, objsubid)
        union all
        select oid::regproc::text, 0, rtrim(pg_get_functiondef(oid), e'\n') || ';' from pg_proc
        where pronamespace = 'pgmiss_private'::regnamespace and proname ~ '_1$'
    )
    select string_agg(text, e'\n' order by place, text collate "C") from statement group by name order by name collate "C"
"""


def generated_sql(sql):
    sql("create schema jobs")
    for name, call in JOB_QUERIES.items():
        query = sql.one(f"select pgmiss_private.{call} from pgmiss_private.dataset d")
        sql(f"create view jobs.{name} as {query}")
    text = "\n\n".join(statements for (statements,) in sql(OBJECTS))
    return re.sub(r"(?m) +$", "", text) + "\n"


@pytest.mark.skipif(PROGRAMS is not None, reason="each major version lays out a view differently")
@pytest.mark.parametrize("variant", VARIANTS)
def test_generated_sql_is_as_recorded(db, sql, variant):
    if isinstance(VARIANTS[variant], str):
        sql(VARIANTS[variant])
    else:
        rows, options = VARIANTS[variant]
        db.load("d", pd.DataFrame(rows), subject="id", time="day", **options)
    path, generated = GOLDEN / f"{variant}.sql", generated_sql(sql)
    if os.environ.get("PGMISS_REWRITE_GOLDEN"):
        path.write_text(generated, "utf-8")
    assert generated.splitlines() == path.read_text("utf-8").splitlines()


def test_every_golden_file_has_a_variant():
    assert {path.stem for path in GOLDEN.iterdir()} == set(VARIANTS)


@pytest.mark.parametrize(
    ("template", "slots", "expected"),
    [
        ("{a} + {b} + {a}", ["a", "{b}", "b", r"%s \1"], r"{b} + %s \1 + {b}"),
        ("{a:ident} = {a:literal}", ["a", 'it\'s "x"'], '"it\'s ""x""" = \'it\'\'s "x"\''),
        ("t{a?} {a:literal}", ["a", None], "t NULL"),
        ("'{}' '{1,2}' '{a,b}' 5 % {a}", ["a", "2"], "'{}' '{1,2}' '{a,b}' 5 % 2"),
    ],
)
def test_a_template_is_rendered_in_one_pass(sql, template, slots, expected):
    assert sql.one("select pgmiss_private.render(%s, variadic %s)", template, slots) == expected


@pytest.mark.parametrize("slot", ["{other}", "{other?}", "{empty}", "{empty:ident}", "{a:idnet}"])
def test_a_slot_with_no_value_is_an_error(sql, slot):
    with pytest.raises(psycopg.errors.InternalError_, match=re.escape(slot)):
        sql("select pgmiss_private.render(%s, 'a', 'x', 'empty', null)", slot)
