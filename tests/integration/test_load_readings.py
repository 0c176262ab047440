"""Loading and appending device readings."""

from datetime import date, timedelta
from functools import partial

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pgmiss
from pgmiss.ingest.formats import columnar, delimited
from tests.support.environment import shared

KEYS = {"kind": "readings", "subject": "id", "time": "at"}
FLAGS = ("--kind", "readings", "--subject", "id", "--time", "at")
LONG = "id,at,variable,value\n1,2024-01-01,steps,100\n1,2024-01-02,steps,200\n1,2024-01-02,hr,60\n"
MEASURES = {"amount": ["steps"], "level": ["hr"]}
DEDUP = "select * from pgmiss.d_dedup order by 1, 2"


def test_appends_count_once_correct_and_leave_the_views_alone(db, sql, csv, login):
    db.load("d", csv(LONG), **KEYS, **MEASURES)
    assert db.load("d", csv(LONG), append=True).loaded.rows_stored == 0
    login()("begin; table pgmiss.d_dedup")
    more = csv(
        "value,variable,at,id\n1,steps,2024-01-02,1\n250,steps,2024-01-02,1\n70,hr,2024-01-01,1\n"
    )
    loaded = db.load("d", more, append=True, step="1 day", **KEYS, **MEASURES).loaded
    assert (loaded.rows_stored, loaded.corrections) == (2, 1)
    assert db.load("d", more, append=True).loaded.rows_stored == 0
    assert sql(DEDUP) == [(1, date(2024, 1, 1), 100, 70), (1, date(2024, 1, 2), 250, 60)]


def test_headers_may_be_words(db, sql, csv):
    text = "ID,At,End Time,Variable,Value\n1,2024-01-01 18:00,2024-01-02 06:00,steps,100\n"
    db.load("d", csv(text), amount=["steps"], **KEYS)
    assert [row[2] for row in sql(DEDUP)] == [50, 50]


@pytest.mark.parametrize("column", ["endDate", "sourceName", "valueuom"])
@pytest.mark.parametrize("attached", [False, True])
def test_a_likely_end_device_or_unit_is_not_overlooked(db, sql, column, attached):
    frame = pd.DataFrame(
        {"id": [1], "at": date(2024, 1, 1), "variable": "hr", "value": 60, column: "x"}
    )
    sql(
        f"""create table feed as select 1 id, current_date at, 'hr' variable, 60 as value, 'x' "{column}" """
    )
    make = (
        partial(db.attach, "d", "feed") if attached else partial(db.load, "d", frame, replace=True)
    )
    with pytest.raises(pgmiss.PgmissError, match=f"{column}.*looks like"):
        make(level=["hr"], **KEYS)
    make(level=["hr"], carry=[column], **KEYS)
    assert make(level=["hr"], **KEYS).dedup()["hr"].tolist() == [60]


def test_a_version_column_outranks_the_order_of_arrival(db, sql, csv):
    head = "id,at,variable,value,sent\n1,2024-01-01,hr,"
    db.load("d", csv(head + "61,2024-02-02\n"), level=["hr"], version_column="sent", **KEYS)
    for row, expected in (("50,2024-02-01", 61), ("62,2024-02-03", 62)):
        db.load("d", csv(head + row), append=True)
        assert sql.one("select hr from pgmiss.d_dedup") == expected
    assert db.load("d", csv(head + row), append=True).loaded.rows_stored == 0


def test_replace_with_the_same_columns_or_others(db, sql, csv):
    db.load("d", csv(LONG), **KEYS, **MEASURES).train("linear")
    db.load("d", csv("id,at,variable,value\n2,2024-01-05,hr,55\n"), replace=True)
    assert sql(DEDUP) == [(2, date(2024, 1, 5), None, 55)]
    db.load("d", csv("who,at,hr\nann,2024-01-05T10:00Z,56\n"), replace=True, subject="who")
    assert sql(DEDUP) == [("ann", date(2024, 1, 5), None, 56)]


def test_wide_files_feed_one_dataset(cli, sql, csv):
    cli("load", "d", csv("id,at,Steps A,Steps B,note\n1,2024-01-01,100,300,x\n"), *FLAGS, "--amount", "steps",
        "--map", "Steps A=steps@a", "--map", "Steps B=steps@b")  # fmt: skip
    cli("load", "d", csv("id,when,lbs\n1,1/2/2024 7:00 AM,220.462262\n"), "--append", "--time", "when",
        "--time-format", "%m/%d/%Y %I:%M %p", "--map", "lbs=weight:lb", "--level", "weight", "--unit", "weight=kg")  # fmt: skip
    cli("load", "d", csv("id,at,steps\n1,2024-01-01,800\n"), "--append", "--device-name", "c")
    assert sql(DEDUP) == [
        (1, date(2024, 1, 1), 400, None),
        (1, date(2024, 1, 2), None, pytest.approx(100)),
    ]


@pytest.mark.parametrize(
    ("declared", "value", "unit", "expected"),
    [
        ("degC", 98.6, "°F", 37),
        ("mmHg", 16, "kPa", 120.01),
        ("g/L", 150, "mg/dL", 1.5),
        ("kcal", 4184, "kJ", 1000),
        ("kcal", 5, "calories", 5),
        ("bpm", 61, "count/min", 61),
        ("steps", 9, "count", 9),
        ("min", 1.5, "h", 90),
        ("kg/m^2", 22, "", 22),
    ],
)
def test_units_are_converted(db, sql, csv, declared, value, unit, expected):
    file = csv(
        f"id,at,variable,value,unit\n1,2024-01-01,x,{value},{unit}\n1,2024-01-01 01:00,x,-1,{unit}\n"
    )
    dataset = db.load("d", file, level=["x"], units={"x": declared}, **KEYS)
    dataset.set("x", missing_codes=[-1])
    assert sql.one("select x from pgmiss.d_dedup") == pytest.approx(expected, rel=1e-4)
    with pytest.raises(pgmiss.InputError, match="were converted"):
        dataset.set("x", unit="m")


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("1,2024-01-01,,x,1,glorp", {}, "row 2: .*'glorp' is not a known unit"),
        ("1,2024-01-01,,x,1,9**9**9", {}, "not a known unit"),
        ("1,2024-01-01,,x,1,", {"units": {"x": "glorp"}}, "not a known unit"),
        ("1,2024-01-01,,x,1,mmol/L", {"units": {"x": "mg/dL"}}, "cannot be converted"),
        ("1,2024-01-01,,y,1,", {}, "not declared: y"),
        ("1,2024-01-01,,,1,", {}, "'variable', row 2"),
        ("1,2024-01-01,,x,lost,", {}, "'value', row 2"),
        ("1,2024-01-01,,x,inf,", {}, "'value', row 2"),
        (",2024-01-01,,x,1,", {}, "'id', row 2"),
        ("1,,,x,1,", {}, "'at', row 2"),
        ("1,01/02/2024,,x,1,", {}, "--time-format"),
        ("1,13/02/2024,,x,1,", {"time_format": "%m/%d/%Y"}, "'at', row 2"),
        ("1,2024-01-02,2024-01-01,x,1,", {}, "row 2: '2024-01-01' ends before"),
        ("1,2024-01-15T23:30-08:00,,x,1,", {}, "--timezone"),
        (
            "1,2024-10-27 02:30,,x,1,\n1,2024-10-27 02:30,,x,2,",
            {"timezone": "Europe/Oslo"},
            "comes twice",
        ),
        ("1,2024-03-31 02:30,,x,1,", {"timezone": "Europe/Oslo"}, "skipped this time"),
        ("1,2024-01-01,,x,1,", {"duration": "60"}, "1 hour"),
        ("1,2024-01-01,,x,1,", {"duration": "1 month"}, "1 hour"),
        ("1,2024-01-01,,x,1,", {"duration": "1 year 2 days"}, "1 hour"),
        ("1,2024-01-01,,x,1,", {"duration": "P1M"}, "1 hour"),
        ("1,2024-01-01,,x,1,", {"duration": "-1 week 2 days"}, "1 hour"),
        ("1,12:00,,x,1,", {}, "need a step"),
        ("1,0024-01-01,,x,1,\n1,2024-01-01,,x,1,", {"step": "1 hour"}, "2 million periods"),
        ("1,2024-01-01,,x,,", {}, "no reading"),
    ],
)
def test_bad_input_is_named_and_nothing_is_loaded(db, sql, csv, rows, options, message):
    with pytest.raises(pgmiss.InputError, match=message):
        db.load(
            "d",
            csv(f"id,at,end_time,variable,value,unit\n{rows}\n"),
            level=["x"],
            **KEYS,
            **options,
        )
    assert sql("select from pg_tables where schemaname = 'pgmiss_data'") == []


def test_elapsed_and_numeric_times(db, sql, csv):
    db.load(
        "d",
        csv("id,at,x\n1,46:10,1\n1,47:59,2\n1,47:00:30,4\n"),
        level=["x"],
        step="1 hour",
        **KEYS,
    )
    assert sql(DEDUP) == [(1, timedelta(hours=46), 1), (1, timedelta(hours=47), 3)]
    db.load("e", csv("id,at,x\n1,0.2,1\n1,0.3,2\n"), amount=["x"], step=0.1, **KEYS)
    assert sql("select at, x from pgmiss.e_dedup order by 1") == [(0.2, 1), (0.3, 2)]
    assert sql(
        "select pgmiss.value_at('e', 1, 'x', 0.35), pgmiss.value_at('d', 1, 'x', '47:30')"
    ) == [(2, 3)]


def test_local_dates_and_durations_follow_the_zone(db, sql, csv):
    options = KEYS | {"amount": ["x"], "timezone": "Europe/Oslo", "step": "1 hour"}
    db.load("d", csv("id,at,x\n1,2024-03-31,23\n"), **options)
    db.load("e", csv("id,at,x\n1,2024-10-27 00:00,25\n"), duration="1 day", **options)
    assert sql("select x from pgmiss.d_dedup union all select x from pgmiss.e_dedup") == [(1,)] * 48


@pytest.mark.parametrize("duration", ["2 weeks", "P2W", "1 week 168 hours"])
def test_a_duration_may_be_in_weeks(db, sql, csv, duration):
    db.load("d", csv("id,at,x\n1,2024-01-01,28\n"), amount=["x"], duration=duration, **KEYS)
    assert sql("select x from pgmiss.d_dedup") == [(2,)] * 14


def test_batches_change_nothing(db, csv, monkeypatch, tmp_path):
    rows = [f'{n % 7};2024-01-{n % 28 + 1:02} {n % 24:02}:00;"a\n;b";{n}' for n in range(300)]
    file = csv("\n".join(["id;at;device;x", *rows, "  ", "007;2024-01-01 00:00;c;1,5"]))
    whole = db.load("whole", file, level=["x"], **KEYS).dedup()
    assert whole["x"][whole["id"] == "007"].tolist() == [1.5]
    frame = pd.read_csv(file, sep=";", decimal=",", dtype={"id": str}, parse_dates=["at"])
    frame.to_parquet(tmp_path / "d.parquet")
    monkeypatch.setattr(delimited, "_BATCH_CHARACTERS", 100)
    monkeypatch.setattr(columnar, "BATCH_CELLS", 100)
    for name, source in (("csv", file), ("frame", frame), ("parquet", tmp_path / "d.parquet")):
        assert_frame_equal(db.load(name, source, level=["x"], **KEYS).dedup(), whole)
    with pytest.raises(pgmiss.InputError, match="row 304"):
        db.load("bad", csv(file.read_text() + "\n1;never;c;1"), level=["x"], **KEYS)


def test_fitabase_days_and_hours_count_once(db):
    folder, keys = shared("data/fitabase"), {"kind": "readings", "subject": "Id"}
    db.load("d", folder / "dailyActivity_merged.csv", time="ActivityDate", time_format="%m/%d/%Y",
            map={"TotalSteps": "steps"}, amount=["steps"], **keys)  # fmt: skip
    dataset = db.load("d", folder / "hourlySteps_merged.csv", append=True, time="ActivityHour", duration="1 hour",
                      time_format="%m/%d/%Y %I:%M:%S %p", map={"StepTotal": "steps"})  # fmt: skip
    daily, hourly = (
        pd.read_csv(folder / f"{name}_merged.csv") for name in ("dailyActivity", "hourlySteps")
    )
    by_day = [
        frame.groupby(["Id", pd.to_datetime(frame.iloc[:, 1].str.split().str[0])])[
            frame.columns[2]
        ].sum()
        for frame in (daily, hourly)
    ]
    expected = pd.concat(by_day, axis=1, sort=True).max(axis=1)
    assert dataset.dedup()["steps"].dropna().tolist() == pytest.approx(expected.tolist())


def test_oximeters_with_their_trailer_rows(db):
    file = shared("data/oximeters/oximeters_merged.csv.gz")
    mapping = {f"SpO2 {n}": f"spo2@{n}" for n in "1245"}
    dataset = db.load("d", file, kind="readings", subject="subject", time="Time", step="1 second",
                      level=["spo2"], rule="median", map=mapping)  # fmt: skip
    raw = pd.read_csv(file).dropna().drop_duplicates(["subject", "Time"], keep="last")
    assert dataset.dedup()["spo2"].dropna().tolist() == pytest.approx(
        raw[list(mapping)].median(axis=1).tolist()
    )


def test_physionet_with_elapsed_times(db, tmp_path):
    raw = pd.read_csv(shared("data/physionet2012/set-a_long.csv.gz"), nrows=30_000)
    dataset = db.load("d", raw, kind="readings", subject="RecordID", time="Time", variable="Parameter", value="Value",
                      step="1 hour", amount=["Urine"], categorical=["ICUType"], level=["*"], carry=["RecordID"],
                      missing_codes=[-1], codes={"DiasABP": 0, "SysABP": 0})  # fmt: skip
    pulse = raw[raw["Parameter"] == "HR"].drop_duplicates(["RecordID", "Time"], keep="last")
    expected = pulse.groupby(["RecordID", pulse["Time"].str[:2]])["Value"].mean()
    assert dataset.dedup()["HR"].dropna().tolist() == pytest.approx(expected.tolist())
    assert dataset.dedup()["Height"].min() > 0


def test_a_load_names_the_row_and_the_remedy(db, csv):
    rows = "1,2024-01-01,a1c,6.5,%\n1,2024-01-02,a1c,48,mmol/mol\n1,2024-01-01,food,2000,cal\n"
    file = csv(f"id,at,variable,value,unit\n{rows}")
    options = {"kind": "readings", "subject": "id", "time": "at", "level": ["*"]}
    with pytest.raises(pgmiss.InputError, match=r"row 3: 'mmol/mol'.*0\.09148"):
        db.load("d", file, **options)
    merged = db.load("d", file, skip_bad_rows=True, **options).dedup()
    assert merged[["a1c", "food"]].to_numpy().tolist() == [[6.5, 2000]]
