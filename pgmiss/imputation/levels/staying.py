"""Weights that let subjects who stayed speak for those who dropped out.

A gap after a dropout is learned from hidden cells of subjects who stayed. If one level makes people
leave, those who stayed had it less often on the way. So each cell counts by the inverse of the
chance of staying through the values that were hidden before it.
"""

import numpy as np

from pgmiss.core.panel import Floats, Ints, Panel

# A level's hazard is shrunk towards the overall one by so many rows.
_PRIOR_ROWS = 10
_HEAVIEST = 10


def log_weights(panel: Panel, at: int, choice: Ints) -> Floats:
    """For each row, how much more it should count for having been followed by another value of
    variable `at`, as a logarithm. `choice` has its level on each row, or -1."""
    seen = ~panel.gaps[at]
    at_risk = seen & (panel.later(np.ones(len(panel), bool)) >= 0)
    left = (panel.later(seen) < 0)[at_risk]
    overall = (left.sum() + 0.5) / (len(left) + 1)
    rows, leavers = (
        np.bincount(choice[at_risk], each, choice.max(initial=0) + 1) for each in (None, left)
    )
    hazard = (leavers + _PRIOR_ROWS * overall) / (rows + _PRIOR_ROWS)
    return np.where(at_risk, np.log((1 - overall) / (1 - hazard))[choice], 0)


def of_hidden(holed: Panel, at: int, rows: Ints, logs: Floats) -> Floats:
    """The weights of hidden `rows`. Only those with no value left after them look like dropouts."""
    visible, before = ~holed.gaps[at], np.append(0, np.cumsum(logs))
    since = np.maximum(holed.before(visible)[rows] + 1, holed.first_of_row[rows])
    total = np.where(holed.after(visible)[rows] < 0, before[rows] - before[since], 0)
    return np.asarray(np.exp(total.clip(-np.log(_HEAVIEST), np.log(_HEAVIEST))))
