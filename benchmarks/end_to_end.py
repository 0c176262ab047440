"""Each step from file to view, through the CLI, Python and SQL, at three sizes."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg

import pgmiss
from benchmarks.common import cohort, hide, scratch_database, table, timed

# The peak of the child alone: getrusage would count what it inherited from this process.
_MEASURED = """
import atexit, re, runpy, sys
peak = lambda: re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(peak(), file=sys.stderr))
runpy.run_module("pgmiss", run_name="__main__")
"""


def command(database, *arguments):
    seconds, done = timed(
        lambda: subprocess.run(
            [sys.executable, "-c", _MEASURED, *arguments],
            env={**os.environ, "PGMISS_DATABASE_URL": database.url},
            capture_output=True,
        )
    )
    assert not done.returncode, done.stderr.decode()
    return f"{seconds:.2f} ({int(done.stderr.split()[-1]) // 1024:,} MB)"


def steps(database, folder, subjects):
    truth, categorical = cohort(subjects, 10)
    frame, name = hide(truth, 0.2).astype({"id": int, "day": int}), f"v{subjects}"
    frame.to_csv(folder / "visits.csv", index=False)
    keys = ("--kind=visits", "--subject=id", "--time=day", f"--categorical={','.join(categorical)}")
    yield "`pgmiss load`", command(database, "load", name, folder / "visits.csv", *keys)
    yield "`pgmiss train`", command(database, "train", name)
    yield "`pgmiss export`", command(database, "export", name, "-o", folder / "out.csv")
    yield "Python: `imputed()`", timed(database.dataset(name).imputed)[0]
    yield (
        "Python: `impute`",
        timed(lambda: pgmiss.impute(frame, subject="id", time="day", categorical=categorical))[0],
    )
    with psycopg.connect(database.url, autocommit=True) as connection:
        connection.execute("vacuum analyze")
        for label, query in {
            "SQL: a mean over the source": f"select avg(bmi) from pgmiss_data.{name}",
            "SQL: a mean over `_imputed`": f"select avg(bmi) from pgmiss.{name}_imputed",
            "SQL: one subject of `_cells`": f"select * from pgmiss.{name}_cells where id = 77",
        }.items():
            yield label, timed(lambda query=query: connection.execute(query).fetchall(), 3)[0]


def main():
    pgmiss.impute(pgmiss.make_cohort(50), subject="patient", time="seen_on")
    with scratch_database() as database, tempfile.TemporaryDirectory() as folder:
        sizes = {
            f"{10 * subjects:,} rows": dict(steps(database, Path(folder), subjects))
            for subjects in (1000, 10_000, 100_000)
        }
    table(
        {"Seconds": step} | {size: results[step] for size, results in sizes.items()}
        for step in sizes["10,000 rows"]
    )
