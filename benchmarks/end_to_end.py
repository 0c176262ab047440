"""Each feature through the CLI, Python and SQL, on panels of five shapes."""

from functools import partial

import psycopg

import pgmiss
from benchmarks.common import command, timed
from benchmarks.shapes import by_shape


def steps(database, file, frame):
    folder = file.parent
    run, keys = partial(command, database), ("--kind=visits", "--subject=id", "--time=day")
    yield "`pgmiss load`", run("load", "d", file, *keys)
    yield "`pgmiss train`", run("train", "d")
    with psycopg.connect(database.url, autocommit=True) as connection:
        connection.execute("vacuum analyze")
        for label, query in {
            "SQL: a mean over the source": "select avg(x0) from pgmiss_data.d",
            "SQL: a mean over `_imputed`": "select avg(x0) from pgmiss.d_imputed",
            "SQL: one row of `_cells`": f"select * from pgmiss.d_cells where (id, day) = (1, "
            f"{frame['day'][0]})",
            "SQL: `_by_question`": "table pgmiss.d_by_question",
        }.items():
            yield label, timed(lambda query=query: connection.execute(query).fetchall(), 3)[0]
        connection.execute("update pgmiss_data.d set x0 = 50 where id = 1 and day < 20")
    yield "`pgmiss refresh`, one subject", run("refresh", "d")
    yield "`pgmiss export`", run("export", "d", "-o", folder / "out.csv")
    yield "`pgmiss report`", run("report", "d", "-o", folder / "report.html")
    yield "`pgmiss status`", run("status", "d")
    yield "Python: `imputed()`", timed(database.dataset("d").imputed)[0]
    for method in ("auto", "med_impute"):
        fill = partial(pgmiss.impute, frame, subject="id", time="day", method=method)
        yield f"Python: `impute`, {method}", timed(fill)[0]
    database.dataset("d").drop()


def main():
    for method in ("auto", "med_impute"):
        pgmiss.impute(pgmiss.make_cohort(50), subject="patient", time="seen_on", method=method)
    by_shape(steps)
