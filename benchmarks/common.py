"""Timing, tables, and the data that benchmarks share."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import pgmiss

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("PGMISS_BENCH_DATA", ROOT.parent / "shared/data"))

# The peak of the child alone: getrusage would count what it inherited from this process.
_MEASURED = """
import atexit, re, runpy, sys
peak = lambda: re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(peak(), file=sys.stderr))
runpy.run_module("pgmiss", run_name="__main__")
"""


def timed(work, repeats=1):
    """The median seconds of `repeats` calls, and the last one's result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)), result


def table(rows):
    """Print dicts as a Markdown table."""
    rows = list(rows)

    def text(value):
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"
        return f"{value:,}" if isinstance(value, int) else str(value)

    lines = [rows[0], ["---"] * len(rows[0]), *(map(text, row.values()) for row in rows)]
    print("", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def present(path):
    if not (DATA / path).exists():
        print(f"Skipped: {path} is not in PGMISS_BENCH_DATA.")
    return (DATA / path).exists()


@contextmanager
def scratch_database():
    # Here, so that the benchmarks with no database need no driver.
    from pgmiss.db.embedded import EmbeddedServer

    with tempfile.TemporaryDirectory() as home:
        server = EmbeddedServer(Path(home))
        try:
            server.connect().close()
            database = pgmiss.connect(server.url())
            database.install()
            yield database
        finally:
            server.stop()


@cache
def _compile_as_pip_does():
    compileall.compile_dir(Path(pgmiss.__file__).parent, quiet=1)


def command(database, *arguments):
    _compile_as_pip_does()
    seconds, done = timed(
        lambda: subprocess.run(
            [sys.executable, "-c", _MEASURED, *arguments],
            env={**os.environ, "PGMISS_DATABASE_URL": database.url},
            capture_output=True,
        )
    )
    assert not done.returncode, done.stderr.decode()
    return f"{seconds:.2f} ({int(done.stderr.split()[-1]) // 1024:,} MB)"


def cohort(subjects, visits):
    """The made-up cohort, complete and all in numbers, and its categorical columns."""
    frame = pgmiss.make_cohort(subjects, visits, gaps=False, seed=1)
    frame = frame.rename(columns={"patient": "id", "seen_on": "day"})
    categorical = ["sex", "smoking", "diabetes", "on_statin"]
    frame[categorical] = frame[categorical].apply(lambda column: pd.factorize(column)[0])
    return frame.assign(day=(frame["day"] - frame["day"].min()).dt.days).astype(float), categorical


def hide(truth, share, seed=0):
    """`truth`, whose first two columns are the keys, without a random share of its cells."""
    hidden = np.random.default_rng(seed).random(truth.shape) < share
    hidden[:, :2] = False
    return truth.mask(hidden)


def with_likeliest_levels(holed, categorical, **options):
    """Means for numbers, and for categories the likeliest level, which is what an error is of."""
    impute = partial(pgmiss.impute, holed, categorical=categorical, **options)
    return impute().assign(**impute(estimate="median")[categorical]) if categorical else impute()


def mae(truth, holed, filled, categorical):
    """On the hidden cells, in standard deviations. A wrong category counts 1."""
    error = (filled - truth).abs() / truth.std()
    error[categorical] = 1.0 * (filled != truth)[categorical]
    return float(error.to_numpy()[(holed.isna() & truth.notna()).to_numpy()].mean())


def knn_imputer(holed, categorical):
    """scikit-learn's, on standardised columns, with categories moved to the nearest level."""
    from sklearn.impute import KNNImputer

    given = holed.iloc[:, 2:]
    scores = KNNImputer(n_neighbors=10).fit_transform((given - given.mean()) / given.std())
    filled = holed.fillna(
        pd.DataFrame(scores, given.index, given.columns) * given.std() + given.mean()
    )
    for name in categorical:
        levels = np.unique(given[name].dropna())
        filled[name] = levels[np.abs(filled[[name]].to_numpy() - levels).argmin(axis=1)]
    return filled
