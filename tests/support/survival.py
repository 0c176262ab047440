"""A cohort in which some subjects die early, for the tests of one outcome for each subject."""

import numpy as np
import pandas as pd
from scipy.special import expit

from pgmiss.core.panel import Panel, Variable

DIED = Variable("y", "categorical", ("0", "1"))


def cohort(subjects, signal=0.0, outcome=DIED, seed=0):
    """Eight visits at times 0 to 7; but those who die, as frailty may foretell, have two to six."""
    random = np.random.default_rng(seed)
    frailty = random.normal(size=subjects)
    died = random.random(subjects) < expit(signal * frailty - 0.8)
    visits = np.where(died, random.integers(2, 7, subjects), 8)
    owner, starts = np.repeat(np.arange(subjects), visits), np.append(0, visits.cumsum())
    by_levels = {0: visits + random.normal(size=subjects), 2: died, 3: np.digitize(visits, [4, 8])}
    values = [
        frailty[owner] + random.normal(size=len(owner)),
        by_levels[len(outcome.levels)][owner],
    ]
    time = np.arange(len(owner)) - starts[owner] * 1.0
    ids = np.array([f"{seed} {n}" for n in range(subjects)], object)
    return Panel((Variable("x"), outcome), np.array(values), time, starts, ids)


def by_visit(panel, values):
    return pd.Series(values).groupby(panel.time).mean().to_numpy()
