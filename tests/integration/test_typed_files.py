"""Workbooks, JSON, and the files of SPSS, Stata and SAS."""

import json
import zipfile
from datetime import timedelta

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import xlsxwriter

import pgmiss
from pgmiss.ingest.formats import statistical
from tests.support.data import KEYS
from tests.support.tables import CLEAN, ROWS, STORED

FRAME = pd.DataFrame(ROWS, columns=["id", "day", "x", "kind"])


def workbook(path, sheets, edit=lambda sheet: None):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at + 2, 1, row)
        edit(sheet)
    return path


def test_a_workbook_with_a_title_notes_and_merged_cells(db, sql, tmp_path):
    def edit(sheet):
        sheet.merge_range("B5:B6", 1)
        sheet.write_formula("D5", "=1000+234.5", value=1234.5)
        sheet.write_formula("D6", "=NA()", value="#N/A")

    sheets = {"Notes": [["Read me"]], "Data": [["Visits"], ["ID", "day", "x", "kind"], *ROWS]}
    db.load("d", workbook(tmp_path / "d.xlsx", sheets, edit), **KEYS)
    assert sql(STORED) == ROWS
    sheets["Old"] = [["id", "day", "x"], [1, timedelta(hours=30), "7"], [1, timedelta(hours=31), "lost"], [2, timedelta(hours=30), 1]]  # fmt: skip
    file = workbook(tmp_path / "d.xlsx", sheets)
    with pytest.raises(pgmiss.InputError, match=r"Data, Old.*--sheet"):
        db.load("e", file, **KEYS)
    with pytest.raises(pgmiss.InputError, match="row 5: 'lost'"):
        db.load("e", file, sheet="Old", **KEYS)


def test_a_workbook_that_cannot_be_trusted_is_refused(db, csv, tmp_path):
    sheets = {"Data": [list(FRAME), *ROWS]}
    stray = workbook(tmp_path / "a.xlsx", sheets, lambda sheet: sheet.write("XFD1048576", 1))
    with pytest.raises(pgmiss.InputError, match="XFD1048576"):
        db.load("d", stray, **KEYS)
    unrun = workbook(
        tmp_path / "b.xlsx", sheets, lambda sheet: sheet.write_formula("D5", "=1+1", value="")
    )
    with pytest.raises(pgmiss.InputError, match="D5 has a formula that was never computed"):
        db.load("d", unrun, **KEYS)
    with pytest.raises(pgmiss.InputError, match="Cannot read"):
        db.load("d", csv(CLEAN, "c.xlsx"), **KEYS)


def test_json_lines_and_a_list_of_records(db, sql, csv):
    records = [
        {k: v for k, v in zip(FRAME, row, strict=True) if v is not None} for row in ROWS[::-1]
    ]
    lines = "\ufeff" + "\r\n\r\n".join(json.dumps(each, default=str) for each in records)
    for file in (csv(lines, "d.jsonl"), csv(json.dumps(records, default=str, indent=1), "d.json")):
        db.load("d", file, replace=True, **KEYS)
        assert sql(STORED) == ROWS
    nested = '{"id": 12345678901234567, "day": 0, "bp": {"high": 120}, "tags": ["a"]}'
    assert db.load("e", csv(nested, "e.ndjson"), **KEYS).imputed().iloc[0, [0, 2, 4]].tolist() == [12345678901234567, 120, '["a"]']  # fmt: skip
    for bad, message in (
        ("{", "Row 2 is not JSON"),
        ('{"x": 1, "x": 2}', "twice"),
        ("[" * 99999, "nested"),
    ):
        with pytest.raises(pgmiss.InputError, match=message):
            db.load("f", csv(f"{nested}\n{bad}", "f.jsonl"), **KEYS)


def test_spss_stata_and_sas_load_like_csv(db, sql, tmp_path, monkeypatch):
    monkeypatch.setattr(statistical, "_CHUNK_CELLS", 8)
    for ending, write in (
        ("sav", pyreadstat.write_sav),
        ("dta", pyreadstat.write_dta),
        ("xpt", pyreadstat.write_xport),
    ):
        write(FRAME.fillna({"kind": ""}), tmp_path / f"d.{ending}")
        db.load("d", tmp_path / f"d.{ending}", replace=True, **KEYS)
        assert sql(STORED) == ROWS


def test_spss_labels_and_missing_codes(db, sql, tmp_path):
    frame = pd.DataFrame(
        {
            "id": 1,
            "day": range(4),
            "sex": [1, 2, 9, 1],
            "mood": [1, 3, 8, 2],
            "x": [70.5, -99, 998, 71],
        }
    )
    labels = {
        "sex": {1: "male", 2: "female", 9: "Refused"},
        "mood": {1: "low", 2: "so-so", 3: "high", 8: "Don't know"},
    }
    pyreadstat.write_sav(
        frame, file := tmp_path / "d.sav", column_labels={"x": "Body weight"}, variable_value_labels=labels,
        missing_ranges={"x": [{"lo": 900, "hi": 999}, -99], "sex": [9]}, variable_measure={"mood": "ordinal", "sex": "nominal"},
    )  # fmt: skip
    variables = db.load("d", file, **KEYS).variables().set_index("variable")
    assert variables["type"].tolist() == ["categorical", "ordinal", "continuous"]
    assert variables.loc["x", "label"] == "Body weight"
    assert sql("select variable, value, value_text, status from pgmiss.d_cells where day in (1, 2) order by 1, day") == [
        ("mood", 3, "high", "observed"), ("mood", None, None, "don't know"),
        ("sex", 2, "female", "observed"), ("sex", None, None, "refused"),
        ("x", None, None, "pending"), ("x", None, None, "pending"),
    ]  # fmt: skip
    assert sql("select value, label from pgmiss.value_labels where variable = 'sex'") == [
        ("1", "male"),
        ("2", "female"),
    ]
    pyreadstat.write_sav(
        frame.assign(id=2, x=901), file, missing_ranges={"x": [{"lo": 900, "hi": 999}]}
    )
    db.load("d", file, append=True)
    assert sql.one("select count(x) from pgmiss.d_imputed") == 2
    readings = db.load("r", file, **KEYS | {"kind": "readings"}, level=["x", "mood"], step=1)
    assert readings.dedup()["x"].isna().all()


def test_stata_missing_letters_and_single_precision(db, sql, tmp_path):
    frame = pd.DataFrame({"id": 1, "day": range(3), "x": [2.5, "a", "b"]})
    pyreadstat.write_dta(frame, file := tmp_path / "d.dta", missing_user_values={"x": ["a", "b"]}, variable_value_labels={"x": {"a": "Refused"}})  # fmt: skip
    assert db.load("d", file, **KEYS).cells()["status"].tolist() == [
        "observed",
        "refused",
        "pending",
    ]
    frame.assign(x=np.float32(70.1)).to_stata(file, write_index=False)
    assert db.load("e", file, **KEYS).imputed()["x"].tolist() == [70.1] * 3


def test_an_exported_workbook_has_text_as_text_and_reads_back(db, sql, csv, tmp_path):
    text = "id,day,x,note\n007,2024-01-02,-2.5,=1+1\n7,2024-01-03,3,http://example.org\n"
    db.load("d", csv(text), carry=["note"], **KEYS).export(file := tmp_path / "out.xlsx")
    with zipfile.ZipFile(file) as archive:
        assert b"<f>" not in archive.read("xl/worksheets/sheet1.xml")
    db.load("e", file, columns=["x", "note"], carry=["note"], **KEYS)
    assert sql(STORED) == sql("table pgmiss_data.e order by 1")
