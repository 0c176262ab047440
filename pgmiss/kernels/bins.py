"""Sums of many columns within the bins of one."""

import numpy as np

from pgmiss.core.panel import Floats, Ints
from pgmiss.kernels.runtime import kernel


@kernel
def sums_by_bin(table: Floats, rows: Ints, bins: Ints, subjects: Ints) -> Floats:
    """Sums of `table` (all rows, columns) by bin. `bins` and `subjects` go with the sorted `rows`.

    The result is (3, bins, columns): the sums, the counts, and the sums of the squares of each
    subject's sum. The last is what a sum's square would be by chance alone. NaN is left out.
    """
    result = np.zeros((3, bins.max() + 1, table.shape[1]))
    own, latest = np.zeros(result.shape[1:]), np.zeros(result.shape[1], np.int64)
    for at, row in enumerate(rows):
        place = bins[at]
        if latest[place] != subjects[at]:
            own[place, :], latest[place] = 0, subjects[at]
        for column in range(table.shape[1]):
            seen = not np.isnan(table[row, column])
            value = table[row, column] if seen else 0.0
            result[0, place, column] += value
            result[1, place, column] += seen
            result[2, place, column] += value * (value + 2 * own[place, column])
            own[place, column] += value
    return result
