"""Values that look like numbers and are not: dates, lengths of time and bands."""

from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import xlsxwriter

import pgmiss
from pgmiss.ingest.formats import statistical
from tests.support.data import KEYS
from tests.support.database import cells

DAY, MOMENT = date(2024, 1, 1), datetime(2024, 1, 1, 8, 30, 0, 500_000)
DAYS, SECONDS = 23_376, 23_376 * 86_400 + 30_600.5
SPSS_DAY = (DAY - date(1582, 10, 14)).days * 86_400
WRITERS = {"dta": pyreadstat.write_dta, "xpt": pyreadstat.write_xport, "sav": pyreadstat.write_sav}


def written(folder, ending, formats, columns, **more):
    frame = pd.DataFrame(columns, dtype=float).assign(id=1, x=2.5)
    WRITERS[ending](frame, file := folder / f"d.{ending}", variable_format=formats, **more)
    return file


@pytest.mark.parametrize(
    ("ending", "cases"),
    [
        ("dta", [
            ("%tdDD/NN/CCYY", DAYS, DAY), ("%-tdMon_dd,_CCYY", DAYS, DAY), ("%dD_m_Y", DAYS, DAY),
            ("%td", -1, date(1959, 12, 31)), ("%tcCCYY-NN-DD_HH:MM", SECONDS * 1000, MOMENT),
            ("%tC", (SECONDS + 27) * 1000, MOMENT), ("%tcHH:MM", SECONDS * 1000, MOMENT),
            ("%tchh:MM_am", 30_600_000, "08:30:00.000000"), ("%tw", 64 * 52 + 1, date(2024, 1, 8)),
            ("%tmMon_CCYY", 769, date(2024, 2, 1)), ("%tq", 257, date(2024, 4, 1)),
            ("%th", -1, date(1959, 7, 1)), ("%ty", 2024, 2024), ("%9.0g", DAYS, DAYS),
        ]),
        ("xpt", [
            ("DATE11.", DAYS, DAY), ("MMDDYY8.", DAYS, DAY), ("WORDDATE18.", DAYS, DAY),
            ("MONYY7.", DAYS, DAY), ("YYMMDDN8.", DAYS, DAY), ("E8601DA10.", DAYS, DAY),
            ("DATETIME22.3", SECONDS, MOMENT), ("DTDATE9.", SECONDS, MOMENT), ("E8601DT19.", SECONDS, MOMENT),
            ("TIME8.", 108_000, "30:00:00.000000"), ("BEST12.", DAYS, DAYS),
        ]),
        ("sav", [
            ("MOYR8", SPSS_DAY, DAY), ("DATE9", SPSS_DAY, DAY), ("QYR8", SPSS_DAY, DAY),
            ("DATETIME22.1", SPSS_DAY + 30_600.5, MOMENT), ("F8.0", DAYS, DAYS),
        ]),
    ],
    ids=WRITERS,
)  # fmt: skip
def test_a_display_format_makes_a_date(db, sql, tmp_path, monkeypatch, ending, cases):
    monkeypatch.setattr(statistical, "_CHUNK_CELLS", len(cases) + 3)
    formats = {f"v{at}": form for at, (form, _, _) in enumerate(cases)}
    columns = {f"v{at}": [np.nan, number] for at, (_, number, _) in enumerate(cases)}
    dataset = db.load("d", written(tmp_path, ending, formats, columns | {"day": [0, 1]}), **KEYS)
    assert sql(f"select {', '.join(formats)} from pgmiss_data.d order by day") == [
        (None,) * len(cases),
        tuple(value for _, _, value in cases),
    ]
    carried = dataset.variables().set_index("variable")["type"][list(formats)] == "carried"
    assert carried.tolist() == [not isinstance(value, int) for _, _, value in cases]


@pytest.mark.parametrize("options", [{}, {"kind": "readings", "level": ["x"]}])
def test_a_formatted_date_and_time_of_day_are_the_time(db, sql, tmp_path, options):
    formats = {"day": "%tdDD/NN/CCYY", "at": "%tcHH:MM"}
    file = written(tmp_path, "dta", formats, {"day": [DAYS], "at": [30_600_000]})
    db.load("d", file, time_of_day="at", **KEYS | options)
    assert sql.one("select day from pgmiss_data.d") == datetime(2024, 1, 1, 8, 30)


def test_a_length_of_time_runs_past_24_hours(db, sql, tmp_path):
    db.load("d", written(tmp_path, "xpt", {"day": "TIME8."}, {"day": [21_600, 108_000]}), **KEYS)
    assert sql("select day from pgmiss_data.d") == [(timedelta(hours=n),) for n in (6, 30)]


def test_a_missing_code_is_not_read_as_a_date(db, sql, tmp_path):
    columns = {"day": [0, 1], "born": [SPSS_DAY, 99]}
    file = written(tmp_path, "sav", {"born": "ADATE10"}, columns, missing_ranges={"born": [99]})
    db.load("d", file, **KEYS)
    assert sql("select born from pgmiss_data.d order by day") == [(DAY,), (None,)]
    with pytest.raises(pgmiss.InputError, match="'day', row 1: its format DATE9"):
        db.load("e", written(tmp_path, "xpt", {"day": "DATE9."}, {"day": [SECONDS]}), **KEYS)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("id,day,x,visit_date\n1,0,1,45293\n", {}),
        ("id,day,x,DOB\n1,0,1,18264\n", {}),
        ("id,day,x,enrolled\n1,45300,1,45293\n", {"time_format": "spreadsheet"}),
    ],
)
def test_other_columns_of_serial_dates_are_not_filled(db, csv, text, options):
    name = text.split()[0].rpartition(",")[2]
    with pytest.raises(pgmiss.InputError, match=f"'{name}' looks like dates.*--carry"):
        db.load("d", csv(text), **KEYS, **options)
    for option, kind in (("carry", "carried"), ("continuous", "continuous")):
        dataset = db.load(option, csv(text), **KEYS, **options, **{option: [name]})
        assert dataset.variables()["type"].tolist()[1] == kind


def test_numbers_that_only_pass_through_the_serial_dates_are_numbers(db, csv):
    text = "id,day,income\n" + "".join(f"1,{n * 10_000},{45_000 + n}\n" for n in range(9))
    assert db.load("d", csv(text), **KEYS).imputed()["day"].max() == 80_000


def test_serial_dates_from_1904_are_refused(db, tmp_path):
    with xlsxwriter.Workbook(file := tmp_path / "d.xlsx", {"date_1904": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["id", "day", "x"])
        sheet.write_row(1, 0, [1, 43_831, 2])
    with pytest.raises(pgmiss.InputError, match="from 1904"):
        db.load("d", file, time_format="spreadsheet", **KEYS)


def column_of(csv, values):
    return csv("id,day,x\n" + "".join(f"1,{at},{each}\n" for at, each in enumerate(values)))


@pytest.mark.parametrize("censored", [None, "limit", "missing"])
def test_bands_are_levels(db, csv, censored):
    for at, values in enumerate(
        [
            ["<30", ">=30"],
            ["≤29", "≥30", "≥30"],
            ["<18", "<18", ">64", "18-64"],
            ["<65", "<65", "65+"],
            ["0", "0", "0", "0", "1-2", "3-5", ">5"],
        ]
    ):
        dataset = db.load(f"d{at}", column_of(csv, values), censored=censored, **KEYS)
        assert cells(dataset) == {"x": values}


def test_a_tests_limits_are_not_bands(db, csv):
    file = column_of(csv, ["<20", ">1000"])
    assert cells(db.load("bounds", file, **KEYS)) == {"x": ["censored"] * 2}
    assert cells(db.load("d", file, censored="limit", **KEYS)) == {"x": [20, 1000]}
    with pytest.raises(pgmiss.InputError, match="both below and above 30"):
        db.load("e", column_of(csv, ["<30", "30", ">30"]), censored="limit", **KEYS)


def test_opposite_limits_of_one_reading_are_refused(db, csv):
    text = "id,day,variable,value\n1,0,a,<30\n1,1,{},>=30\n"
    options = KEYS | {"kind": "readings", "level": ["*"], "step": 1, "censored": "limit"}
    with pytest.raises(pgmiss.InputError, match="'a' has values both below and above 30"):
        db.load("d", csv(text.format("a")), **options)
    assert db.load("d", csv(text.format("b")), **options).loaded.rows_stored == 2
