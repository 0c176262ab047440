"""Nights that cross a day's start, devices that only seem to differ in scale, and a meter's Low.

Each case is a subject, so that one dataset checks many.
"""

import shlex
from datetime import datetime, timedelta

import numpy as np
import pytest

MONDAY = datetime(2024, 1, 15)
CONFLICT = "conflict"


@pytest.fixture
def attach(db, sql):
    def dataset(cases, **options):
        sql("""create table t (id text, at timestamp, end_time timestamp, variable text,
            device text, value float8, comparator text)""")
        with sql.connection.cursor().copy("copy t from stdin") as copy:
            for name, (rows, _) in cases.items():
                for start, end, device, x in rows:
                    times = [at and MONDAY + timedelta(hours=at) for at in (start, end)]
                    reading = (None, x) if isinstance(x, str) else (x, None)
                    copy.write_row((name, *times, "x y", device, *reading))
        return db.attach("d", "t", kind="readings", subject="id", time="at", **options)

    return dataset


def check(sql, cases):
    """Compare each subject's cells, by days since Monday. A word stands for a status."""
    found = {name: {} for name in cases}
    query = """select id, at - date '2024-01-15', status, round(value::numeric, 1)::float8
        from pgmiss.d_dedup_cells"""
    for name, day, status, x in sql(query):
        found[name][day] = x if status == "observed" else status
    assert found == {name: expected for name, (_, expected) in cases.items()}


def asleep(*spans, device="a"):
    return [(start, end, device, (end - start) * 60) for start, end in spans]


def daily(device, values, hour=8, first=0):
    return [(hour + 24 * day, None, device, x) for day, x in enumerate(values, first)]


def test_a_night_is_not_cut(attach, sql):
    cases = {
        "early": (asleep((17, 25)), {1: 480}),
        "between others": (asleep((-1, 7), (41, 49), (65, 66)), {0: 480, 2: 540}),
        "stages": (asleep((16, 17), (17, 17.75), (18.25, 25)), {1: 510}),
        "a nap before": (asleep((14, 15), (17, 25)), {0: 60, 1: 480}),
        "two devices": (asleep((17, 25)) + asleep((17, 18), (18, 25), device="b"), {1: 480}),
        "early twice": (asleep((17, 25), (40, 48)), {1: 480, 2: 480}),
        "whole days": ([(24, 48, "a", 400), (48, 71.99, "a", 300)], {1: 400, 2: 300}),
        "hourly steps": ([(at, at + 1, "a", 500) for at in range(8, 22)], {0: 5000, 1: 2000}),
        "two days long": ([(18, 66, "a", 100)], {1: 50, 2: 50}),
    }
    attach(cases, amount=["x y"], variables={"x y": {"day_starts": "18:00"}})
    check(sql, cases)


def test_a_brief_spell_in_another_unit_is_a_conflict(attach, sql, cli):
    later = daily("b", [6, 6.5, 5.5], first=3)
    kept = {3: 6, 4: 6.5, 5: 5.5}
    cases = {
        "two days": (daily("a", [108, 115]) + later, {0: CONFLICT, 1: CONFLICT} | kept),
        "one day": (daily("a", [108]) + later, {0: CONFLICT} | kept),
        "one high": (daily("a", [250]) + later, {0: 250} | kept),
        "an illness": (daily("a", [200, 30]) + later, {0: 200, 1: 30} | kept),
        "one each": (daily("a", [108]) + later[:1], {0: 108, 3: 6}),
    }
    attach(cases, level=["x y"])
    check(sql, cases)
    remedies = "select remedy from pgmiss.problems where problem ~ 'different scales'"
    command = sql.one(remedies).split("then: pgmiss ")[1].split(";")[0]
    sql("update t set value = value / 18 where device = 'a'")
    cli(*shlex.split(command))
    assert sql(remedies) == []
    assert sql("select distinct status from pgmiss.d_dedup_cells") == [("observed",)]


def test_low_counts_at_a_limit_only_if_the_readings_show_one(attach, sql):
    def sensor(values):
        return [(1 + n / 12, None, "a", x) for n, x in enumerate(values)]

    usual = [180, 200] * 30
    cases = {
        "meter": (daily("a", [180, "<"]) + daily("a", [190], 20, 1), {0: 180, 1: "censored"}),
        "high": (sensor([100, ">"]), {0: "censored"}),
        "both": (sensor([100, ">", "<"]), {0: "censored"}),
        "never near": (sensor([*usual, *"<" * 10]), {0: "censored"}),
        "one of many": (sensor([*usual, "<"]), {0: 189.8}),
        "far below": (sensor([40, *usual, *"<" * 9]), {0: 168.6}),
        "approached": (sensor([*usual, 300, 350, *">" * 8]), {0: 212.1}),
    }
    attach(cases, level=["x y"])
    check(sql, cases)
    rows = sql.one("select 'pgmiss_private.rows_' || id from pgmiss_private.dataset")
    bounds = (
        f"select lo3, up3 from {rows} where c3 is null and subject in ('both', 'high', 'meter')"
    )
    assert sql(bounds + " order by subject") == [(None, None), (100, np.inf), (-np.inf, 185)]


def test_devices_that_measure_at_other_hours_may_differ_threefold(attach, sql):
    def pair(one, other, hour, conflict):
        means = [CONFLICT if conflict else (a + b) / 2 for a, b in zip(one, other, strict=True)]
        return daily("a", one, 3) + daily("b", other, hour), dict(enumerate(means))

    night, weight = [52, 50, 54, 51, 53], [70, 70.4, 70.2, 69.8, 70]
    workout, walk = [158, 160, 157, 155, 161], [115, 118, 112, 116, 111]
    cases = {
        "workouts": pair(night, workout, 18, False),
        "walks": pair(night, walk, 18, False),
        "threefold at once": pair(night, workout, 3.5, True),
        "pounds at once": pair(night, walk, 3.5, True),
        "pounds later": pair(weight, [155, 156, 155, 155.5, 154], 18, True),
        "glucose later": pair([5, 6, 5.5, 7, 6], [99, 120, 90, 110, 130], 18, True),
        "a day of each": (
            [(at, None, "a", 110) for at in (1, 2, 3)]
            + [(at, None, "b", 6) for at in (49, 50, 51)],
            {0: CONFLICT, 2: CONFLICT},
        ),
    }
    attach(cases, level=["x y"])
    check(sql, cases)
