"""What a subject's rows up to each one say. No result reads a later row."""

import numpy as np
from numpy.typing import NDArray

from pgmiss.core.panel import Floats, Ints
from pgmiss.kernels.runtime import kernel

# Half-lives of the two moving means, in values.
FAST, SLOW = 2.0, 12.0
SUMMARIES = (
    "last", "age", "previous", "fast", "slow", "mean", "spread", "least", "most", "count",
    "change", "above_fast", "above_slow", "above_first",
)  # fmt: skip
_COUNT = len(SUMMARIES)
# How many of its latest answers a subject's own model reads, and their half-life.
MEMORY, HALF_LIFE = 256, 40.0


@kernel
def summarise(
    column: Floats, time: Floats, starts: Ints, rows: Ints, lagged: bool
) -> NDArray[np.float32]:
    """(summaries, rows) for the rising `rows`. With `lagged`, a row's own value is left out."""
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


@kernel
def prior_variance(size: int) -> Floats:
    """The slopes' variance at first. The first feature is 1, and levels differ more than slopes."""
    return np.append(1.0, np.full(size - 1, 0.1))


@kernel
def drift_variance(size: int) -> Floats:
    """What each answer adds to that variance."""
    return np.append(0.5 / HALF_LIFE, np.full(size - 1, 0.025 / HALF_LIFE))


@kernel
def subject_regression(inputs: Floats, errors: Floats, starts: Ints) -> Floats:
    """Each row's estimate of its error, by a ridge regression on its subject's earlier errors.

    `inputs` is (rows, features). It is a Kalman filter whose slopes drift, so old rows fade.
    """
    size, result = inputs.shape[1], np.zeros(len(errors))
    gain, added = np.empty(size), drift_variance(size)
    for subject in range(len(starts) - 1):
        slopes, doubt = np.zeros(size), np.diag(prior_variance(size))
        for row in range(starts[subject], starts[subject + 1]):
            x, noise = inputs[row], 1.0
            for i in range(size):
                result[row] += slopes[i] * x[i]
                gain[i] = 0
                for j in range(size):
                    gain[i] += doubt[i, j] * x[j]
                noise += gain[i] * x[i]
            if np.isnan(errors[row]):
                continue
            for i in range(size):
                slopes[i] += gain[i] / noise * (errors[row] - result[row])
                for j in range(size):
                    doubt[i, j] -= gain[i] * gain[j] / noise
                doubt[i, i] += added[i]
    return result


@kernel
def subject_neighbours(inputs: Floats, answers: Floats, starts: Ints) -> Floats:
    """(2, rows): the mean answer of a subject's earlier rows by likeness and age; its weight."""
    result = np.zeros((2, len(answers)))
    fading = 0.5 ** (np.arange(MEMORY + 1) / HALF_LIFE)
    for subject in range(len(starts) - 1):
        for row in range(starts[subject], starts[subject + 1]):
            total = mass = 0.0
            for earlier in range(max(starts[subject], row - MEMORY), row):
                if not np.isnan(answers[earlier]):
                    distance = 1.0
                    for at in range(inputs.shape[1]):
                        distance += (inputs[row, at] - inputs[earlier, at]) ** 2
                    weight = fading[row - earlier] / (distance * distance)
                    total += weight * answers[earlier]
                    mass += weight
            result[0, row], result[1, row] = total / mass if mass else np.nan, mass
    return result


@kernel
def slot_means(column: Floats, slots: Ints, aims: Ints, starts: Ints, lagged: bool) -> Floats:
    """How far the subject's values so far in the slot `aims[row]` lay above its moving mean.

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
            result[row] = totals[aims[row]] / (counts[aims[row]] + 2)
    return result
