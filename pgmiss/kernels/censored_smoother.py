"""The state-space model of `kernels.smoother`, for a series in which some values are only bounded.

`model` has five variances: a subject's level, the slow drift, the fast drift, noise, and a smooth
curve. Then come the drifts' two time constants. The curve is the difference of a slow and a fast
drift that the same shocks drive. It carries a sensor's rise on beyond its limit.

A row's value lies between `low` and `high`. They are equal where it was measured, and both NaN in a
gap. A bounded row acts as the normal measurement, its site, that has the same effect on the mean
and the variance (expectation propagation: Minka, 2001). `sites` is (rows, 2): each one's precision,
and its precision times its value.
"""

import math

import numpy as np

from pgmiss.core.panel import Floats
from pgmiss.kernels.runtime import kernel, subroutine

# A fixed number, since a test of convergence would make one subject's result depend on another's.
_SWEEPS = 16
# Sites move together, and would overshoot in a run of bounded rows.
_DAMPING = 0.5
# Beyond this many standard deviations, a tail is as good as exponential.
_FAR = 25.0


def log_likelihoods(low: Floats, high: Floats, steps: Floats, model: Floats) -> Floats:
    """Each row's log likelihood given the earlier ones, up to a constant."""
    return _forward(low, high, steps, model, np.zeros((len(low), 2)), True)[:, 9].copy()


def expect(low: Floats, high: Floats, steps: Floats, model: Floats, past: bool) -> Floats:
    """(2, rows): each bounded row's mean and variance given its subject's other rows; with `past`,
    given only the earlier ones."""
    sites = np.zeros((len(low), 2))
    filtered = _forward(low, high, steps, model, sites, True)
    moments = filtered[:, :2]
    for _ in range(0 if past else _SWEEPS):
        moments = _backward(low, high, steps, filtered, sites)
        filtered = _forward(low, high, steps, model, sites, False)
    return moments.T


@subroutine
def _site(low: float, high: float, mean: float, variance: float) -> tuple[float, float, float]:
    """The site that confines a normal to the bounds, and the log of their probability."""
    spread = math.sqrt(variance)
    a, b, side = (low - mean) / spread, (high - mean) / spread, 1.0
    if b < -a:
        a, b, side = -b, -a, -1.0
    mass = (math.erfc(a / math.sqrt(2)) - math.erfc(b / math.sqrt(2))) / 2
    if a > _FAR or mass <= 0:
        a = max(a, 1.0)
        shift, left, log_mass = a + 1 / a, 1 / (a * a), -a * a / 2 - math.log(a * 2.5066)
    else:
        at_a, at_b = math.exp(-a * a / 2), math.exp(-b * b / 2)
        mass_by_peak = mass * math.sqrt(2 * math.pi)
        shift, log_mass = (at_a - at_b) / mass_by_peak, math.log(mass)
        left = 1 + (max(a, -1e9) * at_a - min(b, 1e9) * at_b) / mass_by_peak - shift * shift
    confined = variance * min(max(left, 1e-4), 1.0)
    weighted = (mean + side * shift * spread) / confined - mean / variance
    return 1 / confined - 1 / variance, weighted, log_mass


@kernel
def _forward(
    low: Floats, high: Floats, steps: Floats, model: Floats, sites: Floats, renew: bool
) -> Floats:
    """The Kalman filter, as (rows, 10). For each row, given the earlier ones: its mean, its
    variance, its covariance with each state, the drifts' decay factors, its weight, its weighted
    error and its log likelihood. With `renew`, it sets `sites` from the earlier rows as it goes."""
    assert len(model) == 7
    result = np.empty((len(low), 10))
    level, noise, ratio = model[0], model[3], model[6] / model[5]
    curve = model[4] * (1 + ratio) / (1 - ratio) ** 2
    slow, fast, both = model[1] + curve, model[2] + curve * ratio, -2 * curve * ratio / (1 + ratio)
    a0 = a1 = a2 = p00 = p01 = p02 = p11 = p12 = p22 = k1 = k2 = 0.0
    step = -1.0
    for row in range(len(low)):
        if steps[row] != step:
            step = steps[row]
            k1, k2 = math.exp(-step / model[5]), math.exp(-step / model[6])
        if step == np.inf:
            a0, p00 = 0.0, level
        a1, a2, p01, p02 = k1 * a1, k2 * a2, k1 * p01, k2 * p02
        p12 = both + k1 * k2 * (p12 - both)
        p11, p22 = slow + k1 * k1 * (p11 - slow), fast + k2 * k2 * (p22 - fast)
        c0, c1, c2 = p00 + p01 + p02, p01 + p11 + p12, p02 + p12 + p22
        mean, variance = a0 + a1 + a2, c0 + c1 + c2 + noise
        weight = error = fit = 0.0
        if low[row] == high[row]:
            weight, error = 1 / variance, (low[row] - mean) / variance
            fit = -(math.log(variance) + error * error * variance) / 2
        elif low[row] < high[row]:
            if renew:
                sites[row, 0], sites[row, 1], fit = _site(low[row], high[row], mean, variance)
            share = 1 / (1 + sites[row, 0] * variance)
            weight, error = sites[row, 0] * share, (sites[row, 1] - sites[row, 0] * mean) * share
        for at, value in enumerate((mean, variance, c0, c1, c2, k1, k2, weight, error, fit)):
            result[row, at] = value
        a0, a1, a2 = a0 + c0 * error, a1 + c1 * error, a2 + c2 * error
        g0, g1, g2 = c0 * weight, c1 * weight, c2 * weight
        p00, p01, p02 = p00 - g0 * c0, p01 - g0 * c1, p02 - g0 * c2
        p11, p12, p22 = p11 - g1 * c1, p12 - g1 * c2, p22 - g2 * c2
    return result


@kernel
def _backward(low: Floats, high: Floats, steps: Floats, filtered: Floats, sites: Floats) -> Floats:
    """(rows, 2): each bounded row's mean and variance without its own site, which is updated."""
    moments = np.empty((len(low), 2))
    r0 = r1 = r2 = n00 = n01 = n02 = n11 = n12 = n22 = 0.0
    for row in range(len(low) - 1, -1, -1):
        mean, variance, c0, c1, c2, k1, k2, weight, error, _ = filtered[row]
        pull = c0 * r0 + c1 * r1 + c2 * r2
        q0, q1 = n00 * c0 + n01 * c1 + n02 * c2, n01 * c0 + n11 * c1 + n12 * c2
        q2 = n02 * c0 + n12 * c1 + n22 * c2
        known = c0 * q0 + c1 * q1 + c2 * q2
        u, d = error - weight * pull, weight + weight * weight * known
        moments[row, 0], moments[row, 1] = mean, variance
        if low[row] < high[row]:
            left = 1 - variance * weight
            smoothed = mean + variance * error + left * pull
            spread = max(left * (variance - left * known), 1e-12)
            precision = max(1 / spread - sites[row, 0], 1 / variance)
            centre = (smoothed / spread - sites[row, 1]) / precision
            moments[row, 0], moments[row, 1] = centre, 1 / precision
            site = _site(low[row], high[row], centre, 1 / precision)
            for at in range(2):
                sites[row, at] += _DAMPING * (site[at] - sites[row, at])
        r0, r1, r2, q0, q1, q2 = r0 + u, r1 + u, r2 + u, q0 * weight, q1 * weight, q2 * weight
        n00, n11, n22 = n00 - 2 * q0 + d, n11 - 2 * q1 + d, n22 - 2 * q2 + d
        n01, n02, n12 = n01 - q0 - q1 + d, n02 - q0 - q2 + d, n12 - q1 - q2 + d
        r1, r2, n01, n02, n12 = k1 * r1, k2 * r2, k1 * n01, k2 * n02, k1 * k2 * n12
        n11, n22 = k1 * k1 * n11, k2 * k2 * n22
        if steps[row] == np.inf:
            r0 = n00 = 0.0
    return moments
