"""The right value for what devices really send, from a live source and from stored rows."""

from collections import defaultdict
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import psycopg
import pytest
from pandas.testing import assert_frame_equal

import pgmiss

COLUMNS = ["id", "at", "end_time", "variable", "device", "value"]
MEASURES = {"amount": ["steps"], "level": ["hr"], "total": ["count"]}
KEYS = {"kind": "readings", "subject": "id", "time": "at"}
MONDAY = datetime(2024, 1, 15, tzinfo=UTC)


def reading(variable, device, value, start=0, end=None, subject=1):
    """Times are hours from MONDAY, or ISO text."""
    start, end = (
        each and datetime.fromisoformat(each).astimezone(UTC)
        if isinstance(each, str | None)
        else MONDAY + timedelta(hours=each)
        for each in (start, end)
    )
    return subject, start, end, variable, device, float(value)


def steps(device, value, start=0, end=24, **more):
    return reading("steps", device, value, start, end, **more)


@pytest.fixture(params=["live", "stored", "attached"])
def make(request, db, sql):
    def dataset(rows, **options):
        options = KEYS | MEASURES | {"timezone": "UTC"} | options
        if request.param == "attached":
            sql("""create table t (id int, at timestamptz, end_time timestamptz, variable text, device text,
                value float8, n serial primary key)""")
            sql.connection.cursor().executemany(
                "insert into t values (%s, %s, %s, %s, %s, %s)", rows
            )
            made = db.attach("d", "t", **options)
        else:
            made = db.load("d", pd.DataFrame(rows, columns=COLUMNS), **options)
            if request.param == "stored":
                made.refresh()
        made.table = "t" if request.param == "attached" else "pgmiss_data.d"
        return made

    return dataset


THREE = [steps("phone", 4011), steps("gps", 3678), steps("band", 4237)]
HOURS = [steps("watch", 100 * hour, hour, hour + 1) for hour in range(24)]
CASES = {
    "three devices, median": (THREE, {"rule": "median"}, [4011]),
    "three devices, mean": (THREE, {}, [11926 / 3]),
    "three devices, quartile": (THREE, {"rule": "quartile:3"}, [4124]),
    "three devices, priority": (THREE, {"rule": "priority:watch, gps,phone"}, [3678]),
    "morning and afternoon": ([steps("watch", 4000, 6, 12), steps("phone", 6000, 12, 20)], {}, [10_000]),
    "the same day": ([steps("a", 9100), steps("b", 8700)], {}, [8900]),
    "the same day, with no ends": ([steps("a", 9100, 22, None), steps("b", 8700, 23, None)], {}, [8900]),
    "events with no ends": ([steps("a", 10, 1, None), steps("a", 20, 2, None)], {}, [30]),
    "partly the same time": ([steps("a", 400, 0, 4), steps("b", 1200, 2, 6)], {}, [1200]),
    "a total and its hours": ([steps("watch", 27_600), *HOURS], {}, [27_600]),
    "a total and some hours": ([steps("watch", 27_600), *HOURS[20:]], {}, [27_600]),
    "a total with no end and its hours": ([steps("watch", 27_600, 0, None), *HOURS], {}, [27_600]),
    "a stale total": ([steps("watch", 5), *HOURS], {}, [27_600]),
    "a total above its hours": ([steps("watch", 30_000), *HOURS], {}, [30_000]),
    "hours against another's total": ([steps("phone", 20_400), *HOURS], {}, [24_000]),
    "a growing interval": ([steps("a", 2000, 0, 9), steps("a", 5000, 0, 15)], {}, [5000]),
    "re-sent": ([steps("a", 700, 1, 2)] * 3, {}, [700]),
    "corrected": ([steps("a", 700, 1, 2), steps("a", 500, 1, 2)], {}, [500]),
    "across midnight": ([steps("a", 900, 23, 26)], {}, [300, 600]),
    "a total across midnight, with detail": ([steps("a", 900, 23, 26), steps("a", 800, 23, 24)], {}, [800, 100]),
    "an instant": ([steps("a", 5, 3, 3), steps("a", 10, 4, 5)], {}, [15]),
    "doses that overlap": (
        [steps("a", 48, 0, 48), steps("a", 5, 8, 9), steps("b", 2, 24, 24), steps("b", 1, 3, None)],
        {"variables": {"steps": {"rule": "sum"}}}, [30, 26],
    ),
    "a skipped day": ([steps("a", 1), steps("a", 3, 48, 72)], {}, [1, None, 3]),
    "a real zero": ([steps("a", 0)], {}, [0]),
    "one device not worn": ([steps("a", 0), steps("b", 8000)], {"not_worn": ["steps"]}, [8000]),
    "a zero hour of a worn day": ([*HOURS[:2], steps("b", 50, 0, 1)], {"not_worn": ["steps"]}, [125]),
    "a missing code": ([steps("a", -1), steps("b", 8000)], {"missing_codes": [-1]}, [8000]),
    "a running total": ([reading("count", "a", x, t) for x, t in ((5000, 12), (7500, 20), (2000, 8))], {}, [7500]),
    "600 against one": (
        [*(reading("hr", "watch", 60, n / 60) for n in range(600)), reading("hr", "cuff", 80, 9)], {}, [70],
    ),
    "levels over intervals": ([reading("hr", "a", 50, 0, 9), reading("hr", "a", 100, 9, 10)], {}, [55]),
    "codes": ([reading("hr", "a", 1, 1), reading("hr", "a", 4, 2)], {"categorical": ["hr"]}, [4]),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_readings_merge_to_the_expected_value(make, sql, case):
    rows, options, expected = CASES[case]
    make(rows, **options)
    assert [
        value for (value,) in sql(f'select "{rows[0][3]}" from pgmiss.d_dedup order by at')
    ] == expected


def test_days_are_local(make, sql):
    make([reading("hr", "a", 60, "2024-01-15T23:30-08:00")], timezone="America/Los_Angeles")
    assert sql("select at, hr from pgmiss.d_dedup") == [(date(2024, 1, 15), 60)]
    assert sql.one("select pgmiss.value_at('d', 1, 'hr', timestamptz '2024-01-16 07:00Z')") == 60


@pytest.mark.parametrize(
    ("zone", "first", "hours"),
    [
        ("Europe/Oslo", "2024-03-30T00:00+01:00", 23),
        ("Europe/Oslo", "2024-10-26T00:00+02:00", 25),
        ("America/Havana", "2024-03-09T00:00-05:00", 23),
        ("America/Havana", "2024-11-02T00:00-04:00", 25),
    ],
)
def test_days_of_23_and_25_hours(make, sql, zone, first, hours):
    last = (datetime.fromisoformat(first) + timedelta(hours=48 + hours)).isoformat()
    dataset = make([steps("a", 48 + hours, first, last)], timezone=zone)
    assert sql("select value, coverage from pgmiss.d_dedup_cells order by at") == [
        (24, 1),
        (hours, 1),
        (24, 1),
    ]
    dataset.set(step="1 hour")
    assert dataset.dedup()["steps"].tolist() == [1] * (48 + hours)


@pytest.mark.parametrize(
    ("step", "starts"),
    [
        ("1 week", ["2024-01-15 00:00"]),
        ("3 months", ["2024-01-01 00:00"]),
        ("12 hours", ["2024-01-15 00:00", "2024-01-15 12:00"]),
        ("1 hour", ["2024-01-15 11:00", "2024-01-15 12:00"]),
    ],
)
def test_other_steps_start_on_the_local_clock(make, sql, step, starts):
    make([steps("a", 60, 6, 7)], step=step, timezone="Asia/Kolkata")
    sql("set timezone = 'Asia/Kolkata'")
    rows = sql("select to_char(at, 'YYYY-MM-DD HH24:MI'), steps from pgmiss.d_dedup order by at")
    assert rows == [(start, 60 / len(starts)) for start in starts]


def test_a_day_not_worn_is_filled_but_a_long_absence_is_not(make, sql):
    days = {0: 1000, 1: 0, 2: 3000, 100: 3000}
    make([steps("a", x, 24 * n, 24 * n + 24) for n, x in days.items()], not_worn=["steps"]).train(
        "linear"
    )
    cells = sql("select value, status from pgmiss.d_cells where variable = 'steps' order by at")
    assert (cells[1], cells[50], len(cells)) == ((2000, "imputed"), (None, "beyond max gap"), 101)


def test_cells_show_devices_spread_and_coverage(make, sql):
    rows = [
        steps("a", 400, 0, 4),
        steps("b", 1200, 2, 6),
        reading("hr", "a", 60, 1),
        reading("hr", "b", 70, 1.5),
    ]
    dataset = make(rows, rule="median")
    query = "select variable, value, device_count, spread, coverage, rule from pgmiss.d_dedup_cells order by 1"
    assert sql(query) == [
        ("hr", 65, 2, 10, 1 / 24, "median"),
        ("steps", 1200, 2, 400, 0.25, "median"),
    ]
    dataset.set("steps", min_coverage=0.5)
    assert sql("select steps, hr from pgmiss.d_dedup") == [(None, 65)]


def test_agreement_compares_devices_over_the_time_that_both_cover(make, sql):
    rows = [steps("a", 100 + gap, 24 * n, 24 * n + 1) for n, gap in enumerate((8, 10, 12))]
    make([*rows, *(steps("b", 200, 24 * n, 24 * n + 2) for n in range(3))])
    assert sql("table pgmiss.d_agreement") == [
        ("steps", "a", "b", 1, 3, 10, pytest.approx(10 - 3.92), pytest.approx(10 + 3.92))
    ]


@pytest.mark.parametrize("variable", ["hr", "steps"])
def test_the_learned_rule_does_not_jump_when_a_device_drops_out(make, variable):
    values = {"a": (90, range(10)), "b": (100, range(7)), "c": (110, range(3, 7))}
    rows = [
        reading(variable, d, x, 24 * n, 24 * n + 24)
        for d, (x, days) in values.items()
        for n in days
    ]
    assert make(rows, rule="learned").dedup()[variable].tolist() == pytest.approx(
        [100] * 10, abs=0.05
    )


def test_the_learned_rule_trusts_a_noisy_device_less(make):
    random = np.random.default_rng(0)
    noises = {"a": 1, "b": 1, "c": 10}
    rows = [
        reading("hr", d, random.normal(70, s), 24 * n)
        for d, s in noises.items()
        for n in range(150)
    ]
    assert make(rows, rule="learned").dedup()["hr"].std() < 1


def test_late_corrected_and_deleted_readings_show_at_once(make, sql):
    dataset = make(
        [
            steps("a", 100),
            steps("a", 300, 48, 72),
            steps("a", 9, subject=2),
            steps("a", 7, subject=3),
        ]
    )
    dataset.train("linear")
    insert = f"insert into {dataset.table} (id, at, end_time, variable, device, value) values (%s, %s, %s, %s, %s, %s)"
    sql(insert, *steps("a", 500, 48, 72))
    sql(insert, *steps("b", 50, -24, 0))
    sql(f"delete from {dataset.table} where id = 2")
    expected = [(1, 50), (1, 100), (1, None), (1, 500), (3, 7)]
    assert sql("select id, steps from pgmiss.d_dedup order by id, at") == expected
    assert dataset.status()["changed_subjects"] == 2
    dataset.refresh()
    assert sql("select id, steps from pgmiss.d_dedup order by id, at") == expected
    assert dataset.imputed()["steps"].tolist() == [50, 100, 300, 500, 7]
    assert dataset.status()["state"] == "fresh"


def test_a_new_variable_joins_under_a_users_view(make, sql):
    dataset = make([steps("a", 100)])
    sql("create view mine as table pgmiss.d_dedup")
    sql(
        f"insert into {dataset.table} (id, at, variable, value) values (1, %s, 'it''s \"x\"', 5)",
        MONDAY,
    )
    dataset.set('it\'s "x"', measure="level")
    assert dataset.dedup()['it\'s "x"'].tolist() == [5]
    assert sql("select steps from mine") == [(100,)]


def test_a_reader_gets_values_of_only_the_readings_that_it_may_see(make, sql, login):
    dataset = make([steps("a", 100), steps("secret", 300), steps("a", 7, subject=2)])
    sql(f"grant select on {dataset.table} to reader")
    dataset.grant_read("reader")
    reader = login("reader")
    views = "dedup", "dedup_cells", "agreement", "forecast", "imputed", "cells", "missingness"
    for view in views:
        query = f"select * from pgmiss.d_{view} order by 1, 2, 3"
        assert reader(query) == sql(query)
    sql(f"""
        alter table {dataset.table} enable row level security;
        create policy own on {dataset.table} to reader using (id = 1 and device = 'a'); analyze""")
    assert reader("select id, steps from pgmiss.d_dedup") == [(1, 100)]
    assert reader("select id, value, device_count from pgmiss.d_dedup_cells") == [(1, 100, 1)]
    assert reader("table pgmiss.d_agreement") == []
    assert (
        reader(
            "select tablename from pg_stats where schemaname = 'pgmiss_private' and tablename <> 'origin'"
        )
        == []
    )
    sql(f"revoke select on {dataset.table} from reader")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        reader("table pgmiss.d_dedup")


def test_detach_attach_and_drop(make, db, sql):
    dataset = make(THREE, rule="median")
    before = dataset.dedup()
    dataset.detach()
    assert_frame_equal(db.attach("d", dataset.table).dedup(), before)
    dataset.drop()
    assert (
        sql("select relname from pg_class where relname ~ '^(d_|(merged|details|forecasts)_)'")
        == []
    )


@pytest.mark.parametrize("rule", ["mean", "median"])
def test_random_feeds_match_an_hour_by_hour_count(make, sql, rule):
    random, rows, rates = np.random.default_rng(1), [], defaultdict(list)
    for subject in range(6):
        for device in "abc":
            # Of one length, since a longer record would follow the shorter ones within it.
            cuts = list(range(int(random.integers(0, 7)), 96, 7))
            for start, end in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
                if random.random() < 0.7:
                    rows.append(steps(device, random.integers(0, 999), start, end, subject=subject))
                    for hour in range(start, end):
                        rates[subject, hour].append(rows[-1][-1] / (end - start))
    expected = defaultdict(float)
    for (subject, hour), values in rates.items():
        expected[subject, 15 + hour // 24] += getattr(np, rule)(values)
    make([rows[at] for at in random.permutation(2 * len(rows)) % len(rows)], rule=rule)
    found = sql("select id, at, steps from pgmiss.d_dedup where steps is not null")
    assert {(subject, day.day): x for subject, day, x in found} == pytest.approx(dict(expected))


@pytest.mark.parametrize(
    ("values", "rule", "expected"),
    [
        ("4011, 3678, 4237", "median", 4011),
        ("4011, 3678, 4237", "mean", 11926 / 3),
        ("4011, 3678, 4237", "quartile:1", 3844.5),
        ("4011, 3678, 4237", "percentile:100", 4237),
        ("4011, 3678, 4237", "mode", 4011),
        ("1, 9, 9, 2, 3", "mode", 9),
        ("1, 2, 4, 100", "trimmed_mean", 3),
        ("1, 2", "trimmed_mean", 1.5),
        ("0, 1, 2, 3, 7, 8, 9, 90, 99, 999", "trimmed_mean:0.3", 6.75),
        ("null, 'NaN', 2.5, 7", "priority", 2.5),
        ("null::int", "mean", None),
    ],
)
def test_representative_applies_each_merge_rule(sql, values, rule, expected):
    assert sql.one(f"select pgmiss.representative(array[{values}], '{rule}')") == expected


def test_each_subject_has_its_own_days(db, sql, csv):
    rows = (
        "id,at,tz,variable,value\n1,2024-01-16T07:30Z,America/Los_Angeles,hr,60\n"
        "2,2024-01-16T07:30Z,Asia/Tokyo,hr,70\n1,2024-01-17T23:30Z,Asia/Tokyo,hr,80\n"
    )
    db.load("d", csv(rows), level=["hr"], timezone_column="tz", **KEYS)
    assert sql("select id, extract(day from at), hr from pgmiss.d_dedup where hr > 0 order by 3") == [
        (1, 15, 60), (2, 16, 70), (1, 18, 80),
    ]  # fmt: skip


def test_an_attached_source_never_guesses(db, sql):
    sql("""create table t (id, at, variable, value, unit) as
        values (1, date '2024-01-01', 'kg', 70, 'kg'), (1, '2024-01-02', 'kg', 71, 'kg'), (1, '2024-01-03', 'kg', 72, null)""")
    with pytest.raises(pgmiss.InputError, match="not declared: kg"):
        db.attach("d", "t", **KEYS)
    db.attach("d", "t", level=["*"], **KEYS)
    for row, message in (
        ("'2024-01-01', 'kg', 75, 'kg'", "two values"),
        ("'2024-01-04', 'kg', 150, 'lb'", "another unit"),
    ):
        sql(f"insert into t values (1, {row})")
        with pytest.raises(pgmiss.InputError, match=message):
            db.attach("e", "t", level=["kg"], **KEYS)
    db.dataset("d").train("last")
    assert sql("select value, status from pgmiss.d_cells order by at") == [
        (None, "conflict"), (71, "observed"), (72, "observed"), (None, "conflict"),
    ]  # fmt: skip


@pytest.mark.parametrize(
    "options",
    [
        {"rule": "loudest"},
        {"rule": "priority"},
        {"step": "0 days"},
        {"step": "1 month 1 day"},
        {"timezone": "EST"},
        {"level": ["steps"]},
        {"not_worn": ["typo"]},
        {"categorical": ["steps"]},
        {"rule": "learned", "direction": "past"},
    ],
)
def test_a_wrong_setting_is_refused(make, db, options):
    with pytest.raises(pgmiss.InputError):
        make(THREE, **options)
    assert db.status().empty
