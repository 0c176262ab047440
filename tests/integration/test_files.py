"""Tables as people save them: each gives the clean file's rows, or an error with its remedy."""

import re
from datetime import date, datetime
from functools import partial
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pgmiss
from pgmiss.ingest.formats import delimited
from tests.support.data import KEYS
from tests.support.tables import CLEAN, DAYS, ROWS, STORED

ASIDE = """select "row", subject, action from pgmiss.skipped_rows order by 1"""
KINDS = {
    "visits": {},
    "surveys": {},
    "readings": {"level": ["x"]},
}


def respelled(form):
    return re.sub(r"\d{4}-\d\d-\d\d", lambda day: f'"{date.fromisoformat(day[0]):{form}}"', CLEAN)


DATE_FORMS = [
    "%d/%m/%Y",
    "%-m/%-d/%Y",
    "%d.%m.%Y",
    "%Y/%-m/%-d",
    "%Y%m%d",
    "%-d %B %Y",
    "%b %-d, %Y",
]
DATE_FORMS += ["%d-%b-%y", "%d%b%Y", "%-m/%-d/%y", "%A, %B %-d, %Y"]
SAVED = [
    *map(respelled, DATE_FORMS),
    CLEAN.replace("1234.5", '"1,234.5"').replace("-3", "\u22123"),
    CLEAN.replace(",", ";").replace("1234.5", "1.234,5"),
    CLEAN.replace(",", ";").replace("1234.5", "1\xa0234,5"),
    CLEAN.replace(",,", ",.,").replace(",\n", ",n/a\n"),
    CLEAN.replace(",,", ',"NA",').replace(",\n", ',"NA"\n'),
    CLEAN.replace("id,day", " ID ,Day"),
    '"",' + CLEAN.replace("\n1", '\n"1",1').replace("\n2", '\n"3",2'),
    CLEAN.replace("\n1", '\n"5",1', 1).replace("\n1", '\n"7",1').replace("\n2", '\n"8",2'),
    CLEAN.replace("\n", ",\n").replace("kind,", "kind"),
    CLEAN.replace("kind", "kind,"),
    CLEAN.replace("\n1,", "\n1.0,").replace("\n2,", "\n2.0,"),
    "sep=;\n" + CLEAN.replace(",", ";"),
    CLEAN + CLEAN,
]


@pytest.mark.parametrize("kind", KINDS)
def test_every_way_of_saving_gives_the_same_dataset(db, csv, kind):
    def loaded(text):
        dataset = db.load("d", csv(text), replace=True, **KEYS | {"kind": kind}, **KINDS[kind])
        return dataset.imputed()

    clean = loaded(CLEAN)
    assert clean["x"].dropna().tolist() == [1234.5, -3]
    for text in SAVED:
        assert_frame_equal(loaded(text), clean, obj=text)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("4/13/2016 12:00:00 AM", "2016-04-13 00:00:00"),
        ("13.4.2016 1:05 p.m.", "2016-04-13 13:05:00"),
        ("13APR2016:12:30:01.5", "2016-04-13 12:30:01.5"),
        ("2016-04-13 9:05", "2016-04-13 09:05:00"),
        ("2016-04-13 09:05:00 CEST", "2016-04-13 07:05:00+00"),
        ("2016-04-13 09:05:00 -0430", "2016-04-13 13:35:00+00"),
        ("13-Apr-56", "1956-04-13"),
        ("9:05 PM", "21:05:00"),
    ],
)
def test_times_of_day_and_zones(db, sql, csv, written, expected):
    db.load("d", csv(f"id,day,x\n1,{written},1\n"), **KEYS)
    sql("set timezone = 'UTC'")
    assert sql.one("select day::text from pgmiss_data.d") == expected


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        ("id,day,x\n1,01/02/2024,1\n", "row 2.*--date-order dmy or mdy", {"date_order": "mdy"}, (DAYS[0], 1)),
        ("id,day,x\n1,24/01/02,1\n", "--date-order dmy or ymd", {"date_order": "ymd"}, (DAYS[0], 1)),
        ('id,day,x\n1,0,"1,234"\n', "row 2.*--decimal", {"decimal": "."}, (0, 1234)),
        ('id,day,x\n1,0,"1,5"\n', "--decimal", {"decimal": ","}, (0, 1.5)),
        ("id;day;x\n1;0;7.575\n", "--decimal", {"decimal": ","}, (0, 7575)),
        ("id,day,x\n1,0,2\n1,0,3\n", "--repeats", {"repeats": "last"}, (0, 3)),
        ("id,day,x\n1,0,2\n1,0,3\n", "--repeats", {"repeats": "first"}, (0, 2)),
        ("id,day,x\n1,0,2\n1,0,2\n1,0,Expired\n", "--missing-codes", {"missing_codes": ["Expired"]}, (0, 2)),
        ("day,x\n0,2\n", "no column 'id'", {"subject_id": 1}, (0, 2)),
        (f"id,day,{'x' * 70}\n1,0,2\n", "--rename", {"rename": {"x" * 70: "x"}}, (0, 2)),
        ("id,day,x," + ",".join(f"c{n}" for n in range(800)) + "\n1,0,2" + "," * 800, "--columns", {"columns": ["x"]}, (0, 2)),
        ("id,day,x\n1,0,2\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}, (0, 2)),
    ],
    ids=range(12),
)  # fmt: skip
def test_an_ambiguity_names_the_option_that_settles_it(
    db, sql, csv, text, message, options, expected
):
    with pytest.raises(pgmiss.InputError, match=message):
        db.load("d", csv(text), **KEYS)
    db.load("d", csv(text), **KEYS, **options)
    assert sql(STORED) == [(1, *expected)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("days", "options"),
    [
        (["13/01/2024", "01/14/2024"], {}),
        (["12/04/2016", "4/13/2016"], {}),
        (["12/04/2016", "4/13/2016"], {"date_order": "mdy"}),
        (["12/04/2016", "4/13/2016"], {"time_format": "%m/%d/%Y"}),
        (["2016-12-04", "04/13/2016"], {}),
    ],
)
def test_day_first_among_month_first_is_refused_with_a_row_of_each(db, csv, days, options, kind):
    with pytest.raises(pgmiss.InputError, match=f"row 2 .'{days[0]}'.*row 3 .'{days[1]}'"):
        db.load("d", csv("id,day,x\n1,{},1\n1,{},2\n".format(*days)), **KEYS | {"kind": kind}, **KINDS[kind], **options)  # fmt: skip


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,day,x\n1.50396E+09,0,1\n", "spreadsheet has rounded"),
        ("id,day,x\n1,23:59:58,1\n1,23:59:59,1\n1,00:00:00,1\n", "row 4.*passes midnight"),
        ("id,day,x\n" + "".join(f"1,{n},{n if n % 3 == 0 else 'Expired'}\n" for n in range(90)), "'Expired' is not a number"),
        ("id,day,x\n1,2024-01-02 10:00 CST,1\n1,2024-01-03 10:00,1\n", "row 2"),
    ],
    ids=range(4),
)  # fmt: skip
def test_what_would_be_misread_is_refused(db, csv, text, message):
    with pytest.raises(pgmiss.InputError, match=message):
        db.load("d", csv(text), **KEYS)


def test_a_date_and_a_time_of_day_in_two_columns(db, sql, csv):
    db.load(
        "d",
        csv("id,day,at,x\n1,13/01/2024,23:59,1\n1,14/01/2024,0:01,2\n"),
        time_of_day="at",
        **KEYS,
    )
    assert sql(STORED) == [
        (1, datetime(2024, 1, 13, 23, 59), 1),
        (1, datetime(2024, 1, 14, 0, 1), 2),
    ]


def test_other_columns_of_dates_are_never_categories(db, sql, csv):
    dataset = db.load("d", csv("id,day,x,seen,born\n1,13/01/2024,1,02/01/2024,01/02/50\n"), **KEYS)
    assert sql(STORED) == [(1, DAYS[1], 1, DAYS[0], "01/02/50")]
    assert dataset.variables()["type"].tolist()[1:] == ["carried", "carried"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_last_row_can_settle_how_the_first_is_read(db, csv, monkeypatch, kind):
    rows = [f"{n};01/02/2024;{n}" for n in range(1, 200)]
    file = csv("\n".join(["id;day;x", *rows, "007;13/02/2024;1,5"]))
    monkeypatch.setattr(delimited, "_BATCH_CHARACTERS", 100)
    rows = db.load("d", file, **KEYS | {"kind": kind}, **KINDS[kind]).imputed().set_index("id")
    assert rows.loc[["1", "007"], ["day", "x"]].to_numpy().tolist() == [
        [datetime(2024, 2, 1), 1],
        [datetime(2024, 2, 13), 1.5],
    ]


def test_a_long_survey_in_many_batches(db, csv, monkeypatch):
    rows = [f"{n % 9},{n // 9},{q},{n + at}" for at, q in enumerate("zab") for n in range(90)]
    file = csv("\n".join(["id,day,question,answer", *rows]))
    whole = db.load("whole", file, **KEYS | {"kind": "surveys"})
    monkeypatch.setattr(delimited, "_BATCH_CHARACTERS", 200)
    parts = db.load("parts", file, **KEYS | {"kind": "surveys"})
    assert_frame_equal(parts.imputed(), whole.imputed())
    assert parts.loaded == whole.loaded
    assert parts.loaded.rows_stored == 90


@pytest.mark.parametrize("kind", KINDS)
def test_bad_rows_are_set_aside_on_request_and_once(db, sql, csv, kind):
    file = csv(
        CLEAN + "3,2024-02-30,1,a\n3,2024-02-01,lost,a\n3,2024\n3,Halted,,\n4,2024-01-01,<19,a\n"
    )
    options = KEYS | {"kind": kind, "skip_bad_rows": True, "censored": "missing"} | KINDS[kind]
    dataset = db.load("d", file, **options)
    db.load("d", file, append=True, **options)
    assert dataset.loaded.skipped == 4
    assert dataset.imputed()["x"].dropna().tolist() == [1234.5, -3]
    skipped = [("5", "3"), ("6", "3"), ("7", None), ("8", "3")]
    assert sql(ASIDE) == [*((*row, "skipped") for row in skipped), ("9", "4", "left empty")]
    assert sql.one("""select content ->> 'x' from pgmiss.skipped_rows where "row" = '9'""") == "<19"
    db.load("d", csv(CLEAN), replace=True)
    assert sql(ASIDE) == []


def test_skipping_most_rows_is_refused(db, csv):
    rows = "".join(f"{n},01/{n + 1}/2024,1\n" for n in range(31))
    with pytest.raises(pgmiss.InputError, match="Most rows would be skipped, 19 of 31"):
        db.load("d", csv("id,day,x\n" + rows), date_order="dmy", skip_bad_rows=True, **KEYS)


def test_an_append_can_correct_stored_rows_and_keeps_what_it_overruled(db, sql, csv):
    db.load("d", csv(CLEAN), **KEYS)
    more = csv("id,day,x\n1,2024-01-02,7\n")
    assert db.load("d", more, append=True, repeats="last").loaded.corrections == 1
    assert db.load("d", more, append=True, repeats="last").loaded.corrections == 0
    assert sql(STORED)[0] == (1, DAYS[0], 7, "a")
    assert sql("""select "row", content ->> 'x' from pgmiss.skipped_rows""") == [
        ("the table", "1234.5")
    ]


def test_an_append_says_what_is_new_or_absent_and_remembers_words(cli, db, sql, csv):
    db.load("d", csv(CLEAN), missing_codes=["Expired"], **KEYS)
    more = csv("id,day,x,y\n3,2024-01-02,Expired,4.5\n")
    assert "no column 'y'" in cli("load", "d", more, "--append", status=1)
    said = cli("load", "d", more, "--append", "--add-columns")
    assert "empty in its rows: kind" in said
    assert "1 value of 'x' read as missing: 'Expired'" in said
    assert sql("select x, y from pgmiss.d_imputed where id = 3") == [(None, 4.5)]


@pytest.mark.parametrize("kind", KINDS)
def test_an_append_in_another_unit_is_refused(db, kind):
    rng = np.random.default_rng(0)

    def week(day, factor=1.0, subjects=40):
        weights = rng.normal(75, 12, subjects) * factor
        return pd.DataFrame({"id": range(subjects), "day": date(2024, 1, day), "x": weights})

    db.load("d", week(1), **KEYS | {"kind": kind}, **KINDS[kind])
    assert db.load("d", week(2, 1.1), append=True).loaded.remarks == ()
    with pytest.raises(pgmiss.InputError, match=r"'x' seems to be in another unit.*--same-scale"):
        db.load("d", week(3, 2.2046), append=True)
    assert "another unit" in db.load("d", week(3, 2.2046, 2), append=True).loaded.remarks[0]
    assert db.load("d", week(4, 2.2046), append=True, same_scale=["x"]).loaded.rows_stored == 40


def test_accents_are_composed_and_other_spellings_of_a_level_are_merged(db, csv):
    dataset = db.load("d", csv("id,day,x\n1,0,é\n1,1,e\u0301\n1,2,É\n"), **KEYS)
    assert dataset.imputed()["x"].tolist() == ["é", "é", "é"]


def test_a_dry_run_shows_every_problem_and_changes_nothing(cli, db, sql, csv):
    file = csv(CLEAN + "1,2024-01-02,5,a\n3,never,1,a\n3,2024-01-02,~19,a\n3,2024-01-03,~19,a\n")
    preview = db.dry_run("d", file, **KEYS)
    assert [row[:4] for row in preview.columns[1:3]] == [("day", "time", None, "date"), ("x", "variable", "continuous", "double precision")]  # fmt: skip
    assert preview.columns[2].missing_share == pytest.approx(1 / 3)
    assert len(preview.problems) == 3
    said = cli(
        "load",
        "d",
        file,
        "--dry-run",
        "--kind",
        "visits",
        "--subject",
        "id",
        "--time",
        "day",
        status=1,
    )
    assert all(each in said for each in ("33%", "'never'", "holds for 2 rows", "disagree"))
    assert re.search("day +date", cli("load", "d", csv(CLEAN), "--dry-run", status=1))
    assert sql("select from pg_tables where schemaname = 'pgmiss_data'") == []
    db.load("d", csv(CLEAN), **KEYS)
    assert "1 row would be loaded." in cli(
        "load", "d", csv("id,day,y\n9,0,1.5"), "--replace", "--dry-run"
    )
    assert sql(STORED) == ROWS


@pytest.mark.parametrize("kind", KINDS)
def test_saved_settings_make_the_same_dataset(cli, db, sql, csv, tmp_path, kind):
    file, saved = csv("id,when,x,y\n1,01/02/2024,1.5,-1\n1,03/02/2024,2,4\n"), tmp_path / "d.toml"
    options = (
        {"level": ["x"], "amount": ["y"], "units": {"x": "kg"}}
        if kind == "readings"
        else {"ordinal": ["y"]}
    )
    first = db.load(
        "d",
        file,
        kind=kind,
        subject="id",
        time="when",
        date_order="dmy",
        max_gap="36 hours",
        **options,
    )
    first.set("x", lower=0, upper=9.5)
    first.set("y", missing_codes=[-1])
    first.set(direction="past", keep_models=2)
    cli("settings", "d", "-o", saved)
    cli("load", "e", file, "--settings", saved)
    assert db.dataset("e").settings() == first.settings()
    assert_frame_equal(db.dataset("e").cells(), first.cells())
    before = sql("select revision from pgmiss_private.dataset order by id")
    first.set("x", lower=None)
    cli("set", "d", "--settings", saved)
    assert db.dataset("e").settings() == first.settings()
    assert sql("select revision from pgmiss_private.dataset order by id")[1] == before[1]
    assert (
        db.load("f", file, settings=saved, carry=["y"])
        .variables()
        .set_index("variable")["type"]["y"]
        == "carried"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("directon = 'past'", "no setting 'directon'"),
        ("carry = 'x'", "carry cannot be"),
        ("direction = 'up'", "direction cannot be"),
        ("[variables.x]\nlower = 'low'", "variable 'x': lower"),
        ("[variables.z]\nlower = 0", 'no variable "z"'),
        ("kind = ", "must be TOML"),
    ],
)
def test_wrong_settings_are_named(db, csv, text, message):
    with pytest.raises(pgmiss.InputError, match=message):
        db.load("d", csv(CLEAN), settings=csv(text, "d.toml"), **KEYS)


@pytest.mark.parametrize("kind", KINDS)
def test_a_spreadsheets_numbers_for_dates(db, csv, kind):
    options = KEYS | {"kind": kind, "replace": True} | KINDS[kind]
    serials = CLEAN.replace("2024-01-02", "45293").replace("2024-01-13", "45304")
    clean = db.load("d", csv(CLEAN), **options).imputed()
    with pytest.raises(pgmiss.InputError, match="--time-format spreadsheet"):
        db.load("d", csv(serials), append=True)
    for text in (serials, serials := serials.replace("2024-11-03", "45599")):
        dataset = db.load("d", csv(text), time_format="spreadsheet", **options)
        assert_frame_equal(dataset.imputed(), clean)
        assert not dataset.loaded.remarks
    with pytest.raises(pgmiss.InputError, match=r"--time-format spreadsheet.*--time-format number"):
        db.load("e", csv(serials), **options | {"step": 1})
    numbered = db.load("e", csv(serials), time_format="number", **options | {"step": 1})
    assert numbered.imputed()["day"].min() == 45293
    for wrong in ("12", "13/01/2024"):
        with pytest.raises(pgmiss.InputError, match=r"row 2.*not a spreadsheet's number"):
            db.load("d", csv(serials.replace("45293", wrong)), time_format="spreadsheet", **options)


@pytest.mark.parametrize("text", ["id,day,x\n1,45293.35417,1\n", "id;day;x\n1;45293,35417;1\n"])
def test_a_spreadsheets_fraction_is_the_time_of_day(db, sql, csv, text):
    db.load("d", csv(text), time_format="spreadsheet", **KEYS)
    assert sql.one("select day from pgmiss_data.d") == datetime(2024, 1, 2, 8, 30)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ids", list(permutations(["Zo\u00eb", "Zoe\u0308"])))
def test_one_id_with_accents_in_two_encodings_is_refused(db, csv, kind, ids):
    options = KEYS | {"kind": kind} | KINDS[kind]
    first, second = (f"{each},2024-01-0{at},{at}\n" for at, each in enumerate(ids, 1))
    refused = partial(pytest.raises, pgmiss.InputError, match="two ways that look alike")
    with refused():
        db.load("d", csv(f"id,day,x\n{first}{second}"), **options)
    dataset = db.load("d", csv(f"id,day,x\n{first}"), **options)
    with refused():
        db.load("d", csv(f"id,day,x\n{second}"), append=True)
    with refused():
        dataset.set(outcome="died", outcome_file=csv(f"id,died\n{ids[1]},1\n"), until="2 days")
    assert dataset.imputed()["id"].tolist() == [ids[0]]


def test_an_id_with_an_accent_loads_into_a_latin_1_database(new_database, csv):
    db = pgmiss.connect(new_database("template0 encoding 'LATIN1' locale 'C'"))
    db.install()
    assert db.load("d", csv("id,day,x\nZoë,0,1\n"), **KEYS).imputed()["id"].tolist() == ["Zoë"]
