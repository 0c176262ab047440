"""A censored (Tobit) regression on a Box-Cox scale, whose errors follow a subject over time.

`ends` is (2, rows): the bounds of each row's value, equal where it was measured and NaN in a gap.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pgmiss.core.panel import Floats, Mask
from pgmiss.kernels import censored_smoother

# Positions in `Tobit.parameters`. The model is the logs of those in `censored_smoother`.
_POWER, _MODEL, _SLOPES = 0, slice(1, 8), slice(8, None)
_MAX_POWER, _MIN_VARIANCE = 2.0, 1e-5
# The priors' standard deviations. They decide only where the data cannot, so a slope is all but
# free, and the power leans to halfway between the log and no transform.
_POWER_PRIOR, _MODEL_PRIOR, _SLOPE_PRIOR = 0.6, 1.5, 2.0
# How the variance is divided at first, for visits and for a sensor. From the wrong one of the two,
# a fit may stop at a poor optimum.
_STARTING_SHARES = (0.3, 0.15, 0.15, 0.25, 0.15), (0.2, 0.02, 0.005, 0.002, 0.77)
_MAX_ITERATIONS, _TOLERANCE, _NUDGE = 40, 0.02, 1e-5


@dataclass(frozen=True)
class Scale:
    """Turns values into scores that are about standard normal."""

    power: float  # of the Box-Cox transform; NaN for none, where values may be negative
    shift: float  # added first, so that a 0 has a log
    centre: float
    spread: float

    @classmethod
    def of(cls, values: Floats, signed: bool) -> Self:
        """The scale under which `values`, which must vary, are likeliest."""
        if signed:
            return cls(np.nan, 0, values.mean(), values.std())
        shift = 0 if values.min() > 0 else values[values > 0].min() / 2
        logs = np.log(values + shift)
        centre = np.exp(logs.mean())
        ratios, powers = (values + shift) / centre, np.array([0, 0.5, 1])
        # Around the geometric mean, the likeliest power is the one with the least spread.
        spreads = np.maximum([logs.std(), 2 * np.sqrt(ratios).std(), ratios.std()], 1e-12)
        # The penalty favours the log, which suits most laboratory values.
        best = np.argmin(len(values) * np.log(spreads) + 2 * powers**2)
        power, mean = powers[best], (ratios ** powers[best]).mean()
        return cls(power, shift, centre * mean ** (1 / (power or 1)), spreads[best] / mean)

    @property
    def signed(self) -> bool:
        return bool(np.isnan(self.power))

    def scores(self, values: Floats) -> Floats:
        from scipy.special import boxcox

        if self.signed:
            return (values - self.centre) / self.spread
        ratios = np.maximum((values + self.shift) / self.centre, 1e-12)
        scores = boxcox(ratios, self.power) / self.spread
        return np.where(np.isinf(values), values, scores)

    def values(self, scores: Floats) -> Floats:
        from scipy.special import inv_boxcox

        if self.signed:
            return self.centre + scores * self.spread
        ratios = np.nan_to_num(inv_boxcox(scores * self.spread, self.power), posinf=1e100)
        return np.asarray(ratios * self.centre - self.shift)


@dataclass(frozen=True)
class Tobit:
    """`x` is always (inputs, rows), and its first line is the intercept's."""

    units: Floats  # its scale's shift, centre and spread
    parameters: Floats

    @classmethod
    def start(cls, scale: Scale) -> Self:
        """With no input, standard normal scores, and rows that are all but independent."""
        model = np.log([_MIN_VARIANCE] * 3 + [1, _MIN_VARIANCE, 1, 1])
        units = np.array([scale.shift, scale.centre, scale.spread])
        return cls(units, np.concatenate([[scale.power], model, [0]]))

    @classmethod
    def restore(cls, stored: Floats) -> Self:
        return cls(stored[:3], stored[3:])

    @property
    def stored(self) -> Floats:
        return np.concatenate([self.units, self.parameters])

    @property
    def scale(self) -> Scale:
        return Scale(self.parameters[_POWER], *self.units)

    @property
    def model(self) -> Floats:
        *variances, slow, fast = np.exp(self.parameters[_MODEL])
        # With equal time constants there would be no smooth curve.
        return np.array([*(each + _MIN_VARIANCE for each in variances), slow + 2 * fast, fast])

    @property
    def marginal(self) -> tuple[float, float]:
        """The mean and standard deviation of a score whose inputs are all 0."""
        return self.parameters[_SLOPES][0], np.sqrt(self.model[:5].sum())

    def expect(self, ends: Floats, x: Floats, steps: Floats, past: bool) -> tuple[Floats, Floats]:
        """Each censored row's mean and standard deviation as a score, before its own bounds."""
        fitted = np.zeros(len(steps))
        # A matrix product would round a row's sum according to its place in the batch.
        for slope, line in zip(self.parameters[_SLOPES], x, strict=True):
            fitted += slope * line
        low, high = self.scale.scores(ends) - fitted
        means, variances = censored_smoother.expect(low, high, steps, self.model, past)
        return fitted + means, np.sqrt(variances)

    def fit_marginal(self, ends: Floats) -> Self:
        """With the power, mean and variance that fit `ends` as independent values."""
        free = np.array([not self.scale.signed, 0, 0, 0, 1, 0, 0, 0, 1], bool)
        count = ends.shape[1]
        return self._fitted(ends, np.ones((1, count)), np.full(count, np.inf), free)

    def fit(self, ends: Floats, x: Floats, steps: Floats) -> Self:
        """The full regression, starting from this marginal fit. `ends` has no gap."""
        (mean, spread), within = self.marginal, steps[np.isfinite(steps)]
        usual = np.median(within) if len(within) else 1.0
        models = [
            np.array([*(spread**2 * np.array(shares)), 14 * time, 2 * time])
            for shares in _STARTING_SHARES
            for time in usual * np.array([1, 4])
        ]
        low, high = self.scale.scores(ends) - mean
        model = max(
            models, key=lambda m: censored_smoother.log_likelihoods(low, high, steps, m).sum()
        )
        start = np.concatenate([[self.scale.power], np.log(model), [mean], np.zeros(len(x) - 1)])
        free = np.ones(len(start), bool)
        free[_POWER] = not self.scale.signed
        return replace(self, parameters=start)._fitted(ends, x, steps, free)

    def _fitted(self, ends: Floats, x: Floats, steps: Floats, free: Mask) -> Self:
        """With the `free` parameters at their posterior mode."""
        measured, scale = ends[0] == ends[1], self.scale
        logs = np.zeros(len(steps))
        if not scale.signed:
            logs[measured] = np.log((ends[0, measured] + scale.shift) / scale.centre)
        scores: dict[bytes, Floats] = {}

        def log_likelihoods(parameters: Floats) -> Floats:
            trial, power = replace(self, parameters=parameters), parameters[_POWER]
            if (key := power.tobytes()) not in scores:
                scores.clear()
                scores[key] = trial.scale.scores(ends)
            low, high = scores[key] - np.einsum("i,ij->j", parameters[_SLOPES], x)
            jacobian = 0 if scale.signed else power * logs
            return censored_smoother.log_likelihoods(low, high, steps, trial.model) + jacobian

        prior, widths = self.parameters.copy(), np.full(len(free), _SLOPE_PRIOR * self.marginal[1])
        prior[_POWER], widths[_POWER], widths[_MODEL] = 0.5, _POWER_PRIOR, _MODEL_PRIOR
        found, errors = _maximise(log_likelihoods, self.parameters, free, prior, widths**-2)
        # A long tail magnifies any error in the power, and most variables are log-normal or normal.
        # So where the data allow just one of the two, it is taken.
        nearer = float(found[_POWER] > 0.5)
        near, far = abs(found[_POWER] - nearer), abs(found[_POWER] - 1 + nearer)
        if near > 0 and near / 3 < errors[_POWER] < far / 2:
            found[_POWER], others = nearer, free & (np.arange(len(free)) != _POWER)
            found = _maximise(log_likelihoods, found, others, prior, widths**-2)[0]
        return replace(self, parameters=found)


def _maximise(
    log_likelihoods: Callable[[Floats], Floats],
    start: Floats,
    free: Mask,
    prior: Floats,
    precision: Floats,
) -> tuple[Floats, Floats]:
    """The mode under a normal prior, and its standard errors, by the method of Berndt, Hall, Hall
    and Hausman (1974): the rows' gradients give the curvature too."""

    def posterior(point: Floats, rows: Floats) -> float:
        return float(rows.sum() - (precision * (point - prior) ** 2)[free].sum() / 2)

    point, rows, nudges = start, log_likelihoods(start), _NUDGE * np.eye(len(start))[free]
    for _ in range(_MAX_ITERATIONS):
        slopes = np.array([log_likelihoods(point + each) - rows for each in nudges]) / _NUDGE
        gradient = slopes.sum(axis=1) - (precision * (point - prior))[free]
        curvature, step = slopes @ slopes.T + np.diag(precision[free]), np.zeros(len(point))
        step[free] = np.linalg.solve(curvature, gradient)
        if free[_POWER] and not 0 <= point[_POWER] + step[_POWER] <= _MAX_POWER:
            # The power stops at its limit, and the others take the best step given that.
            step[_POWER] = np.clip(step[_POWER], -point[_POWER], _MAX_POWER - point[_POWER])
            rest = gradient[1:] - curvature[1:, 0] * step[_POWER]
            step[np.flatnonzero(free)[1:]] = np.linalg.solve(curvature[1:, 1:], rest)
        best = posterior(point, rows)
        for length in 0.5 ** np.arange(10) / max(np.abs(step).max() / 2, 1):
            trial = log_likelihoods(point + length * step)
            if (gain := posterior(point + length * step, trial) - best) > 0:
                point, rows = point + length * step, trial
                break
        if not gain > _TOLERANCE:
            break
    errors = np.zeros(len(point))
    errors[free] = np.sqrt(np.abs(np.diag(np.linalg.inv(curvature))))
    return point.copy(), errors
