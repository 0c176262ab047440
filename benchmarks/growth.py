"""Time and memory from 100,000 rows to ten million, and on one core against two."""

import os
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import pgmiss
from benchmarks.common import cohort, command, hide, mae, scratch_database, table, timed

_KEYS = {"kind": "visits", "subject": "id", "time": "day"}
_METHODS = ("auto", "med_impute")


def load(database, name, frame, categorical, copies):
    """Further copies are other subjects with the same rows."""
    with tempfile.TemporaryDirectory() as folder:
        for copy in range(copies):
            frame.assign(id=frame["id"] + copy * 10**6).to_parquet(
                file := Path(folder, "rows.parquet")
            )
            database.load(name, file, append=True, categorical=categorical, **_KEYS)


def by_size(database, holed, categorical):
    for rows in (100_000, 1_000_000, 10_000_000):
        load(database, name := f"d{rows}", holed[:rows], categorical, max(rows // len(holed), 1))
        times = {
            m: command(database, "train", name, "--force", "--method", m)
            for m in _METHODS[: 1 + (rows < 10**7)]
        }
        yield {"Rows": rows} | {f"`train`, {m}, s": times.get(m, "") for m in _METHODS}
        if rows != 1_000_000:
            database.dataset(name).drop()


def by_cores(fill):
    """The server keeps both cores, so this times the work that has no database."""
    for method in _METHODS:
        runs = []
        for threads in "12" * 3:
            os.environ["PGMISS_THREADS"] = threads
            runs.append(timed(partial(fill, method=method))[0])
        del os.environ["PGMISS_THREADS"]
        seconds = median(runs[::2]), median(runs[1::2])
        yield {
            "`impute`": method,
            "One core, s": seconds[0],
            "Two, s": seconds[1],
            "Ratio": seconds[0] / seconds[1],
        }


def by_donors(fill, truth, holed, categorical):
    for label, options in (("50,000, the default", {}), ("all", {"max_donors": len(holed)})):
        seconds, filled = timed(partial(fill, method="med_impute", **options))
        # A category's error is that of its likeliest level.
        filled[categorical] = fill(method="med_impute", estimate="median", **options)[categorical]
        yield {
            "Donors": label,
            "Seconds": seconds,
            "MAE": f"{mae(truth, holed, filled, categorical):.4f}",
        }


def main():
    truth, categorical = cohort(100_000, 10)
    holed = hide(truth, 0.2)
    fill = partial(pgmiss.impute, subject="id", time="day", categorical=categorical)
    for method in _METHODS:
        fill(holed[:500], method=method)
    table(by_cores(partial(fill, holed)))
    table(by_donors(partial(fill, holed), truth, holed, categorical))
    with scratch_database() as database:
        table(by_size(database, holed.astype({"id": int, "day": int}), categorical))
