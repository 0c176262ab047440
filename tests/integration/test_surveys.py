"""Skip logic, refusals, skipped periods, long sources, and the summaries."""

import pandas as pd
import psycopg
import pytest
from pandas.testing import assert_frame_equal

import pgmiss

KEYS = {"kind": "surveys", "subject": "id", "time": "day"}
DIARY = """id,day,smoker,cigarettes,brand,mood
1,2024-01-01,1,10,a,3
1,2024-01-02,1,,b,Refused
1,2024-01-05,1,12,,88
2,2024-01-01,0,,,4
2,2024-01-02,,,,5
2,2024-01-03,0,3,,
"""
RULES = {
    "refused_codes": ["Refused"],
    "dont_know_codes": [88],
    "skip_if": {"cigarettes": "smoker = 0", "brand": "cigarettes < 1"},
}


@pytest.fixture
def diary(db, csv):
    return db.load("d", csv(DIARY), **KEYS, **RULES)


def statuses(dataset, variable):
    return dataset.cells().query("variable == @variable")["status"].tolist()


def long_form():
    rows = [line.split(",") for line in DIARY.splitlines()]
    wide = pd.DataFrame(rows[1:], columns=rows[0])
    return wide.melt(["id", "day"], var_name="question", value_name="answer").query("answer != ''")


def test_a_question_that_does_not_apply_is_not_counted(diary):
    found = diary.missingness()
    assert found["missing_count"].tolist() == [0, 2, 2, 0, 3, 2]
    assert found["missing_share"].tolist() == [0, 0.5, 0.5, 0, 0.75, 0.5]
    assert found["cigarettes_missing"].tolist() == [False, True, False, False, True, False]
    assert diary.drift().set_index("variable")["now"]["cigarettes"] == pytest.approx(2 / 6)


def test_a_question_that_does_not_apply_is_not_filled_even_if_its_condition_was_imputed(diary):
    assert diary.train("last").filled == {"last": 7, "mean": 2}
    filled = diary.imputed().query("id == 2")
    assert filled["smoker"].tolist() == [0, 0, 0]
    assert filled["cigarettes"].fillna(-1).tolist() == [-1, -1, 3]
    assert not filled["cigarettes_imputed"].any()
    assert statuses(diary, "cigarettes")[1:] == [
        "imputed",
        "observed",
        *["not applicable"] * 2,
        "observed",
    ]
    assert statuses(diary, "brand")[3:] == ["not applicable", "not applicable", "imputed"]


def test_a_corrected_answer_changes_what_applies_at_once(diary, sql):
    diary.train("last")
    sql("update pgmiss_data.d set smoker = 1 - smoker where day < '2024-01-03'")
    assert statuses(diary, "cigarettes")[1:4] == ["not applicable", "observed", "pending"]
    diary.refresh()
    assert statuses(diary, "cigarettes")[3] == "imputed"


def test_refusals_are_missing_and_keep_their_status(diary, csv, db):
    diary.train("last")
    mood = diary.cells().query("variable == 'mood' and id == 1")
    assert mood["status"].tolist() == ["observed", "refused", "don't know"]
    assert mood["value"].tolist() == [3, 3, 3]
    assert diary.imputed()["mood_imputed"][:3].tolist() == [False, True, True]
    db.load("d", csv("id,day,mood\n3,2024-01-01,Refused\n"), append=True)
    diary.set("mood", refused_codes=None)
    assert statuses(diary, "mood")[-1] == "refused"


def test_codes_do_not_count_in_a_variables_type(db, csv):
    rows = csv("id,day,ill\n1,0,0\n1,1,1\n1,2,7\n")
    assert db.load("d", rows, **KEYS, refused_codes=[7]).variables()["type"][0] == "categorical"


def test_summary_views_count_missing_answers(diary):
    mood = diary.view("by_question").set_index("variable")
    assert mood.loc["mood"].tolist() == [3, 3, 0.5, 1, 1, 0]
    assert mood.loc["cigarettes"].tolist() == [3, 2, 0.4, 0, 0, 1]
    subjects = diary.view("by_subject")
    assert subjects["missing_count"].tolist() == [4, 5]
    assert subjects["missing_share"].tolist() == [4 / 12, 5 / 10]
    assert diary.view("by_period")["subject_count"].tolist() == [2, 2, 1, 1]
    patterns = diary.view("patterns")
    assert patterns[["missing", "row_count"]][:2].to_numpy().tolist() == [
        ["", 2],
        ["brand, mood", 2],
    ]
    assert patterns["row_share"].sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("condition", "error"),
    [
        ("smoker = 0); drop table pgmiss_data.d; --", "no column, value or operator"),
        ("smoker = 0) or (true", "parenthesis"),
        ("smoker = (select 1)", "has select"),
        ("pg_sleep(1) is null", "has pg_sleep"),
        ("smoker (1) = 1", "cannot be used"),
        ("smoker = 'no'", "cannot be used"),
        ("true", "names no column"),
        ("brand = 'a'", "depends on itself"),
    ],
)
def test_a_condition_cannot_inject_sql(diary, condition, error):
    before = diary.missingness()
    with pytest.raises(pgmiss.InputError, match=error):
        diary.set("cigarettes", skip_if=condition)
    assert_frame_equal(diary.missingness(), before)


def test_a_conditions_names_and_values_stay_text(db):
    odd = "it's \\'); --"
    rows = pd.DataFrame({"id": 1, "day": [0, 1], 'a "b"': [odd, "x"], "in": [1.5, 2], "c": None})
    quoted = odd.replace("'", "''")
    dataset = db.load(
        "d", rows, **KEYS, skip_if={"c": f'"a ""b""" IN (\'{quoted}\') and [in] between 1 and 1.5'}
    )
    assert dataset.missingness()["c_missing"].tolist() == [False, True]


def test_rules_set_later_keep_the_users_own_views(db, csv, sql, cli):
    dataset = db.load("d", csv(DIARY.replace("Refused", "77")), **KEYS)
    sql(
        "create view mine as select * from pgmiss.d_missingness join pgmiss.d_imputed using (id, day)"
    )
    cli("set", "d", "smoker", "--refused-codes", "9")
    cli("set", "d", "cigarettes", "--skip-if", "smoker = 0")
    cli("set", "d", "--outcome", "mood", "--step", "1 day")
    dataset.set("smoker", refused_codes=None)
    assert sql.one("select count(*) from mine") == 8


def test_skipped_periods_get_a_row_and_are_counted(diary, sql):
    diary.set(step="1 day")
    found = diary.missingness().query("id == 1")
    assert found["day"].dt.day.tolist() == [1, 2, 3, 4, 5]
    assert found["skipped_periods"].fillna(-1).tolist() == [-1, 0, 0, 1, 2]
    assert found["time_since_entry"].fillna(-1).tolist() == [-1, 1, 1, 2, 3]
    diary.train("linear")
    assert diary.imputed()["cigarettes"][:5].tolist() == [10, 10.5, 11, 11.5, 12]
    sql("delete from pgmiss_data.d where day = '2024-01-05'")
    assert len(diary.imputed()) == 5
    diary.set(step=None)
    assert diary.status()["step"] is None


@pytest.mark.parametrize(
    ("kind", "step", "times", "added"),
    [
        (
            "timestamptz",
            "1 day",
            ["2024-03-30 23:30+01", "2024-04-01 00:30+02"],
            ["2024-03-31 00:00+01"],
        ),
        (
            "timestamptz",
            "1 hour",
            ["2024-03-31 01:10+01", "2024-03-31 04:10+02"],
            ["2024-03-31 03:00+02"],
        ),
        ("date", "1 week", ["2024-01-07", "2024-01-15"], ["2024-01-08"]),
        ("date", "1 month", ["2024-01-31", "2024-03-01"], ["2024-02-01"]),
        ("interval", "2 hours", ["1:00", "4:00"], ["2:00"]),
        ("float8", "0.1", ["0.1", "0.3"], ["0.2"]),
        ("integer", "7", ["-1", "14"], ["0", "7"]),
    ],
)
def test_periods_of_each_kind_of_time(db, sql, kind, step, times, added):
    sql(f"create table t as select 1 as id, unnest(%s::text[]::{kind}[]) as day, 2.5 as x", times)
    dataset = db.attach("d", "t", **KEYS, step=step, timezone="Europe/Oslo")
    dataset.train("last")
    query = f"select array_agg(day order by day) = %s::text[]::{kind}[] from pgmiss.d_imputed where x_imputed"
    assert sql.one(query, added)
    assert dataset.view("by_period")["row_count"].tolist() == [1] * (2 + len(added))


@pytest.mark.parametrize("way", ["file", "frame", "attached"])
def test_one_row_for_each_answer_gives_the_same(diary, db, csv, sql, way):
    rows = pd.concat([long_form(), long_form()[:3]]).sample(frac=1, random_state=0)
    if way == "attached":
        sql("create table t (id bigint, day date, item text, said text)")
        sql.connection.cursor().executemany(
            "insert into t values (%s, %s, %s, %s)", rows.to_numpy().tolist()
        )
        long = db.attach("long", "t", **KEYS, **RULES, variable="item", value="said")
    else:
        mixed = rows.astype({"id": int}).assign(
            answer=[int(x) if x.isdigit() else x for x in rows["answer"]]
        )
        long = db.load(
            "long", csv(rows.to_csv(index=False)) if way == "file" else mixed, **KEYS, **RULES
        )
    for dataset in (diary, long):
        dataset.train("last")
    assert_frame_equal(
        long.cells().drop(columns="model_id"), diary.cells().drop(columns="model_id")
    )


def test_long_answers_are_appended_and_errors_name_their_row(db, csv):
    head = "id,day,q,a\n"
    db.load("d", csv(head + "1,0,x,1.5\n1,0,y,2\n"), **KEYS, variable="q", value="a")
    dataset = db.load("d", csv(head + "1,1,y,3\n"), append=True)
    assert dataset.imputed()["y"].tolist() == [2, 3]
    with pytest.raises(pgmiss.InputError, match=r"'y', row 3: 'two' is not a number"):
        db.load("d", csv(head + "1,2,x,1\n1,2,y,two\n"), append=True)
    with pytest.raises(pgmiss.InputError, match="both 'X' and 'x'"):
        db.load("d", csv(head + "1,2,x,1\n1,3,X,2\n"), append=True)
    with pytest.raises(pgmiss.InputError, match="disagree"):
        db.load("d", csv(head + "1,2,x,1\n1,2,x,2\n"), append=True)


def test_a_long_tables_bad_answer_shows_as_a_conflict(db, sql):
    sql(
        "create table t (id, day, question, answer) as values (1, 0, 'x', '1'), (1, 1, 'x', '2'), (1, 2, 'x', '3')"
    )
    dataset = db.attach("d", "t", **KEYS)
    sql("insert into t values (1, 1, 'x', '5'), (1, 3, 'x', 'many')")
    assert statuses(dataset, "x") == ["observed", "conflict", "observed", "conflict"]
    with pytest.raises(pgmiss.InputError, match="subject 1 at time 3"):
        dataset.train("last")


def test_sql_attaches_surveys(sql):
    sql("create table t (id, day, a, b) as values (1, 0, 0, null), (1, 1, 9, 2.5)")
    sql("""select pgmiss.attach('d', 't', kind => 'surveys', subject => 'id', time_column => 'day',
        refused_codes => '{9}', skip_if => '{"b": "a = 0"}')""")
    assert sql("select status from pgmiss.d_cells order by day, variable") == [
        ("observed",), ("not applicable",), ("refused",), ("observed",),
    ]  # fmt: skip
    with pytest.raises(psycopg.Error, match='no variable "c"'):
        sql("""select pgmiss.attach('d', 't', skip_if => '{"c": "a = 0"}')""")
