"""What readings mean: idle hours, nights, coarse records, counters, scales and limits.

Each case is a subject, so that one dataset checks many.
"""

from datetime import UTC, datetime, timedelta
from math import inf

import numpy as np
import pandas as pd
import pytest

import pgmiss

COLUMNS = ["id", "at", "end_time", "variable", "device", "value"]
KEYS = {"kind": "readings", "subject": "id", "time": "at", "timezone": "UTC"}
MONDAY = datetime(2024, 1, 15, tzinfo=UTC)
CONFLICT = "conflict"


def moment(hours):
    if isinstance(hours, str):
        return datetime.fromisoformat(hours).astimezone(UTC)
    return None if hours is None else MONDAY + timedelta(hours=float(hours))


def record(variable, device, value, start, end=None):
    return moment(start), moment(end), variable, device, value


def series(variable, device, values, first=8, every=2, length=None):
    starts = [first + every * n for n in range(len(values))]
    return [
        record(variable, device, x, at, length and at + length)
        for at, x in zip(starts, values, strict=True)
    ]


def daily(variable, device, values, at=8, length=None):
    return series(variable, device, values, at, 24, length)


@pytest.fixture
def attach(db, sql):
    def dataset(cases, **options):
        sql("""create table t (id text, at timestamptz, end_time timestamptz, variable text,
            device text, value float8)""")
        with sql.connection.cursor().copy("copy t from stdin") as copy:
            for name, rows in cases.items():
                for row in rows:
                    copy.write_row((name, *row))
        return db.attach("d", "t", **KEYS | options)

    return dataset


def load(db, cases, **options):
    rows = [(name, *row) for name, rows in cases.items() for row in rows]
    return db.load("d", pd.DataFrame(rows, columns=COLUMNS), **KEYS | options)


def merged(sql, variable=None):
    """Each subject's values in order of time, with None for a gap."""
    query = """
        select id, array_agg(case status when 'conflict' then 'NaN' else value end order by at)
        from pgmiss.d_dedup left join (select * from pgmiss.d_dedup_cells where variable = coalesce(%s, variable)) cells
        using (id, at) group by 1"""
    return {
        name: [x and (CONFLICT if np.isnan(x) else round(x, 6)) for x in values]
        for name, values in sql(query, variable)
    }


def notes(sql):
    return dict(sql("select variable, coalesce(inferred, '') from pgmiss.variables"))


def check(sql, cases):
    assert merged(sql) == {name: expected for name, (_, expected) in cases.items()}


def rows_of(cases):
    return {name: rows for name, (rows, _) in cases.items()}


WALKS = [record("steps", "phone", 4000, 8, 9), record("steps", "phone", 6000, 17.25, 17.75)]
WHOLE_DAY = record("steps", "band", 10_000, 0, 24)
BY_HOUR = series("steps", "watch", [0] * 8 + [4000] + [0] * 8 + [6000] + [0] * 6, 0, 1, 1)
COARSE = {
    "the same steps": ([WHOLE_DAY, *WALKS], [10_000]),
    "some of them": ([WHOLE_DAY, WALKS[0]], [10_000]),
    "more of them": ([record("steps", "band", 8000, 0, 24), *WALKS], [9000]),
    "three grains": ([WHOLE_DAY, *BY_HOUR, *WALKS], [10_000]),
    "two walkers": ([WHOLE_DAY, WALKS[0], record("steps", "watch", 6000, 17, 18)], [10_000]),
    "no end": ([record("steps", "band", 10_000, 23), *WALKS], [10_000]),
    "an hour": ([record("steps", "a", 900, 8, 9), record("steps", "b", 900, 8.25, 8.5)], [900]),
    "apart": ([record("steps", "a", 4000, 6, 12), record("steps", "b", 6000, 12, 20)], [10_000]),
    "across midnight": (
        [*daily("steps", "band", [5000, 7000], 0, 24), record("steps", "phone", 4000, 23.5, 24.5)],
        [5000, 7000],
    ),
}


def test_a_coarse_record_follows_finer_ones(attach, sql):
    dataset = attach(rows_of(COARSE), amount=["steps"])
    check(sql, COARSE)
    dataset.set(step="1 hour")
    hours = merged(sql)
    assert hours["the same steps"] == hours["three grains"] == [row[-1] for row in BY_HOUR]


def test_one_instant_a_day_at_its_edge_spans_that_day(attach, sql):
    def days(start, end, count=3):
        return [
            record("steps", "band", 2400 * (n + 5), 24 * n + start, end and 24 * n + end)
            for n in range(count)
        ]

    last = 24 - 1 / 3600
    walks = daily("steps", "phone", [12_000, 14_400, 16_800], length=1)
    totals = {
        "spans": days(0, 24),
        "last second": days(last, last),
        "no end": days(last, None),
        "midnight": [(start, start, *rest) for start, _, *rest in days(0, None)],
        "dates": days(0, None),
        "abroad": [*days(last, last, 2), record("steps", "band", 16_800, 49 + last, 49 + last)],
    }
    totals["abroad"] += [record("steps", "band", 0, 24 * n + last, 24 * n + last) for n in (3, 4)]
    cases = totals | {f"{name} and walks": rows + walks for name, rows in totals.items()}
    cases["so far"] = [*days(last, last), record("steps", "band", 600, 78, 78)]
    cases["events"] = [*days(12, 12), *walks]
    cases["one hour"] = days(0, None, 1)
    dataset = attach(cases, amount=["steps"])
    found = merged(sql)
    assert found["events"] == [24_000, 28_800, 33_600]
    for name in totals:
        assert found[name][:3] == found[f"{name} and walks"][:3] == [12_000, 14_400, 16_800], name
    dataset.set(step="1 hour")
    found = merged(sql)
    for name in totals:
        assert found[name][:72] == [500] * 24 + [600] * 24 + [700] * 24, name
        assert found[f"{name} and walks"][:72] == found["spans and walks"], name
    assert (found["so far"][72:78], found["one hour"]) == ([100] * 6, [12_000])
    assert "span that day" in notes(sql)["steps"]


EVENING = series("count", "a", [3000, 9000], 10, 12)
NEXT_DAY = series("count", "a", [500, 7000], 32, 12)
RISING = [1000, 3500, 4000, 8000, 10_000]
PARTS = [1000, 2500, 500, 4000, 2000]
COUNTERS = {
    "a restart": (series("count", "a", [3000, 6000, 500, 2000]), [8000]),
    "restarts": (series("count", "a", [1000, 3000, 0, 2000, 300, 1500]), [6500]),
    "a restart at 0": (series("count", "a", [8000, 0, 900]), [8900]),
    "a glitch": (series("count", "a", [2000, 4000, 0, 6000, 10_000]), [10_000]),
    "glitches": (series("count", "a", [4000, 0, 0, 4000, 6000, 35, 7000]), [7000]),
    "0 each morning": (series("count", "a", [0, 5000, 0, 5200, 0, 7000], 8, 12), [5000, 5200, 7000]),
    "a lifetime's glitch": (
        series("count", "a", [x * (x != 900_400) for x in range(900_000, 901_200, 100)], 3, 6), [300, 400, 400],
    ),
    "a correction": (series("count", "a", [3000, 6000, 5950, 7000]), [7000]),
    "a last correction": (series("count", "a", [3000, 6000, 5950]), [5950]),
    "late": ([*EVENING, record("count", "a", 9400, 24.1), *NEXT_DAY], [9400, 7000]),
    "late twice": (
        [*EVENING, *series("count", "a", [9000, 9000], 24.1, 0.1), record("count", "a", 9500, 44)],
        [9000, 9500],
    ),
    "late and alone": ([*EVENING, record("count", "a", 9000, 24.1)], [9000]),
    "late and first": ([record("count", "a", 9000, 24.1), *NEXT_DAY], [9000, 7000]),
    "one a day": (daily("count", "a", [5000, 5200, 7000, 7000], 0), [5000, 5200, 7000, 7000]),
    "to midnight": ([record("count", "a", x, 0, end) for x, end in ((40, 9), (70, 24))], [70]),
    "another midnight": (
        series("count", "a", [100 * ((hour - 5) % 24 + 1) for hour in range(5, 72)], 5.5, 1),
        [1900, 2400, 2400],
    ),
    "lifetime": (series("count", "a", range(900_000, 901_200, 100), 3, 6), [300, 400, 400]),
    "a balance": (series("count", "a", [500, -200, 300]), [300]),
    "increments": (series("count", "a", RISING) + series("count", "b", PARTS), [10_000]),
    "increments in steps": (series("steps", "a", RISING) + series("steps", "b", PARTS), [10_000]),
    "with intervals": (
        series("steps", "a", RISING, 10) + series("steps", "b", PARTS, length=2), [10_000],
    ),
    "totals alone": (
        [row for day in range(3) for row in series("steps", "a", RISING, 8 + 24 * day)], [10_000] * 3,
    ),
    "meals": (
        [row for day in range(5) for row in series("steps", "a", [400, 600, 900], 8 + 24 * day)], [1900] * 5,
    ),
    "unclear": (series("steps", "a", RISING) + series("steps", "b", [900, 300, 600]), [CONFLICT]),
}  # fmt: skip


def test_counters_lose_nothing_and_count_nothing_twice(attach, sql):
    dataset = attach(rows_of(COUNTERS), amount=["steps"], total=["count"])
    check(sql, COUNTERS)
    assert "may send a running total" in notes(sql)["steps"]
    assert "does not restart" in notes(sql)["count"]
    dataset.set("steps", total_devices=["a"])
    dataset.set("count", rising=True)
    assert (merged(sql)["unclear"], merged(sql)["lifetime"][-1]) == ([5900], 901_100)
    dataset.set("steps", total_devices=["none"])
    assert merged(sql)["totals alone"] == [sum(RISING)] * 3


def test_a_counter_may_restart_at_any_hour(attach, sql):
    random, cases = np.random.default_rng(0), {}
    for restart in (0, 4, 12, 17, 17.5, 22):
        at = (24 * np.arange(12)[:, None] + [7.2, 10.2, 13.2, 16.2, 17.2, 19.2, 22.2, 23.2]).ravel()
        steps = pd.Series(random.integers(200, 900, len(at)))
        # This hides a restart at 17:00, since the counter does not fall.
        steps[44] = 9000
        counts = steps.groupby((at - restart) // 24).cumsum()
        rows = [record("count", "a", x, hour) for x, hour in zip(counts, at, strict=True)]
        cases[str(restart)] = rows, steps.groupby(at // 24).sum().tolist()
    attach(rows_of(cases), total=["count"])
    check(sql, cases)
    assert "another hour" in notes(sql)["count"]


def test_totals_over_weeks_and_hours(attach, sql):
    dataset = attach(rows_of(COUNTERS), amount=["steps"], total=["count"], step="1 week")
    assert (merged(sql)["late"], merged(sql)["lifetime"]) == ([16_400], [1100])
    dataset.set(step="2 hours")
    assert merged(sql)["a restart"] == [3000, 6000, 6500, 8000]


def pair(variable, one, other, length=None):
    return daily(variable, "a", one, length=length) + daily(variable, "b", other, length=length)


def test_devices_on_other_scales_are_conflicts(db, sql):
    steps = np.array([4000.0, 9000, 6500, 12_000])
    conflicts = {
        "glucose": pair("x", [5.5], [101]),
        "noisy glucose": pair("x", [5.5, 7, 4.9, 9], [110, 118, 95, 140]),
        "pounds": pair("x", [70], [154.5]),
        "fahrenheit": pair("x", [36.6, 37.2, 38], [98.1, 99, 100.1]),
        "alternate days": series("x", "a", [5, 6, 7], 8, 48) + series("x", "b", [99, 120, 90], 32, 48),
        "metres": pair("steps", steps / 1000, steps * [1.1, 0.9, 1, 1.2], 12),
        "kilojoules": pair("steps", steps, steps * 4.2, 12),
    }  # fmt: skip
    ordinary = {
        "rest and exercise": pair("x", [62, 58, 66, 60], [150, 112, 160, 141]),
        "oximeters": pair("x", [98, 97, 72, 99], [96, 88, 95, 61]),
        "near zero": pair("x", [0.02, 0.1, 0.05, 0.01], [0.4, 0.9, 0.7, 0.3]),
        "left on the desk": pair("steps", steps, [300, 2500, 90, 1400], 12),
        "left once": pair("steps", [9000], [500], 12),
    }
    once = pair("x", [100, 110, 95, 105], [102, 6.1, 97, 101])
    dataset = load(db, conflicts | ordinary | {"once": once}, level=["x"], amount=["steps"])
    dataset.train("linear")
    found = merged(sql)
    assert {name for name in found if set(found[name]) == {CONFLICT}} == set(conflicts)
    assert [name for name in ordinary if CONFLICT in found[name]] == []
    assert found["once"] == [101, CONFLICT, 96, 103]
    cell = "select value, status from pgmiss.d_cells where id = 'glucose' and variable = 'x'"
    assert sql(cell) == [(None, CONFLICT)]
    assert "different scales" in notes(sql)["x"]
    dataset.set("x", rule="priority:b")
    found = merged(sql)
    assert found["glucose"] == [101]
    assert found["alternate days"] == [CONFLICT, 99, CONFLICT, 120, CONFLICT, 90]


def test_an_idle_hour_is_zero_and_an_unreported_day_is_a_gap(attach, sql):
    walks = [record("steps", "phone", 1000, at, at + 1) for at in (8, 12, 17, 56, 65)]
    now = datetime.now(UTC)
    today = [(now - timedelta(seconds=n), None, "steps", "phone", 10) for n in (1, 2)]
    cases = {
        "phone": walks,
        "no ends": [(start, None, *rest) for start, _, *rest in walks],
        "zeros": series("steps", "band", [100, 0, 300], length=1),
        "a code": [*walks[:2], record("steps", "phone", -1, 9, 10)],
        "today": today,
        "calories": series("kcal", "band", [70 + n % 9 for n in range(16)], 7, 1, 1)
        + series("kcal", "band", [70 + n % 9 for n in range(16)], 31, 1, 1),
    }
    dataset = attach(cases, amount=["steps", "kcal"], step="1 hour", missing_codes=[-1])
    found = merged(sql)
    first, last = ([1000 * (n in hours) for n in range(24)] for hours in ((8, 12, 17), (8, 17)))
    assert found["phone"] == found["no ends"] == first + [None] * 24 + last
    assert found["zeros"] == [100, None, 0, None, 300]
    assert found["a code"][7:11] == [0, 1000, None, 0]
    assert found["calories"].count(None) == 8
    assert sql.one("select max(at) <= now() from pgmiss.d_dedup")
    assert "never writes zeros" in notes(sql)["steps"]
    dataset.set("steps", blank=0)
    assert merged(sql)["zeros"] == [0] * 8 + [100, 0, 0, 0, 300] + [0] * 11
    for setting in ({"blank": "missing"}, {"blank": None, "min_coverage": 0.5}):
        dataset.set("steps", **setting)
        assert 0 not in merged(sql)["phone"]


def test_random_gaps_are_not_zeros(attach, sql):
    random = np.random.default_rng(0)
    kept = {"few": 0.8, "half": 0.5, "most": 0.05}
    cases = {
        str(subject): [
            record(name, "band", random.gamma(1, 300) + 1, hour, hour + 1)
            for name, share in kept.items()
            for hour in np.flatnonzero(random.random(120) < share)
        ]
        for subject in range(20)
    }
    attach(cases, amount=list(kept), step="1 hour")
    assert sql("select * from pgmiss.d_dedup_cells where value = 0 or status <> 'observed'") == []


def test_a_blank_stands_where_there_are_other_readings(attach, sql):
    rows = [*daily("hr", "a", [60, 62]), record("hr", "a", 61, 80)]
    rows += [record("vent", "a", 1, 9), record("dose", "a", 5, 33)]
    blanks = {"vent": {"blank": 0}, "dose": {"blank": 0}}
    dataset = attach({"1": rows}, level=["hr", "vent"], amount=["dose"], variables=blanks)
    assert merged(sql, "vent") == {"1": [1, 0, None, 0]}
    assert merged(sql, "dose") == {"1": [0, 5, None, 0]}
    for wrong in ({"blank": "no"}, {"day_starts": "noon"}, {"total_devices": ["a"]}):
        with pytest.raises(pgmiss.InputError, match=next(iter(wrong))):
            dataset.set("vent", **wrong)


def test_a_night_belongs_to_the_day_on_which_it_ends(db, sql):
    nights = [
        record("sleep", "a", 480, "2024-03-29T22:00+01:00", "2024-03-30T06:00+01:00"),
        record("sleep", "a", 420, "2024-03-30T22:00+01:00", "2024-03-31T06:00+02:00"),
        record("sleep", "a", 30, "2024-03-31T17:30+02:00", "2024-03-31T18:00+02:00"),
        record("sleep", "a", 600, "2024-04-01T18:00+02:00", "2024-04-02T04:00+02:00"),
        record("sleep", "a", 400, "2024-04-03T00:00+02:00", "2024-04-04T00:00+02:00"),
        record("hr", "a", 60, "2024-03-30T23:00+01:00"),
    ]
    options = {"timezone": "Europe/Oslo", "variables": {"sleep": {"day_starts": "18:00"}}}
    load(db, {"1": nights}, amount=["sleep"], level=["hr"], **options)
    assert sql("select to_char(at, 'MM-DD'), sleep, hr from pgmiss.d_dedup order by 1") == [
        ("03-30", 480, 60), ("03-31", 450, None), ("04-01", None, None), ("04-02", 600, None), ("04-03", 400, None),
    ]  # fmt: skip


def test_censored_readings_give_bounds_or_count_at_their_limit(db, sql):
    sql("""create table t (id, at, variable, value, comparator) as
        select id, timestamp '2024-01-01' + hours * interval '1 hour', 'x', value::float8, comparator from (values
        (1, 0, 0.6, '<'), (1, 1, null, '<'), (1, 24, 500, '>='), (1, 48, null, '<'), (1, 72, null, '>'),
        (1, 96, 100, null), (1, 97, null, '>'), (1, 120, 2, '<'), (1, 121, 4, '='), (1, 144, null, null),
        (2, 0, null, '<'), (2, 1, null, '>')) given (id, hours, value, comparator)""")
    dataset = db.attach("d", "t", kind="readings", subject="id", time="at", level=["x"])
    rows = sql.one("select 'pgmiss_private.rows_' || id from pgmiss_private.dataset")
    assert sql(f"select c3, lo3, up3 from {rows} order by subject, time") == [
        (None, -inf, 0.6), (None, 500, inf), (None, -inf, -inf), (None, inf, inf),
        (300, None, None), (3, None, None), (None, None, None), (None, None, None),
    ]  # fmt: skip
    sql("insert into t values (1, '2024-02-01', 'x', 5, 'about')")
    assert sql("select status from pgmiss.d_dedup_cells where id = 1 order by at")[3::3] == [
        ("censored",),
        (CONFLICT,),
    ]
    sql("update pgmiss_private.dataset_column set suspect_codes = '{100}' where name = 'x'")
    dataset.set("x", rule="median")
    assert sql.one(f"select lo3 from {rows} where time = '2024-01-05'") == inf


def test_devices_that_agree_give_the_true_count_at_any_grain(attach, sql):
    random, cases = np.random.default_rng(0), {}
    for subject in range(20):
        truth = random.integers(1, 900, 192) * (random.random(192) < 0.2)
        rows = [
            record("steps", str(size), int(total), n * size / 4, (n + 1) * size / 4)
            for size in random.choice([1, 4, 24, 96], 3, replace=False)
            for n, total in enumerate(truth.reshape(-1, size).sum(1))
            if total
        ]
        cases[str(subject)] = rows, truth.reshape(2, -1).sum(1).tolist()
    attach(rows_of(cases), amount=["steps"])
    check(sql, cases)


def test_a_conflict_that_an_append_brings_is_noted(db, sql):
    load(db, {"1": daily("x", "a", [100])}, level=["x"])
    load(db, {"1": daily("x", "b", [5.5])}, append=True).refresh()
    assert merged(sql) == {"1": [CONFLICT]}
    assert "conflicts" in notes(sql)["x"]


def test_random_gaps_make_no_totals_and_no_conflicts(attach, sql):
    random, cases = np.random.default_rng(0), {}
    for subject in range(112):
        hours = random.integers(1, 900, (5, 24))
        values = {"steps": hours, "count": hours.cumsum(1), "hr": random.normal(75, 12, (5, 24))}
        kept = random.choice([0.05, 0.15])
        rows = [
            record(name, device, float(x.flat[at]), at + 0.5)
            for name, x in values.items()
            for device in "ab"
            for at in np.flatnonzero(random.random(120) < kept)
        ]
        cases[str(subject)] = rows
    dataset = attach(cases, amount=["steps"], total=["count"], level=["hr"])
    cells = "select id, at, variable, status, round(value::numeric, 6) from pgmiss.d_dedup_cells"
    inferred = set(sql(cells))
    dataset.set("steps", total_devices=["none"])
    dataset.set("count", rising=False)
    assert sorted(inferred ^ set(sql(cells))) == []
    assert {row[3] for row in inferred} == {"observed"}
