"""A GRU's inputs: a summary of the series before each row."""

import numpy as np

from pgmiss.core.panel import Floats, Ints, Singles
from pgmiss.kernels.runtime import kernel

STEPS = 7
# After the steps: the mean so far, a decayed mean, the last value, how recent it is (0 to 1), the
# decayed number of values, and their plain number.
MEAN, RECENT, LAST, RECENCY, SUPPORT, COUNT = range(STEPS, STEPS + 6)
FIELDS = STEPS + 6
# Just past half a step, so that no time on a regular grid falls on an edge.
EDGE = 0.501


@kernel
def windows(column: Floats, time: Floats, starts: Ints, step: float, rows: Ints) -> Singles:
    """Shape (FIELDS, rows), from the earlier rows of each row's subject. `rows` must be sorted.

    Field k < STEPS is the mean of the values about k + 1 steps back, or NaN if there is none.
    `column` is standardised, so a mean with nothing behind it is 0.
    """
    out = np.empty((FIELDS, len(rows)), np.float32)
    sums, times = np.zeros(len(column) + 1), np.empty(len(column))
    edges = np.zeros(STEPS + 1, np.int64)
    subject, row, count = -1, 0, 0
    last = decayed = support = 0.0
    for place, wanted in enumerate(rows):
        if wanted >= starts[subject + 1]:
            while wanted >= starts[subject + 1]:
                subject += 1
            row, count = starts[subject], 0
            last = decayed = support = 0.0
            edges[:] = 0
        while row < wanted:
            if not np.isnan(column[row]):
                kept = 0.5 ** ((time[row] - times[count - 1]) / (STEPS * step)) if count else 0.0
                last = column[row]
                decayed, support = decayed * kept + last, support * kept + 1
                sums[count + 1], times[count] = sums[count] + last, time[row]
                count += 1
            row += 1
        edges[0] = count
        for k in range(1, STEPS + 1):
            while edges[k] < count and time[row] - times[edges[k]] > (k + EDGE) * step:
                edges[k] += 1
            inside = edges[k - 1] - edges[k]
            total = sums[edges[k - 1]] - sums[edges[k]]
            out[k - 1, place] = total / inside if inside else np.nan
        age = (time[row] - times[count - 1]) / step if count else np.inf
        kept, mean = 0.5 ** (age / STEPS), sums[count] / (count + 0.5)
        out[MEAN, place] = mean
        out[RECENT, place] = (decayed * kept + mean) / (support * kept + 1)
        out[LAST, place] = last
        # Capped at one step, since training sees no value that is more recent than that.
        out[RECENCY, place] = 2 / (1 + max(age, 1.0))
        out[SUPPORT, place] = support * kept
        out[COUNT, place] = count
    return out
