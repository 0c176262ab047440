"""Input past a limit is refused within a cap on memory and time, and takes no view down."""

import resource
import subprocess

import pandas as pd
import pytest

import pgmiss
from tests.support.data import KEYS
from tests.support.database import contents, views_of
from tests.support.environment import PGMISS

TYPO = "id,day,x\n1,2024-01-01 08:00,1\n1,2024-01-01 08:02,2\n2,2024-01-01 08:00,3\n"
WRONG_YEAR = "1,2204-01-01 08:01,4\n"
MINUTES = ("--step", "1 minute")


def capped(url, *arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    command = [*PGMISS, "--db", url, *map(str, arguments), "--subject", "id", "--time", "day"]
    done = subprocess.run(command, preexec_fn=cap, capture_output=True, text=True, timeout=90)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (lambda: TYPO + WRONG_YEAR, ("--kind=visits", *MINUTES), "2204-01-01"),
        (lambda: TYPO + WRONG_YEAR, ("--kind=readings", "--level=x", *MINUTES), "2204-01-01"),
        (lambda: "id,day," + ",".join(f"c{n}" for n in range(5000)) + f"\n1,0{',1' * 5000}" * 2000, ("--kind=visits",), "5,002 columns"),
        (lambda: "id,day,x\n" + "".join(f"{n},0,v{n}\n" for n in range(10**6)), ("--kind=visits", "--categorical=x"), "1,000 levels"),
        (lambda: "id,day,question,answer\n" + "".join(f"1,0,q{n},1\n" for n in range(10**6)), ("--kind=surveys",), "750 questions"),
        (lambda: "id,day,variable,value\n" + "".join(f"1,0,v{n},1\n" for n in range(10**6)), ("--kind=readings", "--level=*"), "5,000 different"),
    ],
    ids=["year in visits", "year in readings", "columns", "categories", "questions", "variables"],
)  # fmt: skip
def test_a_file_past_a_limit_is_refused(url, db, csv, text, options, message):
    assert message in capped(url, "load", "d", csv(text()), *options)
    assert db.status().empty


@pytest.mark.parametrize(
    "options",
    [{"kind": "visits"}, {"kind": "readings", "level": ["x"]}],
    ids=["visits", "readings"],
)
def test_a_mistyped_year_in_a_later_row_breaks_no_view(db, sql, csv, options):
    dataset = db.load("d", csv(TYPO), step="1 minute", **KEYS | options)
    dataset.train("last")
    with pytest.raises(pgmiss.InputError, match="wrong time"):
        db.load("d", csv(TYPO + WRONG_YEAR), append=True)
    columns = (
        "variable, value) values (1, '2204-01-01 08:01', 'x',"
        if "level" in options
        else "x) values (1, '2204-01-01 08:01',"
    )
    sql(f"insert into pgmiss_data.d (id, day, {columns} 4); set statement_timeout = '5s'")
    assert all(contents(sql, view) is not None for view in views_of(sql, "d"))
    assert sql("select x from pgmiss.d_imputed where not x_imputed order by id, day") == [
        (1,),
        (2,),
        (4,),
        (3,),
    ]
    with pytest.raises(pgmiss.InputError, match=r"Subject 1 .* 2204-01-01.* wrong time"):
        dataset.refresh()
    sql("delete from pgmiss_data.d where day > '2100-01-01'")
    dataset.refresh()
    assert dataset.status()["state"] == "fresh"


def test_a_mistyped_end_is_a_conflict_in_its_own_cell(db, sql, csv):
    db.load("d", csv(TYPO), step="1 minute", **KEYS | {"kind": "readings", "amount": ["x"]})
    sql(
        "update pgmiss_data.d set end_time = '2204-01-01' where value = 2; set statement_timeout = '5s'"
    )
    assert sql("select value, status from pgmiss.d_dedup_cells order by id, day") == [
        (1, "observed"),
        (None, "conflict"),
        (3, "observed"),
    ]


def test_levels_that_come_later_stop_training_and_leave_the_views(clinic, sql):
    sql(
        f"insert into {clinic.table} (id, day, smoking) select 1000 + n, 0, 'v' || n from generate_series(1, 20000) n"
    )
    with pytest.raises(pgmiss.InputError, match="the limit is 1,000"):
        clinic.train()
    assert sql.one("select count(*) from pgmiss.clinic_imputed where bmi_imputed") > 0


@pytest.mark.parametrize(
    "options",
    [{"kind": "surveys"}, {"kind": "readings", "level": ["age", "mood"], "step": 1}],
    ids=["surveys", "readings"],
)
def test_a_shared_missing_code_that_may_be_a_real_value_is_refused(db, options):
    rows = pd.DataFrame({"id": range(4), "day": 0, "age": [75, 77, 78, 40], "mood": [1, 77, 3, 2]})
    with pytest.raises(pgmiss.InputError, match=r'code 77 .* "age"'):
        db.load("d", rows, missing_codes=[77], **KEYS | options)
    dataset = db.load("d", rows, variables={"mood": {"missing_codes": [77]}}, **KEYS | options)
    assert dataset.imputed()[["age", "mood"]].count().tolist() == [4, 3]


def test_the_word_none_among_numbers_is_refused_since_it_may_mean_zero(db, csv):
    with pytest.raises(pgmiss.InputError, match=r"'none' is not a number.*--missing-codes"):
        db.load("d", csv("id,day,cigarettes\n1,0,5\n1,1,7\n2,0,none\n"), **KEYS)
