"""Fitting the state-space model of `kernels.smoother` to a column with gaps."""

import numpy as np

from pgmiss.core.panel import Floats, Ints, Panel
from pgmiss.kernels import smoother

# For a variable with no series: all of it is noise.
NO_SERIES = np.array([0, 0, 0, 1, 1, 1], np.float64)
_ENOUGH_VALUES = 6000


def steps_between(panel: Panel, rows: Ints) -> Floats:
    """As `panel.steps`, for the rising `rows` alone."""
    begins = np.diff(panel.subject_of_row[rows], prepend=-1) > 0
    return np.where(begins, np.inf, np.diff(panel.time[rows], prepend=0))


def some_rows(column: Floats) -> Ints:
    """Enough of the observed rows to fit six numbers on, in stretches from all over the panel."""
    rows = np.flatnonzero(~np.isnan(column))
    return rows.compress(np.arange(len(rows)) // 200 % (len(rows) // _ENOUGH_VALUES + 1) == 0)


def fit(panel: Panel, column: Floats) -> Floats:
    """`column` has a mean near 0 and a spread near 1."""
    rows = some_rows(column)
    steps = steps_between(panel, rows)
    within = steps[np.isfinite(steps)]
    return smoother.fit(column[rows], steps, float(np.median(within))) if len(within) else NO_SERIES


def trend(panel: Panel, column: Floats) -> Floats:
    """The value at a subject's first row and the slope since, as all subjects have in common."""
    rows = np.flatnonzero(~np.isnan(column))
    if not len(rows):
        return np.zeros(2)
    owners, elapsed = panel.subject_of_row[rows], panel.elapsed[rows]
    within = elapsed - np.bincount(owners, elapsed)[owners] / np.bincount(owners)[owners]
    squares = np.square(within).sum()
    # Ten more rows at the usual distance keep a chance slope from being followed far.
    slope = (
        (within * column[rows]).sum() / (squares * (1 + 10 / len(rows)))
        if squares > 1e-18 * np.square(elapsed).sum()
        else 0
    )
    return np.array([column[rows].mean() - slope * elapsed.mean(), slope])
