"""Cron lines, across time zones and clock changes."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import psycopg
import pytest


def ticks(sql, cron, zone, after, count):
    moment, found = datetime.fromisoformat(after).replace(tzinfo=ZoneInfo(zone)), []
    for _ in range(count):
        moment = sql.one("select pgmiss_private.next_tick(%s, %s, %s)", cron, zone, moment)
        found.append(moment.astimezone(ZoneInfo(zone)))
    return found


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("0 3 * * 0", ["Sun 07 03:00", "Sun 14 03:00"]),
        ("0 3 * * 7", ["Sun 07 03:00"]),
        ("0 3 * * FRI-sun", ["Fri 05 03:00", "Sat 06 03:00", "Sun 07 03:00", "Fri 12 03:00"]),
        ("0 0 3 * fri", ["Wed 03 00:00", "Fri 05 00:00", "Fri 12 00:00"]),
        ("0 0 */2 * fri", ["Fri 05 00:00", "Fri 19 00:00"]),
        ("*/25 9-17/8 * * *", ["Mon 01 09:00", "Mon 01 09:25", "Mon 01 09:50", "Mon 01 17:00"]),
        ("5,59 23 29 feb *", ["Thu 29 23:05", "Thu 29 23:59", "Tue 29 23:05"]),
        ("@weekly", ["Sun 07 00:00"]),
    ],
)
def test_each_cron_line_gives_the_times_that_cron_would(sql, cron, expected):
    found = ticks(sql, cron, "Asia/Kolkata", "2024-01-01", len(expected))
    assert [f"{each:%a %d %H:%M}" for each in found] == expected


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("30 2 * * *", "2024-03-30", ["30 02:30+0100", "31 03:00+0200", "01 02:30+0200"]),
        ("30 2 * * *", "2024-10-26", ["26 02:30+0200", "27 02:30+0200", "28 02:30+0100"]),
        ("30 * * * *", "2024-03-31 01:00", ["31 01:30+0100", "31 03:30+0200"]),
        ("30 * * * *", "2024-10-27 02:00", ["27 02:30+0200", "27 02:30+0100", "27 03:30+0100"]),
    ],
)
def test_daylight_saving_changes_skip_and_repeat_no_run(sql, cron, after, expected):
    found = ticks(sql, cron, "Europe/Oslo", after, len(expected))
    assert [f"{each:%d %H:%M%z}" for each in found] == expected


@pytest.mark.parametrize("zone", ["America/Santiago", "America/Havana", "Australia/Lord_Howe"])
def test_a_midnight_line_runs_once_a_day_all_year(sql, zone):
    days = [each.date() for each in ticks(sql, "0 0 * 3,4,9-11 *", zone, "2024-02-28", 152)]
    assert len(set(days)) == 152
    assert str(days[-1]) == "2024-11-30"


@pytest.mark.parametrize(
    "cron",
    ["", "0 2 * *", "60 * * * *", "5-1 * * * *", "*/0 * * * *", "1,, * * * *", "0 0 30 2 *", None],
)
def test_a_bad_line_is_refused(sql, cron):
    with pytest.raises(psycopg.Error, match=r"cron line|never comes"):
        ticks(sql, cron, "UTC", "2024-01-01", 1)


def test_missed_nights_run_once(db, clinic, sql):
    clinic.schedule("train", "0 2 * * *")
    sql("update pgmiss_private.schedule set next_run_at = next_run_at - interval '3 days'")
    assert "overdue" in db.problems()["problem"][0]
    clinic.schedule("train", "0 2 * * *")
    fire = "select pgmiss_private.run_schedule('clinic', 'train')"
    assert [sql.one(fire) is not None for _ in range(3)] == [True, False, False]
    left = sql.one("select next_run_at from pgmiss.schedules") - datetime.now(UTC)
    assert timedelta(0) < left <= timedelta(days=1)
