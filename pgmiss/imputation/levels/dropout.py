"""Inverse probability weights for dropout.

The gaps after a dropout are calibrated on hidden cells of subjects who stayed. If one level makes
people leave, those who stayed had it less often. So each hidden cell is weighted by the inverse of
the probability of not dropping out at the values that were hidden before it.
"""

from functools import partial

import numpy as np

from pgmiss.core.panel import Floats, Ints, Panel

# A level's hazard is shrunk towards the overall one as if by this many more rows.
_PRIOR_ROWS = 10
_MAX_WEIGHT = 10


def log_weights(panel: Panel, at: int, choice: Ints) -> Floats:
    """For each row, the log of its stabilised weight for not dropping out of variable `at` there.
    `choice` has the variable's level on each row, or -1."""
    seen = ~panel.gaps[at]
    at_risk = seen & (panel.later(np.ones(len(panel), bool)) >= 0)
    dropped = (panel.later(seen) < 0)[at_risk]
    overall = (dropped.sum() + 0.5) / (len(dropped) + 1)
    count = partial(np.bincount, choice[at_risk], minlength=choice.max(initial=0) + 1)
    hazard = (count(dropped) + _PRIOR_ROWS * overall) / (count() + _PRIOR_ROWS)
    return np.where(at_risk, np.log((1 - overall) / (1 - hazard))[choice], 0)


def hidden_weights(masked: Panel, at: int, rows: Ints, logs: Floats) -> Floats:
    """The weights of hidden `rows`. Only those with no value left after them look like dropouts."""
    visible, before = ~masked.gaps[at], np.append(0, np.cumsum(logs))
    since = np.maximum(masked.before(visible)[rows] + 1, masked.first_of_row[rows])
    total = np.where(masked.after(visible)[rows] < 0, before[rows] - before[since], 0)
    return np.asarray(np.exp(total.clip(-np.log(_MAX_WEIGHT), np.log(_MAX_WEIGHT))))
