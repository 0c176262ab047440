"""The views of a dataset of visits."""

from datetime import timedelta
from decimal import Decimal

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import pgmiss
from tests.support.data import KEYS, related


@pytest.fixture(scope="module")
def small_template(template):
    def build(db, sql):
        sql("""
            create table t (id int, day int, x float8, never real);
            insert into t (id, day, x)
            values (1, 0, 10), (1, 1, null), (1, 4, 30), (2, 0, null), (3, 0, 50)
        """)
        dataset = db.attach("d", "t", **KEYS)
        dataset.train("linear")

    return template(build)


@pytest.fixture
def small(small_template, db):
    return db.dataset("d")


def cell(sql, subject, day, variable="x"):
    query = (
        "select value, status, method from pgmiss.d_cells where (id, day, variable) = (%s, %s, %s)"
    )
    return sql(query, subject, day, variable)[0]


def test_the_view_equals_impute_on_the_same_rows(clinic, visits):
    expected = pgmiss.impute(
        visits, subject="id", time="day", method="med_impute", alpha=0.5, half_life=700
    )
    view = clinic.imputed()
    assert_frame_equal(view[visits.columns], expected, check_dtype=False)
    for name in visits.columns[2:]:
        assert view[f"{name}_imputed"].equals(visits[name].isna())


def test_cells_say_where_each_value_came_from(small, sql):
    assert cell(sql, 1, 0) == (10, "observed", None)
    assert cell(sql, 1, 1) == (15, "imputed", "linear")
    assert cell(sql, 2, 0) == (30, "imputed", "mean")
    assert cell(sql, 1, 0, "never") == (None, "never observed", None)


def test_only_filled_categories_have_a_probability(clinic):
    cells = clinic.cells()
    filled = (cells["status"] == "imputed") & cells["value_text"].notna()
    assert cells["probability"].notna().equals(filled)
    assert cells["probability"][filled].between(0, 1, inclusive="neither").all()


def test_missingness_needs_no_model(db, csv):
    rows = "id,day,a,b\n1,2024-01-01 00:00,1,\n1,2024-01-03 12:00,,\n2,2024-01-01 00:00,2,3\n"
    view = db.load("d", csv(rows), **KEYS).missingness()
    assert view["missing_count"].tolist() == [1, 2, 0]
    assert view["missing_share"].tolist() == [0.5, 1, 0]
    assert view["a_missing"].tolist() == [False, True, False]
    assert view["time_since_previous"].dropna().tolist() == [timedelta(days=2.5)]


def test_every_column_of_every_view_has_a_comment(small, sql):
    comments = sql("""
        select relname, attname, col_description(c.oid, attnum)
        from pg_class c join pg_attribute on attrelid = c.oid
        where relnamespace = 'pgmiss'::regnamespace and relkind = 'v'""")
    assert len(comments) > 50
    assert [row for row in comments if not row[2]] == []


@pytest.mark.parametrize(
    ("subject", "time"),
    [
        ("md5('a')::uuid", "date '2024-01-01' + n"),
        ("'a'::char(4)", "timestamptz '2024-01-01 00:00:00.000001+05:30' + n * interval '1 hour'"),
        ("9007199254740993", "n * interval '1 month'"),
        ("1.50", "(n / 10.0)::real"),
    ],
)
def test_key_types_and_exact_observations(db, sql, subject, time):
    sql(f"""
        create type mood as enum ('low', 'ok', 'high');
        create table t as select {subject} as id, {time} as day, big, fine::real, m::mood, exact
        from (values (0, 9007199254740993, 0.1, 'low', 0.12345678901234567890),
            (1, null, null, null, null), (2, 9007199254740995, 0.3, 'high', 1)
        ) v (n, big, fine, m, exact)""")
    db.attach("d", "t", ordinal=["m"], **KEYS).train("linear")
    first, filled, _ = sql("select big, fine, m::text, exact from pgmiss.d_imputed order by day")
    assert first == (9007199254740993, 0.1, "low", Decimal("0.12345678901234567890"))
    assert filled[1:3] == (pytest.approx(0.2), "ok")


def test_source_rows_that_disagree_show_as_a_conflict(small, sql):
    sql("insert into t values (1, 0, 11), (1, 4, 30), (1, 4, null)")
    assert cell(sql, 1, 0) == (None, "conflict", None)
    assert cell(sql, 1, 4) == (30, "observed", None)
    assert len(small.imputed()) == 5
    with pytest.raises(pgmiss.InputError, match="'x': subject 1 at time 0"):
        small.refresh()


@pytest.mark.parametrize(
    ("row", "message"),
    [("null, 7, 1", "id"), ("7, null, 1", "day"), ("7, 7, 'infinity'", "x"), ("1, 0, 11", "x")],
)
def test_a_bad_source_row_stops_attach_and_train(small, db, sql, row, message):
    sql(f"insert into t values ({row})")
    for attempt in (lambda: db.attach("e", "t", **KEYS), small.train, small.refresh):
        with pytest.raises(pgmiss.InputError, match=f"olumn .{message}."):
            attempt()
    assert cell(sql, 1, 1) == (15, "imputed", "linear")


def test_missing_codes_become_gaps(small, sql):
    small.set("x", missing_codes=[30])
    assert cell(sql, 1, 4) == (None, "pending", None)
    small.train("linear")
    assert cell(sql, 1, 4) == (10, "imputed", "linear")
    assert sql.one("select x from t where day = 4") == 30


def test_a_new_setting_withdraws_fills_that_may_break_it(small, sql):
    small.set("x", unit="mg/dL")
    assert small.status()["state"] == "fresh"
    small.set("x", lower=20)
    assert (small.status()["state"], cell(sql, 1, 1)[1]) == ("needs training", "pending")
    small.set(max_gap=5)
    small.train("linear")
    assert cell(sql, 1, 1)[0] == 20
    assert cell(sql, 2, 0) == (None, "beyond max gap", None)


def test_a_variable_can_change_type_or_be_carried(small, sql):
    small.set("x", type="categorical")
    small.set("never", type="carried")
    small.train("last")
    assert sql("select * from pgmiss.d_imputed where day = 1") == [(1, 1, 10, True, None)]


def test_a_renamed_source_keeps_working_and_detach_frees_it(small, db, sql):
    sql("alter table t rename x to y; alter table t rename to u; update u set y = 50 where day = 4")
    small.refresh()
    assert cell(sql, 1, 1)[0] == 20
    small.detach()
    sql("alter table u alter y type numeric")
    db.attach("d", "u").train("linear")
    assert cell(sql, 1, 1, "y")[0] == 20


def test_drop_leaves_only_an_attached_source(clinic, sql):
    clinic.drop()
    left = sql("select relname from pg_class where relname ~ '^(clinic|visits|(fills|rows)_\\d)'")
    assert left == ([("visits",)] if clinic.table == "public.visits" else [])
    assert sql.one("select count(*) from pgmiss_private.model") == 0


def test_the_catalog_keeps_datasets_apart(small, db, sql, visits):
    db.load("e", visits, **KEYS)
    db.load("f", visits, **KEYS).train("mean")
    assert sql("select name, source, state from pgmiss.datasets order by 1") == [
        ("d", "public.t", "fresh"),
        ("e", "pgmiss_data.e", "needs training"),
        ("f", "pgmiss_data.f", "fresh"),
    ]


@pytest.mark.parametrize("method", ["collaborative", "regression", "knn"])
def test_an_empty_row_gets_the_mean_and_says_so(db, method):
    frame = related(50)
    frame.loc[0, ["a", "b", "y"]] = frame.loc[1, "y"] = np.nan
    dataset = db.load("d", frame, kind="visits", subject="id", time="day")
    assert dataset.train(method).filled == {"mean": 3, method: 1}
    assert dataset.imputed()["a"][0] == pytest.approx(frame["a"].mean())
