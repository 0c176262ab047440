"""Calibration on held-out results: reliability curves for classes, and intervals for numbers."""

import numpy as np

from pgmiss.core.panel import Floats, Mask

# The share of true values that lie beyond each end of an interval.
TAIL = 0.05
_CELLS_PER_BIN = 40
_MAX_BINS = 10


def reliability_curve(confidence: Floats, correct: Mask) -> Floats:
    """(2, bins): the mean confidence in bins of equal size, and the share that was correct there.

    Each bin gets half a success and half a failure (Jeffreys' prior), so no share is 0 or 1.
    `np.interp(confidence, *curve)` is a calibrated probability.
    """
    bins = int(np.clip(len(correct) // _CELLS_PER_BIN, 1, _MAX_BINS))
    edges = np.quantile(confidence, np.arange(1, bins) / bins)
    _, member = np.unique(np.searchsorted(edges, confidence, side="right"), return_inverse=True)
    counts = np.bincount(member)
    rates = (np.bincount(member, correct) + 0.5) / (counts + 1)
    return np.stack([np.bincount(member, confidence) / counts, rates])


def conformal_bounds(residuals: Floats, tail: float = TAIL) -> Floats:
    """What to add to an estimate for the two ends of a split conformal interval; 90% by default.

    The interval always contains the estimate. Both are NaN with fewer than 19 held-out residuals.
    """
    rank = max(int((len(residuals) + 1) * tail), int(len(residuals) + 1 >= 1 / TAIL))
    ends = np.sort(residuals)[[rank - 1, -rank]] if rank else np.full(2, np.nan)
    return np.array([np.minimum(ends[0], 0), np.maximum(ends[1], 0)])
