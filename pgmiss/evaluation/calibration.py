"""From held-out results to the chance that a level is right, and to a number's interval."""

import numpy as np

from pgmiss.core.panel import Floats, Mask

TAIL = 0.05
_CELLS_PER_BIN = 40
_MAX_BINS = 10


def calibrate(confidence: Floats, right: Mask) -> Floats:
    """A curve of shape (2, points): confidence, and how often hidden cells were right there.

    Rates have half a hit and half a miss added, so that a few lucky cells never claim certainty.
    """
    bins = int(np.clip(len(right) // _CELLS_PER_BIN, 1, _MAX_BINS))
    edges = np.quantile(confidence, np.arange(1, bins) / bins)
    _, member = np.unique(np.searchsorted(edges, confidence, side="right"), return_inverse=True)
    counts = np.bincount(member)
    rates = (np.bincount(member, right) + 0.5) / (counts + 1)
    return np.stack([np.bincount(member, confidence) / counts, rates])


def probability(curve: Floats, confidence: Floats) -> Floats:
    chance: Floats = np.interp(confidence, curve[0], curve[1])
    return chance


def quantiles(errors: Floats) -> Floats:
    """The conformal bounds of a 90% interval, on either side of 0. NaN with too few errors."""
    rank = int((len(errors) + 1) * TAIL)
    ends = np.sort(errors)[[rank - 1, -rank]] if rank else np.full(2, np.nan)
    return np.array([np.minimum(ends[0], 0), np.maximum(ends[1], 0)])
