"""The command line, from a file to a view."""

import shlex
import subprocess
import sys
from functools import partial

import pytest
import sqlalchemy
from click.testing import CliRunner

import pgmiss
from pgmiss.cli import main
from tests.support.environment import LONG, PGMISS, ROOT, shared

KEYS = ("--kind", "visits", "--subject", "id", "--time", "day")
SMALL_DEMO = {"make_cohort": (40, 5), "make_surveys": (12, 4), "make_readings": (4, 30)}


def run(*arguments):
    return subprocess.check_output([*PGMISS, *map(str, arguments)], text=True)


def test_help_imports_nothing_heavy():
    code = "import sys, pgmiss.cli; pgmiss.cli.main(['--help'], standalone_mode=False);"
    code += "print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "click" in modules
    assert not modules & {"numpy", "pandas", "numba", "torch", "psycopg", "sqlalchemy", "pyarrow"}


def test_a_second_process_compiles_nothing_and_imports_no_driver_or_torch(monkeypatch):
    pgmiss.impute(pgmiss.make_cohort(20), subject="patient", time="seen_on")
    code = (
        "import sys, pgmiss;"
        "pgmiss.impute(pgmiss.make_cohort(20), subject='patient', time='seen_on');"
        "assert not {'psycopg', 'torch'} & set(sys.modules)"
    )
    monkeypatch.setenv("NUMBA_DEBUG_CACHE", "1")
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "data loaded" in output
    assert "data saved" not in output


def test_load_set_train_append_refresh_export_and_drop(cli, url, visits, tmp_path):
    visits[:200].to_csv(tmp_path / "a.csv", index=False)
    visits[200:].to_csv(tmp_path / "b.csv", index=False)
    assert "Loaded 200 rows" in cli("load", "d", tmp_path / "a.csv", *KEYS, "--carry", "sex")
    assert "pgmiss train d" in cli("refresh", "d", status=1)
    cli("set", "d", "bmi", "--lower", "15", "--unit", "kg/m2", "--varying")
    assert "To use it, name med_impute or" in cli("train", "d", "-O", "k=5", status=1)
    assert "subject_mean" in cli(
        "train", "d", "--method", "med_impute", "-O", "k=5", "-O", "half_life.bmi=365"
    )
    assert "needs" not in cli("status")
    assert "pgmiss refresh d" in cli("load", "d", tmp_path / "b.csv", "--append")
    assert "Filled" in cli("refresh", "d")
    assert "Nothing has changed" in cli("refresh", "d")
    assert "kg/m2" in cli("status", "d")
    assert len(run("export", "d", "--db", url).splitlines()) == len(visits) + 1
    cli("drop", "d")
    assert "no dataset 'd'" in cli("export", "d", status=1)


@pytest.mark.parametrize("ordinary", [False, True])
def test_pbcseq_from_file_to_view(ordinary, new_database, monkeypatch):
    file = shared("data/pbcseq/pbcseq.csv")
    if ordinary:
        monkeypatch.setenv("PGMISS_DATABASE_URL", new_database("template0"))
        run("init")
    run("load", "pbc", file, *KEYS, "--categorical", "stage,edema", "--carry", "futime,status")
    run("train", "pbc", "--method", "med_impute")
    query = "select count(chol), count(*) filter (where chol_imputed) from pgmiss.pbc_imputed"
    assert run("psql", "-Atc", query) == "1945|821\n"


def test_the_demo_says_it_is_made_up_and_its_query_runs(monkeypatch):
    if LONG:
        output = run("demo")
    else:
        for name, size in SMALL_DEMO.items():
            make = getattr(pgmiss, name)
            monkeypatch.setattr(f"{make.__module__}.{name}", partial(make, *size))
        result = CliRunner().invoke(main, ["demo"], catch_exceptions=False)
        assert result.exit_code == 0
        output = result.stdout
    for expected in ("made up", "Filled", "baseline", "postgresql://"):
        assert expected in output
    query = next(line for line in output.splitlines() if line.startswith("Try: "))
    assert "(10 rows)" in run(*shlex.split(query)[2:])


def test_an_engine_works_in_place_of_a_url(url, visits):
    engine = sqlalchemy.create_engine(url.replace("postgresql", "postgresql+psycopg", 1))
    loaded = pgmiss.connect(engine).load("d", visits, kind="visits", subject="id", time="day")
    assert len(loaded.imputed()) == len(visits)
    engine.dispose()


def test_no_error_shows_the_password(url):
    for wrong in (url.replace("secret", "hunter2"), url.replace("secret", "a@hunter2")):
        with pytest.raises(pgmiss.PgmissError) as raised:
            pgmiss.connect(wrong).status()
        assert "hunter2" not in str(raised.value)


def test_every_command_is_documented():
    page = (ROOT / "docs/cli.md").read_text()
    assert [name for name in main.commands if f"pgmiss {name}" not in page] == []


def test_a_url_may_end_in_a_newline(url):
    assert pgmiss.connect(f"{url}\n").query("select 1 as x")["x"].tolist() == [1]


def test_a_flag_given_as_a_method_option_is_refused(clinic, cli):
    assert "Give it as --method." in cli("train", "clinic", "-O", "method=knn", status=2)


def test_the_fills_of_the_method_mean_are_counted(clinic, sql):
    filled = sum(clinic.train("mean", force=True).filled.values())
    assert (
        filled == sql.one("select count(*) from pgmiss.clinic_cells where status = 'imputed'") > 0
    )


def test_a_drain_exits_with_1_after_a_failed_job_and_only_then(clinic, start):
    clinic.queue_train("med_impute", alpha={"typo": 1})
    worker = start("--drain")
    assert worker.wait(60) == 1
    assert "These jobs failed" in worker.log()
    assert start("--drain").wait(60) == 0


def test_an_infinite_date_is_read_as_text_and_not_charted(db, sql, cli, tmp_path):
    sql("""create table t as select 1 as id, date '2024-01-01' + n as day, 1.5 * n as x
        from generate_series(1, 9) n""")
    dataset = db.attach("d", "t", kind="visits", subject="id", time="day")
    dataset.train("linear")
    sql("insert into t values (1, 'infinity', 3)")
    assert dataset.imputed()["day"].tolist()[-2:] == ["2024-01-10", "infinity"]
    assert "'day' has a date that is infinite" in cli(
        "report", "d", "-o", tmp_path / "r.html", status=1
    )
