"""Test data has the subject in `id` and the time in `day`."""

import pgmiss
from pgmiss.ingest.frame import Roles

KEYS = {"kind": "visits", "subject": "id", "time": "day"}


def panel_of(frame):
    """Of a frame with the keys `id` and `day`."""
    return Roles("id", "day").settle(frame).read(frame)[0]


def make_visits():
    """A small synthetic cohort, with days counted from the first visit of all."""
    frame = pgmiss.make_cohort(60, 6).rename(columns={"patient": "id", "seen_on": "day"})
    frame["day"] = (frame["day"] - frame["day"].min()).dt.days
    return frame[["id", "day", "sex", "bmi", "systolic", "glucose", "smoking", "diabetes"]]
