"""A complete synthetic cohort as a panel, and cells to hide in it."""

import numpy as np

import pgmiss
from pgmiss.ingest.frame import Roles


def cohort(subjects=500, seed=0):
    frame = pgmiss.make_cohort(subjects, 8, gaps=False, seed=seed)
    return Roles("patient", "seen_on").settle(frame).read(frame)[0]


def holes(panel, seed=0):
    random = np.random.default_rng(seed)
    return (random.random(panel.values.shape) < 0.15) | (random.random(len(panel)) < 0.12)
