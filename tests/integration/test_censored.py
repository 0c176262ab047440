"""Values such as <0.6 and Low are cells with bounds, from a file or a table to the views."""

from math import inf

import numpy as np
import pandas as pd
import pytest

import pgmiss
from pgmiss.db import catalog, plans, snapshot
from pgmiss.ingest.formats import columnar
from tests.support.censored import HIGH, LEVELS, LOW, SPELLINGS
from tests.support.data import KEYS

READINGS = KEYS | {"kind": "readings", "level": ["*"], "step": 1}


def limits(db, name="d"):
    """For each variable with censored cells, their bounds by time, as a job reads them."""
    with db.server.transaction() as cursor:
        layout = plans.make(cursor, catalog.attached(cursor, name), True).layout
        panel = snapshot.read(cursor, layout).panel
    found = {}
    for variable, ends in panel.limits.items():
        censored = ~np.isnan(ends[0])
        assert np.isnan(panel.column(variable)[1][censored]).all()
        found[variable] = dict(zip(panel.time[censored], map(tuple, ends.T[censored]), strict=True))
    return found


def stored(sql, columns="x, x_censored"):
    return sql(f"select {columns} from pgmiss_data.d order by id, day")


def statuses(sql, variable="x"):
    query = "select status from pgmiss.d_cells where variable = %s order by id, day"
    return [status for (status,) in sql(query, variable)]


def rows(*values, first=0):
    return pd.DataFrame({"id": 1, "day": first + np.arange(len(values)), "x": list(values)})


@pytest.mark.parametrize("source", ["file", "table"])
def test_every_spelling_reaches_the_panel_and_levels_stay_levels(db, sql, csv, source):
    frame = rows(*SPELLINGS, "1.5", None)
    for at, levels in enumerate(LEVELS):
        frame[f"level{at}"] = np.resize(levels, len(frame))
    frame = frame[::-1]
    if source == "file":
        db.load("d", csv(frame.to_csv(index=False)), **KEYS)
    else:
        columns = ", ".join(f"{name} text" for name in frame.columns[2:])
        sql(f"create table t (id int, day int, {columns})")
        sql.connection.cursor().executemany(
            f"insert into t values ({', '.join(['%s'] * frame.shape[1])})",
            frame.astype(object).where(frame.notna(), None).to_numpy().tolist(),
        )
        db.attach("d", "t", **KEYS)
    assert limits(db) == {"x": dict(enumerate(SPELLINGS.values()))}
    assert statuses(sql) == ["censored"] * len(SPELLINGS) + ["observed", "pending"]
    types = dict(sql("select variable, type from pgmiss.variables"))
    assert (types.pop("x"), types.pop("x_censored")) == ("continuous", "carried")
    assert set(types.values()) == {"categorical"}
    assert "x_censored" in sql.one("select inferred from pgmiss.variables where variable = 'x'")


def test_typed_sources_and_long_surveys_are_stored_in_one_spelling(db, sql, tmp_path):
    frame = rows(1.5, "< 0,60", "≥90", "LO")
    frame.to_excel(tmp_path / "d.xlsx", index=False, engine="xlsxwriter")
    frame.to_json(tmp_path / "d.json", orient="records")
    frame.astype({"x": str}).to_parquet(tmp_path / "d.parquet")
    long = frame.melt(["id", "day"], var_name="question", value_name="answer")
    for source in (frame, *(tmp_path / f"d.{end}" for end in ("xlsx", "json", "parquet")), long):
        db.load("d", source, replace=True, **KEYS | {"kind": "surveys"})
        assert stored(sql) == [(1.5, None), (None, "<0.6"), (None, ">=90"), (None, "Low")]


def test_the_first_censored_value_may_come_in_an_append_and_be_corrected(db, sql):
    db.load("d", rows(1.5, None, 2.5), **KEYS)
    sql("create view mine as select * from pgmiss.d_imputed")
    later = rows("<0.6", 2.5, ">9", first=1)
    assert not db.dry_run("d", later, append=True).problems
    assert "2 values of 'x'" in db.load("d", later, append=True).loaded.remarks[0]
    assert stored(sql) == [(1.5, None), (None, "<0.6"), (2.5, None), (None, ">9")]
    assert db.load("d", later, append=True).loaded.rows_stored == 0

    for disagreeing in (rows("<0.6"), rows(0.7, first=1), rows("<0.5", first=1)):
        with pytest.raises(pgmiss.InputError, match='column "x", subject 1'):
            db.load("d", disagreeing, append=True)
    db.load("d", rows("<0.6", 0.7), append=True, repeats="first")
    assert stored(sql)[:2] == [(1.5, None), (None, "<0.6")]
    db.load("d", rows("<0.6", 0.7), append=True, repeats="last")
    assert stored(sql)[:2] == [(None, "<0.6"), (0.7, None)]

    db.load("d", rows(1.5), replace=True)
    assert (limits(db), sql("select x from mine")) == ({}, [(1.5,)])


def test_an_append_follows_the_choice_of_the_first_file(db, sql):
    db.load("d", rows(1.5, "<0.6"), censored="limit", **KEYS)
    db.load("d", rows(">9", first=2), append=True)
    assert sql("select * from pgmiss_data.d order by day") == [(1, 0, 1.5), (1, 1, 0.6), (1, 2, 9)]
    with pytest.raises(pgmiss.InputError, match="'Low' is not a number"):
        db.load("d", rows("Low", first=3), append=True)
    db.load("d", rows("Low", first=3), append=True, censored="missing")
    assert statuses(sql)[3] == "pending"


def test_the_column_of_text_gets_a_name_of_its_own(db, sql):
    first, second = "é" * 30 + "a", "é" * 30 + "b"
    frame = rows(0, 1, ">1").assign(x_censored=[0, 0, 1], **{first: "<1", second: ">2"})
    db.load("d", frame, **KEYS)
    named = sql("select variable, type, censored_column from pgmiss.variables order by position")
    assert [row for row in named if row[2]] == [
        ("x", "integer", "x_censored_2"),
        (first, "continuous", "é" * 27 + "_censored"),
        (second, "continuous", "é" * 26 + "_censored_2"),
    ]


def test_fills_count_only_under_their_own_bounds_and_an_export_loads_again(db, sql, tmp_path):
    dataset = db.load("d", rows(1.5, None, 2.5, "<2", 1.2, "Low", 1.8, "High"), **KEYS)
    dataset.train(method="linear", draws=2)
    shown = "select x is not null, x_imputed from pgmiss.d_{} where day in (1, 3, 5) order by day"
    assert sql(shown.format("imputed")) == [(True, True)] * 3
    assert sql(shown.format("draws")) == [(True, True)] * 6
    assert statuses(sql)[1::2] == ["imputed", "censored", "censored", "censored"]
    assert sql.one("select upper <= 2 from pgmiss.d_cells where day = 3")

    dataset.export(tmp_path / "d.csv")
    db.load("again", tmp_path / "d.csv", columns=["x", "x_censored"], **KEYS)
    assert limits(db, "again") == limits(db) == {"x": {3: (-inf, 2), 5: LOW, 7: HIGH}}
    (tmp_path / "d.toml").write_text(dataset.settings())
    assert (
        db.load("saved", rows(1.5), settings=tmp_path / "d.toml").settings() == dataset.settings()
    )

    sql("update pgmiss_data.d set x_censored = (array['<0.6', '>9', 'High'])[(day + 1) / 2] where day in (1, 3, 5)")  # fmt: skip
    assert sql(shown.format("imputed")) == [(False, False)] * 3
    assert sql(shown.format("draws")) == [(False, False)] * 6
    assert sql("select status, value, lower, upper, method from pgmiss.d_cells where day in (1, 3) order by day") == [
        ("censored", None, None, 0.6, None),
        ("censored", None, 9, None, None),
    ]  # fmt: skip


def test_a_table_may_keep_the_comparator_apart_from_the_limit(db, sql):
    sql("""
        create table t (id int, day int, x real, sign text, n int);
        insert into t values (1, 0, 1.5, '='), (1, 1, 0.6, '<'), (1, 1, 0.6, '<'), (1, 2, 90, '>='),
            (1, 3, null, '<'), (1, 4, 2.5, '2.5')
    """)
    dataset = db.attach("d", "t", carry=["sign", "n"], **KEYS)
    for wrong in ("n", "absent", "x"):
        with pytest.raises(pgmiss.InputError, match="no column of text"):
            dataset.set("x", censored_column=wrong)
    dataset.set("x", censored_column="sign")
    assert limits(db) == {"x": {1: (-inf, 0.6), 2: (90, inf), 3: LOW}}
    assert statuses(sql) == ["observed", "censored", "censored", "censored", "observed"]
    with pytest.raises(pgmiss.InputError, match="Only a continuous or integer"):
        dataset.set("x", type="categorical")

    sql("insert into t values (1, 0, 1.5, '>'), (1, 5, 7, '<0.6')")
    assert statuses(sql)[::5] == ["conflict", "conflict"]
    with pytest.raises(pgmiss.InputError, match="time 0: rows with the same subject and time"):
        limits(db)
    dataset.set("x", censored_column=None)
    assert (limits(db), set(statuses(sql))) == ({}, {"observed", "pending"})


def test_later_text_in_an_attached_column_never_passes_for_a_number(db, sql):
    sql("""
        create table t (id int, day int, x varchar(200), primary key (id, day));
        insert into t values (1, 0, ' 1.5'), (1, 1, '<0.6'), (1, 2, '2,5'), (1, 3, 'no')
    """)
    dataset = db.attach("d", "t", refused_codes=["no"], **KEYS)
    bad = ["lost", "1,234", "1e999", "9" * 200, "<", "<1 or so", "infinity", "\u0663"]
    sql("insert into t select 1, 3 + n, x from unnest(%s::text[]) with ordinality u (x, n)", bad)
    dataset.train(method="linear")
    shown = sql("select x, x_censored from pgmiss.d_imputed where day > 3 and x_censored <> '<'")
    assert {number for number, _ in shown} == {None}
    assert statuses(sql)[:6] == ["observed", "censored", "observed", "refused", *["conflict"] * 2]
    dataset.set("x", missing_codes=["lost"])
    assert statuses(sql)[4] == "pending"
    sql("delete from t where day > 4")
    db.attach("d", "t", **KEYS)
    assert limits(db) == {"x": {1: (-inf, 0.6)}}


def test_readings_get_a_comparator_when_they_need_one(db, sql, csv, monkeypatch):
    header = "id,day,variable,value,unit\n"
    db.load("d", csv(f"{header}1,0,x,1,g\n"), **READINGS)
    columns = "select count(*) from pg_attribute where attrelid = 'pgmiss_data.d'::regclass and attname = 'comparator'"  # fmt: skip
    assert sql.one(columns) == 0
    sql("create view mine as select * from pgmiss.d_imputed")
    later = csv(f"{header}1,1,x,<=500,mg\n1,2,x,High,mg\n1,3,x,2,g\n")
    assert db.load("d", later, append=True).loaded.rows_stored == 3
    assert stored(sql, "comparator, value") == [(None, 1), ("<", 0.5), (">", None), (None, 2)]
    assert db.load("d", later, append=True).loaded.rows_stored == 0
    corrected = csv(f"{header}1,1,x,0.5,g\n1,2,x,Low,g\n1,3,x,>2,g\n")
    assert db.load("d", corrected, append=True).loaded.corrections == 3

    # A wide frame, whose only censored value is in a late batch.
    monkeypatch.setattr(columnar, "BATCH_CELLS", 6)
    db.load("e", rows(1.0, 2.0, 3.0, 4.0, "Low"), map={"x": "glucose"}, **READINGS)
    assert sql("select comparator, value from pgmiss_data.e where day > 2") == [(None, 4), ("<", None)]  # fmt: skip


def test_a_file_of_readings_may_have_a_column_of_comparators(db, sql, csv):
    file = csv("id,day,variable,value,comparator\n1,0,x,1,\n1,1,x,0.6,<\n1,2,x,,>\n1,3,x,2,=\n")
    db.load("d", file, **READINGS)
    assert stored(sql, "comparator, value") == [(None, 1), ("<", 0.6), (">", None), (None, 2)]
    with pytest.raises(pgmiss.InputError, match="its variable has levels"):
        db.load("e", file, categorical=["x"], **READINGS)
    file = csv("id,day,variable,value,comparator\n1,0,x,1,placebo\n")
    with pytest.raises(pgmiss.InputError, match="'placebo' is no comparator"):
        db.load("e", file, **READINGS)
    assert db.load("e", file, carry=["comparator"], **READINGS).loaded.rows_stored == 1


def test_a_sensors_low_and_high_are_filled_beyond_its_values(db, sql):
    values = [60, 50, 43, "Low", "Low", 44, 55, 200, 390, "High", 380, "<300", 250]
    dataset = db.load("d", rows(*values), map={"x": "x"}, **READINGS)
    assert limits(db) == {"x": {3: LOW, 4: LOW, 9: HIGH, 11: (-inf, 300)}}
    censored = "select value, upper from pgmiss.d_cells where status = 'censored' order by day"
    assert sql(censored) == [(None, None)] * 3 + [(None, 300)]
    dataset.train(method="linear")
    (first, _), (second, _), (high, _), (limited, upper) = sql(censored)
    assert (max(first, second) <= 43, high >= 390, limited <= upper <= 300) == (True,) * 3
    flagged = "select x from pgmiss.d_imputed where x_imputed order by day"
    assert sql(flagged) == [(first,), (second,), (high,), (limited,)]
    db.load("d", rows("High", first=3), map={"x": "x"}, append=True)
    assert sql.one("select x from pgmiss.d_imputed where day = 3") is None


def test_a_first_limit_keeps_the_model_and_each_new_one_is_filled_within(db, sql):
    dataset = db.load("d", rows(1.5, None, 2.5, 2.1, 1.2, 1.9, 1.8), **KEYS)
    dataset.train(method="linear")
    db.load("d", rows("<0.6", first=1), append=True)
    shown = "select x from pgmiss.d_imputed where day = 1"
    assert sql.one(shown) is None
    dataset.refresh()
    assert sql.one(shown) < 0.6
    sql("update pgmiss_data.d set x_censored = '>9' where day = 1")
    dataset.refresh()
    assert sql.one(shown) > 9


def test_a_censored_column_is_checked_and_carried_when_it_is_set(db, sql):
    sql("""
        create table t as select day / 4 as id, day, case when day < 20 then 999 else day / 9.0 end as x,
            case when day < 20 then '>' end as sign, 'a' as note from generate_series(0, 199) day
    """)
    dataset = db.attach("d", "t", **KEYS)
    with pytest.raises(pgmiss.InputError, match='"note" has text that is no limit of "x"'):
        dataset.set("x", censored_column="note")
    dataset.set("x", censored_column="sign")
    assert sql.one("select type from pgmiss.variables where variable = 'sign'") == "carried"
    assert set(limits(db)["x"].values()) == {(999, inf)}
