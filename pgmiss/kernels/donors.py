"""Plain K-NN imputation, between rows that both have gaps."""

import numpy as np

from pgmiss.core.panel import Floats, Ints
from pgmiss.kernels.runtime import kernel, subroutine


@kernel
def donor_means(rows: Floats, donors: Floats, usable: Ints, k: int) -> Floats:
    """`rows` (channels, rows) with each gap at the mean of the k nearest donors that have it.

    Distance is the mean squared difference over the channels that both have. Row i may use the
    first `usable[i]` donors, and of two that tie, the earlier. With no donor a gap stays NaN.
    """
    assert len(donors) == len(rows)
    filled = rows.copy()
    nearest, values = np.zeros(k), np.zeros(k)
    for row in range(rows.shape[1]):
        count = usable[row]
        assert count <= donors.shape[1]
        distances, shared = np.zeros(count), np.zeros(count)
        for channel in range(len(rows)):
            own, theirs = rows[channel, row], donors[channel]
            for donor in range(0 if np.isnan(own) else count):
                square = (theirs[donor] - own) ** 2
                distances[donor] += square if square == square else 0.0
                shared[donor] += square == square
        for donor in range(count):
            distances[donor] /= shared[donor]
        for channel in range(len(rows)):
            if np.isnan(rows[channel, row]):
                filled[channel, row] = _nearest_mean(distances, donors[channel], nearest, values)
    return filled


@subroutine
def _nearest_mean(distances: Floats, donors: Floats, nearest: Floats, values: Floats) -> float:
    """The mean of the k nearest `donors`. `nearest` and `values` are scratch space of length k."""
    nearest[:], found, total = np.inf, 0, 0.0
    for donor in range(len(distances)):
        if distances[donor] < nearest[-1] and not np.isnan(donors[donor]):
            at, found = len(nearest) - 1, min(found + 1, len(nearest))
            while at and nearest[at - 1] > distances[donor]:
                nearest[at], values[at] = nearest[at - 1], values[at - 1]
                at -= 1
            nearest[at], values[at] = distances[donor], donors[donor]
    for at in range(found):
        total += values[at]
    return total / found
