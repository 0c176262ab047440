"""Plain K-NN imputation, between rows that both have gaps."""

import numpy as np

from pgmiss.core.panel import Floats, Ints
from pgmiss.kernels.runtime import kernel


@kernel
def donor_means(rows: Floats, donors: Floats, usable: Ints, k: int) -> Floats:
    """`rows` (channels, rows) with each gap at the mean of the k nearest donors that have it.

    Distance is the mean squared difference over the channels that both have. Row i may use the
    first `usable[i]` donors, and of two that tie, the earlier. With no donor a gap stays NaN.
    """
    assert len(donors) == len(rows)
    assert (usable <= donors.shape[1]).all()
    filled = rows.copy()
    nearest, values = np.empty(k), np.empty(k)
    for row in range(rows.shape[1]):
        count = usable[row]
        squares, shared = np.zeros(count), np.zeros(count)
        for channel in np.flatnonzero(~np.isnan(rows[:, row])):
            own, line = rows[channel, row], donors[channel]
            for donor in range(count):
                square = (line[donor] - own) ** 2
                squares[donor] += square if square == square else 0.0
                shared[donor] += square == square
        distances = squares / shared
        for channel in np.flatnonzero(np.isnan(rows[:, row])):
            nearest[:], line = np.inf, donors[channel]
            for donor in range(count):
                if distances[donor] < nearest[-1] and not np.isnan(line[donor]):
                    at = k - 1
                    while at and nearest[at - 1] > distances[donor]:
                        nearest[at], values[at] = nearest[at - 1], values[at - 1]
                        at -= 1
                    nearest[at], values[at] = distances[donor], line[donor]
            found = (nearest < np.inf).sum()
            filled[channel, row] = values[:found].sum() / found
    return filled
