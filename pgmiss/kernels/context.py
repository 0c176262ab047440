"""Features of a cell from its subject's series and from its row. None reads the cell itself.

Arrays of channels are (channels, rows), and results are (features, wanted rows). NaN is a gap.
`starts` is that of `Panel`, and `rows` must be sorted. With `past`, only earlier rows count.
"""

import numpy as np

from pgmiss.core.panel import Floats, Ints, Singles
from pgmiss.kernels.runtime import kernel, subroutine

# These are on the column's scale, and NaN where the subject has no such value.
VALUE_FEATURES = (
    *("before", "after", "second_before", "second_after"),
    *("line", "mean", "median", "low", "high"),
)
SERIES_FEATURES = (*VALUE_FEATURES, "since", "until", "count", "spread", "ties")
_BEFORE, _AFTER, _SECOND_BEFORE, _SECOND_AFTER, _LINE, _MEAN, _MEDIAN, _LOW, _HIGH = range(9)
_SINCE, _UNTIL, _COUNT, _SPREAD, _TIES = range(9, 14)
# How many values on each side go into the median, and into `similar_rows`.
WINDOW, NEIGHBOURHOOD = 10, 48
# An effect is shrunk as if it had this many more observations of 0.
PRIOR_COUNT = 8


@kernel
def series_features(
    column: Floats, time: Floats, starts: Ints, rows: Ints, past: bool
) -> tuple[Singles, Ints]:
    """The `SERIES_FEATURES` of `rows`; and (2, rows), the row of the value before and after, or -1.

    "line" interpolates, "low" and "high" are quartiles, and "ties" is the share at the median.
    """
    result = np.full((_TIES + 1, len(rows)), np.nan, np.float32)
    sides = np.full((2, len(rows)), -1)
    seen, window, wanted = np.empty(len(column), np.int64), np.empty(2 * WINDOW), 0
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
            result[_COUNT, at] = others
            if not others:
                continue
            # The rows of one run of gaps have the same window, so it is sorted only once.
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
            result[_MEAN, at] = mean
            result[_MEDIAN, at] = (window[size // 2] + window[(size - 1) // 2]) / 2
            result[_LOW, at], result[_HIGH, at] = window[size // 4], window[size - 1 - size // 4]
            result[_SPREAD, at] = np.sqrt(max((squares - own**2) / others - mean**2, 0))
            result[_TIES, at] = ties / size
            first = seen[earlier - 1] if earlier else seen[later]
            last = seen[later] if later < count else first
            if earlier:
                sides[0, at], result[_BEFORE, at] = first, column[first]
                result[_SINCE, at] = time[row] - time[first]
            if later < count:
                sides[1, at], result[_AFTER, at] = last, column[last]
                result[_UNTIL, at] = time[last] - time[row]
            if earlier > 1:
                result[_SECOND_BEFORE, at] = column[seen[earlier - 2]]
            if later + 1 < count:
                result[_SECOND_AFTER, at] = column[seen[later + 1]]
            share = (time[row] - time[first]) / (time[last] - time[first]) if last > first else 0.0
            result[_LINE, at] = column[first] + share * (column[last] - column[first])
    return result, sides


@kernel
def regress(inputs: Singles, slopes: Singles) -> Floats:
    """The fitted values of a regression with separate slopes for each pattern of gaps.

    `slopes` is (patterns, inputs). Bit i of a pattern is set where input i is observed.
    """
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
def similar_rows(
    column: Floats, related: Singles, weights: Floats, starts: Ints, rows: Ints, past: bool
) -> Singles:
    """(2, rows): the mean of the subject's nearby values, weighted by how similar their rows are
    in the `related` channels; and the total weight. NaN where all of those are gaps in the row."""
    assert len(weights) >= len(related)
    result = np.full((2, len(rows)), np.nan, np.float32)
    # The observed rows, packed together. `firsts` is as `starts`, but for positions among them.
    seen, firsts = np.empty(len(column), np.int64), np.empty(len(starts), np.int64)
    values, firsts[0], count = np.empty(len(column), np.float32), 0, 0
    for subject in range(len(starts) - 1):
        for row in range(starts[subject], starts[subject + 1]):
            seen[count], values[count] = row, column[row]
            count += not np.isnan(column[row])
        firsts[subject + 1] = count
    known = np.empty((len(related), count), np.float32)
    for channel in range(len(related)):
        for place in range(count):
            known[channel, place] = related[channel, seen[place]]
    distance, subject, here = np.empty(2 * NEIGHBOURHOOD + 1, np.float32), 0, 0
    for at, row in enumerate(rows):
        while starts[subject + 1] <= row:
            subject += 1
        while here < count and seen[here] < row:
            here += 1
        own = here < count and seen[here] == row
        first = max(here - NEIGHBOURHOOD, firsts[subject])
        end = here if past else min(here + own + NEIGHBOURHOOD, firsts[subject + 1])
        size, compared = end - first, False
        distance[:size] = 1
        for channel in range(len(related)):
            value, weight = related[channel, row], np.float32(weights[channel])
            if not np.isnan(value):
                compared, others = True, known[channel, first:end]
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
    """For each row, the mean of its subject's other values in the same slot (a weekday or an hour,
    below 24) minus the mean of all of them. It is shrunk towards 0 where they are few."""
    result, sums = np.zeros(len(column)), np.zeros((2, 25))  # 24 slots, and all
    for subject in range(len(starts) - 1):
        sums[:] = 0
        for row in range(starts[subject], starts[subject] if past else starts[subject + 1]):
            _tally(sums, slots[row], column[row], 1)
        for row in range(starts[subject], starts[subject + 1]):
            slot = slots[row]
            _tally(sums, slot, column[row], 0 if past else -1)
            if sums[1, slot] > 0.5:
                excess = sums[0, slot] - sums[1, slot] * sums[0, -1] / sums[1, -1]
                result[row] = excess / (sums[1, slot] + PRIOR_COUNT)
            _tally(sums, slot, column[row], 1)
    return result


@subroutine
def _tally(sums: Floats, slot: int, value: float, times: int) -> None:
    if not np.isnan(value):
        sums[0, slot] += times * value
        sums[1, slot] += times
        sums[0, -1] += times * value
        sums[1, -1] += times
