"""Evaluation, outcomes, draws and readings, on the five shapes of `end_to_end`."""

from functools import partial

import psycopg

from benchmarks.common import command, timed
from benchmarks.shapes import by_shape

_KEYS = ("--subject=id", "--time=day")


def steps(database, file, frame):
    run = partial(command, database)

    def scans(name, *views):
        with psycopg.connect(database.url, autocommit=True) as connection:
            connection.execute("vacuum analyze")
            for view in views:
                query = f"select count(v) from pgmiss.{name}_{view} v"
                yield f"SQL: all of `_{view}`", timed(partial(connection.execute, query))[0]

    run("load", "s", file, "--kind=surveys", *_KEYS)
    yield "`pgmiss evaluate`", run("evaluate", "s")
    yield "`pgmiss train`, linear", run("train", "s", "--method=linear")
    yield "the same with 5 draws", run("train", "s", "--draws=5")
    yield from scans("s", "draws", "missingness", "patterns", "by_subject")
    run("set", "s", "--outcome=x0", "--horizon=next")
    yield "the same with an outcome", run("train", "s", "--method=linear", "--draws=0")
    yield from scans("s", "predicted", "forecast")
    database.dataset("s").drop()

    numbers = frame.select_dtypes("number")
    numbers.to_csv(file, index=False)
    levels = ("--kind=readings", "--step=4", f"--level={','.join(numbers.columns[2:])}")
    yield "`pgmiss load`, its numbers as readings", run("load", "r", file, *_KEYS, *levels)
    yield "`pgmiss train`, readings", run("train", "r")
    yield from scans("r", "dedup", "dedup_cells")
    database.dataset("r").drop()


def main():
    by_shape(steps)
