"""Features of a subject's history, for predicting outcomes. None reads a later row.

NaN is a gap, and `starts` is that of `Panel`.
"""

import numpy as np

from pgmiss.core.panel import Floats, Ints, Singles
from pgmiss.kernels.runtime import kernel

# Half-lives of the two moving means, in values.
FAST, SLOW = 2.0, 12.0
SUMMARIES = (
    "last", "age", "previous", "fast", "slow", "mean", "spread", "least", "most", "count",
    "change", "above_fast", "above_slow", "above_first",
)  # fmt: skip
_COUNT = len(SUMMARIES)
# How many of its latest outcomes a subject's own model reads, and their half-life in rows.
MEMORY, HALF_LIFE = 256, 40.0


@kernel
def summarise(column: Floats, time: Floats, starts: Ints, rows: Ints, lagged: bool) -> Singles:
    """The `SUMMARIES` of the sorted `rows`. With `lagged`, a row's own value is left out."""
    result = np.full((_COUNT, len(rows)), np.nan, np.float32)
    keep_fast, keep_slow, wanted = 0.5 ** (1 / FAST), 0.5 ** (1 / SLOW), 0
    for subject in range(len(starts) - 1):
        count = fast_mass = slow_mass = fast = slow = mean = squares = 0.0
        first = last = previous = seen_at = least = most = above_fast = above_slow = np.nan
        for row in range(starts[subject], starts[subject + 1]):
            read = row - lagged
            if read >= starts[subject] and not np.isnan(column[read]):
                previous, last, seen_at = last, column[read], time[read]
                if count:
                    above_fast, above_slow = last - fast, last - slow
                    least, most = min(least, last), max(most, last)
                else:
                    first = least = most = last
                count += 1
                fast_mass, slow_mass = keep_fast * fast_mass + 1, keep_slow * slow_mass + 1
                fast += (last - fast) / fast_mass
                slow += (last - slow) / slow_mass
                squares += (last - mean) ** 2 * (count - 1) / count
                mean += (last - mean) / count
            if wanted == len(rows) or rows[wanted] != row:
                continue
            result[9, wanted] = 0
            if count:
                spread = np.sqrt(squares / (count - 1)) if count > 1 else np.nan
                found = (
                    last, time[row] - seen_at, previous, fast, slow, mean, spread, least, most,
                    count, last - previous, above_fast, above_slow, last - first,
                )  # fmt: skip
                for at in range(_COUNT):
                    result[at, wanted] = found[at]
            wanted += 1
    return result


def prior_variance(size: int) -> Floats:
    """The slopes' variance before any outcome. The intercept, which is first, varies most."""
    return np.append(1.0, np.full(size - 1, 0.1))


def drift_variance(size: int) -> Floats:
    """What each outcome adds to that variance."""
    return np.append(0.5 / HALF_LIFE, np.full(size - 1, 0.025 / HALF_LIFE))


def subject_regression(inputs: Floats, errors: Floats, starts: Ints) -> Floats:
    """Each row's estimate of its error, by a ridge regression on its subject's earlier errors.

    `inputs` is (rows, features). It is a Kalman filter whose slopes drift, so old rows fade.
    """
    size = inputs.shape[1]
    return _regression_filter(inputs, errors, starts, prior_variance(size), drift_variance(size))


@kernel
def _regression_filter(
    inputs: Floats, errors: Floats, starts: Ints, prior: Floats, added: Floats
) -> Floats:
    size, result = inputs.shape[1], np.zeros(len(errors))
    gain = np.zeros(size)
    for subject in range(len(starts) - 1):
        slopes, covariance = np.zeros(size), np.zeros((size, size))
        for i in range(size):
            covariance[i, i] = prior[i]
        for row in range(starts[subject], starts[subject + 1]):
            x, noise = inputs[row], 1.0
            for i in range(size):
                result[row] += slopes[i] * x[i]
                gain[i] = 0
                for j in range(size):
                    gain[i] += covariance[i, j] * x[j]
                noise += gain[i] * x[i]
            if np.isnan(errors[row]):
                continue
            for i in range(size):
                slopes[i] += gain[i] / noise * (errors[row] - result[row])
                for j in range(size):
                    covariance[i, j] -= gain[i] * gain[j] / noise
                covariance[i, i] += added[i]
    return result


@kernel
def subject_neighbours(inputs: Floats, outcomes: Floats, starts: Ints) -> Floats:
    """(2, rows): the mean of the subject's earlier outcomes, or NaN, weighted by recency and by
    the similarity of `inputs` (rows, features); and the total weight."""
    result = np.zeros((2, len(outcomes)))
    decay = np.zeros(MEMORY + 1)
    for age in range(MEMORY + 1):
        decay[age] = 0.5 ** (age / HALF_LIFE)
    for subject in range(len(starts) - 1):
        for row in range(starts[subject], starts[subject + 1]):
            total = mass = 0.0
            for earlier in range(max(starts[subject], row - MEMORY), row):
                if not np.isnan(outcomes[earlier]):
                    distance = 1.0
                    for at in range(inputs.shape[1]):
                        distance += (inputs[row, at] - inputs[earlier, at]) ** 2
                    weight = decay[row - earlier] / (distance * distance)
                    total += weight * outcomes[earlier]
                    mass += weight
            result[0, row], result[1, row] = total / mass if mass else np.nan, mass
    return result


@kernel
def slot_means(column: Floats, slots: Ints, targets: Ints, starts: Ints, lagged: bool) -> Floats:
    """The mean excess over its moving mean of the subject's values so far in slot `targets[row]`.

    A slot is a weekday or an hour. With `lagged`, a row's own value is left out.
    """
    result, keep = np.zeros(len(column)), 0.5 ** (1 / SLOW)
    for subject in range(len(starts) - 1):
        totals, counts, level, mass = np.zeros(24), np.zeros(24), 0.0, 0.0
        for row in range(starts[subject], starts[subject + 1]):
            read = row - lagged
            if read >= starts[subject] and not np.isnan(column[read]):
                mass = keep * mass + 1
                level += (column[read] - level) / mass
                totals[slots[read]] = keep * totals[slots[read]] + column[read] - level
                counts[slots[read]] = keep * counts[slots[read]] + 1
            result[row] = totals[targets[row]] / (counts[targets[row]] + 2)
    return result
