"""Made-up panels that are unlike the cohort: wide, long, sparse and mostly categorical."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import scratch_database, table


def panel(subjects, visits, numbers, categories=0, missing=0.2, seed=0):
    """Each variable mixes four drifting factors of its subject's with noise."""
    random = np.random.default_rng(seed)
    walks = random.normal(size=(subjects, visits, 4)).cumsum(axis=1) / np.sqrt(min(visits, 50))
    factors = (np.sin(walks) + random.normal(size=(subjects, 1, 4))).reshape(-1, 4)
    days = random.integers(1, 9, (subjects, visits)).cumsum(axis=1)
    columns = {"id": np.repeat(np.arange(1, subjects + 1), visits), "day": days.ravel()}
    for at in range(numbers + categories):
        values = factors @ random.normal(size=4) + random.normal(size=len(factors))
        if at < numbers:
            column = pd.Series((50 + 5 * values).round(1))
        else:
            levels = np.array([f"level {n}" for n in range(2 + at % 5)])
            column = pd.Series(levels[pd.qcut(values, len(levels), labels=False)])
        columns[f"x{at}"] = column.mask(random.random(len(column)) < missing)
    return pd.DataFrame(columns)


SHAPES = {
    "10,000 x 13": lambda: panel(1000, 10, 10, 3),
    "wide: 20,000 x 200": lambda: panel(2000, 10, 200),
    "long: one subject, 100,000 x 13": lambda: panel(1, 100_000, 13),
    "sparse: 100,000 x 30, 90% missing": lambda: panel(5000, 20, 30, missing=0.9),
    "categorical: 100,000 x 20": lambda: panel(10_000, 10, 2, 18),
}


def by_shape(steps):
    """Print what `steps` yields, given a database and each shape as a CSV file and as a frame."""
    found = {}
    with scratch_database() as database, tempfile.TemporaryDirectory() as folder:
        for name, make in SHAPES.items():
            (frame := make()).to_csv(file := Path(folder, "rows.csv"), index=False)
            for step, result in steps(database, file, frame):
                found.setdefault(step, {"Seconds": step})[name] = result
    table(found.values())
