"""Loading, appending and replacing visits."""

import gzip

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pgmiss
from tests.support.data import KEYS

CLEAN = "id,day,x,kind\n1,0,1.5,a\n1,2,,b\n2,0,-3.25,\n"
ROWS = [(1, 0, 1.5, "a"), (1, 2, None, "b"), (2, 0, -3.25, None)]
STORED = "select * from pgmiss_data.d order by 1, 2"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "Visits in 2024\n\n" + CLEAN.replace("a\n", "a\n\n,,,\n"),
        CLEAN.replace(",,", ",NA,"),
        CLEAN + "1,0,1.5,\n",
    ],
)
def test_a_file_as_people_save_it_loads_like_a_clean_one(db, sql, csv, content):
    db.load("d", csv(content), **KEYS)
    assert sql(STORED) == ROWS


def test_gzip_parquet_and_frames_load_like_csv(db, sql, csv, tmp_path):
    frame = pd.read_csv(csv(CLEAN))
    frame.to_parquet(tmp_path / "d.parquet")
    for source in (csv(gzip.compress(CLEAN.encode()), "d.csv.gz"), tmp_path / "d.parquet", frame):
        db.load("d", source, replace=True, **KEYS)
        assert sql(STORED) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "3,0,inf,a\n", "'x', row 5: 'inf' is infinite"),
        (CLEAN + ",0,1,a\n", "'id', row 5: the value is empty"),
        (CLEAN + "3,,1,a\n", "'day', row 5: the value is empty"),
        (CLEAN + "3,0,~19,a\n", "'x', row 5: '~19' is not a number"),
        (CLEAN + "1,0,2,a\n", 'column "x", subject 1, time 0: row 2, row 5'),
        (CLEAN + "3,0,1\n", "Row 5 has 3 fields"),
        (CLEAN + '3,0,1,"a\n4,0,1,b\n', "Row 5 opens a quote"),
        (CLEAN.replace("kind", "x"), "Two columns are named 'x'"),
        (CLEAN.replace("kind", "k" * 64), "over 63 bytes"),
        (CLEAN.replace("kind", "x_imputed"), 'two columns named "x_imputed"'),
        (CLEAN.replace("day", "week"), "no column 'day'"),
        ("id,day,x\n1,01/02/2024,1\n", "'day', row 2"),
        ("id,day,x\n1,2024-02-30,1\n", "'day', row 2"),
        ("id,day,x\n", "no row"),
        ("", "empty"),
        (CLEAN.replace("a\n", "é\n").encode("cp1252"), "--encoding"),
    ],
)
def test_bad_input_is_named_and_nothing_is_loaded(db, sql, csv, content, message):
    with pytest.raises(pgmiss.InputError, match=message):
        db.load("d", csv(content), **KEYS)
    assert sql("select from pg_tables where schemaname = 'pgmiss_data'") == []
    assert db.status().empty


def test_007_and_7_stay_apart(db, csv):
    loaded = db.load("d", csv("id,day,x\n007,0,1.5\n7,0,2\n"), **KEYS)
    assert loaded.imputed()["id"].tolist() == ["007", "7"]


def test_007_cannot_be_appended_to_7(db, csv):
    db.load("d", csv("id,day,x\n7,0,2\n"), **KEYS)
    with pytest.raises(pgmiss.InputError, match="leading zero"):
        db.load("d", csv("id,day,x\n007,1,1\n"), append=True)


def test_append_adds_and_completes_rows_and_twice_changes_nothing(db, sql, csv):
    db.load("d", csv(CLEAN), **KEYS)
    more = csv("day,id,x\n2,1,7\n0,3,8\n")
    assert db.load("d", more, append=True).loaded.rows_stored == 2
    assert db.load("d", more, append=True).loaded.rows_stored == 0
    assert sql(STORED) == [ROWS[0], (1, 2, 7, "b"), ROWS[2], (3, 0, 8, None)]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("id,day,x\n9,0,1\n1,0,2\n", {"append": True}, "row 3, the table"),
        ("id,day,y\n9,0,1\n", {"append": True}, "no column 'y'"),
        ("id,day,x\n9,0.5,1\n", {"append": True}, "'day', row 2"),
        ("id,day,x\n9,0,1\n9,0,2\n", {"replace": True}, "disagree"),
        (CLEAN, {}, "--append"),
    ],
)
def test_a_refused_load_keeps_the_old_rows(db, sql, csv, content, options, message):
    db.load("d", csv(CLEAN), **KEYS)
    with pytest.raises(pgmiss.InputError, match=message):
        db.load("d", csv(content), **options)
    assert sql(STORED) == ROWS


def test_replace_can_change_columns_types_and_keys(db, csv):
    db.load("d", csv(CLEAN), **KEYS).train("linear")
    other = csv("who,at,x,y\nann,2024-01-01,1.5,2.5\nann,2024-01-03,,3\nann,2024-01-05,2.5,3\n")
    replaced = db.load("d", other, replace=True, subject="who", time="at")
    replaced.train("linear")
    assert list(replaced.imputed()) == ["who", "at", "x", "x_imputed", "y", "y_imputed"]
    assert replaced.imputed()["x"].tolist() == [1.5, 2, 2.5]
    db.load("d", csv("who,at,x\nbo,2024-01-01,4\n"), append=True)
    assert replaced.refresh().subjects == 1


def test_odd_names_and_values_stay_text(db, visits):
    names = ["a b.c", 'say "hi"; drop table x; --', "100%s 'q' \\", "é" * 31 + "x", "é" * 31 + "y"]
    keys = {"id": 'Pat "%d"', "day": "time"}
    odd = visits.iloc[:, :7].rename(
        columns=keys | dict(zip(visits.columns[2:], names, strict=False))
    )
    odd[names[0]] = odd[names[0]].map({"male": 'it\'s, "m"\n\\N', "female": "\\."})
    dataset = db.load("d", odd, kind="visits", subject=keys["id"], time="time")
    dataset.train()
    filled = dataset.imputed()
    assert_frame_equal(filled[odd.columns].where(odd.notna()), odd, check_dtype=False)
    assert filled.notna().all(axis=None)
    assert len(filled.columns) == len(dataset.missingness().columns) + 2 == 12
    assert set(dataset.cells()["variable"]) == set(names)
    assert db.load("d", odd, append=True).loaded.rows_stored == 0


def test_types_are_inferred_alike_in_sql_and_python(db, visits):
    visits = visits.assign(
        note=[f"n{at}" for at in visits.index], bit=visits["id"] % 2, empty=float("nan")
    )
    in_sql = db.load("d", visits, **KEYS).variables().set_index("variable")["type"]
    in_python = pgmiss.Imputer("id", "day", method="mean").fit(visits).variables_["type"]
    assert in_sql.to_dict() == {**in_python, "note": "carried"}
    assert in_sql[["bmi", "systolic", "bit"]].tolist() == ["continuous", "integer", "categorical"]


def test_export_keeps_formulas_as_text_and_negative_numbers_as_numbers(db, csv, tmp_path):
    dataset = db.load("d", csv("id,day,=x,note\n1,0,-2.5,=1+1\n1,1,3,@a\n"), carry=["note"], **KEYS)
    for name in ("out.csv", "out.csv.gz", "out.parquet"):
        dataset.export(tmp_path / name)
    expected = "id,day,'=x,'=x_imputed,note\n1,0,-2.5,false,'=1+1\n1,1,3,false,'@a\n"
    assert (tmp_path / "out.csv").read_text() == expected
    assert gzip.decompress((tmp_path / "out.csv.gz").read_bytes()).decode() == expected
    assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), dataset.imputed())
