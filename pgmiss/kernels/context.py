"""What surrounds a cell: its own series, and the related values in its row. Never the cell itself.

Arrays of channels are (channels, rows), and results are (features, wanted rows).
"""

import numpy as np

from pgmiss.core.panel import Floats, Ints, Singles
from pgmiss.kernels.runtime import kernel

# The first are values on the column's scale. Where there is none, they are NaN.
VALUES = (
    "before",
    "after",
    "second_before",
    "second_after",
    "line",
    "mean",
    "median",
    "low",
    "high",
)
OWN = (*VALUES, "since", "until", "count", "spread", "ties")
_OWN = len(OWN)
WINDOW, NEIGHBOURHOOD, FEW = 10, 48, 8


@kernel
def own_series(
    column: Floats, time: Floats, starts: Ints, rows: Ints, past: bool
) -> tuple[Singles, Ints]:
    """`OWN` for the rising `rows`; and (2, rows), the rows of the values before and after, or -1.

    The median, its quartiles and the ties with it are of `WINDOW` values on each side.
    """
    result, sides = np.full((_OWN, len(rows)), np.nan, np.float32), np.full((2, len(rows)), -1)
    seen, window, wanted = np.empty(np.diff(starts).max(), np.int64), np.empty(2 * WINDOW), 0
    for subject in range(len(starts) - 1):
        if wanted == len(rows) or rows[wanted] >= starts[subject + 1]:
            continue
        count, total, squares = 0, 0.0, 0.0
        for row in range(starts[subject], starts[subject + 1]):
            if not np.isnan(column[row]):
                seen[count] = row
                count += 1
                if not past:
                    total, squares = total + column[row], squares + column[row] ** 2
        earlier, sorted_for, size, ties = 0, -1, 0, 0
        while wanted < len(rows) and rows[wanted] < starts[subject + 1]:
            row, at = rows[wanted], wanted
            wanted += 1
            while earlier < count and seen[earlier] < row:
                if past:
                    value = column[seen[earlier]]
                    total, squares = total + value, squares + value**2
                earlier += 1
            observed = not np.isnan(column[row])
            later = count if past else earlier + observed
            others, own = earlier + count - later, column[row] if observed and not past else 0.0
            result[11, at] = others
            if not others:
                continue
            if sorted_for != earlier + later + observed * count * 4:
                sorted_for, size = earlier + later + observed * count * 4, 0
                for place in range(max(earlier - WINDOW, 0), min(later + WINDOW, count)):
                    if not earlier <= place < later:
                        value, slot = column[seen[place]], size
                        while slot and window[slot - 1] > value:
                            window[slot] = window[slot - 1]
                            slot -= 1
                        window[slot], size = value, size + 1
                ties = 0
                for place in range(size):
                    ties += window[place] == window[size // 2]
            mean = (total - own) / others
            result[5, at], result[6, at] = mean, (window[size // 2] + window[(size - 1) // 2]) / 2
            result[7, at], result[8, at] = window[size // 4], window[size - 1 - size // 4]
            result[12, at] = np.sqrt(max((squares - own**2) / others - mean**2, 0))
            result[13, at] = ties / size
            first = seen[earlier - 1] if earlier else seen[later]
            last = seen[later] if later < count else first
            if earlier:
                sides[0, at], result[0, at], result[9, at] = (
                    first,
                    column[first],
                    time[row] - time[first],
                )
            if later < count:
                sides[1, at], result[1, at], result[10, at] = (
                    last,
                    column[last],
                    time[last] - time[row],
                )
            if earlier > 1:
                result[2, at] = column[seen[earlier - 2]]
            if later + 1 < count:
                result[3, at] = column[seen[later + 1]]
            share = (time[row] - time[first]) / (time[last] - time[first]) if last > first else 0.0
            result[4, at] = column[first] + share * (column[last] - column[first])
    return result, sides


@kernel
def regress(inputs: Singles, slopes: Singles) -> Floats:
    """Row p of `slopes` is for the rows that have just the inputs whose bits are set in p."""
    assert slopes.shape[1] == len(inputs)
    assert len(slopes) & (len(slopes) - 1) == 0 < len(slopes)
    patterns, result = np.zeros(inputs.shape[1], np.int64), np.zeros(inputs.shape[1])
    for at in range(len(inputs)):
        if 1 << at < len(slopes):
            for row in range(inputs.shape[1]):
                patterns[row] |= (not np.isnan(inputs[at, row])) << at
    for at in range(len(inputs)):
        for row in range(inputs.shape[1]):
            if not np.isnan(inputs[at, row]):
                result[row] += slopes[patterns[row], at] * inputs[at, row]
    return result


@kernel
def like_rows(
    column: Floats, related: Singles, weights: Floats, starts: Ints, rows: Ints, past: bool
) -> Singles:
    """The mean of the subject's `NEIGHBOURHOOD` values on each side, by how alike their rows are
    in `related`; and the weight behind it. NaN where the row has none of those."""
    assert len(weights) >= len(related)
    result = np.full((2, len(rows)), np.nan, np.float32)
    seen = np.flatnonzero(~np.isnan(column))
    known, values = related[:, seen].copy(), column[seen].astype(np.float32)
    distance, subject, here = np.empty(2 * NEIGHBOURHOOD + 1, np.float32), 0, 0
    firsts = np.searchsorted(seen, starts)
    for at, row in enumerate(rows):
        while starts[subject + 1] <= row:
            subject += 1
        while here < len(seen) and seen[here] < row:
            here += 1
        own = here < len(seen) and seen[here] == row
        first = max(here - NEIGHBOURHOOD, firsts[subject])
        end = here if past else min(here + own + NEIGHBOURHOOD, firsts[subject + 1])
        size, compared = end - first, False
        distance[:size] = 1
        for line in range(len(related)):
            value, weight = related[line, row], np.float32(weights[line])
            if not np.isnan(value):
                compared, others = True, known[line, first:end]
                for place in range(size):
                    square = (others[place] - value) * (others[place] - value)
                    distance[place] += weight * (np.float32(1) if np.isnan(square) else square)
        if own and not past:
            distance[here - first] = np.inf
        if compared and size > (own and not past):
            total = mass = np.float32(0)
            for place in range(size):
                weight = np.float32(1) / (distance[place] * distance[place])
                total, mass = total + weight * values[first + place], mass + weight
            result[0, at], result[1, at] = total / mass, mass
    return result


@kernel
def slot_effects(column: Floats, slots: Ints, starts: Ints, past: bool) -> Floats:
    """How far the subject's other values in the row's slot, such as its weekday, lie above all its
    others. It is shrunk where they are few."""
    result, sums = np.zeros(len(column)), np.zeros((2, slots.max() + 2))
    for subject in range(len(starts) - 1):
        sums[:] = 0
        for row in range(starts[subject], starts[subject] if past else starts[subject + 1]):
            _count(sums, slots[row], column[row], 1)
        for row in range(starts[subject], starts[subject + 1]):
            slot = slots[row]
            _count(sums, slot, column[row], 0 if past else -1)
            if sums[1, slot] > 0.5:
                excess = sums[0, slot] - sums[1, slot] * sums[0, -1] / sums[1, -1]
                result[row] = excess / (sums[1, slot] + FEW)
            _count(sums, slot, column[row], 1)
    return result


@kernel
def _count(sums: Floats, slot: int, value: float, times: int) -> None:
    if not np.isnan(value):
        sums[0, slot] += times * value
        sums[1, slot] += times
        sums[0, -1] += times * value
        sums[1, -1] += times
