"""Test data has the subject in `id` and the time in `day`."""

import numpy as np
import pandas as pd

import pgmiss
from pgmiss.ingest.frame import Roles
from tests.support.environment import LONG

KEYS = {"kind": "visits", "subject": "id", "time": "day"}


def panel_of(frame):
    """Of a frame with the keys `id` and `day`."""
    return Roles("id", "day").settle(frame).read(frame)[0]


def make_visits():
    """A small synthetic cohort, with days counted from the first visit of all."""
    frame = pgmiss.make_cohort(60, 6).rename(columns={"patient": "id", "seen_on": "day"})
    frame["day"] = (frame["day"] - frame["day"].min()).dt.days
    return frame[["id", "day", "sex", "bmi", "systolic", "glucose", "smoking", "diabetes"]]


def brief(method, steps=20):
    """Options that make a slow method quick, for a claim that must hold with any options."""
    if LONG:
        return {}
    return {"multimodal_gru": {"max_steps": steps}, "fcs": {"imputations": 2}}.get(method, {})


def related(rows=2000):
    random = np.random.default_rng(0)
    a, b, noise = random.normal(size=(3, rows))
    return pd.DataFrame({"id": range(rows), "day": 0, "a": a, "b": a + b, "y": 9 + a - b + noise})


def grid(subjects, visits, seed=0):
    """Rows 30 days apart with one ordinary variable, `sbp`; and the generator, for more."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"id": np.repeat(range(subjects), visits)})
    rows["day"] = np.tile(range(visits), subjects) * 30
    level = np.repeat(random.normal(130, 15, subjects), visits)
    return rows.assign(sbp=level + random.normal(0, 6, len(rows))), random


def with_gaps(rows, random, share=0.25):
    """Each cell but the keys is emptied with that probability."""
    lost = pd.DataFrame(random.random(rows.shape) < share, rows.index, rows.columns)
    return rows.mask(lost.assign(id=False, day=False))


def fill(rows, method="linear", **options):
    return pgmiss.impute(rows, subject="id", time="day", method=method, **options)
