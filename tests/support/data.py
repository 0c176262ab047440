"""Test data has the subject in `id` and the time in `day`."""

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


def brief(method, steps=40):
    """The method's options, for a test whose claim must hold however long a network trains."""
    return {"max_steps": steps} if method == "multimodal_gru" and not LONG else {}
