"""A state-space model of one variable: a subject's level, a slow and a fast drift, and noise.

`model` has the four variances in that order, then the two drifts' time constants. `steps` is the
time since the row before, and infinite on a subject's first.
"""

import numpy as np

from pgmiss.core.panel import Floats
from pgmiss.kernels.runtime import kernel

_MIN_VARIANCE = 1e-6


@kernel
def _filter(column: Floats, steps: Floats, model: Floats) -> Floats:
    """The Kalman filter, as (rows, 7). For each row, given the earlier ones: its mean, its
    variance, its covariance with each of the three states, and the two drifts' decay factors."""
    assert len(model) == 6
    result = np.empty((len(column), 7))
    level, slow, fast, noise = model[0], model[1], model[2], model[3]
    a0 = a1 = a2 = p00 = p01 = p02 = p11 = p12 = p22 = k1 = k2 = 0.0
    step = -1.0
    for row in range(len(column)):
        if steps[row] != step:
            step = steps[row]
            k1, k2 = np.exp(-step / model[4]), np.exp(-step / model[5])
        if step == np.inf:
            a0, p00 = 0.0, level
        a1, a2, p01, p02, p12 = k1 * a1, k2 * a2, k1 * p01, k2 * p02, k1 * k2 * p12
        p11, p22 = slow + k1 * k1 * (p11 - slow), fast + k2 * k2 * (p22 - fast)
        c0, c1, c2 = p00 + p01 + p02, p01 + p11 + p12, p02 + p12 + p22
        mean, variance = a0 + a1 + a2, c0 + c1 + c2 + noise
        for at, value in enumerate((mean, variance, c0, c1, c2, k1, k2)):
            result[row, at] = value
        if not np.isnan(column[row]):
            error, g0, g1, g2 = column[row] - mean, c0 / variance, c1 / variance, c2 / variance
            a0, a1, a2 = a0 + g0 * error, a1 + g1 * error, a2 + g2 * error
            p00, p01, p02 = p00 - g0 * c0, p01 - g0 * c1, p02 - g0 * c2
            p11, p12, p22 = p11 - g1 * c1, p12 - g1 * c2, p22 - g2 * c2
    return result


@kernel
def smooth(column: Floats, steps: Floats, model: Floats, past: bool) -> tuple[Floats, Floats]:
    """Each row's mean and standard deviation given its subject's other rows; with `past`, given
    only the earlier ones. NaN in `column` is a gap.

    The backward pass is de Jong's (1989), which leaves a row out at no further deviance.
    """
    filtered = _filter(column, steps, model)
    means, variances = np.empty(len(column)), np.empty(len(column))
    for row in range(len(column) if past else 0):
        means[row], variances[row] = filtered[row, 0], filtered[row, 1]
    r0 = r1 = r2 = n00 = n01 = n02 = n11 = n12 = n22 = 0.0
    for row in range(-1 if past else len(column) - 1, -1, -1):
        mean, variance, c0, c1, c2, k1, k2 = filtered[row]
        pull = c0 * r0 + c1 * r1 + c2 * r2
        q0, q1 = n00 * c0 + n01 * c1 + n02 * c2, n01 * c0 + n11 * c1 + n12 * c2
        q2 = n02 * c0 + n12 * c1 + n22 * c2
        known = c0 * q0 + c1 * q1 + c2 * q2
        if np.isnan(column[row]):
            means[row], variances[row] = mean + pull, variance - known
        else:
            u, d = (column[row] - mean - pull) / variance, (1 + known / variance) / variance
            means[row], variances[row] = column[row] - u / d, 1 / d
            r0, r1, r2 = r0 + u, r1 + u, r2 + u
            q0, q1, q2 = q0 / variance, q1 / variance, q2 / variance
            n00, n11, n22 = n00 - 2 * q0 + d, n11 - 2 * q1 + d, n22 - 2 * q2 + d
            n01, n02, n12 = n01 - q0 - q1 + d, n02 - q0 - q2 + d, n12 - q1 - q2 + d
        r1, r2, n01, n02, n12 = k1 * r1, k2 * r2, k1 * n01, k2 * n02, k1 * k2 * n12
        n11, n22 = k1 * k1 * n11, k2 * k2 * n22
        if steps[row] == np.inf:
            r0 = n00 = 0.0
    deviations = variances  # in place
    for row in range(len(column)):
        deviations[row] = np.sqrt(np.maximum(variances[row], _MIN_VARIANCE))
    return means, deviations


@kernel
def whiten(columns: Floats, steps: Floats, model: Floats) -> Floats:
    """`columns` (rows, columns), which have no gap, as standardised errors given the earlier rows.
    Least squares on these is generalised least squares. All columns share the filter's gains."""
    filtered, result = _filter(np.zeros(len(steps)), steps, model), np.empty(columns.shape)
    level, slow, fast = np.zeros((3, columns.shape[1]))
    for row in range(len(columns)):
        _, variance, c0, c1, c2, k1, k2 = filtered[row]
        k0, size = 1.0 * (steps[row] < np.inf), variance**-0.5
        g0, g1, g2 = c0 / variance, c1 / variance, c2 / variance
        for at in range(columns.shape[1]):
            a0, a1, a2 = k0 * level[at], k1 * slow[at], k2 * fast[at]
            error = columns[row, at] - a0 - a1 - a2
            result[row, at] = error * size
            level[at], slow[at], fast[at] = a0 + g0 * error, a1 + g1 * error, a2 + g2 * error
    return result


@kernel
def simulate(noise: Floats, steps: Floats, model: Floats) -> Floats:
    """A series from the model, with the standard normal `noise` (4, rows) as its errors."""
    assert len(model) == 6
    result, level, slow, fast, step = np.empty(len(steps)), 0.0, 0.0, 0.0, -1.0
    k1 = k2 = new1 = new2 = 0.0
    for row in range(len(steps)):
        if steps[row] != step:
            step = steps[row]
            k1, k2 = np.exp(-step / model[4]), np.exp(-step / model[5])
            new1, new2 = np.sqrt(model[1] * (1 - k1 * k1)), np.sqrt(model[2] * (1 - k2 * k2))
        if step == np.inf:
            level = np.sqrt(model[0]) * noise[0, row]
        slow, fast = k1 * slow + new1 * noise[1, row], k2 * fast + new2 * noise[2, row]
        result[row] = level + slow + fast + np.sqrt(model[3]) * noise[3, row]
    return result


@kernel
def deviance(column: Floats, steps: Floats, model: Floats) -> float:
    """Twice the negative log likelihood of a column with no gap, up to a constant."""
    filtered, total = _filter(column, steps, model), 0.0
    for row in range(len(column)):
        total += np.log(filtered[row, 1]) + (column[row] - filtered[row, 0]) ** 2 / filtered[row, 1]
    return total


@kernel
def fit(column: Floats, steps: Floats, usual_step: float) -> Floats:
    """The maximum-likelihood model of a standardised column with no gap, by coordinate search."""
    model = np.array([0.3, 0.2, 0.2, 0.3, 16 * usual_step, 2 * usual_step])
    best = deviance(column, steps, model)
    for factor in (3.0, 3.0, 2.0, 2.0, 1.4, 1.4):
        for at in (3, 2, 1, 0, 5, 4):
            for change in (1 / factor, factor):
                moved = False
                for _ in range(3):
                    candidate = model.copy()
                    candidate[at] = max(candidate[at] * change, 1e-4 if at < 4 else 0)
                    found = deviance(column, steps, candidate)
                    if not found < best - 0.1:
                        break
                    model, best, moved = candidate, found, True
                if moved:
                    break
    return model
