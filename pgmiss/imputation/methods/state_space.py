"""Fitting the state-space model of `kernels.smoother` to a column with gaps."""

import numpy as np

from pgmiss.core.panel import Floats, Ints, Panel
from pgmiss.kernels import smoother

# The model of a variable with no series.
WHITE_NOISE = np.array([0, 0, 0, 1, 1, 1], np.float64)
_MAX_VALUES = 6000


def steps_between(panel: Panel, rows: Ints) -> Floats:
    """As `panel.steps`, but between the sorted `rows` alone."""
    begins = np.diff(panel.subject_of_row[rows], prepend=-1) > 0
    return np.where(begins, np.inf, np.diff(panel.time[rows], prepend=0))


def sample_rows(column: Floats) -> Ints:
    """Enough observed rows to fit six parameters on, in blocks from all over the panel."""
    rows = np.flatnonzero(~np.isnan(column))
    return rows.compress(np.arange(len(rows)) // 200 % (len(rows) // _MAX_VALUES + 1) == 0)


def fit(panel: Panel, column: Floats) -> Floats:
    """The model of `column`, which must be roughly standardised. NaN is a gap."""
    rows = sample_rows(column)
    steps = steps_between(panel, rows)
    within = steps[np.isfinite(steps)]
    if not len(within):
        return WHITE_NOISE
    return smoother.fit(column[rows], steps, float(np.median(within)))


def trend(panel: Panel, column: Floats) -> Floats:
    """The intercept and the within-subject slope, on the time since a subject's first row."""
    rows = np.flatnonzero(~np.isnan(column))
    if not len(rows):
        return np.zeros(2)
    owners, elapsed = panel.subject_of_row[rows], panel.elapsed[rows]
    within = elapsed - np.bincount(owners, elapsed)[owners] / np.bincount(owners)[owners]
    squares = np.square(within).sum()
    slope = 0.0
    if squares > 1e-18 * np.square(elapsed).sum():
        # Shrunk as if by ten more rows, so that a spurious slope is not extrapolated far.
        slope = (within * column[rows]).sum() / (squares * (1 + 10 / len(rows)))
    return np.array([column[rows].mean() - slope * elapsed.mean(), slope])
